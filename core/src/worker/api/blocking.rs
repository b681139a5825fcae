//! The calls that borrow plain slices, and so must see their request through.

use core::mem::transmute;
use core::ptr::NonNull;

use crate::collections::Token;
use crate::ops::Waiting;
use crate::proto::Operation;
use crate::worker::data::{Custom, Data};
use crate::worker::request::Phase;
use crate::worker::{
    Envelope, Finished, Label, Pack, Peer, ReceiveError, RegionKey, Returned, Unpack, Wanted,
    Worker,
};
use crate::{Atomic, Error, IfaceOps, Wait, Word};

/// A request of a blocking call. However the call ends, dropping this ends the request first, and
/// with it every access to what was lent.
struct Loan<'a, I: IfaceOps> {
    worker: &'a mut Worker<I>,
    token: Token,
}

impl<I: IfaceOps> Loan<'_, I> {
    fn data(&mut self) -> &mut Data {
        &mut self.worker.state.tasks[self.token.slot()].data
    }

    /// Makes progress until the request has ended, and stops it when the time is up.
    fn finish<W: Wait>(self, waiting: &mut Waiting<W>) -> Finished<u64> {
        let (slot, mut events, mut is_overdue) = (self.token.slot(), None, false);
        loop {
            let task = &self.worker.state.tasks[slot];
            match (task.phase, events.take()) {
                (Phase::Done(status), _) => {
                    return Finished { status, envelope: task.envelope, data: task.data.word };
                }
                (_, None) => events = Some(self.worker.progress_outlined()),
                (_, Some(events)) if is_overdue => waiting.rest(events),
                (_, Some(events)) => {
                    is_overdue = waiting.pause(events, || self.worker.now()).is_err();
                    if is_overdue {
                        self.worker.interrupt(slot, Error::TimedOut, true);
                    }
                }
            }
        }
    }
}

impl<I: IfaceOps> Drop for Loan<'_, I> {
    fn drop(&mut self) {
        let (worker, slot) = (&mut *self.worker, self.token.slot());
        let task = &mut worker.state.tasks[slot];
        // Only an unwinding call gets here with the request unfinished.
        let (phase, iface) = (task.phase, task.transfer.iface);
        match phase {
            Phase::Posted => worker.state.unpost(slot, Error::Canceled),
            Phase::Running => worker.engine(iface).sever(slot),
            Phase::Idle | Phase::Done(_) => {}
        }
        worker.state.free(slot);
    }
}

/// # Blocking calls
///
/// Each makes progress until it is over, and is refused as its non-blocking form is, except that
/// it waits instead of saying "try again". When `wait` runs out, the request is stopped as by a
/// [deadline](Self::set_deadline): the call gives [`Error::TimedOut`] or, if the request finishes
/// after all, its result. That can take up to `cancel_timeout` more.
///
/// Nothing touches a slice once its call has returned or unwound. Unwinding fails the peer.
impl<I: IfaceOps> Worker<I> {
    /// Sends `bytes`, of any size, as [`start_send`](Self::start_send) does.
    #[inline]
    pub fn send(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        let label = label.into();
        if self.send_short(to, label, bytes) {
            return Ok(());
        }
        // SAFETY: a send only reads its data, and the loan ends within this call.
        self.send_lent(to, label, wait, |data| unsafe { data.lend(NonNull::from(bytes)) })
    }

    /// Sends what `source` packs: a list of slices, say.
    pub fn send_packed(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        source: &mut dyn Pack,
        wait: impl Wait,
    ) -> Result<(), Error> {
        // SAFETY: the loan ends within this call, so the erased lifetime is never outlived.
        self.send_lent(to, label.into(), wait, |data| unsafe {
            let source = transmute::<NonNull<dyn Pack + '_>, NonNull<dyn Pack>>(source.into());
            data.start_custom(Custom::Pack(source), None);
        })
    }

    #[inline(never)]
    fn send_lent(
        &mut self,
        to: Peer,
        label: Label,
        wait: impl Wait,
        lend: impl FnOnce(&mut Data),
    ) -> Result<(), Error> {
        let waiting = &mut Waiting::new(wait);
        let mut loan = self.loan(waiting, |worker| Ok(worker.state.new_task_for(to)?.0))?;
        lend(loan.data());
        loan.worker.engine_for(to).start_send(loan.token.slot(), to, label, false);
        loan.finish(waiting).status
    }

    /// Receives a message into the start of `into`, as [`start_receive`](Self::start_receive) does.
    pub fn receive(
        &mut self,
        wanted: impl Into<Wanted>,
        into: &mut [u8],
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        // SAFETY: the loan ends within this call.
        self.receive_lent(wanted.into(), wait, |data| unsafe { data.lend(NonNull::from(into)) })
    }

    /// Receives a message into `sink`: a list of slices, say.
    pub fn receive_unpacked(
        &mut self,
        wanted: impl Into<Wanted>,
        sink: &mut dyn Unpack,
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        // SAFETY: the loan ends within this call, so the erased lifetime is never outlived.
        self.receive_lent(wanted.into(), wait, |data| unsafe {
            let sink = transmute::<NonNull<dyn Unpack + '_>, NonNull<dyn Unpack>>(sink.into());
            data.start_custom(Custom::Unpack(sink), None);
        })
    }

