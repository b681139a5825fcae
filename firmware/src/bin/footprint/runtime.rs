//! A panic handler that cannot be linked, and output that cannot panic.

use core::hint::black_box;

use semihosting::sys::arm_compat::sys_writec;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}

pub fn print_number(number: usize) {
    if number >= 10 {
        print_number(number / 10);
    }
    sys_writec(b'0' + (number % 10) as u8);
}

/// Keeps the library's log statements in the program, and drops what they say.
#[defmt::global_logger]
struct Discard;

// SAFETY: it has no state.
unsafe impl defmt::Logger for Discard {
    fn acquire() {}

    unsafe fn flush() {}

    unsafe fn release() {}

    unsafe fn write(bytes: &[u8]) {
        black_box(bytes);
    }
}
