//! Anonymous files that cannot shrink, and mappings of them.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{NonNull, null_mut};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{self, Errno};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::front::{Doorbells, Front};
use crate::memory::table::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    Read,
    ReadWrite,
}

/// A sparse file that can only grow. Only the pages that have been touched take memory.
#[derive(Debug)]
pub struct Segment(OwnedFd);

impl Segment {
    pub fn create(name: &CStr, len: u64) -> io::Result<Self> {
        let file = Self(fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        file.grow_to(len).map(|()| file)
    }

    pub fn grow_to(&self, len: u64) -> io::Result<()> {
        if len <= self.len()? {
            return Ok(());
        }
        // Going past the limit would raise a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len) {
            return Err(Errno::FBIG);
        }
        fs::ftruncate(self, len)
    }

    /// Fixes what can be done with it from now on. Mappings that exist keep their rights.
    pub fn seal(&self, rights: Rights) -> io::Result<()> {
        let mut seals = SealFlags::SEAL;
        seals.set(SealFlags::FUTURE_WRITE | SealFlags::GROW, rights == Rights::Read);
        fs::fcntl_add_seals(self, seals)
    }

    /// Takes a peer's file, unless touching a mapping of it could ever raise `SIGBUS`.
    pub fn adopt(file: OwnedFd) -> Option<Self> {
        // The other kind of file that has seals is made of huge pages, which can run out.
        let is_safe = fs::fcntl_get_seals(&file).ok()?.contains(SealFlags::SHRINK)
            && fs::fstatfs(&file).ok()?.f_type == libc::TMPFS_MAGIC as fs::FsWord;
        is_safe.then_some(Self(file))
    }

    pub fn len(&self) -> io::Result<u64> {
        fs::fstat(self)?.st_size.try_into().map_err(|_| Errno::RANGE)
    }

    pub fn map(&self, offset: u64, len: usize, rights: Rights) -> io::Result<Mapping> {
        if offset.checked_add(len as u64).ok_or(Errno::RANGE)? > self.len()? {
            return Err(Errno::RANGE);
        }
        self.map_ahead(offset, len, rights)
    }

    /// Maps a range that the file may not have reached yet. Touching a page beyond its
    /// [`len`](Self::len) raises `SIGBUS`.
    pub fn map_ahead(&self, offset: u64, len: usize, rights: Rights) -> io::Result<Mapping> {
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, rights == Rights::ReadWrite);
        // SAFETY: the kernel chooses an unused address.
        let start =
            unsafe { mm::mmap(null_mut(), len, protection, MapFlags::SHARED, self, offset) };
        Mapping::own(start?, len)
    }

    /// The word at `offset`, or zero past the end. Unlike a load, this gives no memory to a hole.
    pub fn word(&self, offset: u64) -> u64 {
        let mut word = [0; 8];
        let _ = io::pread(self, &mut word, offset);
        u64::from_ne_bytes(word)
    }

    /// Frees whole pages, in every process. They then read as zeros. gVisor refuses this.
    pub fn release(&self, offset: u64, len: usize) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        io::retry_on_intr(|| fs::fallocate(self, flags, offset, len as u64))
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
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

/// A page that the kernel zeroes in a forked child, which is cheaper to ask than `getpid`.
#[derive(Debug)]
pub struct ForkMark(Mapping);

impl ForkMark {
    pub fn new() -> io::Result<Self> {
        let page = Mapping::private(1)?;
        // SAFETY: the page is this value's alone. Where the advice is refused it stays zero.
        unsafe {
            let advised = mm::madvise(page.start().as_ptr().cast(), 1, Advice::LinuxWipeOnFork);
            page.start().write(advised.is_ok().into());
        }
        Ok(Self(page))
    }

    /// If so, this is the process that made it.
    #[inline]
    pub fn is_intact(&self) -> bool {
        // SAFETY: the page is mapped, and only the kernel changes it.
        unsafe { self.0.start().read_volatile() != 0 }
    }
}

/// A type that can lie in memory which another process changes at will.
///
/// # Safety
/// It consists of atomic integers alone.
pub unsafe trait Atomics {}

// SAFETY: each doorbell is a summary and an array, of `AtomicU64`.
unsafe impl Atomics for Doorbells {}
// SAFETY: it is the doorbells and an array of `AtomicU64`.
unsafe impl Atomics for Front {}
// SAFETY: its fields are `AtomicU64`.
unsafe impl Atomics for Entry {}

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

/// A segment that is an array of `T`.
#[derive(Debug)]
pub struct SharedSlice<T>(Mapping, PhantomData<T>);

impl<T: Atomics> SharedSlice<T> {
    /// Maps as many items as the segment has, up to `most`. The rights are as for [`Shared::map`].
    pub fn map(segment: &Segment, most: usize, rights: Rights) -> io::Result<Self> {
        let len = segment.len()?.min((most * size_of::<T>()) as u64);
        Ok(Self(segment.map(0, len as usize, rights)?, PhantomData))
    }
}

impl<T: Atomics> Deref for SharedSlice<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let len = self.0.len() / size_of::<T>();
        // SAFETY: as for `Shared`.
        unsafe { NonNull::slice_from_raw_parts(self.0.start().cast(), len).as_ref() }
    }
}
