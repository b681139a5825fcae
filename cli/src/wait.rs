//! Spinning that shares the CPU, and that ends.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rclink::Error;

/// How long the tool waits for anything that a peer owes it.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// How long a wait spins before it makes a system call, which would delay the end of a short one.
const SPIN_TIME: Duration = Duration::from_micros(200);

/// Polls between readings of the clock.
const POLLS_PER_READING: u32 = 512;

/// One wait for one thing.
#[derive(Debug, Default)]
pub struct Spin {
    polls: u32,
    first_reading: Option<Instant>,
}

impl Spin {
    /// Counts a poll, and says whether it is time to [`rest`](Self::rest).
    #[inline(always)]
    pub fn is_tired(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        self.polls.is_multiple_of(POLLS_PER_READING) && self.waited() >= SPIN_TIME
    }

    #[cold]
    fn waited(&mut self) -> Duration {
        self.first_reading.get_or_insert_with(Instant::now).elapsed()
    }

    /// Yields, since the peer or the driver may need this CPU, and fails once out of patience.
    #[cold]
    pub fn rest(&mut self) -> Result<()> {
        thread::yield_now();
        ensure!(self.waited() < PATIENCE, "the peer has not answered for {PATIENCE:?}");
        Ok(())
    }
}

/// What an operation returned, or `None` if it must be tried again.
#[inline(always)]
pub fn accepted<T>(result: Result<T, Error>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::TryAgain(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
