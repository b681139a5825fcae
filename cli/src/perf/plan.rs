//! What a run does, and whether a device can do it.

use std::fmt::{self, Display, Formatter};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rclink::transport::{AtomicKinds, Capabilities, Operations};
use serde::{Deserialize, Serialize};

use super::protocol::Protocol;

/// The most iterations, measured or not. Their sum cannot overflow.
pub const MAX_ITERATIONS: u64 = 1_000_000_000_000;

/// The most operations that a stream can be told to keep in flight.
pub const MAX_WINDOW: u16 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Test {
    /// Active messages in a ping-pong; half a round trip
    AmLat,
    /// A stream of active messages
    AmBw,
    /// Puts in a ping-pong; half a round trip
    PutLat,
    /// A stream of puts
    PutBw,
    /// Gets, one at a time
    Get,
    /// Atomic fetch-adds of 4 or 8 bytes, one at a time
    Fadd,
    /// Atomic compare-swaps of 4 or 8 bytes, one at a time
    Cswap,
    /// Tagged messages in a ping-pong; half a round trip
    TagLat,
    /// A stream of tagged messages
    TagBw,
    /// Synchronous tagged messages in a ping-pong; half a round trip
    TagSyncLat,
    /// A stream of a worker's puts
    UcpPutBw,
    /// A worker's gets, one at a time
    UcpGet,
    /// A worker's fetch-adds of 4 or 8 bytes, one at a time
    UcpFadd,
}

impl Test {
    /// The messages in one iteration, among which its time is shared.
    pub fn legs(self) -> u32 {
        if matches!(self, Self::AmLat | Self::PutLat | Self::TagLat | Self::TagSyncLat) {
            2
        } else {
            1
        }
    }

    /// Whether it runs on a worker, and not straight on the transport.
    pub fn uses_worker(self) -> bool {
        use Test::*;
        matches!(self, TagLat | TagBw | TagSyncLat | UcpPutBw | UcpGet | UcpFadd)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// Inline, with the request
    Short,
    /// Copied through a transport buffer
    Bcopy,
    /// Straight from or to registered memory
    Zcopy,
}

/// The parameters of a run, which the client sends to the server.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub test: Test,
    pub layout: Option<Layout>,
    pub protocol: Option<Protocol>,
    pub heap: bool,
    pub window: Option<u16>,
    pub size: usize,
    pub iterations: u64,
    pub warmup: u64,
    pub verify: bool,
    /// Chooses the data, so that nothing left by another run can pass for it.
    pub seed: u64,
}

impl Plan {
    /// All the iterations, measured or not.
    pub fn total(&self) -> u64 {
        self.warmup + self.iterations
    }

    /// Fails unless the server has `seen` every iteration.
    pub fn expect_all(&self, seen: u64) -> Result<()> {
        let total = self.total();
        ensure!(seen == total, "the server saw {seen} of {total} operations");
        Ok(())
    }

    /// Checks all that can be checked before connecting.
    pub fn check(&self, device: &Capabilities) -> Result<()> {
        let Self { test, size, .. } = *self;
        ensure!(
            (1..=MAX_ITERATIONS).contains(&self.iterations) && self.warmup <= MAX_ITERATIONS,
            "the iterations must number from 1 to {MAX_ITERATIONS}"
        );
        if let Some(window) = self.window {
            ensure!(
                matches!(test, Test::TagBw | Test::UcpPutBw),
                "-O is for tag_bw and ucp_put_bw"
            );
            ensure!(
                (1..=MAX_WINDOW).contains(&window),
                "the window must be from 1 to {MAX_WINDOW}"
            );
        }
        if matches!(test, Test::Fadd | Test::Cswap | Test::UcpFadd) {
            ensure!(matches!(size, 4 | 8), "{test} needs a size of 4 or 8 bytes, not {size}");
            ensure!(self.protocol.is_none(), "{test} has no protocol to force");
        }
        if test.uses_worker() {
            ensure!(
                self.layout.is_none(),
                "{test} has no layouts; force a protocol with --protocol"
            );
            return Ok(());
        }
        ensure!(
            !self.heap && self.protocol.is_none(),
            "--heap and --protocol are for the tag_ and ucp_ tests, and not for {test}"
        );
        self.fit(device).map(drop)
    }

    /// Checks a test of the transport against a device, and settles its layout.
    pub fn fit(&self, device: &Capabilities) -> Result<Layout> {
        let (needs, limits) = match self.test {
            Test::AmLat | Test::AmBw => {
                let zcopy = self.layout == Some(Layout::Zcopy);
                let needs = if zcopy { Operations::AM_ZCOPY } else { Operations::empty() };
                (needs, [device.max_am_short, device.max_am_bcopy, device.max_am_zcopy])
            }
            Test::PutLat | Test::PutBw => (
                Operations::PUT,
                [device.max_put_short, device.max_put_bcopy, device.max_put_zcopy],
            ),
            Test::Get => (
                Operations::GET,
                [device.max_get_short, device.max_get_bcopy, device.max_get_zcopy],
            ),
            Test::Fadd => return self.fit_atomic(device, AtomicKinds::ADD),
            Test::Cswap => return self.fit_atomic(device, AtomicKinds::COMPARE_SWAP),
            test => bail!("{test} has no layouts"),
        };
        let Self { test, size, .. } = *self;
        let backend = device.backend;
        let what = self.layout.map_or(test.to_string(), |layout| format!("{test} -D {layout}"));
        ensure!(device.operations.contains(needs), "this {backend} device cannot run {what}");
        ensure!(
            size > 0 || test != Test::PutLat,
            "put_lat watches the last byte, so it needs a size of at least 1"
        );

        let mut allowed = [Layout::Short, Layout::Bcopy, Layout::Zcopy]
            .into_iter()
            .zip(limits)
            .filter(|&(layout, _)| self.layout.is_none_or(|wanted| wanted == layout));
        let most = allowed.clone().map(|(_, limit)| limit).max().unwrap_or(0);
        allowed.find(|&(_, limit)| size <= limit).map(|(layout, _)| layout).with_context(|| {
            format!("size {size} is too large: {what} on {backend} moves at most {most} bytes")
        })
    }

    fn fit_atomic(&self, device: &Capabilities, kind: AtomicKinds) -> Result<Layout> {
        let Self { test, size, .. } = *self;
        ensure!(
            self.layout.is_none_or(|layout| layout == Layout::Short),
            "{test} has only the short layout"
        );
        let kinds = if size == 4 { device.atomics32 } else { device.atomics64 };
        ensure!(kinds.contains(kind), "this {} device has no {size}-byte {test}", device.backend);
        Ok(Layout::Short)
    }
}

impl Display for Test {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
