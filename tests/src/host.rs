//! Workers and listeners as a program would make them, with no rig.

use rclink::Config;
use rclink_host::connection::{Listener, listen};
use rclink_host::{Device, Worker, iface_on, worker_on};

use crate::process::PATIENCE;

/// The default settings, less the timers that would hide a lost wake-up.
pub fn untimed_config() -> Config {
    let mut config = Config::new();
    (config.keepalive, config.timeout) = (None, None);
    config
}

/// A worker on one device.
pub fn worker_with(device: impl Into<Device>, config: &Config) -> Worker {
    worker_on([iface_on(device.into(), config).unwrap()], config).unwrap()
}

/// It drops no client for being slow on a loaded machine.
pub fn patient_listener() -> Listener {
    listen("127.0.0.1:0").unwrap().with_timeout(PATIENCE)
}
