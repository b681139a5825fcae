//! What can go wrong, sorted by what the caller should do about it.
//!
//! On bare metal their tags are whole words: an error in odd bytes takes code to pass on.

mod setup;

use core::fmt;

pub use setup::{SetupError, SetupErrorKind};

/// Why an operation was refused, or why an accepted one did not succeed.
///
/// A refused operation has sent nothing and holds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ucs_status_t")]
pub enum Error {
    /// A bounded resource is in use. Call `progress` and retry, or queue a pending request.
    #[doc(alias = "UCS_ERR_NO_RESOURCE")]
    TryAgain(Resource),
    /// The call is wrong, and would be refused again.
    Invalid(Invalid),
    /// The device lacks this operation, as its capabilities say.
    Unsupported,
    /// The connection has failed for good. Abort the peer or destroy the endpoint, and connect
    /// another.
    ConnectionLost(Fault),
    /// This side cancelled the operation, or its endpoint.
    Canceled,
    /// The time allowed for the operation ran out.
    TimedOut,
    /// The operation cannot end in its time, because a limit is holding it.
    LimitReached(Resource),
    /// The sender cancelled the message after this receive had claimed it, or begun to unpack it.
    Withdrawn,
    /// The peer has closed the connection, or this side is closing it.
    Closed,
    /// The message was longer than the room for it. Its start has been received.
    Truncated,
    /// The program's own [`Unpack`](crate::Unpack) refused the bytes.
    Unpack,
}

impl Error {
    /// Whether the same call can succeed after more progress.
    pub const fn is_try_again(self) -> bool {
        matches!(self, Self::TryAgain(_))
    }

    pub(crate) fn too_long(limit: usize) -> Self {
        Self::Invalid(Invalid::TooLong { limit: u32::try_from(limit).unwrap_or(u32::MAX) })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TryAgain(resource) => write!(f, "try again: {resource}"),
            Self::Invalid(invalid) => write!(f, "bad argument: {invalid}"),
            Self::Unsupported => f.write_str("the device does not support this operation"),
            Self::ConnectionLost(fault) => write!(f, "connection lost: {fault}"),
            Self::Canceled => f.write_str("canceled"),
            Self::TimedOut => f.write_str("timed out"),
            Self::LimitReached(resource) => write!(f, "held up by a limit: {resource}"),
            Self::Withdrawn => f.write_str("the sender cancelled the message"),
            Self::Closed => f.write_str("the connection has been closed"),
            Self::Truncated => f.write_str("the message was longer than the room for it"),
            Self::Unpack => f.write_str("the message could not be unpacked"),
        }
    }
}

impl core::error::Error for Error {}

/// What an operation is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(target_os = "none", repr(u32))]
pub enum Resource {
    /// Room in the endpoint's send queue (`tx_queue_len`).
    SendQueue,
    /// The endpoint's share of the send completion queue (`tx_cq_len`).
    CqCredits,
    /// A flow-control grant from the peer (`fc_window`).
    Window,
    /// Outstanding gets to finish (`tx_get_bytes`).
    ReadCredits,
    /// Gets and atomics before a fence to finish, on a device that cannot wait for them itself.
    Fence,
    /// The endpoint's share of the send buffers (`tx_buffers`).
    SendBuffers,
    /// The endpoint's share of the completions (`max_completions`). Take or abandon some.
    Completions,
    /// The endpoint's share of the pending requests (`max_pending`).
    PendingRequests,
    /// The endpoint's pending requests, which go first.
    QueuedRequests,
    /// Room in the device's own queue.
    Device,
    /// A kept message to be released (`max_kept`).
    KeptMessages,
    /// Events that `progress` must handle before it is safe to sleep.
    Events,
    /// The peer's share of a worker's requests (`max_requests`). Take or abandon some.
    Requests,
    /// Room for another request in a worker's `memory_budget`. Take or abandon some.
    MemoryBudget,
    /// Credits from the peer, which come as it receives messages or has room for more
    /// (`unexpected_messages` and `memory_budget`, on its side).
    PeerCredits,
    /// Room for more of a peer's messages, so that a later one can come (`unexpected_messages` and
    /// `memory_budget`). Receive or discard some.
    UnexpectedMessages,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SendQueue => "the send queue is full (tx_queue_len)",
            Self::CqCredits => "the send completion queue is full (tx_cq_len)",
            Self::Window => "the peer has not granted more messages (fc_window)",
            Self::ReadCredits => "too many bytes are being read (tx_get_bytes)",
            Self::Fence => "gets or atomics before a fence are unfinished",
            Self::SendBuffers => "no send buffer is free (tx_buffers)",
            Self::Completions => "no completion is free; take or abandon some (max_completions)",
            Self::PendingRequests => "no pending request is free (max_pending)",
            Self::QueuedRequests => "queued requests go first",
            Self::Device => "the device's queue is full",
            Self::KeptMessages => "too many messages are kept; release some (max_kept)",
            Self::Events => "events are waiting for progress",
            Self::Requests => "no request is free; take or abandon some (max_requests)",
            Self::MemoryBudget => "no memory is left for a request; take some (memory_budget)",
            Self::PeerCredits => "the peer has returned no credits (its memory_budget)",
            Self::UnexpectedMessages => "unreceived messages fill all their room (memory_budget)",
        })
    }
}

