//! Records of one type, which are named by handles and threaded into lists.

cfg_select! {
    any(rclink_microcontroller, all(target_os = "none", target_pointer_width = "32")) => {
        mod fixed;
        use fixed::Records;
    }
    _ => {
        mod paged;
        use paged::Records;
    }
}

use core::mem::MaybeUninit;
use core::ops::{Index, IndexMut};
use core::ptr::NonNull;

use super::{Handle, Id, Layout};
use crate::{IS_MICROCONTROLLER, SetupError};

/// What a vacant record holds on a microcontroller.
pub trait Blank {
    #[allow(dead_code, reason = "a host's vacant records hold nothing")]
    fn blank() -> Self;
}

/// A record's place in one list. It means nothing while the record is in none.
#[derive(Clone, Copy, Default)]
pub(super) struct Links {
    pub next: u32,
    pub previous: u32,
}

#[repr(C)]
struct Record<T, const LISTS: usize> {
    /// Odd exactly while the record is in use, so a zeroed one is vacant.
    generation: u32,
    /// While the record is vacant, the first of these is its place in the free list.
    links: [Links; LISTS],
    /// It is initialised at least while the record is in use.
    item: MaybeUninit<T>,
}

impl<T, const LISTS: usize> Record<T, LISTS> {
    #[inline]
    const fn is_used(&self) -> bool {
        self.generation & 1 == 1
    }
}

/// The first vacant record.
struct FreeList<K>(Option<Id<K>>);

impl<K: Copy> FreeList<K> {
    #[inline(always)]
    fn push<T, const LISTS: usize>(&mut self, id: Id<K>, record: &mut Record<T, LISTS>) {
        record.links[0].next = Id::to_link(self.0.replace(id));
    }
}

