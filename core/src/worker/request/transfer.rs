//! Letting the device and the peer reach a request's data, and taking it back.
//!
//! The request gets its result only in [`State::settle`], which waits until every view has come
//! back and the transfer's registrations and windows have ended.

use core::ops::Range;
use core::ptr::NonNull;
use core::time::Duration;

use super::Active;
use crate::collections::Slot;
use crate::memory::{Buffers, MemoryKind, RemoteKey, Table};
use crate::ops::{Completion, Context, EndpointOps, IfaceOps, Internal, Outcome};
use crate::proto::MAX_LANES;
use crate::rc::{Ending, Use};
use crate::unwind::guarded;
use crate::worker::send_queue::Sender;
use crate::worker::state::State;
use crate::worker::storage::{Handle, RequestId, kind};
use crate::{Access, Error, Fault, LogLevel};

/// The time between tries to end a registration that the device or a peer is still using.
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// What the devices have of a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceUse {
    /// The work requests whose completions it awaits.
    pub completions: u32,
    /// Some of those use its data in place.
    pub has_views: bool,
    /// Some of those views rely on the registration of the program's own buffers.
    views_buffers: bool,
    /// For each lane, the iface and the registration or window that was made for this transfer alone.
    registrations: [Option<(u8, Slot)>; MAX_LANES],
    pub deregistration: Deregistration,
}

impl DeviceUse {
    #[inline]
    pub fn is_registered(&self) -> bool {
        self.registrations.iter().any(Option::is_some)
    }
}

