//! What a worker is doing, and why.

use core::fmt;

use crate::ops::{Endpoint, IfaceOps};
use crate::proto::{Explanation, LaneId, MAX_LANES, Selector};
use crate::worker::matching::CELL_BYTES;
use crate::worker::peer::{Connection, LaneState, Traffic};
use crate::worker::state::State;
use crate::worker::{Peer, Worker};
use crate::{CargoFeature, Error, Invalid};

/// The state of a worker and its peers. It prints as a tree.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct WorkerSnapshot<'a> {
    /// How many more requests there can be, within `max_requests` and `memory_budget`.
    pub free_requests: usize,
    /// Messages that have arrived, at least as an RTS, and have not been received.
    pub stored_messages: usize,
    /// The storage that their payloads take.
    pub stored_bytes: usize,
    /// The messages of closed peers that were never received, and were dropped to make room.
    pub dropped_messages: u64,
    /// What is left of `memory_budget`.
    pub free_budget_bytes: usize,
    state: &'a State,
}

/// The state of one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PeerSnapshot {
    /// Which one it is.
    pub peer: Peer,
    /// As [`Worker::status`] gives it.
    pub status: Result<(), Error>,
    /// Once it is connected, the index of its primary lane's iface and its endpoint there.
    pub endpoint: Option<(usize, Endpoint)>,
    /// The lanes that can carry its transfers now.
    pub lanes: usize,
    /// Its requests that have begun or are queued, and have not ended.
    pub running_requests: usize,
    /// Those of them that wait in a send queue, for credits or for room in the transport.
    pub queued_requests: usize,
    /// Its part of [`WorkerSnapshot::stored_messages`].
    pub stored_messages: usize,
    /// It has no credits and cannot borrow any, so it can send nothing until one of its messages is
    /// received. A receive for a later message of its will wait until then.
    pub is_held_up: bool,
    /// The messages that this side may send before the peer returns some credits.
    pub message_credits: usize,
    /// What has gone to it and come from it.
    pub traffic: Traffic,
}

/// # Inspection
impl<I: IfaceOps> Worker<I> {
    /// The live state of the worker.
    pub fn snapshot(&self) -> WorkerSnapshot<'_> {
        let state = &self.state;
        WorkerSnapshot {
            free_requests: state.free_requests(),
            stored_messages: state.unexpected.messages.len(),
            stored_bytes: state.unexpected.cells.in_use() * CELL_BYTES,
            dropped_messages: state.departed.dropped,
            free_budget_bytes: state.budget.free_bytes(state.requests.len()),
            state,
        }
    }

    /// Which protocol serves which sizes of an operation to an open peer, and why.
    ///
    /// # Errors
    /// [`Invalid::NotConnected`] before the peer is connected, and [`Error::MissingFeature`] in a build
    /// with no cost model.
    pub fn explain(&self, peer: Peer, selector: Selector) -> Result<Explanation<'_>, Error> {
        CargoFeature::CostModel.require()?;
        let state = self.state.peer(peer)?;
        let connection = state.connection.as_ref().ok_or(Invalid::NotConnected)?;
        let restrictions = selector.restrictions | connection.restrictions();
        let (primary, selector) = (connection.lane, Selector { restrictions, ..selector });
        let mut endpoint =
            state.endpoint_config(self.ifaces.at(primary.iface.into()), &self.state.config)?;
        let (working, mut ifaces) = (state.lanes(|lane| lane != LaneState::Failed), [0; MAX_LANES]);
        for id in LaneId::all() {
            match state.lane(id).filter(|_| working.contains(id)) {
                Some(lane) => ifaces[id.index()] = lane.iface,
                None => endpoint.bandwidths.0[id.index()] = 0,
            }
        }
        Ok(Explanation::new(endpoint, selector, ifaces))
    }
}

impl WorkerSnapshot<'_> {
    /// The state of one peer, unless the handle is stale.
    pub fn peer(&self, peer: Peer) -> Option<PeerSnapshot> {
        let state = self.state.peer(peer).ok()?;
        Some(PeerSnapshot {
            peer,
            status: state.connected().map(drop),
            endpoint: state
                .connection
                .map(|Connection { lane, .. }| (lane.iface.into(), lane.endpoint)),
            lanes: state
                .connection
                .map_or(0, |_| state.lanes(|lane| lane == LaneState::Ready).iter().count()),
            running_requests: state.running,
            queued_requests: state
                .queues
                .iter()
                .flat_map(|it| it.iter(&self.state.requests))
                .count(),
            stored_messages: state.accounts.messages_held(),
            is_held_up: state.accounts.is_full() && state.ending().is_none(),
            message_credits: state.credits.messages as usize,
            traffic: state.traffic,
        })
    }

    /// What has gone to and come from all its peers, with those that have been removed.
    pub fn traffic(&self) -> Traffic {
        let State { peers, departed, .. } = self.state;
        let mut sum = departed.traffic;
        peers.ids().for_each(|id| sum += peers[id].traffic);
        sum
    }

    /// The receives that no message has matched yet. Counting them takes a walk over the requests.
    pub fn posted_receives(&self) -> usize {
        let requests = &self.state.requests;
        requests.ids().filter(|&id| requests[id].posted().is_some()).count()
    }

    /// The state of every peer.
    pub fn peers(&self) -> impl Iterator<Item = PeerSnapshot> {
        let peers = &self.state.peers;
        peers.ids().filter_map(|id| self.peer(Peer(peers.handle(id))))
    }
}

impl fmt::Display for WorkerSnapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { free_requests, stored_messages, stored_bytes, free_budget_bytes, .. } = self;
        writeln!(
            f,
            "worker: free_requests={free_requests} stored_messages={stored_messages} \
             stored_bytes={stored_bytes} free_budget_bytes={free_budget_bytes} dropped_messages={}",
            self.dropped_messages,
        )?;
        for peer in self.peers() {
            let PeerSnapshot {
                running_requests, stored_messages, message_credits, is_held_up, ..
            } = peer;
            write!(f, "  peer {}: ", peer.peer.index())?;
            peer.status.err().map_or(Ok(()), |error| write!(f, "{error}; "))?;
            writeln!(
                f,
                "running_requests={running_requests} stored_messages={stored_messages} \
                 message_credits={message_credits} is_held_up={is_held_up}",
            )?;
        }
        Ok(())
    }
}

impl fmt::Debug for WorkerSnapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
