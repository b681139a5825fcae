//! All of a worker but its ifaces.

use core::time::Duration;

use super::api::Orphans;
use super::budget::{Budget, Capacities, PeerLimits, RESERVED_REQUESTS};
use super::dispatch::Directory;
use super::label::Peer;
use super::matching::{PostedQueue, UnexpectedQueue};
use super::peer::{self, Departed, PeerState, Peers};
use super::protocols::frames::OwnedMultiplexer;
use super::protocols::{Candidates, Replies};
use super::request::{self, Deadlines, REQUEST_BYTES, RequestList, Requests};
use super::rota::Rota;
use super::storage::{Index, Layout, List, Slab, kind};
use crate::proto::Cache;
use crate::{
    Config, Error, IS_MICROCONTROLLER, Instant, Invalid, Protocols, Resource, SetupError,
    WorkerConfig,
};

/// The most requests that each peer is guaranteed, however many the others have.
const GUARANTEED_REQUESTS: usize = 16;
/// Unused storage beyond this is released after `TRIM_DELAY`, in case another burst follows.
const SPARE_BYTES: usize = 256 << 10;
const TRIM_DELAY: Duration = Duration::from_millis(100);
/// Unused storage beyond this is released by the first `progress` that finds nothing to do.
const MAX_SPARE_BYTES: usize = 16 << 20;

/// How a worker stands towards a program that sleeps between its polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arming {
    Unarmed,
    /// There has been no progress since `arm` succeeded.
    Armed,
    /// A send has made progress as it started, so the program may not have seen all that has ended.
    /// The next `arm` is refused.
    Overtaken,
}

pub struct State {
    pub config: WorkerConfig,
    /// What each peer is promised.
    pub limits: PeerLimits,
    pub protocols: Protocols,
    pub budget: Budget,
    /// For each kind of [`Loan`](super::budget::Loan), whether some peer has been refused it.
    pub is_refused: [bool; 2],

    pub peers: Peers,
    pub directory: Directory,
    pub departed: Departed,
    /// The peers that have something to send, or to tear down.
    pub ready: List<kind::Peer, { peer::READY }>,
    /// The peers that have ended, and that the program has not heard of.
    pub ended: List<kind::Peer, { peer::ENDED }>,
    /// The lazy peers that have been used, and that the connector has not heard of.
    pub wanted: List<kind::Peer, { peer::WANTED }>,
    pub rota: Rota,

    pub requests: Requests,
    /// While there are fewer requests than this, there is no limit to check.
    unchecked_requests: usize,
    /// The last requests, which only a peer that has less than its guaranteed number can take.
    guaranteed_requests: usize,
    /// Half of `max_registrations`, less those that were made for transfers.
    pub spare_registrations: i32,
    pub posted: PostedQueue,
    pub unexpected: UnexpectedQueue,
    pub candidates: Candidates,
    pub replies: Replies,
    pub deadlines: Deadlines,
    /// The requests whose transfer's registration must end.
    pub deregistrations: RequestList<{ request::ENDING }>,
    /// The requests that have ended, and have some of the program's code to run.
    pub notifications: RequestList<{ request::ENDING }>,
    /// The requests that have ended, and have a word of the program's.
    pub completions: RequestList<{ request::ENDING }>,
    /// The requests of the scope that is open.
    pub scoped: RequestList<{ request::SCOPE }>,
    /// One of `ready`, `deregistrations` and `notifications` may have an item.
    pub has_deferred_work: bool,
    /// It changes with every event, every round of deferred work and every message that is put back.
    pub activity: u32,

    /// A [`SharedWorker`](crate::task::SharedWorker) takes this.
    pub orphans: Option<Orphans>,
    pub multiplexer: Option<OwnedMultiplexer>,
    pub cache: Cache,
    /// The latest reading of the clock. Whatever may set a deadline reads the clock first.
    pub now: Instant,
    pub next_trim: Option<Instant>,
    pub next_watch: Option<Instant>,
    pub stall_timeout: Option<Duration>,
    /// When a blocking call makes progress even though it has nothing to wait for.
    pub next_poll: Instant,
    /// There has been no progress since a blocking call began, or a send ended at its start.
    pub is_poll_owed: bool,
    pub arming: Arming,
    /// The program sleeps whenever it has no work, so each round trip costs two wake-ups.
    pub sleeps_eagerly: bool,
    /// How long dropping the worker may take.
    pub linger: Duration,
    pub next_warning: Instant,
}

impl State {
    pub const fn storage_bytes(config: &Config, ifaces: usize) -> usize {
        let most = Capacities::of(config);
        (Peers::storage_bytes(most.peers) + Directory::storage_bytes(ifaces, most.peers))
            .saturating_add(Requests::storage_bytes(most.requests))
            .saturating_add(Index::<kind::Request>::storage_bytes(most.requests))
            .saturating_add(Deadlines::storage_bytes(most.requests))
            .saturating_add(UnexpectedQueue::storage_bytes(most.unexpected(ifaces)))
            .saturating_add(Replies::storage_bytes(most.replies))
            .saturating_add(Orphans::storage_bytes(most.holdings()))
            .saturating_add(Cache::storage_bytes(most.tables))
    }