/// How far a request is with ending its transfer's registrations and windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deregistration {
    #[default]
    NotBegun,
    /// It is in the list of those to end after the poll.
    Listed,
    /// It waits to hear that a window has been invalidated.
    Invalidating,
    /// It has been refused, and its deadline is that of the next try.
    Retrying,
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

    /// Makes sure that this lane's device can use `bytes` of a request's data, if need be just for
    /// this transfer. Returns whether it can.
    pub fn register(
        &mut self,
        id: RequestId,
        bytes: Range<usize>,
        remote: Option<RemoteKey>,
    ) -> bool {
        // A transfer cannot be taken back from the device, and lent data cannot wait for the peer.
        if self.state.requests[id].data.is_lent() && self.needs_peer(remote) {
            return false;
        }
        self.registration(id).is_some()
            || self.memory_kind(id) != MemoryKind::Unregistered
            || self.register_transfer(id, bytes, Access::empty()).is_some()
    }

    /// Gives the peer `access` to `bytes` of a request's data through this lane, and to nothing else.
    /// That is by a window if it can be, and otherwise by a registration. The bind of a window on a
    /// side lane is one of the request's completions.
    ///
    /// # Errors
    /// If the transport refuses the bind.
    pub fn expose(
        &mut self,
        id: RequestId,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Option<RemoteKey>, Error> {
        let (memory, engine) =
            (self.part_to_register(id, bytes.clone()), self.iface.engine_mut(Internal));
        if let (Some(memory), [buffer]) = (memory, &*self.state.requests[id].data.buffers())
            && let Some(registration) = engine.bindable(buffer)
            // SAFETY: as in `register_transfer`, until the window has ended.
            && let Some((key, completion)) = unsafe {
                engine.bind_window(self.lane.endpoint, (registration, memory), access, !self.lane_id.is_primary())
            }?
        {
            self.hold(id, key);
            completion.map_or(Ok(()), |completion| self.await_completion(id, completion))?;
            return Ok(Some(key));
        }
        Ok(self.register_transfer(id, bytes, access))
    }

    fn register_transfer(
        &mut self,
        id: RequestId,
        bytes: Range<usize>,
        access: Access,
    ) -> Option<RemoteKey> {
        let memory = self.part_to_register(id, bytes)?;
        let usage =
            if self.state.active(id).op.writes_data() { Use::ReadWrite } else { Use::ReadOnly };
        // SAFETY: the request keeps the memory until the registration has ended, and reaches it only
        // through raw pointers. Only a receive asks for write access.
        let key = unsafe { self.iface.register_transfer(memory, usage, access) }.ok()?;
        self.hold(id, key);
        Some(key)
    }

    /// The memory of `bytes`, if the request can have a registration for it. It has at most one on
    /// each lane.
    fn part_to_register(&mut self, id: RequestId, bytes: Range<usize>) -> Option<NonNull<[u8]>> {
        // A peer that has stopped keeps these, so each takes at most half of those that are left.
        let has_room = self.peer().registrations < self.state.spare_registrations;
        (has_room && self.registration(id).is_none()).then_some(())?;
        let whole = self.state.requests[id].data.contiguous();
        let whole = whole.filter(|whole| !bytes.is_empty() && bytes.end <= whole.len())?;
        // SAFETY: the range is within the data.
        Some(NonNull::slice_from_raw_parts(
            unsafe { whole.cast::<u8>().add(bytes.start) },
            bytes.len(),
        ))
    }

    fn registration(&mut self, id: RequestId) -> Option<Slot> {
        self.state.active(id).device.registrations[self.lane_id.index()].map(|(_, slot)| slot)
    }

    fn hold(&mut self, id: RequestId, key: RemoteKey) {
        let registrations = &mut self.state.active(id).device.registrations;
        registrations[self.lane_id.index()] = Some((self.lane.iface, key.registration()));
        self.state.spare_registrations -= 1;
        self.peer().registrations += 1;
    }

    /// Has `post` take views of up to `most` bytes of a request's data from `offset`, in up to
    /// `gather` pieces. Returns how many bytes that was.
    pub fn post_in_place(
        &mut self,
        id: RequestId,
        (offset, most, gather): (usize, usize, usize),
        post: impl FnOnce(&mut Context<'_, I>, Buffers) -> Result<Completion, Error>,
    ) -> Result<usize, Error> {
        let is_registered = self.memory_kind(id) != MemoryKind::Unregistered;
        let registration = self.registration(id).filter(|_| !is_registered);
        self.state.active(id).device.views_buffers |= registration.is_none();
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
        if self.active(id).device.views_buffers {
            log!(
                LogLevel::Error,
                "leaking a request's buffers, which the device will not let go of"
            );
            let buffers = self.requests[id].data.buffers().iter_mut();
            buffers.for_each(|buffer| core::mem::forget(core::mem::take(buffer)));
            self.active(id).status = Err(Error::ConnectionLost(Fault::Device));
        }
    }

    /// Has the transfer's registrations ended after the poll, when the ifaces are at hand.
    pub fn deregister_soon(&mut self, id: RequestId) {
        if self.active(id).device.deregistration == Deregistration::NotBegun {
            self.active(id).device.deregistration = Deregistration::Listed;
            self.deregistrations.push_back(&mut self.requests, id);
            self.has_deferred_work = true;
        }
    }

    pub fn on_window_closed(&mut self, request: Handle<kind::Request>) {
        if let Some(active) = self.requests.get_mut(request).and_then(|request| request.as_active())
            && active.device.deregistration == Deregistration::Invalidating
        {
            active.device.deregistration = Deregistration::NotBegun;
            self.deregister_soon(request.id);
        }
    }

    /// Ends the transfer's registrations and windows as far as it can now, and gives what is left to
    /// wait for. One is refused if a peer is stopped in the middle of a write to it.
    fn try_deregister(&mut self, id: RequestId, ifaces: &mut Table<impl IfaceOps>) -> Ending {
        let (user_data, mut worst) = (self.requests.handle(id).to_bits(), Ending::Ended);
        let Some(Active { device, peer, .. }) = self.requests[id].as_active() else { return worst };
        for registration in &mut device.registrations {
            let Some((iface, slot)) = *registration else { continue };
            let ending =
                ifaces.at_mut(iface.into()).engine_mut(Internal).end_transfer(slot, user_data);
            if ending == Ending::Ended {
                *registration = None;
                self.spare_registrations += 1;
                self.peers.get_mut(peer.0).into_iter().for_each(|peer| peer.registrations -= 1);
            }
            worst = worst.max(ending);
        }
        worst
    }

    /// Tries to end the registrations of a request that was listed for it, and otherwise waits.
    pub fn deregister(&mut self, id: RequestId, ifaces: &mut Table<impl IfaceOps>) {
        let ending = self.try_deregister(id, ifaces);
        let active = self.active(id);
        match ending {
            Ending::Invalidating => active.device.deregistration = Deregistration::Invalidating,
            Ending::Refused => {
                active.device.deregistration = Deregistration::Retrying;
                self.deadlines.set(&mut self.requests, id, ifaces.at(0).now() + RETRY_PERIOD);
            }
            Ending::Ended => {
                active.device.deregistration = Deregistration::NotBegun;
                if active.is_ending { self.settle(id) } else { self.repost(id) }
            }
        }
    }

    /// Ends a request's registrations as its worker is dropped, and returns whether its data can be
    /// dropped too. A window needs nothing, since the registration under it keeps the memory alive.
    pub fn let_go(&mut self, id: RequestId, ifaces: &mut Table<impl IfaceOps>) -> bool {
        if let Some(active) = self.requests[id].as_active() {
            for registration in &mut active.device.registrations {
                registration.take_if(|(iface, slot)| {
                    ifaces.at((*iface).into()).engine(Internal).is_window(*slot)
                });
            }
        }
        self.try_deregister(id, ifaces) == Ending::Ended
    }
}
