//! What the futures of [`task`](crate::task) need of the worker.
//!
//! A future's receive is posted and matched like any other. But the future can be dropped until it
//! has returned its message, so the message stays *reserved* until then, and can be put back.

use core::task::Waker;

use crate::device::DeviceOps;
use crate::ops::{IfaceOps, Internal};
use crate::proto::LaneId;
use crate::worker::data::{Nothing, Parcel};
use crate::worker::matching::{Body, Message, Place};
use crate::worker::peer::Teardown;
use crate::worker::protocols::Binding;
use crate::worker::request::{ReceiveMode, RequestState, Taker};
use crate::worker::state::Arming;
use crate::worker::storage::{Handle, MessageId, RequestId, Reserved, kind};
use crate::worker::{
    Claimed, Envelope, Filter, Label, Peer, ReceiveError, Request, Wanted, Worker,
};
use crate::{Buffer, Error, Instant};

/// How a future's receive has ended.
pub(crate) enum Reception {
    Received(Result<Envelope, ReceiveError>),
    /// The message is the future's, and has yet to be received.
    Reserved(Claimed),
}

/// What a future has of the worker's, and must give up if it is dropped.
#[derive(Clone, Copy)]
pub(crate) enum Holding {
    Receive(Request<Buffer>),
    Request(Request<Buffer>),
    Message(Handle<kind::Message>),
    /// A peer that it was to close or to connect.
    Peer(Peer),
}

impl From<Claimed> for Holding {
    fn from(message: Claimed) -> Self {
        Self::Message(message.handle)
    }
}

/// The holdings of the futures that are dropped while the worker is lent out, and so out of reach.
pub(crate) type Orphans = Reserved<Holding>;

impl RequestState {
    /// Takes the data of a request that has ended.
    fn unload(&mut self) -> Parcel {
        let needs_finish = core::mem::take(&mut self.attach().needs_finish);
        Parcel::unload(&mut self.data, needs_finish)
    }
}

impl<I: IfaceOps> Worker<I> {
    /// [`DeviceOps::use_edges`], for the device of one of the [`ifaces`](Self::ifaces).
    pub(crate) fn use_edges(&mut self, iface: usize) -> bool {
        let iface = self.ifaces.get_mut(iface);
        iface.is_some_and(|iface| iface.engine_mut(Internal).device_mut().use_edges())
    }

    /// Says that the program sleeps whenever it has no work, so that protocols spare wake-ups.
    #[doc(hidden)]
    pub const fn expect_sleep(&mut self) {
        self.state.sleeps_eagerly = true;
    }

    /// Lets the devices collect what is posted until [`ring_doorbells`](Self::ring_doorbells). A
    /// peer that sleeps is then woken once for all the fragments of a message.
    pub(crate) fn hold_doorbells(&mut self) {
        for iface in self.ifaces.iter_mut() {
            iface.engine_mut(Internal).device_mut().hold_doorbell();
        }
    }

    pub(crate) fn ring_doorbells(&mut self) {
        for iface in self.ifaces.iter_mut() {
            iface.engine_mut(Internal).device_mut().ring_doorbell();
        }
    }

    /// The iface that has taken all that was sent to `peer`, if the worker is still armed and
    /// nothing waits for a poll of that.
    pub(crate) fn armed_iface_of(&self, peer: Peer) -> Option<usize> {
        let peer = self.state.peer(peer).ok()?;
        let is_served = LaneId::all().all(|lane| !peer.service.pending.contains(lane));
        let lane = peer.connected().ok()?.lane;
        let is_alone = peer.side_lanes.iter().all(Option::is_none);
        (self.state.arming == Arming::Armed && is_served && is_alone).then_some(lane.iface.into())
    }

    /// Storage for them, with room for every request, message and peer.
    pub(crate) const fn orphans(&mut self) -> &mut Option<Orphans> {
        &mut self.state.orphans
    }

    /// Gives up a holding, and gives its data back if that is free.
    pub(crate) fn release(&mut self, holding: Holding) -> Option<Parcel> {
        match holding {
            Holding::Receive(request) => return self.revoke_receive(request),
            Holding::Request(request) => return self.withdraw(request),
            Holding::Message(message) if self.reserved(message).is_ok() => {
                self.state.put_back(message.id)
            }
            Holding::Message(_) => {}
            Holding::Peer(peer) => self.state.end_peer(peer, Error::Canceled, Teardown::Abort),
        }
        None
    }

    /// The record of a reserved message, unless its peer has been removed.
    fn reserved(&self, message: Handle<kind::Message>) -> Result<&Message, Error> {
        let record = self.state.unexpected.messages.get(message);
        record.filter(|record| record.place == Place::Reserved).ok_or(Error::Canceled)
    }

    /// Reserves the message that a new receive would take, if that has arrived.
    pub(crate) fn reserve(&mut self, wanted: &Wanted) -> Result<Option<Claimed>, Error> {
        Ok(self.look_for(wanted)?.map(|message| self.set_aside(message, Place::Reserved)))
    }

