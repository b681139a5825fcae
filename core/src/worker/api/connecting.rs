//! A peer's address, and connecting its lanes to another's.

use core::any::Any;

use super::choice::{Findings, forbids_tcp};
use crate::device::{LinkKind, Resolution};
use crate::ops::{Context, IfaceOps, Internal, Operations};
use crate::proto::{Bandwidths, Family, Hint, LaneId, MAX_LANES, MemoryKind, Operation, Selector};
use crate::worker::peer::routing::{self, Pair};
use crate::worker::peer::{Connection, Lane, LaneState, Route, SideLane, Status};
use crate::worker::protocols::PROVING_TIME;
use crate::worker::send_queue::Sender;
use crate::worker::wire::TagHeader;
use crate::worker::{Peer, Worker, WorkerAddress};
use crate::{
    Error, IS_MICROCONTROLLER, Invalid, LogLevel, MAX_DEVICES, Protocols, SetupError,
    SetupErrorKind,
};

const CONNECTING: &str = "connecting a peer";
const NO_ROUTE: SetupError = SetupError::new(
    SetupErrorKind::Unreachable,
    CONNECTING,
    "none of this worker's ifaces reaches it",
);

const FORBIDDEN: SetupError = SetupError::new(
    SetupErrorKind::Unavailable,
    CONNECTING,
    "no device but TCP reaches it, and tcp_fallback is off on one side",
);

/// # Connecting
impl<I: IfaceOps> Worker<I> {
    /// Has it speak no more than `protocols` with the peers that it connects from now on. One program
    /// has one set of Cargo features, so this is how a test stands in for a board that has fewer.
    pub const fn offer_only(&mut self, protocols: Protocols) {
        self.state.protocols = Protocols::LINKED.intersection(protocols);
    }

    /// The address that the other side passes to [`connect`](Self::connect). It can be taken
    /// before or after this side has connected.
    #[doc(alias = "ucp_worker_get_address")]
    pub fn address(&self, peer: Peer) -> Result<WorkerAddress, Error> {
        let (state, mut routes) = (self.state.peer(peer)?, [None; MAX_DEVICES]);
        let candidates = self.ifaces.iter().zip(state.endpoints).zip(0..);
        let candidates =
            candidates.filter_map(|((iface, endpoint), index)| Some((iface, endpoint?, index)));
        for (route, (iface, endpoint, index)) in routes.iter_mut().zip(candidates) {
            // The other side may have this address already, and both must choose the same lanes. So
            // a side lane, or a device, that has failed since `create_peer` stays in it.
            let is_dispensable = !state.lane_on(index).is_primary()
                || (iface.device_status().is_err() && self.working_ifaces().count() > 0);
            let address = match is_dispensable {
                true => iface.engine(Internal).address_of(endpoint)?,
                false => iface.address(endpoint)?,
            };
            let (operations, performance) =
                (iface.capabilities().operations, iface.capabilities().performance);
            *route = Some(Route {
                iface: index,
                latency_ns: performance.latency_ns,
                bandwidth_mb_s: performance.bandwidth_mb_s,
                numa_distance: performance.numa_distance,
                is_rail: operations.contains(Operations::DMA | Operations::PUT | Operations::GET),
                address,
            });
        }
        let max_lanes = self.state.config.max_lanes.min(MAX_LANES as u8);
        let verdicts = if IS_MICROCONTROLLER { [None; _] } else { self.verdicts_by_medium(peer) };
        Ok(WorkerAddress {
            limits: self.state.limits,
            protocols: self.state.protocols,
            max_lanes,
            verdicts,
            routes,
        })
    }

