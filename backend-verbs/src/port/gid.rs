//! Choosing the entry of a port's GID table to send from.

use core::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::net::UdpSocket;

use rclink::device::{Gid, RoceVersion};
use rclink::{SetupError, SetupErrorKind};

use super::Port;
use crate::error::invalid;
use crate::sys::*;

/// An entry that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    pub index: u8,
    pub gid: Gid,
    /// `None` on InfiniBand.
    pub version: Option<RoceVersion>,
    /// The index of its network interface, in the namespace that has that.
    pub interface: u32,
}

impl GidEntry {
    /// The entry at `index`, or else the best one.
    pub fn choose(port: &Port, index: Option<u8>) -> Result<Self, SetupError> {
        if let Some(index) = index {
            let remedy = "the port has no such GID; `ibv_devinfo -v` lists them";
            return Self::query(port, index)
                .ok_or(invalid("gid_index", remedy).with_value(index.into(), ""));
        }
        let remedy = "the port has none; on RoCE, give its network interface an IP address";
        // An address handle has eight bits for the index, though a table may be longer.
        best((0..=u8::MAX).filter_map(|index| Self::query(port, index)), |entry| {
            entry.bind().is_some()
        })
        .ok_or(SetupError::new(SetupErrorKind::Unavailable, "choosing a GID", remedy))
    }

    /// Where the same address is now, if the port still has it.
    pub fn find_again(self, port: &Port) -> Option<Self> {
        let indices = [self.index].into_iter().chain((0..=u8::MAX).filter(|&it| it != self.index));
        let mut entries = indices.filter_map(|index| Self::query(port, index));
        entries.find(|entry| (entry.gid, entry.version) == (self.gid, self.version))
    }

    /// `None` for a hole.
    fn query(port: &Port, index: u8) -> Option<Self> {
        if i32::from(index) >= port.attributes.gid_tbl_len {
            return None;
        }
        let (gid, kind, interface) = port.context.query_gid(port.number, index).ok()?;
        let version = port.is_ethernet().then_some(match kind {
            IBV_GID_TYPE_ROCE_V2 => RoceVersion::V2,
            _ => RoceVersion::V1,
        });
        (gid != [0; 16]).then_some(Self { index, gid: Gid(gid), version, interface })
    }

    /// A socket on its IP address. There is none if that is another network namespace's, as the host's
    /// and other pods' are in a container.
    pub fn bind(&self) -> Option<UdpSocket> {
        UdpSocket::bind(self.socket_address(ip_of(self.gid), 0)).ok()
    }

    /// A socket address on its link.
    pub fn socket_address(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.interface).into(),
        }
    }

    /// Whether packets from it need ARP or neighbour discovery. A link-local GID of RoCE v1 holds the
    /// Ethernet address itself.
    pub fn needs_resolving(&self) -> bool {
        self.version.is_some_and(|version| version == RoceVersion::V2 || !self.is_link_local())
    }

    fn is_link_local(&self) -> bool {
        let ip = Ipv6Addr::from_octets(self.gid.0);
        ip.to_ipv4_mapped().map_or(ip.is_unicast_link_local(), |ip| ip.is_link_local())
    }
}

pub fn ip_of(gid: Gid) -> IpAddr {
    Ipv6Addr::from_octets(gid.0).to_canonical()
}

/// On RoCE: v2 before v1, then routable before link-local, then one that `is_local` before another
/// namespace's, then IPv4 before IPv6. Ties, and all InfiniBand entries, go by index.
fn best(
    entries: impl Iterator<Item = GidEntry>,
    is_local: impl Fn(&GidEntry) -> bool,
) -> Option<GidEntry> {
    entries.min_by_key(|entry| {
        let drawbacks = |version| {
            (
                version != RoceVersion::V2,
                entry.is_link_local(),
                !is_local(entry),
                !entry.gid.is_ipv4(),
            )
        };
        (entry.version.map(drawbacks), entry.index)
    })
}

#[cfg(test)]
mod tests {
    use RoceVersion::{V1, V2};

    use super::*;

    #[test]
    fn each_kind_of_entry_beats_all_worse_ones_wherever_it_lies() {
        let best_first = [
            (V2, "::ffff:192.0.2.1"),
            (V2, "2001:db8::1"),
            (V2, "::ffff:169.254.0.1"),
            (V2, "fe80::1"),
            (V1, "::ffff:192.0.2.1"),
            (V1, "2001:db8::1"),
            (V1, "fe80::1"),
        ];
        for start in 0..best_first.len() {
            let mut table = best_first[start..].to_vec();
            for winner in 0..table.len() as u8 {
                let entries = table.iter().zip(0..).map(|(&(version, ip), index)| {
                    let gid = Gid(ip.parse::<Ipv6Addr>().unwrap().octets());
                    GidEntry { index, gid, version: Some(version), interface: 0 }
                });
                assert_eq!(best(entries, |_| true).unwrap().index, winner, "{table:?}");
                table.rotate_right(1);
            }
        }
    }
}
