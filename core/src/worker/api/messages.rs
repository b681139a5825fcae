//! Sending and receiving without blocking.

use core::convert::identity;

use crate::collections::{Slot, Token};
use crate::memory::Table;
use crate::ops::IfaceOps;
use crate::worker::credits::Room;
use crate::worker::label::Class;
use crate::worker::matching::Place;
use crate::worker::peer::PeerState;
use crate::worker::request::{Phase, Task};
use crate::worker::{
    Claimed, Envelope, Event, Filter, Label, Peer, Request, Sink, Source, Wanted, Worker,
};
use crate::{Error, Invalid, Refused, Resource};

impl PeerState {
    /// Sends a short message that has nothing to wait behind. Returns whether it has gone.
    #[inline(always)]
    fn send_short(&mut self, iface: &mut impl IfaceOps, label: Label, bytes: &[u8]) -> bool {
        let cost = Room::of(bytes.len());
        if label.class == Class::Synchronous || !self.credit.holds(cost) {
            return false;
        }
        // Paying first leaves nothing to do afterwards, unless it fails.
        self.credit -= cost;
        let has_gone =
            iface.am_short(self.fast_endpoint, label.lone_id(), label.tag.0, bytes).is_ok();
        if !has_gone {
            self.credit += cost;
        }
        has_gone
    }
}

/// Makes the checks that `fast_limit` stands for, and opens that path if they hold.
#[inline(always)]
fn send_short_checked(
    peer: &mut PeerState,
    ifaces: &mut Table<impl IfaceOps>,
    label: Label,
    bytes: &[u8],
) -> bool {
    if bytes.len() >= peer.fast_limit {
        if bytes.len() >= peer.short_limit || !peer.is_clear() {
            return false;
        } else if peer.iface == 0 {
            peer.fast_limit = peer.short_limit;
        }
    }
    peer.send_short(ifaces.at_mut(peer.iface.into()), label, bytes)
}

impl Task {
    #[inline(always)]
    pub(super) fn await_message(&mut self, wanted: &Wanted) {
        if let Wanted::Matching(filter) = wanted {
            (self.phase, self.filter) = (Phase::Posted, *filter);
        }
    }
}

/// # Messages
impl<I: IfaceOps> Worker<I> {
    /// Sends a message that fits in one segment, now or not at all. It is copied, so there is no
    /// request: this is the fastest way to send a small one.
    ///
    /// # Errors
    /// [`Error::TryAgain`] if the peer's store, or the transport, has no room or has earlier
    /// operations waiting. [`Invalid::TooLong`] gives the limit, and a synchronous label is
    /// [`Invalid::NoProtocol`].
    #[inline(always)]
    pub fn try_send(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let label = label.into();
        if self.send_short(to, label, bytes) { Ok(()) } else { self.send_lone(to, label, bytes) }
    }

    /// The fast path of every send. Returns whether the message has gone.
    #[inline(always)]
    pub(super) fn send_short(&mut self, to: Peer, label: Label, bytes: &[u8]) -> bool {
        match self.state.peers.get_mut(to.0) {
            Some(peer) if bytes.len() < peer.fast_limit => {
                peer.send_short(self.ifaces.at_mut(0), label, bytes)
            }
            _ => self.send_short_outlined(to, label, bytes),
        }
    }

    #[inline(never)]
    fn send_short_outlined(&mut self, to: Peer, label: Label, bytes: &[u8]) -> bool {
        let Some(peer) = self.state.peers.get_mut(to.0) else { return false };
        send_short_checked(peer, &mut self.ifaces, label, bytes)
    }

