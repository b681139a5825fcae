//! Frames that wait for a network stack.

use rclink::SetupError;
use rclink::storage::{Arena, Table};

use crate::wire::{ADDRESSES, NO_VLAN, join, split_tag};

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

    /// Keeps a frame without its priority tag, which neither smoltcp nor embassy-net understands.
    /// Returns `false` if there was no room.
    pub fn push(&mut self, frame: &[u8]) -> bool {
        let Some((addresses, vlan, rest)) = split_tag(frame) else { return true };
        let rest = if vlan == NO_VLAN { rest } else { frame.get(ADDRESSES..).unwrap_or_default() };
        if self.is_empty() {
            self.start = 0;
            self.end = 0;
        }
        let room = self.bytes.get_mut(self.end..).and_then(<[u8]>::split_first_chunk_mut::<2>);
        let (Some((prefix, room)), Ok(len)) = (room, u16::try_from(ADDRESSES + rest.len())) else {
            return false;
        };
        let Some(kept) = join(room, addresses, rest) else { return false };
        *prefix = len.to_ne_bytes();
        self.end += prefix.len() + kept.len();
        true
    }

    pub fn pop(&mut self) -> Option<&mut [u8]> {
        let (prefix, rest) = self.bytes.get_mut(self.start..self.end)?.split_first_chunk_mut()?;
        let frame = rest.get_mut(..u16::from_ne_bytes(*prefix).into())?;
        self.start += prefix.len() + frame.len();
        Some(frame)
    }
}
