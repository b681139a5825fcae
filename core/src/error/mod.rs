//! What can go wrong, sorted by what the caller should do about it.
//!
//! On bare metal their tags are whole words: an error in odd bytes takes code to pass on.

mod feature;
mod setup;

use core::fmt;

pub use feature::CargoFeature;
pub use setup::{SetupError, SetupErrorKind};

errors! {
    /// Why an operation was refused, or why an accepted one did not succeed.
    ///
    /// A refused operation has sent nothing and holds nothing.
    #[doc(alias = "ucs_status_t")]
    pub enum Error {
        /// A bounded resource is in use. Call `progress` and retry, or queue a pending request.
        #[doc(alias = "UCS_ERR_NO_RESOURCE")]
        TryAgain(resource: Resource) => "try again: {resource}",
        /// The call is wrong, and would be refused again.
        Invalid(invalid: Invalid) => "bad argument: {invalid}",
        /// The device lacks this operation, as its capabilities say.
        Unsupported => "the device does not support this operation",
        /// The operation needs a Cargo feature that this build lacks.
        MissingFeature(feature: CargoFeature) => "rclink was built without the feature {feature}",
        /// The operation needs a Cargo feature that the peer's build lacks.
        PeerLacks(feature: CargoFeature) => "the peer lacks the feature {feature}",
        /// The connection has failed for good. Abort the peer or destroy the endpoint, and connect
        /// another.
        ConnectionLost(fault: Fault) => "connection lost: {fault}",
        /// This side cancelled the operation, or its endpoint.
        Canceled => "canceled",
        /// The time allowed for the operation ran out.
        TimedOut => "timed out",
        /// The operation cannot end in its time, because a limit is holding it.
        LimitReached(resource: Resource) => "held up by a limit: {resource}",
        /// The sender cancelled the message after this receive had claimed or begun to unpack it.
        Withdrawn => "the sender cancelled the message",
        /// The peer has closed the connection, or this side is closing it.
        Closed => "the connection has been closed",
        /// Only the start of the message has been received.
        Truncated => "the message was longer than the room for it",
        /// The program's own [`Unpack`](crate::Unpack) refused the bytes.
        Unpack => "the message could not be unpacked",
    }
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

impl core::error::Error for Error {}

errors! {
    /// What an operation is waiting for. Of a pool that endpoints or peers have in common, each
    /// may take only its share.
    #[cfg_attr(target_os = "none", repr(u32))]
    pub enum Resource {
        SendQueue => "the send queue is full (tx_queue_len)",
        CqCredits => "the send completion queue is full (tx_cq_len)",
        Window => "the peer has not granted more messages (fc_window)",
        ReadCredits => "too many bytes are being read (tx_get_bytes)",
        /// Only a device that cannot wait at a fence by itself gives this.
        Fence => "gets or atomics before a fence are unfinished",
        SendBuffers => "no send buffer is free (tx_buffers)",
        Completions => "no completion is free; take or abandon some (max_completions)",
        PendingRequests => "no pending request is free (max_pending)",
        /// The endpoint has pending requests.
        QueuedRequests => "queued requests go first",
        Device => "the device's queue is full",
        KeptMessages => "too many messages are kept; release some (max_kept)",
        /// It is not safe to sleep yet.
        Events => "events are waiting for progress",
        Requests => "no request is free; take or abandon some (max_requests)",
        MemoryBudget => "no memory is left for a request; take some (memory_budget)",
        /// Credits come as the peer receives messages or has room for more (`unexpected_messages`
        /// and `memory_budget`, on its side).
        PeerCredits => "the peer has returned no credits (its unexpected_messages and memory_budget)",
        /// A peer's later message cannot come until the unexpected queue has room for it
        /// (`unexpected_messages` and `memory_budget`). Receive or discard some.
        UnexpectedMessages => "unreceived messages fill all their room (unexpected_messages and memory_budget)",
        /// The peer connects on first use, and the other side has not answered yet.
        Connection => "the peer is being connected",
    }
}

errors! {
    /// What is wrong with a call.
    #[cfg_attr(target_os = "none", repr(u32))]
    pub enum Invalid {
        StaleHandle => "the handle has ended or belongs to something else",
        NotConnected => "the endpoint is not connected yet",
        RequestsQueued => "the endpoint has pending requests; purge them first",
        NothingFetched => "the operation fetched no word",
        /// The data is longer than this form of the operation allows.
        TooLong {
            /// The most bytes allowed.
            limit: u32,
        } => "longer than the limit of {limit} bytes",
        /// The gather list has too many buffers.
        TooManyBuffers {
            /// The most buffers allowed.
            limit: u8,
        } => "more than {limit} buffers",
        NotRegistered => "the buffer is not registered here",
        OutOfBounds => "the range does not lie within the memory",
        Misaligned => "the target is not aligned to the width of the atomic",
        AccessDenied => "the key does not grant this access",
        AtomicMode => "the region's atomic mode rules this out",
        NoProtocol => "no protocol serves this operation at this size on this device",
        NoRequests => "there is no request to wait for",
        /// The call would lose a message.
        Matched => "the receive has matched a message; take it instead",
        Malformed => "the packed bytes are truncated or malformed",
        UnknownVersion(version: u8) =>
            "the other side uses format version {version}; upgrade the older side",
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

errors! {
    /// Why a connection failed.
    #[cfg_attr(target_os = "none", repr(u32))]
    pub enum Fault {
        /// The peer is gone, or the path to it is.
        #[doc(alias = "UCS_ERR_ENDPOINT_TIMEOUT")]
        Unreachable => "the peer stopped answering",
        Aborted => "the peer aborted it",
        ReceiverNotReady => "the receiver was not ready (RNR) for rnr_retry_count tries",
        /// The peer is alive all the same.
        Stalled => "the peer took nothing for stall_timeout",
        Unanswered => "a transfer that had to end stalled for cancel_timeout",
        RemoteAccess => "the peer refused a key, a range or a right",
        /// One cause is a message that is too long for the peer's buffers.
        RemoteOperation => "the peer could not carry out a request",
        LocalOperation => "the device refused a local buffer or request",
        Protocol => "the peer broke the protocol",
        /// The device discarded the work request.
        Flushed => "the queue pair entered its error state",
        Device => "the device failed",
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
