//! The three loops. Each gives the nanoseconds that one message took.

use std::ops::Range;
use std::time::{Duration, Instant};

use rclink::{Filter, Peer, Request, Tag, Wanted};
use rclink_host::Worker;

use crate::Result;
use crate::payload::{self, Payload, STAMP};

/// The limit of every call that waits, so that a process whose peer has stopped ends too.
pub const PATIENCE: Duration = Duration::from_secs(30);
const PING: Tag = Tag(1);
/// The receiver of a stream answers each window with this tag, which no window reaches.
const ANSWER: Tag = Tag(1000);

/// The messages of one pass.
#[derive(Clone)]
pub struct Load {
    /// The size of each message of a window.
    sizes: Vec<usize>,
    count: u64,
}

impl Load {
    /// The messages take turns among `sizes`. It rounds `count` up to whole windows.
    pub fn new(sizes: &[usize], count: u32) -> Result<Self> {
        if sizes.iter().any(|&size| size < STAMP) || count == 0 {
            return Err(format!("SIZE must be at least {STAMP}, and N at least 1").into());
        }
        let window = if sizes.iter().all(|&size| size <= 64 << 10) { 32 } else { 4 };
        if window % sizes.len() != 0 {
            return Err(format!("the number of sizes must divide the window of {window}").into());
        }
        let sizes = sizes.iter().copied().cycle().take(window).collect();
        Ok(Self { sizes, count: u64::from(count).next_multiple_of(window as u64) })
    }

    fn payloads<P: Payload>(&self, worker: &mut Worker) -> Result<Vec<P>> {
        self.sizes.iter().map(|&size| P::new(worker, size)).collect()
    }

    /// Runs `pass` to warm up, and then against the clock. No two messages share a number.
    fn time(&self, mut pass: impl FnMut(Range<u64>) -> Result) -> Result<f64> {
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
pub fn ping(worker: &mut Worker, peers: &[Peer], load: &Load, leads: bool) -> Result<f64> {
    let mut outgoing = vec![0; load.sizes[0]];
    let mut incoming = vec![0; load.sizes[0]];
    load.time(|numbers| {
        for number in numbers {
            if (number % 2 == 1) == leads {
                payload::write(&mut outgoing, number);
                worker.send(peers[0], PING, &outgoing, PATIENCE)?;
            } else {
                worker.receive(PING, &mut incoming, PATIENCE)?;
                payload::check(&incoming, number)?;
            }
        }
        Ok(())
    })
}

/// As [`ping`], with a request for each message. A blocking call takes a slice, which does not tell
/// the worker that it is from `allocate_for`.
pub fn ping_owned<P: Payload, const DIRECTED: bool>(
    worker: &mut Worker,
    peers: &[Peer],
    load: &Load,
    leads: bool,
) -> Result<f64> {
    let mut outgoing = Window::new(vec![P::new(worker, load.sizes[0])?]);
    let mut incoming = Window::new(vec![P::new(worker, load.sizes[0])?]);
    load.time(|numbers| {
        for number in numbers {
            if (number % 2 == 1) == leads {
                outgoing.start_sends(worker, peers, number)?;
                outgoing.finish_sends(worker)?;
            } else {
                incoming.start_receives(worker, DIRECTED.then_some(peers[0]))?;
                incoming.finish_receives(worker, number)?;
            }
        }
        Ok(())
    })
}

/// The leader sends a window at a time, and waits for the other process to answer it. Each message
/// goes through the next of `peers`.
pub fn stream<P: Payload, const DIRECTED: bool>(
    worker: &mut Worker,
    peers: &[Peer],
    load: &Load,
    leads: bool,
) -> Result<f64> {
    let mut window = Window::<P>::new(load.payloads(worker)?);
    let mut answer = [0; 8];
    load.time(|numbers| {
        for first in numbers.step_by(load.sizes.len()) {
            if leads {
                window.start_sends(worker, peers, first)?;
                window.finish_sends(worker)?;
                worker.receive(ANSWER, &mut answer, PATIENCE)?;
            } else {
                window.start_receives(worker, DIRECTED.then_some(peers[0]))?;
                window.finish_receives(worker, first)?;
                worker.send(peers[0], ANSWER, &answer, PATIENCE)?;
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
    load: &Load,
    wanted: impl Fn(Tag) -> W,
) -> Result<f64> {
    let mut outgoing = load.payloads::<Vec<u8>>(worker)?;
    let mut incoming = outgoing.clone();
    load.time(|numbers| {
        for first in numbers.step_by(load.sizes.len()) {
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
pub fn solo_owned(worker: &mut Worker, peer: Peer, load: &Load) -> Result<f64> {
    let mut sends = Window::<Vec<u8>>::new(load.payloads(worker)?);
    let mut receives = Window::<Vec<u8>>::new(load.payloads(worker)?);
    load.time(|numbers| {
        for first in numbers.step_by(load.sizes.len()) {
            receives.start_receives(worker, None)?;
            sends.start_sends(worker, &[peer], first)?;
            sends.finish_sends(worker)?;
            receives.finish_receives(worker, first)?;
        }
        Ok(())
    })
}

/// One worker plays both ends of [`ping`].
pub fn solo_blocking(worker: &mut Worker, peer: Peer, load: &Load) -> Result<f64> {
    let mut outgoing = vec![0; load.sizes[0]];
    let mut incoming = vec![0; load.sizes[0]];
    load.time(|numbers| {
        for number in numbers {
            payload::write(&mut outgoing, number);
            worker.send(peer, PING, &outgoing, PATIENCE)?;
            worker.receive(PING, &mut incoming, PATIENCE)?;
            payload::check(&incoming, number)?;
        }
        Ok(())
    })
}

/// Payloads that are in flight together. Each has its place in the window as its tag.
struct Window<P> {
    idle: Vec<P>,
    started: Vec<Request<P>>,
    /// The index of the peer that gets the next message.
    turn: usize,
}

impl<P: Payload> Window<P> {
    fn new(idle: Vec<P>) -> Self {
        Self { started: Vec::with_capacity(idle.len()), idle, turn: 0 }
    }

    fn start_sends(&mut self, worker: &mut Worker, peers: &[Peer], first: u64) -> Result {
        for (mut data, place) in self.idle.drain(..).zip(0..) {
            payload::write(&mut data, first + place);
            self.started.push(worker.start_send(peers[self.turn], Tag(place), data)?);
            self.turn = if self.turn + 1 < peers.len() { self.turn + 1 } else { 0 };
        }
        Ok(())
    }

    fn finish_sends(&mut self, worker: &mut Worker) -> Result {
        for request in self.started.drain(..) {
            self.idle.push(worker.wait(request, PATIENCE)?.into_result()?);
        }
        Ok(())
    }

    #[inline]
    fn start_receives(&mut self, worker: &mut Worker, source: Option<Peer>) -> Result {
        for (room, place) in self.idle.drain(..).zip(0..) {
            let any = Filter::from(Tag(place));
            let filter = source.map_or(any, |peer| any.only_from(peer));
            self.started.push(worker.start_receive(filter, room)?);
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
