//! A hash table of first-in, first-out queues of a slab's items.
//!
//! ```text
//! bucket -> first with hash A -> first with hash B     one link for each queue, however deep
//!              |       |
//!            last <-> second                           a ring, so any item leaves in constant time
//! ```
//!
//! It knows only the hashes. Two keys seldom share one, so callers check the items of a queue.

use super::slab::Links;
use super::{Id, Layout, Reserved, Slab};
use crate::{IS_MICROCONTROLLER, SetupError};

/// The link of an item that holds its ring.
const RING: usize = 0;
/// The link whose `next` is the bucket's next queue, and whose `previous` holds the item's hash.
const CHAIN: usize = 1;
/// A table starts with this many buckets, if its capacity calls for as many.
const MIN_BUCKETS: usize = 256;

pub struct Index<K> {
    /// Their number is a power of two, and at least twice that of the queues.
    buckets: Reserved<Option<Id<K>>>,
    queues: usize,
}

impl<K: Copy + Eq> Index<K> {
    /// The most that an item adds to the table.
    pub const ITEM_BYTES: usize = 4 * size_of::<Option<Id<K>>>();

    /// A microcontroller has few items, so one bucket does and the table never changes its size.
    const fn max_buckets(items: usize) -> usize {
        if IS_MICROCONTROLLER { 1 } else { (2 * items).next_power_of_two() }
    }

    pub const fn storage_bytes(items: usize) -> usize {
        Reserved::<Option<Id<K>>>::storage_bytes(Self::max_buckets(items))
    }

    pub fn new(layout: &mut Layout, items: usize) -> Result<Self, SetupError> {
        let mut buckets = Reserved::new(layout, Self::max_buckets(items))?;
        (0..MIN_BUCKETS.min(buckets.capacity())).for_each(|_| buckets.push(None));
        Ok(Self { buckets, queues: 0 })
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        if IS_MICROCONTROLLER { 0 } else { hash as usize & (self.buckets.len() - 1) }
    }

    /// The oldest item with `hash`.
    #[inline]
    pub fn first<T, const N: usize>(&self, slab: &Slab<T, K, N>, hash: u32) -> Option<Id<K>> {
        let mut id = (*self.buckets.get(self.bucket(hash))?)?;
        while slab.links(id)[CHAIN].previous != hash {
            id = Id::from_link(slab.links(id)[CHAIN].next)?;
        }
        Some(id)
    }

    /// The oldest item with `hash` that `is_wanted`.
    #[inline]
    pub fn find<T, const N: usize>(
        &self,
        slab: &Slab<T, K, N>,
        hash: u32,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Option<Id<K>> {
        let first = self.first(slab, hash)?;
        let mut id = first;
        while !is_wanted(&slab[id]) {
            id = Id::from_link(slab.links(id)[RING].next).filter(|&next| next != first)?;
        }
        Some(id)
    }

    /// Adds `id` as the newest item with `hash`.
    #[inline]
    pub fn push<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>, hash: u32, id: Id<K>) {
        if let Some(first) = self.first(slab, hash) {
            return Self::link_before(slab, first, id);
        }
        let own = Id::to_link(Some(id));
        let bucket = self.bucket(hash);
        let next_queue =
            Id::to_link(self.buckets.get_mut(bucket).and_then(|first| first.replace(id)));
        let links = slab.links_mut(id);
        links[RING] = Links { next: own, previous: own };
        links[CHAIN] = Links { next: next_queue, previous: hash };
        self.queues += 1;
        if !IS_MICROCONTROLLER && 2 * self.queues > self.buckets.len() {
            self.rehash(slab, 2 * self.buckets.len());
        }
    }

    /// Adds `id` ahead of the first item with `hash` that `is_later`. That gives `None` for an
    /// item which only shares the hash, and so is in no order with `id`.
    pub fn insert<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        hash: u32,
        id: Id<K>,
        is_later: impl Fn(&T) -> Option<bool>,
    ) {
        let last = self
            .first(slab, hash)
            .and_then(|first| Id::from_link(slab.links(first)[RING].previous));
        let later = last
            .filter(|&last| is_later(&slab[last]) != Some(false))
            .and_then(|_| self.find(slab, hash, |item| is_later(item) == Some(true)));
        let Some(later) = later else { return self.push(slab, hash, id) };
        Self::link_before(slab, later, id);
        self.replace_first(slab, later, Some(id));
    }

    #[inline]
    fn link_before<T, const N: usize>(slab: &mut Slab<T, K, N>, next: Id<K>, id: Id<K>) {
        let own = Id::to_link(Some(id));
        let previous = core::mem::replace(&mut slab.links_mut(next)[RING].previous, own);
        slab.links_mut(id)[CHAIN] = slab.links(next)[CHAIN];
        slab.links_mut(id)[RING] = Links { next: Id::to_link(Some(next)), previous };
        if let Some(previous) = Id::from_link(previous) {
            slab.links_mut(previous)[RING].next = own;
        }
    }

    /// Removes an item that is in the table.
    #[inline]
    pub fn remove<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>, id: Id<K>) {
        let ring = slab.links(id)[RING];
        if ring.next == Id::to_link(Some(id)) {
            self.queues -= 1;
            self.replace_first(slab, id, Id::from_link(slab.links(id)[CHAIN].next));
        } else if let Some((next, previous)) =
            Id::from_link(ring.next).zip(Id::from_link(ring.previous))
        {
            slab.links_mut(previous)[RING].next = ring.next;
            slab.links_mut(next)[RING].previous = ring.previous;
            // Only the first item of a queue has a current link to the next queue.
            let chain = slab.links(id)[CHAIN];
            if self.first(slab, chain.previous) == Some(id) {
                slab.links_mut(next)[CHAIN] = chain;
                self.replace_first(slab, id, Some(next));
            }
        }
    }

    /// Has the bucket's chain lead to `heir` in place of `id`, if that is the first of its queue.
    #[inline]
    fn replace_first<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        id: Id<K>,
        heir: Option<Id<K>>,
    ) {
        let bucket = self.bucket(slab.links(id)[CHAIN].previous);
        let Some(head) = self.buckets.get_mut(bucket) else { return };
        let mut queue = *head;
        if queue == Some(id) {
            *head = heir;
            return;
        }
        while let Some(first) = queue {
            let next = &mut slab.links_mut(first)[CHAIN].next;
            queue = Id::from_link(*next);
            if queue == Some(id) {
                *next = Id::to_link(heir);
                return;
            }
        }
    }

    /// Shrinks the table to what its queues need, and releases the rest.
    pub fn trim<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>) {
        let buckets = (4 * self.queues).next_power_of_two().max(MIN_BUCKETS);
        if buckets < self.buckets.len() {
            self.rehash(slab, buckets);
            self.buckets.trim();
        }
    }

    /// Spreads the queues over `len` buckets, in place.
    #[cold]
    fn rehash<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>, len: usize) {
        let old_len = self.buckets.len();
        (old_len..len).for_each(|_| self.buckets.push(None));
        for bucket in 0..old_len {
            let mut queue = self.buckets[bucket].take();
            while let Some(first) = queue {
                let chain = &mut slab.links_mut(first)[CHAIN];
                queue = Id::from_link(chain.next);
                let home = &mut self.buckets[chain.previous as usize & (len - 1)];
                chain.next = Id::to_link(home.replace(first));
            }
        }
        self.buckets.truncate(len);
    }
}
