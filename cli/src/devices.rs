//! The options that choose a backend and its devices.

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rclink::Config;
use rclink_host::{Backend, DeviceName, Iface, Worker, loopback};

use crate::settings;

const AUTO: &str = "auto";

/// For a command that runs both ends.
#[derive(Debug, Args)]
pub struct Devices {
    /// The backend; `rclink info` says which are available
    #[arg(short, long, default_value_t = Backend::Loopback)]
    #[arg(value_parser = PossibleValuesParser::new(backends()).try_map(|name| name.parse::<Backend>()))]
    pub backend: Backend,

    #[command(flatten)]
    named: Named,
}

/// For a command whose other end may be anywhere.
#[derive(Debug, Args)]
pub struct AutoDevices {
    /// The backend, or auto to choose among shm, verbs and tcp
    #[arg(short, long, default_value = AUTO)]
    #[arg(value_parser = PossibleValuesParser::new([AUTO].into_iter().chain(backends())))]
    backend: String,

    #[command(flatten)]
    named: Named,
}

#[derive(Debug, Args)]
struct Named {
    /// A device from `rclink info`: a port for verbs, or a local IPv4 address for roce. Where both
    /// ends are on this host, A,B gives each its own. For check and proto, A+B gives an end two
    /// lanes [default: the fastest]
    #[arg(short, long = "device", value_name = "DEVICE", value_parser = parse_names)]
    devices: Option<Names>,
}

#[derive(Clone, Debug)]
struct Names {
    first: String,
    second: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    First,
    Second,
}

impl Devices {
    /// Opens two workers that can reach each other, and names the ports of the first if it has several.
    pub fn open_workers(&self) -> Result<([Worker; 2], Vec<DeviceName>)> {
        let (allocator, config) = (settings::allocator(), &settings::config());
        let lanes = [End::First, End::Second].map(|end| self.named.lanes(self.backend, end));
        let [first, second] = if lanes.iter().all(|lanes| lanes.len() == 1) {
            self.open_pair()?.map(|iface| allocator.worker_on([iface], config))
        } else {
            lanes.clone().map(|lanes| allocator.open_worker(lanes, config))
        };
        let workers = first.and_then(|first| Ok([first, second?]));
        let [names, _] = lanes;
        Ok((workers.with_context(|| self.named.cannot_open(self.backend))?, names))
    }

    /// Opens two ifaces that can reach each other.
    pub fn open_pair(&self) -> Result<[Iface; 2]> {
        self.named.open_pair(self.backend, &settings::config())
    }

    /// Opens two more, while the first pair holds any RoCE addresses that were named.
    pub fn open_second_pair(&self) -> Result<[Iface; 2]> {
        let named =
            if self.backend == Backend::Roce { &Named { devices: None } } else { &self.named };
        named.open_pair(self.backend, &settings::config())
    }
}

impl AutoDevices {
    /// The backends to try, nearest first. There is at least one.
    pub fn backends(&self) -> Result<Vec<Backend>> {
        if self.backend != AUTO {
            return Ok(vec![self.backend.parse()?]);
        }
        if let Some(names) = &self.named.devices {
            // Some backends have one device, which is named after them.
            return Ok(vec![names.first.parse().unwrap_or(Backend::Verbs)]);
        }
        let mut backends: Vec<_> =
            rclink_host::auto_devices()?.iter().map(DeviceName::backend).collect();
        backends.dedup();
        Ok(backends)
    }

    /// Of those backends, the NIC's if there is one, and otherwise `other` or the nearest.
    pub fn nic_or(&self, other: Backend) -> Result<Backend> {
        let backends = self.backends()?;
        let preferred = [Backend::Verbs, other].into_iter().find(|it| backends.contains(it));
        preferred.or(backends.first().copied()).context("this host has no backend")
    }

    pub fn lanes(&self, backend: Backend, end: End) -> Vec<DeviceName> {
        self.named.lanes(backend, end)
    }

    /// What `-d` was given.
    pub fn names(&self) -> Option<String> {
        let Names { first, second } = self.named.devices.clone()?;
        Some(second.map_or(first.clone(), |second| format!("{first},{second}")))
    }

