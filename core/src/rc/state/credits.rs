//! What the endpoints of an iface draw on together.

use crate::Config;
use crate::memory::MAX_GATHER;

/// An endpoint borrows while it holds less than this many times what is left to borrow. A lone
/// one can so have eight ninths, and busy ones even out.
const APPETITE: usize = 8;

/// The rule by which endpoints share a pool. A reserve guarantees each of them one operation, and
/// they borrow the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// What only an endpoint that holds nothing may take.
    pub reserve: usize,
}

impl Share {
    /// For a pool of which one operation takes up to `each`. If too little would be left to
    /// borrow, half is reserved, for as many endpoints as that serves.
    const fn new(config: &Config, capacity: usize, each: usize) -> Self {
        let wanted = each * config.max_endpoints.saturating_sub(1) as usize;
        Self { reserve: if wanted <= capacity * 4 / 5 { wanted } else { capacity / 2 } }
    }

    /// A put that notifies takes two work requests.
    pub const fn of_cq(config: &Config) -> Self {
        Self::new(config, config.tx_cq_len as usize, 2)
    }

    pub const fn of_send_buffers(config: &Config) -> Self {
        Self::new(config, config.tx_buffers as usize, 1)
    }

    pub const fn of_completions(config: &Config) -> Self {
        Self::new(config, config.max_completions as usize, MAX_GATHER)
    }

    pub const fn allows(self, held: u16, wanted: usize, free: usize) -> bool {
        let spare = if held == 0 { free } else { free.saturating_sub(self.reserve) };
        wanted <= spare && (held as usize) < APPETITE * spare
    }

    /// With this much free or less, half of what can be borrowed is in use.
    pub const fn low_water(self, capacity: usize) -> usize {
        (capacity + self.reserve) / 2
    }
}

/// Entries of the send completion queue, and bytes of gets.
///
/// Credits that a completion frees are parked while its handlers run, so that requests which were
/// queued for them get them first.
#[derive(Debug)]
pub struct Credits {
    /// The free entries less `low_water`, so that a send tests one word. Every work request takes
    /// one, since any may complete in error, except a reserved one.
    above_low_water: i32,
    cq_len: i32,
    low_water: i32,
    /// A get of any length is admitted or refused whole, so this can go below zero.
    pub reads: i64,
    pub parked_cq: i32,
    pub parked_reads: i64,
}

impl Credits {
    pub fn new(config: &Config) -> Self {
        let cq = config.tx_cq_len as i32;
        let reads = config.tx_get_bytes.map_or(i64::MAX, |bytes| bytes as i64);
        let low_water = Share::of_cq(config).low_water(cq as usize) as i32;
        let above_low_water = cq - low_water;
        Self { above_low_water, cq_len: cq, low_water, reads, parked_cq: 0, parked_reads: 0 }
    }

    /// The free entries.
    pub const fn cq(&self) -> i32 {
        self.above_low_water + self.low_water
    }

    #[inline]
    pub const fn take_cq(&mut self, wrs: u16) {
        self.above_low_water -= wrs as i32;
    }

    /// Gives back the entry of a work request that has turned out to be the reserved one.
    pub const fn return_cq(&mut self) {
        self.above_low_water += 1;
    }

    /// Whether an endpoint that has `held` bytes of gets in flight must wait.
    ///
    /// One with none never waits, because a single get to a silent peer can use up the iface's read
    /// budget. Otherwise all its operations wait when that budget is used up, and a new get also
    /// waits when the endpoint holds its share of it.
    pub const fn lacks_reads(&self, held: i64, is_get: bool) -> bool {
        held > 0 && self.reads <= if is_get { held / APPETITE as i64 } else { 0 }
    }

    /// Whether no work request is in flight on any endpoint, other than reserved ones.
    pub const fn is_idle(&self) -> bool {
        self.cq() == self.cq_len
    }

    /// Whether `wrs` more would reach the part of the queue where each must be signalled.
    pub const fn is_scarce(&self, wrs: u16) -> bool {
        self.above_low_water <= wrs as i32
    }

    pub fn release_parked(&mut self) {
        self.above_low_water += core::mem::take(&mut self.parked_cq);
        self.reads += core::mem::take(&mut self.parked_reads);
    }
}
