//! The receives that are waiting for a message.

use super::hash;
use super::index::Index;
use crate::SetupError;
use crate::collections::{Pool, Slot};
use crate::memory::Arena;
use crate::worker::request::Task;
use crate::worker::{Filter, Peer, Tag};

/// Receives for one tag queue under that tag and their source. Those with a mask share one queue.
#[derive(Debug)]
pub struct Posted {
    index: Index,
    next_order: u64,
    /// Receives that have a source or a mask. While there are none, one look-up decides.
    particular: usize,
}

/// The hash of the queue of receives that have a mask.
const MASKED: u64 = 0;

#[inline(always)]
fn hash_of(filter: &Filter) -> u64 {
    if filter.is_exact() { hash(filter.tag, filter.source) } else { MASKED }
}

#[inline(always)]
fn is_particular(filter: &Filter) -> bool {
    !filter.is_exact() || filter.source.is_some()
}

#[inline(always)]
fn share_a_queue(a: &Filter, b: &Filter) -> bool {
    if a.is_exact() { a == b } else { !b.is_exact() }
}

impl Posted {
    /// With twice as many buckets as receives, few look-ups meet another key.
    pub const fn storage_bytes(tasks: usize) -> usize {
        Index::storage_bytes(tasks, 2 * tasks)
    }

    pub fn new(arena: &mut Arena, tasks: usize) -> Result<Self, SetupError> {
        Ok(Self { index: Index::new(arena, tasks, 2 * tasks)?, next_order: 0, particular: 0 })
    }

    /// Queues the task in `slot` under `filter`, and returns its order. The caller stores both.
    #[inline(always)]
    pub fn push(&mut self, tasks: &Pool<Task>, slot: Slot, filter: &Filter) -> u64 {
        self.index.push(hash_of(filter), slot, |other| share_a_queue(filter, &tasks[other].filter));
        self.particular += usize::from(is_particular(filter));
        self.next_order += 1;
        self.next_order
    }

    pub fn remove(&mut self, slot: Slot, filter: &Filter) {
        self.index.remove(hash_of(filter), slot);
        self.particular -= usize::from(is_particular(filter));
    }

    /// Removes the earliest receive that accepts a message.
    #[inline(always)]
    pub fn take(&mut self, tasks: &Pool<Task>, tag: Tag, source: Peer) -> Option<Slot> {
        if self.particular > 0 {
            return self.take_earliest(tasks, tag, source);
        }
        let hash = hash(tag, None);
        let slot = self.index.first(hash, |slot| tasks[slot].filter.tag == tag)?;
        self.index.remove(hash, slot);
        Some(slot)
    }

    #[inline(never)]
    fn take_earliest(&mut self, tasks: &Pool<Task>, tag: Tag, source: Peer) -> Option<Slot> {
        let first = |filter: Filter| {
            self.index.first(hash_of(&filter), |slot| share_a_queue(&filter, &tasks[slot].filter))
        };
        let exact = [first(tag.into()), first(Filter::from_peer(source, tag))];
        let exact = exact.into_iter().flatten().min_by_key(|&slot| tasks[slot].order);
        let limit = exact.map_or(u64::MAX, |slot| tasks[slot].order);
        let masked =
            self.index.queue(first(Filter::ANY)).take_while(|&slot| tasks[slot].order < limit);
        let slot = { masked }.find(|&slot| tasks[slot].filter.accepts(tag, source)).or(exact)?;
        self.remove(slot, &tasks[slot].filter);
        Some(slot)
    }
}
