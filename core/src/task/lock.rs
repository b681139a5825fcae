//! What keeps two tasks from using a worker at once.

use core::cell::{RefCell, UnsafeCell};

/// The lock of a [`SharedWorker`](super::SharedWorker). It is never held across an `await`.
///
/// [`Local`] suits the tasks of one thread, and `Shared<()>` spins between cores. One over a
/// critical section lets tasks of several interrupt priorities share a worker.
///
/// # Safety
/// No two actions of one lock overlap, on any threads, and each sees all that earlier ones wrote.
/// A call from within an action must therefore panic, or never return.
pub unsafe trait Lock {
    /// Runs `action` with the lock held.
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R;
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
}

#[cfg(target_has_atomic = "8")]
// SAFETY: it is a mutex, and a second call from the same thread spins for ever.
unsafe impl Lock for crate::Shared<()> {
    #[inline]
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R {
        self.with(|()| action())
    }
}

/// A value that is reached only with its lock held.
pub(super) struct Locked<T, L> {
    lock: L,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has the value.
unsafe impl<T: Send, L: Lock + Sync> Sync for Locked<T, L> {}

impl<T, L: Lock> Locked<T, L> {
    pub const fn new(value: T, lock: L) -> Self {
        Self { lock, value: UnsafeCell::new(value) }
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }

    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock lets one action run at a time.
        self.lock.hold(|| action(unsafe { &mut *self.value.get() }))
    }
}
