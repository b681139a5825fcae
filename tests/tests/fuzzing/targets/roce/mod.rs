//! Frames, ARP and transport packets, from a stranger to a connected RoCE device.
//!
//! The stranger follows both sequences of packets and mostly repairs its ICRCs, so that its
//! mistakes get as far as the requester and the responder.

pub mod wire;

use std::time::Duration;

use rclink::prelude::*;
use rclink::transport::Address;

use self::wire::{Device, HEADERS, Host, ICRC, Wire};
use super::Input;
use super::bench::{self, Guards};
use super::victim::{REGION_LEN, Victim, forged_key};

const MTU: usize = 256;
/// The opcodes of a message's first, middle, last and only packet.
const SENDS: [u8; 4] = [0x00, 0x01, 0x02, 0x04];
const WRITES: [u8; 4] = [0x06, 0x07, 0x08, 0x0a];
const READ: u8 = 0x0c;
const READ_REPLIES: [u8; 4] = [0x0d, 0x0e, 0x0f, 0x10];
const ACKNOWLEDGE: u8 = 0x11;
const ATOMIC_REPLY: u8 = 0x12;
const COMPARE_SWAP: u8 = 0x13;
const FETCH_ADD: u8 = 0x14;
const ACK: [u8; 4] = [0x1f, 0, 0, 0];
const OUT_OF_SEQUENCE: u8 = 0x60;

/// A packet that the stranger means to send, or one of the victim's that it may answer.
#[derive(Clone)]
struct Packet {
    opcode: u8,
    psn: u32,
    /// All that follows the base header.
    rest: Vec<u8>,
}

struct Stranger {
    wire: Wire,
    victims_qp: u32,
    next_psn: u32,
    /// What is left of the messages that it has begun, last first.
    unsent: Vec<Packet>,
    sent: Vec<Packet>,
    unanswered: Vec<Packet>,
}

pub fn run(input: &mut Input<'_>) {
    let (wire, mut config) = (Wire::default(), bench::config());
    config.segment_size = 600;
    config.rx_queue_len = input.pick(&[4, 2, 8]);
    config.max_rd_atomic = Some(input.pick(&[4, 1, 2]));
    config.rnr_retry_count = input.pick(&[7, 2]);
    let devices = [Host::Victim, Host::Friend].map(|host| wire.device(host, &config));
    let mut victim = Victim::new(devices, &config);
    let mut stranger = Stranger::meet(&mut victim, &wire, input);
    while input.has_more() {
        match input.below(16) {
            0..5 => stranger.request(input, &victim),
            5..9 => stranger.respond(input),
            9 => stranger.repeat(input),
            10..14 => victim.start(input, forged_key(0x1000, 1)),
            14 => stranger.chatter(input, &victim),
            _ => {
                bench::pass(Duration::from_millis(input.below(16) as u64));
                // A busy iface seldom reads its clock, but one that has been armed does.
                let _ = victim.iface.arm(rclink::transport::Interest::all());
            }
        }
        for _ in 0..input.pick(&[1, 1, 0, 2]) {
            victim.progress(input);
            stranger.listen(input);
        }
        if victim.has_lost_stranger() && !input.one_in(4) {
            victim.part(input);
            stranger = Stranger::meet(&mut victim, &wire, input);
        }
    }
    victim.finish(input);
}

impl Stranger {
    fn meet(victim: &mut Victim<Device>, wire: &Wire, input: &mut Input<'_>) -> Self {
        let mut address = victim.iface.address(victim.endpoint).unwrap().to_bytes().to_vec();
        let victims_qp = u32::from_le_bytes(*address[8..].first_chunk().unwrap());
        let next_psn: u32 = input.pick(&[0, 0xff_fffd, 0x7f_fffd]);
        address[12..16].copy_from_slice(&next_psn.to_le_bytes());
        address[34..38].copy_from_slice(&Host::Stranger.ip());
        victim.iface.connect(victim.endpoint, &Address::from_bytes(&address).unwrap()).unwrap();
        while wire.take(Host::Stranger).is_some() {}
        if !input.one_in(8) {
            wire.deliver(Host::Victim, &wire::arp(2, Host::Stranger));
        }
        let [unsent, sent, unanswered] = Default::default();
        Self { wire: wire.clone(), victims_qp, next_psn, unsent, sent, unanswered }
    }

    fn listen(&mut self, input: &mut Input<'_>) {
        while let Some(frame) = self.wire.take(Host::Stranger) {
            if frame[12..14] != [8, 0] {
                continue;
            }
            let mut resealed = frame.clone();
            wire::seal(&mut resealed);
            assert!(resealed == frame, "the device sent a wrong ICRC");
            let (base, rest) = frame[HEADERS..frame.len() - ICRC].split_at(12);
            let psn = u32::from_be_bytes([0, base[9], base[10], base[11]]);
            match base[0] {
                ACKNOWLEDGE if (0x20..=OUT_OF_SEQUENCE).contains(&rest[0]) => {
                    input.reach("told to go back");
                    (self.next_psn, self.unsent) = (psn, Vec::new());
                }
                0x0d..=ATOMIC_REPLY => {
                    let leaks = rest.windows(12).any(|run| run == [Guards::SECRET; 12]);
                    assert!(!leaks, "the device read out of bounds");
                    input.reach(if base[0] == ACKNOWLEDGE { "acknowledged" } else { "replied to" });
                }
                opcode => self.unanswered.push(Packet { opcode, psn, rest: rest.to_vec() }),
            }
        }
    }

