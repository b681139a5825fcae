//! The data of a message: a mark in each cache line, or every byte of a pattern with `--verify`.

use anyhow::{Result, ensure};

const LINE: usize = 64;

/// Writes a message as its sender does: with `pattern`, or else its number in each cache line.
#[inline]
pub fn write(pattern: Option<&Pattern>, number: u64, message: &mut [u8]) {
    match pattern {
        Some(pattern) => pattern.fill(number, message),
        None => message.chunks_mut(LINE).for_each(|line| match line.first_chunk_mut() {
            Some(word) => *word = number.to_ne_bytes(),
            None => line.fill(number as u8),
        }),
    }
}

/// Reads a message as its receiver does. Shared memory would otherwise not move the bytes at all.
#[inline]
pub fn read(pattern: Option<&Pattern>, number: u64, message: &[u8]) -> Result<()> {
    pattern.map_or_else(
        || {
            std::hint::black_box(message.iter().step_by(LINE).fold(0, |sum, byte| sum ^ byte));
            Ok(())
        },
        |pattern| pattern.check(number, message),
    )
}

/// Messages of one size, whose bytes depend on the seed, the message's number and their offset.
/// A stale, misplaced or reordered byte therefore shows, as a damaged one does.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    seed: u64,
    size: usize,
}

impl Pattern {
    pub fn new(seed: u64, size: usize) -> Self {
        Self { seed, size }
    }

    #[inline(never)]
    pub fn fill(&self, number: u64, message: &mut [u8]) {
        let ((words, tail), mut source) = (message.as_chunks_mut(), self.words(number));
        for word in words {
            *word = source().to_le_bytes();
        }
        tail.copy_from_slice(&source().to_le_bytes()[..tail.len()]);
    }

    #[inline(never)]
    pub fn check(&self, number: u64, message: &[u8]) -> Result<()> {
        let (len, size) = (message.len(), self.size);
        ensure!(len == size, "verification failed: message {number} has {len} bytes, not {size}");
        let ((words, tail), mut source) = (message.as_chunks(), self.words(number));
        let mut offset = 0;
        for word in words {
            let expected = source();
            if u64::from_le_bytes(*word) != expected {
                return compare(number, offset, word, expected);
            }
            offset += word.len();
        }
        compare(number, offset, tail, source())
    }

    /// Each call gives the message's next eight bytes.
    fn words(&self, number: u64) -> impl FnMut() -> u64 {
        let mut next = scramble(self.seed.wrapping_add(number));
        move || {
            let word = scramble(next);
            next = next.wrapping_add(1);
            word
        }
    }
}

/// Names the first of up to eight `bytes` from `start` that differs from `word`.
fn compare(number: u64, start: usize, bytes: &[u8], word: u64) -> Result<()> {
    for ((offset, &found), expected) in (start..).zip(bytes).zip(word.to_le_bytes()) {
        ensure!(
            found == expected,
            "verification failed: byte {offset} of message {number} is {found:#04x}, \
             not {expected:#04x}"
        );
    }
    Ok(())
}

/// A bijection under which neighbouring numbers look unrelated.
fn scramble(value: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let value = (!value).wrapping_mul(GOLDEN_RATIO);
    let value = (value ^ (value >> 32)).wrapping_mul(GOLDEN_RATIO);
    value ^ (value >> 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(pattern: Pattern, number: u64) -> Vec<u8> {
        let mut message = vec![0; pattern.size];
        pattern.fill(number, &mut message);
        message
    }

    #[test]
    fn one_wrong_bit_in_any_byte_is_found_and_located() {
        for size in [1, 7, 8, 9, 67] {
            let pattern = Pattern::new(1, size);
            pattern.check(5, &message(pattern, 5)).unwrap();
            for offset in 0..size {
                let mut damaged = message(pattern, 5);
                damaged[offset] ^= 1 << (offset % 8);
                let error = pattern.check(5, &damaged).unwrap_err().to_string();
                assert!(error.contains(&format!("byte {offset} of message 5")), "{error}");
            }
        }
    }

    #[test]
    fn a_stale_shifted_truncated_or_blank_message_is_refused() {
        let pattern = Pattern::new(0, 64);
        let mut shifted = message(pattern, 0);
        shifted.rotate_left(8);
        assert!(pattern.check(1, &message(pattern, 0)).is_err());
        assert!(pattern.check(0, &shifted).is_err());
        assert!(pattern.check(0, &message(pattern, 0)[..63]).is_err());
        assert!(pattern.check(0, &[0; 64]).is_err());
    }
}
