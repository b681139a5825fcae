//! The greeting, rings, requests, key table and doorbell of a shared-memory peer that scribbles.
//!
//! The stranger acts between the victim's calls. Races within one are left to the loom models.

mod files;

use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rclink::prelude::*;
use rclink::transport::{Address, Interest};
use rclink_shm::Shm;
use rustix::fs::SealFlags;

use self::files::{Name, Pages};
use super::Input;
use super::bench::{self, Guards};
use super::victim::{REGION_LEN, Victim, forged_key};

// The layout is repeated here so that a change to it does not go unnoticed.
const LINE: u64 = 64;
const LINES: u64 = 1024;
const CONTROL: u64 = 384;
const OFFER_AT: u64 = 16;
const CONSUMED_AT: u64 = 128;
const DIRECTORY_AT: u64 = 4352;
const MAX_BODY: usize = 8184;
const MESSAGE: u32 = 0;
const DESCRIPTOR: u32 = 4;
const WRITE: u32 = 1;
const READ: u32 = 2;
const ATOMIC: u32 = 3;
const REQUEST_HEAD: usize = 16;

/// The stranger's QP number, and the key and the address of its memory.
const QP: u32 = 1;
const KEY: u32 = 0x1_0000;
const ADDRESS: u64 = 0x1000;
const HEAP_LEN: u64 = 64 << 20;
const RING_AT: u64 = 1 << 20;

/// One end of a ring.
struct Ring {
    file: Pages,
    start: u64,
    position: u64,
}

impl Ring {
    fn new(file: Pages, start: u64) -> Self {
        Self { file, start, position: 1 }
    }

    fn line(&self, position: u64) -> u64 {
        self.start + CONTROL + position % LINES * LINE
    }

    fn pass(&mut self, len: usize) {
        self.position += (len as u64 + 8).div_ceil(LINE);
    }
}

struct Stranger {
    outgoing: Ring,
    incoming: Ring,
    table: Pages,
    victims_table: Pages,
    button: u32,
    /// Where its last read request will be answered, and how long that is.
    last_read: Option<(u64, usize)>,
    sockets: Vec<OwnedFd>,
}

pub fn run(input: &mut Input<'_>) {
    let config = bench::config();
    let mut victim = Victim::new([(); 2].map(|()| Shm::new().unwrap()), &config);
    let mut stranger = Stranger::meet(&mut victim, input);
    while input.has_more() {
        match input.below(16) {
            0..4 => stranger.publish(input, &victim),
            4..7 => stranger.consume(input),
            7..12 => victim.start(input, forged_key(ADDRESS, KEY)),
            12 => stranger.grant(input),
            13 => stranger.scribble(input),
            14 => bench::pass(Duration::from_millis(input.below(128) as u64)),
            _ => drop(victim.iface.arm(Interest::all())),
        }
        for _ in 0..input.pick(&[1, 1, 0, 2]) {
            victim.progress(input);
        }
        if victim.has_lost_stranger() && !input.one_in(4) {
            victim.part(input);
            stranger = Stranger::meet(&mut victim, input);
        }
    }
    // Its death must end whatever waits for it.
    drop(stranger);
    victim.finish(input);
}

