//! What was accepted arrives, however the connection or the worker comes to its end.

use std::thread;

use rclink::{Clock, SetupError, SetupErrorKind};
use rclink_host::{Backend, Sleeping, connect_workers, open_worker};
use rclink_tests::connect_peers;

use crate::prelude::*;

on_every_backend!(
    messages_outlast_the_close_of_their_peer_but_not_its_abort,
    two_sides_that_close_refuse_what_they_have_not_matched,
    an_ended_peer_gives_its_place_to_a_newcomer_and_keeps_its_messages,
    blocking_calls_that_need_not_wait_still_make_progress,
);

fn messages_outlast_the_close_of_their_peer_but_not_its_abort(rig: &Rig) {
    for is_aborted in [false, true] {
        let mut p = rig.duo(&defaults());
        let messages = [8, SEVERAL, 0, 100].map(|len| pattern(1, len));
        for bytes in &messages {
            p.a.send(p.ab, TAG, bytes, driving(&mut p.b)).unwrap();
        }
        p.a.close(p.ab, driving(&mut p.b)).unwrap();
        assert_eq!(
            p.until_some("the end", |p| p.b.next_event()),
            Event::PeerEnded(p.ba, Error::Closed)
        );
        if is_aborted { p.b.abort(p.ba) } else { p.b.close(p.ba, SECOND) }.unwrap();
        for bytes in messages.iter().filter(|_| !is_aborted) {
            let receive = p.b.ask(Filter::ANY.only_from(p.ba), SEVERAL);
            assert_received(p.on_b(receive), bytes);
        }
        assert_eq!(
            p.b.receive(Filter::ANY.only_from(p.ba), &mut [], SECOND).unwrap_err().error,
            STALE
        );
        p.until_disconnected();
    }
}

fn two_sides_that_close_refuse_what_they_have_not_matched(rig: &Rig) {
    for protocol in rig.protocols(Protocol::RENDEZVOUS) {
        let have_arrived = matches!(protocol, Protocol::Get | Protocol::Messages);
        let mut p = protocol.duo(rig);
        let sends =
            [p.a.offer(p.ab, TAG, &[1; LARGE]), p.b.offer(p.ba, Label::active(TAG), &[2; LARGE])];
        if have_arrived {
            p.drain();
        }
        let closes = [p.a.start_close(p.ab).unwrap(), p.b.start_close(p.ba).unwrap()];
        assert_eq!([p.on_a(sends[0]).status, p.on_b(sends[1]).status], [Err(Error::Closed); 2]);
        assert_eq!([p.on_a(closes[0]).status, p.on_b(closes[1]).status], [Ok(()); 2]);
    }
}

/// Connects `a` to `b` anew, sends `count` messages that hold `number`, and closes only at `a`.
fn visit(p: &mut Duo, number: u8, count: usize) {
    // On verbs, the QP of the peer that gives up its place must drain first.
    let ba = p.until_some("a place", |p| {
        let is_draining = |error: &_| assert_eq!(SetupError::kind(error), SetupErrorKind::TryAgain);
        p.b.create_peer().inspect_err(is_draining).ok()
    });
    let peers = (p.a.create_peer().unwrap(), ba);
    (p.ab, p.ba) = connect_peers(&mut p.a, &mut p.b, peers);
    (0..count).for_each(|_| p.a.send(p.ab, TAG, &[number], driving(&mut p.b)).unwrap());
    p.a.close(p.ab, driving(&mut p.b)).unwrap();
    p.until("the end", |p| p.b.status(p.ba).is_err());
    p.settle();
}

fn small_server(rig: &Rig, budget: u64) -> Duo {
    let mut p =
        rig.duo(&worker_config(|c| (c.max_endpoints, c.worker.memory_budget) = (2, budget)));
    p.a.abort(p.ab).unwrap();
    p.b.abort(p.ba).unwrap();
    p.until_disconnected();
    p
}

fn an_ended_peer_gives_its_place_to_a_newcomer_and_keeps_its_messages(rig: &Rig) {
    let mut p = small_server(rig, 1 << 20);
    (0..8).for_each(|number| visit(&mut p, number, 3));
    for number in (0..8).flat_map(|number| [number; 3]) {
        let receive = p.b.ask(TAG, 1);
        assert_received(p.on_b(receive), &[number]);
    }
    assert_eq!(p.b.snapshot().dropped_messages, 0);
}

#[test]
fn with_no_budget_the_oldest_messages_of_closed_peers_make_room_for_a_newcomer() {
    let mut p = small_server(&loopback_rig(), 0);
    (0..3).for_each(|number| visit(&mut p, number, 3));
    assert_eq!((p.b.snapshot().dropped_messages, p.b.stored()), (3, 6));
    let receive = p.b.ask(TAG, 1);
    assert_received(p.on_b(receive), &[1]);
}

