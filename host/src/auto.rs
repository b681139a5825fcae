//! Choosing devices for a program that names none, and doing without those that cannot be used.

use std::cmp::Reverse;

use rclink::device::{DeviceOps, Performance};
use rclink::{Config, SetupError, SetupErrorKind};
use rclink_verbs::{PortStatus, Verbs};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::{Allocator, Backend, DeviceName, Iface, Worker};

const CHOOSING: &str = "choosing devices";
/// As many as one peer can use.
const MAX_PORTS: usize = 4;

/// A worker on the devices that most programs want, and what became of each.
#[derive(Debug)]
#[non_exhaustive]
pub struct AutoWorker {
    /// The worker.
    pub worker: Worker,
    /// The devices of its [`ifaces`](rclink::Worker::ifaces), in their order.
    pub opened: Vec<DeviceName>,
    /// The devices that it does without, and why. A backend that has none is there by its own name.
    pub left_out: Vec<(DeviceName, SetupError)>,
}

/// The devices that most programs want, nearest first: shared memory, the four fastest
/// active verbs ports, and TCP. Of equally fast ports, it takes those nearest to this thread's CPU.
///
/// One that rclink cannot use is left out: here if that shows without opening it, and otherwise by
/// [`open_worker`](crate::open_worker). [`open_auto_worker`] says why.
///
/// # Errors
/// If that leaves none.
pub fn auto_devices() -> Result<Vec<DeviceName>, SetupError> {
    let mut choice = Choice::default();
    let devices = choice.sift(survey());
    if devices.is_empty() { Err(choice.why_none()) } else { Ok(devices) }
}

/// Opens the worker that `open_worker(auto_devices()?, config)` would, and says what it left out.
///
/// ```
/// let auto = rclink_host::open_auto_worker(&rclink::Config::new())?;
/// for (device, reason) in &auto.left_out {
///     eprintln!("not using {device}: {reason}");
/// }
/// let worker = auto.worker;
/// # Ok::<(), rclink::SetupError>(())
/// ```
///
/// # Errors
/// If no device opens, or one refuses a setting that `config` has changed.
pub fn open_auto_worker(config: &Config) -> Result<AutoWorker, SetupError> {
    Allocator::DEFAULT.open_auto_worker(config)
}

impl Allocator<'_> {
    /// [`open_auto_worker`], with storage from these methods.
    ///
    /// # Errors
    /// As for that function.
    pub fn open_auto_worker(&self, config: &Config) -> Result<AutoWorker, SetupError> {
        let mut choice = Choice::default();
        let devices = choice.sift(survey());
        let worker = self.worker_on_list(choice.open(self, devices, config)?, config)?;
        Ok(AutoWorker { worker, opened: choice.opened, left_out: choice.left_out })
    }
}

/// A device or a whole backend, and why it cannot be used.
type Finding = (DeviceName, Result<(), SetupError>);

fn survey() -> Vec<Finding> {
    let shm = (Backend::Shm.device(Backend::Shm.name()), Backend::Shm.devices().map(drop));
    let verbs = match rclink_verbs::ports() {
        Ok(ports) => {
            let measure = |name: &str| Ok(Verbs::new(Some(name))?.info().performance);
            let measured = |(name, status): PortStatus| {
                let performance = status.and_then(|()| measure(&name));
                (name, performance)
            };
            rank(ports.into_iter().map(measured).collect())
        }
        Err(error) => vec![(Backend::Verbs.into(), Err(error))],
    };
    let tcp = (Backend::Tcp.device(Backend::Tcp.name()), Ok(()));
    [vec![shm], verbs, vec![tcp]].concat()
}

/// Puts the ports in order of speed, and refuses all but the best few.
///
/// Two workers pair equal ports in this order. So it goes by their names, as rails are cabled, and not
/// by their distance from a CPU, which differs between processes.
fn rank(mut ports: Vec<(String, Result<Performance, SetupError>)>) -> Vec<Finding> {
    let remedy =
        "four other ports are faster or nearer; name the ports that the worker should have";
    let outranked = SetupError::new(SetupErrorKind::Exhausted, CHOOSING, remedy);
    let speed = |port: &Result<Performance, _>| Reverse(port.map_or(0, |it| it.bandwidth_mb_s));
    // The length comes first, so that `mlx5_10` follows `mlx5_9`.
    ports.sort_by_key(|(name, port)| (speed(port), name.len(), name.clone()));
    let mut usable =
        Vec::from_iter(ports.iter_mut().map(|(_, port)| port).filter(|port| port.is_ok()));
    usable.sort_by_key(|port| (speed(port), port.map_or(0, |it| it.numa_distance)));
    usable.into_iter().skip(MAX_PORTS).for_each(|port| *port = Err(outranked));
    ports.into_iter().map(|(name, port)| (Backend::Verbs.device(name), port.map(drop))).collect()
}

/// What has become of the devices so far.
#[derive(Default)]
pub(crate) struct Choice {
    opened: Vec<DeviceName>,
    left_out: Vec<(DeviceName, SetupError)>,
}

impl Choice {
    /// The devices that are worth opening.
    fn sift(&mut self, findings: Vec<Finding>) -> Vec<DeviceName> {
        let mut devices = Vec::new();
        for (mut device, status) in findings {
            if let Err(error) = status {
                self.left_out.push((device, error));
            } else {
                device.is_optional = true;
                devices.push(device);
            }
        }
        devices
    }