impl Stranger {
    fn meet(victim: &mut Victim<Shm>, input: &mut Input<'_>) -> Self {
        let mut address = victim.iface.address(victim.endpoint).unwrap().to_bytes().to_vec();
        let word = |at: usize| u32::from_le_bytes(*address[at..].first_chunk().unwrap());
        let (victims_qp, button, victims_name) =
            (word(8), word(12), *address.last_chunk().unwrap());
        // The input has no say in whom the victim calls: only this listener has the name.
        let random = [(); 2].map(|()| RandomState::new().hash_one(0).to_le_bytes());
        let name: Name = random.as_flattened().try_into().unwrap();
        let listener = files::listen(name);
        *address.last_chunk_mut().unwrap() = name;
        address[8..12].copy_from_slice(&QP.to_le_bytes());
        victim.iface.connect(victim.endpoint, &Address::from_bytes(&address).unwrap()).unwrap();
        let (answered, [incoming, victims_table]) = files::answer(&listener);

        let own = [HEAP_LEN, 64 << 16].map(|len| file(input, len));
        let mut greeting = name.to_vec();
        // No mark lies at address 8, so the kernel never copies for the victim.
        greeting.extend(input.pick(&[0u64, 8]).to_ne_bytes());
        greeting.extend((input.near(LINES) as u32).to_ne_bytes());
        greeting.extend([5, input.below(2) as u16].map(u16::to_ne_bytes).as_flattened());
        // The link's serial. Then come descriptors and inodes, of which no file has 0.
        greeting.extend([1, 0, 0, 0].map(u64::to_ne_bytes).as_flattened());
        // The user is the victim's own, which lies before the name in its address.
        greeting.extend(&address[address.len() - 20..][..4]);
        greeting.extend([0; 4]);
        let mut passed = Vec::from_iter(&own);
        match input.byte() {
            244..248 => input.damage(&mut greeting),
            248..252 => passed.reverse(),
            252.. => passed.resize(input.below(7), &own[1]),
            _ => {}
        }
        // It answers the victim's call, or crosses it with one of its own.
        let mut sockets = vec![answered];
        sockets.extend(input.one_in(2).then(|| files::call(victims_name)));
        files::greet(sockets.last().unwrap(), &greeting, &passed);

        let [outgoing, table] = own;
        outgoing.write(DIRECTORY_AT + 8 * u64::from(QP), &input.near(RING_AT).to_ne_bytes());
        let entry = incoming.read(DIRECTORY_AT + 8 * u64::from(victims_qp as u16));
        let incoming = Ring::new(incoming, u64::from_ne_bytes(entry) & !0xff);
        let outgoing = Ring::new(outgoing, RING_AT);
        let is_open = input.near(u64::from(victims_qp) << 40 | 1 << 16 | 1);
        outgoing.file.write(outgoing.start, &is_open.to_ne_bytes());
        let stranger =
            Self { outgoing, incoming, table, victims_table, button, last_read: None, sockets };
        stranger.grant(input);
        stranger.ring();
        if input.one_in(2) {
            // Touching a mapping of a file that has shrunk would raise SIGBUS.
            victim.progress(input);
            [&stranger.outgoing.file, &stranger.table].into_iter().for_each(Pages::shrink);
        }
        stranger
    }

    fn ring(&self) {
        let word = u64::from_ne_bytes(self.incoming.file.read(8)) | 1 << self.button;
        self.incoming.file.write(0, [1, word].map(u64::to_ne_bytes).as_flattened());
    }

    /// Fills the entry of its key table that the victim uses.
    fn grant(&self, input: &mut Input<'_>) {
        let place = input.pick(&[u64::MAX, u64::MAX, 0, HEAP_LEN - 256, 4]);
        let entry = [KEY.into(), 7, ADDRESS, 1 << 20, place].map(|word| input.near(word));
        self.table.write(0, entry.map(u64::to_ne_bytes).as_flattened());
    }

