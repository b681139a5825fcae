//! Following a request to its end.

use core::task::Waker;

use crate::ops::{IfaceOps, Waiting};
use crate::unwind::guarded;
use crate::worker::request::{RequestState, Stage, Taker};
use crate::worker::state::State;
use crate::worker::storage::{Handle, RequestId, kind};
use crate::worker::{Completed, Finished, Request, Returned, Worker};
use crate::{Error, Instant, Invalid, Refused, Wait};

/// # Requests
///
/// Each of these is refused as [`Invalid::StaleHandle`] once the request has been taken or
/// abandoned. A call that unwinds while it starts a request cancels and abandons that.
impl<I: IfaceOps> Worker<I> {
    /// Has `start` set a new request going. If that unwinds, the program never gets the handle.
    #[inline]
    pub(super) fn launch<T>(
        &mut self,
        request: Handle<kind::Request>,
        start: impl FnOnce(&mut Self),
    ) -> Request<T> {
        let start = |worker: &mut Self| {
            start(worker);
            worker.run_deferred_work();
        };
        guarded(self, start, |worker| worker.disown(request));
        Request::new(request)
    }

    #[cold]
    fn disown(&mut self, handle: Handle<kind::Request>) {
        let request = &mut self.state.requests[handle.id];
        if let Stage::Idle = request.stage {
            request.result.get_or_insert(Err(Error::Canceled));
        }
        if request.data.is_lent() {
            return self.end_loan(handle.id);
        }
        self.state.stop(handle.id, Error::Canceled);
        self.state.abandon(handle.id);
    }

    /// Frees a request that has not been launched, and hands its data back.
    pub(super) fn refuse<D: Returned>(
        &mut self,
        request: Handle<kind::Request>,
        error: Error,
    ) -> Refused<D> {
        self.state.requests[request.id].result = Some(Err(error));
        let finished = self.take(Request::new(request)).ok().flatten();
        Refused { error, returned: finished.expect("the request has a `D`").data }
    }

    #[inline]
    pub(super) fn request(&self, handle: Handle<kind::Request>) -> Result<&RequestState, Invalid> {
        let request = self.state.requests.get(handle);
        request.filter(|request| request.taker() == Taker::Program).ok_or(Invalid::StaleHandle)
    }

    /// Whether the request has ended.
    #[doc(alias = "ucp_request_check_status")]
    #[inline]
    pub fn is_finished<T>(&self, request: Request<T>) -> Result<bool, Error> {
        Ok(self.request(request.0)?.result.is_some())
    }

    /// Whether a receive has matched a message. One that has not can be cancelled with no message
    /// changing its place.
    pub fn has_matched<T>(&self, request: Request<T>) -> Result<bool, Error> {
        Ok(self.request(request.0)?.envelope.is_some())
    }

    /// Takes the request's result and data if it has ended, which also ends the handle.
    #[doc(alias = "ucp_request_free")]
    #[inline(always)]
    pub fn take<T: Returned>(&mut self, request: Request<T>) -> Result<Option<Finished<T>>, Error> {
        if !self.is_finished(request)? {
            return Ok(None);
        }
        self.hand_back(request).map(Some)
    }

    /// Makes progress until the request has ended, and takes it.
    ///
    /// # Errors
    /// [`Error::TimedOut`] or [`Error::LimitReached`], after which the request goes on and the
    /// handle is still good.
    #[inline(always)]
    pub fn wait<T: Returned>(
        &mut self,
        request: Request<T>,
        wait: impl Wait,
    ) -> Result<Finished<T>, Error> {
        let status = match !self.state.is_poll_owed && self.is_over(request) {
            true => Ok(()),
            false => self.await_status(request, wait)?,
        };
        self.take_with(request, status)
    }

    #[inline(never)]
    fn await_status<T: Returned>(
        &mut self,
        request: Request<T>,
        wait: impl Wait,
    ) -> Result<Result<(), Error>, Error> {
        self.blocking(|worker| worker.await_result(request.0, &mut Waiting::new(wait)))?;
        self.final_status(request)
    }

    /// Takes one of the program's requests that has ended.
    #[inline(always)]
    pub(crate) fn hand_back<T: Returned>(
        &mut self,
        request: Request<T>,
    ) -> Result<Finished<T>, Error> {
        let status = if self.is_over(request) { Ok(()) } else { self.final_status(request)? };
        self.take_with(request, status)
    }

    #[inline(always)]
    fn is_over<T>(&self, request: Request<T>) -> bool {
        self.state.requests.get(request.0).is_some_and(RequestState::is_over)
    }

