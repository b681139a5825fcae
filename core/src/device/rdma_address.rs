//! The address of an InfiniBand or RoCE port, packed as UCX packs it.

use core::net::Ipv6Addr;
use core::num::NonZeroU16;

use super::{DeviceAddress, LinkKind};
use crate::{Invalid, Mtu};

/// A port's global identifier. On RoCE v2 it is an IPv6 address, or an IPv4-mapped one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// Whether it holds an IPv4 address.
    pub const fn is_ipv4(self) -> bool {
        Ipv6Addr::from_octets(self.0).to_ipv4_mapped().is_some()
    }
}

/// The encapsulation of RoCE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RoceVersion {
    /// In Ethernet frames.
    V1,
    /// In IP packets.
    V1_5,
    /// In UDP datagrams.
    V2,
    /// Whichever the peer uses.
    Any,
}

/// What identifies a port on its link layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum RdmaLink {
    /// An Ethernet port.
    Roce {
        /// The encapsulation.
        version: RoceVersion,
        /// The chosen entry of its GID table.
        gid: Gid,
    },
    /// An InfiniBand port.
    InfiniBand {
        /// Its local identifier.
        lid: u16,
        /// The first half of its GID.
        subnet: [u8; 8],
        /// The second half of its GID, if packets to it need a global route header.
        interface: Option<[u8; 8]>,
    },
}

/// The address of an InfiniBand or RoCE port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct RdmaAddress {
    /// The port.
    pub link: RdmaLink,
    /// Its MTU.
    pub mtu: Mtu,
    /// Its partition key.
    pub pkey: u16,
    /// Set if the port is software, which answers only while its program polls. It is the word by
    /// which a device on the same host finds that process, or zero.
    pub software: Option<u64>,
    /// The most request packets that a peer should have in flight to it, if it can buffer only a
    /// few. Only the address of a port that is `software` has room for this.
    pub window: Option<NonZeroU16>,
}

const HAS_GID_INDEX: u8 = 0x01;
const HAS_MTU: u8 = 0x02;
const HAS_PKEY: u8 = 0x04;
const ROCE: u8 = 0x08;
const ROCE_IPV6: u8 = 0x10;
const ROCE_VERSION_SHIFT: u8 = 5;
const IB_SUBNET16: u8 = 0x10;
const IB_SUBNET64: u8 = 0x20;
const IB_INTERFACE: u8 = 0x40;

const LINK_LOCAL: [u8; 8] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0];
const FULL_MEMBER: u16 = 0x8000;

impl LinkKind {
    /// InfiniBand or RoCE with UCX at the far end, which learns no first PSN from us. A device that
    /// reaches it must start sending at [`ucx::FIRST_PSN`](crate::ucx::FIRST_PSN).
    pub const UCX: Self = Self::new(0x40 | Self::RDMA.get());
    /// RoCE in software, whose [`RdmaAddress`] ends with its window and the word for its process.
    pub const SOFTWARE_ROCE: Self = Self::new(0x20 | Self::RDMA.get());

    pub(crate) fn is_rdma(self) -> bool {
        [Self::RDMA, Self::SOFTWARE_ROCE].contains(&self)
    }
}

impl RdmaAddress {
    /// The default partition, with full membership.
    pub const DEFAULT_PKEY: u16 = 0xffff;

    /// A port in the default partition.
    pub const fn new(link: RdmaLink, mtu: Mtu) -> Self {
        Self { link, mtu, pkey: Self::DEFAULT_PKEY, software: None, window: None }
    }

    /// Packs it: a byte of flags, then the fields that differ from their defaults.
    pub fn pack(&self) -> DeviceAddress {
        let mut bytes = heapless::Vec::<u8, { DeviceAddress::MAX_LEN }>::from_array([0]);
        let mut flags = 0;
        let mut field = |flag, value: &[u8]| {
            flags |= flag;
            // The longest address has 32 bytes.
            let _ = bytes.extend_from_slice(value);
        };
        match self.link {
            RdmaLink::Roce { version, gid } => {
                let family = if gid.is_ipv4() { 0 } else { ROCE_IPV6 };
                field(ROCE | family | (version as u8) << ROCE_VERSION_SHIFT, &gid.0);
            }
            RdmaLink::InfiniBand { lid, subnet, interface } => {
                field(0, &lid.to_le_bytes());
                if let Some(interface) = interface {
                    field(IB_INTERFACE, &interface);
                }
                match subnet {
                    LINK_LOCAL => {}
                    [0xfe, 0xc0, 0, 0, 0, 0, site @ ..] => field(IB_SUBNET16, &site),
                    _ => field(IB_SUBNET64, &subnet),
                }
            }
        }
        if self.mtu != Mtu::Bytes4096 {
            field(HAS_MTU, &[self.mtu.code()]);
        }
        if self.pkey != Self::DEFAULT_PKEY {
            field(HAS_PKEY, &self.pkey.to_le_bytes());
        }
        if let Some(process) = self.software {
            field(0, &self.window.map_or(0, NonZeroU16::get).to_le_bytes());
            field(0, &process.to_le_bytes());
        }
        if let Some(first) = bytes.first_mut() {
            *first = flags;
        }
        let kind = self.software.map_or(LinkKind::RDMA, |_| LinkKind::SOFTWARE_ROCE);
        DeviceAddress::truncated(kind, &bytes)
    }

