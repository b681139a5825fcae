//! Numbers that depend only on a seed.

/// SplitMix64, written out so that a seed means the same in every release.
#[derive(Debug)]
pub struct Dice(pub u64);

impl Dice {
    /// Any number.
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number less than `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        (self.roll() % limit as u64) as usize
    }

    /// True once in `n` times, or never if that is 0.
    pub fn one_in(&mut self, n: usize) -> bool {
        n != 0 && self.below(n) == 0
    }

    /// One of `choices`.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the numbers below `limit` that `suits` accepts.
    pub fn find(&mut self, limit: usize, suits: impl Fn(usize) -> bool) -> Option<usize> {
        let count = (0..limit).filter(|&index| suits(index)).count();
        (0..limit).filter(|&index| suits(index)).nth(self.below(count.max(1)))
    }
}
