//! The system's clock, and sleeping until an iface has work.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rclink::{Clock, Error, Events, Fault, IfaceOps, Instant, MAX_DEVICES, Worker};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::descriptor::event_descriptor;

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
    sleep_with(iface, events, &[], timeout)
}

/// As [`sleep`], or until one of `others`, such as a listener, is readable.
///
/// # Errors
/// As for [`sleep`].
pub fn sleep_with(
    iface: &mut impl IfaceOps,
    events: Events,
    others: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<bool, Error> {
    let armed = iface.arm(events);
    sleep_armed(armed, std::slice::from_ref(iface), iface.next_deadline(), others, timeout)
}

/// As [`sleep`], until any iface of `worker` may have work, or one of its deadlines is due.
///
/// # Errors
/// [`Error::Unsupported`] if a device has no event descriptor.
pub fn sleep_worker(worker: &mut Worker<impl IfaceOps>, timeout: Duration) -> Result<bool, Error> {
    sleep_worker_with(worker, &[], timeout)
}

/// As [`sleep_worker`], or until one of `others`, such as a listener, is readable.
///
/// # Errors
/// As for [`sleep_worker`].
pub fn sleep_worker_with(
    worker: &mut Worker<impl IfaceOps>,
    others: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<bool, Error> {
    let armed = worker.arm();
    sleep_armed(armed, worker.ifaces(), worker.next_deadline(), others, timeout)
}

fn sleep_armed(
    armed: Result<(), Error>,
    ifaces: &[impl IfaceOps],
    deadline: Option<Instant>,
    others: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<bool, Error> {
    match armed {
        Err(Error::TryAgain(_)) => return Ok(true),
        armed => armed?,
    }
    let until_timer =
        deadline.zip(ifaces.first()).map_or(Duration::MAX, |(due, iface)| due.since(iface.now()));
    let mut own = heapless::Vec::<_, MAX_DEVICES>::new();
    for iface in ifaces {
        let descriptor = event_descriptor(iface).ok_or(Error::Unsupported)?;
        own.push(descriptor).map_err(|_| Error::Unsupported)?;
    }
    let is_woken = await_readable(own.iter().chain(others), timeout.min(until_timer));
    Ok(is_woken.map_err(|_| Error::ConnectionLost(Fault::Device))? || until_timer <= timeout)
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
