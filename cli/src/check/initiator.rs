//! The side that runs the checks: its two connections, and the steps that checks share.

use anyhow::{Result, bail, ensure};
use rclink::prelude::*;
use rclink::transport::{Capabilities, EndpointCounters};
use rclink::{Filter, Label, Peer, RegionKey};
use rclink_host::{Sleeping, Worker, connection};

use super::commands::{Command, DATA, Memory, Reply, hear, lend, say, with_buffer};
use super::report::Host;
use crate::wait::PATIENCE;

pub struct Initiator {
    pub worker: Worker,
    /// The connection for commands.
    pub control: Peer,
    /// The connection under test. Each check has a new one, so that a failure stays its own.
    pub peer: Peer,
    /// The host and port on which the target listens.
    target: (String, u16),
}

impl Initiator {
    pub fn new(worker: Worker, control: Peer, target: (String, u16)) -> Self {
        Self { worker, control, peer: control, target }
    }

    pub fn ask(&mut self, command: &Command) -> Result<Reply> {
        say(&mut self.worker, self.control, command)?;
        // The target may first have to wait out the last check's failure.
        match hear(&mut self.worker, self.control, Sleeping(2 * PATIENCE))? {
            Reply::Failed(reason) => bail!("on the target: {}", reason.escape_debug()),
            reply => Ok(reply),
        }
    }

    fn ask_for_bytes(&mut self, command: &Command) -> Result<Vec<u8>> {
        match self.ask(command)? {
            Reply::Packed(bytes) => Ok(bytes),
            _ => bail!("the target has answered another command"),
        }
    }

    pub fn greet(&mut self) -> Result<Host> {
        match self.ask(&Command::Describe)? {
            Reply::Host(host) => Ok(host),
            _ => bail!("the target has answered another command"),
        }
    }

    pub fn reconnect(&mut self) -> Result<()> {
        let old = std::mem::replace(&mut self.peer, self.control);
        if old != self.control {
            self.worker.abort(old)?;
        }
        self.ask(&Command::Accept)?;
        self.peer = connection::connect(&mut self.worker, &self.target, PATIENCE)?;
        Ok(())
    }

    /// Has the target expose a region of zeros.
    pub fn region(&mut self, has_cpu_atomics: bool) -> Result<RegionKey> {
        Ok(RegionKey::from_bytes(&self.ask_for_bytes(&Command::Expose { has_cpu_atomics })?)?)
    }

    /// What the device of the primary lane can do.
    pub fn capabilities(&self) -> Capabilities {
        let lane = self.worker.snapshot().peer(self.peer).and_then(|peer| peer.endpoint);
        *self.worker.ifaces()[lane.map_or(0, |(iface, _)| iface)].capabilities()
    }

    /// A counter of one iface, summed over its endpoints.
    pub fn count(&self, iface: usize, counter: fn(&EndpointCounters) -> u64) -> u64 {
        let snapshot = self.worker.ifaces()[iface].snapshot();
        snapshot.endpoints().map(|endpoint| counter(&endpoint.counters)).sum()
    }

    /// Sends `count` messages from one buffer, and checks that each comes back as it went.
    pub fn echo(&mut self, label: Label, len: usize, count: usize, memory: Memory) -> Result<()> {
        self.ask(&Command::Echo { len, count, memory })?;
        let (peer, wanted) = (self.peer, Filter::from(DATA).only_from(self.peer));
        with_buffer(&mut self.worker, (len, memory), |worker, buffer| {
            (0..count).try_for_each(|round| {
                let bytes = pattern(len + round, len);
                buffer.copy_from_slice(&bytes);
                lend(worker, buffer, |worker, buffer| worker.start_send(peer, label, buffer))?;
                buffer.fill(0);
                lend(worker, buffer, |worker, buffer| worker.start_receive(wanted, buffer))?;
                compare(buffer, &bytes)
            })
        })
    }

    /// Puts `len` bytes, and checks that a get finds them.
    pub fn put_and_get(&mut self, key: &RegionKey, len: usize, memory: Memory) -> Result<()> {
        let (peer, bytes) = (self.peer, pattern(len + memory as usize, len));
        let offset = key.len().saturating_sub(len as u64);
        with_buffer(&mut self.worker, (len, memory), |worker, buffer| {
            buffer.copy_from_slice(&bytes);
            lend(worker, buffer, |worker, buffer| worker.start_put(peer, key, offset, buffer))?;
            worker.flush(peer, Sleeping(PATIENCE))?;
            buffer.fill(0);
            lend(worker, buffer, |worker, buffer| worker.start_get(peer, key, offset, buffer))?;
            compare(buffer, &bytes)
        })
    }
}

/// Bytes that are never zero. Their period is prime, so a fragment in the wrong place shows.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: [u8; 251] = std::array::from_fn(|index| ((index + seed) % 251 + 1) as u8);
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

pub fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    let first_wrong = || found.iter().zip(expected).take_while(|(a, b)| a == b).count();
    let len = expected.len();
    ensure!(found == expected, "byte {} of {len} has arrived changed", first_wrong());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_or_shifted_byte_is_found() {
        let (bytes, mut changed) = (pattern(3, 9000), pattern(3, 9000));
        assert!(compare(&changed, &bytes).is_ok());
        changed.copy_within(0..4096, 4096);
        let error = compare(&changed, &bytes).unwrap_err();
        assert_eq!(error.to_string(), "byte 4096 of 9000 has arrived changed");
    }
}
