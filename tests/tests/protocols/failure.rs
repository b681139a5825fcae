//! A peer that dies, or breaks the protocol, ends its own requests and no others.

use rclink::{Access, Atomic, AtomicMode};

use crate::prelude::*;
use crate::stranger::{self as wire, Stranger};

on_every_backend!(
    a_peer_that_dies_after_its_first_fragment_fails_the_receive,
    either_side_may_die_at_any_moment_of_any_protocol,
    whole_messages_outlive_their_sender,
    a_close_just_after_a_failure_leaves_its_error_to_the_requests,
    a_malformed_message_fails_only_its_peer,
    a_peer_that_overdraws_its_share_is_failed,
    data_cannot_go_past_the_receive,
    random_messages_cause_no_panic_and_no_leak,
    a_peer_may_die_at_any_moment_of_a_close_behind_a_full_window,
    #[not_on_tcp = "the device has no puts or gets for a rendezvous"]
    {
        a_buffer_comes_back_only_once_the_device_has_let_go_of_it,
        a_split_send_waits_for_its_ats_and_refuses_a_second_rtr,
        a_split_receive_waits_for_the_senders_half_and_refuses_it_as_messages,
    }
);

const VIOLATION: Error = Error::ConnectionLost(Fault::Protocol);

/// Settings under which a dead peer is found out soon, and a message takes several rounds.
fn watchful(adjust: impl FnOnce(&mut Config)) -> Config {
    worker_config(|config| {
        (config.timeout, config.retry_count) = (Some(Duration::from_millis(65)), 3);
        (config.keepalive, config.fc_window) = (Some(Duration::from_millis(20)), 2);
        adjust(config);
    })
}

fn a_peer_that_dies_after_its_first_fragment_fails_the_receive(rig: &Rig) {
    for is_expected in [true, false] {
        let mut s = Stranger::new(rig, &watchful(|_| {}));
        let early = is_expected.then(|| s.worker.ask(TAG, SEVERAL));
        s.say(wire::EAGER_FIRST, &[&wire::first(SEVERAL as u64), &[1; 900]]);
        s.until("the fragment", |s| s.worker.stored() == 1);
        s.node.destroy_endpoint(s.endpoint).unwrap();
        let error = s.failure();
        assert!(matches!(error, Error::ConnectionLost(_)), "{error}");
        assert_eq!(s.worker.snapshot().stored_bytes, 0);

        let receive = early.unwrap_or_else(|| s.worker.ask(TAG, SEVERAL));
        let received = s.until_some("the receive", |s| s.worker.take(receive).unwrap());
        assert_eq!((received.status, received.envelope.unwrap().len), (Err(error), SEVERAL));
        assert!(s.worker.is_idle());
    }
}

fn either_side_may_die_at_any_moment_of_any_protocol(rig: &Rig) {
    rig.account_for_messages();
    let moments = if rig.clock.devices_run_alone() { 1..2 } else { 0..6 };
    let bytes = pattern(0, 7000);
    for protocol in &Protocol::ALL[1..] {
        let mut p = rig.duo(&watchful(|config| protocol.force(&mut config.worker)));
        for (rounds, sender_dies) in moments.clone().flat_map(|at| [(at, true), (at, false)]) {
            println!("{protocol:?} after {rounds} rounds, sender_dies={sender_dies}");
            let receive = p.b.ask(Filter::from_peer(p.ba, TAG), bytes.len());
            let send = p.a.offer(p.ab, Label::synchronous(TAG), &bytes);
            (0..rounds).for_each(|_| _ = p.poll());
            if sender_dies { p.a.abort(p.ab) } else { p.b.abort(p.ba) }.unwrap();

            let (sent, received) = (p.on_a(send), p.on_b(receive));
            assert!(sent.data[..] == bytes && received.data.len() == bytes.len());
            let (dead, alive) = match sender_dies {
                true => (sent.status, received.status),
                false => (received.status, sent.status),
            };
            assert!(matches!(dead, Ok(()) | Err(Error::Canceled)), "{dead:?}");
            assert!(matches!(alive, Ok(()) | Err(Error::ConnectionLost(_))), "{alive:?}");
            // These can end a send before the receiving worker has had its last message. Software
            // RoCE takes rounds to deliver that, so an abort can come first.
            let may_be_under_way = p.a.ifaces()[0].capabilities().backend == "roce"
                && matches!(protocol, Protocol::Split | Protocol::Put | Protocol::Messages);
            if received.status.is_ok() || (sent.status.is_ok() && !may_be_under_way) {
                assert_received(received, &bytes);
            }

            if sender_dies { p.b.abort(p.ba) } else { p.a.abort(p.ab) }.unwrap();
            p.until_disconnected();
            (p.ab, p.ba) = introduce(&mut p.a, &mut p.b);
        }
        assert_works(&mut p);
    }
}

