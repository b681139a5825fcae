//! Keeping a sender that has stopped in the middle of a message from holding up the others.
//!
//! ```text
//! sender                                receiver
//!   | RTS, or some fragments -------------> |    a receive matches, and waits for the rest
//!   |                                       |    the receive gives the message up: the peer is stalled
//!   | <---------- CREDIT (wants an answer)  |    receives pass over the message, to those of other peers
//!   | any message ------------------------> |    it is offered to the posted receives again
//! ```
//!
//! A receive gives its message up when it is stopped. One that names no peer also *yields* by itself,
//! once the sender has been silent for a while and other messages are waiting.

use core::mem::take;

use super::{Binding, Op};
use crate::Error;
use crate::unwind::guarded;
use crate::worker::label::{Envelope, Filter, Peer};
use crate::worker::matching::{Body, Message, Place, Posted};
use crate::worker::peer::{Probe, Status};
use crate::worker::request::Active;
use crate::worker::state::State;
use crate::worker::storage::{Handle, MessageId, RequestId, kind};

/// The last few receives that name no peer and wait for a sender. Others do not yield.
#[derive(Default)]
pub struct Candidates {
    list: heapless::Vec<Candidate, 8>,
    /// A message has gone straight into a receive, so nobody knows which of them accept it.
    pub has_delivered: bool,
}

#[derive(Clone, Copy)]
struct Candidate {
    request: Handle<kind::Request>,
    posted: Posted,
    envelope: Envelope,
    /// Since it matched, another receive has taken a message that it accepts, or a later one that
    /// could have been this one. If it yielded now, those would be out of order.
    is_passed: bool,
}

impl Candidates {
    /// Notes that a receive or a claim for `filter` has taken a message.
    #[inline]
    pub fn pass(&mut self, filter: &Filter, Envelope { tag, source, .. }: Envelope) {
        for Candidate { posted, envelope, is_passed, .. } in &mut self.list {
            let is_behind = source == envelope.source && filter.accepts(envelope.tag, source);
            *is_passed |= is_behind || posted.filter.accepts(tag, source);
        }
    }
}

impl State {
    /// Whether a receive has begun on a message, and the next would have to wait for its sender.
    fn awaits_sender(&self, id: MessageId) -> bool {
        let message = &self.unexpected.messages[id];
        match (message.body, message.receive) {
            (Body::Held, Some(holder)) => self.binding_of(holder).is_some(),
            (Body::Remote(_), _) => message.attempt > 0,
            _ => message.is_coming(),
        }
    }

    fn is_from_stalled(&self, id: MessageId) -> bool {
        let source = self.unexpected.messages[id].envelope.source;
        self.peer(source).is_ok_and(|peer| peer.is_stalled)
    }

    fn is_stalled(&self, id: MessageId) -> bool {
        self.is_from_stalled(id) && self.awaits_sender(id)
    }

    /// Queues a message that is put back, and stalls its peer, if that could hold up another.
    /// Returns whether it has.
    pub(super) fn stall(&mut self, id: MessageId) -> bool {
        let source = self.unexpected.messages[id].envelope.source;
        let is_open = self.peer(source).is_ok_and(|peer| peer.status == Status::Open);
        if !(is_open && self.peers.len() > 1 && self.awaits_sender(id)) {
            return false;
        }
        self.unexpected.enqueue(id);
        self.set_stalled(source, true);
        self.peers[source.0.id].probe = Probe::Due;
        self.schedule(source.0.id);
        true
    }

    fn set_stalled(&mut self, peer: Peer, is_stalled: bool) {
        let state = &mut self.peers[peer.0.id];
        state.is_stalled = is_stalled;
        if let Some(connection) = state.connection {
            self.directory.divert(connection.lane, peer, is_stalled);
        }
    }

    /// Offers a stalled peer's unexpected messages to the receives that have passed over them. That
    /// comes before anything else of the peer's is matched, so MPI's order holds.
    #[cold]
    pub fn resume(&mut self, peer: Peer) {
        if !self.peer(peer).is_ok_and(|peer| peer.is_stalled) {
            return;
        }
        self.set_stalled(peer, false);
        let offer_all = |state: &mut Self| {
            let messages = state.peers[peer.0.id].messages.list;
            let mut next = messages.front();
            while let Some(id) = next.filter(|_| !state.posted.is_empty()) {
                next = messages.after(&state.unexpected.messages, next);
                let message = &state.unexpected.messages[id];
                if message.place == Place::Unexpected
                    && state.find_posted(message.envelope.tag, peer).is_some()
                {
                    state.unexpected.dequeue(id, Place::Matched);
                    state.offer(id);
                }
            }
        };
        // If a datatype unwinds, the rest would be overtaken by the peer's next message.
        guarded(self, offer_all, |state| state.cut_off(peer, Error::Canceled));
    }

    /// The message that a receive for `filter` takes, once no posted receive has an earlier right to it.
    pub(super) fn first_in_turn(&mut self, filter: &Filter) -> Option<MessageId> {
        loop {
            let id = self.first_unless(filter, Self::is_stalled)?;
            if self.posted.is_empty() || !self.is_from_stalled(id) {
                return Some(id);
            }
            self.resume(self.unexpected.messages[id].envelope.source);
        }
    }

