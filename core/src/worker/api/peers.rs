//! Connecting peers, and closing them.

use crate::collections::Slot;
use crate::ops::{Endpoint, IfaceOps};
use crate::proto::{Hint, MemoryKind, Operation, Selector, Site};
use crate::worker::address::Route;
use crate::worker::credits::Account;
use crate::worker::state::State;
use crate::worker::{Peer, Request, Worker, WorkerAddress, wire};
use crate::{Error, Invalid, MAX_DEVICES, SetupError, SetupErrorKind};

const CONNECTING: &str = "connecting a peer";

/// # Peers
impl<I: IfaceOps> Worker<I> {
    /// Creates a peer, to be connected to one of another worker, or of this one.
    ///
    /// # Errors
    /// As for [`create_endpoint`](crate::ops::EndpointOps::create_endpoint), on any of the ifaces.
    #[doc(alias = "ucp_ep_create")]
    pub fn create_peer(&mut self) -> Result<Peer, SetupError> {
        let limit = self.state.peers.capacity() as u64;
        let Some((token, _)) = self.state.peers.claim() else {
            let remedy = "all are in use; close one, or raise max_endpoints";
            return Err(SetupError::new(SetupErrorKind::Exhausted, "creating a peer", remedy)
                .with_value(limit, "peers"));
        };
        for index in 0..self.ifaces.len().min(MAX_DEVICES) {
            match self.ifaces.at_mut(index).create_endpoint() {
                Ok(endpoint) => self.state.peers[token.slot()].candidates[index] = Some(endpoint),
                Err(error) => {
                    self.remove(Peer(token));
                    return Err(error);
                }
            }
        }
        Ok(Peer(token))
    }

    /// Creates a peer whose end is no event until it has been [handed over](Self::hand_over).
    pub(crate) fn create_withheld_peer(&mut self) -> Result<Peer, SetupError> {
        self.create_peer().inspect(|peer| self.state.peers[peer.0.slot()].is_withheld = true)
    }

    /// The program now has the peer, and hears of its end even if that has passed.
    pub(crate) fn hand_over(&mut self, peer: Peer) {
        let State { peers, ended, .. } = &mut self.state;
        let Some(state) = peers.get_mut(peer.0) else { return };
        state.is_withheld = false;
        if state.has_ended {
            ended.remove_first(peers, |slot, _| slot == peer.0.slot());
            ended.push_back(peers, peer.0.slot());
        }
    }

    /// The address that the other side passes to [`connect`](Self::connect). It can be taken
    /// before or after this side has connected.
    #[doc(alias = "ucp_worker_get_address")]
    pub fn address(&self, peer: Peer) -> Result<WorkerAddress, Error> {
        let mut routes = [None; MAX_DEVICES];
        let candidates = self.ifaces.iter().zip(self.state.peer(peer)?.candidates).zip(0..);
        let candidates =
            candidates.filter_map(|((iface, endpoint), index)| Some((iface, endpoint?, index)));
        for (route, (iface, endpoint, index)) in routes.iter_mut().zip(candidates) {
            let latency_ns = iface.capabilities().performance.latency_ns;
            *route = Some(Route { iface: index, latency_ns, address: iface.address(endpoint)? });
        }
        Ok(WorkerAddress { allowance: self.state.allowance, routes })
    }

    /// Connects to the peer at `remote`, through the pair of ifaces with the lowest latency that
    /// reach each other. Nothing is sent, and the other side must do likewise.
    ///
    /// # Errors
    /// If no iface reaches it, or the peer is not new. Nothing has then changed.
    pub fn connect(&mut self, peer: Peer, remote: &WorkerAddress) -> Result<(), SetupError> {
        let own =
            self.address(peer).map_err(|error| SetupError::for_endpoint(CONNECTING, error))?;
        let (slot, mut remote) = (peer.0.slot(), *remote);
        let mut failure = SetupError::new(
            SetupErrorKind::Unreachable,
            CONNECTING,
            "none of this worker's ifaces reaches it",
        );
        let (near, far, endpoint) = loop {
            let (near, far) = self.best_route(&own, &remote).ok_or(failure)?;
            let candidate = self.state.peers[slot].candidates.get(usize::from(near.iface));
            let endpoint = candidate.copied().flatten().ok_or(failure)?;
            match self.ifaces.at_mut(near.iface.into()).connect(endpoint, &far.address) {
                Ok(()) => break (near, far, endpoint),
                // Some barriers, such as a user namespace, show only when a route is tried.
                Err(error) if error.kind() == SetupErrorKind::Unreachable => failure = error,
                Err(error) => return Err(error),
            }
            remote.routes = remote.routes.map(|route| route.filter(|route| *route != far));
        };

        self.destroy_candidates(slot, Some(near.iface));
        self.state.list(near.iface, endpoint, Some(peer));
        let state = &mut self.state.peers[slot];
        (state.endpoint, state.iface, state.remote_iface) = (Some(endpoint), near.iface, far.iface);
        (state.allowance, state.credit) = (remote.allowance, remote.allowance.room);
        state.account = Account { unspent: self.state.allowance.room, ..Account::default() };
        (state.status, state.fast_endpoint) = (Ok(()), endpoint);
        self.set_limits(peer, endpoint).map_err(|error| SetupError::for_endpoint(CONNECTING, error))
    }

