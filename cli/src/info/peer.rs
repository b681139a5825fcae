//! What a worker on `auto_devices` makes of each device, when it connects to one other worker.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use anyhow::{Context, Result};
use rclink::{Peer, Verdict};
use rclink_host::{AutoWorker, Sleeping, connection};
use serde::Serialize;

use super::LeftOut;
use crate::wait::PATIENCE;
use crate::{output, settings};

#[derive(Serialize)]
pub struct PeerInfo {
    backend: &'static str,
    is_fallback: bool,
    devices: Vec<Finding>,
    left_out: Vec<LeftOut>,
}

#[derive(Serialize)]
struct Finding {
    device: String,
    is_used: bool,
    verdict: String,
}

impl PeerInfo {
    /// Connects to the worker that listens at `address`, as any client does.
    pub fn of_server(address: &str) -> Result<Self> {
        let mut auto = settings::allocator().open_auto_worker(&settings::config())?;
        let peer = connection::connect(&mut auto.worker, address, PATIENCE)
            .with_context(|| format!("cannot connect to {address}"))?;
        Self::of(auto, peer)
    }

    /// Waits at `address` for one client.
    pub fn of_client(address: &str) -> Result<Self> {
        let mut auto = settings::allocator().open_auto_worker(&settings::config())?;
        let mut listener = connection::listen(address)?;
        output::note(format_args!("Waiting for a client on {}", listener.local_addr()));
        let peer = listener.accept(&mut auto.worker, Duration::MAX)?;
        Self::of(auto, peer)
    }

    fn of(mut auto: AutoWorker, peer: Peer) -> Result<Self> {
        let choice = auto.worker.devices(peer)?;
        // The other side may have closed first, and the answer stands either way.
        let _ = auto.worker.close(peer, Sleeping(PATIENCE));
        let findings =
            auto.opened.iter().zip(choice.iter()).map(|(device, (_, verdict))| Finding {
                device: device.to_string(),
                is_used: verdict == Verdict::Used,
                verdict: verdict.to_string(),
            });
        Ok(Self {
            backend: choice.backend(),
            is_fallback: choice.is_fallback(),
            devices: findings.collect(),
            left_out: auto.left_out.iter().map(LeftOut::new).collect(),
        })
    }
}

impl Display for PeerInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let remark = if self.is_fallback { ", though there is an RDMA device" } else { "" };
        writeln!(f, "The peer is reached over {}{remark}.", self.backend)?;
        for Finding { device, verdict, .. } in &self.devices {
            writeln!(f, "  {device} {verdict}")?;
        }
        for LeftOut { device, reason } in &self.left_out {
            writeln!(f, "  {device} is left out: {reason}")?;
        }
        Ok(())
    }
}
