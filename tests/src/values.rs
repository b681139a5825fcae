//! The errors, sizes and contents that scenarios are made of.

use std::time::Duration;

use rclink::{Buffer, Error, Fault, Invalid, Region};

/// What a handle gives once its object is gone.
pub const STALE: Error = Error::Invalid(Invalid::StaleHandle);
/// How a connection ends whose peer does not answer.
pub const UNREACHABLE: Error = Error::ConnectionLost(Fault::Unreachable);
/// One second.
pub const SECOND: Duration = Duration::from_secs(1);

/// Each of `edges`, and the sizes on both sides of it.
pub fn around(edges: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let sizes = edges.into_iter().flat_map(|edge| [edge.saturating_sub(1), edge, edge + 1]);
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// `len` bytes that differ for each `seed`, and do not repeat at any short distance.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let start = seed.wrapping_mul(1_000_003);
    let byte =
        |index: u64| (index.wrapping_mul(index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (1..=len as u64).map(|index| byte(start.wrapping_add(index))).collect()
}

/// A buffer that holds `bytes`, and is not registered.
pub fn plain(bytes: &[u8]) -> Buffer {
    let mut buffer = rclink_host::allocate(bytes.len().max(1)).unwrap();
    buffer.set_len(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

/// All the bytes of a region.
pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}
