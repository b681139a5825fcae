//! The data that `--verify` sends and expects.

use anyhow::{Result, bail, ensure};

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
        for (chunk, word) in message.chunks_mut(8).zip(self.words(number)) {
            chunk.copy_from_slice(&word[..chunk.len()]);
        }
    }

    #[inline(never)]
    pub fn check(&self, number: u64, message: &[u8]) -> Result<()> {
        let (len, size) = (message.len(), self.size);
        ensure!(len == size, "verification failed: message {number} has {len} bytes, not {size}");
        for (offset, (&found, expected)) in
            message.iter().zip(self.words(number).flatten()).enumerate()
        {
            if found != expected {
                bail!(
                    "verification failed: byte {offset} of message {number} is {found:#04x}, \
                     not {expected:#04x}"
                );
            }
        }
        Ok(())
    }

    fn words(&self, number: u64) -> impl Iterator<Item = [u8; 8]> {
        let start = scramble(self.seed.wrapping_add(number));
        (0..u64::MAX).map(move |index| scramble(start.wrapping_add(index)).to_le_bytes())
    }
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
