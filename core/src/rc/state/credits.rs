//! What the endpoints of an iface draw on together.

use crate::Config;

/// The rule by which endpoints share a pool: one may take more only while it holds less than is
/// free. A greedy one stops at half, a second at a quarter, and a newcomer finds something left.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// With one endpoint there is nobody to leave anything for.
    contended: bool,
}

impl Share {
    pub const fn new(config: &Config) -> Self {
        Self { contended: config.max_endpoints > 1 }
    }

    #[inline]
    pub const fn allows(self, held: u16, wanted: usize, free: usize) -> bool {
        wanted <= free && (!self.contended || (held as usize) < free)
    }
}

/// Entries of the send completion queue, and bytes of gets.
///
/// Credits that a completion frees are parked while its handlers run, so that requests which were
/// queued for them get them first.
#[derive(Debug)]
pub struct Credits {
    /// The free CQ credits are these two together, so that the fast path has only to test a sign.
    /// Every work takes one, since any may complete in error, except an endpoint's reserved one.
    above_floor: i32,
    /// The fast path runs only above this many.
    floor: i32,
    cq_len: i32,
    /// A get of any length is admitted or refused whole, so this can go below zero.
    reads: i64,
    parked_cq: i32,
    parked_reads: i64,
}

impl Credits {
    pub fn new(config: &Config) -> Self {
        let cq = config.tx_cq_len as i32;
        let reads = config.tx_get_bytes.map_or(i64::MAX, |bytes| bytes as i64);
        let mut credits =
            Self { above_floor: cq, floor: 0, cq_len: cq, reads, parked_cq: 0, parked_reads: 0 };
        credits.set_reads(reads);
        credits
    }

    #[inline]
    pub const fn cq(&self) -> i32 {
        self.above_floor + self.floor
    }

    #[inline]
    pub fn free_cq(&self) -> usize {
        self.cq() as usize
    }

    pub const fn reads(&self) -> i64 {
        self.reads
    }

    /// Whether an endpoint with `held` bytes of gets in flight must wait for some of them: to do
    /// anything once the budget is spent, and to get more once it has its share. One with none never
    /// waits, since a single get can spend the budget, and its peer may never answer.
    #[inline]
    pub const fn lacks_reads(&self, held: i64, is_get: bool, share: Share) -> bool {
        held > 0 && self.reads <= if is_get && share.contended { held } else { 0 }
    }

    /// Whether no work is in flight on any endpoint, other than reserved ones.
    pub const fn is_idle(&self) -> bool {
        self.cq() == self.cq_len
    }

    /// Whether `works` more would reach the half of the queue where each must be signalled.
    #[inline]
    pub const fn is_scarce(&self, works: u16) -> bool {
        self.cq() - works as i32 <= self.cq_len / 2
    }

    /// Whether one unsignalled work can go, on both counts at once.
    #[inline(always)]
    pub const fn is_plentiful(&self) -> bool {
        self.above_floor > 0
    }

    #[inline(always)]
    pub const fn take_cq(&mut self, works: u16) {
        self.above_floor -= works as i32;
    }

    pub const fn return_cq(&mut self, works: u16) {
        self.above_floor += works as i32;
    }

    pub fn take_reads(&mut self, bytes: u32) {
        self.set_reads(self.reads - i64::from(bytes));
    }

    pub fn park_cq(&mut self, works: u16) {
        self.parked_cq += i32::from(works);
    }

    pub fn park_reads(&mut self, bytes: u32) {
        self.parked_reads += i64::from(bytes);
    }

    pub fn release_parked(&mut self) {
        self.above_floor += core::mem::take(&mut self.parked_cq);
        let reads = core::mem::take(&mut self.parked_reads);
        self.set_reads(self.reads + reads);
    }

    fn set_reads(&mut self, reads: i64) {
        self.reads = reads;
        let floor = if reads > 0 { self.cq_len / 2 + 1 } else { self.cq_len };
        (self.above_floor, self.floor) = (self.cq() - floor, floor);
    }
}
