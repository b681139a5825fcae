//! Peers that stop, and what becomes of the others.

use rclink::{Access, Atomic, AtomicMode};

use crate::prelude::*;

on_every_backend!(
    a_receive_from_anyone_passes_over_senders_that_have_stopped,
    a_timeout_also_has_later_receives_pass_over_its_sender,
    a_standing_receive_yields_whatever_else_the_server_does,
    a_dead_senders_unfinished_messages_fail_no_receive_from_anyone,
    a_healthy_peer_works_beside_many_that_have_stopped_with_backlogs,
    stall_timeout_covers_every_wait_on_a_peer,
    stall_timeout_spares_a_peer_that_keeps_up,
);

const STOPPED: usize = 3;

/// A hub whose first spokes have each begun a large message and then a small one. Only the last
/// spoke, which this gives, goes on.
fn abandoned_hub(rig: &Rig, protocol: Protocol, budget: u64) -> (Crowd, Station) {
    println!("{protocol:?}");
    let mut config = protocol.config();
    config.worker.memory_budget = budget;
    config.worker.rendezvous_threshold = Threshold::From(100);
    let mut crowd = rig.crowd(&config, STOPPED + 1);
    for spoke in 0..STOPPED {
        crowd.tell_hub(spoke, TAG, &pattern(spoke as u64, LARGE));
        crowd.tell_hub(spoke, TAG, b"behind");
    }
    crowd.until("the messages", |crowd| crowd.hub.stored() == 2 * STOPPED);
    let healthy = crowd.spokes.pop().unwrap();
    (crowd, healthy)
}

/// Once the stopped spokes go on, all that they sent comes, in order.
fn assert_nothing_is_lost(mut crowd: Crowd, mut taken: Vec<(Peer, Vec<u8>)>) {
    while taken.len() < 2 * STOPPED {
        let receive = crowd.hub.ask(TAG, LARGE);
        let received = crowd.on_hub(receive);
        let envelope = received.envelope.unwrap();
        taken.push((envelope.source, received.into_result().unwrap()[..envelope.len].to_vec()));
    }
    for spoke in 0..STOPPED {
        let own = taken.iter().filter(|(source, _)| *source == crowd.to_spoke[spoke]);
        assert!(own.map(|(_, bytes)| bytes).eq(&[pattern(spoke as u64, LARGE), b"behind".into()]));
    }
}

fn a_receive_from_anyone_passes_over_senders_that_have_stopped(rig: &Rig) {
    let ways =
        |protocol| [(protocol, false, 1 << 20), (protocol, true, 1 << 20), (protocol, true, 0)];
    for (protocol, is_blocking, budget) in Protocol::RENDEZVOUS.into_iter().flat_map(ways) {
        let (mut crowd, mut healthy) = abandoned_hub(rig, protocol, budget);
        let (mut taken, mut served) = (Vec::new(), 0);
        (0..5).for_each(|_| healthy.try_send(crowd.to_hub[STOPPED], TAG, b"hello").unwrap());
        while served < 5 {
            let (hub, mut room) = (&mut crowd.hub, vec![0; LARGE]);
            let wait = (3600 * SECOND, || {
                rig.clock.advance(Duration::from_millis(1));
                healthy.progress();
            });
            let envelope = if is_blocking {
                hub.receive(TAG, &mut room, wait).unwrap()
            } else {
                let receive = hub.start_receive(TAG, room).unwrap();
                let received = hub.wait(receive, wait).unwrap();
                room = received.data;
                received.envelope.unwrap()
            };
            if envelope.source == crowd.to_spoke[STOPPED] {
                served += 1;
            } else {
                taken.push((envelope.source, room[..envelope.len].to_vec()));
            }
        }
        assert_nothing_is_lost(crowd, taken);
    }
}

fn a_timeout_also_has_later_receives_pass_over_its_sender(rig: &Rig) {
    let (mut crowd, mut healthy) = abandoned_hub(rig, Protocol::Messages, 0);
    let mut room = vec![0; LARGE];
    for _ in 0..STOPPED {
        let wait = (Duration::ZERO, || ());
        assert_eq!(crowd.hub.receive(TAG, &mut room, wait).unwrap_err().error, Error::TimedOut);
    }
    for _ in 0..5 {
        healthy.try_send(crowd.to_hub[STOPPED], TAG, b"hello").unwrap();
        assert_eq!(crowd.hub.receive(TAG, &mut room, driving(&mut healthy)).unwrap().len, 5);
    }
    assert_nothing_is_lost(crowd, Vec::new());
}

