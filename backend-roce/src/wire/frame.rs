//! What goes around a packet: Ethernet, IPv4 and UDP headers before it, and the ICRC after.

use core::net::Ipv4Addr;

use rclink::Mtu;

use super::icrc::{ICRC_LEN, IP_UDP_LEN, icrc};
use super::packet::CNP;
use super::{Arp, NO_VLAN, put, split_tag, take};
use crate::{Bounce, BounceCause};

/// RoCE v2's UDP port.
pub const PORT: u16 = 4791;
pub const FRAME_HEADER: usize = 14;
/// The most that an IP packet holds besides its payload: that of a write's first packet.
pub const IP_OVERHEAD: usize = IP_UDP_LEN + 28 + ICRC_LEN;

/// ECT(0), in the type of service (RFC 3168).
pub const ECN_CAPABLE: u8 = 0b10;

const CONGESTION_EXPERIENCED: u8 = 0b11;
/// DSCP 48, which NICs give their CNPs so that switches can let those pass the congestion.
const CNP_SERVICE: u8 = 48 << 2 | ECN_CAPABLE;
const IPV4: [u8; 2] = [0x08, 0x00];
pub(super) const ARP: [u8; 2] = [0x08, 0x06];
const VERSION_4_NO_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u8 = 0x40;
const TIME_TO_LIVE: u8 = 64;
const ICMP: u8 = 1;
const UNREACHABLE: u8 = 3;
const PORT_UNREACHABLE: u8 = 3;
const UDP: u8 = 17;
const UDP_HEADER: u16 = 8;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub(crate) const BROADCAST: Self = Self([0xff; 6]);
}

/// What a controller does about the IPv4 header's checksum. Software does the rest.
///
/// RoCE leaves UDP's checksum out, and no Ethernet controller knows the ICRC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Offload {
    /// It inserts the checksum, and is given a zero in its place.
    pub inserts: bool,
    /// It drops a frame whose checksum is wrong.
    pub verifies: bool,
}

/// The largest MTU whose packets fit in IP packets of `ip_len` bytes.
pub fn mtu_within(ip_len: usize) -> Option<Mtu> {
    (1..=5).rev().filter_map(Mtu::from_code).find(|mtu| mtu.bytes() + IP_OVERHEAD <= ip_len)
}

/// The headers of a datagram of `len` bytes, with no checksums. All that the ICRC covers is as
/// Linux writes it for an unconnected socket that forbids fragments.
fn ip_udp_headers(from: Ipv4Addr, to: Ipv4Addr, len: usize) -> [u8; IP_UDP_LEN] {
    let mut headers = [0; IP_UDP_LEN];
    let room = &mut &mut headers[..];
    put(room, [VERSION_4_NO_OPTIONS, ECN_CAPABLE]);
    put(room, ((IP_UDP_LEN + len) as u16).to_be_bytes());
    put(room, [0, 0, DONT_FRAGMENT, 0, TIME_TO_LIVE, UDP, 0, 0]);
    put(room, from.octets());
    put(room, to.octets());
    put(room, PORT.to_be_bytes());
    put(room, PORT.to_be_bytes());
    put(room, (UDP_HEADER + len as u16).to_be_bytes());
    headers
}

/// Ends a datagram with its ICRC, and returns the headers that this holds for.
pub fn seal(from: Ipv4Addr, to: Ipv4Addr, datagram: &mut [u8]) -> Option<[u8; IP_UDP_LEN]> {
    let headers = ip_udp_headers(from, to, datagram.len());
    let (packet, trailer) = datagram.split_last_chunk_mut()?;
    *trailer = icrc(&headers, packet)?;
    Some(headers)
}

/// The checksum of an IP header that has none yet. That of one whose checksum is right is zero.
fn ip_checksum(headers: &[u8; IP_UDP_LEN]) -> u16 {
    let words = headers.as_chunks().0.iter().take(10);
    let sum: u32 = words.map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !(sum + (sum >> 16)) as u16
}

/// The two ends of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub from_mac: Mac,
    pub to_mac: Mac,
    pub from: Ipv4Addr,
    pub to: Ipv4Addr,
}

impl Envelope {
    /// The bytes of a frame besides its packet.
    pub const LEN: usize = FRAME_HEADER + IP_UDP_LEN + ICRC_LEN;

