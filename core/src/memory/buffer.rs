//! Memory that has one owner at a time.

use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::{Lease, MAX_DEVICES};
use crate::slot::Slot;
use crate::{Error, Invalid};

/// Owned bytes that a device can be trusted with.
///
/// A buffer is used as a slice. A zero-copy operation takes it, and hands it back when the device
/// has finished; forgetting one only leaks it. On a host, `rclink_host::allocate` and
/// `allocate_for` make one. An operation moves the whole slice, so [`set_len`](Self::set_len) first.
///
/// ```compile_fail,E0382
/// # use rclink::transport::{Endpoint, EndpointOps, RemoteKey};
/// # use rclink::Buffer;
/// fn scribble(iface: &mut impl EndpointOps, to: Endpoint, key: RemoteKey, mut buffer: Buffer) {
///     let _ = iface.put_zcopy(to, key, buffer);
///     buffer[0] = 1; // The device may be reading it.
/// }
/// ```
///
/// ```compile_fail,E0505
/// # use rclink::transport::{Endpoint, EndpointOps, RemoteKey};
/// # use rclink::Buffer;
/// fn peek(iface: &mut impl EndpointOps, from: Endpoint, key: RemoteKey, buffer: Buffer) -> u8 {
///     let view = &buffer[..];
///     let _ = iface.get_zcopy(from, key, buffer);
///     view[0] // The device may be writing it.
/// }
/// ```
///
/// ```compile_fail,E0597
/// let mut on_the_stack = [0; 64];
/// let buffer = rclink::Buffer::from_static(&mut on_the_stack); // It could outlive the frame.
/// ```
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    pub(crate) lease: Lease,
    /// Where to look in an iface's registry, newest first. These are only hints: the iface checks
    /// that its own entry covers the bytes, so another iface's slot does no harm.
    pub(crate) registrations: [Option<Slot>; MAX_DEVICES],
}

impl Buffer {
    /// A buffer over memory that lives for ever.
    pub const fn from_static(memory: &'static mut [u8]) -> Self {
        // SAFETY: the reference was the only way to the bytes, and they are never freed.
        unsafe { Self::from_raw(NonNull::from_mut(memory), Lease::STATIC) }
    }

    /// A buffer over foreign memory, such as a packet pool or an allocator's block.
    ///
    /// # Safety
    /// `memory` is initialised, readable and writable, and nothing else touches it. That holds
    /// until `lease` frees it or, with [`Lease::STATIC`], until every buffer and region made from
    /// it is gone and no iface has it registered.
    pub const unsafe fn from_raw(memory: NonNull<[u8]>, lease: Lease) -> Self {
        let (start, len) = (memory.cast(), memory.len());
        Self { start, len, capacity: len, lease, registrations: [None; MAX_DEVICES] }
    }

    /// Takes the buffer apart: all its memory, and what keeps that alive.
    pub fn into_raw(self) -> (NonNull<[u8]>, Lease) {
        (self.whole(), self.lease)
    }

    /// The bytes that the buffer owns, which is the most that its length can be.
    pub const fn capacity(&self) -> usize {
        self.capacity
    }

    /// Sets how many bytes the slice has, and so how many an operation moves. No byte changes.
    ///
    /// # Errors
    /// [`Invalid::TooLong`] beyond the capacity.
    pub fn set_len(&mut self, len: usize) -> Result<(), Error> {
        if len > self.capacity {
            return Err(Error::too_long(self.capacity));
        }
        self.len = len;
        Ok(())
    }

    /// Splits off the memory from `at` on. Both parts stay registered.
    ///
    /// # Errors
    /// [`Invalid::OutOfBounds`] beyond the capacity.
    pub fn split_off(&mut self, at: usize) -> Result<Self, Error> {
        let capacity = self.capacity.checked_sub(at).ok_or(Invalid::OutOfBounds)?;
        // SAFETY: the range is within the capacity, and this buffer gives it up below.
        let mut rest = unsafe { self.part(at, capacity, self.lease.clone()) };
        rest.len = self.len.saturating_sub(at);
        self.len = self.len.min(at);
        self.capacity = at;
        Ok(rest)
    }

    /// A second buffer over `len` of this one's bytes, from `offset`, which shares its registrations.
    ///
    /// # Safety
    /// The range is within the capacity, `lease` keeps it alive, and the two buffers are not used
    /// in ways that conflict.
    #[inline]
    pub const unsafe fn part(&self, offset: usize, len: usize, lease: Lease) -> Self {
        // SAFETY: the caller's promise.
        let start = unsafe { self.start.add(offset) };
        Self { start, len, capacity: len, lease, registrations: self.registrations }
    }

    /// The bytes up to the length, without making a reference to them.
    pub(crate) const fn raw(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }

    /// The bytes up to the capacity, without making a reference to them.
    pub(crate) const fn whole(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.capacity)
    }
}

/// An empty buffer.
impl Default for Buffer {
    fn default() -> Self {
        Self::from_static(&mut [])
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer owns these initialised bytes, and no device uses a buffer that the
        // program holds.
        unsafe { self.raw().as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { self.raw().as_mut() }
    }
}

// SAFETY: a buffer owns its bytes as a `Box<[u8]>` does.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes at {:p})", self.len, self.capacity, self.start)
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Buffer {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "Buffer({} of {} bytes)", self.len, self.capacity);
    }
}

/// What the device knows of the local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MemoryKind {
    /// Nothing, so a zero-copy protocol pays to register it.
    Unregistered,
    /// It is registered as read-only. Linux pins memory that takes windows as writable, so it has none.
    ReadOnly,
    /// It is registered.
    Registered,
    /// It is registered, and the device allocated it.
    Device,
}
