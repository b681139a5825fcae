//! The transport headers of the reliable-connection service.

use rclink::Atomic;
use rclink::device::{DeviceKey, QpNumber, RdmaAddress, RemoteAddress, RnrTimer};

use super::{Seq, put, take};

const SEND_FIRST: u8 = 0x00;
const SEND_MIDDLE: u8 = 0x01;
const SEND_LAST: u8 = 0x02;
const SEND_ONLY: u8 = 0x04;
const WRITE_FIRST: u8 = 0x06;
const WRITE_MIDDLE: u8 = 0x07;
const WRITE_LAST: u8 = 0x08;
const WRITE_ONLY: u8 = 0x0a;
const READ: u8 = 0x0c;
const READ_REPLY_FIRST: u8 = 0x0d;
const READ_REPLY_MIDDLE: u8 = 0x0e;
const READ_REPLY_LAST: u8 = 0x0f;
const READ_REPLY_ONLY: u8 = 0x10;
const ACKNOWLEDGE: u8 = 0x11;
const ATOMIC_REPLY: u8 = 0x12;
const COMPARE_SWAP: u8 = 0x13;
const FETCH_ADD: u8 = 0x14;
/// The opcodes from here up belong to other services.
const NOT_RC: u8 = 0x20;
/// RoCE v2's congestion notification packet.
pub(super) const CNP: u8 = 0x81;
/// The reserved bytes that are all of a CNP after its base transport header.
const CNP_RESERVED: usize = 16;

const SOLICITED: u8 = 0x80;
/// The state of a QP that has no other path to migrate to.
const MIGRATED: u8 = 0x40;
const PADDING_SHIFT: u8 = 4;
const VERSION_MASK: u8 = 0x0f;
const FULL_MEMBER: u16 = 0x8000;
/// The backward congestion notification, beside the QP's number.
const BECN: u32 = 1 << 30;
const WANTS_ACK: u32 = 1 << 31;
const NO_QP: QpNumber = QpNumber::new(0);

/// Where a packet lies in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub is_first: bool,
    pub is_last: bool,
}

impl Part {
    fn of(opcode: u8, [first, _, last, only]: [u8; 4]) -> Self {
        Self {
            is_first: opcode == first || opcode == only,
            is_last: opcode == last || opcode == only,
        }
    }

    const fn opcode(self, [first, middle, last, only]: [u8; 4]) -> u8 {
        match (self.is_first, self.is_last) {
            (true, false) => first,
            (false, false) => middle,
            (false, true) => last,
            (true, true) => only,
        }
    }
}

const SENDS: [u8; 4] = [SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY];
const WRITES: [u8; 4] = [WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY];
const READ_REPLIES: [u8; 4] =
    [READ_REPLY_FIRST, READ_REPLY_MIDDLE, READ_REPLY_LAST, READ_REPLY_ONLY];

/// A range of the responder's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub address: u64,
    pub key: DeviceKey,
    pub len: u32,
}

impl Target {
    pub const fn new(start: RemoteAddress, len: u32) -> Self {
        Self { address: start.address, key: start.key, len }
    }

    /// What is left after the first `len` bytes.
    pub const fn skip(self, len: u32) -> Self {
        let address = self.address.wrapping_add(len as u64);
        Self { address, key: self.key, len: self.len.saturating_sub(len) }
    }
}

/// Why a responder has given a connection up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    InvalidRequest = 1,
    Access,
    Operation,
    /// The QP has ended. The standard reserves this code, so no NIC's QP is sent it.
    Gone = 0x1f,
}

/// An ACK, which names the last packet taken, or a NAK, which names the first that was not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Ack,
    NotReady(RnrTimer),
    OutOfSequence,
    Refused(Refusal),
}

impl Answer {
    /// With a shared receive queue, an ACK carries no credits.
    const ACK: u8 = 0x1f;
    const NOT_READY: u8 = 0x20;
    const NAK: u8 = 0x60;

    const fn syndrome(self) -> u8 {
        match self {
            Self::Ack => Self::ACK,
            Self::NotReady(delay) => Self::NOT_READY | delay.code(),
            Self::OutOfSequence => Self::NAK,
            Self::Refused(refusal) => Self::NAK | refusal as u8,
        }
    }

