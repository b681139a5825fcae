//! The operations on endpoints.

use core::any::Any;
use core::task::Waker;

use super::sealed::Sealed;
use super::{Address, AmId, Capabilities, Completion, Endpoint, Internal, Kept, Outcome, Pending};
use crate::device::{DeviceOps, Path, RdmaAddress};
use crate::memory::{Gather, RemoteKey, concatenate};
use crate::rc::dma::{Form, Payload};
use crate::rc::state::flow_control::Window;
use crate::rc::state::{Burst, Cleanup, PendingControl};
use crate::rc::{CONNECTING, RcIface};
use crate::{Atomic, Error, Invalid, Refused, Resource, SetupError, SetupErrorKind, Word};

/// The part of [`IfaceOps`](super::IfaceOps) that a handler can use too.
///
/// Data moves in three forms. A *short* operation borrows a few bytes. A *bcopy* one fills a
/// transport buffer in a closure. A *zcopy* one takes registered buffers, and hands them back
/// in its [`Outcome`] or its [`Refused`]. [`Capabilities`] gives the limit of each.
///
/// An endpoint's operations reach the peer in the order in which they were accepted, except
/// that what follows a get or an atomic may take effect first, unless a [`fence`](Self::fence)
/// lies between them.
///
/// # Errors
/// Every data operation is refused in the same ways, and has then sent nothing:
///
/// - [`Error::TryAgain`] names a resource that progress will bring back.
/// - [`Error::Invalid`] names what is wrong with the call.
/// - [`Error::Unsupported`] means that the device lacks it.
/// - [`Error::ConnectionLost`] and [`Error::Canceled`] mean that the endpoint has ended.
///
/// Any method refuses a handle that is gone, or is another iface's, as
/// [`Invalid::StaleHandle`].
pub trait EndpointOps: Sealed {
    /// The device under the iface.
    #[doc(hidden)]
    type EngineDevice: DeviceOps;

    /// The iface on which the other methods work.
    #[doc(hidden)]
    fn engine(&self, _: Internal) -> &RcIface<Self::EngineDevice>;

    #[doc(hidden)]
    fn engine_mut(&mut self, _: Internal) -> &mut RcIface<Self::EngineDevice>;

    /// What the iface can do.
    #[doc(alias = "uct_iface_query")]
    fn capabilities(&self) -> &Capabilities {
        &self.engine(Internal).capabilities
    }

    /// What a connected endpoint can do, within the limits of both sides.
    ///
    /// From a NIC, the lengths of messages and puts also keep within the
    /// [`window`](RdmaAddress::window) of a peer that has one. A longer one is still accepted, but
    /// the peer's port drops some of its packets, and they are sent again.
    fn endpoint_capabilities(&self, endpoint: Endpoint) -> Result<Capabilities, Error> {
        let iface = self.engine(Internal);
        let (slot, own) = (iface.connected(endpoint)?, iface.capabilities);
        let burst = iface.connections[slot].burst;
        let within = |limit| burst.within(iface.am_limit(slot, limit), 1);
        Ok(Capabilities {
            max_am_short: within(own.max_am_short),
            max_am_bcopy: within(own.max_am_bcopy),
            max_am_zcopy: within(own.max_am_zcopy),
            max_am_header: within(own.max_am_header),
            max_put_short: burst.within(own.max_put_short, 0),
            max_put_bcopy: burst.within(own.max_put_bcopy, 0),
            max_put_zcopy: burst.within(own.max_put_zcopy, 0),
            ..own
        })
    }

    /// Creates an endpoint, to be connected to one other.
    ///
    /// # Errors
    /// [`Exhausted`](SetupErrorKind::Exhausted) at `max_endpoints`, or
    /// [`TryAgain`](SetupErrorKind::TryAgain) if a destroyed one will soon make room.
    #[doc(alias = "uct_ep_create")]
    fn create_endpoint(&mut self) -> Result<Endpoint, SetupError> {
        const STEP: &str = "creating an endpoint";
        let iface = self.engine_mut(Internal);
        iface.check_open(STEP)?;
        if iface.device_failed {
            let remedy = "the device has failed; open a new iface";
            return Err(SetupError::new(SetupErrorKind::Device, STEP, remedy));
        }
        let Some((token, connection)) = iface.connections.claim() else {
            return Err(iface.no_endpoint_left());
        };
        match iface.device.create_qp(token.slot().into()) {
            Ok(qp) => {
                connection.qp = qp;
                connection.token = token;
                connection.token_bits = token.to_bits();
                iface.qp_table.insert(qp.number, Endpoint(token));
                Ok(Endpoint(token))
            }
            Err(error) => {
                iface.connections.remove(token.slot());
                Err(error)
            }
        }
    }

