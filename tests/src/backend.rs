//! Where a scenario's devices come from.

mod any;
pub mod roce;
pub mod switch;
pub mod tcp;

use std::env;

use rclink::Config;
use rclink_host::{Device, loopback};
use rclink_loopback::Fabric;

pub use self::any::AnyDevice;
use crate::Pace;

/// A source of devices that can reach one another.
pub trait Backend {
    /// The device of the scenario's node number `index`. Panics if there is none.
    fn device(&self, index: usize, config: &Config) -> Device;

    /// How time passes: in steps if the devices move only when polled, and otherwise for real.
    fn pace(&self) -> Pace;
}

/// As [`Backend`], for devices that a host may not have.
pub trait Source {
    /// The device of the scenario's node number `index`.
    fn any_device(&self, index: usize, config: &Config) -> AnyDevice;

    /// How time passes.
    fn clock_pace(&self) -> Pace;

    /// Whether its devices write, read and have atomics, and do not only send.
    fn has_rma(&self) -> bool {
        true
    }
}

impl<B: Backend> Source for B {
    fn any_device(&self, index: usize, config: &Config) -> AnyDevice {
        AnyDevice::Host(self.device(index, config))
    }

    fn clock_pace(&self) -> Pace {
        self.pace()
    }
}

/// Ports on one loopback fabric.
#[derive(Debug)]
pub struct Loopback {
    fabric: Fabric,
    reordering: bool,
}

impl Loopback {
    /// Ports that reorder all that verbs allows.
    pub fn reordering() -> Self {
        Self { reordering: true, ..Self::default() }
    }
}

impl Default for Loopback {
    fn default() -> Self {
        Self { fabric: loopback::fabric().unwrap(), reordering: false }
    }
}

impl Backend for Loopback {
    fn device(&self, _index: usize, config: &Config) -> Device {
        let mut port = loopback::port(&self.fabric, config).unwrap();
        port.set_reordering(self.reordering);
        port.into()
    }

    fn pace(&self) -> Pace {
        Pace::Stepped
    }
}

/// Shared-memory devices.
#[derive(Debug, Default)]
pub struct Shm;

impl Backend for Shm {
    fn device(&self, _index: usize, _config: &Config) -> Device {
        rclink_shm::Shm::new().unwrap().into()
    }

    fn pace(&self) -> Pace {
        Pace::Stepped
    }
}

/// Two verbs devices. The first node is on one and all others on the other, so that traffic
/// crosses the wire. If `RCLINK_TEST_NO_SRQ` is set, they use no shared receive queue.
#[derive(Debug)]
pub struct Verbs {
    names: [String; 2],
}

impl Default for Verbs {
    fn default() -> Self {
        let names = env::var("RCLINK_TEST_DEVICES").unwrap_or_else(|_| "rxe0,rxe1".into());
        let (first, second) = names.split_once(',').unwrap_or((&names, &names));
        Self { names: [first.into(), second.into()] }
    }
}

impl Backend for Verbs {
    fn device(&self, index: usize, _config: &Config) -> Device {
        let name = &self.names[index.min(1)];
        match rclink_verbs::Verbs::new(Some(name)) {
            Ok(device) if env::var_os("RCLINK_TEST_NO_SRQ").is_some() => {
                device.without_shared_receive_queue().into()
            }
            Ok(device) => device.into(),
            Err(error) => panic!("this test needs the verbs device {name}: {error}"),
        }
    }

    fn pace(&self) -> Pace {
        Pace::Real
    }
}

/// Puts `item` in the first empty place, so that the list stops growing, and returns its index.
fn occupy<T>(places: &mut Vec<Option<T>>, item: T) -> usize {
    let index = places.iter().position(Option::is_none).unwrap_or(places.len());
    places.resize_with(places.len().max(index + 1), || None);
    places[index] = Some(item);
    index
}