fn a_close_just_after_a_failure_leaves_its_error_to_the_requests(rig: &Rig) {
    let (mut p, lost) = (rig.duo(&defaults()), Err(Error::ConnectionLost(Fault::Device)));
    let receive = p.a.ask(Filter::from_peer(p.ab, TAG), 8);
    p.a.device().fail_post(0, Fault::Device);
    let send = p.a.offer(p.ab, Label::synchronous(TAG), &[1]);
    assert_eq!(p.a.status(p.ab), lost);
    let close = p.a.start_close(p.ab).unwrap();
    assert_eq!([p.on_a(receive).status, p.on_a(send).status, p.on_a(close).status], [lost; 3]);
    assert_eq!(p.a.status(p.ab), Err(STALE));
}

#[test]
fn a_disconnect_is_heard_however_slowly_the_device_reports_it() {
    let rig = loopback_rig();
    let mut p = rig.duo(&watchful(|config| (config.fc_window, config.rx_max_poll) = (64, 1)));
    let mut odds = Odds::NEVER;
    odds.delay = 2;
    p.b.device().set_odds(0, odds);
    (0..20).for_each(|_| p.a.try_send(p.ab, TAG, &[1]).unwrap());
    let close = p.a.start_close(p.ab).unwrap();
    assert_eq!(p.a.until_some("the close", |a| a.take(close).unwrap()).status, Ok(()));
    p.a.settle();

    // Keepalive finds the endpoint gone before the messages have been read.
    rig.clock.advance(SECOND);
    let event = p.until_some("the peer to end", |p| p.b.next_event());
    assert_eq!((event, p.b.stored()), (Event::PeerEnded(p.ba, Error::Closed), 20));
}

#[test]
fn a_big_endian_reply_that_is_reported_after_its_qp_is_destroyed_is_not_misread() {
    let mut p = loopback_rig().duo_on(&defaults(), Wrapper::with_big_endian_replies);
    let (_region, key) = p.b.region(&1_u64.to_ne_bytes(), AtomicMode::Device, Access::all());
    p.a.device().hold_completions(true);
    let atomic = p.a.start_atomic(p.ab, &key, 0, Atomic::Add(1_u64)).unwrap();
    p.settle();
    p.a.abort(p.ab).unwrap();
    p.until("the QP to be destroyed", |p| p.a.device().tally().qps == 0);
    p.a.device().hold_completions(false);
    let ended = p.on_a(atomic);
    assert!(ended.status.is_err() || ended.data == 1, "{ended:?}");
}

