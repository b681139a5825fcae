//! Sends N 8-byte active messages to itself and receives each, for counting instructions.
//!
//! Run it under callgrind with N and with 2N: the difference is the cost of N messages.
//! `tools/cost` does that.

mod am;

use std::error::Error;
use std::process::ExitCode;

use rclink::Config;
use rclink_host::{Backend, Device};

const USAGE: &str = "usage: cost am N BACKEND [DEVICE]       one active message at a time
       cost idle N BACKEND ENDPOINTS    the same, beside that many idle endpoints
       cost batch N verbs [DEVICE]      the same, sixteen to a doorbell";

fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let ([work, count, backend] | [work, count, backend, _]) = arguments else {
        return Err(USAGE.into());
    };
    let (count, backend): (u32, Backend) = (count.parse()?, backend.parse()?);
    let (name, others) = match (work.as_str(), arguments.get(3)) {
        ("idle", Some(others)) => (backend.into(), others.parse::<u16>()?),
        (_, name) => (name.map_or(backend.into(), |name| backend.device(name)), 0),
    };
    let (count, mut config) = (u64::from(count), Config::new());
    if work == "idle" {
        config.max_endpoints = config.max_endpoints.max(others.saturating_add(2));
    }
    let config = &config;
    // Each backend is called by its own type, as a program that knows its device would.
    let sum = match (work.as_str(), Device::new(name, config)?) {
        ("am" | "idle", Device::Loopback(device)) => {
            am::run::<_, false>(device, config, count, others)
        }
        ("am" | "idle", Device::Shm(device)) => am::run::<_, false>(device, config, count, others),
        ("am" | "idle", Device::Verbs(device)) => am::run::<_, true>(device, config, count, others),
        ("am" | "idle", Device::Roce(device)) => am::run::<_, false>(device, config, count, others),
        ("batch", Device::Verbs(device)) => am::run_batched(device, config, count),
        _ => Err(USAGE.into()),
    }?;
    if sum != count * count.saturating_sub(1) / 2 {
        return Err("wrong payload".into());
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    run(&arguments).map_or_else(
        |error| {
            eprintln!("cost: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
