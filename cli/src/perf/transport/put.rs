//! `put_lat` and `put_bw`.
//!
//! A plain ping-pong watches the last byte of its memory. That byte may land before the others,
//! so in a verified run a notice follows each put, and the target waits for that.

use anyhow::Result;
use rclink::Buffer;
use rclink::prelude::*;
use rclink::transport::RemoteKey;

use super::source::{Source, allocate, marker};
use super::{End, Slots};
use crate::perf::roles::{Client, Peer, Server};

/// Puts into the peer's memory.
struct Writer {
    source: Source,
    key: RemoteKey,
    slots: Slots,
}

impl Writer {
    fn new(end: &mut End) -> Result<Self> {
        Ok(Self { source: Source::new(end)?, key: end.peer_key()?, slots: Slots::of(&end.plan) })
    }

    #[inline]
    fn try_put(&mut self, end: &mut End, number: u64) -> Result<bool> {
        let accepted = self.source.try_put(end, self.key.at(self.slots.offset(number)), number)?;
        if accepted && end.plan.verify {
            end.notify()?;
        }
        Ok(accepted)
    }
}

/// Watches for the peer's puts.
struct Watcher {
    seen: u64,
    slots: Slots,
    /// A region lends no slice, so a put is checked in this copy.
    copy: Buffer,
}

impl Watcher {
    fn new(end: &mut End) -> Result<Self> {
        let copy = if end.plan.verify { allocate(end)? } else { Buffer::default() };
        Ok(Self { seen: 0, slots: Slots::of(&end.plan), copy })
    }

    /// Counts the next put if it has arrived, and says whether it had.
    #[inline]
    fn poll(&mut self, end: &End) -> Result<bool> {
        let arrived = match &end.pattern {
            None => {
                let mut last = [0];
                end.region.read(end.plan.size - 1, &mut last)?;
                last == [marker(self.seen)]
            }
            Some(pattern) if end.inbox.notices > self.seen => {
                end.region.read(self.slots.offset(self.seen) as usize, &mut self.copy)?;
                pattern.check(self.seen, &self.copy)?;
                true
            }
            Some(_) => false,
        };
        self.seen += u64::from(arrived);
        Ok(arrived)
    }
}

/// Puts, and waits for the peer to put back.
pub struct Ping {
    end: End,
    writer: Writer,
    watcher: Watcher,
}

impl Ping {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { writer: Writer::new(&mut end)?, watcher: Watcher::new(&mut end)?, end })
    }
}

impl Client for Ping {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| self.writer.try_put(end, number))?;
        self.end.wait_until(peer, |end| self.watcher.poll(end))
    }
}

/// Answers each put with one of the same size.
pub struct Pong {
    end: End,
    writer: Writer,
    watcher: Watcher,
    answered: u64,
}

impl Pong {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self {
            writer: Writer::new(&mut end)?,
            watcher: Watcher::new(&mut end)?,
            end,
            answered: 0,
        })
    }
}

impl Server for Pong {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let busy = self.end.progress()?;
        let owed = self.answered < self.watcher.seen || self.watcher.poll(&self.end)?;
        let answered = owed && self.writer.try_put(&mut self.end, self.answered)?;
        self.answered += u64::from(answered);
        Ok(busy || answered)
    }

    fn finish(&mut self) -> Result<()> {
        self.end.plan.expect_all(self.watcher.seen)
    }
}

/// Puts as fast as the device allows. In a verified run, it reuses a slot only once the target
/// has sent notice of having checked it.
pub struct Stream {
    end: End,
    writer: Writer,
}

impl Stream {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { writer: Writer::new(&mut end)?, end })
    }
}

impl Client for Stream {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| {
            let slot_free =
                !end.plan.verify || number < end.inbox.notices + self.writer.slots.count;
            Ok(slot_free && self.writer.try_put(end, number)?)
        })
    }

    fn drain(&mut self, count: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| {
            let checked = !end.plan.verify || end.inbox.notices >= count;
            Ok(checked && end.iface.poll_flush(end.endpoint)?)
        })
    }
}

/// The target of a stream, which takes part only to verify.
pub struct Sink {
    end: End,
    watcher: Watcher,
}

impl Sink {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { watcher: Watcher::new(&mut end)?, end })
    }
}

impl Server for Sink {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let busy = self.end.progress()?;
        while self.end.plan.verify && self.watcher.poll(&self.end)? {
            self.end.notify()?;
        }
        Ok(busy)
    }

    fn finish(&mut self) -> Result<()> {
        if self.end.plan.verify { self.end.plan.expect_all(self.watcher.seen) } else { Ok(()) }
    }
}
