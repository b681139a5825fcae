//! Records of one type, which are named by handles and threaded into lists.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::num::NonZeroU32;
use core::ops::{Index, IndexMut, Range};
use core::ptr::NonNull;

use super::{Layout, Reserved};
use crate::SetupError;

/// A slab grows and shrinks by blocks of this many records.
const BLOCK: usize = 64;

const FOREIGN: &str = "the id is one of this slab's";

/// The position of a record in the slab of kind `K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Id<K>(NonZeroU32, PhantomData<K>);

impl<K: Copy> Id<K> {
    #[inline]
    pub const fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    #[inline]
    pub(super) fn from_link(link: u32) -> Option<Self> {
        NonZeroU32::new(link).map(|position| Self(position, PhantomData))
    }

    #[inline]
    pub(super) fn to_link(id: Option<Self>) -> u32 {
        id.map_or(0, |id| id.0.get())
    }

    const fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32), PhantomData)
    }
}

/// Names an item for one stay in its slab, so that a late use of the name finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Handle<K> {
    pub id: Id<K>,
    /// Odd, whereas the generation of a vacant record is even.
    generation: u32,
}

impl<K: Copy> Handle<K> {
    #[inline]
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | self.id.0.get() as u64
    }

    /// Any bits give a handle that can match only an item that is in the slab.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        let id = Id::from_link(bits as u32).unwrap_or(Id(NonZeroU32::MAX, PhantomData));
        Self { id, generation: (bits >> 32) as u32 | 1 }
    }
}

/// A record's place in one list. It means nothing while the record is in none.
#[derive(Clone, Copy, Default)]
pub(super) struct Links {
    pub next: u32,
    pub previous: u32,
}

#[repr(C)]
struct Record<T, const LISTS: usize> {
    /// Odd exactly while `item` is initialised, so a zeroed record is vacant.
    generation: u32,
    /// While the record is vacant, the first of these is its place in the free list.
    links: [Links; LISTS],
    item: MaybeUninit<T>,
}

/// Items that keep their address, each of which can be in `LISTS` lists at once.
pub struct Slab<T, K, const LISTS: usize> {
    records: Reserved<Record<T, LISTS>>,
    free: Option<Id<K>>,
    len: usize,
    /// Whether each block is in use. The others have been released, and are in no free list.
    is_resident: Reserved<bool>,
    /// No block before this one has been released.
    first_released: usize,
    resident: usize,
    /// `len` and `resident` after the last trim.
    trimmed: (usize, usize),
    /// The generation with which the next block starts.
    epoch: u32,
}

impl<T, K: Copy, const LISTS: usize> Slab<T, K, LISTS> {
    pub const RECORD_BYTES: usize = size_of::<Record<T, LISTS>>();

    pub const fn storage_bytes(capacity: usize) -> usize {
        Reserved::<Record<T, LISTS>>::storage_bytes(capacity)
            .saturating_add(capacity.div_ceil(BLOCK))
    }

    pub fn new(layout: &mut Layout, capacity: usize) -> Result<Self, SetupError> {
        let records = Reserved::<Record<T, LISTS>>::new(layout, capacity)?;
        // Each slab starts elsewhere, so that a handle from another is almost surely refused.
        let seed = records.as_ptr().addr() as u64 ^ layout.arena.salt;
        Ok(Self {
            records,
            free: None,
            len: 0,
            is_resident: Reserved::new(layout, capacity.div_ceil(BLOCK))?,
            first_released: 0,
            resident: 0,
            trimmed: (0, 0),
            epoch: (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 & !1,
        })
    }

    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    pub const fn capacity(&self) -> usize {
        self.records.capacity()
    }

    /// Adds the item that `make` gives, unless the slab is full.
    #[inline]
    pub fn insert(&mut self, make: impl FnOnce() -> T) -> Option<(Handle<K>, &mut T)> {
        // SAFETY: `write` initialises it.
        unsafe { self.insert_in_place(|room| _ = room.write(make())) }
    }

    /// As [`insert`](Self::insert), for an item of which most need not be written.
    ///
    /// # Safety
    /// `init` initialises its argument.
    #[inline(always)]
    pub unsafe fn insert_in_place(
        &mut self,
        init: impl FnOnce(&mut MaybeUninit<T>),
    ) -> Option<(Handle<K>, &mut T)> {
        let id = self.free.or_else(|| self.grow())?;
        // SAFETY: as in `links`.
        let record = unsafe { self.linked(id).as_mut() };
        let generation = record.generation | 1;
        self.free = Id::from_link(record.links[0].next);
        self.len += 1;
        init(&mut record.item);
        record.generation = generation;
        // SAFETY: the caller's promise.
        Some((Handle { id, generation }, unsafe { record.item.assume_init_mut() }))
    }

    /// Drops an item, which must be in no list.
    #[inline]
    pub fn remove(&mut self, id: Id<K>) {
        assert!(self.records[id.index()].is_used());
        self.forget(id);
        // SAFETY: the item was initialised, and its record now counts as vacant.
        unsafe { self.records[id.index()].item.assume_init_drop() };
    }

    /// Removes an item that is in no list, and that has nothing to drop.
    #[inline(always)]
    pub fn forget(&mut self, id: Id<K>) {
        let record = self.records.nth_mut(id.0).expect(FOREIGN);
        let handle = Handle { id, generation: record.generation | 1 };
        Occupied { record, handle, free: &mut self.free, len: &mut self.len }.forget();
    }

    #[inline(always)]
    pub fn occupied(&mut self, handle: Handle<K>) -> Option<Occupied<'_, T, K, LISTS>> {
        let record = self.records.nth_mut(handle.id.0)?;
        let (free, len) = (&mut self.free, &mut self.len);
        (record.generation == handle.generation).then_some(Occupied { record, handle, free, len })
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle<K>) -> Option<&T> {
        let record = self.records.nth(handle.id.0)?;
        // SAFETY: a handle's generation is odd.
        (record.generation == handle.generation).then(|| unsafe { record.item.assume_init_ref() })
    }

