//! A slab's records on a host. They come into use by blocks, whose pages go back after a burst.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::{Blank, FreeList, Links, Record};
use crate::SetupError;
use crate::worker::storage::{Id, Layout, Reserved};

/// A slab grows and shrinks by blocks of this many records.
const BLOCK: usize = 64;

const FOREIGN: &str = "the id is one of this slab's";

pub struct Records<T, const LISTS: usize> {
    pub(super) all: Reserved<Record<T, LISTS>>,
    /// Whether each block is in use. The others have been released, and are in no free list.
    is_resident: Reserved<bool>,
    /// No block before this one has been released.
    first_released: usize,
    resident: usize,
    /// The number of items, and `resident`, after the last trim.
    trimmed: (usize, usize),
    /// The generation with which the next block starts.
    epoch: u32,
}

impl<T, const LISTS: usize> Records<T, LISTS> {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Reserved::<Record<T, LISTS>>::storage_bytes(capacity)
            .saturating_add(capacity.div_ceil(BLOCK))
    }

    /// None is in the free list yet.
    pub(super) fn new<K>(layout: &mut Layout, capacity: usize) -> Result<(Self, FreeList<K>), SetupError>
    where
        T: Blank,
    {
        let all = Reserved::new(layout, capacity)?;
        let epoch = super::first_generation(all.start(), layout);
        let is_resident = Reserved::new(layout, capacity.div_ceil(BLOCK))?;
        let records = Self { all, is_resident, first_released: 0, resident: 0, trimmed: (0, 0), epoch };
        Ok((records, FreeList(None)))
    }

    pub const fn capacity(&self) -> usize {
        self.all.capacity()
    }

    /// The record of an id that the worker knows to be in use. Its item is initialised.
    #[inline(always)]
    pub(super) fn used<K>(&self, id: Id<K>) -> &Record<T, LISTS> {
        self.all.nth(id.0).filter(|record| record.is_used()).expect(FOREIGN)
    }

    #[inline(always)]
    pub(super) fn used_mut<K>(&mut self, id: Id<K>) -> &mut Record<T, LISTS> {
        self.all.nth_mut(id.0).filter(|record| record.is_used()).expect(FOREIGN)
    }

    /// Drops the item of a record that has just become vacant.
    ///
    /// # Safety
    /// It is initialised.
    #[inline(always)]
    pub(super) unsafe fn drop_item(item: &mut MaybeUninit<T>) {
        // SAFETY: the caller's promise. A vacant record's item is not used.
        unsafe { item.assume_init_drop() };
    }

    /// Whether the record at `index` has an item. It leaves the pages of a released block alone.
    pub(super) fn is_used(&self, index: usize) -> bool {
        self.is_resident[index / BLOCK] && self.all[index].is_used()
    }

    fn block(&self, block: usize) -> Range<usize> {
        (block * BLOCK).min(self.capacity())..((block + 1) * BLOCK).min(self.capacity())
    }

    /// Puts the lowest block that is not in use on the free list, and returns the head of that.
    #[cold]
    pub(super) fn grow<K: Copy>(&mut self, free: &mut FreeList<K>) -> Option<Id<K>> {
        let later = self.is_resident.iter().skip(self.first_released);
        self.first_released += later.take_while(|&&is_resident| is_resident).count();
        let block = self.block(self.first_released);
        if block.start == self.all.len() {
            self.is_resident.push(false);
            let item = || MaybeUninit::uninit();
            let vacant = || Record { generation: 0, links: [Links::default(); _], item: item() };
            block.clone().for_each(|_| self.all.push(vacant()));
        }
        *self.is_resident.get_mut(self.first_released)? = true;
        self.resident += block.len();
        // Releasing a block erases its generations, so they start anew, far from the last time.
        self.epoch = self.epoch.wrapping_add(0x9e37_79b8);
        self.all[block.clone()].iter_mut().for_each(|record| record.generation = self.epoch);
        self.add_to_free_list(block, free);
        free.0
    }

    fn add_to_free_list<K: Copy>(&mut self, block: Range<usize>, free: &mut FreeList<K>) {
        for index in block.rev() {
            if !self.all[index].is_used() {
                free.push(Id::at(index), &mut self.all[index]);
            }
        }
    }

    /// The bytes that a trim might release, while there are `len` items. It is zero until the slab
    /// has changed enough since the last one to repay another pass over it.
    #[inline]
    pub const fn spare_bytes(&self, len: usize) -> usize {
        let has_changed = len * 2 < self.trimmed.0 || self.resident > self.trimmed.1;
        let is_worthwhile = has_changed && len * 2 < self.resident;
        if is_worthwhile && self.all.can_release() {
            (self.resident - len) * size_of::<Record<T, LISTS>>()
        } else {
            0
        }
    }

    /// Releases the blocks that hold no item.
    pub(super) fn trim<K: Copy>(&mut self, free: &mut FreeList<K>, len: usize) {
        free.0 = None;
        self.first_released = 0;
        // Neighbouring blocks are released together, because a page may span several.
        let mut run_end = self.all.len();
        for number in (0..self.is_resident.len()).rev() {
            let block = self.block(number);
            if self.is_resident[number] && self.all[block.clone()].iter().any(Record::is_used) {
                // SAFETY: the run is of vacant records, and a zeroed record is vacant.
                unsafe { self.all.release(block.end..run_end) };
                run_end = block.start;
                self.add_to_free_list(block, free);
            } else if core::mem::take(&mut self.is_resident[number]) {
                self.resident -= block.len();
            }
        }
        // SAFETY: as above.
        unsafe { self.all.release(0..run_end) };
        self.trimmed = (len, self.resident);
    }
}

impl<T, const LISTS: usize> Drop for Records<T, LISTS> {
    fn drop(&mut self) {
        if !core::mem::needs_drop::<T>() {
            return;
        }
        let blocks = self.all.chunks_mut(BLOCK).zip(self.is_resident.iter());
        let records = blocks.filter(|(_, is_resident)| **is_resident).flat_map(|(block, _)| block);
        for record in records.filter(|record| record.is_used()) {
            // SAFETY: the item of a used record is initialised, and is not used again.
            unsafe { record.item.assume_init_drop() };
        }
    }
}
