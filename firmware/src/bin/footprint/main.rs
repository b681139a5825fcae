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

const INTERFACE: Interface =
    Interface::new(Mac([2, 0, 0, 0, 0, 2]), Ipv4Addr::new(192, 0, 2, 2), 24);

const CONFIG: Config = {
    let mut config = Config::small();
    config.max_endpoints = 4;
    config.path_mtu = Some(Mtu::Bytes1024);
    config.timeout = Some(Duration::from_millis(100));
    config
};

fn lend<const BYTES: usize>(cell: &'static ConstStaticCell<Storage<BYTES>>) -> Option<Buffer> {
    cell.try_take().map(Storage::lend)
}

#[inline(never)]
fn open() -> Option<Iface> {
    type Cell<const BYTES: usize> = ConstStaticCell<Storage<BYTES>>;
    static LINK: Cell<{ INTERFACE.storage_bytes(&CONFIG) }> = Cell::new(Storage::new());
    static DEVICE: Cell<{ rclink_roce::storage_bytes(&CONFIG) }> = Cell::new(Storage::new());
    static IFACE: Cell<{ CONFIG.iface_storage_bytes() }> = Cell::new(Storage::new());

    let mut driver = Lan9118::take(INTERFACE.mac.0)?;
    driver.loop_back();
    let link = Ethernet::new(Smoltcp::new(driver), INTERFACE, &CONFIG, lend(&LINK)?).ok()?;
    let device = Roce::new(link, &CONFIG, Seed::new(black_box([7; 16])), lend(&DEVICE)?).ok()?;
    RcIface::open(device, &CONFIG, lend(&IFACE)?, &clock::now).ok()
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
