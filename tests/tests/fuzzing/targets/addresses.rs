//! Packed addresses and keys, ours and UCX's. What parses must survive packing, and is then used.
//!
//! Only devices within this process are used, so no address can lead anywhere else.

use std::fmt::Debug;
use std::time::Duration;

use rclink::device::{DeviceAddress, DeviceOps, LinkKind, RdmaAddress};
use rclink::prelude::*;
use rclink::transport::{Address, EndpointSnapshot, RemoteKey};
use rclink::{Access, Atomic, AtomicMode, Error, Region, RegionKey, Tag, WorkerAddress, ucx};

use super::Input;
use super::bench::{self, Guards, now, until};
use super::roce::wire::{Host, Wire};
use super::victim::Victim;

/// A RoCE port, and InfiniBand ports with each optional field.
const PORTS: [&[u8]; 4] = [
    b"\x4a\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x03\x01",
    b"\0\x05\0",
    b"\x57\x05\0interfac\x01\x02\x03\0\x01\x80",
    b"\x20\x05\0 subnet ",
];

pub fn run(input: &mut Input<'_>) {
    let config = &bench::config();
    let (fabric, wire) = (bench::fabric(), Wire::default());
    let roce = || [Host::Victim, Host::Friend].map(|host| wire.device(host, config));
    match input.below(5) {
        0 => transport(input, Victim::new([(); 2].map(|()| bench::port(&fabric, config)), config)),
        1 => transport(input, Victim::new(roce(), config)),
        2 => raw(input, Victim::new(roce(), config)),
        _ => workers(input, &fabric),
    }
}

fn forge(input: &mut Input<'_>, genuine: &[u8]) -> Vec<u8> {
    let mut bytes = genuine.to_vec();
    match input.below(8) {
        0..3 => {}
        3..7 => input.damage(&mut bytes),
        _ => bytes = input.bytes(255).to_vec(),
    }
    bytes
}

/// Unpacks a forgery of `genuine`, or else that itself.
fn unpack<T: PartialEq + Debug, P: AsRef<[u8]>>(
    input: &mut Input<'_>,
    genuine: T,
    to_bytes: fn(&T) -> P,
    from_bytes: fn(&[u8]) -> Result<T, Error>,
) -> T {
    let Ok(parsed) = from_bytes(&forge(input, to_bytes(&genuine).as_ref())) else {
        input.reach("refused");
        return genuine;
    };
    assert_eq!(from_bytes(to_bytes(&parsed).as_ref()).as_ref(), Ok(&parsed));
    input.reach(if parsed == genuine { "genuine" } else { "forged" });
    parsed
}

fn transport<D: DeviceOps>(input: &mut Input<'_>, mut victim: Victim<D>) {
    let mut guards = Guards::default();
    let mut region = Region::new(guards.buffer(3000, 0));
    let key = victim.friend.expose(&mut region, Access::all()).unwrap();
    let theirs = victim.friend.create_endpoint().unwrap();
    victim.friend.connect(theirs, &victim.iface.address(victim.endpoint).unwrap()).unwrap();
    let genuine = victim.friend.address(theirs).unwrap();
    let address = unpack(input, genuine, Address::to_bytes, Address::from_bytes);
    // Nothing authenticates a QP, so an address that names the healthy one may well break that.
    let named = u32::from_le_bytes(*address.to_bytes()[8..].first_chunk().unwrap());
    let is_hit = |end: EndpointSnapshot| end.endpoint != theirs && end.qp_number.get() == named;
    if victim.friend.snapshot().endpoints().any(is_hit) {
        return;
    }
    if victim.iface.connect(victim.endpoint, &address).is_err() {
        victim.iface.connect(victim.endpoint, &genuine).unwrap();
    }
    while input.has_more() && !victim.has_lost_stranger() {
        let key = unpack(input, key, RemoteKey::to_bytes, RemoteKey::from_bytes);
        let offset = input.near(0);
        victim.start(input, key.at(offset));
        victim.progress(input);
    }
    victim.finish(input);
}

