//! Running the QPs' timers, at a cost that follows the busy QPs.

use core::time::Duration;

use rclink::device::QpSlot;
use rclink::storage::Arena;
use rclink::{Fault, Instant, SetupError};

use super::Transport;
use super::qp::Qp;
use super::ready_list::ReadyList;
use crate::Link;

/// How late the timer of a silent peer may be, so that one look does for many.
const SLACK: Duration = Duration::from_millis(16);
/// How long a message that has stalled keeps its receive buffer from others that need one.
const STALL: Duration = Duration::from_millis(50);

pub struct Timers {
    /// The QPs that may have a timer running, which every tick looks at.
    busy: ReadyList,
    /// The QPs whose peers have long been silent, which are looked at only when one is due.
    quiet: ReadyList,
    quiet_due: Option<Instant>,
    next_reclaim: Instant,
    /// The time of the latest tick.
    pub now: Instant,
}

impl Timers {
    pub fn new(arena: &mut Arena, qps: usize) -> Result<Self, SetupError> {
        Ok(Self {
            busy: ReadyList::new(arena, qps)?,
            quiet: ReadyList::new(arena, qps)?,
            quiet_due: None,
            next_reclaim: Instant::default(),
            now: Instant::default(),
        })
    }

    #[inline]
    pub fn watch(&mut self, slot: QpSlot) {
        self.busy.push(slot);
    }

    /// Every QP that has packets in flight, and some others.
    pub fn watched(&self) -> impl Iterator<Item = QpSlot> {
        self.busy.iter().chain(self.quiet.iter())
    }
}

impl Transport {
    /// Starts the timers that were set since the last call, and acts on those that have run out.
    pub fn run_timers(&mut self, now: Instant, link: &mut impl Link) {
        self.timers.now = now;
        if self.timers.quiet_due.take_if(|due| now >= *due).is_some() {
            while let Some(slot) = self.timers.quiet.pop() {
                self.timers.watch(slot);
            }
        }
        for _ in 0..self.timers.busy.len() {
            let Some(slot) = self.timers.busy.pop() else { break };
            self.run_timer(slot, now, link);
        }
        if now >= self.timers.next_reclaim && self.shared.receives.take_shortage() {
            self.timers.next_reclaim = now + STALL;
            for qp in self.qps.iter_mut() {
                qp.responder.reclaim_if_stalled(&qp.peer, &mut self.shared.receives);
            }
        }
    }

    fn run_timer(&mut self, slot: QpSlot, now: Instant, link: &mut impl Link) {
        let qp = self.qps.at_mut(slot.index());
        if qp.responder.has_timer() {
            self.timers.watch(slot);
            if qp.responder.run_timers(now, &mut self.shared) {
                self.ready.push(slot);
            }
        }
        let Some(seat) = qp.seat.as_ref().filter(|_| !qp.requester.is_idle()) else { return };
        let is_in_line = qp.requester.in_flight() == 0 && self.destinations.share(slot, seat) == 0;
        let timer = &mut qp.requester.timer;
        if is_in_line && !timer.is_paused() {
            // No answer is due until it has had its turn.
            return timer.rewind();
        }
        let has_run_out = timer.has_run_out(now);
        if timer.is_quiet() && !has_run_out {
            let due = timer.deadline(now).max(now + SLACK);
            self.timers.quiet_due = Instant::earliest(self.timers.quiet_due, Some(due));
            self.timers.quiet.push(slot);
            return;
        }
        // Before the link is called, so that its panic cannot lose the timer.
        self.timers.watch(slot);
        if !has_run_out {
            return;
        }
        if timer.has_heard_nothing() {
            link.seek(qp.peer.address);
        }
        let process = qp.peer.software.filter(|_| timer.is_quiet());
        if self.destinations.is_closed(seat)
            || process.is_some_and(|process| link.has_exited(qp.peer.address, process))
        {
            qp.fail(Fault::Unreachable, &mut self.shared);
        } else {
            qp.on_timeout(now, &mut self.shared);
        }
        self.ready.push(slot);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let now = self.timers.now;
        self.timers.busy.iter().fold(self.timers.quiet_due, |earliest, slot| {
            let Qp { requester, responder, .. } = self.qps.at(slot.index());
            let request = (!requester.is_idle()).then(|| requester.timer.deadline(now));
            Instant::earliest(earliest, Instant::earliest(request, responder.deadline(now)))
        })
    }
}
