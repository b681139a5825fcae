//! Lending slices to several requests at once.

use core::fmt;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::NonNull;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ops::{IfaceOps, Waiting};
use crate::unwind::guarded;
use crate::worker::data::Lent;
use crate::worker::request::RequestState;
use crate::worker::storage::RequestId;
use crate::worker::{
    Envelope, Finished, Label, Peer, ReceiveError, RegionKey, Request, Wanted, Worker,
};
use crate::{Error, Refused, Wait};

type Slice = Lent<[u8]>;

/// A [`Worker`] within [`Worker::scope`]. Its requests borrow slices that live for `'env`, of any
/// type that is plain bytes, such as `f64`. It dereferences to the worker, for the methods that only
/// look at that.
pub struct Scope<'w, 'env, I> {
    /// It is never lent mutably, or it could be swapped for another, with its requests.
    worker: &'w mut Worker<I>,
    invariant: PhantomData<&'env mut &'env ()>,
}

/// A request of a [`Scope`]. The scope sees it through, so the handle may be ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ScopedRequest(
    /// A send that is copied at once needs none.
    Option<Request<Slice>>,
);

/// # Scopes
impl<I: IfaceOps> Worker<I> {
    /// Runs `body`, which starts requests on borrowed slices, and then makes progress until they
    /// have all ended. If `body` fails or unwinds, or `wait` runs out, they are stopped as a blocking
    /// call is. Nothing touches a slice once this call is over.
    ///
    /// ```
    /// # use core::time::Duration;
    /// # use rclink::{Error, Filter, Peer, Tag, Worker, transport::IfaceOps};
    /// /// Swaps the ends of a row with the neighbours' ghost cells.
    /// fn halo(worker: &mut Worker<impl IfaceOps>, [left, right]: [Peer; 2], row: &mut [f64; 10]) -> Result<(), Error> {
    ///     let (left_ghost, rest) = row.split_at_mut(1);
    ///     let (own, right_ghost) = rest.split_at_mut(8);
    ///     worker.scope(Duration::from_secs(60), |scope| {
    ///         scope.start_receive(Filter::from_peer(left, Tag(1)), left_ghost)?;
    ///         scope.start_receive(Filter::from_peer(right, Tag(2)), right_ghost)?;
    ///         scope.start_send(right, Tag(1), &own[7..])?;
    ///         scope.start_send(left, Tag(2), &own[..1])?;
    ///         Ok(())
    ///     })
    /// }
    /// ```
    ///
    /// A slice must outlive the scope:
    ///
    /// ```compile_fail,E0597
    /// # use rclink::{Error, Tag, Worker, transport::IfaceOps};
    /// fn dangle(worker: &mut Worker<impl IfaceOps>) -> Result<(), Error> {
    ///     worker.scope(core::time::Duration::MAX, |scope| {
    ///         let mut local = [0_u8; 8];
    ///         scope.start_receive(Tag(1), &mut local).map(drop)
    ///     })
    /// }
    /// ```
    ///
    /// # Errors
    /// That of `body`, or else that of the first request which failed and was not waited for.
    pub fn scope<'env, R>(
        &mut self,
        wait: impl Wait,
        body: impl FnOnce(&mut Scope<'_, 'env, I>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let run = |worker: &mut Self| {
            let result = body(&mut Scope { worker, invariant: PhantomData });
            let ended = worker.blocking(|worker| worker.finish_scope(result.is_err(), wait));
            result.and_then(|value| ended.map(|()| value))
        };
        guarded(self, run, |worker| {
            while let Some(id) = worker.state.scoped.pop_front(&mut worker.state.requests) {
                worker.end_loan(id);
            }
        })
    }

    /// Sees the scope's requests through, and gives the first error among them.
    fn finish_scope(&mut self, must_stop: bool, wait: impl Wait) -> Result<(), Error> {
        let (waiting, mut first_error) = (&mut Waiting::new(wait), Ok(()));
        if must_stop {
            self.stop_scope(Error::Canceled, waiting);
        }
        loop {
            // A lent slice has nothing to drop.
            self.state.scoped.forget_while(&mut self.state.requests, RequestState::is_over);
            let Some(id) = self.state.scoped.front() else { return first_error };
            first_error = first_error.and(self.advance_scoped(id, waiting));
        }
    }

    /// Waits for the scope's first request, or frees it if it has ended. If the time runs out, they are
    /// all stopped.
    #[inline(never)]
    fn advance_scoped(
        &mut self,
        id: RequestId,
        waiting: &mut Waiting<impl Wait>,
    ) -> Result<(), Error> {
        if let Some(status) = self.state.requests[id].result {
            self.state.scoped.pop_front(&mut self.state.requests);
            self.state.free(id);
            return status;
        } else if let Err(reason) = self.await_result(self.state.requests.handle(id), waiting) {
            self.stop_scope(reason, waiting);
        }
        Ok(())
    }

