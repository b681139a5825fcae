//! A worker that both futures and plain calls use.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::rc::Rc;

use rclink::task::SharedWorker;

use crate::network::Network;
use crate::world::{Iface, Worker};

/// It dereferences to the plain worker, as if the whole run were one call of `with`.
pub struct Shared<N: Network> {
    shared: Rc<SharedWorker<Iface<N>>>,
    plain: NonNull<Worker<N>>,
}

impl<N: Network> Shared<N> {
    pub fn new(worker: Worker<N>) -> Self {
        let shared = Rc::new(SharedWorker::new(worker));
        Self { plain: shared.with(|worker| worker.into()), shared }
    }

    /// Ends that call of `with`, which serves the futures, and gives the worker for use by one.
    pub fn for_futures(&mut self) -> Rc<SharedWorker<Iface<N>>> {
        self.shared.with(|_| ());
        self.shared.clone()
    }

    pub fn progress(&mut self) -> usize {
        self.shared.progress()
    }
}

impl<N: Network> Deref for Shared<N> {
    type Target = Worker<N>;

    fn deref(&self) -> &Worker<N> {
        // SAFETY: the `Rc` keeps the worker in place, and a run polls or drops a future only while
        // it has no reference to that future's worker.
        unsafe { self.plain.as_ref() }
    }
}

impl<N: Network> DerefMut for Shared<N> {
    fn deref_mut(&mut self) -> &mut Worker<N> {
        // SAFETY: as in `deref`.
        unsafe { self.plain.as_mut() }
    }
}
