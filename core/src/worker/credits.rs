//! Each peer's share of the store for unexpected messages.
//!
//! A sender spends one message credit on each message, and cells on a payload that it sends
//! unasked. The receiver returns them once the message has been received. So whatever arrives can
//! be stored, and the transport's receive queue never has to stay full.

use core::ops::{AddAssign, SubAssign};

use crate::Config;

/// Payloads up to this long are stored with their envelope, and take no cell.
pub const INLINE_BYTES: usize = 16;
/// The size of a cell.
pub const CELL_BYTES: usize = 128;
/// The payload in a cell. The rest links it to the next.
pub const CELL_PAYLOAD: usize = CELL_BYTES - size_of::<u32>();

/// An amount of the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Room {
    pub messages: u32,
    pub cells: u32,
}

impl Room {
    /// What a message takes if `len` bytes of it are sent unasked.
    #[inline(always)]
    pub fn of(len: usize) -> Self {
        let cells = if len <= INLINE_BYTES { 0 } else { len.div_ceil(CELL_PAYLOAD) };
        Self { messages: 1, cells: u32::try_from(cells).unwrap_or(u32::MAX) }
    }

    #[inline(always)]
    pub const fn holds(self, other: Self) -> bool {
        other.messages <= self.messages && other.cells <= self.cells
    }
}

impl AddAssign for Room {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.messages = self.messages.wrapping_add(other.messages);
        self.cells = self.cells.wrapping_add(other.cells);
    }
}

impl SubAssign for Room {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        self.messages = self.messages.wrapping_sub(other.messages);
        self.cells = self.cells.wrapping_sub(other.cells);
    }
}

/// What a worker promises to each of its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Allowance {
    pub room: Room,
    /// Atomics for the CPU that may await their reply.
    pub atomics: u8,
}

impl Allowance {
    pub const fn of(config: &Config) -> Self {
        const fn min(a: u32, b: u32) -> u32 {
            if a < b { a } else { b }
        }
        let peers = if config.max_endpoints == 0 { 1 } else { config.max_endpoints as u32 };
        // Messages and replies share a pool with 16-bit slots, and cells have 32-bit links.
        let (entries, wanted) =
            ((u16::MAX as u32 - 1) / peers, config.worker.unexpected_messages as u32);
        let atomics = min(min(entries, wanted) / 8 + 1, 16);
        let cells = min(config.worker.unexpected_bytes / CELL_BYTES as u32, (u32::MAX - 1) / peers);
        Self {
            room: Room { messages: min(wanted, entries - atomics), cells },
            atomics: atomics as u8,
        }
    }

    /// The longest message that may go unasked. Half the cells, so that it fits even while the
    /// receiver is saving some up to return.
    pub const fn eager_limit(self) -> u32 {
        let bytes = (self.room.cells / 2).saturating_mul(CELL_PAYLOAD as u32);
        if bytes < INLINE_BYTES as u32 { INLINE_BYTES as u32 } else { bytes }
    }

    /// How much is worth a message to return.
    pub const fn batch(self) -> Room {
        Room { messages: self.room.messages / 2 + 1, cells: self.room.cells / 4 + 1 }
    }
}

/// The receiver's account of one peer. What is in neither part is in the store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    /// What the peer may still send.
    pub unspent: Room,
    /// What is free again, and the peer has not been told of.
    pub owed: Room,
}

impl Account {
    /// Takes what an arrival costs. Returns whether the peer had that much.
    #[inline(always)]
    pub fn charge(&mut self, cost: Room) -> bool {
        let can_pay = self.unspent.holds(cost);
        if can_pay {
            self.unspent -= cost;
        }
        can_pay
    }

    /// Whether a message with no cells can be received at once, and leave nothing due.
    #[inline(always)]
    pub const fn can_pass_quietly(&self, batch: Room) -> bool {
        self.unspent.messages > 1 && self.owed.messages + 1 < batch.messages
    }

    /// Accounts for an arrival that the peer could afford, and that was received at once.
    #[inline(always)]
    pub fn pass(&mut self, cost: Room) {
        self.unspent -= cost;
        self.owed += cost;
    }

    /// Whether to return what is owed: when it is worth a message, or the peer is stuck without.
    #[inline(always)]
    pub const fn is_due(&self, batch: Room) -> bool {
        self.owed.messages >= batch.messages
            || self.owed.cells >= batch.cells
            || (self.unspent.messages == 0 && self.owed.messages > 0)
    }

    pub fn repaid(&mut self) {
        self.unspent += core::mem::take(&mut self.owed);
    }

    /// Whether the peer can send nothing until a stored message is received.
    pub const fn is_full(&self) -> bool {
        self.unspent.messages == 0 && self.owed.messages == 0
    }
}
