//! `tag_lat`, `tag_sync_lat` and `tag_bw`. Every message lands in a buffer of the receiver's.

use std::mem;

use anyhow::{Result, ensure};
use rclink::{Buffer, Request};

use super::source::Source;
use super::{DATA, End};
use crate::perf::pattern;
use crate::perf::roles::{Client, Peer, Server};

#[inline]
fn post(end: &mut End, buffer: Buffer) -> Result<Request<Buffer>> {
    Ok(end.worker.start_receive(DATA, buffer).map_err(|refused| refused.error)?)
}

/// The buffer of a receive, if the message with this number has arrived in it.
#[inline]
fn arrival(end: &mut End, receive: Request<Buffer>, number: u64) -> Result<Option<Buffer>> {
    let Some(finished) = end.worker.take(receive)? else { return Ok(None) };
    finished.status?;
    let (len, size) = (finished.envelope.map(|envelope| envelope.len), end.plan.size);
    ensure!(len == Some(size), "verification failed: message {number} is not {size} bytes long");
    pattern::read(end.pattern.as_ref(), number, &finished.data[..size])?;
    Ok(Some(finished.data))
}

/// Sends a message, and waits for the answer.
pub struct Ping {
    end: End,
    source: Source,
    room: Buffer,
}

impl Ping {
    pub fn new(mut end: End) -> Result<Self> {
        Ok(Self { source: Source::new(&mut end, 1)?, room: end.buffer()?, end })
    }
}

impl Client for Ping {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| self.source.try_send(end, number))?;
        // This is still ahead of the answer, which only progress can bring.
        let receive = post(&mut self.end, mem::take(&mut self.room))?;
        self.room = self.end.wait_for(peer, |end| arrival(end, receive, number))?;
        Ok(())
    }

    fn drain(&mut self, _count: u64, peer: &mut impl Peer) -> Result<()> {
        self.source.drain(&mut self.end, peer)
    }
}

/// Answers each message with one of the same size.
pub struct Pong {
    end: End,
    source: Source,
    receive: Request<Buffer>,
    received: u64,
    answered: u64,
}

impl Pong {
    pub fn new(mut end: End) -> Result<Self> {
        let (source, room) = (Source::new(&mut end, 1)?, end.buffer()?);
        Ok(Self { receive: post(&mut end, room)?, end, source, received: 0, answered: 0 })
    }
}

impl Server for Pong {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let busy = self.end.progress();
        let room = arrival(&mut self.end, self.receive, self.received)?;
        self.received += u64::from(room.is_some());
        if self.answered < self.received && self.source.try_send(&mut self.end, self.answered)? {
            self.answered += 1;
        }
        // The answer goes first, so that this overlaps its flight.
        if let Some(room) = room {
            self.receive = post(&mut self.end, room)?;
        }
        Ok(busy)
    }

    fn finish(&mut self) -> Result<()> {
        self.end.plan.expect_all(self.received)
    }
}

/// Sends as fast as the receiver takes the messages.
pub struct Stream {
    end: End,
    source: Source,
}

impl Stream {
    pub fn new(mut end: End) -> Result<Self> {
        let window = end.window(2);
        Ok(Self { source: Source::new(&mut end, window)?, end })
    }
}

impl Client for Stream {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        self.end.wait_until(peer, |end| self.source.try_send(end, number))
    }

    /// A message counts only once it has been received.
    fn drain(&mut self, _count: u64, peer: &mut impl Peer) -> Result<()> {
        self.source.drain(&mut self.end, peer)?;
        self.end.exchange_notices(peer)
    }
}

/// Keeps a ring of receives posted.
pub struct Sink {
    end: End,
    receives: Box<[Request<Buffer>]>,
    oldest: usize,
    received: u64,
}

impl Sink {
    pub fn new(mut end: End) -> Result<Self> {
        let window = end.window(2);
        let receives = (0..window).map(|_| end.buffer().and_then(|room| post(&mut end, room)));
        Ok(Self { receives: receives.collect::<Result<_>>()?, end, oldest: 0, received: 0 })
    }
}

impl Server for Sink {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let busy = self.end.progress();
        while let Some(room) = arrival(&mut self.end, self.receives[self.oldest], self.received)? {
            self.receives[self.oldest] = post(&mut self.end, room)?;
            self.oldest = if self.oldest + 1 < self.receives.len() { self.oldest + 1 } else { 0 };
            self.received += 1;
        }
        // A notice follows the last send's end, so by now every message has been taken above.
        if !busy {
            self.end.answer_notice(|_| Ok(()))?;
        }
        Ok(busy)
    }

    fn finish(&mut self) -> Result<()> {
        self.end.plan.expect_all(self.received)
    }
}
