//! Time: the device's ticks, keepalive, stalls, and reclaiming what idle endpoints hold.

use core::time::Duration;

use super::RcIface;
use super::state::PendingControl;
use crate::collections::Slot;
use crate::device::{DeviceEvent, DeviceOps};
use crate::{Clock, Config, Fault, Instant, LogLevel, Resource};

/// The most calls of `progress` for one reading of the clock.
const MAX_STRIDE: u32 = 256;
/// When readings are further apart than this, the next call reads the clock again.
const MAX_GAP: Duration = Duration::from_millis(10);
/// The time between sweeps when keepalive does not set it.
const IDLE_SWEEP: Duration = Duration::from_secs(1);
/// Endpoints that one `progress` sweeps.
const SWEEP_BUDGET: usize = 64;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub struct Timers {
    pub clock: &'static dyn Clock,
    /// Calls of `progress` until the next reading.
    countdown: u32,
    stride: u32,
    /// The latest reading.
    pub now: Instant,
    sweep_period: Duration,
    next_sweep: Instant,
    /// The next endpoint of a sweep that is under way.
    sweep_cursor: Option<Slot>,
    keepalive: bool,
    /// The sweeps that make up `stall_timeout`. Counting them, not time, keeps a program that has
    /// itself been away from blaming its peers.
    stall_sweeps: Option<u32>,
    next_warning: Instant,
}

impl Timers {
    pub fn new(config: &Config, clock: &'static dyn Clock) -> Self {
        let period = config.keepalive.unwrap_or(IDLE_SWEEP);
        let period = config.stall_timeout.map_or(period, |timeout| period.min(timeout / 4));
        let nanos = |duration| (Instant::default() + duration).as_nanos();
        let sweeps = |timeout| nanos(timeout).div_ceil(nanos(period).max(1)).try_into().ok();
        let now = clock.now();
        Self {
            clock,
            countdown: 1,
            stride: 1,
            now,
            sweep_period: period,
            next_sweep: now + period,
            sweep_cursor: None,
            keepalive: config.keepalive.is_some(),
            stall_sweeps: config.stall_timeout.and_then(sweeps),
            next_warning: now,
        }
    }

    /// Counts a call of `progress`, and returns whether it should read the clock.
    #[inline]
    pub const fn is_due(&mut self) -> bool {
        self.countdown = self.countdown.wrapping_sub(1);
        self.countdown == 0
    }

    /// Has the next `progress` read the clock.
    pub const fn expire(&mut self) {
        self.countdown = 1;
    }

    fn read_clock(&mut self) -> Instant {
        let before = core::mem::replace(&mut self.now, self.clock.now());
        let is_busy = self.now < before + MAX_GAP;
        self.stride = if is_busy { MAX_STRIDE.min(2 * self.stride) } else { 1 };
        self.countdown = self.stride;
        self.now
    }
}

impl<D: DeviceOps> RcIface<D> {
    /// Reads the clock and does what is due. Returns whether receives are enabled.
    #[cold]
    pub(super) fn tick(&mut self) -> bool {
        let now = self.timers.read_clock();
        // A flood of messages must not starve the send side.
        self.sends_due = true;
        while let Some(event) = self.device.tick(now) {
            match event {
                DeviceEvent::QpFailed(qp, fault) => self.fail_if_live(Slot::new(qp.index()), fault),
                DeviceEvent::DeviceFailed => {
                    self.connections
                        .slots()
                        .for_each(|slot| self.fail_if_live(slot, Fault::Device));
                }
            }
        }
        if now >= self.timers.next_sweep && self.timers.sweep_cursor.is_none() {
            self.timers.next_sweep = now + self.timers.sweep_period;
            self.timers.sweep_cursor = Some(Slot::FIRST);
            self.release_abandoned_memory();
        }
        if let Some(cursor) = self.timers.sweep_cursor.take() {
            self.sweep_from(cursor);
        }
        if !self.receives_enabled() {
            self.timers.expire();
        }
        self.receives_enabled()
    }

    fn fail_if_live(&mut self, slot: Slot, fault: Fault) {
        if self.connections.token(slot).is_some() {
            self.fail(slot, fault);
        }
    }

    /// Vacant slots are outside the budget, or a sleeper would wake again and again for nothing.
    fn sweep_from(&mut self, cursor: Slot) {
        let mut budget = SWEEP_BUDGET;
        for slot in self.connections.slots().skip(cursor.index()) {
            if !self.connections[slot].is_connected {
                self.retry_if_stuck(slot);
                continue;
            } else if budget == 0 {
                self.timers.sweep_cursor = Some(slot);
                return self.timers.expire();
            }
            budget -= 1;
            self.sweep(slot);
        }
    }

    fn sweep(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        let is_awaiting = connection.outstanding() > connection.unsignaled();
        let is_blocked =
            core::mem::take(&mut connection.device_full) || connection.window.is_closed();
        let count = |sweeps: u32, goes_on| if goes_on { sweeps.saturating_add(1) } else { 0 };
        connection.sweeps_unanswered = count(connection.sweeps_unanswered, is_awaiting);
        connection.sweeps_blocked = count(connection.sweeps_blocked, is_blocked);

        let waited = connection.sweeps_unanswered.max(connection.sweeps_blocked);
        if self.timers.stall_sweeps.is_some_and(|limit| waited > limit) {
            self.fail(slot, Fault::Stalled);
        } else if !is_awaiting && (self.timers.keepalive || connection.unsignaled() > 0) {
            // An awaited completion is as good as a probe: it comes back, or it fails.
            let was_flushed = connection.is_flushed();
            self.send_control(slot, PendingControl::FLUSH);
            let connection = &mut self.connections[slot];
            connection.is_probing = was_flushed && connection.outstanding() > 0;
        }
    }

    /// When the next sweep is, if it will have anything to do.
    pub(super) fn sweep_deadline(&self) -> Option<Instant> {
        let timers = &self.timers;
        let watches_peers = timers.keepalive || timers.stall_sweeps.is_some();
        let has_work = !self.credits.is_idle() || (watches_peers && self.connections.in_use() > 0);
        timers.sweep_cursor.map(|_| timers.now).or(has_work.then_some(timers.next_sweep))
    }

    pub(super) fn warn_pool_empty(&mut self, pool: Resource) {
        if self.timers.now >= self.timers.next_warning {
            self.timers.next_warning = self.timers.now + WARNING_INTERVAL;
            log!(LogLevel::Warn, "a pool has run out: {}", pool);
        }
    }
}
