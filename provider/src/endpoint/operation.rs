//! What is kept of an operation until its completion. Its place in the table is the user data of its
//! request.

use rclink::{Completed, Envelope, Error, Peer, RawSlice, RawSliceMut, Request};

use super::Endpoint;
use super::memory::Memory;
use super::multi_receive::BufferId;
use super::rma::Transfer;
use crate::abi::*;
use crate::domain::Shared;
use crate::errno::Result;
use crate::queue::{Completion, Failure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperationId(pub usize);

#[derive(Debug)]
pub struct Operation {
    pub context: Context,
    /// The flags of its completion.
    pub kind: u64,
    /// Its success goes on the queue too.
    pub reports: bool,
    pub memory: Memory,
    pub stage: Stage,
}

#[derive(Debug)]
pub enum Stage {
    Sending {
        request: Request<RawSlice>,
        /// The peer to flush before it is reported.
        to_flush: Option<Peer>,
        /// It is short and reports no success, so the program may take it for sent.
        is_owed: bool,
    },
    Receiving(Request<RawSliceMut>),
    /// It receives into a part of a multi-receive buffer.
    Sharing(BufferId),
    /// A receive whose source has closed. The program may yet cancel it.
    Orphaned,
    /// A read or a write that waits for its region's key, or is under way.
    Transferring(Box<Transfer>),
    /// It waits until its peer has what was sent. For a write, the peer may then be told.
    Flushing(Option<Box<Transfer>>),
    /// It waits for this peer's reply.
    Atomic(Peer),
}

/// How an operation's request has ended.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub status: std::result::Result<(), Error>,
    pub envelope: Option<Envelope>,
}

impl Stage {
    /// Whether the worker has the operation's memory.
    pub const fn lends_memory(&self) -> bool {
        !matches!(self, Self::Orphaned | Self::Atomic(_) | Self::Flushing(_))
    }
}

impl Operation {
    pub const BLANK: Self = Self {
        context: Context(0),
        kind: 0,
        reports: false,
        memory: Memory::in_place(iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }),
        stage: Stage::Orphaned,
    };

    #[inline]
    pub const fn completion(&self) -> Completion {
        Completion::new(self.context, self.kind)
    }
}

impl Endpoint {
    /// Keeps an operation until `request` has ended.
    #[inline(always)]
    pub(super) fn track<T>(&mut self, request: Request<T>, operation: Operation) {
        let id = OperationId(self.operations.insert(operation));
        self.follow(request, id);
    }

    #[inline(always)]
    pub(super) fn follow<T>(&mut self, request: Request<T>, id: OperationId) {
        // It fails only for a request that has been taken.
        let _ = self.worker.set_user_data(request, id.0 as u64);
    }

    /// Ends an operation that has no message to describe.
    pub(super) fn finish(
        &mut self,
        shared: &mut Shared,
        id: OperationId,
        status: std::result::Result<(), Failure>,
    ) {
        let operation = self.operations.remove(id.0);
        self.report(shared, operation.completion().with_status(status), operation.reports);
    }

    /// A request has filled its memory, and has been taken.
    #[inline(always)]
    pub(super) fn on_filled(
        &mut self,
        shared: &mut Shared,
        id: OperationId,
        envelope: Option<Envelope>,
    ) {
        let ending = Ending { status: Ok(()), envelope };
        match self.operations[id.0].stage {
            Stage::Receiving(_) => self.on_received(shared, id, ending),
            Stage::Sharing(buffer) => self.on_share_received(shared, id, buffer, ending),
            _ => self.on_ended(shared, id, Ending { status: Ok(()), envelope: None }),
        }
    }

    #[inline(never)]
    pub(super) fn on_completed(&mut self, shared: &mut Shared, completed: Completed) {
        let Completed { user_data, status, envelope, .. } = completed;
        // The request is of one of these types, and taking it as another changes nothing.
        let _ = self.worker.take(completed.request::<RawSlice>()).is_ok()
            || self.worker.take(completed.request::<RawSliceMut>()).is_ok()
            || self.worker.take(completed.request::<()>()).is_ok();
        self.on_ended(shared, OperationId(user_data as usize), Ending { status, envelope });
    }

