//! A receive queue for each QP, all fed from the iface's one pool.
//!
//! To the iface a buffer is posted from `post_receives` until it is reported. Meanwhile it is a
//! spare or on loan to a QP. A posted buffer cannot be taken back, so each QP has a fixed share,
//! and the shares leave out what the iface may hold back while it gathers a batch.

use core::{iter, ptr};
use std::collections::VecDeque;

use rclink::device::{QpSlot, Queues, ReceivePool, ReceiveSlot};
use rclink::{Config, Fault, SetupError, SetupErrorKind};

use super::completions::CompletionQueue;
use super::qp_table::QpTable;
use super::too_large;
use crate::error::invalid;
use crate::port::Port;
use crate::sys::*;

#[derive(Clone, Copy)]
struct Loan {
    qp: QpSlot,
    /// The buffer's number in the low 16 bits, under a serial number. A destroyed QP may leave
    /// completions behind, and they must not pass for those of a buffer's next loan.
    wr_id: u64,
}

pub struct PerQpQueues {
    post: PostReceive<ibv_qp>,
    /// The depth of each queue.
    pub share: u32,
    pool: ReceivePool,
    /// For each buffer of the pool.
    loans: Box<[Option<Loan>]>,
    serial: u64,
    /// A stack, so that the next one is likely to be in cache.
    spares: Vec<ReceiveSlot>,
    /// An entry for each buffer that a QP lacks, oldest first. Empty while there are spares.
    wants: VecDeque<QpSlot>,
}

impl PerQpQueues {
    /// A buffer can have a completion from a destroyed QP, and another from its next.
    pub const COMPLETIONS_PER_BUFFER: usize = 2;

    pub fn new(port: &Port, config: &Config, sizes: &Queues) -> Result<Self, SetupError> {
        const TOO_FEW: &str = "on this device each endpoint has its own receive buffers; raise it \
            to max_endpoints + rx_max_batch or more, or lower max_endpoints";
        let remedy = "the device's provider lacks it";
        let no_post = SetupError::new(SetupErrorKind::Unsupported, "ibv_post_recv", remedy);
        let post = port.context.provider().post_recv.ok_or(no_post)?;

        let depth = sizes.receive_depth;
        let most = port.limits.max_cqe as usize / Self::COMPLETIONS_PER_BUFFER;
        if depth > most {
            return Err(too_large("rx_queue_len", depth as u64, (depth - most) as u64));
        }
        let held_back = usize::from(config.rx_max_batch).min(depth / 4).saturating_sub(1);
        let share = ((depth - held_back) / sizes.qps.max(1)).min(port.limits.max_qp_wr as usize);
        if share == 0 {
            return Err(invalid("rx_queue_len", TOO_FEW).with_value(depth as u64, ""));
        }
        Ok(Self {
            post,
            share: share as u32,
            pool: ReceivePool::default(),
            loans: Box::default(),
            serial: 0,
            spares: Vec::new(),
            wants: VecDeque::with_capacity(share * sizes.qps),
        })
    }

    pub fn attach(&mut self, pool: ReceivePool) {
        self.pool = pool;
        self.loans = vec![None; pool.count].into();
        self.spares.reserve_exact(pool.count);
    }

    /// # Safety
    /// As for [`DeviceOps::post_receives`](rclink::device::DeviceOps::post_receives).
    #[inline(never)]
    pub unsafe fn post(&mut self, buffers: &[ReceiveSlot], qps: &mut QpTable) -> usize {
        self.spares.extend_from_slice(buffers);
        self.lend(qps);
        buffers.len()
    }

    /// Fills the queue of a QP that has just been connected.
    pub fn admit(&mut self, qp: QpSlot, qps: &mut QpTable) {
        self.wants.extend(iter::repeat_n(qp, self.share as usize));
        self.lend(qps);
    }

    /// Takes back what a QP held when it was destroyed, whether or not its driver flushed it.
    pub fn reclaim(&mut self, qp: QpSlot, qps: &mut QpTable) {
        self.wants.retain(|&other| other != qp);
        for (index, loan) in self.loans.iter_mut().enumerate() {
            if loan.take_if(|loan| loan.qp == qp).is_some() {
                self.spares.push(ReceiveSlot::new(index as u16));
            }
        }
        self.lend(qps);
    }

    /// Brings the next completion that the iface should see to the front of `cq`, with only its
    /// buffer's number in `wr_id`. It gives `false` only if `cq` is empty, as teardown relies on.
    #[inline(never)]
    pub fn find_completion(&mut self, cq: &mut CompletionQueue, qps: &mut QpTable) -> bool {
        while let Some(entry) = cq.front() {
            let buffer = ReceiveSlot::new(entry.wr_id as u16);
            // One that names no buffer is reported as the device's fault.
            let Some(loan) = self.loans.get_mut(buffer.index()) else { return true };
            if let Some(Loan { qp, .. }) = loan.take_if(|loan| loan.wr_id == entry.wr_id) {
                match entry.status {
                    IBV_WC_SUCCESS => self.wants.push_back(qp),
                    _ => qps.last_receive_taken(qp),
                }
                // Reporting a flush would hide the cause, which a send or an event gives.
                let is_reported = entry.status != IBV_WC_WR_FLUSH_ERR;
                self.spares.extend((!is_reported).then_some(buffer));
                self.lend(qps);
                if is_reported {
                    entry.wr_id = buffer.get().into();
                    return true;
                }
            }
            cq.take();
        }
        false
    }

    /// Posts spares until there are none, or no QP wants one.
    fn lend(&mut self, qps: &mut QpTable) {
        while let Some(&buffer) = self.spares.last()
            && let Some(qp) = self.wants.pop_front()
        {
            let Some(handle) = qps.connected(qp) else { continue };
            self.spares.pop();
            self.serial += 1;
            let wr_id = self.serial << u16::BITS | u64::from(buffer.get());
            self.loans[buffer.index()] = Some(Loan { qp, wr_id });
            let mut sge = ibv_sge {
                addr: self.pool.buffer(buffer).expose_provenance() as u64,
                length: self.pool.buffer_len as u32,
                lkey: self.pool.key.get(),
            };
            let mut request =
                ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &raw mut sge, num_sge: 1 };
            // SAFETY: the QP is live, and `post`'s caller gave up the buffer, which no QP holds.
            if unsafe { (self.post)(handle.as_ptr(), &mut request, &mut ptr::null_mut()) } != 0 {
                // There was room. The loan stands, in case the provider has kept the buffer.
                qps.fail(qp, Fault::Device);
            }
        }
    }
}
