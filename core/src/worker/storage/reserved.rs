//! A vector in storage that is set aside, but not touched until it is needed.

use core::num::NonZeroU32;
use core::ops::{Deref, DerefMut, Range};
use core::ptr::NonNull;

use crate::memory::{Arena, Lease};
use crate::{Buffer, SetupError};

/// Hands the whole pages within a range of a [`Reservation`] back to the system.
pub type ReleasePages = unsafe fn(NonNull<[u8]>);

/// A worker's storage, and the way to give back pages that a burst has left unused. A [`Buffer`]
/// converts into one that gives nothing back.
#[derive(Debug)]
pub struct Reservation {
    storage: Buffer,
    release: Option<ReleasePages>,
}

impl Reservation {
    /// Storage whose unused pages go to `release`.
    ///
    /// # Safety
    /// `release` is sound for any range of `storage` that no reference covers. It leaves the range
    /// readable and writable, with each aligned word of it either zero or unchanged.
    pub const unsafe fn new(storage: Buffer, release: ReleasePages) -> Self {
        Self { storage, release: Some(release) }
    }
}

impl From<Buffer> for Reservation {
    fn from(storage: Buffer) -> Self {
        Self { storage, release: None }
    }
}

/// A reservation that is being divided among the worker's containers.
pub struct Layout {
    pub arena: Arena,
    release: Option<ReleasePages>,
}

impl Layout {
    pub fn new(reservation: Reservation, needed: usize) -> Result<Self, SetupError> {
        Ok(Self { arena: Arena::new(reservation.storage, needed)?, release: reservation.release })
    }
}

/// A vector of a fixed capacity. It never drops its items.
pub struct Reserved<T> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
    /// The greatest length since the unused end was last released.
    high_water: usize,
    release: Option<ReleasePages>,
    _lease: Lease,
}

impl<T> Reserved<T> {
    pub const fn storage_bytes(capacity: usize) -> usize {
        size_of::<T>().saturating_mul(capacity).saturating_add(align_of::<T>() - 1)
    }

    pub fn new(layout: &mut Layout, capacity: usize) -> Result<Self, SetupError> {
        let bytes = size_of::<T>().saturating_mul(capacity);
        let (memory, _lease) = layout.arena.bytes(bytes, align_of::<T>())?.into_raw();
        let release = layout.release;
        Ok(Self { start: memory.cast(), len: 0, capacity, high_water: 0, release, _lease })
    }

    #[inline(always)]
    pub const fn start(&self) -> NonNull<T> {
        self.start
    }

    pub const fn capacity(&self) -> usize {
        self.capacity
    }

    #[allow(dead_code, reason = "a microcontroller releases nothing")]
    pub const fn can_release(&self) -> bool {
        self.release.is_some()
    }

    /// The item at `position`, counted from 1.
    #[inline(always)]
    pub fn nth(&self, position: NonZeroU32) -> Option<&T> {
        let position = position.get() as usize;
        if position > self.len {
            return None;
        }
        // SAFETY: the first `len` items have been written.
        Some(unsafe { self.start.add(position).sub(1).as_ref() })
    }

    #[inline(always)]
    pub fn nth_mut(&mut self, position: NonZeroU32) -> Option<&mut T> {
        let position = position.get() as usize;
        if position > self.len {
            return None;
        }
        // SAFETY: as in `nth`, and the storage is this vector's alone.
        Some(unsafe { self.start.add(position).sub(1).as_mut() })
    }

    /// Appends `item`, unless the vector is full.
    pub fn push(&mut self, item: T) {
        if self.len < self.capacity {
            // SAFETY: the storage has room for `capacity` items.
            unsafe { self.start.add(self.len).write(item) };
            self.len += 1;
            self.high_water = self.high_water.max(self.len);
        }
    }

    pub fn pop(&mut self) -> Option<T>
    where
        T: Copy,
    {
        self.last().copied().inspect(|_| self.len -= 1)
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Releases the pages beyond the last item.
    pub fn trim(&mut self) {
        let end = core::mem::replace(&mut self.high_water, self.len);
        // SAFETY: no item lies there.
        unsafe { self.release(self.len..end) };
    }

    /// Releases the pages under `items`.
    ///
    /// # Safety
    /// The range is within the capacity, and its items stay valid if any of their words are zeroed.
    pub unsafe fn release(&mut self, items: Range<usize>) {
        let Some(release) = self.release else { return };
        // SAFETY: the caller's promise, and `&mut self` shows that no reference covers the range.
        unsafe {
            let start = self.start.add(items.start).cast();
            release(NonNull::slice_from_raw_parts(start, items.len() * size_of::<T>()));
        }
    }
}

impl<T> Deref for Reserved<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` items have been written.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_ref() }
    }
}

impl<T> DerefMut for Reserved<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the storage is this vector's alone.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_mut() }
    }
}

// SAFETY: it owns its items, as a `Vec` does.
unsafe impl<T: Send> Send for Reserved<T> {}
