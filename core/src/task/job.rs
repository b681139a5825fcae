//! Starting a future's operation, and sharing out the worker's requests when they are scarce.
//!
//! An operation that finds no request free waits with all its arguments, and is started when its
//! turn comes. So a task that is slow to be polled, or never is, holds up no other.

use super::cargo::Cargo;
use super::state::Waiters;
use crate::device::AtomicRequest;
use crate::ops::IfaceOps;
use crate::worker::Holding;
use crate::{Buffer, Claimed, Error, Filter, Label, Peer, RegionKey, Request, Wanted, Worker};

#[derive(Clone, Copy)]
pub enum Operation {
    Send(Peer, Label),
    Put(Peer, RegionKey, u64),
    Get(Peer, RegionKey, u64),
    Atomic(Peer, RegionKey, u64, AtomicRequest),
    Flush(Peer),
    Close(Peer),
    /// A receive that has no message yet.
    Match(Wanted),
    /// A receive of a reserved message whose payload has yet to come, and the filter that found it.
    Receive(Claimed, Option<Filter>),
}

impl Operation {
    /// The peer among whose operations it keeps its order.
    pub const fn peer(&self) -> Option<Peer> {
        match *self {
            Self::Send(peer, _)
            | Self::Put(peer, ..)
            | Self::Get(peer, ..)
            | Self::Atomic(peer, ..) => Some(peer),
            Self::Flush(peer) | Self::Close(peer) => Some(peer),
            Self::Match(_) | Self::Receive(..) => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Stage {
    /// It needs a request.
    Waiting,
    Refused(Error),
    /// A receive has this message, and no request.
    Reserved(Claimed),
    /// Whatever the request hands back, it is named here as one that hands back a buffer.
    Started(Request<Buffer>),
}

pub struct Job {
    pub operation: Operation,
    pub stage: Stage,
    pub cargo: Cargo,
}

/// The requests that futures hold for receives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Receives {
    posted: usize,
    matched: usize,
}

impl Receives {
    pub const NONE: Self = Self { posted: 0, matched: 0 };

    /// Counts a request of `operation` in or out, if that is a receive.
    pub const fn count(&mut self, operation: &Operation, change: isize) {
        match operation {
            Operation::Match(_) => self.posted = self.posted.wrapping_add_signed(change),
            Operation::Receive(..) => self.matched = self.matched.wrapping_add_signed(change),
            _ => {}
        }
    }
}

impl Job {
    /// Gives up whatever it has, and takes its buffer back where that is possible.
    pub fn undo(&mut self, waiters: &mut Waiters, worker: Option<&mut Worker<impl IfaceOps>>) {
        let holding = match (core::mem::replace(&mut self.stage, Stage::Waiting), self.operation) {
            (Stage::Started(request), Operation::Match(_) | Operation::Receive(..)) => {
                waiters.receives.count(&self.operation, -1);
                Holding::Receive(request)
            }
            (Stage::Started(request), _) => Holding::Request(request),
            (Stage::Reserved(message), _) | (_, Operation::Receive(message, _)) => message.into(),
            (Stage::Waiting, Operation::Close(peer)) => Holding::Peer(peer),
            _ => return,
        };
        if let Some(returned) = waiters.release(worker, holding) {
            self.cargo.reclaim(returned);
        }
    }

    /// Takes a waiting job to its next stage if it can, and returns whether it has.
    pub fn try_start<I: IfaceOps>(
        &mut self,
        worker: &mut Worker<I>,
        receives: &mut Receives,
    ) -> bool {
        if let Stage::Waiting = self.stage {
            // If starting unwinds, the buffer has gone and it must not be started again.
            self.stage = Stage::Refused(Error::Canceled);
            self.stage = match self.start(worker, receives) {
                Err(Error::TryAgain(_)) => Stage::Waiting,
                Err(error) => Stage::Refused(error),
                Ok(stage) => stage,
            };
            if let Stage::Started(_) = self.stage {
                receives.count(&self.operation, 1);
            }
        }
        !matches!(self.stage, Stage::Waiting)
    }

    fn start<I: IfaceOps>(
        &mut self,
        worker: &mut Worker<I>,
        receives: &Receives,
    ) -> Result<Stage, Error> {
        let reserved = match self.operation {
            Operation::Match(wanted) => worker.reserve(&wanted)?,
            Operation::Receive(message, _) => {
                Some(message).filter(|&message| !worker.is_coming(message))
            }
            _ => None,
        };
        if let Some(message) = reserved {
            return Ok(Stage::Reserved(message));
        } else if !self.may_take_request(worker, receives) {
            return Ok(Stage::Waiting);
        }
        let cargo = &mut self.cargo;
        let started = match self.operation {
            Operation::Send(to, label) if matches!(cargo, Cargo::Parcel(_)) => {
                cargo.start_with_parcel(|source| worker.send_parcel(to, label, source))
            }
            Operation::Send(to, label) => {
                cargo.start_with_buffer(|buffer| worker.start_send(to, label, buffer))
            }
            Operation::Put(to, ref key, offset) => {
                cargo.start_with_buffer(|buffer| worker.start_put(to, key, offset, buffer))
            }
            Operation::Get(from, ref key, offset) => {
                cargo.start_with_buffer(|buffer| worker.start_get(from, key, offset, buffer))
            }
            Operation::Atomic(to, ref key, offset, atomic) => {
                Ok(worker.start_any_atomic::<u64>(to, key, offset, atomic)?.cast())
            }
            Operation::Flush(peer) => Ok(worker.start_flush(peer)?.cast()),
            Operation::Close(peer) => Ok(worker.start_close(peer)?.cast()),
            Operation::Match(Wanted::Matching(filter)) => {
                cargo.start_with_parcel(|room| worker.post_revocable(filter, room))
            }
            Operation::Match(Wanted::Claimed(message)) => {
                cargo.start_with_parcel(|room| worker.start_revocable(message, None, room))
            }
            Operation::Receive(message, filter) => {
                cargo.start_with_parcel(|room| worker.start_revocable(message, filter, room))
            }
        };
        started.map(Stage::Started)
    }

    /// If both sides spent all their requests on rendezvous sends, neither could start the receive
    /// that completes the other's. So the last request is kept for a matched receive, or for a close
    /// that waits for no send. Posted and matched receives each stop at half of those that are free.
    fn may_take_request<I: IfaceOps>(&self, worker: &Worker<I>, receives: &Receives) -> bool {
        let free = worker.free_requests();
        match (self.operation, self.operation.peer().and_then(|peer| worker.share_of(peer))) {
            (Operation::Match(_), _) => receives.posted + 2 < free,
            (Operation::Receive(..), _) => receives.matched < free,
            // The peer has ended, so the worker answers at once.
            (_, None) | (Operation::Close(_), Some((0, _))) => true,
            (_, Some((_, has_share))) => has_share && free > 1,
        }
    }
}
