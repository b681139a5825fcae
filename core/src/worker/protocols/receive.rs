//! What all receives share: matching a message, finishing with it, and putting it back.

use super::Op;
use crate::features::HAS_RNDV;
use crate::unwind::guarded;
use crate::worker::budget::Credits;
use crate::worker::data::Data;
use crate::worker::label::{Envelope, Filter, Peer, ReceiveError};
use crate::worker::matching::{Body, Fate, Place, Posted};
use crate::worker::peer::PeerState;
use crate::worker::request::{ReceiveMode, Stage, Taker};
use crate::worker::state::State;
use crate::worker::storage::{Handle, MessageId, PeerId, RequestId, kind};
use crate::worker::wire::{TagHeader, VIOLATION, WireId};
use crate::{Error, Invalid};

/// The message that a receive has matched.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub message: MessageId,
    /// What it asked for, unless that was this very message. A plain receive takes this place
    /// again if it loses the message.
    pub posted: Option<Posted>,
}

impl Binding {
    /// Whether the receive would have taken another peer's message as well.
    pub(super) fn is_from_anyone(&self) -> bool {
        self.posted.is_some_and(|posted| posted.filter.source.is_none())
    }
}

const fn truncation(len: usize, room: usize) -> Result<(), Error> {
    if len <= room { Ok(()) } else { Err(Error::Truncated) }
}

impl State {
    /// Whether a new receive for `filter` can simply be posted.
    #[inline(always)]
    pub fn must_wait(&self, filter: Filter) -> bool {
        (self.unexpected.is_empty() || self.unexpected.find(&{ filter }).is_none())
            && filter.source.is_none_or(|source| self.peer(source).is_ok_and(PeerState::may_send))
    }

    /// Fails for a peer from which no more will come.
    #[inline(always)]
    fn check_source(&self, source: Option<Peer>) -> Result<(), Error> {
        source.map_or(Ok(()), |source| self.peer(source)?.ending().map_or(Ok(()), Err))
    }

    /// The unexpected message that a receive for `filter` takes.
    ///
    /// # Errors
    /// If there is none, and the filter names a peer from which no more will come.
    pub fn search(&mut self, filter: Filter) -> Result<Option<MessageId>, Error> {
        if let Some(source) =
            filter.source.filter(|&it| self.peer(it).is_ok_and(PeerState::is_lazy))
        {
            // Otherwise a receive from a worker that has gone would wait for ever.
            self.want(source.0.id);
        }
        let message = self.first_in_turn(&filter);
        message.inspect(|&id| self.candidates.pass(&filter, self.unexpected.messages[id].envelope));
        self.check_source(filter.source.filter(|_| message.is_none())).map(|()| message)
    }

    /// Posts a new receive, for which a search has found nothing.
    pub fn post(&mut self, id: RequestId, filter: Filter, mode: ReceiveMode) {
        self.requests[id].stage = Stage::Posted(self.posted.number(filter), mode);
        self.append_posted(id);
    }

    /// Takes a receive out of the posted queue, which leaves it idle.
    #[inline]
    pub fn unpost(&mut self, id: RequestId) -> Option<(Posted, ReceiveMode)> {
        let Stage::Posted(posted, mode) = self.requests[id].stage else { return None };
        self.remove_posted(id);
        self.requests[id].stage = Stage::Idle;
        Some((posted, mode))
    }

    /// Reposts a receive whose message was withdrawn. It may now take a message from behind one that
    /// a later receive holds, so that one must no longer yield as the latest may.
    pub(super) fn start_again(&mut self, id: RequestId, binding: Binding) {
        if binding.posted.is_some_and(|posted| !self.posted.is_latest(&posted)) {
            self.posted.pass_turn();
        }
        self.park(id, Op::Reposting(binding));
        self.repost(id);
    }

