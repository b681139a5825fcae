//! A queue of records from one process to another, and how its two ends wake each other.
//!
//! A record is a run of cache lines. The first starts with a stamp, which is the record's position
//! and is stored last, so a small message costs one transfer of one line. A record that passes the
//! end of the ring runs on into spare lines, and the lines that it would have wrapped onto are
//! skipped.
//!
//! Neither end believes what it reads: each keeps its own position, and checks the other's word.

mod consumer;
mod doorbell;
mod producer;
#[cfg(all(test, not(loom)))]
mod tests;

use std::cell::UnsafeCell;
use std::fmt::Debug;
use std::ptr::NonNull;
use std::sync::Arc;

pub use consumer::{Consumer, Record};
pub use doorbell::Doorbell;
pub use producer::Producer;

use crate::segment::Mapping;
use crate::sync::{AtomicU32, AtomicU64};

const LINE: usize = 64;
const HEADER: usize = 8;

/// A count of lines since the ring was made.
pub type Position = u64;

/// Not zero, which is the stamp of a line that was never written.
const FIRST: Position = 1;

/// What a record is, and how many bytes its body has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u32);

impl Tag {
    const KIND_SHIFT: u32 = 28;
    /// The kind of a message. The ring gives no meaning to the others.
    pub const MESSAGE: u8 = 0;

    #[inline(always)]
    pub const fn new(kind: u8, len: usize) -> Self {
        Self((kind as u32) << Self::KIND_SHIFT | len as u32)
    }

    pub const fn kind(self) -> u8 {
        (self.0 >> Self::KIND_SHIFT) as u8
    }

    #[inline(always)]
    pub const fn len(self) -> usize {
        (self.0 & ((1 << Self::KIND_SHIFT) - 1)) as usize
    }
}

/// The lines of a record whose body has `len` bytes.
#[inline(always)]
pub const fn lines_for(len: usize) -> u64 {
    (len + HEADER).div_ceil(LINE) as u64
}

#[derive(Debug)]
#[repr(C, align(64))]
struct Line {
    stamp: AtomicU32,
    tag: AtomicU32,
    body: UnsafeCell<[u8; LINE - HEADER]>,
}

impl Line {
    #[inline(always)]
    fn body(start: NonNull<Self>, len: usize) -> NonNull<[u8]> {
        let body = start.as_ptr().cast::<u8>().wrapping_add(HEADER);
        // SAFETY: a line is aligned to more than the header's length, so this is not null.
        NonNull::slice_from_raw_parts(unsafe { NonNull::new_unchecked(body) }, len)
    }
}

/// What the producer must do after each record, for the consumer to see it.
mod attention {
    /// Fence, and look again: the consumer polls, but may stop with no more than a fence.
    pub const FENCE: u32 = 0;
    /// Nothing: the consumer polls, and pays for a heavy barrier before it stops.
    pub const NONE: u32 = 1;
    /// Ring the consumer's doorbell.
    pub const RING: u32 = 2;
}

/// Keeps a value off its neighbours' lines, which CPUs fetch in pairs.
#[derive(Debug, Default)]
#[repr(C, align(128))]
struct Apart<T>(T);

#[derive(Debug, Default)]
#[repr(C)]
struct Control {
    /// For the ring's owner.
    state: AtomicU64,
    attention: AtomicU32,
    /// Not zero while the producer wants its doorbell rung when the consumer moves on.
    is_waiting: AtomicU32,
    /// The consumer has finished with all that is before this.
    consumed: Apart<AtomicU64>,
}

/// The size of a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// A power of two.
    lines: u64,
    /// The most in one record.
    record_lines: u64,
}

impl Shape {
    const RECORDS: u64 = 8;
    const MIN_LINES: u64 = 1 << 10;
    const MAX_LINES: u64 = 1 << 22;

    /// The ring for bodies of up to `len` bytes.
    pub fn holding(len: usize) -> Self {
        let lines = lines_for(len).next_power_of_two() * Self::RECORDS;
        Self::of(lines.clamp(Self::MIN_LINES, Self::MAX_LINES))
    }

