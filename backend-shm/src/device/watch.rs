//! What goes on beside posts and polls: the doorbell, the sockets, waiting work, and sleep.

use std::time::Duration;

use rclink::device::{QpSlot, Wakeups};
use rclink::{Fault, Instant};

use super::Shm;
use super::edges::Edges;
use super::qp::Phase;
use crate::link::CloseReason;

/// How often a device that does not sleep makes the system call that finds a dead peer.
const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// The QPs that each such check looks at, in case a peer has scribbled on the doorbell.
const SCAN_BUDGET: usize = 64;
/// Polls attend to this many waiting QPs. When there are more, they ask for the doorbell instead.
const MAX_ATTENDED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    Awake,
    /// The program may sleep until the next tick.
    Armed,
    /// It still may, but the descriptor has been made readable.
    Roused,
}

impl Shm {
    #[inline]
    pub(super) fn answer_doorbell(&mut self) {
        if self.channels.doorbells().news.has_rung() {
            self.answer_doorbell_bits();
        }
    }

    #[inline(never)]
    fn answer_doorbell_bits(&mut self) {
        let mut rung = std::mem::take(&mut self.rung);
        self.channels.doorbells().news.answer(|doorbell_bit| {
            if doorbell_bit < self.qps.len() {
                rung.push(QpSlot::new(doorbell_bit as u16));
            }
        });
        if let Some(edges) = &mut self.edges {
            edges.on_answered(rung.len());
            // The peer that rang has made an edge, so the work that follows needs no alarm.
            if self.sleep == Sleep::Armed && !rung.is_empty() {
                self.sleep = Sleep::Roused;
            }
        }
        for slot in rung.drain(..) {
            if self.phase(slot) == Phase::Connecting {
                self.meet_peer(slot);
            }
            self.look_at(slot);
            if self.phase(slot) == Phase::Ready {
                self.poller.promote(&mut self.qps, slot);
                self.unpark(slot);
            }
        }
        self.rung = rung;
    }

    /// Reads the sockets. A program that has armed the device may still go to sleep, and must find
    /// the descriptor readable if it was.
    pub(super) fn read_links(&mut self) {
        if let Some(edges) = &mut self.edges {
            edges.on_links_read();
        }
        if self.links.poll() && self.sleep != Sleep::Awake {
            self.sleep = Sleep::Roused;
            self.links.sound_alarm();
        }
    }

    pub(super) fn poll_links(&mut self) {
        self.read_links();
        while std::mem::take(&mut self.links.has_news) {
            self.expects_hello = false;
            self.slots().for_each(|slot| self.look_at(slot));
        }
    }

    /// Stops holding the doorbell, and rings the peers that have been sent to meanwhile.
    pub(super) fn ring_held(&mut self) {
        while let Some(edges) = &mut self.edges {
            edges.is_holding = false;
            let Some(slot) = edges.held.pop() else { return };
            self.ring_peer(slot);
        }
    }

    /// Has polls attend to a QP until it has nothing to wait for.
    pub(super) fn keep_busy(&mut self, slot: QpSlot) {
        if !std::mem::replace(&mut self.qps[slot.index()].is_busy, true) {
            self.busy.push(slot);
        }
        self.wake_self();
    }

    /// Has polls pass over the QPs that wait for their peers, until those ring. So a peer that has
    /// stopped costs nothing.
    fn park(&mut self) {
        self.busy.iter().for_each(|slot| self.qps[slot.index()].producer.wait());
        self.attend(self.receives());
        self.busy.retain(|slot| {
            let qp = &mut self.qps[slot.index()];
            qp.is_busy = qp.phase != Phase::Ready;
            qp.is_busy
        });
    }

    fn unpark(&mut self, slot: QpSlot) {
        let qp = &self.qps[slot.index()];
        if !qp.is_busy && (qp.wanted.is_some() || !qp.backlog.is_empty()) {
            self.keep_busy(slot);
        }
    }

    /// Ends the sleep that has been prepared, because there is more to see to.
    #[inline]
    pub(super) fn wake_self(&mut self) {
        if self.sleep == Sleep::Armed {
            self.sleep = Sleep::Roused;
            self.links.sound_alarm();
        }
    }

    /// Advances the busy QPs. Unless the program `receives`, none waits for its last messages.
    #[inline(never)]
    pub(super) fn attend(&mut self, receives: bool) {
        let mut index = 0;
        while let Some(&slot) = self.busy.get(index) {
            self.advance(slot);
            if let Phase::Ending(fault) = self.phase(slot)
                && (!receives || self.qps[slot.index()].consumer.is_empty())
            {
                self.fail(slot, fault, CloseReason::Quiet);
            }
            let qp = &self.qps[slot.index()];
            if qp.wanted.is_some_and(|_| qp.issued == qp.backlog.len()) {
                self.look_for_room(slot);
            }
            let qp = &mut self.qps[slot.index()];
            let is_ending = matches!(qp.phase, Phase::Ending(_));
            qp.is_busy = is_ending || qp.wanted.is_some() || !qp.backlog.is_empty();
            if qp.is_busy {
                index += 1;
            } else {
                self.busy.swap_remove(index);
            }
        }
    }

