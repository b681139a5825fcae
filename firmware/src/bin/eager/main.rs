//! A worker with eager tags and puts, which connects from packed addresses and has no IP stack. It is
//! for the same two checks as `footprint`, and is no example either.
//!
//! With the feature `full` it has every protocol, and also sends by rendezvous, gets and adds.

#![no_std]
#![no_main]

mod exercise;
#[path = "../footprint/runtime.rs"]
mod runtime;
#[path = "../footprint/setup.rs"]
mod setup;

use core::hint::black_box;

use board::{clock, stack};
use rclink::storage::Storage;
use setup::{CONFIG, Cell, Iface, lend, open_iface};

type Worker = rclink::Worker<Iface>;

const ENDPOINTS: u16 = 2;

/// Its stack is free again when the operations run.
#[inline(never)]
fn open() -> Option<Worker> {
    static WORKER: Cell<{ CONFIG.worker_storage_bytes::<Iface>(1) }> = Cell::new(Storage::new());
    Worker::new([open_iface()?], &CONFIG, lend(&WORKER)?).ok()
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let passed = cortex_m::Peripherals::take().and_then(|core| {
        clock::start(core.SYST);
        exercise::everything(black_box(open().as_mut()?))
    });
    runtime::print_number(stack::peak());
    semihosting::process::exit(passed.is_none().into())
}
