//! The worker, from the driver up, and all the memory that it will ever use.

use core::net::Ipv4Addr;
use core::time::Duration;

use board::{Lan9118, clock};
use defmt::unwrap;
use rclink::storage::Storage;
use rclink::transport::RcIface;
use rclink::{Config, SetupError, Threshold};
use rclink_roce::{Ethernet, Interface, Mac, Roce, Seed, Share, Smoltcp};
use static_cell::ConstStaticCell;

use crate::protocol::BLOCK_LEN;

type Port = Smoltcp<Lan9118>;
type Iface = RcIface<Roce<Ethernet<Port>>>;
pub type Worker = rclink::Worker<Iface>;

pub const INTERFACE: Interface = {
    let mut interface = Interface::new(Mac([2, 0, 0, 0, 0, 2]), Ipv4Addr::new(192, 0, 2, 2), 24);
    // Room for smoltcp's frames, which are ARP, pings and the handshake.
    interface.backlog = 2048;
    interface
};

const CONFIG: Config = {
    let mut config = Config::small();
    // An emulated host can stall for many seconds. On a real network the defaults will do.
    config.timeout = Some(Duration::from_secs(8));
    // Blocks go from where they lie, and leave the send buffers to messages.
    config.worker.zcopy_threshold = Threshold::From(BLOCK_LEN as u64);
    config
};

/// Lends a `static` of this many bytes, once.
macro_rules! storage {
    ($bytes:expr) => {{
        static STORAGE: ConstStaticCell<Storage<{ $bytes }>> = ConstStaticCell::new(Storage::new());
        STORAGE.take().lend()
    }};
}

/// Opens the worker. Out of line, so that the stack which this takes is given back.
#[inline(never)]
pub fn open() -> Result<Worker, SetupError> {
    let for_link = storage!(INTERFACE.storage_bytes(&CONFIG));
    let for_device = storage!(rclink_roce::storage_bytes(&CONFIG));
    let for_iface = storage!(CONFIG.iface_storage_bytes());
    let for_worker = storage!(CONFIG.worker_storage_bytes::<Iface>(1));

    let driver = unwrap!(Lan9118::take(INTERFACE.mac.0));
    let link = Ethernet::new(Smoltcp::new(driver), INTERFACE, &CONFIG, for_link)?;
    let device = Roce::new(link, &CONFIG, Seed::new(unwrap!(board::entropy())), for_device)?;
    let iface = RcIface::open(device, &CONFIG, for_iface, &clock::now)?;
    Worker::new([iface], &CONFIG, for_worker)
}

/// The worker's Ethernet port, as a device for smoltcp.
pub fn port(worker: &Worker) -> Share<'_, Port> {
    unwrap!(worker.ifaces()[0].device().link().share())
}
