//! Buffers that take many untagged messages each.
//!
//! A message's place in one depends on the lengths of those before it. So each waits in the worker's
//! unexpected queue until it is claimed here. A plain receive that is posted behind such a buffer waits
//! with it, so as not to overtake it.

use std::collections::VecDeque;

use rclink::{Error, Filter, Peer, Tag};
use slab::Slab;

use super::memory::Memory;
use super::operation::{Ending, Operation, OperationId, Stage};
use super::receive::is_orphaned;
use super::{Endpoint, UNTAGGED};
use crate::abi::*;
use crate::domain::Shared;
use crate::queue::Completion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(usize);

#[derive(Debug)]
struct Buffer {
    filter: Filter,
    source: Option<Peer>,
    operation: Operation,
    is_multi: bool,
    used: usize,
    /// The messages that are on their way into it.
    receiving: usize,
    /// It takes no more, and is released once those have come.
    is_full: bool,
    /// It has been cancelled, or its source has died.
    error: Option<Error>,
}

#[derive(Debug, Default)]
pub struct MultiReceives {
    buffers: Slab<Buffer>,
    /// Those that are not full, oldest first.
    waiting: VecDeque<BufferId>,
}

impl MultiReceives {
    #[inline]
    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Has no buffer take another message.
    pub fn stop(&mut self) {
        self.waiting.clear();
    }

    pub fn add(
        &mut self,
        filter: Filter,
        source: Option<Peer>,
        operation: Operation,
        is_multi: bool,
    ) {
        let buffer = Buffer {
            filter,
            source,
            operation,
            is_multi,
            used: 0,
            receiving: 0,
            is_full: false,
            error: None,
        };
        self.waiting.push_back(BufferId(self.buffers.insert(buffer)));
    }
}

impl Endpoint {
    /// Whether a buffer that waits may have something to do. An MPI always has some that wait.
    #[inline(always)]
    pub(super) fn can_fill_multi_receives(&self) -> bool {
        let MultiReceives { buffers, waiting } = &self.multi_receives;
        waiting.front().is_some_and(|first| {
            !buffers[first.0].is_multi || self.worker.probe(Tag(UNTAGGED)).is_some()
        })
    }

    #[inline(never)]
    pub(super) fn fill_multi_receives(&mut self, shared: &mut Shared) {
        let mut place = 0;
        // With no request to spare, the messages wait for a later call.
        while let Some(&id) = self.multi_receives.waiting.get(place)
            && self.worker.snapshot().free_requests > 0
        {
            let Buffer { filter, is_multi, used, ref operation, .. } =
                self.multi_receives.buffers[id.0];
            let room = operation.memory.len() - used;
            match self.worker.probe(filter) {
                None if is_multi || place > 0 => place += 1,
                // It need not be truncated, if the next buffer has room for it.
                Some(envelope) if is_multi && envelope.len > room && used > 0 => {
                    self.retire(shared, place)
                }
                Some(_) if is_multi => self.receive_share(shared, place),
                _ => {
                    self.multi_receives.waiting.remove(place);
                    let operation = self.multi_receives.buffers.remove(id.0).operation;
                    // Only a lack of requests is refused with no completion.
                    let _ = self.start_receive(shared, filter.into(), operation);
                }
            }
        }
    }

    /// Receives the earliest message for the buffer at `place` in the queue.
    fn receive_share(&mut self, shared: &mut Shared, place: usize) {
        let id = self.multi_receives.waiting[place];
        let buffer = &mut self.multi_receives.buffers[id.0];
        let Some(message) = self.worker.claim(buffer.filter) else { return };
        let Operation { context, kind, reports, ref memory, .. } = buffer.operation;
        let (room, iov_base) =
            (memory.len() - buffer.used, memory.start().wrapping_add(buffer.used));
        let memory = Memory::in_place(iovec { iov_base, iov_len: message.envelope.len.min(room) });
        let is_spent = room - memory.len() < self.setup.min_multi_receive.max(1);
        // SAFETY: it is a part of the program's buffer that no other message has, which is released
        // only once the request has been taken.
        match self.worker.start_receive(message, unsafe { memory.sink() }) {
            Ok(request) => {
                buffer.used += memory.len();
                buffer.receiving += 1;
                self.track(
                    request,
                    Operation { context, kind, reports, memory, stage: Stage::Sharing(id) },
                );
                if is_spent {
                    self.retire(shared, place);
                }
            }
            Err(refused) => {
                self.report(
                    shared,
                    Completion::new(context, kind).with_status(Err(refused.error)),
                    true,
                );
            }
        }
    }

    /// Has the buffer at `place` in the queue take no more.
    fn retire(&mut self, shared: &mut Shared, place: usize) {
        let Some(id) = self.multi_receives.waiting.remove(place) else { return };
        let buffer = &mut self.multi_receives.buffers[id.0];
        buffer.is_full = true;
        if buffer.receiving == 0 {
            self.release(shared, id);
        }
    }

    /// Gives a buffer back with a completion of its own.
    fn release(&mut self, shared: &mut Shared, id: BufferId) {
        let Buffer { operation, is_multi, error, .. } = self.multi_receives.buffers.remove(id.0);
        let mut flags = if is_multi { FI_MULTI_RECV } else { 0 };
        flags |= error.map_or(0, |_| operation.kind);
        let status = error.map_or(Ok(()), Err);
        self.report(shared, Completion::new(operation.context, flags).with_status(status), true);
    }

    #[inline(always)]
    pub(super) fn on_share_received(
        &mut self,
        shared: &mut Shared,
        id: OperationId,
        of: BufferId,
        ending: Ending,
    ) {
        let operation = self.operations.remove(id.0);
        let buffer = &mut self.multi_receives.buffers[of.0];
        buffer.receiving -= 1;
        let (is_last, has_failed) =
            (buffer.is_full && buffer.receiving == 0, buffer.error.is_some());
        let (reports, mut completion) = (operation.reports, self.describe(operation, ending));
        if is_last && !has_failed {
            self.multi_receives.buffers.remove(of.0);
            completion.entry.flags |= FI_MULTI_RECV;
        }
        self.report(shared, completion, reports || (is_last && !has_failed));
        if is_last && has_failed {
            self.release(shared, of);
        }
    }

    /// Fails the buffers that wait for a peer which has died, once they have its last messages.
    pub(super) fn fail_multi_receives(&mut self, shared: &mut Shared, peer: Peer, error: Error) {
        self.fill_multi_receives(shared);
        for place in (0..self.multi_receives.waiting.len()).rev() {
            let buffer = &mut self.multi_receives.buffers[self.multi_receives.waiting[place].0];
            if buffer.source == Some(peer) && !is_orphaned(error) {
                buffer.error = Some(error);
                self.retire(shared, place);
            }
        }
    }

    pub(super) fn cancel_multi_receive(&mut self, shared: &mut Shared, context: Context) {
        let MultiReceives { buffers, waiting } = &mut self.multi_receives;
        if let Some(place) =
            waiting.iter().position(|id| buffers[id.0].operation.context == context)
        {
            buffers[waiting[place].0].error = Some(Error::Canceled);
            self.retire(shared, place);
        }
    }
}
