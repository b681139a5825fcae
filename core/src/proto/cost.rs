//! Time as a straight line in the size, in fixed point.

use core::ops::{Add, Mul};

/// The unit of both terms is a nanosecond over this.
const SCALE: u64 = 1 << 16;

/// An estimate of time: a fixed part, and a part for each byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cost {
    pub(crate) fixed: u64,
    pub(crate) per_byte: u64,
}

impl Cost {
    /// The fixed part, in nanoseconds.
    pub fn fixed_ns(self) -> f64 {
        self.fixed as f64 / SCALE as f64
    }

    /// The part for each byte, in nanoseconds.
    pub fn ns_per_byte(self) -> f64 {
        self.per_byte as f64 / SCALE as f64
    }

    pub(crate) const fn nanos(nanos: u32) -> Self {
        Self { fixed: nanos as u64 * SCALE, per_byte: 0 }
    }

    pub(crate) fn rate(megabytes_per_second: u32) -> Self {
        Self { fixed: 0, per_byte: 1000 * SCALE / u64::from(megabytes_per_second).max(1) }
    }

    /// The fixed part, paid once in every `bytes`.
    pub(crate) fn every(self, bytes: u64) -> Self {
        Self { fixed: 0, per_byte: self.per_byte.saturating_add(self.fixed / bytes.max(1)) }
    }

    /// The whole cost at `bytes`, as a fixed one.
    pub(crate) const fn of(self, bytes: u64) -> Self {
        Self { fixed: self.fixed.saturating_add(self.per_byte.saturating_mul(bytes)), per_byte: 0 }
    }

    /// The cost of a copy that two CPUs share. The receiver must still fetch the sender's half when
    /// it reads that, so the gain is a fifth and not a half.
    pub(crate) const fn shared(self) -> Self {
        Self { fixed: self.fixed, per_byte: self.per_byte - self.per_byte / 5 }
    }

    pub(crate) const fn halved(self) -> Self {
        Self { fixed: self.fixed / 2, per_byte: self.per_byte / 2 }
    }

    /// The pace of two stages that work side by side.
    pub(crate) fn beside(self, other: Self) -> Self {
        Self { fixed: self.fixed.max(other.fixed), per_byte: self.per_byte.max(other.per_byte) }
    }

    pub(crate) const fn at(self, bytes: u64) -> u128 {
        self.fixed as u128 + self.per_byte as u128 * bytes as u128
    }

    /// Whether `self` is the cheaper at `bytes`, and the last size up to which that answer holds.
    pub(crate) fn undercuts(self, other: Self, bytes: u64) -> (bool, u64) {
        let is_cheaper = self.at(bytes) < other.at(bytes);
        let (low, high) = if is_cheaper { (self, other) } else { (other, self) };
        // The line that is now the lower stays so unless it is the steeper. A tie goes to `other`.
        let lead = high.fixed.saturating_sub(low.fixed).saturating_sub(is_cheaper.into());
        (
            is_cheaper,
            lead.checked_div(low.per_byte.saturating_sub(high.per_byte)).unwrap_or(u64::MAX),
        )
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            fixed: self.fixed.saturating_add(other.fixed),
            per_byte: self.per_byte.saturating_add(other.per_byte),
        }
    }
}

impl Mul<u64> for Cost {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self {
            fixed: self.fixed.saturating_mul(times),
            per_byte: self.per_byte.saturating_mul(times),
        }
    }
}
