//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::Buffer;
use crate::memory::Arena;

/// An arena with room for any one test's tables.
pub fn arena() -> Arena {
    Arena::new(Buffer::from_static(vec![0; 1 << 17].leak()), 0).unwrap()
}

/// Property tests take the same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
