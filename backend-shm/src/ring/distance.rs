//! Whether a ring's consumer shares a cache with its producer, judged by how long a line takes.
//!
//! On AMD's CPUs a line that crosses between two L3 caches is slower than one that goes through
//! memory. A virtual machine does not show where its CPUs are, and its host moves them. So the
//! producer now and then times its load of a word that the consumer has just written.

use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::{Duration, Instant};

use super::Ring;
use crate::sync::fence;

/// The bytes of long messages between two samples.
const PERIOD: usize = 128 << 10;
/// On Zen 3 a load takes about 30 ns from a core that shares the L3, and 120 ns from another.
const FAR: Duration = Duration::from_nanos(70);
/// A sample moves the score by one. The verdict changes only at either end, so noise does not.
const MAX_SCORE: u8 = 4;

#[derive(Debug, Default)]
pub struct Distance {
    bytes: usize,
    /// What the word was at the last sample.
    seen: u64,
    score: u8,
    is_far: bool,
}

impl Distance {
    /// Counts a message of `len` bytes, and gives the present verdict.
    #[inline]
    pub fn is_far(&mut self, ring: &Ring, len: usize) -> bool {
        self.bytes += len;
        if self.bytes >= PERIOD {
            self.bytes = 0;
            self.sample(ring);
        }
        self.is_far
    }

    #[cold]
    fn sample(&mut self, ring: &Ring) {
        let load = || black_box(ring.control().heartbeat.0.load(Acquire));
        // Earlier stores must not be in the way, nor the clock's own first misses.
        fence(SeqCst);
        black_box(Instant::now());
        let start = Instant::now();
        let word = load();
        let middle = Instant::now();
        load();
        // The second load finds the line here, so its time is that of the clock.
        let took = (middle - start).saturating_sub(middle.elapsed());
        if std::mem::replace(&mut self.seen, word) != word {
            self.record(took);
        }
    }

    fn record(&mut self, took: Duration) {
        self.score = match took >= FAR {
            true => MAX_SCORE.min(self.score + 1),
            false => self.score.saturating_sub(1),
        };
        self.is_far = self.score == MAX_SCORE || (self.is_far && self.score > 0);
    }
}

#[cfg(all(test, not(loom)))]
impl Distance {
    pub fn far() -> Self {
        Self { score: MAX_SCORE, is_far: true, ..Self::default() }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_a_run_of_samples_and_not_a_stray_one() {
        let mut distance = Distance::default();
        let verdicts = [120, 30, 120, 120, 120, 120, 30, 120, 30, 30, 30, 30].map(|nanos| {
            distance.record(Duration::from_nanos(nanos));
            u8::from(distance.is_far)
        });
        assert_eq!(verdicts, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 0]);
    }
}