    fn look_for_room(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        match qp.wanted.map(|len| qp.producer.reserve(len)) {
            Some(Ok(Some(_))) => {
                qp.wanted = None;
                self.has_new_room = true;
            }
            Some(Err(fault)) => self.fail(slot, fault, CloseReason::BadProtocol),
            _ => {}
        }
    }

    pub(super) const fn receives(&self) -> bool {
        self.ticks_unpolled < 3
    }

    pub(super) fn keep_time(&mut self, now: Instant) {
        self.now = now;
        self.sleep = Sleep::Awake;
        if now >= self.next_check {
            self.next_check = now + CHECK_PERIOD;
            self.links.show_present_user();
            self.links.resend_files();
            self.poll_links();
            self.scan();
            self.query_absent_peers();
            self.release_stragglers();
            self.drop_idle_links();
            self.channels.reap();
            self.review_loans();
            self.expects_hello =
                self.expects_hello && self.qps.iter().any(|qp| qp.phase == Phase::Connecting);
        } else if self.expects_hello {
            self.poll_links();
        }
        self.answer_doorbell();
        self.poller.review(&mut self.qps);
        // The next poll, if there is one, then goes the long way and resets the count.
        if let Some(qp) = self.qps.get_mut(self.poller.current.index()) {
            qp.consumer.begin_turn(0);
        }
        self.ticks_unpolled = self.ticks_unpolled.saturating_add(1);
        if !self.busy.is_empty() {
            self.time_out(now);
            if self.busy.len() > MAX_ATTENDED { self.park() } else { self.attend(self.receives()) }
        }
    }

    fn scan(&mut self) {
        for _ in 0..SCAN_BUDGET.min(self.qps.len()) {
            self.scanned = (self.scanned + 1) % self.qps.len();
            let slot = QpSlot::new(self.scanned as u16);
            self.look_at(slot);
            self.unpark(slot);
            self.follow_offer(slot);
            if !self.qps[slot.index()].consumer.is_empty() {
                self.poller.promote(&mut self.qps, slot);
            }
        }
    }

    /// Gives up on peers that have not connected, though work has been waiting for them.
    fn time_out(&mut self, now: Instant) {
        let Some(connect_timeout) = self.connect_timeout else { return };
        for index in 0..self.busy.len() {
            let slot = self.busy[index];
            let qp = &mut self.qps[slot.index()];
            if qp.has_work_for_absent_peer()
                && now >= *qp.deadline.get_or_insert(now + connect_timeout)
            {
                self.meet_peer(slot);
                let qp = &mut self.qps[slot.index()];
                let link = qp.route.as_ref().and_then(|route| self.links.get(route.link));
                if link.is_some_and(|link| link.heard.is_some() && link.awaits_files()) {
                    // Both have called, and it is the system that holds them up.
                    qp.deadline = None;
                } else if qp.phase == Phase::Connecting {
                    self.end(slot, Fault::Unreachable);
                }
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let busy = self.busy.iter().map(|slot| &self.qps[slot.index()]);
        let waiting = busy.filter(|qp| qp.has_work_for_absent_peer());
        let giving_up = self
            .connect_timeout
            .and_then(|_| waiting.map(|qp| qp.deadline.unwrap_or(self.now)).min());
        // Nothing wakes a sleeper when descriptors come free, or when a bulk buffer falls idle.
        let needs_check = self.links.must_retry()
            || self.loans.needs_review()
            || self.edges.as_ref().is_some_and(|edges| edges.is_behind);
        Instant::earliest(giving_up, needs_check.then_some(self.next_check))
    }

    /// Returns whether the program may sleep.
    pub(super) fn prepare_to_sleep(&mut self, wakeups: Wakeups) -> bool {
        let receives = wakeups.intersects(!Wakeups::SEND_COMPLETION);
        self.sleep = Sleep::Awake;
        self.ring_held();
        if self.expects_hello || !self.edges.as_mut().is_some_and(Edges::may_skip_links) {
            self.poll_links();
        }
        self.answer_doorbell();
        if receives && self.poller.has_records(&self.qps) {
            return false;
        }
        self.busy.iter().for_each(|slot| self.qps[slot.index()].producer.wait());
        self.attend(receives);
        let may_sleep = !std::mem::take(&mut self.has_new_room)
            && self.events.is_empty()
            && (self.completions.is_empty() || !wakeups.contains(Wakeups::SEND_COMPLETION))
            && (!receives || self.poller.demote_all(&mut self.qps))
            && self.channels.doorbells().news.fall_asleep();
        self.sleep = if may_sleep { Sleep::Armed } else { Sleep::Awake };
        may_sleep
    }
}
