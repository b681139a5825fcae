//! The settings of a worker.

use core::time::Duration;

/// The settings of a [`Worker`](crate::Worker), as the `worker` field of a [`Config`](super::Config).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct WorkerConfig {
    /// The most requests, running or untaken.
    pub max_requests: u16,
    /// The messages that each peer may have waiting for a receive. It is lowered if
    /// `max_endpoints` peers could otherwise have more than about 60,000 between them.
    pub unexpected_messages: u16,
    /// The storage for their payloads, for each peer. Payloads of up to 16 bytes need none.
    pub unexpected_bytes: u32,
    /// The protocol tables that are cached. One that is dropped is built again when needed.
    pub protocol_tables: u8,
    /// When to copy instead of sending short.
    #[doc(alias = "BCOPY_THRESH")]
    pub bcopy_threshold: Threshold,
    /// When to send, put or get with no copy.
    #[doc(alias = "ZCOPY_THRESH")]
    pub zcopy_threshold: Threshold,
    /// When to announce a message, and move it once it has been matched.
    #[doc(alias = "RNDV_THRESH")]
    pub rendezvous_threshold: Threshold,
    /// How an announced message is moved.
    #[doc(alias = "RNDV_SCHEME")]
    pub rendezvous_scheme: RendezvousScheme,
    /// How long a request that needs its peer in order to stop may take to, once it has been
    /// cancelled or its deadline has passed. After that the peer is failed.
    pub cancel_timeout: Duration,
}

impl WorkerConfig {
    pub(super) const DEFAULT: Self = Self {
        max_requests: 16_384,
        unexpected_messages: 224,
        unexpected_bytes: 256 * 1024,
        protocol_tables: 64,
        bcopy_threshold: Threshold::Auto,
        zcopy_threshold: Threshold::Auto,
        rendezvous_threshold: Threshold::Auto,
        rendezvous_scheme: RendezvousScheme::Auto,
        cancel_timeout: Duration::from_secs(2),
    };

    pub(super) const SMALL: Self = Self {
        max_requests: 8,
        unexpected_messages: 4,
        unexpected_bytes: 512,
        protocol_tables: 2,
        ..Self::DEFAULT
    };
}

/// The sizes for which a protocol is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Threshold {
    /// Wherever the cost model finds it cheapest.
    Auto,
    /// Only where no other protocol can serve.
    #[doc(alias = "inf")]
    Never,
    /// From this many bytes up, and below that only where no other can serve. Of two that are
    /// both due, rendezvous beats zero-copy, which beats copying.
    From(u64),
}

/// How an announced message is moved. Where that is not possible, it goes as active messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RendezvousScheme {
    /// Whichever way the cost model finds cheapest.
    Auto,
    /// The receiver gets it.
    Get,
    /// The sender puts it.
    Put,
    /// The sender puts one half while the receiver gets the other.
    Split,
    /// The sender copies it into active messages.
    Messages,
}