    /// Connects to the peer at `remote`, through the fastest pair of ifaces that reach each other.
    /// If those are NIC ports, up to `max_lanes` such pairs share its large transfers. The other side
    /// must do likewise. Nothing is sent, except the operations that were waiting for this, and a
    /// greeting on each further lane.
    ///
    /// # Errors
    /// If no iface reaches it, or the peer is not new. Nothing has then changed.
    pub fn connect(&mut self, peer: Peer, remote: &WorkerAddress) -> Result<(), SetupError> {
        let for_endpoint = |error| SetupError::for_endpoint(CONNECTING, error);
        let own = self.address(peer).map_err(for_endpoint)?;
        let reaching = self.reaching(&own, remote);
        let (mut usable, mut failure) = (reaching, NO_ROUTE);
        let pairs = loop {
            let pairs = routing::choose(&own, remote, usable);
            let Some(&primary) = pairs.first() else {
                let needs_tcp = routing::pairs(&own, remote).any(|pair| pair.is_tcp());
                return Err(if needs_tcp && forbids_tcp(&own, remote) {
                    FORBIDDEN
                } else {
                    failure
                });
            };
            match self.connect_lane(peer, primary) {
                Ok(()) => break pairs,
                // Some barriers, such as a user namespace, show only when a route is tried.
                Err(error) if error.kind() == SetupErrorKind::Unreachable => failure = error,
                Err(error) => return Err(error),
            }
            usable &= !primary.bit;
        };

        let endpoints = &mut self.state.peers[peer.0.id].endpoints;
        for ((iface, endpoint), index) in self.ifaces.iter_mut().zip(endpoints).zip(0..) {
            let unused = endpoint.take_if(|_| pairs.iter().all(|pair| pair.near.iface != index));
            // It was never connected, so it has no requests to refuse for.
            let _ = unused.map(|endpoint| iface.destroy_endpoint(endpoint));
        }
        self.set_connection(peer, &pairs, remote).map_err(for_endpoint)?;
        if !IS_MICROCONTROLLER {
            self.record_choice(
                peer,
                &Findings { own: &own, remote, reaching, usable, lanes: &pairs },
            );
        }
        for (id, pair) in LaneId::all().zip(pairs).skip(1) {
            self.add_side_lane(peer, id, pair).map_err(for_endpoint)?;
        }
        self.state.rota.resting = 0;
        if self.state.peers[peer.0.id].is_lazy() {
            self.set_dormant(peer, true);
        }
        self.state.schedule(peer.0.id);
        if self.state.stall_timeout.is_some() {
            self.state.watch_soon();
        }
        self.run_deferred_work();
        Ok(())
    }

    /// Offers a socket, or the promise of one, to each of a peer's endpoints whose device
    /// [runs over sockets](crate::device::SocketOps::offer). Returns whether one wants it.
    pub(crate) fn offer_to_devices(&mut self, peer: Peer, socket: &mut dyn Any) -> bool {
        let endpoints = self.state.peer(peer).map_or([None; _], |state| state.endpoints);
        let mut is_wanted = false;
        for (iface, endpoint) in self.ifaces.iter_mut().zip(endpoints) {
            is_wanted |= endpoint.is_some_and(|endpoint| iface.attach_socket(endpoint, socket));
        }
        is_wanted
    }

    /// Keeps a connected peer from sending anything, keepalive included, or lets it.
    pub(super) fn set_dormant(&mut self, peer: Peer, is_dormant: bool) {
        let state = &mut self.state.peers[peer.0.id];
        // No operation takes a short cut round the send queues while a fence is due.
        state.is_fence_due |= is_dormant;
        for lane in LaneId::all().filter_map(|id| state.lane(id)) {
            let engine = self.ifaces.at_mut(lane.iface.into()).engine_mut(Internal);
            engine.set_dormant(lane.endpoint, is_dormant);
        }
    }

