//! Puts, gets, atomics, fences and flushes.

use rclink::prelude::*;
use rclink::transport::Operations;
use rclink::{Atomic, AtomicMode, Error, RegionKey};

use super::End;
use super::requests::{Handle, Outcome, Purpose, is_for_want_of_requests};
use crate::model::memory::{REGION_LEN, Step, WORDS_LEN};
use crate::network::Network;
use crate::payload::{self, BLANK};
use crate::setup::Rma;
use crate::tally::Count;
use crate::world::World;

impl<N: Network> World<N> {
    /// The key, offset and length for a put or a get, if one can be made.
    fn any_range(&mut self, end: usize, needs: Operations) -> Option<(RegionKey, usize, usize)> {
        let key = self.ends[end ^ 1].key?;
        let is_by_device = self.route(end).0.capabilities().operations.contains(needs);
        (is_by_device || self.rma != Rma::ByDevice).then_some(())?;
        self.tally.add(Count::InMessages, !is_by_device);
        let len = N::length(&mut self.dice).min(REGION_LEN);
        self.count_striped(end, len);
        let offset = self.dice.pick(&[0, WORDS_LEN, 21, 100]).min(REGION_LEN - len);
        // Only a fence orders these against atomics.
        if offset < WORDS_LEN {
            (!self.ends[end].unfenced.0 || self.fence(end)).then_some(())?;
            self.ends[end].unfenced.1 = true;
        }
        Some((key, offset, len))
    }

    pub fn put(&mut self, end: usize) {
        let Some((key, offset, len)) = self.any_range(end, Operations::PUT) else { return };
        let End { node, peer, .. } = self.ends[end];
        let (at, bytes) = (self.ends[end].memory.version(), payload::noise(&mut self.dice, len));
        let purpose = Purpose::Put { at, offset, len };
        if self.should_block() {
            let status = self.block(node, |w, wait| w.put(peer, &key, offset as u64, bytes, wait));
            if !is_for_want_of_requests(status) {
                self.ends[end].memory.push(Step::Put { offset, bytes });
            }
            self.conclude_blocking(node, Some(end), purpose, Outcome::of(status, bytes));
            return;
        }
        let worker = self.nodes[node].worker();
        let buffer = payload::buffer(bytes, self.dice.one_in(3), worker);
        let started = worker.start_put(peer, &key, offset as u64, buffer).map_err(Error::from);
        if self.start(node, Some(end), purpose, started.map(Handle::Buffer)) {
            self.ends[end].memory.push(Step::Put { offset, bytes });
        }
    }

    pub fn get(&mut self, end: usize) {
        let Some((key, offset, len)) = self.any_range(end, Operations::GET) else { return };
        let End { node, peer, .. } = self.ends[end];
        let purpose = Purpose::Get { at: self.ends[end].memory.version(), offset, len };
        if self.should_block() {
            let mut bytes = BLANK[..len].to_vec();
            let status =
                self.block(node, |w, wait| w.get(peer, &key, offset as u64, &mut bytes, wait));
            self.conclude_blocking(node, Some(end), purpose, Outcome::of(status, &bytes));
            return;
        }
        let worker = self.nodes[node].worker();
        let buffer = payload::buffer(&BLANK[..len], self.dice.one_in(3), worker);
        let started = worker.start_get(peer, &key, offset as u64, buffer).map_err(Error::from);
        self.start(node, Some(end), purpose, started.map(Handle::Buffer));
        // A put straight after a get is the one that can overtake it.
        if self.dice.one_in(3) && (self.dice.one_in(2) || self.fence(end)) {
            self.put(end);
        }
    }

    pub fn atomic(&mut self, end: usize) {
        let Some(key) = self.ends[end ^ 1].key else { return };
        // A target whose own device has atomics would refuse it, which the model does not follow.
        let may_be_refused = key.atomic_mode() == AtomicMode::Device
            && !self.has_atomics(end)
            && self.rma != Rma::InMessages;
        if self.ends[end].unfenced.1 && !self.fence(end) {
            return;
        }
        self.ends[end].unfenced.0 = true;
        let (End { node, peer, .. }, dice) = (&self.ends[end], &mut self.dice);
        let (node, peer, width) = (*node, *peer, dice.pick(&[4, 8]));
        let offset = width * dice.below(WORDS_LEN / width);
        // Few values, so that a compare-swap often finds what it expects.
        let operands = [0, 1, dice.roll() >> (64 - 8 * width)];
        let (kind, operand, expected) = (dice.below(6), dice.pick(&operands), dice.pick(&operands));
        let (wide, narrow) =
            (atomic(kind, operand, expected), atomic(kind, operand as u32, expected as u32));

        let (worker, place) = (self.nodes[node].worker(), offset as u64);
        let started = match (dice.one_in(3), width) {
            _ if may_be_refused => return,
            (true, 4) => worker.post_atomic(peer, &key, place, narrow).map(|()| None),
            (true, _) => worker.post_atomic(peer, &key, place, wide).map(|()| None),
            (false, 4) => {
                worker.start_atomic(peer, &key, place, narrow).map(Handle::Narrow).map(Some)
            }
            (false, _) => worker.start_atomic(peer, &key, place, wide).map(Handle::Wide).map(Some),
        };
        let purpose = Purpose::Atomic(self.ends[end].memory.version());
        let is_accepted = match started.transpose() {
            Some(started) => self.start(node, Some(end), purpose, started),
            None => self.conclude_at_once(end, Purpose::PostAtomic, Ok(()), &[]),
        };
        if is_accepted {
            trace!(self, "    {wide:?} on {width} bytes at {offset}");
            self.ends[end].memory.push(Step::Atomic { offset, width, atomic: wide });
        }
    }

    fn has_atomics(&self, end: usize) -> bool {
        !self.route(end).0.capabilities().atomics64.is_empty()
    }

    pub fn fence(&mut self, end: usize) -> bool {
        trace!(self, "end {end} fences");
        let End { node, peer, .. } = self.ends[end];
        if let Err(error) = self.nodes[node].worker().fence(peer) {
            self.on_refusal(Some(end), error);
            return false;
        }
        self.ends[end].memory.push(Step::Fence);
        self.ends[end].unfenced = (false, false);
        true
    }

    pub fn flush(&mut self, end: usize) -> bool {
        let End { node, peer, .. } = self.ends[end];
        let started = self.nodes[node].worker().start_flush(peer).map(Handle::Unit);
        self.start(node, Some(end), Purpose::Flush(self.ends[end].memory.version()), started)
    }
}

fn atomic<W>(kind: usize, operand: W, expected: W) -> Atomic<W> {
    match kind {
        0 => Atomic::Add(operand),
        1 => Atomic::And(operand),
        2 => Atomic::Or(operand),
        3 => Atomic::Xor(operand),
        4 => Atomic::Swap(operand),
        _ => Atomic::CompareSwap { expected, new: operand },
    }
}
