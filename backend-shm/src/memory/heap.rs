//! Memory that peers can map: ranges of the device's shared file, which grows as they are taken.
//!
//! A peer may still map a range that is used again, but only a key or a ring's state lets it in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rclink::Buffer;
use rclink::storage::{Lease, Ledger};
use rustix::io::{self, Errno};
use rustix::param::page_size;
use rustix::process::{Pid, getpid};

use super::extents::Extents;
use crate::front::Front;
use crate::segment::{Mapping, Rights, Segment};

/// It lives as long as the device or any of its buffers.
#[derive(Debug)]
pub struct Heap {
    pub segment: Segment,
    blocks: Mutex<Blocks>,
    creator: Pid,
}

#[derive(Debug)]
struct Blocks {
    /// Where in the file each block lies, by its address.
    by_address: BTreeMap<usize, Range<u64>>,
    extents: Extents,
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
        let front = size_of::<Front>().next_multiple_of(page_size()) as u64;
        let segment = Segment::create(c"rclink-shared", front)?;
        segment.seal(Rights::ReadWrite)?;
        let blocks = Blocks { by_address: BTreeMap::new(), extents: Extents::starting_at(front) };
        Ok(Arc::new(Self { segment, blocks: Mutex::new(blocks), creator: getpid() }))
    }

    /// Whether this is a forked child's copy, whose pages are the parent's too.
    pub fn is_inherited(&self) -> bool {
        self.creator != getpid()
    }

    /// Takes and maps `len` zeroed bytes, a whole number of pages. Returns their offset too.
    pub fn take(&self, len: usize) -> io::Result<(u64, Mapping)> {
        let extents = &mut self.blocks().extents;
        let offset = extents.take(len as u64).ok_or(Errno::NOMEM)?;
        let end = offset + len as u64;
        let grown = self.segment.grow_to(end);
        match grown.and_then(|()| self.segment.map_ahead(offset, len, Rights::ReadWrite)) {
            Ok(mapping) => Ok((offset, mapping)),
            Err(errno) => {
                extents.give_back(offset..end);
                Err(errno)
            }
        }
    }

    /// Frees what [`take`](Self::take) gave, once no process will touch it again.
    pub fn give_back(&self, offset: u64, len: usize) {
        let zero_by_hand = |_| {
            let mapping = self.segment.map(offset, len, Rights::ReadWrite);
            // SAFETY: the mapping is new, writable and that long.
            mapping.map(|mapping| unsafe { mapping.start().write_bytes(0, len) })
        };
        // A range that cannot be zeroed is never used again.
        if self.segment.release(offset, len).or_else(zero_by_hand).is_ok() {
            self.blocks().extents.give_back(offset..offset + len as u64);
        }
    }

    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<Buffer> {
        let pages = len.max(1).checked_next_multiple_of(page_size()).ok_or(Errno::NOMEM)?;
        // An absurd size should fail here, and not when it is touched.
        drop(Mapping::private(pages)?);
        let (offset, mapping) = self.take(pages)?;
        let address = mapping.start().addr().get();
        self.blocks().by_address.insert(address, offset..offset + pages as u64);

        let free = |ledger: NonNull<Ledger>| {
            // SAFETY: the only lease of this ledger is made below, from a boxed block.
            drop(unsafe { Box::from_raw(ledger.cast::<Block>().as_ptr()) })
        };
        let bytes = NonNull::slice_from_raw_parts(mapping.start(), len);
        let block = Block { ledger: Ledger::new(free), mapping, offset, heap: Arc::clone(self) };
        let ledger = NonNull::from(Box::leak(Box::new(block))).cast();
        // SAFETY: the range is zeroed and the block's alone, and the block lives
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
        // A forked child only unmaps. Even the lock may have been held when it was made.
        if !self.heap.is_inherited() {
            self.heap.blocks().by_address.remove(&self.mapping.start().addr().get());
            self.heap.give_back(self.offset, self.mapping.len());
        }
    }
}
