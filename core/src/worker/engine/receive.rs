//! The receiver's side of a message.

use core::time::Duration;

use zerocopy::IntoBytes;

use super::{Engine, Step, VIOLATION};
use crate::collections::Slot;
use crate::ops::{Endpoint, IfaceOps, Internal, Operations};
use crate::proto::{Stage, rma_fragment};
use crate::unwind::guarded;
use crate::worker::credits::{INLINE_BYTES, Room};
use crate::worker::label::Class;
use crate::worker::matching::{Body, Entry, Place};
use crate::worker::peer::{Assembly, Destination};
use crate::worker::request::{Phase, Task, Transfer};
use crate::worker::state::State;
use crate::worker::{Envelope, Peer, Tag, wire};
use crate::{Access, Error, LogLevel};

const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// A split falls on a multiple of this, so that the two CPUs do not write the same cache line.
const SHARE_ALIGNMENT: usize = 64;

/// The start of a message, however it is sent.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub envelope: Envelope,
    pub class: Class,
    pub sender: wire::RequestId,
    /// Its body, if the data is still with the sender.
    pub announced: Option<Body>,
}

impl Opening {
    #[inline]
    pub fn lone(source: Peer, tag: Tag, len: usize, class: Class) -> Self {
        Self {
            envelope: Envelope { source, tag, len },
            class,
            sender: Default::default(),
            announced: None,
        }
    }

    pub fn parse(source: Peer, header: &wire::First) -> Result<Self, Error> {
        let classes = [Class::Tagged, Class::Synchronous, Class::Active];
        let class = *classes.get(usize::from(header.class)).ok_or(VIOLATION)?;
        // A length that this machine cannot hold is truncated like any other that is too long.
        let len = usize::try_from(header.len.get()).unwrap_or(usize::MAX);
        Ok(Self { sender: header.sender, ..Self::lone(source, Tag(header.tag.get()), len, class) })
    }
}

#[inline(always)]
const fn truncation(len: usize, room: usize) -> Result<(), Error> {
    if len <= room { Ok(()) } else { Err(Error::Truncated) }
}

impl State {
    /// Gives a tiny tagged message to the newest receive, if it is for that one and nothing else
    /// is left to do. Returns whether it did; otherwise nothing has changed.
    #[inline(always)]
    pub(super) fn receive_tiny(&mut self, source: Peer, tag: Tag, payload: &[u8]) -> bool {
        let (account, len) = (&mut self.peers[source.0.slot()].account, payload.len());
        if len <= INLINE_BYTES
            && account.can_pass_quietly(self.batch)
            && let Some(task) = self.posted.newest_for(&mut self.tasks, tag)
            && task.waker.is_none()
            && task.data.fill(payload)
        {
            self.posted.remove_newest();
            account.pass(Room::of(0));
            (task.envelope, task.phase) =
                (Some(Envelope { source, tag, len }), Phase::Done(Ok(())));
            return true;
        }
        false
    }
}

