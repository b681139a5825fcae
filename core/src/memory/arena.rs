//! Carving the caller's storage into typed tables.

use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::{Buffer, Lease};
use crate::{SetupError, SetupErrorKind};

/// Zeroed, aligned bytes for a `static`. Its size is the only place where sizes appear.
///
/// ```
/// use rclink::storage::Storage;
/// use rclink::Config;
///
/// const CONFIG: Config = Config::small();
/// type IfaceStorage = Storage<{ CONFIG.iface_storage_bytes() }>;
///
/// // Firmware gets this reference from `static_cell` or `cortex_m::singleton!`.
/// let storage: &'static mut IfaceStorage = Box::leak(Box::new(Storage::new()));
/// let for_open: rclink::Buffer = storage.lend();
/// ```
///
/// It can be lent only once:
///
/// ```compile_fail,E0499
/// let storage = Box::leak(Box::new(rclink::storage::Storage::<64>::new()));
/// let (one, another) = (storage.lend(), storage.lend());
/// ```
#[repr(C, align(64))]
pub struct Storage<const BYTES: usize>([u8; BYTES]);

impl<const BYTES: usize> Storage<BYTES> {
    /// All zeros, so a `static` of it takes no flash.
    pub const fn new() -> Self {
        Self([0; BYTES])
    }

    /// Lends the bytes for good.
    pub const fn lend(&'static mut self) -> Buffer {
        Buffer::from_static(&mut self.0)
    }
}

impl<const BYTES: usize> Default for Storage<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BYTES: usize> fmt::Debug for Storage<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Storage<{BYTES}>")
    }
}

/// Hands out the pieces of one buffer, at set-up. Nothing is ever given back.
#[derive(Debug)]
pub struct Arena {
    rest: Buffer,
    /// Tells this use of the storage from an earlier one.
    pub(crate) salt: u64,
}

impl Arena {
    /// An arena over the whole capacity of `storage`.
    ///
    /// # Errors
    /// If the storage has fewer than `needed` bytes.
    pub fn new(mut storage: Buffer, needed: usize) -> Result<Self, SetupError> {
        if storage.capacity() < needed {
            let offered = storage.capacity() as u64;
            return Err(Self::TOO_SMALL.with_value(offered, "bytes").with_limit(needed as u64));
        }
        storage.set_len(storage.capacity()).map_err(|_| Self::TOO_SMALL)?;
        Ok(Self { rest: storage, salt: 0 })
    }

    const TOO_SMALL: SetupError = SetupError::new(
        SetupErrorKind::Exhausted,
        "laying out the storage",
        "too small; size it with storage_bytes() of the same configuration",
    );

    /// The most bytes that [`table`](Self::table) takes for `len` items.
    pub const fn table_bytes<T>(len: usize) -> usize {
        let len = if len == 0 { 1 } else { len };
        size_of::<T>().saturating_mul(len).saturating_add(align_of::<T>() - 1)
    }

    /// Takes `len` bytes that start at a multiple of `align`, a power of two.
    ///
    /// # Errors
    /// If too little is left.
    #[inline(always)]
    pub fn bytes(&mut self, len: usize, align: usize) -> Result<Buffer, SetupError> {
        self.take(len, align).ok_or(Self::TOO_SMALL)
    }

    /// The error is added inline, so that a constructor's many failures share one copy of it.
    fn take(&mut self, len: usize, align: usize) -> Option<Buffer> {
        let padding = self.rest.whole().addr().get().wrapping_neg() & align.wrapping_sub(1);
        let mut taken = self.rest.split_off(padding).ok()?;
        self.rest = taken.split_off(len).ok()?;
        Some(taken)
    }

    /// Takes a table of `len` items, each made from its index.
    ///
    /// # Errors
    /// If too little is left.
    pub fn table<T>(
        &mut self,
        len: usize,
        mut item: impl FnMut(usize) -> T,
    ) -> Result<Table<T>, SetupError> {
        self.place(len, |items: NonNull<T>, last| {
            for index in 0..last + 1 {
                // SAFETY: the memory has room for `last + 1` items.
                unsafe { items.add(index).write(item(index)) };
            }
        })
    }

    /// Takes a table of `items`, which is not empty. They then stay in place.
    ///
    /// # Errors
    /// If too little is left.
    pub fn array<T, const N: usize>(&mut self, items: [T; N]) -> Result<Table<T>, SetupError> {
        const { assert!(N > 0) };
        // SAFETY: the memory has room for `N` items.
        self.place(N, |table: NonNull<T>, _| unsafe { table.cast().write(items) })
    }

    /// Takes aligned memory for a table, and has `fill` initialise it up to the index it is given.
    fn place<T>(
        &mut self,
        len: usize,
        fill: impl FnOnce(NonNull<T>, usize),
    ) -> Result<Table<T>, SetupError> {
        let last = len.saturating_sub(1);
        let bytes = size_of::<T>().saturating_mul(last + 1);
        let (memory, lease) = self.bytes(bytes, align_of::<T>())?.into_raw();
        let items = memory.cast::<T>();
        fill(items, last);
        Ok(Table { items, len, last, _lease: lease })
    }
}

/// An owned slice in an [`Arena`].
pub struct Table<T> {
    items: NonNull<T>,
    len: usize,
    /// The highest initialised index. Even an empty table has one item, for `at` to fall back on.
    last: usize,
    _lease: Lease,
}

impl<T> Table<T> {
    /// The item at an index that the table's owner made itself, and so knows to be in range.
    ///
    /// # Panics
    /// If it is not. A release build for bare metal, which must link with no panic, gives the last
    /// item instead.
    #[inline]
    pub fn at(&self, index: usize) -> &T {
        // SAFETY: the item is initialised.
        unsafe { self.item(index).as_ref() }
    }

    /// As [`at`](Self::at), to change the item.
    #[inline]
    pub fn at_mut(&mut self, index: usize) -> &mut T {
        // SAFETY: the item is initialised, and is ours alone.
        unsafe { self.item(index).as_mut() }
    }

    #[inline]
    fn item(&self, index: usize) -> NonNull<T> {
        let clamps = !crate::CHECKS_INVARIANTS;
        assert!(clamps || index < self.len, "a table's index is out of range");
        // SAFETY: either way the index is at most `last`, so it is within the table.
        unsafe { self.items.add(if clamps { index.min(self.last) } else { index }) }
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the table owns `len` initialised items.
        unsafe { NonNull::slice_from_raw_parts(self.items, self.len).as_ref() }
    }
}

impl<T> DerefMut for Table<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { NonNull::slice_from_raw_parts(self.items, self.len).as_mut() }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: these items are initialised, and are not used again.
        unsafe { NonNull::slice_from_raw_parts(self.items, self.last + 1).drop_in_place() };
    }
}

// SAFETY: a table owns its items as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Table<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Table<T> {}

impl<T> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} items)", self.len)
    }
}
