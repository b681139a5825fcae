//! The cost model: each protocol's offer, from the device's estimates.
//!
//! A lone operation takes the sum of its steps. In a stream, the sender, the wire and the receiver
//! work side by side, so each operation adds only the time of the slowest.

use super::Site;
use crate::ops::{Capabilities, Operations};
use crate::proto::{Cost, Datatype, MemoryKind, Offer, Operation, Selector};
use crate::worker::wire;

/// The longest read or write on a device whose own is `limit`. Splitting longer ones bounds the work
/// of one `progress` on a device that copies.
pub fn rma_fragment(limit: usize) -> usize {
    limit.min(8 << 20)
}

/// What a request costs over a short operation, which needs none.
const REQUEST: Cost = Cost::nanos(20);
/// What both workers spend on a rendezvous, apart from its works.
const HANDSHAKE: Cost = Cost::nanos(150);

pub struct Model<'a> {
    can: &'a Capabilities,
    eager_limit: u64,
    selector: Selector,
    latency: Cost,
    overhead: Cost,
    wire: Cost,
    copy: Cost,
}

impl<'a> Model<'a> {
    pub fn new(site: &'a Site<'_>, selector: Selector) -> Self {
        let performance = &site.capabilities.performance;
        Self {
            can: &site.capabilities,
            eager_limit: site.eager_limit.into(),
            selector,
            latency: Cost::nanos(performance.latency_ns),
            overhead: Cost::nanos(performance.overhead_ns),
            wire: Cost::rate(performance.bandwidth_mb_s),
            copy: Cost::rate(performance.copy_mb_s),
        }
    }

    pub fn eager_short(&self) -> Option<Offer> {
        let max = self.can.max_am_short.checked_sub(self.lone_header())? as u64;
        let (single, pipelined) = self.lone_message(self.copy);
        let offer = Offer::new(0, max).up_to(max.min(self.eager_limit), single, pipelined);
        (self.selector.datatype == Datatype::Contiguous).then_some(offer)
    }

    pub fn eager_copy(&self) -> Option<Offer> {
        self.eager(0, self.can.max_am_bcopy, self.copy, REQUEST)
    }

    pub fn eager_zero_copy(&self) -> Option<Offer> {
        // A device that takes a whole segment inline has no way to send but by copying.
        let copies = self.can.max_am_short == self.can.max_am_bcopy;
        let is_possible = self.can.operations.contains(Operations::AM_ZCOPY)
            && self.can.max_am_header >= size_of::<wire::First>();
        let (sender, extra) =
            (self.when(copies, self.copy), REQUEST + self.overhead + self.registering()?);
        self.eager(1, self.can.max_am_zcopy, sender, extra).filter(|_| is_possible)
    }

    /// One message if the payload fits, and otherwise fragments.
    fn eager(&self, min: u64, segment: usize, sender: Cost, extra: Cost) -> Option<Offer> {
        let lone = segment.checked_sub(self.lone_header())? as u64;
        let fragment = segment.checked_sub(size_of::<wire::Fragment>())? as u64;
        let (single, pipelined) = self.lone_message(sender);
        let (whole, each) = self.fragments(sender, fragment);
        let offer = Offer::new(min, lone)
            .up_to(lone.min(self.eager_limit), single + extra, pipelined + extra)
            .up_to(self.eager_limit, whole + self.reply() + extra, each + extra);
        Some(offer)
    }

    pub fn rendezvous_get(&self) -> Option<Offer> {
        let is_possible =
            self.has(Operations::GET) && self.selector.datatype == Datatype::Contiguous;
        // The receiver is taken to have the same kind of memory as the sender.
        let setup = self.exposing() + self.registering()? + HANDSHAKE;
        let read = self.overhead * 2 + self.rma();
        let single = setup + self.message() + self.latency * 2 + read + self.overhead;
        // The round trips overlap in a stream, but not the receiver's work.
        let pipelined = setup + self.overhead * 2 + read;
        let offer = Offer::new(1, rma_fragment(self.can.max_get_zcopy) as u64);
        is_possible.then(|| offer.up_to(u64::MAX, single, pipelined))
    }

    pub fn rendezvous_put(&self) -> Option<Offer> {
        let setup = self.exposing() + self.registering()? + HANDSHAKE;
        let write = self.overhead * 2 + self.rma();
        let (single, pipelined) = (self.message() * 3 + self.latency, self.overhead * 4);
        let offer = Offer::new(1, rma_fragment(self.can.max_put_zcopy) as u64);
        let offer = offer.up_to(u64::MAX, setup + write + single, setup + write + pipelined);
        self.has(Operations::PUT).then_some(offer)
    }

    /// It pays only where the CPUs do the copying, so that two of them take half as long.
    pub fn rendezvous_split(&self) -> Option<Offer> {
        let is_possible = self.has(Operations::GET | Operations::PUT)
            && self.selector.datatype == Datatype::Contiguous;
        let setup = self.exposing() * 2 + self.registering()? + HANDSHAKE;
        let copying =
            if self.can.performance.cpu_copies { self.rma().halved() } else { self.rma() };
        // The sender can begin only when it is invited, so a stream overlaps none of this. Its
        // write pays the fixed cost once more, as the device first checks whom it is writing to.
        let cost = setup + self.message() * 3 + self.overhead * 4 + self.rma().of(0) + copying;
        let offer = Offer::new(1, rma_fragment(self.can.max_get_zcopy) as u64);
        is_possible.then(|| offer.up_to(u64::MAX, cost, cost))
    }