impl<I: IfaceOps> Engine<'_, I> {
    /// A tagged message in one piece.
    #[inline(always)]
    pub(super) fn on_lone_message(
        &mut self,
        source: Peer,
        tag: Tag,
        payload: &[u8],
    ) -> Result<(), Error> {
        let (state, len) = (&mut *self.state, payload.len());
        let (account, cost) = (&mut state.peers[source.0.slot()].account, Room::of(len));
        let found =
            account.unspent.holds(cost).then(|| state.posted.take(&state.tasks, tag, source));
        let Some(slot) = found.flatten() else {
            return self.on_opening(Opening::lone(source, tag, len, Class::Tagged), payload);
        };
        account.pass(cost);
        let Task { data, envelope, .. } = &mut state.tasks[slot];
        *envelope = Some(Envelope { source, tag, len });
        let fits = truncation(len, data.len());
        let write = |state: &mut State| state.tasks[slot].data.write(0, payload);
        let status = match data.fill(payload) {
            true => Ok(()),
            false => guarded(state, write, |state| state.end_unwound(slot)).and(fits),
        };
        state.complete(slot, status);
        Ok(())
    }

    /// Matches or stores a new message, of which `bytes` have come so far.
    pub(super) fn on_opening(&mut self, opening: Opening, bytes: &[u8]) -> Result<(), Error> {
        let Opening { envelope, class, sender, announced } = opening;
        let Envelope { source, tag, len } = envelope;
        let (is_whole, cost) = match announced {
            Some(_) => (false, Room::of(0)),
            None => (bytes.len() == len, Room::of(len)),
        };
        let peer = &mut self.state.peers[source.0.slot()];
        if peer.assembly.is_some() || bytes.len() > len || !peer.account.charge(cost) {
            return Err(VIOLATION);
        }
        peer.entries += 1;
        // What was sent before a failure is still delivered, in order, but nothing more will come.
        let ending = peer.status.err().filter(|_| peer.has_ended);
        let lost = ending.filter(|_| !is_whole).map(Body::Lost);
        let wants_answer = ending.is_none() && (class == Class::Synchronous || announced.is_some());

        let state = &mut *self.state;
        let receive = (class != Class::Active)
            .then(|| state.posted.take(&state.tasks, tag, source))
            .flatten();
        let place = match (receive, class) {
            (Some(_), _) => Place::Claimed,
            (None, Class::Active) => Place::Unannounced,
            (None, _) => Place::Indexed,
        };
        let body = lost.or(announced).unwrap_or(Body::empty(len));
        let (cells, is_reserved) = (cost.cells, false);
        let entry = Entry { envelope, body, place, sender, wants_answer, is_reserved, cells };
        let entry = state.store.insert(entry).ok_or(VIOLATION)?;
        let has_payload = lost.or(announced).is_none() && len > 0;
        if has_payload {
            let destination = Destination::Store(entry);
            self.peer(source).assembly = Some(Assembly { id: sender, offset: 0, len, destination });
        }
        match receive {
            Some(slot) => self.consume(entry, slot, None),
            None => self.warn_if_full(source),
        }
        if has_payload { self.on_fragment(source, sender, 0, bytes) } else { Ok(()) }
    }

    fn warn_if_full(&mut self, source: Peer) {
        let now = self.iface.recent_time(Internal);
        if self.peer(source).account.is_full() && now >= self.state.next_warning {
            self.state.next_warning = now + WARNING_INTERVAL;
            log!(
                LogLevel::Warn,
                "peer {} has filled its share of the store (unexpected_messages), and can send nothing more until one of those messages is received",
                source.index(),
            );
        }
    }

    /// More of the message that a peer is sending unasked.
    pub(super) fn on_fragment(
        &mut self,
        source: Peer,
        id: wire::RequestId,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let peer = self.peer(source);
        let follows = |assembly: &Assembly| {
            assembly.id == id
                && assembly.offset as u64 == offset
                && bytes.len() <= assembly.len - assembly.offset
        };
        let assembly = peer.assembly.filter(follows).ok_or(VIOLATION)?;
        let offset = assembly.offset + bytes.len();
        peer.assembly = (offset < assembly.len).then_some(Assembly { offset, ..assembly });
        match assembly.destination {
            Destination::Receive(slot) => self.store_piece(slot, bytes),
            Destination::Store(entry) => self.state.store.append(entry, bytes),
            Destination::Nowhere => {}
        }
        Ok(())
    }

    #[inline]
    fn store_piece(&mut self, slot: Slot, bytes: &[u8]) {
        let task = &mut self.state.tasks[slot];
        let offset = task.transfer.offset;
        task.transfer.offset += bytes.len();
        let written = guarded(
            self,
            |engine| engine.state.tasks[slot].data.write(offset, bytes),
            |engine| {
                engine.state.note_unwinding();
                engine.transfer(slot).status = Err(Error::Unpack);
                engine.resume(slot);
            },
        );
        let transfer = self.transfer(slot);
        transfer.status = written.and(transfer.status);
        self.resume(slot);
    }

    /// Gives a stored message to a receive. The entry goes, unless there is a `stand_in` for its
    /// body. The caller serves its sender.
    pub fn consume(&mut self, entry: Slot, slot: Slot, stand_in: Option<Body>) {
        let Entry { envelope, body, sender, wants_answer, .. } = self.state.store.entries[entry];
        let iface = self.peer(envelope.source).iface;
        let task = &mut self.state.tasks[slot];
        task.envelope = Some(envelope);
        let mut status = truncation(envelope.len, task.data.len());
        let wanted = envelope.len.min(task.data.len());
        let copy = |engine: &mut Self| {
            let State { store, tasks, .. } = &mut *engine.state;
            let data = &mut tasks[slot].data;
            store.read(body, |offset, bytes| status = data.write(offset, bytes).and(status));
        };
        guarded(self, copy, |engine| {
            engine.dismiss(entry, false);
            engine.state.end_unwound(slot);
        });
        self.state.store.release(body);
        self.redirect_assembly(entry, Destination::Receive(slot));
        if let Some(stand_in) = stand_in {
            let kept = &mut self.state.store.entries[entry];
            (kept.body, kept.wants_answer) = (stand_in, false);
        } else {
            self.state.store.claim(entry);
            self.remove_entry(entry);
        }

        let new = || Transfer {
            status,
            remote: sender,
            has_begun: true,
            ..Transfer::new(envelope.source, iface, &[])
        };
        match body {
            Body::Lost(error) => self.state.complete(slot, Err(error)),
            Body::Announced { offers_put, window } => {
                *self.transfer(slot) = Transfer { len: wanted, is_announced: true, ..new() };
                self.plan_rendezvous(slot, offers_put, window);
                self.run(slot);
            }
            _ if body.stored() == envelope.len && !wants_answer => {
                self.state.complete(slot, status)
            }
            _ => {
                let plan: &[_] = if wants_answer {
                    &[Stage::AwaitData, Stage::Acknowledge]
                } else {
                    &[Stage::AwaitData]
                };
                *self.transfer(slot) =
                    Transfer { plan, len: envelope.len, offset: body.stored(), ..new() };
                self.run(slot);
            }
        }
    }

    /// Chooses how the data of an announced message comes: by get, by put, by both, or as messages.
    fn plan_rendezvous(&mut self, slot: Slot, offers_put: bool, window: wire::Window) {
        use Stage::*;
        let (len, can) = (self.transfer(slot).len, self.iface.capabilities());
        let (can_get, fragment) =
            (can.operations.contains(Operations::GET), rma_fragment(can.max_get_zcopy));
        // A sender that is stopped in mid-copy may not be shut out. A buffer can be left to it, but
        // a blocking call would have to wait for it, whatever its timeout.
        let takes_put =
            offers_put && !(can.has_irrevocable_puts && self.state.tasks[slot].data.is_lent());
        let offered = window.key(len, Access::READ);
        let key = offered.filter(|_| len > 0 && can_get && self.register_data(slot));
        let senders_share = match (takes_put, offered, key) {
            (true, None, _) => len,
            (true, _, Some(_)) => len / 2 / SHARE_ALIGNMENT * SHARE_ALIGNMENT,
            _ => 0,
        };
        let exposure = (senders_share > 0)
            .then(|| self.expose_data(slot, senders_share, Access::WRITE))
            .flatten();
        let transfer = self.transfer(slot);
        (transfer.key, transfer.exposure, transfer.fragment) = (key, exposure, fragment);
        transfer.plan = match (key, exposure) {
            _ if len == 0 => &[Acknowledge],
            (Some(_), None) => &[Fetch, AwaitLocal, Acknowledge],
            (Some(_), Some(_)) => {
                transfer.offset = senders_share;
                &[Invite, Fetch, AwaitLocal, Acknowledge, AwaitShare]
            }
            (None, Some(_)) => &[Invite, AwaitShare],
            (None, None) => &[Invite, AwaitData],
        };
    }

    /// Drops a stored message, and tells a sender that is waiting. The caller serves it.
    pub fn dismiss(&mut self, entry: Slot, is_refusal: bool) {
        self.redirect_assembly(entry, Destination::Nowhere);
        if let Body::Held { request, is_awaited: false } = self.state.store.entries[entry].body
            && self.state.tasks.get(request).is_some()
        {
            self.state.abandon(request.slot());
        }
        let store = &mut self.state.store;
        store.claim(entry);
        store.replace_body(entry, Body::Answer { is_refusal });
        let stored = &mut store.entries[entry];
        if stored.wants_answer {
            stored.place = Place::Replying;
            self.state.peers[stored.envelope.source.0.slot()]
                .replies
                .push_back(&mut store.entries, entry);
        } else {
            self.remove_entry(entry);
        }
    }

    fn redirect_assembly(&mut self, entry: Slot, destination: Destination) {
        let source = self.state.store.entries[entry].envelope.source;
        if let Some(assembly) = &mut self.peer(source).assembly
            && assembly.destination == Destination::Store(entry)
        {
            assembly.destination = destination;
        }
    }

    /// Frees an entry that is in no index or queue, and gives its peer the room back.
    pub(super) fn remove_entry(&mut self, entry: Slot) -> Entry {
        let entry = self.state.store.entries.remove(entry);
        let peer = self.peer(entry.envelope.source);
        peer.entries -= 1;
        match entry.body {
            Body::AtomicReply(_) => peer.atomics_received -= 1,
            _ => peer.account.owed += entry.room(),
        }
        entry
    }

    pub(super) fn invite(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let Transfer { remote: sender, len, exposure, .. } = *self.transfer(slot);
        let (receiver, window) = (self.id_of(slot), wire::Window::of(exposure));
        let len = exposure.map_or(len as u64, |key| key.len()).into();
        let invite = wire::Invite { sender, receiver, len, window };
        self.send_header(to, wire::INVITE, invite.as_bytes())?;
        self.transfer(slot).awaits_share = exposure.is_some();
        Ok(Step::Next)
    }

    pub(super) fn acknowledge(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let answer = wire::Answer { request: self.transfer(slot).remote, ..Default::default() };
        self.send_header(to, wire::ANSWER, answer.as_bytes()).map(|()| Step::Next)
    }

    pub(super) fn on_data(
        &mut self,
        source: Peer,
        header: &wire::Fragment,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let slot = self.running(source, header.id).ok_or(VIOLATION)?;
        let transfer = self.transfer(slot);
        // A sender that cannot put sends messages instead, unless the rest is being read.
        if transfer.awaits_share && transfer.key.is_none() {
            (transfer.awaits_share, transfer.plan) = (false, &[Stage::AwaitData]);
        }
        let is_invited = transfer.is_announced && transfer.stage() == Some(Stage::AwaitData);
        let follows =
            header.offset.get() == transfer.offset as u64 && bytes.len() <= transfer.remaining();
        (is_invited && follows).then(|| self.store_piece(slot, bytes)).ok_or(VIOLATION)
    }

    pub(super) fn on_delivered(
        &mut self,
        source: Peer,
        receiver: wire::RequestId,
    ) -> Result<(), Error> {
        let slot = self.running(source, receiver).ok_or(VIOLATION)?;
        let was_awaited = core::mem::take(&mut self.transfer(slot).awaits_share);
        was_awaited.then(|| self.resume(slot)).ok_or(VIOLATION)
    }

    /// A message that has been matched or claimed cannot be withdrawn: it ends as it would have.
    pub(super) fn on_withdraw(&mut self, source: Peer, withdraw: &wire::Withdraw) {
        if let Some(entry) =
            self.state.store.find_request(source, Tag(withdraw.tag.get()), withdraw.sender)
        {
            self.dismiss(entry, true);
        }
    }
}
