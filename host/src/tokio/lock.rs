//! What keeps the tasks of a runtime from using a worker at once.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rclink::task::Lock;

/// The lock of a [`Worker`](super::Worker): the system's mutex.
#[derive(Debug, Default)]
pub struct SystemLock {
    mutex: Mutex<()>,
    /// The thread that holds it, or zero.
    holder: AtomicUsize,
}

/// A number that no other running thread has, and that is not zero.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// It clears the holder before it unlocks the mutex.
struct Held<'a> {
    holder: &'a AtomicUsize,
    _guard: MutexGuard<'a, ()>,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.holder.store(0, Relaxed);
    }
}

// SAFETY: it is a mutex, and a second call from the same thread panics or deadlocks. Only a thread
// itself stores its number, and it clears that on leaving, so it sees the number only within an action.
unsafe impl Lock for SystemLock {
    fn hold<R>(&self, action: impl FnOnce() -> R) -> R {
        // A panic leaves a worker usable.
        let _guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let _held = Held { holder: &self.holder, _guard };
        self.holder.store(this_thread(), Relaxed);
        action()
    }

    fn is_held_here(&self) -> bool {
        self.holder.load(Relaxed) == this_thread()
    }
}