    /// A new request, which takes the data of `parcel` unless it is refused.
    fn request_for(
        &mut self,
        peer: Option<Peer>,
        parcel: &mut Parcel,
    ) -> Result<Handle<kind::Request>, Error> {
        let handle = self.state.new_request::<(), Nothing>(peer, ())?;
        let request = &mut self.state.requests[handle.id];
        request.attach().needs_finish = parcel.load(&mut request.data);
        Ok(handle)
    }

    /// As [`start_send`](Self::start_send), for data of any type.
    pub(crate) fn send_parcel(
        &mut self,
        to: Peer,
        label: Label,
        parcel: &mut Parcel,
    ) -> Result<Request<Buffer>, Error> {
        let request = self.request_for(Some(to), parcel)?;
        Ok(self.launch(request, |worker| worker.submit_send(request.id, to, label)))
    }

    /// Takes a future's request, which has ended, and gives its status and its data.
    pub(crate) fn take_parcel(
        &mut self,
        request: Request<Buffer>,
    ) -> Result<(Result<(), Error>, Parcel), Error> {
        self.request(request.0)?;
        let parcel = self.state.requests[request.0.id].unload();
        Ok((self.hand_back(request)?.status, parcel))
    }

    /// Posts a future's receive, for which nothing could be reserved. With no buffer, it only
    /// reserves its message.
    pub(crate) fn post_revocable(
        &mut self,
        filter: Filter,
        room: &mut Parcel,
    ) -> Result<Request<Buffer>, Error> {
        let mode = if room.can_receive() { ReceiveMode::Revocable } else { ReceiveMode::Reserve };
        let request = self.request_for(None, room)?;
        self.state.post(request.id, filter, mode);
        Ok(Request::new(request))
    }

    /// Whether a reserved message's payload has yet to come, and so needs a request.
    pub(crate) fn is_coming(&self, message: Claimed) -> bool {
        self.reserved(message.handle).is_ok_and(Message::is_coming)
    }

    /// Whether a reserved message's payload is in a future's buffer, or on its way there.
    pub(crate) fn is_held(&self, message: Claimed) -> bool {
        self.reserved(message.handle).is_ok_and(|record| matches!(record.body, Body::Held))
    }

    /// Starts to receive a reserved message whose payload has yet to come.
    pub(crate) fn start_revocable(
        &mut self,
        message: Claimed,
        filter: Option<Filter>,
        room: &mut Parcel,
    ) -> Result<Request<Buffer>, Error> {
        let posted = filter.map(|filter| self.state.posted.number(filter));
        let request = self.request_for(None, room)?;
        self.state.bind(
            request.id,
            Binding { message: message.handle.id, posted },
            ReceiveMode::Revocable,
        );
        Ok(Request::new(request))
    }

    /// Whether a dropped future has left a [`Buffer`] with a reserved message.
    pub(crate) fn has_left_buffer(&self, message: Claimed) -> bool {
        let holder = self.reserved(message.handle).ok().and_then(|record| record.receive);
        holder.is_some_and(|holder| self.state.requests[holder].data.is::<Buffer>())
    }

    /// Takes over the request that a dropped future left with a reserved message, if there is one.
    pub(crate) fn adopt(&mut self, message: Claimed) -> Option<Request<Buffer>> {
        let holder = self.reserved(message.handle).ok()?.receive?;
        self.state.requests[holder].attach().taker = Taker::Program;
        Some(Request::new(self.state.requests.handle(holder)))
    }

    /// Receives a reserved message now, if the worker's own storage has all that there is of it.
    pub(crate) fn read_reserved(
        &mut self,
        message: Claimed,
        into: &mut [u8],
    ) -> Option<Result<Envelope, ReceiveError>> {
        match self.reserved(message.handle) {
            Ok(_) => self.state.read_stored(message.handle.id, into),
            Err(error) => Some(Err(ReceiveError { error, envelope: Some(message.envelope) })),
        }
    }

    /// The same, into a parcel that has made room for it.
    pub(crate) fn read_reserved_into(
        &mut self,
        message: Claimed,
        room: &mut Parcel,
    ) -> Option<Result<Envelope, ReceiveError>> {
        let write = |offset, bytes: &[u8]| room.write(offset, bytes);
        match self.reserved(message.handle) {
            Ok(_) => self.state.take_stored(message.handle.id, message.envelope.len, write),
            Err(error) => Some(Err(ReceiveError { error, envelope: Some(message.envelope) })),
        }
    }

    /// Drops a reserved message. To its sender, it has been received.
    pub(crate) fn discard_reserved(&mut self, message: Claimed) {
        if self.reserved(message.handle).is_ok() {
            self.state.discard(message.handle.id);
        }
    }