    pub fn from_lines(lines: u64) -> Option<Self> {
        let is_valid = (Self::MIN_LINES..=Self::MAX_LINES).contains(&lines);
        (is_valid && lines.is_power_of_two()).then(|| Self::of(lines))
    }

    const fn of(lines: u64) -> Self {
        Self { lines, record_lines: lines / Self::RECORDS }
    }

    pub const fn lines(self) -> u64 {
        self.lines
    }

    pub const fn max_body(self) -> usize {
        self.record_lines as usize * LINE - HEADER
    }

    pub const fn bytes(self) -> usize {
        size_of::<Control>() + (self.lines + self.record_lines) as usize * size_of::<Line>()
    }
}

/// A place for a ring's mapping, made ahead of time so that a poll need not allocate.
#[derive(Debug, Default)]
pub struct Holder(Arc<Option<Mapping>>);

/// The memory of a ring.
#[derive(Clone, Debug)]
pub struct Ring {
    control: NonNull<Control>,
    lines: NonNull<Line>,
    mask: u64,
    shape: Shape,
    _memory: Arc<dyn Debug>,
}

impl Ring {
    /// The ring in `mapping`, which is writable and has at least `shape.bytes()`. It takes over
    /// `holder`, or allocates if another ring still has that.
    pub fn new(mapping: Mapping, shape: Shape, holder: &mut Holder) -> Self {
        assert!(mapping.len() >= shape.bytes());
        let control = mapping.start().cast::<Control>();
        // SAFETY: the lines follow within the mapping.
        let lines = unsafe { control.add(1) }.cast();
        match Arc::get_mut(&mut holder.0) {
            Some(place) => *place = Some(mapping),
            None => holder.0 = Arc::new(Some(mapping)),
        }
        Self { control, lines, mask: shape.lines - 1, shape, _memory: holder.0.clone() }
    }

    /// A ring that leads nowhere. It stands in for a missing one, so the busy path need not ask.
    pub fn vacant() -> Self {
        Self::private(Shape { lines: 1, record_lines: 1 })
    }

    #[cfg(test)]
    pub fn with_lines(lines: u64, record_lines: u64) -> Self {
        Self::private(Shape { lines, record_lines })
    }

    #[allow(clippy::arc_with_non_send_sync, reason = "the ring's protocol guards the bodies")]
    fn private(shape: Shape) -> Self {
        let line = |_| Line { stamp: 0.into(), tag: 0.into(), body: [0; LINE - HEADER].into() };
        let lines: Vec<_> = (0..shape.lines + shape.record_lines).map(line).collect();
        let memory = Arc::new((Control::default(), lines));
        let (control, lines) = (NonNull::from(&memory.0), NonNull::from(&memory.1[..]).cast());
        Self { control, lines, mask: shape.lines - 1, shape, _memory: memory }
    }

    /// A word that the ring itself does not use. It is the first in the ring's memory.
    #[inline]
    pub fn state(&self) -> &AtomicU64 {
        &self.control().state
    }

    #[inline(always)]
    fn control(&self) -> &Control {
        // SAFETY: the memory is held, and any bytes are a valid `Control`.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn start(&self, position: Position) -> NonNull<Line> {
        // SAFETY: the mask keeps it among the lines.
        unsafe { self.lines.add((position & self.mask) as usize) }
    }

    #[inline(always)]
    fn line(&self, position: Position) -> &Line {
        // SAFETY: the memory is held, and any bytes are a valid `Line`, which is all cells.
        unsafe { self.start(position).as_ref() }
    }

    /// The body of the record at `position`. It is aligned to 8 bytes, and lies within the ring if
    /// `len` is at most the shape's `max_body`.
    #[inline(always)]
    fn body(&self, position: Position, len: usize) -> NonNull<[u8]> {
        Line::body(self.start(position), len)
    }
}

// SAFETY: the memory belongs to no thread, and the protocol orders all access to it.
unsafe impl Send for Ring {}
