//! The frames of a stream, as `docs/formats.md` gives them.
//!
//! ```text
//! opener                              listener
//!   | OPEN (port) -----------------------> |
//!   | <---------- ACCEPT, or RESET (reason) |
//!   | DATA ... <-------------------> DATA  |    within the receiver's window
//!   | WINDOW (bytes) <-----------> WINDOW  |    for what the program has read
//!   | FIN <-------------------------> FIN  |    the writer has finished
//!   | STOP <-----------------------> STOP  |    the reader has gone before FIN
//! ```

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Port;

/// The first byte of every frame. Alone, it tells the peer which version this side speaks.
pub const VERSION: u8 = 1;
pub const HEADER_LEN: usize = size_of::<Header>();

/// A stream's name, from the point of view of one side. No name is used twice with one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId {
    pub opener: Opener,
    /// Each side numbers the streams that it opens, from 1.
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Opener {
    ThisSide,
    Peer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Open(Port),
    Accept,
    /// With the length of its payload.
    Data(u32),
    /// With the further bytes that the peer may send.
    Window(u32),
    Fin,
    Stop,
    Reset(Reason),
}

/// Why a stream has been reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoListener = 0,
    Busy = 1,
    /// It was given up before a program had both its ends.
    Abandoned = 2,
    Violation = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub stream: StreamId,
    pub kind: Kind,
}

/// What a peer has sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    Frame(Frame, &'a [u8]),
    /// A frame of another version.
    Foreign,
    /// The peer has not understood a frame. It speaks this version, or has no streams.
    Notice(Option<u8>),
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    version: u8,
    kind: u8,
    /// Zero.
    reserved: U16,
    value: U32,
    /// The stream's number, above a bit that is set if the frame's receiver opened it.
    stream: U64,
}

impl Frame {
    pub fn header(self) -> [u8; HEADER_LEN] {
        let (kind, value) = match self.kind {
            Kind::Open(port) => (1, port.0.into()),
            Kind::Accept => (2, 0),
            Kind::Data(len) => (3, len),
            Kind::Window(bytes) => (4, bytes),
            Kind::Fin => (5, 0),
            Kind::Stop => (6, 0),
            Kind::Reset(reason) => (7, reason as u32),
        };
        let stream = self.stream.number << 1 | u64::from(self.stream.opener == Opener::Peer);
        zerocopy::transmute!(Header {
            version: VERSION,
            kind,
            reserved: U16::ZERO,
            value: value.into(),
            stream: stream.into(),
        })
    }
}

/// Gives `None` for bytes that are no frame. The header is copied once, and then checked.
pub fn parse(bytes: &[u8]) -> Option<Parsed<'_>> {
    match *bytes {
        [] => return Some(Parsed::Notice(None)),
        [version] => return Some(Parsed::Notice(Some(version))),
        [version, ..] if version != VERSION => return Some(Parsed::Foreign),
        _ => {}
    }
    let (header, payload) = Header::read_from_prefix(bytes).ok()?;
    let reasons = [Reason::NoListener, Reason::Busy, Reason::Abandoned, Reason::Violation];
    let kind = match (header.kind, header.value.get()) {
        (1, port) => Kind::Open(Port(port.try_into().ok()?)),
        (2, 0) => Kind::Accept,
        (3, len @ 1..) => Kind::Data(len),
        (4, bytes @ 1..) => Kind::Window(bytes),
        (5, 0) => Kind::Fin,
        (6, 0) => Kind::Stop,
        (7, reason) => Kind::Reset(*reasons.get(reason as usize)?),
        _ => return None,
    };
    let opener = if header.stream.get() & 1 == 1 { Opener::ThisSide } else { Opener::Peer };
    let stream = StreamId { opener, number: header.stream.get() >> 1 };
    let len = if let Kind::Data(len) = kind { len as usize } else { 0 };
    let is_valid = header.reserved == 0 && stream.number > 0 && payload.len() == len;
    is_valid.then_some(Parsed::Frame(Frame { stream, kind }, payload))
}
