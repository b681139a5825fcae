//! Messages that nobody has asked for take a fixed share of memory, and hold up only their sender.

use log::Level;

use crate::prelude::*;

on_every_backend!(
    a_flood_holds_up_only_its_sender_and_arrives_in_order_later,
    payloads_beyond_the_share_wait_with_their_sender,
    control_traffic_passes_a_sender_that_is_held_up,
    a_tag_behind_a_full_queue_is_a_state_that_shows,
    a_small_message_takes_less_than_two_cache_lines,
    two_workers_that_flood_each_other_both_finish,
    one_peer_cannot_take_every_request,
    sends_that_are_never_matched_leave_registrations_for_the_program,
    a_timeout_for_want_of_cells_or_behind_a_held_send_names_the_limit,
);

/// Sends empty messages until `b` can store no more, and returns how many.
fn fill_queue(p: &mut Duo) -> usize {
    let share = p.a.state(p.ab).message_credits;
    (0..share).for_each(|_| p.retry(|p| p.a.try_send(p.ab, Tag(1), &[])));
    p.until_stored(share);
    share
}

fn a_flood_holds_up_only_its_sender_and_arrives_in_order_later(rig: &Rig) {
    const FLOOD: u32 = 10_000;
    let mut c = rig.crowd(&worker_config(|config| config.worker.unexpected_messages = 200), 2);
    let (mut sent, to_hub) = (0_u32, c.to_hub[0]);
    let mut flood = |flooder: &mut Station| loop {
        match (sent < FLOOD).then(|| flooder.try_send(to_hub, TAG, &sent.to_le_bytes())) {
            Some(Ok(())) => sent += 1,
            refusal => return refusal.map(Result::unwrap_err),
        }
    };
    let back_pressure = Some(Error::TryAgain(Resource::PeerCredits));
    c.until("back-pressure", |c| flood(&mut c.spokes[0]) == back_pressure);
    c.until("a full queue", |c| c.hub.state(c.to_spoke[0]).is_held_up);

    for len in [8, SEVERAL, LARGE] {
        c.tell_hub(1, Tag(1), &pattern(0, len));
        let receive = c.hub.ask(Tag(1), len);
        assert_received(c.on_hub(receive), &pattern(0, len));
    }
    assert_eq!((flood(&mut c.spokes[0]), c.hub.stored()), (back_pressure, 200));
    assert!(!c.hub.state(c.to_spoke[1]).is_held_up);

    for number in 0..FLOOD {
        if c.hub.probe(TAG).is_none() {
            c.until("more of the flood", |c| {
                flood(&mut c.spokes[0]);
                c.hub.probe(TAG).is_some()
            });
        }
        let mut room = [0; 4];
        c.hub.receive(TAG, &mut room, Duration::ZERO).unwrap();
        assert!(room == number.to_le_bytes() && c.hub.stored() < 200);
    }
}

fn payloads_beyond_the_share_wait_with_their_sender(rig: &Rig) {
    let mut p = Protocol::Copy.duo(rig);
    let sends = Vec::from_iter((0..20).map(|seed| p.a.offer(p.ab, TAG, &pattern(seed, SEVERAL))));
    p.until_stored(20);
    p.drain();
    // Each is charged 20 of the 128 cells, and fills 18.
    let ended = sends.iter().map(|&send| p.a.is_finished(send).unwrap());
    assert!(ended.eq((0..20).map(|index| index < 6)));
    assert_eq!(p.b.snapshot().stored_bytes, 6 * 18 * 144);

    for (seed, send) in (0..).zip(sends) {
        let receive = p.b.ask(TAG, SEVERAL);
        assert_received(p.on_b(receive), &pattern(seed, SEVERAL));
        assert_eq!(p.on_a(send).status, Ok(()));
    }
    p.until_idle();
}

fn control_traffic_passes_a_sender_that_is_held_up(rig: &Rig) {
    for protocol in rig.protocols(Protocol::RENDEZVOUS) {
        let mut p = protocol.duo(rig);
        let rendezvous = p.a.offer(p.ab, TAG, &pattern(0, LARGE));
        let share = p.a.state(p.ab).message_credits;
        let waiting = Vec::from_iter((0..share + 2).map(|_| p.a.offer(p.ab, Tag(1), &[1])));
        p.until("a full queue", |p| p.b.state(p.ba).is_held_up);

        // `a` must send RTR, ATS and CREDIT.
        for len in [0, LARGE].repeat(20) {
            let receive = p.a.ask(TAG, len);
            p.b.send(p.ba, Label::synchronous(TAG), &pattern(1, len), driving(&mut p.a)).unwrap();
            assert_received(p.on_a(receive), &pattern(1, len));
        }
        assert!(p.b.state(p.ba).is_held_up);

        // Its own earlier message moves too, though later ones are queued.
        let receive = p.b.ask(TAG, LARGE);
        assert_received(p.on_b(receive), &pattern(0, LARGE));
        assert_eq!(p.on_a(rendezvous).status, Ok(()));
        assert_eq!(p.a.is_finished(waiting[share + 1]), Ok(false));
    }
}

