//! Opening a worker or an iface in one call.

use rclink::device::{DeviceFeatures, DeviceOps};
use rclink::transport::{IfaceOps, RcIface};
use rclink::{Config, MAX_DEVICES, SetupError, SetupErrorKind};

use crate::allocator::fit_address_space;
use crate::auto::Choice;
use crate::{Allocator, Device, DeviceName, SystemClock};

const WRONG_COUNT: SetupError = SetupError::new(
    SetupErrorKind::Invalid,
    "choosing devices",
    "a worker takes one to six devices",
);

/// A worker on any backends.
pub type Worker = rclink::Worker<Iface>;

/// An iface on any backend.
pub type Iface = RcIface<Device>;

/// Opens a worker on one to six devices. Each peer uses the fastest that reaches it, or several if
/// those are NIC ports, and all share one tag space.
///
/// ```no_run
/// use rclink::Config;
/// use rclink_host::{Backend, auto_devices, open_worker};
///
/// let local = open_worker([Backend::Shm], &Config::new())?;
/// let one_port = open_worker([Backend::Verbs.device("mlx5_0:1")], &Config::new())?;
/// let near_and_far = open_worker(auto_devices()?, &Config::new())?;
/// # Ok::<(), rclink::SetupError>(())
/// ```
///
/// # Errors
/// Names the setting or the step that failed. Every device that the program has named must open.
/// One from [`auto_devices`](crate::auto_devices) is left out if it cannot be used.
#[doc(alias = "ucp_init")]
pub fn open_worker(
    devices: impl IntoIterator<Item: Into<DeviceName>>,
    config: &Config,
) -> Result<Worker, SetupError> {
    Allocator::DEFAULT.open_worker(devices, config)
}

/// Opens an iface: the transport, with no worker on top.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn open_iface(device: impl Into<DeviceName>, config: &Config) -> Result<Iface, SetupError> {
    Allocator::DEFAULT.open_iface(device, config)
}

/// Makes a worker on one to six ifaces of any type, which were opened with `config`.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn worker_on<I: IfaceOps, const N: usize>(
    ifaces: [I; N],
    config: &Config,
) -> Result<rclink::Worker<I>, SetupError> {
    Allocator::DEFAULT.worker_on(ifaces, config)
}

/// Opens an iface on a device of any type, with the system's clock.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn iface_on<D: DeviceOps>(device: D, config: &Config) -> Result<RcIface<D>, SetupError> {
    Allocator::DEFAULT.iface_on(device, config)
}

/// # Opening
///
/// Each fails as the function of its name does. Storage never comes from
/// [`AllocMethod::Device`](crate::AllocMethod::Device), so another method must be in the list. A
/// worker that has a `memory_budget` is always in a mapping of its own.
impl Allocator<'_> {
    /// [`open_worker`], with storage from these methods.
    pub fn open_worker(
        &self,
        devices: impl IntoIterator<Item: Into<DeviceName>>,
        config: &Config,
    ) -> Result<Worker, SetupError> {
        let devices = Vec::from_iter(devices.into_iter().take(MAX_DEVICES + 1).map(Into::into));
        if !(1..=MAX_DEVICES).contains(&devices.len()) {
            return Err(WRONG_COUNT);
        }
        self.worker_on_list(Choice::default().open(self, devices, config)?, config)
    }

    pub(crate) fn worker_on_list(
        &self,
        ifaces: Vec<Iface>,
        config: &Config,
    ) -> Result<Worker, SetupError> {
        let mut ifaces = ifaces.into_iter();
        match [(); MAX_DEVICES].map(|()| ifaces.next()) {
            [Some(a), None, ..] => self.worker_on([a], config),
            [Some(a), Some(b), None, ..] => self.worker_on([a, b], config),
            [Some(a), Some(b), Some(c), None, ..] => self.worker_on([a, b, c], config),
            [Some(a), Some(b), Some(c), Some(d), None, _] => self.worker_on([a, b, c, d], config),
            [Some(a), Some(b), Some(c), Some(d), Some(e), None] => {
                self.worker_on([a, b, c, d, e], config)
            }
            [Some(a), Some(b), Some(c), Some(d), Some(e), Some(f)] => {
                self.worker_on([a, b, c, d, e, f], config)
            }
            _ => Err(WRONG_COUNT),
        }
    }

    /// [`open_iface`], with storage from these methods.
    pub fn open_iface(
        &self,
        device: impl Into<DeviceName>,
        config: &Config,
    ) -> Result<Iface, SetupError> {
        self.iface_on(Device::new(device, config)?, config)
    }

    /// [`worker_on`], with storage from these methods.
    pub fn worker_on<I: IfaceOps, const N: usize>(
        &self,
        ifaces: [I; N],
        config: &Config,
    ) -> Result<rclink::Worker<I>, SetupError> {
        config.validate()?;
        let config = &fit_address_space(config, |config| config.worker_storage_bytes::<I>(N));
        rclink::Worker::new(
            ifaces,
            config,
            self.for_worker(config, config.worker_storage_bytes::<I>(N))?,
        )
    }

    /// [`iface_on`], with storage from these methods.
    pub fn iface_on<D: DeviceOps>(
        &self,
        device: D,
        config: &Config,
    ) -> Result<RcIface<D>, SetupError> {
        config.validate()?;
        // Most of the storage is send and receive buffers. A device that receives in place leaves
        // nearly all of them untouched, so in small pages they cost no memory.
        let len = config.iface_storage_bytes();
        let is_sparse = device.info().features.contains(DeviceFeatures::RECEIVES_IN_PLACE);
        let storage = if is_sparse { self.allocate_sparse(len) } else { self.allocate(len) }?;
        RcIface::open(device, config, storage, &SystemClock)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AllocMethod, Backend};

    #[test]
    fn storage_comes_only_from_the_allocators_methods() {
        let config = &Config::small();
        for (methods, works) in [([AllocMethod::Heap], true), ([AllocMethod::Device], false)] {
            let allocator = Allocator::new(&methods);
            let iface = open_iface(Backend::Loopback, config).unwrap();
            let failures = [
                allocator.open_iface(Backend::Loopback, config).err(),
                allocator.open_worker([Backend::Loopback], config).err(),
                allocator.worker_on([iface], config).err(),
            ];
            let expected = (!works).then_some(crate::allocator::ALLOCATING);
            assert_eq!(failures.map(|error| error.map(|error| error.step())), [expected; 3]);
        }
    }

    #[test]
    fn a_worker_takes_one_to_six_devices() {
        let ifaces = [0, 1, 2, 3, 4, 5, 6, 7].map(|count| {
            let opened = open_worker(vec![Backend::Loopback; count], &Config::small());
            opened.map(|worker| worker.ifaces().len()).map_err(|error| error.kind())
        });
        let refused = Err(SetupErrorKind::Invalid);
        assert_eq!(ifaces, [refused, Ok(1), Ok(2), Ok(3), Ok(4), Ok(5), Ok(6), refused]);
    }
}
