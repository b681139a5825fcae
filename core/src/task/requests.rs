//! Sharing out the worker's requests.
//!
//! An operation that finds none free waits in line with all its arguments, and the hub starts it
//! when its turn comes. So a task that is slow to be polled, or never is, holds up no other.

use core::mem::take;

use super::line::{Line, Ticket};
use crate::device::AtomicRequest;
use crate::ops::IfaceOps;
use crate::{Buffer, Claimed, Error, Label, Peer, Refused, RegionKey, Request, Worker};

#[derive(Clone, Copy)]
pub enum Operation {
    Send(Label),
    Receive(Claimed),
    Put(RegionKey, u64),
    Get(RegionKey, u64),
    Atomic(RegionKey, u64, AtomicRequest),
    Flush,
    Close,
}

/// The operations of one lane start in order, and the lanes take turns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub peer: Peer,
    pub is_inbound: bool,
}

pub struct Job {
    pub peer: Peer,
    pub operation: Operation,
    /// Its buffer, unless a request has it.
    pub buffer: Buffer,
    /// Its request, or why it was refused.
    pub started: Option<Result<Request<()>, Error>>,
}

impl Job {
    pub const fn lane(&self) -> Lane {
        Lane { peer: self.peer, is_inbound: matches!(self.operation, Operation::Receive(_)) }
    }

    fn start<I: IfaceOps>(&mut self, worker: &mut Worker<I>) -> Result<Request<()>, Error> {
        let (peer, buffer) = (self.peer, take(&mut self.buffer));
        let started = match self.operation {
            Operation::Send(label) => worker.start_send(peer, label, buffer),
            Operation::Receive(message) => worker.start_held(message, buffer),
            Operation::Put(ref key, offset) => worker.start_put(peer, key, offset, buffer),
            Operation::Get(ref key, offset) => worker.start_get(peer, key, offset, buffer),
            Operation::Atomic(ref key, offset, atomic) => {
                return worker.start_any_atomic(peer, key, offset, atomic);
            }
            Operation::Flush => return worker.start_flush(peer),
            Operation::Close => return worker.start_close(peer),
        };
        started.map(Request::erase).map_err(|Refused { error, returned }| {
            self.buffer = returned;
            error
        })
    }

    /// Starts it or refuses it, unless it must wait. Returns whether it did.
    fn try_start<I: IfaceOps>(&mut self, worker: &mut Worker<I>, receiving: &mut usize) -> bool {
        // Our sends may wait for the peer's receives, and its sends for ours. So that the two sides
        // cannot stop each other, the last request is kept for what waits for no send.
        let has_room = worker.free_requests() > 1 && !worker.has_whole_share(self.peer);
        let is_exempt = match self.operation {
            // Receives have a share of their own, so that one that stalls does not stop the rest.
            Operation::Receive(_) => *receiving < worker.free_requests(),
            Operation::Close => worker.running_requests(self.peer) == 0,
            _ => false,
        };
        let may_start = has_room || is_exempt || worker.may_hear_from(self.peer).is_err();
        if may_start && self.started.is_none() {
            // If starting unwinds, the buffer has gone and it must not be started again.
            self.started = Some(Err(Error::Canceled));
            self.started = match self.start(worker) {
                Err(Error::TryAgain(_)) => None,
                started => Some(started),
            };
            *receiving +=
                usize::from(self.lane().is_inbound && matches!(self.started, Some(Ok(_))));
        }
        self.started.is_some()
    }
}

pub struct Requests {
    pub line: Line<Lane, Job>,
    last_served: Option<Lane>,
    /// The requests that receiving futures await.
    pub receiving: usize,
}

impl Requests {
    pub const fn new() -> Self {
        Self { line: Line::new(), last_served: None, receiving: 0 }
    }

    pub fn has_waiting(&mut self, lane: Lane) -> bool {
        self.line.first_of(lane, Ticket::FIRST).is_some()
    }

    /// Starts a new job or refuses it, unless it must wait. Returns whether it did.
    pub fn admit<I: IfaceOps>(&mut self, job: &mut Job, worker: &mut Worker<I>) -> bool {
        !self.has_waiting(job.lane()) && job.try_start(worker, &mut self.receiving)
    }

    /// Goes round the lanes until none can start anything. Returns whether any did.
    pub fn grant<I: IfaceOps>(&mut self, worker: &mut Worker<I>) -> bool {
        let (mut passed, mut first_blocked, mut has_started) = (self.last_served, None, false);
        while !self.line.is_empty() {
            let Some(mut waiter) = self.line.seek(|(lane, _)| Some(lane) > passed) else {
                passed = None;
                continue;
            };
            passed = Some(waiter.position().0);
            if passed == first_blocked {
                break;
            } else if waiter.note().try_start(worker, &mut self.receiving) {
                (self.last_served, first_blocked, has_started) = (passed, None, true);
                waiter.wake();
            } else {
                first_blocked = first_blocked.or(passed);
            }
        }
        has_started
    }
}
