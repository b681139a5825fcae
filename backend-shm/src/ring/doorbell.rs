//! How any peer tells a device which of its QPs to look at, and learns whether it is asleep.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::sync::AtomicU64;

const WORDS: usize = if cfg!(loom) { 2 } else { 256 };
const GROUPS: usize = 32;
const ASLEEP: u64 = 1 << 63;

/// It is [`Atomics`](crate::segment::Atomics), and must stay so.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Doorbell {
    /// `ASLEEP`, and bit `n` if a word whose index is `n` modulo `GROUPS` may not be zero.
    summary: AtomicU64,
    /// A bit for each QP.
    words: [AtomicU64; WORDS],
}

impl Doorbell {
    /// How many QPs it tells apart.
    pub const BITS: usize = WORDS * 64;

    #[cfg(all(test, loom))]
    pub fn new() -> Self {
        Self { summary: 0.into(), words: std::array::from_fn(|_| 0.into()) }
    }

    /// Returns whether the owner must be woken. Every caller is told so until the owner answers,
    /// so one that is stopped here holds up no other.
    #[must_use]
    pub fn ring(&self, doorbell_bit: usize) -> bool {
        let word = doorbell_bit / 64 % WORDS;
        self.words[word].fetch_or(1 << (doorbell_bit % 64), Release);
        self.summary.fetch_or(1 << (word % GROUPS), AcqRel) & ASLEEP != 0
    }

    /// Whether the bit has been rung, and the owner has yet to answer it.
    #[inline]
    pub fn is_ringing(&self, doorbell_bit: usize) -> bool {
        self.words[doorbell_bit / 64 % WORDS].load(Relaxed) & 1 << (doorbell_bit % 64) != 0
    }

    #[inline]
    pub fn has_rung(&self) -> bool {
        self.summary.load(Relaxed) & !ASLEEP != 0
    }

    /// Reports each doorbell bit that has been set. The owner now counts as awake.
    pub fn answer(&self, mut rung: impl FnMut(usize)) {
        let groups = bits(self.summary.swap(0, Acquire)).take_while(|group| *group < GROUPS);
        for index in groups.flat_map(|group| (group..WORDS).step_by(GROUPS)) {
            if self.words[index].load(Relaxed) != 0 {
                bits(self.words[index].swap(0, Acquire)).for_each(|bit| rung(index * 64 + bit));
            }
        }
    }

    /// Returns whether the owner may sleep: nobody has rung, and whoever does will wake it.
    #[must_use]
    pub fn fall_asleep(&self) -> bool {
        self.summary.fetch_or(ASLEEP, AcqRel) & !ASLEEP == 0
    }
}

fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
