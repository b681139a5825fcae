//! The adapters, each under an iface, and smoltcp on the same port.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::task::Context as Task;

use embassy_net_driver as embassy;
use rclink::prelude::*;
use rclink::transport::{AmId, Context, Message, RcIface};
use rclink::{Buffer, Config};
use rclink_roce::{Embassy, Ethernet, Interface, Mac, Port, Roce, Seed, Share, Smoltcp, Vlan};
use smoltcp::iface::{self, SocketSet, SocketStorage};
use smoltcp::phy;
use smoltcp::socket::udp;
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

const IPV4: [u8; 2] = [8, 0];

type Frames = Arc<Mutex<VecDeque<Vec<u8>>>>;

/// One end of a cable, as a driver of either kind.
#[derive(Clone)]
struct Plug {
    incoming: Frames,
    outgoing: Frames,
    /// What its controller leaves to software, of the IP header's checksum.
    software: phy::Checksum,
    /// What happens to a frame that it has sent.
    wire: fn(&mut Vec<u8>),
}

struct Incoming(Vec<u8>);

impl Plug {
    fn cable() -> [Self; 2] {
        Self::cable_with(phy::Checksum::Both, |_| {})
    }

    fn cable_with(software: phy::Checksum, wire: fn(&mut Vec<u8>)) -> [Self; 2] {
        let one = Self { incoming: Frames::default(), outgoing: Frames::default(), software, wire };
        [Self { incoming: one.outgoing.clone(), outgoing: one.incoming.clone(), ..one }, one]
    }

    fn next(&self) -> Option<(Incoming, Self)> {
        Some((Incoming(self.incoming.lock().unwrap().pop_front()?), self.clone()))
    }

