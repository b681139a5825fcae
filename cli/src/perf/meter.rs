//! Timing iterations, for one reading of the clock and a few instructions each.

use anyhow::Result;
use hdrhistogram::Histogram;
use quanta::Clock;

/// Laps below this many ticks are counted in a plain table. Beside a longer one, the histogram's
/// own cost does not show.
const SHORT_LAP: usize = 4096;

/// The time between chances to do housekeeping.
const BEAT_NANOS: u64 = 100_000_000;

/// The times of one leg of an iteration, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
}

pub struct Meter {
    /// Counts in ticks: the CPU's cycles where they are steady, and otherwise nanoseconds.
    clock: Clock,
    seconds_per_tick: f64,
    ticks_per_beat: u64,
    start: u64,
    last: u64,
    next_beat: u64,
    short_laps: Box<[u64; SHORT_LAP]>,
    laps: Histogram<u64>,
}

impl Meter {
    pub fn new() -> Result<Self> {
        const SAMPLE_TICKS: u64 = 1 << 32;
        let clock = Clock::new();
        let nanos_per_tick = clock.delta_as_nanos(0, SAMPLE_TICKS) as f64 / SAMPLE_TICKS as f64;
        let now = clock.raw();
        Ok(Self {
            clock,
            seconds_per_tick: nanos_per_tick / 1e9,
            ticks_per_beat: (BEAT_NANOS as f64 / nanos_per_tick) as u64,
            start: now,
            last: now,
            next_beat: now,
            short_laps: Box::new([0; SHORT_LAP]),
            // Sized for hours now, so that recording never allocates.
            laps: Histogram::new_with_max(1 << 48, 3)?,
        })
    }

    /// Forgets every lap, and starts the first one.
    pub fn restart(&mut self) {
        self.short_laps.fill(0);
        self.laps.reset();
        self.start = self.clock.raw();
        self.last = self.start;
        self.next_beat = self.start + self.ticks_per_beat;
    }

    /// Ends an iteration. Ten times a second it returns `true`.
    #[inline]
    pub fn lap(&mut self) -> bool {
        let now = self.clock.raw();
        self.record(now.saturating_sub(self.last));
        self.last = now;
        let beat = now >= self.next_beat;
        if beat {
            self.next_beat = now + self.ticks_per_beat;
        }
        beat
    }

    #[inline]
    fn record(&mut self, ticks: u64) {
        if ticks < SHORT_LAP as u64 {
            self.short_laps[ticks as usize] += 1;
        } else {
            self.laps.saturating_record(ticks);
        }
    }

    /// Sums up laps of so many `legs` each. The mean includes the time since the last lap, in
    /// which a stream drains.
    pub fn stop(mut self, legs: u32) -> Timing {
        let elapsed = self.clock.raw().saturating_sub(self.start).max(1);
        for (ticks, &count) in (0..).zip(self.short_laps.iter()).filter(|(_, count)| **count > 0) {
            self.laps.saturating_record_n(ticks, count);
        }
        let seconds = |ticks: u64| ticks as f64 * self.seconds_per_tick / f64::from(legs);
        Timing {
            mean: seconds(elapsed) / self.laps.len().max(1) as f64,
            p50: seconds(self.laps.value_at_quantile(0.5)),
            p99: seconds(self.laps.value_at_quantile(0.99)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_span_short_and_long_laps_and_halve_a_round_trip() {
        let mut meter = Meter::new().unwrap();
        meter.seconds_per_tick = 1.0;
        meter.record(7);
        meter.restart();
        for (ticks, count) in [(100, 49), (200, 49), (1_000_000, 2)] {
            (0..count).for_each(|_| meter.record(ticks));
        }
        let timing = meter.stop(2);
        assert_eq!(timing.p50, 100.0);
        assert!((500_000.0..500_500.0).contains(&timing.p99), "{timing:?}");
    }
}
