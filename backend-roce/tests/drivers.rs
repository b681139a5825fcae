//! The adapters, each under an iface, and smoltcp on the same port.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::task::Context as Task;

use embassy_net_driver as embassy;
use rclink::prelude::*;
use rclink::transport::{AmId, Context, Message, RcIface};
use rclink::{Buffer, Config};
use rclink_roce::{Embassy, Ethernet, Interface, Mac, Port, Roce, Seed, Share, Smoltcp};
use smoltcp::iface::{self, SocketSet, SocketStorage};
use smoltcp::phy;
use smoltcp::socket::udp;
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

type Frames = Arc<Mutex<VecDeque<Vec<u8>>>>;

/// One end of a cable, as a driver of either kind.
#[derive(Clone)]
struct Plug {
    incoming: Frames,
    outgoing: Frames,
}

struct Incoming(Vec<u8>);

impl Plug {
    fn cable() -> [Self; 2] {
        let one = Self { incoming: Frames::default(), outgoing: Frames::default() };
        [Self { incoming: one.outgoing.clone(), outgoing: one.incoming.clone() }, one]
    }

    fn next(&self) -> Option<(Incoming, Self)> {
        Some((Incoming(self.incoming.lock().unwrap().pop_front()?), self.clone()))
    }

    fn send<R>(&self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut frame = vec![0; len];
        let result = fill(&mut frame);
        self.outgoing.lock().unwrap().push_back(frame);
        result
    }
}

impl phy::Device for Plug {
    type RxToken<'a> = Incoming;
    type TxToken<'a> = Self;

    fn receive(&mut self, _: Instant) -> Option<(Incoming, Self)> {
        self.next()
    }

    fn transmit(&mut self, _: Instant) -> Option<Self> {
        Some(self.clone())
    }

    fn capabilities(&self) -> phy::DeviceCapabilities {
        let mut capabilities = phy::DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

impl phy::RxToken for Incoming {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(&self.0)
    }
}

impl phy::TxToken for Plug {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.send(len, fill)
    }
}

impl embassy::Driver for Plug {
    type RxToken<'a> = Incoming;
    type TxToken<'a> = Self;

    fn receive(&mut self, _: &mut Task<'_>) -> Option<(Incoming, Self)> {
        self.next()
    }

    fn transmit(&mut self, _: &mut Task<'_>) -> Option<Self> {
        Some(self.clone())
    }

    fn link_state(&mut self, _: &mut Task<'_>) -> embassy::LinkState {
        embassy::LinkState::Up
    }

    fn capabilities(&self) -> embassy::Capabilities {
        let mut capabilities = embassy::Capabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }

    fn hardware_address(&self) -> embassy::HardwareAddress {
        embassy::HardwareAddress::Ethernet(mac(2))
    }
}

impl embassy::RxToken for Incoming {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, take: F) -> R {
        take(&mut self.0)
    }
}

impl embassy::TxToken for Plug {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.send(len, fill)
    }
}

const fn mac(host: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, host]
}

const fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host)
}

fn open<P: Port>(port: P, host: u8) -> RcIface<Roce<Ethernet<P>>> {
    let (config, memory) = (Config::small(), |len| Buffer::from_static(vec![0; len].leak()));
    let mut interface = Interface::new(Mac(mac(host)), address(host), 24);
    interface.backlog = 512;
    let link = Ethernet::new(port, interface, &config, memory(interface.storage_bytes(&config)));
    let storage = memory(rclink_roce::storage_bytes(&config));
    let device = Roce::new(link.unwrap(), &config, Seed::new([host; 16]), storage).unwrap();
    RcIface::open(device, &config, memory(config.iface_storage_bytes()), &rclink::Instant::default)
        .unwrap()
}

/// Sends a message from `a` to `b`, and calls `meanwhile` after each round of progress.
fn assert_delivers<A: IfaceOps, B: IfaceOps>(
    a: &mut A,
    b: &mut B,
    mut meanwhile: impl FnMut(&A, &B),
) {
    let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    a.connect(ab, &b.address(ba).unwrap()).unwrap();
    b.connect(ba, &a.address(ab).unwrap()).unwrap();
    a.am_bcopy(ab, AmId::of::<1>(), 1000, |room| room.fill(7)).unwrap();
    let mut received = Vec::<u8>::new();
    for _ in 0..10 {
        a.progress(&mut ());
        b.progress(&mut |_: &mut Context<_>, message: Message| received.extend(message.payload));
        meanwhile(a, b);
    }
    assert_eq!(received, [7; 1000]);
}

#[test]
fn a_smoltcp_driver_and_an_embassy_driver_talk_both_ways() {
    let [one, other] = Plug::cable();
    let (mut a, mut b) = (open(Smoltcp::new(one), 1), open(Embassy::new(other), 2));
    assert_delivers(&mut a, &mut b, |_, _| {});
    assert_delivers(&mut b, &mut a, |_, _| {});
}

/// smoltcp, with one socket that has a datagram for the other host.
struct Stack {
    interface: iface::Interface,
    sockets: SocketSet<'static>,
    socket: iface::SocketHandle,
}

impl Stack {
    fn new(share: &mut impl phy::Device, host: u8) -> Self {
        let config = iface::Config::new(EthernetAddress(mac(host)).into());
        let mut interface = iface::Interface::new(config, share, Instant::ZERO);
        interface.update_ip_addrs(|all| all.push(IpCidr::new(address(host).into(), 24)).unwrap());
        let buffer =
            || udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY].leak(), vec![0; 64].leak());
        let mut socket = udp::Socket::new(buffer(), buffer());
        socket.bind(7).unwrap();
        socket.send_slice(&[host], (address(3 - host), 7)).unwrap();
        let mut sockets = SocketSet::new(Vec::from([SocketStorage::EMPTY]).leak());
        Self { interface, socket: sockets.add(socket), sockets }
    }

    fn poll(&mut self, share: &mut impl phy::Device) {
        self.interface.poll(Instant::ZERO, share, &mut self.sockets);
    }

    fn received(mut self) -> Vec<u8> {
        self.sockets.get_mut::<udp::Socket>(self.socket).recv().unwrap().0.to_vec()
    }
}

fn share<P: Port>(iface: &RcIface<Roce<Ethernet<P>>>) -> Share<'_, P> {
    iface.device().link().share().unwrap()
}

#[test]
fn smoltcp_carries_a_datagram_on_either_kind_of_port_that_roce_is_using() {
    let [one, other] = Plug::cable();
    let (mut a, mut b) = (open(Smoltcp::new(one), 1), open(Embassy::new(other), 2));
    let mut stacks = [Stack::new(&mut share(&a), 1), Stack::new(&mut share(&b), 2)];
    assert_delivers(&mut a, &mut b, |a, b| {
        stacks[0].poll(&mut share(a));
        stacks[1].poll(&mut share(b));
    });
    assert_eq!(stacks.map(Stack::received), [[2], [1]]);
}
