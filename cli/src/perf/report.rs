//! The result of a run.

use anyhow::Result;
use rclink_host::Backend;
use serde::{Deserialize, Serialize};

use super::meter::Timing;
use super::plan::{Plan, Test};
use crate::output;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    figures: Figures,
    /// The layout or the protocol.
    method: String,
    pub verified: bool,
}

/// What `--json` prints. Scripts rely on these keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Figures {
    test: Test,
    backend: String,
    size: usize,
    iterations: u64,
    avg_us: f64,
    p50_us: f64,
    p99_us: f64,
    msg_per_s: f64,
    bytes_per_s: f64,
}

impl Report {
    pub fn new(plan: &Plan, backend: Backend, method: String, timing: Timing) -> Self {
        let figures = Figures {
            test: plan.test,
            backend: backend.to_string(),
            size: plan.size,
            iterations: plan.iterations,
            avg_us: timing.mean * 1e6,
            p50_us: timing.p50 * 1e6,
            p99_us: timing.p99 * 1e6,
            msg_per_s: 1.0 / timing.mean,
            bytes_per_s: plan.size as f64 / timing.mean,
        };
        Self { figures, method, verified: plan.verify }
    }

    pub fn print(&self, json: bool) -> Result<()> {
        if json { output::print_json(&self.figures) } else { output::print(self.table()) }
    }

    fn table(&self) -> String {
        let Self { figures, method, verified } = self;
        let Figures { test, backend, size, .. } = figures;
        let columns = [
            ("iterations", figures.iterations.to_string()),
            ("avg (us)", format!("{:.3}", figures.avg_us)),
            ("p50 (us)", format!("{:.3}", figures.p50_us)),
            ("p99 (us)", format!("{:.3}", figures.p99_us)),
            ("message rate", output::rate(figures.msg_per_s, "msg")),
            ("bandwidth", output::rate(figures.bytes_per_s, "B")),
        ];
        let (titles, values): (Vec<_>, Vec<_>) = columns
            .iter()
            .map(|(title, value)| {
                let width = title.len().max(value.len());
                (format!("{title:>width$}"), format!("{value:>width$}"))
            })
            .unzip();
        let (titles, values) = (titles.join("   "), values.join("   "));
        let halved = if test.legs() == 2 { ", half a round trip" } else { "" };
        let verified = match test {
            _ if *verified => ", every byte verified",
            Test::AmLat | Test::AmBw | Test::TagLat | Test::TagSyncLat | Test::TagBw => {
                ", every cache line written and read"
            }
            _ => ", data untouched",
        };
        format!(
            "{test} on {backend}: {size} bytes, {method}{halved}{verified}\n\n{titles}\n{values}\n"
        )
    }
}
