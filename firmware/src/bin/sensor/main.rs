//! A sensor on Embassy that streams blocks of samples into a server's memory by RDMA write, and
//! answers the server's commands. All its memory is static.

#![no_std]
#![no_main]

mod mailbox;
mod network;
mod protocol;
mod session;
mod stream;

use defmt::{info, unwrap, warn};
use defmt_semihosting as _;
use embassy_net::Stack;
use embassy_time::{Instant, Timer};

use crate::mailbox::Mailbox;
use crate::network::Worker;
use crate::session::Session;
use crate::stream::Buffers;

#[embassy_executor::main(executor = "board::Executor", entry = "cortex_m_rt::entry")]
async fn main(spawner: embassy_executor::Spawner) {
    let (worker, stack) = network::start(spawner);
    // In a task of its own, so that the stack which the set-up has taken is given back.
    spawner.spawn(unwrap!(sense(worker, stack).ok()));
}

#[embassy_executor::task]
async fn sense(worker: &'static Worker, stack: Stack<'static>) {
    let mut buffers = unwrap!(Buffers::register(worker));
    let mut mailbox = Mailbox::open(worker);

    loop {
        let host = match network::connect(worker, stack).await {
            Ok(host) => host,
            Err(error) => {
                warn!("no connection: {}", error);
                Timer::after_millis(500).await;
                continue;
            }
        };
        info!("connected");
        let mut session = Session::new(host);
        let Err(ending) = session.serve(worker, &mut mailbox, &mut buffers).await;
        info!("the connection has ended: {}", ending);

        // Every request that is still running ends now, and gives its buffer back.
        _ = worker.with(|worker| worker.abort(host));
        while !buffers.are_all_free() {
            _ = buffers.reclaim(worker).await;
        }
        if session.is_last {
            info!("halting");
            semihosting::process::exit(0);
        }
    }
}

defmt::timestamp!("{=u64:us}", Instant::now().as_micros());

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
