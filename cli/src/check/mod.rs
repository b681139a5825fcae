//! `rclink check`: tries everything on the devices that are there, and reports what held.
//!
//! The initiator runs the checks against a target, which is always another process: the last check
//! has it die, and each process has a limit on locked memory of its own.

mod checks;
mod commands;
mod initiator;
mod report;
mod target;

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rclink_host::{Backend, DeviceName, connection};

use crate::devices::{AutoDevices, End};
use crate::wait::PATIENCE;
use crate::{output, settings};
use initiator::Initiator;
use report::{Finding, Host, Report};

#[derive(Debug, Args)]
pub struct Options {
    /// The host on which `rclink check --listen` waits [default: check within this host]
    #[arg(conflicts_with = "listen")]
    host: Option<String>,

    /// Wait on this IP address for another host, and serve its checks
    #[arg(long, value_name = "ADDR")]
    listen: Option<IpAddr>,

    /// The TCP port of the host that waits
    #[arg(short, long, default_value_t = 13338)]
    port: u16,

    #[command(flatten)]
    devices: AutoDevices,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,

    /// Be the target of the process that has started this one
    #[arg(long, hide = true)]
    child: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let is_between_hosts = options.host.is_some() || options.listen.is_some();
    let backend =
        options.devices.nic_or(if is_between_hosts { Backend::Tcp } else { Backend::Shm })?;
    ensure!(backend != Backend::Loopback, "loopback reaches no other process; try -b shm");
    if options.child {
        let devices = options.devices.lanes(backend, End::Second);
        let announce = |address| output::print(format_args!("{address}\n"));
        return target::serve(devices, (Ipv4Addr::LOCALHOST, 0).into(), PATIENCE, announce);
    }
    let devices = options.devices.lanes(backend, End::First);
    if is_between_hosts {
        options.devices.ensure_one_end()?;
    }
    if let Some(ip) = options.listen {
        let announce = |address| {
            output::note(format_args!("Waiting for a client on {address}"));
            Ok(())
        };
        return target::serve(devices, (ip, options.port).into(), Duration::MAX, announce);
    }

    let mut report = Report::new(Host::without_devices());
    if let Err(error) = examine(options, backend, devices, &mut report) {
        report.add(checks::SET_UP, Err(settings::blame(error)));
    }
    if options.json { output::print_json(&report) } else { output::print(&report) }?;
    report.verdict()
}

fn examine(
    options: &Options,
    backend: Backend,
    devices: Vec<DeviceName>,
    report: &mut Report,
) -> Result<()> {
    let mut worker = target::open(devices.clone())?;
    report.initiator = Host::of(&worker, &devices);
    let mut child = None;
    let (host, port) = match &options.host {
        Some(host) => (host.clone(), options.port),
        None => {
            let address = child.insert(LocalTarget::start(options, backend)?).address()?;
            (address.ip().to_string(), address.port())
        }
    };
    let control = connection::connect(&mut worker, (host.as_str(), port), PATIENCE);
    let greeted = control.context("cannot connect to the target").and_then(|control| {
        let mut initiator = Initiator::new(worker, control, (host, port));
        report.target = Some(initiator.greet().context("the target's first answer has not come")?);
        Ok(initiator)
    });
    match greeted {
        Ok(mut initiator) => run_checks(&mut initiator, report),
        Err(error) => report.add(checks::CONNECTION, Err(error)),
    }
    Ok(())
}

fn run_checks(initiator: &mut Initiator, report: &mut Report) {
    let mut is_connected = true;
    for (about, check) in checks::ALL {
        if is_connected && let Err(error) = initiator.reconnect() {
            report.add(checks::CONNECTION, Err(error));
            is_connected = false;
        }
        let skipped = || Ok(Finding::Skipped("there is no connection".into()));
        report.add(about, if is_connected { check(initiator) } else { skipped() });
    }
}

/// A target on this host, which does not outlive the checks.
struct LocalTarget(Child);

impl LocalTarget {
    fn start(options: &Options, backend: Backend) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["check", "--child", "-b", backend.name()]);
        command.args(options.devices.names().iter().flat_map(|names| ["-d", names]));
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        Ok(Self(command.spawn().context("cannot start the target process")?))
    }

    fn address(&mut self) -> Result<SocketAddr> {
        match self.0.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next()) {
            Some(line) => Ok(line?.parse()?),
            None => bail!("the target process could not start, and has said why on standard error"),
        }
    }
}

impl Drop for LocalTarget {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
