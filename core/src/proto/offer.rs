//! What a protocol says that it can do.

use core::fmt;

use super::Cost;
use crate::Threshold;

/// The most ranges in an offer, and in a table.
pub(super) const MAX_RANGES: usize = 24;

/// The costs of a protocol for the sizes up to `max`, from where the range before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct CostRange {
    /// The largest size.
    pub max: u64,
    /// The time that a lone operation takes.
    pub single: Cost,
    /// The time that each operation adds to a stream.
    pub pipelined: Cost,
}

impl CostRange {
    /// The one of the two that applies.
    pub const fn cost(&self, pipelined: bool) -> Cost {
        if pipelined { self.pipelined } else { self.single }
    }
}

/// A protocol's terms for one selector and one peer. It prints as a description of how the
/// protocol is configured.
#[derive(Clone, Debug)]
pub struct Offer {
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) min: u64,
    pub(super) ranges: heapless::Vec<CostRange, MAX_RANGES>,
    pub(super) threshold: Threshold,
    pub(super) priority: u8,
    /// The protocol's private data: the most bytes that it moves in one work.
    pub(super) fragment: u32,
}

impl Offer {
    pub(super) fn new(min: u64, fragment: u64) -> Self {
        Self {
            name: "",
            summary: "",
            min,
            ranges: heapless::Vec::new(),
            threshold: Threshold::Auto,
            priority: 0,
            fragment: u32::try_from(fragment).unwrap_or(u32::MAX),
        }
    }

    /// Extends the offer up to `max`, unless it reaches that far already.
    pub(super) fn up_to(mut self, max: u64, single: Cost, pipelined: Cost) -> Self {
        if max >= self.min && self.ranges.last().is_none_or(|last| last.max < max) {
            // No protocol has more than two.
            let _ = self.ranges.push(CostRange { max, single, pipelined });
        }
        self
    }

    /// The protocol's name.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The smallest size that it serves.
    pub const fn min(&self) -> u64 {
        self.min
    }

    /// Its costs, in order of size. The last range ends at the largest size that it serves.
    pub fn ranges(&self) -> &[CostRange] {
        &self.ranges
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, up to {} bytes at a time", self.summary, self.fragment)
    }
}
