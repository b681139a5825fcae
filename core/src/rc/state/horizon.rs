//! Knowing when a completion queue has given up all that it held at some earlier moment.

/// That is so once the queue has been seen empty, or has given as many entries as it can hold.
#[derive(Debug)]
pub struct Horizon {
    depth: u64,
    empty_polls: u64,
}

/// A moment in the life of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64);

impl Horizon {
    pub const fn new(depth: usize) -> Self {
        Self { depth: depth as u64, empty_polls: 0 }
    }

    #[inline(always)]
    pub const fn saw_empty(&mut self) {
        self.empty_polls += 1;
    }

    /// Now, when the queue has given `polled` entries in all.
    pub const fn mark(&self, polled: u64) -> Mark {
        Mark(polled.wrapping_add(self.empty_polls.wrapping_mul(self.depth)))
    }

    pub const fn has_passed(&self, mark: Mark, polled: u64) -> bool {
        self.mark(polled).0.wrapping_sub(mark.0) >= self.depth
    }
}
