//! The options that choose a backend and its devices.

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rclink::Config;
use rclink_host::{Backend, Iface};

#[derive(Debug, Args)]
pub struct Devices {
    /// The backend
    #[arg(short, long, default_value_t = Backend::Loopback, value_parser = backend_parser())]
    pub backend: Backend,

    /// A device from `rclink info`, or two separated by a comma where both ends are in one process
    /// [default: the first that is active]
    #[arg(short, long = "device", value_name = "DEVICE", value_parser = parse_names)]
    devices: Option<Names>,
}

#[derive(Clone, Debug)]
struct Names {
    first: String,
    second: Option<String>,
}

impl Devices {
    /// Opens an iface whose peer is in another process.
    pub fn open(&self) -> Result<Iface> {
        let names = self.devices.as_ref();
        ensure!(
            names.is_none_or(|names| names.second.is_none()),
            "-d names two devices, but this process runs one end; name one, or add -l"
        );
        let name = names.map(|names| names.first.as_str());
        rclink_host::open(self.backend, name, &Config::new()).with_context(|| self.cannot_open())
    }

    /// Opens two ifaces that can reach each other.
    pub fn open_pair(&self) -> Result<[Iface; 2]> {
        let first = self.devices.as_ref().map(|names| names.first.as_str());
        let second = self.devices.as_ref().and_then(|names| names.second.as_deref()).or(first);
        rclink_host::open_pair(self.backend, [first, second], &Config::new())
            .with_context(|| self.cannot_open())
    }

    fn cannot_open(&self) -> String {
        let backend = self.backend;
        match &self.devices {
            None => format!("cannot open the {backend} backend"),
            Some(Names { first, second: None }) => format!("cannot open {backend} device {first}"),
            Some(Names { first, second: Some(second) }) => {
                format!("cannot open {backend} devices {first} and {second}")
            }
        }
    }
}

fn backend_parser() -> impl TypedValueParser<Value = Backend> {
    PossibleValuesParser::new(Backend::ALL.iter().map(Backend::to_string))
        .try_map(|name| name.parse::<Backend>())
}

fn parse_names(text: &str) -> Result<Names, &'static str> {
    match text.split(',').collect::<Vec<_>>()[..] {
        ref names if names.contains(&"") => Err("a device's name cannot be empty"),
        [first] => Ok(Names { first: first.into(), second: None }),
        [first, second] => Ok(Names { first: first.into(), second: Some(second.into()) }),
        _ => Err("name at most two devices"),
    }
}
