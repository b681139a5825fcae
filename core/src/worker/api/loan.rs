//! Lending borrowed data to a request, for no longer than one call.

use core::mem::transmute;
use core::ptr::NonNull;

use crate::collections::Token;
use crate::ops::{IfaceOps, Waiting};
use crate::proto::Operation;
use crate::worker::data::{Custom, Data};
use crate::worker::request::Phase;
use crate::worker::{
    Envelope, Finished, Label, Pack, Peer, ReceiveError, RegionKey, Unpack, Wanted, Worker,
};
use crate::{Error, Wait};

/// What a blocking send borrows.
pub(super) trait Readable {
    /// # Safety
    /// `data` is only read, and is cleared before the borrow ends.
    unsafe fn lend(self, data: &mut Data);
}

/// What a blocking receive borrows.
pub(super) trait Writable {
    /// # Safety
    /// `data` is cleared before the borrow ends.
    unsafe fn lend(self, data: &mut Data);
}

impl Readable for &[u8] {
    #[inline]
    unsafe fn lend(self, data: &mut Data) {
        // SAFETY: the caller's promise.
        unsafe { data.lend(NonNull::from(self)) }
    }
}

impl Writable for &mut [u8] {
    #[inline]
    unsafe fn lend(self, data: &mut Data) {
        // SAFETY: the caller's promise.
        unsafe { data.lend(NonNull::from(self)) }
    }
}

impl Readable for &mut (dyn Pack + '_) {
    #[inline]
    unsafe fn lend(self, data: &mut Data) {
        // SAFETY: by the caller's promise, the erased lifetime is never outlived.
        unsafe {
            let source = transmute::<NonNull<dyn Pack + '_>, NonNull<dyn Pack>>(self.into());
            data.start_custom(Custom::Pack(source), None);
        }
    }
}

impl Writable for &mut (dyn Unpack + '_) {
    #[inline]
    unsafe fn lend(self, data: &mut Data) {
        // SAFETY: as for a source.
        unsafe {
            let sink = transmute::<NonNull<dyn Unpack + '_>, NonNull<dyn Unpack>>(self.into());
            data.start_custom(Custom::Unpack(sink), None);
        }
    }
}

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
                (_, Some(events)) if is_overdue => waiting.rest(events, self.worker),
                (_, Some(events)) => {
                    is_overdue = waiting.pause(events, self.worker).is_err();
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

impl<I: IfaceOps> Worker<I> {
    #[inline(never)]
    pub(super) fn send_lent(
        &mut self,
        to: Peer,
        label: Label,
        source: impl Readable,
        wait: impl Wait,
    ) -> Result<(), Error> {
        let waiting = &mut Waiting::new(wait);
        let mut loan = self.loan(waiting, |worker| Ok(worker.state.new_task_for(to)?.0))?;
        // SAFETY: a send only reads its data, and the loan ends within this call.
        unsafe { source.lend(loan.data()) };
        loan.worker.engine_for(to).start_send(loan.token.slot(), to, label, false);
        loan.finish(waiting).status
    }

    pub(super) fn receive_lent(
        &mut self,
        wanted: Wanted,
        sink: impl Writable,
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        let (waiting, mut entry) = (&mut Waiting::new(wait), None);
        let loan = self.loan(waiting, |worker| {
            entry = worker.look_for(&wanted)?;
            Ok(worker.state.new_task()?.0)
        });
        let mut loan = loan.map_err(|error| ReceiveError { error, envelope: None })?;
        // SAFETY: the loan ends within this call.
        unsafe { sink.lend(loan.data()) };
        loan.worker.state.tasks[loan.token.slot()].await_message(&wanted);
        loan.worker.launch_receive(loan.token.slot(), &wanted, entry);
        match loan.finish(waiting) {
            Finished { status: Ok(()), envelope: Some(envelope), .. } => Ok(envelope),
            Finished { status, envelope, .. } => {
                Err(ReceiveError { error: status.err().unwrap_or(Error::Canceled), envelope })
            }
        }
    }

    #[inline]
    pub(super) fn put_lent(
        &mut self,
        peer: Peer,
        key: &RegionKey,
        offset: u64,
        bytes: &[u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        // SAFETY: a put only reads its data.
        unsafe { self.rma_lent(Operation::Put, peer, key, offset, NonNull::from(bytes), wait) }
    }

    #[inline]
    pub(super) fn get_lent(
        &mut self,
        peer: Peer,
        key: &RegionKey,
        offset: u64,
        bytes: &mut [u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        // SAFETY: the slice is exclusively borrowed.
        unsafe { self.rma_lent(Operation::Get, peer, key, offset, NonNull::from(bytes), wait) }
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

    pub(super) fn see_through(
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
        let mut events = 1;
        loop {
            match start(self) {
                Err(Error::TryAgain(_)) => {}
                started => return started.map(|token| Loan { worker: self, token }),
            }
            waiting.pause(events, self)?;
            events = self.progress_outlined();
        }
    }

    /// One copy of `progress` for all the blocking calls.
    #[inline(never)]
    pub(super) fn progress_outlined(&mut self) -> usize {
        self.progress()
    }
}
