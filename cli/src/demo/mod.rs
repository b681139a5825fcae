//! `rclink demo`: moves a file by every method, and checks what arrived.

mod courier;
mod link;

use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use sha2::{Digest, Sha256};

use crate::devices::Devices;
use crate::output;
use courier::{Courier, MAX_PIECE};
use link::Link;

/// Moves one piece of the file, and appends what arrived to the vector.
type Method = fn(&mut Link, &mut Courier, &[u8], &mut Vec<u8>) -> Result<()>;

const METHODS: [(&str, Method); 4] = [
    ("am", |link, _, piece, arrived| link.send(piece, arrived)),
    ("put", |_, courier, piece, arrived| courier.put(piece, arrived)),
    ("get", |_, courier, piece, arrived| courier.get(piece, arrived)),
    ("tag", |_, courier, piece, arrived| courier.send(piece, arrived)),
];

/// How far the remote atomics count.
const COUNT: u64 = 1000;

#[derive(Debug, Args)]
pub struct Options {
    /// The file to move, of any size [default: this program]
    file: Option<PathBuf>,

    #[command(flatten)]
    devices: Devices,
}

pub fn run(options: &Options) -> Result<()> {
    let path = match &options.file {
        Some(path) => path.clone(),
        None => std::env::current_exe().context("cannot find this program; name a file")?,
    };
    let cannot_read = || format!("cannot read {}", path.display());
    let file = File::open(&path).with_context(cannot_read)?;
    let mut link = Link::new(options.devices.open_pair()?)?;
    let mut courier = Courier::new(options.devices.open_second_pair()?)?;

    // The file is read once, so it can be a pipe. An empty one still travels, as one empty piece.
    let mut summary = Summary::default();
    let (mut piece, mut arrived) = (Vec::new(), Vec::with_capacity(MAX_PIECE));
    loop {
        piece.clear();
        (&file).take(MAX_PIECE as u64).read_to_end(&mut piece).with_context(cannot_read)?;
        summary.original.add(&piece);
        for ((name, method), transfer) in METHODS.iter().zip(&mut summary.transfers) {
            arrived.clear();
            let start = Instant::now();
            method(&mut link, &mut courier, &piece, &mut arrived)
                .with_context(|| format!("moving by {name}"))?;
            transfer.time += start.elapsed();
            transfer.arrived.add(&arrived);
        }
        if piece.len() < MAX_PIECE {
            break;
        }
    }

    let start = Instant::now();
    summary.counted = courier.count(COUNT).context("counting with remote atomics")?;
    summary.counting_time = start.elapsed();

    let (path, len, backend) = (path.display(), summary.original.len, options.devices.backend);
    output::print(format_args!("{path}: {len} bytes over {backend}\n\n{summary}"))?;
    summary.verdict()
}

/// The length and the digest of a stream of bytes.
#[derive(Default)]
struct Fingerprint {
    len: u64,
    hasher: Sha256,
}

impl Fingerprint {
    fn add(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        self.hasher.update(bytes);
    }

    fn digest(&self) -> String {
        format!("{:x}", self.hasher.clone().finalize())
    }
}

#[derive(Default)]
struct Transfer {
    arrived: Fingerprint,
    time: Duration,
}

#[derive(Default)]
struct Summary {
    original: Fingerprint,
    transfers: [Transfer; METHODS.len()],
    counted: u64,
    counting_time: Duration,
}

impl Summary {
    fn verdict(&self) -> Result<()> {
        for ((name, _), transfer) in METHODS.iter().zip(&self.transfers) {
            let intact = transfer.arrived.digest() == self.original.digest();
            ensure!(intact, "what arrived by {name} differs from the file");
        }
        ensure!(self.counted == COUNT, "the atomics counted {} of {COUNT}", self.counted);
        Ok(())
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rate = |amount: u64, time: Duration, unit| {
            output::rate(amount as f64 / time.as_secs_f64().max(1e-9), unit)
        };
        let mut row = |name, rate: &str, result: &str| writeln!(f, "{name:<8}{rate:>13}  {result}");
        row("", "rate", "SHA-256")?;
        row("file", "", &self.original.digest())?;
        for ((name, _), Transfer { arrived, time }) in METHODS.iter().zip(&self.transfers) {
            row(name, &rate(arrived.len, *time, "B"), &arrived.digest())?;
        }
        let counted = format!("counted to {}", self.counted);
        row("atomics", &rate(COUNT, self.counting_time, "op"), &counted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(arrivals: [&str; 4], counted: u64) -> Summary {
        let mut summary = Summary { counted, ..Summary::default() };
        summary.original.add(b"abc");
        for (transfer, arrived) in summary.transfers.iter_mut().zip(arrivals) {
            transfer.arrived.add(arrived.as_bytes());
        }
        summary
    }

    #[test]
    fn a_differing_digest_or_count_fails_the_demo() {
        let failure = |summary: Summary| summary.verdict().unwrap_err().to_string();
        assert!(summary(["abc"; 4], COUNT).verdict().is_ok());
        assert!(failure(summary(["abd", "abc", "abc", "abc"], COUNT)).contains("by am"));
        assert!(failure(summary(["abc", "ab", "abc", "abc"], COUNT)).contains("by put"));
        assert!(failure(summary(["abc", "abc", "", "abc"], COUNT)).contains("by get"));
        assert!(failure(summary(["abc", "abc", "abc", "cba"], COUNT)).contains("by tag"));
        assert!(failure(summary(["abc"; 4], COUNT - 1)).contains("counted 999"));
    }
}