    /// The message that a probe sees. A stalled one comes after all others, and none of its peer's
    /// is seen while a posted receive may have the right to it.
    pub fn first_seen(&self, filter: &Filter) -> Option<MessageId> {
        if self.posted.is_empty() {
            self.first_unless(filter, Self::is_stalled).or_else(|| self.unexpected.find(filter))
        } else {
            self.first_unless(filter, Self::is_from_stalled)
        }
    }

    /// The earliest message that `filter` accepts, of the peers whose own earliest is not `is_hidden`.
    fn first_unless(
        &self,
        filter: &Filter,
        is_hidden: impl Fn(&Self, MessageId) -> bool,
    ) -> Option<MessageId> {
        let is_seen = |&id: &MessageId| !is_hidden(self, id);
        let first = self.unexpected.find(filter)?;
        if is_seen(&first) || filter.source.is_some() {
            return Some(first).filter(is_seen);
        }
        let senders = self.peers.ids().filter(|&id| !self.peers[id].messages.list.is_empty());
        let senders = senders.map(|id| Peer(self.peers.handle(id)));
        let firsts = senders.filter_map(|peer| self.unexpected.find(&filter.only_from(peer)));
        let departed = self.departed.first(&self.unexpected, filter);
        firsts.filter(is_seen).chain(departed).min_by_key(|&id| self.unexpected.messages[id].order)
    }

    /// Starts to count the silence of the sender that a receive now waits for.
    pub(super) fn watch_receive(&mut self, id: RequestId, binding: Binding) {
        let Some(posted) = binding.posted.filter(|_| binding.is_from_anyone()) else { return };
        self.review_candidates();
        let (request, list) = (self.requests.handle(id), &mut self.candidates.list);
        list.retain(|other| other.request != request);
        if list.is_full() {
            list.remove(0);
        }
        let envelope = self.unexpected.messages[binding.message].envelope;
        let _ = list.push(Candidate { request, posted, envelope, is_passed: false });
        if self.peers.len() > 1 {
            self.peers[envelope.source.0.id].watch.has_answered = true;
            self.watch_soon();
        }
    }

    /// Forgets the candidates that no longer wait for a sender.
    fn review_candidates(&mut self) {
        let mut list = take(&mut self.candidates.list);
        let has_delivered = take(&mut self.candidates.has_delivered);
        list.retain_mut(|Candidate { request, is_passed, .. }| {
            *is_passed |= has_delivered;
            self.requests.get(*request).is_some() && self.binding_of(request.id).is_some()
        });
        self.candidates.list = list;
    }

    /// Has the receives yield whose senders have been silent since the last look, if other messages
    /// are waiting. Returns whether another look is needed.
    pub fn yield_receives(&mut self) -> bool {
        self.review_candidates();
        let candidates = self.candidates.list.clone();
        let chosen = candidates.iter().rev().find_map(|candidate| self.may_yield(candidate));
        if let Some((id, binding)) = chosen.filter(|_| !self.unexpected.is_empty()) {
            self.yield_receive(id, binding);
        }
        !candidates.is_empty() && self.peers.len() > 1
    }

    /// The receive and its binding, if it can put its message back with MPI's order unbroken.
    fn may_yield(&mut self, candidate: &Candidate) -> Option<(RequestId, Binding)> {
        let id = candidate.request.id;
        let (binding, &mut Active { peer, device, op, .. }) =
            (self.binding_of(id)?, self.active(id));
        let (messages, sender) = (&self.unexpected.messages, &self.peers[peer.0.id]);
        let Message { body, place, envelope, .. } = messages[binding.message];
        let can_put_back = match (body, op) {
            // What a datatype has been given cannot be taken back.
            (Body::Fragments { received, .. }, _) => {
                received == 0 || !self.requests[id].data.is_datatype()
            }
            (Body::Remote(_), Op::RndvReceive(_, receive)) => {
                receive.is_private() && !device.has_views
            }
            _ => false,
        };
        let is_silent = sender.status == Status::Open && !sender.watch.has_answered;
        let is_in_turn = !candidate.is_passed || self.posted.is_latest(&candidate.posted);
        if !(can_put_back && is_silent && is_in_turn && self.peers.len() > 1) {
            return None;
        }
        // A future may have reserved its message long before, and loses its place when it yields.
        let is_later_future = |other| {
            messages[other].place == Place::Reserved
                && self.unexpected.is_earlier(binding.message, other)
        };
        let has_rival = place == Place::Reserved
            && (sender.messages.list.iter(messages).any(is_later_future)
                || self.find_posted(envelope.tag, peer).is_some());
        (!has_rival).then_some((id, binding))
    }

    /// A future's receive ends as withdrawn, and the future starts again.
    fn yield_receive(&mut self, id: RequestId, binding: Binding) {
        let message = &mut self.unexpected.messages[binding.message];
        if message.place == Place::Reserved {
            self.requests[id].attach().message = None;
            return self.give_up(id, binding.message, Error::Withdrawn);
        }
        message.receive = None;
        if let Body::Remote(_) = message.body {
            message.attempt = message.attempt.wrapping_add(1);
        }
        self.take_fragments_back(id, binding.message);
        self.park(id, Op::Reposting(binding));
        self.put_back(binding.message);
        self.repost(id);
    }
}
