//! The board's interrupts.

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;

/// Defines the handlers that the time driver and the Ethernet driver need in order to wake tasks.
/// A program that only polls leaves it out, and links neither.
#[macro_export]
macro_rules! bind_interrupts {
    () => {
        #[unsafe(no_mangle)]
        extern "C" fn TIMER1() {
            $crate::time::on_interrupt();
        }

        #[unsafe(no_mangle)]
        extern "C" fn ETHERNET() {
            $crate::Lan9118::on_interrupt();
        }
    };
}

#[derive(Clone, Copy)]
pub(crate) enum Interrupt {
    Timer1 = 9,
    Ethernet = 13,
}

// SAFETY: each variant has its own number, which is within the table below.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self as u16
    }
}

impl Interrupt {
    pub(crate) fn enable(self) {
        // SAFETY: critical sections here mask all interrupts at once, so this ends none.
        unsafe { NVIC::unmask(self) }
    }
}

unsafe extern "C" {
    fn DefaultHandler();
    fn TIMER1();
    fn ETHERNET();
}

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [unsafe extern "C" fn(); 32] = {
    let mut handlers: [unsafe extern "C" fn(); 32] = [DefaultHandler; _];
    handlers[Interrupt::Timer1 as usize] = TIMER1;
    handlers[Interrupt::Ethernet as usize] = ETHERNET;
    handlers
};
