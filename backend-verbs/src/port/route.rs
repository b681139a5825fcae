//! A port's own address, and the way from it to a peer's.

use core::net::IpAddr;

use rclink::device::{DeviceAddress, LinkKind, RdmaAddress, RdmaLink, Resolution, RoceVersion};
use rclink::{Config, Invalid, SetupError, SetupErrorKind};

use super::gid::{GidEntry, ip_of};
use super::neighbours::Neighbours;
use super::sysfs::global_traffic_class;
use super::{Port, query_active};
use crate::error::invalid;
use crate::sys::*;

/// DSCP 26 with ECN, as UCX marks RoCE v2, so that switches set up for it treat us alike.
const ROCE_V2_TRAFFIC_CLASS: u8 = 106;
const FULL_MEMBER: u16 = 0x8000;

/// What every QP of a port puts in its packets.
pub struct Route {
    pub address: RdmaAddress,
    pub pkey_index: u16,
    pub port: u8,
    gid: GidEntry,
    service_level: u8,
    traffic_class: u8,
    hop_limit: u8,
    pub neighbours: Neighbours,
}

impl Route {
    pub fn new(port: &Port, config: &Config) -> Result<Self, SetupError> {
        let entry @ GidEntry { index, gid, version, .. } =
            GidEntry::choose(port, config.gid_index)?;
        let link = match version {
            Some(version) => RdmaLink::Roce { version, gid },
            None => {
                // Packets with no global route header reach only the port's first GID.
                let global = index != 0
                    || u32::from(port.attributes.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0;
                let half = |start: usize| core::array::from_fn(|byte| gid.0[start + byte]);
                RdmaLink::InfiniBand {
                    lid: port.attributes.lid,
                    subnet: half(0),
                    interface: global.then(|| half(8)),
                }
            }
        };
        let mtu = config.path_mtu.map_or(port.mtu(), |mtu| mtu.min(port.mtu()));
        let mut address = RdmaAddress::new(link, mtu);
        let (pkey_index, pkey) = choose_pkey(port, config.pkey)?;
        address.pkey = pkey;
        let usual_class = match version {
            Some(RoceVersion::V2) => {
                global_traffic_class(&port.sysfs, port.number).unwrap_or(ROCE_V2_TRAFFIC_CLASS)
            }
            _ => 0,
        };
        if port.is_ethernet() && config.hop_limit != Config::new().hop_limit {
            let remedy = "on RoCE, Linux takes it from the IP route; set it there with `ip route ... hoplimit`";
            return Err(SetupError::new(SetupErrorKind::Unsupported, "hop_limit", remedy));
        }
        Ok(Self {
            address,
            pkey_index,
            port: port.number,
            gid: entry,
            service_level: config.service_level.unwrap_or(0),
            traffic_class: config.traffic_class.unwrap_or(usual_class),
            hop_limit: config.hop_limit,
            neighbours: Neighbours::default(),
        })
    }

    /// Finds the address that peers were given in the port's tables, which may have changed.
    pub fn find_again(&mut self, port: &Port) -> Result<(), SetupError> {
        const LOST: SetupError = SetupError::new(
            SetupErrorKind::Unavailable,
            "checking the RDMA port's address",
            "its IP address, GID, LID or partition has changed; restore it, or open a new iface",
        );
        let gid = self.gid.find_again(port).ok_or(LOST)?;
        if let RdmaLink::InfiniBand { lid, .. } = self.address.link {
            let (pkey_index, _) = choose_pkey(port, Some(self.address.pkey)).map_err(|_| LOST)?;
            if lid != query_active(&port.context, port.number)?.lid {
                return Err(LOST);
            }
            self.pkey_index = pkey_index;
        }
        self.gid = gid;
        Ok(())
    }

    /// Starts or goes on with the search for the link-layer address of `peer`.
    pub fn resolve(&mut self, peer: &DeviceAddress) -> Resolution {
        self.neighbour(peer)
            .map_or(Resolution::Resolved, |ip| self.neighbours.resolve(&self.gid, ip))
    }

    /// The IP address of `peer`, if it must be resolved.
    pub fn neighbour(&self, peer: &DeviceAddress) -> Option<IpAddr> {
        let RdmaLink::Roce { gid, .. } = unpack(peer).ok()?.link else { return None };
        self.gid.needs_resolving().then(|| ip_of(gid))
    }

    /// The address vector for `peer`.
    pub fn to(&self, peer: &DeviceAddress) -> Result<ibv_ah_attr, SetupError> {
        let unreachable = |remedy| {
            SetupError::new(SetupErrorKind::Unreachable, "finding a path to the peer", remedy)
        };
        let peer = unpack(peer)
            .map_err(|_| unreachable("its address is not that of an InfiniBand or RoCE port"))?;
        if !self.address.reaches(&peer) {
            return Err(unreachable(
                "its link layer, subnet, partition, RoCE version or IP family differs; check gid_index and pkey",
            ));
        }
        let mut vector =
            ibv_ah_attr { sl: self.service_level, port_num: self.port, ..Default::default() };
        let gid = match peer.link {
            RdmaLink::Roce { gid, .. } => Some(gid.0),
            RdmaLink::InfiniBand { lid, subnet, interface } => {
                vector.dlid = lid;
                interface.map(|interface| {
                    core::array::from_fn(|byte| [subnet, interface][byte / 8][byte % 8])
                })
            }
        };
        if let Some(raw) = gid {
            vector.is_global = 1;
            vector.grh = ibv_global_route {
                dgid: ibv_gid { raw },
                // The kernel then derives RoCE's UDP source port from the two QP numbers.
                flow_label: 0,
                sgid_index: self.gid.index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
            };
        } else if matches!(self.address.link, RdmaLink::InfiniBand { interface: Some(_), .. }) {
            return Err(unreachable("this port needs a global route, and the peer gave no GID"));
        }
        Ok(vector)
    }
}

fn unpack(peer: &DeviceAddress) -> Result<RdmaAddress, Invalid> {
    RdmaAddress::unpack(peer).or_else(|_| RdmaAddress::unpack_as(LinkKind::UCX, peer))
}

/// The index and value of the first key of the `wanted` partition, or of any. Full membership
/// comes first, since two limited members cannot talk.
fn choose_pkey(port: &Port, wanted: Option<u16>) -> Result<(u16, u16), SetupError> {
    if port.is_ethernet() && wanted.is_none() {
        return Ok((0, RdmaAddress::DEFAULT_PKEY));
    }
    let mut limited = None;
    for index in 0..port.attributes.pkey_tbl_len {
        let pkey = port.context.query_pkey(port.number, index);
        let pkey = pkey.map_err(|errno| errno.during("reading the partition table"))?;
        let partition = pkey & !FULL_MEMBER;
        if partition != 0 && wanted.is_none_or(|wanted| wanted & !FULL_MEMBER == partition) {
            if pkey & FULL_MEMBER != 0 {
                return Ok((index, pkey));
            }
            limited = limited.or(Some((index, pkey)));
        }
    }
    let error =
        invalid("pkey", "the port is in no such partition; the subnet manager assigns them");
    limited.ok_or(wanted.map_or(error, |pkey| error.with_value(pkey.into(), "")))
}
