//! Fences. They post nothing, and instead mark the operations that follow.

use super::Seq;

/// The count of an iface's fences. An endpoint whose copy differs has one due. It is too wide to
/// come all the way round while an endpoint idles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FenceBeat(u64);

impl FenceBeat {
    pub const fn advance(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }
}

/// What one endpoint's fences still ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fence {
    pub beat: FenceBeat,
    /// The next operation, of any kind, waits for earlier gets and atomics.
    pub holds_next: bool,
    /// The next put uses the strictly ordered key.
    pub orders_put: bool,
    /// The latest get or atomic, until it has completed.
    pub last_fetch: Option<Seq>,
}

impl Fence {
    pub const fn new(beat: FenceBeat) -> Self {
        Self { beat, holds_next: false, orders_put: false, last_fetch: None }
    }

    pub const fn raise(&mut self) {
        self.holds_next = true;
        self.orders_put = true;
    }

    /// Takes up the fences of the whole iface that led to a new `beat`.
    #[inline]
    pub const fn follow(&mut self, beat: FenceBeat) {
        self.beat = beat;
        self.raise();
    }
}
