//! Tagged messages, remote memory and atomics of any size, on top of [`IfaceOps`].
//!
//! | Folder | Holds |
//! |---|---|
//! | `api/` | the public methods, which check their arguments and start requests |
//! | `protocols/` | each protocol, with its messages, states, handlers and cost |
//! | `request/`, `peer/` | the state of each, and how it ends |
//! | `matching/` | the posted and the unexpected queue |
//! | `data/` | a request's local data, whatever owns it |
//! | `storage/` | the containers under all of these |
//!
//! `dispatch` leads what arrives to its protocol, `send_queue` serves what waits to be sent, `rota`
//! polls what is too dear to poll each time, and `budget` sizes it all.

mod api;
mod budget;
#[allow(unsafe_code)]
mod data;
mod dispatch;
mod label;
mod matching;
mod peer;
mod protocols;
mod request;
mod rota;
mod send_queue;
mod shutdown;
mod state;
mod storage;
mod wire;

use core::fmt;
use core::time::Duration;

#[cfg(feature = "alloc")]
pub use api::Connector;
pub(crate) use api::{Holding, Orphans, Reception};
pub use api::{PeerSnapshot, Scope, ScopedRequest, WorkerSnapshot};
pub use data::Elastic;
pub(crate) use data::Parcel;
pub use data::{Pack, RawSlice, RawSliceMut, Returned, Sink, Source, Unpack};
pub use label::{Claimed, Envelope, Event, Filter, Label, Peer, ReceiveError, Tag, Wanted};
pub use peer::{DeviceChoice, Protocols, RegionKey, Traffic, Verdict, WorkerAddress};
pub use protocols::frames::{Multiplexer, PostFrame};
pub use request::{Completed, Finished, Request};
pub use storage::{ReleasePages, Reservation};

use self::dispatch::Dispatcher;
use self::request::Deregistration;
use self::rota::Rota;
use self::state::{Arming, State};
use self::storage::Layout;
use crate::RendezvousScheme;
use crate::features::HAS_COST_MODEL;
use crate::memory::{Arena, Table};
use crate::ops::{Awaited, Descriptors, IfaceOps, Interest, Internal};
use crate::{Config, Error, Instant, MAX_DEVICES, Resource, SetupError};

/// The longest that a run of blocking calls goes without progress.
const POLL_PERIOD: Duration = Duration::from_millis(1);
/// The most calls of `progress` that a call makes which has nothing to wait for.
const CATCH_UP_ROUNDS: usize = 16;

/// Sends and receives messages of any size, and reaches into peers' memory, by whichever protocol
/// is fastest.
///
/// Most operations come in two forms. A blocking one, such as [`send`](Self::send), borrows a
/// plain slice and makes progress until it is over. A non-blocking one, such as
/// [`start_send`](Self::start_send), takes its data and returns a [`Request`] that hands it back.
/// Neither is ever refused for want of room in the transport: the worker queues them.
///
/// The operations to one peer start in the order in which they were made. Nothing happens in the
/// background, so a peer's messages and software atomics advance only while it makes progress.
/// Dropping a worker makes progress until it [is drained](Self::poll_drained), for up to
/// `cancel_timeout`. Its peers then see a failure, unless they have been closed.
///
/// # Errors
/// Besides what a method lists, each is refused in these ways, and has then changed nothing:
///
/// - [`Invalid::StaleHandle`](crate::Invalid::StaleHandle) for a peer, a request or a claimed
///   message that is gone, or is another worker's.
/// - The peer's [`status`](Self::status), for an operation that needs an open peer. A `start_`
///   call also takes one that is not connected yet, and its operation waits for that.
/// - [`Error::TryAgain`] from a `start_` call, when `max_requests` or `memory_budget` leaves no
///   request for it.
///
/// An operation that was accepted can still end as [`Error::ConnectionLost`], [`Error::Closed`],
/// [`Error::Canceled`], [`Error::TimedOut`] or [`Error::LimitReached`].
#[doc(alias = "ucp_worker_h")]
pub struct Worker<I> {
    /// Before the state, so that the devices have let go before any request's data is dropped.
    ifaces: Table<I>,
    state: State,
    /// What dropping does. That needs `I: IfaceOps`, which the `Drop`
    /// impl cannot require, so `new` stores the function here.
    release: fn(&mut Self),
    #[cfg(feature = "alloc")]
    connector: Option<alloc::boxed::Box<dyn Connector<I>>>,
}

impl Config {
    /// The bytes of storage that [`Worker::new`] needs for these settings and this many ifaces.
    pub const fn worker_storage_bytes<I>(&self, ifaces: usize) -> usize {
        State::storage_bytes(self, ifaces).saturating_add(Arena::table_bytes::<I>(ifaces))
    }
}

