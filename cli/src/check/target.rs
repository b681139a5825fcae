//! The side that does what the checks ask of it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rclink::prelude::*;
use rclink::{Access, AtomicMode, Filter, Peer, Region, RegionKey};
use rclink_host::{DeviceName, Sleeping, Worker, connection};

use super::commands::{Command, DATA, MAX_LEN, Memory, Reply, hear, lend, say, with_buffer};
use super::report::Host;
use crate::wait::PATIENCE;
use crate::{output, settings};

const MAX_TRIES: usize = 1 << 16;

pub fn open(devices: Vec<DeviceName>) -> Result<Worker> {
    let names = Vec::from_iter(devices.iter().map(DeviceName::to_string)).join(", ");
    let worker = settings::allocator().open_worker(devices, &settings::config());
    worker.with_context(|| format!("cannot open {names}"))
}

/// Waits for one initiator, and serves it until it has this process die.
pub fn serve(
    devices: Vec<DeviceName>,
    address: SocketAddr,
    timeout: Duration,
    announce: impl FnOnce(SocketAddr) -> Result<()>,
) -> Result<()> {
    let mut worker = open(devices.clone())?;
    let mut listener = connection::listen(address)?;
    announce(listener.local_addr())?;
    let control = listener.accept(&mut worker, timeout)?;
    let mut target = Target { worker, listener, devices, control, peer: None, region: None };
    loop {
        let command = hear(&mut target.worker, control, Sleeping(6 * PATIENCE))
            .context("the initiator has gone before its last check")?;
        if let Err(error) = target.obey(command) {
            say(&mut target.worker, control, &Reply::Failed(format!("{error:#}")))?;
        }
    }
}

struct Target {
    worker: Worker,
    listener: connection::Listener,
    devices: Vec<DeviceName>,
    control: Peer,
    /// The connection under test.
    peer: Option<Peer>,
    region: Option<(Region, RegionKey)>,
}

impl Target {
    /// Replies to `command`, unless it fails.
    fn obey(&mut self, command: Command) -> Result<()> {
        let reply = match command {
            Command::Describe => Reply::Host(Host::of(&self.worker, &self.devices)),
            Command::Accept => return self.accept(),
            Command::Echo { len, count, memory } => return self.echo(len, count, memory),
            Command::Expose { has_cpu_atomics } => {
                self.revoke()?;
                let mode = if has_cpu_atomics { AtomicMode::Cpu } else { AtomicMode::Device };
                let buffer = settings::allocator().allocate(MAX_LEN)?;
                let key = self.expose(Region::with_atomic_mode(buffer, mode))?;
                Reply::Packed(key.to_bytes().to_vec())
            }
            Command::ReuseKey { tries } => self.reuse_key(tries)?,
            Command::Die => std::process::exit(0),
        };
        say(&mut self.worker, self.control, &reply)
    }

    fn accept(&mut self) -> Result<()> {
        self.revoke()?;
        if let Some(peer) = self.peer.take() {
            self.worker.abort(peer)?;
        }
        say(&mut self.worker, self.control, &Reply::Ready)?;
        // The initiator has had its reply, and finds a failure by itself.
        self.peer = self.listener.accept(&mut self.worker, PATIENCE).ok();
        Ok(())
    }

    fn echo(&mut self, len: usize, count: usize, memory: Memory) -> Result<()> {
        let (control, peer) = (self.control, self.peer.context("no connection is under test")?);
        ensure!(len <= MAX_LEN, "a message of {len} bytes is too long");
        with_buffer(&mut self.worker, (len, memory), |worker, buffer| {
            say(worker, control, &Reply::Ready)?;
            let echoed = (0..count).try_for_each(|_| {
                let wanted = Filter::from(DATA).only_from(peer);
                lend(worker, buffer, |worker, buffer| worker.start_receive(wanted, buffer))?;
                lend(worker, buffer, |worker, buffer| worker.start_send(peer, DATA, buffer))
            });
            // The initiator has had its reply, and finds the failure by itself.
            if let Err(error) = echoed {
                output::note(format_args!("The target could not echo {len} bytes: {error:#}"));
            }
            Ok(())
        })
    }

    fn expose(&mut self, mut region: Region) -> Result<RegionKey> {
        let key = self.worker.expose(&mut region, Access::all())?;
        Ok(self.region.insert((region, key)).1)
    }

    fn revoke(&mut self) -> Result<Option<(Region, RegionKey)>> {
        let Some((mut region, key)) = self.region.take() else { return Ok(None) };
        self.worker.revoke(&mut region)?;
        Ok(Some((region, key)))
    }

    fn reuse_key(&mut self, tries: usize) -> Result<Reply> {
        // In a packed key, this is where the first device's rkey lies.
        let rkey = |key: &RegionKey| key.to_bytes()[9..13].to_vec();
        let (mut first, mut key, mut at) = (None, Vec::new(), None);
        for attempt in 1..=tries.min(MAX_TRIES) {
            let (region, old) = self.revoke()?.context("no region is exposed")?;
            let new = self.expose(region)?;
            key = new.to_bytes().to_vec();
            if rkey(&new) == rkey(first.get_or_insert(old)) {
                at = Some(attempt);
                break;
            }
        }
        Ok(Reply::Reused { key, at })
    }
}
