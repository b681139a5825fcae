//! The settings of an Ethernet link.

use core::net::Ipv4Addr;

use rclink::{Config, SetupError};

use super::{Backlog, Neighbours};
use crate::{Mac, invalid};

/// The settings of an [`Ethernet`](crate::Ethernet) link. Start from [`Interface::new`], and
/// assign fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Interface {
    /// The port's Ethernet address.
    pub mac: Mac,
    /// Its IPv4 address.
    pub address: Ipv4Addr,
    /// The length of its subnet's prefix, up to 32.
    pub prefix_len: u8,
    /// The router for peers outside the subnet. With none, every peer is looked for on the link.
    pub gateway: Option<Ipv4Addr>,
    /// The most packets in flight to a peer, and the most that a peer is told to have in flight to
    /// here. Each of the former can draw a reply, so make it half of the frames that the port buffers.
    pub window: u16,
    /// The bytes in which frames other than RoCE's wait for a network stack. Each takes two more
    /// than its length.
    pub backlog: usize,
}

impl Interface {
    /// An interface with no gateway, no backlog, and a window of 2 for a port of four frames.
    pub const fn new(mac: Mac, address: Ipv4Addr, prefix_len: u8) -> Self {
        Self { mac, address, prefix_len, gateway: None, window: 2, backlog: 0 }
    }

    /// The bytes of storage that [`Ethernet::new`](crate::Ethernet::new) needs for it and `config`.
    pub const fn storage_bytes(&self, config: &Config) -> usize {
        let neighbours = Neighbours::storage_bytes(config.max_endpoints as usize);
        neighbours.saturating_add(Backlog::storage_bytes(self.backlog))
    }

    pub(super) fn validate(&self) -> Result<(), SetupError> {
        let address = self.address;
        if address.is_unspecified() || address.is_multicast() || address.is_broadcast() {
            Err(invalid("address", "use the address of one host"))
        } else if self.prefix_len > 32 {
            Err(invalid("prefix_len", "use 32 or less").with_value(self.prefix_len.into(), ""))
        } else if self.window == 0 {
            Err(invalid("window", "use 1 or more"))
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(super) fn next_hop(&self, peer: Ipv4Addr) -> Ipv4Addr {
        let common_bits = (peer.to_bits() ^ self.address.to_bits()).leading_zeros();
        self.gateway.filter(|_| common_bits < self.prefix_len.into()).unwrap_or(peer)
    }
}