    /// Both sides come to the same pair, whichever of them has already dropped the others.
    fn best_route(&self, own: &WorkerAddress, remote: &WorkerAddress) -> Option<(Route, Route)> {
        let pairs = own.routes().flat_map(|near| remote.routes().map(move |far| (*near, *far)));
        let reach = |(near, far): &(Route, Route)| {
            self.ifaces.at(near.iface.into()).is_reachable(far.address.device())
        };
        pairs.filter(reach).min_by(|a, b| {
            let rank = |(near, far): &(Route, Route)| {
                let (ours, theirs) = (near.address.to_bytes(), far.address.to_bytes());
                let latency = u64::from(near.latency_ns) + u64::from(far.latency_ns);
                (
                    latency,
                    u16::from(near.iface) + u16::from(far.iface),
                    ours.clone().min(theirs.clone()),
                    ours.max(theirs),
                )
            };
            rank(a).cmp(&rank(b))
        })
    }

    fn set_limits(&mut self, peer: Peer, endpoint: Endpoint) -> Result<(), Error> {
        let state = &mut self.state.peers[peer.0.slot()];
        let capabilities = self.ifaces.at(state.iface.into()).endpoint_capabilities(endpoint)?;
        let site = Site {
            capabilities,
            eager_limit: state.allowance.eager_limit(),
            config: &self.state.config,
        };
        state.hint = Hint::new(state.iface, &site);
        state.segment = capabilities.max_am_bcopy;
        state.lone_limit = (state.segment - size_of::<wire::Only>()).min(site.eager_limit as usize);

        // The fast path asks nothing of the memory, so it covers what is short for every kind.
        let mut short_limit = usize::MAX;
        for memory in [MemoryKind::Unregistered, MemoryKind::Registered, MemoryKind::Device] {
            let selector = Selector { memory, ..Selector::new(Operation::Send) };
            let (choice, max) = self.engine_for(peer).choose(peer, selector, 0)?;
            short_limit = short_limit.min(if choice.is_short { max as usize + 1 } else { 0 });
        }
        self.state.peers[peer.0.slot()].short_limit = short_limit;
        Ok(())
    }

    /// Destroys a peer's endpoints, other than the one on the iface that it has chosen.
    fn destroy_candidates(&mut self, slot: Slot, chosen: Option<u8>) {
        let candidates =
            self.ifaces.iter_mut().zip(&mut self.state.peers[slot].candidates).zip(0..);
        for ((iface, candidate), _) in candidates.filter(|&(_, index)| Some(index) != chosen) {
            // It was never connected, so it has no requests to refuse for.
            let _ = candidate.take().map(|endpoint| iface.destroy_endpoint(endpoint));
        }
    }

    /// `Ok` while operations can be started to the peer.
    ///
    /// # Errors
    /// [`Error::Closed`], [`Error::ConnectionLost`], or [`Invalid::NotConnected`] at first.
    pub fn status(&self, peer: Peer) -> Result<(), Error> {
        self.state.peer(peer)?.status
    }

    /// Starts to close a peer gracefully: it takes no new operations, its running requests finish,
    /// all that was sent is flushed, and the other side is told. A send that waits to be matched
    /// holds this up, so give one of them a deadline if the other side may never receive it.
    ///
    /// However the request ends, the peer is then gone, with the messages from it that have not
    /// been received. A peer that has ended by itself must still be closed, or aborted.
    ///
    /// # Errors
    /// [`Error::Closed`] if this side is closing it already, or [`Error::TryAgain`].
    #[doc(alias = "ucp_ep_close_nbx")]
    pub fn start_close(&mut self, peer: Peer) -> Result<Request<()>, Error> {
        let state = self.state.peer(peer)?;
        let (status, has_ended) = (state.status, state.has_ended);
        if status == Err(Error::Closed) && !has_ended {
            return Err(Error::Closed);
        }
        let (token, _) = self.state.new_task()?;
        Ok(self.starting(token, |worker| match status {
            // A lost endpoint may yet give up the farewell that explains it, so the close waits.
            Ok(()) | Err(Error::ConnectionLost(_)) if !has_ended => {
                worker.engine_for(peer).start_close(token.slot(), peer)
            }
            _ => {
                worker.remove(peer);
                let is_clean =
                    matches!(status, Err(Error::Closed | Error::Invalid(Invalid::NotConnected)));
                worker.state.complete(token.slot(), if is_clean { Ok(()) } else { status });
            }
        }))
    }

    /// Removes a peer at once. Its requests end as [`Error::Canceled`], some in a later `progress`,
    /// and the other side sees a failure: at once if a last word gets through, and otherwise by
    /// keepalive.
    #[doc(alias = "UCP_EP_CLOSE_FLAG_FORCE")]
    pub fn abort(&mut self, peer: Peer) -> Result<(), Error> {
        self.state.peer(peer)?;
        self.engine_for(peer).tell_of_abort(peer);
        self.remove(peer);
        Ok(())
    }

    fn remove(&mut self, peer: Peer) {
        let state = &self.state.peers[peer.0.slot()];
        self.destroy_candidates(peer.0.slot(), state.endpoint.map(|_| state.iface));
        self.engine_for(peer).remove_peer(peer);
    }
}
