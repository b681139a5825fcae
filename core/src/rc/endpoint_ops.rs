//! [`EndpointOps`] for [`RcIface`].

use core::task::Waker;

use super::RcIface;
use super::send::{Form, ZeroCopy};
use super::state::Owed;
use crate::device::DeviceOps;
use crate::memory::{Gather, RemoteKey, concatenate};
use crate::ops::{
    Address, AmId, Capabilities, Completion, Endpoint, EndpointOps, Kept, Outcome, Pending,
};
use crate::{Atomic, Error, Invalid, Refused, SetupError, Word};

impl<D: DeviceOps> EndpointOps for RcIface<D> {
    #[inline]
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn endpoint_capabilities(&self, endpoint: Endpoint) -> Result<Capabilities, Error> {
        self.capabilities_of(endpoint)
    }

    fn create_endpoint(&mut self) -> Result<Endpoint, SetupError> {
        self.check_open("creating an endpoint")?;
        self.create()
    }

    fn address(&self, endpoint: Endpoint) -> Result<Address, Error> {
        self.address_of(endpoint)
    }

    fn connect(&mut self, endpoint: Endpoint, peer: &Address) -> Result<(), SetupError> {
        self.connect_to(endpoint, peer)
    }

    #[inline]
    fn status(&self, endpoint: Endpoint) -> Result<(), Error> {
        self.connected(endpoint).map(drop)
    }

    fn destroy_endpoint(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        self.destroy(endpoint)
    }

    #[inline(always)]
    fn am_short(
        &mut self,
        to: Endpoint,
        id: AmId,
        header: u64,
        payload: &[u8],
    ) -> Result<(), Error> {
        self.send_message(to, id, Form::Short, size_of::<u64>() + payload.len(), move |bytes| {
            concatenate(bytes, &[&header.to_le_bytes(), payload]);
        })
    }

    #[inline]
    fn am_short_iov(&mut self, to: Endpoint, id: AmId, parts: &[&[u8]]) -> Result<(), Error> {
        let len = parts.iter().fold(0usize, |len, part| len.saturating_add(part.len()));
        self.send_message(to, id, Form::Short, len, move |bytes| concatenate(bytes, parts))
    }

    #[inline(always)]
    fn am_bcopy(
        &mut self,
        to: Endpoint,
        id: AmId,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        self.send_message(to, id, Form::Bcopy, len, fill)
    }

    fn am_zcopy<G: Gather>(
        &mut self,
        to: Endpoint,
        id: AmId,
        header: &[u8],
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        self.send_zero_copy(to, ZeroCopy::Message { id, header }, buffers)
    }

    #[inline]
    fn put_short(&mut self, to: Endpoint, key: RemoteKey, bytes: &[u8]) -> Result<(), Error> {
        self.send_put(to, &key, Form::Short, bytes.len(), move |into| concatenate(into, &[bytes]))
    }

    #[inline]
    fn put_bcopy(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        self.send_put(to, &key, Form::Bcopy, len, fill)
    }

    fn put_zcopy<G: Gather>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        self.send_zero_copy(to, ZeroCopy::Put { key: &key }, buffers)
    }

    fn put_notify<G: Gather>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        buffers: G,
        id: AmId,
        notice: &[u8],
    ) -> Result<Completion, Refused<G>> {
        self.send_zero_copy(to, ZeroCopy::PutNotify { key: &key, id, notice }, buffers)
    }

    fn get_short(
        &mut self,
        from: Endpoint,
        key: RemoteKey,
        len: usize,
    ) -> Result<Completion, Error> {
        self.send_get(from, &key, Form::Short, len)
    }

    fn get_bcopy(
        &mut self,
        from: Endpoint,
        key: RemoteKey,
        len: usize,
    ) -> Result<Completion, Error> {
        self.send_get(from, &key, Form::Bcopy, len)
    }

    fn get_zcopy<G: Gather>(
        &mut self,
        from: Endpoint,
        key: RemoteKey,
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        self.send_zero_copy(from, ZeroCopy::Get { key: &key }, buffers)
    }

    #[inline]
    fn atomic_post<W: Word>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: Atomic<W>,
    ) -> Result<(), Error> {
        self.post_atomic(to, &key, atomic.into())
    }

    #[inline]
    fn atomic_fetch<W: Word>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: Atomic<W>,
    ) -> Result<Completion, Error> {
        self.fetch_atomic(to, &key, atomic.into())
    }

    fn flush(&mut self, endpoint: Endpoint) -> Result<Option<Completion>, Error> {
        self.start_flush(endpoint)
    }

    fn poll_flush(&mut self, endpoint: Endpoint) -> Result<bool, Error> {
        let slot = self.connected(endpoint)?;
        let is_done = self.flush_step(slot);
        self.count_flush(slot, is_done);
        Ok(is_done)
    }

    fn cancel(&mut self, endpoint: Endpoint) -> Result<bool, Error> {
        let slot = self.existing(endpoint)?;
        self.end_endpoint(slot, Error::Canceled);
        Ok(self.connections[slot].operations.is_empty())
    }

    fn fence(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        let slot = self.connected(endpoint)?;
        let connection = &mut self.connections[slot];
        connection.counters.fence += 1;
        if self.settings.fences {
            // Falling behind the iface's number makes a fence due on this endpoint alone.
            connection.fence.seq = self.fence_seq.wrapping_sub(1);
        }
        Ok(())
    }

    fn check(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        self.connected(endpoint).map(|slot| self.owe(slot, Owed::MARKER))
    }

    fn pending_add(&mut self, endpoint: Endpoint, user_data: u64) -> Result<Pending, Error> {
        self.enqueue(endpoint, user_data)
    }

    fn pending_remove(&mut self, request: Pending) -> Result<u64, Error> {
        let (slot, user_data) = self.arbiter.remove(request.0).ok_or(Invalid::StaleHandle)?;
        // The next request may need something else than this one was waiting for.
        self.schedule(slot);
        Ok(user_data)
    }

    fn pending_purge(&mut self, endpoint: Endpoint, purged: impl FnMut(u64)) -> Result<(), Error> {
        self.existing(endpoint).map(|slot| self.purge(slot, purged))
    }

    #[inline]
    fn is_finished(&self, completion: Completion) -> Result<bool, Error> {
        Ok(self.operations.get(completion.0).ok_or(Invalid::StaleHandle)?.status.is_some())
    }

    #[inline]
    fn take(&mut self, completion: Completion) -> Result<Option<Outcome<'_>>, Error> {
        self.take_outcome(completion)
    }

    fn abandon(&mut self, completion: Completion) -> Result<(), Error> {
        self.abandon_outcome(completion)
    }

    #[inline]
    fn set_user_data(&mut self, completion: Completion, user_data: u64) -> Result<(), Error> {
        self.operation(completion)?.user_data = user_data;
        Ok(())
    }

    fn set_waker(&mut self, completion: Completion, waker: &Waker) -> Result<(), Error> {
        self.wake_on_end(completion, waker)
    }

    fn kept(&self, message: Kept) -> Result<&[u8], Error> {
        Ok(self.receives.kept_payload(message.0)?)
    }

    fn release(&mut self, message: Kept) -> Result<(), Error> {
        Ok(self.receives.release(message.0)?)
    }
}
