//! Which incoming rings are polled. The rest cost nothing until their doorbell is rung.

use std::sync::atomic::Ordering::SeqCst;

use rclink::device::QpSlot;

use super::qp::Qp;
use crate::ring::Position;
use crate::sync::{barrier, fence};

/// Up to this many rings are polled for `QUIET_TICKS` ticks after their last record. When there are
/// more, one quiet tick is enough.
const FEW: usize = 8;
const QUIET_TICKS: u32 = 64;
/// The lines after which a ring is busy enough to be worth a heavy barrier in the end.
const BUSY_LINES: u64 = 64;

#[derive(Debug)]
struct Polled {
    slot: QpSlot,
    /// The ring's position when polling began, and at the last tick.
    first: Position,
    latest: Position,
    quiet_ticks: u32,
    is_leaving: bool,
}

/// The list of polled rings. Its methods take the device's table of QPs, which holds the rings.
#[derive(Debug)]
pub struct Poller {
    /// The QP whose turn it is. Its ring has no turn unless it is polled.
    pub current: QpSlot,
    /// The latest poll found a message, so the receiver has fallen behind if the next does too.
    pub found_message: bool,
    polled: Vec<Polled>,
    /// Where in `polled` the latest turn was.
    cursor: usize,
    /// This process can use the heavy barrier.
    pub has_barrier: bool,
}

impl Poller {
    pub fn new(qps: usize, has_barrier: bool) -> Self {
        let (current, polled) = (QpSlot::default(), Vec::with_capacity(qps));
        Self { current, found_message: false, polled, cursor: 0, has_barrier }
    }

    /// Polls a ring from now on.
    pub fn promote(&mut self, qps: &mut [Qp], slot: QpSlot) {
        let qp = &mut qps[slot.index()];
        if !std::mem::replace(&mut qp.is_polled, true) {
            qp.consumer.listen();
            let first = qp.consumer.position();
            let polled = Polled { slot, first, latest: first, quiet_ticks: 0, is_leaving: false };
            self.polled.push(polled);
        }
    }

    /// Forgets the ring of a QP that has stopped.
    pub fn remove(&mut self, qp: &mut Qp, slot: QpSlot) {
        self.polled.retain(|polled| polled.slot != slot);
        qp.is_polled = false;
    }

    /// How many rings are polled.
    pub const fn count(&self) -> usize {
        self.polled.len()
    }

    /// Makes the next polled ring that has a record the current one.
    pub fn advance(&mut self, qps: &[Qp]) -> Option<QpSlot> {
        for _ in 0..self.polled.len() {
            self.cursor = if self.cursor + 1 < self.polled.len() { self.cursor + 1 } else { 0 };
            self.current = self.polled[self.cursor].slot;
            if !qps[self.current.index()].consumer.is_empty() {
                return Some(self.current);
            }
        }
        None
    }

    #[inline]
    pub fn has_records(&self, qps: &[Qp]) -> bool {
        self.polled.iter().any(|polled| !qps[polled.slot.index()].consumer.is_empty())
    }

    /// Once a tick: lets the senders of busy rings stop fencing, and stops polling quiet ones.
    pub fn review(&mut self, qps: &mut [Qp]) {
        let max_quiet_ticks = match self.polled.len() {
            0 | 1 => u32::MAX,
            2..=FEW => QUIET_TICKS,
            _ => 1,
        };
        for polled in &mut self.polled {
            let qp = &mut qps[polled.slot.index()];
            let position = qp.consumer.position();
            let is_quiet = std::mem::replace(&mut polled.latest, position) == position;
            if !is_quiet {
                qp.consumer.beat();
            }
            polled.quiet_ticks = if is_quiet { polled.quiet_ticks.saturating_add(1) } else { 0 };
            polled.is_leaving = polled.quiet_ticks > max_quiet_ticks;
            let is_busy = position - polled.first >= BUSY_LINES;
            if is_busy && self.has_barrier && qp.peer_has_barrier && !qp.consumer.is_watched() {
                qp.consumer.watch();
            }
        }
        if self.polled.iter().any(|polled| polled.is_leaving) {
            self.demote(qps);
        }
    }

    /// Stops polling. Returns `false` if some ring has a record, and so is still polled.
    pub fn demote_all(&mut self, qps: &mut [Qp]) -> bool {
        self.polled.iter_mut().for_each(|polled| polled.is_leaving = true);
        self.demote(qps);
        self.polled.is_empty()
    }

    fn demote(&mut self, qps: &mut [Qp]) {
        let mut was_watched = false;
        for polled in self.polled.iter().filter(|polled| polled.is_leaving) {
            was_watched |= qps[polled.slot.index()].consumer.look_away();
        }
        fence(SeqCst);
        if was_watched {
            self.has_barrier &= barrier::heavy();
        }
        self.polled.retain_mut(|polled| {
            let qp = &mut qps[polled.slot.index()];
            if std::mem::take(&mut polled.is_leaving) {
                qp.is_polled = !qp.consumer.is_empty();
                qp.consumer.begin_turn(0);
                if qp.is_polled {
                    qp.consumer.listen();
                }
            }
            qp.is_polled
        });
    }
}
