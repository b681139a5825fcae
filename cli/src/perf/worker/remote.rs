//! `ucp_put_bw`, `ucp_get` and `ucp_fadd`.

use std::mem;

use anyhow::Result;
use rclink::{Atomic, Buffer, RegionKey};

use super::End;
use super::source::Source;
use crate::perf::plan::Plan;
use crate::perf::roles::{Client, Peer, Server};
use crate::perf::word;

/// Puts as fast as the worker allows. In a verified run, the target checks each before the next.
pub struct Writer {
    end: End,
    source: Source,
    key: RegionKey,
}

impl Writer {
    pub fn new(mut end: End) -> Result<Self> {
        let window = end.window(2);
        Ok(Self { source: Source::new(&mut end, window)?, key: end.peer_key()?, end })
    }
}

impl Client for Writer {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| self.source.try_put(end, &self.key, number))?;
        if self.end.plan.verify {
            self.drain(number + 1, peer)?;
            self.end.exchange_notices(peer)?;
        }
        Ok(())
    }

    fn drain(&mut self, _count: u64, peer: &mut impl Peer) -> Result<()> {
        self.source.drain(&mut self.end, peer)?;
        let flush = self.end.worker.start_flush(self.end.peer)?;
        self.end.finish(flush, peer)
    }
}

/// The target of the puts, which takes part only to verify.
pub struct Target {
    end: End,
    /// A region lends no slice, so a put is checked in this copy.
    copy: Buffer,
    checked: u64,
}

impl Target {
    pub fn new(mut end: End) -> Result<Self> {
        let copy = if end.plan.verify { end.buffer()? } else { Buffer::default() };
        Ok(Self { end, copy, checked: 0 })
    }
}

impl Server for Target {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let busy = self.end.progress();
        if let Some(pattern) = self.end.pattern {
            self.end.answer_notice(|end| {
                end.region.read(0, &mut self.copy)?;
                pattern.check(self.checked, &self.copy)?;
                self.checked += 1;
                Ok(())
            })?;
        }
        Ok(busy)
    }

    fn finish(&mut self) -> Result<()> {
        if self.end.plan.verify { self.end.plan.expect_all(self.checked) } else { Ok(()) }
    }
}

/// The messages that gets read in turn. A verified run has two, so that each differs from the last.
pub fn slots(plan: &Plan) -> usize {
    1 + usize::from(plan.verify)
}

/// Gets into its own buffer, one at a time.
pub struct Reader {
    end: End,
    key: RegionKey,
    room: Buffer,
}

impl Reader {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { key: end.peer_key()?, room: end.buffer()?, end })
    }
}

impl Client for Reader {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        let Self { end, key, room } = self;
        let slot = number % slots(&end.plan) as u64;
        let get = end.worker.start_get(end.peer, key, slot * end.plan.size as u64, mem::take(room));
        *room = end.finish(get.map_err(|refused| refused.error)?, peer)?;
        end.pattern.as_ref().map_or(Ok(()), |pattern| pattern.check(slot, room))
    }
}

/// Holds the messages that are read.
pub struct Library(End);

impl Library {
    pub fn new(mut end: End) -> Result<Self> {
        if let Some(pattern) = end.pattern {
            let mut message = end.buffer()?;
            for slot in 0..slots(&end.plan) {
                pattern.fill(slot as u64, &mut message);
                end.region.write(slot * message.len(), &message)?;
            }
        }
        Ok(Self(end))
    }
}

impl Server for Library {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        Ok(self.0.progress())
    }
}

/// Counts in the server's word, one fetch-add at a time.
pub struct Counter {
    end: End,
    key: RegionKey,
}

impl Counter {
    pub fn new(end: End) -> Result<Self> {
        Ok(Self { key: end.peer_key()?, end })
    }
}

impl Client for Counter {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        let Self { end, key } = self;
        let found = if end.plan.size == 4 {
            let add = end.worker.start_atomic(end.peer, key, 0, Atomic::Add(1u32))?;
            end.finish(add, peer)?.into()
        } else {
            let add = end.worker.start_atomic(end.peer, key, 0, Atomic::Add(1u64))?;
            end.finish(add, peer)?
        };
        word::check_fetched(&end.plan, number, found)
    }
}

/// Holds the word.
pub struct Tally(End);

impl Tally {
    pub fn new(mut end: End) -> Result<Self> {
        word::start(&end.plan, &mut end.region)?;
        Ok(Self(end))
    }
}

impl Server for Tally {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        Ok(self.0.progress())
    }

    fn finish(&mut self) -> Result<()> {
        word::check_total(&self.0.plan, &self.0.region)
    }
}
