//! Bytes that show where they belong, made and checked at the speed of a copy.

use std::sync::LazyLock;

/// A prime, so that no power of two maps the pattern onto itself.
const PERIOD: usize = 4093;
const STAMP: usize = size_of::<u64>();

static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| rclink_tests::pattern(1, PERIOD + 256));

/// The stamp and the filler of one period.
fn period(seed: u64, index: usize, len: usize) -> ([u8; STAMP], &'static [u8]) {
    let stamp = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(index as u64 + 1);
    (stamp.to_le_bytes(), &FILLER[usize::from(stamp as u8)..][..len.saturating_sub(STAMP)])
}

pub fn fill(bytes: &mut [u8], seed: u64) {
    for (index, chunk) in bytes.chunks_mut(PERIOD).enumerate() {
        let (stamp, filler) = period(seed, index, chunk.len());
        let (head, rest) = chunk.split_at_mut(chunk.len().min(STAMP));
        head.copy_from_slice(&stamp[..head.len()]);
        rest.copy_from_slice(filler);
    }
}

#[track_caller]
pub fn verify(bytes: &[u8], seed: u64) {
    for (index, chunk) in bytes.chunks(PERIOD).enumerate() {
        let (stamp, filler) = period(seed, index, chunk.len());
        let (head, rest) = chunk.split_at(chunk.len().min(STAMP));
        assert!(stamp.starts_with(head) && rest == filler, "wrong from byte {}", index * PERIOD);
    }
}
