//! Matching, by MPI's rules: an arrival takes the earliest posted receive that accepts it, and a
//! receive takes the earliest unexpected message that it accepts.
//!
//! Both queues are hashed by *shape*: a filter's mask, and whether it names a peer. A look-up costs
//! one probe for each shape in use, and a program seldom uses more than two.

mod cells;
mod message;
mod posted;
mod unexpected;

pub use cells::{CELL_BYTES, CREDIT_BYTES, Cells, Chain};
pub use message::{Body, Fate, INLINE_BYTES, Message, Place, Rts};
pub use posted::{Posted, PostedQueue};
pub use unexpected::{HASHES, PeerMessages, QUEUE, UnexpectedQueue};

use super::label::{Filter, Peer, Tag};

/// The shapes that a queue can hash at once. Six are kept for the masks that always match in
/// constant time, each with and without a peer.
const MAX_SHAPES: usize = 12;
const OTHER_SHAPES: usize = MAX_SHAPES - 6;

/// The parts of an envelope that a filter looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    mask: u64,
    is_directed: bool,
}

impl Shape {
    #[inline]
    const fn of(filter: &Filter) -> Self {
        Self { mask: filter.mask, is_directed: filter.source.is_some() }
    }

    /// The hash that a message shares with the filters of this shape that accept it.
    #[inline]
    fn hash(self, tag: Tag, source: Option<Peer>) -> u32 {
        let source = source.filter(|_| self.is_directed).map_or(0, |peer| peer.0.to_bits());
        hash(tag.0 & self.mask, source ^ self.mask)
    }

    /// Whether there is a place for this shape beside `others`, given the program's `tag_mask`.
    fn fits(self, others: impl Iterator<Item = Self>, tag_mask: Option<u64>) -> bool {
        let is_kept =
            |shape: Self| matches!(shape.mask, 0 | u64::MAX) || tag_mask == Some(shape.mask);
        is_kept(self) || others.filter(|&other| !is_kept(other)).count() < OTHER_SHAPES
    }
}

/// A folded multiplication, in which every bit of both words reaches the low bits.
#[inline]
fn hash(first: u64, second: u64) -> u32 {
    let product =
        u128::from(first ^ 0x243f_6a88_85a3_08d3) * u128::from(second ^ 0x9e37_79b9_7f4a_7c15);
    (product >> 64) as u32 ^ product as u32
}
