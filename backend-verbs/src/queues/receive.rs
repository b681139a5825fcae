//! The two ways of receiving, and the meaning of their completions.

use core::ptr::NonNull;

use rclink::device::{Arrival, QpNumber, Queues, ReceivePool, ReceiveSlot};
use rclink::{Config, Fault, SetupError};

use super::per_qp_receive::PerQpQueues;
use super::shared_receive::SharedQueue;
use crate::error::{Errno, invalid, receive_fault};
use crate::port::Port;
use crate::sys::*;

enum Kind {
    Shared(SharedQueue),
    PerQp(Box<PerQpQueues>),
}

pub struct Receives {
    kind: Kind,
    /// It has no buffers until one is attached.
    pub pool: ReceivePool,
}

impl Receives {
    pub fn new(
        port: &Port,
        pd: &Owned<ibv_pd>,
        config: &Config,
        sizes: &Queues,
    ) -> Result<Self, SetupError> {
        let kind = if port.shares_receives
            && let Some(shared) =
                SharedQueue::new(port, pd, sizes.receive_depth, config.rx_max_batch)?
        {
            Kind::Shared(shared)
        } else {
            Kind::PerQp(Box::new(PerQpQueues::new(port, config, sizes)?))
        };
        Ok(Self { kind, pool: ReceivePool::default() })
    }

    pub fn source(&self) -> ReceiveSource<'_> {
        match &self.kind {
            Kind::Shared(shared) => ReceiveSource::Shared(&shared.srq),
            Kind::PerQp(queues) => ReceiveSource::Own { depth: queues.depth.into() },
        }
    }

    #[inline]
    pub fn per_qp(&mut self) -> Option<&mut PerQpQueues> {
        match &mut self.kind {
            Kind::Shared(_) => None,
            Kind::PerQp(queues) => Some(queues),
        }
    }

    /// The buffers of each QP, if they have their own.
    pub fn qp_depth(&self) -> Option<u16> {
        match &self.kind {
            Kind::Shared(_) => None,
            Kind::PerQp(queues) => Some(queues.depth),
        }
    }

    pub const fn has_failed(&self) -> bool {
        matches!(self.kind, Kind::Shared(SharedQueue { failed: true, .. }))
    }

    pub fn attach(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        const STEP: &str = "attaching the receive pool";
        if self.pool.count != 0 {
            return Err(invalid(STEP, "the device has one already"));
        }
        if !u32::try_from(pool.buffer_len).is_ok_and(|length| length > 0) {
            return Err(invalid(STEP, "a buffer must have from 1 byte to 4 GiB"));
        }
        let Kind::Shared(shared) = &mut self.kind else {
            return Err(invalid(STEP, "each of this device's QPs has buffers of its own"));
        };
        shared.attach(&pool);
        self.pool = pool;
        Ok(())
    }

    /// # Safety
    /// As for [`DeviceOps::post_receives`](rclink::device::DeviceOps::post_receives).
    #[inline]
    pub unsafe fn post(&mut self, buffers: &[ReceiveSlot]) -> usize {
        match &mut self.kind {
            // SAFETY: the caller's promise.
            Kind::Shared(shared) => unsafe { shared.post(&self.pool, buffers) },
            Kind::PerQp(_) => 0,
        }
    }

    /// What a completion of the shared queue reports.
    #[inline]
    pub fn arrival(&self, entry: &ibv_wc, more: bool) -> Arrival {
        let qp = QpNumber::new(entry.qp_num);
        if let Some((slot, bytes)) = message_in(&self.pool, entry) {
            return Arrival::message(qp, Some(slot), bytes, more);
        }
        let fault = message_len(entry, self.pool.buffer_len).err().unwrap_or(Fault::Device);
        Arrival::failed(qp, slot_in(&self.pool, entry), fault)
    }

    pub fn close(self) -> Result<(), Errno> {
        match self.kind {
            Kind::Shared(shared) => shared.srq.destroy(),
            Kind::PerQp(queues) => queues.close(),
        }
    }
}

/// The buffer and the bytes of a completion of the shared queue, if it has succeeded.
#[inline(always)]
pub fn message_in(pool: &ReceivePool, entry: &ibv_wc) -> Option<(ReceiveSlot, NonNull<[u8]>)> {
    let (slot, len) = (slot_in(pool, entry)?, message_len(entry, pool.buffer_len).ok()?);
    // SAFETY: the buffer lies within the pool, which is registered memory.
    let start = unsafe { NonNull::new_unchecked(pool.buffer(slot)) };
    Some((slot, NonNull::slice_from_raw_parts(start, len)))
}

/// A pool's buffers are numbered in 16 bits.
#[inline(always)]
fn slot_in(pool: &ReceivePool, entry: &ibv_wc) -> Option<ReceiveSlot> {
    (entry.wr_id < pool.count as u64).then(|| ReceiveSlot::new(entry.wr_id as u16))
}

/// The length of the message that a completion reports, in a buffer of `room` bytes.
#[inline]
pub fn message_len(entry: &ibv_wc, room: usize) -> Result<usize, Fault> {
    let len = entry.byte_len as usize;
    if entry.status == IBV_WC_SUCCESS && entry.opcode == IBV_WC_RECV && len <= room {
        return Ok(len);
    }
    core::hint::cold_path();
    // A write with immediate data uses up a buffer, and reports the length of the write.
    Err(if entry.status == IBV_WC_SUCCESS { Fault::Protocol } else { receive_fault(entry.status) })
}
