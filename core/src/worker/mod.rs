//! Tagged messages, remote memory and atomics of any size, on top of [`IfaceOps`].
//!
//! `api/` has the public methods, by topic. They set a request up and hand it to `engine/`, which
//! runs the stages of the protocol that [`proto`](crate::proto) chose. `matching/` pairs messages
//! with receives, `credits` bounds what a peer may send unasked, and `wire` has the formats.

mod address;
mod api;
mod credits;
#[allow(unsafe_code)]
mod data;
mod datatype;
mod engine;
mod label;
mod matching;
mod peer;
mod request;
mod state;
pub(crate) mod wire;

use core::fmt;

pub use address::{RegionKey, WorkerAddress};
pub use api::{PeerSnapshot, WorkerSnapshot};
pub use datatype::{Pack, Returned, Sink, Source, Unpack};
pub use label::{Claimed, Envelope, Event, Filter, Label, Peer, ReceiveError, Tag, Wanted};
pub use request::{Finished, Request};

use self::engine::{Dispatcher, Engine};
use self::request::Phase;
use self::state::State;
use crate::memory::{Arena, Table};
use crate::ops::{Awaited, Descriptors, IfaceOps, Interest, Internal};
use crate::{Buffer, Config, Error, Instant, MAX_DEVICES, SetupError};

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
///
/// # Errors
/// Besides what a method lists, each is refused in these ways, and has then changed nothing:
///
/// - [`Invalid::StaleHandle`](crate::Invalid::StaleHandle) for a peer, a request or a claimed
///   message that is gone, or is another worker's.
/// - The peer's [`status`](Self::status), for an operation that needs an open peer.
/// - [`Error::TryAgain`] from a `start_` call, beyond the peer's share of `max_requests`.
///
/// An operation that was accepted can still end as [`Error::ConnectionLost`], [`Error::Closed`],
/// [`Error::Canceled`] or [`Error::TimedOut`].
#[doc(alias = "ucp_worker_h")]
pub struct Worker<I> {
    /// Before the state, so that the devices have let go before any request's data is dropped.
    ifaces: Table<I>,
    state: State,
}

impl Config {
    /// The bytes of storage that [`Worker::new`] needs for these settings and this many ifaces.
    pub const fn worker_storage_bytes<I>(&self, ifaces: usize) -> usize {
        State::storage_bytes(self, ifaces).saturating_add(Arena::table_bytes::<I>(ifaces))
    }
}

impl<I: IfaceOps> Worker<I> {
    /// A worker on one to four new ifaces, which were opened with `config`. It keeps them and all
    /// its state in `storage`, which needs [`Config::worker_storage_bytes`].
    ///
    /// # Errors
    /// Names the setting that is wrong, or says that an iface has operations in flight.
    #[doc(alias = "ucp_worker_create")]
    pub fn new<const N: usize>(
        mut ifaces: [I; N],
        config: &Config,
        storage: Buffer,
    ) -> Result<Self, SetupError> {
        const { assert!(1 <= N && N <= MAX_DEVICES, "a worker has one to four ifaces") };
        config.validate()?;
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
        let arena = &mut Arena::new(storage, config.worker_storage_bytes::<I>(N))?;
        let mut ifaces = arena.array(ifaces)?;
        // An allocator is likely to give a dropped worker's storage to the next.
        arena.salt = ifaces.at(0).now().as_nanos();
        ifaces.iter_mut().for_each(|iface| iface.enable_progress(crate::ops::Progress::all()));
        Ok(Self { ifaces, state: State::new(arena, config, N)? })
    }

    /// Does a bounded amount of work on each iface, and returns how many events it handled.
    #[doc(alias = "ucp_worker_progress")]
    #[inline(always)]
    pub fn progress(&mut self) -> usize {
        let mut events =
            self.ifaces.at_mut(0).progress(&mut Dispatcher { state: &mut self.state, iface: 0 });
        if self.state.has_chores {
            events += self.progress_rest();
        }
        events
    }

    #[inline(never)]
    fn progress_rest(&mut self) -> usize {
        let others = self.ifaces.iter_mut().zip(0..).skip(1);
        let state = &mut self.state;
        let events: usize = others
            .map(|(iface, index)| iface.progress(&mut Dispatcher { state, iface: index }))
            .sum();
        let now = self.ifaces.at(0).recent_time(Internal);
        if self.state.next_deadline.is_some_and(|deadline| now >= deadline) {
            events + self.expire(now)
        } else {
            events
        }
    }

    /// Acts on every deadline that has passed, and finds the next.
    #[cold]
    fn expire(&mut self, now: Instant) -> usize {
        let mut expired = 0;
        (self.state.next_deadline, self.state.has_chores) = (None, self.ifaces.len() > 1);
        if core::mem::take(&mut self.state.has_unwound) {
            for slot in self.state.peers.slots() {
                if let Some(peer) = self.state.peers.token(slot).map(Peer) {
                    self.engine_for(peer).serve(peer);
                }
            }
        }
        for slot in self.state.tasks.slots() {
            let task = &mut self.state.tasks[slot];
            let (Some(deadline), phase @ (Phase::Posted | Phase::Running)) =
                (task.deadline.take(), task.phase)
            else {
                continue;
            };
            let iface = task.transfer.iface;
            match phase {
                _ if now < deadline => self.state.set_deadline(slot, deadline),
                Phase::Posted => self.state.unpost(slot, Error::TimedOut),
                _ => self.engine(iface).expire(slot),
            }
            expired += usize::from(now >= deadline);
        }
        expired
    }

    /// The ifaces, in the order in which they were given.
    pub fn ifaces(&self) -> &[I] {
        &self.ifaces
    }

    /// Reads the first iface's clock, by which deadlines are set.
    pub fn now(&self) -> Instant {
        self.ifaces.at(0).now()
    }

    /// Prepares to sleep. After `Ok`, it is safe to sleep until the event descriptor of one of the
    /// [`ifaces`](Self::ifaces) is readable, or [`next_deadline`](Self::next_deadline) comes.
    ///
    /// # Errors
    /// As for [`IfaceOps::arm`].
    #[doc(alias = "ucp_worker_arm")]
    pub fn arm(&mut self) -> Result<(), Error> {
        self.ifaces.iter_mut().try_for_each(|iface| iface.arm(Interest::all()))
    }

    /// When `progress` must next run, even if nothing arrives.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.ifaces.iter().map(I::next_deadline).fold(self.state.next_deadline, Instant::earliest)
    }

    #[inline(always)]
    fn engine(&mut self, iface: u8) -> Engine<'_, I> {
        Engine { state: &mut self.state, iface: self.ifaces.at_mut(iface.into()) }
    }

    /// The engine for a peer that exists.
    #[inline(always)]
    fn engine_for(&mut self, peer: Peer) -> Engine<'_, I> {
        self.engine(self.state.peers[peer.0.slot()].iface)
    }
}

impl<I: IfaceOps> Awaited for Worker<I> {
    fn clock(&self) -> Instant {
        self.now()
    }

    fn prepare_sleep(&mut self) -> Option<(Descriptors, Option<Instant>)> {
        self.arm().ok()?;
        let descriptors = self.ifaces.iter().map(I::event_descriptor).collect::<Option<_>>()?;
        Some((descriptors, self.next_deadline()))
    }
}

impl<I> fmt::Debug for Worker<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("ifaces", &self.ifaces.len())
            .field("peers", &self.state.peers.in_use())
            .field("requests", &self.state.tasks.in_use())
            .finish_non_exhaustive()
    }
}
