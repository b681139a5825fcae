//! A request: the handle that a program holds, and the state behind it.

use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::task::Waker;

use super::data::Data;
use super::engine::Carrier;
use super::wire::RequestId;
use super::{Envelope, Filter, Label, Peer};
use crate::collections::Token;
use crate::device::AtomicRequest;
use crate::memory::RemoteKey;
use crate::proto::{Selector, Stage};
use crate::{Error, Instant};

/// An operation that ends later, and then hands back a `T`. Until it is
/// [taken](super::Worker::take) or [abandoned](super::Worker::abandon) it holds one of
/// `max_requests`.
#[must_use = "take it or abandon it, or it holds one of max_requests for ever"]
pub struct Request<T>(pub(super) Token, PhantomData<fn() -> T>);

impl<T> Request<T> {
    #[inline(always)]
    pub(super) const fn new(token: Token) -> Self {
        Self(token, PhantomData)
    }

    /// The same request, whatever it hands back.
    pub(crate) const fn erase(self) -> Request<()> {
        Request::new(self.0)
    }
}

impl<T> Clone for Request<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Request<T> {}

impl<T> PartialEq for Request<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Request<T> {}

impl<T> Hash for Request<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.0).finish()
    }
}

#[cfg(feature = "defmt")]
impl<T> defmt::Format for Request<T> {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "Request({})", self.0);
    }
}

/// The end of a request.
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[must_use = "the request may have failed"]
// In this order, an `Error` that shares a `Result` with it never splits the data's pointers.
#[repr(C)]
pub struct Finished<T> {
    /// Whether it succeeded.
    pub status: Result<(), Error>,
    /// The message that a receive matched, if it did.
    pub envelope: Option<Envelope>,
    /// What the request took, whether or not it succeeded; or an atomic's old value.
    pub data: T,
}

impl<T> Finished<T> {
    /// The data, if the request succeeded.
    ///
    /// # Errors
    /// The request's error. The data is then dropped.
    #[inline]
    pub fn into_result(self) -> Result<T, Error> {
        self.status.map(|()| self.data)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Vacant, or being set up.
    #[default]
    Idle,
    /// A receive that has matched nothing yet.
    Posted,
    /// It has a [`Transfer`], and counts as one of its peer's.
    Running,
    Done(Result<(), Error>),
}

/// A request's state. A slot is reused as it was left, since small messages would pay dearly to
/// reset all of it: each phase sets the fields that it reads.
#[derive(Debug, Default)]
pub struct Task {
    pub phase: Phase,
    pub data: Data,
    /// Nobody will take it, so it is freed when it ends.
    pub is_abandoned: bool,
    pub waker: Option<Waker>,
    pub deadline: Option<Instant>,
    /// While it is posted.
    pub filter: Filter,
    /// While it is posted and indexed, its place among the receives that are.
    pub order: u64,
    pub envelope: Option<Envelope>,
    /// While it is running.
    pub transfer: Transfer,
}

/// The progress of a request that involves its peer.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub peer: Peer,
    pub iface: u8,
    /// The stages that are left.
    pub plan: &'static [Stage],
    /// What it ends with, unless something else goes wrong first.
    pub status: Result<(), Error>,
    pub is_queued: bool,
    /// The peer may have heard of it.
    pub has_begun: bool,
    /// It waits for the peer's earlier operations.
    pub is_fenced: bool,
    /// Ending it removes the peer.
    pub is_close: bool,
    /// Why it should stop early, and whether the peer has been asked to let it.
    pub interruption: Option<Error>,
    pub has_withdrawn: bool,
    pub awaits_answer: bool,
    /// Its message goes by rendezvous. A sender clears this once it has been invited.
    pub is_announced: bool,
    /// The sender has been invited to put the start of the message, and has not said that it has.
    pub awaits_share: bool,

    pub label: Label,
    /// For choosing again, if the protocol turns out not to be possible.
    pub selector: Option<Selector>,
    /// The bytes to move.
    pub len: usize,
    /// The bytes that have been posted, or have arrived.
    pub offset: usize,
    /// The bytes of copied gets that have come back.
    pub landed: usize,
    pub fragment: usize,
    /// The iface's completions that it awaits.
    pub in_flight: u32,
    /// Some of those hold views of its data.
    pub has_lent_views: bool,
    /// The device never let go of one.
    pub is_stranded: bool,
    /// The peer's request.
    pub remote: RequestId,
    /// The peer's memory.
    pub key: Option<RemoteKey>,
    pub atomic: Option<AtomicRequest>,
    pub carrier: Carrier,
    /// The data was registered for this request alone.
    pub has_registered: bool,
    /// The key to the start of the data, while that is exposed.
    pub exposure: Option<RemoteKey>,
}

impl Transfer {
    #[inline]
    pub fn new(peer: Peer, iface: u8, plan: &'static [Stage]) -> Self {
        Self { peer, iface, plan, ..Self::default() }
    }

    #[inline]
    pub fn stage(&self) -> Option<Stage> {
        self.plan.first().copied()
    }

    #[inline]
    pub fn advance(&mut self) {
        self.plan = self.plan.get(1..).unwrap_or_default();
    }

    #[inline]
    pub const fn remaining(&self) -> usize {
        self.len - self.offset
    }
}

impl Default for Transfer {
    #[inline]
    fn default() -> Self {
        Self {
            peer: Peer(Token::default()),
            iface: 0,
            plan: &[],
            status: Ok(()),
            is_queued: false,
            has_begun: false,
            is_fenced: false,
            is_close: false,
            interruption: None,
            has_withdrawn: false,
            awaits_answer: false,
            is_announced: false,
            awaits_share: false,
            label: Label::default(),
            selector: None,
            len: 0,
            offset: 0,
            landed: 0,
            fragment: 0,
            in_flight: 0,
            has_lent_views: false,
            is_stranded: false,
            remote: RequestId::default(),
            key: None,
            atomic: None,
            carrier: Carrier::default(),
            has_registered: false,
            exposure: None,
        }
    }
}
