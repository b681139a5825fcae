//! A first-in, first-out queue for each key, over the slots of some pool.
//!
//! ```text
//! bucket -> first of key A -> first of key B        one link for each key, however deep its queue
//!              |     |
//!            last <-> second                        a ring, so any item leaves in constant time
//! ```
//!
//! The keys stay in the pool: callers pass a hash, and a test of whether a slot has their key.

use crate::SetupError;
use crate::collections::Slot;
use crate::memory::{Arena, Table};

#[derive(Clone, Copy, Debug, Default)]
struct Links {
    /// The first item of the bucket's next key. Only an item that is first has one.
    next_key: Option<Slot>,
    next: Slot,
    previous: Slot,
}

#[derive(Debug)]
pub struct Index {
    buckets: Table<Option<Slot>>,
    links: Table<Links>,
}

impl Index {
    pub const fn storage_bytes(items: usize, buckets: usize) -> usize {
        Arena::table_bytes::<Option<Slot>>(buckets) + Arena::table_bytes::<Links>(items)
    }

    pub fn new(arena: &mut Arena, items: usize, buckets: usize) -> Result<Self, SetupError> {
        Ok(Self {
            buckets: arena.table(buckets, |_| None)?,
            links: arena.table(items, |_| Links::default())?,
        })
    }

    /// Scales the top bits of the hash, which are its best, to the number of buckets.
    #[inline(always)]
    fn bucket(&self, hash: u64) -> usize {
        (((hash >> 32) * self.buckets.len() as u64) >> 32) as usize
    }

    /// The oldest item with a key.
    #[inline(always)]
    pub fn first(&self, hash: u64, has_key: impl Fn(Slot) -> bool) -> Option<Slot> {
        let mut slot = (*self.buckets.at(self.bucket(hash)))?;
        while !has_key(slot) {
            slot = self.links.at(slot.index()).next_key?;
        }
        Some(slot)
    }

    /// The items with the key of `first`, oldest first.
    pub fn queue(&self, first: Option<Slot>) -> impl Iterator<Item = Slot> {
        core::iter::successors(first, move |&slot| self.after(slot, first))
    }

    /// The item behind `slot`, in the queue that starts with `first`.
    pub fn after(&self, slot: Slot, first: Option<Slot>) -> Option<Slot> {
        Some(self.links.at(slot.index()).next).filter(|&next| Some(next) != first)
    }

    #[inline(always)]
    pub fn push(&mut self, hash: u64, slot: Slot, has_key: impl Fn(Slot) -> bool) {
        let links = match self.first(hash, has_key) {
            None => {
                let next_key = self.buckets.at_mut(self.bucket(hash)).replace(slot);
                Links { next_key, next: slot, previous: slot }
            }
            Some(first) => {
                let last = core::mem::replace(&mut self.links.at_mut(first.index()).previous, slot);
                self.links.at_mut(last.index()).next = slot;
                Links { next_key: None, next: first, previous: last }
            }
        };
        *self.links.at_mut(slot.index()) = links;
    }

    /// Removes an item that was pushed with this hash.
    #[inline(always)]
    pub fn remove(&mut self, hash: u64, slot: Slot) {
        let Links { next_key, next, previous } = *self.links.at(slot.index());
        let heir = if next == slot {
            next_key
        } else {
            self.links.at_mut(previous.index()).next = next;
            let follower = self.links.at_mut(next.index());
            (follower.previous, follower.next_key) = (previous, follower.next_key.or(next_key));
            Some(next)
        };
        let bucket = self.buckets.at_mut(self.bucket(hash));
        if *bucket == Some(slot) {
            *bucket = heir;
        } else {
            let first_key = *bucket;
            self.replace_key(first_key, slot, heir);
        }
    }

    /// Puts `heir` in the place of `slot`, if that is the first item of a later key.
    #[inline(never)]
    fn replace_key(&mut self, mut key: Option<Slot>, slot: Slot, heir: Option<Slot>) {
        while let Some(first) = key {
            let next_key = &mut self.links.at_mut(first.index()).next_key;
            if *next_key == Some(slot) {
                *next_key = heir;
                return;
            }
            key = *next_key;
        }
    }
}
