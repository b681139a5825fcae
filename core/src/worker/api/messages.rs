//! Sending and receiving without blocking.

use crate::memory::INLINE_COPY;
use crate::ops::IfaceOps;
use crate::worker::data::{Data, Incoming, Nothing, Outgoing};
use crate::worker::label::Class;
use crate::worker::matching::{Fate, Place};
use crate::worker::protocols::{Binding, Op, Send, eager};
use crate::worker::request::{ReceiveMode, Stage, Taker};
use crate::worker::state::{Arming, State};
use crate::worker::storage::{MessageId, RequestId};
use crate::worker::wire::TagHeader;
use crate::worker::{
    Claimed, Envelope, Event, Filter, Label, Peer, Request, Sink, Source, Wanted, Worker,
};
use crate::{Error, Invalid, Refused};

/// From this length, a poll costs little beside the copy of a send.
const MIN_POLLING_SEND: usize = 4096;

const IS_BARE_METAL: bool = cfg!(target_os = "none");

/// # Messages
impl<I: IfaceOps> Worker<I> {
    /// Sends a message that fits in one segment, now or not at all. It is copied, so there is no
    /// request: this is the fastest way to send a small one.
    ///
    /// # Errors
    /// [`Error::TryAgain`] if the peer's credits, or the transport, leave no room, or if earlier
    /// operations are waiting. [`Invalid::TooLong`] gives the limit, and a synchronous label is
    /// [`Invalid::NoProtocol`].
    #[inline(always)]
    pub fn try_send(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let max_whole = match self.state.peer(to)?.connected() {
            Ok(connection) => connection.max_whole,
            Err(error) => return Err(self.state.refuse_at_once(to.0.id, error)),
        };
        let label = label.into();
        if label.class == Class::Synchronous {
            return Err(Invalid::NoProtocol.into());
        } else if bytes.len() > max_whole {
            return Err(Error::too_long(max_whole));
        }
        match Self::copies_inline(bytes) {
            true => self.post_whole(to, TagHeader::new(label), bytes),
            false => self.post_whole_outlined(to, TagHeader::new(label), bytes),
        }
    }

    /// Starts to send `data`, of any size. The request ends when the data is no longer needed: a
    /// small message may not have been matched by then, and a large one has. A send of 4 KiB or
    /// more that cannot end at once calls [`progress`](Self::progress), unless the worker is armed.
    ///
    /// # Errors
    /// If the peer has ended or is being closed, or [`Error::TryAgain`] if no request is free.
    #[doc(alias = "ucp_tag_send_nbx")]
    #[inline(always)]
    pub fn start_send<D: Source>(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        mut data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let label = label.into();
        if self.state.has_spare_request()
            && let Some(bytes) = Data::piece_of(&mut data)
            && self.send_if_copied(to, label, bytes)
        {
            let (handle, request) = self.state.new_plain_request(data)?;
            request.result = Some(Ok(()));
            self.state.is_poll_owed = true;
            return Ok(Request::new(handle));
        }
        self.queue_send(to, label, data)
    }

    /// Sends a message at once, if that is possible and the cost model would have it copied in one
    /// piece. Returns whether it has gone.
    #[inline(always)]
    pub(super) fn send_if_copied(&mut self, to: Peer, label: Label, bytes: &[u8]) -> bool {
        label.class != Class::Synchronous
            && self.state.peers.get(to.0).is_some_and(|peer| bytes.len() < peer.send_copy_below)
            && match Self::copies_inline(bytes) {
                true => self.post_whole(to, TagHeader::new(label), bytes).is_ok(),
                false => self.post_whole_outlined(to, TagHeader::new(label), bytes).is_ok(),
            }
    }

    /// Up to `INLINE_COPY` the copy takes no call, so nothing has to be kept across one. To have that
    /// case in the caller saves about 50 instructions. Bare metal has no flash for it.
    #[inline(always)]
    const fn copies_inline(bytes: &[u8]) -> bool {
        bytes.len() <= INLINE_COPY && !IS_BARE_METAL
    }

    #[inline(never)]
    fn post_whole_outlined(
        &mut self,
        to: Peer,
        header: TagHeader,
        bytes: &[u8],
    ) -> Result<(), Error> {
        self.post_whole(to, header, bytes)
    }