#[test]
fn messages_of_closed_peers_yield_to_a_live_one_only_when_nothing_is_being_received() {
    let mut p = small_server(&loopback_rig(), 100_000);
    (0..3).for_each(|number| visit(&mut p, number, 80));
    (p.ab, p.ba) = introduce(&mut p.a, &mut p.b);
    let sends = Vec::from_iter((0..200).map(|_| p.a.offer(p.ab, Tag(1), b"live")));
    for _ in 0..10 {
        p.pass(SECOND / 2);
        p.b.receive(Tag(1), &mut [0; 4], SECOND).unwrap();
    }
    assert_eq!(p.b.snapshot().dropped_messages, 0);
    assert_eq!(p.a.is_finished(sends[199]), Ok(false));
    (0..4).for_each(|_| p.pass(SECOND));
    assert_eq!(p.b.snapshot().dropped_messages, 160);
    assert_eq!(p.on_a(sends[199]).status, Ok(()));
}

fn blocking_calls_that_need_not_wait_still_make_progress(rig: &Rig) {
    type Call = fn(&mut Duo) -> Result<(), Error>;
    let calls: [Call; 4] = [
        |p| p.a.send(p.ab, TAG, b"reading", SECOND),
        |p| p.a.scope(SECOND, |scope| scope.start_send(p.ab, TAG, b"reading").map(drop)),
        |p| {
            let send = p.a.offer(p.ab, TAG, b"reading");
            p.a.wait(send, SECOND)?.status
        },
        |p| Ok(p.a.receive(Tag(1), &mut [], SECOND).map(drop)?),
    ];
    for call in calls {
        let mut p = rig.duo(&defaults());
        p.b.try_send(p.ba, Tag(1), b"").unwrap();
        p.drain();
        // Only progress can see that this is due.
        let timer = p.a.ask(Tag(2), 0);
        p.a.set_deadline(timer, rig.clock.now() + 60 * SECOND).unwrap();
        rig.clock.advance(60 * SECOND);
        call(&mut p).unwrap();
        assert_eq!(p.a.is_finished(timer), Ok(true));
    }
}

#[test]
fn dropping_a_worker_sends_what_it_has_accepted() {
    let patience = Sleeping(60 * SECOND);
    for backend in [Backend::Shm, "roce".parse().unwrap()] {
        let mut config = Config::new();
        config.worker.cancel_timeout = patience.0;
        let [mut a, mut b] = [(); 2].map(|()| open_worker([backend], &config).unwrap());
        let (ab, ba) = connect_workers(&mut a, &mut b).unwrap();
        let lens = || [8; 300].into_iter().chain([1 << 20, 8000]);
        let sender = thread::spawn(move || {
            for len in lens() {
                let send = a.start_send(ab, TAG, vec![7; len]).unwrap();
                a.abandon(send).unwrap();
            }
        });
        let mut room = vec![0; 1 << 20];
        for len in lens() {
            assert_eq!(
                b.receive(Filter::from_peer(ba, TAG), &mut room, patience).unwrap().len,
                len
            );
        }
        while !sender.is_finished() {
            b.progress();
        }
    }
}

#[test]
fn dropping_a_worker_does_not_wait_long_for_a_peer_that_takes_nothing() {
    let mut config = Config::new();
    config.worker.cancel_timeout = Duration::from_millis(10);
    let mut pair = rclink_host::loopback::worker_pair(&config).unwrap();
    let _unmatched = pair.a.start_send(pair.a_to_b, TAG, vec![0; 1 << 20]).unwrap();
    drop(pair.a);
    assert!(matches!(pair.b.wait_event(Sleeping(60 * SECOND)), Ok(Event::PeerEnded(..))));
}

#[test]
fn a_flood_of_active_messages_does_not_delay_the_news_of_an_end() {
    let mut crowd = loopback_rig().crowd(&defaults(), 2);
    crowd.tell_hub(0, Label::active(Tag(1)), b"");
    crowd.spokes[0].close(crowd.to_hub[0], driving(&mut crowd.hub)).unwrap();
    crowd.settle();
    crowd.tell_hub(1, Label::active(Tag(2)), b"");
    crowd.settle();
    let events = std::iter::from_fn(|| crowd.hub.next_event()).map(|event| match event {
        Event::ActiveMessage(message) => Some(message.envelope.tag),
        _ => None,
    });
    assert!(events.eq([Some(Tag(1)), None, Some(Tag(2))]));
}

#[test]
fn a_cancel_or_a_deadline_is_on_time_after_the_peer_has_closed() {
    let rig = loopback_rig();
    let mut p = Duo::new(rig.station(&defaults()), rig.station(&defaults()));
    let (_region, key) = p.b.region(&[7; 8], rclink::AtomicMode::Device, rclink::Access::READ);
    p.a.device().hold_completions(true);
    let gets = [(); 3].map(|()| p.a.start_get(p.ab, &key, 0, vec![0; 8]).unwrap());
    let soon = p.a.now() + Duration::from_millis(100);
    p.a.set_deadline(gets[0], soon).unwrap();
    let _close = p.b.start_close(p.ba).unwrap();
    while p.a.status(p.ab).is_ok() {
        p.b.progress();
        p.a.progress();
    }
    p.a.set_deadline(gets[1], soon).unwrap();
    p.a.cancel(gets[2]).unwrap();
    let finished = |a: &Station| gets.map(|get| a.is_finished(get).unwrap());
    assert_eq!(finished(&p.a), [false, false, true]);
    rig.clock.advance(Duration::from_millis(100));
    p.a.progress();
    assert_eq!(finished(&p.a), [true; 3]);
}
