//! The bytes of a message: its number, at the start of every cache line.

use std::fmt::Debug;
use std::ops::DerefMut;

use rclink::{Buffer, Sink, Source};
use rclink_host::{Worker, allocate_for};

use crate::Result;

const LINE: usize = 64;
/// The bytes of a message's number. A last line that is shorter than this carries none.
pub const STAMP: usize = size_of::<u64>();

/// What a request takes, and gives back when it has finished.
pub trait Payload: Source + Sink + DerefMut<Target = [u8]> + Debug + Sized {
    fn new(worker: &mut Worker, size: usize) -> Result<Self>;
}

impl Payload for Vec<u8> {
    fn new(_: &mut Worker, size: usize) -> Result<Self> {
        Ok(vec![0; size])
    }
}

impl Payload for Buffer {
    fn new(worker: &mut Worker, size: usize) -> Result<Self> {
        Ok(allocate_for(worker, size)?)
    }
}

/// Writes `number` into every line of a payload, which is at least a stamp long.
#[inline]
pub fn write(bytes: &mut [u8], number: u64) {
    let mut offset = 0;
    while let Some(stamp) = bytes.get_mut(offset..offset + STAMP) {
        stamp.copy_from_slice(&number.to_ne_bytes());
        offset += LINE;
    }
}

/// Fails unless every line has `number`.
#[inline]
pub fn check(bytes: &[u8], number: u64) -> Result {
    let mut offset = 0;
    while let Some(stamp) = bytes.get(offset..offset + STAMP) {
        if stamp != number.to_ne_bytes() {
            return Err("wrong payload".into());
        }
        offset += LINE;
    }
    Ok(())
}
