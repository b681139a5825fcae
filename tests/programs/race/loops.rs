//! The three loops. Each gives the nanoseconds that one message took.

use std::ops::Range;
use std::time::{Duration, Instant};

use rclink::{Peer, Request, Tag, Wanted};
use rclink_host::Worker;

use crate::Result;
use crate::payload::{self, Payload, STAMP};

/// The limit of every call that waits, so that a process whose peer has stopped ends too.
pub const PATIENCE: Duration = Duration::from_secs(30);
const PING: Tag = Tag(1);
/// The receiver of a stream answers each window with this tag, which no window reaches.
const ANSWER: Tag = Tag(1000);

/// The messages of one pass.
#[derive(Clone, Copy)]
pub struct Load {
    size: usize,
    count: u64,
    window: usize,
}

impl Load {
    /// Rounds `count` up to whole windows.
    pub fn new(size: usize, count: u32) -> Result<Self> {
        if size < STAMP || count == 0 {
            return Err(format!("SIZE must be at least {STAMP}, and N at least 1").into());
        }
        let window = if size <= 64 << 10 { 32 } else { 4 };
        Ok(Self { size, count: u64::from(count).next_multiple_of(window as u64), window })
    }

    /// Runs `pass` to warm up, and then against the clock. No two messages share a number.
    fn time(self, mut pass: impl FnMut(Range<u64>) -> Result) -> Result<f64> {
        let mut elapsed = Duration::ZERO;
        for first in [1, 1 + self.count] {
            let start = Instant::now();
            pass(first..first + self.count)?;
            elapsed = start.elapsed();
        }
        Ok(elapsed.as_nanos() as f64 / self.count as f64)
    }
}

/// The two processes take turns to send, with blocking calls. A message is half a round trip.
pub fn ping(worker: &mut Worker, peer: Peer, load: Load, leads: bool) -> Result<f64> {
    let mut outgoing = vec![0; load.size];
    let mut incoming = vec![0; load.size];
    load.time(|numbers| {
        for number in numbers {
            if (number % 2 == 1) == leads {
                payload::write(&mut outgoing, number);
                worker.send(peer, PING, &outgoing, PATIENCE)?;
            } else {
                worker.receive(PING, &mut incoming, PATIENCE)?;
                payload::check(&incoming, number)?;
            }
        }
        Ok(())
    })
}

/// The leader sends a window at a time, and waits for the other process to answer it.
pub fn stream(worker: &mut Worker, peer: Peer, load: Load, leads: bool) -> Result<f64> {
    let mut window = Window::new(load);
    let mut answer = [0; 8];
    load.time(|numbers| {
        for first in numbers.step_by(load.window) {
            if leads {
                window.start_sends(worker, peer, first)?;
                window.finish_sends(worker)?;
                worker.receive(ANSWER, &mut answer, PATIENCE)?;
            } else {
                window.start_receives(worker)?;
                window.finish_receives(worker, first)?;
                worker.send(peer, ANSWER, &answer, PATIENCE)?;
            }
        }
        Ok(())
    })
}

/// One worker plays both ends of a stream, and lends each window's buffers to a scope. `wanted` says
/// what the receive for a tag asks for.
pub fn solo<W: Into<Wanted>>(
    worker: &mut Worker,
    peer: Peer,
    load: Load,
    wanted: impl Fn(Tag) -> W,
) -> Result<f64> {
    let mut outgoing = vec![payload::new(load.size); load.window];
    let mut incoming = outgoing.clone();
    load.time(|numbers| {
        for first in numbers.step_by(load.window) {
            worker.scope(PATIENCE, |scope| {
                for (room, place) in incoming.iter_mut().zip(0..) {
                    scope.start_receive(wanted(Tag(place)), room)?;
                }
                for (data, place) in outgoing.iter_mut().zip(0..) {
                    payload::write(data, first + place);
                    scope.start_send(peer, Tag(place), data)?;
                }
                Ok(())
            })?;
            for (data, number) in incoming.iter().zip(first..) {
                payload::check(data, number)?;
            }
        }
        Ok(())
    })
}

/// As [`solo`], with a request that owns each buffer, and a wait for each request.
pub fn solo_owned(worker: &mut Worker, peer: Peer, load: Load) -> Result<f64> {
    let mut sends = Window::new(load);
    let mut receives = Window::new(load);
    load.time(|numbers| {
        for first in numbers.step_by(load.window) {
            receives.start_receives(worker)?;
            sends.start_sends(worker, peer, first)?;
            sends.finish_sends(worker)?;
            receives.finish_receives(worker, first)?;
        }
        Ok(())
    })
}

/// Payloads that are in flight together. Each has its place in the window as its tag.
struct Window {
    idle: Vec<Payload>,
    started: Vec<Request<Payload>>,
}

impl Window {
    fn new(load: Load) -> Self {
        let idle = (0..load.window).map(|_| payload::new(load.size)).collect();
        Self { idle, started: Vec::with_capacity(load.window) }
    }

    fn start_sends(&mut self, worker: &mut Worker, peer: Peer, first: u64) -> Result {
        for (mut data, place) in self.idle.drain(..).zip(0..) {
            payload::write(&mut data, first + place);
            self.started.push(worker.start_send(peer, Tag(place), data)?);
        }
        Ok(())
    }

    fn finish_sends(&mut self, worker: &mut Worker) -> Result {
        for request in self.started.drain(..) {
            self.idle.push(worker.wait(request, PATIENCE)?.into_result()?);
        }
        Ok(())
    }

    fn start_receives(&mut self, worker: &mut Worker) -> Result {
        for (room, place) in self.idle.drain(..).zip(0..) {
            self.started.push(worker.start_receive(Tag(place), room)?);
        }
        Ok(())
    }

    fn finish_receives(&mut self, worker: &mut Worker, first: u64) -> Result {
        for (request, number) in self.started.drain(..).zip(first..) {
            let data = worker.wait(request, PATIENCE)?.into_result()?;
            payload::check(&data, number)?;
            self.idle.push(data);
        }
        Ok(())
    }
}
