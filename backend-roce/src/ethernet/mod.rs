//! A link over raw Ethernet frames.

mod backlog;
#[cfg(feature = "embassy")]
mod embassy;
mod interface;
mod neighbours;
#[cfg(feature = "embassy-net")]
pub mod net;
mod share;
#[cfg(feature = "smoltcp")]
mod smoltcp;
mod vlan;

use core::cell::RefCell;
use core::fmt;
use core::net::Ipv4Addr;

use rclink::storage::Arena;
use rclink::{Buffer, Config, Descriptor, Mtu, SetupError};

use self::backlog::Backlog;
#[cfg(feature = "embassy")]
pub use self::embassy::Embassy;
pub use self::interface::Interface;
use self::neighbours::Neighbours;
pub use self::share::Share;
#[cfg(feature = "smoltcp")]
pub use self::smoltcp::Smoltcp;
pub use self::vlan::Vlan;
use crate::wire::{Arp, Ecn, Envelope, FRAME_HEADER, Frame, Mac, Offload, mtu_within};
use crate::{Bounce, Link, LinkInfo, invalid};

/// An Ethernet driver. A frame starts with its destination address. No method blocks.
pub trait Port: Send {
    /// The longest frame, without its checksum: 1514 on ordinary Ethernet.
    fn max_frame(&self) -> usize;

    /// Writes into `interface` the address that a network stack has obtained since the last call.
    #[doc(hidden)]
    fn update_address(&mut self, _interface: &mut Interface) {}

    /// Whether a network stack takes each frame of the backlog promptly. Later frames then stay in
    /// the driver until it has, so that none is dropped for want of room.
    #[doc(hidden)]
    fn waits_for_stack(&self) -> bool {
        false
    }

    /// Sends the `len` bytes that `fill` writes. Returns `false`, without calling `fill`, if it
    /// has no room.
    fn transmit(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool;

    /// Gives the next frame to `take`, and returns whether there was one.
    fn receive(&mut self, take: impl FnOnce(&[u8])) -> bool;

    /// What is readable while frames wait, if anything.
    fn descriptor(&self) -> Option<Descriptor> {
        None
    }

    /// What the controller does about checksums. It is asked once.
    fn offload(&self) -> Offload {
        Offload::default()
    }
}

/// The frames that an [`Ethernet`] link has dropped. Each count wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct EthernetCounters {
    /// RoCE frames with a wrong length, IP checksum or ICRC.
    pub corrupt: u32,
    /// Other frames, for which the [backlog](Interface::backlog) had no room.
    pub unshared: u32,
}

/// A [`Link`] on a [`Port`]. It needs no network stack, as it does its own ARP, and it can
/// [`share`](Self::share) the port with one.
pub struct Ethernet<P> {
    /// In a cell because an iface lends its device only by shared reference.
    shared: RefCell<(P, Backlog)>,
    interface: Interface,
    mtu: Mtu,
    offload: Offload,
    neighbours: Neighbours,
    /// The latest. A packet whose bounce is dropped is sent again, and bounces again.
    bounce: Option<Bounce>,
    /// That of the latest packet.
    ecn: Ecn,
    counters: EthernetCounters,
}

impl<P: Port> Ethernet<P> {
    /// A link for an iface with `config`. `storage` needs [`Interface::storage_bytes`].
    ///
    /// # Errors
    /// If the interface is invalid, the port's frames are too short, or `storage` is too small.
    pub fn new(
        port: P,
        interface: Interface,
        config: &Config,
        storage: Buffer,
    ) -> Result<Self, SetupError> {
        interface.validate()?;
        let too_short = invalid("opening an Ethernet link", "RoCE needs frames of 330 bytes");
        let mtu = mtu_within(port.max_frame().saturating_sub(FRAME_HEADER))
            .ok_or(too_short.with_value(port.max_frame() as u64, "bytes"))?;
        let arena = &mut Arena::new(storage, interface.storage_bytes(config))?;
        Ok(Self {
            neighbours: Neighbours::new(arena, config.max_endpoints.into())?,
            offload: port.offload(),
            shared: RefCell::new((port, Backlog::new(arena, interface.backlog)?)),
            interface,
            mtu,
            bounce: None,
            ecn: Ecn::Unmarked,
            counters: EthernetCounters::default(),
        })
    }

