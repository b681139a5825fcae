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
    /// The latest receive, if that is for one tag from anyone. It joins the index only when another
    /// follows it, so a program that waits for each message in turn never touches that.
    newest: Option<Slot>,
    index: Index,
    indexed: usize,
    next_order: u64,
    /// Those in the index that have a source or a mask. While there are none, one look-up decides.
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
        let index = Index::new(arena, tasks, 2 * tasks)?;
        Ok(Self { newest: None, index, indexed: 0, next_order: 0, particular: 0 })
    }

    /// Queues the task in `slot`, whose filter is `filter`.
    #[inline(always)]
    pub fn push(&mut self, tasks: &mut Pool<Task>, slot: Slot, filter: &Filter) {
        if let Some(earlier) = self.newest {
            self.newest = None;
            self.add_to_index(tasks, earlier);
        }
        if is_particular(filter) {
            self.add_to_index(tasks, slot)
        } else {
            self.newest = Some(slot)
        }
    }

    #[inline(never)]
    fn add_to_index(&mut self, tasks: &mut Pool<Task>, slot: Slot) {
        self.next_order += 1;
        tasks[slot].order = self.next_order;
        let filter = &tasks[slot].filter;
        self.index.push(hash_of(filter), slot, |other| share_a_queue(filter, &tasks[other].filter));
        self.indexed += 1;
        self.particular += usize::from(is_particular(filter));
    }

    pub fn remove(&mut self, slot: Slot, filter: &Filter) {
        if self.newest.take_if(|newest| *newest == slot).is_none() {
            self.index.remove(hash_of(filter), slot);
            self.indexed -= 1;
            self.particular -= usize::from(is_particular(filter));
        }
    }

    /// Whether a receive for `filter` would just become the newest.
    #[inline(always)]
    pub fn has_place_for(&self, filter: &Filter) -> bool {
        self.newest.is_none() && !is_particular(filter)
    }

    /// As [`push`](Self::push), for a receive that it [has a place for](Self::has_place_for).
    #[inline(always)]
    pub const fn push_newest(&mut self, slot: Slot) {
        self.newest = Some(slot);
    }

    /// Removes the earliest receive that accepts a message.
    #[inline(always)]
    pub fn take(&mut self, tasks: &Pool<Task>, tag: Tag, source: Peer) -> Option<Slot> {
        let indexed = if self.indexed > 0 { self.take_indexed(tasks, tag, source) } else { None };
        indexed.or_else(|| self.newest.take_if(|&mut newest| tasks[newest].filter.tag == tag))
    }

    /// The newest receive, if [`take`](Self::take) would plainly give that for `tag`.
    #[inline(always)]
    pub fn newest_for<'a>(&self, tasks: &'a mut Pool<Task>, tag: Tag) -> Option<&'a mut Task> {
        if self.indexed > 0 && (self.particular > 0 || self.first_for(tasks, tag).is_some()) {
            return None;
        }
        Some(&mut tasks[self.newest?]).filter(|task| task.filter.tag == tag)
    }

    #[inline(always)]
    pub const fn remove_newest(&mut self) {
        self.newest = None;
    }

    /// The earliest indexed receive for `tag`, while none is particular.
    #[inline(always)]
    fn first_for(&self, tasks: &Pool<Task>, tag: Tag) -> Option<Slot> {
        self.index.first(hash(tag, None), |slot| tasks[slot].filter.tag == tag)
    }

    #[inline(always)]
    fn take_indexed(&mut self, tasks: &Pool<Task>, tag: Tag, source: Peer) -> Option<Slot> {
        if self.particular > 0 {
            return self.take_earliest(tasks, tag, source);
        }
        let slot = self.first_for(tasks, tag)?;
        self.remove(slot, &tag.into());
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
