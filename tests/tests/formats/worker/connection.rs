//! A worker's address, its credits and 24 that returns them, and the last words 26 and 28.

use rclink::{Event, WorkerAddress};

use super::stranger::*;
use crate::prelude::*;

#[test]
fn an_address_has_the_credits_and_a_route_for_each_iface() {
    let (rig, config) = (loopback_rig(), worker_config(|_| {}));
    let mut worker = Station::new([(); 2].map(|()| rig.node(&config).iface), &config, rig.clock);
    let peer = worker.create_peer().unwrap();
    let [first, second] = [0, 1].map(|index| {
        let iface = &worker.ifaces()[index];
        let endpoint = iface.snapshot().endpoints().next().unwrap().endpoint;
        let latency = iface.capabilities().performance.latency_ns.to_le_bytes();
        format!("{} {}", hex(&latency), hex(&iface.address(endpoint).unwrap().to_bytes()))
    });
    let layout = format!(
        "'W' 01 02       # version, routes
         05              # atomics
         2000            # messages
         80000000        # cells
         00 1f {first}   # iface, address length, latency, address
         01 1f {second}"
    );
    let address = worker.address(peer).unwrap();
    fit(&address.to_bytes(), &layout);
    assert_eq!(WorkerAddress::from_bytes(&bytes(&layout)), Ok(address));
}

#[test]
fn a_message_takes_a_credit() {
    let mut s = Stranger::granting("02 0200 80000000");
    for _ in 0..4 {
        let _ = s.worker.offer(s.peer, TAG, &[]);
    }
    (0..2).for_each(|_| _ = s.hear(2, T));
    s.hear_nothing();
    // Messages, and then cells.
    s.say(24, "01000000 00000000", &[]);
    s.hear(2, T);
    s.hear_nothing();
}

/// Lengths, and the cells that they take. Both sides count, so they must agree.
const CELLS: [(usize, u8); 5] = [(16, 0), (17, 1), (124, 1), (125, 2), (249, 3)];

#[test]
fn a_sender_spends_a_cell_on_each_124_bytes_of_a_payload_over_16() {
    for (len, cells) in CELLS {
        let mut s = Stranger::eager();
        let _ = s.worker.offer(s.peer, TAG, &vec![0; len]);
        s.settle();
        // To return more than was spent breaks the rules.
        s.say(24, &format!("01000000 {cells:02x}000000"), &[]);
        s.settle();
        assert_eq!(s.worker.status(s.peer), Ok(()), "{len} bytes");
        s.say(24, "00000000 01000000", &[]);
        s.settle();
        assert_eq!(s.worker.status(s.peer), Err(Error::ConnectionLost(Fault::Protocol)));
    }
}

#[test]
fn a_receiver_returns_as_many() {
    for (len, cells) in CELLS {
        let mut s = Stranger::eager();
        // It returns credits once it owes over half of its 32 messages.
        for len in [len].into_iter().chain([0; 16]) {
            let receive = s.worker.ask(TAG, len);
            s.say(2, &format!("{T} {}", "00".repeat(len)), &[]);
            s.received(receive, &vec![0; len]);
        }
        s.hear(24, &format!("11000000 {cells:02x}000000"));
    }
}

#[test]
fn a_farewell_and_an_abort_are_empty() {
    let mut s = Stranger::eager();
    let _ = s.worker.start_close(s.peer).unwrap();
    s.hear(26, "");
    // Only a ring is sure to deliver what was sent just before its endpoint ended.
    let mut s = Stranger::on(&Rig::new(backend::Shm), CREDITS, |_| {});
    s.worker.abort(s.peer).unwrap();
    s.hear(28, "");

    for (id, error) in [(26, Error::Closed), (28, Error::ConnectionLost(Fault::Aborted))] {
        let mut s = Stranger::eager();
        s.say(id, "", &[]);
        assert_eq!(
            s.until_some("the end", |s| s.worker.next_event()),
            Event::PeerEnded(s.peer, error)
        );
    }
}
