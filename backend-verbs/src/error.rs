//! The library's ways of failing, as rclink's errors.

use std::io;

use rclink::{Fault, SetupError, SetupErrorKind};
use rustix::process::{Resource, getrlimit};

use crate::sys::*;

/// An error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    /// This thread's `errno`.
    pub fn last() -> Self {
        Self(io::Error::last_os_error().raw_os_error().unwrap_or(0))
    }

    /// Reads a returned status. The manual promises an error number, but some providers negate
    /// it, and some return -1 and set `errno`.
    pub fn check(status: i32) -> Result<(), Self> {
        match status {
            0 => Ok(()),
            -1 => Err(Self::last()),
            _ => Err(Self(status.saturating_abs())),
        }
    }

    /// The failure of `step`.
    pub fn during(self, step: &'static str) -> SetupError {
        let (kind, remedy) = match self.0 {
            libc::EMFILE | libc::ENFILE => {
                (SetupErrorKind::Exhausted, "too many files are open; raise `ulimit -n`")
            }
            libc::ENOMEM | libc::ENOSPC | libc::EAGAIN => {
                (SetupErrorKind::Exhausted, "the device or the system is out of resources")
            }
            libc::EOPNOTSUPP | libc::ENOSYS => {
                (SetupErrorKind::Unsupported, "the device's driver does not support it")
            }
            libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH => (
                SetupErrorKind::Unreachable,
                "the peer's address did not resolve; check the route to it, and gid_index",
            ),
            libc::EFAULT => (
                SetupErrorKind::Invalid,
                "the memory is not mapped, or is not writable and needs to be; before Linux 6.2, \
                 map a read-only file with MAP_PRIVATE",
            ),
            _ => (SetupErrorKind::Device, "the driver refused; the kernel's log may say why"),
        };
        self.explain(kind, step, remedy)
    }

    /// The failure of a `step` that pins `bytes` of memory.
    pub fn pinning(self, step: &'static str, bytes: usize) -> SetupError {
        const REMEDY: &str = "the memory could not be locked; raise `ulimit -l`, or ask for less";
        if !matches!(self.0, libc::ENOMEM | libc::EPERM) {
            return self.during(step).with_value(bytes as u64, "bytes");
        }
        let error = self.explain(SetupErrorKind::Exhausted, step, REMEDY);
        let error = error.with_value(bytes as u64, "bytes");
        getrlimit(Resource::Memlock).current.map_or(error, |limit| error.with_limit(limit))
    }

    /// An error that carries this number, unless the provider failed without setting one.
    pub fn explain(
        self,
        kind: SetupErrorKind,
        step: &'static str,
        remedy: &'static str,
    ) -> SetupError {
        let error = SetupError::new(kind, step, remedy);
        if self.0 == 0 { error } else { error.with_os_error(self.0) }
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

/// A call that is wrong for the device's state.
pub const fn invalid(step: &'static str, remedy: &'static str) -> SetupError {
    SetupError::new(SetupErrorKind::Invalid, step, remedy)
}

/// Why a work request failed.
#[cold]
pub const fn send_fault(status: ibv_wc_status) -> Fault {
    match status {
        IBV_WC_WR_FLUSH_ERR => Fault::Flushed,
        IBV_WC_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR | IBV_WC_REM_ABORT_ERR => Fault::Unreachable,
        IBV_WC_RNR_RETRY_EXC_ERR => Fault::ReceiverNotReady,
        IBV_WC_REM_ACCESS_ERR => Fault::RemoteAccess,
        IBV_WC_REM_OP_ERR | IBV_WC_REM_INV_REQ_ERR => Fault::RemoteOperation,
        IBV_WC_BAD_RESP_ERR => Fault::Protocol,
        IBV_WC_LOC_LEN_ERR
        | IBV_WC_LOC_QP_OP_ERR
        | IBV_WC_LOC_PROT_ERR
        | IBV_WC_LOC_ACCESS_ERR
        | IBV_WC_MW_BIND_ERR => Fault::LocalOperation,
        _ => Fault::Device,
    }
}

/// Why a receive failed.
#[cold]
pub const fn receive_fault(status: ibv_wc_status) -> Fault {
    match status {
        // The peer sent too much, a write with immediate data, or packets out of sequence.
        IBV_WC_LOC_LEN_ERR | IBV_WC_LOC_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR => Fault::Protocol,
        _ => send_fault(status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_returning_an_error_gives_its_number() {
        assert_eq!(Errno::check(0), Ok(()));
        assert_eq!(Errno::check(libc::ENOMEM), Err(Errno(libc::ENOMEM)));
        assert_eq!(Errno::check(-libc::ENOMEM), Err(Errno(libc::ENOMEM)));
        Errno(libc::EBUSY).raise();
        assert_eq!(Errno::check(-1), Err(Errno(libc::EBUSY)));
        assert_eq!(Errno(0).during("a step").os_error(), None);
    }

    #[test]
    fn a_status_blames_the_side_that_caused_it() {
        assert_eq!(send_fault(IBV_WC_RETRY_EXC_ERR), Fault::Unreachable);
        assert_eq!(send_fault(IBV_WC_RNR_RETRY_EXC_ERR), Fault::ReceiverNotReady);
        assert_eq!(send_fault(IBV_WC_REM_ACCESS_ERR), Fault::RemoteAccess);
        assert_eq!(send_fault(IBV_WC_REM_INV_REQ_ERR), Fault::RemoteOperation);
        assert_eq!(send_fault(IBV_WC_LOC_LEN_ERR), Fault::LocalOperation);
        assert_eq!(receive_fault(IBV_WC_LOC_LEN_ERR), Fault::Protocol);
        assert_eq!(receive_fault(IBV_WC_WR_FLUSH_ERR), Fault::Flushed);
        assert_eq!(send_fault(ibv_wc_status::MAX), Fault::Device);
    }
}