    /// The status of a request that has ended. It finishes a datatype that a panic has left unfinished.
    #[inline]
    fn final_status<T: Returned>(
        &mut self,
        request: Request<T>,
    ) -> Result<Result<(), Error>, Error> {
        let state = &mut self.state.requests[request.0.id];
        // If its data is of another type, the handle is not this request's.
        let status = state.result.filter(|_| state.data.is::<T>()).ok_or(Invalid::StaleHandle)?;
        if state.attachments.as_mut().is_some_and(|it| core::mem::take(&mut it.needs_finish)) {
            state.data.finish();
        }
        Ok(status)
    }

    /// Frees a request that has ended with `status`, and gives its data.
    ///
    /// It is inlined so that the [`Finished`] is built where the caller uses it. That saves 90
    /// instructions for a send and its receive, and 8% of a stream of 8 bytes on Zen 3.
    #[inline(always)]
    fn take_with<T: Returned>(
        &mut self,
        request: Request<T>,
        status: Result<(), Error>,
    ) -> Result<Finished<T>, Error> {
        let mut entry = self.state.requests.occupied(request.0).ok_or(Invalid::StaleHandle)?;
        let (envelope, is_detached) = (entry.item().envelope, entry.item().is_detached());
        let data = entry.item().data.take().ok_or(Invalid::StaleHandle)?;
        if is_detached {
            entry.forget()
        } else {
            self.state.free(request.0.id)
        }
        Ok(Finished { status, envelope, data })
    }

    /// Makes progress until the request has ended.
    #[inline]
    pub(super) fn await_result(
        &mut self,
        request: Handle<kind::Request>,
        waiting: &mut Waiting<impl Wait>,
    ) -> Result<(), Error> {
        let mut events = None;
        while self.request(request)?.result.is_none() {
            if let Some(events) = events {
                self.pause_for(request.id, events, waiting)?;
            }
            events = Some(self.progress());
        }
        Ok(())
    }

    #[inline(never)]
    fn pause_for(
        &mut self,
        id: RequestId,
        events: usize,
        waiting: &mut Waiting<impl Wait>,
    ) -> Result<(), Error> {
        self.state.check_not_deadlocked(id)?;
        waiting.pause(events, self).map_err(|_| self.state.timeout_of(id))
    }

    /// Makes progress until one of `requests` has ended, takes it, and gives its index with it. Each
    /// call looks at all of them, so for many use [completions](Self::completions).
    ///
    /// # Errors
    /// [`Error::TimedOut`], after which they all go on; or [`Invalid::NoRequests`].
    #[doc(alias = "MPI_Waitany")]
    pub fn wait_any<T: Returned>(
        &mut self,
        requests: &[Request<T>],
        wait: impl Wait,
    ) -> Result<(usize, Finished<T>), Error> {
        if requests.is_empty() {
            return Err(Invalid::NoRequests.into());
        }
        let first_finished = |worker: &mut Self| {
            let mut taken =
                requests.iter().map(|&request| worker.take(request).transpose()).enumerate();
            taken.find_map(|(index, finished)| Some(finished?.map(|finished| (index, finished))))
        };
        self.progress_until(first_finished, wait)?
    }

