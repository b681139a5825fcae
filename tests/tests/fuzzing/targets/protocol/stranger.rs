//! A peer that knows the worker's wire format, and remembers enough to answer plausibly.

use rclink::device::{Opcode, RemoteAddress};

use super::socket::Socket;
use crate::targets::Input;
use crate::targets::bare::{Bare, place};
use crate::targets::bench::Guards;

const EAGER_ONLY: u8 = 2;
const EAGER_FIRST: u8 = 3;
pub const EAGER_MIDDLE: u8 = 4;
const RTS: u8 = 9;
const ATS: u8 = 10;
const RTR: u8 = 11;
pub const DATA: u8 = 12;
const ATP: u8 = 16;
pub const PUT: u8 = 17;
const GET: u8 = 18;
pub const GET_REPLY: u8 = 19;
const ATOMIC: u8 = 20;
const ATOMIC_REPLY: u8 = 21;
const FLUSH_REPLY: u8 = 22;
const CREDIT: u8 = 24;
const CANCEL: u8 = 25;
const DISCONNECT: u8 = 26;
const STOP: u8 = 27;
const ABORT: u8 = 28;
const FLUSH: u8 = 30;
const PURE_GRANT: u8 = 0xe0;

/// On both sides of each limit: inline, short, a cell, a segment, eager, and a split.
pub const LENGTHS: [usize; 13] = [8, 0, 1, 16, 17, 129, 200, 242, 243, 600, 1024, 1025, 3000];
/// The most payload behind any header.
const PIECE: u64 = 200;

/// An id, and the header and payload that follow it.
type Message = (u8, Vec<u8>);

/// A request of the worker's that waits for the stranger, or an eager message that the stranger has
/// yet to finish.
#[derive(Clone, Copy, Default)]
struct Transfer {
    /// The id of the message that began it.
    cause: u8,
    id: u64,
    len: u64,
    offset: u64,
    attempt: u16,
    buffer: Option<RemoteAddress>,
    /// The stranger has sent an RTR for it, and no STOP since.
    is_matched: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Credits {
    pub messages: u64,
    pub cells: u64,
}

impl Credits {
    fn for_eager(len: u64) -> Self {
        Self { messages: 1, cells: len.saturating_sub(16).div_ceil(128) }
    }

    fn add(&mut self, more: Self) {
        self.messages += more.messages;
        self.cells += more.cells;
    }
}

/// What carries its messages.
#[allow(clippy::large_enum_variant)]
pub enum Line {
    Loopback(Bare),
    Socket(Socket),
}

impl Line {
    /// Its memory for peers. A socket has none, but a stranger on one may still claim some.
    pub fn window(&self) -> RemoteAddress {
        match self {
            Self::Loopback(device) => device.window,
            Self::Socket(_) => place(0x7000, 7),
        }
    }

    fn poll(&mut self, input: &mut Input<'_>) -> Option<Vec<u8>> {
        match self {
            Self::Loopback(device) => device.poll(),
            Self::Socket(socket) => socket.poll(input),
        }
    }

