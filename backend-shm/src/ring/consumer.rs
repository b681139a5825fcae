//! The reading end of a ring.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rclink::Fault;

use super::{FIRST, Line, MAX_PREFETCH, Position, Ring, Tag, lines_for, notify_mode, prefetch};
use crate::sync::fence;

/// A record, which stays as it is until the consumer's next `release`.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub kind: u8,
    pub body: NonNull<[u8]>,
}

#[derive(Debug)]
pub struct Consumer {
    ring: Ring,
    position: Position,
    /// `take_message` stops here.
    turn_ends: Position,
    /// What the producer was last told.
    released: Position,
    max_message: u32,
    /// The producer has been told that it need not fence.
    is_watched: bool,
    /// The last lone message took two lines.
    expects_two_lines: bool,
}

impl Consumer {
    /// The end of `ring` that takes messages of up to `max_message` bytes by the short way.
    pub fn new(ring: Ring, max_message: usize) -> Self {
        let max_message = max_message.min(ring.shape().max_body()) as u32;
        Self {
            ring,
            position: FIRST,
            turn_ends: 0,
            released: 0,
            max_message,
            is_watched: false,
            expects_two_lines: false,
        }
    }

    pub const fn ring(&self) -> &Ring {
        &self.ring
    }

    pub const fn position(&self) -> Position {
        self.position
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.line(self.position).stamp.load(Acquire) != self.position as u32
    }

    /// Takes it that the next lone message will have `len` bytes too.
    #[inline(always)]
    pub const fn expect(&mut self, len: usize) {
        self.expects_two_lines = lines_for(len) == 2;
    }

    /// Has both lines of such a message cross together, which on Zen 5 takes 5% off a ping-pong of
    /// 64 bytes between two L3 caches. A longer one would only lose the line while it was being written.
    #[inline(always)]
    pub fn await_expected(&self) {
        if self.expects_two_lines {
            prefetch::to_read(self.ring.start(self.position), 1..2);
        }
    }

    /// Lets `take_message` go on for this many lines.
    pub const fn begin_turn(&mut self, lines: u64) {
        self.turn_ends = self.position + lines;
    }

    /// Lets `take_message` go on until a `release` is due.
    pub const fn begin_longest_turn(&mut self) {
        self.turn_ends = self.release_due();
    }

    /// Counts a message that lies outside the ring against the turn.
    #[inline]
    pub const fn shorten_turn(&mut self, len: usize) {
        self.turn_ends = self.turn_ends.saturating_sub(lines_for(len));
    }

    #[inline]
    pub const fn has_turn(&self) -> bool {
        self.position < self.turn_ends
    }

    /// The record at `position`, if the turn lasts and it is a message of a proper length.
    #[inline(always)]
    fn message_at(&self, position: Position) -> Option<NonNull<[u8]>> {
        let (line, start) = (self.ring.line(position), self.ring.start(position));
        if position >= self.turn_ends || line.stamp.load(Acquire) != position as u32 {
            return None;
        }
        // The tag of any other kind is larger than every length.
        let len = line.tag.load(Relaxed);
        if len > self.max_message {
            return None;
        }
        prefetch::to_read(start, 1..2);
        Some(Line::body(start, len as usize))
    }

    /// Takes the next record, if it is such a message.
    #[inline]
    pub fn take_message(&mut self) -> Option<NonNull<[u8]>> {
        let body = self.message_at(self.position)?;
        let lines = lines_for(body.len());
        // The handler would ask for the other lines only once it has matched the message. On Zen 3
        // this takes a quarter off a ping-pong of 512 bytes.
        prefetch::to_read(self.ring.start(self.position), 2..MAX_PREFETCH.min(lines as usize));
        self.position += lines;
        Some(body)
    }

    /// Takes such messages until `take` refuses one.
    #[inline(always)]
    pub fn take_messages(&mut self, mut take: impl FnMut(NonNull<[u8]>) -> bool) {
        let mut position = self.position;
        while let Some(body) = self.message_at(position)
            && take(body)
        {
            position += lines_for(body.len());
            self.position = position;
        }
    }

    /// Takes the next record.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Record>, Fault> {
        if self.is_empty() {
            return Ok(None);
        }
        let position = self.position;
        let tag = Tag(self.ring.line(position).tag.load(Relaxed));
        if tag.len() > self.ring.shape().max_body() {
            return Err(Fault::Protocol);
        }
        self.position += lines_for(tag.len());
        Ok(Some(Record { kind: tag.kind(), body: self.ring.body(position, tag.len()) }))
    }

    /// Whether enough has been taken to be worth a `release`. Until then there is room for the
    /// largest record.
    #[inline]
    pub const fn should_release(&self) -> bool {
        self.position >= self.release_due()
    }

    const fn release_due(&self) -> Position {
        self.released + self.ring.shape().lines().div_ceil(4)
    }

    /// Gives back every record taken so far. Returns whether to ring the producer's doorbell.
    #[must_use]
    pub fn release(&mut self) -> bool {
        let control = self.ring.control();
        self.released = self.position;
        control.feedback.consumed.store(self.position, Release);
        fence(SeqCst);
        control.is_waiting.load(Relaxed) != 0 && control.is_waiting.swap(0, Relaxed) != 0
    }

    pub fn beat(&self) {
        self.ring.control().heartbeat.0.store(self.position, Relaxed);
    }

    /// Says that the ring is being polled.
    pub fn listen(&self) {
        self.ring.control().notify_mode.store(notify_mode::FENCE, Relaxed);
    }

    /// Spares the producer its fence, at the price of a heavy barrier in the end.
    pub fn watch(&mut self) {
        self.is_watched = true;
        self.ring.control().notify_mode.store(notify_mode::NONE, Relaxed);
    }

    pub const fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// Asks for the doorbell. Polling may stop if the ring is empty after a fence or, if this
    /// returns `true`, after a heavy barrier.
    #[must_use]
    pub fn look_away(&mut self) -> bool {
        self.ring.control().notify_mode.store(notify_mode::RING, Relaxed);
        std::mem::take(&mut self.is_watched)
    }
}
