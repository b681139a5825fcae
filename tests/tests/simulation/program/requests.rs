//! Following each operation from its start to its one end.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake};

use rclink::{Buffer, Claimed, Envelope, Error, Finished, Invalid, ReceiveError, Request, Tag};

use super::futures::Task;
use crate::model::mail::{Class, Moment, Pattern};
use crate::model::memory::{Effect, Version};
use crate::network::Network;
use crate::payload::{self, Custom};
use crate::tally::Count;
use crate::world::{Worker, World, now};

/// What an operation is for. A version is that of the peer's region when it started.
#[derive(Clone, Copy, Debug)]
#[expect(dead_code, reason = "some fields are only for the trace")]
pub enum Purpose {
    Send { message: usize, class: Class, tag: Tag, len: usize },
    Receive { pattern: Pattern, room: usize },
    ReceiveClaimed { room: usize, claimed: Claimed },
    Put { at: Version, offset: usize, len: usize },
    Get { at: Version, offset: usize, len: usize },
    Atomic(Version),
    PostAtomic,
    Flush(Version),
    Close(Version),
}

#[derive(Clone, Copy, Debug)]
pub enum Handle {
    Buffer(Request<Buffer>),
    Vec(Request<Vec<u8>>),
    Pair(Request<(Box<[u8]>, Vec<u8>)>),
    Scatter(Request<[Buffer; 3]>),
    Custom(Request<&'static mut Custom>),
    Narrow(Request<u32>),
    Wide(Request<u64>),
    Unit(Request<()>),
}

/// Evaluates the expression with the request inside, whatever its type.
macro_rules! with {
    ($handle:expr, $request:ident => $call:expr) => {
        match $handle {
            Handle::Buffer($request) => $call,
            Handle::Vec($request) => $call,
            Handle::Pair($request) => $call,
            Handle::Scatter($request) => $call,
            Handle::Custom($request) => $call,
            Handle::Narrow($request) => $call,
            Handle::Wide($request) => $call,
            Handle::Unit($request) => $call,
        }
    };
}

impl Handle {
    fn take<N: Network>(self, worker: &mut Worker<N>) -> Outcome {
        macro_rules! take {
            ($request:expr, $data:pat => $bytes:expr) => {{
                let Finished { status, envelope, data: $data, .. } =
                    worker.take($request).unwrap().unwrap();
                Outcome { status, envelope, bytes: $bytes }
            }};
        }
        let outcome = match self {
            Self::Buffer(request) => take!(request, data => payload::empty([data], worker)),
            Self::Vec(request) => take!(request, data => data),
            Self::Pair(request) => {
                take!(request, (header, payload) => [&header, &payload[..]].concat())
            }
            Self::Scatter(request) => take!(request, data => payload::empty(data, worker)),
            Self::Custom(request) => take!(request, data => data.empty()),
            Self::Narrow(request) => take!(request, old => old.to_ne_bytes().to_vec()),
            Self::Wide(request) => take!(request, old => old.to_ne_bytes().to_vec()),
            Self::Unit(request) => take!(request, () => Vec::new()),
        };
        let again = with!(self, request => worker.take(request).err());
        assert_eq!(again, Some(Invalid::StaleHandle.into()), "a request could be taken twice");
        outcome
    }
}

/// How an operation ended, and the bytes that it handed back.
pub struct Outcome {
    pub status: Result<(), Error>,
    pub envelope: Option<Envelope>,
    pub bytes: Vec<u8>,
}

impl Outcome {
    pub fn of(status: Result<(), Error>, bytes: &[u8]) -> Self {
        Self { status, envelope: None, bytes: bytes.to_vec() }
    }

