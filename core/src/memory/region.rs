//! Memory that peers can reach.

use core::ptr::NonNull;
use core::sync::atomic::{Ordering, fence};

use super::{
    Atomic, AtomicMode, AtomicRequest, Buffer, MAX_DEVICES, ReadOnlyBuffer, Word, read_shared,
    write_shared,
};
use crate::slot::Slot;
use crate::{Error, Invalid};

/// Memory that may be exposed to peers with [`MemoryOps::expose`](crate::MemoryOps::expose).
///
/// A peer can change it at any moment, so it lends no slice: bytes are copied in and out, and
/// words are accessed atomically. A copy that races with a peer may see part of its write,
/// but each byte is one that was written, and what has been copied out does not change.
///
/// ```compile_fail,E0608
/// fn peek(region: &rclink::Region) -> u8 {
///     region[0]
/// }
/// ```
#[derive(Debug)]
pub struct Region {
    /// Never dereferenced while the region exists, unless it is read-only.
    pub(crate) buffer: Buffer,
    mode: AtomicMode,
    /// Its bytes are shared, and may not be writable.
    pub(crate) is_read_only: bool,
    pub(crate) exposures: [Option<Exposure>; MAX_DEVICES],
}

/// Where an iface has recorded a region. Read-only regions can have the same bytes, so those do not
/// tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exposure {
    /// The address of the iface's registry, without its lowest and highest bits.
    pub registry: u32,
    pub slot: Slot,
}

impl Region {
    /// A region over `buffer`'s bytes, on which the device performs atomic operations.
    pub const fn new(buffer: Buffer) -> Self {
        Self::with_atomic_mode(buffer, AtomicMode::Device)
    }

    /// A region over `buffer`'s bytes, with this atomic mode for life.
    pub const fn with_atomic_mode(buffer: Buffer, mode: AtomicMode) -> Self {
        Self { buffer, mode, is_read_only: false, exposures: [None; MAX_DEVICES] }
    }

    /// A region that can be exposed only for [`Access::READ`](crate::Access::READ). The methods that
    /// would change it give [`Invalid::AccessDenied`].
    pub fn read_only(buffer: ReadOnlyBuffer) -> Self {
        Self { is_read_only: true, ..Self::new(buffer.0) }
    }

    /// Turns the region back into a buffer.
    ///
    /// # Errors
    /// Returns the region unless every iface that exposed it has revoked it, and it is writable.
    pub fn into_buffer(self) -> Result<Buffer, Self> {
        let is_exposed = self.exposures.iter().any(Option::is_some);
        if is_exposed || self.is_read_only { Err(self) } else { Ok(self.buffer) }
    }

    /// The size in bytes.
    pub const fn len(&self) -> usize {
        self.buffer.raw().len()
    }

    /// Whether the size is zero.
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Who performs atomic operations on it.
    pub const fn atomic_mode(&self) -> AtomicMode {
        self.mode
    }

    /// Copies bytes out, from `offset`.
    ///
    /// # Errors
    /// [`Invalid::OutOfBounds`].
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let source = self.locate(offset, into.len())?;
        if self.is_read_only {
            into.copy_from_slice(self.buffer.get(offset..offset + into.len()).unwrap_or_default());
            return Ok(());
        }
        fence(Ordering::Acquire);
        // SAFETY: the range is in bounds, and no reference covers a region, `into` included.
        unsafe { read_shared(source.as_ptr(), into) };
        Ok(())
    }

    /// Copies bytes in, at `offset`. As in a put, each is stored once, and the last word last.
    ///
    /// # Errors
    /// [`Invalid::OutOfBounds`].
    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.check_writable()?;
        let target = self.locate(offset, bytes.len())?;
        // SAFETY: as in `read`.
        unsafe { write_shared(target.as_ptr(), bytes) };
        fence(Ordering::Release);
        Ok(())
    }

    /// Loads the word at `offset`, with acquire ordering.
    ///
    /// # Errors
    /// [`Invalid::OutOfBounds`] or [`Invalid::Misaligned`].
    #[inline]
    pub fn load<W: Word>(&self, offset: usize) -> Result<W, Error> {
        let word = self.locate_word::<W>(offset)?;
        // SAFETY: the word is in bounds and aligned. An atomic load may write on some CPUs, so a word
        // that nothing changes is read plainly.
        Ok(unsafe { if self.is_read_only { word.cast().read() } else { W::load(word.cast()) } })
    }

    /// Stores the word at `offset`, with release ordering.
    ///
    /// # Errors
    /// [`Invalid::OutOfBounds`] or [`Invalid::Misaligned`].
    #[inline]
    pub fn store<W: Word>(&mut self, offset: usize, value: W) -> Result<(), Error> {
        self.check_writable()?;
        let word = self.locate_word::<W>(offset)?;
        // SAFETY: the word is in bounds and aligned.
        unsafe { W::store(word.cast(), value) };
        Ok(())
    }

    /// Performs `atomic` on the word at `offset`, and returns the old value.
    ///
    /// # Errors
    /// As for [`load`](Self::load), or [`Invalid::AtomicMode`] unless the mode is
    /// [`AtomicMode::Cpu`].
    pub fn update<W: Word>(&mut self, offset: usize, atomic: Atomic<W>) -> Result<W, Error> {
        self.check_writable()?;
        if self.mode != AtomicMode::Cpu {
            return Err(Invalid::AtomicMode.into());
        }
        let word = self.locate_word::<W>(offset)?;
        // SAFETY: the word is in bounds and aligned, and no reference covers a region.
        Ok(W::truncate(unsafe { AtomicRequest::from(atomic).execute(word) }))
    }

    #[inline]
    const fn check_writable(&self) -> Result<(), Invalid> {
        if self.is_read_only { Err(Invalid::AccessDenied) } else { Ok(()) }
    }

    #[inline]
    fn locate(&self, offset: usize, len: usize) -> Result<NonNull<u8>, Invalid> {
        if offset > self.len() || len > self.len() - offset {
            return Err(Invalid::OutOfBounds);
        }
        // SAFETY: `offset` is within the buffer.
        Ok(unsafe { self.buffer.raw().cast::<u8>().add(offset) })
    }

    #[inline]
    fn locate_word<W>(&self, offset: usize) -> Result<NonNull<u8>, Invalid> {
        let word = self.locate(offset, size_of::<W>())?;
        let aligned = word.addr().get().is_multiple_of(size_of::<W>());
        if aligned { Ok(word) } else { Err(Invalid::Misaligned) }
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Region {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "Region({} bytes, {})", self.len(), self.mode);
    }
}
