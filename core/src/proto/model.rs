//! The terms from which each protocol works out its cost, given the device's estimates.
//!
//! A single operation takes the sum of its steps. In a stream, the sender, the wire and the
//! receiver work side by side, so each operation adds only the time of the slowest.
//!
//! On a NIC, the CPUs are free while the device moves bytes. So half of the time that a protocol
//! takes from them is added, or it would copy every byte whenever the wire is the slowest.

use super::{
    Bandwidths, Cost, Datatype, EndpointConfig, Estimate, MemoryKind, Operation, Selector,
};
use crate::ops::{Capabilities, Operations};

/// The longest read or write on a device whose own is `limit`. Splitting longer ones bounds the work
/// of one `progress` on a device that copies.
pub fn rma_fragment(limit: usize) -> usize {
    limit.min(8 << 20)
}

/// No smaller transfer is striped, so that each stripe has some bytes.
const MIN_STRIPED: u64 = 1024;

#[derive(Debug)]
pub struct Model<'a> {
    pub can: &'a Capabilities,
    pub eager_limit: u64,
    pub selector: Selector,
    pub latency: Cost,
    pub overhead: Cost,
    pub copy: Cost,
    wire: Cost,
    bandwidths: Bandwidths,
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
            bandwidths: endpoint.bandwidths,
            latency: Cost::nanos(performance.latency_ns),
            overhead: Cost::nanos(performance.overhead_ns),
            wire: Cost::rate(performance.bandwidth_mb_s),
            copy: Cost::rate(performance.copy_mb_s),
        }
    }

    /// A message in one piece, alone and in a stream. Its sender pays `sender` for each byte.
    pub fn one_message(&self, sender: Cost) -> (Cost, Cost) {
        let busy = self.busy(sender + self.copy);
        let single = self.message() + sender + self.wire + self.copy;
        (single + busy, self.overhead + sender.beside(self.wire).beside(self.copy) + busy)
    }

    /// A message in fragments. The first fills the pipeline, and the rest stream through it.
    pub fn fragments(&self, sender: Cost, fragment: u64) -> (Cost, Cost) {
        let slowest = (self.overhead + sender.beside(self.copy)).every(fragment).beside(self.wire);
        let filling = (sender + self.wire.beside(self.copy)).of(fragment);
        let busy = self.busy((self.overhead * 2 + sender + self.copy).every(fragment));
        (self.message() + filling + slowest + busy, self.overhead + slowest + busy)
    }

    /// The price of `cpu` time that the programs lose.
    pub fn busy(&self, cpu: Cost) -> Cost {
        if self.has(Operations::DMA) { cpu.halved() } else { Cost::default() }
    }

    /// Extends `estimate` to every size, for a read or a write in place. Its two sides first spend
    /// `setups` on their memory, and it takes `single` or `pipelined` besides.
    pub fn in_place(
        &self,
        estimate: Estimate,
        setups: [Cost; 2],
        (single, pipelined): (Cost, Cost),
    ) -> Estimate {
        let (serial, busy) = (setups[0] + setups[1], self.busy(setups[0] + setups[1]));
        let extend = |estimate: Estimate, max, rma: Cost, extra: Cost| {
            // A NIC moves one transfer while the CPUs set up the next.
            let paced = match self.has(Operations::DMA) {
                true => setups[0].beside(setups[1]).beside(rma),
                false => serial + rma,
            };
            estimate.up_to(
                max,
                single + serial + rma + busy + extra,
                pipelined + paced + busy + extra,
            )
        };
        let striped_from = self.striped_from();
        let max = striped_from.map_or(u64::MAX, |size| size - 1);
        let estimate = extend(estimate, max, self.rma(), Cost::default());
        match striped_from {
            Some(_) => extend(estimate, u64::MAX, self.striped_rma(), self.striping()),
            None => estimate,
        }
    }

    /// The size from which striping saves twice the time that it takes.
    pub fn striped_from(&self) -> Option<u64> {
        self.bandwidths.lanes().is_striped().then_some(())?;
        let saved = self.rma().per_byte.saturating_sub(self.striped_rma().per_byte);
        Some((self.striping() * 2).fixed.checked_div(saved)?.max(MIN_STRIPED))
    }

    fn striped_rma(&self) -> Cost {
        let total = self.bandwidths.total(self.bandwidths.lanes().iter());
        Cost::rate(u32::try_from(total).unwrap_or(u32::MAX))
    }

    /// What striping adds: a set-up on each further lane, and two round trips to keep the order.
    fn striping(&self) -> Cost {
        let mut each = self.registering().unwrap_or_default();
        if let Operation::Send | Operation::SynchronousSend = self.selector.operation {
            each = each + self.exposing();
        }
        let further = self.bandwidths.lanes().iter().count() as u64 - 1;
        (each.of(0) + self.overhead * 2) * further + self.latency * 4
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

    /// Giving the peer access for one transfer, and taking it back.
    pub fn exposing(&self) -> Cost {
        if self.has(Operations::MEMORY_WINDOWS) && self.selector.memory >= MemoryKind::Registered {
            return Cost::nanos(self.can.performance.window_ns) + self.overhead * 2;
        }
        self.registration()
    }

    /// Registering for one transfer, and undoing it.
    fn registration(&self) -> Cost {
        let performance = &self.can.performance;
        Cost::nanos(performance.registration_ns)
            + Cost::nanos(performance.registration_ns_per_kib).every(1024)
    }

    /// What it takes for the device to use the local data, if it can at all.
    pub fn registering(&self) -> Option<Cost> {
        match (self.selector.datatype, self.selector.memory) {
            (Datatype::Contiguous, MemoryKind::Unregistered) => Some(self.registration()),
            (Datatype::Packed, _) | (_, MemoryKind::Unregistered) => None,
            _ => Some(Cost::default()),
        }
    }

    pub fn has(&self, operation: Operations) -> bool {
        self.can.operations.contains(operation)
    }
}