fn whole_messages_outlive_their_sender(rig: &Rig) {
    let mut p = rig.duo(&watchful(|config| Protocol::Copy.force(&mut config.worker)));
    let named = |tag| Filter::from_peer(p.ba, Tag(tag));
    let filters = [named(1), named(2), named(3)];
    let (hopeless, wildcard) = (p.b.ask(filters[2], 1), p.b.ask(Tag(3), 1));
    let _whole = p.a.offer(p.ab, Tag(1), &pattern(0, SEVERAL));
    let _rendezvous = p.a.offer(p.ab, Tag(2), &[0; LARGE]);
    p.until_stored(2);
    p.a.abort(p.ab).unwrap();

    let error = p.on_b(hopeless).status.unwrap_err();
    assert!(matches!(error, Error::ConnectionLost(_)), "{error}");
    assert_eq!([p.b.next_event(), p.b.next_event()], [Some(Event::PeerEnded(p.ba, error)), None]);
    assert_eq!((p.b.try_send(p.ba, TAG, &[]), p.b.is_finished(wildcard)), (Err(error), Ok(false)));
    let (whole, rendezvous) = (p.b.ask(filters[0], SEVERAL), p.b.ask(filters[1], LARGE));
    assert_received(p.on_b(whole), &pattern(0, SEVERAL));
    assert_eq!(p.on_b(rendezvous).status, Err(error));
    assert_eq!(p.b.start_receive(filters[0], plain(&[])).unwrap_err().error, error);
    assert_eq!(p.b.close(p.ba, Duration::ZERO), Err(error));
    assert_eq!(p.b.status(p.ba), Err(STALE));
}

fn a_buffer_comes_back_only_once_the_device_has_let_go_of_it(rig: &Rig) {
    let mut p = Protocol::Get.duo(rig);
    let send = p.a.offer(p.ab, TAG, &[1; LARGE]);
    p.until_stored(1);
    p.a.device().refuse_teardown(true);
    p.a.cancel(send).unwrap();
    p.until_stored(0);
    p.pass(10 * SECOND);
    assert_eq!(p.a.is_finished(send), Ok(false));

    p.a.device().refuse_teardown(false);
    p.pass(SECOND);
    let sent = p.on_a(send);
    assert_eq!((sent.status, sent.data.len()), (Err(Error::Canceled), LARGE));
    assert_works(&mut p);
}

/// Messages that no worker sends, each after any that are needed to lead up to it.
fn malformed() -> Vec<Vec<(u8, Vec<u8>)>> {
    let begin = || (wire::EAGER_FIRST, [wire::first(100), vec![0; 50]].concat());
    let piece = |offset, len| (wire::EAGER_MIDDLE, [wire::words(&[offset]), vec![0; len]].concat());
    let cut_short = wire::HEADERS.iter().map(|&(id, len)| (id, vec![0; len - 1]));
    let alone = [
        (31, vec![0; 8]),
        (wire::EAGER_FIRST, wire::first(u64::MAX)),
        (wire::EAGER_FIRST, [wire::first(4), vec![0; 5]].concat()),
        (wire::EAGER_FIRST, [wire::first(4), vec![0; 3]].concat()),
        (wire::RTS, vec![0; 44]),
        piece(0, 1),
        (wire::ATP, vec![0xff; 8]),
        (wire::CANCEL, vec![3; 9]),
        (wire::GET, vec![0; 38]),
        (wire::GET_REPLY, [wire::words(&[0, 0, 8]), vec![0; 2]].concat()),
        (wire::FLUSH, vec![0]),
        (wire::FLUSH_REPLY, vec![0]),
        (wire::ATOMIC, vec![0xff; 40]),
        (wire::ATOMIC_REPLY, vec![0; 17]),
        (wire::CREDIT, vec![1, 0, 0, 0, 0, 0, 0, 0, 0]),
        (wire::CREDIT, vec![0, 0, 0, 0, 1, 0, 0, 0, 0]),
    ];
    let in_a_message = [piece(49, 50), piece(51, 49), piece(50, 51), piece(u64::MAX, 1)];
    let single = cut_short.chain(alone).map(|message| vec![message]);
    single.chain(in_a_message.map(|message| vec![begin(), message])).collect()
}

