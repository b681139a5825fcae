//! smoltcp, on the port that it shares with the worker. It carries the handshake and answers pings.

use core::net::SocketAddrV4;
use core::time::Duration;

use board::clock;
use defmt::{unwrap, warn};
use rclink::Peer;
use rclink::handshake::{ConnectError, Handshake, Stage};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{EthernetAddress, IpCidr};
use static_cell::ConstStaticCell;

use crate::network::{self, INTERFACE, Worker};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const CALL_INTERVAL: Duration = Duration::from_millis(500);
const EPHEMERAL_PORTS: u16 = 0xc000;

/// Calls the host.
pub struct Dialer {
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
    calls: u16,
    is_idle: bool,
}

impl Dialer {
    pub fn new(worker: &Worker) -> Self {
        static SOCKETS: ConstStaticCell<[SocketStorage; 1]> =
            ConstStaticCell::new([SocketStorage::EMPTY]);
        static BUFFERS: ConstStaticCell<[[u8; 256]; 2]> = ConstStaticCell::new([[0; _]; _]);

        let [seed @ .., _, _, _, _, _, _, low, high] = unwrap!(board::entropy());
        let mut config = Config::new(EthernetAddress(INTERFACE.mac.0).into());
        config.random_seed = u64::from_le_bytes(seed);
        let mut interface = Interface::new(config, &mut network::port(worker), now());
        let address = IpCidr::new(INTERFACE.address.into(), INTERFACE.prefix_len);
        interface.update_ip_addrs(|addresses| addresses.extend([address]));

        let mut sockets = SocketSet::new(&mut SOCKETS.take()[..]);
        let [incoming, outgoing] = BUFFERS.take().each_mut().map(|b| SocketBuffer::new(&mut b[..]));
        let socket = sockets.add(Socket::new(incoming, outgoing));
        Self { interface, sockets, socket, calls: u16::from_le_bytes([low, high]), is_idle: false }
    }

    /// Gives the worker and smoltcp a turn each. It dozes first if the last turn found nothing to do.
    pub fn turn(&mut self, worker: &mut Worker) {
        if self.is_idle {
            clock::doze();
        }
        self.is_idle = worker.progress() == 0;
        self.interface.poll(now(), &mut network::port(worker), &mut self.sockets);
    }

    /// Calls the `rclink_host::connection::Listener` at `host` until it accepts.
    pub fn connect(&mut self, worker: &mut Worker, host: SocketAddrV4) -> Peer {
        loop {
            // The pause also lets the last call's socket close.
            let due = clock::now() + CALL_INTERVAL;
            while clock::now() < due {
                self.turn(worker);
            }
            match self.call(worker, host) {
                Ok(peer) => return peer,
                Err(error) => warn!("no connection: {}", error),
            }
        }
    }

    fn call(&mut self, worker: &mut Worker, host: SocketAddrV4) -> Result<Peer, ConnectError> {
        self.open_socket(worker, host)?;
        let mut handshake = Handshake::client(&[], clock::now() + HANDSHAKE_TIMEOUT)?;
        let outcome = loop {
            self.turn(worker);
            let socket = self.socket();
            _ = socket.recv(|bytes| (handshake.feed(bytes), ()));
            handshake.drain(|bytes| socket.send_slice(bytes).unwrap_or(0));
            if !socket.may_recv() {
                handshake.hang_up();
            }
            match handshake.poll(worker, clock::now()) {
                Ok(Stage::Connected(peer)) => break Ok(peer),
                Ok(_) => {}
                Err(error) => break Err(error),
            }
        };
        // The connection no longer needs TCP.
        handshake.release();
        handshake.drain(|bytes| self.socket().send_slice(bytes).unwrap_or(0));
        self.socket().close();
        outcome
    }

    fn open_socket(&mut self, worker: &mut Worker, host: SocketAddrV4) -> Result<(), ConnectError> {
        self.calls = self.calls.wrapping_add(1);
        let socket = self.sockets.get_mut::<Socket>(self.socket);
        socket.abort();
        socket
            .connect(self.interface.context(), host, EPHEMERAL_PORTS | self.calls)
            .map_err(|_| ConnectError::Unreachable)?;

        let deadline = clock::now() + CONNECT_TIMEOUT;
        while !self.socket().may_send() {
            if !self.socket().is_open() {
                return Err(ConnectError::HungUp);
            } else if clock::now() >= deadline {
                return Err(ConnectError::TimedOut);
            }
            self.turn(worker);
        }
        Ok(())
    }

    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.socket)
    }
}

fn now() -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((clock::now().as_nanos() / 1000) as i64)
}
