//! The terms from which each protocol works out its cost, given the device's estimates.
//!
//! A single operation takes the sum of its steps. In a stream, the sender, the wire and the
//! receiver work side by side, so each operation adds only the time of the slowest.

use super::{Cost, Datatype, EndpointConfig, MemoryKind, Selector};
use crate::ops::{Capabilities, Operations};

/// The longest read or write on a device whose own is `limit`. Splitting longer ones bounds the work
/// of one `progress` on a device that copies.
pub fn rma_fragment(limit: usize) -> usize {
    limit.min(8 << 20)
}

#[derive(Debug)]
pub struct Model<'a> {
    pub can: &'a Capabilities,
    pub eager_limit: u64,
    pub selector: Selector,
    pub latency: Cost,
    pub overhead: Cost,
    pub copy: Cost,
    wire: Cost,
}

impl<'a> Model<'a> {
    /// What a request costs over a short operation, which needs none.
    pub const REQUEST: Cost = Cost::nanos(20);

    pub fn new(endpoint: &'a EndpointConfig<'_>, selector: Selector) -> Self {
        let performance = &endpoint.capabilities.performance;
        Self {
            can: &endpoint.capabilities,
            eager_limit: endpoint.eager_limit.into(),
            selector,
            latency: Cost::nanos(performance.latency_ns),
            overhead: Cost::nanos(performance.overhead_ns),
            wire: Cost::rate(performance.bandwidth_mb_s),
            copy: Cost::rate(performance.copy_mb_s),
        }
    }

    /// A message in one piece, alone and in a stream. Its sender pays `sender` for each byte.
    pub fn one_message(&self, sender: Cost) -> (Cost, Cost) {
        let single = self.message() + sender + self.wire + self.copy;
        (single, self.overhead + sender.beside(self.wire).beside(self.copy))
    }

    /// A message in fragments. The first fills the pipeline, and the rest stream through it.
    pub fn fragments(&self, sender: Cost, fragment: u64) -> (Cost, Cost) {
        let slowest = (self.overhead + sender.beside(self.copy)).every(fragment).beside(self.wire);
        let filling = (sender + self.wire.beside(self.copy)).of(fragment);
        (self.message() + filling + slowest, self.overhead + slowest)
    }

    /// An empty message, from end to end.
    pub fn message(&self) -> Cost {
        self.overhead * 2 + self.latency
    }

    /// A read or a write of the local memory.
    pub fn rma(&self) -> Cost {
        let performance = &self.can.performance;
        match self.selector.memory {
            MemoryKind::Device => Cost::rate(performance.own_memory_mb_s),
            _ => Cost::nanos(performance.rma_overhead_ns) + Cost::rate(performance.rma_mb_s),
        }
    }

    /// Registering for one transfer, and undoing it.
    pub fn exposing(&self) -> Cost {
        let performance = &self.can.performance;
        Cost::nanos(performance.registration_ns)
            + Cost::nanos(performance.registration_ns_per_kib).every(1024)
    }

    /// What it takes for the device to use the local data, if it can at all.
    pub fn registering(&self) -> Option<Cost> {
        match (self.selector.datatype, self.selector.memory) {
            (Datatype::Contiguous, MemoryKind::Unregistered) => Some(self.exposing()),
            (Datatype::Packed, _) | (_, MemoryKind::Unregistered) => None,
            _ => Some(Cost::default()),
        }
    }

    pub fn has(&self, operation: Operations) -> bool {
        self.can.operations.contains(operation)
    }
}
