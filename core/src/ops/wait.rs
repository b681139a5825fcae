//! How a blocking call waits.

use core::time::Duration;

use crate::{Error, Instant};

/// How long a blocking call may wait, and what it does meanwhile.
///
/// A [`Duration`] spins for that long; `Duration::MAX` is for ever. A `(Duration, closure)` calls
/// the closure instead of spinning: to yield, to sleep or, in a test, to drive the peer.
pub trait Wait {
    /// The time allowed, by the iface's clock.
    fn timeout(&self) -> Duration;

    /// Called after each `progress` that left the call waiting and found nothing to do.
    fn idle(&mut self) {
        core::hint::spin_loop();
    }
}

impl Wait for Duration {
    fn timeout(&self) -> Duration {
        *self
    }
}

impl<F: FnMut()> Wait for (Duration, F) {
    fn timeout(&self) -> Duration {
        self.0
    }

    fn idle(&mut self) {
        self.1();
    }
}

impl<W: Wait + ?Sized> Wait for &mut W {
    fn timeout(&self) -> Duration {
        (**self).timeout()
    }

    fn idle(&mut self) {
        (**self).idle();
    }
}

/// A wait under way. It reads the clock only once it has lasted a while.
pub(crate) struct Waiting<W> {
    wait: W,
    rounds: u32,
    deadline: Option<Instant>,
}

impl<W: Wait> Waiting<W> {
    /// An idle hook may sleep, so the first rounds are the only ones to go without a reading.
    const FREE_ROUNDS: u32 = 2;

    #[inline]
    pub const fn new(wait: W) -> Self {
        Self { wait, rounds: 0, deadline: None }
    }

    /// Goes between two calls of `progress`, the first of which handled `events`.
    #[inline]
    pub fn pause(&mut self, events: usize, now: impl FnOnce() -> Instant) -> Result<(), Error> {
        if self.rounds < Self::FREE_ROUNDS {
            self.rounds += 1;
        } else if self.wait.timeout() != Duration::MAX {
            let now = now();
            if now >= *self.deadline.get_or_insert(now + self.wait.timeout()) {
                return Err(Error::TimedOut);
            }
        }
        self.rest(events);
        Ok(())
    }

    /// As [`pause`](Self::pause), with no time limit.
    #[inline]
    pub fn rest(&mut self, events: usize) {
        if events == 0 {
            self.wait.idle();
        }
    }
}
