//! The frames on a socket.
//!
//! Each starts with a little-endian word, which has its kind in the top four bits and a length in the
//! others. The version is in the device's address.

use rclink::device::{MAX_LONG_HEAD, MAX_LONG_PAYLOAD};

pub const VERSION: u8 = 1;
pub const HEADER_LEN: usize = 4;

const KIND_SHIFT: u32 = 28;
/// A long message's length has that of its head above this bit, and that of its payload below.
const HEAD_SHIFT: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// A message of this many bytes follows.
    Message(usize),
    /// The head of a long message follows, and then its payload.
    Long { head: usize, payload: usize },
    /// It asks for a pong.
    Ping,
    /// It carries TCP's acknowledgement at once, and wakes the side that waits for that.
    Pong,
}

impl Header {
    pub const fn to_bytes(self) -> [u8; HEADER_LEN] {
        let (kind, len) = match self {
            Self::Message(len) => (1, len),
            Self::Long { head, payload } => (2, head << HEAD_SHIFT | payload),
            Self::Ping => (3, 0),
            Self::Pong => (4, 0),
        };
        (kind << KIND_SHIFT | len as u32).to_le_bytes()
    }

    /// Gives `None` for a header that no device sends whose messages have up to `segment` bytes.
    pub fn parse(bytes: [u8; HEADER_LEN], segment: usize) -> Option<Self> {
        let word = u32::from_le_bytes(bytes);
        let len = (word % (1 << KIND_SHIFT)) as usize;
        let (head, payload) = (len >> HEAD_SHIFT, len % (1 << HEAD_SHIFT));
        let is_long =
            (1..=MAX_LONG_HEAD).contains(&head) && (1..=MAX_LONG_PAYLOAD).contains(&payload);
        match (word >> KIND_SHIFT, len) {
            (1, _) if len <= segment => Some(Self::Message(len)),
            (2, _) if is_long => Some(Self::Long { head, payload }),
            (3, 0) => Some(Self::Ping),
            (4, 0) => Some(Self::Pong),
            _ => None,
        }
    }
}
