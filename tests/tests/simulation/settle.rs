//! Letting all that has been started come to its end, and checking that it does.

use rclink::{Error, Invalid, Tag};

use crate::network::Network;
use crate::payload::BLANK;
use crate::program::{Operation, Purpose, Stage};
use crate::tally::Count;
use crate::world::{Iface, Worker, World};

/// Rounds in which nothing ends, after which the run has hung. They add up to several hours.
pub const PATIENCE: u32 = 20_000;

/// The pools of a worker, and of one of its ifaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holdings {
    free_requests: usize,
    stored_messages: usize,
    stored_bytes: usize,
    free_budget_bytes: usize,
    cq_credits: i32,
    read_credits: i64,
    free_send_buffers: usize,
    free_completions: usize,
    free_registrations: usize,
    free_endpoints: usize,
    pending_requests: usize,
    device_qps: usize,
    device_registrations: usize,
}

impl Holdings {
    pub fn of<N: Network>(worker: &Worker<N>) -> Vec<Self> {
        worker.ifaces().iter().map(|iface| Self::through::<N>(worker, iface)).collect()
    }

    fn through<N: Network>(worker: &Worker<N>, iface: &Iface<N>) -> Self {
        let (worker, device, iface) = (worker.snapshot(), iface.device().tally(), iface.snapshot());
        Self {
            free_requests: worker.free_requests,
            stored_messages: worker.stored_messages,
            stored_bytes: worker.stored_bytes,
            free_budget_bytes: worker.free_budget_bytes,
            cq_credits: iface.cq_credits,
            read_credits: iface.read_credits,
            free_send_buffers: iface.free_send_buffers,
            free_completions: iface.free_completions,
            free_registrations: iface.free_registrations,
            free_endpoints: iface.free_endpoints,
            pending_requests: iface.pending_requests,
            device_qps: device.qps,
            device_registrations: device.registrations,
        }
    }
}

impl<N: Network> World<N> {
    /// Runs every worker, with a program that receives all that comes, until `is_over`.
    fn until(&mut self, what: &str, mut is_over: impl FnMut(&mut Self) -> bool) {
        let mut waited = 0;
        while !is_over(self) {
            let before = self.moment;
            let is_timeless = self.needs_no_timer();
            if is_timeless {
                self.poll_all();
                self.tally.note(Count::Timeless);
            } else {
                self.round(waited);
            }
            for node in 0..self.nodes.len() {
                if self.nodes[node].worker.is_none() || self.nodes[node].pause > 0 {
                    continue;
                }
                self.reap(node);
                self.take_events(node);
                for end in 0..self.ends.len() {
                    if self.ends[end].node == node {
                        self.tidy(end);
                    }
                }
                self.receive_all(node);
                self.count_dropped(node);
            }
            if waited % 100 == 99 {
                self.make_room_for_futures();
            }
            waited = if self.moment == before { waited + 1 } else { 0 };
            let clock = if is_timeless { " with the clock stopped" } else { "" };
            assert!(waited < PATIENCE, "it hung{clock}, waiting for {what}");
        }
    }

    /// Whether all should end with no time passing: nobody is stopped, and no failure is to be found.
    fn needs_no_timer(&self) -> bool {
        let is_sound = |end: usize| {
            matches!(self.ends[end].stage, Stage::Gone | Stage::Dead) || !self.may_fail(end)
        };
        // A lane that only one side could connect is given up by a timer.
        let may_lack_lane = N::HAS_RAILS && self.nodes.iter().any(|node| node.fails_setup);
        self.stops_clock
            && !may_lack_lane
            && self.nodes.iter().all(|node| node.pause == 0)
            && (0..self.ends.len()).all(is_sound)
    }

    /// Waits for all that must happen without more being asked, and cancels the receives for which
    /// no message is left.
    pub fn settle(&mut self) {
        trace!(self, "settling");
        self.relent();

        self.until("requests, messages and news of lost peers", |world| {
            let may_wait = |operation: &Operation| {
                matches!(operation.purpose, Purpose::Receive { .. })
                    && operation.end.is_none_or(|end| world.ends[end].stage == Stage::Open)
            };
            world.operations.iter().all(may_wait)
                && (0..world.ends.len()).all(|end| world.is_settled(end))
        });
        (0..self.operations.len()).rev().for_each(|index| self.cancel(index));
        self.until("cancelled receives", |world| world.operations.is_empty());
    }

