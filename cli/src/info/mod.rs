//! `rclink info`: what this machine offers.

mod peer;

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use clap::Args;
use rclink::SetupError;
use rclink::prelude::*;
use rclink::transport::Capabilities;
use rclink_host::{Backend, DeviceName};
use serde::{Serialize, Serializer};

use crate::{output, settings};
use peer::PeerInfo;

#[derive(Debug, Args)]
pub struct Options {
    /// Connect to the worker that listens at HOST:PORT, and say which device reaches it and why
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "listen")]
    peer: Option<String>,

    /// The same for the first worker that connects to ADDR:PORT
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<String>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let peer = match (&options.peer, &options.listen) {
        (Some(address), _) => Some(PeerInfo::of_server(address)?),
        (_, Some(address)) => Some(PeerInfo::of_client(address)?),
        (None, None) => None,
    };
    if let Some(peer) = peer {
        return if options.json { output::print_json(&peer) } else { output::print(peer) };
    }
    let machine = Machine {
        version: env!("CARGO_PKG_VERSION"),
        backends: Backend::ALL.iter().copied().map(BackendInfo::probe).collect(),
        auto: AutoInfo::probe(),
    };
    if options.json { output::print_json(&machine) } else { output::print(machine) }
}

#[derive(Serialize)]
struct Machine {
    version: &'static str,
    backends: Vec<BackendInfo>,
    auto: AutoInfo,
}

/// What a worker on `auto_devices` gets.
#[derive(Serialize)]
struct AutoInfo {
    opened: Vec<String>,
    left_out: Vec<LeftOut>,
    reason: Option<String>,
}

#[derive(Serialize)]
struct LeftOut {
    device: String,
    reason: String,
}

#[derive(Serialize)]
struct BackendInfo {
    name: String,
    available: bool,
    reason: Option<String>,
    devices: Vec<DeviceInfo>,
}

#[derive(Serialize)]
struct DeviceInfo {
    name: String,
    available: bool,
    reason: Option<String>,
    capabilities: Option<Abilities>,
}

#[derive(Serialize)]
struct Abilities {
    operations: Vec<String>,
    atomics32: Vec<String>,
    atomics64: Vec<String>,
    limits: Figures,
    estimates: Figures,
}

/// Named numbers, in the order in which they are shown.
struct Figures(Vec<(&'static str, u64)>);

impl LeftOut {
    fn new((device, error): &(DeviceName, SetupError)) -> Self {
        Self { device: device.to_string(), reason: explain(*error) }
    }
}

impl AutoInfo {
    fn probe() -> Self {
        match settings::allocator().open_auto_worker(&settings::config()) {
            Ok(auto) => {
                let opened = auto.opened.iter().map(DeviceName::to_string).collect();
                Self {
                    opened,
                    left_out: auto.left_out.iter().map(LeftOut::new).collect(),
                    reason: None,
                }
            }
            Err(error) => {
                Self { opened: Vec::new(), left_out: Vec::new(), reason: Some(explain(error)) }
            }
        }
    }
}

fn explain(error: SetupError) -> String {
    format!("{:#}", settings::blame(error.into()))
}

impl BackendInfo {
    fn probe(backend: Backend) -> Self {
        let (devices, reason) = match backend.devices() {
            Ok(names) => {
                let devices: Vec<_> = names.into_iter().map(DeviceInfo::probe).collect();
                let usable = devices.iter().any(|device| device.available);
                (devices, (!usable).then(|| "it has no device that can be opened".to_owned()))
            }
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        Self { name: backend.to_string(), available: reason.is_none(), reason, devices }
    }
}

impl DeviceInfo {
    fn probe(device: DeviceName) -> Self {
        let name = device.name().unwrap_or_default().to_owned();
        let opened = settings::allocator().open_iface(device, &settings::config());
        Self {
            name,
            available: opened.is_ok(),
            reason: opened.as_ref().err().copied().map(explain),
            capabilities: opened.ok().map(|iface| iface.capabilities().into()),
        }
    }
}

impl From<&Capabilities> for Abilities {
    fn from(capabilities: &Capabilities) -> Self {
        fn names<F>(flags: impl Iterator<Item = (&'static str, F)>) -> Vec<String> {
            flags.map(|(name, _)| name.to_lowercase()).collect()
        }
        macro_rules! figures {
            ($source:expr => $($field:ident),*) => {
                Figures(vec![$((stringify!($field), $source.$field as u64)),*])
            };
        }
        Self {
            operations: names(capabilities.operations.iter_names()),
            atomics32: names(capabilities.atomics32.iter_names()),
            atomics64: names(capabilities.atomics64.iter_names()),
            limits: figures!(capabilities =>
                max_am_short, max_am_bcopy, max_am_zcopy, max_am_header, max_am_gather,
                max_put_short, max_put_bcopy, max_put_zcopy,
                max_get_short, max_get_bcopy, max_get_zcopy, max_gather, max_endpoints),
            estimates: figures!(capabilities.performance =>
                latency_ns, overhead_ns, bandwidth_mb_s, registration_ns, registration_ns_per_kib),
        }
    }
}

impl Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

impl Display for Machine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let state = |reason: &Option<String>| match reason {
            Some(reason) => format!("unavailable: {reason}"),
            None => "available".to_owned(),
        };
        writeln!(f, "rclink {}", self.version)?;
        for backend in &self.backends {
            writeln!(f, "\nbackend {}: {}", backend.name, state(&backend.reason))?;
            for device in &backend.devices {
                writeln!(f, "  device {}: {}", device.name, state(&device.reason))?;
                device.capabilities.iter().try_for_each(|abilities| abilities.fmt(f))?;
            }
        }
        writeln!(f, "\nauto_devices: {}", state(&self.auto.reason))?;
        for device in &self.auto.opened {
            writeln!(f, "  opens {device}")?;
        }
        for LeftOut { device, reason } in &self.auto.left_out {
            writeln!(f, "  leaves out {device}: {reason}")?;
        }
        Ok(())
    }
}

impl Display for Abilities {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (title, names) in [
            ("operations", &self.operations),
            ("32-bit atomics", &self.atomics32),
            ("64-bit atomics", &self.atomics64),
        ] {
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            writeln!(f, "    {title:<16}{names}")?;
        }
        for (title, figures) in
            [("limits, with these settings", &self.limits), ("estimates", &self.estimates)]
        {
            writeln!(f, "    {title}")?;
            for (name, value) in &figures.0 {
                writeln!(f, "      {name:<24}{value:>11}")?;
            }
        }
        Ok(())
    }
}