fn a_malformed_message_fails_only_its_peer(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    let mut friend = rig.station(&defaults());
    let (_, to_worker) = introduce(&mut s.worker, &mut friend);
    for messages in malformed() {
        println!("{messages:?}");
        // The second never matches, so it can end only with the peer.
        let receives = [(); 2].map(|()| s.worker.ask(Filter::from_peer(s.peer, TAG), 100));
        let bystander = s.worker.ask(Tag(1), 2);
        messages.iter().for_each(|(id, bytes)| s.say(*id, &[bytes]));
        assert_eq!(s.failure(), VIOLATION);
        assert_eq!(
            receives.map(|receive| s.worker.take(receive).unwrap().unwrap().status)[1],
            Err(VIOLATION)
        );

        friend.send(to_worker, Tag(1), b"ok", driving(&mut s)).unwrap();
        assert_received(s.worker.wait(bystander, driving(&mut friend)).unwrap(), b"ok");
        s.reconnect();
    }
}

fn a_peer_that_overdraws_its_share_is_failed(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    // The share is 32 messages and 128 cells, of which a payload of 992 bytes takes 8.
    for (len, share) in [(0, 32), (992, 16)] {
        (0..=share).for_each(|_| s.say(wire::EAGER_ONLY, &[&wire::tag(), &vec![0; len]]));
        assert_eq!((s.failure(), s.worker.stored()), (VIOLATION, share));
        s.reconnect();
    }
}

fn data_cannot_go_past_the_receive(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    for (offset, len) in [(0, 101), (1, 99), (u64::MAX, 1)] {
        let mut memory = plain(&[0; 200]);
        memory.set_len(100).unwrap();
        let receive = s.worker.start_receive(TAG, memory).unwrap();
        s.say(wire::RTS, &[&wire::first(200), &[0; 14]]);
        let receiver = wire::receiver_of(&s.hear(wire::RTR));
        s.say(wire::DATA, &[&receiver, &wire::words(&[offset]), &vec![1; len]]);
        assert_eq!(s.failure(), VIOLATION);
        let mut received = s.worker.take(receive).unwrap().unwrap();
        received.data.set_len(200).unwrap();
        assert_eq!((received.status, &received.data[..]), (Err(VIOLATION), &[0; 200][..]));
        s.reconnect();
    }
}

fn a_split_send_waits_for_its_ats_and_refuses_a_second_rtr(rig: &Rig) {
    let mut s = Stranger::new(rig, &Protocol::Split.config());
    let (_region, key) = s.node.region(&[0; 128], Access::WRITE);
    let send = s.worker.offer(s.peer, TAG, &[1; 256]);
    let sender = wire::sender_of(&s.hear(wire::RTS));
    let rtr = [
        sender,
        wire::words(&[wire::SENDER]),
        vec![0; 2],
        wire::words(&[128]),
        vec![1],
        wire::remote_buffer(key),
    ]
    .concat();
    s.say(wire::RTR, &[&rtr]);
    s.hear(wire::ATP);
    assert_eq!(s.worker.is_finished(send), Ok(false));

    s.say(wire::RTR, &[&rtr]);
    assert_eq!(s.failure(), VIOLATION);
    assert_eq!(s.until_some("the send", |s| s.worker.take(send).unwrap()).status, Err(VIOLATION));
}

fn a_split_receive_waits_for_the_senders_half_and_refuses_it_as_messages(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    let (_region, key) = s.node.region(&[1; 256], Access::READ);
    let receive = s.worker.ask(Filter::from_peer(s.peer, TAG), 256);
    s.say(wire::RTS, &[&wire::first(256), &[1], &wire::remote_buffer(key)]);
    let rtr = s.hear(wire::RTR);
    assert_eq!(rtr[18..26], wire::words(&[128]));
    s.settle();
    assert_eq!(s.worker.is_finished(receive), Ok(false));

    s.say(wire::DATA, &[&wire::receiver_of(&rtr), &wire::words(&[0]), &[2; 128]]);
    assert_eq!(s.failure(), VIOLATION);
    let received = s.until_some("the receive", |s| s.worker.take(receive).unwrap());
    assert_eq!(received.status, Err(VIOLATION));
    assert_eq!(received.data[..], [[0; 128], [1; 128]].concat());
}