    pub fn rendezvous_messages(&self) -> Option<Offer> {
        let fragment = self.can.max_am_bcopy.checked_sub(size_of::<wire::Fragment>())? as u64;
        let (whole, each) = self.fragments(self.copy, fragment);
        let single = whole + self.message() * 2 + HANDSHAKE;
        Some(Offer::new(0, fragment).up_to(u64::MAX, single, each + self.overhead * 3 + HANDSHAKE))
    }

    pub fn put_short(&self) -> Option<Offer> {
        self.copied_rma(Operations::PUT, self.can.max_put_short, true)
    }

    pub fn put_copy(&self) -> Option<Offer> {
        self.copied_rma(Operations::PUT, self.can.max_put_bcopy, false)
    }

    pub fn put_zero_copy(&self) -> Option<Offer> {
        self.zero_copy_rma(Operations::PUT, self.can.max_put_zcopy)
    }

    pub fn get_short(&self) -> Option<Offer> {
        self.copied_rma(Operations::GET, self.can.max_get_short, true)
    }

    pub fn get_copy(&self) -> Option<Offer> {
        self.copied_rma(Operations::GET, self.can.max_get_bcopy, false)
    }

    pub fn get_zero_copy(&self) -> Option<Offer> {
        self.zero_copy_rma(Operations::GET, self.can.max_get_zcopy)
    }

    fn copied_rma(&self, operation: Operations, fragment: usize, is_short: bool) -> Option<Offer> {
        let (fragment, extra) = (fragment as u64, self.when(!is_short, REQUEST));
        let work = self.overhead + self.copy;
        let trip = self.latency * 2 + extra;
        let each = work.beside(self.rma());
        let lone = Offer::new(0, fragment).up_to(fragment, trip + work + self.rma(), each + extra);
        let rest = work.every(fragment).beside(self.rma().every(fragment));
        let offer = match is_short {
            true => lone,
            false => {
                lone.up_to(u64::MAX, trip + work.of(fragment) + rest, rest + self.overhead + extra)
            }
        };
        self.has(operation).then_some(offer)
    }

    fn zero_copy_rma(&self, operation: Operations, limit: usize) -> Option<Offer> {
        let each = REQUEST + self.overhead * 2 + self.registering()? + self.rma();
        let offer = Offer::new(1, rma_fragment(limit) as u64);
        self.has(operation).then(|| offer.up_to(u64::MAX, each + self.latency * 2, each))
    }

    /// A message in one piece, whose sender pays `sender` for each byte.
    fn lone_message(&self, sender: Cost) -> (Cost, Cost) {
        let single = self.message() + sender + self.wire + self.copy + self.reply();
        (single, self.overhead + sender.beside(self.wire).beside(self.copy))
    }

    /// A message in fragments. The first fills the pipeline, and the rest stream through it.
    fn fragments(&self, sender: Cost, fragment: u64) -> (Cost, Cost) {
        let slowest = (self.overhead + sender.beside(self.copy)).every(fragment).beside(self.wire);
        let filling = (sender + self.wire.beside(self.copy)).of(fragment);
        (self.message() + filling + slowest, self.overhead + slowest)
    }

    /// An empty message, from end to end.
    fn message(&self) -> Cost {
        self.overhead * 2 + self.latency
    }

    fn reply(&self) -> Cost {
        self.when(self.selector.operation == Operation::SynchronousSend, self.message())
    }

    fn lone_header(&self) -> usize {
        match self.selector.operation {
            Operation::SynchronousSend => size_of::<wire::SyncOnly>(),
            _ => size_of::<wire::Only>(),
        }
    }

    fn rma(&self) -> Cost {
        let performance = &self.can.performance;
        match self.selector.memory {
            MemoryKind::Device => Cost::rate(performance.own_memory_mb_s),
            _ => Cost::nanos(performance.rma_overhead_ns) + Cost::rate(performance.rma_mb_s),
        }
    }

    /// Registering for one transfer, and undoing it.
    fn exposing(&self) -> Cost {
        let performance = &self.can.performance;
        Cost::nanos(performance.registration_ns)
            + Cost::nanos(performance.registration_ns_per_kib).every(1024)
    }

    /// What it takes for the device to use the local data, if it can at all.
    fn registering(&self) -> Option<Cost> {
        match (self.selector.datatype, self.selector.memory) {
            (Datatype::Contiguous, MemoryKind::Unregistered) => Some(self.exposing()),
            (Datatype::Packed, _) | (_, MemoryKind::Unregistered) => None,
            _ => Some(Cost::default()),
        }
    }

    fn has(&self, operation: Operations) -> bool {
        self.can.operations.contains(operation)
    }

    fn when(&self, applies: bool, cost: Cost) -> Cost {
        if applies { cost } else { Cost::default() }
    }
}
