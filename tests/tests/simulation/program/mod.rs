//! What the workers are asked to do. Each call is entered in the model, and each result is judged.

mod connections;
mod futures;
mod messages;
mod remote;
mod requests;
mod verdicts;

use std::time::Duration;

pub use connections::{End, Stage};
pub use requests::{Operation, Purpose};

use crate::network::Network;
use crate::settle::PATIENCE;
use crate::tally::Count;
use crate::world::{Worker, World};

impl<N: Network> World<N> {
    /// Has one of the programs do something.
    pub fn act(&mut self) {
        let may_have_ended = self.dice.one_in(8);
        if self.dice.one_in(8) {
            self.send_before_connecting();
        }
        let is_open = |end: usize| {
            self.ends[end].stage == Stage::Open
                || (may_have_ended && self.ends[end].stage == Stage::Ended)
        };
        let Some(end) = self.dice.find(self.ends.len(), is_open) else { return self.connect() };
        let node = self.ends[end].node;
        match self.dice.below(100) {
            0..32 => self.send(end),
            // Receives that nothing comes for would soon hold every request.
            32..48 if self.receives_at(node) > 1 && !self.dice.one_in(4) => {}
            32..48 => self.receive(end),
            48..53 => self.claim(end),
            53..59 => self.receive_claimed(node, false),
            59..64 => self.take_events(node),
            64..71 => self.put(end),
            71..78 => self.get(end),
            78..85 => self.atomic(end),
            85..87 => _ = self.fence(end),
            87..90 => _ = self.flush(end),
            90..94 => self.meddle(),
            94..96 => self.connect(),
            _ => {
                for end in 0..self.ends.len() {
                    self.join(end);
                    self.tidy(end);
                }
            }
        }
    }

    fn receives_at(&self, node: usize) -> usize {
        let here = self.operations.iter().filter(|operation| operation.node == node);
        here.filter(|operation| matches!(operation.purpose, Purpose::Receive { .. })).count()
    }

    /// Has some worker other than `frozen` start an operation, without blocking.
    pub fn load_without(&mut self, frozen: usize) {
        let suits =
            |end: usize| self.ends[end].stage == Stage::Open && self.ends[end].node != frozen;
        let Some(end) = self.dice.find(self.ends.len(), suits) else { return };
        match self.dice.below(5) {
            0 => self.put(end),
            1 => self.get(end),
            _ => self.send(end),
        }
        self.round(0);
    }

    /// Whether the next call should be a blocking one, which needs every worker to be running.
    fn should_block(&mut self) -> bool {
        self.dice.one_in(20) && self.nodes.iter().all(|node| node.pause == 0)
    }

    /// Makes a blocking call with a short timeout, while the other workers make progress.
    fn block<R>(&mut self, node: usize, call: impl FnOnce(&mut Worker<N>, Waiter<'_>) -> R) -> R {
        self.relent();
        self.tally.note(Count::Blocking);
        let timeout = self.tick * self.dice.pick(&[0, 5, 100, 1000]);
        let (mut worker, mut waited) = (self.nodes[node].worker.take().unwrap(), 0);
        let mut idle = || {
            self.round(waited);
            waited += 1;
            assert!(waited < PATIENCE, "it hung in a blocking call");
        };
        let result = call(&mut worker, (timeout, &mut idle));
        self.nodes[node].worker = Some(worker);

        result
    }
}

type Waiter<'a> = (Duration, &'a mut dyn FnMut());
