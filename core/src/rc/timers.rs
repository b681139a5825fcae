//! Time: the device's ticks, keepalive, stalls, and reclaiming what idle endpoints hold.

use core::time::Duration;

use super::RcIface;
use super::state::PendingControl;
use crate::collections::Slot;
use crate::device::{DeviceEvent, DeviceOps};
use crate::{Clock, Config, Fault, Instant, LogLevel, Resource};

/// The most calls of `progress` for one reading of the clock, and for one tick.
const MAX_STRIDE: u32 = 256;
/// When readings are further apart than this, the next call reads the clock again.
const MAX_GAP: Duration = Duration::from_millis(10);
/// A reading this long after the last tick brings the next, so it is the grain of the device's timers.
const TICK_PERIOD: Duration = Duration::from_micros(100);
/// The time between sweeps when keepalive does not set it.
const IDLE_SWEEP: Duration = Duration::from_secs(1);
/// The probes that one `progress` posts, after which a sweep pauses.
const PROBE_BURST: usize = 64;
/// The most keepalive probes in one sweep. Their bursts are spread over the first half of its period.
const MAX_PROBES: usize = 1024;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub struct Timers {
    pub clock: &'static dyn Clock,
    /// Calls of `progress` until the next reading.
    countdown: u32,
    stride: u32,
    /// The latest reading.
    pub now: Instant,
    next_tick: Instant,
    /// At least the calls of `progress` since the last tick.
    calls_since_tick: u32,
    /// In nanoseconds.
    sweep_period: u64,
    /// When the latest sweep began.
    sweep_start: Instant,
    /// When that sweep goes on, or the next begins.
    next_sweep: Instant,
    /// The index of the endpoint at which it does.
    sweep_cursor: usize,
    sweeps: usize,
    keepalive: bool,
    /// The periods since the sweep before the latest.
    periods: u32,
    /// The periods that make up `stall_timeout`.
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
            next_tick: now,
            calls_since_tick: 0,
            sweep_period: nanos(period),
            sweep_start: now,
            next_sweep: now + period,
            sweep_cursor: 0,
            sweeps: 0,
            periods: 1,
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

    /// Counts the further messages of a call that met a backlog, as that of a slow poller does.
    #[inline]
    pub fn count_backlog(&mut self, messages: usize) {
        self.countdown = self.countdown.saturating_sub(messages as u32).max(1);
    }

    /// Has the next `progress` read the clock and tick.
    pub fn expire(&mut self) {
        self.countdown = 1;
        self.next_tick = Instant::default();
    }

    /// Returns whether a tick is due. The stride grows only over quick calls that all find work.
    /// After an idle call it spares one, which is likely to find what the program is waiting for.
    pub fn read_clock(&mut self, is_idle: bool) -> bool {
        let before = core::mem::replace(&mut self.now, self.clock.now());
        self.stride = match is_idle {
            _ if self.now >= before + MAX_GAP => 1,
            true => 2,
            false => MAX_STRIDE.min(2 * self.stride),
        };
        self.countdown = self.stride;
        self.calls_since_tick += self.stride;
        self.now >= self.next_tick || self.calls_since_tick > MAX_STRIDE
    }
}

impl<D: DeviceOps> RcIface<D> {
    /// Reads the clock and does what is due. Returns whether receives are enabled.
    #[cold]
    pub(super) fn keep_time(&mut self) -> bool {
        // A flood of messages must not starve the send side.
        self.sends_due = true;
        if self.timers.read_clock(false) {
            self.tick();
        }
        self.receives_enabled()
    }

    #[cold]
    pub(super) fn tick(&mut self) {
        let now = self.timers.now;
        while let Some(event) = self.device.tick(now) {
            match event {
                DeviceEvent::QpFailed(qp, fault) => self.fail_if_live(Slot::new(qp.index()), fault),
                DeviceEvent::DeviceFailed => self.on_device_failure(),
            }
        }
        if now >= self.timers.next_sweep {
            self.continue_sweep();
        }
        self.timers.next_tick = self.timers.next_sweep.min(now + TICK_PERIOD);
        self.timers.calls_since_tick = self.timers.stride;
        if !self.receives_enabled() {
            self.timers.expire();
        }
    }

