//! How much of each thing a worker can hold: a part that is set aside, and a part that is borrowed
//! from `memory_budget`.

use super::matching::{CREDIT_BYTES, Cells, HASHES, INLINE_BYTES, UnexpectedQueue};
use super::request::REQUEST_BYTES;
use crate::Config;
use crate::features::{HAS_ATOMICS, HAS_COST_MODEL, HAS_RMA};
use crate::proto::MAX_LANES;

/// Up to this many of `max_requests` have storage of their own. The others borrow.
pub const RESERVED_REQUESTS: usize = 16_384;
/// The most striped messages that can wait for a receive with their keys. Any more are copied.
const MAX_STRIPED: usize = 16_384;
/// Ids have 32 bits, and a hash table has up to four buckets for each item.
const MAX_RECORDS: usize = 1 << if usize::BITS < 64 { 28 } else { 30 };

const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

/// An amount of the receiver's unexpected queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Credits {
    pub messages: u32,
    pub cells: u32,
}

impl Credits {
    /// What an RTS takes.
    pub const RTS: Self = Self { messages: 1, cells: 0 };

    /// What a message takes whose payload of `len` bytes is sent eagerly.
    #[inline]
    pub fn for_eager(len: usize) -> Self {
        let cells = len.saturating_sub(INLINE_BYTES).div_ceil(CREDIT_BYTES);
        Self { messages: 1, cells: u32::try_from(cells).unwrap_or(u32::MAX) }
    }

    /// The same, for a payload that fits in one segment, and so cannot overflow.
    #[inline]
    pub const fn for_whole(len: usize) -> Self {
        Self {
            messages: 1,
            cells: ((len + (CREDIT_BYTES - INLINE_BYTES - 1)) / CREDIT_BYTES) as u32,
        }
    }

    #[inline]
    pub const fn add(&mut self, more: Self) {
        self.messages += more.messages;
        self.cells += more.cells;
    }

    #[inline]
    pub const fn cover(self, cost: Self) -> bool {
        self.messages >= cost.messages && self.cells >= cost.cells
    }

    /// Takes away a `cost` that they cover.
    #[inline]
    pub const fn spend(&mut self, cost: Self) {
        self.messages -= cost.messages;
        self.cells -= cost.cells;
    }
}

/// What a worker promises to each of its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PeerLimits {
    /// The credits that the peer starts with, and the most that it ever has.
    pub window: Credits,
    /// The atomics and the gets for the CPU that may await their reply.
    pub atomics: u8,
}

impl PeerLimits {
    pub const fn of(config: &Config) -> Self {
        let peers = if config.max_endpoints == 0 { 1 } else { config.max_endpoints as usize };
        let messages = config.worker.unexpected_messages as usize;
        let cells =
            min(config.worker.unexpected_bytes as usize / CREDIT_BYTES, MAX_RECORDS / peers);
        let window = Credits { messages: messages as u32, cells: cells as u32 };
        Self { window, atomics: min(messages / 8 + 1, 16) as u8 }
    }

    /// The longest eager message. It is half the window, so that it fits even while the receiver
    /// has some credits that it has not returned yet.
    pub const fn eager_limit(self) -> u32 {
        let bytes = (self.window.cells / 2).saturating_mul(CREDIT_BYTES as u32);
        if bytes < INLINE_BYTES as u32 { INLINE_BYTES as u32 } else { bytes }
    }
}

/// The most of each record that a worker can ever have.
#[derive(Clone, Copy, Debug)]
pub struct Capacities {
    pub peers: usize,
    pub requests: usize,
    pub messages: usize,
    /// For searches of the unexpected queue. One that cannot borrow is short, and needs none.
    pub nodes: usize,
    pub cells: usize,
    pub replies: usize,
    /// The cost model's.
    pub tables: u8,
}

impl Capacities {
    pub const fn of(config: &Config) -> Self {
        let (peers, each) = (config.max_endpoints as usize, PeerLimits::of(config));
        let budget = Budget::new(config);
        let requests = RESERVED_REQUESTS + min(budget.bytes / REQUEST_BYTES, MAX_RECORDS);
        let messages = peers * each.window.messages as usize + budget.messages as usize;
        Self {
            peers,
            requests: min(config.worker.max_requests as usize, requests),
            messages,
            nodes: if budget.messages > 0 && HASHES { min(2 * messages, MAX_RECORDS) } else { 0 },
            cells: peers * each.window.cells as usize + budget.cells as usize,
            replies: if HAS_ATOMICS || HAS_RMA { peers * each.atomics as usize } else { 0 },
            tables: if HAS_COST_MODEL { config.worker.protocol_tables } else { 0 },
        }
    }

    /// The unexpected queue's messages, nodes, cells and striped messages, in a worker with `ifaces`.
    pub const fn unexpected(&self, ifaces: usize) -> [usize; 4] {
        let stripes = if ifaces > 1 && MAX_LANES > 1 { min(self.messages, MAX_STRIPED) } else { 0 };
        [self.messages, self.nodes, self.cells, stripes]
    }

    /// The most that futures can hold.
    pub const fn holdings(&self) -> usize {
        self.requests + self.messages + self.peers
    }
}

/// What an unexpected message can borrow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loan {
    Messages,
    Cells,
}

/// What is left of `memory_budget`, not counting the requests that borrow from it. Messages and
/// their payloads can each take half, so that neither leaves the other without.
#[derive(Debug)]
pub struct Budget {
    bytes: usize,
    messages: u32,
    cells: u32,
}

impl Budget {
    pub const fn new(config: &Config) -> Self {
        let limit = config.worker.memory_budget;
        let bytes = if limit > isize::MAX as u64 { isize::MAX as usize } else { limit as usize };
        let messages = min(bytes / 2 / UnexpectedQueue::MESSAGE_BYTES, MAX_RECORDS) as u32;
        Self { bytes, messages, cells: min(bytes / 2 / Cells::RECORD_BYTES, MAX_RECORDS) as u32 }
    }

    /// The free bytes, while there are this many `requests`.
    pub const fn free_bytes(&self, requests: usize) -> usize {
        self.bytes.saturating_sub(requests.saturating_sub(RESERVED_REQUESTS) * REQUEST_BYTES)
    }

    const fn terms(&mut self, loan: Loan) -> (&mut u32, usize) {
        match loan {
            Loan::Messages => (&mut self.messages, UnexpectedQueue::MESSAGE_BYTES),
            Loan::Cells => (&mut self.cells, Cells::RECORD_BYTES),
        }
    }

    /// How many it can lend, while there are this many `requests`.
    pub const fn available(&mut self, loan: Loan, requests: usize) -> u32 {
        let free_bytes = self.free_bytes(requests);
        let (left, each) = self.terms(loan);
        min(*left as usize, free_bytes / each) as u32
    }

    /// Lends a `count` that is available.
    pub const fn lend(&mut self, loan: Loan, count: u32) {
        let (left, each) = self.terms(loan);
        *left -= count;
        self.bytes -= count as usize * each;
    }

    pub const fn repay(&mut self, loan: Loan, count: u32) {
        let (left, each) = self.terms(loan);
        *left += count;
        self.bytes += count as usize * each;
    }
}
