//! Descriptors and CPUs.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Whether `descriptor` is readable, or becomes so in time.
pub fn is_readable(descriptor: impl AsFd, within: Duration) -> bool {
    let watched = &mut [PollFd::new(&descriptor, PollFlags::IN)];
    poll(watched, Some(&within.try_into().unwrap())).unwrap() > 0
}

/// Keeps this thread on one CPU.
pub fn pin(cpu: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        only.set(cpu);
    }
    Ok(sched_setaffinity(None, &only)?)
}