    /// The address that the peer passes to [`connect`](Self::connect).
    #[doc(alias = "uct_ep_get_address")]
    fn address(&self, endpoint: Endpoint) -> Result<Address, Error> {
        let iface = self.engine(Internal);
        iface.unended(endpoint)?;
        iface.address_of(endpoint)
    }

    /// Connects to the endpoint at `peer`. Nothing is sent, and the peer must do likewise
    /// before this side's `retry_count + 1` tries, of `timeout` each, run out.
    ///
    /// # Errors
    /// If the peer is unreachable or the endpoint is not new. Nothing has then changed.
    #[doc(alias = "uct_ep_connect_to_ep")]
    fn connect(&mut self, endpoint: Endpoint, peer: &Address) -> Result<(), SetupError> {
        let iface = self.engine_mut(Internal);
        let slot =
            iface.unended(endpoint).map_err(|error| SetupError::for_endpoint(CONNECTING, error))?;
        if iface.connections[slot].is_connected {
            return Err(SetupError::invalid(CONNECTING, "it is connected already; create another"));
        }
        if !iface.device.reaches(&peer.device) {
            let remedy = "the peer is on another backend, fabric, subnet or partition";
            return Err(SetupError::new(SetupErrorKind::Unreachable, CONNECTING, remedy));
        }
        let settings = &iface.settings;
        if peer.read_depth == 0 && settings.read_depth > 0 {
            // The device would hold the first get or atomic for ever.
            let remedy =
                "the peer's device serves no gets or atomics; use the same kind on both sides";
            return Err(SetupError::new(SetupErrorKind::Unsupported, CONNECTING, remedy));
        }
        let (mtu, read_depth) =
            (settings.mtu.min(peer.mtu), settings.read_depth.min(peer.read_depth));
        let path = Path::new(peer.device, peer.qp, mtu, read_depth).serving(peer.served_reads);
        iface.device.connect_qp(slot.into(), &path)?;

        let connection = &mut iface.connections[slot];
        connection.is_connected = true;
        connection.segment_size = settings.segment_size.min(peer.segment_size);
        let policy =
            peer.receive_depth.map_or(settings.window, |depth| settings.window.within(depth));
        connection.window = Window::new(policy, settings.fc_enable && peer.grants);
        connection.fence.seq = iface.fence_seq;
        if !crate::IS_MICROCONTROLLER && !settings.device_paces {
            let port = RdmaAddress::unpack(&peer.device).ok();
            connection.burst = Burst::new(port.and_then(|port| port.window), mtu);
        }
        // Each message to a peer with a window must be counted, so none goes in a run.
        if !connection.burst.is_limited() {
            connection.max_run_len = connection.segment_size.min(settings.max_inline as u32);
        }
        Ok(())
    }

    /// Offers an endpoint a socket, or the promise of one, if its device
    /// [runs over sockets](crate::device::SocketOps::offer). Returns whether it wants that.
    fn attach_socket(&mut self, endpoint: Endpoint, socket: &mut dyn Any) -> bool {
        let iface = self.engine_mut(Internal);
        let Ok(slot) = iface.unended(endpoint) else { return false };
        // What was refused for want of the socket can go now.
        iface.sends_due = true;
        iface.device.sockets().is_some_and(|sockets| sockets.offer(slot.into(), socket))
    }

    /// `Ok` while the endpoint is connected and has not ended.
    ///
    /// # Errors
    /// [`Invalid::NotConnected`] at first, or the error that
    /// ended it.
    #[inline]
    fn status(&self, endpoint: Endpoint) -> Result<(), Error> {
        self.engine(Internal).connected(endpoint).map(drop)
    }

    /// Destroys the endpoint. What is unfinished ends as [`Error::Canceled`] in a later
    /// `progress`, so flush first if it matters.
    ///
    /// # Errors
    /// [`Invalid::RequestsQueued`] until its pending requests
    /// have been purged.
    #[doc(alias = "uct_ep_destroy")]
    fn destroy_endpoint(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        let iface = self.engine_mut(Internal);
        let slot = iface.existing(endpoint)?;
        if iface.arbiter.queued(slot) > iface.arbiter.is_running(slot).into() {
            return Err(Invalid::RequestsQueued.into());
        }
        iface.end_endpoint(slot, Error::Canceled);
        iface.connections.invalidate(slot);
        if iface.connections[slot].cleanup == Cleanup::Done {
            iface.connections.remove(slot);
        }
        Ok(())
    }

