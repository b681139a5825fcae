//! The system's clock, and sleeping until an iface has work.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rclink::{Clock, Error, Events, Fault, IfaceOps, Instant, MAX_DEVICES, Worker};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

/// The system's monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        let time = clock_gettime(ClockId::Monotonic);
        Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }
}

/// Sleeps until `iface` may have one of `events` or a timer due, or for `timeout`. Returns `false`
/// only if the timeout came first. Call `progress` until it finds nothing before sleeping again.
///
/// # Errors
/// [`Error::Unsupported`] if the device has no event descriptor.
pub fn sleep(iface: &mut impl IfaceOps, events: Events, timeout: Duration) -> Result<bool, Error> {
    let armed = iface.arm(events);
    sleep_armed(armed, std::slice::from_ref(iface), iface.next_deadline(), timeout)
}

/// As [`sleep`], until any iface of `worker` may have work, or one of its deadlines is due.
///
/// # Errors
/// [`Error::Unsupported`] if a device has no event descriptor.
pub fn sleep_worker(worker: &mut Worker<impl IfaceOps>, timeout: Duration) -> Result<bool, Error> {
    let armed = worker.arm();
    sleep_armed(armed, worker.ifaces(), worker.next_deadline(), timeout)
}

fn sleep_armed(
    armed: Result<(), Error>,
    ifaces: &[impl IfaceOps],
    deadline: Option<Instant>,
    timeout: Duration,
) -> Result<bool, Error> {
    match armed {
        Err(Error::TryAgain(_)) => return Ok(true),
        armed => armed?,
    }
    let until_timer =
        deadline.zip(ifaces.first()).map_or(Duration::MAX, |(due, iface)| due.since(iface.now()));
    let mut watched = heapless::Vec::<_, MAX_DEVICES>::new();
    for iface in ifaces {
        let descriptor = iface.event_descriptor().filter(|descriptor| descriptor.raw() >= 0);
        // SAFETY: the descriptor is the device's, which the borrow of `ifaces` keeps open.
        let descriptor =
            unsafe { BorrowedFd::borrow_raw(descriptor.ok_or(Error::Unsupported)?.raw()) };
        watched
            .push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
            .map_err(|_| Error::Unsupported)?;
    }
    let limit = Timespec::try_from(timeout.min(until_timer)).ok();
    match poll(&mut watched, limit.as_ref()) {
        Ok(ready) => Ok(ready > 0 || until_timer <= timeout),
        Err(Errno::INTR) => Ok(true),
        Err(_) => Err(Error::ConnectionLost(Fault::Device)),
    }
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
        assert_eq!(sleep_worker(&mut b, Duration::from_millis(1)), Ok(false));
        std::thread::scope(|scope| {
            scope.spawn(|| a.try_send(a_to_b, Tag(1), b"wake").unwrap());
            while b.probe(Tag(1)).is_none() {
                assert_eq!(sleep_worker(&mut b, Duration::from_secs(60)), Ok(true));
                b.progress();
            }
        });
    }
}
