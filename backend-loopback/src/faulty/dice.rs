//! Random faults.

/// How often random faults strike: each field is the N of "one in N", and 0 is never.
///
/// Start from [`Odds::NEVER`], and assign fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "FaultRates")]
pub struct Odds {
    /// A post is refused as if the queue were full.
    pub full_queue: u32,
    /// A poll starts a run of up to 16 that find nothing.
    pub delay: u32,
    /// A post schedules its QP to fail as [`Fault::Unreachable`](rclink::Fault::Unreachable).
    pub qp_death: u32,
}

impl Odds {
    /// No random faults.
    pub const NEVER: Self = Self { full_queue: 0, delay: 0, qp_death: 0 };
}

/// The generator is SplitMix64, written out so that a seed means the same in every release.
#[derive(Debug, Default)]
pub struct Dice {
    state: u64,
    odds: Odds,
}

impl Dice {
    const MAX_LULL: u64 = 16;

    pub const fn new(seed: u64, odds: Odds) -> Self {
        Self { state: seed, odds }
    }

    pub fn queue_is_full(&mut self) -> bool {
        self.one_in(self.odds.full_queue)
    }

    pub fn qp_dies(&mut self) -> bool {
        self.one_in(self.odds.qp_death)
    }

    /// How many polls in a row should find nothing, starting with this one.
    pub fn lull(&mut self) -> u32 {
        if self.one_in(self.odds.delay) { 1 + (self.roll() % Self::MAX_LULL) as u32 } else { 0 }
    }

    fn one_in(&mut self, n: u32) -> bool {
        n != 0 && self.roll().is_multiple_of(n.into())
    }

    fn roll(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
