//! What carries a device's packets.

use core::net::Ipv4Addr;

use rclink::device::{Performance, Psn, QpNumber};
use rclink::{Descriptor, Mtu};

/// A datagram service between IPv4 addresses, which may lose, repeat and reorder packets.
///
/// A packet starts with its base transport header and ends before its ICRC. The ICRC covers the IP
/// header, so it is the link that adds and checks it. No method blocks.
pub trait Link: Send {
    /// What the link is. It is asked once.
    fn info(&self) -> LinkInfo;

    /// Takes up the address that it has been given since the last call, if that is a new one. The
    /// device then fails every endpoint, because their peers know it by the old address.
    fn take_new_address(&mut self) -> Option<Ipv4Addr> {
        None
    }

    /// Starts to find the way to `peer`: when it is connected, and whenever it has gone quiet.
    fn seek(&mut self, _peer: Ipv4Addr) {}

    /// Sends the `len` bytes that `fill` writes, by the next [`flush`](Self::flush) at the latest.
    /// Returns `false`, without calling `fill`, if it has no room or no way to `peer` yet.
    fn transmit(&mut self, peer: Ipv4Addr, len: usize, fill: impl FnOnce(&mut [u8])) -> bool;

    /// Sends what it has collected.
    fn flush(&mut self) {}

    /// Takes what came next and, if that is an intact packet, gives it and its source to `take`.
    /// Returns `false` if nothing was waiting.
    fn receive(&mut self, take: impl FnOnce(Ipv4Addr, &[u8])) -> bool;

    /// Whether the latest packet came with ECN's mark of congestion. A link that sends its packets
    /// as ECN-capable must tell.
    fn is_marked(&self) -> bool {
        false
    }

    /// Whether it has had to do with `host`. One that has not gets no reply to a stray packet.
    fn knows(&mut self, _host: Ipv4Addr) -> bool {
        true
    }

    /// Takes the next packet that the network has sent back. It must come after all that its peer
    /// had sent, which may be that peer's last messages.
    fn take_bounce(&mut self) -> Option<Bounce> {
        None
    }

    /// Whether `peer`, whose [`LinkInfo::process`] is `process`, is known to have exited.
    fn has_exited(&self, _peer: Ipv4Addr, _process: u64) -> bool {
        false
    }

    /// What is readable while packets wait outside the link, if anything.
    fn descriptor(&self) -> Option<Descriptor> {
        None
    }

    /// Whether this is a forked child's copy, which must send nothing in its parent's name.
    fn is_inherited(&self) -> bool {
        false
    }

    /// Whether packets wait inside the link, in either direction, so that sleeping must wait too.
    fn is_busy(&self) -> bool {
        false
    }
}

/// A packet that the network could not deliver, as an ICMP error reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Bounce {
    pub(crate) peer: Ipv4Addr,
    pub(crate) qp: QpNumber,
    pub(crate) psn: Psn,
    pub(crate) cause: BounceCause,
}

/// Why a packet was not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum BounceCause {
    /// The host is there, and has no device at that address any more.
    PortClosed,
    /// There is no way to the host, which may mend.
    NoRoute,
}

impl Bounce {
    /// The bounce of a `packet` that was sent to `peer`, if its base transport header is whole.
    pub fn of(peer: Ipv4Addr, packet: &[u8], cause: BounceCause) -> Option<Self> {
        let word = |offset| Some(u32::from_be_bytes(*packet.get(offset..)?.first_chunk()?));
        Some(Self { peer, qp: QpNumber::new(word(4)?), psn: Psn::new(word(8)?), cause })
    }
}

/// What a [`Link`] is. Start from [`LinkInfo::new`], and assign fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct LinkInfo {
    /// Its own address.
    pub address: Ipv4Addr,
    /// The largest payload of a packet, whose headers take up to 28 bytes more.
    pub mtu: Mtu,
    /// The most packets in flight to one device, replies to reads included.
    pub window: u16,
    /// Whether it buffers so few packets that peers must keep within that window too.
    pub limits_peers: bool,
    /// What it costs to use.
    pub performance: Performance,
    /// The word that a peer's link gives to [`Link::has_exited`], or zero.
    pub process: u64,
}

impl LinkInfo {
    /// A link with a window of 8 packets, and estimates for a microcontroller at 100 Mb/s.
    pub const fn new(address: Ipv4Addr, mtu: Mtu) -> Self {
        let mut performance = Performance::new();
        performance.latency_ns = 30_000;
        performance.overhead_ns = 10_000;
        performance.bandwidth_mb_s = 11;
        performance.copy_mb_s = 200;
        performance.rma_mb_s = 11;
        performance.own_memory_mb_s = 11;
        performance.registration_ns = 5_000;
        performance.registration_ns_per_kib = 0;
        Self { address, mtu, window: 8, limits_peers: false, performance, process: 0 }
    }
}
