//! The transport and software RoCE alone, for two checks: what they take of flash and RAM, and that
//! they cannot panic. It is not an example.
//!
//! The panic handler calls a function that does not exist, so the program links only if the
//! optimiser has removed every path to it. Once the iface is open, its state and all arguments
//! pass through `black_box`, and frames come from the controller's registers, so that holds for any
//! input. Run, it talks to itself through the PHY, and prints its peak stack.

#![no_std]
#![no_main]

mod exercise;
mod runtime;
mod setup;

use board::{clock, stack};

const ENDPOINTS: u16 = 4;

/// Its stack is free again when the operations run.
#[inline(never)]
fn open() -> Option<setup::Iface> {
    setup::open_iface()
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let passed = cortex_m::Peripherals::take().and_then(|core| {
        clock::start(core.SYST);
        exercise::everything(open().as_mut()?)
    });
    runtime::print_number(stack::peak());
    semihosting::process::exit(passed.is_none().into())
}