/// What is wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(target_os = "none", repr(u32))]
pub enum Invalid {
    /// The handle has ended, or belongs to something else.
    StaleHandle,
    /// The endpoint has not been connected yet.
    NotConnected,
    /// The endpoint still has pending requests.
    RequestsQueued,
    /// The operation fetched no word.
    NothingFetched,
    /// The data is longer than this form of the operation allows.
    TooLong {
        /// The most bytes allowed.
        limit: u32,
    },
    /// The gather list has too many buffers.
    TooManyBuffers {
        /// The most buffers allowed.
        limit: u8,
    },
    /// The buffer is not registered here.
    NotRegistered,
    /// The range does not lie within the memory.
    OutOfBounds,
    /// The target of an atomic operation is not aligned to its width.
    Misaligned,
    /// The key does not grant this access.
    AccessDenied,
    /// The region's atomic mode rules out this kind of atomic operation.
    AtomicMode,
    /// No protocol serves this operation at this size on this device.
    NoProtocol,
    /// There is no request to wait for.
    NoRequests,
    /// The receive has matched a message, which would be lost.
    Matched,
    /// Packed bytes are truncated, or are not what they should be.
    Malformed,
    /// Packed bytes come from a release with another version of their format.
    UnknownVersion(u8),
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StaleHandle => "the handle has ended or belongs to something else",
            Self::NotConnected => "the endpoint is not connected yet",
            Self::RequestsQueued => "the endpoint has pending requests; purge them first",
            Self::NothingFetched => "the operation fetched no word",
            Self::TooLong { limit } => return write!(f, "longer than the limit of {limit} bytes"),
            Self::TooManyBuffers { limit } => return write!(f, "more than {limit} buffers"),
            Self::NotRegistered => "the buffer is not registered here",
            Self::OutOfBounds => "the range does not lie within the memory",
            Self::Misaligned => "the target is not aligned to the width of the atomic",
            Self::AccessDenied => "the key does not grant this access",
            Self::AtomicMode => "the region's atomic mode rules this out",
            Self::NoProtocol => "no protocol serves this operation at this size on this device",
            Self::NoRequests => "there is no request to wait for",
            Self::Matched => "the receive has matched a message; take it instead",
            Self::Malformed => "the packed bytes are truncated or malformed",
            Self::UnknownVersion(version) => {
                return write!(
                    f,
                    "the other side uses format version {version}; upgrade the older side"
                );
            }
        })
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

/// Why a connection failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(target_os = "none", repr(u32))]
pub enum Fault {
    /// The peer stopped answering: it is gone, or the path to it is.
    #[doc(alias = "UCS_ERR_ENDPOINT_TIMEOUT")]
    Unreachable,
    /// The peer's program aborted the connection.
    Aborted,
    /// The peer had no receive buffer for `rnr_retry_count` tries.
    ReceiverNotReady,
    /// The peer is alive, but took nothing for `stall_timeout`.
    Stalled,
    /// A transfer that had to end stalled for `cancel_timeout`.
    Unanswered,
    /// The peer refused a key, a range or a right.
    RemoteAccess,
    /// The peer could not carry out a request, such as a message too long for its buffers.
    RemoteOperation,
    /// The device refused a local buffer or request.
    LocalOperation,
    /// The peer sent something that the protocol does not allow.
    Protocol,
    /// The queue pair entered its error state, and the device discarded the work.
    Flushed,
    /// The device itself failed.
    Device,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "the peer stopped answering",
            Self::Aborted => "the peer aborted it",
            Self::ReceiverNotReady => "the receiver was not ready (RNR) for rnr_retry_count tries",
            Self::Stalled => "the peer took nothing for stall_timeout",
            Self::Unanswered => "a transfer that had to end stalled for cancel_timeout",
            Self::RemoteAccess => "the peer refused a key, a range or a right",
            Self::RemoteOperation => "the peer could not carry out a request",
            Self::LocalOperation => "the device refused a local buffer or request",
            Self::Protocol => "the peer broke the protocol",
            Self::Flushed => "the queue pair entered its error state",
            Self::Device => "the device failed",
        })
    }
}

/// A refused operation, with what it would have taken.
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Refused<T> {
    /// Why it was refused.
    pub error: Error,
    /// The caller's buffers, untouched.
    pub returned: T,
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T: fmt::Debug> core::error::Error for Refused<T> {}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

static_assertions::const_assert!(size_of::<Result<(), Error>>() <= 8);
