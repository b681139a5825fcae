//! Lending the device's few bulk buffers to the QPs that send the most. Any other QP has its ring.

use rclink::device::{QpNumber, QpSlot};
use rustix::process::{Resource, getrlimit};

use super::Shm;
use crate::memory::Heap;
use crate::ring::{BULK_BYTES, BulkWriter, Distance, Position};
use crate::segment::Mapping;

const BUFFERS: usize = 2;
/// A QP that sends this much in long messages between two reviews gets a buffer, if one is free.
const BUSY_BYTES: usize = 512 << 10;
/// Under a lower `ulimit -f` or `ulimit -v` than this, the rings need the room more.
const MIN_LIMIT: u64 = 512 << 20;
/// The most reviews for which a free buffer keeps its pages.
const MAX_KEEP: u32 = 600;

/// What a QP has for sending long messages.
#[derive(Debug, Default)]
pub struct LongSends {
    pub writer: BulkWriter,
    pub distance: Distance,
    /// The position of its incoming ring at its latest long send. If that has not moved since, it
    /// is sending a run of them.
    pub last_heard: Position,
    /// The index of the buffer that it has.
    pub loan: Option<usize>,
    /// The bytes that it has sent in the review of this number.
    sent: (u32, usize),
}

impl LongSends {
    const fn bytes_in(&self, review: u32) -> usize {
        if self.sent.0 == review { self.sent.1 } else { 0 }
    }
}

#[derive(Debug)]
pub struct BulkBuffer {
    pub mapping: Mapping,
    file_offset: u64,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// It has no pages.
    Released,
    /// It has been free for this many reviews.
    Free(u32),
    Lent(QpSlot, QpNumber),
}

#[derive(Debug, Default)]
pub struct Loans {
    pub buffers: heapless::Vec<BulkBuffer, BUFFERS>,
    reviews: u32,
    /// The reviews for which a free buffer keeps its pages. It grows with each release, so that a
    /// program which sends in bursts soon stops paying for page faults.
    keep: u32,
}

impl Loans {
    /// Sets the buffers aside in the file, if the process's limits leave room. They take no memory yet.
    pub fn new(heap: &Heap) -> Self {
        let has_room = |limit| getrlimit(limit).current.is_none_or(|bytes| bytes >= MIN_LIMIT);
        let count = if has_room(Resource::Fsize) && has_room(Resource::As) { BUFFERS } else { 0 };
        let taken = (0..count).filter_map(|_| heap.take(BULK_BYTES).ok());
        let buffer =
            |(file_offset, mapping)| BulkBuffer { mapping, file_offset, state: State::Released };
        Self { buffers: taken.map(buffer).collect(), ..Self::default() }
    }

    /// Whether some buffer may have pages, which a later review would release.
    pub fn needs_review(&self) -> bool {
        self.buffers.iter().any(|buffer| !matches!(buffer.state, State::Released))
    }
}

impl Shm {
    /// Counts a long message of a QP's, and lends the QP a buffer if that makes it busy.
    #[inline]
    pub(super) fn count_long_send(&mut self, slot: QpSlot, len: usize) {
        let (qp, loans) = (&mut self.qps[slot.index()], &mut self.loans);
        let bytes = qp.long_sends.bytes_in(loans.reviews) + len;
        qp.long_sends.sent = (loans.reviews, bytes);
        if qp.long_sends.loan.is_none() && bytes >= BUSY_BYTES {
            self.lend(slot);
        }
    }

    fn lend(&mut self, slot: QpSlot) {
        let (qp, loans) = (&mut self.qps[slot.index()], &mut self.loans);
        let is_free = |buffer: &BulkBuffer| !matches!(buffer.state, State::Lent(..));
        if let Some(index) = loans.buffers.iter().position(is_free) {
            loans.buffers[index].state = State::Lent(slot, qp.number);
            qp.long_sends.loan = Some(index);
            qp.long_sends.writer.offer(qp.producer.ring(), loans.buffers[index].file_offset);
        }
    }

    /// Takes back the buffers of QPs that are no longer busy, and releases the pages of free ones.
    pub(super) fn review_loans(&mut self) {
        for index in 0..self.loans.buffers.len() {
            if let State::Lent(slot, number) = self.loans.buffers[index].state
                && self.recall(slot, number)
            {
                self.loans.buffers[index].state = State::Free(0);
            }
            let buffer = &mut self.loans.buffers[index];
            match buffer.state {
                State::Free(reviews) if reviews < self.loans.keep => {
                    buffer.state = State::Free(reviews + 1);
                }
                State::Free(_) => {
                    // If the system refuses, the pages stay, and are used again.
                    let _ = self.heap.segment.release(buffer.file_offset, BULK_BYTES);
                    buffer.state = State::Released;
                    self.loans.keep = MAX_KEEP.min(4 * self.loans.keep + 4);
                }
                State::Released | State::Lent(..) => {}
            }
        }
        self.loans.reviews = self.loans.reviews.wrapping_add(1);
    }

    /// Ends a QP's loan if it can, and returns whether it has.
    fn recall(&mut self, slot: QpSlot, number: QpNumber) -> bool {
        let qp = &mut self.qps[slot.index()];
        if qp.number != number || qp.long_sends.loan.is_none() {
            // The QP has been destroyed, and its peer can read its last messages until the ring goes.
            return !self.channels.has_ring(number);
        }
        let is_busy = qp.long_sends.bytes_in(self.loans.reviews) >= BUSY_BYTES;
        let is_over = !is_busy && qp.long_sends.writer.withdraw(qp.producer.ring());
        if is_over {
            qp.long_sends.loan = None;
        }
        is_over
    }
}
