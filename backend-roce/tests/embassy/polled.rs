//! The set-up for a program that has its own loop and smoltcp, as a client of an Embassy board.

use embassy_time::Timer;
use rclink::handshake::{Handshake, Stage::Connected};
use rclink::transport::RcIface;
use rclink::{Config, Instant, Peer, Worker};
use rclink_roce::{Ethernet, Interface, Mac, Roce, Seed, Share, Smoltcp};
use smoltcp::iface::{self, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{EthernetAddress, IpCidr};

use crate::board::{Board, PORT, TIMEOUT, address, buffer, contents, pattern};
use crate::cable::Plug;
use crate::stage::Stage;

type Iface = RcIface<Roce<Ethernet<Smoltcp<Plug>>>>;

fn now() -> Instant {
    Instant::from_nanos(embassy_time::Instant::now().as_micros() * 1000)
}

fn smoltcp_now() -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now().as_nanos() / 1000) as i64)
}

fn open(plug: Plug) -> Worker<Iface> {
    let (config, storage) = (Config::small(), |len| buffer(vec![0; len]));
    let mut interface = Interface::new(Mac(plug.mac), address(1), 24);
    interface.backlog = 2048;
    let for_link = storage(interface.storage_bytes(&config));
    let link = Ethernet::new(Smoltcp::new(plug), interface, &config, for_link).unwrap();
    let for_device = storage(rclink_roce::storage_bytes(&config));
    let device = Roce::new(link, &config, Seed::new([1; 16]), for_device).unwrap();
    let iface =
        RcIface::open(device, &config, storage(config.iface_storage_bytes()), &now).unwrap();
    Worker::new([iface], &config, storage(config.worker_storage_bytes::<Iface>(1))).unwrap()
}

fn port(worker: &Worker<Iface>) -> Share<'_, Smoltcp<Plug>> {
    worker.ifaces()[0].device().link().share().unwrap()
}

async fn call(worker: &mut Worker<Iface>, mac: [u8; 6]) -> Peer {
    let config = iface::Config::new(EthernetAddress(mac).into());
    let mut stack = iface::Interface::new(config, &mut port(worker), smoltcp_now());
    stack.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(address(1).into(), 24)]));
    let [incoming, outgoing] = [(); 2].map(|()| SocketBuffer::new(vec![0; 256].leak()));
    let mut socket = Socket::new(incoming, outgoing);
    socket.connect(stack.context(), (address(2), PORT), 50_000).unwrap();
    let mut sockets = SocketSet::new(Vec::from([SocketStorage::EMPTY]).leak());
    let handle = sockets.add(socket);

    let mut handshake = Handshake::client(&[], now() + TIMEOUT).unwrap();
    let mut peer = None;
    loop {
        Timer::after_millis(1).await;
        worker.progress();
        stack.poll(smoltcp_now(), &mut port(worker), &mut sockets);
        let socket = sockets.get_mut::<Socket>(handle);
        // The poll above has sent the FIN, which acknowledges the server's last frame.
        if let Some(peer) = peer {
            return peer;
        }
        _ = socket.recv(|bytes| (handshake.feed(bytes), ()));
        handshake.drain(|bytes| socket.send_slice(bytes).unwrap_or(0));
        if let Connected(connected) = handshake.poll(worker, now()).unwrap() {
            peer = Some(connected);
            socket.close();
        }
    }
}

#[test]
fn a_polled_worker_shakes_hands_through_smoltcp_and_puts() {
    let stage = &mut Stage::new();
    let server = Board::start(stage, 2);
    let (region, key) = server.expose(4096);
    let accepting = stage.spawn(server.accept());
    let plug = stage.plugs[0].clone();
    let putting = stage.spawn(async move {
        let mut worker = open(plug.clone());
        let peer = call(&mut worker, plug.mac).await;
        let put = worker.start_put(peer, &key, 0, buffer(pattern(4096))).unwrap();
        let flush = worker.start_flush(peer).unwrap();
        while !worker.is_finished(flush).unwrap() {
            Timer::after_millis(1).await;
            worker.progress();
        }
        worker.take(put).unwrap().unwrap().status
    });
    assert_eq!(stage.finish(putting), Ok(()));
    stage.finish(accepting);
    assert_eq!(contents(&region), pattern(4096));
}
