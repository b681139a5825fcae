//! A timer that has the kernel kill this process. Unlike a signal from the test, which would first
//! have to be scheduled, it lands within microseconds of the chosen moment.

use std::time::Duration;
use std::{mem, ptr};

use rclink::{Clock, Instant};
use rclink_host::SystemClock;
use rclink_tests::process::Line;

pub struct Fuse {
    timer: libc::timer_t,
    length: Duration,
}

impl Fuse {
    /// `length` is not zero, and is under a second.
    pub fn new(length: Duration) -> Self {
        let mut timer = ptr::null_mut();
        // SAFETY: zeros are a valid `sigevent`, and both pointers outlive the call.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
            assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        }
        Self { timer, length }
    }

    /// Tells the test the earliest time at which this process will die, and starts the timer.
    pub fn light(&self, line: &mut Line) {
        line.say(&(SystemClock.now() + self.length).as_nanos().to_le_bytes());
        let time = |nanos: u32| libc::timespec { tv_sec: 0, tv_nsec: nanos.into() };
        let once =
            libc::itimerspec { it_interval: time(0), it_value: time(self.length.subsec_nanos()) };
        // SAFETY: the timer exists, and `once` outlives the call.
        assert_eq!(unsafe { libc::timer_settime(self.timer, 0, &once, ptr::null_mut()) }, 0);
    }

    /// What the other side's [`light`](Self::light) said.
    pub fn hear(line: &mut Line) -> Instant {
        Instant::from_nanos(u64::from_le_bytes(line.hear().try_into().unwrap()))
    }
}
