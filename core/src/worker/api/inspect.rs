//! What a worker is doing, and why.

use core::fmt;

use crate::ops::{Endpoint, IfaceOps};
use crate::proto::{Explanation, Selector, Site};
use crate::worker::state::State;
use crate::worker::{Peer, Worker};
use crate::{Error, Invalid};

/// The state of a worker and its peers. It prints as a tree.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct WorkerSnapshot<'a> {
    /// Free ones of `max_requests`.
    pub free_requests: usize,
    /// Messages that have not been received, and replies that have not been sent.
    pub stored_messages: usize,
    /// The storage that their payloads take.
    pub stored_bytes: usize,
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
    /// Once it is connected, the index of its iface and its endpoint there.
    pub endpoint: Option<(usize, Endpoint)>,
    /// Its requests that have begun or are queued, and have not ended.
    pub running_requests: usize,
    /// Its part of [`WorkerSnapshot::stored_messages`].
    pub stored_messages: usize,
    /// It has filled its share of the store, and can send nothing until one of those messages is
    /// received. A receive for a later message of its will wait until then.
    pub is_held_up: bool,
    /// The messages that this side may send before the peer has received some.
    pub message_credits: usize,
}

/// # Inspection
impl<I: IfaceOps> Worker<I> {
    /// The live state of the worker.
    pub fn snapshot(&self) -> WorkerSnapshot<'_> {
        let State { tasks, store, .. } = &self.state;
        WorkerSnapshot {
            free_requests: tasks.available(),
            stored_messages: store.entries.in_use(),
            stored_bytes: store.cells_in_use() * crate::worker::credits::CELL_BYTES,
            state: &self.state,
        }
    }

    /// Which protocol serves which sizes of an operation to an open peer, and why.
    ///
    /// # Errors
    /// [`Invalid::NotConnected`] before the peer is connected.
    pub fn explain(&self, peer: Peer, selector: Selector) -> Result<Explanation<'_>, Error> {
        let peer = self.state.peer(peer)?;
        let endpoint = peer.endpoint.ok_or(Invalid::NotConnected)?;
        let capabilities = self.ifaces.at(peer.iface.into()).endpoint_capabilities(endpoint)?;
        let site = Site {
            capabilities,
            eager_limit: peer.allowance.eager_limit(),
            config: &self.state.config,
        };
        Ok(Explanation::new(site, selector))
    }
}

impl WorkerSnapshot<'_> {
    /// The state of one peer, unless the handle is stale.
    pub fn peer(&self, peer: Peer) -> Option<PeerSnapshot> {
        let state = self.state.peer(peer).ok()?;
        Some(PeerSnapshot {
            peer,
            status: state.status,
            endpoint: state.endpoint.map(|endpoint| (state.iface.into(), endpoint)),
            running_requests: state.tasks.into(),
            stored_messages: state.entries as usize,
            is_held_up: state.endpoint.is_some() && !state.has_ended && state.account.is_full(),
            message_credits: state.credit.messages as usize,
        })
    }

    /// The state of every peer.
    pub fn peers(&self) -> impl Iterator<Item = PeerSnapshot> {
        let peers = &self.state.peers;
        peers.slots().filter_map(|slot| self.peer(Peer(peers.token(slot)?)))
    }
}

impl fmt::Display for WorkerSnapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { free_requests, stored_messages, stored_bytes, .. } = self;
        writeln!(
            f,
            "worker: free_requests={free_requests} stored_messages={stored_messages} stored_bytes={stored_bytes}"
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
