//! The counters that a service reads for its metrics.

use rclink::Traffic;

use crate::prelude::*;
use crate::remote::{round_trip, target};

on_every_backend!(
    every_message_counts_once_by_every_protocol,
    puts_and_gets_count_their_bytes,
    a_slow_receiver_shows_as_waits_and_queues,
    a_workers_totals_outlast_its_peers,
);

const TAG: Tag = Tag(1);

fn sent(traffic: Traffic) -> (u64, u64) {
    (traffic.sent_messages, traffic.sent_bytes)
}

fn received(traffic: Traffic) -> (u64, u64) {
    (traffic.received_messages, traffic.received_bytes)
}

fn every_message_counts_once_by_every_protocol(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|_| {}));
    let (mut messages, mut bytes) = (0, 0);
    for len in [0, 8, 100, 5000, 40_000, 300_000] {
        for is_expected in [true, false] {
            let early = is_expected.then(|| p.b.ask(TAG, len));
            let send = p.a.offer(p.ab, TAG, &pattern(1, len));
            let receive = early.unwrap_or_else(|| {
                p.until_stored(1);
                p.b.ask(TAG, len)
            });
            p.on_b(receive).into_result().unwrap();
            p.on_a(send).into_result().unwrap();
            messages += 1;
            bytes += len as u64;
            let (of_a, of_b) = (p.a.state(p.ab).traffic, p.b.state(p.ba).traffic);
            assert_eq!([sent(of_a), received(of_b)], [(messages, bytes); 2], "{len} bytes");
            assert_eq!([received(of_a), sent(of_b)], [(0, 0); 2]);
        }
    }
}

fn puts_and_gets_count_their_bytes(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|_| {}));
    let (mut region, key) = target(&mut p.b, 50_000);
    round_trip(&mut p, &mut region, &key, 8);
    round_trip(&mut p, &mut region, &key, 40_000);
    let traffic = p.a.state(p.ab).traffic;
    assert_eq!((traffic.put_bytes, traffic.get_bytes, sent(traffic)), (80_016, 80_016, (0, 0)));
}

fn a_slow_receiver_shows_as_waits_and_queues(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|config| {
        config.worker.unexpected_messages = 8;
        config.worker.memory_budget = 0;
    }));
    let sends = [(); 11].map(|()| p.a.offer(p.ab, TAG, b"word"));
    p.until_stored(8);
    p.until("the wait", |p| p.a.state(p.ab).queued_requests == 3);
    assert_eq!(p.a.state(p.ab).traffic.credit_waits, 1);

    let unmatched = p.b.ask(Tag(2), 4);
    assert_eq!(p.b.snapshot().posted_receives(), 1);
    for send in sends {
        let receive = p.b.ask(TAG, 4);
        p.on_b(receive).into_result().unwrap();
        p.on_a(send).into_result().unwrap();
    }
    assert_eq!(p.a.state(p.ab).queued_requests, 0);
    assert_eq!(sent(p.a.state(p.ab).traffic), (11, 44));
    p.b.cancel(unmatched).unwrap();
    assert_eq!(p.b.snapshot().posted_receives(), 0);
}

fn a_workers_totals_outlast_its_peers(rig: &Rig) {
    let mut crowd = rig.crowd(&worker_config(|_| {}), 2);
    crowd.tell_hub(0, TAG, b"one");
    crowd.tell_hub(1, TAG, b"three");
    crowd.until("both", |crowd| crowd.hub.stored() == 2);
    let first = crowd.hub.snapshot().peers().next().unwrap().peer;
    crowd.hub.abort(first).unwrap();
    crowd.until("the peer to go", |crowd| crowd.hub.snapshot().peer(first).is_none());
    assert_eq!(received(crowd.hub.snapshot().traffic()), (2, 8));
}
