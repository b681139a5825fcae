//! `rclink proto`: which protocol serves which sizes, and why.

mod plot;

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use rclink::proto::{
    Cost, Estimate, LaneShare, MemoryKind, Operation, Reason, Selector, SizeRange,
};
use rclink_host::connect_workers;
use serde::Serialize;

use crate::devices::Devices;
use crate::output;

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    devices: Devices,

    /// The kind of the local memory
    #[arg(long, value_enum, default_value_t = Memory::Plain)]
    memory: Memory,

    /// Cost an operation by the time that it adds to a stream, not the time that it takes alone
    #[arg(long)]
    pipelined: bool,

    /// Print the ranges as JSON
    #[arg(long)]
    json: bool,

    /// Also plot the cost lines and their crossings in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Memory {
    /// A `Vec`, or a buffer that is not registered
    Plain,
    /// A registered buffer
    Registered,
    /// A registered buffer that the device allocated
    Device,
}

impl Options {
    fn selector(&self, operation: Operation) -> Selector {
        let mut selector = Selector::new(operation);
        selector.pipelined = self.pipelined;
        selector.memory = match self.memory {
            Memory::Plain => MemoryKind::Unregistered,
            Memory::Registered => MemoryKind::Registered,
            Memory::Device => MemoryKind::Device,
        };
        selector
    }

    fn title(&self) -> String {
        let timing = if self.pipelined { "each operation of a stream" } else { "a lone operation" };
        let memory = match self.memory {
            Memory::Plain => "memory that is not registered",
            Memory::Registered => "a registered buffer",
            Memory::Device => "the device's own memory",
        };
        format!("{}: estimated time of {timing} on {memory}", self.devices.backend)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let ([mut a, mut b], devices) = options.devices.open_workers()?;
    let (peer, _) = connect_workers(&mut a, &mut b)?;
    let explain = |&operation: &Operation| {
        let selector = options.selector(operation);
        let explanation = a.explain(peer, selector)?;
        let (ranges, offers) = (explanation.ranges().collect(), explanation.estimates().collect());
        let lane = |lane: LaneShare| Lane {
            device: devices[lane.iface].to_string(),
            bandwidth_mb_s: lane.bandwidth_mb_s,
            share: lane.share,
        };
        let lanes = explanation.lanes().map(lane).collect();
        let split = explanation.striped_from().map(|from| Split { from, lanes });
        Ok(Table { selector, ranges, offers, split })
    };
    let tables = Operation::ALL.iter().map(explain).collect::<Result<Vec<_>>>()?;

    let title = options.title();
    if let Some(path) = &options.svg {
        std::fs::write(path, plot::Figure { title: &title, tables: &tables }.to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if options.json {
        return output::print_json(&Vec::from_iter(tables.iter().map(Summary::of)));
    }
    output::print(tables.iter().fold(title + "\n", |text, table| format!("{text}\n{table}")))
}

/// The protocols of one operation.
struct Table {
    selector: Selector,
    ranges: Vec<SizeRange>,
    offers: Vec<Estimate>,
    split: Option<Split>,
}

/// How gets and puts in place are striped.
#[derive(Clone, Serialize)]
struct Split {
    from: u64,
    lanes: Vec<Lane>,
}

#[derive(Clone, Serialize)]
struct Lane {
    device: String,
    bandwidth_mb_s: u32,
    share: f64,
}

/// Sizes over which a protocol's cost is one straight line.
struct Line {
    min: u64,
    max: u64,
    cost: Cost,
}

impl Line {
    fn nanos_at(&self, size: f64) -> f64 {
        self.cost.fixed_ns() + self.cost.ns_per_byte() * size
    }
}

impl Table {
    /// The lines of an offer, cut to the sizes from `min` to `max`.
    fn lines(&self, offer: &Estimate, min: u64, max: u64) -> impl Iterator<Item = Line> {
        let mut start = offer.min();
        let lines = offer.ranges().iter().map(move |range| Line {
            min: std::mem::replace(&mut start, range.max.saturating_add(1)).max(min),
            max: range.max.min(max),
            cost: range.cost(self.selector.pipelined),
        });
        lines.filter(|line| line.min <= line.max)
    }

    /// Each line of each protocol that was chosen, in order of size.
    fn envelope(&self) -> impl Iterator<Item = (&SizeRange, &Estimate, Line)> {
        self.ranges.iter().flat_map(move |served| {
            let offers = self.offers.iter().filter(|offer| offer.name() == served.protocol);
            offers.flat_map(move |offer| {
                let lines = self.lines(offer, served.min, served.max.unwrap_or(u64::MAX));
                lines.map(move |line| (served, offer, line))
            })
        })
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.selector.operation.name())?;
        if self.ranges.is_empty() {
            return writeln!(f, "  no protocol: the device cannot do this");
        }
        let mut row = |sizes: &str, protocol: &str, why: &str, cost: &str, how: &dyn Display| {
            writeln!(f, "  {sizes:<18}{protocol:<13}{why:<13}{cost:<22}{how}")
        };
        row("bytes (n)", "protocol", "why", "nanoseconds", &"how")?;
        for (served, offer, Line { min, max, cost }) in self.envelope() {
            let sizes = if max == u64::MAX { format!("{min}..") } else { format!("{min}..{max}") };
            let why = match served.reason {
                Reason::Cheapest => "cheapest",
                Reason::Forced => "forced",
                _ => "last resort",
            };
            let cost = format!("{:.0} + {:.4} n", cost.fixed_ns(), cost.ns_per_byte());
            row(&sizes, served.protocol, why, &cost, offer)?;
        }
        if let Some(Split { from, lanes }) = &self.split {
            let part = |lane: &Lane| format!("{:.0}% on {}", 100.0 * lane.share, lane.device);
            let parts = Vec::from_iter(lanes.iter().map(part)).join(", ");
            writeln!(f, "  reads and writes are striped from {from} bytes: {parts}")?;
        }
        let is_unused = |name: &&str| self.ranges.iter().all(|served| served.protocol != *name);
        match &Vec::from_iter(self.offers.iter().map(Estimate::name).filter(is_unused))[..] {
            [] => Ok(()),
            unused => writeln!(f, "  never chosen: {}", unused.join(", ")),
        }
    }
}

/// A table as JSON.
#[derive(Serialize)]
struct Summary {
    operation: &'static str,
    ranges: Vec<Range>,
    #[serde(skip_serializing_if = "Option::is_none")]
    split: Option<Split>,
}

#[derive(Serialize)]
struct Range {
    min: u64,
    max: Option<u64>,
    protocol: &'static str,
}

impl Summary {
    fn of(table: &Table) -> Self {
        let range =
            |&SizeRange { min, max, protocol, .. }: &SizeRange| Range { min, max, protocol };
        let ranges = table.ranges.iter().map(range).collect();
        Self { operation: table.selector.operation.name(), ranges, split: table.split.clone() }
    }
}
