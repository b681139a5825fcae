//! The shared receive queue, and the meaning of its completions.

use core::ptr::{self, NonNull};

use rclink::device::{Arrival, QpNumber, ReceivePool, ReceiveSlot};
use rclink::{Fault, SetupError};

use super::ENTRY_BYTES;
use crate::error::{Errno, invalid, receive_fault};
use crate::port::{NO_SRQ, Port};
use crate::sys::*;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Request {
    header: ibv_recv_wr,
    span: ibv_sge,
}

pub struct ReceiveQueue {
    pub srq: Owned<ibv_srq>,
    post: PostReceive,
    /// It has no buffers until one is attached.
    pool: ReceivePool,
    /// A list that is linked once. A batch uses its tail, which already ends in null.
    requests: Vec<Request>,
    /// Whether the provider has refused a buffer that there was room for.
    pub failed: bool,
}

impl ReceiveQueue {
    pub fn new(
        port: &Port,
        pd: &Owned<ibv_pd>,
        depth: usize,
        batch: u16,
    ) -> Result<Self, SetupError> {
        const STEP: &str = "creating the shared receive queue (rx_queue_len)";
        let srq =
            pd.create_srq(u32::try_from(depth).unwrap_or(u32::MAX)).map_err(
                |errno| match errno.0 {
                    libc::EOPNOTSUPP | libc::ENOSYS => NO_SRQ.with_os_error(errno.0),
                    _ => errno.pinning(STEP, depth * ENTRY_BYTES),
                },
            )?;
        let requests = vec![Request::default(); batch.max(1).into()];
        Ok(Self {
            srq,
            post: port.provider.post_receive,
            pool: ReceivePool::default(),
            requests,
            failed: false,
        })
    }

    pub fn attach(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        const STEP: &str = "attaching the receive pool";
        if self.pool.count != 0 {
            return Err(invalid(STEP, "the device has one already"));
        }
        let length = u32::try_from(pool.buffer_len).ok().filter(|&length| length > 0);
        let length = length.ok_or(invalid(STEP, "a buffer must have from 1 byte to 4 GiB"))?;
        let mut next = ptr::null_mut();
        for index in (0..self.requests.len()).rev() {
            // SAFETY: the index is in bounds, and the vector never moves.
            unsafe {
                let request = self.requests.as_mut_ptr().add(index);
                (*request).span = ibv_sge { addr: 0, length, lkey: pool.key.get() };
                (*request).header =
                    ibv_recv_wr { wr_id: 0, next, sg_list: &raw mut (*request).span, num_sge: 1 };
                next = request.cast();
            }
        }
        self.pool = pool;
        Ok(())
    }

    /// # Safety
    /// As for [`DeviceOps::post_receives`](rclink::device::DeviceOps::post_receives).
    #[inline]
    pub unsafe fn post(&mut self, buffers: &[ReceiveSlot]) -> usize {
        let mut posted = 0;
        for batch in buffers.chunks(self.requests.len()) {
            let start = self.requests.len() - batch.len();
            for (request, &slot) in self.requests[start..].iter_mut().zip(batch) {
                request.header.wr_id = slot.get().into();
                request.span.addr = self.pool.buffer(slot).expose_provenance() as u64;
            }
            let first = self.requests.as_mut_ptr().wrapping_add(start);
            let mut refused = ptr::null_mut();
            // SAFETY: the queue is live, `attach` linked the list, and the caller vouches for the
            // buffers.
            let status = unsafe { (self.post)(self.srq.as_ptr(), first.cast(), &mut refused) };
            if let Err(errno) = Errno::check(status) {
                // If the provider names no request, it may hold any of them.
                let taken =
                    (0..batch.len()).find(|&index| first.wrapping_add(index).cast() == refused);
                self.failed |= errno.0 != libc::ENOMEM || taken.is_none();
                return posted + taken.unwrap_or(batch.len());
            }
            posted += batch.len();
        }
        posted
    }

    /// What a completion of this queue reports.
    #[inline(always)]
    pub fn arrival(&self, entry: &ibv_wc, more: bool) -> Arrival {
        let (qp, len) = (QpNumber::new(entry.qp_num), entry.byte_len as usize);
        let slot = u16::try_from(entry.wr_id).ok().map(ReceiveSlot::new);
        let slot = slot.filter(|slot| slot.index() < self.pool.count);
        if let Some(slot) = slot
            && entry.status == IBV_WC_SUCCESS
            && entry.opcode == IBV_WC_RECV
            && len <= self.pool.buffer_len
        {
            // SAFETY: the buffer lies within the pool, which is registered memory.
            let start = unsafe { NonNull::new_unchecked(self.pool.buffer(slot)) };
            return Arrival::message(
                qp,
                Some(slot),
                NonNull::slice_from_raw_parts(start, len),
                more,
            );
        }
        core::hint::cold_path();
        let fault = match entry.status {
            IBV_WC_SUCCESS if slot.is_none() => Fault::Device,
            // A write with immediate data uses up a buffer, and reports the length of the write.
            IBV_WC_SUCCESS => Fault::Protocol,
            status => receive_fault(status),
        };
        Arrival::failed(qp, slot, fault)
    }

    pub fn close(self) -> Result<(), Errno> {
        self.srq.destroy()
    }
}
