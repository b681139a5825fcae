//! Following a request to its end.

use core::task::Waker;

use crate::collections::{Slot, Token};
use crate::ops::{IfaceOps, Waiting};
use crate::unwind::guarded;
use crate::worker::request::{Phase, Task};
use crate::worker::state::State;
use crate::worker::{Finished, Request, Returned, Worker};
use crate::{Error, Instant, Invalid, Wait};

impl Task {
    /// Takes the result and the data, if the request has ended.
    #[inline(always)]
    fn finished<T: Returned>(&mut self) -> Option<Finished<T>> {
        let Phase::Done(status) = self.phase else { return None };
        Some(Finished { status, data: T::take(&mut self.data)?, envelope: self.envelope })
    }
}

impl State {
    /// Gives up a request whose start has unwound, however far that got.
    #[cold]
    pub(super) fn disown(&mut self, token: Token) {
        self.note_unwinding();
        match self.tasks.get(token).map(|task| task.phase) {
            Some(Phase::Idle) => self.free(token.slot()),
            Some(_) => self.abandon(token.slot()),
            None => {}
        }
    }
}

/// # Requests
///
/// Each of these is refused as [`Invalid::StaleHandle`] once the request has been taken or
/// abandoned. A call that unwinds while it starts a request abandons that.
impl<I: IfaceOps> Worker<I> {
    /// Has `start` set a new request going. If that unwinds, the program never gets the handle, so
    /// the request is abandoned.
    #[inline(always)]
    pub(super) fn starting<T>(
        &mut self,
        token: Token,
        start: impl FnOnce(&mut Self),
    ) -> Request<T> {
        guarded(self, start, |worker| worker.state.disown(token));
        Request::new(token)
    }

    #[inline(always)]
    fn task(&mut self, token: Token) -> Result<&mut Task, Invalid> {
        self.state
            .tasks
            .get_mut(token)
            .filter(|task| !task.is_abandoned)
            .ok_or(Invalid::StaleHandle)
    }

    /// Whether the request has ended.
    #[doc(alias = "ucp_request_check_status")]
    #[inline(always)]
    pub fn is_finished<T>(&self, request: Request<T>) -> Result<bool, Error> {
        let task = self.state.tasks.get(request.0).filter(|task| !task.is_abandoned);
        Ok(matches!(task.ok_or(Invalid::StaleHandle)?.phase, Phase::Done(_)))
    }

    /// Takes the request's result and data if it has ended, which also ends the handle.
    #[doc(alias = "ucp_request_free")]
    #[inline(always)]
    pub fn take<T: Returned>(&mut self, request: Request<T>) -> Result<Option<Finished<T>>, Error> {
        match self.state.tasks.release_if(request.0, Task::finished) {
            None => self.check_unfinished(request.0).map(|()| None),
            finished => Ok(finished),
        }
    }

    /// Says why a request could not be taken, unless that is only because it has not ended.
    #[inline(always)]
    fn check_unfinished(&mut self, token: Token) -> Result<(), Error> {
        match self.task(token)?.phase {
            // Its data is of another type, so the handle is another worker's.
            Phase::Done(_) => Err(Invalid::StaleHandle.into()),
            _ => Ok(()),
        }
    }

    /// Makes progress until the request has ended, and takes it.
    ///
    /// # Errors
    /// [`Error::TimedOut`], after which the request goes on and the handle is still good.
    #[inline]
    pub fn wait<T: Returned>(
        &mut self,
        request: Request<T>,
        wait: impl Wait,
    ) -> Result<Finished<T>, Error> {
        // A stale handle is found out below.
        let phase = &self.state.tasks.get(request.0).ok_or(Invalid::StaleHandle)?.phase;
        let events = if matches!(phase, Phase::Done(_)) { 0 } else { self.progress() };
        // In parts, because an `Option<Finished>` hides in the status and costs a test to unpack.
        let (mut status, mut envelope) = (Ok(()), None);
        let data = self.state.tasks.release_if(request.0, |task| {
            let Phase::Done(ending) = task.phase else { return None };
            (status, envelope) = (ending, task.envelope);
            T::take(&mut task.data)
        });
        match data {
            Some(data) => Ok(Finished { status, envelope, data }),
            None => {
                self.wait_longer(request.0, events, wait)?;
                self.state
                    .tasks
                    .release_if(request.0, Task::finished)
                    .ok_or(Invalid::StaleHandle.into())
            }
        }
    }

    #[inline(never)]
    fn wait_longer(
        &mut self,
        token: Token,
        mut events: usize,
        wait: impl Wait,
    ) -> Result<(), Error> {
        let mut waiting = Waiting::new(wait);
        while !matches!(self.task(token)?.phase, Phase::Done(_)) {
            waiting.pause(events, self)?;
            events = self.progress();
        }
        Ok(())
    }

    /// Stops the request if it still can be, so that it ends as [`Error::Canceled`]. Otherwise it
    /// ends as it would have. Either way it must still be taken.
    ///
    /// A receive can be stopped until it has matched, and any other request until it has begun. A
    /// send that is waiting to be matched is withdrawn from the receiver, and if it has not ended
    /// within `cancel_timeout`, the peer is failed. A flush or an atomic stops at once, though the
    /// atomic may take effect. A close becomes an [`abort`](Self::abort).
    #[doc(alias = "ucp_request_cancel")]
    pub fn cancel<T>(&mut self, request: Request<T>) -> Result<(), Error> {
        self.task(request.0)?;
        self.interrupt(request.0.slot(), Error::Canceled, false);
        Ok(())
    }

    pub(super) fn interrupt(&mut self, slot: Slot, reason: Error, insists: bool) {
        let task = &self.state.tasks[slot];
        match task.phase {
            Phase::Posted => self.state.unpost(slot, reason),
            Phase::Running => self.engine(task.transfer.iface).interrupt(slot, reason, insists),
            Phase::Idle | Phase::Done(_) => {}
        }
    }

    /// Cancels the request at `deadline`, as [`Error::TimedOut`]. One that cannot be stopped then
    /// has `cancel_timeout` more to end, after which its peer is failed; so it always ends.
    pub fn set_deadline<T>(&mut self, request: Request<T>, deadline: Instant) -> Result<(), Error> {
        let task = self.task(request.0)?;
        // One that is being stopped already keeps the deadline of that.
        if task.phase != Phase::Running || task.transfer.interruption.is_none() {
            self.state.set_deadline(request.0.slot(), deadline);
        }
        Ok(())
    }

    /// Wakes `waker` when the request ends, or now if it has.
    pub fn set_waker<T>(&mut self, request: Request<T>, waker: &Waker) -> Result<(), Error> {
        let task = self.task(request.0)?;
        match &mut task.waker {
            _ if matches!(task.phase, Phase::Done(_)) => waker.wake_by_ref(),
            Some(stored) => stored.clone_from(waker),
            vacant => *vacant = Some(waker.clone()),
        }
        Ok(())
    }

    /// Gives up the request. A receive is cancelled, anything else goes on, and the data is dropped
    /// when it ends.
    ///
    /// # Errors
    /// [`Invalid::Matched`] for a receive that has matched a message, which would be lost. The
    /// handle is then still good.
    pub fn abandon<T>(&mut self, request: Request<T>) -> Result<(), Error> {
        if self.task(request.0)?.envelope.is_some() {
            return Err(Invalid::Matched.into());
        }
        self.state.abandon(request.0.slot());
        Ok(())
    }
}
