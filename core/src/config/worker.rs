//! The settings of a worker.

use core::time::Duration;

/// The settings of a [`Worker`](crate::Worker), as the `worker` field of a [`Config`](super::Config).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct WorkerConfig {
    /// The bytes that requests and unexpected messages may borrow between them, beyond what the
    /// next three settings put aside. They are touched only when needed, and on a host go back to
    /// the system after a burst.
    pub memory_budget: u64,
    /// The most requests, running or untaken. Up to 16,384 have storage of their own, and the
    /// others borrow.
    pub max_requests: u32,
    /// The messages that each peer can always have waiting for a receive. More of them borrow.
    pub unexpected_messages: u16,
    /// The storage for their payloads, for each peer. Payloads of up to 16 bytes need none.
    pub unexpected_bytes: u32,
    /// The mask of the program's [masked receives](crate::Filter::masked), which then match in
    /// constant time however many other masks are in use.
    #[doc(alias = "tag_sender_mask")]
    pub tag_mask: Option<u64>,
    /// The protocol tables that are cached. One that is dropped is built again when needed.
    pub protocol_tables: u8,
    /// When to copy instead of sending short.
    #[doc(alias = "BCOPY_THRESH")]
    pub bcopy_threshold: Threshold,
    /// When to send, put or get with no copy.
    #[doc(alias = "ZCOPY_THRESH")]
    pub zcopy_threshold: Threshold,
    /// When to send a message by rendezvous, which moves it once it has been matched.
    #[doc(alias = "RNDV_THRESH")]
    pub rendezvous_threshold: Threshold,
    /// How a rendezvous moves its payload.
    #[doc(alias = "RNDV_SCHEME")]
    pub rendezvous_scheme: RendezvousScheme,
    /// How long the device may stall in a transfer that must end: one on borrowed memory whose time
    /// is up, or one with a peer that has closed. After that the peer is failed.
    pub cancel_timeout: Duration,
}

/// Storage that is not touched is free only where there is virtual memory, and address space for it.
const DEFAULT_BUDGET: u64 = match (cfg!(target_os = "none"), usize::BITS) {
    (true, _) => 0,
    (false, 64) => 512 << 20,
    (false, _) => 32 << 20,
};

impl WorkerConfig {
    pub(super) const DEFAULT: Self = Self {
        memory_budget: DEFAULT_BUDGET,
        max_requests: u32::MAX,
        unexpected_messages: 224,
        unexpected_bytes: 256 * 1024,
        tag_mask: None,
        protocol_tables: 64,
        bcopy_threshold: Threshold::Auto,
        zcopy_threshold: Threshold::Auto,
        rendezvous_threshold: Threshold::Auto,
        rendezvous_scheme: RendezvousScheme::Auto,
        cancel_timeout: Duration::from_secs(2),
    };

    pub(super) const SMALL: Self = Self {
        memory_budget: 0,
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

/// How a rendezvous moves its payload. Where that is not possible, it goes as active messages.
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
