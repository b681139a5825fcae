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
use crate::setup::CANCEL_TIMEOUT;
use crate::tally::Count;
use crate::world::{Worker, World, now};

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

    /// Whether an end is open, and its worker makes progress.
    pub fn is_running(&self, end: usize) -> bool {
        self.ends[end].stage == Stage::Open && self.nodes[self.ends[end].node].pause == 0
    }

    /// Has some worker that is not stopped start an operation.
    pub fn load_the_running(&mut self) {
        let suits = |end: usize| {
            self.ends[end].stage == Stage::Open && self.nodes[self.ends[end].node].pause == 0
        };
        let Some(end) = self.dice.find(self.ends.len(), suits) else { return };
        match self.dice.below(5) {
            0 => self.put(end),
            1 => self.get(end),
            _ => self.send(end),
        }
        self.round(0);
    }

    fn should_block(&mut self) -> bool {
        self.dice.one_in(20)
    }

    /// Makes a blocking call with a short timeout.
    fn block<R>(&mut self, node: usize, call: impl FnOnce(&mut Worker<N>, Waiter<'_>) -> R) -> R {
        let timeout = self.tick * self.dice.pick(&[0, 5, 100, 1000]);
        self.block_for(node, timeout, call)
    }

    /// Makes a blocking call, while the workers that are not paused make progress. It must end on
    /// time, unless it has lent its memory to a device that works by itself.
    fn block_for<R>(
        &mut self,
        node: usize,
        timeout: Duration,
        call: impl FnOnce(&mut Worker<N>, Waiter<'_>) -> R,
    ) -> R {
        (0..self.ends.len()).for_each(|end| self.join(end));
        self.decongest();
        self.tally.note(Count::Blocking);
        let pauses = Vec::from_iter(self.nodes.iter().map(|node| node.pause));
        let (mut worker, mut waited) = (self.nodes[node].worker.take().unwrap(), 0);
        let (mut deadline, mut overdue) = (None, 0);
        // A device that stalls on lent memory is what a short `cancel_timeout` is for.
        let stalls = self.nodes[node].config.worker.cancel_timeout < CANCEL_TIMEOUT;
        let mut idle = || {
            // A call reads the clock only once it has waited a little.
            if waited >= GRACE_ROUNDS && now() >= *deadline.get_or_insert(now() + timeout) {
                overdue += 1;
                assert!(!N::IS_SOFTWARE_ROCE, "a blocking call outlasted its timeout");
                self.relent();
            }
            self.round(waited);
            waited += 1;
            assert!(waited < PATIENCE, "it hung in a blocking call");
        };
        for iface in worker.ifaces() {
            iface.device().block_posts(false);
            iface.device().hold_completions(stalls);
        }
        let result = call(&mut worker, (timeout, &mut idle));
        worker.ifaces().iter().for_each(|iface| iface.device().hold_completions(false));
        self.nodes[node].worker = Some(worker);
        self.nodes[node].alarm = None;
        self.tally.add(Count::Unaided, overdue == 0 && pauses.iter().any(|&pause| pause > 0));
        self.nodes.iter_mut().zip(pauses).for_each(|(node, pause)| node.pause = pause);
        result
    }
}

/// The rounds for which a blocking call may wait before its time starts to count.
const GRACE_ROUNDS: u32 = 4;

type Waiter<'a> = (Duration, &'a mut dyn FnMut());