impl<I: IfaceOps> Worker<I> {
    /// A worker on one to six new ifaces, which were opened with `config`. It keeps them and all
    /// its state in `storage`, which needs [`Config::worker_storage_bytes`]. Most of that is touched
    /// only when it is needed.
    ///
    /// # Errors
    /// Names the setting that is wrong, or says that an iface has operations in flight.
    #[doc(alias = "ucp_worker_create")]
    pub fn new<const N: usize>(
        mut ifaces: [I; N],
        config: &Config,
        storage: impl Into<Reservation>,
    ) -> Result<Self, SetupError> {
        const { assert!(1 <= N && N <= MAX_DEVICES, "a worker has one to six ifaces") };
        config.validate()?;
        let scheme = config.worker.rendezvous_scheme;
        if !HAS_COST_MODEL && !matches!(scheme, RendezvousScheme::Auto | RendezvousScheme::Messages)
        {
            return Err(SetupError::invalid(
                "rendezvous_scheme",
                "it needs the feature cost-model",
            ));
        }
        for iface in &mut ifaces {
            // Such a completion could pass for a request's, whose buffer would then go back early.
            if !iface.poll_flush_all() {
                let remedy = "an iface has operations in flight; give it new ones";
                return Err(SetupError::invalid("creating a worker", remedy));
            }
            let endpoints = iface.capabilities().max_endpoints as u64;
            crate::config::within(
                "max_endpoints",
                config.max_endpoints.into(),
                endpoints,
                u64::MAX,
            )?;
        }
        let layout = &mut Layout::new(storage.into(), config.worker_storage_bytes::<I>(N))?;
        let mut ifaces = layout.arena.array(ifaces)?;
        // An allocator is likely to give a dropped worker's storage to the next.
        layout.arena.salt = ifaces.at(0).now().as_nanos();
        ifaces.iter_mut().for_each(|iface| iface.enable_progress(crate::ops::Progress::all()));
        let state = State::new(layout, config, (N, Rota::new(&ifaces)), ifaces.at(0).now())?;
        Ok(Self {
            ifaces,
            state,
            release: Self::shut_down,
            #[cfg(feature = "alloc")]
            connector: None,
        })
    }

    /// Does a bounded amount of work on each iface, and returns how many events it handled.
    #[doc(alias = "ucp_worker_progress")]
    pub fn progress(&mut self) -> usize {
        if self.state.has_timer() {
            self.state.now = self.now();
        }
        self.state.is_poll_owed = false;
        if self.state.arming == Arming::Armed {
            self.state.arming = Arming::Unarmed;
        }
        let (state, mut events) = (&mut self.state, 0);
        for (iface, index) in self.ifaces.iter_mut().zip(0..) {
            if !state.rota.rests(index) {
                events += iface.progress(&mut Dispatcher { state, iface: index });
            }
        }
        self.state.activity = self.state.activity.wrapping_add(events as u32);
        events += self.take_turn_if_due();
        self.state.retry_borrowing();
        self.run_deferred_work();
        if self.state.has_timer() {
            events += self.expire(events == 0);
        }
        if events == 0 {
            // An iface reads its clock only now and then, which is often enough for this.
            let now = self.ifaces.at(self.state.rota.timekeeper.into()).recent_time(Internal);
            if core::mem::replace(&mut self.state.now, now) != now {
                self.state.trim_if_due(now);
            }
        }
        events
    }

    /// Makes progress if the blocking calls have made none for a while. One that has nothing to wait
    /// for ends with this, because acknowledgements and retransmissions must go on.
    #[inline(never)]
    fn progress_if_due(&mut self) {
        let now = self.now();
        self.state.is_poll_owed = false;
        if now >= self.state.next_poll {
            self.state.next_poll = now + POLL_PERIOD;
            self.catch_up();
        }
    }

    /// Runs a blocking call that may have to wait. If it made no progress, some may be due.
    #[inline(always)]
    fn blocking<R>(&mut self, call: impl FnOnce(&mut Self) -> R) -> R {
        self.state.is_poll_owed = true;
        let result = call(self);
        if self.state.is_poll_owed {
            self.progress_if_due();
        }
        result
    }

    /// Makes progress until there is none, but not for long.
    fn catch_up(&mut self) {
        (0..CATCH_UP_ROUNDS).take_while(|_| self.progress() > 0).for_each(drop);
    }

    /// Does what handlers and calls have left until every iface is at hand. Each call of the
    /// program's that changes the state ends with this.
    #[inline]
    fn run_deferred_work(&mut self) {
        if self.state.has_deferred_work {
            self.drain_deferred_work();
        }
    }

