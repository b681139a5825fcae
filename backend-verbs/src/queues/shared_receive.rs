//! The shared receive queue.

use core::ptr;

use rclink::SetupError;
use rclink::device::{ReceivePool, ReceiveSlot};

use super::ENTRY_BYTES;
use crate::error::Errno;
use crate::port::Port;
use crate::sys::*;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Request {
    header: ibv_recv_wr,
    sge: ibv_sge,
}

pub struct SharedQueue {
    pub srq: Owned<ibv_srq>,
    post: PostReceive<ibv_srq>,
    /// A list that is linked once. A batch uses its tail, which already ends in null.
    requests: Vec<Request>,
    /// Whether the provider has refused a buffer that there was room for.
    pub failed: bool,
}

impl SharedQueue {
    /// Gives `None` if the driver has no such queue after all.
    pub fn new(
        port: &Port,
        pd: &Owned<ibv_pd>,
        depth: usize,
        batch: u16,
    ) -> Result<Option<Self>, SetupError> {
        const STEP: &str = "creating the shared receive queue (rx_queue_len)";
        let Some(post) = port.context.provider().post_srq_recv else { return Ok(None) };
        let srq = match pd.create_srq(u32::try_from(depth).unwrap_or(u32::MAX)) {
            Err(Errno(libc::EOPNOTSUPP | libc::ENOSYS)) => return Ok(None),
            created => created.map_err(|errno| errno.pinning(STEP, depth * ENTRY_BYTES))?,
        };
        let requests = vec![Request::default(); batch.max(1).into()];
        Ok(Some(Self { srq, post, requests, failed: false }))
    }

    pub fn attach(&mut self, pool: &ReceivePool) {
        let length = pool.buffer_len as u32;
        let mut next = ptr::null_mut();
        for index in (0..self.requests.len()).rev() {
            // SAFETY: the index is in bounds, and the vector never moves.
            unsafe {
                let request = self.requests.as_mut_ptr().add(index);
                (*request).sge = ibv_sge { addr: 0, length, lkey: pool.key.get() };
                (*request).header =
                    ibv_recv_wr { wr_id: 0, next, sg_list: &raw mut (*request).sge, num_sge: 1 };
                next = request.cast();
            }
        }
    }

    /// # Safety
    /// As for [`DeviceOps::post_receives`](rclink::device::DeviceOps::post_receives), with the
    /// attached pool.
    #[inline]
    pub unsafe fn post(&mut self, pool: &ReceivePool, buffers: &[ReceiveSlot]) -> usize {
        let mut posted = 0;
        for batch in buffers.chunks(self.requests.len()) {
            let start = self.requests.len() - batch.len();
            for (request, &slot) in self.requests[start..].iter_mut().zip(batch) {
                request.header.wr_id = slot.get().into();
                request.sge.addr = pool.buffer(slot).expose_provenance() as u64;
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
}
