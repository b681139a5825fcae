//! A worker's address, its credits and CREDIT, and DISCONNECT and ABORT.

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
        let performance = iface.capabilities().performance;
        let speed = [performance.latency_ns, performance.bandwidth_mb_s].map(u32::to_le_bytes);
        let address = iface.address(endpoint).unwrap().to_bytes();
        format!("{} 00 00 {}", hex(speed.as_flattened()), hex(&address))
    });
    let layout = format!(
        "'W' 06 02       # version, routes
         05              # atomics
         2000            # messages
         80000000        # cells
         04              # lanes at most
         07              # rendezvous, remote memory and atomics
         000000          # no verdict on shared memory, RDMA or TCP
         00 21 {first}   # iface, address length, latency, bandwidth, NUMA distance, rail, address
         01 21 {second}"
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
    (0..2).for_each(|_| _ = s.hear(EAGER_ONLY, T));
    s.hear_nothing();
    // Messages, cells, and whether it is out of cells.
    s.say(CREDIT, "01000000 00000000 00", &[]);
    s.hear(EAGER_ONLY, T);
    s.hear_nothing();
}

/// Lengths, and the cells that they take. Both sides count, so they must agree.
const CELLS: [(usize, u8); 5] = [(16, 0), (17, 1), (144, 1), (145, 2), (273, 3)];

#[test]
fn a_sender_spends_a_cell_on_each_128_bytes_of_a_payload_beyond_its_first_16() {
    for (len, cells) in CELLS {
        let mut s = Stranger::eager();
        let _ = s.worker.offer(s.peer, TAG, &vec![0; len]);
        s.settle();
        // To return more than was spent breaks the rules.
        s.say(CREDIT, &format!("01000000 {cells:02x}000000 00"), &[]);
        s.settle();
        assert_eq!(s.worker.status(s.peer), Ok(()), "{len} bytes");
        s.say(CREDIT, "00000000 01000000 00", &[]);
        s.settle();
        assert_eq!(s.worker.status(s.peer), Err(Error::ConnectionLost(Fault::Protocol)));
    }
}

#[test]
fn a_receiver_returns_as_many() {
    for (len, cells) in CELLS {
        let mut s = Stranger::eager();
        // It returns credits once it owes over a quarter of its 32 messages.
        for len in [len].into_iter().chain([0; 8]) {
            let receive = s.worker.ask(TAG, len);
            s.say(EAGER_ONLY, &format!("{T} {}", "00".repeat(len)), &[]);
            s.received(receive, &vec![0; len]);
        }
        s.hear(CREDIT, &format!("09000000 {cells:02x}000000 00"));
    }
}

#[test]
fn a_receiver_says_when_it_is_out_of_cells() {
    let mut s = Stranger::eager();
    // The message holds 33 of the 128 cells, and there is no budget to borrow from.
    s.say(EAGER_FIRST, &format!("{T} 8010000000000000 {OURS}"), &[]);
    s.hear(CREDIT, "00000000 00000000 01");
    s.say(CANCEL, &format!("{OURS} 00"), &[]);
    s.hear(CREDIT, "01000000 21000000 00");
}

#[test]
fn a_sender_that_is_told_so_sends_an_rts_instead_of_waiting() {
    let mut s = Stranger::granting("02 2000 02000000");
    for _ in 0..3 {
        let _ = s.worker.offer(s.peer, TAG, &[0; 17]);
    }
    for _ in 0..2 {
        s.hear(EAGER_ONLY, &format!("{T} {}", "00".repeat(17)));
    }
    s.hear_nothing();
    s.say(CREDIT, "00000000 00000000 01", &[]);
    s.hear(RTS, &format!("{T} 1100000000000000 {THEIRS} {}", "??".repeat(14)));
}

#[test]
fn a_message_of_the_wrong_length_or_an_unknown_id_fails_its_peer() {
    let headers = [
        (EAGER_ONLY, 13),
        (EAGER_FIRST, 29),
        (EAGER_MIDDLE, 8),
        (DATA, 18),
        (PUT, 14),
        (GET_REPLY, 25),
    ];
    let exact = [
        (RTS, 43),
        (ATS, 9),
        (RTR, 40),
        (ATP, 8),
        (ATOMIC, 40),
        (ATOMIC_REPLY, 17),
        (CREDIT, 9),
        (CANCEL, 9),
        (STOP, 8),
        (HELLO, 6),
        (GET, 38),
        (FLUSH_REPLY, 1),
    ];
    let short = headers.iter().chain(&exact).map(|&(id, len)| (id, len - 1));
    let long = exact.iter().map(|&(id, len)| (id, len + 1));
    let is_known =
        |id| short.clone().any(|known| known.0 == id) || [DISCONNECT, ABORT, FRAME].contains(&id);
    let unknown = (0..32).filter(|&id| !is_known(id)).map(|id| (id, 16));
    for (id, len) in short.clone().chain(long).chain(unknown) {
        let mut s = Stranger::eager();
        s.say(id, &"00".repeat(len), &[]);
        s.settle();
        let violation = Err(Error::ConnectionLost(Fault::Protocol));
        assert_eq!(s.worker.status(s.peer), violation, "id {id}, {len} bytes");
    }
}

#[test]
fn disconnect_and_abort_are_empty() {
    let mut s = Stranger::eager();
    let _ = s.worker.start_close(s.peer).unwrap();
    s.hear(DISCONNECT, "");
    // Only a ring is sure to deliver what was sent just before its endpoint ended.
    let mut s = Stranger::on(&Rig::new(backend::Shm), CREDITS, |_| {});
    s.worker.abort(s.peer).unwrap();
    s.hear(ABORT, "");

    for (id, error) in [(DISCONNECT, Error::Closed), (ABORT, Error::ConnectionLost(Fault::Aborted))]
    {
        let mut s = Stranger::eager();
        s.say(id, "", &[]);
        assert_eq!(
            s.until_some("the end", |s| s.worker.next_event()),
            Event::PeerEnded(s.peer, error)
        );
    }
}
