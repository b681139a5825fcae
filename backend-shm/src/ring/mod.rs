//! A queue of records from one process to another, and how its two ends wake each other.
//!
//! A record is a run of cache lines. The first starts with a stamp, which is the record's position
//! and is stored last, so a small message costs one transfer of one line. A record that passes the
//! end of the ring runs on into spare lines, and the lines that it would have wrapped onto are
//! skipped.
//!
//! Neither end believes what it reads: each keeps its own position, and checks the other's word.

mod bulk;
mod consumer;
mod distance;
mod doorbell;
#[allow(unsafe_code)]
mod layout;
#[allow(unsafe_code)]
mod prefetch;
mod producer;
#[cfg(all(test, not(loom)))]
#[allow(unsafe_code)]
mod tests;

use std::ptr::NonNull;

pub use bulk::{BULK_BYTES, BulkReader, BulkWriter, Descriptor};
pub use consumer::{Consumer, Record};
pub use distance::Distance;
pub use doorbell::Doorbell;
use layout::Line;
pub use layout::{Holder, Ring, Shape};
pub use producer::{Producer, Reservation};

pub const LINE: usize = 64;
const HEADER: usize = 8;
/// The most lines of a record whose copy takes next to no time.
const SHORT_LINES: usize = 2;
/// The most lines that are prefetched at once, which is as many as Zen 3 can wait for.
const MAX_PREFETCH: usize = 24;

/// Starts to fetch a message that lies outside the ring, which its handler would do only once it had
/// matched the first line.
#[inline(always)]
pub fn prefetch_message(message: NonNull<[u8]>) {
    prefetch::to_read(message.cast(), 0..MAX_PREFETCH.min(message.len().div_ceil(LINE)));
}

/// A count of lines since the ring was made.
pub type Position = u64;

/// Not zero, which is the stamp of a line that was never written.
const FIRST: Position = 1;

/// What a record is, and how many bytes its body has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u32);

impl Tag {
    const KIND_SHIFT: u32 = 28;
    /// The kinds of a message, and of a [`Descriptor`] of one. The ring gives no meaning to the others.
    pub const MESSAGE: u8 = 0;
    pub const DESCRIPTOR: u8 = 4;

    #[inline]
    pub const fn new(kind: u8, len: usize) -> Self {
        Self((kind as u32) << Self::KIND_SHIFT | len as u32)
    }

    pub const fn kind(self) -> u8 {
        (self.0 >> Self::KIND_SHIFT) as u8
    }

    #[inline]
    pub const fn len(self) -> usize {
        (self.0 & ((1 << Self::KIND_SHIFT) - 1)) as usize
    }
}

/// The lines of a record whose body has `len` bytes.
#[inline]
pub const fn lines_for(len: usize) -> u64 {
    ((len + (HEADER + LINE - 1)) / LINE) as u64
}

/// What the producer must do after each record, for the consumer to see it.
mod notify_mode {
    /// Fence, and look again: the consumer polls, but may stop with no more than a fence.
    pub const FENCE: u32 = 0;
    /// Nothing: the consumer polls, and pays for a heavy barrier before it stops.
    pub const NONE: u32 = 1;
    /// Ring the consumer's doorbell.
    pub const RING: u32 = 2;
}
