//! How a request begins, gets its result, and is freed.
//!
//! The program's own code (a waker, a datatype's `finish`, the drop of abandoned data) never runs
//! in the middle of a protocol. It runs in [`State::notify`], so a panic in it breaks nothing.

use super::{Active, Listed, RequestState, Stage, Taker};
use crate::unwind::guarded;
use crate::worker::data::Owner;
use crate::worker::label::Peer;
use crate::worker::protocols::Op;
use crate::worker::state::State;
use crate::worker::storage::{Handle, RequestId, kind};
use crate::{Error, Refused, Resource, check_invariant};

impl State {
    /// A new request with `data`, for an operation to `peer` or for a receive.
    #[inline]
    pub fn new_request<D: Owner<Role>, Role>(
        &mut self,
        peer: Option<Peer>,
        data: D,
    ) -> Result<Handle<kind::Request>, Refused<D>> {
        let is_open = peer.map_or(Ok(()), |peer| self.peer(peer)?.takes_operations());
        if let Err(error) = is_open.and_then(|()| self.admit_request(peer)) {
            return Err(Refused { error, returned: data });
        }
        let Some((handle, request)) = RequestState::insert(&mut self.requests) else {
            return Err(Refused { error: self.lack_of_requests(), returned: data });
        };
        if D::IS_DATATYPE {
            let start = |state: &mut Self| state.requests[handle.id].data.set(data);
            guarded(self, start, |state| state.requests.remove(handle.id));
            self.requests[handle.id].attach().needs_finish = true;
        } else {
            request.data.set(data);
        }
        Ok(handle)
    }

    /// A new request that needs no protocol. Its data is no datatype, and a request is spare, so it
    /// is never refused.
    #[inline(always)]
    pub fn new_plain_request<D: Owner<Role>, Role>(
        &mut self,
        data: D,
    ) -> Result<(Handle<kind::Request>, &mut RequestState), Refused<D>> {
        let Some((handle, request)) = RequestState::insert(&mut self.requests) else {
            return Err(Refused { error: Error::TryAgain(Resource::Requests), returned: data });
        };
        request.data.set(data);
        Ok((handle, request))
    }

    /// Makes a request one of `peer`'s, with `op` as its protocol's state.
    #[inline]
    pub fn activate(&mut self, id: RequestId, peer: Peer, op: Op) {
        let request = &mut self.requests[id];
        request.stage = Stage::Active(Active::new(peer, op, request.result.is_some()));
        // A message that a future's request holds can outlast its peer.
        if let Some(peer) = self.peers.get_mut(peer.0) {
            peer.requests.push_back(&mut self.requests, id);
            peer.running += 1;
        }
    }

    /// Takes an active request away from its peer, and leaves it idle.
    #[inline]
    pub fn deactivate(&mut self, id: RequestId) {
        self.dequeue(id);
        self.candidates.remove(id);
        let handle = self.active(id).peer;
        self.requests[id].stage = Stage::Idle;
        // A request that waits for the device can outlast its peer.
        if let Some(peer) = self.peers.get_mut(handle.0) {
            peer.requests.remove(&mut self.requests, id);
            peer.running -= 1;
            if peer.running == 1 && peer.is_closing() {
                self.schedule(handle.0.id);
            }
        }
    }

    /// The state of a request that the caller knows to be active.
    #[inline]
    pub fn active(&mut self, id: RequestId) -> &mut Active {
        let stage = &mut self.requests[id].stage;
        loop {
            check_invariant(matches!(stage, Stage::Active(_)));
            match stage {
                Stage::Active(active) => return active,
                _ => {
                    *stage = Stage::Active(Active::new(Peer(Handle::from_bits(0)), Op::Over, true))
                }
            }
        }
    }

    /// Records a failure of an active request.
    pub fn fail(&mut self, id: RequestId, error: Error) {
        let active = self.active(id);
        active.status = active.status.and(Err(active.stop_reason.unwrap_or(error)));
    }

    /// Ends an active request, whose protocol has nothing more to do.
    #[inline]
    pub fn end(&mut self, id: RequestId, status: Result<(), Error>) {
        self.dequeue(id);
        self.active(id).op = Op::Over;
        self.release_data(id, status);
    }