    /// Makes progress until all of `requests` have ended. The iterator then takes them, in order.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait). None of them has then been taken.
    #[doc(alias = "MPI_Waitall")]
    pub fn wait_all<'a, T: Returned, W: Wait>(
        &'a mut self,
        requests: &'a [Request<T>],
        wait: W,
    ) -> Result<impl Iterator<Item = Finished<T>> + use<'a, I, T, W>, Error> {
        let waiting = &mut Waiting::new(wait);
        self.blocking(|worker| {
            requests.iter().try_for_each(|request| worker.await_result(request.0, waiting))
        })?;
        Ok(requests.iter().filter_map(|&request| self.take(request).ok().flatten()))
    }

    /// Makes progress until `poll` gives something.
    pub(super) fn progress_until<R>(
        &mut self,
        mut poll: impl FnMut(&mut Self) -> Option<R>,
        wait: impl Wait,
    ) -> Result<R, Error> {
        let (mut waiting, mut events) = (Waiting::new(wait), None);
        loop {
            if let Some(result) = poll(self) {
                if events.is_none() {
                    self.progress_if_due();
                }
                return Ok(result);
            }
            events.map_or(Ok(()), |events| waiting.pause(events, self))?;
            events = Some(self.progress());
        }
    }

    /// Gives the request a word of the program's, such as an index or a pointer. When it ends, or
    /// now if it has, it joins the [completion queue](Self::completions) with that word.
    #[doc(alias("wr_id", "context"))]
    #[inline]
    pub fn set_user_data<T>(&mut self, request: Request<T>, user_data: u64) -> Result<(), Error> {
        let has_ended = self.is_finished(request)?;
        self.state.requests[request.0.id].attach().user_data = Some(user_data);
        if has_ended {
            self.state.report(request.0.id);
        }
        Ok(())
    }

    /// Drains the completion queue: the requests with a [word](Self::set_user_data) that have ended
    /// and have not been taken, in the order of their ends. Each comes once, in constant time
    /// however many others are running, and must then be [taken](Completed::request).
    #[doc(alias("ibv_poll_cq", "fi_cq_read"))]
    #[inline]
    pub fn completions(&mut self) -> impl Iterator<Item = Completed> {
        core::iter::from_fn(
            #[inline(always)]
            || self.next_completion(self.state.completions.front()?),
        )
    }

    #[inline]
    fn next_completion(&mut self, id: RequestId) -> Option<Completed> {
        self.state.unlist(id);
        let request = Request::new(self.state.requests.handle(id));
        let state = &mut self.state.requests[id];
        let user_data = state.attach().user_data.take()?;
        // With nothing else attached, taking it is as quick as for a request that never had a word.
        state.attachments.take_if(|rest| rest.is_empty());

        Some(Completed { user_data, status: state.result?, envelope: state.envelope, request })
    }

    /// Takes the first of the [completions](Self::completions) and its request in one step, if it has
    /// succeeded and its data is a `T`. It gives the program's word too.
    #[inline(always)]
    pub fn take_completion<T: Returned>(&mut self) -> Option<(u64, Finished<T>)> {
        let State { completions, requests, .. } = &mut self.state;
        let is_wanted = |request: &RequestState| {
            matches!((&request.stage, request.result), (Stage::Idle, Some(Ok(()))))
                && request.data.is::<T>()
        };
        let (id, request) = completions.pop_front_if(requests, is_wanted)?;
        let (user_data, envelope) = (request.attachments.take()?.user_data?, request.envelope);
        let data = request.data.take()?;
        requests.forget(id);
        Some((user_data, Finished { status: Ok(()), envelope, data }))
    }

    /// Makes progress until there is a [completion](Self::completions), and gives it.
    ///
    /// # Errors
    /// [`Error::TimedOut`].
    pub fn wait_completion(&mut self, wait: impl Wait) -> Result<Completed, Error> {
        self.progress_until(|worker| worker.completions().next(), wait)
    }

    /// Stops the request if it still can be, so that it ends as [`Error::Canceled`]. Otherwise it
    /// ends as it would have. Either way it must still be taken.
    ///
    /// A send that is stopped is never received, and a receive that is stopped puts its message
    /// back. Most end at once, but one whose data the device or the peer can reach waits for them.
    /// A put or an atomic may have taken effect, and the other side of a close sees a failure.
    #[doc(alias = "ucp_request_cancel")]
    pub fn cancel<T>(&mut self, request: Request<T>) -> Result<(), Error> {
        self.request(request.0)?;
        self.stop(request.0.id, Error::Canceled);
        Ok(())
    }

    /// [Cancels](Self::cancel) the request at `deadline`, as [`Error::TimedOut`], or as
    /// [`Error::LimitReached`] if a limit is holding it then, or as [`Error::Closed`] if its peer has closed.
    pub fn set_deadline<T>(&mut self, request: Request<T>, deadline: Instant) -> Result<(), Error> {
        let state = self.request(request.0)?;
        match &state.stage {
            _ if state.result.is_some() => {}
            Stage::Active(active) if active.stop_reason.is_some() => {
                if active.awaits_only_completions() {
                    self.state.limit_grace(request.0.id, deadline);
                }
            }
            _ => self.state.deadlines.set(&mut self.state.requests, request.0.id, deadline),
        }
        Ok(())
    }

    /// Wakes `waker` when the request ends, or now if it has.
    pub fn set_waker<T>(&mut self, request: Request<T>, waker: &Waker) -> Result<(), Error> {
        match (self.is_finished(request)?, &mut self.state.requests[request.0.id].attach().waker) {
            (true, _) => waker.wake_by_ref(),
            (false, Some(stored)) => stored.clone_from(waker),
            (false, vacant) => *vacant = Some(waker.clone()),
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
        if self.request(request.0)?.envelope.is_some() {
            return Err(Invalid::Matched.into());
        }
        self.state.abandon(request.0.id);
        self.run_deferred_work();
        Ok(())
    }
}
