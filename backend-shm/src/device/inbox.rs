//! Which incoming rings are polled. The rest cost nothing until their doorbell is rung.

use std::sync::atomic::Ordering::SeqCst;

use rclink::device::{QpNumber, QpSlot};

use crate::ring::{Consumer, Position, Ring};
use crate::sync::{barrier, fence};

/// Up to this many rings are polled for `PATIENCE` ticks after their last record. When there are
/// more, one quiet tick is enough.
const FEW: usize = 8;
const PATIENCE: u32 = 64;
/// The lines after which a ring is busy enough to be worth a heavy barrier in the end.
const BUSY_LINES: u64 = 64;

#[derive(Debug)]
pub struct Source {
    pub ring: Consumer,
    pub number: QpNumber,
    /// Both processes can use the heavy barrier.
    has_barrier: bool,
    is_polled: bool,
}

#[derive(Debug)]
struct Polled {
    slot: QpSlot,
    /// The ring's position when polling began, and at the last tick.
    first: Position,
    latest: Position,
    quiet_ticks: u32,
    is_leaving: bool,
}

#[derive(Debug)]
pub struct Inbox {
    /// The source whose turn it is. It is moved here, where the busy path needs no index.
    pub current: Source,
    current_slot: Option<QpSlot>,
    sources: Vec<Source>,
    polled: Vec<Polled>,
    /// Where in `polled` the latest turn was.
    cursor: usize,
    vacant: Ring,
    pub has_barrier: bool,
}

impl Source {
    pub const fn new(ring: Consumer, number: QpNumber, has_barrier: bool) -> Self {
        Self { ring, number, has_barrier, is_polled: false }
    }

    fn vacant(ring: &Ring) -> Self {
        Self::new(Consumer::new(ring.clone(), 0), QpNumber::default(), false)
    }
}

impl Inbox {
    pub fn new(qps: usize, has_barrier: bool) -> Self {
        let vacant = Ring::vacant();
        Self {
            current: Source::vacant(&vacant),
            current_slot: None,
            sources: (0..qps).map(|_| Source::vacant(&vacant)).collect(),
            polled: Vec::with_capacity(qps),
            cursor: 0,
            vacant,
            has_barrier,
        }
    }

    #[inline]
    pub fn source(&mut self, slot: QpSlot) -> &mut Source {
        match self.current_slot == Some(slot) {
            true => &mut self.current,
            false => &mut self.sources[slot.index()],
        }
    }

    pub fn insert(&mut self, slot: QpSlot, source: Source) {
        *self.source(slot) = source;
        self.promote(slot);
    }

    pub fn remove(&mut self, slot: QpSlot) -> Source {
        self.polled.retain(|polled| polled.slot != slot);
        let vacant = Source::vacant(&self.vacant);
        std::mem::replace(self.source(slot), vacant)
    }

    /// Polls a ring from now on.
    pub fn promote(&mut self, slot: QpSlot) {
        let source = self.source(slot);
        if !std::mem::replace(&mut source.is_polled, true) {
            source.ring.listen();
            let first = source.ring.position();
            let polled = Polled { slot, first, latest: first, quiet_ticks: 0, is_leaving: false };
            self.polled.push(polled);
        }
    }

    /// Whether there is nothing to poll but the current ring, and that is in its turn.
    #[inline(always)]
    pub const fn is_alone(&self) -> bool {
        self.polled.len() == 1 && self.current.ring.has_turn()
    }

    /// Makes the next polled ring that has a record the current one.
    pub fn advance(&mut self) -> Option<QpSlot> {
        for _ in 0..self.polled.len() {
            self.cursor = if self.cursor + 1 < self.polled.len() { self.cursor + 1 } else { 0 };
            let slot = self.polled[self.cursor].slot;
            if !self.source(slot).ring.is_empty() {
                self.switch_to(slot);
                return Some(slot);
            }
        }
        // Waiting on a lone ring is cheapest when it is the current one.
        if let [Polled { slot, .. }] = self.polled[..] {
            self.switch_to(slot);
        }
        None
    }

    /// The slot of the current ring, if that is polled.
    pub fn current_slot(&self) -> Option<QpSlot> {
        self.current_slot.filter(|_| self.current.is_polled)
    }

    fn switch_to(&mut self, slot: QpSlot) {
        if self.current_slot != Some(slot) {
            for slot in self.current_slot.replace(slot).into_iter().chain([slot]) {
                std::mem::swap(&mut self.current, &mut self.sources[slot.index()]);
            }
        }
    }

    #[cfg(all(test, not(loom)))]
    pub const fn polled_count(&self) -> usize {
        self.polled.len()
    }

    pub fn has_records(&mut self) -> bool {
        (0..self.polled.len()).any(|index| !self.source(self.polled[index].slot).ring.is_empty())
    }

    /// Once a tick: lets the senders of busy rings stop fencing, and stops polling quiet ones.
    pub fn review(&mut self) {
        let patience = match self.polled.len() {
            0 | 1 => u32::MAX,
            2..=FEW => PATIENCE,
            _ => 1,
        };
        let (mut list, has_barrier) = (std::mem::take(&mut self.polled), self.has_barrier);
        for polled in &mut list {
            let source = self.source(polled.slot);
            let position = source.ring.position();
            let is_quiet = std::mem::replace(&mut polled.latest, position) == position;
            polled.quiet_ticks = if is_quiet { polled.quiet_ticks.saturating_add(1) } else { 0 };
            polled.is_leaving = polled.quiet_ticks > patience;
            let is_busy = position - polled.first >= BUSY_LINES;
            if is_busy && has_barrier && source.has_barrier && !source.ring.is_watched() {
                source.ring.watch();
            }
        }
        self.polled = list;
        if self.polled.iter().any(|polled| polled.is_leaving) {
            self.demote();
        }
    }

    /// Stops polling. Returns `false` if some ring has a record, and so is still polled.
    pub fn demote_all(&mut self) -> bool {
        self.polled.iter_mut().for_each(|polled| polled.is_leaving = true);
        self.demote();
        self.polled.is_empty()
    }

    fn demote(&mut self) {
        let mut list = std::mem::take(&mut self.polled);
        let mut was_watched = false;
        for polled in list.iter().filter(|polled| polled.is_leaving) {
            was_watched |= self.source(polled.slot).ring.look_away();
        }
        fence(SeqCst);
        if was_watched {
            self.has_barrier &= barrier::heavy();
        }
        list.retain_mut(|polled| {
            let source = self.source(polled.slot);
            if std::mem::take(&mut polled.is_leaving) {
                source.is_polled = !source.ring.is_empty();
                source.ring.begin_turn(0);
                if source.is_polled {
                    source.ring.listen();
                }
            }
            source.is_polled
        });
        self.polled = list;
    }
}
