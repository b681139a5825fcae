//! The shared receive queue, and its completions.

use core::ptr::NonNull;

use rclink::SetupError;
use rclink::device::{Arena, Arrival, ReceivePool, ReceiveSlot, Table};

pub struct Receives {
    pub pool: ReceivePool,
    /// A stack of the buffers that no message has taken.
    empty: Table<ReceiveSlot>,
    empty_len: usize,
    /// The buffers that are empty, being filled, or unreported.
    held: usize,
    /// A ring.
    arrivals: Table<Option<Arrival>>,
    read_at: usize,
    write_at: usize,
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
        })
    }

    /// Returns how many of the first it took.
    #[inline]
    pub fn post(&mut self, buffers: &[ReceiveSlot]) -> usize {
        let taken = buffers.len().min(self.empty.len() - self.held);
        buffers.iter().take(taken).for_each(|&buffer| self.put_back(buffer));
        self.held += taken;
        taken
    }

    #[inline]
    pub fn take_buffer(&mut self) -> Option<ReceiveSlot> {
        self.empty_len = self.empty_len.checked_sub(1)?;
        Some(*self.empty.at(self.empty_len))
    }

    #[inline]
    pub fn put_back(&mut self, buffer: ReceiveSlot) {
        *self.empty.at_mut(self.empty_len) = buffer;
        self.empty_len += 1;
    }

    /// The first `len` bytes of a buffer, if it has as many.
    #[inline]
    pub fn bytes(&self, buffer: ReceiveSlot, len: usize) -> Option<NonNull<[u8]>> {
        let start = NonNull::new(self.pool.buffer(buffer))?;
        (len <= self.pool.buffer_len).then_some(NonNull::slice_from_raw_parts(start, len))
    }

    /// Reports a buffer that was taken. The ring has a place for each.
    #[inline]
    pub fn report(&mut self, arrival: Arrival) {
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
        (self.pool, self.empty_len, self.held) = (ReceivePool::default(), 0, 0);
    }

    fn after(&self, index: usize) -> usize {
        if index + 1 < self.arrivals.len() { index + 1 } else { 0 }
    }
}