    /// Has a receive that has lost its message look for another, as if it had never matched.
    pub fn repost(&mut self, id: RequestId) {
        // The request of a future that was dropped has nobody to receive for.
        let (op, taker) = (self.active(id).op, self.requests[id].taker());
        let (Op::Reposting(Binding { posted: Some(posted), .. }), Taker::Program) = (op, taker)
        else {
            return self.end(id, Err(Error::Withdrawn));
        };
        if let Some(reason) = self.active(id).stop_reason {
            self.requests[id].envelope = None;
            return self.end(id, Err(reason));
        } else if self.active(id).device.completions > 0 {
            // They are those of binds, and the last brings it back here.
            return;
        } else if self.active(id).device.is_registered() {
            self.dequeue(id);
            return self.deregister_soon(id);
        }
        self.deactivate(id);
        self.requests[id].envelope = None;
        match self.search(posted.filter) {
            Ok(Some(message)) => {
                self.bind(id, Binding { message, posted: Some(posted) }, ReceiveMode::Plain)
            }
            Ok(None) => {
                self.requests[id].stage = Stage::Posted(posted, ReceiveMode::Plain);
                self.reinsert_posted(id);
            }
            // The program has removed the peer while this receive waited for its device.
            Err(Error::Invalid(Invalid::StaleHandle)) => self.complete(id, Err(Error::Canceled)),
            Err(error) => self.complete(id, Err(error)),
        }
    }

    /// Records a message of `len` bytes that has cost its sender `cost`, and matches or queues it.
    pub(super) fn arrive(
        &mut self,
        source: Peer,
        (header, len): (TagHeader, usize),
        sender: WireId,
        body: Body,
        cost: Credits,
    ) -> Result<Handle<kind::Message>, Error> {
        self.charge_credits(source.0.id, cost)?;
        self.peers[source.0.id].traffic.count_received(1, len);
        let (from, envelope) =
            (&mut self.peers[source.0.id].messages, header.envelope(source, len));
        let id =
            self.unexpected.insert(from, envelope, sender, body, cost.cells).ok_or(VIOLATION)?;
        let handle = self.unexpected.messages.handle(id);
        if header.is_active() && !self.refuse_if_closing(id) {
            self.unexpected.messages[id].place = Place::Active;
            self.unexpected.active.push_back(&mut self.unexpected.messages, id);
        } else if !header.is_active() {
            self.offer(id);
        }
        Ok(handle)
    }

    /// Gives a message that is in no queue to the earliest receive that accepts it, or queues it.
    pub(super) fn offer(&mut self, message: MessageId) {
        let record = &self.unexpected.messages[message];
        let (envelope, is_coming) = (record.envelope, record.is_coming());
        let found = self.find_posted(envelope.tag, envelope.source);
        let Some((id, (posted, mode))) = found.and_then(|id| Some((id, self.unpost(id)?))) else {
            if !self.refuse_if_closing(message) {
                self.unexpected.enqueue(message);
            }
            return;
        };
        self.candidates.pass(&posted.filter, envelope);
        if mode == ReceiveMode::Discard {
            self.discard(message);
            return self.complete(id, Ok(()));
        }
        // A future that is dropped must lose nothing. So a message that does not fit, or that it
        // can simply copy, is only reserved until the future is polled.
        let must_reserve = mode == ReceiveMode::Revocable
            && !(is_coming && self.requests[id].data.make_room(envelope.len));
        let mode = if must_reserve { ReceiveMode::Reserve } else { mode };
        self.bind(id, Binding { message, posted: Some(posted) }, mode);
    }

    /// Has an idle receive take a message.
    pub fn bind(&mut self, id: RequestId, binding: Binding, mode: ReceiveMode) {
        let message = binding.message;
        let place = if mode == ReceiveMode::Plain { Place::Matched } else { Place::Reserved };
        self.unexpected.dequeue(message, place);
        if mode != ReceiveMode::Plain {
            self.requests[id].attach().message = Some(self.unexpected.messages.handle(message));
        }
        if mode == ReceiveMode::Reserve {
            return self.complete(id, Ok(()));
        }
        let record = &mut self.unexpected.messages[message];
        self.requests[id].envelope = Some(record.envelope);
        match (record.body, record.receive) {
            (Body::Held, Some(holder)) => {
                record.place = Place::Reserved;
                let source = record.envelope.source;
                self.activate(id, source, Op::Handover(binding));
                self.requests[holder].attach().taker =
                    Taker::NextReceive(Some(self.requests.handle(id)));
                if self.requests[holder].result.is_some() {
                    self.report(holder);
                }
            }
            (Body::Remote(rts), _) if HAS_RNDV => self.receive_rendezvous(id, binding, rts),
            _ if record.is_coming() => self.receive_fragments(id, binding),
            _ => {
                let fits = truncation(record.envelope.len, self.requests[id].data.len());
                let finish = |state: &mut Self, status| {
                    state.free_message(message);
                    state.complete(id, status);
                };
                let copy = |state: &mut Self| state.copy_stored(message, id);
                let copied = guarded(self, copy, |state| finish(state, Err(Error::Unpack)));
                finish(self, copied.and(fits));
            }
        }
    }

