//! A worker and a stack on one plug, as firmware sets them up.

use std::net::Ipv4Addr;
use std::time::Duration;

use embassy_net::tcp::TcpSocket;
use embassy_net::{Ipv4Cidr, Stack, StaticConfigV4};
use embassy_sync::blocking_mutex::CriticalSectionMutex;
use rclink::task::SharedWorker;
use rclink::{Access, Buffer, Config, Error, MemoryOps, Peer, Region, RegionKey, Tag};
use rclink_roce::{EthernetCounters, Interface, Seed, embassy};

use crate::cable::Plug;
use crate::stage::Stage;

/// This lock panics if it is taken twice, so every test also shows that the runner never does that.
pub type Worker = SharedWorker<embassy::Iface<Plug>, CriticalSectionMutex<()>>;

pub const PORT: u16 = 4000;
pub const TIMEOUT: Duration = Duration::from_secs(5);

pub fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

pub fn buffer(bytes: Vec<u8>) -> Buffer {
    Buffer::from_static(bytes.leak())
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

pub const fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host)
}

pub fn assignment(host: u8) -> StaticConfigV4 {
    let address = Ipv4Cidr::new(address(host), 24);
    StaticConfigV4 { address, gateway: None, dns_servers: Default::default() }
}

pub fn open(plug: &Plug, interface: Interface) -> &'static Worker {
    let mut config = Config::small();
    // A copied put has too few buffers here to keep a driver full.
    config.worker.zcopy_threshold = rclink::Threshold::From(2048);
    let storage = buffer(vec![0; embassy::storage_bytes::<Plug>(&interface, &config)]);
    let worker =
        embassy::open(plug.clone(), interface, &config, Seed::new([plug.mac[5]; 16]), storage);
    leak(SharedWorker::with_lock(worker.unwrap(), CriticalSectionMutex::new(())))
}

#[derive(Clone, Copy)]
pub struct Board {
    pub worker: &'static Worker,
    pub stack: Stack<'static>,
}

impl Board {
    /// Starts the board that is host 1 or host 2.
    pub fn start(stage: &mut Stage, host: u8) -> Self {
        let worker = open(&stage.plugs[usize::from(host) - 1], Interface::unassigned(1514));
        let config = embassy_net::Config::ipv4_static(assignment(host));
        let resources = leak(embassy::Resources::<4, 1514>::new());
        let (stack, mut runner) = embassy::share(worker, config, resources, host.into()).unwrap();
        stage.spawn(async move { runner.run().await });
        Self { worker, stack }
    }

    pub fn socket(self) -> TcpSocket<'static> {
        TcpSocket::new(self.stack, vec![0; 1 << 16].leak(), vec![0; 1 << 16].leak())
    }

    pub async fn accept(self) -> Peer {
        let mut socket = self.socket();
        socket.accept(PORT).await.unwrap();
        self.worker.accept_over_io(&mut socket, TIMEOUT).await.unwrap()
    }

    pub async fn call(self, host: u8) -> Peer {
        let mut socket = self.socket();
        socket.connect((address(host), PORT)).await.unwrap();
        let peer = self.worker.connect_over_io(&mut socket, TIMEOUT).await.unwrap();
        // The server's last flush waits for this side's acknowledgement.
        socket.close();
        socket.flush().await.unwrap();
        peer
    }

    pub fn expose(self, len: usize) -> (Region, RegionKey) {
        let mut region = Region::new(buffer(vec![0; len]));
        let key = self.worker.with(|worker| worker.expose(&mut region, Access::WRITE)).unwrap();
        (region, key)
    }

    pub fn counters(self) -> EthernetCounters {
        self.worker.inspect(|worker| worker.ifaces()[0].device().link().counters())
    }
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// Two boards. Host 1 is the client.
#[derive(Clone, Copy)]
pub struct Pair {
    pub client: Board,
    pub server: Board,
    pub to_server: Peer,
    pub to_client: Peer,
}

impl Pair {
    pub fn start(stage: &mut Stage) -> Self {
        let (client, server) = (Board::start(stage, 1), Board::start(stage, 2));
        Self::connect(stage, client, server)
    }

    pub fn connect(stage: &mut Stage, client: Board, server: Board) -> Self {
        let (accepting, calling) = (stage.spawn(server.accept()), stage.spawn(client.call(2)));
        Self {
            client,
            server,
            to_server: stage.finish(calling),
            to_client: stage.finish(accepting),
        }
    }

    /// Writes the pattern into all of a region of the server's.
    pub async fn put(self, key: RegionKey) -> Result<(), Error> {
        let mut data = buffer(pattern(key.len() as usize));
        self.client.worker.with(|worker| worker.register(&mut data)).unwrap();
        self.client.worker.put(self.to_server, &key, 0, &mut data).await?;
        self.client.worker.flush(self.to_server).await
    }

    /// Sends a message to the server, and checks it there.
    pub async fn greet(self) {
        let (mut message, mut room) = (buffer(pattern(100)), buffer(vec![0; 100]));
        self.client.worker.send(self.to_server, Tag(1), &mut message).await.unwrap();
        let envelope = self.server.worker.receive(Tag(1), &mut room).await.unwrap();
        assert_eq!((envelope.source, &room[..]), (self.to_client, &message[..]));
    }
}