/// Each slab starts elsewhere, so that a handle from another is almost surely refused.
fn first_generation<T>(start: NonNull<T>, layout: &Layout) -> u32 {
    let seed = start.addr().get() as u64 ^ layout.arena.salt;
    (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 & !1
}

/// Items that keep their address, each of which can be in `LISTS` lists at once.
pub struct Slab<T, K, const LISTS: usize> {
    records: Records<T, LISTS>,
    free: FreeList<K>,
    len: usize,
}

impl<T, K: Copy, const LISTS: usize> Slab<T, K, LISTS> {
    pub const RECORD_BYTES: usize = size_of::<Record<T, LISTS>>();

    pub const fn storage_bytes(capacity: usize) -> usize {
        Records::<T, LISTS>::storage_bytes(capacity)
    }

    pub fn new(layout: &mut Layout, capacity: usize) -> Result<Self, SetupError>
    where
        T: Blank,
    {
        Records::new(layout, capacity).map(|(records, free)| Self { records, free, len: 0 })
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
        let id = self.free.0.or_else(|| self.records.grow(&mut self.free))?;
        // SAFETY: as in `links`.
        let record = unsafe { self.linked(id).as_mut() };
        let generation = record.generation | 1;
        self.free.0 = Id::from_link(record.links[0].next);
        self.len += 1;
        init(&mut record.item);
        record.generation = generation;
        // SAFETY: the caller's promise.
        Some((Handle { id, generation }, unsafe { record.item.assume_init_mut() }))
    }

    /// Drops an item, which must be in no list.
    #[inline]
    pub fn remove(&mut self, id: Id<K>)
    where
        T: Blank,
    {
        // SAFETY: the item of such a record is initialised.
        unsafe { Records::<T, LISTS>::drop_item(&mut self.vacate(id).item) };
    }

    /// Removes an item that is in no list, and that has nothing to drop.
    #[inline(always)]
    pub fn forget(&mut self, id: Id<K>) {
        self.vacate(id);
    }

    #[inline(always)]
    fn vacate(&mut self, id: Id<K>) -> &mut Record<T, LISTS> {
        let record = self.records.used_mut(id);
        record.generation = (record.generation | 1).wrapping_add(1);
        self.free.push(id, record);
        self.len -= 1;
        record
    }

    #[inline(always)]
    pub fn occupied(&mut self, handle: Handle<K>) -> Option<Occupied<'_, T, K, LISTS>> {
        let record = self.records.all.nth_mut(handle.id.0)?;
        let (free, len) = (&mut self.free, &mut self.len);
        (record.generation == handle.generation).then_some(Occupied { record, handle, free, len })
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle<K>) -> Option<&T> {
        let record = self.records.all.nth(handle.id.0)?;
        // SAFETY: a handle's generation is odd.
        (record.generation == handle.generation).then(|| unsafe { record.item.assume_init_ref() })
    }

    #[inline(always)]
    pub fn get_mut(&mut self, handle: Handle<K>) -> Option<&mut T> {
        let record = self.records.all.nth_mut(handle.id.0)?;
        // SAFETY: a handle's generation is odd.
        (record.generation == handle.generation).then(|| unsafe { record.item.assume_init_mut() })
    }

    /// The handle of an item that is in the slab.
    #[inline]
    pub fn handle(&self, id: Id<K>) -> Handle<K> {
        Handle {
            id,
            generation: self.records.all.nth(id.0).map_or(0, |record| record.generation) | 1,
        }
    }

    /// The first item after `previous`, in the order of their positions.
    pub fn next_used(&self, previous: Option<Id<K>>) -> Option<Id<K>> {
        let is_used = |&index: &usize| self.records.is_used(index);
        (previous.map_or(0, |id| id.index() + 1)..self.records.all.len()).find(is_used).map(Id::at)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id<K>> {
        core::iter::successors(self.next_used(None), |&id| self.next_used(Some(id)))
    }

    /// The record of an id that is joining a list or is in one. Such an id was given out by this
    /// slab, which never loses a record, so it needs no check of bounds. On a microcontroller a stand-in for
    /// a broken invariant could bring any id, so there it is clamped.
    #[inline(always)]
    fn linked(&self, id: Id<K>) -> NonNull<Record<T, LISTS>> {
        debug_assert!(id.index() < self.records.all.len());
        let position = id.0.get() as usize;
        let position =
            if IS_MICROCONTROLLER { position.min(self.records.all.len()) } else { position };
        // SAFETY: it is in bounds, as above.
        unsafe { self.records.all.start().add(position).sub(1) }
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
        assert!(IS_MICROCONTROLLER || record.is_used());
        // SAFETY: the item of a used record is initialised, and on a microcontroller every item is.
        (unsafe { record.item.assume_init_mut() }, &record.links)
    }

    /// The bytes that a trim might release.
    #[inline]
    pub const fn spare_bytes(&self) -> usize {
        self.records.spare_bytes(self.len)
    }

    /// Releases the pages that hold no item.
    pub fn trim(&mut self) {
        self.records.trim(&mut self.free, self.len);
    }
}

/// An item that has been looked up once, to be used and then perhaps removed.
pub struct Occupied<'a, T, K, const LISTS: usize> {
    record: &'a mut Record<T, LISTS>,
    handle: Handle<K>,
    free: &'a mut FreeList<K>,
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
        self.free.push(self.handle.id, self.record);
        *self.len -= 1;
    }
}

/// The worker indexes only by ids that it knows to be in use.
impl<T, K: Copy, const LISTS: usize> Index<Id<K>> for Slab<T, K, LISTS> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id<K>) -> &T {
        // SAFETY: the item of such a record is initialised.
        unsafe { self.records.used(id).item.assume_init_ref() }
    }
}

impl<T, K: Copy, const LISTS: usize> IndexMut<Id<K>> for Slab<T, K, LISTS> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<K>) -> &mut T {
        // SAFETY: the item of such a record is initialised.
        unsafe { self.records.used_mut(id).item.assume_init_mut() }
    }
}
