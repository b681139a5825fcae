//! The system's devices, and the names of their ports.

use std::path::PathBuf;

use rclink::{SetupError, SetupErrorKind};

use super::quirks::MICROSOFT;
use super::sysfs::numa_distance;
use super::{DOWN, Port, Quirks, query_active};
use crate::PortStatus;
use crate::error::{Errno, invalid};
use crate::sys::*;

const LISTING: &str = "looking for RDMA devices";

const NO_DEVICE: SetupError = SetupError::new(
    SetupErrorKind::Unavailable,
    LISTING,
    "there is none; install the NIC's driver and ibverbs-providers, or add a Soft-RoCE device \
    with `rdma link add rxe0 type rxe netdev INTERFACE`",
);

const UNKNOWN_NAME: SetupError = SetupError::new(
    SetupErrorKind::Unavailable,
    "finding the RDMA device",
    "no device has this name; `rclink info` lists them",
);

/// Opens the port that `name` gives. With no name, it takes the first active port of the device on
/// which that is the fastest.
pub fn find(library: &Functions, name: Option<&str>) -> Result<Port, SetupError> {
    let wanted = name.map(parse_name).transpose()?;
    let (mut fastest, mut first_error) = (None::<Port>, None);
    let speed = |port: &Port| port.info().performance.bandwidth_mb_s;
    let list = list(library)?;
    for entry in list.entries().filter(|entry| wanted.is_none_or(|(name, _)| name == entry.name)) {
        match Device::open(entry)
            .and_then(|device| device.into_port(wanted.and_then(|(_, port)| port)))
        {
            Ok(port) => fastest = fastest.filter(|best| speed(best) >= speed(&port)).or(Some(port)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    fastest.ok_or(first_error.unwrap_or(UNKNOWN_NAME))
}

/// Each port by its name, or each device that does not open by its own, and whether it can be used.
pub fn survey(library: &Functions) -> Result<Vec<PortStatus>, SetupError> {
    let mut ports = Vec::new();
    for entry in list(library)?.entries() {
        let name = entry.name.clone();
        match Device::open(entry) {
            Ok(device) => ports.extend((1..=device.limits.phys_port_cnt).map(|port| {
                (device.port_name(port), query_active(&device.context, port).map(drop))
            })),
            Err(error) => ports.push((name, Err(error))),
        }
    }
    Ok(ports)
}

/// The names of all active ports. One device that cannot be opened does not hide the others.
pub fn active_names(library: &Functions) -> Result<Vec<String>, SetupError> {
    let ports = survey(library)?;
    let obstacle = ports.iter().find_map(|(_, status)| status.err().filter(|&error| error != DOWN));
    let names =
        Vec::from_iter(ports.into_iter().filter_map(|(name, status)| status.ok().map(|()| name)));
    if names.is_empty() { Err(obstacle.unwrap_or(DOWN)) } else { Ok(names) }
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

/// The library's list of devices, if it is not empty.
fn list(library: &Functions) -> Result<DeviceList, SetupError> {
    match DeviceList::get(library) {
        Ok(list) if list.entries().next().is_some() => Ok(list),
        // The number only says that the kernel has loaded no RDMA driver.
        Ok(_) | Err(Errno(libc::ENOSYS)) => Err(NO_DEVICE),
        Err(errno) => Err(opening_error(LISTING, errno)),
    }
}

fn opening_error(step: &'static str, errno: Errno) -> SetupError {
    const DENIED: &str = "give this user, or this container, access to /dev/infiniband";
    match errno.0 {
        libc::EACCES | libc::EPERM | libc::ENOENT => {
            errno.explain(SetupErrorKind::Unavailable, step, DENIED)
        }
        _ => errno.during(step),
    }
}

/// An open device of a kind that rclink can use.
struct Device {
    context: Context,
    name: String,
    sysfs: PathBuf,
    limits: ibv_device_attr,
}

impl Device {
    fn open(entry: ListedDevice<'_>) -> Result<Self, SetupError> {
        const STEP: &str = "opening the RDMA device";
        if entry.transport != IBV_TRANSPORT_IB {
            let remedy = "it is neither InfiniBand nor RoCE; iWARP and EFA are not supported";
            return Err(SetupError::new(SetupErrorKind::Unsupported, STEP, remedy));
        }
        let context = entry.open().map_err(|errno| opening_error(STEP, errno))?;
        let limits =
            context.query_device().map_err(|errno| errno.during("querying the RDMA device"))?;
        if limits.vendor_id == MICROSOFT {
            let remedy = "MANA is not supported, because it ignores the request to send inline";
            return Err(SetupError::new(SetupErrorKind::Unsupported, STEP, remedy));
        }
        Ok(Self { context, name: entry.name, sysfs: entry.sysfs, limits })
    }

    fn first_active_port(&self) -> Result<u8, SetupError> {
        let mut obstacle = None;
        for port in 1..=self.limits.phys_port_cnt {
            match query_active(&self.context, port) {
                Ok(_) => return Ok(port),
                Err(error) => obstacle = obstacle.or(Some(error)),
            }
        }
        Err(obstacle.unwrap_or(DOWN))
    }

    fn port_name(&self, number: u8) -> String {
        format!("{}:{number}", self.name)
    }

    fn into_port(self, number: Option<u8>) -> Result<Port, SetupError> {
        let number = number.map_or_else(|| self.first_active_port(), Ok)?;
        if number > self.limits.phys_port_cnt {
            let error = invalid("the RDMA port", "the device has no port with this number");
            return Err(error
                .with_value(number.into(), "")
                .with_limit(self.limits.phys_port_cnt.into()));
        }
        let attributes = query_active(&self.context, number)?;
        let remedy = "the device's provider lacks it";
        let no_send = SetupError::new(SetupErrorKind::Unsupported, "ibv_post_send", remedy);
        let post_send = self.context.provider().post_send.ok_or(no_send)?;
        let name = self.port_name(number);
        let Self { context, limits, sysfs, .. } = self;
        let quirks = Quirks::of(limits.vendor_id);
        let shares_receives = limits.max_srq > 0 && !quirks.loses_shared_receives;
        let (numa_distance, uses_windows) = (numa_distance(&sysfs), true);
        Ok(Port {
            post_send,
            context,
            name,
            number,
            sysfs,
            numa_distance,
            uses_windows,
            limits,
            attributes,
            quirks,
            shares_receives,
        })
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
