//! What an iface can do.

use crate::device::Performance;
use crate::memory::AtomicKinds;

flags! {
    /// The operations that a device may lack. Short and copied active messages always work.
    pub struct Operations: u32 {
        /// `am_zcopy`.
        const AM_ZCOPY = 1 << 0;
        /// `put_short`, `put_bcopy`, `put_zcopy` and `put_notify`.
        const PUT = 1 << 1;
        /// `get_short`, `get_bcopy` and `get_zcopy`.
        const GET = 1 << 2;
        /// Atomics on a region whose mode is [`AtomicMode::Cpu`](crate::AtomicMode::Cpu).
        const CPU_ATOMICS = 1 << 3;
        /// `event_descriptor` and `arm`.
        const EVENTS = 1 << 4;
        /// The device moves bytes with no work by either CPU.
        const DMA = 1 << 5;
        /// A worker exposes a registered buffer for one transfer by a memory window.
        const MEMORY_WINDOWS = 1 << 6;
        /// The device carries each endpoint over a socket.
        const SOCKETS = 1 << 7;
    }
}

/// The operations and limits of an iface, or of one of its endpoints. Lengths are in bytes, and
/// are zero for what is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "uct_iface_attr_t")]
pub struct Capabilities {
    /// The backend's name.
    pub backend: &'static str,
    /// Which of the optional operations work.
    pub operations: Operations,
    /// The 32-bit atomics that work, posted or fetching.
    pub atomics32: AtomicKinds,
    /// The 64-bit atomics that work, posted or fetching.
    pub atomics64: AtomicKinds,
    /// The longest `am_short`, with its 8-byte header, and `am_short_iov`.
    pub max_am_short: usize,
    /// The longest `am_bcopy`.
    pub max_am_bcopy: usize,
    /// The longest `am_zcopy`, with its header.
    pub max_am_zcopy: usize,
    /// The longest header of an `am_zcopy`, and notice of a `put_notify`.
    pub max_am_header: usize,
    /// The most buffers in an `am_zcopy`.
    pub max_am_gather: usize,
    /// The longest `put_short`.
    pub max_put_short: usize,
    /// The longest `put_bcopy`.
    pub max_put_bcopy: usize,
    /// The longest `put_zcopy` and `put_notify`.
    pub max_put_zcopy: usize,
    /// The longest `get_short`.
    pub max_get_short: usize,
    /// The longest `get_bcopy`.
    pub max_get_bcopy: usize,
    /// The longest `get_zcopy`.
    pub max_get_zcopy: usize,
    /// The most buffers in a put or a get.
    pub max_gather: usize,
    /// The most endpoints at once.
    pub max_endpoints: usize,
    /// What the device costs to use.
    pub performance: Performance,
}

impl Capabilities {
    /// The atomics that work on words of `width` bytes.
    pub(crate) const fn atomics(&self, width: usize) -> AtomicKinds {
        if width == 4 { self.atomics32 } else { self.atomics64 }
    }

    /// Whether the device has any atomic at all.
    pub(crate) const fn has_atomics(&self) -> bool {
        !self.atomics32.union(self.atomics64).is_empty()
    }
}
