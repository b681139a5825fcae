//! Send completions, and the operations that they end.

use super::RcIface;
use super::state::{Cleanup, Operation, PendingControl, Reply, Seq};
use crate::collections::Slot;
use crate::device::{DeviceOps, SendCompletion};
use crate::ops::{Completion, Context, Handler};
use crate::unwind::guarded;
use crate::{Error, Invalid};

impl<D: DeviceOps> RcIface<D> {
    pub(super) fn poll_sends(&mut self, handler: &mut impl Handler<Self>) -> usize {
        let mut events = 0;
        for _ in 0..self.settings.tx_max_poll {
            let Some(completion) = self.device.poll_send() else {
                self.send_watermark.saw_empty();
                break;
            };
            self.counters.tx_completion += 1;
            events += 1 + self.on_send_completion(completion, handler);
        }
        events
    }

    #[inline(never)]
    fn on_send_completion(
        &mut self,
        done: SendCompletion,
        handler: &mut impl Handler<Self>,
    ) -> usize {
        let (token, seq) = Seq::of_wr_id(done.id);
        let slot = token.slot();
        let connection = &self.connections[slot];
        let is_current = connection.token == token
            && (1..=connection.outstanding()).contains(&(seq - connection.completed))
            && connection.cleanup != Cleanup::Stuck;
        if !is_current {
            return 0;
        }
        let status = done.status.map_err(|fault| self.fail(slot, fault));
        guarded(
            self,
            |iface| iface.retire(slot, seq, status, handler),
            |iface| iface.retire_later(slot),
        );
        self.post_pending_control(slot);
        self.arbiter.schedule(slot);
        self.dispatch(handler)
    }

    /// Leaves what a handler interrupted to a flush WR's completion, or to the endpoint's clean-up.
    #[cold]
    fn retire_later(&mut self, slot: Slot) {
        self.credits.release_parked();
        self.arbiter.mark_runnable();
        if self.connections[slot].is_connected {
            self.send_control(slot, PendingControl::FLUSH);
        }
    }

    /// Ends every work request of an endpoint that has ended, once the device is done with them.
    pub(super) fn retire_all(&mut self, slot: Slot, handler: &mut impl Handler<Self>) {
        let connection = &self.connections[slot];
        self.retire(slot, connection.posted, connection.status(), handler);
    }

    /// Ends the work requests up to `last`. The shared resources come back only after the handlers
    /// have run, so that requests which were queued for them get them first.
    fn retire(
        &mut self,
        slot: Slot,
        last: Seq,
        status: Result<(), Error>,
        handler: &mut impl Handler<Self>,
    ) {
        let connection = &mut self.connections[slot];
        self.credits.parked_cq += i32::from(connection.record_completion(last));
        // This includes operations that await a flush WR which will now never be posted.
        let ends_all = status.is_err() && last == connection.posted;

        while let Some(operation) = self.connections[slot].operations.front()
            && (ends_all || self.operations[operation].seq.is_up_to(last))
        {
            self.finish(slot, operation, status, handler);
        }

        self.retire_windows(slot, last, status.is_ok(), handler);

        let connection = &mut self.connections[slot];
        while let Some(buffer) = connection.send_buffers.front()
            && self.send_buffers[buffer].is_up_to(last)
        {
            connection.send_buffers.pop_front(&mut self.send_buffers);
            connection.send_buffers_held -= 1;
            self.send_buffers.remove(buffer);
        }
        self.credits.release_parked();
        self.arbiter.mark_runnable();
    }

    /// Ends the endpoint's first operation.
    fn finish(
        &mut self,
        slot: Slot,
        first: Slot,
        status: Result<(), Error>,
        handler: &mut impl Handler<Self>,
    ) {
        let connection = &mut self.connections[slot];
        connection.operations.pop_front(&mut self.operations);
        connection.completions_held -= self.operations.entries_of(first);
        let operation = &mut self.operations[first];
        operation.status = Some(status);
        self.credits.parked_reads += i64::from(operation.read_credits);
        connection.reads_held -= i64::from(operation.read_credits);
        if let Reply::SendBuffer { .. } = operation.reply {
            connection.send_buffers_held -= 1;
        }
        if operation.abandoned {
            drop(self.claim(first));
            return;
        }
        if let Some(waker) = operation.waker.take() {
            waker.wake();
        }
        if let Some(token) = self.operations.token(first) {
            handler.on_completion(&mut Context::new(self), Completion(token));
        }
    }

    pub(super) fn operation(&mut self, completion: Completion) -> Result<&mut Operation, Invalid> {
        self.operations.get_mut(completion.0).ok_or(Invalid::StaleHandle)
    }
}
