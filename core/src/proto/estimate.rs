//! The sizes that a protocol serves, and its cost for them.

use core::fmt;

use super::{Cost, Family};
use crate::Threshold;

/// A protocol has a range of sizes for one fragment or one lane, and another for several.
const MAX_RANGES: usize = 2;

/// The costs of a protocol for the sizes up to `max`, from where the range before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct CostRange {
    /// The largest size.
    pub max: u64,
    /// The time that a single operation takes.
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

/// A protocol's sizes and costs for one selector and one peer. It prints as a description of how
/// the protocol is configured.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub(crate) name: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) family: Family,
    pub(crate) min: u64,
    pub(crate) ranges: heapless::Vec<CostRange, MAX_RANGES>,
    pub(crate) threshold: Threshold,
    pub(crate) priority: u8,
    /// The most bytes that it moves in one work request.
    pub(crate) fragment: u32,
}

impl Estimate {
    pub(crate) fn new(min: u64, fragment: u64) -> Self {
        Self {
            name: "",
            summary: "",
            family: Family::Copy,
            min,
            ranges: heapless::Vec::new(),
            threshold: Threshold::Auto,
            priority: 0,
            fragment: u32::try_from(fragment).unwrap_or(u32::MAX),
        }
    }

    /// Extends the estimate up to `max`, unless it reaches that far already.
    pub(crate) fn up_to(mut self, max: u64, single: Cost, pipelined: Cost) -> Self {
        if max >= self.min && self.ranges.last().is_none_or(|last| last.max < max) {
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

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, up to {} bytes at a time", self.summary, self.fragment)
    }
}
