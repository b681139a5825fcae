//! Finding out that a peer on this host has exited.
//!
//! Its host normally says so, by refusing its port. But a child that the peer has forked keeps the
//! socket open.

use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::interfaces;

/// This process's pid, below the inode of the namespace in which that holds. Zero if `/proc` is not
/// there to say.
pub fn own_word() -> u64 {
    let namespace = std::fs::metadata("/proc/self/ns/pid");
    namespace.map_or(0, |namespace| namespace.ino() << 32 | u64::from(std::process::id()))
}

/// Whether the process that gave `word`, with a device at `address`, has certainly exited.
pub fn has_exited(word: u64, address: Ipv4Addr, own_word: u64) -> bool {
    let is_comparable = own_word != 0 && word >> 32 == own_word >> 32 && word != own_word;
    let pid = Pid::from_raw((word as i32).max(0)).filter(|_| is_comparable);
    // Every host's first namespace has the same inode, so the address has to be local too.
    pid.is_some_and(is_over) && is_local(address)
}

fn is_over(pid: Pid) -> bool {
    match pidfd_open(pid, PidfdFlags::empty()) {
        // It is readable for a process that has exited and has not been waited for.
        Ok(process) => {
            poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        }
        Err(errno) => errno == Errno::SRCH,
    }
}

fn is_local(address: Ipv4Addr) -> bool {
    address.is_loopback()
        || interfaces::list().is_ok_and(|all| all.iter().any(|one| one.address == address))
}
