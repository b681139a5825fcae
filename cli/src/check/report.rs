//! The report: the two hosts, and what each check found.

use std::fmt::{self, Display, Formatter};
use std::fs;

use anyhow::{Result, ensure};
use rclink::prelude::*;
use rclink_host::{DeviceName, Worker};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub struct About {
    pub name: &'static str,
    pub remedy: &'static str,
}

/// What a check says if it does not fail.
#[derive(Debug)]
pub enum Finding {
    Passed(String),
    /// It could not run here.
    Skipped(String),
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub initiator: Host,
    pub target: Option<Host>,
    checks: Vec<Row>,
}

#[derive(Debug, Serialize)]
struct Row {
    name: &'static str,
    result: Verdict,
    detail: String,
    remedy: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Passed,
    Skipped,
    Failed,
}

/// It has no name or address, so that a report can be passed on as it is.
#[derive(Debug, Deserialize, Serialize)]
pub struct Host {
    version: String,
    kernel: String,
    memlock_bytes: Option<u64>,
    devices: Vec<Device>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Device {
    backend: String,
    /// What sysfs says of a verbs device: its driver, its board and its firmware.
    model: Vec<String>,
    bandwidth_mb_s: u32,
    operations: Vec<String>,
}

impl Host {
    pub fn without_devices() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            memlock_bytes: getrlimit(Resource::Memlock).current,
            devices: Vec::new(),
        }
    }

    pub fn of(worker: &Worker, names: &[DeviceName]) -> Self {
        let devices = worker.ifaces().iter().zip(names).map(|(iface, name)| {
            let can = iface.capabilities();
            Device {
                backend: can.backend.into(),
                model: name.name().map(model).unwrap_or_default(),
                bandwidth_mb_s: can.performance.bandwidth_mb_s,
                operations: can.operations.iter_names().map(|it| it.0.to_lowercase()).collect(),
            }
        });
        Self { devices: devices.collect(), ..Self::without_devices() }
    }
}

fn model(port: &str) -> Vec<String> {
    let device = port.split(':').next().unwrap_or(port);
    let read = |file| fs::read_to_string(format!("/sys/class/infiniband/{device}/{file}")).ok();
    let facts = ["hca_type", "board_id", "fw_ver"].into_iter().filter_map(read);
    let facts = facts.map(|fact| fact.trim().to_owned()).filter(|fact| !fact.is_empty());
    read("node_type").map(|_| port.to_owned()).into_iter().chain(facts).collect()
}

impl Report {
    pub fn new(initiator: Host) -> Self {
        Self { initiator, target: None, checks: Vec::new() }
    }

    pub fn add(&mut self, About { name, remedy }: About, found: Result<Finding>) {
        let (result, detail, remedy) = match found {
            Ok(Finding::Passed(detail)) => (Verdict::Passed, detail, None),
            Ok(Finding::Skipped(detail)) => (Verdict::Skipped, detail, None),
            Err(error) => (Verdict::Failed, format!("{error:#}"), Some(remedy)),
        };
        self.checks.push(Row { name, result, detail, remedy });
    }

    pub fn verdict(&self) -> Result<()> {
        let failed = self.checks.iter().filter(|row| row.result == Verdict::Failed);
        let failed = Vec::from_iter(failed.map(|row| row.name));
        ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
        Ok(())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "initiator: {}", self.initiator)?;
        self.target.iter().try_for_each(|target| write!(f, "target: {target}"))?;
        writeln!(f)?;
        for Row { name, result, detail, remedy } in &self.checks {
            let result = match result {
                Verdict::Passed => "passed",
                Verdict::Skipped => "skipped",
                Verdict::Failed => "FAILED",
            };
            writeln!(f, "{name:<18}{result:<9}{detail}")?;
            remedy.map_or(Ok(()), |remedy| writeln!(f, "{:<18}{:<9}{remedy}", "", "remedy"))?;
        }
        Ok(())
    }
}

/// The target's words are escaped, so that they stay text.
impl Display for Host {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let memlock =
            self.memlock_bytes.map_or("unlimited".into(), |bytes| (bytes >> 10).to_string());
        let (version, kernel) = (self.version.escape_debug(), self.kernel.escape_debug());
        writeln!(f, "rclink {version}, Linux {kernel}, ulimit -l {memlock}")?;
        for Device { backend, model, bandwidth_mb_s, operations } in &self.devices {
            let name = [std::slice::from_ref(backend), model].concat().join(" ");
            let line = format!("{name}, {bandwidth_mb_s} MB/s: {}", operations.join(", "));
            writeln!(f, "  {}", line.escape_debug())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_targets_words_stay_text() {
        let host = Host { kernel: "6.1\u{1b}[2J\nmessages".into(), ..Host::without_devices() };
        assert!(host.to_string().contains(r"Linux 6.1\u{1b}[2J\nmessages,"), "{host}");
    }
}
