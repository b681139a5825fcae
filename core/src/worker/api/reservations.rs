//! How the futures of [`task`](crate::task) receive.
//!
//! They never post a receive. A message stays in the store, in its place, from when a future
//! reserves it until that future returns it. So a future that is dropped has only to unreserve it.

use crate::collections::Slot;
use crate::ops::IfaceOps;
use crate::unwind::guarded;
use crate::worker::matching::{Body, Entry, Place};
use crate::worker::{Claimed, Request, Wanted, Worker};
use crate::{Buffer, Error, Invalid, Refused};

impl<I: IfaceOps> Worker<I> {
    fn message_at(&self, entry: Slot) -> Claimed {
        let entries = &self.state.store.entries;
        Claimed {
            envelope: entries[entry].envelope,
            token: entries.token(entry).unwrap_or_default(),
        }
    }

    /// The entry of a message, unless a plain call has taken it or its peer has been removed.
    fn reserved(&mut self, message: Claimed) -> Result<&mut Entry, Error> {
        let entry = self.state.store.entries.get_mut(message.token);
        entry.filter(|entry| entry.is_reserved).ok_or(Error::Canceled)
    }

    /// Reserves the earliest message that is wanted and not reserved, if one has arrived.
    pub(crate) fn reserve(&mut self, wanted: &Wanted) -> Result<Option<Claimed>, Error> {
        let store = &self.state.store;
        let is_free = |entry: &Slot| !store.entries[*entry].is_reserved;
        let entry = match *wanted {
            Wanted::Claimed(message) => {
                Some(self.claimed_entry(message.token)?).filter(is_free).ok_or(Invalid::Matched)?
            }
            Wanted::Matching(filter) => match (store.accepted(filter).find(is_free), filter.source)
            {
                (Some(entry), _) => entry,
                (None, Some(source)) => return self.may_hear_from(source).map(|()| None),
                (None, None) => return Ok(None),
            },
        };
        self.state.store.entries[entry].is_reserved = true;
        Ok(Some(self.message_at(entry)))
    }

    /// Reserves a tagged message if it is still there and is not reserved. Returns whether it did.
    pub(crate) fn reserve_offered(&mut self, message: Claimed) -> bool {
        let entry = self.state.store.entries.get_mut(message.token);
        let entry = entry.filter(|entry| entry.place == Place::Indexed && !entry.is_reserved);
        entry.map(|entry| entry.is_reserved = true).is_some()
    }

    pub(crate) fn unreserve(&mut self, message: Claimed) {
        if let Ok(entry) = self.reserved(message) {
            entry.is_reserved = false;
        }
    }

    /// Gives each tagged message once, in the order of arrival.
    pub(crate) fn next_arrival(&mut self) -> Option<Claimed> {
        self.state.store.next_unoffered().map(|entry| self.message_at(entry))
    }

    /// Drops a reserved message. To its sender, it has been received.
    pub(crate) fn discard_reserved(&mut self, message: Claimed) {
        if self.reserved(message).is_ok() {
            self.dismiss(message.token.slot());
        }
    }

    /// Receives a reserved message now, unless its data has yet to come or a request holds it.
    pub(crate) fn read_reserved(
        &mut self,
        message: Claimed,
        into: &mut [u8],
    ) -> Option<Result<(), Error>> {
        let len = message.envelope.len;
        let status = match self.reserved(message).map(|entry| entry.body) {
            Err(error) | Ok(Body::Lost(error)) => Err(error),
            Ok(body @ (Body::Inline { .. } | Body::Chained(_))) if body.stored() == len => {
                self.state.store.read(body, |offset, bytes| {
                    let room = into.get_mut(offset..).unwrap_or_default();
                    let fits = room.len().min(bytes.len());
                    room[..fits].copy_from_slice(&bytes[..fits]);
                });
                if len <= into.len() { Ok(()) } else { Err(Error::Truncated) }
            }
            Ok(_) => return None,
        };
        self.discard_reserved(message);
        Some(status)
    }

    /// Starts to receive a reserved message, which stays in the store until it is discarded.
    pub(crate) fn start_held(
        &mut self,
        message: Claimed,
        buffer: Buffer,
    ) -> Result<Request<Buffer>, Refused<Buffer>> {
        let is_held = self.reserved(message).map(|entry| entry.is_held());
        let checked = is_held.and_then(|is_held| (!is_held).then_some(()).ok_or(Error::Canceled));
        let (request, task) = match checked.and_then(|()| self.state.new_task()) {
            Ok(new) => new,
            Err(error) => return Err(Refused { error, returned: buffer }),
        };
        task.data.set(buffer);
        let (source, body) = (message.envelope.source, Body::Held { request, is_awaited: true });
        let start = |worker: &mut Self| {
            let mut engine = worker.engine_for(source);
            engine.consume(message.token.slot(), request.slot(), Some(body));
            engine.serve(source);
        };
        // The future never hears of the request, so it is left for the next receive.
        guarded(self, start, |worker| {
            worker.state.note_unwinding();
            if !worker.leave_held(message) {
                worker.state.disown(request);
            }
        });
        Ok(Request::new(request))
    }

    /// Takes over the request that a dropped future left for a reserved message, if there is one.
    pub(crate) fn adopt_held(&mut self, message: Claimed) -> Option<Request<()>> {
        let Body::Held { request, is_awaited: is_awaited @ false } =
            &mut self.reserved(message).ok()?.body
        else {
            return None;
        };
        *is_awaited = true;
        Some(Request::new(*request))
    }

    /// Leaves a message's request for the next receive. Returns `false` if the message is gone.
    pub(crate) fn leave_held(&mut self, message: Claimed) -> bool {
        let body = self.state.store.entries.get_mut(message.token).map(|entry| &mut entry.body);
        let Some(Body::Held { request, is_awaited }) = body else { return false };
        (*is_awaited, self.state.tasks[request.slot()].waker) = (false, None);
        true
    }
}