    /// Opens each of `devices`, but for the optional ones that cannot be used.
    pub fn open(
        &mut self,
        allocator: &Allocator<'_>,
        devices: Vec<DeviceName>,
        config: &Config,
    ) -> Result<Vec<Iface>, SetupError> {
        config.validate()?;
        let mut ifaces = Vec::new();
        for device in devices {
            let open = |config| allocator.open_iface(device.clone(), config);
            let defaults = &Config::new();
            let is_from_settings = |error: SetupError| {
                error.kind() != SetupErrorKind::Exhausted
                    && config != defaults
                    && open(defaults).is_ok()
            };
            match self.check_room(&device, config).and_then(|()| open(config)) {
                Ok(iface) => {
                    ifaces.push(iface);
                    self.opened.push(device);
                }
                Err(error) if !device.is_optional || is_from_settings(error) => return Err(error),
                Err(error) => {
                    log::warn!(target: "rclink", "leaving out {device}: {error}");
                    self.left_out.push((device, error));
                }
            }
        }
        if ifaces.is_empty() { Err(self.why_none()) } else { Ok(ifaces) }
    }

    /// Refuses a further port that the program did not name, if the ports would then take more than
    /// half of the memory that it may lock. Its own buffers are locked once for each port.
    fn check_room(&self, device: &DeviceName, config: &Config) -> Result<(), SetupError> {
        let is_port = |device: &&DeviceName| device.backend() == Backend::Verbs;
        let ports = self.opened.iter().filter(is_port).count() as u64;
        let wanted = (ports + 1).saturating_mul(config.iface_storage_bytes() as u64);
        let is_further = device.is_optional && is_port(&device) && ports > 0;
        match lock_limit().filter(|&limit| is_further && wanted > limit / 2) {
            None => Ok(()),
            Some(limit) => {
                let remedy = "one more port would take over half of the memory that may be locked; \
                    raise `ulimit -l`, or name the ports";
                let error = SetupError::new(SetupErrorKind::Exhausted, CHOOSING, remedy);
                Err(error.with_value(wanted, "bytes").with_limit(limit / 2))
            }
        }
    }

    /// The first failure that says more than that a backend is missing.
    fn why_none(&self) -> SetupError {
        let mut errors = self.left_out.iter().map(|&(_, error)| error);
        let is_missing =
            |kind| matches!(kind, SetupErrorKind::Unavailable | SetupErrorKind::Unsupported);
        let remedy = "no device can be used; `rclink info` says why";
        let missing = SetupError::new(SetupErrorKind::Unavailable, CHOOSING, remedy);
        errors.find(|error| !is_missing(error.kind())).unwrap_or(missing)
    }
}

/// The bytes that this process may lock, if there is a limit.
fn lock_limit() -> Option<u64> {
    let is_exempt =
        capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::open_worker;

    const REFUSED: SetupError = SetupError::new(SetupErrorKind::Unsupported, "a step", "iWARP");

    #[test]
    fn a_device_that_is_refused_or_does_not_open_is_left_out_with_its_reason() {
        let [refused, broken] =
            ["iwarp0", "no such device"].map(|name| Backend::Verbs.device(name));
        let shm = DeviceName::from(Backend::Shm);
        let findings =
            vec![(shm.clone(), Ok(())), (refused.clone(), Err(REFUSED)), (broken.clone(), Ok(()))];
        let mut choice = Choice::default();
        let devices = choice.sift(findings);
        assert_eq!(devices, [shm.clone(), broken.clone()]);
        assert_eq!(open_worker(devices.clone(), &Config::small()).unwrap().ifaces().len(), 1);

        choice.open(&Allocator::DEFAULT, devices, &Config::small()).unwrap();
        let absent = crate::open_iface(broken.clone(), &Config::small()).unwrap_err();
        assert_eq!(choice.left_out, [(refused, REFUSED), (broken.clone(), absent)]);
        // One that the program has named must open.
        assert_eq!(open_worker([shm, broken], &Config::small()).unwrap_err(), absent);
    }

    #[test]
    fn the_four_fastest_and_nearest_ports_are_taken_in_the_order_of_their_rails() {
        let port = |name: &str, bandwidth_mb_s, numa_distance| {
            let mut performance = Performance::new();
            (performance.bandwidth_mb_s, performance.numa_distance) =
                (bandwidth_mb_s, numa_distance);
            (name.to_owned(), Ok(performance))
        };
        let mut choice = Choice::default();
        let devices = choice.sift(rank(vec![
            port("mgmt0", 3000, 0),
            ("iwarp0".to_owned(), Err(REFUSED)),
            port("mlx5_10", 49_000, 0),
            port("mlx5_1", 49_000, 22),
            port("mlx5_0", 49_000, 22),
            port("mlx5_9", 49_000, 0),
            port("mlx5_2", 49_000, 2),
        ]));
        let names = Vec::from_iter(devices.iter().filter_map(DeviceName::name));
        assert_eq!(names, ["mlx5_0", "mlx5_2", "mlx5_9", "mlx5_10"]);
        let left_out =
            Vec::from_iter(choice.left_out.iter().filter_map(|(device, _)| device.name()));
        assert_eq!(left_out, ["mlx5_1", "mgmt0", "iwarp0"]);
    }

    #[test]
    fn a_setting_that_a_device_refuses_is_an_error_and_leaves_nothing_out() {
        let findings = [Backend::Shm, Backend::Loopback].map(|backend| (backend.into(), Ok(())));
        let mut config = Config::small();
        config.ooo_rw = true;
        let error = open_worker(Choice::default().sift(findings.into()), &config).unwrap_err();
        assert_eq!(error.step(), "ooo_rw");
    }
}
