//! How requests and peers end: by themselves, on demand, or by failure.

use super::{Engine, Step};
use crate::collections::Slot;
use crate::ops::{Endpoint, IfaceOps};
use crate::proto::Stage;
use crate::unwind::guarded;
use crate::worker::matching::{Body, Place};
use crate::worker::peer::{Line, PeerState};
use crate::worker::request::{Phase, Transfer};
use crate::worker::{Peer, wire};
use crate::{Error, Fault, Instant, LogLevel};

/// The first flush shows that all the data has arrived. The second only gives the farewell time
/// to, so it may fail: the peer can destroy its endpoint as soon as it has heard.
const CLOSE: &[Stage] = &[
    Stage::Quiesce,
    Stage::Flush,
    Stage::AwaitLocal,
    Stage::Farewell,
    Stage::Flush,
    Stage::AwaitLocal,
];

impl Transfer {
    /// Records a failure, by the name that the program knows it under.
    pub(super) fn fail(&mut self, error: Error) {
        let error = self.interruption.unwrap_or(error);
        // A close has done its job once it has flushed, or the peer has closed too.
        if !(self.is_close && (self.has_begun || error == Error::Closed)) {
            self.status = Err(error);
        }
    }

    /// Whether it can succeed only with more from the peer than its device's acknowledgements.
    fn needs_peer(&self) -> bool {
        self.plan.iter().any(|stage| match stage {
            Stage::AwaitLocal | Stage::Acknowledge => false,
            Stage::AwaitAnswer | Stage::Withdraw => self.awaits_answer,
            Stage::AwaitShare => self.awaits_share,
            _ => true,
        })
    }
}