    #[inline(always)]
    pub fn get_mut(&mut self, handle: Handle<K>) -> Option<&mut T> {
        let record = self.records.nth_mut(handle.id.0)?;
        // SAFETY: a handle's generation is odd.
        (record.generation == handle.generation).then(|| unsafe { record.item.assume_init_mut() })
    }

    /// The handle of an item that is in the slab.
    #[inline]
    pub fn handle(&self, id: Id<K>) -> Handle<K> {
        Handle { id, generation: self.records[id.index()].generation | 1 }
    }

    /// The first item after `previous`, in the order of their positions.
    pub fn next_used(&self, previous: Option<Id<K>>) -> Option<Id<K>> {
        let is_used =
            |&index: &usize| self.is_resident[index / BLOCK] && self.records[index].is_used();
        (previous.map_or(0, |id| id.index() + 1)..self.records.len()).find(is_used).map(Id::at)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id<K>> {
        core::iter::successors(self.next_used(None), |&id| self.next_used(Some(id)))
    }

    /// The record of an id that is joining a list or is in one. Such an id was given out by this
    /// slab, which never loses a record, so it needs no check of bounds.
    #[inline(always)]
    fn linked(&self, id: Id<K>) -> NonNull<Record<T, LISTS>> {
        debug_assert!(id.index() < self.records.len());
        // SAFETY: it is in bounds, as above.
        unsafe { self.records.start().add(id.0.get() as usize).sub(1) }
    }

    #[inline(always)]
    pub(super) fn links(&self, id: Id<K>) -> &[Links; LISTS] {
        // SAFETY: the record is initialised, and is borrowed with the slab.
        unsafe { &self.linked(id).as_ref().links }
    }

    #[inline(always)]
    pub(super) fn links_mut(&mut self, id: Id<K>) -> &mut [Links; LISTS] {
        // SAFETY: as in `links`.
        unsafe { &mut self.linked(id).as_mut().links }
    }

    /// An item that is in a list, with its links.
    #[inline(always)]
    pub(super) fn entry(&mut self, id: Id<K>) -> (&mut T, &[Links; LISTS]) {
        // SAFETY: as in `links`.
        let record = unsafe { self.linked(id).as_mut() };
        assert!(record.is_used());
        // SAFETY: the item of a used record is initialised.
        (unsafe { record.item.assume_init_mut() }, &record.links)
    }

    fn block(&self, block: usize) -> Range<usize> {
        (block * BLOCK).min(self.capacity())..((block + 1) * BLOCK).min(self.capacity())
    }

    /// Puts the lowest block that is not in use on the free list, and returns the head of that.
    #[cold]
    fn grow(&mut self) -> Option<Id<K>> {
        let later = self.is_resident.iter().skip(self.first_released);
        self.first_released += later.take_while(|&&is_resident| is_resident).count();
        let block = self.block(self.first_released);
        if block.start == self.records.len() {
            self.is_resident.push(false);
            let item = || MaybeUninit::uninit();
            let vacant = || Record { generation: 0, links: [Links::default(); _], item: item() };
            block.clone().for_each(|_| self.records.push(vacant()));
        }
        *self.is_resident.get_mut(self.first_released)? = true;
        self.resident += block.len();
        // Releasing a block erases its generations, so they start anew, far from the last time.
        self.epoch = self.epoch.wrapping_add(0x9e37_79b8);
        self.records[block.clone()].iter_mut().for_each(|record| record.generation = self.epoch);
        self.add_to_free_list(block);
        self.free
    }

    fn add_to_free_list(&mut self, block: Range<usize>) {
        for index in block.rev() {
            if !self.records[index].is_used() {
                self.records[index].links[0].next = Id::to_link(self.free.replace(Id::at(index)));
            }
        }
    }

    /// The bytes that a trim might release. It is zero until the slab has changed enough since the
    /// last one to repay another pass over it.
    #[inline]
    pub const fn spare_bytes(&self) -> usize {
        let has_changed = self.len * 2 < self.trimmed.0 || self.resident > self.trimmed.1;
        let is_worthwhile = has_changed && self.len * 2 < self.resident;
        if is_worthwhile && self.records.can_release() {
            (self.resident - self.len) * Self::RECORD_BYTES
        } else {
            0
        }
    }

    /// Releases the blocks that hold no item.
    pub fn trim(&mut self) {
        self.free = None;
        self.first_released = 0;
        // Neighbouring blocks are released together, because a page may span several.
        let mut run_end = self.records.len();
        for number in (0..self.is_resident.len()).rev() {
            let block = self.block(number);
            if self.is_resident[number] && self.records[block.clone()].iter().any(Record::is_used) {
                // SAFETY: the run is of vacant records, and a zeroed record is vacant.
                unsafe { self.records.release(block.end..run_end) };
                run_end = block.start;
                self.add_to_free_list(block);
            } else if core::mem::take(&mut self.is_resident[number]) {
                self.resident -= block.len();
            }
        }
        // SAFETY: as above.
        unsafe { self.records.release(0..run_end) };
        self.trimmed = (self.len, self.resident);
    }
}

/// An item that has been looked up once, to be used and then perhaps removed.
pub struct Occupied<'a, T, K, const LISTS: usize> {
    record: &'a mut Record<T, LISTS>,
    handle: Handle<K>,
    free: &'a mut Option<Id<K>>,
    len: &'a mut usize,
}