    /// Waits for the requests and messages of each connection between workers that are not stopped.
    pub fn settle_the_running(&mut self) {
        self.until("peers that have nothing to do with a frozen one", |world| {
            let runs = |end: usize| world.nodes[world.ends[end].node].pause == 0;
            let is_free = |end: usize| runs(end) && runs(end ^ 1);
            let may_wait = |operation: &Operation| {
                matches!(operation.purpose, Purpose::Receive { .. })
                    || !operation.end.is_some_and(is_free)
            };

            world.operations.iter().all(may_wait)
                && (0..world.ends.len()).all(|end| !is_free(end) || world.is_settled(end))
        });
    }

    fn is_settled(&self, end: usize) -> bool {
        let this = &self.ends[end];
        match this.stage {
            Stage::Gone | Stage::Dead => true,
            Stage::Open if !this.is_broken && self.ends[end ^ 1].stage == Stage::Open => this
                .mail
                .messages
                .iter()
                .all(|message| message.received.is_some() || !message.is_promised()),
            _ => false,
        }
    }

    /// Checks that each connection which is left still works, closes it, and checks the whole run.
    pub fn finish(&mut self) {
        self.settle();
        for end in 0..self.ends.len() {
            self.until("a flush to be accepted", |w| {
                w.ends[end].stage != Stage::Open || w.flush(end)
            });
        }
        self.settle();
        for end in 0..self.ends.len() {
            self.until("credits", |w| w.ends[end].stage != Stage::Open || w.has_credits(end));
        }
        for end in 0..self.ends.len() {
            self.until("a close to be accepted", |world| {
                if world.ends[end].stage == Stage::Open && world.ends[end ^ 1].stage == Stage::Open
                {
                    world.close(end);
                    return false;
                }
                true
            });
        }
        self.settle();
        // Only the sweep deregisters a buffer that was dropped, and no deadline is set for that.
        self.stops_clock = false;
        for node in 0..self.nodes.len() {
            self.until("every pool to be as it was when new", |world| {
                let node = &mut world.nodes[node];
                (node.alarm, node.is_drowsy) = (None, false);
                node.worker.as_ref().is_none_or(|worker| {
                    // Receive buffers are posted in batches of up to a quarter.
                    let queue =
                        if N::POSTS_RECEIVES { usize::from(node.config.rx_queue_len) } else { 0 };
                    worker
                        .ifaces()
                        .iter()
                        .all(|iface| iface.snapshot().posted_receives >= queue - queue / 4)
                        && Holdings::of::<N>(worker) == node.when_new
                })
            });
            self.drop_worker(node);
        }
        for (index, end) in self.ends.iter().enumerate() {
            trace!(self, "checking what end {index} sent");
            let receiver = &self.ends[index ^ 1];
            if receiver.stage != Stage::Dead {
                end.mail.check_order(|message| {
                    receiver.may_have_dropped || (receiver.has_closed && message.sent.is_none())
                });
            }
            if !end.is_broken && !receiver.has_closed && !receiver.may_have_dropped {
                end.mail.check_delivery();
            }
            end.memory.check(&mut self.tally);
        }
    }

    /// Whether an idle end has all the credits that its receiver may not save up: half of those
    /// for messages, and enough bytes for the longest that can be sent at once.
    fn has_credits(&mut self, end: usize) -> bool {
        let share = self.nodes[self.ends[end ^ 1].node].config.worker.unexpected_messages;
        self.nodes[self.ends[end].node].wake_driver();
        let (peer, worker) = (self.ends[end].peer, self.nodes[self.ends[end].node].worker());
        let credits = worker.snapshot().peer(peer).unwrap().message_credits;
        assert!(credits <= share.into(), "end {end} has more credits than it was given");
        let Err(Error::Invalid(Invalid::TooLong { limit })) = worker.try_send(peer, Tag(0), &BLANK)
        else {
            return false;
        };
        credits >= share.div_ceil(2).into() && self.send_last(end, limit as usize)
    }
}