    #[inline(never)]
    fn on_ended(&mut self, shared: &mut Shared, id: OperationId, ending: Ending) {
        let status = ending.status.map_err(Failure::Worker);
        match std::mem::replace(&mut self.operations[id.0].stage, Stage::Orphaned) {
            Stage::Receiving(_) => self.on_received(shared, id, ending),
            Stage::Sending { to_flush: Some(peer), .. } if status.is_ok() => {
                self.flush(shared, id, peer, None)
            }
            Stage::Sharing(buffer) => self.on_share_received(shared, id, buffer, ending),
            Stage::Transferring(transfer) if status.is_ok() => {
                self.on_transferred(shared, id, transfer)
            }
            Stage::Flushing(Some(transfer)) if status.is_ok() => {
                self.end_transfer(shared, id, &transfer)
            }
            // A peer that has all that it wants may close before it has answered the flush.
            Stage::Flushing(None) if ending.status == Err(Error::Closed) => {
                self.finish(shared, id, Ok(()))
            }
            _ => self.finish(shared, id, status),
        }
    }

    /// Has an operation whose request has just been taken wait until its peer has everything.
    pub(super) fn flush(
        &mut self,
        shared: &mut Shared,
        id: OperationId,
        peer: Peer,
        transfer: Option<Box<Transfer>>,
    ) {
        self.operations[id.0].stage = Stage::Flushing(transfer);
        self.unflushed.push_back((id, peer));
        self.start_flushes(shared);
    }

    /// Starts the flushes that wait, as far as the worker has requests for them.
    pub(super) fn start_flushes(&mut self, shared: &mut Shared) {
        while let Some(&(id, peer)) = self.unflushed.front() {
            let is_send = matches!(self.operations[id.0].stage, Stage::Flushing(None));
            match self.worker.start_flush(peer) {
                Ok(flush) => self.follow(flush, id),
                Err(Error::TryAgain(_)) => return,
                Err(Error::Closed) if is_send => self.finish(shared, id, Ok(())),
                Err(error) => self.finish(shared, id, Err(error.into())),
            }
            self.unflushed.pop_front();
        }
    }

    /// Answers a call whose operation the worker has refused. A peer's end is an error on the queue.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        shared: &mut Shared,
        completion: Completion,
        error: Error,
    ) -> Result {
        match error {
            Error::TryAgain(_) => {
                self.progress(shared);
                Err(error.into())
            }
            _ => {
                self.report(shared, completion.with_status(Err(error)), true);
                Ok(())
            }
        }
    }

    /// Fails the operations that wait for an answer from a peer that has ended. The worker sees to the others.
    #[cold]
    pub(super) fn on_peer_ended(&mut self, shared: &mut Shared, peer: Peer, error: Error) {
        // Its last messages may be answers.
        self.serve_control(shared);
        self.fail_multi_receives(shared, peer, error);
        let atomics = self
            .operations
            .iter()
            .filter(|(_, it)| matches!(it.stage, Stage::Atomic(to) if to == peer));
        let mut failed = Vec::from_iter(atomics.map(|(index, _)| OperationId(index)));
        failed.extend(self.keys.forget_peer(peer));
        self.control.unanswered -= failed.len();
        failed.into_iter().for_each(|id| self.finish(shared, id, Err(error.into())));
    }

    /// Cancels a receive with this context, if one has not matched yet.
    pub fn cancel(&mut self, shared: &mut Shared, context: Context) {
        let cancellable = self.operations.iter().filter(|(_, it)| it.context == context);
        let stages = Vec::from_iter(cancellable.filter_map(|(index, it)| match it.stage {
            Stage::Receiving(request) => Some((OperationId(index), Some(request))),
            Stage::Orphaned => Some((OperationId(index), None)),
            _ => None,
        }));
        for (id, request) in stages {
            match request {
                None => return self.finish(shared, id, Err(Error::Canceled.into())),
                Some(request) if self.worker.has_matched(request) == Ok(false) => {
                    let _ = self.worker.cancel(request);
                    // It may have ended already, as one whose source has closed.
                    self.progress(shared);
                    if self
                        .operations
                        .get(id.0)
                        .is_some_and(|it| matches!(it.stage, Stage::Orphaned))
                    {
                        self.finish(shared, id, Err(Error::Canceled.into()));
                    }
                    return;
                }
                Some(_) => {}
            }
        }
        self.cancel_multi_receive(shared, context);
    }
}
