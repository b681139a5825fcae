//! Time, as the caller supplies it.

use core::ops::Add;
use core::time::Duration;

/// A reading of a [`Clock`]: nanoseconds since an origin of the clock's choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instant(u64);

impl Instant {
    /// The instant `nanos` after the origin.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the origin.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The earlier of two deadlines, where `None` is never.
    pub fn earliest(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter().chain(b).min()
    }
}

/// Saturates, so that `Duration::MAX` means never.
impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// A monotonic clock. It drives keepalive, deadlines and retransmission, and the busy path
/// rarely reads it.
pub trait Clock: Sync {
    /// The current time, never less than an earlier reading.
    fn now(&self) -> Instant;

    /// Lets other threads run. A blocking call that has spun for a while calls it now and then.
    fn yield_now(&self) {}
}

impl<F: Fn() -> Instant + Sync> Clock for F {
    fn now(&self) -> Instant {
        self()
    }
}
