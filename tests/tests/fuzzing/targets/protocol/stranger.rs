//! A peer that knows the worker's wire format, and remembers enough to answer plausibly.

use rclink::device::{Opcode, RemoteAddress};

use crate::targets::Input;
use crate::targets::bare::{Bare, place};
use crate::targets::bench::Guards;

const ONLY: u8 = 2;
const FIRST: u8 = 3;
const MIDDLE: u8 = 4;
const LAST: u8 = 5;
const SYNC_ONLY: u8 = 6;
const ANNOUNCE: u8 = 9;
const ANSWER: u8 = 10;
const INVITE: u8 = 11;
const DATA: u8 = 12;
const DELIVERED: u8 = 16;
const ATOMIC: u8 = 20;
const ATOMIC_REPLY: u8 = 21;
const CREDIT: u8 = 24;
const WITHDRAW: u8 = 25;
const ACTIVE_ONLY: u8 = 27;
const PURE_GRANT: u8 = 0xe0;

/// On both sides of each limit: inline, short, a cell, a segment, eager, and a split.
pub const LENGTHS: [usize; 12] = [8, 0, 1, 16, 17, 125, 200, 247, 248, 600, 992, 3000];
/// The most payload behind any header.
const PIECE: u64 = 200;

/// A request of the worker's that waits for the stranger, or a message that it has yet to finish.
#[derive(Clone, Copy, Default)]
struct Debt {
    /// The message that incurred it.
    cause: u8,
    id: u64,
    len: u64,
    offset: u64,
    window: Option<RemoteAddress>,
}

pub struct Stranger {
    pub device: Bare,
    /// The packed key to a region of the worker's.
    region: [u8; 30],
    debts: Vec<Debt>,
    /// The message of its own that it has begun.
    unfinished: Option<Debt>,
    unreturned_credits: u64,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn payload(len: u64) -> Vec<u8> {
    vec![0x33; len.min(300) as usize]
}

impl Stranger {
    pub fn new(device: Bare, region: [u8; 30]) -> Self {
        Self { device, region, debts: Vec::new(), unfinished: None, unreturned_credits: 0 }
    }

    pub fn listen(&mut self, input: &mut Input<'_>) {
        while let Some(message) = self.device.poll() {
            let Some((&header, body)) = message.split_first() else { continue };
            assert!(!body.ends_with(&[Guards::SECRET; 12]), "the worker read out of bounds");
            let word = |at: usize| u64::from_le_bytes(*body[at..].first_chunk().unwrap());
            let window =
                |at: usize| (body[at] != 0).then(|| place(word(at + 5), word(at + 1) as u32));
            let cause = header & !PURE_GRANT;
            let (id, len, window) = match cause {
                _ if header & PURE_GRANT == PURE_GRANT => continue,
                SYNC_ONLY => (word(8), 0, None),
                FIRST if body[24] == 1 => (word(16), word(8), None),
                ANNOUNCE => (word(16), word(8), window(26)),
                INVITE => (word(8), word(16), window(24)),
                ATOMIC => (word(0), 0, None),
                _ => (0, u64::MAX, None),
            };
            match cause {
                ONLY | ACTIVE_ONLY | SYNC_ONLY | FIRST | ANNOUNCE => self.unreturned_credits += 1,
                INVITE => input.reach("invited"),
                ATOMIC_REPLY if body[8] == 0 => input.reach("atomic answered"),
                _ => {}
            }
            if len != u64::MAX {
                self.debts.push(Debt { cause, id, len, offset: 0, window });
            }
        }
    }

    pub fn speak(&mut self, input: &mut Input<'_>) {
        let (id, body) = match (input.below(16), self.unfinished) {
            (0..8, Some(message)) => self.continuation(input, message),
            (0..5, _) => self.opening(input),
            (5..12, _) if !self.debts.is_empty() => self.repayment(input),
            (12, _) => (WITHDRAW, words(&[input.below(3) as u64, input.below(3) as u64])),
            (13, _) => self.atomic(input),
            (14, _) => (PURE_GRANT, Vec::new()),
            _ => {
                let messages = input.near(std::mem::take(&mut self.unreturned_credits)) as u32;
                (CREDIT, [messages, input.near(0) as u32].map(u32::to_le_bytes).concat())
            }
        };
        let flow_control = input.pick(&[0, 0, 0, 0x20, 0x40, 0x60, 0x80, 0xa0, 0xc0]);
        let mut message = [&[id | flow_control][..], &body].concat();
        if input.one_in(16) {
            input.damage(&mut message);
        }
        self.device.post(Opcode::Send, &message);
    }

