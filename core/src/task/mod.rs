//! `async` operations on a worker that several tasks share, with no allocator and on any executor.
//!
//! A [`SharedWorker`] has the operations. One more task, the driver, makes progress for them all:
//!
//! ```
//! use core::{future::poll_fn, task::Poll};
//! use rclink::transport::IfaceOps;
//! use rclink::{Buffer, Error, Filter, task::SharedWorker};
//!
//! async fn echo(worker: &SharedWorker<impl IfaceOps>, mut buffer: Buffer) -> Result<(), Error> {
//!     loop {
//!         buffer.set_len(buffer.capacity())?;
//!         let envelope = worker.receive(Filter::ANY, &mut buffer).await?;
//!         buffer.set_len(envelope.len)?;
//!         worker.send(envelope.source, envelope.tag, &mut buffer).await?;
//!     }
//! }
//!
//! /// A driver that never sleeps. `SharedWorker::rest` is for one that does.
//! async fn drive(worker: &SharedWorker<impl IfaceOps>) {
//!     poll_fn(|context| {
//!         worker.progress();
//!         context.waker().wake_by_ref();
//!         Poll::Pending
//!     })
//!     .await
//! }
//! ```
//!
//! On a host, `rclink_host::tokio` has a driver.

mod cargo;
mod connect;
#[allow(unsafe_code)]
mod future;
mod incoming;
#[cfg(feature = "embedded-io-async")]
mod io;
mod job;
#[allow(unsafe_code)]
mod lock;
mod methods;
mod operation;
mod state;
#[allow(unsafe_code)]
mod wait_queue;

use core::fmt;
use core::task::Waker;

pub use connect::ByteStream;
pub use incoming::Incoming;
pub use lock::{Local, Lock};

#[doc(hidden)]
pub use crate::worker::{Elastic, Multiplexer, PostFrame};

use self::lock::Locked;
use self::state::{State, Waiters};
use crate::ops::IfaceOps;
use crate::{Error, Instant, Peer, Resource, Worker};

/// A [`Worker`] whose operations are futures, for any number of tasks.
///
/// Its futures make no progress themselves: some task must call [`progress`](Self::progress) or
/// [`rest`](Self::rest). Wakers are woken with the lock held, so they must only schedule their task.
///
/// With the default lock it stays on one thread, and so do its futures:
///
/// ```compile_fail,E0277
/// fn share(worker: &rclink::task::SharedWorker<impl rclink::transport::IfaceOps>) {
///     std::thread::scope(|scope| _ = scope.spawn(|| worker.progress()));
/// }
/// ```
///
/// A future that waits is linked to the worker, which therefore cannot go first:
///
/// ```compile_fail,E0505
/// async fn orphan(worker: rclink::task::SharedWorker<impl rclink::transport::IfaceOps>) {
///     let waiting = worker.next_event();
///     drop(worker);
///     let _ = waiting.await;
/// }
/// ```
pub struct SharedWorker<I, L = Local> {
    state: Locked<I, L>,
}

impl<I: IfaceOps> SharedWorker<I> {
    /// Shares `worker` between the tasks of one thread.
    pub fn new(worker: Worker<I>) -> Self {
        Self::with_lock(worker, Local::default())
    }
}

impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    /// Shares `worker` between all the tasks that `lock` allows.
    pub const fn with_lock(worker: Worker<I>, lock: L) -> Self {
        Self { state: Locked::new(State::new(worker), lock) }
    }

    /// Unwraps the worker.
    pub fn into_inner(self) -> Worker<I> {
        let State { mut worker, waiters, .. } = self.state.into_inner();
        *worker.orphans() = waiters.orphans;
        worker
    }

    /// Runs `action` on the plain worker, with the lock held: to connect a peer, register memory or
    /// start a request. Then it wakes the driver, and the futures that `action` has served.
    ///
    /// `action` may drop this `SharedWorker`'s futures, but must not otherwise use it, which would panic
    /// or deadlock, as the lock does. Its operations go ahead of futures that wait for a request.
    pub fn with<R>(&self, action: impl FnOnce(&mut Worker<I>) -> R) -> R {
        self.state.lend(Waiters::wake_driver, action, State::settle)
    }

    /// Runs `action`, which only sends frames to `peer`, with one doorbell for them all. It must not
    /// use this `SharedWorker`, nor drop its futures.
    #[doc(hidden)]
    pub fn with_frames<R>(&self, peer: Peer, action: impl FnOnce(&mut Worker<I>) -> R) -> R {
        self.act(|state| {
            let result = action(&mut state.worker);
            state.after_send(peer);
            result
        })
    }

    /// Offers [`DeviceOps::use_edges`](crate::device::DeviceOps::use_edges) to the device of one of
    /// the ifaces, for a driver that sleeps in an event loop.
    #[doc(hidden)]
    pub fn use_edges(&self, iface: usize) -> bool {
        self.state.with(|state| {
            let Some(uses_edges) = state.uses_edges.get_mut(iface) else { return false };
            *uses_edges = state.worker.use_edges(iface);
            *uses_edges
        })
    }

    /// Whether the caller is inside [`with`](Self::with) or [`inspect`](Self::inspect), and so must
    /// leave any use of the worker until later. If so, the driver is woken.
    pub fn is_lent(&self) -> bool {
        self.state.within_loan(Waiters::wake_driver)
    }

    /// Whether this is a forked child's copy, which may be dropped but not used. It takes the lock.
    pub fn is_inherited(&self) -> bool {
        self.state.with(|state| state.worker.ifaces().iter().any(I::is_inherited))
    }

    /// Runs `look` on the plain worker, as [`with`](Self::with) does, but lets the driver sleep on.
    pub fn inspect<R>(&self, look: impl FnOnce(&Worker<I>) -> R) -> R {
        self.state.lend(|_| (), |worker| look(worker), State::settle)
    }

    /// [`Worker::progress`], which wakes the futures that can go on.
    pub fn progress(&self) -> usize {
        self.with(Worker::progress)
    }

    /// Makes progress, and prepares the driver to sleep. After `Ok`, it is safe to sleep until an
    /// iface's event descriptor is readable, the deadline that this gives has come, or `waker` is
    /// woken because another task has used the worker. Then call this again.
    ///
    /// # Errors
    /// As for [`IfaceOps::arm`]. [`Error::TryAgain`] means that there was work: yield, and repeat.
    pub fn rest(&self, waker: &Waker) -> Result<Option<Instant>, Error> {
        self.state.with(|state| {
            state.waiters.driver = None;
            let events = state.batch(|state| state.worker.progress());
            if events > 0 {
                return Err(Error::TryAgain(Resource::Events));
            }
            let armed = state.worker.arm();
            let waiters = &mut state.waiters;
            waiters.driver = armed.is_ok().then(|| waker.clone());
            waiters.sleeps_until =
                Instant::earliest(waiters.next_alarm, state.worker.next_deadline());
            armed.map(|()| waiters.sleeps_until)
        })
    }

    /// For a driver that is ending: from now on, every future that would wait gives `error`.
    /// Messages that have arrived in full can still be received.
    pub fn stop(&self, error: Error) {
        self.state.with(|state| state.stop(error));
    }

    /// Runs what a `Drop` has to do. It gets no worker inside `with` or `inspect`, or in a forked child.
    fn leave(&self, mut action: impl FnMut(&mut Waiters, Option<&mut Worker<I>>)) {
        if self.state.within_loan(|waiters| action(waiters, None)) {
            return;
        }
        if self.is_inherited() {
            self.state.with(|state| action(&mut state.waiters, None));
        } else {
            self.act(|state| action(&mut state.waiters, Some(&mut state.worker)));
        }
    }

    fn act<R>(&self, action: impl FnOnce(&mut State<I>) -> R) -> R {
        self.state.with(|state| state.batch(action))
    }
}

impl<I, L> fmt::Debug for SharedWorker<I, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedWorker").finish_non_exhaustive()
    }
}