    fn send<R>(&self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut frame = vec![0; len];
        let result = fill(&mut frame);
        if !self.software.tx() && frame[12..14] == IPV4 {
            // As NXP's ENET does, it sums over the field as it finds it.
            let words = frame[14..34].as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
            let checksum = !(words.map(u32::from).sum::<u32>() % 0xffff) as u16;
            frame[24..26].copy_from_slice(&checksum.to_be_bytes());
        }
        (self.wire)(&mut frame);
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
        capabilities.checksum.ipv4 = self.software;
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
        capabilities.checksum.ipv4 = match self.software {
            phy::Checksum::Both => embassy::Checksum::Both,
            phy::Checksum::Rx => embassy::Checksum::Rx,
            phy::Checksum::Tx => embassy::Checksum::Tx,
            phy::Checksum::None => embassy::Checksum::None,
        };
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
fn delivers<A: IfaceOps, B: IfaceOps>(
    a: &mut A,
    b: &mut B,
    mut meanwhile: impl FnMut(&A, &B),
) -> bool {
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
    received == [7; 1000]
}

#[test]
fn a_smoltcp_driver_and_an_embassy_driver_talk_both_ways() {
    let [one, other] = Plug::cable();
    let (mut a, mut b) = (open(Smoltcp::new(one), 1), open(Embassy::new(other), 2));
    assert!(delivers(&mut a, &mut b, |_, _| {}));
    assert!(delivers(&mut b, &mut a, |_, _| {}));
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

/// Checks that a message and smoltcp's datagrams pass between two drivers.
fn assert_shares(one: impl phy::Device + Send, other: impl embassy::Driver + Send) {
    let (mut a, mut b) = (open(Smoltcp::new(one), 1), open(Embassy::new(other), 2));
    let mut stacks = [Stack::new(&mut share(&a), 1), Stack::new(&mut share(&b), 2)];
    assert!(delivers(&mut a, &mut b, |a, b| {
        stacks[0].poll(&mut share(a));
        stacks[1].poll(&mut share(b));
    }));
    assert_eq!(stacks.map(Stack::received), [[2], [1]]);
}

#[test]
fn smoltcp_carries_a_datagram_on_either_kind_of_port_that_roce_is_using() {
    let [one, other] = Plug::cable();
    assert_shares(one, other);
}

/// Whether a message arrives from smoltcp's kind of driver at Embassy's, and the other way.
fn arrivals(software: phy::Checksum, wire: fn(&mut Vec<u8>)) -> [bool; 2] {
    let [one, other] = Plug::cable_with(software, wire);
    let (mut a, mut b) = (open(Smoltcp::new(one), 1), open(Embassy::new(other), 2));
    [delivers(&mut a, &mut b, |_, _| {}), delivers(&mut b, &mut a, |_, _| {})]
}

#[test]
fn the_ip_checksum_is_made_and_verified_by_whoever_the_driver_says_and_the_icrc_always_here() {
    use phy::Checksum;
    for software in [Checksum::Both, Checksum::Rx, Checksum::Tx, Checksum::None] {
        let verified = |frame: &mut Vec<u8>| {
            let header = smoltcp::wire::Ipv4Packet::new_unchecked(&frame[14..]);
            assert!(frame[12..14] != IPV4 || header.verify_checksum());
        };
        assert_eq!(arrivals(software, verified), [true; 2], "{software:?}");
        let wrong_checksum = |frame: &mut Vec<u8>| frame[24] ^= u8::from(frame[12..14] == IPV4);
        assert_eq!(arrivals(software, wrong_checksum), [!software.rx(); 2], "{software:?}");
        let wrong_icrc = |frame: &mut Vec<u8>| *frame.last_mut().unwrap() ^= 1;
        assert_eq!(arrivals(software, wrong_icrc), [false; 2], "{software:?}");
    }
}

#[test]
fn a_priority_tag_is_accepted_and_the_stack_does_not_see_it() {
    let add_tag = |frame: &mut Vec<u8>| drop(frame.splice(12..12, [0x81, 0, 0x60, 0]));
    let [one, other] = Plug::cable_with(phy::Checksum::Both, add_tag);
    assert_shares(one, other);
}

#[test]
fn on_a_vlan_every_frame_of_roce_arp_and_the_stack_has_the_tag() {
    let check_tag = |frame: &mut Vec<u8>| assert_eq!(frame[12..16], [0x81, 0, 0x61, 0x23]);
    let cable = || Plug::cable_with(phy::Checksum::Both, check_tag);
    let [one, other] = cable().map(|plug| Vlan::new(plug, 0x123, 3).unwrap());
    assert_shares(one, other);
    let [one, other] = cable().map(|plug| Vlan::new(Smoltcp::new(plug), 0x123, 3).unwrap());
    assert!(delivers(&mut open(one, 1), &mut open(other, 2), |_, _| {}));
}

#[test]
fn only_ports_on_the_same_vlan_hear_each_other() {
    fn takes(mut port: impl Port, plug: &Plug, tag: &[u8]) -> bool {
        let frame = [&[0xff; 12], tag, &[0x88, 0xb5, 1, 2]].concat();
        plug.outgoing.lock().unwrap().push_back(frame);
        let mut taken = Vec::<u8>::new();
        assert!(port.receive(|frame| taken.extend(frame)));
        assert!(taken.is_empty() || taken == [&[0xff; 12][..], &[0x88, 0xb5, 1, 2]].concat());
        !taken.is_empty()
    }
    for (tag, expected) in
        [(&[0x81, 0, 0xe0, 7][..], true), (&[0x81, 0, 0, 8], false), (&[], false)]
    {
        let [one, other] = Plug::cable();
        let vlan = || Vlan::new(other.clone(), 7, 0).unwrap();
        assert_eq!(takes(Smoltcp::new(vlan()), &one, tag), expected);
        assert_eq!(takes(Embassy::new(vlan()), &one, tag), expected);
        assert_eq!(takes(Vlan::new(Smoltcp::new(other), 7, 0).unwrap(), &one, tag), expected);
    }
    let add_tag = |frame: &mut Vec<u8>| drop(frame.splice(12..12, [0x81, 0, 0, 7]));
    assert_eq!(arrivals(phy::Checksum::Both, add_tag), [false; 2]);
}

#[test]
fn a_vlan_leaves_room_for_its_tag_and_refuses_one_that_does_not_exist() {
    let [plug, _] = Plug::cable();
    let vlan = |id, priority| Vlan::new(plug.clone(), id, priority);
    assert_eq!(Smoltcp::new(vlan(4094, 7).unwrap()).max_frame(), 1510);
    assert_eq!(Embassy::new(vlan(0, 0).unwrap()).max_frame(), 1510);
    assert!(vlan(4095, 0).is_err() && vlan(1, 8).is_err());
}
