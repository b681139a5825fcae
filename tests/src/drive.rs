//! Bounded waits.

use std::thread;
use std::time::{Duration, Instant};

use rclink::Error;

use crate::TestClock;

/// On a stepped clock this is 0.4 s, so a hang is not usually rescued by the one-second sweep.
const MAX_ROUNDS: u32 = 100_000;
/// For devices that run alone, perhaps in an emulated machine on a busy host.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// More than twice the most calls of `progress` between two readings of the clock.
const QUIET_ROUNDS: u32 = 600;
const QUIET_TIME: Duration = Duration::from_millis(30);

/// Something that a scenario makes progress on: one iface, or several in turn.
pub trait Drive: Sized {
    /// Makes progress once on each part, and returns the number of events.
    fn poll(&mut self) -> usize;

    /// The scenario's clock.
    fn clock(&self) -> &'static TestClock;

    /// The state to print when a wait gives up.
    fn describe(&self) -> String;

    /// Makes progress until `attempt` gives a value.
    ///
    /// # Panics
    /// If it never does, with the state of every part.
    #[track_caller]
    fn until_some<T>(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        let mut patience = Patience::new(self.clock());
        loop {
            if let Some(value) = attempt(self) {
                return value;
            }
            let events = self.poll();
            assert!(patience.lasts(events), "gave up waiting for {what}\n{}", self.describe());
        }
    }

    /// Makes progress until `condition` holds, as for [`until_some`](Self::until_some).
    #[track_caller]
    fn until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        self.until_some(what, |this| condition(this).then_some(()));
    }

    /// Repeats `operation` while it is told to try again. Any other error is a failure.
    #[track_caller]
    fn retry<T>(&mut self, mut operation: impl FnMut(&mut Self) -> Result<T, Error>) -> T {
        let result = self.until_some("an operation to be accepted", |this| match operation(this) {
            Err(Error::TryAgain(_)) => None,
            result => Some(result),
        });
        match result {
            Ok(value) => value,
            Err(error) => panic!("the operation was refused: {error}\n{}", self.describe()),
        }
    }

    /// Makes progress until nothing has happened for a while. It goes before a check that
    /// something did *not* happen; for what should happen, use [`until`](Self::until).
    #[track_caller]
    fn settle(&mut self) {
        let quiet_time = if self.clock().devices_run_alone() { QUIET_TIME } else { Duration::ZERO };
        let (mut quiet_rounds, mut quiet_since) = (0, Instant::now());
        let mut patience = Patience::new(self.clock());
        while quiet_rounds < QUIET_ROUNDS || quiet_since.elapsed() < quiet_time {
            quiet_rounds += 1;
            if self.poll() > 0 {
                (quiet_rounds, quiet_since) = (0, Instant::now());
            }
            assert!(patience.lasts(1), "it never went quiet\n{}", self.describe());
        }
    }

    /// Jumps the clock forward, and lets every timer that is then due run.
    #[track_caller]
    fn pass(&mut self, time: Duration) {
        self.clock().advance(time);
        self.settle();
    }
}

/// What is left of one wait.
pub(crate) struct Patience {
    clock: &'static TestClock,
    started: Instant,
    rounds: u32,
    idle_rounds: u32,
}

impl Patience {
    pub(crate) fn new(clock: &'static TestClock) -> Self {
        Self { clock, started: Instant::now(), rounds: 0, idle_rounds: 0 }
    }

    /// Ends a round in which there were `events`, and says whether there may be another.
    pub(crate) fn lasts(&mut self, events: usize) -> bool {
        self.clock.step();
        self.rounds += 1;
        if !self.clock.devices_run_alone() {
            return self.rounds < MAX_ROUNDS;
        }
        // A software device needs the CPU too.
        self.idle_rounds = if events == 0 { self.idle_rounds + 1 } else { 0 };
        if self.idle_rounds.is_multiple_of(16) && self.idle_rounds > 0 {
            thread::sleep(Duration::from_micros(200));
        }
        self.started.elapsed() < MAX_WAIT
    }
}