    /// Sends a message that fits in one segment to an open peer, unless it would have to wait.
    #[inline(always)]
    fn post_whole(&mut self, to: Peer, header: TagHeader, bytes: &[u8]) -> Result<(), Error> {
        let peer = self.state.peers.get_mut(to.0).ok_or(Invalid::StaleHandle)?;
        let lane = peer.connection.as_ref().ok_or(Invalid::NotConnected)?.lane;
        let iface = self.ifaces.get_mut(usize::from(lane.iface)).ok_or(Invalid::NotConnected)?;
        eager::send_whole(peer, iface, lane.endpoint, header, bytes)
    }

    /// Starts a send that could not be copied to the transport at once.
    #[inline(never)]
    pub(super) fn queue_send<D: Source>(
        &mut self,
        to: Peer,
        label: Label,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let request = self.state.new_request::<D, Outgoing>(Some(to), data)?;
        Ok(self.launch(request, |worker| worker.submit_send(request.id, to, label)))
    }

    /// Has a new request send its data.
    #[inline]
    pub(super) fn submit_send(&mut self, id: RequestId, to: Peer, label: Label) {
        let send = Op::Send(Send { label, is_pipelined: self.state.peers[to.0.id].running > 0 });
        self.state.submit(id, to, send);
        self.run_deferred_work();
        self.poll_if_held(id);
    }

