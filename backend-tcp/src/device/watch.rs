//! Watching the sockets: for a poll, for a sleeper, and for peers that have gone silent.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rclink::device::{DeviceEvent, QpSlot, Wakeups};
use rclink::{Descriptor, Fault, Instant};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io;

use super::Tcp;
use crate::output::Flow;
use crate::qp::{Qp, State};

/// What epoll reports for the alarm. For a socket it is the QP's slot.
const ALARM: u64 = u64::MAX;
/// The first and the longest time between two looks at the QPs that wait for an acknowledgement. A
/// peer that is not polling sends no pong, and nothing else tells a sleeper.
const MIN_PERIOD: Duration = Duration::from_millis(1);
const MAX_PERIOD: Duration = Duration::from_millis(256);
/// This many ticks with no poll between them show that the iface has disabled its receives.
const UNPOLLED_TICKS: u32 = 3;

#[derive(Debug)]
pub struct Watch {
    epoll: OwnedFd,
    /// It makes the descriptor readable for what happens within a call.
    alarm: OwnedFd,
    /// The sockets in the set, and the exclusive or of their slots, which names a lone one.
    sockets: usize,
    slots: u16,
    /// How many of those wait for room.
    blocked: usize,
    is_armed: bool,
    /// The alarm has gone off since the last `arm`.
    has_rung: bool,
    /// A socket that was full has taken more since the last `arm`.
    has_room: bool,
    /// Arrivals make the descriptor readable, as they do unless a sleeper has asked otherwise.
    hears_arrivals: bool,
    ticks_since_poll: u32,
    /// The latest tick has an event left to give.
    is_reporting: bool,
    next_check: Instant,
    period: Duration,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &alarm, EventData::new_u64(ALARM), EventFlags::IN | EventFlags::ET)?;
        Ok(Self {
            epoll,
            alarm,
            sockets: 0,
            slots: 0,
            blocked: 0,
            is_armed: false,
            has_rung: false,
            has_room: false,
            hears_arrivals: true,
            ticks_since_poll: 0,
            is_reporting: false,
            next_check: Instant::default(),
            period: MIN_PERIOD,
        })
    }

    pub fn descriptor(&self) -> Descriptor {
        Descriptor::new(self.epoll.as_raw_fd())
    }

    pub const fn has_sockets(&self) -> bool {
        self.sockets > 0
    }

    fn interest_in(&self, qp: &Qp) -> EventFlags {
        let is_running = qp.state == State::Connected;
        // The end of a stopped QP's socket must not keep waking a sleeper that will not read it.
        let mut interest = if is_running { EventFlags::RDHUP } else { EventFlags::ET };
        if self.hears_arrivals {
            interest = EventFlags::IN | EventFlags::RDHUP;
        }
        interest.set(EventFlags::OUT, is_running && qp.output.flow() == Flow::Blocked);
        interest
    }

    /// Records what a QP's socket is now watched for.
    fn set_interest(&mut self, slot: QpSlot, qp: &mut Qp, interest: Option<EventFlags>) {
        let is_blocked = |it: Option<EventFlags>| it.is_some_and(|it| it.contains(EventFlags::OUT));
        let before = std::mem::replace(&mut qp.interest, interest);
        self.blocked += usize::from(is_blocked(interest));
        self.blocked -= usize::from(is_blocked(before));
        if before.is_some() != interest.is_some() {
            self.slots ^= slot.get();
            self.sockets = if interest.is_some() { self.sockets + 1 } else { self.sockets - 1 };
        }
    }

    pub fn add(&mut self, slot: QpSlot, qp: &mut Qp) -> io::Result<()> {
        let (Some(socket), interest) = (&qp.socket, self.interest_in(qp)) else { return Ok(()) };
        epoll::add(&self.epoll, socket, EventData::new_u64(slot.get().into()), interest)?;
        self.set_interest(slot, qp, Some(interest));
        Ok(())
    }

    /// Has a QP's socket watched for what the QP now needs.
    pub fn update(&mut self, slot: QpSlot, qp: &mut Qp) {
        let interest = self.interest_in(qp);
        if let (Some(socket), Some(before)) = (&qp.socket, qp.interest)
            && before != interest
        {
            // It fails only for a socket that is not in the set.
            let _ =
                epoll::modify(&self.epoll, socket, EventData::new_u64(slot.get().into()), interest);
            self.set_interest(slot, qp, Some(interest));
        }
    }

    /// Closing the socket would not do, since a child that is being spawned may have a copy.
    pub fn remove(&mut self, slot: QpSlot, qp: &mut Qp) {
        if let (Some(socket), Some(_)) = (&qp.socket, qp.interest) {
            let _ = epoll::delete(&self.epoll, socket);
            self.set_interest(slot, qp, None);
        }
    }

    /// Makes the descriptor readable, if it is armed.
    pub fn wake(&mut self) {
        if std::mem::take(&mut self.is_armed) {
            self.has_rung = true;
            // The count cannot reach its limit.
            let _ = io::write(&self.alarm, &1_u64.to_ne_bytes());
        }
    }

    pub fn announce_room(&mut self) {
        self.has_room = true;
        self.wake();
    }

    /// A QP has begun to wait, so the next check is soon. A sleeper must learn of that deadline.
    pub fn begin_wait(&mut self) {
        self.period = MIN_PERIOD;
        self.next_check = Instant::default();
        self.wake();
    }

    pub const fn note_poll(&mut self) {
        self.ticks_since_poll = 0;
        self.is_armed = false;
    }
}

