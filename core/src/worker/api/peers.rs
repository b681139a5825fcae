//! Creating peers, and closing them.

use crate::ops::{IfaceOps, Operations};
use crate::worker::data::Nothing;
use crate::worker::peer::{PeerState, Setup, Status, Teardown};
use crate::worker::{Peer, Request, Worker};
use crate::{Error, SetupError, SetupErrorKind};

/// # Peers
impl<I: IfaceOps> Worker<I> {
    /// Creates a peer, to be connected to one of another worker, or of this one. Operations that are
    /// started before that wait, in order.
    ///
    /// If all `max_endpoints` places are taken, it closes a peer that has ended.
    ///
    /// # Errors
    /// As for [`create_endpoint`](crate::ops::EndpointOps::create_endpoint), on any of the ifaces.
    /// One whose device has failed is left out, unless they all have. So is a further NIC port that
    /// has no memory for a QP.
    #[doc(alias = "ucp_ep_create")]
    pub fn create_peer(&mut self) -> Result<Peer, SetupError> {
        let peer = self.insert_peer()?;
        self.create_endpoints(peer).inspect_err(|_| self.remove(peer, Teardown::Remove))?;
        self.count_peer();
        Ok(peer)
    }

    /// Finds a place for a new peer.
    pub(super) fn insert_peer(&mut self) -> Result<Peer, SetupError> {
        let (limit, window) = (self.state.peers.capacity(), self.state.limits.window);
        if self.state.peers.len() == limit {
            self.evict();
        }
        let Some((handle, _)) = self.state.peers.insert(|| PeerState::new(window)) else {
            let remedy = "all are in use; close one, or raise max_endpoints";
            return Err(SetupError::new(SetupErrorKind::Exhausted, "creating a peer", remedy)
                .with_value(limit as u64, "peers"));
        };
        Ok(Peer(handle))
    }

    /// Acts on there being one more peer.
    pub(super) fn count_peer(&mut self) {
        self.state.fit_departed();
        if self.state.peers.len() == 2 {
            self.state.on_rival();
        }
        self.run_deferred_work();
    }

    /// Gives a [lazy peer](crate::handshake) its endpoints, unless it has them or is connected. A
    /// handshake does that by itself.
    ///
    /// # Errors
    /// As for [`create_peer`](Self::create_peer).
    #[doc(hidden)]
    pub fn open_lazy_peer(&mut self, peer: Peer) -> Result<(), SetupError> {
        match self.state.peers.get(peer.0) {
            Some(state) if state.is_lazy() && state.connection.is_none() => {
                self.create_endpoints(peer)
            }
            _ => Ok(()),
        }
    }

    /// Creates the endpoints that a peer lacks.
    fn create_endpoints(&mut self, peer: Peer) -> Result<(), SetupError> {
        self.state.rota.resting = 0;
        let (endpoints, mut failure) = (&mut self.state.peers[peer.0.id].endpoints, Ok(()));
        let mut has_port = false;
        for (iface, endpoint) in self.ifaces.iter_mut().zip(&mut *endpoints) {
            let is_port = iface.capabilities().operations.contains(Operations::DMA);
            match endpoint.map_or_else(|| iface.create_endpoint(), Ok) {
                Err(error) if error.kind() == SetupErrorKind::Device => failure = Err(error),
                // A QP locks memory, and the peer can do with the ports that it has.
                Err(error) if error.kind() == SetupErrorKind::Exhausted && is_port && has_port => {}
                created => *endpoint = Some(created?),
            }
            has_port |= is_port && endpoint.is_some();
        }
        if endpoints.iter().any(Option::is_some) { Ok(()) } else { failure }
    }

    /// Removes a peer that has ended: if possible, one whose end the program has heard of.
    fn evict(&mut self) {
        let peers = &self.state.peers;
        let ended = peers.ids().filter(|&id| peers[id].ending().is_some());
        let Some(id) = ended.min_by_key(|&id| peers[id].event) else { return };
        self.remove(Peer(peers.handle(id)), Teardown::Remove);
        // An iface frees the endpoint's place in `progress`.
        self.catch_up();
    }

    /// Creates a peer whose end is no event until it has been [handed over](Self::hand_over).
    pub(crate) fn create_withheld_peer(&mut self) -> Result<Peer, SetupError> {
        self.create_peer().inspect(|peer| self.state.peers[peer.0.id].is_withheld = true)
    }