    #[inline(never)]
    fn send_lone(&mut self, to: Peer, label: Label, bytes: &[u8]) -> Result<(), Error> {
        let (peer, cost) = (self.state.open_peer(to)?, Room::of(bytes.len()));
        if label.class == Class::Synchronous {
            return Err(Invalid::NoProtocol.into());
        } else if bytes.len() > peer.lone_limit {
            return Err(Error::too_long(peer.lone_limit));
        } else if !peer.is_clear() {
            return Err(Error::TryAgain(Resource::QueuedRequests));
        } else if !peer.credit.holds(cost) {
            return Err(Error::TryAgain(Resource::PeerStore));
        }
        let (iface, endpoint) =
            (self.ifaces.at_mut(peer.iface.into()), peer.endpoint.ok_or(Invalid::NotConnected)?);
        iface.am_bcopy(endpoint, label.lone_id(), size_of::<u64>() + bytes.len(), |message| {
            if let Some((tag, payload)) = message.split_first_chunk_mut() {
                *tag = label.tag.0.to_le_bytes();
                payload.copy_from_slice(bytes);
            }
        })?;
        peer.credit -= cost;
        Ok(())
    }

    /// Starts to send `data`, of any size. The request ends when the data is no longer needed: a
    /// small message may not have been matched by then, and a large one has.
    ///
    /// # Errors
    /// If the peer is not open, or [`Error::TryAgain`] beyond its share of `max_requests`.
    #[doc(alias = "ucp_tag_send_nbx")]
    #[inline]
    pub fn start_send<D: Source>(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let label = label.into();
        let token = match self.state.new_task_for(to) {
            Ok((token, _)) => token,
            Err(error) => return Err(Refused { error, returned: data }),
        };
        Ok(self.starting(token, |worker| {
            data.give(&mut worker.state.tasks[token.slot()].data);
            worker.launch_send(token.slot(), to, label);
        }))
    }

    #[inline(never)]
    fn launch_send(&mut self, slot: Slot, to: Peer, label: Label) {
        let (peer, data) = (&mut self.state.peers[to.0.slot()], &mut self.state.tasks[slot].data);
        if data
            .contiguous()
            .is_some_and(|bytes| send_short_checked(peer, &mut self.ifaces, label, bytes))
        {
            self.state.complete(slot, Ok(()));
        } else {
            self.engine_for(to).start_send(slot, to, label, true);
        }
    }

    /// Starts to receive into `data`. A message that is too long fills it, and ends the request
    /// as [`Error::Truncated`]; its sender is not told.
    ///
    /// Receives match in the order in which they were started, and one peer's messages in the
    /// order in which they were sent.
    ///
    /// # Errors
    /// For a stale handle; the error of a named peer that has ended and left no such message; or
    /// [`Error::TryAgain`] at `max_requests`.
    #[doc(alias("ucp_tag_recv_nbx", "ucp_tag_msg_recv_nbx"))]
    #[inline(always)]
    pub fn start_receive<D: Sink>(
        &mut self,
        wanted: impl Into<Wanted>,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let wanted = wanted.into();
        if D::IS_PLAIN
            && let Wanted::Matching(filter) = &wanted
            && self.state.store.is_empty()
            && self.state.posted.has_place_for(filter)
            && let Ok((token, task)) = self.state.new_task()
        {
            data.give(&mut task.data);
            task.await_message(&wanted);
            self.state.posted.push_newest(token.slot());
            return Ok(Request::new(token));
        }
        // Copies, so that the path above need not keep its arguments in memory.
        self.start_any_receive(identity(wanted), identity(data))
    }

    #[inline(never)]
    fn start_any_receive<D: Sink>(
        &mut self,
        wanted: Wanted,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let found = self.look_for(&wanted);
        let (entry, token) = match found.and_then(|entry| Ok((entry, self.state.new_task()?.0))) {
            Ok(new) => new,
            Err(error) => return Err(Refused { error, returned: data }),
        };
        Ok(self.starting(token, |worker| {
            let task = &mut worker.state.tasks[token.slot()];
            data.give(&mut task.data);
            task.await_message(&wanted);
            worker.launch_receive(token.slot(), &wanted, entry);
        }))
    }