    /// Writes or reads at a window that it was once given, however long ago.
    pub fn trespass(&mut self, input: &mut Input<'_>) {
        let Some(Debt { window: Some(window), len, cause, .. }) = input.recent(&self.debts) else {
            return;
        };
        let bytes = payload(input.near(len));
        let offset = input.near(len.saturating_sub(300));
        let target = place(window.address.wrapping_add(offset), window.key.get());
        let writes = (cause == INVITE) != input.one_in(8);
        self.device.post(if writes { Opcode::Write(target) } else { Opcode::Read(target) }, &bytes);
    }

    fn window(&self, input: &mut Input<'_>) -> Vec<u8> {
        let RemoteAddress { address, key, .. } = self.device.window;
        let key = (input.near(key.get().into()) as u32).to_le_bytes();
        [&[input.below(2) as u8][..], &key, &words(&[input.near(address)])].concat()
    }

    fn opening(&mut self, input: &mut Input<'_>) -> (u8, Vec<u8>) {
        let (tag, sender) = (input.below(3) as u64, input.below(3) as u64);
        let len = input.pick(&LENGTHS) as u64;
        let piece = payload(len.min(PIECE));
        let first = [words(&[tag, input.near(len), sender]), vec![input.below(3) as u8]].concat();
        match input.pick(&[ONLY, ACTIVE_ONLY, SYNC_ONLY, FIRST, FIRST, ANNOUNCE, ANNOUNCE]) {
            SYNC_ONLY => (SYNC_ONLY, [words(&[tag, sender]), piece].concat()),
            FIRST => {
                let rest = Debt { id: sender, len, offset: PIECE, ..Debt::default() };
                self.unfinished = (len > PIECE).then_some(rest);
                (FIRST, [first, piece].concat())
            }
            ANNOUNCE => {
                (ANNOUNCE, [first, vec![input.below(2) as u8], self.window(input)].concat())
            }
            id => (id, [words(&[tag]), piece].concat()),
        }
    }

    fn continuation(&mut self, input: &mut Input<'_>, mut message: Debt) -> (u8, Vec<u8>) {
        let fragment = message.next_fragment(input);
        self.unfinished = (message.offset < message.len).then_some(message);
        (if self.unfinished.is_some() { MIDDLE } else { LAST }, fragment)
    }

    /// Mostly what some request waits for; otherwise another reply, or one to a neighbour of it.
    fn repayment(&mut self, input: &mut Input<'_>) -> (u8, Vec<u8>) {
        let newest_first = Vec::from_iter(0..self.debts.len());
        let index = input.recent(&newest_first).unwrap();
        let debt = self.debts[index];
        let kind = match debt.cause {
            _ if input.one_in(8) => input.pick(&[ANSWER, INVITE, DATA, DELIVERED, ATOMIC_REPLY]),
            ANNOUNCE => input.pick(&[ANSWER, INVITE]),
            INVITE if debt.window.is_some() => input.pick(&[DELIVERED, DELIVERED, DATA]),
            INVITE => DATA,
            ATOMIC => ATOMIC_REPLY,
            _ => ANSWER,
        };
        let id = input.near(debt.id);
        let body = match kind {
            DATA => self.debts[index].next_fragment(input),
            DELIVERED => words(&[id]),
            INVITE => {
                let len = input.pick(&[debt.len, debt.len / 2, 0]);
                [words(&[id, 5, input.near(len)]), self.window(input)].concat()
            }
            _ => [words(&[id]), vec![input.one_in(4).into()], words(&[9])].concat(),
        };
        let Debt { offset, len, .. } = self.debts[index];
        let is_repaid = kind != DATA || offset >= len;
        if is_repaid && !input.one_in(4) {
            self.debts.remove(index);
        }
        (kind, body)
    }

    fn atomic(&self, input: &mut Input<'_>) -> (u8, Vec<u8>) {
        let [address, len] =
            [14, 22].map(|at| u64::from_le_bytes(*self.region[at..].first_chunk().unwrap()));
        let address = address + input.pick(&[0, 4, len - 8, len - 4, len]);
        let operands = words(&[1, input.near(address), 3, 0]);
        let operation = [input.pick(&[8, 4]), input.below(6) as u8];
        (ATOMIC, [&operands, &self.region[6..10], &self.region[4..6], &operation].concat())
    }
}

impl Debt {
    fn next_fragment(&mut self, input: &mut Input<'_>) -> Vec<u8> {
        let bytes = payload(input.near(self.len.saturating_sub(self.offset).min(PIECE)));
        let header = words(&[input.near(self.id), input.near(self.offset)]);
        self.offset += bytes.len() as u64;
        [header, bytes].concat()
    }
}
