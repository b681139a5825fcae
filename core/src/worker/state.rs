//! All of a worker but its ifaces.

use super::Peer;
use super::credits::{Allowance, Room};
use super::matching::{Posted, Store};
use super::peer::PeerState;
use super::request::{Phase, Task};
use crate::collections::{Pool, Queue, Slot, Token};
use crate::memory::{Arena, Table};
use crate::ops::Endpoint;
use crate::proto::Cache;
use crate::unwind::guarded;
use crate::{Config, Error, Instant, Invalid, Resource, SetupError, WorkerConfig};

/// The peer of the endpoint that has this generation.
#[derive(Clone, Copy, Debug)]
struct Listing {
    generation: u32,
    peer: Peer,
}

impl Listing {
    /// No endpoint's generation is even.
    const NONE: Self = Self { generation: 0, peer: Peer(Token::from_bits(0)) };
}

#[derive(Debug)]
pub struct State {
    pub config: WorkerConfig,
    /// What each peer is promised, and how much of it is returned at a time.
    pub allowance: Allowance,
    pub batch: Room,
    pub peers: Pool<PeerState>,
    /// For each iface in turn, the peer of each of its endpoints.
    directory: Table<Listing>,
    /// Peers that have ended, which the program has not heard of.
    pub ended: Queue,
    /// A peer has ended, and the futures that wait have not been told.
    pub has_lost_peer: bool,
    pub(super) tasks: Pool<Task>,
    pub posted: Posted,
    pub store: Store,
    pub cache: Cache,
    /// No request's deadline is earlier than this.
    pub next_deadline: Option<Instant>,
    /// The program's code has unwound, perhaps past a call that would have served a peer.
    pub has_unwound: bool,
    /// There are other ifaces than the first, or there is a deadline.
    pub has_chores: bool,
    pub next_warning: Instant,
}

impl State {
    pub const fn storage_bytes(config: &Config, ifaces: usize) -> usize {
        let (peers, tasks) = (config.max_endpoints as usize, config.worker.max_requests as usize);
        let tables = Pool::<PeerState>::storage_bytes(peers)
            + Arena::table_bytes::<Listing>(ifaces * peers)
            + Pool::<Task>::storage_bytes(tasks)
            + Posted::storage_bytes(tasks)
            + Cache::storage_bytes(config.worker.protocol_tables);
        tables.saturating_add(Store::storage_bytes(peers, Allowance::of(config)))
    }

    pub fn new(arena: &mut Arena, config: &Config, ifaces: usize) -> Result<Self, SetupError> {
        let (peers, tasks) = (config.max_endpoints.into(), config.worker.max_requests.into());
        let allowance = Allowance::of(config);
        Ok(Self {
            config: config.worker.clone(),
            allowance,
            batch: allowance.batch(),
            peers: Pool::new(arena, peers)?,
            directory: arena.table(ifaces * peers, |_| Listing::NONE)?,
            ended: Queue::default(),
            has_lost_peer: false,
            tasks: Pool::new(arena, tasks)?,
            posted: Posted::new(arena, tasks)?,
            cache: Cache::new(arena, config.worker.protocol_tables)?,
            store: Store::new(arena, peers, allowance)?,
            next_deadline: None,
            has_unwound: false,
            has_chores: ifaces > 1,
            next_warning: Instant::default(),
        })
    }

    #[inline(always)]
    pub fn peer(&self, peer: Peer) -> Result<&PeerState, Invalid> {
        self.peers.get(peer.0).ok_or(Invalid::StaleHandle)
    }

    /// A peer to which operations can be started.
    #[inline(always)]
    pub fn open_peer(&mut self, peer: Peer) -> Result<&mut PeerState, Error> {
        let state = self.peers.get_mut(peer.0).ok_or(Invalid::StaleHandle)?;
        state.status.map(|()| state)
    }

    #[inline(always)]
    pub fn peer_of(&self, iface: u8, endpoint: Endpoint) -> Option<Peer> {
        let listing = self.directory.get(self.listing(iface, endpoint))?;
        (listing.generation == endpoint.0.generation()).then_some(listing.peer)
    }

