//! A region that one thread uses while another serves a peer's puts and gets on it.
//!
//! The accesses are of two bytes, which ThreadSanitizer sees as the atomics that they are. It takes
//! longer ones for plain copies, since they call `memcpy` from assembly.

use std::thread;

use rclink::{Access, Region};
use rclink_host::loopback::worker_pair;
use rclink_host::{Backend, allocate, connect_workers, iface_on, open_worker, worker_on};
use rclink_shm::Shm;

use crate::prelude::*;

const PEERS: [u8; 2] = [0x55; 2];
const OWNERS: [u8; 2] = [0xaa; 2];

fn check(bytes: [u8; 2]) {
    assert!(bytes.iter().all(|byte| PEERS.contains(byte) || OWNERS.contains(byte)), "{bytes:x?}");
}

fn race<I: IfaceOps>(mut a: rclink::Worker<I>, to_b: Peer, mut b: rclink::Worker<I>) {
    let mut region = Region::new(allocate(2).unwrap());
    region.write(0, &OWNERS).unwrap();
    let key = b.expose(&mut region, Access::READ | Access::WRITE).unwrap();
    thread::scope(|scope| {
        let server = scope.spawn(move || {
            let (mut wait, mut bytes) = ((120 * SECOND, || _ = b.progress()), [0; 2]);
            for _ in 0..100 {
                a.put(to_b, &key, 0, &PEERS, &mut wait).unwrap();
                a.get(to_b, &key, 0, &mut bytes, &mut wait).unwrap();
                check(bytes);
            }
        });
        let mut bytes = [0; 2];
        while !server.is_finished() {
            region.read(0, &mut bytes).unwrap();
            check(bytes);
            region.write(0, &OWNERS).unwrap();
            thread::yield_now();
        }
    });
}

fn connect_and_race<I: IfaceOps>([mut a, mut b]: [rclink::Worker<I>; 2]) {
    let (to_b, _) = connect_workers(&mut a, &mut b).unwrap();
    race(a, to_b, b);
}

#[test]
fn a_region_is_used_while_loopback_serves_it() {
    let p = worker_pair(&defaults()).unwrap();
    race(p.a, p.a_to_b, p.b);
}

#[test]
fn a_region_is_used_while_shared_memory_serves_it() {
    connect_and_race([(); 2].map(|()| {
        let device = Shm::new().unwrap().without_kernel_copies();
        worker_on([iface_on(device, &defaults()).unwrap()], &defaults()).unwrap()
    }));
}

#[test]
fn a_region_is_used_while_roce_serves_it() {
    let mut config = defaults();
    config.timeout = None;
    connect_and_race([(); 2].map(|()| open_worker([Backend::Roce], &config).unwrap()));
}
