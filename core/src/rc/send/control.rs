//! Control traffic: grants, the invalidations of windows, and the signalled flush work requests
//! (flush WRs) behind flush, check and keepalive.
//!
//! It is never refused, and passes queued data. A flush WR takes the endpoint's reserved slot if it
//! can, so that probes leave the shared ones to data, and a grant does if it must. That slot is
//! always signalled. With no slot it stays pending until the reserved slot's completion. It
//! also waits for room in a peer's window, since the peer's port would drop it.

use crate::collections::{Slot, Token};
use crate::device::{DeviceOps, PostError, WorkFlags};
use crate::rc::RcIface;
use crate::rc::dma::Control;
use crate::rc::state::PendingControl;
use crate::rc::windows::HAS_WINDOWS;
use crate::{Error, Resource};

impl<D: DeviceOps> RcIface<D> {
    /// Sends control traffic on a connected endpoint, now or as soon as it can.
    pub(in crate::rc) fn send_control(&mut self, slot: Slot, more: PendingControl) {
        self.set_pending_control(slot, self.connections[slot].control | more);
        self.busy.add(slot);
        self.post_pending_control(slot);
    }

    pub(in crate::rc) fn set_pending_control(&mut self, slot: Slot, control: PendingControl) {
        let before = core::mem::replace(&mut self.connections[slot].control, control);
        self.pending_controls = self.pending_controls + usize::from(!control.is_empty())
            - usize::from(!before.is_empty());
    }

    /// Posts what is pending, for as long as there is a slot. If the device is full, each `progress`
    /// tries again, since no completion may be coming.
    pub(in crate::rc) fn post_pending_control(&mut self, slot: Slot) {
        loop {
            let is_short = self.queue_shortage(slot, 1).is_some();
            let connection = &mut self.connections[slot];
            if connection.control.is_empty()
                || (is_short && connection.reserved.is_some())
                || !connection.join_burst(1, 0)
            {
                return;
            }
            match self.post_next_control(slot, is_short) {
                Ok(()) => {}
                Err(PostError::Failed(fault)) => {
                    self.fail(slot, fault);
                    return;
                }
                Err(PostError::Full) => {
                    self.refused_controls.add(slot);
                    self.sends_due = true;
                    return;
                }
            }
        }
    }

    /// Posts the pending grant and flush as one work request, or else one invalidation.
    fn post_next_control(&mut self, slot: Slot, is_short: bool) -> Result<(), PostError> {
        let connection = &self.connections[slot];
        let pending = connection.control;
        let control = match connection.windows_due.front() {
            Some(window) if HAS_WINDOWS && pending == PendingControl::INVALIDATE => {
                Control::Invalidation(window)
            }
            _ if pending.contains(PendingControl::GRANT) => Control::Grant,
            _ if self.settings.flushes_by_write => Control::EmptyWrite,
            _ => Control::Grant,
        };
        let is_invalidation = matches!(control, Control::Invalidation(_));
        let must_report = is_short || pending.contains(PendingControl::FLUSH);
        let signal = must_report
            || is_invalidation
            || connection.burst.is_limited()
            || self.must_signal(slot, 1);
        let flags = if signal { WorkFlags::SIGNALED } else { WorkFlags::empty() };
        self.post_control(slot, flags, control)?;

        let seq = self.posted(slot, 1, flags);
        let connection = &mut self.connections[slot];
        connection.counters.fc_tx_pure_grant += u64::from(control == Control::Grant);
        if must_report && connection.reserved.is_none() {
            connection.reserved = Some(seq);
            self.credits.return_cq();
        }
        if is_invalidation {
            self.sent_invalidation(slot, seq);
        }
        let mut rest = PendingControl::empty();
        rest.set(PendingControl::INVALIDATE, !self.connections[slot].windows_due.is_empty());
        self.set_pending_control(slot, rest);
        Ok(())
    }

    /// Returns how many endpoints got their control traffic through.
    #[cold]
    pub(in crate::rc) fn retry_refused_controls(&mut self) -> usize {
        let pending = self.pending_controls;
        for _ in 0..self.refused_controls.iter().count() {
            let Some(slot) = self.refused_controls.pop() else { break };
            self.post_pending_control(slot);
        }
        pending - self.pending_controls
    }

    /// Makes sure that a completion will come for everything posted so far, and is polled for.
    pub(in crate::rc) fn request_acknowledgement(&mut self, slot: Slot) {
        if self.connections[slot].unsignaled() > 0 {
            self.send_control(slot, PendingControl::FLUSH);
        }
        self.sends_due = true;
    }

    /// An operation that posts no WR of its own. It ends with the endpoint's latest or, if none
    /// is in flight, with the flush WR that the caller sees to.
    pub(in crate::rc) fn track_latest(
        &mut self,
        slot: Slot,
        entries: usize,
    ) -> Result<Token, Error> {
        let held = self.connections[slot].completions_held;
        if self.is_behind_queue(slot) {
            return Err(self.refuse(slot, Resource::QueuedRequests));
        }
        if !self.settings.completion_share.allows(held, entries, self.operations.available()) {
            return Err(self.refuse(slot, Resource::Completions));
        }
        let connection = &self.connections[slot];
        let seq = connection.posted + u16::from(connection.outstanding() == 0);
        self.track(slot, seq, entries)
    }

    /// An empty put or get, which ends in its turn like any other.
    pub(in crate::rc) fn track_empty(
        &mut self,
        slot: Slot,
        entries: usize,
    ) -> Result<Token, Error> {
        let token = self.track_latest(slot, entries)?;
        self.send_control(slot, PendingControl::FLUSH);
        Ok(token)
    }

    /// Flushes a connected endpoint, and returns whether that is done.
    pub(in crate::rc) fn flush_step(&mut self, slot: Slot) -> bool {
        let is_running = u16::from(self.arbiter.is_running(slot));
        let is_done =
            self.connections[slot].is_flushed() && self.arbiter.queued(slot) <= is_running;
        self.request_acknowledgement(slot);
        is_done
    }

    pub(in crate::rc) fn count_flush(&mut self, slot: Slot, is_done: bool) {
        let counters = &mut self.connections[slot].counters;
        *(if is_done { &mut counters.flush } else { &mut counters.flush_wait }) += 1;
    }
}
