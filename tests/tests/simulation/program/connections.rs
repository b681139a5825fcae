//! Making and ending connections, and which errors each has earned.

use std::fmt;

use rclink::{
    Access, AtomicMode, Error, Fault, Instant, MemoryOps, Peer, Region, RegionKey, SetupError,
    WorkerAddress,
};

use super::requests::{Handle, Purpose};
use crate::model::mail::Mail;
use crate::model::memory::{Memory, REGION_LEN, Version};
use crate::network::Network;
use crate::payload::allocate;
use crate::setup::CANCEL_TIMEOUT;
use crate::tally::Count;
use crate::world::{World, now};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has yet to connect, though the other end may be sending already.
    Created,
    Open,
    Closing,
    /// Its program has been told that the peer has ended.
    Ended,
    Gone,
    /// Its worker died.
    Dead,
}

/// One end of a connection.
pub struct End {
    pub node: usize,
    pub peer: Peer,
    pub stage: Stage,
    /// It began a close before it had heard of any.
    pub has_closed: bool,
    pub close_began: Instant,
    /// The connection has been aborted or has failed, or is sure to.
    pub is_broken: bool,
    /// Its worker has dropped messages since this end was removed, so some of them may be its own.
    pub may_have_dropped: bool,
    pub was_aborted: bool,
    /// What it has sent, and what it has done to the other end's region.
    pub mail: Mail,
    pub memory: Memory,
    /// Whether atomics, and whether puts or gets, have touched the words since the last fence.
    pub unfenced: (bool, bool),
    /// What it exposes to the other end, if it had a registration to spare.
    pub region: Option<Region>,
    pub key: Option<RegionKey>,
    address: WorkerAddress,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, peer, stage, is_broken, .. } = self;
        write!(f, "node {node}, peer {}, {stage:?}, is_broken={is_broken}", peer.index())
    }
}

impl<N: Network> World<N> {
    /// Connects any two workers that have room, or one to itself.
    pub fn connect(&mut self) {
        let (a, mut b) = (self.any_node(), self.any_node());
        if a == b {
            b = self.any_node();
        }
        let Ok(first) = self.create_peer(a) else { return };
        let Ok(second) = self.create_peer(b) else {
            return self.nodes[a].worker().abort(first).unwrap();
        };
        let end = self.ends.len();
        trace!(self, "ends {end} and {} join nodes {a} and {b}", end + 1);
        self.tally.note(Count::Connection);
        for (node, peer) in [(a, first), (b, second)] {
            let mode = self.dice.pick(&[AtomicMode::Cpu, AtomicMode::Device]);
            let mut region = Region::with_atomic_mode(allocate(REGION_LEN), mode);
            let worker = self.nodes[node].worker();
            let key = worker.expose(&mut region, Access::all()).ok();
            self.ends.push(End {
                node,
                peer,
                stage: Stage::Created,
                has_closed: false,
                close_began: Instant::default(),
                is_broken: false,
                may_have_dropped: false,
                was_aborted: false,
                mail: Mail::default(),
                memory: Memory::default(),
                unfenced: (false, false),
                region: key.map(|_| region),
                key,
                address: worker.address(peer).unwrap(),
            });
        }
        self.join(end);
        if !self.dice.one_in(4) {
            self.join(end + 1);
        }
    }

    /// Creates a peer, which may take the place of one that has ended.
    fn create_peer(&mut self, node: usize) -> Result<Peer, SetupError> {
        let status_of = |world: &Self, end: usize| {
            let worker = world.nodes[node].worker.as_ref().unwrap();
            worker.snapshot().peer(world.ends[end].peer).map(|peer| peer.status)
        };
        let may_go =
            |end: &End| end.node == node && matches!(end.stage, Stage::Open | Stage::Ended);
        let ends = (0..self.ends.len()).filter(|&end| may_go(&self.ends[end]));
        let before = Vec::from_iter(ends.map(|end| (end, status_of(self, end).unwrap())));
        let created = self.nodes[node].worker().create_peer();
        for (end, status) in before {
            if status_of(self, end).is_none() {
                trace!(self, "end {end} loses its place");
                self.tally.note(Count::Evicted);
                if self.ends[end].stage == Stage::Open {
                    self.on_peer_ended(end, status.expect_err("a live peer lost its place"));
                }
                self.forget(end);
            }
        }
        created
    }

