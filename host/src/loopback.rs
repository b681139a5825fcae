//! Workers and ifaces on an in-process fabric, with [faults] to inject, for tests.
//!
//! ```
//! use std::time::Duration;
//! use rclink::{Config, Error, Fault, Tag};
//! use rclink_host::loopback::{faults, worker_pair};
//!
//! let mut pair = worker_pair(&Config::new())?;
//! faults(&pair.a).fail_post(0, Fault::Unreachable);
//! let sent = pair.a.send(pair.a_to_b, Tag(1), b"doomed", Duration::from_secs(5));
//! assert_eq!(sent, Err(Error::ConnectionLost(Fault::Unreachable)));
//! # Ok::<(), rclink::SetupError>(())
//! ```

use std::os::fd::{AsRawFd, OwnedFd};

use rclink::transport::{Endpoint, RcIface};
use rclink::{Config, Descriptor, Peer, SetupError, SetupErrorKind};
use rclink_loopback::Notifier;
pub use rclink_loopback::{Fabric, Faulty, Feature, Loopback, Odds};
use rustix::event::{EventfdFlags, eventfd};

use crate::{allocate, connect_ifaces, connect_workers, iface_on, worker_on};

/// A worker on a loopback port, which has no [faults] until they are set.
pub type Worker = rclink::Worker<Iface>;

/// An iface on such a port. Its [`device`](RcIface::device) takes the faults.
pub type Iface = RcIface<Faulty<Loopback>>;

/// Two workers on one fabric, and a connection between them.
#[derive(Debug)]
pub struct WorkerPair {
    /// One worker.
    pub a: Worker,
    /// The other.
    pub b: Worker,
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
    let (mut a, mut b) = (worker(&fabric, config)?, worker(&fabric, config)?);
    let (a_to_b, b_to_a) = connect_workers(&mut a, &mut b)?;
    Ok(WorkerPair { a, b, a_to_b, b_to_a })
}

/// Two ifaces on one fabric, and a connection between them.
#[derive(Debug)]
pub struct IfacePair {
    /// One iface.
    pub a: Iface,
    /// The other.
    pub b: Iface,
    /// The endpoint on `a`.
    pub a_to_b: Endpoint,
    /// The endpoint on `b`.
    pub b_to_a: Endpoint,
}

/// Opens two ifaces on a new fabric, and connects them.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn iface_pair(config: &Config) -> Result<IfacePair, SetupError> {
    let fabric = fabric()?;
    let (mut a, mut b) = (iface(&fabric, config)?, iface(&fabric, config)?);
    let (a_to_b, b_to_a) = connect_ifaces(&mut a, &mut b)?;
    Ok(IfacePair { a, b, a_to_b, b_to_a })
}

/// The device under `worker`, whose methods inject faults.
pub fn faults(worker: &Worker) -> &Faulty<Loopback> {
    worker.ifaces()[0].device()
}

/// Opens a worker on `fabric`, for [`connect_workers`] to join to any other there.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn worker(fabric: &Fabric, config: &Config) -> Result<Worker, SetupError> {
    worker_on([iface(fabric, config)?], config)
}

/// Opens an iface on `fabric`, for [`connect_ifaces`] to join to any other there.
///
/// # Errors
/// Names the setting or the step that failed.
pub fn iface(fabric: &Fabric, config: &Config) -> Result<Iface, SetupError> {
    iface_on(Faulty::new(port(fabric, config)?), config)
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
    port.set_notifier(EventCounter { counter, creator: std::process::id() })?;
    Ok(port)
}

struct EventCounter {
    counter: OwnedFd,
    creator: u32,
}

/// A write fails only if the counter is readable already, and a read only if it is clear.
impl Notifier for EventCounter {
    fn descriptor(&self) -> Descriptor {
        Descriptor::new(self.counter.as_raw_fd())
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.counter, &1u64.to_ne_bytes());
    }

    fn clear(&self) {
        let _ = rustix::io::read(&self.counter, &mut [0; 8]);
    }

    fn is_inherited(&self) -> bool {
        self.creator != std::process::id()
    }
}
