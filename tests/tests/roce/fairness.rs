//! A link that is slower than its users. Whatever it starved would end by timing out.

use std::sync::atomic::Ordering::Relaxed;

use crate::bench::*;
use crate::gated::Gated;

const LONG: usize = 200 * MTU;

/// Checks that a message from `a` passes the long transfer that `start` begins.
fn assert_passes(start: impl FnOnce(&mut Bench<Gated>) -> rclink::transport::Endpoint) {
    // It takes one packet each time that it is given room.
    let (mut bench, has_room) = Gated::bench(&config(|_| {}), |has_room| has_room);
    let endpoint = start(&mut bench);
    bench.rounds(2);
    bench.a.am_short_iov(endpoint, ID, &[b"meanwhile"]).unwrap();
    for _ in 0..4 {
        has_room.store(true, Relaxed);
        bench.rounds(1);
    }
    assert_eq!(bench.messages, [b"meanwhile"]);
    let others = bench.opcodes().into_iter().filter(|&opcode| opcode != SEND_ONLY);
    assert!(others.filter(|&opcode| ![READ, ACKNOWLEDGE].contains(&opcode)).count() >= 3);
}

#[test]
fn replies_to_a_long_read_do_not_starve_the_endpoint_s_own_requests() {
    let mut kept = None;
    assert_passes(|bench| {
        let (region, key) = region(&mut bench.a, &vec![1; LONG], Access::READ);
        let buffer = registered(&mut bench.b, &vec![0; LONG]);
        kept = Some((region, bench.b.get_zcopy(bench.ba, key, buffer).unwrap()));
        bench.ab
    });
}

#[test]
fn a_long_write_does_not_starve_another_endpoint() {
    let mut kept = None;
    assert_passes(|bench| {
        let (region, key) = region(&mut bench.b, &vec![0; LONG], Access::WRITE);
        let buffer = registered(&mut bench.a, &vec![1; LONG]);
        kept = Some((region, bench.a.put_zcopy(bench.ab, key, buffer).unwrap()));
        rclink_host::connect_ifaces(&mut bench.a, &mut bench.b).unwrap().0
    });
}