    pub fn new(
        layout: &mut Layout,
        config: &Config,
        (ifaces, rota): (usize, Rota),
        now: Instant,
    ) -> Result<Self, SetupError> {
        let (most, tag_mask) = (Capacities::of(config), config.worker.tag_mask);
        let reserved = most.requests.min(RESERVED_REQUESTS);
        let guaranteed = (GUARANTEED_REQUESTS * most.peers).min(reserved / 2);
        // With one peer there is nobody to keep any for.
        let guaranteed_requests = if most.peers > 1 { guaranteed } else { 0 };
        Ok(Self {
            config: config.worker.clone(),
            limits: PeerLimits::of(config),
            protocols: Protocols::LINKED,
            budget: Budget::new(config),
            is_refused: [false; 2],
            cache: Cache::new(&mut layout.arena, most.tables)?,
            directory: Directory::new(&mut layout.arena, ifaces, most.peers)?,
            peers: Slab::new(layout, most.peers)?,
            departed: Departed::default(),
            ready: List::EMPTY,
            ended: List::EMPTY,
            wanted: List::EMPTY,
            rota,
            requests: Slab::new(layout, most.requests)?,
            unchecked_requests: reserved - guaranteed_requests,
            guaranteed_requests,
            spare_registrations: i32::from(config.max_registrations.div_ceil(2)),
            posted: PostedQueue::new(layout, most.requests)?,
            unexpected: UnexpectedQueue::new(layout, most.unexpected(ifaces), tag_mask)?,
            candidates: Candidates::default(),
            replies: Slab::new(layout, most.replies)?,
            deadlines: Deadlines::new(layout, most.requests)?,
            orphans: Some(Orphans::new(layout, most.holdings())?),
            multiplexer: None,
            deregistrations: List::EMPTY,
            notifications: List::EMPTY,
            completions: List::EMPTY,
            scoped: List::EMPTY,
            has_deferred_work: false,
            activity: 0,
            now,
            next_trim: None,
            next_watch: None,
            stall_timeout: config.stall_timeout,
            next_poll: now + super::POLL_PERIOD,
            linger: config.worker.cancel_timeout,
            is_poll_owed: false,
            arming: Arming::Unarmed,
            sleeps_eagerly: false,
            next_warning: Instant::default(),
        })
    }

    #[inline]
    pub fn peer(&self, peer: Peer) -> Result<&PeerState, Invalid> {
        self.peers.get(peer.0).ok_or(Invalid::StaleHandle)
    }

    #[inline]
    pub fn has_timer(&self) -> bool {
        self.deadlines.earliest().is_some() || self.next_watch.is_some()
    }

    /// The earliest of the requests' deadlines and the next look over the peers.
    pub fn next_timer(&self) -> Option<Instant> {
        Instant::earliest(self.deadlines.earliest().map(|(deadline, _)| deadline), self.next_watch)
    }

    /// How many more requests there can be now.
    pub fn free_requests(&self) -> usize {
        let len = self.requests.len();
        let unborrowed = RESERVED_REQUESTS.saturating_sub(len);
        (self.requests.capacity() - len)
            .min(unborrowed + self.budget.free_bytes(len) / REQUEST_BYTES)
    }

    /// Whether there can be one more request, for any purpose.
    #[inline(always)]
    pub const fn has_spare_request(&self) -> bool {
        self.requests.len() < self.unchecked_requests
    }

    /// Checks that there can be one more request, for an operation to `peer` or for a receive.
    #[inline]
    pub fn admit_request(&self, peer: Option<Peer>) -> Result<(), Error> {
        if self.has_spare_request() || self.has_request_for(peer) {
            Ok(())
        } else {
            Err(self.lack_of_requests())
        }
    }

    /// A peer can take nearly all the requests, but none of those that are kept for the others.
    fn has_request_for(&self, peer: Option<Peer>) -> bool {
        let running = peer.and_then(|peer| self.peers.get(peer.0)).map_or(0, |peer| peer.running);
        let share = (self.guaranteed_requests / self.peers.capacity().max(1)).max(1);
        self.free_requests() > if running < share { 0 } else { self.guaranteed_requests }
    }

    /// The refusal of a request, which names the limit that it has run into.
    pub fn lack_of_requests(&self) -> Error {
        let free = self.config.max_requests as usize - self.requests.len();
        Error::TryAgain(if free > self.free_requests() {
            Resource::MemoryBudget
        } else {
            Resource::Requests
        })
    }

    /// Releases the storage that a burst has left unused, once that is due at `now`.
    pub fn trim_if_due(&mut self, now: Instant) {
        let spare = self.requests.spare_bytes() + self.unexpected.spare_bytes();
        if IS_MICROCONTROLLER || spare <= SPARE_BYTES {
            self.next_trim = None;
        } else if spare > MAX_SPARE_BYTES || now >= *self.next_trim.get_or_insert(now + TRIM_DELAY)
        {
            self.trim();
        }
    }

    #[cold]
    fn trim(&mut self) {
        self.next_trim = None;
        self.posted.index.trim(&mut self.requests);
        self.requests.trim();
        self.deadlines.trim();
        self.unexpected.trim();
    }
}
