//! The sender's side of a message.

use zerocopy::IntoBytes;

use super::{Engine, Step, VIOLATION};
use crate::collections::Slot;
use crate::ops::{AmId, Endpoint, IfaceOps, Operations};
use crate::proto::{Operation, Restrictions, Stage, rma_fragment};
use crate::unwind::guarded;
use crate::worker::credits::Room;
use crate::worker::label::Class;
use crate::worker::request::Transfer;
use crate::worker::{Label, Peer, wire};
use crate::{Access, Error};

impl Label {
    /// The id of this label's message when that is in one piece.
    #[inline(always)]
    pub(in crate::worker) const fn lone_id(self) -> AmId {
        match self.class {
            Class::Tagged => wire::ONLY,
            Class::Synchronous => wire::SYNC_ONLY,
            Class::Active => wire::ACTIVE_ONLY,
        }
    }
}

impl<I: IfaceOps> Engine<'_, I> {
    /// Starts a send whose data is in place.
    pub fn start_send(&mut self, slot: Slot, to: Peer, label: Label, may_pipeline: bool) {
        let awaits_answer = label.class == Class::Synchronous;
        let operation = if awaits_answer { Operation::SynchronousSend } else { Operation::Send };
        let (iface, is_streaming) = (self.peer(to).iface, self.peer(to).tasks > 0);
        let selector = self.selector(slot, operation, may_pipeline && is_streaming);
        let len = self.state.tasks[slot].data.len();
        let transfer = Transfer { label, len, awaits_answer, ..Transfer::new(to, iface, &[]) };
        self.submit_sized(slot, selector, transfer);
    }

    fn first_header(&mut self, slot: Slot) -> wire::First {
        let Transfer { label, len, .. } = *self.transfer(slot);
        let (tag, len, sender) = (label.tag.0.into(), (len as u64).into(), self.id_of(slot));
        wire::First { tag, len, sender, class: label.class as u8 }
    }

    /// Sends the next piece of a message that goes unasked.
    pub(super) fn send_eager(
        &mut self,
        slot: Slot,
        to: Endpoint,
        zero_copy: bool,
    ) -> Result<Step, Error> {
        let Transfer { peer, label, len, offset, fragment, has_begun, .. } = *self.transfer(slot);
        let cost = if has_begun { Room::default() } else { Room::of(len) };
        let credit = self.peer(peer).credit;
        if credit.messages < cost.messages {
            return Ok(Step::Hold);
        } else if credit.cells < cost.cells {
            return self.restrict(slot, Restrictions::NO_EAGER);
        }

        let first = self.first_header(slot);
        let only = wire::SyncOnly { tag: first.tag, sender: first.sender };
        let lone =
            if label.class == Class::Synchronous { only.as_bytes() } else { only.tag.as_bytes() };
        let later = wire::Fragment { id: first.sender, offset: (offset as u64).into() };
        let gather = if zero_copy { self.iface.capabilities().max_am_gather } else { usize::MAX };
        let is_lone = len <= fragment && self.state.tasks[slot].data.buffers().len() <= gather;
        let (id, header) = match has_begun {
            false if is_lone => (label.lone_id(), lone),
            false => (wire::FIRST, first.as_bytes()),
            true => (wire::MIDDLE, later.as_bytes()),
        };
        let id = |sent| if has_begun && offset + sent == len { wire::LAST } else { id };
        // The protocol's fragment is what a segment holds besides the header of a lone message.
        let most = (len - offset).min(fragment + lone.len() - header.len());

        let sent = if zero_copy {
            self.lend_views(slot, most, gather, |iface, views, sent| {
                Ok(iface.am_zcopy(to, id(sent), header, views)?)
            })?
        } else {
            self.send_piece(slot, to, id(most), header, most)?
        };
        self.peer(peer).credit -= cost;
        Ok(self.transfer(slot).moved(sent))
    }

    /// Sends `header` and a copy of the request's next `len` bytes.
    #[inline]
    fn send_piece(
        &mut self,
        slot: Slot,
        to: Endpoint,
        id: AmId,
        header: &[u8],
        len: usize,
    ) -> Result<usize, Error> {
        let send = |engine: &mut Self| {
            let task = &mut engine.state.tasks[slot];
            engine.iface.am_bcopy(to, id, header.len() + len, |bytes| {
                if let Some((head, body)) = bytes.split_at_mut_checked(header.len()) {
                    head.copy_from_slice(header);
                    task.data.read(task.transfer.offset, body);
                }
            })
        };
        // A message whose datatype has unwound can be neither finished nor taken back.
        let give_up = |engine: &mut Self| {
            let peer = engine.transfer(slot).peer;
            engine.state.note_unwinding();
            engine.cut_off(peer, Error::Canceled);
        };
        guarded(self, send, give_up).map(|_| len)
    }

    /// If the data cannot be exposed, the announcement has no window and the receiver asks for it.
    pub(super) fn expose_for_get(&mut self, slot: Slot) -> Step {
        let peer = self.transfer(slot).peer;
        if self.peer(peer).credit.messages == 0 {
            return Step::Hold;
        }
        let len = self.transfer(slot).len;
        self.transfer(slot).exposure = self.expose_data(slot, len, Access::READ);
        Step::Next
    }

    pub(super) fn announce(
        &mut self,
        slot: Slot,
        to: Endpoint,
        offers_put: bool,
    ) -> Result<Step, Error> {
        let Transfer { peer, exposure, .. } = *self.transfer(slot);
        if self.peer(peer).credit.messages == 0 {
            return Ok(Step::Hold);
        }
        let (message, window) = (self.first_header(slot), wire::Window::of(exposure));
        let announcement = wire::Announce { message, offers_put: offers_put.into(), window };
        self.send_header(to, wire::ANNOUNCE, announcement.as_bytes())?;
        self.peer(peer).credit -= Room::of(0);
        let transfer = self.transfer(slot);
        (transfer.has_begun, transfer.is_announced, transfer.awaits_answer) = (true, true, true);
        Ok(Step::Next)
    }

    /// The receiver has matched an announced message, and asks for its data.
    pub(super) fn on_invite(&mut self, peer: Peer, invite: &wire::Invite) -> Result<(), Error> {
        let slot = self.running(peer, invite.sender).ok_or(VIOLATION)?;
        let Transfer { is_announced, awaits_answer, len, .. } = *self.transfer(slot);
        let wanted =
            usize::try_from(invite.len.get()).ok().filter(|wanted| (1..=len).contains(wanted));
        let wanted = wanted.filter(|_| is_announced && awaits_answer).ok_or(VIOLATION)?;

        let can = self.iface.capabilities();
        let (can_put, put_limit) = (can.operations.contains(Operations::PUT), can.max_put_zcopy);
        let key = invite
            .window
            .key(wanted, Access::WRITE)
            .filter(|_| can_put && self.register_data(slot));
        let segment = self.peer(peer).segment;
        let transfer = self.transfer(slot);
        // A receiver that has a window onto the data, and offers one of its own, gets the rest.
        transfer.awaits_answer = key.is_some() && transfer.exposure.is_some();
        (transfer.is_announced, transfer.remote, transfer.len, transfer.key) =
            (false, invite.receiver, wanted, key);
        (transfer.plan, transfer.fragment) = match key {
            Some(_) => (
                &[Stage::Deliver, Stage::Delivered, Stage::AwaitLocal, Stage::AwaitAnswer][..],
                rma_fragment(put_limit),
            ),
            None => (&[Stage::Stream][..], segment - size_of::<wire::Fragment>()),
        };
        self.resume(slot);
        Ok(())
    }

    pub(super) fn stream(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let transfer = self.transfer(slot);
        let header =
            wire::Fragment { id: transfer.remote, offset: (transfer.offset as u64).into() };
        let len = transfer.next_len();
        self.send_piece(slot, to, wire::DATA, header.as_bytes(), len)?;
        Ok(self.transfer(slot).moved(len))
    }

    /// A message arrives after the puts before it are in place, so this needs no fence.
    pub(super) fn send_delivered(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let receiver = self.transfer(slot).remote;
        self.send_header(to, wire::DELIVERED, receiver.as_bytes()).map(|()| Step::Next)
    }

    pub(super) fn withdraw(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        if self.transfer(slot).awaits_answer {
            let wire::First { tag, sender, .. } = self.first_header(slot);
            self.send_header(to, wire::WITHDRAW, wire::Withdraw { tag, sender }.as_bytes())?;
        }
        Ok(Step::Next)
    }

    /// The receiver has finished with a message, or has let it be withdrawn.
    pub(super) fn on_answer(&mut self, peer: Peer, answer: &wire::Answer) -> Result<(), Error> {
        let slot = self.running(peer, answer.request).ok_or(VIOLATION)?;
        let transfer = self.transfer(slot);
        if !(transfer.has_begun && transfer.awaits_answer && transfer.atomic.is_none()) {
            return Err(VIOLATION);
        }
        if answer.is_refusal != 0 {
            transfer.status = Err(transfer.interruption.ok_or(VIOLATION)?);
        }
        transfer.awaits_answer = false;
        self.resume(slot);
        Ok(())
    }
}
