//! What is posted to a device, and what comes back.

use core::ptr::NonNull;

use super::{
    AtomicRequest, DeviceKey, MemorySlot, QpNumber, QpSlot, ReceiveSlot, RemoteAddress, WrId,
};
use crate::{Access, Fault};

flags! {
    /// How a work request is carried out. The bits are those of `ibv_send_flags`.
    #[doc(alias = "ibv_send_flags")]
    pub struct WorkFlags: u8 {
        /// Start only when earlier reads and atomics have completed.
        const FENCE = 1 << 0;
        /// Report its completion, even if it succeeds.
        const SIGNALED = 1 << 1;
        /// Wake a peer that sleeps for solicited messages only, as UCX can.
        const SOLICITED = 1 << 2;
    }
}

/// A scatter/gather element (SGE): a range of registered local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sge {
    /// The first byte.
    pub start: NonNull<u8>,
    /// The number of bytes, never zero.
    pub len: u32,
    /// The local key of the registration.
    pub key: DeviceKey,
    /// The registration's [`iova_offset`](super::MemoryKeys::iova_offset).
    pub iova_offset: u64,
}

impl Sge {
    /// An element of a registration whose IOVA is its address.
    #[inline]
    pub const fn new(start: NonNull<u8>, len: u32, key: DeviceKey) -> Self {
        Self { start, len, key, iova_offset: 0 }
    }

    /// Its memory.
    #[inline]
    pub const fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len as usize)
    }
}

/// What a work request does with its SGEs. A device is given only those that its features promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Opcode {
    /// Sends them as one message.
    Send,
    /// Writes them to the peer's memory.
    Write(RemoteAddress),
    /// Fills them from the peer's memory.
    Read(RemoteAddress),
    /// Updates a word of the peer's memory. The one SGE, of the word's width, gets the old value.
    Atomic(RemoteAddress, AtomicRequest),
    /// Binds a new [`Window`], before any later work request of the QP starts. It has no SGEs.
    Bind(MemorySlot),
    /// Ends all access through a window that this QP has bound. It has no SGEs.
    Invalidate(MemorySlot),
}

record! {
    /// A memory window of type 2: access to a part of a registration, for the peer of one QP.
    #[doc(alias = "ibv_mw")]
    pub struct Window {
        /// The QP that will bind it.
        pub qp: QpSlot,
        /// The registration, which has no remote access of its own.
        pub registration: MemorySlot,
        /// The part of that.
        pub memory: NonNull<[u8]>,
        /// What the peer may do.
        pub access: Access,
    }
}

record! {
    /// A work request (WR) for a QP's send queue.
    #[doc(alias("WorkRequest", "ibv_send_wr"))]
    pub struct Work<'a> {
        /// Comes back in the completion.
        pub id: WrId,
        /// How it is carried out.
        pub flags: WorkFlags,
        /// What it does.
        pub opcode: Opcode,
        /// Its local memory, in order.
        #[doc(alias = "sg_list")]
        pub spans: &'a [Sge],
    }
}

record! {
    /// A send or a write whose bytes the device takes while it is posted.
    #[cfg_attr(feature = "defmt", derive(defmt::Format))]
    pub struct Inline {
        /// Comes back in the completion.
        pub id: WrId,
        /// How it is carried out.
        pub flags: WorkFlags,
        /// Where a write goes, or `None` for a send.
        pub target: Option<RemoteAddress>,
        /// The number of bytes, never zero.
        pub len: usize,
    }
}

/// Why a device did not take a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PostError {
    /// It has no room now, though the iface kept within its [`Queues`](super::Queues).
    Full,
    /// The QP cannot be used again.
    Failed(Fault),
}

record! {
    /// The end of a work request, and of all earlier ones on its QP.
    #[derive(PartialEq, Eq)]
    #[cfg_attr(feature = "defmt", derive(defmt::Format))]
    pub struct SendCompletion {
        /// The work request's id.
        pub id: WrId,
        /// How it ended.
        pub status: Result<(), Fault>,
    }
}

/// A receive completion: a message, or a receive buffer handed back by a QP that failed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias("ReceiveCompletion", "ibv_wc"))]
pub struct Arrival {
    /// The local QP that it came to.
    pub qp: QpNumber,
    /// The slot of that QP. A device that knows it sets it, and saves the iface a hash look-up.
    pub slot: Option<QpSlot>,
    /// The posted buffer that it used, or `None` on a device that receives in place.
    pub buffer: Option<ReceiveSlot>,
    /// The message. It is empty if there is a fault.
    pub bytes: NonNull<[u8]>,
    /// Why the receive failed.
    pub fault: Option<Fault>,
    /// Whether another poll is likely to find more at once. The iface polls again either way
    /// in its next `progress`.
    pub more: bool,
    /// Whether [`poll_burst`](super::DeviceOps::poll_burst) is likely to find more.
    pub has_burst: bool,
}

impl Arrival {
    /// A received message.
    #[inline]
    pub const fn message(
        qp: QpNumber,
        buffer: Option<ReceiveSlot>,
        bytes: NonNull<[u8]>,
        more: bool,
    ) -> Self {
        Self { qp, slot: None, buffer, bytes, fault: None, more, has_burst: false }
    }

    /// A receive that failed.
    pub const fn failed(qp: QpNumber, buffer: Option<ReceiveSlot>, fault: Fault) -> Self {
        let bytes = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        Self { qp, slot: None, buffer, bytes, fault: Some(fault), more: true, has_burst: false }
    }
}

/// A failure that no completion may report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum DeviceEvent {
    /// The QP that is now in this slot has failed.
    QpFailed(QpSlot, Fault),
    /// Every QP has failed.
    DeviceFailed,
}

flags! {
    /// What makes an armed descriptor readable.
    pub struct Wakeups: u8 {
        /// A send completion.
        const SEND_COMPLETION = 1 << 0;
        /// A receive completion: a message, a grant or a failed receive.
        const RECEIVE_COMPLETION = 1 << 1;
    }
}