    pub fn ensure_one_end(&self) -> Result<()> {
        let is_one = self.named.devices.as_ref().is_none_or(|names| names.second.is_none());
        ensure!(is_one, "-d names two devices, but this process runs one end; name one");
        Ok(())
    }

    /// Opens an iface whose peer is in another process.
    pub fn open(&self, backend: Backend, config: &Config) -> Result<Iface> {
        self.ensure_one_end().map_err(|error| anyhow!("{error}, or add -l"))?;
        let name = self.named.devices.as_ref().map(|names| names.first.as_str());
        settings::allocator()
            .open_iface(device(backend, name), config)
            .with_context(|| self.named.cannot_open(backend))
    }

    /// Opens two ifaces that can reach each other.
    pub fn open_pair(&self, backend: Backend, config: &Config) -> Result<[Iface; 2]> {
        self.named.open_pair(backend, config)
    }
}

impl Named {
    /// The devices of one end: those that were named, or else the ports that a worker would get.
    fn lanes(&self, backend: Backend, end: End) -> Vec<DeviceName> {
        let names = self.devices.as_ref().and_then(|names| match (end, &names.second) {
            (End::Second, Some(second)) if *second != names.first => Some(second),
            // An address serves one RoCE device, so the second end gets a free one.
            (End::Second, _) if backend == Backend::Roce => None,
            _ => Some(&names.first),
        });
        if let Some(names) = names {
            return names.split('+').map(|name| backend.device(name.trim())).collect();
        }
        // A device that does not open is left out here, so that names and ifaces correspond.
        let auto = || settings::allocator().open_auto_worker(&settings::config()).ok();
        let mut ports =
            (backend == Backend::Verbs).then(auto).flatten().map_or(Vec::new(), |auto| auto.opened);
        ports.retain(|device| device.backend() == backend);
        if ports.is_empty() { vec![backend.into()] } else { ports }
    }

    fn open_pair(&self, backend: Backend, config: &Config) -> Result<[Iface; 2]> {
        let first = self.devices.as_ref().map(|names| names.first.as_str());
        let second = self.devices.as_ref().and_then(|names| names.second.as_deref()).or(first);
        open_pair(backend, [first, second], config).with_context(|| self.cannot_open(backend))
    }

    fn cannot_open(&self, backend: Backend) -> String {
        match &self.devices {
            None => format!("cannot open the {backend} backend"),
            Some(Names { first, second: None }) => format!("cannot open {backend} device {first}"),
            Some(Names { first, second: Some(second) }) => {
                format!("cannot open {backend} devices {first} and {second}")
            }
        }
    }
}

/// Opens two ifaces that can reach each other.
pub fn open_pair(
    backend: Backend,
    [first, second]: [Option<&str>; 2],
    config: &Config,
) -> Result<[Iface; 2]> {
    let allocator = settings::allocator();
    if backend == Backend::Loopback {
        let is_known = [first, second].iter().flatten().all(|&name| name == backend.name());
        ensure!(is_known, "this backend has one device; leave the name out");
        let fabric = loopback::fabric()?;
        let open = || allocator.iface_on(loopback::port(&fabric, config)?.into(), config);
        return Ok([open()?, open()?]);
    }
    // An address serves one RoCE device, so the second end gets a free one.
    let second = second.filter(|_| backend != Backend::Roce || first != second);
    let open = |name| allocator.open_iface(device(backend, name), config);
    Ok([open(first)?, open(second)?])
}

fn device(backend: Backend, name: Option<&str>) -> DeviceName {
    name.map_or(backend.into(), |name| backend.device(name))
}

fn backends() -> impl Iterator<Item = &'static str> {
    Backend::ALL.iter().map(|backend| backend.name())
}

fn parse_names(text: &str) -> Result<Names, &'static str> {
    match text.split(',').collect::<Vec<_>>()[..] {
        ref names if names.contains(&"") => Err("a device's name cannot be empty"),
        [first] => Ok(Names { first: first.into(), second: None }),
        [first, second] => Ok(Names { first: first.into(), second: Some(second.into()) }),
        _ => Err("name at most two devices"),
    }
}
