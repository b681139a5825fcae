//! [`EndpointOps`] for [`RcIface`].

use core::task::Waker;

use super::RcIface;
use super::connection::CONNECTING;
use super::dma::{Form, Payload};
use super::state::flow_control::Window;
use super::state::{Cleanup, PendingControl};
use crate::device::{DeviceOps, Path};
use crate::memory::{Gather, RemoteKey, concatenate};
use crate::ops::{
    Address, AmId, Capabilities, Completion, Endpoint, EndpointOps, Kept, Outcome, Pending,
};
use crate::{Atomic, Error, Invalid, Refused, Resource, SetupError, SetupErrorKind, Word};

impl<D: DeviceOps> EndpointOps for RcIface<D> {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn endpoint_capabilities(&self, endpoint: Endpoint) -> Result<Capabilities, Error> {
        let (slot, own) = (self.connected(endpoint)?, self.capabilities);
        let within = |limit| self.am_limit(slot, limit);
        Ok(Capabilities {
            max_am_short: within(own.max_am_short),
            max_am_bcopy: within(own.max_am_bcopy),
            max_am_zcopy: within(own.max_am_zcopy),
            max_am_header: within(own.max_am_header),
            ..own
        })
    }

    fn create_endpoint(&mut self) -> Result<Endpoint, SetupError> {
        const STEP: &str = "creating an endpoint";
        self.check_open(STEP)?;
        if self.device_failed {
            let remedy = "the device has failed; open a new iface";
            return Err(SetupError::new(SetupErrorKind::Device, STEP, remedy));
        }
        let Some((token, connection)) = self.connections.claim() else {
            return Err(self.no_endpoint_left());
        };
        match self.device.create_qp(token.slot().into()) {
            Ok(qp) => {
                connection.qp = qp;
                connection.token = token;
                connection.token_bits = token.to_bits();
                self.qp_table.insert(qp.number, Endpoint(token));
                Ok(Endpoint(token))
            }
            Err(error) => {
                self.connections.remove(token.slot());
                Err(error)
            }
        }
    }

    fn address(&self, endpoint: Endpoint) -> Result<Address, Error> {
        Ok(Address {
            qp: self.connections[self.unended(endpoint)?].qp,
            device: self.device.address(),
            segment_size: self.settings.segment_size,
            mtu: self.settings.mtu,
            read_depth: self.settings.read_depth,
            grants: true,
        })
    }

    fn connect(&mut self, endpoint: Endpoint, peer: &Address) -> Result<(), SetupError> {
        let slot =
            self.unended(endpoint).map_err(|error| SetupError::for_endpoint(CONNECTING, error))?;
        if self.connections[slot].is_connected {
            return Err(SetupError::invalid(CONNECTING, "it is connected already; create another"));
        }
        if !self.device.reaches(&peer.device) {
            let remedy = "the peer is on another backend, fabric, subnet or partition";
            return Err(SetupError::new(SetupErrorKind::Unreachable, CONNECTING, remedy));
        }
        let settings = &self.settings;
        if peer.read_depth == 0 && settings.read_depth > 0 {
            // The device would hold the first get or atomic for ever.
            let remedy =
                "the peer's device serves no gets or atomics; use the same kind on both sides";
            return Err(SetupError::new(SetupErrorKind::Unsupported, CONNECTING, remedy));
        }
        let (mtu, read_depth) =
            (settings.mtu.min(peer.mtu), settings.read_depth.min(peer.read_depth));
        self.device.connect_qp(slot.into(), &Path::new(peer.device, peer.qp, mtu, read_depth))?;

        let connection = &mut self.connections[slot];
        connection.is_connected = true;
        connection.segment_size = settings.segment_size.min(peer.segment_size);
        connection.window = Window::new(settings.window, settings.fc_enable && peer.grants);
        connection.fence.seq = self.fence_seq;
        Ok(())
    }

    #[inline]
    fn status(&self, endpoint: Endpoint) -> Result<(), Error> {
        self.connected(endpoint).map(drop)
    }

