//! Opening an iface in one call.

use rclink::device::DeviceOps;
use rclink::{
    Config, Endpoint, EndpointOps, IfaceOps, MAX_DEVICES, Peer, RcIface, SetupError, SetupErrorKind,
};

use crate::device::check_only_name;
use crate::{Allocator, Backend, Device, SystemClock, loopback};

const FAILED_AT_ONCE: SetupError =
    SetupError::new(SetupErrorKind::Device, "connecting", "the new endpoint has failed");
const NO_DEVICE: SetupError = SetupError::new(
    SetupErrorKind::Unavailable,
    "choosing devices",
    "this host has neither shared memory nor verbs; `rclink info` says why",
);

/// An iface on any backend.
pub type Iface = RcIface<Device>;

/// Opens an iface on the device of `backend` with this name, or on its first.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn open(backend: Backend, device: Option<&str>, config: &Config) -> Result<Iface, SetupError> {
    Allocator::DEFAULT.open(backend, device, config)
}

/// Opens two ifaces, as [`open`] does. On loopback they share a fabric. On roce an address serves
/// one device, so if both have the same name, the second gets a free one in 127.0.0.0/8.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn open_pair(
    backend: Backend,
    devices: [Option<&str>; 2],
    config: &Config,
) -> Result<[Iface; 2], SetupError> {
    Allocator::DEFAULT.open_pair(backend, devices, config)
}

/// Opens an iface on `device`, with allocated storage and the system's clock.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn open_device<D: DeviceOps>(device: D, config: &Config) -> Result<RcIface<D>, SetupError> {
    Allocator::DEFAULT.open_device(device, config)
}

/// Creates an endpoint on each of two ifaces of this process, and connects them.
///
/// # Errors
/// Names the step that failed. Neither endpoint is left behind.
pub fn connect(
    a: &mut impl EndpointOps,
    b: &mut impl EndpointOps,
) -> Result<(Endpoint, Endpoint), SetupError> {
    let on_a = a.create_endpoint()?;
    let connected = b.create_endpoint().and_then(|on_b| {
        let joined = join(a, on_a, b, on_b).and_then(|()| join(b, on_b, a, on_a));
        joined.map(|()| (on_a, on_b)).inspect_err(|_| _ = b.destroy_endpoint(on_b))
    });
    connected.inspect_err(|_| _ = a.destroy_endpoint(on_a))
}

fn join(
    iface: &mut impl EndpointOps,
    endpoint: Endpoint,
    peer: &impl EndpointOps,
    peer_endpoint: Endpoint,
) -> Result<(), SetupError> {
    iface.connect(endpoint, &peer.address(peer_endpoint).map_err(|_| FAILED_AT_ONCE)?)
}

/// A worker on any backends.
pub type Worker = rclink::Worker<Iface>;

/// Opens a worker on the device of `backend` with this name, or on its first.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn open_worker(
    backend: Backend,
    device: Option<&str>,
    config: &Config,
) -> Result<Worker, SetupError> {
    Allocator::DEFAULT.open_worker(backend, device, config)
}

/// The devices that [`open_auto_worker`] uses, nearest first: shared memory, and then the active
/// verbs ports, up to [`MAX_DEVICES`] in all. A backend that this host lacks is left out.
///
/// # Errors
/// If that leaves none, or a backend fails for another reason, such as a limit of the process.
pub fn auto_devices() -> Result<Vec<(Backend, String)>, SetupError> {
    let mut devices = Vec::new();
    for backend in [Backend::Shm, Backend::Verbs] {
        match backend.devices() {
            Ok(names) => devices.extend(names.into_iter().map(|name| (backend, name))),
            Err(error) if error.kind() == SetupErrorKind::Unavailable => {}
            Err(error) => return Err(error),
        }
    }
    devices.truncate(MAX_DEVICES);
    if devices.is_empty() { Err(NO_DEVICE) } else { Ok(devices) }
}

/// Opens a worker on all the [`auto_devices`]. It reaches local peers through shared memory and
/// others through verbs, with one tag space.
///
/// # Errors
/// Names the setting or the step that failed. A device that exists but does not open is an error,
/// since without it some peers would be out of reach for no visible reason.
pub fn open_auto_worker(config: &Config) -> Result<Worker, SetupError> {
    Allocator::DEFAULT.open_auto_worker(config)
}

/// Makes a worker, with allocated storage, on one to four ifaces that were opened with `config`.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn worker_on<I: IfaceOps, const N: usize>(
    ifaces: [I; N],
    config: &Config,
) -> Result<rclink::Worker<I>, SetupError> {
    Allocator::DEFAULT.worker_on(ifaces, config)
}

