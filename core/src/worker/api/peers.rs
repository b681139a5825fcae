//! Connecting peers, and closing them.

use crate::device::LinkKind;
use crate::ops::{Context, IfaceOps, Internal};
use crate::proto::{EndpointConfig, Family, Hint, MemoryKind, Operation, Selector};
use crate::worker::data::Nothing;
use crate::worker::peer::{Connection, Lane, PeerState, Route, Status, Teardown};
use crate::worker::protocols::PROTOCOLS;
use crate::worker::send_queue::Sender;
use crate::worker::wire::TagHeader;
use crate::worker::{Peer, Request, Worker, WorkerAddress};
use crate::{Error, MAX_DEVICES, SetupError, SetupErrorKind};

const CONNECTING: &str = "connecting a peer";

/// # Peers
impl<I: IfaceOps> Worker<I> {
    /// Creates a peer, to be connected to one of another worker, or of this one. Operations that are
    /// started before that wait, in order.
    ///
    /// If all `max_endpoints` places are taken, it closes a peer that has ended.
    ///
    /// # Errors
    /// As for [`create_endpoint`](crate::ops::EndpointOps::create_endpoint), on any of the ifaces.
    /// One whose device has failed is left out, unless they all have.
    #[doc(alias = "ucp_ep_create")]
    pub fn create_peer(&mut self) -> Result<Peer, SetupError> {
        let (limit, window) = (self.state.peers.capacity(), self.state.limits.window);
        if self.state.peers.len() == limit {
            self.evict();
        }
        let Some((handle, _)) = self.state.peers.insert(|| PeerState::new(window)) else {
            let remedy = "all are in use; close one, or raise max_endpoints";
            return Err(SetupError::new(SetupErrorKind::Exhausted, "creating a peer", remedy)
                .with_value(limit as u64, "peers"));
        };
        if let Err(error) = self.create_endpoints(Peer(handle)) {
            self.remove(Peer(handle), Teardown::Remove);
            return Err(error);
        }
        self.state.fit_departed();
        if self.state.peers.len() == 2 {
            self.state.on_rival();
        }
        self.run_deferred_work();
        Ok(Peer(handle))
    }

