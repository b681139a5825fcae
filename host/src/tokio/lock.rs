//! What keeps the tasks of a runtime from using a worker at once.

use std::sync::{Mutex, PoisonError};

use rclink::task::Lock;

/// The lock of a [`Worker`](super::Worker): the system's mutex.
#[derive(Debug, Default)]
pub struct SystemLock(Mutex<()>);

// SAFETY: it is a mutex, and a second call from the same thread panics or deadlocks.
unsafe impl Lock for SystemLock {
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R {
        // A panic leaves a worker usable.
        let _held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        action()
    }
}