impl Tcp {
    /// Finds the sockets that may be readable, and writes to those that have got room.
    pub(super) fn look(&mut self) {
        self.hear_arrivals(true);
        match (self.watch.sockets, self.watch.blocked) {
            (0, _) => {}
            // Reading a lone socket at once saves a system call for each message.
            (1, 0) => self.mark_readable(QpSlot::new(self.watch.slots)),
            _ => self.ask_epoll(),
        }
    }

    /// Keeps the output going for an iface that does not poll for arrivals.
    pub(super) fn look_if_unpolled(&mut self) {
        if self.watch.blocked > 0 && self.watch.ticks_since_poll >= UNPOLLED_TICKS {
            self.ask_epoll();
        }
    }

    fn ask_epoll(&mut self) {
        let mut space = [MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&self.watch.epoll, &mut space, Some(&Timespec::default()));
        for event in ready.iter().flat_map(|(events, _)| events.iter()) {
            let (flags, data) = (event.flags, event.data);
            let Ok(slot) = u16::try_from(data.u64()).map(QpSlot::new) else { continue };
            let has_hung_up =
                flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
            self.qps[slot.index()].has_hung_up |= has_hung_up;
            if flags.contains(EventFlags::OUT) {
                let before = self.qps[slot.index()].output.written();
                self.write(slot);
                // A send may have been waiting for these bytes, although no post was refused.
                if self.qps[slot.index()].output.written() > before {
                    self.watch.announce_room();
                }
            }
            if has_hung_up || flags.contains(EventFlags::IN) {
                self.mark_readable(slot);
            }
        }
    }

    fn hear_arrivals(&mut self, hears: bool) {
        if std::mem::replace(&mut self.watch.hears_arrivals, hears) != hears {
            for (qp, slot) in self.qps.iter_mut().zip(0..) {
                self.watch.update(QpSlot::new(slot), qp);
            }
        }
    }

    /// Fails the QPs whose peers have hung up, though their last messages are unread.
    fn fail_hung_up(&mut self) {
        for index in 0..self.ready.len() {
            let slot = self.ready[index];
            if self.qps[slot.index()].has_hung_up {
                self.fail(slot, Fault::Unreachable);
            }
        }
    }

    pub(super) fn next_event(&mut self, now: Instant) -> Option<DeviceEvent> {
        // The calls that only fetch further events are part of the same tick.
        if !self.watch.is_reporting {
            self.keep_time(now);
        }
        self.watch.is_reporting = !self.events.is_empty();
        self.events.pop_front()
    }

    fn keep_time(&mut self, now: Instant) {
        self.watch.ticks_since_poll = self.watch.ticks_since_poll.saturating_add(1);
        if self.watch.ticks_since_poll >= UNPOLLED_TICKS && self.watch.has_sockets() {
            self.ask_epoll();
            self.fail_hung_up();
        }
        if self.awaiting.is_empty() || now < self.watch.next_check {
            return;
        }
        self.watch.next_check = now + self.watch.period;
        self.watch.period = MAX_PERIOD.min(2 * self.watch.period);
        for _ in 0..self.awaiting.len() {
            let (slot, patience, mut is_dead) = (self.awaiting[0], self.patience, false);
            self.check_next_waiting(|qp| {
                is_dead = patience.is_some_and(|limit| qp.is_unanswered(now, limit));
            });
            if is_dead {
                self.fail(slot, Fault::Unreachable);
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match (self.events.is_empty(), self.awaiting.is_empty()) {
            (false, _) => Some(Instant::default()),
            (true, false) => Some(self.watch.next_check),
            (true, true) => None,
        }
    }

    /// Returns whether it is safe to sleep.
    pub(super) fn prepare_to_sleep(&mut self, wakeups: Wakeups) -> bool {
        let hears_arrivals = wakeups.contains(Wakeups::RECEIVE_COMPLETION);
        self.watch.is_armed = false;
        self.write_batches();
        self.hear_arrivals(hears_arrivals);
        if std::mem::take(&mut self.watch.has_rung) || self.watch.has_sockets() {
            self.ask_epoll();
        }
        if !hears_arrivals {
            self.fail_hung_up();
        }
        (0..self.awaiting.len()).for_each(|_| self.check_next_waiting(|_| {}));
        let has_news = |slot: &QpSlot| {
            let qp = &self.qps[slot.index()];
            qp.is_readable || qp.input.has_frame()
        };
        let must_poll = std::mem::take(&mut self.watch.has_room)
            || !self.events.is_empty()
            || (hears_arrivals && self.ready.iter().any(has_news))
            || (wakeups.contains(Wakeups::SEND_COMPLETION) && !self.completions.is_empty());
        self.watch.is_armed = !must_poll;
        !must_poll
    }
}
