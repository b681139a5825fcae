//! Naming a device, and finding the ones that this host has.

use std::fmt;
use std::str::FromStr;

use rclink::{MAX_DEVICES, SetupError, SetupErrorKind};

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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceName {
    backend: Backend,
    name: Option<String>,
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
        Self { backend, name: None }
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
        DeviceName { backend: self, name: Some(name.into()) }
    }

    /// Its devices on this host.
    ///
    /// # Errors
    /// Says why the backend is unavailable.
    pub fn devices(self) -> Result<Vec<DeviceName>, SetupError> {
        let names = match self {
            Self::Loopback => vec![self.name().to_owned()],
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

/// The devices that most programs want, nearest first: shared memory, and then the active verbs
/// ports, up to [`MAX_DEVICES`] in all. A backend that this host lacks is left out.
///
/// # Errors
/// If that leaves none, or a backend fails for another reason, such as a limit of the process.
pub fn auto_devices() -> Result<Vec<DeviceName>, SetupError> {
    let mut devices = Vec::new();
    for backend in [Backend::Shm, Backend::Verbs] {
        match backend.devices() {
            Ok(found) => devices.extend(found),
            Err(error) if error.kind() == SetupErrorKind::Unavailable => {}
            Err(error) => return Err(error),
        }
    }
    if devices.is_empty() {
        let remedy = "this host has neither shared memory nor verbs; `rclink info` says why";
        return Err(SetupError::new(SetupErrorKind::Unavailable, "choosing devices", remedy));
    }
    devices.truncate(MAX_DEVICES);
    Ok(devices)
}
