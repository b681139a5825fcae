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
//! A receive gives its message up when it is stopped. One that names no peer can also
//! [yield](super::yielding) it.

use crate::Error;
use crate::unwind::guarded;
use crate::worker::label::{Filter, Peer};
use crate::worker::matching::{Body, Place};
use crate::worker::peer::Probe;
use crate::worker::state::State;
use crate::worker::storage::MessageId;

type IsHidden<'a> = &'a dyn Fn(&State, MessageId) -> bool;

impl State {
    /// Whether messages can come from more than one peer.
    pub fn has_rivals(&self) -> bool {
        self.peers.len() > 1 || !self.departed.messages.list.is_empty()
    }

    /// A second peer has joined one that had no rival.
    pub fn on_rival(&mut self) {
        let ended = self.peers.ids().find(|&id| self.peers[id].ending().is_some());
        ended.into_iter().for_each(|id| self.forget_unfinished(id));
        self.watch_candidates();
    }

    /// Whether a receive has begun on a message, and the next would have to wait for its sender.
    fn awaits_sender(&self, id: MessageId) -> bool {
        let message = &self.unexpected.messages[id];
        match (message.body, message.receive) {
            // Its holder may have all of it, and yet wait for a grant to send its ATS.
            (Body::Held, Some(holder)) => self.requests[holder].result.is_none(),
            (Body::Remote(_), _) => message.attempt > 0,
            _ => message.is_coming(),
        }
    }

    fn is_from_stalled(&self, id: MessageId) -> bool {
        let source = self.unexpected.messages[id].envelope.source;
        self.peer(source).is_ok_and(|peer| peer.is_stalled)
    }

    pub(super) fn is_stalled(&self, id: MessageId) -> bool {
        self.is_from_stalled(id) && self.awaits_sender(id)
    }

    /// Queues a message that is put back, and stalls its peer, if that could hold up another.
    /// Returns whether it has.
    pub(super) fn stall(&mut self, id: MessageId) -> bool {
        let source = self.unexpected.messages[id].envelope.source;
        let is_live = self.peer(source).is_ok_and(|peer| peer.ending().is_none());
        if !(is_live && self.has_rivals() && self.awaits_sender(id)) {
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
            let id = self.first_unless(filter, &Self::is_stalled)?;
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
            self.first_unless(filter, &Self::is_stalled).or_else(|| self.unexpected.find(filter))
        } else {
            self.first_unless(filter, &Self::is_from_stalled)
        }
    }

    /// The earliest message that `filter` accepts, of the peers whose own earliest is not `is_hidden`.
    #[inline]
    pub(super) fn first_unless(
        &self,
        filter: &Filter,
        is_hidden: IsHidden<'_>,
    ) -> Option<MessageId> {
        let first = self.unexpected.find(filter)?;
        match is_hidden(self, first) {
            false => Some(first),
            true if filter.source.is_some() => None,
            true => self.first_of_other_peers(filter, is_hidden),
        }
    }

    #[cold]
    fn first_of_other_peers(&self, filter: &Filter, is_hidden: IsHidden<'_>) -> Option<MessageId> {
        let mut earliest = self.departed.first(&self.unexpected, filter);
        for id in self.peers.ids().filter(|&id| !self.peers[id].messages.list.is_empty()) {
            if let Some(first) =
                self.unexpected.find(&filter.only_from(Peer(self.peers.handle(id))))
                && !is_hidden(self, first)
                && earliest.is_none_or(|other| self.unexpected.is_earlier(first, other))
            {
                earliest = Some(first);
            }
        }
        earliest
    }
}
