//! What a device and its iface tell each other at set-up.

use core::ptr::NonNull;

use super::{DeviceAddress, DeviceKey, QpIdentity, ReceiveSlot};
use crate::memory::AtomicKinds;
use crate::{Config, Mtu};

flags! {
    /// What a device has, beyond sends.
    pub struct DeviceFeatures: u32 {
        /// Writes to a peer's memory.
        const WRITE = 1 << 0;
        /// Reads from a peer's memory.
        const READ = 1 << 1;
        /// A write with no SGEs succeeds, whatever its address and key.
        const EMPTY_WRITE = 1 << 2;
        /// Messages are read where the sender wrote them, so no receive buffers are posted.
        const RECEIVES_IN_PLACE = 1 << 3;
        /// Its atomics are atomic against the CPU's.
        const CPU_ATOMICS = 1 << 4;
        /// An atomic's old value arrives big-endian, instead of in the host's order.
        const BIG_ENDIAN_ATOMIC_REPLY = 1 << 5;
        /// It applies `relaxed_ordering`.
        const RELAXED_ORDERING = 1 << 6;
        /// It applies `gid_index`, `pkey`, `service_level`, `traffic_class` and `hop_limit`.
        const ROUTING = 1 << 7;
        /// It applies the settings that need mlx5's DEVX interface.
        const DEVX = 1 << 8;
        /// It must not be given [`WorkFlags::FENCE`](super::WorkFlags::FENCE), so the iface holds
        /// a fenced operation back itself.
        const NO_FENCE = 1 << 9;
        /// It has [`try_send`](super::DeviceOps::try_send), and it pushes back by itself when the
        /// receiver falls behind, so the iface keeps no flow-control window.
        const COMPLETES_ON_POST = 1 << 10;
        /// It moves bytes with no work by either CPU, as a NIC does. So a worker counts the CPU
        /// time of copies against them, and stripes a peer's large transfers over such devices.
        const DMA = 1 << 11;
        /// It has [`create_window`](super::DeviceOps::create_window).
        const MEMORY_WINDOWS = 1 << 12;
        /// It keeps within a peer's [`window`](super::RdmaAddress::window) by itself. For any other
        /// device the iface does that, by posting little at a time.
        const KEEPS_PEER_WINDOW = 1 << 13;
        /// It must not be given a bind behind work that has not completed, so the iface holds the
        /// bind back itself.
        const NO_QUEUED_BIND = 1 << 14;
    }
}

/// What a device can do. Start from [`DeviceInfo::new`], and assign fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend's name.
    pub backend: &'static str,
    /// What it has.
    pub features: DeviceFeatures,
    /// Its 32-bit atomics.
    pub atomics32: AtomicKinds,
    /// Its 64-bit atomics.
    pub atomics64: AtomicKinds,
    /// The most bytes for [`post_inline`](super::DeviceOps::post_inline). It may be zero.
    pub max_inline: u32,
    /// The most SGEs in one work request.
    #[doc(alias = "max_sge")]
    pub max_spans: u8,
    /// The most bytes in one work request.
    pub max_message: u32,
    /// The most reads and atomics that one QP keeps on the wire, in either direction.
    pub max_read_depth: u8,
    /// The receive buffers of each QP, if QPs do not share theirs. A peer's window keeps within that.
    pub qp_receive_depth: Option<u16>,
    /// The largest MTU of its port.
    pub mtu: Mtu,
    /// What it costs to use.
    pub performance: Performance,
}

impl DeviceInfo {
    /// A device that only sends, from one SGE.
    pub const fn new(backend: &'static str) -> Self {
        Self {
            backend,
            features: DeviceFeatures::empty(),
            atomics32: AtomicKinds::empty(),
            atomics64: AtomicKinds::empty(),
            max_inline: 0,
            max_spans: 1,
            max_message: 1 << 30,
            max_read_depth: 1,
            qp_receive_depth: None,
            mtu: Mtu::Bytes4096,
            performance: Performance::new(),
        }
    }
}

