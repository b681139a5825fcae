//! Work requests, linked so that one doorbell starts many.

use core::ptr;

use rclink::Atomic;
use rclink::device::{Opcode, QpSlot, Work, WorkFlags};
use rclink::transport::AtomicKinds;

use super::{MAX_INLINE, SendLimits};
use crate::sys::*;

const TINY: usize = 32;

/// The place of one request, whose pointers are set only when it is started.
struct Link {
    request: ibv_send_wr,
    slot: QpSlot,
    inline_bytes: [u8; MAX_INLINE as usize],
}

/// Requests in the order of their posting. Neighbours for one QP are started as one run.
pub struct Chain {
    max_spans: usize,
    len: usize,
    links: Box<[Link; Self::CAPACITY]>,
    /// The same number for each link, and at least one.
    sges: Box<[ibv_sge]>,
}

impl Chain {
    pub const CAPACITY: usize = 64;

    pub fn new(limits: SendLimits) -> Self {
        let max_spans = usize::from(limits.sges);
        let link = |_| Link {
            request: ibv_send_wr::default(),
            slot: QpSlot::new(0),
            inline_bytes: [0; _],
        };
        Self {
            max_spans,
            len: 0,
            links: Box::new(core::array::from_fn(link)),
            sges: vec![ibv_sge::default(); Self::CAPACITY * max_spans.max(1)].into(),
        }
    }

    #[inline]
    pub const fn is_full(&self) -> bool {
        self.len == Self::CAPACITY
    }

    #[inline]
    pub const fn clear(&mut self) {
        self.len = 0;
    }

    /// Whether verbs has a request for `work`.
    #[inline]
    pub fn can_express(&self, work: &Work<'_>) -> bool {
        match work.opcode {
            Opcode::Send | Opcode::Write(_) | Opcode::Read(_) => work.spans.len() <= self.max_spans,
            Opcode::Atomic(_, atomic) => {
                (AtomicKinds::ADD | AtomicKinds::COMPARE_SWAP).contains(atomic.kind())
                    && atomic.width() == 8
                    && matches!(work.spans, [sge] if sge.len == 8)
            }
            _ => false,
        }
    }

    /// Adds a work request that it [can express](Self::can_express), to a chain that is not full.
    #[inline]
    pub fn push(&mut self, slot: QpSlot, work: &Work<'_>) {
        let mut request = ibv_send_wr {
            wr_id: work.id.get(),
            opcode: IBV_WR_SEND,
            send_flags: (work.flags & WorkFlags::all()).bits().into(),
            ..Default::default()
        };
        match work.opcode {
            Opcode::Write(target) | Opcode::Read(target) => {
                let is_read = matches!(work.opcode, Opcode::Read(_));
                request.opcode = if is_read { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE };
                request.wr.rdma.remote_addr = target.address;
                request.wr.rdma.rkey = target.key.get();
            }
            Opcode::Atomic(target, atomic) => {
                request.wr.atomic.remote_addr = target.address;
                request.wr.atomic.rkey = target.key.get();
                if let Atomic::CompareSwap { expected, new } = atomic.operation() {
                    request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
                    request.wr.atomic.compare_add = expected;
                    request.wr.atomic.swap = new;
                } else if let Atomic::Add(operand) = atomic.operation() {
                    request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
                    request.wr.atomic.compare_add = operand;
                }
            }
            _ => {}
        }
        let Some((link, sges)) = self.append(slot) else { return };
        link.request = ibv_send_wr { num_sge: work.spans.len() as i32, ..request };
        for (place, sge) in sges.iter_mut().zip(work.spans) {
            let addr =
                (sge.start.as_ptr().expose_provenance() as u64).wrapping_add(sge.iova_offset);
            *place = ibv_sge { addr, length: sge.len, lkey: sge.key.get() };
        }
    }

    /// Adds an inline send or write and a copy of the first `len` of its `bytes`, to a chain that
    /// is not full. `len` is within the limits.
    #[inline]
    pub fn push_inline(
        &mut self,
        slot: QpSlot,
        request: &ibv_send_wr,
        bytes: &[u8; MAX_INLINE as usize],
        len: usize,
    ) {
        let Some((link, [sge, ..])) = self.append(slot) else { return };
        // A copy of fixed size takes a few instructions, where the exact one would take a call.
        link.inline_bytes[..TINY].copy_from_slice(&bytes[..TINY]);
        if let (Some(place), Some(rest @ [_, ..])) =
            (link.inline_bytes.get_mut(TINY..len), bytes.get(TINY..len))
        {
            place.copy_from_slice(rest);
        }
        let addr = link.inline_bytes.as_ptr().expose_provenance() as u64;
        *sge = ibv_sge { addr, length: len as u32, lkey: 0 };
        let ibv_send_wr { wr_id, opcode, send_flags, wr, .. } = *request;
        let place = &mut link.request;
        place.wr_id = wr_id;
        place.opcode = opcode;
        place.send_flags = send_flags;
        place.wr = wr;
        place.num_sge = 1;
    }

    /// The next link and its SGEs, unless the chain is full.
    #[inline]
    fn append(&mut self, slot: QpSlot) -> Option<(&mut Link, &mut [ibv_sge])> {
        let first_sge = self.len * self.stride();
        let (link, sges) = (self.links.get_mut(self.len)?, self.sges.get_mut(first_sge..)?);
        link.slot = slot;
        self.len += 1;
        Some((link, sges))
    }

    const fn stride(&self) -> usize {
        self.sges.len() / Self::CAPACITY
    }

    /// Links each run, and gives its QP and its first request.
    #[inline]
    pub fn runs(&mut self) -> impl Iterator<Item = (QpSlot, *mut ibv_send_wr)> {
        let (stride, mut sges) = (self.stride(), self.sges.as_mut_ptr());
        self.links[..self.len].chunk_by_mut(|a, b| a.slot == b.slot).map(move |run| {
            sges = sges.wrapping_add(run.len() * stride);
            let (slot, mut own, mut next) = (run[0].slot, sges, ptr::null_mut());
            for Link { request, .. } in run.iter_mut().rev() {
                own = own.wrapping_sub(stride);
                request.sg_list = own;
                request.next = next;
                next = request;
            }
            (slot, next)
        })
    }
}
