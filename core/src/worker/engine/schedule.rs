//! Moving requests from stage to stage, and serving a peer's queues.

use zerocopy::{IntoBytes, transmute};

use super::{Engine, Step};
use crate::Error;
use crate::collections::Slot;
use crate::ops::{Endpoint, IfaceOps, Resume};
use crate::proto::{Restrictions, Selector, Stage};
use crate::worker::matching::Body;
use crate::worker::peer::Line;
use crate::worker::request::{Phase, Transfer};
use crate::worker::{Peer, wire};

/// Steps in one turn of a peer, after which the iface's other endpoints have theirs.
const TURN: usize = 16;

impl<I: IfaceOps> Engine<'_, I> {
    /// Starts one of the program's operations, behind its earlier ones.
    #[inline]
    pub fn submit(&mut self, slot: Slot, mut transfer: Transfer) {
        let peer = transfer.peer;
        self.peer(peer).fast_limit = 0;
        transfer.is_fenced = core::mem::take(&mut self.peer(peer).is_fence_due);
        *self.transfer(slot) = transfer;
        self.run(slot);
        self.serve(peer);
    }

    /// As [`submit`](Self::submit), by the protocol that suits `transfer.len` bytes.
    #[inline]
    pub fn submit_sized(&mut self, slot: Slot, selector: Selector, transfer: Transfer) {
        match self.choose(transfer.peer, selector, transfer.len) {
            Ok((choice, _)) => {
                let (plan, fragment) = (choice.stages, choice.fragment as usize);
                self.submit(
                    slot,
                    Transfer { plan, fragment, selector: Some(selector), ..transfer },
                );
            }
            Err(error) => self.state.complete(slot, Err(error)),
        }
    }

    /// Chooses again, for a request that has sent nothing yet.
    pub(super) fn restrict(
        &mut self,
        slot: Slot,
        restriction: Restrictions,
    ) -> Result<Step, Error> {
        let Transfer { peer, len, selector, .. } = *self.transfer(slot);
        let mut selector = selector.ok_or(crate::Invalid::NoProtocol)?;
        selector.restrictions |= restriction;
        let (choice, _) = self.choose(peer, selector, len)?;
        let transfer = self.transfer(slot);
        transfer.selector = Some(selector);
        (transfer.plan, transfer.fragment) = (choice.stages, choice.fragment as usize);
        Ok(Step::Again)
    }

    /// Makes a request whose transfer is set up one of its peer's. The caller serves the peer.
    #[inline]
    pub(super) fn run(&mut self, slot: Slot) {
        let task = &mut self.state.tasks[slot];
        task.phase = Phase::Running;
        self.state.peers[task.transfer.peer.0.slot()].tasks += 1;
        self.resume(slot);
    }

    /// Passes the waits that are over, and queues or ends the request. The caller serves the peer.
    pub(super) fn resume(&mut self, slot: Slot) {
        let transfer = &mut self.state.tasks[slot].transfer;
        while !transfer.is_queued {
            let Some(stage) = transfer.stage() else { return self.conclude(slot) };
            if let Some(line) = Line::of(stage) {
                transfer.is_queued = true;
                let peer = &mut self.state.peers[transfer.peer.0.slot()];
                return peer.line(line).push_back(&mut self.state.tasks, slot);
            }
            match stage {
                Stage::AwaitLocal if transfer.in_flight == 0 => transfer.advance(),
                Stage::AwaitData if transfer.remaining() == 0 => transfer.advance(),
                Stage::AwaitShare if !transfer.awaits_share => transfer.advance(),
                Stage::AwaitAnswer if !transfer.awaits_answer => transfer.advance(),
                Stage::AwaitAnswer
                    if transfer.interruption.is_some() && !transfer.has_withdrawn =>
                {
                    transfer.has_withdrawn = true;
                    transfer.plan = &[Stage::Withdraw, Stage::AwaitAnswer];
                }
                _ => return,
            }
        }
    }

    /// Sends what can be sent to a peer now, and leaves the rest to the pending queue.
    #[inline]
    pub fn serve(&mut self, peer: Peer) {
        if let Ok(state) = self.state.peer(peer)
            && let Some(endpoint) = state.endpoint
            && !state.is_pending
            && (!state.has_nothing_queued() || state.account.is_due(self.state.batch))
        {
            self.serve_queues(peer, endpoint);
        }
    }

    #[inline(never)]
    fn serve_queues(&mut self, peer: Peer, endpoint: Endpoint) {
        if self.take_turn(peer, endpoint) != Resume::Done {
            // An endpoint's first pending request always fits.
            match self.iface.pending_add(endpoint, 0) {
                Ok(_) => self.peer(peer).is_pending = true,
                Err(error) => self.on_failure(peer, error),
            }
        }
    }

    pub(super) fn take_turn(&mut self, peer: Peer, endpoint: Endpoint) -> Resume {
        for _ in 0..TURN {
            match self.step(peer, endpoint) {
                Ok(true) => {}
                Ok(false) => return Resume::Done,
                Err(Error::TryAgain(_)) => return Resume::Blocked,
                Err(error) => {
                    self.on_failure(peer, error);
                    return Resume::Done;
                }
            }
        }
        Resume::More
    }

    /// Does the most urgent thing that a peer has waiting. Returns whether there was one.
    #[inline]
    fn step(&mut self, peer: Peer, to: Endpoint) -> Result<bool, Error> {
        let batch = self.state.batch;
        let Some(state) = self.state.peers.get_mut(peer.0).filter(|state| !state.has_ended) else {
            return Ok(false);
        };
        // After the farewell only the close goes on. A message could wait ahead of it for a grant,
        // which the peer will not stay to send.
        let may_speak = !state.is_parting;
        if state.account.is_due(batch) && may_speak {
            let owed = state.account.owed;
            let credit = wire::Credit { messages: owed.messages.into(), cells: owed.cells.into() };
            self.iface.am_short(to, wire::CREDIT, u64::from_le_bytes(transmute!(credit)), &[])?;
            state.account.repaid();
        }
        if state.has_nothing_queued() {
            return Ok(false);
        }
        if may_speak && let Some(reply) = state.replies.front() {
            return self.send_reply(peer, to, reply).map(|()| true);
        }
        let (first, second) = match state.is_bulks_turn {
            true => (Line::Bulk, Line::Ordered),
            false => (Line::Ordered, Line::Bulk),
        };
        for line in [Line::Control, first, second] {
            if let Some(slot) = self.peer(peer).line(line).front()
                && (may_speak || line == Line::Ordered)
                && self.step_task(peer, to, line, slot)?
            {
                return Ok(true);
            }
        }
        self.apply_due_fence(peer, to).map(|()| false)
    }

    /// Passes a fence on to the iface, if nothing that it must wait for is left.
    pub fn apply_due_fence(&mut self, peer: Peer, to: Endpoint) -> Result<(), Error> {
        let state = self.peer(peer);
        if state.is_fence_due && state.line(Line::Ordered).is_empty() && state.atomics_sent == 0 {
            state.is_fence_due = false;
            self.iface.fence(to)?;
        }
        Ok(())
    }

    fn send_reply(&mut self, peer: Peer, to: Endpoint, reply: Slot) -> Result<(), Error> {
        let entry = &self.state.store.entries[reply];
        let (id, is_refusal, value) = match entry.body {
            Body::AtomicReply(old) => (wire::ATOMIC_REPLY, old.is_none(), old.unwrap_or(0)),
            body => (wire::ANSWER, matches!(body, Body::Answer { is_refusal: true }), 0),
        };
        let answer = wire::Answer {
            request: entry.sender,
            is_refusal: is_refusal.into(),
            value: value.into(),
        };
        self.send_header(to, id, answer.as_bytes())?;
        self.state.peers[peer.0.slot()].replies.pop_front(&mut self.state.store.entries);
        self.remove_entry(reply);
        Ok(())
    }

    /// Runs the first request of a queue for one step. Returns whether it got anywhere.
    fn step_task(
        &mut self,
        peer: Peer,
        to: Endpoint,
        line: Line,
        slot: Slot,
    ) -> Result<bool, Error> {
        let is_here =
            |transfer: &Transfer| transfer.stage().filter(|&stage| Line::of(stage) == Some(line));
        // An arrival may have changed its plan while it was queued.
        if let Some(stage) = is_here(self.transfer(slot)) {
            if self.transfer(slot).is_fenced {
                // The iface's fence knows nothing of atomics that the peer's CPU performs.
                if self.peer(peer).atomics_sent > 0 {
                    return Ok(false);
                }
                self.iface.fence(to)?;
                self.transfer(slot).is_fenced = false;
            }
            match self.perform(slot, to, stage)? {
                Step::Next => self.transfer(slot).advance(),
                Step::Again => {}
                Step::Hold => return Ok(false),
            }
            self.peer(peer).is_bulks_turn = line == Line::Ordered;
        }
        if is_here(self.transfer(slot)).is_none() {
            self.state.peers[peer.0.slot()].line(line).pop_front(&mut self.state.tasks);
            self.transfer(slot).is_queued = false;
            self.resume(slot);
        }
        Ok(true)
    }

    #[inline]
    fn perform(&mut self, slot: Slot, to: Endpoint, stage: Stage) -> Result<Step, Error> {
        match stage {
            Stage::Register if self.register_data(slot) => Ok(Step::Next),
            Stage::Register => self.restrict(slot, Restrictions::NO_REGISTERING),
            Stage::Expose => Ok(self.expose_for_get(slot)),
            Stage::EagerCopy => self.send_eager(slot, to, false),
            Stage::EagerZeroCopy => self.send_eager(slot, to, true),
            Stage::Announce { offers_put } => self.announce(slot, to, offers_put),
            Stage::Stream => self.stream(slot, to),
            Stage::Delivered => self.send_delivered(slot, to),
            Stage::Withdraw => self.withdraw(slot, to),
            Stage::Invite => self.invite(slot, to),
            Stage::Acknowledge => self.acknowledge(slot, to),
            Stage::PutCopy => self.put_copy(slot, to),
            Stage::PutZeroCopy | Stage::Deliver => self.move_in_place(slot, to, I::put_zcopy),
            Stage::GetCopy => self.get_copy(slot, to),
            Stage::GetZeroCopy | Stage::Fetch => self.move_in_place(slot, to, I::get_zcopy),
            Stage::Flush => self.flush(slot, to),
            Stage::DeviceAtomic => self.device_atomic(slot, to),
            Stage::EmulatedAtomic => self.emulated_atomic(slot, to),
            Stage::SoftwareAtomic => self.software_atomic(slot, to),
            Stage::Quiesce => Ok(self.quiesce(slot)),
            Stage::Farewell => self.farewell(slot, to),
            Stage::AwaitLocal | Stage::AwaitAnswer | Stage::AwaitData | Stage::AwaitShare => {
                Ok(Step::Hold)
            }
        }
    }
}
