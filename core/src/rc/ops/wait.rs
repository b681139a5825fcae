//! How a blocking call waits.

use core::time::Duration;

use super::{Descriptor, IfaceOps, Interest, Internal};
use crate::device::DeviceOps;
use crate::{Clock, Error, Instant, MAX_DEVICES};

/// How long a blocking call may wait, and what it does meanwhile.
///
/// A [`Duration`] spins for that long, and after 50 µs also [yields](Clock::yield_now);
/// `Duration::MAX` is for ever. A `(Duration, closure)` calls the closure instead of spinning, as a
/// test does to drive the peer. On a host, `rclink_host::Sleeping` sleeps until there is work.
pub trait Wait {
    /// The time allowed, by the iface's clock.
    fn timeout(&self) -> Duration;

    /// Called after each `progress` that left the call waiting and found nothing to do.
    fn idle(&mut self) {
        core::hint::spin_loop();
    }

    /// Whether [`idle`](Self::idle) does nothing, so that the call may spin on its devices instead.
    #[doc(hidden)]
    fn only_spins(&self) -> bool {
        false
    }

    /// How many times in a row the call idles before it arms its ifaces to [`sleep`](Self::sleep)
    /// instead. By default it never does, and it idles on if they cannot be armed.
    fn idles_before_sleep(&self) -> Option<u32> {
        None
    }

    /// Sleeps until one of `descriptors` is readable, for no longer than `at_most`. It may return
    /// early.
    fn sleep(&mut self, descriptors: &[Descriptor], at_most: Duration) {
        let _ = (descriptors, at_most);
        self.idle();
    }
}

impl Wait for Duration {
    fn timeout(&self) -> Duration {
        *self
    }

    fn only_spins(&self) -> bool {
        true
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

    fn only_spins(&self) -> bool {
        (**self).only_spins()
    }

    fn idles_before_sleep(&self) -> Option<u32> {
        (**self).idles_before_sleep()
    }

    fn sleep(&mut self, descriptors: &[Descriptor], at_most: Duration) {
        (**self).sleep(descriptors, at_most);
    }
}

/// What a sleeper watches: one for each iface, and that of a worker's connector.
pub(crate) type Descriptors = heapless::Vec<Descriptor, { MAX_DEVICES + 1 }>;

/// What a blocking call waits on: an iface or a worker.
pub(crate) trait Awaited {
    fn clock(&self) -> &'static dyn Clock;

    /// Whether its devices are sure that `progress` would find nothing on them.
    fn is_idle(&self) -> bool;

    /// Arms, and gives what to sleep on and until when; or `None` if it must not sleep.
    fn prepare_sleep(&mut self) -> Option<(Descriptors, Option<Instant>)>;
}

impl<I: IfaceOps> Awaited for I {
    fn clock(&self) -> &'static dyn Clock {
        self.engine(Internal).timers.clock
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.engine(Internal).device.is_idle()
    }

    fn prepare_sleep(&mut self) -> Option<(Descriptors, Option<Instant>)> {
        self.arm(Interest::all()).ok()?;
        Some((Descriptors::from_array([self.event_descriptor()?]), self.next_deadline()))
    }
}

/// A wait under way. It reads the clock only once it has lasted a while.
pub(crate) struct Waiting<W> {
    wait: W,
    rounds: u32,
    /// Rounds since the last event.
    idles: u32,
    /// When a spin that began after that event starts to yield.
    yields_at: Instant,
    deadline: Option<Instant>,
}

impl<W: Wait> Waiting<W> {
    /// An idle hook may sleep, so the first rounds are the only ones to go without a reading.
    const FREE_ROUNDS: u32 = 2;
    /// How long a call spins before it lets a peer that shares its CPU run, and the idles between
    /// two looks at that. Yielding sooner would lose a time slice to any busy thread.
    const SPIN: Duration = Duration::from_micros(50);
    const SPIN_STRIDE: u32 = 16;
    /// The most times that one idle asks the devices whether they are still idle.
    const GLANCES: u32 = 64;

    pub const fn new(wait: W) -> Self {
        Self { wait, rounds: 0, idles: 0, yields_at: Instant::from_nanos(0), deadline: None }
    }

    /// Goes between two calls of `progress`, the first of which handled `events`. It may sleep, so
    /// the caller has looked at what it waits for since then.
    #[inline]
    pub fn pause(&mut self, events: usize, on: &mut impl Awaited) -> Result<(), Error> {
        if self.rounds < Self::FREE_ROUNDS && !self.is_sleepy() {
            self.rounds += 1;
        } else if self.wait.timeout() != Duration::MAX {
            let now = on.clock().now();
            if now >= *self.deadline.get_or_insert(now + self.wait.timeout()) {
                return Err(Error::TimedOut);
            }
        }
        self.rest_until(self.deadline, events, on);
        Ok(())
    }

    /// As [`pause`](Self::pause), with no time limit.
    #[inline]
    pub fn rest(&mut self, events: usize, on: &mut impl Awaited) {
        self.rest_until(None, events, on);
    }

    #[inline]
    fn rest_until(&mut self, limit: Option<Instant>, events: usize, on: &mut impl Awaited) {
        if events > 0 {
            self.idles = 0;
        } else if self.is_sleepy()
            && let Some((descriptors, timer)) = on.prepare_sleep()
        {
            let until = Instant::earliest(timer, limit);
            let at_most = until.map_or(Duration::MAX, |until| until.since(on.clock().now()));
            self.wait.sleep(&descriptors, at_most);
        } else {
            self.idles = self.idles.wrapping_add(1);
            if self.wait.only_spins() && on.is_idle() {
                // A whole pass of `progress` and a reading of the clock would see a message later.
                // On Zen 3 this takes 7% off a ping-pong of 8 bytes.
                (0..Self::GLANCES)
                    .take_while(|_| on.is_idle())
                    .for_each(|_| core::hint::spin_loop());
            } else {
                self.wait.idle();
            }
            if self.idles == Self::SPIN_STRIDE {
                self.yields_at = on.clock().now() + Self::SPIN;
            } else if self.idles.is_multiple_of(Self::SPIN_STRIDE)
                && on.clock().now() >= self.yields_at
            {
                on.clock().yield_now();
            }
        }
    }

    #[inline]
    fn is_sleepy(&self) -> bool {
        self.wait.idles_before_sleep().is_some_and(|idles| self.idles >= idles)
    }
}