fn a_standing_receive_yields_whatever_else_the_server_does(rig: &Rig) {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Also {
        ClosesTheStopped,
        ClosesTheHealthy,
        TakesAHeartbeat,
        WaitsForManyMore,
    }
    for also in [
        Also::ClosesTheStopped,
        Also::ClosesTheHealthy,
        Also::TakesAHeartbeat,
        Also::WaitsForManyMore,
    ] {
        println!("{also:?}");
        let mut config = Protocol::Messages.config();
        config.worker.rendezvous_threshold = Threshold::From(100);
        config.worker.memory_budget = 1 << 22;
        let mut stopped = rig.duo(&config);
        let tags = 0..if also == Also::WaitsForManyMore { 50 } else { 1 };
        tags.clone().for_each(|tag| _ = stopped.a.offer(stopped.ab, Tag(tag), &[1; LARGE]));
        stopped.until_stored(tags.clone().count());
        let receives = Vec::from_iter(tags.map(|tag| stopped.b.ask(Tag(tag), LARGE)));

        // The healthy client comes only now.
        let mut p = Duo::new(rig.station(&config), stopped.b);
        if also == Also::TakesAHeartbeat {
            transfer(&mut p, TAG, 8, true);
        } else if also == Also::ClosesTheStopped {
            let _close = p.b.start_close(stopped.ba).unwrap();
        }
        p.a.try_send(p.ab, Tag(0), b"hello").unwrap();
        if also == Also::ClosesTheHealthy {
            p.a.close(p.ab, driving(&mut p.b)).unwrap();
            p.b.close(p.ba, driving(&mut p.a)).unwrap();
        }
        (0..4).for_each(|_| p.pass(SECOND / 10));
        assert_received(p.on_b(receives[0]), b"hello");
    }
}

fn a_dead_senders_unfinished_messages_fail_no_receive_from_anyone(rig: &Rig) {
    let mut crowd = rig.crowd(&Protocol::Messages.config(), 2);
    (0..3).for_each(|_| crowd.tell_hub(0, TAG, &[1; LARGE]));
    crowd.until("the messages", |crowd| crowd.hub.stored() == 3);
    let matched = crowd.hub.ask(TAG, LARGE);
    crowd.spokes[0].abort(crowd.to_hub[0]).unwrap();
    crowd.until("the end", |crowd| crowd.hub.next_event().is_some());
    let later = crowd.hub.ask(TAG, LARGE);
    for receive in [matched, later] {
        crowd.tell_hub(1, TAG, b"hello");
        assert_received(crowd.on_hub(receive), b"hello");
    }
}

fn a_healthy_peer_works_beside_many_that_have_stopped_with_backlogs(rig: &Rig) {
    const PEERS: usize = 12;
    let config = worker_config(|config| config.max_endpoints = PEERS as u16 + 1);
    let mut crowd = rig.crowd(&config, PEERS + 1);
    let regions = Vec::from_iter(
        crowd
            .spokes
            .iter_mut()
            .map(|spoke| spoke.region(&[7; LARGE], AtomicMode::Cpu, Access::all())),
    );
    let Crowd { mut hub, mut spokes, to_spoke, to_hub } = crowd;
    for (&peer, (_, key)) in to_spoke.iter().zip(&regions).take(PEERS) {
        for round in 0..400 {
            let _ = match round % 4 {
                0 => hub.post_atomic(peer, key, 0, Atomic::Add(1_u64)),
                1 => hub
                    .start_get(peer, key, 0, plain(&[0; LARGE]))
                    .map_err(Error::from)
                    .and_then(|get| hub.abandon(get)),
                kind => hub
                    .start_send(peer, TAG, plain(&vec![0; [SEVERAL, LARGE][kind - 2]]))
                    .map_err(Error::from)
                    .and_then(|send| hub.abandon(send)),
            };
        }
    }
    let mut p = Duo { a: hub, b: spokes.pop().unwrap(), ab: to_spoke[PEERS], ba: to_hub[PEERS] };
    [8, SEVERAL, LARGE].into_iter().for_each(|len| transfer(&mut p, TAG, len, true));
    let mut word = [0; 8];
    p.a.get(p.ab, &regions[PEERS].1, 0, &mut word, driving(&mut p.b)).unwrap();
    assert_eq!(word, [7; 8]);
    p.a.registered(&[0; 4096]);
    *p.a.linger() = Duration::ZERO;
}

fn stalling_duo(rig: &Rig) -> Duo {
    let mut p = rig.duo(&worker_config(|config| config.stall_timeout = Some(60 * SECOND)));
    assert_works(&mut p);
    p
}

fn stall_timeout_covers_every_wait_on_a_peer(rig: &Rig) {
    // For the peer to take a few messages, for credits, and for the answer to an RTS.
    for (count, len, does_poll) in
        [(3, 8, false), (100, 8, false), (100, 8, true), (1, LARGE, true)]
    {
        let mut p = stalling_duo(rig);
        (0..count).for_each(|_| _ = p.a.offer(p.ab, TAG, &vec![0; len]));
        for _ in 0..8 {
            if does_poll { p.pass(20 * SECOND) } else { p.a.pass(20 * SECOND) }
        }
        let stalled = Event::PeerEnded(p.ab, Error::ConnectionLost(Fault::Stalled));
        assert_eq!(p.a.next_event(), Some(stalled), "{count} of {len} bytes");
    }
}

