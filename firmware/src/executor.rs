//! Embassy's executor, asleep in WFI. Its stock loop for a Cortex-M sleeps in WFE, which QEMU does
//! not wait in, so that loop would spin here.

use core::sync::atomic::{AtomicBool, Ordering};

use embassy_executor::{Spawner, raw};

static HAS_WORK: AtomicBool = AtomicBool::new(false);

/// Embassy calls this when a task has been woken.
#[unsafe(export_name = "__pender")]
fn pend(_: *mut ()) {
    HAS_WORK.store(true, Ordering::Release);
}

/// The executor to name in `#[embassy_executor::main]`. It also starts the [time driver](crate::time).
pub struct Executor(raw::Executor);

impl Executor {
    /// An executor with no tasks.
    pub fn new() -> Self {
        Self(raw::Executor::new(core::ptr::null_mut()))
    }

    /// Runs the tasks that `start` spawns, for ever.
    pub fn run(&'static mut self, start: impl FnOnce(Spawner)) -> ! {
        crate::time::start();
        start(self.0.spawner());
        loop {
            // SAFETY: only this loop polls it, so no call is made within another.
            unsafe { self.0.poll() };
            // An interrupt that comes after the check stays pending, and so ends the sleep.
            cortex_m::interrupt::free(|_| {
                if !HAS_WORK.swap(false, Ordering::Acquire) {
                    cortex_m::asm::wfi();
                }
            });
        }
    }
}

impl Default for Executor {
    fn default() -> Self {
        Self::new()
    }
}
