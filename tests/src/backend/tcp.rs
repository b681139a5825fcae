//! TCP devices that are connected by their addresses alone, as a scenario expects.
//!
//! A real one gets its socket from a handshake. Here the first of two QPs to connect makes a
//! connection on 127.0.0.1, and leaves the other end for the second.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};

use rclink::device::{
    DeviceAddress, DeviceOps, LinkKind, Path, QpIdentity, QpNumber, QpSlot, SocketOps,
};
use rclink::{Config, SetupError};
use rclink_tcp::{Offer, Tcp};

use super::{AnyDevice, Source};
use crate::Pace;

/// A QP, among those of all the devices.
type End = (u64, QpNumber);

#[derive(Debug, Default)]
struct Exchange {
    devices: u64,
    /// The sockets that wait for the first of two QPs to connect to the second.
    waiting: HashMap<[End; 2], TcpStream>,
}

/// Devices on TCP connections within 127.0.0.0/8.
#[derive(Debug, Default)]
pub struct Streams(Arc<Mutex<Exchange>>);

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
        let waiting = &mut self.exchange.lock().unwrap_or_else(PoisonError::into_inner).waiting;
        let socket = waiting.remove(&[near, far]).unwrap_or_else(|| {
            if near == far {
                return connected_to_itself();
            }
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            waiting.insert([far, near], listener.accept().unwrap().0);
            socket
        });
        assert!(self.device.offer(slot, &mut Offer::Socket(Some(socket.into()))));
        Ok(())
    }
}

fn connected_to_itself() -> TcpStream {
    use rustix::net::{AddressFamily, SocketType, bind, connect, getsockname, socket};
    let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    connect(&socket, &getsockname(&socket).unwrap()).unwrap();
    socket.into()
}
