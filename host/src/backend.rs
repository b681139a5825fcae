//! The backends that a host can choose from at run time.

use std::fmt;
use std::str::FromStr;

/// A kind of [`Device`](crate::Device).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// A fabric of its own, inside this process. [`loopback`](crate::loopback) shares one.
    Loopback,
    /// The processes of one user on this host, through shared memory.
    Shm,
    /// InfiniBand and RoCE NICs, through libibverbs.
    Verbs,
    /// RoCE v2 in software, on a UDP socket. A device is named by a local IPv4 address.
    Roce,
    /// Any two hosts, over the TCP connection of their handshake.
    Tcp,
}

impl Backend {
    /// Every backend.
    pub const ALL: &[Self] = &[Self::Loopback, Self::Shm, Self::Verbs, Self::Roce, Self::Tcp];

    /// The name that it prints as and parses from.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Loopback => "loopback",
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Roce => "roce",
            Self::Tcp => "tcp",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = UnknownBackend;

    fn from_str(name: &str) -> Result<Self, UnknownBackend> {
        let found =
            Self::ALL.iter().find(|backend| name.trim().eq_ignore_ascii_case(backend.name()));
        found.copied().ok_or_else(|| UnknownBackend(name.to_owned()))
    }
}

/// A name that no backend has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownBackend(String);

impl fmt::Display for UnknownBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = Backend::ALL.iter().map(|backend| backend.name()).collect();
        write!(f, "there is no backend {:?}; use one of {}", self.0, names.join(", "))
    }
}

impl std::error::Error for UnknownBackend {}
