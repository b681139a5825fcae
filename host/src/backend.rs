//! The backends that a host can choose from at run time.

use std::fmt;
use std::str::FromStr;

use rclink::SetupError;

/// A kind of [`Device`](crate::Device).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// A fabric inside this process.
    Loopback,
    /// The processes of one user on this host, through shared memory.
    Shm,
    /// InfiniBand and RoCE NICs, through libibverbs.
    Verbs,
    /// RoCE v2 in software, on a UDP socket. A device is named by a local IPv4 address.
    Roce,
}

/// The name of a RoCE device on any free address in 127.0.0.0/8.
pub(crate) const LOCAL_ROCE: &str = "local";

impl Backend {
    /// Every backend.
    pub const ALL: &[Self] = &[Self::Loopback, Self::Shm, Self::Verbs, Self::Roce];

    /// The name that it prints as and parses from.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Loopback => "loopback",
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Roce => "roce",
        }
    }

    /// The names of its devices on this host.
    ///
    /// # Errors
    /// Says why the backend is unavailable.
    pub fn devices(self) -> Result<Vec<String>, SetupError> {
        match self {
            Self::Loopback => Ok(vec![self.name().to_owned()]),
            Self::Shm => rclink_shm::Shm::new().map(|_| vec![self.name().to_owned()]),
            Self::Verbs => rclink_verbs::device_names(),
            Self::Roce => {
                let addresses = rclink_roce::Udp::addresses()?.into_iter();
                let outward = addresses.filter(|ip| !ip.is_loopback()).map(|ip| ip.to_string());
                Ok([LOCAL_ROCE.to_owned()].into_iter().chain(outward).collect())
            }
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