    /// Notes whether a worker has dropped messages of the peers that it has removed.
    pub fn count_dropped(&mut self, node: usize) {
        let Some(worker) = &self.nodes[node].worker else { return };
        let snapshot = worker.snapshot();
        let count = snapshot.dropped_messages - self.nodes[node].dropped;
        let is_gone = |end: &&mut End| end.node == node && snapshot.peer(end.peer).is_none();
        self.ends.iter_mut().filter(is_gone).for_each(|end| end.may_have_dropped |= count > 0);
        self.nodes[node].dropped += count;
        self.tally.add(Count::Dropped, count);
    }

    /// Connects an end, unless it has been already.
    pub fn join(&mut self, end: usize) {
        let End { node, peer, stage: Stage::Created, .. } = self.ends[end] else { return };
        let finds_peer_dead = N::SEES_DEAD_DEVICES && self.ends[end ^ 1].stage == Stage::Dead;
        let may_fail = self.may_fail(end) || self.nodes[self.ends[end ^ 1].node].fails_setup;
        let node = &mut self.nodes[node];
        match node.worker().connect(peer, &self.ends[end ^ 1].address) {
            Ok(()) => {
                let (iface, _) = node.worker().snapshot().peer(peer).unwrap().endpoint.unwrap();
                self.tally.add(Count::SecondIface, iface > 0);
                self.ends[end].stage = Stage::Open;
            }
            Err(_) if node.fails_setup || may_fail || finds_peer_dead => self.abort(end),
            Err(error) => panic!("end {end} could not connect: {error}"),
        }
    }

    /// The end at which `node` has, or had, `peer`.
    pub fn end_of(&self, node: usize, peer: Peer) -> usize {
        let end = self.ends.iter().rposition(|end| (end.node, end.peer) == (node, peer));
        end.expect("the worker named a peer that it never had")
    }

    pub fn close(&mut self, end: usize) {
        let End { node, peer, stage, .. } = self.ends[end];
        let started = self.nodes[node].worker().start_close(peer).map(Handle::Unit);
        let purpose = Purpose::Close(self.ends[end].memory.version());
        if self.start(node, Some(end), purpose, started) {
            self.tally.add(Count::Close, stage == Stage::Open);
            self.ends[end].close_began = now();
            (self.ends[end].stage, self.ends[end].has_closed) =
                (Stage::Closing, stage == Stage::Open);
        }
    }

    pub fn abort(&mut self, end: usize) {
        trace!(self, "end {end} aborts");
        self.tally.note(Count::Abort);
        self.break_connection(end);
        self.discard(end);
    }

    /// Removes an end's peer with its messages.
    fn discard(&mut self, end: usize) {
        let node = &mut self.nodes[self.ends[end].node];
        node.worker().abort(self.ends[end].peer).unwrap();
        node.claims.retain(|&(at, _)| at != end);
        self.ends[end].was_aborted = true;
        self.forget(end);
    }

    /// Notes that an end's peer has been removed.
    pub fn forget(&mut self, end: usize) {
        self.next_moment();
        self.note_lost_reservations(self.ends[end].node);
        let node = &mut self.nodes[self.ends[end].node];
        assert!(node.worker().snapshot().peer(self.ends[end].peer).is_none(), "end {end} stayed");
        self.ends[end].stage = Stage::Gone;
        if let Some(mut region) = self.ends[end].region.take() {
            node.worker().revoke(&mut region).unwrap();
        }
    }

