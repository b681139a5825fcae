//! Two rails: rxe0 to rxe1, and rail0 (veth2) to rail1 (veth3), which tools/guest-tests adds.

use std::process::Command;

use rclink::{Access, AtomicMode};

use crate::prelude::*;
use crate::{MIB, port_counter, registered_pair, send_between};

fn station<const N: usize>(rig: &Rig, names: [&str; N], config: &Config) -> Station {
    let ifaces = names.map(|name| {
        let device = rclink_verbs::Verbs::new(Some(name)).unwrap();
        rig.open(Wrapper::new(backend::AnyDevice::Host(device.into())), config).unwrap().iface
    });
    Station::new(ifaces, config, rig.clock)
}

#[test]
#[ignore = "needs a second rail"]
fn each_rail_carries_half_of_a_send_a_put_and_a_get() {
    /// The packets of 4 KiB in one half.
    const HALF: u64 = MIB as u64 / 2 / 4096;
    let (rig, config) = (Rig::new(backend::Verbs::default()), Config::new());
    let [a, b] = [["rxe0", "rail0"], ["rxe1", "rail1"]].map(|names| station(&rig, names, &config));
    let mut p = Duo::new(a, b);
    p.until("both lanes", |p| p.a.state(p.ab).lanes == 2 && p.b.state(p.ba).lanes == 2);
    let mut assert_halved = |ports: [&str; 2], transfer: &mut dyn FnMut(&mut Duo)| {
        let before = ports.map(|port| port_counter(port, "sent_pkts"));
        transfer(&mut p);
        for (port, before) in ports.into_iter().zip(before) {
            let sent = port_counter(port, "sent_pkts") - before;
            println!("{port} has sent {sent} packets");
            assert!((HALF..HALF * 5 / 4).contains(&sent), "{port} has sent {sent} packets");
        }
    };

    assert_halved(["rxe0", "rail0"], &mut |p| {
        let buffers = registered_pair(p);
        send_between(p, buffers, 1);
    });
    let (bytes, mut exposed) = (pattern(2, MIB), None);
    assert_halved(["rxe0", "rail0"], &mut |p| {
        let key = exposed.insert(p.b.region(&vec![0; MIB], AtomicMode::Device, Access::all())).1;
        let data = p.a.registered(&bytes);
        let put = p.a.start_put(p.ab, &key, 0, data).unwrap();
        p.on_a(put).status.unwrap();
    });
    assert_halved(["rxe1", "rail1"], &mut |p| {
        let room = p.a.registered(&vec![0; MIB]);
        let get = p.a.start_get(p.ab, &exposed.as_ref().unwrap().1, 0, room).unwrap();
        assert!(p.on_a(get).into_result().unwrap()[..] == bytes[..]);
    });
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

/// The far end of the second rail answers no ARP request until this is dropped.
struct Deafness;

impl Deafness {
    fn begin() -> Self {
        ip("link set veth3 arp off");
        ip("neigh flush dev veth2");
        Self
    }
}

impl Drop for Deafness {
    fn drop(&mut self) {
        ip("link set veth3 arp on");
    }
}

#[test]
#[ignore = "needs a second rail"]
fn connecting_does_not_wait_for_arp_and_survives_a_lost_request() {
    let (rig, config) = (Rig::new(backend::Verbs::default()), Config::new());
    let [mut a, mut b] = ["rail0", "rail1"].map(|name| station(&rig, [name], &config));
    let (ab, ba) = (a.create_peer().unwrap(), b.create_peer().unwrap());
    let (to_a, deafness) = (a.address(ab).unwrap(), Deafness::begin());
    // Had it waited for the answer, it could only have failed.
    a.connect(ab, &b.address(ba).unwrap()).unwrap();
    let send = a.offer(ab, Label::synchronous(TAG), b"early");
    a.settle();
    assert_eq!(a.status(ab), Ok(()));
    drop(deafness);

    b.connect(ba, &to_a).unwrap();
    let mut p = Duo { a, b, ab, ba };
    let receive = p.b.ask(TAG, 5);
    assert_received(p.on_b(receive), b"early");
    assert_eq!(p.on_a(send).status, Ok(()));
}

#[test]
#[ignore = "needs a second rail"]
fn a_peer_that_never_answers_arp_is_unreachable() {
    let (rig, config) = (Rig::new(backend::Verbs::default()), Config::new());
    let [mut a, mut b] = ["rail0", "rail1"].map(|name| station(&rig, [name], &config));
    let (ab, ba) = (a.create_peer().unwrap(), b.create_peer().unwrap());
    let _deafness = Deafness::begin();
    a.connect(ab, &b.address(ba).unwrap()).unwrap();
    let event = a.until_some("the peer to end", |a| a.next_event());
    assert_eq!(event, Event::PeerEnded(ab, Error::ConnectionLost(Fault::Unreachable)));
}
