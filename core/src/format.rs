//! The first two bytes of everything that is packed for a peer.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Invalid;

/// What the packed bytes are, and the version of their layout.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Format {
    kind: u8,
    version: u8,
}

impl Format {
    pub const fn new(kind: u8, version: u8) -> Self {
        Self { kind, version }
    }

    /// Checks that `bytes` start with this format.
    pub fn check(self, bytes: &[u8]) -> Result<(), Invalid> {
        match *bytes {
            [kind, version, ..] if kind == self.kind && version == self.version => Ok(()),
            [kind, version, ..] if kind == self.kind => Err(Invalid::UnknownVersion(version)),
            _ => Err(Invalid::Malformed),
        }
    }
}