    /// Receives a message into a slice, with no request, if the worker's own storage has all of it.
    pub fn read_stored(
        &mut self,
        message: MessageId,
        into: &mut [u8],
    ) -> Option<Result<Envelope, ReceiveError>> {
        self.take_stored(message, into.len(), |offset, bytes| {
            let room = into.get_mut(offset..).unwrap_or_default();
            let len = room.len().min(bytes.len());
            room[..len].copy_from_slice(&bytes[..len]);
        })
    }

    /// The same, for `room` bytes that `write` stores at their offsets.
    #[inline]
    pub fn take_stored(
        &mut self,
        message: MessageId,
        room: usize,
        mut write: impl FnMut(usize, &[u8]),
    ) -> Option<Result<Envelope, ReceiveError>> {
        let record = &self.unexpected.messages[message];
        if record.is_coming() || record.receive.is_some() {
            return None;
        }
        let envelope = record.envelope;
        let status = self.unexpected.read(message, |offset, bytes| {
            write(offset, bytes);
            Ok(())
        });
        self.free_message(message);
        Some(ReceiveError::check(status.and(truncation(envelope.len, room)), Some(envelope)))
    }

    /// Copies what the worker has stored of a message into a receive.
    pub(super) fn copy_stored(&mut self, message: MessageId, id: RequestId) -> Result<(), Error> {
        let data = &mut self.requests[id].data;
        self.unexpected.read(message, |offset, bytes| data.write(offset, bytes))
    }

    /// Has `write` store bytes in an active receive, and then runs `next`, even if a datatype
    /// fails or unwinds.
    #[inline]
    pub(super) fn store(
        &mut self,
        id: RequestId,
        write: impl FnOnce(&mut Self) -> Result<(), Error>,
        next: impl Fn(&mut Self),
    ) {
        let finish = |state: &mut Self, written: Result<(), Error>| {
            let active = state.active(id);
            active.status = active.status.and(written);
            next(state);
        };
        let written = guarded(self, write, |state| finish(state, Err(Error::Unpack)));
        finish(self, written);
    }

    /// The status of a receive that has all of its message that it has room for.
    #[inline]
    pub(super) fn fit(&self, id: RequestId, message: MessageId) -> Result<(), Error> {
        truncation(self.unexpected.messages[message].envelope.len, self.requests[id].data.len())
    }

    /// Ends a receive that has all of its message, and whose sender needs no ATS.
    #[inline]
    pub(super) fn finish_receive(&mut self, id: RequestId, message: MessageId) {
        let status = self.fit(id, message);
        self.release_message(message);
        self.end(id, status);
    }

    /// Frees a message that its receive has finished with, unless a future may yet put it back.
    #[inline]
    pub(super) fn release_message(&mut self, message: MessageId) {
        if self.unexpected.messages[message].place == Place::Matched {
            self.free_message(message);
        }
    }

    /// Ends a receive that waited for `holder`, with the payload that that has received.
    pub fn hand_over(&mut self, holder: RequestId, next: Handle<kind::Request>) {
        let (id, request) = (next.id, &mut self.requests[holder]);
        request.attach().taker = Taker::NextReceive(None);
        let (status, held) = (request.result, core::mem::replace(&mut request.data, Data::NONE));
        let Op::Handover(binding) = self.active(id).op else { return };
        let len = self.unexpected.messages[binding.message].envelope.len;
        let fits = self.fit(id, binding.message);
        self.free_message(binding.message);
        match status {
            Some(Err(Error::Withdrawn)) => self.start_again(id, binding),
            Some(Err(error)) => self.end(id, Err(error)),
            _ => {
                let write = |state: &mut Self| state.requests[id].data.write(0, held.received(len));
                self.store(id, write, |state| state.end(id, fits));
            }
        }
    }

    /// Ends a receive with `reason`, if it has not ended, and puts its message back whole.
    pub fn give_up(&mut self, id: RequestId, message: MessageId, reason: Error) {
        self.requests[id].envelope = None;
        let record = &mut self.unexpected.messages[message];
        match (record.body, record.receive.take_if(|receive| *receive == id), record.receive) {
            (Body::Remote(_), Some(_), _) if HAS_RNDV => {
                self.give_up_rendezvous(id, message, reason)
            }
            (_, receive, holder) => {
                if let Some(holder) = holder {
                    self.requests[holder].attach().taker = Taker::NextReceive(None);
                } else if receive.is_some() {
                    self.take_fragments_back(id, message);
                }
                if self.requests[id].result.is_none() {
                    self.end(id, Err(reason));
                }
            }
        }
        self.put_back(message);
    }

