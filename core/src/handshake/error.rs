//! Why a handshake gave no connection.

use super::MAX_DATA;
use crate::SetupError;

errors! {
    /// Why a [`Handshake`](super::Handshake) failed. Where the other side gave a reason in words,
    /// [`reason`](super::Handshake::reason) has it.
    pub enum ConnectError {
        #[doc(alias = "UCS_ERR_REJECTED")]
        Rejected => "the server rejected the request",
        /// The server dropped this handshake. Another may succeed.
        Busy => "the server has too many unfinished handshakes",
        Unreachable => "the two sides have no devices that reach each other",
        WrongKind => "one side is a worker and the other an iface",
        /// The two sides differ in their version of the handshake, or of an address.
        UnknownVersion(version: u8) =>
            "the peer uses format version {version}; upgrade the older side",
        NotUnderstood => "the peer cannot read this side's address; upgrade the older side",
        /// The other side's bytes are not a handshake, or hold no valid address.
        Malformed => "the peer does not speak rclink's handshake",
        /// The deadline of either side passed.
        TimedOut => "the handshake timed out",
        /// The stream ended.
        HungUp => "the peer hung up",
        /// Either side's program gave up, or this side's end failed before it was handed over.
        Disconnected => "the connection was given up",
        /// This side could not create or connect its end.
        Setup(error: SetupError) => "{error}",
        RemoteSetup => "the peer could not set up its end",
        TooLong => "the private data is over {MAX_DATA} bytes",
        OutOfTurn => "the handshake is not at the stage for this call",
    }
}

impl ConnectError {
    /// The errors that a refusal can name. The code of each is its position, from 1.
    const WIRE_CODES: [Self; 6] = [
        Self::Rejected,
        Self::Busy,
        Self::Unreachable,
        Self::WrongKind,
        Self::NotUnderstood,
        Self::TimedOut,
    ];

    /// The code that a refusal carries to the other side.
    pub(super) fn code(self) -> u8 {
        let sent = match self {
            Self::UnknownVersion(_) | Self::Malformed => Self::NotUnderstood,
            other => other,
        };
        Self::WIRE_CODES.iter().position(|&error| error == sent).map_or(0, |index| index as u8 + 1)
    }

    pub(super) fn from_code(code: u8) -> Self {
        let known = Self::WIRE_CODES.get(usize::from(code).wrapping_sub(1));
        known.copied().unwrap_or(Self::RemoteSetup)
    }
}

impl core::error::Error for ConnectError {}
