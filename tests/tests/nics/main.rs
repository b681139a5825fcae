//! What only a NIC shows, on Soft-RoCE and with the default settings: `.ci/run guest`.

mod rails;
mod verbs;

use std::fs;

use rclink::transport::EndpointCounters;
use rclink_tests::protocols as prelude;

use crate::prelude::*;

const MIB: usize = 1 << 20;

/// A counter that the kernel keeps for a Soft-RoCE port.
fn port_counter(device: &str, name: &str) -> u64 {
    let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}");
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// A counter of all of a worker's endpoints.
fn count(worker: &Station, counter: fn(&EndpointCounters) -> u64) -> u64 {
    let of =
        |iface: &Iface| iface.snapshot().endpoints().map(|it| counter(&it.counters)).sum::<u64>();
    worker.ifaces().iter().map(of).sum()
}

/// Sends `data` from `a` into `room`, checks it, and hands both back.
fn send_between(p: &mut Duo, [mut data, room]: [Buffer; 2], seed: u64) -> [Buffer; 2] {
    let bytes = pattern(seed, data.len());
    data.copy_from_slice(&bytes);
    let receive = p.b.start_receive(Filter::from(TAG).only_from(p.ba), room).unwrap();
    let send = p.a.start_send(p.ab, TAG, data).unwrap();
    let room = p.on_b(receive).into_result().unwrap();
    assert!(room[..] == bytes[..], "the message has arrived changed");
    [p.on_a(send).into_result().unwrap(), room]
}

fn registered_pair(p: &mut Duo) -> [Buffer; 2] {
    [&mut p.a, &mut p.b].map(|worker| worker.registered(&vec![0; MIB]))
}
