//! Naming a device, and listing those of a backend.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use rclink::SetupError;

use crate::{Backend, UnknownBackend};

/// The name of a RoCE device on any free address in 127.0.0.0/8.
pub(crate) const LOCAL_ROCE: &str = "local";

/// Which device to open: one of a backend by its name or, made from a [`Backend`] alone, its first.
///
/// It parses from and prints as `BACKEND` or `BACKEND:NAME`.
///
/// ```
/// use rclink_host::{Backend, DeviceName};
///
/// assert_eq!("shm".parse(), Ok(DeviceName::from(Backend::Shm)));
/// assert_eq!("verbs:mlx5_0:1".parse(), Ok(Backend::Verbs.device("mlx5_0:1")));
/// assert_eq!(Backend::Roce.device("127.0.0.2").to_string(), "roce:127.0.0.2");
/// ```
#[derive(Clone, Debug, Eq)]
pub struct DeviceName {
    backend: Backend,
    name: Option<String>,
    /// It was found and not named, so a worker can do without it.
    pub(crate) is_optional: bool,
}

impl PartialEq for DeviceName {
    fn eq(&self, other: &Self) -> bool {
        (self.backend, &self.name) == (other.backend, &other.name)
    }
}

impl Hash for DeviceName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.backend, &self.name).hash(state);
    }
}

impl DeviceName {
    /// The device's backend.
    pub const fn backend(&self) -> Backend {
        self.backend
    }

    /// Its name within the backend, or `None` for the first.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl From<Backend> for DeviceName {
    fn from(backend: Backend) -> Self {
        Self { backend, name: None, is_optional: false }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.pad(&format!("{}:{name}", self.backend)),
            None => self.backend.fmt(f),
        }
    }
}

impl FromStr for DeviceName {
    type Err = UnknownBackend;

    fn from_str(text: &str) -> Result<Self, UnknownBackend> {
        Ok(match text.split_once(':') {
            Some((backend, name)) => backend.parse::<Backend>()?.device(name.trim()),
            None => text.parse::<Backend>()?.into(),
        })
    }
}

impl Backend {
    /// Its device with this name: a port such as `mlx5_0` or `mlx5_0:1` for verbs, and a local
    /// IPv4 address for RoCE. The others have one device, which is named after them.
    pub fn device(self, name: impl Into<String>) -> DeviceName {
        DeviceName { backend: self, name: Some(name.into()), is_optional: false }
    }

    /// Its devices on this host.
    ///
    /// # Errors
    /// Says why the backend is unavailable.
    pub fn devices(self) -> Result<Vec<DeviceName>, SetupError> {
        let names = match self {
            Self::Loopback | Self::Tcp => vec![self.name().to_owned()],
            Self::Shm => rclink_shm::Shm::new().map(|_| vec![self.name().to_owned()])?,
            Self::Verbs => rclink_verbs::device_names()?,
            Self::Roce => {
                let addresses = rclink_roce::Udp::addresses()?.into_iter();
                let outward = addresses.filter(|ip| !ip.is_loopback()).map(|ip| ip.to_string());
                [LOCAL_ROCE.to_owned()].into_iter().chain(outward).collect()
            }
        };
        Ok(names.into_iter().map(|name| self.device(name)).collect())
    }
}
