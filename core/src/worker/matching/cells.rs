//! The payloads of unexpected messages, as chains of small cells.

use crate::memory::Arena;
use crate::worker::credits::{CELL_BYTES, CELL_PAYLOAD};
use crate::{Buffer, SetupError};

/// Some bytes in the cells.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chain {
    first: u32,
    last: u32,
    len: u32,
}

impl Chain {
    pub const fn len(&self) -> usize {
        self.len as usize
    }
}

/// Each cell is its payload, and then the number of the next cell.
#[derive(Debug)]
pub struct Cells {
    memory: Buffer,
    /// The cells from here on have never been used, so on a host their pages cost nothing.
    untouched: u32,
    free: Option<u32>,
    in_use: usize,
}

impl Cells {
    pub const fn storage_bytes(cells: usize) -> usize {
        cells.saturating_mul(CELL_BYTES)
    }

    pub fn new(arena: &mut Arena, cells: usize) -> Result<Self, SetupError> {
        Ok(Self {
            memory: arena.bytes(Self::storage_bytes(cells), 1)?,
            untouched: 0,
            free: None,
            in_use: 0,
        })
    }

    pub const fn in_use(&self) -> usize {
        self.in_use
    }

    /// Adds bytes to a chain. Their sender's credits have made sure that there is room.
    pub fn append(&mut self, chain: &mut Chain, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let used = chain.len() % CELL_PAYLOAD;
            if used == 0 {
                let cell = self.allocate();
                if chain.len == 0 {
                    chain.first = cell;
                } else {
                    self.link(chain.last, Some(cell));
                }
                chain.last = cell;
            }
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(CELL_PAYLOAD - used));
            if let Some(room) =
                self.cell(chain.last).and_then(|cell| cell.get_mut(used..used + part.len()))
            {
                room.copy_from_slice(part);
            }
            chain.len += part.len() as u32;
        }
    }

    /// Passes a chain's bytes to `sink` with their offsets.
    pub fn read(&mut self, chain: Chain, mut sink: impl FnMut(usize, &[u8])) {
        let mut cell = chain.first;
        for offset in (0..chain.len()).step_by(CELL_PAYLOAD) {
            let len = CELL_PAYLOAD.min(chain.len() - offset);
            sink(offset, self.cell(cell).and_then(|cell| cell.get(..len)).unwrap_or_default());
            cell = self.next(cell).unwrap_or_default();
        }
    }

    pub fn release(&mut self, chain: Chain) {
        if chain.len > 0 {
            self.link(chain.last, self.free);
            self.free = Some(chain.first);
            self.in_use -= chain.len().div_ceil(CELL_PAYLOAD);
        }
    }

    fn allocate(&mut self) -> u32 {
        self.in_use += 1;
        let Some(cell) = self.free else {
            self.untouched += 1;
            return self.untouched - 1;
        };
        self.free = self.next(cell);
        cell
    }

    fn cell(&mut self, cell: u32) -> Option<&mut [u8; CELL_BYTES]> {
        self.memory.as_chunks_mut().0.get_mut(cell as usize)
    }

    fn next(&mut self, cell: u32) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.cell(cell)?.last_chunk()?)).filter(|&next| next != u32::MAX)
    }

    fn link(&mut self, cell: u32, next: Option<u32>) {
        if let Some(link) = self.cell(cell).and_then(|cell| cell.last_chunk_mut()) {
            *link = next.unwrap_or(u32::MAX).to_ne_bytes();
        }
    }
}
