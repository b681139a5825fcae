//! The whole set-up: a worker and embassy-net on one driver, and the call to the host.

use core::time::Duration;

use board::{Lan9118, entropy};
use defmt::unwrap;
use embassy_net::{Stack, tcp::TcpSocket};
use rclink::{Config, Peer, handshake::ConnectError, storage::Storage};
use rclink_roce::{Interface, Seed, embassy};
use static_cell::{ConstStaticCell, StaticCell};

pub type Worker = rclink::task::SharedWorker<embassy::Iface<Lan9118>>;

/// The stack carries only DHCP and the handshake, so the shortest frames that IPv4 allows will do.
const STACK_FRAME: usize = 590;
const INTERFACE: Interface = Interface::unassigned(STACK_FRAME);
const CONFIG: Config = {
    let mut config = Config::small();
    // An emulated host can stall for many seconds. On a real network the default will do.
    config.timeout = Some(Duration::from_secs(8));
    // There is one host, and its last connection may still be ending.
    config.max_endpoints = 2;
    config
};
const BYTES: usize = embassy::storage_bytes::<Lan9118>(&INTERFACE, &CONFIG);

board::bind_interrupts!();

/// Opens the worker and the stack, and spawns the task that drives both.
pub fn start(spawner: embassy_executor::Spawner) -> (&'static Worker, Stack<'static>) {
    static STORAGE: ConstStaticCell<Storage<BYTES>> = ConstStaticCell::new(Storage::new());
    static RESOURCES: StaticCell<embassy::Resources<2, STACK_FRAME>> = StaticCell::new();
    static WORKER: StaticCell<Worker> = StaticCell::new();

    let driver = unwrap!(Lan9118::take([2, 0, 0, 0, 0, 2]));
    let (seed, net_seed) = (Seed::new(unwrap!(entropy())), u64::from_le_bytes(unwrap!(entropy())));
    let open = || unwrap!(embassy::open(driver, INTERFACE, &CONFIG, seed, STORAGE.take().lend()));
    let worker = &*WORKER.init_with(|| Worker::new(open()));
    let dhcp = embassy_net::Config::dhcpv4(Default::default());
    let resources = RESOURCES.init_with(Default::default);
    let (stack, runner) = unwrap!(embassy::share(worker, dhcp, resources, net_seed));
    spawner.spawn(unwrap!(run(runner).ok()));
    (worker, stack)
}

#[embassy_executor::task]
async fn run(mut runner: embassy::Runner<'static, Lan9118>) -> ! {
    runner.run().await
}

/// Waits for an address, and calls the host's `rclink_host::connection::Listener`.
pub async fn connect(worker: &Worker, stack: Stack<'_>) -> Result<Peer, ConnectError> {
    stack.wait_config_up().await;
    let [incoming, outgoing] = &mut [[0; 256]; 2];
    let mut socket = TcpSocket::new(stack, incoming, outgoing);
    socket.set_timeout(Some(embassy_time::Duration::from_secs(30)));
    socket.connect(crate::protocol::HOST).await.map_err(|_| ConnectError::HungUp)?;
    worker.connect_over_io(&mut socket, Duration::from_secs(60)).await
}
