//! TCP devices that are connected by their addresses alone, as a scenario expects.
//!
//! A real one gets its socket from a handshake. Here the first of two QPs to connect makes a
//! connection on 127.0.0.1, and leaves the other end for the second, or for the scenario.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use rclink::device::{
    DeviceAddress, DeviceOps, LinkKind, Path, QpIdentity, QpNumber, QpSlot, SocketOps,
};
use rclink::{Config, SetupError};
use rclink_tcp::{Offer, Tcp};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{AnyDevice, Source};
use crate::Pace;

/// A QP, among those of all the devices.
type End = (u64, QpNumber);

/// The sizes that a socket asks for, which Linux doubles. They are fixed, so that a scenario can fill them.
#[derive(Clone, Copy, Debug)]
pub struct SocketBuffers {
    /// `SO_SNDBUF`.
    pub send: usize,
    /// `SO_RCVBUF`.
    pub receive: usize,
}

impl SocketBuffers {
    /// Within the stock limits.
    pub const USUAL: Self = Self { send: 200 << 10, receive: 48 << 10 };
    /// So many bytes are more than a usual receiver takes unread, and leave room in a usual sender.
    pub const OVERFLOW: usize = 2 * Self::USUAL.receive + 4096;
    /// A small part of a long fragment.
    pub const TINY: Self = Self { send: 8 << 10, receive: 8 << 10 };

    fn socket(self) -> OwnedFd {
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)
                .unwrap();
        sockopt::set_socket_send_buffer_size(&socket, self.send).unwrap();
        sockopt::set_socket_recv_buffer_size(&socket, self.receive).unwrap();
        socket
    }

    fn bound_socket(self) -> OwnedFd {
        let socket = self.socket();
        net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        socket
    }

    fn connected_pair(self) -> (OwnedFd, OwnedFd) {
        let (listener, caller) = (self.bound_socket(), self.socket());
        net::listen(&listener, 1).unwrap();
        net::connect(&caller, &net::getsockname(&listener).unwrap()).unwrap();
        (caller, net::accept_with(&listener, SocketFlags::CLOEXEC).unwrap())
    }

    fn connected_to_itself(self) -> OwnedFd {
        let socket = self.bound_socket();
        net::connect(&socket, &net::getsockname(&socket).unwrap()).unwrap();
        socket
    }
}

#[derive(Debug)]
struct Exchange {
    buffers: SocketBuffers,
    devices: u64,
    /// The sockets that wait for the first of two QPs to connect to the second.
    waiting: HashMap<[End; 2], OwnedFd>,
}

/// Devices on TCP connections within 127.0.0.0/8.
#[derive(Clone, Debug)]
pub struct Streams(Arc<Mutex<Exchange>>);

impl Streams {
    /// Devices whose sockets have these buffers.
    pub fn new(buffers: SocketBuffers) -> Self {
        Self(Arc::new(Mutex::new(Exchange { buffers, devices: 0, waiting: HashMap::new() })))
    }

    /// Takes the other end of the one QP that has connected to a peer which has not.
    #[track_caller]
    pub fn intercept(&self) -> TcpStream {
        let waiting = std::mem::take(&mut self.0.lock().unwrap().waiting);
        let [socket] =
            Vec::from_iter(waiting.into_values()).try_into().expect("not one is waiting");
        socket.into()
    }
}

impl Default for Streams {
    fn default() -> Self {
        Self::new(SocketBuffers::USUAL)
    }
}

impl Source for Streams {
    fn any_device(&self, _index: usize, _config: &Config) -> AnyDevice {
        let mut exchange = self.0.lock().unwrap();
        exchange.devices += 1;
        let (device, numbers) = (Tcp::new().unwrap(), HashMap::new());
        AnyDevice::Tcp(Wired { device, id: exchange.devices, numbers, exchange: self.0.clone() })
    }

    fn clock_pace(&self) -> Pace {
        Pace::Real
    }

    fn has_rma(&self) -> bool {
        false
    }
}

/// One of those devices.
#[derive(Debug)]
pub struct Wired {
    pub(super) device: Tcp,
    id: u64,
    numbers: HashMap<QpSlot, QpNumber>,
    exchange: Arc<Mutex<Exchange>>,
}

impl Wired {
    pub(super) fn address(&self) -> DeviceAddress {
        DeviceAddress::new(LinkKind::TCP, self.id.to_le_bytes())
    }

    pub(super) fn id_at(address: &DeviceAddress) -> Option<u64> {
        let bytes = address.bytes().try_into().ok().filter(|_| address.kind() == LinkKind::TCP);
        bytes.map(u64::from_le_bytes)
    }

    pub(super) fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.device.create_qp(slot).inspect(|qp| _ = self.numbers.insert(slot, qp.number))
    }

    pub(super) fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        self.device.offer(slot, &mut Offer::Promise);
        self.device.connect_qp(slot, path)?;
        let near = (self.id, self.numbers[&slot]);
        let far = (Self::id_at(&path.device).unwrap(), path.qp.number);
        let mut exchange = self.exchange.lock().unwrap_or_else(PoisonError::into_inner);
        let socket = exchange.waiting.remove(&[near, far]).unwrap_or_else(|| {
            if near == far {
                return exchange.buffers.connected_to_itself();
            }
            let (ours, theirs) = exchange.buffers.connected_pair();
            exchange.waiting.insert([far, near], theirs);
            ours
        });
        assert!(self.device.offer(slot, &mut Offer::Socket(Some(socket))));
        Ok(())
    }
}
