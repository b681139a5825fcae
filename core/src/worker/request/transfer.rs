//! Letting the device and the peer reach a request's data, and taking it back.
//!
//! The request gets its result only in [`State::settle`], which waits until every view has come
//! back and the transfer's registration has ended.

use core::time::Duration;

use super::Active;
use crate::collections::Slot;
use crate::memory::{Buffers, MemoryKind, RemoteKey};
use crate::ops::{Completion, Context, EndpointOps, IfaceOps, Internal, Outcome};
use crate::unwind::guarded;
use crate::worker::send_queue::Sender;
use crate::worker::state::State;
use crate::worker::storage::RequestId;
use crate::{Access, Error, Fault, LogLevel};

/// The time between tries to end a registration that the device or a peer is still using.
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// What the device has of a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceUse {
    /// The iface that the rest concerns.
    pub iface: u8,
    /// The work requests whose completions it awaits.
    pub completions: u32,
    /// Some of those use its data in place.
    pub has_views: bool,
    /// The registration that was made for this transfer alone.
    pub registration: Option<Slot>,
    /// It is in the list of registrations to end, or waits for the next try.
    pub is_deregistering: bool,
}

impl<I: IfaceOps> Sender<'_, I> {
    /// What the device knows of a request's data.
    pub fn memory_kind(&mut self, id: RequestId) -> MemoryKind {
        let buffers = self.state.requests[id].data.buffers().iter();
        let buffers = buffers.filter(|buffer| buffer.capacity() > 0);
        buffers
            .map(|buffer| self.iface.memory_kind(buffer))
            .min()
            .unwrap_or(MemoryKind::Unregistered)
    }

    /// Whether a transfer in place, with the memory of `remote` or else as a message, would stall
    /// while the peer's program computes.
    pub fn needs_peer(&mut self, remote: Option<RemoteKey>) -> bool {
        self.connection().is_software || self.iface.needs_peer(self.lane.endpoint, remote)
    }

    /// Makes sure that the device can use the first `len` bytes of a request's data, if need be
    /// just for this transfer. Returns whether it can.
    pub fn register(&mut self, id: RequestId, len: usize, remote: Option<RemoteKey>) -> bool {
        // A transfer cannot be taken back from the device, and lent data cannot wait for the peer.
        if self.state.requests[id].data.is_lent() && self.needs_peer(remote) {
            return false;
        }
        self.state.active(id).device.registration.is_some()
            || self.memory_kind(id) != MemoryKind::Unregistered
            || self.expose(id, len, Access::empty()).is_some()
    }

    /// Registers the first `len` bytes of a request's data, and nothing else, for the device and
    /// for `access` by the peer. A request has at most one such registration.
    pub fn expose(&mut self, id: RequestId, len: usize, access: Access) -> Option<RemoteKey> {
        // A peer that has stopped keeps these, so each takes at most half of those that are left.
        (self.peer().registrations < self.state.spare_registrations).then_some(())?;
        let whole = self.state.requests[id].data.contiguous();
        let whole = whole.filter(|whole| (1..=whole.len()).contains(&len))?;
        let device = &mut self.state.active(id).device;
        device.registration.is_none().then_some(())?;
        let memory = core::ptr::NonNull::slice_from_raw_parts(whole.cast(), len);
        // SAFETY: the request keeps the memory until the registration has ended, and reaches it only
        // through raw pointers. Only a receive asks for write access.
        let key = unsafe { self.iface.register_transfer(memory, access) }.ok()?;
        device.registration = Some(key.registration());
        device.iface = self.lane.iface;
        self.state.spare_registrations -= 1;
        self.peer().registrations += 1;
        Some(key)
    }

    /// Has `post` take views of up to `most` bytes of a request's data from `offset`, in up to
    /// `gather` pieces. Returns how many bytes that was.
    pub fn post_in_place(
        &mut self,
        id: RequestId,
        (offset, most, gather): (usize, usize, usize),
        post: impl FnOnce(&mut Context<'_, I>, Buffers) -> Result<Completion, Error>,
    ) -> Result<usize, Error> {
        let registration = self.state.active(id).device.registration;
        // SAFETY: the request keeps its data while it awaits the completion of a view, unless the
        // registration that the view relies on has ended, or the data has been leaked.
        let (views, len) =
            unsafe { self.state.requests[id].data.views(offset, most, gather, registration) };
        // After a panic in a tracer, the device may have views whose completion is never reported.
        let give_up = |sender: &mut Self| {
            sender.state.strand(id);
            sender.state.cut_off(sender.peer, Error::Canceled);
        };
        let completion = guarded(self, |sender| post(&mut sender.iface, views), give_up)?;
        self.state.active(id).device.has_views = true;
        self.await_completion(id, completion).map(|()| len)
    }

    /// Has a request await one of the iface's completions.
    pub fn await_completion(&mut self, id: RequestId, completion: Completion) -> Result<(), Error> {
        self.state.active(id).device.completions += 1;
        self.iface.set_user_data(completion, self.state.requests.handle(id).to_bits())
    }
}

impl State {
    /// Accounts for the completion of one of a request's work requests.
    pub fn record_completion(&mut self, id: RequestId, outcome: Outcome<'_>) {
        let device = &mut self.active(id).device;
        device.completions -= 1;
        // The iface keeps the views only if its device would not let go of them.
        if device.has_views && outcome.into_buffer().is_none() {
            self.strand(id);
        }
    }

    /// The device may use a request's data for as long as that is registered. A registration of the
    /// transfer's own ends with it. Otherwise the data is the program's registered buffers, which
    /// are leaked and leave empty ones in their place.
    #[cold]
    fn strand(&mut self, id: RequestId) {
        if self.active(id).device.registration.is_none() {
            log!(
                LogLevel::Error,
                "leaking a request's buffers, which the device will not let go of"
            );
            let buffers = self.requests[id].data.buffers().iter_mut();
            buffers.for_each(|buffer| core::mem::forget(core::mem::take(buffer)));
            self.active(id).status = Err(Error::ConnectionLost(Fault::Device));
        }
    }

    /// Has the transfer's registration ended after the poll, when the iface is at hand.
    pub fn deregister_soon(&mut self, id: RequestId) {
        if !core::mem::replace(&mut self.active(id).device.is_deregistering, true) {
            self.deregistrations.push_back(&mut self.requests, id);
            self.has_deferred_work = true;
        }
    }

    /// Ends the transfer's registration, unless a peer is stopped in the middle of a write to it
    /// or the device refuses. Returns whether the request is free of it.
    pub fn try_deregister(&mut self, id: RequestId, ifaces: &mut [impl IfaceOps]) -> bool {
        let Some(Active { device, peer, .. }) = self.requests[id].as_active() else { return true };
        let iface = &mut ifaces[usize::from(device.iface)];
        if device
            .registration
            .take_if(|slot| iface.deregister_transfer(*slot, Internal).is_ok())
            .is_some()
        {
            self.spare_registrations += 1;
            self.peers.get_mut(peer.0).into_iter().for_each(|peer| peer.registrations -= 1);
        }
        device.registration.is_none()
    }

    /// Tries to end the registration of a request that was listed for it, and otherwise sets a time
    /// to try again.
    pub fn deregister(&mut self, id: RequestId, ifaces: &mut [impl IfaceOps]) {
        if !self.try_deregister(id, ifaces) {
            return self.deadlines.set(&mut self.requests, id, ifaces[0].now() + RETRY_PERIOD);
        }
        let active = self.active(id);
        active.device.is_deregistering = false;
        if active.is_ending { self.settle(id) } else { self.repost(id) }
    }
}