    /// Closes an end whose peer has ended, whatever it has yet to receive. One with no keepalive may
    /// never hear of a failure, so it is given up.
    pub fn tidy(&mut self, end: usize) {
        let End { node, stage, is_broken, .. } = self.ends[end];
        let (config, may_be_untold) =
            (&self.nodes[node].config, self.may_fail(end) || self.may_have_missed_close(end));
        let may_not_hear = (config.keepalive.is_none() || config.silence_timeout.is_none())
            && (is_broken || (may_be_untold && self.ends[end ^ 1].stage == Stage::Gone));
        match stage {
            Stage::Ended => {
                self.close(end);
                // Receives may hold every request. An abort needs none, but discards messages.
                if self.ends[end].stage == Stage::Ended {
                    self.reap(node);
                    self.receive_all(node);
                    self.discard(end);
                }
            }
            Stage::Open if may_not_hear => self.abort(end),
            Stage::Closing if may_not_hear => {
                let is_its_close = |operation: &super::Operation| {
                    operation.end == Some(end) && matches!(operation.purpose, Purpose::Close(_))
                };
                self.cancel(self.operations.iter().position(is_its_close).unwrap());
            }
            _ => {}
        }
    }

    pub fn on_peer_ended(&mut self, end: usize, error: Error) {
        trace!(self, "end {end} hears {error:?}");
        self.next_moment();
        assert_eq!(self.ends[end].stage, Stage::Open, "end {end} ended twice");
        self.ends[end].stage = Stage::Ended;
        match error {
            Error::ConnectionLost(Fault::Unanswered) => self.tally.note(Count::Unanswered),
            Error::ConnectionLost(Fault::Stalled) => self.tally.note(Count::Stalled),
            Error::ConnectionLost(Fault::ReceiverNotReady) => self.tally.note(Count::NeverReady),
            _ => {}
        }
        self.excuse(end, error);
    }

    /// Checks that something has happened to a connection which explains `error`.
    #[track_caller]
    pub fn excuse(&mut self, end: usize, error: Error) {
        let is_explained = match error {
            Error::Closed => self.ends[end ^ 1].has_closed,
            Error::ConnectionLost(Fault::Protocol | Fault::LocalOperation) => false,
            Error::ConnectionLost(_) if self.may_fail(end) => {
                self.break_connection(end);
                true
            }
            Error::ConnectionLost(Fault::Unreachable) => self.may_have_missed_close(end),
            // The requests of a peer that is removed, or whose close is given up.
            Error::Canceled | Error::TimedOut | Error::LimitReached(_) => {
                self.ends[end].is_broken && self.ends[end].stage != Stage::Open
            }
            _ => false,
        };
        assert!(is_explained, "nothing explains {error:?} at end {end}");
    }

    /// A close waits only so long for an absent peer to take its DISCONNECT.
    fn may_have_missed_close(&self, end: usize) -> bool {
        let other = &self.ends[end ^ 1];
        other.has_closed && other.close_began + CANCEL_TIMEOUT <= now()
    }

    pub fn may_fail(&self, end: usize) -> bool {
        let is_fragile = |end: usize| self.nodes[self.ends[end].node].is_fragile;
        self.ends[end].is_broken || is_fragile(end) || is_fragile(end ^ 1)
    }

    pub fn break_connection(&mut self, end: usize) {
        (self.ends[end].is_broken, self.ends[end ^ 1].is_broken) = (true, true);
    }

    /// Reads the region that `writer` writes, which should have reached version `oldest`.
    pub fn inspect_region(&mut self, writer: usize, oldest: Version) {
        let Some(region) = &self.ends[writer ^ 1].region else { return };
        let mut bytes = vec![0; REGION_LEN];
        region.read(0, &mut bytes).unwrap();
        self.ends[writer].memory.saw_region(oldest, bytes);
    }
}
