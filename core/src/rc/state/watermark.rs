//! The drain watermark of a completion queue (CQ).

/// Tells when every completion that was in a CQ at a marked moment has been polled: the CQ has
/// since been seen empty, or `depth` more entries have been polled. Teardown waits for that before
/// it reuses a QP's number or credits.
#[derive(Debug)]
pub struct Watermark {
    depth: u64,
    empty_polls: u64,
}

/// A moment in the life of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64);

impl Watermark {
    pub const fn new(depth: usize) -> Self {
        Self { depth: depth as u64, empty_polls: 0 }
    }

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
