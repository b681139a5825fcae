//! The writing end of a ring.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rclink::Fault;

use super::{
    FIRST, Line, MAX_PREFETCH, Position, Ring, SHORT_LINES, Tag, lines_for, notify_mode, prefetch,
};
use crate::sync::{barrier, fence};

#[derive(Debug)]
pub struct Producer {
    ring: Ring,
    position: Position,
    /// No record may end beyond this: it is one lap past the oldest line that is still in use.
    limit: Position,
    /// What the consumer last said.
    consumed: Position,
    /// The oldest record that must stay although it has been consumed.
    held: Option<Position>,
}

/// Room for the next record. Its body is the producer's alone until it is committed, and it need
/// not be committed at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    start: NonNull<Line>,
    len: usize,
    position: Position,
    end: Position,
}

impl Reservation {
    #[inline]
    pub fn body(self) -> NonNull<[u8]> {
        Line::body(self.start, self.len)
    }
}

impl Producer {
    pub const fn new(ring: Ring) -> Self {
        let limit = ring.shape().lines();
        Self { ring, position: FIRST, limit, consumed: 0, held: None }
    }

    pub const fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Prepares for the answer to a message of `len` bytes, as if it will be as long. On Zen 3 that
    /// takes 15% off a ping-pong of 8 bytes.
    #[inline(always)]
    pub fn expect_answer(&self, len: usize) {
        let start = self.ring.start(self.position);
        match lines_for(len) as usize {
            ..=SHORT_LINES => prefetch::to_write::<6>(start, 0),
            // The consumer polls the first line, and would have it back before the copy has ended.
            lines => prefetch::range_to_write(start, 1..lines.clamp(5, MAX_PREFETCH)),
        }
    }

    /// Where the next record goes.
    pub const fn position(&self) -> Position {
        self.position
    }

    /// Whether any record has ever been committed.
    pub const fn has_written(&self) -> bool {
        self.position != FIRST
    }

    /// Reserves a record of `len` bytes, unless the ring is too full.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Result<Option<Reservation>, Fault> {
        if len > self.ring.shape().max_body() {
            return Ok(None);
        }
        let (position, end) = (self.position, self.position + lines_for(len));
        if end > self.limit && end > self.refresh()? {
            return Ok(None);
        }
        // The consumer polls the line after this record next, and that may hold old payload which
        // happens to equal its expected stamp. Overwrite it only in that case, since a store would
        // take the cache line from the consumer.
        let next = self.ring.line(end);
        if next.stamp.load(Relaxed) == end as u32 {
            next.stamp.store(!end as u32, Relaxed);
        }
        Ok(Some(Reservation { start: self.ring.start(position), len, position, end }))
    }

    /// Reads how far the consumer has come, and returns the new limit.
    #[cold]
    fn refresh(&mut self) -> Result<Position, Fault> {
        let consumed = self.ring.control().feedback.consumed.load(Acquire);
        if !(self.consumed..=self.position).contains(&consumed) {
            return Err(Fault::Protocol);
        }
        self.consumed = consumed;
        self.hold(self.held);
        Ok(self.limit)
    }

    /// Publishes the latest reservation. If this returns `true`, ask `must_ring`.
    #[inline(always)]
    #[must_use]
    pub fn commit(&mut self, record: Reservation, kind: u8) -> bool {
        let Reservation { start, len, position, end } = record;
        let line = self.ring.line_at(start);
        let notify_mode = &self.ring.control().notify_mode;
        self.position = end;
        line.tag.store(Tag::new(kind, len).0, Relaxed);
        line.stamp.store(position as u32, Release);
        // The next records are probably as long. Lines further ahead would be taken back by the
        // consumer's own prefetcher. On Zen 3 this takes 20 to 45% off a stream of 8 to 512 bytes.
        match lines_for(len) as usize {
            ..=SHORT_LINES => prefetch::to_write::<2>(start, 4),
            lines @ ..=MAX_PREFETCH => prefetch::range_to_write(start, lines..2 * lines),
            _ => {}
        }
        barrier::light();
        notify_mode.load(Relaxed) != notify_mode::NONE
    }

    /// Whether the consumer will see what has been published only if its doorbell is rung.
    pub fn must_ring(&self) -> bool {
        let notify_mode = &self.ring.control().notify_mode;
        fence(SeqCst);
        match notify_mode.load(Relaxed) {
            notify_mode::FENCE | notify_mode::NONE => false,
            // Once is enough: the consumer then polls until it next says otherwise.
            seen => {
                notify_mode.compare_exchange(seen, notify_mode::FENCE, Relaxed, Relaxed).is_ok()
            }
        }
    }

    /// Keeps the records from `oldest` on, because the consumer answers in them.
    pub fn hold(&mut self, oldest: Option<Position>) {
        self.held = oldest;
        self.limit = oldest.map_or(self.consumed, |held| held.min(self.consumed))
            + self.ring.shape().lines();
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
