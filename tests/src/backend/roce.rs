//! RoCE devices that behave as NICs do.
//!
//! A scenario may pause a node or freeze the clock, and still expect its device to answer and to
//! retransmit. A software device does neither by itself, so here polling any device serves them
//! all, by a clock of their own, and a sleeper is woken only for what it armed for.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, fmt};

use rclink::device::{Arrival, DeviceEvent, DeviceOps, Wakeups};
use rclink::{Config, Descriptor, Error, Instant};
use rclink_host::allocate;
use rclink_roce::{Ethernet, Link, Roce, Seed, Udp};

use super::switch::{Faults, Jack, Switch};
use super::{AnyDevice, Source};
use crate::Pace;

/// Devices on a switch that loses, repeats, delays and corrupts frames.
#[derive(Debug)]
pub struct Lossy {
    switch: Switch,
    network: Network<Ethernet<Jack>>,
}

impl Lossy {
    /// The faults follow from `name` and, if it is set, `RCLINK_TEST_SEED`.
    pub fn new(name: &str) -> Self {
        let text = name.to_owned() + &env::var("RCLINK_TEST_SEED").unwrap_or_default();
        let seed = text.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(131) ^ u64::from(byte));
        Self { switch: Switch::new(seed, Faults::ALL), network: Network::default() }
    }
}

impl Source for Lossy {
    fn any_device(&self, _index: usize, config: &Config) -> AnyDevice {
        AnyDevice::Ethernet(self.network.add(self.switch.link(config), self.switch.seed(), config))
    }

    fn clock_pace(&self) -> Pace {
        Pace::Stepped
    }
}

/// Devices on UDP sockets in 127.0.0.0/8.
#[derive(Debug, Default)]
pub struct Sockets(Network<Udp>);

impl Source for Sockets {
    fn any_device(&self, _index: usize, config: &Config) -> AnyDevice {
        AnyDevice::Udp(self.0.add(Udp::bind_local().unwrap(), Seed::from_os().unwrap(), config))
    }

    fn clock_pace(&self) -> Pace {
        Pace::Stepped
    }
}

/// The settings for a device whose peers are tended too, so that one that is silent is dead.
pub(super) fn like_a_nic(config: &Config) -> Config {
    let mut config = config.clone();
    config.silence_timeout = Some(Duration::ZERO);
    config
}

struct Nic<L> {
    device: Roce<L>,
    button: UnixDatagram,
    bell: UnixDatagram,
    armed: Option<Wakeups>,
}

struct Nics<L> {
    all: Vec<Option<Nic<L>>>,
    now: Instant,
}

impl<L: Link> Nics<L> {
    /// A loss then costs a few rounds, as it would a NIC beside a slow program.
    const STEP: Duration = Duration::from_micros(500);
    /// More than the timeouts that it takes to give a peer up.
    const SKIPS_FOR_A_SLEEPER: usize = 40;

    fn nic(&mut self, index: usize) -> &mut Nic<L> {
        self.all[index].as_mut().unwrap()
    }

    fn step(&mut self) {
        self.now = self.now + Self::STEP;
        for Nic { device, button, armed, .. } in self.all.iter_mut().flatten() {
            assert_eq!(device.tick(self.now), None);
            if armed.take_if(|wakeups| device.arm(*wakeups).is_err()).is_some() {
                button.send(&[0]).unwrap();
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.all.iter().flatten().filter_map(|nic| nic.device.next_deadline()).min()
    }
}

struct Network<L>(Arc<Mutex<Nics<L>>>);

impl<L> Network<L> {
    /// Some scenarios unwind through a device on purpose.
    fn lock(&self) -> MutexGuard<'_, Nics<L>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<L: Link> Network<L> {
    fn add(&self, link: L, seed: Seed, config: &Config) -> Tended<L> {
        let storage = allocate(rclink_roce::storage_bytes(config)).unwrap();
        let device = Roce::new(link, &like_a_nic(config), seed, storage).unwrap();
        let (button, bell) = UnixDatagram::pair().unwrap();
        bell.set_nonblocking(true).unwrap();
        let index = super::occupy(&mut self.lock().all, Nic { device, button, bell, armed: None });
        Tended { network: Self(Arc::clone(&self.0)), index }
    }
}

impl<L> Default for Network<L> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Nics { all: Vec::new(), now: Instant::default() })))
    }
}

impl<L> fmt::Debug for Network<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.lock().all.iter().flatten().map(|nic| &nic.device)).finish()
    }
}

/// One device among those that are served together.
#[derive(Debug)]
pub struct Tended<L> {
    network: Network<L>,
    index: usize,
}

impl<L: Link> Tended<L> {
    pub(super) fn with<R>(&self, action: impl FnOnce(&mut Roce<L>) -> R) -> R {
        action(&mut self.network.lock().nic(self.index).device)
    }

    pub(super) fn poll_receive(&self) -> Option<Arrival> {
        let mut nics = self.network.lock();
        nics.step();
        nics.nic(self.index).device.poll_receive()
    }

    pub(super) fn tick(&self, _scenario_time: Instant) -> Option<DeviceEvent> {
        let mut nics = self.network.lock();
        nics.nic(self.index).armed = None;
        nics.step();
        None
    }

    pub(super) const fn next_deadline(&self) -> Option<Instant> {
        None
    }

    pub(super) fn event_descriptor(&self) -> Option<Descriptor> {
        Some(Descriptor::new(self.network.lock().nic(self.index).bell.as_raw_fd()))
    }

    /// Nothing may poll while it sleeps, so what the timers would do meanwhile is done first.
    pub(super) fn arm(&self, wakeups: Wakeups) -> Result<(), Error> {
        let mut nics = self.network.lock();
        nics.nic(self.index).armed = None;
        let _ = nics.nic(self.index).bell.recv(&mut [0]);
        for _ in 0..Nics::<L>::SKIPS_FOR_A_SLEEPER {
            nics.step();
            nics.nic(self.index).device.arm(wakeups)?;
            let Some(deadline) = nics.next_deadline() else { break };
            nics.now = nics.now.max(deadline);
        }
        nics.nic(self.index).armed = Some(wakeups);
        Ok(())
    }
}

impl<L> Drop for Tended<L> {
    fn drop(&mut self) {
        self.network.lock().all[self.index] = None;
    }
}
