//! Anonymous files that cannot shrink, and mappings of them.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{NonNull, null_mut};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{self, Errno};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::memory::table::{Intent, Table};
use crate::ring::Doorbell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    Read,
    ReadWrite,
}

/// A sparse file of a fixed size. Only the pages that have been touched take memory.
#[derive(Debug)]
pub struct Segment {
    file: OwnedFd,
    len: u64,
}

impl Segment {
    pub fn create(name: &CStr, len: u64) -> io::Result<Self> {
        // Going past the limit would raise a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len) {
            return Err(Errno::FBIG);
        }
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, len)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        Ok(Self { file, len })
    }

    /// Fixes what can be done with it from now on. Mappings that exist keep their rights.
    pub fn seal(&self, rights: Rights) -> io::Result<()> {
        let mut seals = SealFlags::SEAL;
        seals.set(SealFlags::FUTURE_WRITE, rights == Rights::Read);
        fs::fcntl_add_seals(&self.file, seals)
    }

    /// Takes a peer's file, unless touching a mapping of it could ever raise `SIGBUS`.
    pub fn adopt(file: OwnedFd) -> Option<Self> {
        // The other kind of file that has seals is made of huge pages, which can run out.
        let is_safe = fs::fcntl_get_seals(&file).ok()?.contains(SealFlags::SHRINK)
            && fs::fstatfs(&file).ok()?.f_type == libc::TMPFS_MAGIC as fs::FsWord;
        let len = fs::fstat(&file).ok()?.st_size.try_into().ok()?;
        is_safe.then_some(Self { file, len })
    }

    pub fn map(&self, offset: u64, len: usize, rights: Rights) -> io::Result<Mapping> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.len) {
            return Err(Errno::RANGE);
        }
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, rights == Rights::ReadWrite);
        // SAFETY: the kernel chooses an unused address.
        let start =
            unsafe { mm::mmap(null_mut(), len, protection, MapFlags::SHARED, self, offset) };
        Mapping::own(start?, len)
    }

    /// Whether the word at `offset` is zero. Unlike a load, this gives no memory to a hole.
    pub fn is_blank(&self, offset: u64) -> bool {
        let mut word = [0; 4];
        io::pread(self, &mut word, offset).is_ok() && word == [0; 4]
    }

    /// Frees whole pages, in every process. They then read as zeros.
    pub fn release(&self, offset: u64, len: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // If this fails, they are freed with the file.
        let _ = fs::fallocate(self, flags, offset, len as u64);
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Pages that are unmapped on drop.
#[derive(Debug)]
pub struct Mapping(NonNull<[u8]>);

impl Mapping {
    /// Private pages. Unlike a segment's, they are refused if the system could never supply them.
    pub fn private(len: usize) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe { mm::mmap_anonymous(null_mut(), len, protection, MapFlags::PRIVATE) };
        Self::own(start?, len)
    }

    fn own(start: *mut std::ffi::c_void, len: usize) -> io::Result<Self> {
        let start = NonNull::new(start.cast()).ok_or(Errno::NOMEM)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }

    pub const fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }

    pub const fn len(&self) -> usize {
        self.0.len()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever has a pointer into the pages holds the mapping too.
        let _ = unsafe { mm::munmap(self.start().as_ptr().cast(), self.len()) };
    }
}

// SAFETY: a mapping belongs to the process, and touching it takes `unsafe`.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

/// A type that can lie in memory which another process changes at will.
///
/// # Safety
/// It consists of atomic integers alone.
pub unsafe trait Atomics {}

// SAFETY: it is a summary and an array, of `AtomicU64`.
unsafe impl Atomics for Doorbell {}
// SAFETY: it is an array of entries, whose fields are `AtomicU64`.
unsafe impl Atomics for Table {}
// SAFETY: it is an `AtomicU64`.
unsafe impl Atomics for Intent {}

/// A `T` at the start of a segment.
#[derive(Debug)]
pub struct Shared<T>(Mapping, PhantomData<T>);

impl<T: Atomics> Shared<T> {
    /// With [`Rights::Read`], only relaxed loads may be used on it.
    pub fn map(segment: &Segment, rights: Rights) -> io::Result<Self> {
        Ok(Self(segment.map(0, size_of::<T>(), rights)?, PhantomData))
    }
}

impl<T: Atomics> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned and large enough, and any bytes are a valid `T`.
        unsafe { self.0.start().cast().as_ref() }
    }
}
