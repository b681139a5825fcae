//! A completion queue.

use core::cell::Cell;

use rclink::SetupError;
use rclink::storage::{Arena, Table};

pub struct Ring<T> {
    entries: Table<Cell<Option<T>>>,
    first: Cell<usize>,
    len: Cell<usize>,
}

impl<T> Ring<T> {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Arena::table_bytes::<Option<T>>(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, SetupError> {
        let entries = arena.table(capacity, |_| Cell::new(None))?;
        Ok(Self { entries, first: Cell::new(0), len: Cell::new(0) })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len.get()
    }

    /// Returns whether there was room.
    pub fn push(&self, entry: T) -> bool {
        let has_room = self.len() < self.entries.len();
        if has_room {
            self.entries.at(self.wrap(self.first.get() + self.len())).set(Some(entry));
            self.len.update(|len| len + 1);
        }
        has_room
    }

    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.len.set(self.len().checked_sub(1)?);
        self.entries.at(self.first.replace(self.wrap(self.first.get() + 1))).take()
    }

    pub fn retain(&self, keep: impl Fn(&T) -> bool) {
        for _ in 0..self.len() {
            self.pop().filter(&keep).map(|entry| self.push(entry));
        }
    }

    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.entries.len()).unwrap_or(index)
    }
}
