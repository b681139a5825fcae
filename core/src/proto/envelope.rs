//! The lower envelope of the protocols' costs.

use core::cmp::Ordering;

use super::{Cost, Estimate, Reason};
use crate::Threshold;

/// The most ranges in a table.
pub const MAX_RANGES: usize = 24;

/// A protocol's rank and cost at some size.
#[derive(Clone, Copy)]
struct Candidate {
    index: u8,
    /// How the settings rank it, and its priority if forced. Cost decides only between equals.
    rank: (Reason, u8),
    cost: Cost,
}

impl Estimate {
    /// The estimate's candidate at `size`, if it has one, and the last size for which that answer holds.
    fn candidate(&self, index: u8, pipelined: bool, size: u64) -> (Option<Candidate>, u64) {
        if size < self.min {
            return (None, self.min - 1);
        }
        let Some(range) = self.ranges.iter().find(|range| size <= range.max) else {
            return (None, u64::MAX);
        };
        let (rank, until) = match self.threshold {
            Threshold::Auto => ((Reason::Cheapest, 0), u64::MAX),
            Threshold::Never => ((Reason::LastResort, 0), u64::MAX),
            Threshold::From(start) if size < start => ((Reason::LastResort, 0), start - 1),
            Threshold::From(_) => ((Reason::Forced, self.priority), u64::MAX),
        };
        (Some(Candidate { index, rank, cost: range.cost(pipelined) }), until.min(range.max))
    }
}

/// For each range of sizes in turn, its largest, and the index of the best estimate and why it is.
pub fn envelope(
    estimates: &[Estimate],
    pipelined: bool,
) -> heapless::Vec<(u64, Option<(u8, Reason)>), MAX_RANGES> {
    let (mut ranges, mut next) = (heapless::Vec::new(), Some(0));
    while let Some(size) = next {
        let (mut best, mut max) = (None, u64::MAX);
        for (estimate, index) in estimates.iter().zip(0..) {
            let (new, new_until) = estimate.candidate(index, pipelined, size);
            let (winner, until) = better(best, new, size);
            (best, max) = (winner, max.min(new_until).min(until));
        }
        let winner = best.map(|candidate| (candidate.index, candidate.rank.0));
        match ranges.last_mut() {
            Some((end, last)) if *last == winner => *end = max,
            // Seven estimates of two ranges each fit in a table.
            _ => _ = ranges.push((max, winner)),
        }
        next = max.checked_add(1);
    }
    ranges
}

/// The better candidate at `size`, and the last size at which it still is. A tie keeps `held`.
fn better(held: Option<Candidate>, new: Option<Candidate>, size: u64) -> (Option<Candidate>, u64) {
    let (Some(old), Some(rival)) = (held, new) else { return (held.or(new), u64::MAX) };
    let (wins, until) = match rival.rank.cmp(&old.rank) {
        Ordering::Equal => rival.cost.undercuts(old.cost, size),
        order => (order.is_gt(), u64::MAX),
    };
    (if wins { new } else { held }, until)
}

#[cfg(test)]
mod tests {
    use core::cmp::Reverse;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn estimate() -> impl Strategy<Value = Estimate> {
        let cost = || (0..400u64, 0..8u64).prop_map(|(fixed, per_byte)| Cost { fixed, per_byte });
        let max = prop_oneof![0..200u64, Just(u64::MAX)];
        let threshold = prop_oneof![
            4 => Just(Threshold::Auto),
            1 => Just(Threshold::Never),
            2 => (0..200u64).prop_map(Threshold::From),
        ];
        (0..20u64, vec((max, cost(), cost()), 1..3), threshold, 0..3u8).prop_map(
            |(min, ranges, threshold, priority)| {
                let empty = Estimate { threshold, priority, ..Estimate::new(min, 1) };
                ranges
                    .into_iter()
                    .fold(empty, |estimate, (max, one, many)| estimate.up_to(max, one, many))
            },
        )
    }

    /// The rule, said directly: forced ones by priority, then automatic ones, then the rest; the
    /// cheapest among equals; the first among those.
    fn brute_force(estimates: &[Estimate], pipelined: bool, size: u64) -> Option<u8> {
        let candidates = estimates.iter().zip(0..).filter_map(|(estimate, protocol)| {
            let range =
                estimate.ranges.iter().find(|range| (estimate.min..=range.max).contains(&size))?;
            let rank = match estimate.threshold {
                Threshold::From(start) if size >= start => 2 + estimate.priority,
                threshold => u8::from(threshold == Threshold::Auto),
            };
            Some((Reverse(rank), range.cost(pipelined).at(size), protocol))
        });
        candidates.min().map(|(_, _, protocol)| protocol)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_envelope_is_the_minimum_at_every_size(estimates in vec(estimate(), 0..7), pipelined: bool) {
            let envelope = envelope(&estimates, pipelined);
            for size in (0..500).chain([1 << 40, u64::MAX]) {
                let (_, candidate) = envelope.iter().find(|(max, _)| size <= *max).unwrap();
                let expected = brute_force(&estimates, pipelined, size);
                prop_assert_eq!(candidate.map(|(index, _)| index), expected, "at {}", size);
            }
        }
    }
}
