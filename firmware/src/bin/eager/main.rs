//! A worker with eager tags and puts, which connects from packed addresses and has no IP stack. It is
//! for the same two checks as `footprint`, and is no example either.
//!
//! With the feature `full` it has every protocol, and also sends by rendezvous, gets and adds.

#![no_std]
#![no_main]

mod exercise;
#[path = "../footprint/runtime.rs"]
mod runtime;

use core::hint::black_box;
use core::net::Ipv4Addr;
use core::time::Duration;

use board::{Lan9118, clock, stack};
use rclink::storage::Storage;
use rclink::transport::RcIface;
use rclink::{Buffer, Config, Mtu};
use rclink_roce::{Ethernet, Interface, Mac, Roce, Seed, Smoltcp};
use static_cell::ConstStaticCell;

type Iface = RcIface<Roce<Ethernet<Smoltcp<Lan9118>>>>;
type Worker = rclink::Worker<Iface>;
type Cell<const BYTES: usize> = ConstStaticCell<Storage<BYTES>>;

const INTERFACE: Interface =
    Interface::new(Mac([2, 0, 0, 0, 0, 2]), Ipv4Addr::new(192, 0, 2, 2), 24);

const CONFIG: Config = {
    let mut config = Config::small();
    config.max_endpoints = 2;
    config.path_mtu = Some(Mtu::Bytes1024);
    config.timeout = Some(Duration::from_millis(100));
    config
};

fn lend<const BYTES: usize>(cell: &'static Cell<BYTES>) -> Option<Buffer> {
    cell.try_take().map(Storage::lend)
}

#[inline(never)]
fn open() -> Option<Worker> {
    static LINK: Cell<{ INTERFACE.storage_bytes(&CONFIG) }> = Cell::new(Storage::new());
    static DEVICE: Cell<{ rclink_roce::storage_bytes(&CONFIG) }> = Cell::new(Storage::new());
    static IFACE: Cell<{ CONFIG.iface_storage_bytes() }> = Cell::new(Storage::new());
    static WORKER: Cell<{ CONFIG.worker_storage_bytes::<Iface>(1) }> = Cell::new(Storage::new());

    let mut driver = Lan9118::take(INTERFACE.mac.0)?;
    driver.loop_back();
    let link = Ethernet::new(Smoltcp::new(driver), INTERFACE, &CONFIG, lend(&LINK)?).ok()?;
    let device = Roce::new(link, &CONFIG, Seed::new(black_box([7; 16])), lend(&DEVICE)?).ok()?;
    let iface = RcIface::open(device, &CONFIG, lend(&IFACE)?, &clock::now).ok()?;
    Worker::new([iface], &CONFIG, lend(&WORKER)?).ok()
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
