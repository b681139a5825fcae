//! The lower envelope of the protocols' costs, built one estimate at a time.

use core::cmp::Ordering;

use super::{Cost, Estimate, Reason};
use crate::Threshold;

/// The most ranges in a table.
pub const MAX_RANGES: usize = 24;

/// A protocol's rank and cost at some size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// Its index among the protocols.
    pub protocol: u8,
    /// How the settings rank it, and its priority if forced. Cost decides only between equals.
    pub rank: (Reason, u8),
    pub cost: Cost,
    pub fragment: u32,
}

impl Estimate {
    /// The estimate's candidate at `size`, if it has one, and the last size for which that answer holds.
    fn candidate(&self, protocol: u8, pipelined: bool, size: u64) -> (Option<Candidate>, u64) {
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
        let candidate =
            Candidate { protocol, rank, cost: range.cost(pipelined), fragment: self.fragment };
        (Some(candidate), until.min(range.max))
    }
}

/// The best candidate so far for every size: each entry holds from the end of the one before it.
#[derive(Debug)]
pub struct Envelope(heapless::Vec<(u64, Option<Candidate>), MAX_RANGES>);

impl Envelope {
    pub fn new() -> Self {
        Self(heapless::Vec::from_array([(u64::MAX, None)]))
    }

    /// Each range's largest size, and its candidate.
    pub fn ranges(&self) -> &[(u64, Option<Candidate>)] {
        &self.0
    }

    /// Lets one more protocol take the sizes at which it is better. If that would take more ranges
    /// than a table has, it takes none, and this returns `false`.
    pub fn add(&mut self, protocol: u8, estimate: &Estimate, pipelined: bool) -> bool {
        let mut merged = heapless::Vec::<(u64, Option<Candidate>), MAX_RANGES>::new();
        let mut next = Some(0);
        for &(held_until, held) in &self.0 {
            while let Some(size) = next.filter(|&size| size <= held_until) {
                let (new, new_until) = estimate.candidate(protocol, pipelined, size);
                let (best, best_until) = better(held, new, size);
                let max = held_until.min(new_until).min(best_until);
                if let Some((end, _)) = merged.last_mut().filter(|(_, last)| *last == best) {
                    *end = max;
                } else if merged.push((max, best)).is_err() {
                    return false;
                }
                next = max.checked_add(1);
            }
        }
        self.0 = merged;
        true
    }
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
            let mut envelope = Envelope::new();
            for (estimate, protocol) in estimates.iter().zip(0..) {
                prop_assert!(envelope.add(protocol, estimate, pipelined));
            }
            for size in (0..500).chain([1 << 40, u64::MAX]) {
                let (_, candidate) = envelope.ranges().iter().find(|(max, _)| size <= *max).unwrap();
                let expected = brute_force(&estimates, pipelined, size);
                prop_assert_eq!(candidate.map(|candidate| candidate.protocol), expected, "at {}", size);
            }
        }
    }
}
