//! Sharing an iface between threads.

use spin::mutex::SpinMutex;

use crate::ops::{Handler, IfaceOps};

/// A value behind a spin lock, for threads that share one iface.
///
/// It is not for interrupt handlers, and not re-entrant: a handler that locks it again spins for
/// ever, so use the handler's context instead. It needs a CPU with compare-and-swap.
#[derive(Debug, Default)]
pub struct Shared<T>(SpinMutex<T>);

impl<T> Shared<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    /// Runs `action` with the lock held.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.0.lock())
    }

    /// Unwraps the value.
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<I: IfaceOps> Shared<I> {
    /// [`IfaceOps::progress`], unless another thread holds the lock: pollers should not queue up
    /// behind one another.
    pub fn progress(&self, handler: &mut impl Handler<I>) -> usize {
        self.0.try_lock().map_or(0, |mut iface| iface.progress(handler))
    }
}