fn a_tag_behind_a_full_queue_is_a_state_that_shows(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    assert!(!p.b.state(p.ba).is_held_up);
    let share = fill_queue(&mut p);
    let (send, receive) = (p.a.offer(p.ab, TAG, b"behind"), p.b.ask(TAG, 6));
    p.settle();
    assert_eq!((p.a.is_finished(send), p.b.is_finished(receive)), (Ok(false), Ok(false)));
    let state = p.b.state(p.ba);
    assert_eq!((state.is_held_up, state.stored_messages), (true, share));
    assert!(p.b.snapshot().to_string().contains("is_held_up=true"));
    assert_eq!(p.a.state(p.ab).message_credits, 0);

    p.b.receive(Tag(1), &mut [], Duration::ZERO).unwrap();
    assert_received(p.on_b(receive), b"behind");
    assert!(!p.b.state(p.ba).is_held_up);
}

#[test]
#[cfg_attr(not(feature = "log"), ignore = "needs --features log")]
fn a_full_queue_is_warned_of_with_the_setting_to_raise() {
    let mut p = loopback_rig().duo(&defaults());
    let mut lines = logs::capture(|| _ = fill_queue(&mut p));
    lines.retain(|(level, _)| *level <= Level::Warn);
    assert!(matches!(&lines[..], [(_, line)] if line.contains("unexpected_messages")), "{lines:?}");
}

fn a_small_message_takes_less_than_two_cache_lines(rig: &Rig) {
    let holding =
        |count| worker_config(|c| (c.max_endpoints, c.worker.unexpected_messages) = (1, count));
    let storage = |count| holding(count).worker_storage_bytes::<Iface>(1);
    let each = (storage(4096) - storage(2048)) / 2048;
    assert!(each < 128, "{each} bytes");

    let mut p = rig.duo(&holding(2048));
    (0..2048).for_each(|_| p.retry(|p| p.a.try_send(p.ab, TAG, &[7; 8])));
    p.until_stored(2048);
    assert_eq!(p.b.snapshot().stored_bytes, 0);
}

fn two_workers_that_flood_each_other_both_finish(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|c| {
        (c.fc_window, c.tx_queue_len, c.worker.unexpected_messages) = (2, 2, 2);
    }));
    let message = |number: usize| pattern(number as u64, [0, 100, SEVERAL, 9000][number % 4]);
    for number in 0..24 {
        for (w, to) in [(&mut p.a, p.ab), (&mut p.b, p.ba)] {
            let send = w.offer(to, TAG, &message(number));
            w.abandon(send).unwrap();
        }
    }
    for number in 0..24 {
        let (on_a, on_b) = (p.a.ask(TAG, 9000), p.b.ask(TAG, 9000));
        assert_received(p.on_a(on_a), &message(number));
        assert_received(p.on_b(on_b), &message(number));
    }
    p.until_idle();
}

fn one_peer_cannot_take_every_request(rig: &Rig) {
    let mut c = rig.crowd(&worker_config(|config| config.worker.max_requests = 16), 2);
    let send = |_| c.hub.start_send(c.to_spoke[0], Label::synchronous(TAG), plain(b"kept")).err();
    let refused = (0..16).find_map(send).unwrap();
    assert_eq!(refused.error, Error::TryAgain(Resource::Requests));
    assert_eq!(refused.returned[..], *b"kept");

    let receive = c.spokes[1].ask(TAG, LARGE);
    c.hub.send(c.to_spoke[1], TAG, &pattern(0, LARGE), driving(&mut c.spokes[1])).unwrap();
    let received = c.until_some("the receive", |c| c.spokes[1].take(receive).unwrap());
    assert_received(received, &pattern(0, LARGE));
}

fn sends_that_are_never_matched_leave_registrations_for_the_program(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|config| {
        config.max_registrations = 8;
        Protocol::Get.force(&mut config.worker);
    }));
    let sends = [(); 20].map(|()| p.a.offer(p.ab, TAG, &pattern(0, LARGE)));
    p.until_stored(20);
    let _buffers = [(); 4].map(|()| p.a.registered(&[0; 8]));
    for send in sends {
        let receive = p.b.ask(TAG, LARGE);
        assert_received(p.on_b(receive), &pattern(0, LARGE));
        assert_eq!(p.on_a(send).status, Ok(()));
    }
}

fn a_timeout_for_want_of_cells_or_behind_a_held_send_names_the_limit(rig: &Rig) {
    let (mut p, limit) = (Protocol::Copy.duo(rig), Error::LimitReached(Resource::PeerCredits));
    let stop_at_deadline = |p: &mut Duo, len| {
        let send = p.a.offer(p.ab, TAG, &pattern(0, len));
        p.settle();
        let now = p.a.now();
        p.a.set_deadline(send, now).unwrap();
        p.on_a(send).status.err()
    };
    assert_eq!((0..10).find_map(|_| stop_at_deadline(&mut p, SEVERAL)), Some(limit));
    assert_eq!(stop_at_deadline(&mut p, LARGE), Some(Error::TimedOut));

    let _held = [(); 40].map(|()| p.a.offer(p.ab, TAG, &[]));
    p.settle();
    assert_eq!(p.a.flush(p.ab, Duration::ZERO), Err(limit));
}
