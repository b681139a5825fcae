//! A peer's lanes as the cost model sees them, and how a transfer is split among them.

use core::ops::Range;

/// The most lanes of one peer.
pub const MAX_LANES: usize = if crate::IS_MICROCONTROLLER { 1 } else { 4 };

/// A stripe starts on a multiple of this, so that two NICs do not write the same cache line.
const STRIPE_ALIGNMENT: usize = 64;

/// The place of a lane among its peer's. Both sides give a lane the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneId(u8);

impl LaneId {
    /// The lane that carries every message.
    pub const PRIMARY: Self = Self(0);

    pub fn all() -> impl DoubleEndedIterator<Item = Self> + Clone {
        (0..MAX_LANES as u8).map(Self)
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize % MAX_LANES
    }

    #[inline]
    pub const fn is_primary(self) -> bool {
        self.index() == 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneSet(u8);

impl LaneSet {
    pub const PRIMARY: Self = Self(1);

    #[inline]
    pub const fn contains(self, lane: LaneId) -> bool {
        self.0 & 1 << lane.index() != 0
    }

    #[inline]
    pub const fn set(&mut self, lane: LaneId, is_in: bool) {
        self.0 = self.0 & !(1 << lane.index()) | (is_in as u8) << lane.index();
    }

    /// Whether it has a lane beside the primary one.
    #[inline]
    pub const fn is_striped(self) -> bool {
        MAX_LANES > 1 && self.0 > 1
    }

    /// In the order of their stripes, which has the primary lane last.
    pub fn iter(self) -> impl Iterator<Item = LaneId> + Clone {
        LaneId::all().rev().filter(move |&lane| self.contains(lane))
    }

    /// The lane of the first stripe.
    pub fn first(self) -> LaneId {
        self.iter().next().unwrap_or_default()
    }

    /// The lane of the stripe after that of `lane`.
    pub fn after(self, lane: LaneId) -> Option<LaneId> {
        self.iter().find(|next| next.0 < lane.0)
    }
}

impl FromIterator<LaneId> for LaneSet {
    fn from_iter<T: IntoIterator<Item = LaneId>>(lanes: T) -> Self {
        Self(lanes.into_iter().fold(0, |bits, lane| bits | 1 << lane.index()))
    }
}

/// The bandwidth of each lane in MB/s, which is that of its slower end. An absent lane has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bandwidths(pub [u32; MAX_LANES]);

impl Bandwidths {
    pub fn lanes(self) -> LaneSet {
        LaneId::all().filter(|lane| lane.is_primary() || self.0[lane.index()] > 0).collect()
    }

    pub fn total(self, lanes: impl Iterator<Item = LaneId>) -> u64 {
        lanes.map(|lane| u64::from(self.0[lane.index()])).sum()
    }

    /// The part of `len` bytes that `lane` carries, when `lanes` share them.
    #[inline]
    pub fn stripe(self, lanes: LaneSet, len: usize, lane: LaneId) -> Range<usize> {
        if !lanes.is_striped() {
            return 0..len;
        }
        let total = u128::from(self.total(lanes.iter())).max(1);
        let start_of = |lane: LaneId| {
            let before = self.total(lanes.iter().take_while(|&other| other != lane));
            (len as u128 * u128::from(before) / total) as usize / STRIPE_ALIGNMENT
                * STRIPE_ALIGNMENT
        };
        start_of(lane)..lanes.after(lane).map_or(len, start_of)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn stripes_cover_every_byte_once_in_proportion(
            rates in [1..u32::MAX, 1..u32::MAX, 1..100u32, 1..100_000u32],
            side_lanes in 0..8u8,
            len in prop_oneof![0..5000usize, 0..usize::MAX],
        ) {
            let (bandwidths, lanes) = (Bandwidths(rates), LaneSet(side_lanes << 1 | 1));
            let mut end = 0;
            for lane in lanes.iter() {
                let stripe = bandwidths.stripe(lanes, len, lane);
                let total = u128::from(bandwidths.total(lanes.iter()));
                let share = len as u128 * u128::from(rates[lane.index()]) / total;
                prop_assert_eq!(stripe.start, end);
                prop_assert!(share.abs_diff(stripe.len() as u128) <= STRIPE_ALIGNMENT as u128 + 1);
                end = stripe.end;
            }
            prop_assert_eq!(end, len);
        }
    }
}