    /// The stored message that a receive would take, or `None` if it would wait.
    #[inline(always)]
    pub(super) fn look_for(&self, wanted: &Wanted) -> Result<Option<Slot>, Error> {
        let filter = match wanted {
            Wanted::Matching(filter) => filter,
            Wanted::Claimed(message) => {
                let entry = self.claimed_entry(message.token)?;
                let is_held = self.state.store.entries[entry].is_held();
                return if is_held { Err(Invalid::Matched.into()) } else { Ok(Some(entry)) };
            }
        };
        let entry = self.state.store.find(filter);
        if let (None, Some(source)) = (entry, filter.source) {
            self.may_hear_from(source)?;
        }
        Ok(entry)
    }

    /// `Ok` until the peer has ended.
    #[inline]
    pub(crate) fn may_hear_from(&self, source: Peer) -> Result<(), Error> {
        let peer = self.state.peer(source)?;
        if peer.has_ended { peer.status } else { Ok(()) }
    }

    /// Starts a receive that has its data, and [awaits](Task::await_message) `wanted`.
    #[inline(always)]
    pub(super) fn launch_receive(&mut self, slot: Slot, wanted: &Wanted, entry: Option<Slot>) {
        match (entry, wanted) {
            (Some(entry), _) => self.receive_stored(slot, entry),
            (None, Wanted::Matching(filter)) => {
                self.state.posted.push(&mut self.state.tasks, slot, filter)
            }
            (None, Wanted::Claimed(_)) => {
                self.state.complete(slot, Err(Invalid::StaleHandle.into()))
            }
        }
    }

    #[inline(never)]
    fn receive_stored(&mut self, slot: Slot, entry: Slot) {
        // It never was in the queue.
        self.state.tasks[slot].phase = Phase::Idle;
        let source = self.state.store.entries[entry].envelope.source;
        let mut engine = self.engine_for(source);
        engine.consume(entry, slot, None);
        engine.serve(source);
    }

    pub(super) fn claimed_entry(&self, token: Token) -> Result<Slot, Invalid> {
        let entry =
            self.state.store.entries.get(token).filter(|entry| entry.place == Place::Claimed);
        entry.map(|_| token.slot()).ok_or(Invalid::StaleHandle)
    }

    /// The earliest message that has arrived and that `filter` accepts. It makes no progress.
    #[doc(alias = "ucp_tag_probe_nb")]
    pub fn probe(&self, filter: impl Into<Filter>) -> Option<Envelope> {
        self.state.store.find(&filter.into()).map(|entry| self.state.store.entries[entry].envelope)
    }

    /// As [`probe`](Self::probe), and sets the message aside for a receive of its own.
    pub fn claim(&mut self, filter: impl Into<Filter>) -> Option<Claimed> {
        self.state.store.find(&filter.into()).map(|entry| self.claim_entry(entry))
    }

    fn claim_entry(&mut self, entry: Slot) -> Claimed {
        Claimed {
            token: self.state.store.claim(entry),
            envelope: self.state.store.entries[entry].envelope,
        }
    }

    /// Drops a claimed message. To its sender, it has been received.
    pub fn discard(&mut self, message: Claimed) -> Result<(), Error> {
        self.dismiss(self.claimed_entry(message.token)?);
        Ok(())
    }

    pub(super) fn dismiss(&mut self, entry: Slot) {
        let source = self.state.store.entries[entry].envelope.source;
        let mut engine = self.engine_for(source);
        engine.dismiss(entry, false);
        engine.serve(source);
    }

    /// Takes the next event. Events wait, in bounded memory, until they are taken.
    pub fn next_event(&mut self) -> Option<Event> {
        if let Some(entry) = self.state.store.next_unannounced() {
            return Some(Event::ActiveMessage(self.claim_entry(entry)));
        }
        loop {
            let slot = self.state.ended.pop_front(&mut self.state.peers)?;
            let (peer, state) = (Peer(self.state.peers.token(slot)?), &self.state.peers[slot]);
            if !state.is_withheld {
                return Some(Event::PeerEnded(peer, state.status.err()?));
            } else if state.entries == 0 {
                // Its handshake may have been dropped, and has nothing to hand over if not.
                let _ = self.abort(peer);
            }
        }
    }
}
