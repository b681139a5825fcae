//! Memory that peers can map: ranges of one sparse file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rclink::Buffer;
use rclink::storage::{Lease, Ledger};
use rustix::io::{self, Errno};

use crate::segment::{Mapping, Rights, Segment};

/// No range is used twice, so a peer's mapping of a freed one never shows another buffer. At a
/// gigabyte a second, this lasts for over a century.
const FILE_LEN: u64 = 1 << 62;

/// It lives as long as the device or any of its buffers.
#[derive(Debug)]
pub struct Heap {
    pub segment: Segment,
    blocks: Mutex<Blocks>,
}

#[derive(Debug, Default)]
struct Blocks {
    /// Where in the file each block lies, by its address.
    by_address: BTreeMap<usize, Range<u64>>,
    end: u64,
}

#[repr(C)]
struct Block {
    /// First, so that a pointer to it is a pointer to the block.
    ledger: Ledger,
    mapping: Mapping,
    offset: u64,
    heap: Arc<Heap>,
}

impl Heap {
    pub fn new() -> io::Result<Arc<Self>> {
        let segment = Segment::create(c"rclink-heap", FILE_LEN)?;
        segment.seal(Rights::ReadWrite)?;
        Ok(Arc::new(Self { segment, blocks: Mutex::default() }))
    }

    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<Buffer> {
        let pages = len.max(1).checked_next_multiple_of(rustix::param::page_size());
        let pages = pages.ok_or(Errno::NOMEM)?;
        // An absurd size should fail here, and not when it is touched.
        drop(Mapping::private(pages)?);

        let mut blocks = self.blocks();
        let offset = blocks.end;
        let mapping = self.segment.map(offset, pages, Rights::ReadWrite)?;
        blocks.end += pages as u64;
        blocks.by_address.insert(mapping.start().addr().get(), offset..offset + pages as u64);

        let free = |ledger: NonNull<Ledger>| {
            // SAFETY: the only lease of this ledger is made below, from a boxed block.
            drop(unsafe { Box::from_raw(ledger.cast::<Block>().as_ptr()) })
        };
        let bytes = NonNull::slice_from_raw_parts(mapping.start(), len);
        let block = Block { ledger: Ledger::new(free), mapping, offset, heap: Arc::clone(self) };
        let ledger = NonNull::from(Box::leak(Box::new(block))).cast();
        // SAFETY: the range is new, so it is zeroed and the block's alone, and the block lives
        // until its ledger frees it.
        Ok(unsafe { Buffer::from_raw(bytes, Lease::new(ledger)) })
    }

    /// Where in the file `memory` lies, if it came from here.
    pub fn offset_of(&self, memory: NonNull<[u8]>) -> Option<u64> {
        let (blocks, address) = (self.blocks(), memory.addr().get());
        let (start, range) = blocks.by_address.range(..=address).next_back()?;
        let offset = range.start + (address - start) as u64;
        (offset + memory.len() as u64 <= range.end).then_some(offset)
    }

    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.heap.blocks().by_address.remove(&self.mapping.start().addr().get());
        self.heap.segment.release(self.offset, self.mapping.len());
    }
}