    pub fn list(&mut self, iface: u8, endpoint: Endpoint, peer: Option<Peer>) {
        let listing = |peer| Listing { generation: endpoint.0.generation(), peer };
        *self.directory.at_mut(self.listing(iface, endpoint)) = peer.map_or(Listing::NONE, listing);
    }

    #[inline(always)]
    fn listing(&self, iface: u8, endpoint: Endpoint) -> usize {
        usize::from(iface) * self.peers.capacity() + endpoint.index()
    }

    /// A new request, with no data yet.
    #[inline(always)]
    pub(super) fn new_task(&mut self) -> Result<(Token, &mut Task), Error> {
        let (token, task) = self.tasks.claim().ok_or(Error::TryAgain(Resource::Requests))?;
        (task.envelope, task.deadline) = (None, None);
        Ok((token, task))
    }

    /// A new request to `peer`, which cannot take all of them for itself.
    #[inline]
    pub(super) fn new_task_for(&mut self, peer: Peer) -> Result<(Token, &mut Task), Error> {
        let running = self.open_peer(peer)?.tasks;
        if self.is_whole_share(running) {
            return Err(Error::TryAgain(Resource::Requests));
        }
        self.new_task()
    }

    /// Whether a peer that has this many requests running can start no more.
    #[inline(always)]
    pub fn is_whole_share(&self, running: u16) -> bool {
        usize::from(running) >= self.tasks.available() && self.peers.capacity() > 1
    }

    /// Has a request freed when it ends, or now if it has. A receive that is posted ends now.
    pub fn abandon(&mut self, slot: Slot) {
        let task = &mut self.tasks[slot];
        (task.is_abandoned, task.waker) = (true, None);
        match task.phase {
            Phase::Posted => self.unpost(slot, Error::Canceled),
            Phase::Done(status) => self.complete(slot, status),
            Phase::Idle | Phase::Running => {}
        }
    }

    /// Ends a receive that has matched nothing.
    pub fn unpost(&mut self, slot: Slot, error: Error) {
        self.posted.remove(slot, &self.tasks[slot].filter);
        self.complete(slot, Err(error));
    }

    /// Ends a request that is in no queue, and holds nothing of the iface's.
    #[inline(always)]
    pub fn complete(&mut self, slot: Slot, status: Result<(), Error>) {
        let task = &mut self.tasks[slot];
        task.phase = Phase::Done(status);
        if task.is_abandoned | task.waker.is_some() | task.data.needs_finish() {
            self.notify(slot);
        }
    }

    #[inline(never)]
    fn notify(&mut self, slot: Slot) {
        let steps = |state: &mut Self| {
            let task = &mut state.tasks[slot];
            task.data.finish();
            if let Some(waker) = task.waker.take() {
                waker.wake();
            }
            if core::mem::take(&mut task.is_abandoned) {
                state.free(slot);
            }
        };
        // No step is taken twice, so a second run takes just those that are left.
        guarded(self, steps, |state| {
            state.note_unwinding();
            steps(state);
        });
    }

    /// Has the next `progress` look at every peer and every deadline again.
    #[cold]
    pub fn note_unwinding(&mut self) {
        (self.has_unwound, self.next_deadline) = (true, Some(Instant::default()));
        self.has_chores = true;
    }

    /// Ends a receive whose datatype has unwound, and that is in no queue.
    #[cold]
    pub fn end_unwound(&mut self, slot: Slot) {
        self.note_unwinding();
        self.complete(slot, Err(Error::Unpack));
    }

    /// Frees a request that has ended, or never began.
    pub fn free(&mut self, slot: Slot) {
        let task = &mut self.tasks[slot];
        task.phase = Phase::Idle;
        task.data.clear();
        self.tasks.remove(slot);
    }

    pub fn set_deadline(&mut self, slot: Slot, deadline: Instant) {
        self.tasks[slot].deadline = Some(deadline);
        self.has_chores = true;
        self.next_deadline = Instant::earliest(self.next_deadline, Some(deadline));
    }
}

impl crate::collections::Pool<Task> {
    pub fn release_if<R>(
        &mut self,
        token: Token,
        wanted: impl FnOnce(&mut Task) -> Option<R>,
    ) -> Option<R> {
        let result = wanted(self.get_mut(token)?)?;
        self.remove(token.slot());
        Some(result)
    }
}
