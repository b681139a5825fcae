//! A peer that speaks fewer protocols, as a board does that was built without their features.

use rclink::proto::Operation;
use rclink::{Access, Atomic, AtomicMode, CargoFeature, Protocols};

use crate::prelude::*;
use crate::remote::{round_trip, target};

on_every_backend!(
    every_message_that_fits_is_eager_whatever_the_settings,
    a_message_that_needs_a_rendezvous_fails_alone_and_names_the_feature,
    a_sender_waits_for_room_and_a_timeout_names_the_limit,
    #[not_on_tcp = "the peer's CPU serves all remote memory"] {
        the_device_serves_what_the_peers_cpu_cannot,
    }
);

without_rma!(what_only_the_peers_cpu_could_serve_names_the_feature);

/// Half of the `unexpected_bytes` of these tests.
const EAGER_LIMIT: usize = 8 * 1024;

/// `b` speaks only eager messages.
fn with_board(rig: &Rig, config: &Config) -> Duo {
    rig.restart();
    let (a, mut b) = (rig.station(config), rig.station(config));
    b.offer_only(Protocols::empty());
    Duo::new(a, b)
}

fn every_message_that_fits_is_eager_whatever_the_settings(rig: &Rig) {
    for config in [defaults(), Protocol::Messages.config(), Protocol::Get.config()] {
        let mut p = with_board(rig, &config);
        for len in [0, 8, SEVERAL, EAGER_LIMIT] {
            assert!(protocol_for(&p, Operation::Send, len).starts_with("eager"));
            let send = p.a.offer(p.ab, TAG, &pattern(1, len));
            assert_eq!(p.on_a(send).status, Ok(()), "it ends before its receive starts");
            let receive = p.b.ask(TAG, len);
            assert_received(p.on_b(receive), &pattern(1, len));
        }
        p.until_idle();
    }
}

fn a_message_that_needs_a_rendezvous_fails_alone_and_names_the_feature(rig: &Rig) {
    let mut p = with_board(rig, &defaults());
    for (label, len) in [(Label::synchronous(TAG), 8), (TAG.into(), EAGER_LIMIT + 1)] {
        let send = p.a.offer(p.ab, label, &pattern(1, len));
        let error = p.on_a(send).status.unwrap_err();
        assert_eq!(error, Error::PeerLacks(CargoFeature::Rndv));
        assert!(error.to_string().starts_with("the peer lacks the feature rndv"));
        transfer(&mut p, TAG, SEVERAL, true);
    }
    p.until_idle();
}

fn a_sender_waits_for_room_and_a_timeout_names_the_limit(rig: &Rig) {
    let mut p = with_board(rig, &defaults());
    let sends = [1, 2, 3, 4].map(|seed| p.a.offer(p.ab, Tag(seed), &pattern(seed, EAGER_LIMIT)));
    p.until_stored(2);
    let early = p.b.ask(Filter::from_peer(p.ba, Tag(4)), EAGER_LIMIT);
    p.settle();
    let now = p.a.now();
    p.a.set_deadline(sends[2], now).unwrap();
    assert_eq!(p.on_a(sends[2]).status, Err(Error::LimitReached(Resource::PeerCredits)));
    p.b.set_deadline(early, now).unwrap();
    assert_eq!(p.on_b(early).status, Err(Error::LimitReached(Resource::UnexpectedMessages)));
    for (seed, send) in [(1, sends[0]), (2, sends[1]), (4, sends[3])] {
        let receive = p.b.ask(Tag(seed), EAGER_LIMIT);
        assert_received(p.on_b(receive), &pattern(seed, EAGER_LIMIT));
        assert_eq!(p.on_a(send).status, Ok(()));
    }
    p.until_idle();
}

fn the_device_serves_what_the_peers_cpu_cannot(rig: &Rig) {
    let mut p = with_board(rig, &defaults());
    let (mut region, key) = target(&mut p.b, LARGE + 4);
    round_trip(&mut p, &mut region, &key, LARGE);
    let (_word, key) = p.b.region(&[0; 8], AtomicMode::Device, Access::all());
    let add = p.a.start_atomic(p.ab, &key, 0, Atomic::Add(1_u64)).unwrap();
    assert_eq!(p.on_a(add).into_result(), Ok(0));
}

fn what_only_the_peers_cpu_could_serve_names_the_feature(rig: &Rig) {
    let mut p = with_board(rig, &defaults());
    let (_region, key) = p.b.region(&[0; 8], AtomicMode::Cpu, Access::all());
    let lacks_atomics = Err(Error::PeerLacks(CargoFeature::Atomics));
    assert_eq!(p.a.start_atomic(p.ab, &key, 0, Atomic::Add(1_u64)).map(drop), lacks_atomics);
    assert_eq!(p.a.post_atomic(p.ab, &key, 0, Atomic::Add(1_u64)), lacks_atomics);
    let put = p.a.start_put(p.ab, &key, 0, plain(&[1; 8])).unwrap();
    let get = p.a.start_get(p.ab, &key, 0, plain(&[1; 8])).unwrap();
    for request in [put, get] {
        assert_eq!(p.on_a(request).status, Err(Error::PeerLacks(CargoFeature::Rma)));
    }
    transfer(&mut p, TAG, 8, true);
}