    const fn from_syndrome(syndrome: u8) -> Option<Self> {
        Some(match (syndrome & 0xe0, syndrome & 0x1f) {
            (0, _) => Self::Ack,
            (Self::NOT_READY, code) => Self::NotReady(RnrTimer::from_code(code)),
            (Self::NAK, 0) => Self::OutOfSequence,
            (Self::NAK, 1) => Self::Refused(Refusal::InvalidRequest),
            (Self::NAK, 2) => Self::Refused(Refusal::Access),
            (Self::NAK, 0x1f) => Self::Refused(Refusal::Gone),
            (Self::NAK, _) => Self::Refused(Refusal::Operation),
            _ => return None,
        })
    }
}

/// A packet's opcode, with the headers that go with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Send(Part),
    /// Only the first packet carries the target.
    Write(Part, Target),
    Read(Target),
    /// An add or a compare-swap.
    Atomic(RemoteAddress, Atomic<u64>),
    /// A request with immediate data or an invalidation, or of some later standard.
    Unsupported(u8),
    ReadReply(Part),
    AtomicReply(u64),
    Answer(Answer),
    /// A packet of this QP has met congestion. It has no sequence number.
    Cnp,
}

impl Kind {
    pub const fn is_request(&self) -> bool {
        !matches!(self, Self::ReadReply(_) | Self::AtomicReply(_) | Self::Answer(_) | Self::Cnp)
    }
}

/// All of a packet but its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub to: QpNumber,
    pub seq: Seq,
    pub wants_ack: bool,
    pub is_solicited: bool,
    /// In a response, the number of requests that the responder has finished.
    pub finished: Seq,
    pub kind: Kind,
}

impl Header {
    pub const fn new(to: QpNumber, seq: Seq, kind: Kind) -> Self {
        Self { to, seq, wants_ack: false, is_solicited: false, finished: Seq::new(0), kind }
    }

    /// The reply to a request for a QP that no longer exists. A request does not name its sender's
    /// QP, so this goes to QP 0, which RoCE lacks, and names the missing one in place of a count.
    pub const fn no_such_qp(request: &Self) -> Self {
        let kind = Kind::Answer(Answer::Refused(Refusal::Gone));
        Self { finished: Seq::new(request.to.get()), ..Self::new(NO_QP, request.seq, kind) }
    }

    /// The QP that is missing, if this is such a reply.
    pub fn missing_qp(&self) -> Option<QpNumber> {
        let is_such =
            self.to == NO_QP && matches!(self.kind, Kind::Answer(Answer::Refused(Refusal::Gone)));
        is_such.then_some(QpNumber::new(self.finished.get()))
    }

    /// Splits a packet of the RC service, in the default partition, into header and payload.
    #[inline]
    pub fn parse(mut packet: &[u8]) -> Option<(Self, &[u8])> {
        let bytes = &mut packet;
        let word = |bytes: &mut &[u8]| take(bytes).map(u32::from_be_bytes);
        let long = |bytes: &mut &[u8]| take(bytes).map(u64::from_be_bytes);
        let place = |bytes: &mut &[u8]| {
            Some(RemoteAddress::new(long(bytes)?, DeviceKey::new(word(bytes)?)))
        };
        let target = |bytes: &mut &[u8]| Some(Target::new(place(bytes)?, word(bytes)?));

        let ([opcode, flags], pkey) = (take(bytes)?, u16::from_be_bytes(take(bytes)?));
        let (to, seq) = (QpNumber::new(word(bytes)?), word(bytes)?);
        if flags & VERSION_MASK != 0 || pkey | FULL_MEMBER != RdmaAddress::DEFAULT_PKEY {
            return None;
        }
        let has_status = matches!(opcode, READ_REPLY_FIRST | READ_REPLY_LAST..=ATOMIC_REPLY);
        let status = if has_status { word(bytes)? } else { 0 };
        let kind = match opcode {
            SEND_FIRST..=SEND_LAST | SEND_ONLY => Kind::Send(Part::of(opcode, SENDS)),
            WRITE_FIRST | WRITE_ONLY => Kind::Write(Part::of(opcode, WRITES), target(bytes)?),
            WRITE_MIDDLE | WRITE_LAST => Kind::Write(Part::of(opcode, WRITES), Target::default()),
            READ => Kind::Read(target(bytes)?),
            READ_REPLY_FIRST..=READ_REPLY_ONLY => Kind::ReadReply(Part::of(opcode, READ_REPLIES)),
            ACKNOWLEDGE => Kind::Answer(Answer::from_syndrome((status >> 24) as u8)?),
            ATOMIC_REPLY => Kind::AtomicReply(long(bytes)?),
            COMPARE_SWAP | FETCH_ADD => {
                let (word, new, expected) = (place(bytes)?, long(bytes)?, long(bytes)?);
                let swap = Atomic::CompareSwap { expected, new };
                Kind::Atomic(word, if opcode == FETCH_ADD { Atomic::Add(new) } else { swap })
            }
            CNP => take::<CNP_RESERVED>(bytes).map(|_| Kind::Cnp)?,
            NOT_RC.. => return None,
            _ => Kind::Unsupported(opcode),
        };
        let header = Self {
            wants_ack: seq & WANTS_ACK != 0,
            is_solicited: flags & SOLICITED != 0,
            finished: Seq::new(status),
            ..Self::new(to, Seq::new(seq), kind)
        };
        let padding = usize::from(flags >> PADDING_SHIFT & 3);
        Some((header, packet.get(..packet.len().checked_sub(padding)?)?))
    }

