//! Posting, and completing what has been acknowledged.

use rclink::Fault;
use rclink::device::{PostError, QpSlot, SendCompletion, WorkFlags, WrId};

use super::Tcp;
use crate::frame::Header;
use crate::qp::{Qp, State};

/// A message for which a QP has room: the first half of [`DeviceOps::try_send`].
///
/// [`DeviceOps::try_send`]: rclink::device::DeviceOps::try_send
#[derive(Debug)]
#[must_use]
pub struct AdmittedSend<'a> {
    device: &'a mut Tcp,
    slot: QpSlot,
    len: usize,
}

impl AdmittedSend<'_> {
    /// Sends `header`, and then the bytes that `fill` writes.
    pub fn finish(self, header: u8, fill: impl FnOnce(&mut [u8])) {
        self.device.qps[self.slot.index()].output.push_message(1 + self.len, |message| {
            message[0] = header;
            fill(&mut message[1..]);
        });
        self.device.submit(self.slot);
    }
}

impl Tcp {
    /// Admits a message of `len` bytes after its header, if it can be sent at once.
    pub fn admit_send(&mut self, slot: QpSlot, len: usize) -> Option<AdmittedSend<'_>> {
        let has_room = len < self.segment && self.admit(slot).is_ok();
        has_room.then_some(AdmittedSend { device: self, slot, len })
    }

    /// A QP that can take a post now.
    ///
    /// One whose connection has broken is full and not failed, until its last messages have been read.
    pub(super) fn admit(&mut self, slot: QpSlot) -> Result<&mut Qp, PostError> {
        let qp = self.qps.get_mut(slot.index()).ok_or(PostError::Failed(Fault::LocalOperation))?;
        match qp.state {
            State::Connected if qp.has_room() => Ok(qp),
            State::Connected => {
                qp.was_full = true;
                Err(PostError::Full)
            }
            State::Stopped => Err(PostError::Failed(Fault::Flushed)),
            _ => Err(PostError::Failed(Fault::LocalOperation)),
        }
    }

    /// Ends a work request whose frame has been added.
    pub(super) fn signal_if_asked(&mut self, slot: QpSlot, id: WrId, flags: WorkFlags) {
        if flags.contains(WorkFlags::SIGNALED) {
            self.qps[slot.index()].signal(id);
        }
    }

    /// Writes what has been added to a QP, unless it can wait for the doorbell.
    pub(super) fn submit(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        if !self.holds_doorbell || qp.output.is_batch_full() {
            self.write(slot);
        } else if !std::mem::replace(&mut qp.listings.batched, true) {
            self.batched.push(slot);
        }
    }

    pub(super) fn write_batches(&mut self) {
        self.holds_doorbell = false;
        while let Some(slot) = self.batched.pop() {
            self.qps[slot.index()].listings.batched = false;
            self.write(slot);
        }
    }

    pub(super) fn write(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        if let (State::Connected, Some(socket)) = (qp.state, &qp.socket) {
            if !qp.output.is_empty() {
                qp.output.write(socket);
            }
            self.note_write(slot);
        }
    }

    /// Sees to it that whatever a QP now waits for is watched.
    pub(super) fn note_write(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        let (poll, writes) = qp.writes;
        qp.writes = (self.polls, if poll == self.polls { writes.saturating_add(1) } else { 1 });
        self.watch.update(slot, qp);
        if qp.is_waiting() && !std::mem::replace(&mut qp.listings.awaiting, true) {
            self.awaiting.push_back(slot);
            self.watch.begin_wait();
        }
        self.note_room(slot);
    }

    /// Tells a sleeper if a QP that was full has room.
    pub(super) fn note_room(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        if qp.was_full && qp.has_room() {
            qp.was_full = false;
            self.watch.announce_room();
        }
    }

    /// Answers a ping. A QP that is full need not, since TCP acknowledges by itself in time.
    pub(super) fn pong(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        if qp.has_room() {
            qp.output.push(Header::Pong);
            self.write(slot);
        }
    }

    /// Looks at one waiting QP for each call, so that a poll takes no longer with many.
    pub(super) fn next_completion(&mut self) -> Option<SendCompletion> {
        self.write_batches();
        if self.completions.is_empty() && !self.awaiting.is_empty() {
            self.look_if_unpolled();
            self.check_next_waiting(|_| {});
        }
        self.completions.pop_front()
    }

    /// Completes what it can of the first waiting QP. If that still waits, it is shown to `inspect`,
    /// and goes to the back.
    pub(super) fn check_next_waiting(&mut self, inspect: impl FnOnce(&mut Qp)) {
        let Some(slot) = self.awaiting.pop_front() else { return };
        let qp = &mut self.qps[slot.index()];
        qp.complete(&mut self.completions);
        qp.listings.awaiting = qp.is_waiting();
        if qp.listings.awaiting {
            inspect(qp);
            self.awaiting.push_back(slot);
        } else {
            qp.end_wait();
        }
    }
}
