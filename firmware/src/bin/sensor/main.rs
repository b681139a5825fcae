//! A sensor that streams blocks of samples into a server's memory by RDMA write, and answers the
//! server's commands. All its memory is static.

#![no_std]
#![no_main]

mod dialer;
mod network;
mod protocol;
mod session;
mod stream;

use core::time::Duration;

use board::clock;
use defmt::{info, unwrap, warn};
use defmt_semihosting as _;

use crate::dialer::Dialer;
use crate::session::Session;
use crate::stream::Blocks;

const REDIAL_DELAY: Duration = Duration::from_secs(1);

#[cortex_m_rt::entry]
fn main() -> ! {
    clock::start(unwrap!(cortex_m::Peripherals::take()).SYST);
    let worker = &mut unwrap!(network::open());
    let mut blocks = unwrap!(Blocks::register(worker));
    let mut dialer = Dialer::new(worker);

    loop {
        match dialer.connect(worker, protocol::HOST) {
            Ok(host) => {
                info!("connected");
                if Session::new(host, &mut blocks).run(worker, &mut dialer).is_break() {
                    info!("halting");
                    semihosting::process::exit(0);
                }
            }
            Err(error) => warn!("no connection: {}", error),
        }
        let redial = clock::now() + REDIAL_DELAY;
        while clock::now() < redial {
            dialer.turn(worker);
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
