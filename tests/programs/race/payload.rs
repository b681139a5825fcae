//! The bytes of a message: its number, at the start of every cache line.

use crate::Result;

const LINE: usize = 64;
/// The bytes of a message's number. A last line that is shorter than this carries none.
pub const STAMP: usize = size_of::<u64>();

/// What a request takes, and gives back when it has finished.
pub type Payload = Vec<u8>;

/// Makes a payload of `size` bytes on the heap.
pub fn new(size: usize) -> Payload {
    vec![0; size]
}

/// Writes `number` into every line.
#[inline]
pub fn write(mut bytes: &mut [u8], number: u64) {
    while let Some(stamp) = bytes.first_chunk_mut() {
        *stamp = number.to_ne_bytes();
        let Some(rest) = bytes.get_mut(LINE..) else { break };
        bytes = rest;
    }
}

/// Fails unless every line has `number`.
#[inline]
pub fn check(mut bytes: &[u8], number: u64) -> Result {
    while let Some(&stamp) = bytes.first_chunk() {
        if u64::from_ne_bytes(stamp) != number {
            return Err("wrong payload".into());
        }
        let Some(rest) = bytes.get(LINE..) else { break };
        bytes = rest;
    }
    Ok(())
}