    fn receive_lent(
        &mut self,
        wanted: Wanted,
        wait: impl Wait,
        lend: impl FnOnce(&mut Data),
    ) -> Result<Envelope, ReceiveError> {
        let (waiting, mut entry) = (&mut Waiting::new(wait), None);
        let loan = self.loan(waiting, |worker| {
            entry = worker.look_for(&wanted)?;
            Ok(worker.state.new_task()?.0)
        });
        let mut loan = loan.map_err(|error| ReceiveError { error, envelope: None })?;
        lend(loan.data());
        loan.worker.state.tasks[loan.token.slot()].await_message(&wanted);
        loan.worker.launch_receive(loan.token.slot(), &wanted, entry);
        match loan.finish(waiting) {
            Finished { status: Ok(()), envelope: Some(envelope), .. } => Ok(envelope),
            Finished { status, envelope, .. } => {
                Err(ReceiveError { error: status.err().unwrap_or(Error::Canceled), envelope })
            }
        }
    }

    /// Writes `bytes`, of any size, as [`start_put`](Self::start_put) does.
    pub fn put(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        bytes: &[u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        // SAFETY: a put only reads its data.
        unsafe { self.rma_lent(Operation::Put, to, key, offset, NonNull::from(bytes), wait) }
    }

    /// Fills `into`, of any size.
    pub fn get(
        &mut self,
        from: Peer,
        key: &RegionKey,
        offset: u64,
        into: &mut [u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        // SAFETY: the slice is exclusively borrowed.
        unsafe { self.rma_lent(Operation::Get, from, key, offset, NonNull::from(into), wait) }
    }

    /// # Safety
    /// For the length of the call, `bytes` can be used as `operation` does.
    unsafe fn rma_lent(
        &mut self,
        operation: Operation,
        peer: Peer,
        key: &RegionKey,
        offset: u64,
        bytes: NonNull<[u8]>,
        wait: impl Wait,
    ) -> Result<(), Error> {
        let (key, waiting) =
            (self.check_rma(operation, peer, key, offset, bytes.len())?, &mut Waiting::new(wait));
        let mut loan = self.loan(waiting, |worker| Ok(worker.state.new_task_for(peer)?.0))?;
        // SAFETY: the caller's promise, and the loan ends within this call.
        unsafe { loan.data().lend(bytes) };
        loan.worker.launch_rma(loan.token.slot(), operation, peer, key, false);
        loan.finish(waiting).status
    }

    /// Performs `atomic` as [`start_atomic`](Self::start_atomic) does, and returns the old value.
    pub fn atomic<W: Word + Returned>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: Atomic<W>,
        wait: impl Wait,
    ) -> Result<W, Error> {
        let start = |worker: &mut Self| Ok(worker.start_atomic(to, key, offset, atomic)?.0);
        self.see_through(wait, start).map(W::truncate)
    }

    /// Flushes a peer, as [`start_flush`](Self::start_flush) does.
    pub fn flush(&mut self, peer: Peer, wait: impl Wait) -> Result<(), Error> {
        self.see_through(wait, |worker| Ok(worker.start_flush(peer)?.0)).map(drop)
    }

    /// Flushes every peer, as [`poll_flush_all`](Self::poll_flush_all) does.
    pub fn flush_all(&mut self, wait: impl Wait) -> Result<(), Error> {
        let mut waiting = Waiting::new(wait);
        while !self.poll_flush_all() {
            let events = self.progress_outlined();
            waiting.pause(events, || self.now())?;
        }
        Ok(())
    }

    /// Closes a peer, as [`start_close`](Self::start_close) does. If the time runs out, it is aborted.
    pub fn close(&mut self, peer: Peer, wait: impl Wait) -> Result<(), Error> {
        let closed = self.see_through(wait, |worker| Ok(worker.start_close(peer)?.0));
        // The time may have run out while no request was free.
        closed
            .map(drop)
            .inspect_err(|&error| _ = (error == Error::TimedOut).then(|| self.abort(peer)))
    }

    fn see_through(
        &mut self,
        wait: impl Wait,
        start: impl FnMut(&mut Self) -> Result<Token, Error>,
    ) -> Result<u64, Error> {
        let waiting = &mut Waiting::new(wait);
        self.loan(waiting, start)?.finish(waiting).into_result()
    }

    /// Repeats `start` until a request is free.
    #[inline]
    fn loan<W: Wait>(
        &mut self,
        waiting: &mut Waiting<W>,
        mut start: impl FnMut(&mut Self) -> Result<Token, Error>,
    ) -> Result<Loan<'_, I>, Error> {
        loop {
            match start(self) {
                Err(Error::TryAgain(_)) => {}
                started => return started.map(|token| Loan { worker: self, token }),
            }
            let events = self.progress_outlined();
            waiting.pause(events, || self.now())?;
        }
    }

    /// One copy of `progress` for all the blocking calls.
    #[inline(never)]
    fn progress_outlined(&mut self) -> usize {
        self.progress()
    }
}
