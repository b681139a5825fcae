//! An iface, with a handler that records all that it is told.

use std::fmt;
use std::ops::{Deref, DerefMut};

use rclink::device::{DeviceFeatures, DeviceOps};
use rclink::prelude::*;
use rclink::transport::{
    AmId, Completion, Endpoint, EndpointCounters, EndpointSnapshot, Handler, Message, Operations,
    Outcome, RcIface, RemoteKey, Resume,
};
use rclink::{Access, Buffer, Error, Region};

use crate::{Drive, TestClock, Wrapper, plain};

/// The type that every scenario runs on.
pub type Iface = RcIface<Wrapper>;
/// What a handler of an [`Iface`] is lent.
pub type Context<'a> = rclink::transport::Context<'a, Iface>;

/// The id of a message whose id does not matter.
pub const ID: AmId = AmId::of::<7>();

/// A copy of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Received {
    pub source: Endpoint,
    pub id: AmId,
    pub payload: Vec<u8>,
}

impl Received {
    /// The header of an `am_short`, by which scenarios number their messages.
    pub fn number(&self) -> u64 {
        u64::from_le_bytes(*self.payload.first_chunk().expect("the message has no number"))
    }
}

/// An [`Outcome`] that borrows nothing.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Done {
    pub status: Result<(), Error>,
    pub user_data: u64,
    pub bytes: Vec<u8>,
    pub value: Result<u64, Error>,
    pub buffers: Vec<Buffer>,
}

impl Done {
    /// The one buffer of an operation that succeeded.
    #[track_caller]
    pub fn into_buffer(mut self) -> Buffer {
        assert_eq!((self.status, self.buffers.len()), (Ok(()), 1));
        self.buffers.remove(0)
    }
}

impl From<Outcome<'_>> for Done {
    fn from(outcome: Outcome<'_>) -> Self {
        Self {
            status: outcome.status(),
            user_data: outcome.user_data(),
            bytes: outcome.bytes().unwrap_or_default().to_vec(),
            value: outcome.value(),
            buffers: outcome.into_buffers().drain().collect(),
        }
    }
}

/// What is left of the pools that endpoints share, as in a [`IfaceSnapshot`](rclink::transport::IfaceSnapshot).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Free {
    pub cq_credits: i32,
    pub read_credits: i64,
    pub send_buffers: usize,
    pub completions: usize,
    pub pending_requests: usize,
}

