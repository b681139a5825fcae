//! libfabric's error numbers, and which stands for each of rclink's errors.

use std::ffi::c_int;

use rclink::{Error, Fault, Invalid, SetupError, SetupErrorKind};

use crate::abi::*;

/// One of the `FI_E` numbers, which are positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Errno>;

pub const INVALID: Errno = Errno(FI_EINVAL);
pub const AGAIN: Errno = Errno(FI_EAGAIN);

/// Fails with `errno` unless `condition` holds.
#[inline]
pub const fn ensure(condition: bool, errno: c_int) -> Result {
    if condition { Ok(()) } else { Err(Errno(errno)) }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::TryAgain(_) => FI_EAGAIN,
            Error::Canceled | Error::Withdrawn => FI_ECANCELED,
            Error::Truncated => FI_ETRUNC,
            Error::TimedOut | Error::LimitReached(_) => FI_ETIMEDOUT,
            Error::Unsupported => FI_EOPNOTSUPP,
            Error::ConnectionLost(Fault::Unreachable) => FI_EHOSTUNREACH,
            Error::ConnectionLost(Fault::RemoteAccess)
            | Error::Invalid(Invalid::AccessDenied | Invalid::OutOfBounds) => FI_EACCES,
            // The only handle that goes stale is that of a peer which has ended.
            Error::ConnectionLost(_) | Error::Closed | Error::Invalid(Invalid::StaleHandle) => {
                FI_ECONNRESET
            }
            Error::Invalid(_) => FI_EINVAL,
            _ => FI_EIO,
        })
    }
}

/// A number cannot name the setting or the limit, so the error is also logged.
impl From<SetupError> for Errno {
    fn from(error: SetupError) -> Self {
        log::warn!("{error}");
        Self(match error.kind() {
            SetupErrorKind::Exhausted => FI_ENOMEM,
            SetupErrorKind::Invalid => FI_EINVAL,
            SetupErrorKind::Unavailable | SetupErrorKind::Unsupported => FI_ENODATA,
            _ => FI_EIO,
        })
    }
}