    /// Returns a message that a receive had matched to where it came from.
    pub fn put_back(&mut self, message: MessageId) {
        self.activity = self.activity.wrapping_add(1);
        let record = &mut self.unexpected.messages[message];
        if record.if_put_back == Fate::Claimed {
            record.place = Place::Claimed;
        } else if HAS_RNDV
            && let (Fate::Refused, Body::Remote(_)) = (record.if_put_back, record.body)
        {
            self.refuse(message);
        } else if !self.refuse_if_closing(message) && !self.stall(message) {
            self.offer(message);
        }
    }

    /// Drops a message. To its sender, it has been received.
    pub fn discard(&mut self, message: MessageId) {
        self.unexpected.dequeue(message, Place::Matched);
        let record = &self.unexpected.messages[message];
        match (record.body, record.receive) {
            (Body::Remote(_), _) if HAS_RNDV => self.acknowledge(message),
            // The request that holds the payload frees the message at its end.
            (Body::Held, Some(holder)) if self.binding_of(holder).is_some() => self.abandon(holder),
            _ => self.free_message(message),
        }
    }

    /// The binding of a receive that is taking a message's payload.
    pub(super) fn binding_of(&self, id: RequestId) -> Option<Binding> {
        let Stage::Active(active) = &self.requests[id].stage else { return None };
        match active.op {
            Op::Fragments(binding) | Op::RndvReceive(binding, _) => Some(binding),
            _ => None,
        }
    }

    /// No more of a message will come. It stays if it is whole, or to give `error` to its receive.
    pub fn lose(&mut self, message: MessageId, error: Error) {
        let receive = self.unexpected.messages[message].receive;
        if let Some(id) = receive.filter(|&id| self.binding_of(id).is_some()) {
            self.fail(id, error);
            self.end(id, Ok(()));
        }
        let record = &mut self.unexpected.messages[message];
        if let Place::Matched | Place::Acknowledging = record.place {
            self.free_message(message);
        } else if record.is_coming() {
            record.receive = None;
            self.unexpected.set_body(message, Body::Lost(error));
        }
    }

    /// Forgets the last messages of a peer that has ended, if they will never be whole and no receive
    /// that names the peer has them. An earlier one stays, so that the gap is reported.
    pub fn forget_unfinished(&mut self, peer: PeerId) {
        while let Some(id) = self.peers[peer].messages.list.back() {
            let message = &self.unexpected.messages[id];
            let is_unfinished = message.is_coming() || matches!(message.body, Body::Lost(_));
            let is_unmatched = matches!(message.place, Place::Unexpected | Place::Active);
            let receive = message.receive.filter(|&receive| self.is_in_turn(receive));
            if is_unfinished && is_unmatched {
                self.free_message(id);
            } else if is_unfinished && receive.is_some_and(|id| self.is_unspoiled(id)) {
                self.withdraw(id);
            } else {
                return;
            }
        }
    }

    /// Frees a message, wherever it is, and gives its sender the credits back.
    pub fn free_message(&mut self, id: MessageId) {
        let message = &self.unexpected.messages[id];
        let (peer, cells, receive) = (message.envelope.source, message.cells, message.receive);
        if message.place == Place::Acknowledging {
            self.peers[peer.0.id].acknowledgements.remove(&mut self.unexpected.messages, id);
        }
        self.unexpected.dequeue(id, Place::Matched);
        self.departed.has_freed = true;
        if let Some(state) = self.peers.get_mut(peer.0) {
            self.unexpected.remove(&mut state.messages, id);
            self.refund_credits(peer.0.id, Credits { messages: 1, cells });
        } else {
            self.unexpected.remove(&mut self.departed.messages, id);
            self.refund_departed(Credits { messages: 1, cells });
        }
        if let Some(holder) = receive
            && let Taker::NextReceive(next) = self.requests[holder].taker()
        {
            self.abandon(holder);
            next.into_iter().for_each(|next| self.end(next.id, Err(Error::Canceled)));
        }
    }
}
