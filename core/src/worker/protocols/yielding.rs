//! Having a receive that names no peer give up a message whose sender is silent, and take another.
//!
//! The message's peer is then [stalled](super::stall). To keep MPI's order, a receive yields only if
//! nothing has happened that would not have, had it been posted all along.

use super::rndv::{Reply, RndvReceive};
use super::{Binding, Op};
use crate::Error;
use crate::worker::data::Nothing;
use crate::worker::label::{Envelope, Filter};
use crate::worker::matching::{Body, Message, Place, Posted};
use crate::worker::peer::SendQueue;
use crate::worker::request::{Active, Taker};
use crate::worker::state::State;
use crate::worker::storage::RequestId;

/// The receives that name no peer and wait for a sender, oldest first. Beyond its capacity it keeps
/// the oldest, whose senders are the likeliest to have stopped, and the latest.
#[derive(Default)]
pub struct Candidates(heapless::Vec<Candidate, CAPACITY>);

const CAPACITY: usize = if cfg!(target_os = "none") { 2 } else { 32 };

#[derive(Clone, Copy)]
struct Candidate {
    id: RequestId,
    posted: Posted,
    envelope: Envelope,
    /// Since it matched, another receive has taken a message that it accepts, or a later one that
    /// could have been this one. If it yielded now, those would be out of order.
    is_passed: bool,
    /// The looks in a row at which its sender had been silent.
    silence: u16,
}

impl Candidates {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes that a receive or a claim for `filter` has taken a message.
    #[inline]
    pub fn pass(&mut self, filter: &Filter, Envelope { tag, source, .. }: Envelope) {
        for Candidate { posted, envelope, is_passed, .. } in &mut self.0 {
            let is_behind = source == envelope.source && filter.accepts(envelope.tag, source);
            *is_passed |= is_behind || posted.filter.accepts(tag, source);
        }
    }

    /// Forgets a request that is no longer active.
    #[inline]
    pub fn remove(&mut self, id: RequestId) {
        self.retain(|candidate| candidate.id != id);
    }

    /// The vector's own `retain` has a path that panics.
    #[inline]
    fn retain(&mut self, is_kept: impl Fn(&Candidate) -> bool) {
        let mut kept = 0;
        for index in 0..self.0.len() {
            if let Some(candidate) = self.0.get(index).copied().filter(&is_kept)
                && let Some(place) = self.0.get_mut(kept)
            {
                *place = candidate;
                kept += 1;
            }
        }
        self.0.truncate(kept);
    }
}

impl State {
    /// Starts to count the silence of the sender that a receive now waits for.
    pub(super) fn watch_receive(&mut self, id: RequestId, binding: Binding) {
        let Some(posted) = binding.posted.filter(|_| binding.is_from_anyone()) else { return };
        self.candidates.retain(|other| !other.is_passed || self.posted.is_latest(&other.posted));
        let (list, envelope) =
            (&mut self.candidates.0, self.unexpected.messages[binding.message].envelope);
        list.truncate(CAPACITY - 1);
        let _ = list.push(Candidate { id, posted, envelope, is_passed: false, silence: 0 });
        self.peers[envelope.source.0.id].watch.has_answered = true;
        self.watch_candidates();
    }

    /// Makes sure of a look at the candidates, if there may be other messages for them.
    #[inline]
    pub fn watch_candidates(&mut self) {
        if !self.candidates.is_empty() && self.has_rivals() {
            self.watch_soon();
        }
    }

    /// Has each receive yield that can, and whose sender has been silent since the last look.
    pub fn yield_receives(&mut self) {
        for Candidate { envelope, silence, .. } in &mut self.candidates.0 {
            let is_silent =
                self.peers.get(envelope.source.0).is_some_and(|peer| !peer.watch.has_answered);
            *silence = if is_silent { silence.saturating_add(1) } else { 0 };
        }
        for position in (0..self.candidates.0.len()).rev() {
            if let Some(&candidate) = self.candidates.0.get(position)
                && let Some(binding) = self.binding_of(candidate.id)
                && self.may_yield(candidate, binding)
            {
                self.yield_receive(candidate.id, binding);
            }
        }
    }

    /// Whether a receive could take another message with MPI's order unbroken.
    pub(super) fn is_in_turn(&self, id: RequestId) -> bool {
        let candidate = self.candidates.0.iter().find(|candidate| candidate.id == id);
        candidate.is_some_and(|own| !own.is_passed || self.posted.is_latest(&own.posted))
    }

    fn may_yield(
        &mut self,
        Candidate { id, posted, silence, .. }: Candidate,
        binding: Binding,
    ) -> bool {
        let is_unspoiled = self.is_unspoiled(id);
        let &mut Active { peer, op, .. } = self.active(id);
        let (messages, sender) = (&self.unexpected.messages, &self.peers[peer.0.id]);
        let Message { body, place, envelope, attempt, .. } = messages[binding.message];
        let can_put_back = match (body, op) {
            (Body::Remote(_), Op::RndvReceive(_, RndvReceive::Streaming { ats_follows, .. })) => {
                ats_follows
            }
            (Body::Remote(_), Op::RndvReceive(_, receive)) => receive.is_private(),
            _ => matches!(op, Op::Fragments(_)),
        };
        // A payload with no cells starts again, so a slow sender is given twice as long each time.
        let restarts = if let Body::Remote(_) = body { attempt } else { 0 };
        let is_silent = silence >> restarts.min(15) > 0;
        let is_hidden = |state: &Self, other| {
            messages[other].envelope.source == peer || state.is_stalled(other)
        };
        let is_free = is_silent && is_unspoiled && can_put_back && self.is_in_turn(id);
        if !is_free || self.first_unless(&posted.filter, &is_hidden).is_none() {
            return false;
        }
        // A future may have reserved its message long before, and loses its place when it yields.
        let is_later_future = |other| {
            messages[other].place == Place::Reserved
                && self.unexpected.is_earlier(binding.message, other)
                && posted.filter.accepts(messages[other].envelope.tag, peer)
        };
        place != Place::Reserved
            || !(sender.messages.list.iter(messages).any(is_later_future)
                || self.find_posted(envelope.tag, peer).is_some())
    }

    fn yield_receive(&mut self, id: RequestId, binding: Binding) {
        let Message { place, sender, envelope, .. } = self.unexpected.messages[binding.message];
        if place == Place::Reserved {
            // The future starts again.
            self.requests[id].attach().message = None;
            return self.give_up(id, binding.message, Error::Withdrawn);
        } else if let Op::RndvReceive(_, RndvReceive::Streaming { .. }) = self.active(id).op {
            // The receive moves on, so its STOP needs a request of its own.
            let Ok(stop) = self.new_request::<(), Nothing>(None, ()) else { return };
            let op = Op::RndvReply(Reply::Stop(sender));
            self.requests[stop.id].attach().taker = Taker::Nobody;
            self.activate(stop.id, envelope.source, op);
            self.enqueue(stop.id, SendQueue::Control, op);
        }
        let message = &mut self.unexpected.messages[binding.message];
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