    /// Sends `header`, as eight little-endian bytes, and then `payload`.
    #[doc(alias = "uct_ep_am_short")]
    #[inline(always)]
    fn am_short(
        &mut self,
        to: Endpoint,
        id: AmId,
        header: u64,
        payload: &[u8],
    ) -> Result<(), Error> {
        self.engine_mut(Internal).send_message(
            to,
            id,
            Form::Short,
            size_of::<u64>() + payload.len(),
            #[cfg_attr(not(target_os = "none"), inline(always))]
            move |bytes| {
                let Some((head, rest)) = bytes.split_first_chunk_mut() else { return };
                *head = header.to_le_bytes();
                if !payload.is_empty() {
                    concatenate(rest, &[payload]);
                }
            },
        )
    }

    /// Sends `parts` as one short message.
    #[doc(alias = "uct_ep_am_short_iov")]
    #[inline]
    fn am_short_iov(&mut self, to: Endpoint, id: AmId, parts: &[&[u8]]) -> Result<(), Error> {
        let len = parts.iter().fold(0usize, |len, part| len.saturating_add(part.len()));
        self.engine_mut(Internal)
            .send_message(to, id, Form::Short, len, move |bytes| concatenate(bytes, parts))
    }

    /// Sends the `len` bytes that `fill` writes. It must write them all, or it sends what an
    /// earlier message left there. It may have run even if the device then refuses.
    #[doc(alias = "uct_ep_am_bcopy")]
    #[inline(always)]
    fn am_bcopy(
        &mut self,
        to: Endpoint,
        id: AmId,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        self.engine_mut(Internal).send_message(to, id, Form::Bcopy, len, fill)
    }

    /// Sends a copy of `header`, and then `buffers`.
    #[doc(alias = "uct_ep_am_zcopy")]
    fn am_zcopy<G: Gather>(
        &mut self,
        to: Endpoint,
        id: AmId,
        header: &[u8],
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        self.engine_mut(Internal).send_zero_copy(to, Payload::Message, Some((id, header)), buffers)
    }

    /// Writes `bytes` at `key`.
    #[doc(alias = "uct_ep_put_short")]
    #[inline]
    fn put_short(&mut self, to: Endpoint, key: RemoteKey, bytes: &[u8]) -> Result<(), Error> {
        self.engine_mut(Internal)
            .send_put(to, &key, Form::Short, bytes.len(), move |into| concatenate(into, &[bytes]))
    }

    /// Writes at `key` the `len` bytes that `fill` writes, as for [`am_bcopy`](Self::am_bcopy).
    #[doc(alias = "uct_ep_put_bcopy")]
    #[inline]
    fn put_bcopy(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        self.engine_mut(Internal).send_put(to, &key, Form::Bcopy, len, fill)
    }