    pub fn of_receive(received: Result<Envelope, ReceiveError>, bytes: Vec<u8>) -> Self {
        match received {
            Ok(envelope) => Self { status: Ok(()), envelope: Some(envelope), bytes },
            Err(failure) => Self { status: Err(failure.error), envelope: failure.envelope, bytes },
        }
    }
}

#[derive(Default)]
pub struct Wakes(pub AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// How the program follows an operation.
pub enum Form {
    /// It is over when its call returns.
    Call,
    Request(Handle),
    Future(Task),
}

pub struct Operation {
    pub node: usize,
    /// `None` for a receive from any peer.
    pub end: Option<usize>,
    pub purpose: Purpose,
    pub moment: Moment,
    /// It is a future that got no request at its first poll, so it may have begun at any time since.
    pub may_have_waited: bool,
    pub is_cancelled: bool,
    pub has_deadline: bool,
    pub form: Form,
    pub wakes: Option<Arc<Wakes>>,
    /// It has its moment as its user data, and has yet to come through the completion queue.
    pub awaits_report: bool,
}

impl Operation {
    /// Of a future, whether it may be.
    pub fn is_finished<N: Network>(&self, worker: &Worker<N>) -> bool {
        match &self.form {
            Form::Request(handle) => {
                with!(*handle, request => worker.is_finished(request)).unwrap()
            }
            Form::Future(task) => task.is_woken(),
            Form::Call => true,
        }
    }
}

/// Whether a blocking call has given up before it could start its operation.
pub fn is_for_want_of_requests(status: Result<(), Error>) -> bool {
    status == Err(Error::LimitReached(rclink::Resource::Requests))
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { moment, node, end, purpose, .. } = self;
        write!(f, "{moment:?} at node {node}, end {end:?}: {purpose:?}")
    }
}

impl<N: Network> World<N> {
    pub fn accept(
        &mut self,
        node: usize,
        end: Option<usize>,
        purpose: Purpose,
        form: Form,
    ) -> Operation {
        self.tally.note(Count::Operation);
        Operation {
            node,
            end,
            purpose,
            moment: self.next_moment(),
            may_have_waited: false,
            is_cancelled: false,
            has_deadline: false,
            form,
            wakes: None,
            awaits_report: false,
        }
    }

    /// Enters what a `start_` call gave, and returns whether that was a request.
    pub fn start(
        &mut self,
        node: usize,
        end: Option<usize>,
        purpose: Purpose,
        started: Result<Handle, Error>,
    ) -> bool {
        let Ok(handle) = started.map_err(|error| self.on_refusal(end, error)) else { return false };
        let mut operation = self.accept(node, end, purpose, Form::Request(handle));
        trace!(self, "starts {operation}, {}", format!("{handle:?}").split('(').next().unwrap());
        if self.dice.one_in(4) {
            let waker = Arc::clone(operation.wakes.insert(Arc::default())).into();
            with!(handle, request => self.nodes[node].worker().set_waker(request, &waker)).unwrap();
        }
        if self.dice.one_in(3) {
            let (worker, word) = (self.nodes[node].worker(), operation.moment.0.into());
            with!(handle, request => worker.set_user_data(request, word)).unwrap();
            operation.awaits_report = true;
        }
        self.operations.push(operation);
        true
    }

    /// The same, for a call that is over once it has been accepted.
    pub fn conclude_at_once(
        &mut self,
        end: usize,
        purpose: Purpose,
        status: Result<(), Error>,
        bytes: &[u8],
    ) -> bool {
        if let Err(error) = status {
            self.on_refusal(Some(end), error);
        } else {
            let operation = self.accept(self.ends[end].node, Some(end), purpose, Form::Call);
            self.judge(&operation, Outcome::of(status, bytes));
        }
        status.is_ok()
    }

    /// The same, for a blocking call.
    pub fn conclude_blocking(
        &mut self,
        node: usize,
        end: Option<usize>,
        purpose: Purpose,
        outcome: Outcome,
    ) -> bool {
        if is_for_want_of_requests(outcome.status) {
            self.tally.note(Count::Refusal);
            return false;
        }
        let operation =
            Operation { has_deadline: true, ..self.accept(node, end, purpose, Form::Call) };
        self.note_interruption(end, purpose);
        self.judge(&operation, outcome);
        true
    }

