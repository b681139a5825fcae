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
    /// Every work request takes one, since any may complete in error, except a reserved one.
    pub cq: i32,
    cq_len: i32,
    /// A get of any length is admitted or refused whole, so this can go below zero.
    pub reads: i64,
    pub parked_cq: i32,
    pub parked_reads: i64,
}

impl Credits {
    pub fn new(config: &Config) -> Self {
        let cq = config.tx_cq_len as i32;
        let reads = config.tx_get_bytes.map_or(i64::MAX, |bytes| bytes as i64);
        Self { cq, cq_len: cq, reads, parked_cq: 0, parked_reads: 0 }
    }

    /// Whether an endpoint that has `held` bytes of gets in flight must wait.
    ///
    /// One with none never waits, because a single get to a silent peer can use up the iface's read
    /// budget. Otherwise all its operations wait when that budget is used up, and a new get also
    /// waits when the endpoint holds at least as much as is left.
    pub const fn lacks_reads(&self, held: i64, is_get: bool, share: Share) -> bool {
        held > 0 && self.reads <= if is_get && share.contended { held } else { 0 }
    }

    /// Whether no work request is in flight on any endpoint, other than reserved ones.
    pub const fn is_idle(&self) -> bool {
        self.cq == self.cq_len
    }

    /// Whether `wrs` more would reach the half of the queue where each must be signalled.
    pub const fn is_scarce(&self, wrs: u16) -> bool {
        2 * (self.cq - wrs as i32) <= self.cq_len
    }

    pub fn release_parked(&mut self) {
        self.cq += core::mem::take(&mut self.parked_cq);
        self.reads += core::mem::take(&mut self.parked_reads);
    }
}