    pub(super) fn on_device_failure(&mut self) {
        self.device_failed = true;
        self.connections.slots().for_each(|slot| self.fail_if_live(slot, Fault::Device));
    }

    fn fail_if_live(&mut self, slot: Slot, fault: Fault) {
        if self.connections.token(slot).is_some() {
            self.fail(slot, fault);
        }
    }

    /// Sweeps endpoints until a burst of probes has been posted, or all are done.
    fn continue_sweep(&mut self) {
        if self.timers.sweep_cursor == 0 {
            let before = core::mem::replace(&mut self.timers.sweep_start, self.timers.now);
            let nanos = self.timers.now.as_nanos().saturating_sub(before.as_nanos());
            self.timers.periods =
                (nanos / self.timers.sweep_period.max(1)).try_into().unwrap_or(u32::MAX);
            self.timers.next_sweep = self.timers.now;
            self.timers.sweeps = self.timers.sweeps.wrapping_add(1);
            self.release_abandoned_memory();
            self.call_lines();
        }
        let after =
            |start: Instant, nanos| Instant::from_nanos(start.as_nanos().saturating_add(nanos));
        let turns = self.connections.in_use().div_ceil(MAX_PROBES).max(1);
        let mut probes = 0;
        for slot in self.connections.slots().skip(self.timers.sweep_cursor) {
            if !self.connections[slot].is_connected {
                self.retry_if_stuck(slot);
            } else if probes < PROBE_BURST {
                let has_turn = self.timers.sweeps.wrapping_add(slot.index()).is_multiple_of(turns);
                probes += usize::from(self.sweep(slot, self.timers.keepalive && has_turn));
            } else {
                let pause = self.timers.sweep_period / (2 * MAX_PROBES / PROBE_BURST) as u64;
                self.timers.next_sweep = after(self.timers.next_sweep, pause);
                self.timers.sweep_cursor = slot.index();
                return;
            }
        }
        self.timers.next_sweep = after(self.timers.sweep_start, self.timers.sweep_period);
        self.timers.sweep_cursor = 0;
    }

    /// Returns whether it posted a probe.
    fn sweep(&mut self, slot: Slot, wants_keepalive: bool) -> bool {
        let connection = &mut self.connections[slot];
        let is_awaiting = connection.outstanding() > connection.unsignaled();
        let is_blocked =
            core::mem::take(&mut connection.device_full) || connection.window.is_closed();
        let (limit, periods) = (self.timers.stall_sweeps.unwrap_or(u32::MAX), self.timers.periods);
        // Time that the program was away counts only up to the limit. So a peer is not blamed
        // before a poll has looked for its answer.
        let count = |sweeps: u32, goes_on: bool| match sweeps {
            _ if !goes_on => 0,
            _ if sweeps == 0 || sweeps >= limit => sweeps.saturating_add(1),
            _ => sweeps.saturating_add(periods).min(limit),
        };
        connection.sweeps_unanswered = count(connection.sweeps_unanswered, is_awaiting);
        connection.sweeps_blocked = count(connection.sweeps_blocked, is_blocked);

        let waited = connection.sweeps_unanswered.max(connection.sweeps_blocked);
        if waited > limit {
            self.fail(slot, Fault::Stalled);
        } else if !is_awaiting
            && ((wants_keepalive && !connection.is_dormant) || connection.unsignaled() > 0)
        {
            // An awaited completion is as good as a probe: it comes back, or it fails.
            let was_flushed = connection.is_flushed();
            self.send_control(slot, PendingControl::FLUSH);
            let connection = &mut self.connections[slot];
            connection.is_probing = was_flushed && connection.outstanding() > 0;
            return true;
        }
        false
    }

    /// When the next sweep is, if it will have anything to do.
    pub(super) fn sweep_deadline(&self) -> Option<Instant> {
        let timers = &self.timers;
        let watches_peers = timers.keepalive || timers.stall_sweeps.is_some();
        let has_work = !self.credits.is_idle() || (watches_peers && self.connections.in_use() > 0);
        has_work.then_some(timers.next_sweep)
    }

    pub(super) fn warn_pool_empty(&mut self, pool: Resource) {
        if self.timers.now >= self.timers.next_warning {
            self.timers.next_warning = self.timers.now + WARNING_INTERVAL;
            log!(LogLevel::Warn, "a pool has run out: {}", pool);
        }
    }
}
