//! Taking back a message that has not been received.
//!
//! ```text
//! sender                            receiver
//!   | CANCEL (stopped)   -------------> |    forgets the message, and posts its receive again
//!
//!   | CANCEL (requested) -------------> |    if the receiver can complete the message by itself
//!   | <------------------ ATS (refused) |    unless it has been matched, and so goes on
//! ```
//!
//! A receiver cannot finish a message while it still needs something of the sender. So such a send
//! ends at once, however busy the receiver is, and its CANCEL follows when it can.

use super::Op;
use super::rndv::RndvReceive;
use crate::Error;
use crate::features::HAS_RNDV;
use crate::ops::{AmId, IfaceOps};
use crate::worker::label::Peer;
use crate::worker::matching::{Body, Fate, Place};
use crate::worker::peer::SendQueue;
use crate::worker::request::Active;
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::{MessageId, RequestId};
use crate::worker::wire::{VIOLATION, WireId, headers};

pub const CANCEL: AmId = AmId::of::<25>();

headers! {
    Cancel = 9 {
        sender: WireId,
        /// A [`Reason`].
        reason: u8,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The send has been stopped, and the rest of its payload will never come.
    Stopped,
    /// The send will stop if the receiver refuses the message.
    Requested,
    /// The send has ended well, after all its DATA, and cannot send that again.
    Finished,
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(super) fn send_cancel(&mut self, id: RequestId, reason: Reason) -> Result<(), Error> {
        let sender = WireId::new(self.state.requests.handle(id));
        self.send_header(CANCEL, &Cancel { sender, reason: reason as u8 })
    }

    pub(super) fn step_cancel(&mut self, id: RequestId, reason: Reason) -> Result<Step, Error> {
        self.send_cancel(id, reason)?;
        self.state.end(id, Ok(()));
        Ok(Step::Advanced)
    }
}

impl State {
    /// Ends a send that the receiver knows of with `status`, and tells the receiver.
    pub(super) fn cancel_send(&mut self, id: RequestId, reason: Reason, status: Result<(), Error>) {
        self.enqueue(id, SendQueue::Control, Op::Cancel(reason));
        self.release_data(id, status);
    }

    /// The same for a send whose writes on side lanes the CANCEL must not overtake, since the
    /// receiver then takes their keys back.
    pub(super) fn cancel_after_writes(&mut self, id: RequestId, reason: Error) {
        self.park(id, Op::Cancel(Reason::Stopped));
        self.release_data(id, Err(reason));
    }

    pub(super) fn on_cancel_completion(&mut self, id: RequestId, reason: Reason) {
        let active = self.active(id);
        if active.queue.is_none() && active.device.completions == 0 {
            self.enqueue(id, SendQueue::Control, Op::Cancel(reason));
        }
        self.settle(id);
    }

    pub(super) fn on_cancel(&mut self, source: Peer, cancel: Cancel) -> Result<(), Error> {
        let reasons = [Reason::Stopped, Reason::Requested, Reason::Finished];
        let reason = *reasons.get(usize::from(cancel.reason)).ok_or(VIOLATION)?;
        let from = &mut self.peers[source.0.id].messages;
        // The message may have been received, or discarded, while this was on its way.
        let Some(id) = self.unexpected.find_sent_by(from, cancel.sender) else { return Ok(()) };
        let message = &self.unexpected.messages[id];
        let is_unmatched = matches!(message.place, Place::Unexpected | Place::Active);
        match (reason, message.body) {
            (Reason::Requested | Reason::Finished, _) if !HAS_RNDV => return Err(VIOLATION),
            (Reason::Requested, Body::Remote(_)) if is_unmatched => self.refuse(id),
            (Reason::Requested, _) => {
                self.unexpected.messages[id].if_put_back = message.if_put_back.max(Fate::Refused)
            }
            (Reason::Finished, Body::Remote(_))
                if message.envelope.len == 0 && message.receive.is_none() =>
            {
                self.unexpected.set_body(id, Body::Inline([0; _]));
            }
            (Reason::Finished, _) => self.lose(id, Error::Canceled),
            (Reason::Stopped, _) if is_unmatched && message.is_coming() => self.free_message(id),
            (Reason::Stopped, _) => self.withdraw(id),
        }
        Ok(())
    }

    /// Whether a receive that has matched could still take another message.
    pub(super) fn is_unspoiled(&mut self, id: RequestId) -> bool {
        let &mut Active { op, device, status, .. } = self.active(id);
        let has_bytes =
            matches!(op, Op::RndvReceive(_, RndvReceive::Streaming { received: 1.., .. }));
        status.is_ok()
            && !(device.has_views && device.completions > 0)
            && !(has_bytes && self.requests[id].data.is_datatype())
    }

    /// Takes a message away from whoever has it. A plain receive waits for another, unless the
    /// device or its datatype has begun on this one.
    pub(super) fn withdraw(&mut self, message: MessageId) {
        let record = &self.unexpected.messages[message];
        if let (Place::Matched, Some(id)) = (record.place, record.receive)
            && let Some(binding) = self.binding_of(id)
            && self.is_unspoiled(id)
        {
            self.free_message(message);
            self.start_again(id, binding);
        } else {
            self.lose(message, Error::Withdrawn);
        }
    }
}