    /// The bytes of a packet with this header and `payload_len` more.
    #[inline]
    pub const fn packet_len(&self, payload_len: usize) -> usize {
        let extension = match self.kind {
            Kind::Write(Part { is_first: true, .. }, _) | Kind::Read(_) => 16,
            Kind::Atomic(..) => 28,
            Kind::ReadReply(Part { is_first: false, is_last: false }) => 0,
            Kind::ReadReply(_) | Kind::Answer(_) => 4,
            Kind::AtomicReply(_) => 12,
            Kind::Cnp => CNP_RESERVED,
            Kind::Send(_) | Kind::Write(..) | Kind::Unsupported(_) => 0,
        };
        12 + extension + ((payload_len + 3) & !3)
    }

    const fn opcode(&self) -> u8 {
        match self.kind {
            Kind::Send(part) => part.opcode(SENDS),
            Kind::Write(part, _) => part.opcode(WRITES),
            Kind::Read(_) => READ,
            Kind::Atomic(_, Atomic::Add(_)) => FETCH_ADD,
            Kind::Atomic(..) => COMPARE_SWAP,
            Kind::Unsupported(opcode) => opcode,
            Kind::ReadReply(part) => part.opcode(READ_REPLIES),
            Kind::AtomicReply(_) => ATOMIC_REPLY,
            Kind::Answer(_) => ACKNOWLEDGE,
            Kind::Cnp => CNP,
        }
    }

    /// Writes the header and the padding of a packet, and returns the room for its payload.
    #[inline]
    pub fn write<'a>(&self, mut packet: &'a mut [u8], payload_len: usize) -> &'a mut [u8] {
        let room = &mut packet;
        let padding = (payload_len.wrapping_neg() & 3) as u8;
        let solicited = if self.is_solicited { SOLICITED } else { 0 };
        let (migrated, becn) =
            if matches!(self.kind, Kind::Cnp) { (0, BECN) } else { (MIGRATED, 0) };
        put(room, [self.opcode(), solicited | migrated | padding << PADDING_SHIFT]);
        put(room, RdmaAddress::DEFAULT_PKEY.to_be_bytes());
        put(room, (self.to.get() | becn).to_be_bytes());
        put(room, (self.seq.get() | if self.wants_ack { WANTS_ACK } else { 0 }).to_be_bytes());

        let status = |answer: Answer| {
            (u32::from(answer.syndrome()) << 24 | self.finished.get()).to_be_bytes()
        };
        match self.kind {
            Kind::Write(Part { is_first: true, .. }, target) | Kind::Read(target) => {
                put(room, target.address.to_be_bytes());
                put(room, target.key.get().to_be_bytes());
                put(room, target.len.to_be_bytes());
            }
            Kind::Atomic(word, atomic) => {
                let (operand, expected) = match atomic {
                    Atomic::CompareSwap { expected, new } => (new, expected),
                    Atomic::Add(operand) => (operand, 0),
                    // Never posted. This one changes nothing.
                    _ => (0, 0),
                };
                put(room, word.address.to_be_bytes());
                put(room, word.key.get().to_be_bytes());
                put(room, operand.to_be_bytes());
                put(room, expected.to_be_bytes());
            }
            Kind::ReadReply(part) if part.is_first || part.is_last => {
                put(room, status(Answer::Ack))
            }
            Kind::AtomicReply(old) => {
                put(room, status(Answer::Ack));
                put(room, old.to_be_bytes());
            }
            Kind::Answer(answer) => put(room, status(answer)),
            Kind::Cnp => put(room, [0; CNP_RESERVED]),
            Kind::Send(_) | Kind::Write(..) | Kind::ReadReply(_) | Kind::Unsupported(_) => {}
        }
        if let Some(last_word) = packet.last_chunk_mut() {
            *last_word = [0; 4];
        }
        packet.get_mut(..payload_len).unwrap_or_default()
    }
}
