//! The system's devices, and the names of their ports.

use core::ptr::NonNull;
use core::slice;

use rclink::{SetupError, SetupErrorKind};

use super::{DOWN, Port, Provider, query_active};
use crate::error::{Errno, invalid};
use crate::owned::Owned;
use crate::sys::*;

const NO_DEVICE: &str = "there is none; install the NIC's driver and ibverbs-providers, or add a \
    Soft-RoCE device with `rdma link add rxe0 type rxe netdev INTERFACE`";

const UNKNOWN_NAME: SetupError = SetupError::new(
    SetupErrorKind::Unavailable,
    "finding the RDMA device",
    "no device has this name; `rclink info` lists them",
);

/// Opens the first active port that `name` covers.
pub fn find(library: &Functions, name: Option<&str>) -> Result<Port, SetupError> {
    let wanted = name.map(parse_name).transpose()?;
    let mut first_error = None;
    let list = DeviceList::get(library)?;
    for entry in list.entries().filter(|entry| wanted.is_none_or(|(name, _)| name == entry.name)) {
        match entry.open().and_then(|device| device.into_port(wanted.and_then(|(_, port)| port))) {
            Ok(port) => return Ok(port),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(UNKNOWN_NAME))
}

/// The names of all active ports. One device that cannot be opened does not hide the others.
pub fn active_names(library: &Functions) -> Result<Vec<String>, SetupError> {
    let mut names = Vec::new();
    let mut first_error = None;
    for entry in DeviceList::get(library)?.entries() {
        match entry.open() {
            Ok(device) => names.extend(device.active_ports().map(|port| device.port_name(port))),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if names.is_empty() { Err(first_error.unwrap_or(DOWN)) } else { Ok(names) }
}

/// Splits `device` or `device:port`.
fn parse_name(name: &str) -> Result<(&str, Option<u8>), SetupError> {
    let parsed = match name.rsplit_once(':') {
        None => Some((name, None)),
        Some((device, port)) => {
            port.parse().ok().filter(|&port| port > 0).map(|port| (device, Some(port)))
        }
    };
    let remedy = "write DEVICE or DEVICE:PORT with a port from 1, such as mlx5_0:1";
    parsed.filter(|(device, _)| !device.is_empty()).ok_or(invalid("the RDMA device's name", remedy))
}

/// The library's list of devices, which is not empty.
struct DeviceList<'a> {
    library: &'a Functions,
    devices: NonNull<*mut ibv_device>,
    len: usize,
}

impl<'a> DeviceList<'a> {
    fn get(library: &'a Functions) -> Result<Self, SetupError> {
        let none = |errno: Errno| {
            errno.explain(SetupErrorKind::Unavailable, "looking for RDMA devices", NO_DEVICE)
        };
        let mut len = 0;
        // SAFETY: the call only writes the length.
        let devices = NonNull::new(unsafe { (library.ibv_get_device_list)(&mut len) })
            .ok_or_else(|| none(Errno::last()))?;
        let list = Self { library, devices, len: usize::try_from(len).unwrap_or(0) };
        if list.len == 0 { Err(none(Errno(0))) } else { Ok(list) }
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        // SAFETY: the library returned this many pointers.
        let devices = unsafe { slice::from_raw_parts(self.devices.as_ptr(), self.len) };
        devices.iter().map(|&device| {
            // SAFETY: a device is valid until its list is freed.
            let name = unsafe { (*device).name }.map(|char| char.to_ne_bytes()[0]);
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            Entry { library: self.library, device, name: String::from_utf8_lossy(name).into() }
        })
    }
}

impl Drop for DeviceList<'_> {
    fn drop(&mut self) {
        // SAFETY: no entry outlives the list, and a device that was opened stays valid.
        unsafe { (self.library.ibv_free_device_list)(self.devices.as_ptr()) };
    }
}

/// A device of a list that is still live.
struct Entry<'a> {
    library: &'a Functions,
    device: *mut ibv_device,
    name: String,
}

impl Entry<'_> {
    fn open(self) -> Result<Device, SetupError> {
        const STEP: &str = "opening the RDMA device";
        const DENIED: &str = "give this user, or this container, access to /dev/infiniband";
        let Self { library, device, name } = self;
        // SAFETY: the list is live.
        if unsafe { (*device).transport_type } != IBV_TRANSPORT_IB {
            let remedy = "it is neither InfiniBand nor RoCE; iWARP and EFA are not supported";
            return Err(SetupError::new(SetupErrorKind::Unsupported, STEP, remedy));
        }
        // SAFETY: the list is live, and a context depends on nothing.
        let context =
            unsafe { Owned::new(|| (library.ibv_open_device)(device), library.ibv_close_device) }
                .map_err(|errno| match errno.0 {
                libc::EACCES | libc::EPERM | libc::ENOENT => {
                    errno.explain(SetupErrorKind::Unavailable, STEP, DENIED)
                }
                _ => errno.during(STEP),
            })?;
        let mut limits = ibv_device_attr::default();
        // SAFETY: the context is open.
        Errno::check(unsafe { (library.ibv_query_device)(context.as_ptr(), &mut limits) })
            .map_err(|errno| errno.during("querying the RDMA device"))?;
        Ok(Device { library: *library, context, name, limits })
    }
}

/// An open device.
struct Device {
    library: Functions,
    context: Owned<ibv_context>,
    name: String,
    limits: ibv_device_attr,
}

impl Device {
    fn active_ports(&self) -> impl Iterator<Item = u8> {
        (1..=self.limits.phys_port_cnt)
            .filter(|&port| query_active(&self.library, &self.context, port).is_ok())
    }

    fn port_name(&self, number: u8) -> String {
        format!("{}:{number}", self.name)
    }

    fn into_port(self, number: Option<u8>) -> Result<Port, SetupError> {
        let number = number.or_else(|| self.active_ports().next()).ok_or(DOWN)?;
        if number > self.limits.phys_port_cnt {
            let error = invalid("the RDMA port", "the device has no port with this number");
            return Err(error
                .with_value(number.into(), "")
                .with_limit(self.limits.phys_port_cnt.into()));
        }
        let attributes = query_active(&self.library, &self.context, number)?;
        let (name, provider) = (self.port_name(number), Provider::of(&self.context)?);
        let Self { library, context, limits, .. } = self;
        Ok(Port { library, provider, context, name, number, limits, attributes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_device_with_an_optional_port() {
        assert_eq!(parse_name("mlx5_0"), Ok(("mlx5_0", None)));
        assert_eq!(parse_name("mlx5_0:2"), Ok(("mlx5_0", Some(2))));
        for bad in ["", ":1", "rxe0:", "rxe0:0", "rxe0:256", "rxe0:-1", "rxe0:one"] {
            assert_eq!(parse_name(bad).unwrap_err().kind(), SetupErrorKind::Invalid, "{bad}");
        }
    }
}
