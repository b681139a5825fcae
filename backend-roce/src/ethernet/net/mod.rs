//! A worker and embassy-net on one Ethernet driver, so that DHCP, TCP and RDMA run together.
//!
//! [`open`] gives the driver to a worker. [`share`] then stands in for `embassy_net::new`, and its
//! [`Runner`] is the one task that drives both.
//!
//! ```no_run
//! use embassy_net_driver::Driver;
//! use rclink::{Buffer, Config, SetupError, task::SharedWorker};
//! use rclink_roce::{Interface, Seed, embassy};
//!
//! /// `storage` has `embassy::storage_bytes`, and the seeds come from a random source.
//! async fn network(
//!     driver: impl Driver + Send,
//!     addressing: embassy_net::Config,
//!     storage: Buffer,
//!     seeds: (Seed, u64),
//! ) -> Result<(), SetupError> {
//!     let interface = Interface::unassigned(1514);
//!     let worker = embassy::open(driver, interface, &Config::small(), seeds.0, storage)?;
//!     let worker = SharedWorker::new(worker);
//!     let mut resources = embassy::Resources::<2, 1514>::new();
//!     let (stack, mut runner) = embassy::share(&worker, addressing, &mut resources, seeds.1)?;
//!     // Other tasks use `stack` and `worker`.
//!     runner.run().await
//! }
//! ```
//!
//! # The address
//!
//! RoCE uses the stack's IPv4 address, prefix and gateway. While the stack has none, as when the
//! link is down under DHCP, RoCE sends nothing. Connections go on if the same address comes back
//! before they time out. A different address ends them at once, as `Fault::Unreachable`.
//!
//! embassy-net wakes no runner for `Stack::set_config_v4`, so follow that with
//! [`SharedWorker::progress`], which does.

mod arbiter;
mod runner;
mod stack_driver;

use core::net::Ipv4Addr;

use embassy_net_driver::{Driver, HardwareAddress};
use rclink::storage::Arena;
use rclink::task::{Lock, SharedWorker};
use rclink::transport::RcIface;
use rclink::{Buffer, Config, Instant, SetupError, Worker};

pub(super) use self::arbiter::{Arbiter, Sender};
pub use self::runner::{Resources, Runner, share};
use super::{Embassy, Ethernet, Interface, Share};
use crate::{Mac, Roce, Seed, invalid};

/// What the backlog keeps beside each frame.
const LENGTH_PREFIX: usize = 2;

/// The iface of a worker that runs on an Embassy driver.
pub type Iface<D> = RcIface<Roce<Ethernet<Embassy<D>>>>;

impl Interface {
    /// An interface for [`embassy::open`](open), which takes its addresses from the driver and from
    /// embassy-net. Its backlog holds one frame of `stack_frame` bytes, which is the `FRAME` of the
    /// stack's [`Resources`].
    pub const fn unassigned(stack_frame: usize) -> Self {
        let mut interface = Self::new(Mac([0; 6]), Ipv4Addr::UNSPECIFIED, 0);
        interface.backlog = stack_frame.saturating_add(LENGTH_PREFIX);
        interface
    }
}

/// The bytes of storage that [`open`] needs.
pub const fn storage_bytes<D: Driver + Send>(interface: &Interface, config: &Config) -> usize {
    total(layer_bytes::<D>(interface, config))
}

const fn total([link, device, iface, worker]: [usize; 4]) -> usize {
    link.saturating_add(device).saturating_add(iface).saturating_add(worker)
}

const fn layer_bytes<D: Driver + Send>(interface: &Interface, config: &Config) -> [usize; 4] {
    [
        interface.storage_bytes(config),
        crate::storage_bytes(config),
        config.iface_storage_bytes(),
        config.worker_storage_bytes::<Iface<D>>(1),
    ]
}

/// Opens a worker on `driver`, with embassy-time as its clock. It has no address until [`share`]
/// gives it the stack's: those in `interface` are not used.
///
/// # Errors
/// If the driver is not Ethernet's, a setting is invalid, or `storage` has less than
/// [`storage_bytes`].
// Out of line, so that a task which calls it does not keep the stack that this takes.
#[inline(never)]
pub fn open<D: Driver + Send>(
    driver: D,
    mut interface: Interface,
    config: &Config,
    seed: Seed,
    storage: Buffer,
) -> Result<Worker<Iface<D>>, SetupError> {
    let HardwareAddress::Ethernet(mac) = driver.hardware_address() else {
        return Err(invalid("opening an Embassy driver", "RoCE needs an Ethernet driver"));
    };
    let layers @ [for_link, for_device, for_iface, for_worker] =
        layer_bytes::<D>(&interface, config);
    let mut arena = Arena::new(storage, total(layers))?;

    interface.mac = Mac(mac);
    // A link refuses to open without an address, so it is given one that it then forgets.
    interface.address = Ipv4Addr::LOCALHOST;
    let mut link =
        Ethernet::new(Embassy::new(driver), interface, config, arena.bytes(for_link, 1)?)?;
    link.interface.address = Ipv4Addr::UNSPECIFIED;

    let device = Roce::new(link, config, seed, arena.bytes(for_device, 1)?)?;
    let iface = RcIface::open(device, config, arena.bytes(for_iface, 1)?, &now)?;
    Worker::new([iface], config, arena.bytes(for_worker, 1)?)
}

fn now() -> Instant {
    Instant::from_nanos(embassy_time::Instant::now().as_micros().saturating_mul(1000))
}

/// The link of a worker's first iface.
fn link<D: Driver + Send>(worker: &Worker<Iface<D>>) -> Option<&Ethernet<Embassy<D>>> {
    Some(worker.ifaces().first()?.device().link())
}

/// Runs `action` on the port and its backlog, with the worker's lock held. It does nothing if the
/// program has leaked a [`Share`].
fn with_share<D: Driver + Send, L: Lock>(
    worker: &SharedWorker<Iface<D>, L>,
    action: &mut dyn FnMut(&mut Share<'_, Embassy<D>>),
) {
    worker.inspect(|worker| {
        if let Some(mut share) = link(worker).and_then(Ethernet::share) {
            action(&mut share);
        }
    });
}
