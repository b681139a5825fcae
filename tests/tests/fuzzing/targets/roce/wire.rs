//! An Ethernet segment in memory, and frames as a stranger spells them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use rclink::Config;
use rclink_roce::{Ethernet, Interface, Mac, Port, Roce, Seed};

use crate::targets::bench::zeros;

/// The Ethernet, IPv4 and UDP headers.
pub const HEADERS: usize = 42;
pub const ICRC: usize = 4;
/// What a port buffers.
const DEPTH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    Victim,
    Friend,
    Stranger,
}

impl Host {
    pub const fn mac(self) -> [u8; 6] {
        [2, 0, 0, 0, 0, self as u8]
    }

    pub const fn ip(self) -> [u8; 4] {
        [192, 0, 2, 1 + self as u8]
    }
}

#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<[VecDeque<Vec<u8>>; 3]>>);

pub type Device = Roce<Ethernet<Jack>>;

impl Wire {
    pub fn device(&self, host: Host, config: &Config) -> Device {
        let mut interface = Interface::new(Mac(host.mac()), host.ip().into(), 24);
        (interface.window, interface.backlog) = (8, 200);
        let storage = zeros(interface.storage_bytes(config));
        let link = Ethernet::new(Jack(self.clone(), host), interface, config, storage).unwrap();
        let storage = zeros(rclink_roce::storage_bytes(config));
        Roce::new(link, config, Seed::new([host as u8; 16]), storage).unwrap()
    }

    pub fn deliver(&self, to: Host, frame: &[u8]) {
        let queue = &mut self.queues()[to as usize];
        if queue.len() < DEPTH {
            queue.push_back(frame.to_vec());
        }
    }

    pub fn take(&self, host: Host) -> Option<Vec<u8>> {
        self.queues()[host as usize].pop_front()
    }

    fn queues(&self) -> MutexGuard<'_, [VecDeque<Vec<u8>>; 3]> {
        self.0.lock().unwrap()
    }
}

pub struct Jack(Wire, Host);

impl Port for Jack {
    fn max_frame(&self) -> usize {
        // For the smallest MTU, so that a short message takes several packets.
        330
    }

    fn transmit(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        assert!(len <= self.max_frame());
        let mut frame = vec![0; len];
        fill(&mut frame);
        for host in [Host::Victim, Host::Friend, Host::Stranger] {
            if host != self.1 && (frame[..6] == host.mac() || frame[..6] == [0xff; 6]) {
                self.0.deliver(host, &frame);
            }
        }
        true
    }

    fn receive(&mut self, take: impl FnOnce(&[u8])) -> bool {
        self.0.take(self.1).map(|frame| take(&frame)).is_some()
    }
}

/// The stranger's frame around `packet`, with room for an ICRC.
pub fn frame(packet: &[u8]) -> Vec<u8> {
    let (from, to) = (Host::Stranger, Host::Victim);
    let [ip_len, udp_len] = [28, 8].map(|len| ((len + packet.len() + ICRC) as u16).to_be_bytes());
    let ethernet = [&to.mac()[..], &from.mac(), &[8, 0]].concat();
    let ip = [&[0x45, 0][..], &ip_len, &[0, 0, 0x40, 0, 64, 17, 0, 0], &from.ip(), &to.ip()];
    let udp = [[0x12, 0xb7], [0x12, 0xb7], udp_len, [0, 0]];
    [&ethernet, &ip.concat(), udp.as_flattened(), packet, &[0; ICRC]].concat()
}

/// Sets a frame's IP checksum, and makes its last bytes its ICRC, if it is long enough to have one.
pub fn seal(frame: &mut [u8]) {
    let Some((covered, icrc)) = frame.split_last_chunk_mut::<ICRC>() else { return };
    if covered.len() >= HEADERS + 12 {
        covered[24..26].fill(0);
        let words = covered[14..34].as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
        let checksum = !(words.map(u32::from).sum::<u32>() % 0xffff) as u16;
        covered[24..26].copy_from_slice(&checksum.to_be_bytes());
        let mut masked = [&[0xff; 8], &covered[14..]].concat();
        [1, 8, 10, 11, 26, 27, 32].into_iter().for_each(|variant| masked[8 + variant] = 0xff);
        *icrc = crc32fast::hash(&masked).to_le_bytes();
    }
}

/// An ARP frame in which the stranger says that `claimed` is its address.
pub fn arp(operation: u8, claimed: Host) -> Vec<u8> {
    let (mac, victim) = (Host::Stranger.mac(), Host::Victim);
    let kind = [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
    [&[0xff; 6][..], &mac, &kind, &mac, &claimed.ip(), &victim.mac(), &victim.ip()].concat()
}
