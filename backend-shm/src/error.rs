//! The system's errors, as set-up errors.

use rclink::{SetupError, SetupErrorKind};
use rustix::io::Errno;

/// Explains an error of the system in `step`.
pub fn failed(step: &'static str) -> impl Fn(Errno) -> SetupError + Copy {
    use SetupErrorKind::{Device, Exhausted, TryAgain, Unavailable, Unreachable};
    move |errno| {
        let (kind, remedy) = match errno {
            Errno::MFILE | Errno::NFILE | Errno::TOOMANYREFS => {
                (Exhausted, "too many files are open; raise `ulimit -n`")
            }
            Errno::NOMEM | Errno::NOSPC | Errno::NOBUFS => (
                Exhausted,
                "memory or mappings have run out; free some, or raise `ulimit -v` or vm.max_map_count",
            ),
            Errno::FBIG => (Exhausted, "the shared file cannot grow; raise `ulimit -f`"),
            Errno::AGAIN => (TryAgain, "the peer has too many callers; retry once it has polled"),
            Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE => {
                (Unreachable, "the peer has closed its iface, or has ended")
            }
            Errno::PERM | Errno::ACCESS | Errno::NOSYS | Errno::INVAL => {
                (Unavailable, "the system refuses; it needs Linux 5.1, memfds and Unix sockets")
            }
            _ => (Device, "the system call failed"),
        };
        SetupError::new(kind, step, remedy).with_os_error(errno.raw_os_error())
    }
}

pub const fn invalid(step: &'static str, remedy: &'static str) -> SetupError {
    SetupError::new(SetupErrorKind::Invalid, step, remedy)
}
