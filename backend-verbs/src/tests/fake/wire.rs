//! Carrying out posted work requests between the QPs of one device.

use core::ptr;

use super::{Model, Nic, Posted};
use crate::sys::*;

/// # Safety
/// The bytes are registered, and nothing refers to them.
unsafe fn memory<'a>(address: u64, len: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        core::slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address as usize), len)
    }
}

impl Nic {
    /// Runs every QP until it has no work, or no receive buffer for its next.
    pub fn run(&mut self) {
        for qp in Vec::from_iter(self.qps.keys().copied()) {
            while let Some(work) = self.qps[&qp].waiting.front().cloned()
                && let Some(status) = self.attempt(&work)
            {
                let fake = self.qps.get_mut(&qp).unwrap();
                fake.waiting.pop_front();
                if status != IBV_WC_SUCCESS {
                    self.enter_error_state(qp);
                }
                if status != IBV_WC_SUCCESS || work.request.send_flags & IBV_SEND_SIGNALED != 0 {
                    self.complete_send(qp, work.request.wr_id, status);
                }
            }
        }
    }

    /// The work requests that have not been run.
    pub fn waiting_work(&self) -> usize {
        self.qps.values().map(|qp| qp.waiting.len()).sum()
    }

    /// Has a QP take a receive buffer, as for the first packet of a message.
    pub fn begin_receiving(&mut self, qp: u32) {
        let buffer = self.receives_of(qp).pop_front();
        self.qps.get_mut(&qp).unwrap().half_filled = buffer;
    }

    /// Has a QP in its error state give up its receive buffers, and say so.
    pub fn finish_draining(&mut self, qp: u32) {
        let buffer = self.qps.get_mut(&qp).unwrap().half_filled.take();
        // bnxt_re's provider swallows a flushed receive, and its driver may omit the event.
        if self.model == Model::BnxtRe {
            return;
        }
        if let Some(buffer) = buffer {
            self.receives_of(qp).push_front(buffer);
            self.complete_receive(qp, IBV_WC_WR_FLUSH_ERR, 0, 0);
        }
        match self.qps[&qp].receives.as_ref().map(|own| own.len()) {
            Some(len) => {
                (0..len).for_each(|_| self.complete_receive(qp, IBV_WC_WR_FLUSH_ERR, 0, 0))
            }
            None if self.model == Model::Qedr => {}
            None => self.raise(IBV_EVENT_QP_LAST_WQE_REACHED, Some(qp)),
        }
    }

    pub(super) fn enter_error_state(&mut self, qp: u32) {
        let before = core::mem::replace(&mut self.qps.get_mut(&qp).unwrap().state, IBV_QPS_ERR);
        if before != IBV_QPS_ERR && self.model == Model::BnxtRe {
            for cq in [self.send_cq, self.receive_cq] {
                self.cqs.get_mut(&cq).unwrap().hidden += 1;
                self.check_room(cq);
            }
        }
    }

    /// How a work request ends, or `None` if its receiver is not ready.
    fn attempt(&mut self, work: &Posted) -> Option<ibv_wc_status> {
        let (own, request) = (&self.qps[&work.qp], &work.request);
        let peer = own.attributes.dest_qp_num;
        if own.state == IBV_QPS_ERR {
            return Some(IBV_WC_WR_FLUSH_ERR);
        } else if let IBV_WR_BIND_MW | IBV_WR_LOCAL_INV = request.opcode {
            // SAFETY: a bind's region outlives it.
            return Some(unsafe { self.change_window(work.qp, request) });
        } else if self.qps.get(&peer).is_none_or(|peer| peer.state != IBV_QPS_RTS) {
            return Some(IBV_WC_RETRY_EXC_ERR);
        } else if request.opcode == IBV_WR_SEND {
            self.receives_of(peer).front()?;
            self.deliver(peer, &work.bytes, request.send_flags & IBV_SEND_SOLICITED != 0);
            return Some(IBV_WC_SUCCESS);
        } else if work.bytes.is_empty() {
            return Some(IBV_WC_SUCCESS);
        }
        // SAFETY: both are plain integers.
        let (rdma, atomic) = unsafe { (request.wr.rdma, request.wr.atomic) };
        let (key, right) = match request.opcode {
            IBV_WR_RDMA_WRITE => (rdma.rkey, IBV_ACCESS_REMOTE_WRITE),
            IBV_WR_RDMA_READ => (rdma.rkey, IBV_ACCESS_REMOTE_READ),
            _ if atomic.remote_addr % 8 != 0 => return Some(IBV_WC_REM_INV_REQ_ERR),
            _ => (atomic.rkey, IBV_ACCESS_REMOTE_ATOMIC),
        };
        let (address, len) = (rdma.remote_addr, work.bytes.len());
        if !self.allows(key, address, len, right)
            && !self.window_allows(peer, key, address..address + len as u64, right)
        {
            return Some(IBV_WC_REM_ACCESS_ERR);
        }
        // SAFETY: it is registered.
        let target = unsafe { memory(self.translate(key, address), len) };
        if request.opcode == IBV_WR_RDMA_WRITE {
            target.copy_from_slice(&work.bytes);
            return Some(IBV_WC_SUCCESS);
        }
        let mut reply = target.to_vec();
        if right == IBV_ACCESS_REMOTE_ATOMIC {
            let old = u64::from_ne_bytes(reply[..].try_into().unwrap());
            let new = match request.opcode {
                IBV_WR_ATOMIC_FETCH_AND_ADD => old.wrapping_add(atomic.compare_add),
                _ if old == atomic.compare_add => atomic.swap,
                _ => old,
            };
            target.copy_from_slice(&new.to_ne_bytes());
        }
        for sge in &work.sges {
            let rest = reply.split_off(sge.length as usize);
            // SAFETY: it was registered when it was posted, and the work has not ended.
            unsafe { memory(sge.addr, reply.len()) }.copy_from_slice(&reply);
            reply = rest;
        }
        Some(IBV_WC_SUCCESS)
    }
}