    /// Gives the program a peer whose handshake is over.
    pub(crate) fn hand_over(&mut self, peer: Peer) {
        self.state.disclose(peer);
        if self.state.peer(peer).is_ok_and(PeerState::is_lazy) {
            self.state.advance_setup(peer.0.id, Setup::Done);
            self.set_dormant(peer, false);
            self.state.schedule(peer.0.id);
            self.run_deferred_work();
        }
    }

    /// `Ok` while the peer is connected, and takes operations.
    ///
    /// # Errors
    /// [`Error::Closed`], [`Error::ConnectionLost`], or [`Invalid::NotConnected`](crate::Invalid::NotConnected) at first.
    pub fn status(&self, peer: Peer) -> Result<(), Error> {
        self.state.peer(peer)?.connected().map(drop)
    }

    /// As [`status`](Self::status), but also `Ok` for a peer that connects on first use.
    #[doc(hidden)]
    pub fn check_usable(&self, peer: Peer) -> Result<(), Error> {
        let state = self.state.peer(peer)?;
        if state.is_lazy() { state.takes_operations() } else { state.connected().map(drop) }
    }

    /// Whether it is a lazy peer that is being closed, and whose handshake goes on for its sends.
    pub(crate) fn awaits_connection_to_close(&self, peer: Peer) -> bool {
        self.state.peer(peer).is_ok_and(|state| state.is_lazy() && state.is_closing())
    }

    /// Starts to close a peer gracefully: it takes no new operations, its running requests finish,
    /// all that was sent is flushed, and the other side is told. A send that waits to be matched
    /// holds this up, so give one of them a deadline if the other side may never receive it.
    ///
    /// The peer's own sends that wait to be matched here are refused, and end as [`Error::Closed`].
    ///
    /// However the request ends, the peer is then gone. Its messages that have arrived can still be
    /// received, also by a filter that names it. A peer that has ended by itself keeps its place
    /// until it is closed or aborted, or a new peer needs that.
    ///
    /// # Errors
    /// [`Error::Closed`] if this side is closing it already, or [`Error::TryAgain`].
    #[doc(alias = "ucp_ep_close_nbx")]
    pub fn start_close(&mut self, peer: Peer) -> Result<Request<()>, Error> {
        let state = self.state.peer(peer)?;
        let (status, is_lazy) = (state.status, state.is_lazy());
        let is_unused = (state.connection.is_none() || is_lazy) && state.running == 0;
        if let Status::Closing | Status::Disconnecting = status {
            return Err(Error::Closed);
        }
        let close = self.state.new_request::<(), Nothing>(None, ())?;
        Ok(self.launch(close, |worker| {
            if is_lazy && is_unused {
                worker.stop_connecting(peer);
            }
            let state = &mut worker.state;
            if is_unused || matches!(status, Status::Ended(_)) {
                let failure =
                    state.peers[peer.0.id].ending().filter(|&error| error != Error::Closed);
                state.end_peer(peer, Error::Canceled, Teardown::Remove);
                state.complete(close.id, failure.map_or(Ok(()), Err));
            } else {
                // A lost endpoint may yet deliver the DISCONNECT that explains it, so the close waits.
                state.begin_close(close.id, peer);
            }
        }))
    }

    /// Removes a peer at once, and discards its messages. Its requests end as [`Error::Canceled`], some in a later `progress`,
    /// and the other side sees a failure: at once if the ABORT message gets through, and otherwise by
    /// keepalive.
    #[doc(alias = "UCP_EP_CLOSE_FLAG_FORCE")]
    pub fn abort(&mut self, peer: Peer) -> Result<(), Error> {
        if self.state.peer(peer)?.is_lazy() {
            self.stop_connecting(peer);
        }
        self.state.end_peer(peer, Error::Canceled, Teardown::Abort);
        while let Some(message) = self.state.peers[peer.0.id].messages.list.front() {
            self.state.free_message(message);
        }
        self.run_deferred_work();
        Ok(())
    }

    /// Has the connector take back any call for a lazy peer now, since the program may not poll again.
    #[cfg_attr(not(feature = "alloc"), expect(unused_variables, reason = "there is no connector"))]
    fn stop_connecting(&mut self, peer: Peer) {
        #[cfg(feature = "alloc")]
        self.with_connector(|connector, worker| connector.cancel(worker, peer));
    }

    pub(super) fn remove(&mut self, peer: Peer, teardown: Teardown) {
        self.state.end_peer(peer, Error::Canceled, teardown);
        self.run_deferred_work();
    }
}
