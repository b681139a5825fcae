//! The system's clock, and sleeping until an iface has work.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rclink::{Clock, Error, Events, Fault, IfaceOps, Instant};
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
    match iface.arm(events) {
        Err(Error::TryAgain(_)) => return Ok(true),
        armed => armed?,
    }
    let until_timer = iface.next_deadline().map_or(Duration::MAX, |due| due.since(iface.now()));
    let descriptor = iface.event_descriptor().filter(|descriptor| descriptor.raw() >= 0);
    // SAFETY: the descriptor is the device's, which the borrow of `iface` keeps open.
    let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor.ok_or(Error::Unsupported)?.raw()) };
    let limit = Timespec::try_from(timeout.min(until_timer)).ok();
    match poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], limit.as_ref()) {
        Ok(ready) => Ok(ready > 0 || until_timer <= timeout),
        Err(Errno::INTR) => Ok(true),
        Err(_) => Err(Error::ConnectionLost(Fault::Device)),
    }
}
