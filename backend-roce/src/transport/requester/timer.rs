//! A requester's one timer: the wait for an answer, or the pause that a full receiver asked for.
//!
//! A device is told the time only now and then, so a timer starts at the next telling. The wait is
//! short while answers come, and doubles while they do not. A peer is given up when it has been silent
//! for the timeout, by the clock. But one wait counts for at most a quarter of that, so a program
//! that has itself been away asks again before it blames its peer.

use rclink::device::RnrTimer;
use rclink::{Fault, Instant};

use crate::transport::{Peer, Settings};

/// The wait from which a peer that has not answered counts as quiet, in nanoseconds.
const QUIET: u32 = 64_000_000;

#[derive(Default)]
pub struct Timer {
    deadline: Option<Instant>,
    pause: Option<RnrTimer>,
    /// In nanoseconds.
    wait: u32,
    /// How long the peer has not answered, in nanoseconds, up to `counted_until`.
    silence: u64,
    counted_until: Instant,
    /// The part of that in which the network sent the packets back.
    without_route: u64,
    has_bounced: bool,
}

impl Timer {
    pub fn new(settings: &Settings) -> Self {
        Self { wait: settings.shortest_wait, ..Self::default() }
    }

    pub const fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Whether a whole wait has passed in silence before this one.
    pub const fn has_heard_nothing(&self) -> bool {
        self.silence > 0
    }

    /// Whether the peer has been silent for so long that its timer need not be punctual.
    pub const fn is_quiet(&self) -> bool {
        self.has_heard_nothing() && self.wait >= QUIET
    }

    /// When it runs out or, if it has not started, when it would if it started `now`.
    pub fn deadline(&self, now: Instant) -> Instant {
        let nanos = self.pause.map_or(self.wait, RnrTimer::as_nanos);
        self.deadline.unwrap_or(Instant::from_nanos(now.as_nanos().saturating_add(nanos.into())))
    }

    /// Starts it, if it has not started.
    pub fn has_run_out(&mut self, now: Instant) -> bool {
        if self.deadline.is_none() && !self.has_heard_nothing() {
            self.counted_until = now;
        }
        now >= *self.deadline.insert(self.deadline(now))
    }

    pub const fn on_bounce(&mut self) {
        self.has_bounced = true;
    }

    #[inline]
    pub fn on_answer(&mut self, settings: &Settings) {
        let wait = (self.wait - self.wait / 4).max(settings.shortest_wait);
        *self = Self { wait, ..Self::default() };
    }

    pub fn pause(&mut self, delay: RnrTimer, settings: &Settings) {
        self.on_answer(settings);
        self.pause = Some(delay);
    }

    pub const fn rewind(&mut self) {
        self.deadline = None;
    }

    pub fn restart(&mut self, now: Instant) {
        self.deadline = None;
        self.pause = None;
        self.counted_until = now;
        self.deadline = Some(self.deadline(now));
    }

    pub fn back_off(
        &mut self,
        now: Instant,
        peer: &Peer,
        settings: &Settings,
    ) -> Result<(), Fault> {
        let limit = peer.software.map_or(settings.timeout, |_| settings.silence_timeout);
        let elapsed = now.as_nanos().saturating_sub(self.counted_until.as_nanos());
        let add =
            |sum: u64, limit: u64| sum.saturating_add(elapsed.min(limit / 4).max(self.wait.into()));
        self.silence = add(self.silence, limit);
        if core::mem::take(&mut self.has_bounced) {
            self.without_route = add(self.without_route, settings.timeout);
        }
        self.wait = self.wait.saturating_mul(2).min(settings.longest_wait);
        self.restart(now);
        let is_patient = self.silence < limit && self.without_route < settings.timeout;
        if is_patient { Ok(()) } else { Err(Fault::Unreachable) }
    }
}
