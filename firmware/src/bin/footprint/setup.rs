//! An iface that talks to itself through the PHY, with the including program's number of endpoints.

use core::hint::black_box;
use core::net::Ipv4Addr;
use core::time::Duration;

use board::{Lan9118, clock};
use rclink::storage::Storage;
use rclink::transport::RcIface;
use rclink::{Buffer, Config, Mtu};
use rclink_roce::{Ethernet, Interface, Mac, Roce, Seed, Smoltcp};
use static_cell::ConstStaticCell;

pub type Iface = RcIface<Roce<Ethernet<Smoltcp<Lan9118>>>>;
pub type Cell<const BYTES: usize> = ConstStaticCell<Storage<BYTES>>;

const INTERFACE: Interface =
    Interface::new(Mac([2, 0, 0, 0, 0, 2]), Ipv4Addr::new(192, 0, 2, 2), 24);

pub const CONFIG: Config = {
    let mut config = Config::small();
    config.max_endpoints = crate::ENDPOINTS;
    config.path_mtu = Some(Mtu::Bytes1024);
    config.timeout = Some(Duration::from_millis(100));
    config
};

pub fn lend<const BYTES: usize>(cell: &'static Cell<BYTES>) -> Option<Buffer> {
    cell.try_take().map(Storage::lend)
}

/// As a call it would hold a second copy of the iface on the stack.
#[inline(always)]
pub fn open_iface() -> Option<Iface> {
    static LINK: Cell<{ INTERFACE.storage_bytes(&CONFIG) }> = Cell::new(Storage::new());
    static DEVICE: Cell<{ rclink_roce::storage_bytes(&CONFIG) }> = Cell::new(Storage::new());
    static IFACE: Cell<{ CONFIG.iface_storage_bytes() }> = Cell::new(Storage::new());

    let mut driver = Lan9118::take(INTERFACE.mac.0)?;
    driver.loop_back();
    let link = Ethernet::new(Smoltcp::new(driver), INTERFACE, &CONFIG, lend(&LINK)?).ok()?;
    let device = Roce::new(link, &CONFIG, Seed::new(black_box([7; 16])), lend(&DEVICE)?).ok()?;
    RcIface::open(device, &CONFIG, lend(&IFACE)?, &clock::now).ok()
}