    fn message_of(&mut self, request: Request<Buffer>) -> Option<MessageId> {
        let message = self.state.requests.get(request.0)?.attachments.as_ref()?.message?;
        self.state.unexpected.messages.get(message).map(|_| message.id)
    }

    /// Whether a reserved message has gone with its peer, or an earlier one of that peer's that
    /// `filter` accepts has been put back.
    pub(crate) fn is_superseded(&self, message: Claimed, filter: &Filter) -> bool {
        let unexpected = &self.state.unexpected;
        let is_earlier = |first| unexpected.is_earlier(first, message.handle.id);
        let filter = &filter.only_from(message.envelope.source);
        self.reserved(message.handle).is_err() || unexpected.find(filter).is_some_and(is_earlier)
    }

    /// The message that a future's receive has reserved, if it has.
    pub(crate) fn reservation(&mut self, request: Request<Buffer>) -> Option<Claimed> {
        self.message_of(request).map(|message| self.set_aside(message, Place::Reserved))
    }

    /// Takes a future's receive, which has ended. A message that it has received is gone for good.
    pub(crate) fn take_revocable(
        &mut self,
        request: Request<Buffer>,
    ) -> Result<(Reception, Parcel), Error> {
        let (message, envelope) = (self.reservation(request), self.request(request.0)?.envelope);
        if let Some(message) = message.filter(|_| envelope.is_some()) {
            self.discard_reserved(message);
        }
        let (status, data) = self.take_parcel(request)?;
        let reception = match (message, envelope) {
            (Some(message), None) => Reception::Reserved(message),
            // What it had reserved has gone with its peer.
            (None, None) if status.is_ok() => Reception::Received(Err(Error::Withdrawn.into())),
            _ => Reception::Received(ReceiveError::check(status, envelope)),
        };
        Ok((reception, data))
    }

    /// Undoes the receive of a future that is dropped. Gives its buffer back, unless that must stay
    /// with the message.
    fn revoke_receive(&mut self, request: Request<Buffer>) -> Option<Parcel> {
        let (id, message) = (request.0.id, self.message_of(request));
        drop(self.state.requests.get_mut(request.0)?.attach().waker.take());
        let record = message.map(|message| &self.state.unexpected.messages[message]);
        match message.zip(record.map(|record| (record.body, record.receive == Some(id)))) {
            Some((message, (Body::Held, true))) => {
                self.state.requests[id].attach().taker = Taker::NextReceive(None);
                self.state.put_back(message);
                return None;
            }
            Some((message, (_, true))) => self.state.give_up(id, message, Error::Canceled),
            Some((message, (_, false))) => self.state.put_back(message),
            None => self.state.stop(id, Error::Canceled),
        }
        self.take_or_abandon(request.0.id)
    }

    /// Stops any other request of a future that is dropped, unless the peer may have some of it.
    fn withdraw(&mut self, request: Request<Buffer>) -> Option<Parcel> {
        let active = self.state.requests.get_mut(request.0)?.as_active();
        if active.is_some_and(|active| !active.op.is_under_way()) {
            self.stop(request.0.id, Error::Canceled);
        }
        self.take_or_abandon(request.0.id)
    }

    /// Gives up a future's request, and gives its data if it has ended.
    fn take_or_abandon(&mut self, id: RequestId) -> Option<Parcel> {
        let request = &mut self.state.requests[id];
        let parcel = request.result.map(|_| request.unload());
        self.state.abandon(id);
        parcel
    }

    /// Whether the calls above have left something for [`serve_futures`](Self::serve_futures).
    pub(crate) const fn has_deferred_work(&self) -> bool {
        self.state.has_deferred_work
    }

    pub(crate) fn serve_futures(&mut self) {
        self.run_deferred_work();
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.state.next_timer()
    }

    /// While this stays the same, a future that could not start still cannot.
    pub(crate) const fn activity(&self) -> (u32, usize) {
        (self.state.activity, self.state.requests.len())
    }

    pub(crate) fn free_requests(&self) -> usize {
        self.state.free_requests()
    }

    /// How many requests a peer has running, and whether it may start another.
    pub(crate) fn share_of(&self, peer: Peer) -> Option<(usize, bool)> {
        let state = self.state.peer(peer).ok().filter(|state| state.ending().is_none())?;
        Some((state.running, self.state.admit_request(Some(peer)).is_ok()))
    }

    /// Whether [`next_event`](Self::next_event) has something to give.
    pub(crate) fn has_event(&self) -> bool {
        !self.state.unexpected.active.is_empty() || !self.state.ended.is_empty()
    }

    /// Wakes every request's task, whether or not the request has ended.
    pub(crate) fn wake_all(&mut self) {
        let requests = &mut self.state.requests;
        let mut next = requests.next_used(None);
        while let Some(id) = next {
            requests[id].attach().waker.take().into_iter().for_each(Waker::wake);
            next = requests.next_used(next);
        }
    }
}
