//! ARP for IPv4 over Ethernet (RFC 826).

use core::net::Ipv4Addr;

use super::frame::ARP;
use super::{Mac, put, take};

/// The two kinds of address and their lengths, and the high byte of the operation.
const PREAMBLE: [u8; 7] = [0, 1, 0x08, 0, 6, 4, 0];
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arp {
    pub sender_mac: Mac,
    pub sender: Ipv4Addr,
    /// Who is being answered, or `None` in a request.
    pub target_mac: Option<Mac>,
    pub target: Ipv4Addr,
}

impl Arp {
    /// Ethernet's shortest frame.
    pub const FRAME_LEN: usize = 60;

    pub(super) fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let (PREAMBLE, [operation @ (REQUEST | REPLY)]) = (take(bytes)?, take(bytes)?) else {
            return None;
        };
        Some(Self {
            sender_mac: Mac(take(bytes)?),
            sender: take::<4>(bytes)?.into(),
            target_mac: (operation == REPLY).then_some(Mac(take(bytes)?)),
            target: take::<4>(bytes)?.into(),
        })
    }

    pub fn write_frame(&self, mut frame: &mut [u8]) {
        let room = &mut frame;
        put(room, self.target_mac.unwrap_or(Mac::BROADCAST).0);
        put(room, self.sender_mac.0);
        put(room, ARP);
        put(room, PREAMBLE);
        put(room, [if self.target_mac.is_some() { REPLY } else { REQUEST }]);
        put(room, self.sender_mac.0);
        put(room, self.sender.octets());
        put(room, self.target_mac.map_or([0; 6], |mac| mac.0));
        put(room, self.target.octets());
        room.fill(0);
    }
}