    /// Lends the port to a network stack, or gives `None` while it is lent already.
    pub fn share(&self) -> Option<Share<'_, P>> {
        self.shared.try_borrow_mut().ok().map(Share)
    }

    /// What it has dropped.
    pub const fn counters(&self) -> EthernetCounters {
        self.counters
    }

    /// A lost or unsent one is made up for when the peer stays quiet.
    #[inline(never)]
    fn send_arp(&mut self, target: Ipv4Addr, target_mac: Option<Mac>) {
        let Interface { mac: sender_mac, address: sender, .. } = self.interface;
        let arp = Arp { sender_mac, sender, target_mac, target };
        self.shared.get_mut().0.transmit(Arp::FRAME_LEN, |frame| arp.write_frame(frame));
    }
}

impl<P: Port> Link for Ethernet<P> {
    fn info(&self) -> LinkInfo {
        LinkInfo {
            window: self.interface.window,
            limits_peers: true,
            ..LinkInfo::new(self.interface.address, self.mtu)
        }
    }

    fn take_new_address(&mut self) -> Option<Ipv4Addr> {
        let before = self.interface.address;
        self.shared.get_mut().0.update_address(&mut self.interface);
        Some(self.interface.address).filter(|&address| address != before)
    }

    fn seek(&mut self, peer: Ipv4Addr) {
        let hop = self.interface.next_hop(peer);
        self.neighbours.want(hop);
        self.send_arp(hop, None);
    }

    #[inline]
    fn transmit(&mut self, peer: Ipv4Addr, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let to_mac = match self.neighbours.entry(self.interface.next_hop(peer)) {
            Some(&mut Some(mac)) => mac,
            Some(None) => return false,
            None => {
                self.seek(peer);
                return false;
            }
        };
        let Interface { mac: from_mac, address: from, .. } = self.interface;
        let envelope = Envelope { from_mac, to_mac, from, to: peer };
        self.shared
            .get_mut()
            .0
            .transmit(Envelope::LEN + len, |frame| _ = envelope.wrap(frame, self.offload, fill))
    }

    #[inline]
    fn receive(&mut self, take: impl FnOnce(Ipv4Addr, &[u8])) -> bool {
        let Self { shared, interface, offload, neighbours, bounce, ecn, counters, .. } = self;
        let (port, backlog) = shared.get_mut();
        if port.waits_for_stack() && !backlog.is_empty() {
            return false;
        }
        let mut asker = None;
        let has_frame = port.receive(|frame| {
            match Frame::parse(frame, *offload) {
                Frame::Roce(envelope, mark, packet) if envelope.to == interface.address => {
                    *ecn = mark;
                    if let Some(mac) = neighbours.entry(interface.next_hop(envelope.from)) {
                        mac.get_or_insert(envelope.from_mac);
                    }
                    return take(envelope.from, packet);
                }
                Frame::Roce(..) => return,
                Frame::Corrupt => return counters.corrupt = counters.corrupt.wrapping_add(1),
                Frame::Arp(arp) => {
                    if let Some(mac) = neighbours.entry(arp.sender) {
                        *mac = Some(arp.sender_mac);
                    }
                    let asks_for_us = arp.target_mac.is_none() && arp.target == interface.address;
                    asker = asks_for_us.then_some(arp);
                }
                Frame::Bounce(found) => *bounce = Some(found),
                Frame::Other => {}
            }
            counters.unshared = counters.unshared.wrapping_add((!backlog.push(frame)).into());
        });
        if let Some(arp) = asker {
            self.send_arp(arp.sender, Some(arp.sender_mac));
        }
        has_frame
    }

    fn is_marked(&self) -> bool {
        self.ecn == Ecn::Marked
    }

    fn take_bounce(&mut self) -> Option<Bounce> {
        self.bounce.take()
    }

    fn knows(&mut self, host: Ipv4Addr) -> bool {
        self.neighbours.entry(self.interface.next_hop(host)).is_some()
    }

    fn descriptor(&self) -> Option<Descriptor> {
        self.shared.try_borrow().ok()?.0.descriptor()
    }
}

impl<P> fmt::Debug for Ethernet<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ethernet({:?}, {:?})", self.interface, self.counters)
    }
}
