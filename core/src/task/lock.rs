//! What keeps two tasks from using a worker at once.

use core::cell::{Cell, RefCell, UnsafeCell};

use super::state::{State, Waiters};
use crate::Worker;
use crate::unwind::guarded;

/// The lock of a [`SharedWorker`](super::SharedWorker). It is never held across an `await`.
///
/// [`Local`] suits the tasks of one thread, and `Shared<()>` spins between cores. With the
/// `embassy-sync` feature, that crate's `blocking_mutex::Mutex<M, ()>` is one too. Over a critical
/// section, it lets tasks of several interrupt priorities share a worker.
///
/// # Safety
/// No two actions of one lock overlap, on any threads, and each sees all that earlier ones wrote.
/// A call from within an action must therefore panic, or never return.
/// [`is_held_here`](Self::is_held_here) is true only within an action.
pub unsafe trait Lock {
    /// Runs `action` with the lock held.
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R;

    /// Whether the caller is within an action of this lock. Only if a lock can tell may a future be
    /// dropped inside [`with`](super::SharedWorker::with).
    fn is_held_here(&self) -> bool {
        false
    }
}

/// The lock for the tasks of one thread. It needs no atomic instructions.
#[derive(Debug, Default)]
pub struct Local(RefCell<()>);

// SAFETY: it is not `Sync`, and a second borrow panics.
unsafe impl Lock for Local {
    #[inline]
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R {
        let _held = self.0.borrow_mut();
        action()
    }

    fn is_held_here(&self) -> bool {
        self.0.try_borrow().is_err()
    }
}

#[cfg(target_has_atomic = "8")]
// SAFETY: it is a mutex, and a second call from the same thread spins for ever.
unsafe impl Lock for crate::Shared<()> {
    #[inline]
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R {
        self.with(|()| action())
    }
}

#[cfg(feature = "embassy-sync")]
// SAFETY: `lock` lends its closure a `&mut` in safe code, so it admits one at a time, whatever `M` is.
unsafe impl<M: embassy_sync::blocking_mutex::raw::RawMutex> Lock
    for embassy_sync::blocking_mutex::Mutex<M, ()>
{
    #[inline]
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R {
        self.lock(|()| action())
    }
}

/// The state of a shared worker, which is reached only with its lock held.
pub(super) struct Locked<I, L> {
    lock: L,
    state: UnsafeCell<State<I>>,
    /// The program's code has the worker, and nothing has the rest of the state.
    is_lent: Cell<bool>,
}

// SAFETY: only the thread that holds the lock uses the state and the flag.
unsafe impl<I: Send, L: Lock + Sync> Sync for Locked<I, L> {}

impl<I, L: Lock> Locked<I, L> {
    pub const fn new(state: State<I>, lock: L) -> Self {
        Self { lock, state: UnsafeCell::new(state), is_lent: Cell::new(false) }
    }

    pub fn into_inner(self) -> State<I> {
        self.state.into_inner()
    }

    pub fn with<R>(&self, action: impl FnOnce(&mut State<I>) -> R) -> R {
        // SAFETY: the lock lets one action run at a time.
        self.lock.hold(|| action(unsafe { &mut *self.state.get() }))
    }

    /// Lends the worker to the program's `action`, between the two others.
    pub fn lend<R>(
        &self,
        before: impl FnOnce(&mut Waiters),
        action: impl FnOnce(&mut Worker<I>) -> R,
        after: impl FnOnce(&mut State<I>),
    ) -> R {
        let state = self.state.get();
        // SAFETY: the lock is held, and each reference ends before the next is made.
        self.lock.hold(|| unsafe {
            before(&mut (*state).waiters);
            self.is_lent.set(true);
            let result = guarded(&mut (*state).worker, action, |_| self.is_lent.set(false));
            self.is_lent.set(false);
            after(&mut *state);
            result
        })
    }

    /// Runs `action` if the caller has been lent the worker, and returns whether it has.
    pub fn within_loan(&self, action: impl FnOnce(&mut Waiters)) -> bool {
        let is_within = self.lock.is_held_here() && self.is_lent.replace(false);
        if is_within {
            // SAFETY: this thread holds the lock, and the flag showed that only the worker is borrowed.
            action(unsafe { &mut (*self.state.get()).waiters });
            self.is_lent.set(true);
        }
        is_within
    }
}
