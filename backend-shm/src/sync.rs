//! Atomics that loom can stand in for, and a fence whose whole cost falls on one side.

#[cfg(not(all(test, loom)))]
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(all(test, loom))]
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

/// A `light` and a `heavy` order memory as two sequentially consistent fences would, provided
/// that the process of the `light` has registered.
#[cfg(not(all(test, loom)))]
pub mod barrier {
    use std::sync::atomic::{Ordering, compiler_fence};
    use std::time::Duration;

    use rustix::thread::{MembarrierCommand, membarrier};

    /// Returns whether this process can take either side.
    pub fn register() -> bool {
        membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
    }

    #[inline]
    pub fn light() {
        compiler_fence(Ordering::SeqCst);
    }

    /// Returns `false` if the system has since forbidden it, and it should not be relied on again.
    pub fn heavy() -> bool {
        let is_allowed = membarrier(MembarrierCommand::GlobalExpedited).is_ok();
        if !is_allowed {
            // No store stays in a CPU's buffer for this long.
            std::thread::sleep(Duration::from_millis(1));
        }
        is_allowed
    }
}

/// Loom has no such fence. So `light` is a full one in the models that call `heavy`, and nothing
/// in the others.
#[cfg(all(test, loom))]
pub mod barrier {
    use std::cell::Cell;
    use std::sync::atomic::Ordering;

    thread_local!(static IS_REGISTERED: Cell<bool> = const { Cell::new(false) });

    pub fn register() -> bool {
        IS_REGISTERED.set(true);
        true
    }

    pub fn light() {
        if IS_REGISTERED.get() {
            super::fence(Ordering::SeqCst);
        }
    }

    pub fn heavy() -> bool {
        super::fence(Ordering::SeqCst);
        true
    }
}
