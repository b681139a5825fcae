//! Choosing a peer's lanes from the routes of two addresses.
//!
//! Each side chooses by itself, so the rule treats the two alike. It also gives the same lanes when
//! one side has already dropped the routes that it did not choose.

use super::address::{Route, WorkerAddress};
use crate::device::{DeviceAddress, LinkKind, RdmaAddress, RdmaLink};
use crate::ops::{Address, PackedBytes};
use crate::proto::MAX_LANES;

/// Routes are ranked by the time of a message of this many bytes. With it, shared memory comes
/// before any NIC, and a port's speed counts for more than a router does.
const TYPICAL_BYTES: u32 = 4096;
/// What a pair of RoCE ports is charged for being in different subnets. Rails that are not routed to
/// each other then pair up rightly.
const ROUTER_NS: u64 = 600;
/// What TCP is charged, so that it comes last whatever the estimates say.
const TCP_NS: u64 = 1 << 40;
/// A lane that is this many times slower or faster than the first is not worth its QP.
const MAX_RATIO: u32 = 4;
/// An RTS with the keys of four lanes must fit in one message.
const MIN_STRIPED_SEGMENT: u32 = 96;

/// A route of this side's and one of the peer's.
#[derive(Clone, Copy, Debug)]
pub struct Pair<'a> {
    pub near: &'a Route,
    pub far: &'a Route,
    /// A bit of its own, among all the pairs of the two addresses.
    pub bit: u64,
}

type Packed = PackedBytes<{ Address::MAX_PACKED_LEN }>;

impl Pair<'_> {
    pub fn bandwidth_mb_s(&self) -> u32 {
        self.near.bandwidth_mb_s.min(self.far.bandwidth_mb_s).max(1)
    }

    fn time_ns(&self) -> u64 {
        let is_routed = subnet(self.near.address.device()) != subnet(self.far.address.device());
        u64::from(self.near.latency_ns)
            + u64::from(self.far.latency_ns)
            + u64::from(TYPICAL_BYTES * 1000 / self.bandwidth_mb_s())
            + if is_routed { ROUTER_NS } else { 0 }
            + if self.is_tcp() { TCP_NS } else { 0 }
    }

    pub fn is_tcp(&self) -> bool {
        !crate::IS_MICROCONTROLLER && self.near.address.device().kind() == LinkKind::TCP
    }

    /// Equal ports pair up in the order of their ifaces, as the rails of a cluster are cabled.
    fn rank(&self) -> (u64, u16, Packed, Packed) {
        let (ours, theirs) = (self.near.address.to_bytes(), self.far.address.to_bytes());
        let ifaces = u16::from(self.near.iface) + u16::from(self.far.iface);
        (self.time_ns(), ifaces, ours.clone().min(theirs.clone()), ours.max(theirs))
    }

    fn is_rail(&self) -> bool {
        let ends = [self.near, self.far];
        ends.iter().all(|end| end.is_rail && end.address.segment_size >= MIN_STRIPED_SEGMENT)
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        self.near.iface != other.near.iface && self.far.iface != other.far.iface
    }

    fn is_as_fast_as(&self, other: &Self) -> bool {
        let (own, other) = (self.bandwidth_mb_s(), other.bandwidth_mb_s());
        own.max(other) / own.min(other) < MAX_RATIO
    }
}

/// The usual network part of a RoCE port's IP address: a /24 or a /64.
fn subnet(device: &DeviceAddress) -> Option<u128> {
    let address =
        RdmaAddress::unpack_as(device.kind(), device).ok().filter(|_| device.kind().is_rdma())?;
    let RdmaLink::Roce { gid, .. } = address.link else { return None };
    Some(u128::from_be_bytes(gid.0) >> if gid.is_ipv4() { 8 } else { 64 })
}

/// Every pair of routes.
pub fn pairs<'a>(
    own: &'a WorkerAddress,
    remote: &'a WorkerAddress,
) -> impl Iterator<Item = Pair<'a>> + Clone {
    let routes = own.routes().flat_map(|near| remote.routes().map(move |far| (near, far)));
    routes.zip(0..).map(|((near, far), index)| Pair { near, far, bit: 1 << index })
}

/// The lanes, from the pairs whose bit is in `usable`. The primary one is first.
pub fn choose<'a>(
    own: &'a WorkerAddress,
    remote: &'a WorkerAddress,
    usable: u64,
) -> heapless::Vec<Pair<'a>, MAX_LANES> {
    let mut lanes = heapless::Vec::<Pair<'a>, MAX_LANES>::new();
    while lanes.len() < MAX_LANES.min(own.max_lanes.min(remote.max_lanes).into()) {
        let joins = |pair: &Pair<'a>, lane: &Pair<'a>| {
            lane.is_rail() && pair.is_rail() && pair.is_apart_from(lane) && pair.is_as_fast_as(lane)
        };
        let fits =
            |pair: &Pair<'a>| usable & pair.bit != 0 && lanes.iter().all(|lane| joins(pair, lane));
        let Some(best) = pairs(own, remote).filter(fits).min_by(|a, b| a.rank().cmp(&b.rank()))
        else {
            break;
        };
        let _ = lanes.push(best);
    }
    // Distance from the CPUs decides only here, so that it never pairs ports of different rails.
    let nearness = |&index: &usize| {
        let lane = lanes[index];
        (lane.time_ns(), u16::from(lane.near.numa_distance) + u16::from(lane.far.numa_distance))
    };
    if MAX_LANES > 1
        && let Some(nearest) = (0..lanes.len()).min_by_key(nearness)
    {
        lanes.swap(0, nearest);
    }
    lanes
}
