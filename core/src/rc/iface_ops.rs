//! [`IfaceOps`] for [`RcIface`].

use super::RcIface;
use super::state::flow_control::SOFT_REQUEST;
use crate::device::{DeviceAddress, DeviceOps, Wakeups};
use crate::ops::{Endpoint, Handler, IfaceOps, Interest, Progress, Tracer};
use crate::{Descriptor, Error, Fault, Instant, Resource, SetupError};

impl<D: DeviceOps> IfaceOps for RcIface<D> {
    #[inline]
    fn progress(&mut self, handler: &mut impl Handler<Self>) -> usize {
        // While receives are disabled every call is due, so a busy one need not ask.
        let receives = !self.timers.is_due() || self.keep_time();
        let arrivals = if receives { self.poll_receives(handler) } else { 0 };
        if arrivals == 0 {
            self.progress_without_messages(handler)
        } else if self.sends_due {
            arrivals + self.progress_sends(handler)
        } else {
            arrivals
        }
    }

    fn enable_progress(&mut self, directions: Progress) {
        self.enabled |= directions;
        self.sends_due = true;
        self.refill_if_due();
    }

    fn disable_progress(&mut self, directions: Progress) {
        self.enabled -= directions;
        self.timers.expire();
    }

    #[inline]
    fn batch<R>(&mut self, post: impl FnOnce(&mut Self) -> R) -> R {
        self.device.hold_doorbell();
        let result = post(self);
        self.device.ring_doorbell();
        result
    }

    fn poll_flush_all(&mut self) -> bool {
        let mut is_done = true;
        for _ in 0..self.busy.iter().count() {
            let Some(slot) = self.busy.pop() else { break };
            let connection = &mut self.connections[slot];
            // A run would post without making the endpoint busy again.
            connection.end_run();
            let is_flushed = match connection.status() {
                _ if connection.is_auxiliary => true,
                Ok(()) => self.flush_step(slot),
                Err(_) => connection.operations.is_empty(),
            };
            if !is_flushed {
                self.busy.add(slot);
                is_done = false;
            }
        }
        *(if is_done { &mut self.counters.flush } else { &mut self.counters.flush_wait }) += 1;
        is_done
    }

    fn fence_all(&mut self) {
        self.counters.fence += 1;
        if self.settings.fences {
            self.fence_seq += 1;
            // Every endpoint that has a run is among these.
            self.busy.iter().for_each(|slot| self.connections[slot].end_run());
        }
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        self.device.event_descriptor()
    }

    fn arm(&mut self, events: Interest) -> Result<(), Error> {
        self.event_descriptor().ok_or(Error::Unsupported)?;
        self.timers.expire();
        // A handler that unwound has skipped the refill.
        self.refill_if_due();
        let sends = self.enabled.contains(Progress::SEND);
        if sends && (self.arbiter.is_runnable() || self.is_cleanup_ready()) {
            return Err(Error::TryAgain(Resource::Events));
        }
        // Pending control traffic and pending requests must go on, whatever the program wants.
        let is_sending = events.contains(Interest::SEND)
            || self.pending_controls > 0
            || self.arbiter.total_queued() > 0;
        // A sender must receive too: it waits for grants, and they take up receive buffers.
        let is_receiving = is_sending || events.contains(Interest::RECEIVE);
        let mut wakeups = Wakeups::empty();
        wakeups.set(Wakeups::SEND_COMPLETION, sends && is_sending);
        wakeups.set(Wakeups::RECEIVE_COMPLETION, self.receives_enabled() && is_receiving);
        self.device_status()?;
        // No sweep will end this sleep, and free what the program has dropped.
        if self.registry.in_use() > 1 && self.sweep_deadline().is_none() {
            self.release_abandoned_memory();
        }
        match self.device.arm(wakeups) {
            // The device knew of its failure before a tick could say so.
            Err(Error::ConnectionLost(_)) => {
                self.on_device_failure();
                Err(Error::TryAgain(Resource::Events))
            }
            armed => armed,
        }
    }

    fn device_status(&self) -> Result<(), Error> {
        if self.device_failed { Err(Error::ConnectionLost(Fault::Device)) } else { Ok(()) }
    }

    fn next_deadline(&self) -> Option<Instant> {
        Instant::earliest(self.device.next_deadline(), self.sweep_deadline())
    }

    fn now(&self) -> Instant {
        self.timers.clock.now()
    }

    fn device_address(&self) -> DeviceAddress {
        self.device.address()
    }

    fn is_reachable(&self, peer: &DeviceAddress) -> bool {
        self.device.reaches(peer)
    }

    fn is_inherited(&self) -> bool {
        self.device.is_inherited()
    }

    fn set_tracer(&mut self, tracer: Option<&'static dyn Tracer>) {
        self.tracer = tracer;
        self.plain_headers = if tracer.is_some() { 0 } else { SOFT_REQUEST };
        self.connections.slots().for_each(|slot| self.connections[slot].end_run());
    }

    fn close(mut self, handler: &mut impl Handler<Self>) -> Result<(), SetupError> {
        let closed = self.shut_down(handler);
        for slot in self.connections.slots() {
            let endpoint = Endpoint(self.connections[slot].token);
            self.arbiter.purge(slot, |user_data| handler.on_purged(endpoint, user_data));
        }
        closed
    }
}

impl<D: DeviceOps> RcIface<D> {
    /// A call that finds nothing to do has time for the clock.
    #[inline(never)]
    fn progress_without_messages(&mut self, handler: &mut impl Handler<Self>) -> usize {
        let events = self.progress_sends(handler);
        if events == 0 && self.timers.read_clock(true) {
            self.tick();
            return self.progress_sends(handler);
        }
        events
    }

    #[inline(never)]
    fn progress_sends(&mut self, handler: &mut impl Handler<Self>) -> usize {
        if !self.enabled.contains(Progress::SEND) {
            self.sends_due = false;
            return 0;
        }
        let mut events = self.poll_sends(handler);
        if !self.closing.is_empty() {
            events += self.clean_up(handler);
        }
        if self.pending_controls > 0 {
            events += self.retry_refused_controls();
        }
        events += self.dispatch(handler);
        self.sends_due = self.settings.poll_always
            || self.arbiter.total_queued() + self.pending_controls > 0
            || !self.closing.is_empty();
        events
    }
}
