//! Frames that wait for a network stack.

use rclink::SetupError;
use rclink::storage::{Arena, Table};

/// Frames end to end, each behind its length. The room comes back when all have been taken.
pub struct Backlog {
    bytes: Table<u8>,
    start: usize,
    end: usize,
}

impl Backlog {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Arena::table_bytes::<u8>(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, SetupError> {
        Ok(Self { bytes: arena.table(capacity, |_| 0)?, start: 0, end: 0 })
    }

    pub const fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Returns whether there was room.
    pub fn push(&mut self, frame: &[u8]) -> bool {
        if self.is_empty() {
            self.start = 0;
            self.end = 0;
        }
        let room = self.bytes.get_mut(self.end..).and_then(<[u8]>::split_first_chunk_mut::<2>);
        let (Some((prefix, room)), Ok(len)) = (room, u16::try_from(frame.len())) else {
            return false;
        };
        let Some(room) = room.get_mut(..frame.len()) else { return false };
        *prefix = len.to_ne_bytes();
        room.iter_mut().zip(frame).for_each(|(to, from)| *to = *from);
        self.end += prefix.len() + frame.len();
        true
    }

    pub fn pop(&mut self) -> Option<&mut [u8]> {
        let (prefix, rest) = self.bytes.get_mut(self.start..self.end)?.split_first_chunk_mut()?;
        let frame = rest.get_mut(..u16::from_ne_bytes(*prefix).into())?;
        self.start += prefix.len() + frame.len();
        Some(frame)
    }
}