    /// Stops all the scope's requests, and then waits for the ones that cannot end at once.
    #[cold]
    fn stop_scope(&mut self, reason: Error, waiting: &mut Waiting<impl Wait>) {
        for must_wait in [false, true] {
            let mut next = self.state.scoped.front();
            while let Some(id) = next {
                if must_wait {
                    self.outwait(id, waiting)
                } else {
                    self.stop(id, reason)
                }
                next = self.state.scoped.after(&self.state.requests, next);
            }
        }
    }
}

impl<'env, I: IfaceOps> Scope<'_, 'env, I> {
    /// As [`Worker::start_send`].
    #[inline(always)]
    pub fn start_send<T: IntoBytes + Immutable>(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        items: &'env [T],
    ) -> Result<ScopedRequest, Error> {
        let Label { tag, class, data } = label.into();
        // Each use gets its own copy, so that the common case can keep it in registers.
        let label = move || Label { tag, class, data };
        if self.worker.send_if_copied(to, label(), items.as_bytes()) {
            return Ok(ScopedRequest(None));
        }
        // SAFETY: a send only reads its data.
        unsafe {
            self.lend(items.as_bytes().into(), |worker, data| worker.queue_send(to, label(), data))
        }
    }

    /// As [`Worker::start_receive`]. The envelope's length is in bytes.
    #[inline]
    pub fn start_receive<T: FromBytes + IntoBytes>(
        &mut self,
        wanted: impl Into<Wanted>,
        items: &'env mut [T],
    ) -> Result<ScopedRequest, Error> {
        // SAFETY: the borrow is exclusive.
        unsafe {
            self.lend(
                items.as_mut_bytes().into(),
                #[inline(always)]
                |worker, data| worker.start_receive(wanted, data),
            )
        }
    }

    /// As [`Worker::start_put`].
    pub fn start_put<T: IntoBytes + Immutable>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        items: &'env [T],
    ) -> Result<ScopedRequest, Error> {
        // SAFETY: a put only reads its data.
        unsafe {
            self.lend(items.as_bytes().into(), |worker, data| {
                worker.start_put(to, key, offset, data)
            })
        }
    }

    /// As [`Worker::start_get`].
    pub fn start_get<T: FromBytes + IntoBytes>(
        &mut self,
        from: Peer,
        key: &RegionKey,
        offset: u64,
        items: &'env mut [T],
    ) -> Result<ScopedRequest, Error> {
        // SAFETY: the borrow is exclusive.
        unsafe {
            self.lend(
                items.as_mut_bytes().into(),
                #[inline(always)]
                |worker, data| worker.start_get(from, key, offset, data),
            )
        }
    }

    /// # Safety
    /// `bytes` are borrowed for `'env`, and exclusively unless `start` only has them read.
    #[inline(always)]
    unsafe fn lend(
        &mut self,
        bytes: NonNull<[u8]>,
        start: impl FnOnce(&mut Worker<I>, Slice) -> Result<Request<Slice>, Refused<Slice>>,
    ) -> Result<ScopedRequest, Error> {
        // SAFETY: the scope frees the requests on its list on every exit, and `'env` outlasts that.
        let request = start(self.worker, unsafe { Lent::new(bytes) })?;
        let state = &mut self.worker.state;
        state.scoped.push_back(&mut state.requests, request.0.id);
        Ok(ScopedRequest(Some(request)))
    }

    /// As [`Worker::wait`], for a request's own status and envelope. Its slice stays borrowed.
    pub fn wait(&mut self, request: ScopedRequest, wait: impl Wait) -> Result<Finished<()>, Error> {
        let ScopedRequest(Some(request)) = request else {
            return Ok(Finished { status: Ok(()), envelope: None, data: () });
        };
        self.worker.await_result(request.0, &mut Waiting::new(wait))?;
        let state = &mut self.worker.state;
        // Between the scope's calls, only its own requests have lent data.
        if state.requests[request.0.id].data.is::<Slice>() {
            state.scoped.remove(&mut state.requests, request.0.id);
        }
        let Finished { status, envelope, .. } = self.worker.hand_back(request)?;
        Ok(Finished { status, envelope, data: () })
    }

    /// As [`Worker::progress`]. Call it while computing, so that the transfers overlap that.
    pub fn progress(&mut self) -> usize {
        self.worker.progress()
    }

    /// As [`Worker::send`].
    pub fn send(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        self.worker.send(to, label, bytes, wait)
    }

    /// As [`Worker::receive`].
    pub fn receive(
        &mut self,
        wanted: impl Into<Wanted>,
        into: &mut [u8],
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        self.worker.receive(wanted, into, wait)
    }
}

impl<I> Deref for Scope<'_, '_, I> {
    type Target = Worker<I>;

    fn deref(&self) -> &Worker<I> {
        self.worker
    }
}

impl<I> fmt::Debug for Scope<'_, '_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.worker).finish()
    }
}
