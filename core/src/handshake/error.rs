//! Why a handshake gave no connection.

use core::fmt;

use super::MAX_DATA;
use crate::SetupError;

/// Why a [`Handshake`](super::Handshake) failed. Where the other side gave a reason in words,
/// [`reason`](super::Handshake::reason) has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ConnectError {
    /// The server's program said no.
    #[doc(alias = "UCS_ERR_REJECTED")]
    Rejected,
    /// The server had too many unfinished handshakes, and dropped this one. Another may succeed.
    Busy,
    /// The two sides have no devices that reach each other.
    Unreachable,
    /// One side is a worker, and the other an iface.
    WrongKind,
    /// The other side has this version of the handshake, or of an address, and this side another.
    UnknownVersion(u8),
    /// The other side could not read this side's bytes.
    NotUnderstood,
    /// The other side's bytes are not a handshake, or hold no valid address.
    Malformed,
    /// The deadline of either side passed.
    TimedOut,
    /// The stream ended.
    HungUp,
    /// Either side's program gave up, or this side's end failed before it was handed over.
    Disconnected,
    /// This side could not create or connect its end.
    Setup(SetupError),
    /// The other side could not.
    RemoteSetup,
    /// The private data is longer than [`MAX_DATA`].
    TooLong,
    /// The call does not suit the stage that the handshake is in.
    OutOfTurn,
}

impl ConnectError {
    /// The errors that a refusal can name. The code of each is its position, from 1.
    const TOLD: [Self; 6] = [
        Self::Rejected,
        Self::Busy,
        Self::Unreachable,
        Self::WrongKind,
        Self::NotUnderstood,
        Self::TimedOut,
    ];

    /// What the other side is told.
    pub(super) fn code(self) -> u8 {
        let told = match self {
            Self::UnknownVersion(_) | Self::Malformed => Self::NotUnderstood,
            other => other,
        };
        Self::TOLD.iter().zip(1..).find(|(error, _)| **error == told).map_or(0, |(_, code)| code)
    }

    pub(super) fn from_code(code: u8) -> Self {
        let told = Self::TOLD.get(usize::from(code).wrapping_sub(1));
        told.copied().unwrap_or(Self::RemoteSetup)
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rejected => "the server rejected the request",
            Self::Busy => "the server has too many unfinished handshakes",
            Self::Unreachable => "the two sides have no devices that reach each other",
            Self::WrongKind => "one side is a worker and the other an iface",
            Self::UnknownVersion(version) => {
                return write!(f, "the peer uses format version {version}; upgrade the older side");
            }
            Self::NotUnderstood => {
                "the peer cannot read this side's address; upgrade the older side"
            }
            Self::Malformed => "the peer does not speak rclink's handshake",
            Self::TimedOut => "the handshake timed out",
            Self::HungUp => "the peer hung up",
            Self::Disconnected => "the connection was given up",
            Self::Setup(error) => return error.fmt(f),
            Self::RemoteSetup => "the peer could not set up its end",
            Self::TooLong => return write!(f, "the private data is over {MAX_DATA} bytes"),
            Self::OutOfTurn => "the handshake is not at the stage for this call",
        })
    }
}

impl core::error::Error for ConnectError {}
