//! What messages are called, and how receives ask for them.

use core::cmp::Ordering;
use core::fmt;

use super::storage::{Handle, kind};
use crate::Error;

/// The other end of a worker's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "ucp_ep_h")]
pub struct Peer(pub(super) Handle<kind::Peer>);

impl Peer {
    /// A number below `max_endpoints` that no other live peer of the worker has.
    pub const fn index(self) -> usize {
        self.0.id.index()
    }
}

/// An order with no meaning, so that peers can be the keys of a sorted map.
impl Ord for Peer {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.to_bits().cmp(&other.0.to_bits())
    }
}

impl PartialOrd for Peer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What a tagged message is matched by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "ucp_tag_t")]
pub struct Tag(pub u64);

impl Tag {
    /// The label of a message with this tag and [four bytes of data](Label::with_data).
    pub const fn with_data(self, data: u32) -> Label {
        Label { tag: self, class: Class::Tagged, data: Some(data) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) enum Class {
    #[default]
    Tagged,
    Synchronous,
    Active,
}

/// How a message is sent: with a [`Tag`], [synchronously](Label::synchronous), or as an
/// [active message](Label::active).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Label {
    pub(super) tag: Tag,
    pub(super) class: Class,
    pub(super) data: Option<u32>,
}

impl Label {
    /// The label of a send that ends only once a receive has matched it.
    #[doc(alias = "ucp_tag_send_sync_nbx")]
    pub const fn synchronous(tag: Tag) -> Self {
        Self { tag, class: Class::Synchronous, data: None }
    }

    /// The label of an active message. No receive matches it: it arrives as an
    /// [`Event::ActiveMessage`], with `id` as its tag.
    #[doc(alias = "ucp_am_send_nbx")]
    pub const fn active(id: Tag) -> Self {
        Self { tag: id, class: Class::Active, data: None }
    }

    /// The same label, with four bytes that take no part in matching. The receiver finds them in
    /// [`Envelope::data`], from a probe too.
    #[must_use]
    #[doc(alias("immediate", "FI_REMOTE_CQ_DATA"))]
    pub const fn with_data(self, data: u32) -> Self {
        Self { data: Some(data), ..self }
    }
}

impl From<Tag> for Label {
    #[inline]
    fn from(tag: Tag) -> Self {
        Self { tag, class: Class::Tagged, data: None }
    }
}

/// The tagged messages that a receive or a probe accepts. A [`Tag`] converts into the filter for
/// just that tag, from any peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Filter {
    pub(super) tag: Tag,
    pub(super) mask: u64,
    pub(super) source: Option<Peer>,
}

impl Filter {
    /// Any tag, from any peer.
    pub const ANY: Self = Self::masked(Tag(0), 0);

    /// The tags that agree with `tag` on the bits of `mask`. Matching takes constant time for a mask
    /// of all bits, of none, or that is the worker's [`tag_mask`](crate::WorkerConfig::tag_mask),
    /// and for a few others at a time.
    pub const fn masked(tag: Tag, mask: u64) -> Self {
        Self { tag, mask, source: None }
    }

    /// Just `tag`, from just `peer`.
    pub const fn from_peer(peer: Peer, tag: Tag) -> Self {
        Self::masked(tag, u64::MAX).only_from(peer)
    }

    /// The same tags, from just `peer`.
    #[must_use]
    pub const fn only_from(self, peer: Peer) -> Self {
        Self { source: Some(peer), ..self }
    }

    #[inline]
    pub(crate) fn accepts(&self, tag: Tag, source: Peer) -> bool {
        (self.tag.0 ^ tag.0) & self.mask == 0 && self.source.is_none_or(|wanted| wanted == source)
    }
}

impl From<Tag> for Filter {
    #[inline]
    fn from(tag: Tag) -> Self {
        Self::masked(tag, u64::MAX)
    }
}

/// Who sent a message, with what tag, and how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ucp_tag_recv_info_t")]
pub struct Envelope {
    /// The sender.
    pub source: Peer,
    /// The sender's whole tag.
    pub tag: Tag,
    /// The length that was sent, even if less was received.
    pub len: usize,
    /// What the sender gave to [`Label::with_data`].
    pub data: Option<u32>,
}

/// A message that no filter can match any more. Receive it, or
/// [`discard`](super::Worker::discard) it: until then it counts against its sender's credits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use = "receive it or discard it, or its sender will be held up"]
#[doc(alias("ucp_tag_message_h", "MPI_Message"))]
pub struct Claimed {
    /// What it is.
    pub envelope: Envelope,
    pub(super) handle: Handle<kind::Message>,
}

/// What a receive is for. A [`Tag`], a [`Filter`] and a [`Claimed`] all convert into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Wanted {
    /// The earliest message that the filter accepts.
    Matching(Filter),
    /// This message.
    Claimed(Claimed),
}

impl Wanted {
    pub(crate) const fn filter(self) -> Option<Filter> {
        if let Self::Matching(filter) = self { Some(filter) } else { None }
    }
}

impl<F: Into<Filter>> From<F> for Wanted {
    #[inline]
    fn from(filter: F) -> Self {
        Self::Matching(filter.into())
    }
}

impl From<Claimed> for Wanted {
    fn from(message: Claimed) -> Self {
        Self::Claimed(message)
    }
}

/// Something that happened which no request was waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// An active message has arrived. Those of one peer come in the order in which they were sent.
    ActiveMessage(Claimed),
    /// A peer has closed or failed. What it had sent in full can still be received, unless the
    /// peer is aborted here.
    PeerEnded(Peer, Error),
}

/// Why a blocking or `async` receive did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ReceiveError {
    /// The cause.
    pub error: Error,
    /// The message, if the receive had matched one.
    pub envelope: Option<Envelope>,
}

impl ReceiveError {
    /// The result of a receive that has ended with `status`.
    pub(super) fn check(
        status: Result<(), Error>,
        envelope: Option<Envelope>,
    ) -> Result<Envelope, Self> {
        status.and(envelope.ok_or(Error::Canceled)).map_err(|error| Self { error, envelope })
    }
}

impl fmt::Display for ReceiveError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)?;
        let Some(Envelope { source, tag, len, .. }) = self.envelope else { return Ok(()) };
        write!(f, " ({len} bytes with tag {:#x} from peer {})", tag.0, source.index())
    }
}

impl core::error::Error for ReceiveError {}

/// The error of a receive that has matched nothing.
impl From<Error> for ReceiveError {
    fn from(error: Error) -> Self {
        Self { error, envelope: None }
    }
}

impl From<ReceiveError> for Error {
    fn from(failure: ReceiveError) -> Self {
        failure.error
    }
}
