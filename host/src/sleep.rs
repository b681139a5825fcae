//! The system's clock, and sleeping until an iface has work.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rclink::transport::{IfaceOps, Interest};
use rclink::{Clock, Descriptor, Error, Fault, Instant, MAX_DEVICES, Wait, Worker};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::descriptor::for_polling;

/// One for each of a worker's ifaces, and one for its names.
const MAX_DESCRIPTORS: usize = MAX_DEVICES + 1;

/// The system's monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        let time = clock_gettime(ClockId::Monotonic);
        Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn yield_now(&self) {
        std::thread::yield_now();
    }
}

/// A [`Wait`] of at most this long, in which a blocking call spins for some tens of microseconds
/// and then sleeps until there is work. A plain [`Duration`] spins and yields: it answers sooner,
/// and keeps a CPU busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sleeping(pub Duration);

impl Wait for Sleeping {
    fn timeout(&self) -> Duration {
        self.0
    }

    fn idles_before_sleep(&self) -> Option<u32> {
        Some(1000)
    }

    fn sleep(&mut self, descriptors: &[Descriptor], at_most: Duration) {
        // The call goes round again, and ends at its timeout.
        let _ = await_any(descriptors, &[], at_most);
    }
}

/// Sleeps until `worker` may have work, one of its deadlines is due, one of `others` (such as a
/// listener) is readable, or `timeout` has passed. Returns `false` only if the timeout came first.
/// Call `progress` until it finds nothing, and take the events, before sleeping again.
///
/// # Errors
/// [`Error::Unsupported`] if a device has no event descriptor, or [`Error::ConnectionLost`] once
/// they have all failed.
#[doc(alias = "ucp_worker_wait")]
pub fn sleep_worker(
    worker: &mut Worker<impl IfaceOps>,
    others: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<bool, Error> {
    let armed = worker.arm();
    let until_timer = worker.next_deadline().map(|due| due.since(worker.now()));
    sleep_armed(armed, worker.event_descriptors(), until_timer, others, timeout)
}

/// As [`sleep_worker`], for an iface that is to be woken for `events`.
///
/// # Errors
/// As for [`sleep_worker`].
pub fn sleep_iface(
    iface: &mut impl IfaceOps,
    events: Interest,
    others: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<bool, Error> {
    let armed = iface.arm(events);
    let until_timer = iface.next_deadline().map(|due| due.since(iface.now()));
    sleep_armed(armed, iface.event_descriptor().map(std::iter::once), until_timer, others, timeout)
}

fn sleep_armed(
    armed: Result<(), Error>,
    descriptors: Option<impl Iterator<Item = Descriptor>>,
    until_timer: Option<Duration>,
    others: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<bool, Error> {
    match armed {
        Err(Error::TryAgain(_)) => return Ok(true),
        armed => armed?,
    }
    let until_timer = until_timer.unwrap_or(Duration::MAX);
    let own: heapless::Vec<_, MAX_DESCRIPTORS> = descriptors.ok_or(Error::Unsupported)?.collect();
    let is_woken = await_any(&own, others, timeout.min(until_timer))?;
    Ok(is_woken || until_timer <= timeout)
}

/// Waits for a device's descriptor or another.
fn await_any(
    devices: &[Descriptor],
    others: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<bool, Error> {
    let mut own = heapless::Vec::<_, MAX_DESCRIPTORS>::new();
    for descriptor in devices {
        let descriptor = for_polling(descriptor).ok_or(Error::Unsupported)?;
        own.push(descriptor).map_err(|_| Error::Unsupported)?;
    }
    await_readable(own.iter().chain(others), timeout)
        .map_err(|_| Error::ConnectionLost(Fault::Device))
}

/// Returns `false` only if the timeout came first. It allocates only for many descriptors.
pub(crate) fn await_readable<'a>(
    descriptors: impl Iterator<Item = &'a BorrowedFd<'a>> + Clone,
    timeout: Duration,
) -> Result<bool, Errno> {
    const FEW: usize = 16;
    let watched = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::IN));
    let limit = Timespec::try_from(timeout).ok();
    let ready = if watched.clone().count() <= FEW {
        poll(&mut watched.collect::<heapless::Vec<_, FEW>>(), limit.as_ref())
    } else {
        poll(&mut watched.collect::<Vec<_>>(), limit.as_ref())
    };
    if ready == Err(Errno::INTR) { Ok(true) } else { Ok(ready? > 0) }
}

#[cfg(test)]
mod tests {
    use rclink::{Config, Tag};

    use super::*;

    #[test]
    fn a_sleeping_worker_wakes_for_a_message_and_not_without_one() {
        let mut config = Config::small();
        config.keepalive = None;
        let crate::loopback::WorkerPair { mut a, mut b, a_to_b, .. } =
            crate::loopback::worker_pair(&config).unwrap();
        assert_eq!(sleep_worker(&mut b, &[], Duration::from_millis(1)), Ok(false));
        std::thread::scope(|scope| {
            scope.spawn(|| a.try_send(a_to_b, Tag(1), b"wake").unwrap());
            while b.probe(Tag(1)).is_none() {
                assert_eq!(sleep_worker(&mut b, &[], Duration::from_secs(60)), Ok(true));
                b.progress();
            }
        });
    }

    /// Notes how long each sleep may last, and lets the peer act instead.
    struct Scripted<F>(Duration, Vec<Duration>, F);

    impl<F: FnMut()> Wait for Scripted<F> {
        fn timeout(&self) -> Duration {
            self.0
        }

        fn idles_before_sleep(&self) -> Option<u32> {
            Some(0)
        }

        fn sleep(&mut self, descriptors: &[Descriptor], at_most: Duration) {
            self.1.push(at_most);
            assert_eq!(await_any(descriptors, &[], Duration::ZERO), Ok(false));
            self.2();
            assert_eq!(await_any(descriptors, &[], Duration::ZERO), Ok(true));
        }
    }

    #[test]
    fn a_blocking_call_sleeps_armed_and_no_longer_than_its_timeout() {
        const HOUR: Duration = Duration::from_secs(3600);
        let mut config = Config::small();
        config.keepalive = None;
        let mut pair = crate::loopback::worker_pair(&config).unwrap();
        let send = || pair.a.try_send(pair.a_to_b, Tag(1), b"wake").unwrap();
        let mut wait = Scripted(HOUR, Vec::new(), send);
        assert_eq!(pair.b.receive(Tag(1), &mut [0; 4], &mut wait).unwrap().len, 4);
        assert!(matches!(wait.1[..], [at_most] if at_most <= HOUR), "{:?}", wait.1);
    }

    #[test]
    fn sleeping_calls_time_out_and_wake_each_other() {
        let (config, patience) = (Config::small(), Sleeping(Duration::from_secs(60)));
        let mut pair = crate::loopback::worker_pair(&config).unwrap();
        assert_eq!(pair.b.wait_event(Sleeping(Duration::from_millis(5))), Err(Error::TimedOut));
        let (message, mut room) = (vec![7; 100_000], vec![0; 100_000]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                pair.a.send(pair.a_to_b, Tag(1), &message, patience).unwrap();
                pair.a.close(pair.a_to_b, patience).unwrap();
            });
            std::thread::sleep(Duration::from_millis(20));
            pair.b.receive(Tag(1), &mut room, patience).unwrap();
            let ended = pair.b.wait_event(patience);
            assert_eq!(ended, Ok(rclink::Event::PeerEnded(pair.b_to_a, Error::Closed)));
        });
        assert!(room == message);
    }
}