impl<T, K: Copy, const LISTS: usize> Occupied<'_, T, K, LISTS> {
    #[inline(always)]
    pub fn item(&mut self) -> &mut T {
        // SAFETY: the record has the handle's generation, which is odd.
        unsafe { self.record.item.assume_init_mut() }
    }

    /// As [`Slab::forget`].
    #[inline(always)]
    pub fn forget(self) {
        self.record.generation = self.handle.generation.wrapping_add(1);
        self.record.links[0].next = Id::to_link(self.free.replace(self.handle.id));
        *self.len -= 1;
    }
}

impl<T, const LISTS: usize> Record<T, LISTS> {
    #[inline]
    const fn is_used(&self) -> bool {
        self.generation & 1 == 1
    }
}

/// The worker indexes only by ids that it knows to be in use.
impl<T, K: Copy, const LISTS: usize> Index<Id<K>> for Slab<T, K, LISTS> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id<K>) -> &T {
        let record = self.records.nth(id.0).expect(FOREIGN);
        assert!(record.is_used());
        // SAFETY: the item of a used record is initialised.
        unsafe { record.item.assume_init_ref() }
    }
}

impl<T, K: Copy, const LISTS: usize> IndexMut<Id<K>> for Slab<T, K, LISTS> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<K>) -> &mut T {
        let record = self.records.nth_mut(id.0).filter(|record| record.is_used()).expect(FOREIGN);
        // SAFETY: the item of a used record is initialised.
        unsafe { record.item.assume_init_mut() }
    }
}

impl<T, K, const LISTS: usize> Drop for Slab<T, K, LISTS> {
    fn drop(&mut self) {
        if !core::mem::needs_drop::<T>() {
            return;
        }
        let blocks = self.records.chunks_mut(BLOCK).zip(self.is_resident.iter());
        let records = blocks.filter(|(_, is_resident)| **is_resident).flat_map(|(block, _)| block);
        for record in records.filter(|record| record.is_used()) {
            // SAFETY: the item of a used record is initialised, and is not used again.
            unsafe { record.item.assume_init_drop() };
        }
    }
}