/// Creates a peer on each of two workers of this process, and connects them.
///
/// # Errors
/// Names the step that failed. Neither peer is left behind.
pub fn connect_workers(
    a: &mut rclink::Worker<impl IfaceOps>,
    b: &mut rclink::Worker<impl IfaceOps>,
) -> Result<(Peer, Peer), SetupError> {
    let on_a = a.create_peer()?;
    let connected = b.create_peer().and_then(|on_b| {
        let addresses = a.address(on_a).and_then(|of_a| Ok((of_a, b.address(on_b)?)));
        let joined = addresses
            .map_err(|_| FAILED_AT_ONCE)
            .and_then(|(of_a, of_b)| a.connect(on_a, &of_b).and_then(|()| b.connect(on_b, &of_a)));
        joined.map(|()| (on_a, on_b)).inspect_err(|_| _ = b.abort(on_b))
    });
    connected.inspect_err(|_| _ = a.abort(on_a))
}

/// # Opening
///
/// Each fails as the function of its name does. Storage never comes from
/// [`AllocMethod::Device`](crate::AllocMethod::Device), so another method must be in the list.
impl Allocator<'_> {
    /// [`open`], with storage from these methods.
    pub fn open(
        &self,
        backend: Backend,
        device: Option<&str>,
        config: &Config,
    ) -> Result<Iface, SetupError> {
        self.open_device(Device::new(backend, device, config)?, config)
    }

    /// [`open_pair`], with storage from these methods.
    pub fn open_pair(
        &self,
        backend: Backend,
        [a, b]: [Option<&str>; 2],
        config: &Config,
    ) -> Result<[Iface; 2], SetupError> {
        if backend != Backend::Loopback {
            let b = b.filter(|_| backend != Backend::Roce || a != b);
            return Ok([self.open(backend, a, config)?, self.open(backend, b, config)?]);
        }
        let fabric = loopback::fabric()?;
        let join = |name| {
            check_only_name(backend, name)?;
            self.open_device(loopback::port(&fabric, config)?.into(), config)
        };
        Ok([join(a)?, join(b)?])
    }

    /// [`open_device`], with storage from these methods.
    pub fn open_device<D: DeviceOps>(
        &self,
        device: D,
        config: &Config,
    ) -> Result<RcIface<D>, SetupError> {
        config.validate()?;
        RcIface::open(device, config, self.allocate(config.storage_bytes())?, &SystemClock)
    }

    /// [`open_worker`], with storage from these methods.
    pub fn open_worker(
        &self,
        backend: Backend,
        device: Option<&str>,
        config: &Config,
    ) -> Result<Worker, SetupError> {
        self.worker_on([self.open(backend, device, config)?], config)
    }

    /// [`open_auto_worker`], with storage from these methods.
    pub fn open_auto_worker(&self, config: &Config) -> Result<Worker, SetupError> {
        let open = |(backend, name): (_, String)| self.open(backend, Some(&name), config);
        let mut ifaces = auto_devices()?.into_iter().map(open);
        match [(); MAX_DEVICES].map(|()| ifaces.next()) {
            [Some(a), Some(b), Some(c), Some(d)] => self.worker_on([a?, b?, c?, d?], config),
            [Some(a), Some(b), Some(c), _] => self.worker_on([a?, b?, c?], config),
            [Some(a), Some(b), ..] => self.worker_on([a?, b?], config),
            [a, ..] => self.worker_on([a.ok_or(NO_DEVICE)??], config),
        }
    }

    /// [`worker_on`], with storage from these methods.
    pub fn worker_on<I: IfaceOps, const N: usize>(
        &self,
        ifaces: [I; N],
        config: &Config,
    ) -> Result<rclink::Worker<I>, SetupError> {
        config.validate()?;
        rclink::Worker::new(ifaces, config, self.allocate(config.worker_storage_bytes::<I>(N))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AllocMethod;

    #[test]
    fn storage_comes_only_from_the_allocators_methods() {
        let config = &Config::small();
        for (methods, works) in [([AllocMethod::Heap], true), ([AllocMethod::Device], false)] {
            let allocator = Allocator::new(&methods);
            let iface = open(Backend::Loopback, None, config).unwrap();
            let failures = [
                allocator.open(Backend::Loopback, None, config).err(),
                allocator.open_pair(Backend::Loopback, [None; 2], config).err(),
                allocator.open_worker(Backend::Loopback, None, config).err(),
                allocator.worker_on([iface], config).err(),
            ];
            let expected = (!works).then_some(crate::allocator::ALLOCATING);
            assert_eq!(failures.map(|error| error.map(|error| error.step())), [expected; 4]);
        }
    }
}
