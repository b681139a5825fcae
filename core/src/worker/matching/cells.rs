//! The payloads of unexpected messages, as chains of small cells.

use crate::worker::storage::{Blank, Id, Layout, List, Slab, kind};
use crate::{Error, SetupError};

/// A sender pays for one cell for each this many bytes of a payload, beyond the first 16.
pub const CREDIT_BYTES: usize = 128;
/// The payload in a cell. It has room for those first bytes too, so the cells that are paid for suffice.
pub const CELL_BYTES: usize = CREDIT_BYTES + super::INLINE_BYTES;

type CellSlab = Slab<[u8; CELL_BYTES], kind::Cell, 1>;

/// Some bytes in the cells.
#[derive(Clone, Copy, Debug)]
pub struct Chain {
    cells: List<kind::Cell, 0>,
    len: u32,
}

impl Chain {
    pub const EMPTY: Self = Self { cells: List::EMPTY, len: 0 };

    pub const fn len(&self) -> usize {
        self.len as usize
    }
}

pub struct Cells(pub(super) CellSlab);

impl Cells {
    pub const RECORD_BYTES: usize = CellSlab::RECORD_BYTES;

    pub const fn storage_bytes(cells: usize) -> usize {
        CellSlab::storage_bytes(cells)
    }

    pub fn new(layout: &mut Layout, cells: usize) -> Result<Self, SetupError> {
        Slab::new(layout, cells).map(Self)
    }

    pub const fn in_use(&self) -> usize {
        self.0.len()
    }

    /// Adds `len` bytes to a chain. `fill` writes each piece, and is given its offset among them.
    /// Their sender's credits have made sure that there is room.
    pub fn append(
        &mut self,
        chain: &mut Chain,
        len: usize,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) {
        let mut done = 0;
        while done < len {
            let used = chain.len() % CELL_BYTES;
            let last = chain.cells.back().filter(|_| used > 0);
            let Some(cell) = last.or_else(|| self.add_cell(chain)) else { return };
            let piece = (len - done).min(CELL_BYTES - used);
            let Some(room) = self.0[cell].get_mut(used..used + piece) else { return };
            fill(done, room);
            chain.len += piece as u32;
            done += piece;
        }
    }

    fn add_cell(&mut self, chain: &mut Chain) -> Option<Id<kind::Cell>> {
        let cell = self.0.insert(|| [0; CELL_BYTES])?.0.id;
        chain.cells.push_back(&mut self.0, cell);
        Some(cell)
    }

    /// Passes a chain's bytes to `sink` with their offsets, until that fails.
    pub fn read(
        &self,
        chain: Chain,
        mut sink: impl FnMut(usize, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut cells = chain.cells.iter(&self.0).zip((0..).step_by(CELL_BYTES));
        cells.try_for_each(|(cell, offset)| {
            sink(offset, &self.0[cell][..CELL_BYTES.min(chain.len() - offset)])
        })
    }

    /// Frees a chain's cells, which leaves it empty.
    pub fn release(&mut self, chain: &mut Chain) {
        while let Some(cell) = chain.cells.pop_front(&mut self.0) {
            self.0.remove(cell);
        }
        chain.len = 0;
    }
}

impl Blank for [u8; CELL_BYTES] {
    fn blank() -> Self {
        [0; _]
    }
}
