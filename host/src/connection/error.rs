//! Why listening or connecting failed.

use std::{fmt, io};

use rustix::io::Errno;

use super::ConnectError;

/// Why listening or connecting failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The system refused a step, as when nothing listens at the address.
    #[non_exhaustive]
    Io {
        /// The step, with its address.
        step: String,
        /// What the system said.
        error: io::Error,
    },
    /// The handshake failed, or the time ran out.
    #[non_exhaustive]
    Handshake {
        /// Why.
        cause: ConnectError,
        /// The other side's words, if it gave any.
        reason: String,
    },
}

impl Error {
    /// Why the handshake failed, if it was that.
    pub fn cause(&self) -> Option<ConnectError> {
        if let Self::Handshake { cause, .. } = self { Some(*cause) } else { None }
    }

    pub(super) fn io(step: impl fmt::Display, error: impl Into<io::Error>) -> Self {
        Self::Io { step: step.to_string(), error: error.into() }
    }
}

impl From<ConnectError> for Error {
    fn from(cause: ConnectError) -> Self {
        Self::Handshake { cause, reason: String::new() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io { step, error } if Errno::from_io_error(error) == Some(Errno::MFILE) => {
                write!(f, "{step}: {error}; raise `ulimit -n`")
            }
            Self::Io { step, error } => write!(f, "{step}: {error}"),
            Self::Handshake { cause, reason } if reason.is_empty() => cause.fmt(f),
            // The words are a stranger's, and may end up on a terminal.
            Self::Handshake { cause, reason } => {
                write!(f, "{cause}: {}", reason.replace(char::is_control, " "))
            }
        }
    }
}

impl std::error::Error for Error {}