    /// Makes progress if a long send has not ended at its start, as when it needs credits or an
    /// RTR. A program that starts many would otherwise leave its peer idle until it waits. On Zen 3
    /// this takes an eighth off a stream of 64 KiB. A poll would disarm a worker that is armed.
    fn poll_if_held(&mut self, id: RequestId) {
        let is_long = self.state.requests[id].data.len() >= MIN_POLLING_SEND;
        if !is_long || self.state.arming == Arming::Armed || self.state.is_batching(id) {
            return;
        }
        // The first poll may take one message and no more.
        for _ in 0..2 {
            if self.state.requests[id].result.is_some() || self.progress() == 0 {
                break;
            }
            self.state.arming = Arming::Overtaken;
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
    /// [`Error::TryAgain`] if no request is free.
    #[doc(alias("ucp_tag_recv_nbx", "ucp_tag_msg_recv_nbx"))]
    #[inline(always)]
    pub fn start_receive<D: Sink>(
        &mut self,
        wanted: impl Into<Wanted>,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let (state, Filter { tag, mask, source }) = match wanted.into() {
            Wanted::Matching(filter) => (&mut self.state, filter),
            claimed => return self.match_receive(claimed, data),
        };
        // Each use gets its own copy, so that the common case can keep it in registers.
        let filter = move || Filter { tag, mask, source };
        if D::IS_DATATYPE || !state.has_spare_request() || !state.must_wait(filter()) {
            return self.match_receive(filter().into(), data);
        }
        let posted = state.posted.number(filter());
        let (handle, request) = state.new_plain_request(data)?;
        request.stage = Stage::Posted(posted, ReceiveMode::Plain);
        state.append_posted(handle.id);
        Ok(Request::new(handle))
    }

    /// Starts a receive that may have more to do than to join the posted queue.
    #[cold]
    fn match_receive<D: Sink>(
        &mut self,
        wanted: Wanted,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let message = match self.look_for(&wanted) {
            Ok(message) => message,
            Err(error) => return Err(Refused { error, returned: data }),
        };
        let request = self.state.new_request::<D, Incoming>(None, data)?;
        Ok(self.launch(request, |worker| worker.launch_receive(request.id, &wanted, message)))
    }

    /// Has the earliest message that `filter` accepts discarded, now or when it comes: the reply to
    /// a call that has timed out, say. It takes its turn, and a request, as a receive would.
    /// It keeps that request until the message comes, or the peer that it names ends.
    ///
    /// # Errors
    /// As for [`start_receive`](Self::start_receive).
    pub fn discard_next(&mut self, filter: impl Into<Filter>) -> Result<(), Error> {
        let filter = filter.into();
        if let Some(message) = self.look_for(&filter.into())? {
            self.state.discard(message);
        } else {
            let id = self.state.new_request::<(), Nothing>(None, ())?.id;
            self.state.requests[id].attach().taker = Taker::Nobody;
            self.state.post(id, filter, ReceiveMode::Discard);
        }
        self.run_deferred_work();
        Ok(())
    }

    /// The message that a new receive takes, or `None` if it must wait.
    #[inline]
    pub(super) fn look_for(&mut self, wanted: &Wanted) -> Result<Option<MessageId>, Error> {
        self.state.posted.pass_turn();
        match wanted {
            Wanted::Matching(filter) => self.state.search(*filter),
            Wanted::Claimed(message) => Ok(Some(self.claimed(message)?)),
        }
    }

    fn launch_receive(&mut self, id: RequestId, wanted: &Wanted, message: Option<MessageId>) {
        let filter = wanted.filter();
        if let Some(message) = message {
            let posted = filter.map(|filter| self.state.posted.number(filter));
            self.state.bind(id, Binding { message, posted }, ReceiveMode::Plain);
        } else if let Some(filter) = filter {
            self.state.post(id, filter, ReceiveMode::Plain);
        }
    }

    fn claimed(&self, message: &Claimed) -> Result<MessageId, Invalid> {
        match self.state.unexpected.messages.get(message.handle).map(|record| record.place) {
            Some(Place::Claimed) => Ok(message.handle.id),
            Some(Place::Matched | Place::Reserved) => Err(Invalid::Matched),
            _ => Err(Invalid::StaleHandle),
        }
    }

    /// The earliest message that has arrived and that `filter` accepts. It makes no progress.
    #[doc(alias = "ucp_tag_probe_nb")]
    #[inline]
    pub fn probe(&self, filter: impl Into<Filter>) -> Option<Envelope> {
        if self.state.unexpected.is_empty() {
            return None;
        }
        let message = self.state.first_seen(&filter.into())?;
        Some(self.state.unexpected.messages[message].envelope)
    }

    /// As [`probe`](Self::probe), and sets the message aside for a receive of its own.
    #[doc(alias("mprobe", "MPI_Improbe"))]
    pub fn claim(&mut self, filter: impl Into<Filter>) -> Option<Claimed> {
        let filter = filter.into();
        let message = self.state.first_seen(&filter)?;
        self.state.posted.pass_turn();
        self.state.candidates.pass(&filter, self.state.unexpected.messages[message].envelope);
        Some(self.set_aside(message, Place::Claimed))
    }

    pub(super) fn set_aside(&mut self, id: MessageId, place: Place) -> Claimed {
        let unexpected = &mut self.state.unexpected;
        unexpected.dequeue(id, place);
        if place == Place::Claimed {
            unexpected.messages[id].if_put_back = Fate::Claimed;
        }
        Claimed {
            envelope: unexpected.messages[id].envelope,
            handle: unexpected.messages.handle(id),
        }
    }

    /// Drops a claimed message. To its sender, it has been received.
    pub fn discard(&mut self, message: Claimed) -> Result<(), Error> {
        self.state.discard(self.claimed(&message)?);
        self.run_deferred_work();
        Ok(())
    }

    /// Takes the earliest event. Events wait, in bounded memory, until they are taken.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.run_deferred_work();
        let has_none = self.state.unexpected.active.is_empty() && self.state.ended.is_empty();
        if has_none { None } else { self.earliest_event() }
    }

    #[inline(never)]
    fn earliest_event(&mut self) -> Option<Event> {
        loop {
            let State { unexpected, ended, peers, .. } = &mut self.state;
            let ended_at = ended.front().and_then(|id| peers[id].event).unwrap_or(u64::MAX);
            let is_first = |&message: &MessageId| unexpected.messages[message].order <= ended_at;
            if let Some(message) = unexpected.active.front().filter(is_first) {
                return Some(Event::ActiveMessage(self.set_aside(message, Place::Claimed)));
            }
            let id = ended.pop_front(peers)?;
            let peer = Peer(peers.handle(id));
            peers[id].event = None;
            if !peers[id].is_withheld {
                return Some(Event::PeerEnded(peer, peers[id].ending()?));
            } else if peers[id].messages.list.is_empty() {
                // The program never had this peer, and it left no message, so nothing else would free it.
                let _ = self.abort(peer);
            }
        }
    }
}
