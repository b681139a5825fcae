//! Bytes, read as decisions.
//!
//! Most bytes spell something well formed, which is then damaged now and then. So noise reaches
//! deep code, and no corpus need be kept. Past the end all bytes are zero, the tamest choice.

use std::collections::BTreeSet;

/// The same bytes for the same seed.
pub fn noise(mut state: u64) -> impl Iterator<Item = u8> {
    std::iter::repeat_with(move || {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (state >> 56) as u8
    })
}

pub struct Input<'a> {
    rest: &'a [u8],
    /// What the run has come to, for a check that the target has depth.
    pub milestones: BTreeSet<&'static str>,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, milestones: BTreeSet::new() }
    }

    pub fn reach(&mut self, milestone: &'static str) {
        self.milestones.insert(milestone);
    }

    pub fn has_more(&self) -> bool {
        !self.rest.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.rest.split_off_first().copied().unwrap_or(0)
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }

    /// Up to `most` bytes, as they are.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let len = self.below(most + 1).min(self.rest.len());
        self.rest.split_off(..len).unwrap()
    }

    /// `limit` is at most 65,536.
    pub fn below(&mut self, limit: usize) -> usize {
        let value =
            if limit <= 256 { self.byte().into() } else { u16::from_le_bytes(self.array()) };
        usize::from(value) % limit.max(1)
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the last few of `history`.
    pub fn recent<T: Copy>(&mut self, history: &[T]) -> Option<T> {
        let age = self.pick(&[0, 0, 0, 0, 1, 1, 2, 3, 5, 8]);
        history.iter().rev().cycle().nth(age).copied()
    }

    /// Mostly `right`; otherwise close to that, close to a power of two, or anything.
    pub fn near(&mut self, right: u64) -> u64 {
        match self.byte() {
            ..232 => right,
            232..238 => right.wrapping_add_signed(self.pick(&[1, -1])),
            238..244 => right.wrapping_add_signed((self.byte() as i8 >> 3).into()),
            244..252 => (2u64 << self.below(64)).wrapping_sub(self.below(9) as u64),
            252.. => u64::from_le_bytes(self.array()),
        }
    }

    /// Makes one or more edits.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        loop {
            let at = self.below(bytes.len() + 1);
            match (self.below(8), bytes.get_mut(at)) {
                (0 | 1, Some(byte)) => *byte = self.byte(),
                (2, Some(byte)) => *byte ^= 1 << self.below(8),
                (3, Some(byte)) => *byte = byte.wrapping_add(self.pick(&[1, 255, 2, 254])),
                (4, _) => {
                    let (fill, len) = (self.pick(&[0, 0xff]), self.pick(&[2, 4, 8]));
                    bytes.iter_mut().skip(at).take(len).for_each(|byte| *byte = fill);
                }
                (5, _) => bytes.iter_mut().skip(at).zip(self.bytes(8)).for_each(|(a, b)| *a = *b),
                (6, _) => bytes.truncate(at),
                _ => drop(bytes.splice(at..at, self.bytes(32).iter().copied())),
            }
            if !self.one_in(3) {
                return;
            }
        }
    }
}