type MessageHook = Box<dyn FnMut(&mut Context<'_>, Message<'_>)>;
type CompletionHook = Box<dyn FnMut(&mut Context<'_>, Completion)>;
type PendingHook = Box<dyn FnMut(&mut Context<'_>, Endpoint, u64) -> Resume>;
type ErrorHook = Box<dyn FnMut(&mut Context<'_>, Endpoint)>;

/// Records every call, and then runs the scenario's hook for it, if there is one.
///
/// Without a hook, a pending request sends its user data as a numbered message.
#[derive(Default)]
pub struct Recorder {
    /// The messages, as they arrived.
    pub messages: Vec<Received>,
    /// The operations, as they ended.
    pub completions: Vec<Completion>,
    /// The endpoints, as they failed.
    pub errors: Vec<(Endpoint, Error)>,
    /// The pending requests that a close dropped.
    pub purged: Vec<(Endpoint, u64)>,
    message_hook: Option<MessageHook>,
    completion_hook: Option<CompletionHook>,
    pending_hook: Option<PendingHook>,
    error_hook: Option<ErrorHook>,
}

impl Handler<Iface> for Recorder {
    fn on_message(&mut self, context: &mut Context<'_>, message: Message<'_>) {
        let Message { source, id, payload, .. } = message;
        self.messages.push(Received { source, id, payload: payload.to_vec() });
        if let Some(hook) = &mut self.message_hook {
            hook(context, message);
        }
    }

    fn on_completion(&mut self, context: &mut Context<'_>, completion: Completion) {
        assert!(!self.completions.contains(&completion), "{completion:?} ended twice");
        self.completions.push(completion);
        if let Some(hook) = &mut self.completion_hook {
            hook(context, completion);
        }
    }

    fn on_pending(&mut self, context: &mut Context<'_>, to: Endpoint, number: u64) -> Resume {
        match &mut self.pending_hook {
            Some(hook) => hook(context, to, number),
            None if context.am_short(to, ID, number, &[]).is_ok() => Resume::Done,
            None => Resume::Blocked,
        }
    }

    fn on_purged(&mut self, endpoint: Endpoint, user_data: u64) {
        self.purged.push((endpoint, user_data));
    }

    fn on_error(&mut self, context: &mut Context<'_>, endpoint: Endpoint, error: Error) {
        assert!(self.errors.iter().all(|(earlier, _)| *earlier != endpoint), "it failed twice");
        self.errors.push((endpoint, error));
        if let Some(hook) = &mut self.error_hook {
            hook(context, endpoint);
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (messages, completions) = (self.messages.len(), self.completions.len());
        write!(f, "{messages} messages, {completions} completions, errors {:?}", self.errors)
    }
}

/// An iface and its handler. It dereferences to the iface.
#[derive(Debug)]
pub struct Node {
    /// The iface.
    pub iface: Iface,
    /// What its handler has been told.
    pub seen: Recorder,
    pub(crate) clock: &'static TestClock,
}

impl Node {
    /// Sets the hook for messages.
    pub fn on_message(&mut self, hook: impl FnMut(&mut Context<'_>, Message<'_>) + 'static) {
        self.seen.message_hook = Some(Box::new(hook));
    }

    /// Sets the hook for completions.
    pub fn on_completion(&mut self, hook: impl FnMut(&mut Context<'_>, Completion) + 'static) {
        self.seen.completion_hook = Some(Box::new(hook));
    }

    /// Sets the hook for pending requests.
    pub fn on_pending(
        &mut self,
        hook: impl FnMut(&mut Context<'_>, Endpoint, u64) -> Resume + 'static,
    ) {
        self.seen.pending_hook = Some(Box::new(hook));
    }

    /// Sets the hook for failed endpoints.
    pub fn on_error(&mut self, hook: impl FnMut(&mut Context<'_>, Endpoint) + 'static) {
        self.seen.error_hook = Some(Box::new(hook));
    }

    /// Whether its device keeps messages in a ring of its own, and so needs neither posted receive
    /// buffers nor send buffers for them.
    pub fn receives_in_place(&self) -> bool {
        self.device().info().features.contains(DeviceFeatures::RECEIVES_IN_PLACE)
    }

    /// Whether its device runs over sockets. Such a one only sends, and sees a peer's endpoint go.
    pub fn is_on_sockets(&self) -> bool {
        self.capabilities().operations.contains(Operations::SOCKETS)
    }

    /// Sends a numbered message.
    pub fn send(&mut self, to: Endpoint, number: u64) -> Result<(), Error> {
        self.am_short(to, ID, number, &[])
    }

    /// Sends messages numbered from `first` until one is refused. Returns its number, and why.
    pub fn send_until_refused(&mut self, to: Endpoint, first: u64) -> (u64, Error) {
        let refused = |number| Some((number, self.send(to, number).err()?));
        (first..first + 100_000).find_map(refused).expect("no message was refused")
    }

    /// The numbers of the messages that have arrived.
    pub fn numbers(&self) -> Vec<u64> {
        self.seen.messages.iter().map(Received::number).collect()
    }

    /// The numbers of the messages that have arrived at one endpoint.
    pub fn numbers_from(&self, source: Endpoint) -> Vec<u64> {
        let messages = self.seen.messages.iter().filter(|message| message.source == source);
        messages.map(Received::number).collect()
    }

    /// A registered buffer that holds `bytes`.
    pub fn buffer(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = plain(bytes);
        self.register(&mut buffer).unwrap();
        buffer
    }

    /// A region that holds `bytes`, exposed with `access`.
    pub fn region(&mut self, bytes: &[u8], access: Access) -> (Region, RemoteKey) {
        let mut region = Region::new(rclink_host::allocate(bytes.len()).unwrap());
        region.write(0, bytes).unwrap();
        let key = self.expose(&mut region, access).unwrap();
        // It reaches the peer packed, as it would in a real program.
        (region, RemoteKey::from_bytes(&key.to_bytes()).unwrap())
    }

    /// Takes the outcome of an operation, if it has ended.
    pub fn try_finish(&mut self, completion: Completion) -> Option<Done> {
        self.take(completion).unwrap().map(Done::from)
    }

    /// What is left of the shared pools.
    pub fn free(&self) -> Free {
        let snapshot = self.snapshot();
        Free {
            cq_credits: snapshot.cq_credits,
            read_credits: snapshot.read_credits,
            send_buffers: snapshot.free_send_buffers,
            completions: snapshot.free_completions,
            pending_requests: snapshot.pending_requests,
        }
    }

    /// The state of an endpoint.
    #[track_caller]
    pub fn state(&self, endpoint: Endpoint) -> EndpointSnapshot {
        self.snapshot().endpoint(endpoint).expect("the endpoint is destroyed")
    }

    /// The counters of an endpoint.
    #[track_caller]
    pub fn counters(&self, endpoint: Endpoint) -> EndpointCounters {
        self.state(endpoint).counters
    }

    /// The messages that an endpoint with flow control may send before a grant.
    #[track_caller]
    pub fn window(&self, endpoint: Endpoint) -> usize {
        self.state(endpoint).window.expect("flow control is off")
    }

    /// Waits until every endpoint that has ended has been cleaned up.
    #[track_caller]
    pub fn clean_up(&mut self) {
        self.until("the clean-up", |node| node.snapshot().closing_endpoints == 0);
    }

    /// Destroys an endpoint, and waits until its QP is gone.
    #[track_caller]
    pub fn destroy_and_wait(&mut self, endpoint: Endpoint) {
        self.destroy_endpoint(endpoint).unwrap();
        self.clean_up();
    }

    /// Removes an endpoint's pending requests, and returns their user data.
    pub fn purge(&mut self, endpoint: Endpoint) -> Vec<u64> {
        let mut purged = Vec::new();
        self.pending_purge(endpoint, |user_data| purged.push(user_data)).unwrap();
        purged
    }
}

impl Drive for Node {
    fn poll(&mut self) -> usize {
        self.iface.progress(&mut self.seen)
    }

    fn clock(&self) -> &'static TestClock {
        self.clock
    }

    fn describe(&self) -> String {
        format!("{}\nhandler: {:?}\n{:?}\n", self.snapshot(), self.seen, self.device().tally())
    }
}

impl Deref for Node {
    type Target = Iface;

    fn deref(&self) -> &Iface {
        &self.iface
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Iface {
        &mut self.iface
    }
}
