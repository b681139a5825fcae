//! Seeing a request through whose data is lent, so that it never outlasts the call that lent it.

use crate::ops::{IfaceOps, Waiting};
use crate::unwind::guarded;
use crate::worker::storage::RequestId;
use crate::worker::{Finished, Request, Returned, Worker};
use crate::{Error, Refused, Wait};

impl<I: IfaceOps> Worker<I> {
    /// Has `start` start a request with `data` as soon as one is free, makes progress until that has
    /// ended, and takes it. However this call ends, the request has been freed.
    #[inline]
    pub(super) fn see_through<D, T: Returned>(
        &mut self,
        mut data: D,
        wait: impl Wait,
        mut start: impl FnMut(&mut Self, D) -> Result<Request<T>, Refused<D>>,
    ) -> Result<Finished<T>, Error> {
        let (waiting, mut events) = (&mut Waiting::new(wait), 1);
        let request = loop {
            match start(self, data) {
                Ok(request) => break request,
                Err(Refused { error: Error::TryAgain(limit), returned }) => {
                    data = returned;
                    waiting.pause(events, self).map_err(|_| Error::LimitReached(limit))?;
                    events = self.progress();
                }
                Err(refused) => return Err(refused.error),
            }
        };
        let finish = |worker: &mut Self| {
            if let Err(reason) = worker.blocking(|worker| worker.await_result(request.0, waiting)) {
                worker.stop(request.0.id, reason);
                worker.outwait(request.0.id, waiting);
            }
            worker.hand_back(request)
        };
        guarded(self, finish, |worker| worker.end_loan(request.0.id))
    }

    pub(super) fn stop(&mut self, id: RequestId, reason: Error) {
        self.state.now = self.now();
        self.state.stop(id, reason);
        self.run_deferred_work();
    }

    /// Makes progress, with no time limit, until a request that has been stopped has ended.
    pub(super) fn outwait(&mut self, id: RequestId, waiting: &mut Waiting<impl Wait>) {
        let mut events = 1;
        while self.state.requests[id].result.is_none() {
            waiting.rest(events, self);
            events = self.progress();
        }
    }

    /// Ends and frees a request at once, because the call that lent it its data is unwinding.
    #[cold]
    pub(super) fn end_loan(&mut self, id: RequestId) {
        let (state, ifaces) = (&mut self.state, &mut self.ifaces);
        state.stop(id, Error::Canceled);
        if let Some(active) =
            state.requests[id].as_active().filter(|active| active.device.has_views)
        {
            // Lent data is registered for its request alone, and ending that stops the device.
            active.device.completions = 0;
            active.status = Err(Error::Canceled);
            let peer = active.peer;
            state.cut_off(peer, Error::Canceled);
            if state.peers.get(peer.0).is_some() {
                state.tear_down(peer.0.id, ifaces);
            }
            if state.requests[id].result.is_none() {
                state.settle(id);
            }
        }
        // Borrowed memory cannot be leaked, so this spins until the device lets go. A stopped peer
        // cannot prolong that, because such memory is never exposed.
        while state.requests[id].result.is_none() && state.requests[id].data.is_lent() {
            let next = state.deregistrations.pop_front(&mut state.requests);
            state.deregister(next.unwrap_or(id), ifaces);
        }
        // A datatype may unwind again, so it is out of the worker's reach by then.
        let request = &mut state.requests[id];
        let mut data = core::mem::replace(&mut request.data, crate::worker::data::Data::NONE);
        let needs_finish = core::mem::take(&mut request.attach().needs_finish);
        state.abandon(id);
        if needs_finish {
            data.finish();
        }
    }
}
