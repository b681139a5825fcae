//! One allocation from the system.

use std::alloc::{self, Layout};
use std::ptr::{NonNull, null_mut};

use rclink::Buffer;
use rclink::storage::{Lease, Ledger, Reservation};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

pub const HUGE_PAGE: usize = 2 << 20;

enum Origin {
    Mapping(NonNull<[u8]>),
    Heap(Layout),
}

/// Zeroed memory, which is freed on drop.
#[repr(C)]
pub struct Block {
    /// First, so that a pointer to it is a pointer to the block.
    ledger: Ledger,
    bytes: NonNull<[u8]>,
    origin: Origin,
}

impl Block {
    pub fn huge_pages(len: usize) -> Option<Self> {
        let flags = MapFlags::HUGETLB | MapFlags::HUGE_2MB;
        Self::map(len, len.checked_next_multiple_of(HUGE_PAGE)?, 1, flags)
    }

    pub fn transparent_huge_pages(len: usize) -> Option<Self> {
        let pages = len.checked_next_multiple_of(HUGE_PAGE)?;
        let block = Self::map(len, pages.checked_add(HUGE_PAGE)?, HUGE_PAGE, MapFlags::empty())?;
        // SAFETY: the range lies within the mapping, and the advice changes no contents. Without
        // it the pages are merely small.
        let _ = unsafe { mm::madvise(block.bytes.as_ptr().cast(), pages, Advice::LinuxHugepage) };
        Some(block)
    }

    pub fn mapping(len: usize) -> Option<Self> {
        Self::map(len, len, 1, MapFlags::empty())
    }

    /// A mapping of which little will be touched. It stays in small pages, even where the system
    /// makes all others huge, and may be larger than the machine's memory.
    pub fn small_pages(len: usize) -> Option<Self> {
        let block = Self::map(len, len, 1, MapFlags::NORESERVE)?;
        // SAFETY: the range is the mapping, and the advice changes no contents.
        let _ = unsafe { mm::madvise(block.bytes.as_ptr().cast(), len, Advice::LinuxNoHugepage) };
        Some(block)
    }

    pub fn heap(len: usize) -> Option<Self> {
        let layout = Layout::from_size_align(len.max(1), 64).ok()?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self::new(start, len, Origin::Heap(layout)))
    }

    /// Maps `mapped` bytes, which is enough for `len` at a multiple of `align`.
    fn map(len: usize, mapped: usize, align: usize, flags: MapFlags) -> Option<Self> {
        // A 32-bit kernel can map more than a slice may hold.
        isize::try_from(mapped).ok()?;
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, flags | MapFlags::PRIVATE);
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe { mm::mmap_anonymous(null_mut(), mapped, rights, flags) }.ok()?;
        let start = NonNull::new(start.cast::<u8>())?;
        let origin = Origin::Mapping(NonNull::slice_from_raw_parts(start, mapped));
        // SAFETY: the mapping has room for the padding.
        Some(Self::new(unsafe { start.add(start.align_offset(align)) }, len, origin))
    }

    fn new(start: NonNull<u8>, len: usize, origin: Origin) -> Self {
        let free = |ledger: NonNull<Ledger>| {
            // SAFETY: `into_buffer` is the only source of leases, and it boxes the block.
            drop(unsafe { Box::from_raw(ledger.cast::<Self>().as_ptr()) })
        };
        Self { ledger: Ledger::new(free), bytes: NonNull::slice_from_raw_parts(start, len), origin }
    }

    pub fn into_buffer(self) -> Buffer {
        let bytes = self.bytes;
        let ledger = NonNull::from(Box::leak(Box::new(self))).cast();
        // SAFETY: the bytes are zeroed and the block's alone, and it lives until its ledger frees it.
        unsafe { Buffer::from_raw(bytes, Lease::new(ledger)) }
    }
}

/// Address space for a worker, whose pages go back to the system when the worker has no use for them.
pub fn reserve(len: usize) -> Option<Reservation> {
    let release = |range: NonNull<[u8]>| {
        let page = rustix::param::page_size();
        let skipped = range.cast::<u8>().align_offset(page);
        let whole_pages = range.len().saturating_sub(skipped) / page * page;
        if whole_pages > 0 {
            let start = range.cast::<u8>().as_ptr().wrapping_add(skipped);
            // SAFETY: the pages lie within the range, which the worker has finished with. If this
            // fails, as it does on locked memory, they just stay.
            let _ = unsafe { mm::madvise(start.cast(), whole_pages, Advice::LinuxDontNeed) };
        }
    };
    // SAFETY: the mapping is private and anonymous, so a released page reads as zeros.
    Some(unsafe { Reservation::new(Block::small_pages(len)?.into_buffer(), release) })
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the memory came from this origin, and nothing refers to it any more.
        unsafe {
            match self.origin {
                Origin::Mapping(mapping) => _ = mm::munmap(mapping.as_ptr().cast(), mapping.len()),
                Origin::Heap(layout) => alloc::dealloc(self.bytes.as_ptr().cast(), layout),
            }
        }
    }
}
