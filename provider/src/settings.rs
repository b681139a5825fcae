//! The provider's variables, and the worker that they describe.

use std::env;

use rclink::Config;
use rclink_host::environment::Settings;
use rclink_host::{DeviceName, Worker, auto_devices};

use crate::errno::{INVALID, Result};

/// The most peers that a worker can have.
const MAX_PEERS: usize = 16_384;
/// A program exposes a region for each window, and for each piece that it attaches to one.
const MAX_REGISTRATIONS: u16 = 8192;

/// A variable's value, unless that is blank.
pub fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The `RCLINK_` variables, over defaults that suit a job of `ranks`.
pub fn load(ranks: usize) -> Result<Settings> {
    let universe = variable("FI_UNIVERSE_SIZE").and_then(|text| text.parse().ok()).unwrap_or(0);
    let mut defaults = Config::new();
    // A vector's count is only a hint, and peers that have ended keep their places for a while.
    let peers = ranks.max(universe).saturating_mul(2).min(MAX_PEERS);
    defaults.max_endpoints = defaults.max_endpoints.max(peers as u16);
    defaults.max_registrations = MAX_REGISTRATIONS;
    Settings::from_env(defaults).map_err(|error| {
        log::warn!("{error}");
        INVALID
    })
}

pub fn open_worker(settings: &Settings) -> Result<Worker> {
    settings.warnings().iter().for_each(|warning| log::warn!("{warning}"));
    let devices = match variable("FI_RCLINK_DEVICES") {
        None => auto_devices()?,
        Some(list) => list.split(',').map(device).collect::<Result<_>>()?,
    };
    Ok(settings.allocator().open_worker(devices, settings.config())?)
}

fn device(name: &str) -> Result<DeviceName> {
    name.trim().parse().map_err(|error| {
        log::warn!("FI_RCLINK_DEVICES: {error}");
        INVALID
    })
}
