//! A requester's one timer: the wait for an answer, or the pause that a full receiver asked for.
//!
//! A device is told the time only now and then, so a timer starts at the next telling. The wait is
//! short while answers come, and doubles while they do not. A peer is given up when the waits add
//! up to the timeout; counting those, not the clock, keeps a program that has itself been away
//! from blaming its peer.

use rclink::device::RnrTimer;
use rclink::{Fault, Instant};

use crate::transport::Settings;

#[derive(Default)]
pub struct Timer {
    deadline: Option<Instant>,
    pause: Option<RnrTimer>,
    /// In nanoseconds.
    wait: u32,
    /// The waits since the peer was last heard, in nanoseconds.
    silence: u64,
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

    /// When it runs out or, if it has not started, when it would if it started `now`.
    pub fn deadline(&self, now: Instant) -> Instant {
        let nanos = self.pause.map_or(self.wait, RnrTimer::as_nanos);
        self.deadline.unwrap_or(Instant::from_nanos(now.as_nanos().saturating_add(nanos.into())))
    }

    /// Starts it, if it has not started.
    pub fn has_run_out(&mut self, now: Instant) -> bool {
        now >= *self.deadline.insert(self.deadline(now))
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
        self.deadline = Some(self.deadline(now));
    }

    pub fn back_off(&mut self, now: Instant, settings: &Settings) -> Result<(), Fault> {
        self.silence = self.silence.saturating_add(self.wait.into());
        self.wait = self.wait.saturating_mul(2).min(settings.longest_wait);
        self.restart(now);
        if self.silence < settings.timeout { Ok(()) } else { Err(Fault::Unreachable) }
    }
}
