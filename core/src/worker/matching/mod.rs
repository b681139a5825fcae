//! Matching, by MPI's rules: an arrival takes the earliest receive that accepts it, and a receive
//! takes the earliest message that it accepts.

mod cells;
mod index;
mod posted;
mod store;
#[cfg(test)]
mod tests;

pub(super) use posted::Posted;
pub(super) use store::{Body, Entry, Place, Store};

use super::{Peer, Tag};

/// The hash of a tag, from one peer or from any.
#[inline(always)]
fn hash(tag: Tag, source: Option<Peer>) -> u64 {
    let source =
        source.map_or(0, |peer| (peer.index() as u64 + 1).wrapping_mul(0xd6e8_feb8_6659_fd93));
    (tag.0 ^ source).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
