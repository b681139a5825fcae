//! Why a stream cannot be opened, read or written.

use std::io::{self, ErrorKind};

use rclink::{Error, Invalid};

use super::frame::{Reason, VERSION};
use super::limits::MAX_STREAMS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The peer has ended, or the worker has been stopped.
    Worker(Error),
    Reset(Reason),
    /// The peer speaks this other version, or has no streams.
    NotUnderstood(Option<u8>),
    /// The peer has done this, which the protocol does not allow.
    Violation(&'static str),
    ReaderGone,
    ShutDown,
    TooManyStreams,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Worker(error)
    }
}

/// The kinds are those that TCP gives in the like case.
impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, InvalidData};
        match failure {
            Failure::Worker(error) => Self::new(kind_of(error), error),
            Failure::Reset(Reason::NoListener) => {
                Self::new(ConnectionRefused, "the peer does not listen for streams on that port")
            }
            Failure::Reset(Reason::Busy) => Self::new(
                ConnectionRefused,
                "the peer has too many streams from this side, or too many that it has not accepted",
            ),
            Failure::Reset(Reason::Abandoned) => {
                Self::new(ConnectionReset, "the peer gave the stream up before it was accepted")
            }
            Failure::Reset(Reason::Violation) => {
                Self::new(ConnectionReset, "the peer says that this side broke the stream protocol")
            }
            Failure::NotUnderstood(None) => {
                Self::new(ConnectionRefused, "the peer has no streams: they need a Tokio worker")
            }
            Failure::NotUnderstood(Some(theirs)) => Self::new(
                ErrorKind::Unsupported,
                format!(
                    "the peer's streams are version {theirs}, not {VERSION}; upgrade the older"
                ),
            ),
            Failure::Violation(what) => Self::new(InvalidData, format!("the peer sent {what}")),
            Failure::ReaderGone => Self::new(BrokenPipe, "the peer has dropped the stream"),
            Failure::ShutDown => Self::new(BrokenPipe, "the stream has been shut down"),
            Failure::TooManyStreams => Self::new(
                ErrorKind::QuotaExceeded,
                format!("{MAX_STREAMS} streams are open to this peer already; drop some"),
            ),
        }
    }
}

const fn kind_of(error: Error) -> ErrorKind {
    match error {
        Error::ConnectionLost(_) => ErrorKind::ConnectionReset,
        Error::Invalid(Invalid::NotConnected | Invalid::StaleHandle) => ErrorKind::NotConnected,
        _ => ErrorKind::ConnectionAborted,
    }
}