    fn destroy_endpoint(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        let slot = self.existing(endpoint)?;
        if self.arbiter.queued(slot) > self.arbiter.is_running(slot).into() {
            return Err(Invalid::RequestsQueued.into());
        }
        self.end_endpoint(slot, Error::Canceled);
        self.connections.invalidate(slot);
        if self.connections[slot].cleanup == Cleanup::Done {
            self.connections.remove(slot);
        }
        Ok(())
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
        self.send_zero_copy(to, Payload::Message, Some((id, header)), buffers)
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
        self.send_zero_copy(to, Payload::Put(&key), None, buffers)
    }

    fn put_notify<G: Gather>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        buffers: G,
        id: AmId,
        notice: &[u8],
    ) -> Result<Completion, Refused<G>> {
        self.send_zero_copy(to, Payload::Put(&key), Some((id, notice)), buffers)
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
        self.send_zero_copy(from, Payload::Get(&key), None, buffers)
    }

    fn atomic_post<W: Word>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: Atomic<W>,
    ) -> Result<(), Error> {
        self.post_atomic(to, &key, atomic.into())
    }

    fn atomic_fetch<W: Word>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: Atomic<W>,
    ) -> Result<Completion, Error> {
        self.fetch_atomic(to, &key, atomic.into())
    }

    fn flush(&mut self, endpoint: Endpoint) -> Result<Option<Completion>, Error> {
        let slot = self.connected(endpoint)?;
        let is_idle = self.connections[slot].is_flushed() && !self.is_behind_queue(slot);
        let token = if is_idle { None } else { Some(self.track_latest(slot, 1)?) };
        self.count_flush(slot, is_idle);
        self.request_acknowledgement(slot);
        Ok(token.map(Completion))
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
        self.connected(endpoint).map(|slot| self.send_control(slot, PendingControl::FLUSH))
    }

    fn pending_add(&mut self, endpoint: Endpoint, user_data: u64) -> Result<Pending, Error> {
        let slot = self.connected(endpoint)?;
        let Some(token) = self.arbiter.push(slot, user_data) else {
            return Err(self.refuse(slot, Resource::PendingRequests));
        };
        let connection = &mut self.connections[slot];
        connection.counters.pending += 1;
        connection.end_run();
        self.busy.add(slot);
        // Behind others it changes nothing. If it is first, its turn finds out what it lacks.
        if self.arbiter.queued(slot) == 1 {
            self.schedule(slot);
        }
        Ok(Pending(token))
    }

    fn pending_remove(&mut self, request: Pending) -> Result<u64, Error> {
        let (slot, user_data) = self.arbiter.remove(request.0).ok_or(Invalid::StaleHandle)?;
        // The next request may need something else than this one was waiting for.
        self.schedule(slot);
        Ok(user_data)
    }

    fn pending_purge(&mut self, endpoint: Endpoint, purged: impl FnMut(u64)) -> Result<(), Error> {
        self.existing(endpoint).map(|slot| self.arbiter.purge(slot, purged))
    }

    #[inline]
    fn is_finished(&self, completion: Completion) -> Result<bool, Error> {
        Ok(self.operations.get(completion.0).ok_or(Invalid::StaleHandle)?.status.is_some())
    }

    #[inline]
    fn take(&mut self, completion: Completion) -> Result<Option<Outcome<'_>>, Error> {
        let has_ended = self.operation(completion)?.status.is_some();
        Ok(if has_ended { self.claim(completion.0.slot()) } else { None })
    }

    fn abandon(&mut self, completion: Completion) -> Result<(), Error> {
        if self.take(completion)?.is_none() {
            let operation = self.operation(completion)?;
            operation.abandoned = true;
            operation.waker = None;
            self.operations.invalidate(completion.0.slot());
        }
        Ok(())
    }

    fn set_user_data(&mut self, completion: Completion, user_data: u64) -> Result<(), Error> {
        self.operation(completion)?.user_data = user_data;
        Ok(())
    }

    fn set_waker(&mut self, completion: Completion, waker: &Waker) -> Result<(), Error> {
        let operation = self.operation(completion)?;
        match &mut operation.waker {
            _ if operation.status.is_some() => waker.wake_by_ref(),
            Some(stored) => stored.clone_from(waker),
            vacant => *vacant = Some(waker.clone()),
        }
        Ok(())
    }

    fn kept(&self, message: Kept) -> Result<&[u8], Error> {
        Ok(self.receives.kept_payload(message.0)?)
    }

    fn release(&mut self, message: Kept) -> Result<(), Error> {
        Ok(self.receives.release(message.0)?)
    }
}
