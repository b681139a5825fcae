//! Time from SysTick, for a program that does not run on Embassy.

use core::cell::Cell;

use cortex_m::interrupt::{self, Mutex};
use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;
use rclink::Instant;

const CORE_HZ: u32 = 25_000_000;
const TICK_HZ: u32 = 1_000;
const TICK_NANOS: u64 = 1_000_000_000 / TICK_HZ as u64;

static NANOS: Mutex<Cell<u64>> = Mutex::new(Cell::new(0));

/// Starts the clock.
pub fn start(mut timer: SYST) {
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(CORE_HZ / TICK_HZ - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
}

/// The time since [`start`], to the millisecond. A reference to it is an [`rclink::Clock`].
pub fn now() -> Instant {
    Instant::from_nanos(interrupt::free(|section| NANOS.borrow(section).get()))
}

/// Sleeps until the next interrupt, which is a millisecond away at most.
pub fn doze() {
    cortex_m::asm::wfi();
}

#[cortex_m_rt::exception]
fn SysTick() {
    interrupt::free(|section| NANOS.borrow(section).update(|nanos| nanos + TICK_NANOS));
}