fn raw<D: DeviceOps>(input: &mut Input<'_>, mut victim: Victim<D>) {
    let port = input.pick(&PORTS);
    let port = forge(input, port);
    let packed = DeviceAddress::from_slice(LinkKind::RDMA, &port);
    if let Some(Ok(parsed)) = packed.as_ref().map(RdmaAddress::unpack) {
        assert_eq!(RdmaAddress::unpack(&parsed.pack()), Ok(parsed));
        let own = RdmaAddress::unpack(&victim.iface.device().address()).unwrap();
        assert_eq!(own.reaches(&parsed), parsed.reaches(&own));
    }

    let endpoint = input.pick(&[&[0, 9, 0, 0][..], &[1, 9, 0, 0, 1], &[3, 9, 0, 0, 1, 2, 3]]);
    let (iface, endpoint) = (forge(input, &[]), forge(input, endpoint));
    let Ok(peer) = ucx::Addresses::from_bytes(&port, &iface, &endpoint) else { return };
    input.reach("raw");
    let again = ucx::Addresses::from_bytes(peer.device(), peer.iface(), peer.endpoint()).unwrap();
    assert_eq!((again.device(), &again.endpoint()[1..]), (&port[..], &endpoint[1..4]));
    let mut config = ucx::PeerConfig::new();
    (config.segment_size, config.fc_enable) = (input.near(256) as u32, input.one_in(2));
    config.max_rd_atomic = input.one_in(2).then(|| input.byte());
    // Only the verbs backend can start at UCX's first sequence number.
    victim.iface.connect_ucx(victim.endpoint, &peer, &config).unwrap_err();

    let (packed, address, len) = (forge(input, &[1; 8]), input.near(4096), input.near(100));
    if let Ok(key) = ucx::Key::from_bytes(&packed, address, len) {
        assert_eq!((&key.packed()[..], key.address(), key.len()), (&packed[..], address, len));
        let remote = key.to_remote(&peer);
        assert_eq!(RemoteKey::from_bytes(&remote.to_bytes()), Ok(remote));
        let again = ucx::Key::of(&remote);
        assert_eq!(again.to_remote(&peer), remote);
        assert_eq!(remote.at(input.near(len)).at(len).len(), 0);
    }
}

fn workers(input: &mut Input<'_>, fabric: &rclink_loopback::Fabric) {
    let (config, mut guards) = (&mut bench::config(), Guards::default());
    // Forged credits make the other side end the connection. A send that waits for its answer learns
    // of that from keepalive, which is on by default.
    config.keepalive = Some(Duration::from_secs(1));
    let [mut a, mut b] =
        [(); 2].map(|()| bench::worker(bench::port(fabric, config), config).unwrap());
    let when_new = [&a, &b].map(bench::holdings);
    let mode = input.pick(&[AtomicMode::Device, AtomicMode::Cpu]);
    let mut region = Region::with_atomic_mode(guards.buffer(3000, 0), mode);
    let key = b.expose(&mut region, Access::all()).unwrap();
    let (ab, ba) = (a.create_peer().unwrap(), b.create_peer().unwrap());
    b.connect(ba, &a.address(ab).unwrap()).unwrap();
    let genuine = b.address(ba).unwrap();
    let address = unpack(input, genuine, WorkerAddress::to_bytes, WorkerAddress::from_bytes);
    if a.connect(ab, &address).is_err() {
        a.connect(ab, &genuine).unwrap();
    }

    let mut transfers = Vec::new();
    while input.has_more() && a.status(ab).is_ok() && transfers.len() < 12 {
        let key = unpack(input, key, RegionKey::to_bytes, RegionKey::from_bytes);
        let (len, offset) = (input.pick(&[8, 0, 17, 200, 900, 3000]), input.near(0));
        let buffer = guards.buffer(len, 1);
        let started = match input.below(5) {
            0 => a.start_send(ab, Tag(1), buffer).ok(),
            1 => a.start_put(ab, &key, offset, buffer).ok(),
            2 => a.start_get(ab, &key, offset, buffer).ok(),
            3 => a.post_atomic(ab, &key, offset, Atomic::Or(1u32)).ok().and(None),
            _ => a.post_atomic(ab, &key, offset, Atomic::Add(1u64)).ok().and(None),
        };
        transfers.extend(started);
        a.progress();
        b.progress();
    }
    transfers.iter().for_each(|&request| a.set_deadline(request, now()).unwrap());
    until("every request to end", || {
        a.progress();
        b.progress();
        transfers.retain(|&request| a.take(request).unwrap().is_none());
        transfers.is_empty()
    });
    a.abort(ab).and(b.abort(ba)).unwrap();
    b.revoke(&mut region).unwrap();
    until("the pools to be whole", || {
        a.progress();
        b.progress();
        [&a, &b].map(bench::holdings) == when_new
    });
    let link = rclink_host::connect_workers(&mut a, &mut b).unwrap();
    bench::converse(&mut a, &mut b, link);
}