    /// Writes `buffers` at `key`.
    #[doc(alias = "uct_ep_put_zcopy")]
    fn put_zcopy<G: Gather>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        self.engine_mut(Internal).send_zero_copy(to, Payload::Put(&key), None, buffers)
    }

    /// Writes `buffers` at `key`, and sends `notice` as an active message that arrives once
    /// they are in place. Both are accepted, or neither.
    fn put_notify<G: Gather>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        buffers: G,
        id: AmId,
        notice: &[u8],
    ) -> Result<Completion, Refused<G>> {
        self.engine_mut(Internal).send_zero_copy(
            to,
            Payload::Put(&key),
            Some((id, notice)),
            buffers,
        )
    }

    /// Reads a few bytes at `key` into the completion itself, for [`Outcome::bytes`].
    #[doc(alias = "uct_ep_get_short")]
    fn get_short(
        &mut self,
        from: Endpoint,
        key: RemoteKey,
        len: usize,
    ) -> Result<Completion, Error> {
        self.engine_mut(Internal).send_get(from, &key, Form::Short, len)
    }

    /// Reads `len` bytes at `key` into a transport buffer, which is held until they are taken
    /// with [`Outcome::bytes`].
    #[doc(alias = "uct_ep_get_bcopy")]
    fn get_bcopy(
        &mut self,
        from: Endpoint,
        key: RemoteKey,
        len: usize,
    ) -> Result<Completion, Error> {
        self.engine_mut(Internal).send_get(from, &key, Form::Bcopy, len)
    }

    /// Fills `buffers` from `key`.
    #[doc(alias = "uct_ep_get_zcopy")]
    fn get_zcopy<G: Gather>(
        &mut self,
        from: Endpoint,
        key: RemoteKey,
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        self.engine_mut(Internal).send_zero_copy(from, Payload::Get(&key), None, buffers)
    }

    /// Performs `atomic` on the word at `key`, and discards the old value.
    #[doc(alias("uct_ep_atomic32_post", "uct_ep_atomic64_post"))]
    fn atomic_post<W: Word>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: Atomic<W>,
    ) -> Result<(), Error> {
        self.engine_mut(Internal).post_atomic(to, &key, atomic.into())
    }

    /// Performs `atomic` on the word at `key`. The old value is the [`Outcome::value`].
    #[doc(alias("uct_ep_atomic32_fetch", "uct_ep_atomic64_fetch"))]
    #[doc(alias("uct_ep_atomic_cswap32", "uct_ep_atomic_cswap64"))]
    fn atomic_fetch<W: Word>(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: Atomic<W>,
    ) -> Result<Completion, Error> {
        self.engine_mut(Internal).fetch_atomic(to, &key, atomic.into())
    }

    /// Gives a completion that ends once the peer's device has acknowledged every operation
    /// accepted so far, or `None` if it already has. The peer's handlers may not have run.
    ///
    /// # Errors
    /// [`Error::TryAgain`] only behind pending requests, or for lack of a completion.
    #[doc(alias = "uct_ep_flush")]
    fn flush(&mut self, endpoint: Endpoint) -> Result<Option<Completion>, Error> {
        let iface = self.engine_mut(Internal);
        let slot = iface.connected(endpoint)?;
        let is_idle = iface.connections[slot].is_flushed() && !iface.is_behind_queue(slot);
        let token = if is_idle { None } else { Some(iface.track_latest(slot, 1)?) };
        iface.count_flush(slot, is_idle);
        iface.request_acknowledgement(slot);
        Ok(token.map(Completion))
    }

    /// Flushes without a completion: call it between calls of `progress` until it gives `true`,
    /// when nothing is pending or unacknowledged.
    fn poll_flush(&mut self, endpoint: Endpoint) -> Result<bool, Error> {
        let iface = self.engine_mut(Internal);
        let slot = iface.connected(endpoint)?;
        let is_done = iface.flush_step(slot);
        iface.count_flush(slot, is_done);
        Ok(is_done)
    }

    /// Ends the endpoint, and with it every unfinished operation, as [`Error::Canceled`]. Gives
    /// `true` once they have all ended, and can be called again to find out.
    #[doc(alias = "UCT_FLUSH_FLAG_CANCEL")]
    fn cancel(&mut self, endpoint: Endpoint) -> Result<bool, Error> {
        let iface = self.engine_mut(Internal);
        let slot = iface.existing(endpoint)?;
        iface.end_endpoint(slot, Error::Canceled);
        Ok(iface.connections[slot].operations.is_empty())
    }

    /// Orders the endpoint's later operations after its earlier ones. On a device that cannot
    /// wait by itself, the next is told to try again until earlier gets and atomics have ended.
    #[doc(alias = "uct_ep_fence")]
    fn fence(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        let iface = self.engine_mut(Internal);
        let slot = iface.connected(endpoint)?;
        let connection = &mut iface.connections[slot];
        connection.counters.fence += 1;
        if iface.settings.fences {
            // Falling behind the iface's number makes a fence due on this endpoint alone.
            connection.fence.seq = iface.fence_seq.wrapping_sub(1);
            connection.end_run();
        }
        Ok(())
    }

    /// Probes the peer. If it is gone, the endpoint fails once the retries have run out.
    #[doc(alias = "uct_ep_check")]
    fn check(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        let iface = self.engine_mut(Internal);
        iface.connected(endpoint).map(|slot| iface.send_control(slot, PendingControl::FLUSH))
    }

    /// Queues a request, for [`Handler::on_pending`](super::Handler::on_pending) to run when
    /// the endpoint can send. Until the queue is empty, only those requests can send.
    ///
    /// # Errors
    /// [`Error::TryAgain`] beyond the endpoint's share of `max_pending`, but never for the
    /// first.
    #[doc(alias = "uct_ep_pending_add")]
    fn pending_add(&mut self, endpoint: Endpoint, user_data: u64) -> Result<Pending, Error> {
        let iface = self.engine_mut(Internal);
        let slot = iface.connected(endpoint)?;
        let Some(token) = iface.arbiter.push(slot, user_data) else {
            return Err(iface.refuse(slot, Resource::PendingRequests));
        };
        let connection = &mut iface.connections[slot];
        connection.counters.pending += 1;
        connection.end_run();
        iface.busy.add(slot);
        // Behind others it changes nothing. If it is first, its turn finds out what it lacks.
        if iface.arbiter.queued(slot) == 1 {
            iface.schedule(slot);
        }
        Ok(Pending(token))
    }

    /// Removes one request that is not running, and returns its user data.
    fn pending_remove(&mut self, request: Pending) -> Result<u64, Error> {
        let iface = self.engine_mut(Internal);
        let (slot, user_data) = iface.arbiter.remove(request.0).ok_or(Invalid::StaleHandle)?;
        // The next request may need something else than this one was waiting for.
        iface.schedule(slot);
        Ok(user_data)
    }

    /// Removes the endpoint's requests, other than one that is running, and passes their user
    /// data to `purged`, in order. It works on an endpoint that has ended.
    #[doc(alias = "uct_ep_pending_purge")]
    fn pending_purge(&mut self, endpoint: Endpoint, purged: impl FnMut(u64)) -> Result<(), Error> {
        let iface = self.engine_mut(Internal);
        iface.existing(endpoint).map(|slot| iface.arbiter.purge(slot, purged))
    }

    /// Whether the operation has ended.
    #[inline]
    fn is_finished(&self, completion: Completion) -> Result<bool, Error> {
        Ok(self
            .engine(Internal)
            .operations
            .get(completion.0)
            .ok_or(Invalid::StaleHandle)?
            .status
            .is_some())
    }

    /// Takes the outcome if the operation has ended, which also ends the handle.
    #[inline]
    fn take(&mut self, completion: Completion) -> Result<Option<Outcome<'_>>, Error> {
        let iface = self.engine_mut(Internal);
        let has_ended = iface.operation(completion)?.status.is_some();
        Ok(if has_ended { iface.claim(completion.0.slot()) } else { None })
    }

    /// Gives up the outcome. The operation goes on, and its buffers are dropped when it ends.
    fn abandon(&mut self, completion: Completion) -> Result<(), Error> {
        let iface = self.engine_mut(Internal);
        if iface.take(completion)?.is_none() {
            let operation = iface.operation(completion)?;
            operation.abandoned = true;
            operation.waker = None;
            iface.operations.invalidate(completion.0.slot());
        }
        Ok(())
    }

    /// Attaches a number, for [`Outcome::user_data`].
    fn set_user_data(&mut self, completion: Completion, user_data: u64) -> Result<(), Error> {
        self.engine_mut(Internal).operation(completion)?.user_data = user_data;
        Ok(())
    }

    /// Wakes `waker` when the operation ends, or now if it has.
    fn set_waker(&mut self, completion: Completion, waker: &Waker) -> Result<(), Error> {
        let operation = self.engine_mut(Internal).operation(completion)?;
        match &mut operation.waker {
            _ if operation.status.is_some() => waker.wake_by_ref(),
            Some(stored) => stored.clone_from(waker),
            vacant => *vacant = Some(waker.clone()),
        }
        Ok(())
    }

    /// The payload of a message that a handler [kept](super::Context::keep).
    fn kept(&self, message: Kept) -> Result<&[u8], Error> {
        Ok(self.engine(Internal).receives.kept_payload(message.0)?)
    }

    /// Gives a kept message's buffer back.
    #[doc(alias = "uct_iface_release_desc")]
    fn release(&mut self, message: Kept) -> Result<(), Error> {
        Ok(self.engine_mut(Internal).receives.release(message.0)?)
    }
}

impl<D: DeviceOps> EndpointOps for RcIface<D> {
    type EngineDevice = D;

    #[inline(always)]
    fn engine(&self, _: Internal) -> &Self {
        self
    }

    #[inline(always)]
    fn engine_mut(&mut self, _: Internal) -> &mut Self {
        self
    }
}