    pub fn on_refusal(&mut self, end: Option<usize>, error: Error) {
        match end {
            _ if error.is_try_again() => self.tally.note(Count::Refusal),
            Some(end) => self.excuse_request(end, error),
            None => panic!("a receive from any peer was refused: {error}"),
        }
    }

    /// Takes each of a worker's requests that has ended, and polls each future that has been woken.
    pub fn reap(&mut self, node: usize) {
        let mut index = 0;
        while index < self.operations.len() {
            let outcome =
                if self.operations[index].node == node { self.poll(index) } else { Poll::Pending };
            if let Poll::Ready(outcome) = outcome {
                let operation = self.operations.remove(index);
                self.judge(&operation, outcome);
            } else {
                index += 1;
            }
        }
    }

    fn poll(&mut self, index: usize) -> Poll<Outcome> {
        let node = &mut self.nodes[self.operations[index].node];
        for completed in node.quietly().completions() {
            let has_word = |other: &&mut Operation| completed.user_data == other.moment.0.into();
            let operation = self.operations.iter_mut().find(has_word).expect("a stray completion");
            assert!(std::mem::take(&mut operation.awaits_report), "{operation} completed twice");
            self.tally.note(Count::Reported);
        }
        let operation = &mut self.operations[index];
        let handle = match &mut operation.form {
            Form::Request(handle) => *handle,
            Form::Future(task) => {
                node.wake_driver();
                node.shared().for_futures();
                return task.poll_if_woken();
            }
            Form::Call => unreachable!(),
        };
        let is_finished = operation.is_finished::<N>(node.quietly());
        if let Some(wakes) = &operation.wakes {
            assert_eq!(wakes.0.load(Relaxed), is_finished.into(), "the wakes of {operation}");
        }
        if !is_finished {
            return Poll::Pending;
        }
        assert!(!operation.awaits_report, "{operation} ended, and was not reported");
        Poll::Ready(handle.take::<N>(node.quietly()))
    }

    /// Cancels some operation, gives it a deadline, or abandons it.
    pub fn meddle(&mut self) {
        let Some(index) = self.dice.find(self.operations.len(), |_| true) else { return };
        let operation = &mut self.operations[index];
        let Operation { node, end, purpose, is_cancelled, has_deadline, .. } = *operation;
        let Form::Request(handle) = operation.form else { return self.cancel(index) };
        let worker = self.nodes[node].worker();
        match (self.dice.below(4), purpose, handle) {
            (0, Purpose::Send { .. } | Purpose::Put { .. }, Handle::Buffer(request))
                if !is_cancelled && !has_deadline =>
            {
                trace!(self, "abandons {operation}");
                worker.abandon(request).unwrap();
                self.operations.remove(index);
                self.nodes[node].has_abandoned = true;
                self.tally.note(Count::Abandon);
            }
            (0 | 1, _, handle) => {
                let deadline = now() + self.tick * self.dice.below(40) as u32;
                trace!(self, "sets {deadline:?} for {operation}");
                with!(handle, request => worker.set_deadline(request, deadline)).unwrap();
                operation.has_deadline = true;
                self.note_interruption(end, purpose);
            }
            _ => self.cancel(index),
        }
    }

    /// Cancels a request, or drops a future.
    pub fn cancel(&mut self, index: usize) {
        let operation = &mut self.operations[index];
        let Form::Request(handle) = operation.form else { return self.drop_future(index) };
        trace!(self, "cancels {operation}");
        let Operation { node, end, purpose, .. } = *operation;
        operation.is_cancelled = true;
        with!(handle, request => self.nodes[node].worker().cancel(request)).unwrap();
        self.note_interruption(end, purpose);
    }

    pub fn note_interruption(&mut self, end: Option<usize>, purpose: Purpose) {
        let Some(end) = end else { return };
        match purpose {
            Purpose::Send { message, .. } => {
                self.ends[end].mail.messages[message].is_interrupted = true
            }
            Purpose::Put { at, .. } | Purpose::Atomic(at) => {
                self.ends[end].memory.set_effect(at, Effect::Unknown);
            }
            Purpose::Close(_) => self.break_connection(end),
            _ => {}
        }
    }
}