    fn create_endpoints(&mut self, peer: Peer) -> Result<(), SetupError> {
        let (endpoints, mut failure) = (&mut self.state.peers[peer.0.id].endpoints, Ok(()));
        for (iface, endpoint) in self.ifaces.iter_mut().zip(&mut *endpoints) {
            match iface.create_endpoint() {
                Err(error) if error.kind() == SetupErrorKind::Device => failure = Err(error),
                created => *endpoint = Some(created?),
            }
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

    /// The program now has the peer, and hears of its end even if that has passed.
    pub(crate) fn hand_over(&mut self, peer: Peer) {
        let Some(state) = self.state.peers.get_mut(peer.0) else { return };
        state.is_withheld = false;
        if state.ending().is_some() {
            self.state.report_ended(peer.0.id);
        }
    }

    /// The address that the other side passes to [`connect`](Self::connect). It can be taken
    /// before or after this side has connected.
    #[doc(alias = "ucp_worker_get_address")]
    pub fn address(&self, peer: Peer) -> Result<WorkerAddress, Error> {
        let mut routes = [None; MAX_DEVICES];
        let candidates = self.ifaces.iter().zip(self.state.peer(peer)?.endpoints).zip(0..);
        let candidates =
            candidates.filter_map(|((iface, endpoint), index)| Some((iface, endpoint?, index)));
        for (route, (iface, endpoint, index)) in routes.iter_mut().zip(candidates) {
            let latency_ns = iface.capabilities().performance.latency_ns;
            // The other side may have this address already, and both must choose the same route. So
            // a device that has failed since `create_peer` stays in it.
            let address = match iface.device_status() {
                Err(_) if self.working_ifaces().count() > 0 => {
                    iface.engine(Internal).address_of(endpoint)?
                }
                _ => iface.address(endpoint)?,
            };
            *route = Some(Route { iface: index, latency_ns, address });
        }
        Ok(WorkerAddress { limits: self.state.limits, routes })
    }

    /// Connects to the peer at `remote`, through the pair of ifaces with the lowest latency that
    /// reach each other. The other side must do likewise. Nothing is sent, except the operations
    /// that were waiting for this.
    ///
    /// # Errors
    /// If no iface reaches it, or the peer is not new. Nothing has then changed.
    pub fn connect(&mut self, peer: Peer, remote: &WorkerAddress) -> Result<(), SetupError> {
        let own =
            self.address(peer).map_err(|error| SetupError::for_endpoint(CONNECTING, error))?;
        let (id, mut remote) = (peer.0.id, *remote);
        let mut failure = SetupError::new(
            SetupErrorKind::Unreachable,
            CONNECTING,
            "none of this worker's ifaces reaches it",
        );
        let (near, far, endpoint) = loop {
            let (near, far) = self.best_route(&own, &remote).ok_or(failure)?;
            let candidate = self.state.peers[id].endpoints.get(usize::from(near.iface));
            let endpoint = candidate.copied().flatten().ok_or(failure)?;
            match self.ifaces.at_mut(near.iface.into()).connect(endpoint, &far.address) {
                Ok(()) => break (near, far, endpoint),
                // Some barriers, such as a user namespace, show only when a route is tried.
                Err(error) if error.kind() == SetupErrorKind::Unreachable => failure = error,
                Err(error) => return Err(error),
            }
            remote.routes = remote.routes.map(|route| route.filter(|route| *route != far));
        };

        let lane = Lane { iface: near.iface, remote_iface: far.iface, endpoint };
        self.set_connection(
            peer,
            lane,
            &remote,
            far.address.device().kind() == LinkKind::SOFTWARE_ROCE,
        )
        .map_err(|error| SetupError::for_endpoint(CONNECTING, error))?;
        self.state.schedule(id);
        if self.state.stall_timeout.is_some() {
            self.state.watch_soon();
        }
        self.run_deferred_work();
        Ok(())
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

    /// Makes `lane` a peer's connection to the worker at `remote`, and destroys its other endpoints.
    fn set_connection(
        &mut self,
        peer: Peer,
        lane: Lane,
        remote: &WorkerAddress,
        is_software: bool,
    ) -> Result<(), Error> {
        let (state, limits) = (&mut self.state.peers[peer.0.id], remote.limits);
        for ((iface, endpoint), index) in self.ifaces.iter_mut().zip(&mut state.endpoints).zip(0..)
        {
            // It was never connected, so it has no requests to refuse for.
            let _ = endpoint
                .take_if(|_| index != lane.iface)
                .map(|endpoint| iface.destroy_endpoint(endpoint));
        }
        let iface = &mut self.ifaces[usize::from(lane.iface)];
        let (capabilities, eager_limit) =
            (iface.endpoint_capabilities(lane.endpoint)?, limits.eager_limit());
        let config = EndpointConfig {
            protocols: &PROTOCOLS,
            capabilities,
            eager_limit,
            config: &self.state.config,
        };
        let segment = capabilities.max_am_bcopy;
        let max_whole = (segment - size_of::<TagHeader>()).min(eager_limit as usize);
        let hint = Hint::new(lane.iface, &config);
        state.connection = Some(Connection {
            lane,
            limits,
            is_software,
            segment,
            max_whole,
            put_copy_below: 0,
            hint,
        });
        state.credits = limits.window;
        state.watch.credits = limits.window.messages;
        self.state.directory.set(lane.iface, lane.endpoint, Some(peer));

        let sender = &mut Sender { state: &mut self.state, iface: Context::new(iface), peer, lane };
        if sender.peer().status == Status::Open {
            sender.peer().send_copy_below = copied_below(sender, Operation::Send, max_whole);
        }
        sender.connection().put_copy_below =
            copied_below(sender, Operation::Put, capabilities.max_put_bcopy);
        Ok(())
    }

    /// `Ok` while the peer is connected, and takes operations.
    ///
    /// # Errors
    /// [`Error::Closed`], [`Error::ConnectionLost`], or [`Invalid::NotConnected`](crate::Invalid::NotConnected) at first.
    pub fn status(&self, peer: Peer) -> Result<(), Error> {
        self.state.peer(peer)?.connected().map(drop)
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
        let (status, is_unused) = (state.status, state.connection.is_none() && state.running == 0);
        if let Status::Closing | Status::Disconnecting = status {
            return Err(Error::Closed);
        }
        let close = self.state.new_request::<(), Nothing>(None, ())?;
        Ok(self.launch(close, |worker| {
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
        self.state.peer(peer)?;
        self.state.end_peer(peer, Error::Canceled, Teardown::Abort);
        while let Some(message) = self.state.peers[peer.0.id].messages.list.front() {
            self.state.free_message(message);
        }
        self.run_deferred_work();
        Ok(())
    }

    pub(super) fn remove(&mut self, peer: Peer, teardown: Teardown) {
        self.state.end_peer(peer, Error::Canceled, teardown);
        self.run_deferred_work();
    }
}

/// The least size, up to one past `max`, that the cost model does not have copied from every kind
/// of memory, alone or in a stream.
fn copied_below(sender: &mut Sender<'_, impl IfaceOps>, operation: Operation, max: usize) -> usize {
    let mut below = max as u64 + 1;
    for memory in [MemoryKind::Unregistered, MemoryKind::Registered, MemoryKind::Device] {
        for pipelined in [false, true] {
            let (selector, mut size) =
                (Selector { memory, pipelined, ..Selector::new(operation) }, 0);
            while size < below
                && let Ok((choice, last)) = sender.choose_for(selector, size as usize)
                && let Family::Short | Family::Copy = choice.family
            {
                size = last.saturating_add(1);
            }
            below = below.min(size);
        }
    }
    below as usize
}