fn random_messages_cause_no_panic_and_no_leak(rig: &Rig) {
    let protocol = if rig.has_rma() { Protocol::Put } else { Protocol::Messages };
    let mut s = Stranger::new(rig, &protocol.config());
    for seed in 0..if rig.clock.devices_run_alone() { 12 } else { 400 } {
        println!("seed {seed}");
        let mut dice = Dice::new(seed);
        let requests = [
            s.worker.offer(s.peer, TAG, &[1; 64]),
            s.worker.ask(Filter::ANY.only_from(s.peer), 64),
        ];
        let sender = wire::sender_of(&s.hear(wire::RTS));
        s.say(wire::RTS, &[&wire::first(64), &[1], &[0; 13]]);
        let receiver = s.hear(wire::RTR)[8..16].to_vec();

        // Fields that name the live requests, or are small, get past the first checks.
        let numbers = [0, 0, 1, 64, TAG.0, u64::MAX].map(|number| wire::words(&[number]));
        let ids = [sender.clone(), sender, receiver.clone(), [receiver, vec![0; 2]].concat()];
        let fields = [&ids[..], &numbers].concat();
        for _ in 0..4 {
            let (id, header) = dice.pick(&wire::HEADERS);
            let len = header + dice.pick(&[0, 0, 0, 1, 64]);
            let message = Vec::from_iter((0..len).flat_map(|_| dice.pick(&fields)).take(len));
            s.say(id, &[&message]);
            s.poll();
        }
        s.worker.abort(s.peer).unwrap();
        for request in requests {
            let ended = s.until_some("a request", |s| s.worker.take(request).unwrap());
            assert_eq!(ended.data.len(), 64);
        }
        s.reconnect();
    }
}

fn a_peer_may_die_at_any_moment_of_a_close_behind_a_full_window(rig: &Rig) {
    rig.account_for_messages();
    let mut outcomes = Vec::new();
    for rounds in (0..if rig.clock.devices_run_alone() { 2 } else { 12 }).map(Some).chain([None]) {
        println!("after {rounds:?} rounds");
        let mut p = rig.duo(&watchful(|config| Protocol::Copy.force(&mut config.worker)));
        let free = |a: &Station| {
            let iface = a.ifaces()[0].snapshot();
            (iface.cq_credits, iface.free_send_buffers, iface.free_endpoints)
        };
        let (cq_credits, send_buffers, endpoints) = free(&p.a);
        // The first two fill the window.
        let sends = [(); 4].map(|()| p.a.offer(p.ab, TAG, &[1; 500]));
        assert_eq!(sends.map(|send| p.a.is_finished(send).unwrap()), [true, true, false, false]);
        let close = p.a.start_close(p.ab).unwrap();
        match rounds {
            Some(rounds) => (0..rounds).for_each(|_| _ = p.poll()),
            None => p.until("the close", |p| p.a.is_finished(close).unwrap()),
        }
        let Duo { mut a, b, ab, .. } = p;
        drop(b);

        let closed = a.until_some("the close", |a| a.take(close).unwrap()).status;
        let sent = sends.map(|send| a.take(send).unwrap().unwrap().status);
        for status in sent.into_iter().chain([closed]) {
            assert!(matches!(status, Ok(()) | Err(Error::ConnectionLost(_))), "{status:?}");
            assert!(status.is_ok() || closed.is_err(), "the close hid a failed send");
        }
        assert_eq!((a.take(close).err(), a.status(ab)), (Some(STALE), Err(STALE)));
        a.until("every pool", |a| {
            a.is_idle() && free(a) == (cq_credits, send_buffers, endpoints + 1)
        });
        outcomes.push(closed.is_ok());
    }
    assert_eq!((outcomes.first(), outcomes.last()), (Some(&false), Some(&true)));
}