    fn publish(&mut self, input: &mut Input<'_>, victim: &Victim<Shm>) {
        if let Some((at, len)) = self.last_read.take().filter(|&(_, len)| len >= 8) {
            let ends = [at, at + len as u64 - 8].map(|at| self.outgoing.file.read(at));
            assert!(!ends.contains(&[Guards::SECRET; 8]), "the victim read out of bounds");
        }
        let (kind, len) = match input.pick(&[MESSAGE, MESSAGE, WRITE, READ, ATOMIC, DESCRIPTOR]) {
            MESSAGE => (MESSAGE, input.pick(&[9, 1, 56, 57, 256, 256, 256, 257])),
            ATOMIC => (ATOMIC, 24),
            DESCRIPTOR => (DESCRIPTOR, input.pick(&[9, 256, 257])),
            kind => (kind, input.pick(&[8, 0, 1, 100, REGION_LEN])),
        };
        let (address, key) = victim.aim(input, if kind == ATOMIC { 8 } else { len });
        let head = [0, key].map(u32::to_ne_bytes);
        let head = [head.as_flattened(), &address.to_ne_bytes()].concat();
        let mut body = match kind {
            MESSAGE => vec![input.byte(); len],
            DESCRIPTOR => {
                // It offers the start of its file as a bulk buffer.
                let ring = &self.outgoing;
                let offer = [input.near(1), input.near(0)].map(u64::to_ne_bytes);
                ring.file.write(ring.start + OFFER_AT, offer.as_flattened());
                let position = input.pick(&[0, (1 << 20) - 256, u64::MAX - 8]);
                [input.near(position), input.near(len as u64)].map(u64::to_ne_bytes).concat()
            }
            ATOMIC => {
                let operation = [1 + input.below(6) as u32, input.pick(&[8, 4])];
                [&head, &[1; 16][..], operation.map(u32::to_ne_bytes).as_flattened()].concat()
            }
            _ => [head, vec![0x33; len]].concat(),
        };
        if input.one_in(16) {
            input.damage(&mut body);
        }
        let tag = input.near(u64::from(kind << 28) | body.len() as u64) as u32;
        for _ in 0..input.pick(&[1, 1, 1, 1, 2, 20]) {
            let ring = &mut self.outgoing;
            let (at, stamp) = (ring.line(ring.position), [ring.position as u32, tag]);
            ring.file.write(at, &[stamp.map(u32::to_ne_bytes).as_flattened(), &body].concat());
            ring.pass(body.len());
            self.last_read = (kind == READ).then_some((at + 8 + REQUEST_HEAD as u64, len));
        }
        if !input.one_in(16) {
            self.ring();
        }
    }

    /// Takes some of the victim's records, and answers the requests among them.
    fn consume(&mut self, input: &mut Input<'_>) {
        let ring = &mut self.incoming;
        for _ in 0..input.pick(&[1, 2, 8]) {
            let at = ring.line(ring.position);
            let [stamp, tag] = [at, at + 4].map(|at| u32::from_ne_bytes(ring.file.read(at)));
            if stamp != ring.position as u32 {
                break;
            }
            if tag >> 28 != MESSAGE {
                input.reach("asked");
                ring.file.write(at + 8, &(input.near(1) as u32).to_ne_bytes());
            }
            ring.pass(MAX_BODY.min(tag as usize & 0xfff_ffff));
        }
        ring.file.write(ring.start + CONSUMED_AT, &input.near(ring.position).to_ne_bytes());
    }

    fn scribble(&mut self, input: &mut Input<'_>) {
        let ring = if input.one_in(2) { &self.incoming } else { &self.outgoing };
        let (at, near) = (input.below(256) as u64, ring.position + LINES - input.below(4) as u64);
        match input.below(8) {
            0 => ring.file.write(ring.start + at % 16, input.bytes(8)),
            1 => ring.file.write(ring.start + 1, &[input.below(7) as u8]),
            2 => ring.file.write(ring.start + at, input.bytes(16)),
            3 => ring.file.write(ring.line(near) + at, input.bytes(16)),
            4 => self.incoming.file.write(at, input.bytes(16)),
            5 => drop(self.sockets.pop()),
            6 => {
                // A wake-up, a receipt, a query or its answer, of the right length or not.
                let message = [input.below(6) as u8, input.byte(), input.byte(), input.byte()];
                let message = &message[..input.pick(&[1, 4, 2])];
                self.sockets.iter().for_each(|socket| files::say(socket, message));
            }
            _ => assert!(!self.victims_table.try_write(at, &[1]), "the keys can be forged"),
        }
    }
}

/// Mostly a proper file of `len` bytes.
fn file(input: &mut Input<'_>, len: u64) -> Pages {
    let fixed = SealFlags::SHRINK | SealFlags::GROW;
    match input.byte() {
        ..252 => Pages::new(len, fixed),
        252 | 253 => Pages::new(input.pick(&[0, 8, 4096, 81_920, len - 1]), fixed),
        254 => Pages::new(len, SealFlags::GROW),
        255 => Pages::new(len, fixed | SealFlags::WRITE),
    }
}
