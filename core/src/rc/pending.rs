//! Queueing requests that were told to try again, and running them.

use super::RcIface;
use super::state::{Line, Verdict};
use crate::Resource;
use crate::collections::Slot;
use crate::device::DeviceOps;
use crate::ops::{Context, Endpoint, Handler, Resume};
use crate::unwind::guarded;

/// Requests that get somewhere in one pass: twice what one completion frees by default.
const DISPATCH_BUDGET: usize = 128;

impl<D: DeviceOps> RcIface<D> {
    pub(super) fn schedule(&mut self, slot: Slot) {
        self.arbiter.schedule(slot);
        self.sends_due = true;
    }

    /// Has those in line try again, since what they have to send may no longer need that pool.
    pub(super) fn call_lines(&mut self) {
        self.arbiter.call(Line::SendBuffers, usize::MAX);
        self.arbiter.call(Line::Completions, usize::MAX);
    }

    /// Runs a pass of the arbiter, and returns how many requests got somewhere.
    #[inline]
    pub(super) fn dispatch(&mut self, handler: &mut impl Handler<Self>) -> usize {
        if self.arbiter.is_scheduled() { self.run_pass(handler) } else { 0 }
    }

    #[inline(never)]
    fn run_pass(&mut self, handler: &mut impl Handler<Self>) -> usize {
        let mut advanced = 0;
        let has_called = self.arbiter.call(Line::SendBuffers, self.send_buffers.available())
            | self.arbiter.call(Line::Completions, self.operations.available());
        self.arbiter.begin(DISPATCH_BUDGET);
        if has_called {
            // They may leave what they were called for to those behind them.
            self.arbiter.mark_runnable();
        }
        while let Some((slot, user_data)) = self.arbiter.offer() {
            let verdict = self.run(slot, user_data, handler);
            advanced += usize::from(matches!(verdict, Verdict::Remove | Verdict::NextGroup));
            self.arbiter.settle(verdict);
        }
        advanced
    }

    fn run(&mut self, slot: Slot, user_data: u64, handler: &mut impl Handler<Self>) -> Verdict {
        let connection = &self.connections[slot];
        if connection.error.is_some() {
            return Verdict::Deschedule;
        }
        let endpoint = Endpoint(connection.token);
        self.last_refusal = None;
        let resume = guarded(
            self,
            |iface| handler.on_pending(&mut Context::new(iface), endpoint, user_data),
            |iface| iface.end_interrupted_turn(endpoint),
        );
        match resume {
            _ if self.existing(endpoint).is_err() => Verdict::Remove,
            Resume::Done => Verdict::Remove,
            Resume::More => Verdict::NextGroup,
            Resume::Blocked => self.wait_for_refusal(slot),
        }
    }

    /// A request whose handler unwinds stays first, unless its endpoint is gone.
    #[cold]
    fn end_interrupted_turn(&mut self, endpoint: Endpoint) {
        let exists = self.existing(endpoint).is_ok();
        self.arbiter.settle(if exists { Verdict::Reschedule } else { Verdict::Remove });
        self.arbiter.mark_runnable();
    }

    /// How a blocked request waits for what it was last refused.
    fn wait_for_refusal(&self, slot: Slot) -> Verdict {
        let connection = &self.connections[slot];
        // To try each of a crowd again at every completion would cost the square of its size.
        let lines_up = |available| available == 0 && self.arbiter.total_queued() > DISPATCH_BUDGET;
        match self.last_refusal.filter(|&(refused, _)| refused == slot).map(|(_, lacked)| lacked) {
            // The endpoint's own completion or grant is on its way, and schedules it.
            Some(
                Resource::SendQueue | Resource::Window | Resource::Fence | Resource::ReadCredits,
            ) => Verdict::Deschedule,
            Some(Resource::CqCredits) if connection.unreserved() > 0 => Verdict::Deschedule,
            Some(Resource::SendBuffers) if connection.send_buffers_held > 0 => Verdict::Deschedule,
            Some(Resource::Completions) if connection.completions_held > 0 => Verdict::Deschedule,
            Some(Resource::SendBuffers) if lines_up(self.send_buffers.available()) => {
                Verdict::Await(Line::SendBuffers)
            }
            Some(Resource::Completions) if lines_up(self.operations.available()) => {
                Verdict::Await(Line::Completions)
            }
            // Nobody can send.
            Some(Resource::CqCredits) => Verdict::Stop,
            _ => Verdict::Reschedule,
        }
    }
}
