//! RoCE v2's reliable-connection service in software, with no `std` and no allocator. Its peer can
//! be another such device, or an RDMA NIC under the verbs backend.
//!
//! ```text
//! Roce<L>               the device: queue pairs, retransmission, keys
//! Link                  carries packets between IPv4 addresses
//!   Udp                 an unprivileged socket
//!   Ethernet<P>         IPv4, UDP, ARP and the ICRC, in the driver's own buffers
//!     Port              sends and receives frames
//!       Smoltcp<D>      a `smoltcp::phy::Device`
//!       Embassy<D>      an `embassy_net_driver::Driver`
//!         Vlan<D>       either kind of driver, or a port, on one VLAN
//! ```
//!
//! The device works only while it is polled, so a peer's reads and writes wait for `progress` here.
//!
//! ```
//! use core::net::Ipv4Addr;
//! use rclink::transport::RcIface;
//! use rclink::{Buffer, Config, Instant};
//! use rclink_roce::{Ethernet, Interface, Mac, Port, Roce, Seed};
//!
//! struct Unplugged;
//!
//! impl Port for Unplugged {
//!     fn max_frame(&self) -> usize { 1514 }
//!     fn transmit(&mut self, _len: usize, _fill: impl FnOnce(&mut [u8])) -> bool { false }
//!     fn receive(&mut self, _take: impl FnOnce(&[u8])) -> bool { false }
//! }
//!
//! // Firmware lends a `static` `rclink::storage::Storage` of each size, and seeds from its RNG.
//! let memory = |len| Buffer::from_static(vec![0; len].leak());
//! let seed = Seed::new([7; 16]);
//!
//! let config = Config::small();
//! let interface = Interface::new(Mac([2, 0, 0, 0, 0, 1]), Ipv4Addr::new(192, 0, 2, 1), 24);
//! let storage = memory(interface.storage_bytes(&config));
//! let link = Ethernet::new(Unplugged, interface, &config, storage)?;
//! let device = Roce::new(link, &config, seed, memory(rclink_roce::storage_bytes(&config)))?;
//! let iface = RcIface::open(device, &config, memory(config.iface_storage_bytes()), &Instant::default)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//! - `smoltcp`, `embassy`: the adapter of that name.
//! - `embassy-net`: the module `embassy`, which runs a worker and embassy-net on one driver.
//! - `std`: the UDP link, on Linux.
//! - `defmt`: implement `defmt::Format` on the public types.

#![cfg_attr(not(any(test, feature = "std")), no_std)]
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod device;
mod ethernet;
mod link;
mod seed;
mod transport;
#[cfg(feature = "std")]
mod udp;
mod wire;

pub use device::{Roce, storage_bytes};
#[cfg(feature = "embassy")]
pub use ethernet::Embassy;
#[cfg(feature = "smoltcp")]
pub use ethernet::Smoltcp;
#[cfg(feature = "embassy-net")]
pub use ethernet::net as embassy;
pub use ethernet::{Ethernet, EthernetCounters, Interface, Port, Share, Vlan};
pub use link::{Bounce, BounceCause, Link, LinkInfo};
pub use seed::Seed;
pub use transport::Counters;
#[cfg(feature = "std")]
pub use udp::Udp;
pub use wire::{Mac, Offload};

const fn invalid(step: &'static str, remedy: &'static str) -> rclink::SetupError {
    rclink::SetupError::new(rclink::SetupErrorKind::Invalid, step, remedy)
}
