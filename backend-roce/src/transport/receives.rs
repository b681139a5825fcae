//! The shared receive queue, and its completions.

use core::ptr::NonNull;

use rclink::device::{Arrival, QpNumber, ReceivePool, ReceiveSlot};
use rclink::storage::{Arena, Table};
use rclink::{Fault, SetupError};

/// The right to write a posted buffer, which a message has taken. Reporting it uses this up.
pub struct Filling {
    slot: ReceiveSlot,
    len: u32,
}

impl Filling {
    /// The bytes that have come.
    pub const fn len(&self) -> u32 {
        self.len
    }
}

pub struct Receives {
    pool: ReceivePool,
    /// A stack of the buffers that no message has taken.
    empty: Table<ReceiveSlot>,
    empty_len: usize,
    /// The buffers that are empty, being filled, or unreported.
    held: usize,
    /// A ring.
    arrivals: Table<Option<Arrival>>,
    read_at: usize,
    write_at: usize,
    /// A message has found no buffer.
    has_shortage: bool,
}

impl Receives {
    pub const fn storage_bytes(depth: usize) -> usize {
        Arena::table_bytes::<ReceiveSlot>(depth) + Arena::table_bytes::<Option<Arrival>>(depth)
    }

    pub fn new(arena: &mut Arena, depth: usize) -> Result<Self, SetupError> {
        Ok(Self {
            pool: ReceivePool::default(),
            empty: arena.table(depth, |_| ReceiveSlot::default())?,
            empty_len: 0,
            held: 0,
            arrivals: arena.table(depth, |_| None)?,
            read_at: 0,
            write_at: 0,
            has_shortage: false,
        })
    }

    /// # Safety
    /// The pool's memory stays valid until [`clear`](Self::clear).
    pub unsafe fn attach(&mut self, pool: ReceivePool) {
        self.pool = pool;
    }

    /// Returns how many of the first it took.
    ///
    /// # Safety
    /// The buffers are in the pool, and nothing else touches one until it is reported.
    #[inline]
    pub unsafe fn post(&mut self, buffers: &[ReceiveSlot]) -> usize {
        let taken = buffers.len().min(self.empty.len() - self.held);
        buffers.iter().take(taken).for_each(|&slot| self.put_back(Filling { slot, len: 0 }));
        self.held += taken;
        taken
    }

    #[inline]
    pub fn take_buffer(&mut self) -> Option<Filling> {
        if self.empty_len == 0 {
            self.has_shortage = true;
            return None;
        }
        self.empty_len -= 1;
        Some(Filling { slot: *self.empty.at(self.empty_len), len: 0 })
    }

    /// Whether a message has found no buffer since the last call.
    pub fn take_shortage(&mut self) -> bool {
        core::mem::take(&mut self.has_shortage)
    }

    #[inline]
    pub fn put_back(&mut self, buffer: Filling) {
        *self.empty.at_mut(self.empty_len) = buffer.slot;
        self.empty_len += 1;
    }

    /// Returns whether the buffer had room.
    #[inline]
    pub fn append(&self, buffer: &mut Filling, bytes: &[u8]) -> bool {
        let (offset, len) = (buffer.len as usize, bytes.len());
        let has_room = offset + len <= self.pool.buffer_len;
        if has_room {
            let end = self.pool.buffer(buffer.slot).wrapping_add(offset);
            // SAFETY: the buffer was posted and has not been reported, and the bytes fit in it.
            unsafe { end.copy_from_nonoverlapping(bytes.as_ptr(), len) };
            buffer.len += len as u32;
        }
        has_room
    }

    #[inline]
    pub fn report_message(&mut self, qp: QpNumber, buffer: Filling) {
        let start = NonNull::new(self.pool.buffer(buffer.slot)).unwrap_or(NonNull::dangling());
        let message = NonNull::slice_from_raw_parts(start, buffer.len as usize);
        self.report(Arrival::message(qp, Some(buffer.slot), message, false));
    }

    pub fn report_overflow(&mut self, qp: QpNumber, buffer: Filling) {
        self.report(Arrival::failed(qp, Some(buffer.slot), Fault::LocalOperation));
    }

    /// The ring has a place for each buffer.
    #[inline]
    fn report(&mut self, arrival: Arrival) {
        *self.arrivals.at_mut(self.write_at) = Some(arrival);
        self.write_at = self.after(self.write_at);
    }

    #[inline]
    pub fn has_arrivals(&self) -> bool {
        self.arrivals.at(self.read_at).is_some()
    }

    /// Whether the buffers have run out while messages wait to be handled.
    #[inline]
    pub fn is_clogged(&self) -> bool {
        self.empty_len == 0 && self.has_arrivals()
    }

    #[inline]
    pub fn take_arrival(&mut self) -> Option<Arrival> {
        let mut arrival = self.arrivals.at_mut(self.read_at).take()?;
        self.read_at = self.after(self.read_at);
        self.held -= 1;
        arrival.more = self.has_arrivals();
        Some(arrival)
    }

    /// Forgets the pool and all its buffers. No message may be under way.
    pub fn clear(&mut self) {
        while self.take_arrival().is_some() {}
        self.pool = ReceivePool::default();
        self.empty_len = 0;
        self.held = 0;
    }

    fn after(&self, index: usize) -> usize {
        if index + 1 < self.arrivals.len() { index + 1 } else { 0 }
    }
}