    /// The polls that the worker needs, beyond one, to read what has been sent since the last call.
    pub fn take_backlog(&mut self) -> usize {
        match self {
            Self::Loopback(_) => 0,
            Self::Socket(socket) => std::mem::take(&mut socket.writes).saturating_sub(1),
        }
    }
}

pub struct Stranger {
    pub line: Line,
    /// How many RTS and RTR messages the worker has sent it.
    pub rendezvous: usize,
    /// The packed key to a region of the worker's.
    region: [u8; 30],
    awaited: Vec<Transfer>,
    /// The transfers that came with an rkey, whether or not they have ended.
    exposed: Vec<Transfer>,
    unfinished: Option<Transfer>,
    /// The sender's ids in its own EAGER_FIRST and RTS messages.
    sends: Vec<u64>,
    /// What it may spend, and what the worker has spent.
    credits: Credits,
    owed: Credits,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn payload(len: u64) -> Vec<u8> {
    vec![0x33; len.min(300) as usize]
}

/// The little-endian field of `len` bytes at offset `at`.
pub fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes[at..at + len].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Stranger {
    pub fn new(line: Line, region: [u8; 30], credits: Credits) -> Self {
        Self {
            line,
            rendezvous: 0,
            region,
            awaited: Vec::new(),
            exposed: Vec::new(),
            unfinished: None,
            sends: Vec::new(),
            credits,
            owed: Credits::default(),
        }
    }

    pub fn listen(&mut self, input: &mut Input<'_>) {
        while let Some(message) = self.line.poll(input) {
            let Some((&header, body)) = message.split_first() else { continue };
            assert!(!body.ends_with(&[Guards::SECRET; 12]), "the worker read out of bounds");
            if header & PURE_GRANT != PURE_GRANT {
                self.on_message(header & !PURE_GRANT, body);
                input.milestones.extend(milestone(header & !PURE_GRANT, body));
            }
        }
    }

    fn on_message(&mut self, cause: u8, body: &[u8]) {
        let word = |at| field(body, at, 8);
        let buffer =
            |at: usize| (body[at] != 0).then(|| place(word(at + 5), field(body, at + 1, 4) as u32));
        let blank = Transfer { cause, ..Transfer::default() };
        let transfer = match cause {
            EAGER_ONLY => return self.owed.add(Credits::for_eager(body.len() as u64 - 13)),
            EAGER_FIRST => return self.owed.add(Credits::for_eager(word(13))),
            CREDIT => {
                let returned = Credits { messages: field(body, 0, 4), cells: field(body, 4, 4) };
                return self.credits.add(returned);
            }
            RTS => {
                self.owed.messages += 1;
                Transfer { id: word(21), len: word(13), buffer: buffer(30), ..blank }
            }
            RTR => {
                let attempt = field(body, 16, 2) as u16;
                Transfer { id: word(8), attempt, len: word(18), buffer: buffer(27), ..blank }
            }
            ATOMIC => Transfer { id: word(0), ..blank },
            GET => Transfer { id: word(0), offset: word(22), len: word(30), ..blank },
            FLUSH => blank,
            _ => return,
        };
        self.rendezvous += usize::from(cause == RTS || cause == RTR);
        self.awaited.push(transfer);
        self.exposed.extend(transfer.buffer.and(Some(transfer)));
    }

    pub fn speak(&mut self, input: &mut Input<'_>) {
        let (id, body) = match (input.below(16), self.unfinished) {
            (0..6, Some(_)) => self.eager_middle(input),
            (0..4, _) => self.new_message(input),
            (4..12, _) if !self.awaited.is_empty() => self.reply(input),
            (4..8, _) => self.new_message(input),
            (12, _) => self.cancel(input),
            (13, _) if input.one_in(3) => self.atomic(input),
            (13, _) => self.access(input),
            (14, _) if input.one_in(8) => (input.pick(&[DISCONNECT, ABORT]), Vec::new()),
            (14, _) => (PURE_GRANT, Vec::new()),
            _ => self.credit(input),
        };
        let flow_control = input.pick(&[0, 0, 0, 0x20, 0x40, 0x60, 0x80, 0xa0, 0xc0]);
        // A long message has no such bits, and a socket needs no flow control.
        let is_plain = matches!(self.line, Line::Socket(_)) && !input.one_in(8);
        let flow_control = if is_plain { 0 } else { flow_control };
        let mut message = [&[id | flow_control][..], &body].concat();
        if input.one_in(32) {
            input.damage(&mut message);
        }
        match &mut self.line {
            Line::Loopback(device) => device.post(Opcode::Send, &message),
            Line::Socket(socket) => socket.send(input, &message),
        }
    }

    /// Writes or reads with an rkey that it was once given, however long ago. On a socket, where it
    /// cannot, it meddles with the frames.
    pub fn trespass(&mut self, input: &mut Input<'_>) {
        let device = match &mut self.line {
            Line::Loopback(device) => device,
            Line::Socket(socket) => return socket.meddle(input),
        };
        let Some(Transfer { buffer: Some(buffer), len, cause, .. }) = input.recent(&self.exposed)
        else {
            return;
        };
        let bytes = payload(input.near(len));
        let offset = input.near(len.saturating_sub(300));
        let target = place(buffer.address.wrapping_add(offset), buffer.key.get());
        let writes = (cause == RTR) != input.one_in(8);
        device.post(if writes { Opcode::Write(target) } else { Opcode::Read(target) }, &bytes);
    }

    fn remote_buffer(&self, input: &mut Input<'_>) -> Vec<u8> {
        if input.below(2) == 0 {
            return vec![0; 13];
        }
        let RemoteAddress { address, key, .. } = self.line.window();
        let key = (input.near(key.get().into()) as u32).to_le_bytes();
        [&[1][..], &key, &words(&[input.near(address)])].concat()
    }

    /// Begins a message. It seldom does so without the credits, and seldom repeats an id.
    fn new_message(&mut self, input: &mut Input<'_>) -> Message {
        let (is_eager, len) = (input.below(2) == 0, input.pick(&LENGTHS) as u64);
        let cost = Credits::for_eager(if is_eager { len } else { 0 });
        let is_affordable = self.credits.messages > 0 && self.credits.cells >= cost.cells;
        if !is_affordable && !input.one_in(8) {
            return self.credit(input);
        }
        self.credits.messages = self.credits.messages.saturating_sub(1);
        self.credits.cells = self.credits.cells.saturating_sub(cost.cells);

        let flags = input.pick(&[0, 0, 0, 0, 1, 1, 2, 3]);
        let tag = [words(&[input.below(3) as u64]), vec![7, 0, 0, 0, flags]].concat();
        if is_eager && len <= 242 && !input.one_in(4) {
            return (EAGER_ONLY, [tag, payload(len)].concat());
        }
        let sender = if input.one_in(8) { input.below(3) } else { self.sends.len() + 1 } as u64;
        self.sends.push(sender);
        let header = [tag, words(&[input.near(len), sender])].concat();
        if !is_eager {
            let offers_put = vec![input.below(2) as u8];
            return (RTS, [header, offers_put, self.remote_buffer(input)].concat());
        }
        let rest = Transfer { id: sender, len, offset: PIECE, ..Transfer::default() };
        self.unfinished = (len > PIECE).then_some(rest);
        (EAGER_FIRST, [header, payload(len.min(PIECE))].concat())
    }

    fn eager_middle(&mut self, input: &mut Input<'_>) -> Message {
        let mut message = self.unfinished.unwrap_or_default();
        let fragment = message.next_fragment(input);
        self.unfinished = (message.offset < message.len).then_some(message);
        (EAGER_MIDDLE, fragment)
    }

    fn cancel(&mut self, input: &mut Input<'_>) -> Message {
        let sender = input.recent(&self.sends).unwrap_or(0);
        if !input.one_in(4) {
            self.unfinished.take_if(|message| message.id == sender);
        }
        let reason = input.below(3) as u64;
        (CANCEL, [words(&[input.near(sender)]), vec![input.near(reason) as u8]].concat())
    }

    fn credit(&mut self, input: &mut Input<'_>) -> Message {
        let is_out_of_cells = input.one_in(4);
        let cells = if is_out_of_cells { 0 } else { std::mem::take(&mut self.owed.cells) };
        let amounts = [std::mem::take(&mut self.owed.messages), cells];
        let mut body = amounts.map(|amount| (input.near(amount) as u32).to_le_bytes()).concat();
        body.push(is_out_of_cells.into());
        (CREDIT, body)
    }

    /// Mostly what some request waits for; otherwise another reply, or one to a neighbour of it.
    fn reply(&mut self, input: &mut Input<'_>) -> Message {
        let index = input.recent(&Vec::from_iter(0..self.awaited.len())).unwrap();
        let mut transfer = self.awaited[index];
        let kind = match transfer.cause {
            _ if input.one_in(16) => {
                input.pick(&[ATS, RTR, STOP, DATA, ATP, ATOMIC_REPLY, GET_REPLY])
            }
            RTS if transfer.is_matched => input.pick(&[STOP, ATS]),
            RTS => input.pick(&[RTR, RTR, ATS]),
            RTR if transfer.buffer.is_some() => input.pick(&[ATP, ATP, DATA]),
            RTR => DATA,
            GET => GET_REPLY,
            FLUSH => FLUSH_REPLY,
            _ => ATOMIC_REPLY,
        };
        let id = words(&[input.near(transfer.id)]);
        let attempt = (input.near(transfer.attempt.into()) as u16).to_le_bytes().to_vec();
        let (body, is_last) = match kind {
            DATA => {
                let body = [id, attempt, transfer.next_fragment(input)].concat();
                (body, transfer.offset >= transfer.len)
            }
            RTR => {
                transfer.is_matched = true;
                let len = input.pick(&[transfer.len, transfer.len, transfer.len / 2, 0]);
                let len = words(&[input.near(len)]);
                let ats_follows = vec![(!input.one_in(3)).into()];
                let buffer = self.remote_buffer(input);
                ([id, words(&[5]), attempt, len, ats_follows, buffer].concat(), false)
            }
            STOP => {
                transfer.is_matched = false;
                transfer.attempt += 1;
                (id, false)
            }
            GET_REPLY => {
                let (is_refusal, end) = (input.one_in(8), words(&[input.near(transfer.len)]));
                let fragment = transfer.next_fragment(input);
                let (offset, payload) = fragment.split_at(8);
                let payload = if is_refusal { &[] } else { payload };
                let body = [&id, offset, &end, &[is_refusal.into()], payload].concat();
                (body, is_refusal || transfer.offset >= transfer.len)
            }
            FLUSH_REPLY => (vec![input.one_in(4).into()], true),
            ATP => (id, true),
            ATS => ([id, vec![input.one_in(4).into()]].concat(), true),
            _ => ([id, vec![input.one_in(4).into()], words(&[9])].concat(), true),
        };
        self.awaited[index] = transfer;
        if is_last && !input.one_in(8) {
            self.awaited.remove(index);
        }
        (kind, body)
    }

    /// A PUT, a GET or a FLUSH, for the worker's region or just beside it.
    fn access(&self, input: &mut Input<'_>) -> Message {
        let [address, len] = [14, 22].map(|at| field(&self.region, at, 8));
        let offset = input.pick(&[0, 0, 5, len - 8, len - 1, len]);
        let address = words(&[input.near(address + offset)]);
        let target = [&address, &self.region[6..10], &self.region[4..6]].concat();
        let wanted = input.pick(&[len - offset, len - offset, 8, len]);
        match input.below(3) {
            0 => (PUT, [target, payload(input.near(wanted).min(PIECE))].concat()),
            1 => (GET, [words(&[1]), target, words(&[input.near(0), input.near(wanted)])].concat()),
            _ => (FLUSH, Vec::new()),
        }
    }

    fn atomic(&self, input: &mut Input<'_>) -> Message {
        let [address, len] = [14, 22].map(|at| field(&self.region, at, 8));
        let address = address + input.pick(&[0, 4, len - 8, len - 4, len]);
        let operands = words(&[1, input.near(address), 3, 0]);
        let operation = [input.pick(&[8, 4]), input.below(6) as u8];
        (ATOMIC, [&operands, &self.region[6..10], &self.region[4..6], &operation].concat())
    }
}

/// The state of the worker that one of its messages shows.
fn milestone(id: u8, body: &[u8]) -> Option<&'static str> {
    Some(match id {
        RTR if field(body, 16, 2) > 0 => "RTR again",
        RTR if body[27] != 0 && body[26] != 0 => "RTR for a split",
        RTR if body[27] != 0 => "RTR for a put",
        RTR if body[26] != 0 => "RTR with an ATS to follow",
        RTR => "RTR with no ATS to follow",
        DATA if field(body, 8, 2) > 0 => "DATA again",
        ATP => "ATP",
        ATS => ["ATS", "ATS that refuses"][usize::from(body[8])],
        STOP => "STOP",
        CANCEL => {
            ["CANCEL, stopped", "CANCEL, requested", "CANCEL, finished"][usize::from(body[8])]
        }
        CREDIT => ["CREDIT", "CREDIT, out of cells"][usize::from(body[8] & 1)],
        PUT => "PUT",
        GET => "GET",
        FLUSH => "FLUSH",
        GET_REPLY => ["GET_REPLY", "GET_REPLY that refuses"][usize::from(body[24])],
        FLUSH_REPLY => ["FLUSH_REPLY", "FLUSH_REPLY that refuses"][usize::from(body[0])],
        ATOMIC_REPLY if body[8] == 0 => "atomic answered",
        _ => return None,
    })
}

impl Transfer {
    /// The offset and the payload of its next fragment.
    fn next_fragment(&mut self, input: &mut Input<'_>) -> Vec<u8> {
        let bytes = payload(input.near(self.len.saturating_sub(self.offset).min(PIECE)));
        let offset = words(&[input.near(self.offset)]);
        self.offset += bytes.len() as u64;
        [offset, bytes].concat()
    }
}
