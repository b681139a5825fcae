//! The parts of a peer's shared file that this process maps.

use std::ptr::NonNull;

use crate::segment::{Mapping, Rights, Segment};

/// The file is mapped in multiples of a size that doubles at each miss. So a peer with few buffers
/// takes little address space, and one with many soon needs no more mappings.
const MIN_SIZE: u64 = 256 << 10;
const MAX_SIZE: u64 = 64 << 20;
const MAX_WINDOWS: usize = 32;

#[derive(Debug)]
pub struct Windows {
    pub file: Segment,
    /// The latest first.
    windows: heapless::Vec<Window, MAX_WINDOWS>,
    size: u64,
}

#[derive(Debug)]
struct Window {
    offset: u64,
    /// The part of the mapping that the file is known to have reached.
    len: usize,
    rights: Rights,
    mapping: Mapping,
}

impl Windows {
    pub const fn new(file: Segment) -> Self {
        Self { file, windows: heapless::Vec::new(), size: MIN_SIZE }
    }

    /// Bytes of the file, which stay mapped until the next call.
    #[inline]
    pub fn get(&mut self, offset: u64, len: usize, rights: Rights) -> Option<NonNull<[u8]>> {
        self.find(offset, len, rights).or_else(|| self.map(offset, len, rights))
    }

    #[inline]
    fn find(&self, offset: u64, len: usize, rights: Rights) -> Option<NonNull<[u8]>> {
        self.windows.iter().find_map(|window| window.find(offset, len, rights))
    }

    #[cold]
    fn map(&mut self, offset: u64, len: usize, rights: Rights) -> Option<NonNull<[u8]>> {
        let file_len = self.file.len().ok()?;
        let end = offset.checked_add(len as u64).filter(|end| *end <= file_len)?;
        self.windows.iter_mut().for_each(|window| window.fit(file_len));
        if let Some(bytes) = self.find(offset, len, rights) {
            return Some(bytes);
        }
        let mut window = self.open(offset, end, rights).or_else(|| {
            // Address space has run out, so this peer starts again with the least.
            self.windows.clear();
            self.size = MIN_SIZE;
            self.open(offset, end, rights)
        })?;
        window.fit(file_len);
        self.size = MAX_SIZE.min(2 * self.size);
        self.windows.retain(|old| window.find(old.offset, old.len, old.rights).is_none());
        self.windows.truncate(MAX_WINDOWS - 1);
        self.windows.insert(0, window).ok()?;
        self.find(offset, len, rights)
    }

    fn open(&self, start: u64, end: u64, rights: Rights) -> Option<Window> {
        let offset = start - start % self.size;
        let len = (end.checked_next_multiple_of(self.size)? - offset).try_into().ok()?;
        let mapping = self.file.map_ahead(offset, len, rights).ok()?;
        Some(Window { offset, len: 0, rights, mapping })
    }
}

impl Window {
    fn fit(&mut self, file_len: u64) {
        self.len = file_len.saturating_sub(self.offset).min(self.mapping.len() as u64) as usize;
    }

    #[inline]
    fn find(&self, offset: u64, len: usize, rights: Rights) -> Option<NonNull<[u8]>> {
        let within = usize::try_from(offset.checked_sub(self.offset)?).ok()?;
        let is_allowed = rights == Rights::Read || self.rights == rights;
        (is_allowed && len <= self.len.checked_sub(within)?).then(|| {
            // SAFETY: `within` is within the mapping.
            NonNull::slice_from_raw_parts(unsafe { self.mapping.start().add(within) }, len)
        })
    }
}
