//! Work requests, linked so that one doorbell starts many.

use core::ptr;

use rclink::device::{Opcode, QpSlot, Work, WorkFlags};
use rclink::{Atomic, AtomicKinds};

use super::{MAX_INLINE, SendLimits};
use crate::sys::*;

const TINY: usize = 32;

/// Requests in the order of their posting. Neighbours for one QP are linked into a run.
///
/// They point into the vectors, which have room for [`CAPACITY`](Self::CAPACITY) works within the
/// limits and so never move.
pub struct Chain {
    max_spans: usize,
    slots: Vec<QpSlot>,
    requests: Vec<ibv_send_wr>,
    spans: Vec<ibv_sge>,
    /// A place for each request.
    inline_bytes: Box<[u8]>,
}

impl Chain {
    pub const CAPACITY: usize = 64;

    pub fn new(limits: SendLimits) -> Self {
        let max_spans = usize::from(limits.spans);
        Self {
            max_spans,
            slots: Vec::with_capacity(Self::CAPACITY),
            requests: Vec::with_capacity(Self::CAPACITY),
            spans: Vec::with_capacity(Self::CAPACITY * max_spans.max(1)),
            inline_bytes: vec![0; Self::CAPACITY * MAX_INLINE as usize].into(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.requests.len() == Self::CAPACITY
    }

    #[inline]
    pub fn clear(&mut self) {
        self.slots.clear();
        self.requests.clear();
        self.spans.clear();
    }

    /// Whether verbs has a request for `work`.
    #[inline]
    pub fn can_express(&self, work: &Work<'_>) -> bool {
        match work.opcode {
            Opcode::Send | Opcode::Write(_) | Opcode::Read(_) => work.spans.len() <= self.max_spans,
            Opcode::Atomic(_, atomic) => {
                (AtomicKinds::ADD | AtomicKinds::COMPARE_SWAP).contains(atomic.kind())
                    && atomic.width() == 8
                    && matches!(work.spans, [span] if span.len == 8)
            }
            _ => false,
        }
    }

    /// Adds a work that it [can express](Self::can_express), to a chain that is not full.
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
        let spans = work.spans.iter().map(|span| ibv_sge {
            addr: span.start.as_ptr().expose_provenance() as u64,
            length: span.len,
            lkey: span.key.get(),
        });
        self.link(slot, &request, spans);
    }

    /// Adds an inline request and a copy of the first `len` of its `bytes`, to a chain that is not
    /// full. `len` is within the limits.
    #[inline(always)]
    pub fn push_inline(
        &mut self,
        slot: QpSlot,
        request: &ibv_send_wr,
        bytes: &[u8; MAX_INLINE as usize],
        len: usize,
    ) {
        let place = self
            .inline_bytes
            .as_chunks_mut::<{ MAX_INLINE as usize }>()
            .0
            .get_mut(self.requests.len());
        let Some(place) = place else { return };
        // A copy of fixed size takes a few instructions, where the exact one would take a call.
        if len <= TINY {
            place[..TINY].copy_from_slice(&bytes[..TINY])
        } else {
            place[..len].copy_from_slice(&bytes[..len])
        }
        let span = ibv_sge {
            addr: place.as_ptr().expose_provenance() as u64,
            length: len as u32,
            lkey: 0,
        };
        self.link(slot, request, [span].into_iter());
    }

    #[inline(always)]
    fn link(
        &mut self,
        slot: QpSlot,
        request: &ibv_send_wr,
        spans: impl ExactSizeIterator<Item = ibv_sge>,
    ) {
        let (count, first_span, span_count) = (self.requests.len(), self.spans.len(), spans.len());
        let places = (
            self.requests.spare_capacity_mut().first_mut(),
            self.slots.spare_capacity_mut().first_mut(),
            self.spans.spare_capacity_mut().get_mut(..span_count),
        );
        // A chain that is not full has room for any work within the limits.
        let (Some(place), Some(slot_place), Some(span_places)) = places else { return };
        slot_place.write(slot);
        span_places.iter_mut().zip(spans).for_each(|(place, span)| _ = place.write(span));
        let place = place.write(*request);
        (place.next, place.num_sge) = (ptr::null_mut(), span_count as i32);
        place.sg_list = self.spans.as_mut_ptr().wrapping_add(first_span);

        let place = self.requests.as_mut_ptr().wrapping_add(count);
        if self.slots.last() == Some(&slot)
            && let Some(previous) = self.requests.last_mut()
        {
            previous.next = place;
        }
        // SAFETY: these places have just been written.
        unsafe {
            self.requests.set_len(count + 1);
            self.slots.set_len(count + 1);
            self.spans.set_len(first_span + span_count);
        }
    }

    /// The QP and the first request of each run.
    #[inline]
    pub fn runs(&mut self) -> impl Iterator<Item = (QpSlot, *mut ibv_send_wr)> {
        let mut next = self.requests.as_mut_ptr();
        self.slots.chunk_by(PartialEq::eq).map(move |run| {
            let first = next;
            next = next.wrapping_add(run.len());
            (run[0], first)
        })
    }
}