impl<I: IfaceOps> Engine<'_, I> {
    /// Ends a request whose stages are over.
    pub(super) fn conclude(&mut self, slot: Slot) {
        let Transfer { peer, is_close, is_stranded, exposure, has_registered, mut status, .. } =
            *self.transfer(slot);
        let is_reachable = (exposure.is_some() || has_registered) && !self.reclaim_data(slot);
        if is_reachable || (is_stranded && !has_registered) {
            self.give_up_data(slot);
            status = Err(Error::ConnectionLost(Fault::Device));
        }
        if let Some(peer) = self.state.peers.get_mut(peer.0) {
            peer.tasks -= 1;
        }
        if is_close {
            let remove = |engine: &mut Self| engine.remove_peer(peer);
            guarded(self, |engine| engine.state.complete(slot, status), remove);
            remove(self);
        } else {
            self.state.complete(slot, status);
        }
    }

    /// The device has not let go of a request's data.
    #[cold]
    fn give_up_data(&mut self, slot: Slot) {
        log!(LogLevel::Error, "the device will not let go of a request's memory");
        if self.state.tasks[slot].data.is_lent() {
            // Its owner gets it back when the call returns, so there is no safe way out but this.
            // No peer can prolong it: lent data is never open to a put that could linger.
            while !self.reclaim_data(slot) {
                core::hint::spin_loop();
            }
        } else {
            self.state.tasks[slot].data.leak();
        }
    }

    /// Stops a running request with `reason` if it can be stopped. If it needs its peer for that,
    /// or if it cannot be and `insists`, the peer has `cancel_timeout` to let it end.
    pub fn interrupt(&mut self, slot: Slot, reason: Error, insists: bool) {
        let task = &self.state.tasks[slot];
        let Transfer { peer, has_begun, is_close, awaits_answer, interruption, .. } = task.transfer;
        let moves_data = task.transfer.selector.is_some() || task.envelope.is_some();
        if interruption.is_some() {
            return;
        } else if is_close {
            self.tell_of_abort(peer);
            self.end_peer(peer, reason);
        } else if !has_begun || !moves_data {
            self.dequeue(slot);
            self.transfer(slot).status = Err(reason);
            self.conclude(slot);
        } else if insists || awaits_answer {
            self.transfer(slot).interruption = Some(reason);
            self.start_grace(slot);
            self.resume(slot);
        }
        self.serve(peer);
    }

    fn start_grace(&mut self, slot: Slot) {
        self.state.set_deadline(slot, self.iface.now() + self.state.config.cancel_timeout);
    }

    /// Takes a request out of the ordered queue, if it is there, and passes its fence on.
    fn dequeue(&mut self, slot: Slot) {
        let Transfer { peer, is_queued: true, is_fenced, .. } = *self.transfer(slot) else {
            return;
        };
        let (peer, tasks) = (&mut self.state.peers[peer.0.slot()], &mut self.state.tasks);
        let line = peer.line(Line::Ordered);
        let next = line.iter(tasks).skip_while(|&queued| queued != slot).nth(1);
        line.remove_first(tasks, |queued, _| queued == slot);
        match next {
            Some(next) => tasks[next].transfer.is_fenced |= is_fenced,
            None => peer.is_fence_due |= is_fenced,
        }
    }

    /// A running request's deadline has passed: the program's, or the end of its grace.
    pub fn expire(&mut self, slot: Slot) {
        let Transfer { peer, interruption: Some(_), .. } = *self.transfer(slot) else {
            return self.interrupt(slot, Error::TimedOut, true);
        };
        self.cut_off(peer, Error::ConnectionLost(Fault::Unanswered));
    }

    /// Ends a request at once, because the call that lent it its data is unwinding.
    pub fn sever(&mut self, slot: Slot) {
        let peer = self.transfer(slot).peer;
        self.cut_off(peer, Error::Canceled);
        if self.state.tasks[slot].phase == Phase::Running {
            // Lent data is registered for its request alone, and undoing that stops the device.
            self.conclude(slot);
        }
    }

    /// Ends a peer, and stops its endpoint even if the peer had closed.
    pub(super) fn cut_off(&mut self, peer: Peer, error: Error) {
        if let Some(endpoint) = self.state.peer(peer).ok().and_then(|peer| peer.endpoint) {
            let _ = self.iface.cancel(endpoint);
        }
        self.end_peer(peer, error);
    }

    /// Saves the peer from waiting for keepalive, if the word can go now and is not overtaken by
    /// the end of the endpoint.
    pub fn tell_of_abort(&mut self, peer: Peer) {
        if let PeerState { endpoint: Some(endpoint), has_ended: false, .. } = *self.peer(peer) {
            let _ = self.send_header(endpoint, wire::ABORT, &[]);
        }
    }

    pub fn start_close(&mut self, slot: Slot, peer: Peer) {
        let state = self.peer(peer);
        state.refuse_with(Error::Closed);
        let transfer = Transfer { is_close: true, ..Transfer::new(peer, state.iface, CLOSE) };
        self.submit(slot, transfer);
    }

    pub(super) fn quiesce(&mut self, slot: Slot) -> Step {
        let peer = self.transfer(slot).peer;
        if self.peer(peer).tasks > 1 { Step::Hold } else { Step::Next }
    }

    pub(super) fn farewell(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        self.send_header(to, wire::FAREWELL, &[])?;
        let transfer = self.transfer(slot);
        (transfer.has_begun, transfer.interruption) = (true, Some(Error::Closed));
        let peer = transfer.peer;
        self.peer(peer).is_parting = true;
        self.start_grace(slot);
        Ok(Step::Next)
    }

    /// The iface has failed an operation to `peer`. If the endpoint is lost, the peer ends only once
    /// that has drained: what had arrived may be whole messages, and the farewell that explains it.
    #[cold]
    pub(super) fn on_failure(&mut self, peer: Peer, error: Error) {
        let Some(state) = self.state.peers.get_mut(peer.0) else { return };
        if state.endpoint.is_some_and(|endpoint| self.iface.status(endpoint).is_ok()) {
            self.end_peer(peer, error);
        } else if state.status.is_ok() {
            state.refuse_with(error);
        }
    }

    /// Ends a peer and its requests with `error`, unless it has ended already. The messages that
    /// it has sent in full stay.
    #[cold]
    pub fn end_peer(&mut self, peer: Peer, error: Error) {
        let Some(state) = self.state.peers.get_mut(peer.0).filter(|state| !state.has_ended) else {
            return;
        };
        state.refuse_with(error);
        (state.has_ended, state.is_pending, state.assembly) = (true, false, None);
        (state.lines, state.replies) = Default::default();
        if let Some(endpoint) = state.endpoint {
            // Both fail only for a handle that is stale, and this one is not.
            let _ = self.iface.pending_purge(endpoint, drop);
            // A peer that has closed is still waiting for our device's acknowledgement.
            if error != Error::Closed {
                let _ = self.iface.cancel(endpoint);
            }
        }
        self.state.ended.push_back(&mut self.state.peers, peer.0.slot());
        self.state.has_lost_peer = true;
        self.for_each_entry(peer, |engine, slot| engine.end_entry(slot, error));
        let end_tasks = |engine: &mut Self| {
            for slot in engine.state.tasks.slots() {
                engine.end_task(slot, peer, error);
            }
        };
        guarded(self, end_tasks, end_tasks);
    }

    fn for_each_entry(&mut self, peer: Peer, mut action: impl FnMut(&mut Self, Slot)) {
        let mut left = self.peer(peer).entries;
        for slot in self.state.store.entries.slots() {
            let entries = &self.state.store.entries;
            if left == 0 {
                return;
            } else if entries.token(slot).is_some() && entries[slot].envelope.source == peer {
                left -= 1;
                action(self, slot);
            }
        }
    }

    fn end_entry(&mut self, slot: Slot, error: Error) {
        let entry = &mut self.state.store.entries[slot];
        entry.wants_answer = false;
        let is_announced = matches!(entry.body, Body::Announced { .. });
        if entry.place == Place::Replying {
            self.remove_entry(slot);
        } else if is_announced || (entry.body.stored() < entry.envelope.len && !entry.is_held()) {
            self.state.store.replace_body(slot, Body::Lost(error));
        }
    }

    fn end_task(&mut self, slot: Slot, peer: Peer, error: Error) {
        let task = &mut self.state.tasks[slot];
        let transfer = &mut task.transfer;
        match task.phase {
            Phase::Posted if task.filter.source == Some(peer) => self.state.unpost(slot, error),
            Phase::Running if transfer.peer == peer => {
                transfer.interruption.get_or_insert(error);
                if transfer.needs_peer() {
                    transfer.fail(error);
                }
                // Only the device's hold on its data keeps it now.
                let waits = transfer.has_lent_views || !transfer.is_close;
                (transfer.plan, transfer.is_queued) =
                    (if waits { &[Stage::AwaitLocal][..] } else { &[] }, false);
                self.resume(slot);
                // The endpoint of a peer that has closed goes on, and that peer may take no more.
                if error == Error::Closed && self.state.tasks[slot].phase == Phase::Running {
                    let earlier = self.state.tasks[slot].deadline;
                    self.start_grace(slot);
                    let deadline = &mut self.state.tasks[slot].deadline;
                    *deadline = Instant::earliest(*deadline, earlier);
                }
            }
            _ => {}
        }
    }

    /// Ends a connected peer if need be, and frees all that it has: its endpoint, its messages and
    /// its handle.
    pub fn remove_peer(&mut self, peer: Peer) {
        self.end_peer(peer, Error::Canceled);
        // Ending it may have ended its close, which has removed it.
        let Ok(&PeerState { endpoint, iface, .. }) = self.state.peer(peer) else { return };
        self.for_each_entry(peer, |engine, slot| engine.dismiss(slot, false));
        if let Some(endpoint) = endpoint {
            self.state.list(iface, endpoint, None);
            // A turn that was running when the peer ended may have stayed in the queue.
            let _ = self.iface.pending_purge(endpoint, drop);
            let _ = self.iface.destroy_endpoint(endpoint);
        }
        self.state.ended.remove_first(&mut self.state.peers, |slot, _| slot == peer.0.slot());
        self.state.peers.remove(peer.0.slot());
    }
}