    /// Makes all of `frame` a frame of the packet that `fill` writes.
    #[inline]
    pub fn wrap(
        &self,
        mut frame: &mut [u8],
        offload: Offload,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<()> {
        put(&mut frame, self.to_mac.0);
        put(&mut frame, self.from_mac.0);
        put(&mut frame, IPV4);
        let (headers, datagram) = frame.split_first_chunk_mut()?;
        // Optimised for size, `split_last_chunk_mut` keeps a path to a panic here.
        let packet_len = datagram.len().checked_sub(ICRC_LEN)?;
        fill(datagram.get_mut(..packet_len)?);
        *headers = seal(self.from, self.to, datagram)?;
        if datagram.first() == Some(&CNP) {
            headers[1] = CNP_SERVICE;
        }
        if !offload.inserts {
            [headers[10], headers[11]] = ip_checksum(headers).to_be_bytes();
        }
        Some(())
    }
}

/// Whether a switch has marked a packet as having met congestion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    Unmarked,
    Marked,
}

impl Ecn {
    pub const fn of(type_of_service: u8) -> Self {
        let bits = type_of_service & CONGESTION_EXPERIENCED;
        if bits == CONGESTION_EXPERIENCED { Self::Marked } else { Self::Unmarked }
    }
}

/// What an Ethernet frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A packet whose ICRC is right.
    Roce(Envelope, Ecn, &'a [u8]),
    /// A datagram to RoCE's port, with a wrong length, IP checksum or ICRC.
    Corrupt,
    Arp(Arp),
    /// ICMP's report of a packet that was not delivered.
    Bounce(Bounce),
    Other,
}

impl<'a> Frame<'a> {
    /// A frame that has only a priority tag counts as untagged, and one of a VLAN as `Other`.
    pub fn parse(frame: &'a [u8], offload: Offload) -> Self {
        Self::recognise(frame, offload).unwrap_or(Self::Other)
    }

    fn recognise(frame: &'a [u8], offload: Offload) -> Option<Self> {
        let (addresses, NO_VLAN, mut frame) = split_tag(frame)? else { return None };
        let (to_mac, from_mac) = (Mac(*addresses.first_chunk()?), Mac(*addresses.last_chunk()?));
        match take(&mut frame)? {
            ARP => return Arp::parse(frame).map(Self::Arp),
            IPV4 => {}
            _ => return None,
        }
        let (headers, rest) = frame.split_first_chunk::<IP_UDP_LEN>()?;
        let fields = &mut &headers[..];
        let ([version, service], ip_len) = (take(fields)?, u16::from_be_bytes(take(fields)?));
        let [_, _, flags, offset, _, protocol, _, _] = take(fields)?;
        let (from, to) = (take::<4>(fields)?.into(), take::<4>(fields)?.into());
        let [icmp_type, icmp_code, port @ ..] = take::<4>(fields)?;
        if (version, protocol, icmp_type) == (VERSION_4_NO_OPTIONS, ICMP, UNREACHABLE) {
            return bounce(icmp_code, rest).map(Self::Bounce);
        }
        let is_whole = (flags & !DONT_FRAGMENT) | offset == 0;
        if (version, protocol, port) != (VERSION_4_NO_OPTIONS, UDP, PORT.to_be_bytes()) || !is_whole
        {
            return None;
        }
        // Ethernet's padding, and with some drivers its own checksum, may follow.
        let datagram = rest.get(..usize::from(ip_len).wrapping_sub(IP_UDP_LEN));
        let datagram = datagram.filter(|_| offload.verifies || ip_checksum(headers) == 0);
        Some(match datagram.and_then(<[u8]>::split_last_chunk) {
            Some((packet, trailer)) if icrc(headers, packet) == Some(*trailer) => {
                Self::Roce(Envelope { from_mac, to_mac, from, to }, Ecn::of(service), packet)
            }
            _ => Self::Corrupt,
        })
    }
}

/// Reads the start of an IP packet that ICMP has quoted, with the `code` of why it is unreachable.
fn bounce(code: u8, quoted: &[u8]) -> Option<Bounce> {
    let (headers, packet) = quoted.split_first_chunk::<IP_UDP_LEN>()?;
    let [version, _, _, _, _, _, _, _, _, protocol, .., a, b, c, d, _, _, high, low, _, _, _, _] =
        *headers;
    let is_roce =
        (version, protocol, [high, low]) == (VERSION_4_NO_OPTIONS, UDP, PORT.to_be_bytes());
    let cause =
        if code == PORT_UNREACHABLE { BounceCause::PortClosed } else { BounceCause::NoRoute };
    Bounce::of(Ipv4Addr::new(a, b, c, d), packet, cause).filter(|_| is_roce)
}
