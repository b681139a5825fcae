//! A ring's memory, and where its parts lie.

use std::cell::UnsafeCell;
use std::fmt::Debug;
use std::ptr::NonNull;
use std::sync::Arc;

use super::bulk::{Offer, Receipt};
use super::{HEADER, LINE, Position, lines_for};
use crate::memory::Intent;
use crate::segment::Mapping;
use crate::sync::{AtomicU32, AtomicU64};

#[derive(Debug)]
#[repr(C, align(64))]
pub struct Line {
    pub stamp: AtomicU32,
    pub tag: AtomicU32,
    body: UnsafeCell<[u8; LINE - HEADER]>,
}

impl Line {
    #[inline]
    pub fn body(start: NonNull<Self>, len: usize) -> NonNull<[u8]> {
        let body = start.as_ptr().cast::<u8>().wrapping_add(HEADER);
        // SAFETY: a line is aligned to more than the header's length, so this is not null.
        NonNull::slice_from_raw_parts(unsafe { NonNull::new_unchecked(body) }, len)
    }
}

/// What only the consumer's side writes. It is off its neighbours' lines, which CPUs fetch in pairs.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Feedback {
    /// The consumer has finished with all that is before this.
    pub consumed: AtomicU64,
    intent: Intent,
    pub receipt: Receipt,
}

/// A word that the consumer changes at each tick while the ring is busy. Only the producer's
/// [`Distance`](super::Distance) reads it, so a new value has to come from the consumer's cache.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Heartbeat(pub AtomicU64);

#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    /// For the ring's owner.
    state: AtomicU64,
    pub notify_mode: AtomicU32,
    /// Not zero while the producer wants its doorbell rung when the consumer moves on.
    pub is_waiting: AtomicU32,
    pub offer: Offer,
    pub feedback: Feedback,
    pub heartbeat: Heartbeat,
}

/// The size of a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// A power of two.
    lines: u64,
    /// The most bytes in the body of one record.
    max_body: usize,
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
        Self::new(lines, lines / Self::RECORDS)
    }

    const fn new(lines: u64, record_lines: u64) -> Self {
        Self { lines, max_body: record_lines as usize * LINE - HEADER }
    }

    pub const fn lines(self) -> u64 {
        self.lines
    }

    pub const fn max_body(self) -> usize {
        self.max_body
    }

    pub const fn bytes(self) -> usize {
        size_of::<Control>() + (self.lines + lines_for(self.max_body)) as usize * size_of::<Line>()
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
        Self::private(Shape::new(1, 1))
    }

    #[cfg(test)]
    pub fn with_lines(lines: u64, record_lines: u64) -> Self {
        Self::private(Shape::new(lines, record_lines))
    }

    #[allow(clippy::arc_with_non_send_sync, reason = "the ring's protocol guards the bodies")]
    fn private(shape: Shape) -> Self {
        let line = |_| Line { stamp: 0.into(), tag: 0.into(), body: [0; LINE - HEADER].into() };
        let lines: Vec<_> = (0..shape.lines + lines_for(shape.max_body)).map(line).collect();
        let memory = Arc::new((Control::default(), lines));
        let (control, lines) = (NonNull::from(&memory.0), NonNull::from(&memory.1[..]).cast());
        Self { control, lines, mask: shape.lines - 1, shape, _memory: memory }
    }

    #[inline]
    pub(super) const fn shape(&self) -> Shape {
        self.shape
    }

    /// A word that the ring itself does not use. It is the first in the ring's memory.
    #[inline]
    pub fn state(&self) -> &AtomicU64 {
        &self.control().state
    }

    /// What the consumer's side is writing to the memory of the producer's.
    #[inline]
    pub fn intent(&self) -> &Intent {
        &self.control().feedback.intent
    }

    #[inline]
    pub(super) fn control(&self) -> &Control {
        // SAFETY: the memory is held, and any bytes are a valid `Control`.
        unsafe { self.control.as_ref() }
    }

    #[inline]
    pub(super) fn start(&self, position: Position) -> NonNull<Line> {
        // SAFETY: the mask keeps it among the lines.
        unsafe { self.lines.add((position & self.mask) as usize) }
    }

    #[inline]
    pub(super) fn line(&self, position: Position) -> &Line {
        self.line_at(self.start(position))
    }

    /// The line whose [`start`](Self::start) this is.
    #[inline]
    pub(super) fn line_at(&self, start: NonNull<Line>) -> &Line {
        // SAFETY: the memory is held, and any bytes are a valid `Line`, which is all cells.
        unsafe { start.as_ref() }
    }

    /// The body of the record at `position`. It is aligned to 8 bytes, and lies within the ring if
    /// `len` is at most the shape's `max_body`.
    #[inline]
    pub(super) fn body(&self, position: Position, len: usize) -> NonNull<[u8]> {
        Line::body(self.start(position), len)
    }
}

// SAFETY: the memory belongs to no thread, and the protocol orders all access to it.
unsafe impl Send for Ring {}
