//! HELLO, and the buffers that follow a striped RTS.

use rclink::WorkerAddress;
use rclink::device::Performance;
use rclink::transport::AmId;

use super::stranger::*;
use crate::prelude::*;

#[test]
fn a_lane_is_proved_by_hello_and_its_stripe_follows_the_rts() {
    let (rig, config) = (loopback_rig(), worker_config(|_| {}));
    let fabrics = [(); 2].map(|()| rclink_host::loopback::fabric().unwrap());
    let nodes = || {
        fabrics.each_ref().map(|fabric| {
            let mut port = rclink_host::loopback::port(fabric, &config).unwrap();
            let mut performance = Performance::new();
            (performance.bandwidth_mb_s, performance.rma_mb_s) = (12_500, 12_500);
            port.imitate_nic(performance);
            rig.open(Wrapper::new(backend::AnyDevice::Host(port.into())), &config).unwrap()
        })
    };
    let mut worker = Station::new(nodes().map(|node| node.iface), &config, rig.clock);
    let (peer, mut rails) = (worker.create_peer().unwrap(), nodes());
    let theirs = worker.address(peer).unwrap().to_bytes();
    let mut ours = format!("'W' 06 02 {CREDITS} 04 07 000000");
    let endpoints = [0, 1].map(|index| {
        let (node, route) = (&mut rails[index], &theirs[15 + 45 * index..][..45]);
        let endpoint = node.create_endpoint().unwrap();
        node.connect(endpoint, &Address::from_bytes(&route[12..]).unwrap()).unwrap();
        let address = hex(&node.address(endpoint).unwrap().to_bytes());
        ours += &format!(" {index:02x} 21 00000000 d4300000 00 01 {address}");
        endpoint
    });
    worker.connect(peer, &WorkerAddress::from_bytes(&bytes(&ours)).unwrap()).unwrap();

    let [primary, side] = rails;
    let mut s = Stranger { worker, peer, node: side, endpoint: endpoints[1] };
    // The lane, the sender's iface, and 12,500 MB/s.
    const LANE_1: &str = "01 01 d4300000";
    s.hear(HELLO, LANE_1);
    assert_eq!(s.worker.state(peer).lanes, 1);
    s.node.am_short_iov(s.endpoint, AmId::new(HELLO).unwrap(), &[&bytes(LANE_1)]).unwrap();
    s.hear(HELLO, LANE_1);

    let _side = std::mem::replace(&mut s.node, primary);
    let data = s.worker.registered(&vec![0; 1 << 20]);
    let start = data.as_ptr().addr() as u64;
    let _ = s.worker.start_send(peer, TAG, data).unwrap();
    // Lane 1 has the first half, and lane 0 the second.
    let buffer = |offset: u64| format!("01 ???????? {}", hex(&(start + offset).to_le_bytes()));
    let (second, first, absent) = (buffer(1 << 19), buffer(0), "00".repeat(2 * 13));
    s.hear(RTS, &format!("{T} 0000100000000000 {THEIRS} 00 {second} {first} {absent}"));
}