with_defaults! {
    /// Estimates of what a device costs, from which protocols are chosen. The defaults are typical
    /// of a 100 Gb/s NIC.
    #[derive(Copy)]
    pub struct Performance {
        /// The one-way time of an empty message, in nanoseconds.
        pub latency_ns: u32 = 800,
        /// The CPU time to post or to receive one work request, in nanoseconds.
        pub overhead_ns: u32 = 75,
        /// The rate of a long stream of messages, in megabytes (10^6) a second.
        pub bandwidth_mb_s: u32 = 11_500,
        /// The rate at which the CPU copies into or out of the device's buffers.
        pub copy_mb_s: u32 = 10_000,
        /// The rate of a long read or write.
        pub rma_mb_s: u32 = 11_500,
        /// The further CPU time for each read or write, such as a system call, in nanoseconds.
        pub rma_overhead_ns: u32 = 0,
        /// The rate of a long read or write of memory that the device itself allocated. That has no
        /// further overhead.
        pub own_memory_mb_s: u32 = 11_500,
        /// Whether a read or a write is a copy by the CPU that posts it.
        pub cpu_copies: bool = false,
        /// The time to register and deregister a small range, in nanoseconds.
        pub registration_ns: u32 = 16_000,
        /// The further time for each KiB registered, in nanoseconds.
        pub registration_ns_per_kib: u32 = 60,
        /// The time to bind a memory window and to invalidate it, in nanoseconds.
        pub window_ns: u32 = 1000,
        /// How much further the device is from the CPU that opened it than that CPU's own memory
        /// is, in the units of ACPI's table of NUMA distances.
        pub numa_distance: u8 = 0,
    }
}

/// How far a device is with finding the link-layer address of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Resolution {
    /// It has the address, or needs none.
    Resolved,
    /// It has asked, and waits for the answer.
    Pending,
    /// Nothing has answered.
    Failed,
}

/// The sizes of a device's queues and tables. The iface never exceeds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Queues {
    /// QPs.
    pub qps: usize,
    /// Registrations.
    pub registrations: usize,
    /// Work requests on one QP, each counted until it or a later one has been reported.
    pub send_depth: usize,
    /// Work requests on all QPs, counted likewise.
    pub send_completions: usize,
    /// Posted receive buffers, each counted until it has been reported.
    pub receive_depth: usize,
}

impl Queues {
    /// What an iface with `config` asks for: one more work request for each QP than the settings
    /// give to data, kept for control traffic, and two more registrations, for its own buffers.
    pub const fn of(config: &Config) -> Self {
        let qps = config.max_endpoints as usize;
        Self {
            qps,
            registrations: config.max_registrations as usize + 2,
            send_depth: config.tx_queue_len as usize + 1,
            send_completions: (config.tx_cq_len as usize).saturating_add(qps),
            receive_depth: config.rx_queue_len as usize,
        }
    }
}

/// The peer of a QP, and the limits that both sides have settled on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Path {
    /// The peer's device.
    pub device: DeviceAddress,
    /// The peer's QP.
    pub qp: QpIdentity,
    /// The MTU.
    pub mtu: Mtu,
    /// The reads and atomics of the peer's that this side serves at once.
    pub read_depth: u8,
    /// The reads and atomics that this side may have on the wire. It is a power of two, because
    /// mlx5 rounds both depths to one: this one up, and in some versions the other down.
    pub initiator_depth: u8,
}

impl Path {
    /// The path to a peer that serves as many reads and atomics as this side does.
    pub const fn new(device: DeviceAddress, qp: QpIdentity, mtu: Mtu, read_depth: u8) -> Self {
        Self { device, qp, mtu, read_depth, initiator_depth: read_depth }.serving(read_depth)
    }

    /// The same path, if the peer serves no more than `depth` reads and atomics.
    pub(crate) const fn serving(self, depth: u8) -> Self {
        let depth = if depth < self.initiator_depth { depth } else { self.initiator_depth };
        Self { initiator_depth: if depth == 0 { 0 } else { 1 << depth.ilog2() }, ..self }
    }
}

record! {
    /// Equal receive buffers, evenly spaced within one registration.
    pub struct ReceivePool {
        /// The first buffer.
        pub start: NonNull<u8>,
        /// The bytes from one buffer to the next.
        pub stride: usize,
        /// The bytes in each buffer.
        pub buffer_len: usize,
        /// The number of buffers.
        pub count: usize,
        /// The local key of the registration.
        pub key: DeviceKey,
    }
}

impl ReceivePool {
    /// Where a buffer starts.
    #[inline]
    pub const fn buffer(&self, slot: ReceiveSlot) -> *mut u8 {
        self.start.as_ptr().wrapping_add(slot.index().wrapping_mul(self.stride))
    }
}

/// A pool with no buffers.
impl Default for ReceivePool {
    fn default() -> Self {
        Self::new(NonNull::dangling(), 0, 0, 0, DeviceKey::default())
    }
}
