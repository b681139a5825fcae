//! What the service and its clients say to each other.

use std::time::Duration;

use rclink::{Filter, Peer, Tag};

use crate::payload::{fill, verify};

/// The service receives these from any client.
pub const CALL: Tag = Tag(1);
/// The service leaves these unmatched until their client has ended.
pub const NOISE: Tag = Tag(2);
/// A reply's tag is this bit and the number of its call.
const REPLY: u64 = 1 << 32;

pub const SHORTEST: usize = 16;
pub const LONGEST: usize = 1 << 20;

/// The clients that the ledger leaves out, because each checks every call before its next.
pub const HEALTHY: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Calls,
    Noise,
    Replies,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Calls, Self::Noise, Self::Replies];
}

/// Names one message of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub client: u32,
    pub stream: Stream,
    /// It counts up in each stream, and a reply has its call's.
    pub number: u32,
}

impl Id {
    pub fn to_bits(self) -> u64 {
        u64::from(self.client) << 34 | (self.stream as u64) << 32 | u64::from(self.number)
    }

    pub fn from_bits(bits: u64) -> Self {
        let stream = Stream::ALL[(bits >> 32 & 3) as usize];
        Self { client: (bits >> 34) as u32, stream, number: bits as u32 }
    }

    pub fn tag(self) -> Tag {
        match self.stream {
            Stream::Calls => CALL,
            Stream::Noise => NOISE,
            Stream::Replies => Tag(REPLY | u64::from(self.number)),
        }
    }

    pub const fn reply(self) -> Self {
        Self { stream: Stream::Replies, ..self }
    }
}

pub const fn any_reply(from: Peer) -> Filter {
    Filter::masked(Tag(REPLY), REPLY).only_from(from)
}

/// A message, whose every byte follows from these fields.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub id: Id,
    pub len: usize,
    /// Zero asks for no reply.
    pub reply_len: usize,
    /// How long the service tries to send the reply, in whole milliseconds, if not for ever.
    pub reply_limit: Option<Duration>,
}

impl Message {
    fn header(&self) -> u128 {
        let millis = self.reply_limit.map_or(0, |limit| limit.as_millis());
        u128::from(self.id.to_bits()) | (self.reply_len as u128) << 64 | millis << 96
    }

    /// A message that has been cut short has the wrong filler too.
    fn seed(&self) -> u64 {
        self.id.to_bits() ^ (self.len as u64) << 40
    }

    pub fn write(&self, bytes: &mut [u8]) {
        let (header, filler) = bytes[..self.len].split_at_mut(SHORTEST);
        header.copy_from_slice(&self.header().to_le_bytes());
        fill(filler, self.seed());
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        self.write(&mut bytes);
        bytes
    }

    /// Checks every byte of what came with `tag`.
    #[track_caller]
    pub fn read(tag: Tag, bytes: &[u8]) -> Self {
        let (header, filler) = bytes.split_first_chunk().unwrap();
        let header = u128::from_le_bytes(*header);
        let millis = (header >> 96) as u64;
        let message = Self {
            id: Id::from_bits(header as u64),
            len: bytes.len(),
            reply_len: (header >> 64) as u32 as usize,
            reply_limit: (millis > 0).then(|| Duration::from_millis(millis)),
        };
        assert_eq!(tag, message.id.tag());
        verify(filler, message.seed());
        message
    }

    pub fn reply(&self) -> Option<Self> {
        let reply =
            Self { id: self.id.reply(), len: self.reply_len, reply_len: 0, reply_limit: None };
        (reply.len > 0).then_some(reply)
    }
}
