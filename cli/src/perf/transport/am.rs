//! `am_lat` and `am_bw`. The inbox checks each message where it arrives.

use anyhow::Result;

use super::End;
use super::source::Source;
use crate::perf::roles::{Client, Peer, Server};

/// Waits for the last answer, and sends a message. The clock is then read while that is in flight,
/// which is where `ucx_perftest` reads it in this test.
pub struct Ping {
    end: End,
    source: Source,
}

impl Ping {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { source: Source::new(&mut end)?, end })
    }
}

impl Client for Ping {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        self.drain(number, peer)?;
        self.end.wait_until(peer, |end| self.source.try_send(end, number))
    }

    #[inline]
    fn drain(&mut self, count: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| Ok(end.inbox.messages >= count))
    }
}

/// Answers each message with one of the same size.
pub struct Pong {
    end: End,
    source: Source,
    answered: u64,
}

impl Pong {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { source: Source::new(&mut end)?, end, answered: 0 })
    }
}

impl Server for Pong {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let busy = self.end.progress()?;
        if self.answered < self.end.inbox.messages
            && self.source.try_send(&mut self.end, self.answered)?
        {
            self.answered += 1;
        }
        Ok(busy)
    }

    fn finish(&mut self) -> Result<()> {
        self.end.plan.expect_all(self.end.inbox.messages)
    }
}

/// Sends as fast as flow control allows.
pub struct Stream {
    end: End,
    source: Source,
}

impl Stream {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { source: Source::new(&mut end)?, end })
    }
}

impl Client for Stream {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| self.source.try_send(end, number))
    }

    /// A flush would not do: a message counts only once its handler has run.
    fn drain(&mut self, _count: u64, peer: &mut impl Peer) -> Result<()> {
        let answers = self.end.inbox.notices;
        self.end.notify()?;
        self.end.wait_until(peer, |end| Ok(end.inbox.notices > answers))
    }
}

/// Takes messages, and answers only notices.
pub struct Sink {
    end: End,
    answered: u64,
}

impl Sink {
    pub fn new(end: End) -> Result<Self> {
        Ok(Self { end, answered: 0 })
    }
}

impl Server for Sink {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let busy = self.end.progress()?;
        if self.answered < self.end.inbox.notices {
            self.answered += 1;
            self.end.notify()?;
        }
        Ok(busy)
    }

    fn finish(&mut self) -> Result<()> {
        self.end.plan.expect_all(self.end.inbox.messages)
    }
}
