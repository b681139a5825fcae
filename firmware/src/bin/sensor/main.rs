//! A sensor that streams blocks of samples into a server's memory by RDMA write, and answers the
//! server's commands. All its memory is static.

#![no_std]
#![no_main]

mod dialer;
mod mailbox;
mod network;
mod protocol;
mod session;
mod stream;

use board::clock;
use defmt::{info, unwrap};
use defmt_semihosting as _;

use crate::dialer::Dialer;
use crate::mailbox::Mailbox;
use crate::session::Session;
use crate::stream::Blocks;

#[cortex_m_rt::entry]
fn main() -> ! {
    clock::start(unwrap!(cortex_m::Peripherals::take()).SYST);
    let worker = &mut unwrap!(network::open());
    let mut blocks = unwrap!(Blocks::register(worker));
    let mut mailbox = Mailbox::open(worker);
    let mut dialer = Dialer::new(worker);

    loop {
        let host = dialer.connect(worker, protocol::HOST);
        info!("connected");
        let mut session = Session::new(host);
        let ending = loop {
            dialer.turn(worker);
            if let Err(error) = session.serve(worker, &mut mailbox, &mut blocks) {
                break error;
            }
        };
        info!("the connection has ended: {}", ending);

        // Every write that is still running ends now, and gives its buffer back.
        _ = worker.abort(host);
        while !blocks.are_all_free() {
            dialer.turn(worker);
            blocks.reclaim(worker);
        }
        if session.is_last {
            info!("halting");
            semihosting::process::exit(0);
        }
    }
}

defmt::timestamp!("{=u64:us}", clock::now().as_nanos() / 1000);

/// Without the message, which would bring in `core::fmt`. `unwrap!` has logged its own.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    defmt::error!("panicked");
    semihosting::process::exit(1)
}

#[cortex_m_rt::exception]
unsafe fn HardFault(frame: &cortex_m_rt::ExceptionFrame) -> ! {
    defmt::error!("hard fault at {:#x}", frame.pc());
    semihosting::process::exit(1)
}