fn stall_timeout_spares_a_peer_that_keeps_up(rig: &Rig) {
    let mut p = stalling_duo(rig);
    let sends = Vec::from_iter((0..8).map(|_| p.a.offer(p.ab, TAG, &[0; LARGE])));
    for send in sends {
        p.pass(20 * SECOND);
        let receive = p.b.ask(TAG, LARGE);
        assert_eq!((p.on_b(receive).status, p.on_a(send).status), (Ok(()), Ok(())));
    }
    // With nothing to wait for, it may compute for as long as its device allows.
    (0..8).for_each(|_| p.pass(20 * SECOND));
    assert_works(&mut p);
}

#[test]
fn a_device_that_fails_ends_only_its_own_peers() {
    let (rigs, config) = ([loopback_rig(), loopback_rig()], defaults());
    let ifaces = rigs.each_ref().map(|rig| rig.node(&config).iface);
    let mut hub = Station::new(ifaces, &config, rigs[0].clock);
    let (doomed, _) = introduce(&mut hub, &mut rigs[0].station(&config));
    let unconnected = hub.create_peer().unwrap();
    let mut p = Duo::new(hub, rigs[1].station(&config));
    p.a.device().fail_device();
    p.settle();
    assert!(matches!(p.a.next_event(), Some(Event::PeerEnded(peer, _)) if peer == doomed));
    assert_eq!((p.a.arm(), p.a.working_ifaces().count()), (Ok(()), 1));
    p.a.address(unconnected).unwrap();
    transfer(&mut p, TAG, LARGE, true);

    (p.ab, p.ba) = introduce(&mut p.a, &mut p.b);
    let (_region, key) = p.a.region(&[7; 8], AtomicMode::Device, Access::READ);
    let mut word = [0; 8];
    p.b.get(p.ba, &key, 0, &mut word, driving(&mut p.a)).unwrap();
    assert_eq!(word, [7; 8]);
}

#[test]
fn a_device_that_fails_after_the_addresses_were_swapped_does_not_part_the_two_sides() {
    let (rigs, config) = ([loopback_rig(), loopback_rig()], defaults());
    let [mut a, mut b] = [(); 2].map(|()| {
        Station::new(rigs.each_ref().map(|rig| rig.node(&config).iface), &config, rigs[0].clock)
    });
    let (ab, ba) = (a.create_peer().unwrap(), b.create_peer().unwrap());
    let (of_a, of_b) = (a.address(ab).unwrap(), b.address(ba).unwrap());
    b.connect(ba, &of_a).unwrap();
    a.device().fail_device();
    while a.working_ifaces().count() == 2 {
        a.progress();
    }
    // The other side has chosen the first device, so the second would lead nowhere.
    assert_eq!(a.address(ab), Ok(of_a));
    a.connect(ab, &of_b).unwrap_err();
}

#[test]
fn a_message_that_is_put_back_keeps_its_place_beside_those_that_a_cancel_has_passed() {
    let mut config = defaults();
    config.worker.rendezvous_scheme = rclink::RendezvousScheme::Messages;
    config.worker.memory_budget = 1 << 20;
    let mut crowd = loopback_rig().crowd(&config, 3);
    // Another peer's message stays at the front, so that each search goes through the index.
    crowd.tell_hub(2, Tag(9), b"front");
    crowd.settle();
    let (spoke, to_hub) = (&mut crowd.spokes[0], crowd.to_hub[0]);
    spoke.try_send(to_hub, Tag(1), b"first").unwrap();
    let sends = [2, 3, 4].map(|tag| {
        let label = Label::synchronous(Tag(tag));
        spoke.start_send(to_hub, label, vec![0; 16]).unwrap()
    });
    crowd.settle();
    // A search for a peer that has sent nothing hashes them all.
    assert_eq!(crowd.hub.probe(Filter::ANY.only_from(crowd.to_spoke[1])), None);
    crowd.spokes[0].cancel(sends[2]).unwrap();
    crowd.settle();
    let receive = crowd.hub.start_receive(Tag(2), vec![0; 16]).unwrap();
    crowd.hub.cancel(receive).unwrap();
    crowd.settle();
    let from = Filter::ANY.only_from(crowd.to_spoke[0]);
    let tags = std::iter::from_fn(|| crowd.hub.claim(from)).map(|message| message.envelope.tag.0);
    assert_eq!(Vec::from_iter(tags), [1, 2, 3]);
}

#[test]
fn the_answer_to_a_probe_does_not_vouch_for_later_messages() {
    let mut p = stalling_duo(&loopback_rig());
    // The probe goes, and its answer waits at `a`.
    p.a.pass(SECOND);
    p.b.settle();
    p.a.try_send(p.ab, TAG, b"never taken").unwrap();
    (0..8).for_each(|_| p.a.pass(20 * SECOND));
    assert_eq!(p.a.status(p.ab), Err(Error::ConnectionLost(Fault::Stalled)));
}
