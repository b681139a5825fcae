//! What the futures of [`task`](crate::task) need of the worker.
//!
//! A future's receive is posted and matched like any other. But the future can be dropped until it
//! has returned its message, so the message stays *reserved* until then, and can be put back.

use core::task::Waker;

use crate::ops::IfaceOps;
use crate::worker::data::Incoming;
use crate::worker::matching::{Body, Message, Place};
use crate::worker::protocols::Binding;
use crate::worker::request::{ReceiveMode, Taker};
use crate::worker::storage::MessageId;
use crate::worker::{
    Claimed, Envelope, Filter, Finished, Peer, ReceiveError, Request, Wanted, Worker,
};
use crate::{Buffer, Error, Invalid, Refused};

/// How a future's receive has ended.
pub(crate) enum Reception {
    Received(Result<Envelope, ReceiveError>),
    /// The message is the future's, and has yet to be received.
    Reserved(Claimed),
}

impl<I: IfaceOps> Worker<I> {
    /// The record of a reserved message, unless its peer has been removed.
    fn reserved(&self, message: Claimed) -> Result<&Message, Error> {
        let record = self.state.unexpected.messages.get(message.handle);
        record.filter(|record| record.place == Place::Reserved).ok_or(Error::Canceled)
    }

    /// Reserves the message that a new receive would take, if that has arrived.
    pub(crate) fn reserve(&mut self, wanted: &Wanted) -> Result<Option<Claimed>, Error> {
        Ok(self.look_for(wanted)?.map(|message| self.set_aside(message, Place::Reserved)))
    }

    /// Posts a future's receive, for which nothing could be reserved. With no buffer, it only
    /// reserves its message.
    pub(crate) fn post_revocable(
        &mut self,
        filter: Filter,
        buffer: Buffer,
    ) -> Result<Request<Buffer>, Refused<Buffer>> {
        let mode = if buffer.is_empty() { ReceiveMode::Reserve } else { ReceiveMode::Revocable };
        let request = self.state.new_request::<Buffer, Incoming>(None, buffer)?;
        self.state.post(request.id, filter, mode);
        Ok(Request::new(request))
    }

    /// Whether a reserved message's payload has yet to come, and so needs a request.
    pub(crate) fn is_coming(&self, message: Claimed) -> bool {
        self.reserved(message).is_ok_and(Message::is_coming)
    }

    /// Whether a reserved message's payload is in a future's buffer, or on its way there.
    pub(crate) fn is_held(&self, message: Claimed) -> bool {
        self.reserved(message).is_ok_and(|record| matches!(record.body, Body::Held))
    }

    /// Starts to receive a reserved message whose payload has yet to come.
    pub(crate) fn start_revocable(
        &mut self,
        message: Claimed,
        buffer: Buffer,
    ) -> Result<Request<Buffer>, Refused<Buffer>> {
        let request = self.state.new_request::<Buffer, Incoming>(None, buffer)?;
        self.state.bind(
            request.id,
            Binding { message: message.handle.id, posted: None },
            ReceiveMode::Revocable,
        );
        Ok(Request::new(request))
    }

    /// Takes over the request that a dropped future left with a reserved message, if there is one.
    pub(crate) fn adopt(&mut self, message: Claimed) -> Option<Request<Buffer>> {
        let holder = self.reserved(message).ok()?.receive?;
        self.state.requests[holder].attach().taker = Taker::Program;
        Some(Request::new(self.state.requests.handle(holder)))
    }

    /// Receives a reserved message now, if the worker's own storage has all that there is of it.
    pub(crate) fn read_reserved(
        &mut self,
        message: Claimed,
        into: &mut [u8],
    ) -> Option<Result<Envelope, ReceiveError>> {
        match self.reserved(message) {
            Ok(_) => self.state.read_stored(message.handle.id, into),
            Err(error) => Some(Err(ReceiveError { error, envelope: Some(message.envelope) })),
        }
    }

    /// Drops a reserved message. To its sender, it has been received.
    pub(crate) fn discard_reserved(&mut self, message: Claimed) {
        if self.reserved(message).is_ok() {
            self.state.discard(message.handle.id);
        }
    }

    /// Returns a reserved message to its place, for the next receive.
    pub(crate) fn unreserve(&mut self, message: Claimed) {
        if self.reserved(message).is_ok() {
            self.state.put_back(message.handle.id);
        }
    }

    fn message_of(&mut self, request: Request<Buffer>) -> Option<MessageId> {
        let message = self.state.requests.get(request.0)?.attachments.as_ref()?.message?;
        self.state.unexpected.messages.get(message).map(|_| message.id)
    }

    /// Whether a reserved message has gone with its peer, or an earlier one that `filter` accepts has
    /// been put back.
    pub(crate) fn is_superseded(&self, message: Claimed, filter: &Filter) -> bool {
        let unexpected = &self.state.unexpected;
        let is_earlier = |first| unexpected.is_earlier(first, message.handle.id);
        self.reserved(message).is_err() || unexpected.find(filter).is_some_and(is_earlier)
    }

    /// The message that a future's receive has reserved, if it has.
    pub(crate) fn reservation(&mut self, request: Request<Buffer>) -> Option<Claimed> {
        self.message_of(request).map(|message| self.set_aside(message, Place::Reserved))
    }

    /// Takes a future's receive, which has ended. A message that it has received is gone for good.
    pub(crate) fn take_revocable(
        &mut self,
        request: Request<Buffer>,
    ) -> Result<(Reception, Buffer), Error> {
        let (message, envelope) = (self.reservation(request), self.request(request.0)?.envelope);
        if let Some(message) = message.filter(|_| envelope.is_some()) {
            self.discard_reserved(message);
        }
        let Finished { status, data, .. } = self.take(request)?.ok_or(Invalid::StaleHandle)?;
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
    pub(crate) fn revoke_receive(&mut self, request: Request<Buffer>) -> Option<Buffer> {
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
        self.take_or_abandon(request)
    }

    /// Gives up a future's request, and gives its buffer if it has ended.
    pub(crate) fn take_or_abandon(&mut self, request: Request<Buffer>) -> Option<Buffer> {
        let finished = self.take(request);
        if let Ok(None) = finished {
            self.state.abandon(request.0.id);
        }
        finished.ok()?.map(|finished| finished.data)
    }

    /// Whether the calls above have left something for [`serve_futures`](Self::serve_futures).
    pub(crate) const fn has_deferred_work(&self) -> bool {
        self.state.has_deferred_work
    }

    pub(crate) fn serve_futures(&mut self) {
        self.run_deferred_work();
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