    /// Whether [`connect`](Self::connect) would find that a device is still looking for the
    /// link-layer address of the primary lane's other end.
    pub(crate) fn is_resolving(&mut self, peer: Peer, remote: &WorkerAddress) -> bool {
        let Ok(own) = self.address(peer) else { return false };
        let reaching = self.reaching(&own, remote);
        let mut resolve = |pair: &Pair<'_>| {
            let iface = self.ifaces.at_mut(pair.near.iface.into());
            iface.engine_mut(Internal).resolve(pair.far.address.device())
        };
        let first_choice = routing::choose(&own, remote, reaching);
        if first_choice.first().is_none_or(|primary| resolve(primary) == Resolution::Resolved) {
            return false;
        }
        // All the others are asked at once, since a failure takes seconds.
        let (mut usable, mut pending) = (reaching, 0);
        for pair in routing::pairs(&own, remote) {
            match resolve(&pair) {
                Resolution::Failed => usable &= !pair.bit,
                Resolution::Pending => pending |= pair.bit,
                Resolution::Resolved => {}
            }
        }
        routing::choose(&own, remote, usable)
            .first()
            .is_some_and(|primary| pending & primary.bit != 0)
    }

    /// The bits of the pairs of routes whose devices reach each other.
    fn reaching(&self, own: &WorkerAddress, remote: &WorkerAddress) -> u64 {
        let reaches = |pair: &Pair<'_>| {
            self.ifaces.at(pair.near.iface.into()).is_reachable(pair.far.address.device())
                && !(pair.is_tcp() && forbids_tcp(own, remote))
        };
        routing::pairs(own, remote).filter(reaches).fold(0, |bits, pair| bits | pair.bit)
    }

    fn lane_of(&self, peer: Peer, Pair { near, far, .. }: Pair<'_>) -> Result<Lane, Error> {
        let endpoint = self.state.peers[peer.0.id].endpoints.get(usize::from(near.iface));
        let endpoint = endpoint.copied().flatten().ok_or(Invalid::StaleHandle)?;
        Ok(Lane { iface: near.iface, remote_iface: far.iface, endpoint })
    }

    fn connect_lane(&mut self, peer: Peer, pair: Pair<'_>) -> Result<(), SetupError> {
        let lane = self.lane_of(peer, pair).map_err(|_| NO_ROUTE)?;
        self.ifaces.at_mut(lane.iface.into()).connect(lane.endpoint, &pair.far.address)
    }

    /// Makes the first of `pairs`, which is connected, a peer's connection to the worker at `remote`.
    fn set_connection(
        &mut self,
        peer: Peer,
        pairs: &[Pair<'_>],
        remote: &WorkerAddress,
    ) -> Result<(), Error> {
        let primary = *pairs.first().ok_or(Invalid::NotConnected)?;
        let (lane, limits) = (self.lane_of(peer, primary)?, remote.limits);
        let (state, iface) =
            (&mut self.state.peers[peer.0.id], self.ifaces.at_mut(lane.iface.into()));
        let capabilities = iface.endpoint_capabilities(lane.endpoint)?;
        let segment = capabilities.max_am_bcopy;
        let max_whole = (segment - size_of::<TagHeader>()).min(limits.eager_limit() as usize);
        let bandwidth = |index| pairs.get(index).map_or(0, Pair::bandwidth_mb_s);
        state.connection = Some(Connection {
            bandwidths: Bandwidths(core::array::from_fn(bandwidth)),
            limits,
            protocols: remote.protocols & self.state.protocols,
            is_software: primary.far.address.device().kind() == LinkKind::SOFTWARE_ROCE,
            segment,
            max_whole,
            ..Connection::new(lane)
        });
        if state.connection.as_ref().is_some_and(Connection::is_only_eager) {
            state.accounts.expect_only_eager();
        }
        state.credits = limits.window;
        state.watch.credits = limits.window.messages;
        let hint = Hint::new(lane.iface, &state.endpoint_config(iface, &self.state.config)?);
        self.state.directory.set(lane.iface, lane.endpoint, Some(peer));

        let (state, iface) = (&mut self.state, Context::new(iface));
        let sender = &mut Sender { state, iface, peer, lane, lane_id: LaneId::PRIMARY };
        sender.connection().hint = hint;
        sender.accept_long();
        // A send on a socket may outlast its post, so it needs a request.
        let has_sockets = capabilities.operations.contains(Operations::SOCKETS);
        if sender.peer().status == Status::Open && !has_sockets {
            sender.peer().send_copy_below = copied_below(sender, Operation::Send, max_whole);
        }
        sender.connection().put_copy_below =
            copied_below(sender, Operation::Put, capabilities.max_put_bcopy);
        Ok(())
    }

    /// A lane that does not connect keeps its place, since the other side counts on that.
    fn add_side_lane(&mut self, peer: Peer, id: LaneId, pair: Pair<'_>) -> Result<(), Error> {
        let (lane, connected) = (self.lane_of(peer, pair)?, self.connect_lane(peer, pair));
        self.ifaces.at_mut(lane.iface.into()).engine_mut(Internal).make_auxiliary(lane.endpoint);
        self.state.directory.set(lane.iface, lane.endpoint, Some(peer));
        self.state.now = self.now();
        self.state.watch_soon();
        let state = connected
            .map_or(LaneState::Failed, |()| LaneState::Proving(self.state.now + PROVING_TIME));
        let owner = &mut self.state.peers[peer.0.id];
        if let Some(place) = owner.side_lanes.get_mut(id.index().wrapping_sub(1)) {
            *place = Some(SideLane { lane, state });
        }
        owner.hellos_due.set(id, connected.is_ok());
        if let Err(error) = connected {
            log!(
                LogLevel::Warn,
                "peer {} has no lane on iface {}: {}",
                peer.index(),
                lane.iface,
                error
            );
        }
        Ok(())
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
