//! A slab's records on a microcontroller, which has no pages to give back.
//!
//! Every record holds a valid item from the start, and a vacant one holds a stale or a blank one. So
//! any id leads to some item, and a look-up needs no path that panics.

use core::mem::MaybeUninit;

use super::{Blank, FreeList, Links, Record};
use crate::SetupError;
use crate::worker::storage::{Id, Layout, Reserved};

pub struct Records<T, const LISTS: usize> {
    /// It is never empty, so that there is a record to fall back on.
    pub(super) all: Reserved<Record<T, LISTS>>,
    capacity: usize,
}

const fn at_least_one(capacity: usize) -> usize {
    if capacity == 0 { 1 } else { capacity }
}

impl<T, const LISTS: usize> Records<T, LISTS> {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Reserved::<Record<T, LISTS>>::storage_bytes(at_least_one(capacity))
    }

    /// All are in the free list, in order.
    pub(super) fn new<K: Copy>(layout: &mut Layout, capacity: usize) -> Result<(Self, FreeList<K>), SetupError>
    where
        T: Blank,
    {
        let mut all = Reserved::new(layout, at_least_one(capacity))?;
        let generation = super::first_generation(all.start(), layout);
        let id_at = |index| (index < capacity).then(|| Id::<K>::at(index));
        for index in 0..all.capacity() {
            let links = [Links { next: Id::to_link(id_at(index + 1)), previous: 0 }; _];
            all.push(Record { generation, links, item: MaybeUninit::new(T::blank()) });
        }
        Ok((Self { all, capacity }, FreeList(id_at(0))))
    }

    pub const fn capacity(&self) -> usize {
        self.capacity
    }

    /// The record of an id that the worker knows to be in use. Its item is initialised.
    #[inline(never)]
    pub(super) fn used<K: Copy>(&self, id: Id<K>) -> &Record<T, LISTS> {
        // SAFETY: the index is that of one of the records.
        unsafe { self.all.get_unchecked(self.clamp(id)) }
    }

    #[inline(never)]
    pub(super) fn used_mut<K: Copy>(&mut self, id: Id<K>) -> &mut Record<T, LISTS> {
        let index = self.clamp(id);
        // SAFETY: as in `used`.
        unsafe { self.all.get_unchecked_mut(index) }
    }

    #[inline(always)]
    fn clamp<K: Copy>(&self, id: Id<K>) -> usize {
        debug_assert!(self.is_used(id.index()), "the id is one of this slab's");
        id.index().min(self.all.len() - 1)
    }

    /// Drops the item of a record that has just become vacant, and leaves a valid one.
    ///
    /// # Safety
    /// It is initialised.
    pub(super) unsafe fn drop_item(item: &mut MaybeUninit<T>)
    where
        T: Blank,
    {
        if core::mem::needs_drop::<T>() {
            // SAFETY: the caller's promise.
            *unsafe { item.assume_init_mut() } = T::blank();
        }
    }

    pub(super) fn is_used(&self, index: usize) -> bool {
        self.all.get(index).is_some_and(Record::is_used)
    }

    pub(super) const fn grow<K>(&self, _: &mut FreeList<K>) -> Option<Id<K>> {
        None
    }

    pub const fn spare_bytes(&self, _: usize) -> usize {
        0
    }

    pub(super) const fn trim<K>(&self, _: &mut FreeList<K>, _: usize) {}
}

impl<T, const LISTS: usize> Drop for Records<T, LISTS> {
    fn drop(&mut self) {
        for record in self.all.iter_mut().filter(|record| record.is_used()) {
            // SAFETY: every item is initialised, and none is used again.
            unsafe { record.item.assume_init_drop() };
        }
    }
}