    /// Gives an active request its result as soon as the device has finished with its data. Its
    /// protocol may go on, but without the data.
    #[inline]
    pub fn release_data(&mut self, id: RequestId, status: Result<(), Error>) {
        let active = self.active(id);
        active.status = active.status.and(status);
        active.is_ending = true;
        self.settle(id);
    }

    /// Takes a request that is ending as far as it can go now.
    pub fn settle(&mut self, id: RequestId) {
        let Active { is_ending, status, device, .. } = *self.active(id);
        // A failed request ignores what is still to come, unless the device has its memory.
        let awaits_device = device.completions > 0 && (status.is_ok() || device.has_views);
        if !is_ending || awaits_device {
            return;
        } else if device.is_registered() {
            return self.deregister_soon(id);
        }
        let is_over = !self.active(id).op.outlasts_data();
        if is_over {
            self.deactivate(id);
        }
        if self.requests[id].result.is_none() {
            self.complete(id, status);
        } else if is_over && self.requests[id].taker() == Taker::Nobody {
            self.notify_soon(id);
        }
    }

    /// Gives a request its result.
    #[inline]
    pub fn complete(&mut self, id: RequestId, status: Result<(), Error>) {
        let request = &mut self.requests[id];
        request.result = Some(status);
        if request.attachments.is_some() {
            self.report(id);
        }
    }

    /// Acts on the attachments of a request that has its result.
    #[inline(never)]
    pub fn report(&mut self, id: RequestId) {
        self.deadlines.clear(&mut self.requests, id);
        let attachments = self.requests[id].attach();
        if attachments.needs_finish
            || attachments.waker.is_some()
            || attachments.taker != Taker::Program
        {
            self.notify_soon(id);
        } else if attachments.user_data.is_some() && attachments.listed.is_none() {
            attachments.listed = Some(Listed::Completions);
            self.completions.push_back(&mut self.requests, id);
        }
    }

    fn notify_soon(&mut self, id: RequestId) {
        self.unlist(id);
        self.requests[id].attach().listed = Some(Listed::Notifications);
        self.notifications.push_back(&mut self.requests, id);
        self.has_deferred_work = true;
    }

    /// Takes a request out of the completion queue, or the list of those to notify.
    #[inline]
    pub fn unlist(&mut self, id: RequestId) {
        match self.requests[id].attach().listed.take() {
            Some(Listed::Notifications) => self.notifications.remove(&mut self.requests, id),
            Some(Listed::Completions) => self.completions.remove(&mut self.requests, id),
            None => None,
        };
    }

    /// Takes the first request that has something to be told one step further. It stays first
    /// until it has no step left, and each step is struck off before it runs.
    pub fn notify(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        let attachments = request.attach();
        if core::mem::take(&mut attachments.needs_finish) {
            request.data.finish();
        } else if let Some(waker) = attachments.waker.take() {
            waker.wake();
        } else {
            let taker = attachments.taker;
            if taker == Taker::Nobody {
                request.data.clear();
            }
            self.unlist(id);
            match taker {
                Taker::Program => self.report(id),
                Taker::Nobody => self.free(id),
                Taker::NextReceive(next) => {
                    next.into_iter().for_each(|next| self.hand_over(id, next))
                }
            }
        }
    }

    /// Has a request freed when it ends. A receive that is posted ends now.
    pub fn abandon(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        request.attach().taker = Taker::Nobody;
        let waker = request.attach().waker.take();
        if request.result.is_some() {
            self.notify_soon(id);
        } else if let Stage::Posted(..) = request.stage {
            self.stop(id, Error::Canceled);
        }
        drop(waker);
    }

    /// Frees a request that has its result, and whose data has been taken. One that is still
    /// active is freed when it no longer is.
    #[inline(never)]
    pub fn free(&mut self, id: RequestId) {
        self.unlist(id);
        let _attachments = self.requests[id].attachments.take();
        match self.requests[id].stage {
            Stage::Idle => self.requests.remove(id),
            _ => self.requests[id].attach().taker = Taker::Nobody,
        }
    }
}
