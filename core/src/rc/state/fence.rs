//! Fences. They post nothing, and instead mark the operations that follow.

use super::Seq;

/// What one endpoint's fences still ask for.
///
/// The iface counts its calls of `fence_all` in a fence sequence number, which is too wide to wrap
/// while an endpoint idles. An endpoint whose copy of that number differs has a fence due.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fence {
    /// The iface's fence sequence number when the endpoint last posted data.
    pub seq: u64,
    /// The next put uses the strictly ordered key.
    pub orders_put: bool,
    /// The latest get or atomic, until it has completed.
    pub last_fetch: Option<Seq>,
}

impl Fence {
    /// Whether the next operation, of any kind, must wait for earlier gets and atomics.
    pub const fn is_due(&self, iface_seq: u64) -> bool {
        self.seq != iface_seq
    }
}
