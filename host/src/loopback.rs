//! Loopback fabrics with allocated storage, for tests.

use std::os::fd::{AsRawFd, OwnedFd};

use rclink::{Config, Descriptor, Endpoint, Peer, RcIface, SetupError, SetupErrorKind, Worker};
use rclink_loopback::Bell;
pub use rclink_loopback::{Fabric, Loopback};
use rustix::event::{EventfdFlags, eventfd};

use crate::{allocate, connect, connect_workers, open_device, worker_on};

/// Two ifaces on one fabric, and a connection between them.
#[derive(Debug)]
pub struct Pair {
    /// One iface.
    pub a: RcIface<Loopback>,
    /// The other.
    pub b: RcIface<Loopback>,
    /// The endpoint on `a`.
    pub a_to_b: Endpoint,
    /// The endpoint on `b`.
    pub b_to_a: Endpoint,
}

/// Opens two ifaces on a new fabric, and connects them.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn pair(config: &Config) -> Result<Pair, SetupError> {
    let fabric = fabric()?;
    let open = || open_device(port(&fabric, config)?, config);
    let (mut a, mut b) = (open()?, open()?);
    let (a_to_b, b_to_a) = connect(&mut a, &mut b)?;
    Ok(Pair { a, b, a_to_b, b_to_a })
}

/// Two workers on one fabric, and a connection between them.
#[derive(Debug)]
pub struct WorkerPair {
    /// One worker.
    pub a: Worker<RcIface<Loopback>>,
    /// The other.
    pub b: Worker<RcIface<Loopback>>,
    /// The peer on `a`.
    pub a_to_b: Peer,
    /// The peer on `b`.
    pub b_to_a: Peer,
}

/// Opens two workers on a new fabric, and connects them.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn worker_pair(config: &Config) -> Result<WorkerPair, SetupError> {
    let fabric = fabric()?;
    let open = || worker_on([open_device(port(&fabric, config)?, config)?], config);
    let (mut a, mut b) = (open()?, open()?);
    let (a_to_b, b_to_a) = connect_workers(&mut a, &mut b)?;
    Ok(WorkerPair { a, b, a_to_b, b_to_a })
}

/// A new fabric.
///
/// # Errors
/// If memory runs out.
pub fn fabric() -> Result<Fabric, SetupError> {
    Fabric::new(allocate(Fabric::STORAGE_BYTES)?)
}

/// A new port on `fabric`, with an event descriptor, for an iface with `config`.
///
/// # Errors
/// If `config` is invalid, or memory or descriptors run out.
pub fn port(fabric: &Fabric, config: &Config) -> Result<Loopback, SetupError> {
    config.validate()?;
    let mut port = Loopback::new(fabric, config, allocate(Loopback::storage_bytes(config))?)?;
    let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(|errno| {
        SetupError::new(SetupErrorKind::Exhausted, "creating an eventfd", "raise `ulimit -n`")
            .with_os_error(errno.raw_os_error())
    })?;
    port.set_bell(EventCounter(counter))?;
    Ok(port)
}

struct EventCounter(OwnedFd);

/// A write fails only if the counter is readable already, and a read only if it is clear.
impl Bell for EventCounter {
    fn descriptor(&self) -> Descriptor {
        Descriptor::new(self.0.as_raw_fd())
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}
