//! The writing end of a ring.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rclink::Fault;

use super::{FIRST, HEADER, LINE, Line, Position, Ring, Tag, attention, lines_for};
use crate::sync::{barrier, fence};

#[derive(Debug)]
#[repr(align(128))]
pub struct Producer {
    ring: Ring,
    position: Position,
    /// Before this, a record of one line needs no further thought.
    quick_until: Position,
    /// What the consumer last said.
    consumed: Position,
    /// Before this, a line may start with an old body's bytes instead of an old stamp.
    littered_until: Position,
    /// The oldest record that must stay although it has been consumed.
    held: Option<Position>,
}

impl Producer {
    pub const fn new(ring: Ring) -> Self {
        Self { ring, position: FIRST, quick_until: 0, consumed: 0, littered_until: 0, held: None }
    }

    /// Where the next record goes.
    pub const fn position(&self) -> Position {
        self.position
    }

    /// Whether a record of `len` bytes is one line, and nothing is in its way.
    #[inline(always)]
    pub const fn is_quick(&self, len: usize) -> bool {
        len <= LINE - HEADER && self.position < self.quick_until
    }

    /// Reserves, fills and publishes a message for which `is_quick` holds.
    #[inline(always)]
    #[must_use]
    pub fn send_quickly(&mut self, len: usize, fill: impl FnOnce(NonNull<[u8]>)) -> bool {
        let (position, start) = (self.position, self.ring.start(self.position));
        let line = self.ring.line(position);
        fill(Line::body(start, len));
        self.position = position + lines_for(len);
        self.stamp(line, position, Tag::new(Tag::MESSAGE, len))
    }

    /// Has `is_quick` refuse until the next `reserve`.
    pub const fn close_quick_path(&mut self) {
        self.quick_until = 0;
    }

    /// The body of the next record, unless the ring is too full. The caller has it to itself
    /// until it publishes, and need not publish at all.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<Option<NonNull<[u8]>>, Fault> {
        if !self.has_room(len)? {
            return Ok(None);
        }
        let next = self.position + lines_for(len);
        if next > self.position + 1 {
            self.littered_until = self.littered_until.max(next + self.ring.shape().lines());
        }
        if next < self.littered_until {
            // The consumer looks there next, and must not take litter for a stamp. Storing only
            // when it would leaves the line in its cache.
            let stamp = &self.ring.line(next).stamp;
            if stamp.load(Relaxed) == next as u32 {
                stamp.store(!next as u32, Relaxed);
            }
            self.quick_until = 0;
        } else {
            self.quick_until = self.limit();
        }
        Ok(Some(self.ring.body(self.position, len)))
    }

    #[inline]
    pub fn has_room(&mut self, len: usize) -> Result<bool, Fault> {
        let next = self.position + lines_for(len);
        if next > self.limit() {
            self.refresh()?;
        }
        Ok(next <= self.limit() && len <= self.ring.shape().max_body())
    }

    /// Reads how far the consumer has come.
    fn refresh(&mut self) -> Result<(), Fault> {
        let consumed = self.ring.control().consumed.0.load(Acquire);
        if !(self.consumed..=self.position).contains(&consumed) {
            return Err(Fault::Protocol);
        }
        self.consumed = consumed;
        Ok(())
    }

    #[inline]
    fn limit(&self) -> Position {
        self.held.map_or(self.consumed, |held| held.min(self.consumed)) + self.ring.shape().lines()
    }

    /// Publishes the record that was reserved. If this returns `true`, ask `must_ring`.
    #[inline(always)]
    #[must_use]
    pub fn publish(&mut self, kind: u8, len: usize) -> bool {
        let position = self.position;
        self.position = position + lines_for(len);
        self.stamp(self.ring.line(position), position, Tag::new(kind, len))
    }

    #[inline(always)]
    fn stamp(&self, line: &Line, position: Position, tag: Tag) -> bool {
        line.tag.store(tag.0, Relaxed);
        line.stamp.store(position as u32, Release);
        barrier::light();
        self.ring.control().attention.load(Relaxed) != attention::NONE
    }

    /// Whether the consumer will see what has been published only if its doorbell is rung.
    pub fn must_ring(&self) -> bool {
        let attention = &self.ring.control().attention;
        fence(SeqCst);
        match attention.load(Relaxed) {
            attention::FENCE | attention::NONE => false,
            // Once is enough: the consumer then polls until it next says otherwise.
            seen => attention.compare_exchange(seen, attention::FENCE, Relaxed, Relaxed).is_ok(),
        }
    }

    /// Keeps the records from `oldest` on, because the consumer answers in them.
    pub const fn hold(&mut self, oldest: Option<Position>) {
        self.held = oldest;
    }

    pub const fn held(&self) -> Option<Position> {
        self.held
    }

    /// The body of a record that is held, and had `len` bytes.
    pub fn body(&self, position: Position, len: usize) -> NonNull<[u8]> {
        self.ring.body(position, len.min(self.ring.shape().max_body()))
    }

    /// Asks for the doorbell when the consumer next makes room or answers. Look once more after.
    pub fn wait(&self) {
        self.ring.control().is_waiting.store(1, Relaxed);
        fence(SeqCst);
    }
}