    /// Unpacks what [`pack`](Self::pack) made.
    ///
    /// # Errors
    /// [`Invalid::Malformed`], also for another kind of address.
    pub fn unpack(address: &DeviceAddress) -> Result<Self, Invalid> {
        match address.bytes().split_last_chunk::<10>() {
            Some((port, &[low, high, ref process @ ..]))
                if address.kind() == LinkKind::SOFTWARE_ROCE =>
            {
                let software = Some(u64::from_le_bytes(*process));
                let window = NonZeroU16::new(u16::from_le_bytes([low, high]));
                Self::parse(port)
                    .map(|port| Self { software, window, ..port })
                    .ok_or(Invalid::Malformed)
            }
            _ => Self::unpack_as(LinkKind::RDMA, address),
        }
    }

    /// Unpacks an address of another `kind` that has the same form, such as [`LinkKind::UCX`].
    ///
    /// # Errors
    /// [`Invalid::Malformed`], also if the address is not of that kind.
    pub fn unpack_as(kind: LinkKind, address: &DeviceAddress) -> Result<Self, Invalid> {
        Self::parse(address.bytes()).filter(|_| address.kind() == kind).ok_or(Invalid::Malformed)
    }

    fn parse(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            let (field, rest) = bytes.split_first_chunk()?;
            *bytes = rest;
            Some(*field)
        }
        let bytes = &mut bytes;
        let [flags] = take(bytes)?;
        let has = |flag| flags & flag != 0;
        let link = if has(ROCE) {
            use RoceVersion::{Any, V1, V1_5, V2};
            let version = *[V1, V1_5, V2, Any].get(usize::from(flags >> ROCE_VERSION_SHIFT))?;
            RdmaLink::Roce { version, gid: Gid(take(bytes)?) }
        } else {
            let lid = u16::from_le_bytes(take(bytes)?);
            let interface = if has(IB_INTERFACE) { Some(take(bytes)?) } else { None };
            let subnet = match (has(IB_SUBNET16), has(IB_SUBNET64)) {
                (false, false) => LINK_LOCAL,
                (true, false) => take(bytes).map(|[a, b]| [0xfe, 0xc0, 0, 0, 0, 0, a, b])?,
                (false, true) => take(bytes)?,
                (true, true) => return None,
            };
            RdmaLink::InfiniBand { lid, subnet, interface }
        };
        let mut address = Self::new(link, Mtu::Bytes4096);
        if has(HAS_MTU) {
            address.mtu = Mtu::from_code(u8::from_le_bytes(take(bytes)?))?;
        }
        if has(HAS_GID_INDEX) {
            // A peer has no say in which of our GIDs we send from.
            take::<1>(bytes)?;
        }
        if has(HAS_PKEY) {
            address.pkey = u16::from_le_bytes(take(bytes)?);
        }
        bytes.is_empty().then_some(address)
    }

    /// Whether packets can pass between this port and `peer`, as far as the addresses tell.
    pub fn reaches(&self, peer: &Self) -> bool {
        let same_partition = (self.pkey ^ peer.pkey) & !FULL_MEMBER == 0;
        let linked = match (self.link, peer.link) {
            (RdmaLink::Roce { version, gid }, RdmaLink::Roce { version: theirs, gid: other }) => {
                let same_family = version != RoceVersion::V2 || gid.is_ipv4() == other.is_ipv4();
                [version, theirs].contains(&RoceVersion::Any) || (version == theirs && same_family)
            }
            (RdmaLink::InfiniBand { subnet, .. }, RdmaLink::InfiniBand { subnet: theirs, .. }) => {
                subnet == theirs
            }
            _ => false,
        };
        linked && same_partition && (self.pkey | peer.pkey) & FULL_MEMBER != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roce(ip: Ipv6Addr, version: RoceVersion) -> RdmaAddress {
        RdmaAddress::new(RdmaLink::Roce { version, gid: Gid(ip.octets()) }, Mtu::Bytes4096)
    }

    fn ipv4() -> RdmaAddress {
        roce(core::net::Ipv4Addr::new(10, 0, 0, 1).to_ipv6_mapped(), RoceVersion::V2)
    }

    fn infiniband(subnet: [u8; 8], interface: Option<[u8; 8]>) -> RdmaAddress {
        RdmaAddress::new(RdmaLink::InfiniBand { lid: 5, subnet, interface }, Mtu::Bytes4096)
    }

    #[test]
    fn every_form_survives_packing_and_no_truncation_unpacks() {
        let ports = [
            ipv4(),
            roce(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1), RoceVersion::V1),
            infiniband(LINK_LOCAL, Some([7; 8])),
            infiniband([0xfe, 0xc0, 0, 0, 0, 0, 1, 2], None),
            infiniband([9; 8], Some([7; 8])),
        ];
        for port in ports {
            for (mtu, pkey) in [(Mtu::Bytes4096, 0xffff), (Mtu::Bytes256, 0x8001)] {
                let address = RdmaAddress { mtu, pkey, ..port };
                let packed = address.pack();
                assert_eq!(RdmaAddress::unpack(&packed), Ok(address));
                for len in 0..packed.bytes().len() {
                    assert_eq!(RdmaAddress::parse(&packed.bytes()[..len]), None);
                }
            }
        }
    }

    #[test]
    fn reaching_needs_one_link_one_partition_and_a_full_member() {
        let member = |pkey| RdmaAddress { pkey, ..infiniband(LINK_LOCAL, None) };
        assert!(member(0x8001).reaches(&member(0x0001)));
        assert!(!member(0x0001).reaches(&member(0x0001)));
        assert!(!member(0x8001).reaches(&member(0x8002)));
        assert!(!member(0xffff).reaches(&infiniband([9; 8], None)));
        assert!(!member(0xffff).reaches(&ipv4()));
        assert!(!ipv4().reaches(&roce(Ipv6Addr::LOCALHOST, RoceVersion::V2)));
        assert!(ipv4().reaches(&roce(Ipv6Addr::LOCALHOST, RoceVersion::Any)));
    }
}