    /// Sends the next packet of its message, or begins another.
    fn request(&mut self, input: &mut Input<'_>, victim: &Victim<Device>) {
        if self.unsent.is_empty() || input.one_in(32) {
            let len = input.pick(&[8, 0, 1, MTU, MTU + 1, 600, 601, REGION_LEN]);
            let (address, key) = victim.aim(input, len);
            let place = [&address.to_be_bytes()[..], &key.to_be_bytes()].concat();
            let target = [&place[..], &(input.near(len as u64) as u32).to_be_bytes()].concat();
            let psn = self.next_psn;
            let lone = |opcode, rest| vec![Packet { opcode, psn, rest }];
            let (packets, span) = match input.below(6) {
                0 | 1 => (message(SENDS, psn, len, [&[]; 2]), packets_in(len)),
                2 | 3 => (message(WRITES, psn, len, [&target, &[]]), packets_in(len)),
                4 => (lone(READ, target), packets_in(len)),
                _ => {
                    (lone(input.pick(&[FETCH_ADD, COMPARE_SWAP]), [place, vec![1; 16]].concat()), 1)
                }
            };
            (self.unsent, self.next_psn) = (packets, psn + span);
        }
        let packet = self.unsent.pop().unwrap();
        self.send(input, packet);
    }

    fn respond(&mut self, input: &mut Input<'_>) {
        if self.unanswered.is_empty() {
            return;
        }
        let skipped = input.pick(&[0, 0, 0, 1, 3]).min(self.unanswered.len() - 1);
        let Packet { opcode, psn, rest } = self.unanswered.drain(..=skipped).next_back().unwrap();
        let lone = |opcode, rest| vec![Packet { opcode, psn, rest }];
        let packets = match opcode {
            _ if input.one_in(8) => {
                let syndrome = input.pick(&[0x1f, 0x21, 0x20, OUT_OF_SEQUENCE, 0x61, 0x62, 0x63]);
                lone(ACKNOWLEDGE, vec![syndrome, 0, 0, 0])
            }
            READ => {
                let len = u32::from_be_bytes(*rest.last_chunk().unwrap());
                message(READ_REPLIES, psn, len as usize, [&ACK; 2])
            }
            FETCH_ADD | COMPARE_SWAP => lone(ATOMIC_REPLY, [&ACK[..], &[5; 8]].concat()),
            _ => lone(ACKNOWLEDGE, ACK.to_vec()),
        };
        packets.into_iter().rev().for_each(|packet| self.send(input, packet));
    }

    fn repeat(&mut self, input: &mut Input<'_>) {
        if let Some(index) = input.recent(&Vec::from_iter(0..self.sent.len())) {
            self.send(input, self.sent[index].clone());
        }
    }

    /// Sends ARP or noise, and takes what has been kept for a network stack.
    fn chatter(&mut self, input: &mut Input<'_>, victim: &Victim<Device>) {
        let mut frame = match input.below(4) {
            0 => input.bytes(100).to_vec(),
            _ => wire::arp(input.pick(&[1, 2]), input.pick(&[Host::Stranger, Host::Friend])),
        };
        if input.one_in(2) {
            input.damage(&mut frame);
        }
        self.deliver(&frame);
        if input.one_in(2) {
            let mut share = victim.iface.device().link().share().unwrap();
            while let Some(frame) = share.next_frame() {
                assert!(frame.len() <= 198);
            }
        }
    }

    fn send(&mut self, input: &mut Input<'_>, packet: Packet) {
        let padding = packet.rest.len().wrapping_neg() % 4;
        let psn =
            input.near(packet.psn.into()) as u32 & 0xff_ffff | u32::from(input.one_in(2)) << 31;
        let first = [packet.opcode, (padding as u8) << 4, 0xff, 0xff];
        let base = [first, self.victims_qp.to_be_bytes(), psn.to_be_bytes()];
        let mut bytes = [base.as_flattened(), &packet.rest, &[0; 3][..padding]].concat();
        let harm = input.byte();
        match harm {
            232..238 => bytes[0] = input.below(0x22) as u8,
            238..250 => input.damage(&mut bytes),
            _ => {}
        }
        let mut frame = wire::frame(&bytes);
        if harm >= 250 {
            input.damage(&mut frame);
        }
        if harm < 255 {
            wire::seal(&mut frame);
        }
        self.deliver(&frame);
        self.sent.push(packet);
    }

    fn deliver(&self, frame: &[u8]) {
        // RoCE has no authentication, so whoever takes the friend's address can end its connection.
        if frame.get(26..30) != Some(&Host::Friend.ip()) {
            self.wire.deliver(Host::Victim, frame);
        }
    }
}

fn packets_in(len: usize) -> u32 {
    len.div_ceil(MTU).max(1) as u32
}

/// The packets of a message, last first. The first and the last each have their `extensions`.
fn message(opcodes: [u8; 4], psn: u32, len: usize, extensions: [&[u8]; 2]) -> Vec<Packet> {
    let packet = |index: u32| {
        let (opcode, extension) = match (index == 0, index + 1 == packets_in(len)) {
            (true, false) => (opcodes[0], extensions[0]),
            (false, false) => (opcodes[1], &[][..]),
            (false, true) => (opcodes[2], extensions[1]),
            (true, true) => (opcodes[3], extensions[0]),
        };
        let payload = &[0x13; MTU][..MTU.min(len - index as usize * MTU)];
        Packet { opcode, psn: psn + index, rest: [extension, payload].concat() }
    };
    (0..packets_in(len)).rev().map(packet).collect()
}
