//! Time under a scenario's control.

use std::sync::Mutex;
use std::time::{self, Duration};

use rclink::{Clock, Instant};

/// How a [`TestClock`] moves by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Not at all, so no timer fires.
    Frozen,
    /// A fixed step for each round of progress, so that a run repeats exactly.
    Stepped,
    /// With the wall clock.
    Real,
}

/// The clock that all of a scenario's ifaces read.
#[derive(Debug)]
pub struct TestClock {
    /// The backend's own pace.
    natural: Pace,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    pace: Pace,
    reading: Instant,
    read_at: time::Instant,
}

impl TestClock {
    const STEP: Duration = Duration::from_micros(4);

    pub(crate) fn new(pace: Pace) -> Self {
        let state = State { pace, reading: Instant::from_nanos(0), read_at: time::Instant::now() };
        Self { natural: pace, state: Mutex::new(state) }
    }

    /// Changes how it moves from now on.
    pub fn set_pace(&self, pace: Pace) {
        self.update(|state| state.pace = pace);
    }

    /// Goes back to the backend's own pace.
    pub fn resume(&self) {
        self.set_pace(self.natural);
    }

    /// Jumps forward.
    pub fn advance(&self, by: Duration) {
        self.update(|state| state.reading = state.reading + by);
    }

    /// Whether the devices work in the background, so that waiting takes real time.
    pub fn devices_run_alone(&self) -> bool {
        self.natural == Pace::Real
    }

    pub(crate) fn step(&self) {
        self.update(|state| {
            if state.pace == Pace::Stepped {
                state.reading = state.reading + Self::STEP;
            }
        });
    }

    fn update(&self, change: impl FnOnce(&mut State)) -> Instant {
        let mut state = self.state.lock().unwrap();
        let now = time::Instant::now();
        if state.pace == Pace::Real {
            state.reading = state.reading + (now - state.read_at);
        }
        state.read_at = now;
        change(&mut state);
        state.reading
    }
}

impl Clock for TestClock {
    fn now(&self) -> Instant {
        self.update(|_| {})
    }
}