    /// The program's own code runs last, so that it finds all the rest done. If it unwinds, the next
    /// call goes on from there.
    #[inline(never)]
    fn drain_deferred_work(&mut self) {
        let state = &mut self.state;
        state.activity = state.activity.wrapping_add(1);
        loop {
            if let Some(peer) = state.ready.pop_front(&mut state.peers) {
                state.peers[peer].service.is_ready = false;
                state.serve(peer, &mut self.ifaces);
            } else if let Some(request) = state.deregistrations.pop_front(&mut state.requests) {
                state.deregister(request, &mut self.ifaces);
            } else if let Some(request) = state.notifications.front() {
                state.notify(request);
            } else {
                state.has_deferred_work = false;
                return;
            }
        }
    }

    /// Acts on every deadline that has passed, and returns how many had.
    fn expire(&mut self, is_idle: bool) -> usize {
        let (now, mut expired) = (self.state.now, 0);
        if self.state.next_watch.is_some_and(|due| due <= now) {
            self.state.watch(is_idle);
            self.state.retry_borrowing();
            expired += usize::from(self.state.has_deferred_work);
            self.run_deferred_work();
        }
        while let Some((_, id)) =
            self.state.deadlines.earliest().filter(|&(deadline, _)| deadline <= now)
        {
            self.state.deadlines.clear(&mut self.state.requests, id);
            match self.state.requests[id].as_active() {
                Some(active) if active.device.deregistration == Deregistration::Retrying => {
                    self.state.deregister(id, &mut self.ifaces)
                }
                _ => self.state.expire(id),
            }
            self.run_deferred_work();
            expired += 1;
        }
        expired
    }

    /// The ifaces, in the order in which they were given.
    pub fn ifaces(&self) -> &[I] {
        &self.ifaces
    }

    /// The ifaces whose device has not failed.
    pub fn working_ifaces(&self) -> impl Iterator<Item = &I> + Clone {
        self.ifaces.iter().filter(|iface| iface.device_status().is_ok())
    }

    /// Reads the first iface's clock, by which deadlines are set.
    pub fn now(&self) -> Instant {
        self.ifaces.at(0).now()
    }

    /// Prepares to sleep. After `Ok`, it is safe to sleep until one of the
    /// [`event_descriptors`](Self::event_descriptors) is readable, or
    /// [`next_deadline`](Self::next_deadline) comes.
    ///
    /// # Errors
    /// As for [`IfaceOps::arm`]. A device that has failed is an error only if they all have.
    #[doc(alias = "ucp_worker_arm")]
    pub fn arm(&mut self) -> Result<(), Error> {
        // Some of the budget may have come free since the last poll, and a peer may be waiting for it.
        self.state.retry_borrowing();
        self.state.rota.expire();
        if self.state.has_deferred_work
            || self.state.arming == Arming::Overtaken
            || self.wants_connection()
        {
            self.state.arming = Arming::Unarmed;
            return Err(Error::TryAgain(Resource::Events));
        }
        self.state.trim_if_due(self.state.now);
        let mut failure = Ok(());
        for iface in self.ifaces.iter_mut() {
            match iface.arm(Interest::all()) {
                Err(error @ Error::ConnectionLost(_)) => failure = Err(error),
                armed => armed?,
            }
        }
        self.state.arming = Arming::Armed;
        if self.working_ifaces().next().is_some() { Ok(()) } else { failure }
    }

    /// When `progress` must next run, even if nothing arrives.
    pub fn next_deadline(&self) -> Option<Instant> {
        let own = Instant::earliest(self.state.next_timer(), self.state.next_trim);
        #[cfg(feature = "alloc")]
        let own = Instant::earliest(own, self.connector().and_then(Connector::next_deadline));
        self.ifaces.iter().map(I::next_deadline).fold(own, Instant::earliest)
    }
}

impl<I> Drop for Worker<I> {
    fn drop(&mut self) {
        (self.release)(self);
    }
}

impl<I: IfaceOps> Awaited for Worker<I> {
    fn clock(&self) -> &'static dyn crate::Clock {
        Awaited::clock(self.ifaces.at(0))
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.ifaces
            .iter()
            .zip(0..)
            .all(|(iface, index)| self.state.rota.rests(index) || iface.is_idle())
    }

    fn prepare_sleep(&mut self) -> Option<(Descriptors, Option<Instant>)> {
        self.arm().ok()?;
        Some((self.descriptors()?, self.next_deadline()))
    }
}

impl<I> fmt::Debug for Worker<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("ifaces", &self.ifaces.len())
            .field("peers", &self.state.peers.len())
            .field("requests", &self.state.requests.len())
            .finish_non_exhaustive()
    }
}
