//! Stopping a request, on demand or at a deadline, gives one result and leaves its memory alone.

use std::sync::Arc;
use std::task::Waker;

use rclink::Clock;

use crate::hosted;
use crate::prelude::*;

on_every_backend!(
    an_unmatched_receive_is_canceled_with_its_buffer_untouched,
    a_receive_canceled_at_any_moment_gets_its_message_or_puts_it_back,
    a_queued_send_is_canceled_and_never_arrives,
    an_unmatched_send_is_withdrawn_from_the_receiver,
    a_send_canceled_at_any_moment_delivers_its_own_bytes_or_nothing,
    both_sides_agree_on_a_claimed_message_whose_send_is_canceled,
    a_send_to_a_busy_receiver_is_canceled_and_the_connection_lives,
    deadlines_end_just_the_requests_that_are_overdue,
    a_deadline_on_a_receive_whose_sender_is_busy_loses_nothing,
    an_abandoned_request_frees_itself,
    a_waker_is_woken_once_when_its_request_ends,
);

without_rma!(
    an_unmatched_receive_is_canceled_with_its_buffer_untouched,
    a_receive_canceled_at_any_moment_gets_its_message_or_puts_it_back,
    a_queued_send_is_canceled_and_never_arrives,
    an_unmatched_send_is_withdrawn_from_the_receiver,
    a_send_canceled_at_any_moment_delivers_its_own_bytes_or_nothing,
    both_sides_agree_on_a_claimed_message_whose_send_is_canceled,
    a_send_to_a_busy_receiver_is_canceled_and_the_connection_lives,
    deadlines_end_just_the_requests_that_are_overdue,
    a_deadline_on_a_receive_whose_sender_is_busy_loses_nothing,
    an_abandoned_request_frees_itself,
    a_waker_is_woken_once_when_its_request_ends,
);

/// Each way of sending that waits for the receiver, with its label.
fn waiting_sends(rig: &Rig) -> impl Iterator<Item = (Protocol, Label)> {
    rig.protocols(Protocol::ALL)
        .map(|p| (p, if p.is_eager() { Label::synchronous(TAG) } else { TAG.into() }))
}

fn an_unmatched_receive_is_canceled_with_its_buffer_untouched(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for filter in [TAG.into(), Filter::ANY, Filter::from_peer(p.ba, TAG)] {
        let [first, canceled, last] = [(); 3].map(|()| p.b.ask(filter, 1));
        assert_eq!([p.b.cancel(canceled), p.b.cancel(canceled)], [Ok(()); 2]);
        (1..=2).for_each(|number| p.retry(|p| p.a.try_send(p.ab, TAG, &[number])));
        assert_received(p.on_b(first), &[1]);
        assert_received(p.on_b(last), &[2]);
        let ended = p.on_b(canceled);
        assert_eq!((ended.status, ended.envelope, ended.data[0]), (Err(Error::Canceled), None, 0));
        assert_eq!((p.b.cancel(canceled), p.b.take(canceled).err()), (Err(STALE), Some(STALE)));
    }
    p.until_idle();
}

fn a_receive_canceled_at_any_moment_gets_its_message_or_puts_it_back(rig: &Rig) {
    let mut outcomes = Vec::new();
    for (protocol, budget) in rig.protocols(Protocol::ALL).flat_map(|p| [(p, 0), (p, 1 << 20)]) {
        println!("{protocol:?}, with a budget of {budget}");
        let mut p = rig.duo(&worker_config(|c| {
            protocol.force(&mut c.worker);
            (c.worker.memory_budget, c.rx_max_poll) = (budget, 1);
        }));
        let bytes = pattern(0, protocol.typical_len());
        for rounds in 0..6 {
            let mut receive = p.b.ask(TAG, bytes.len());
            let sends = [&bytes[..], b"later"].map(|bytes| p.a.offer(p.ab, TAG, bytes));
            (0..rounds).for_each(|_| _ = p.poll());
            p.b.cancel(receive).unwrap();
            let mut received = p.on_b(receive);
            outcomes.push(received.status);
            if received.status == Err(Error::Canceled) {
                assert_eq!(received.envelope, None);
                receive = p.b.ask(TAG, bytes.len());
                received = p.on_b(receive);
            }
            assert_received(received, &bytes);
            receive = p.b.ask(TAG, 5);
            assert_received(p.on_b(receive), b"later");
            assert_eq!(sends.map(|send| p.on_a(send).status), [Ok(()); 2]);
        }
        p.until_idle();
    }
    assert!(outcomes.contains(&Ok(())) && outcomes.contains(&Err(Error::Canceled)));
}

fn a_queued_send_is_canceled_and_never_arrives(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, len) = (protocol.duo(rig), protocol.typical_len());
        p.a.device().block_posts(true);
        let sends = [0, 1, 2, 3, 4].map(|seed| p.a.offer(p.ab, TAG, &pattern(seed, len)));
        for send in [sends[0], sends[2], sends[4]] {
            assert_eq!([p.a.cancel(send), p.a.cancel(send)], [Ok(()); 2]);
            assert_eq!(p.a.take(send).unwrap().unwrap().status, Err(Error::Canceled));
        }
        p.a.device().block_posts(false);
        for seed in [1, 3] {
            let receive = p.b.ask(TAG, len);
            assert_received(p.on_b(receive), &pattern(seed, len));
            assert_eq!(p.on_a(sends[seed as usize]).status, Ok(()));
        }
        assert_works(&mut p);
    }
}

fn an_unmatched_send_is_withdrawn_from_the_receiver(rig: &Rig) {
    for (protocol, label) in waiting_sends(rig) {
        let mut p = protocol.duo(rig);
        for label in [label].into_iter().chain((!protocol.is_eager()).then_some(Label::active(TAG)))
        {
            let send = p.a.offer(p.ab, label, &pattern(0, protocol.typical_len()));
            p.until_stored(1);
            assert_eq!([p.a.cancel(send), p.a.cancel(send)], [Ok(()); 2]);
            assert_eq!(p.on_a(send).status, Err(Error::Canceled));
            p.drain();
            assert_eq!((p.b.probe(Filter::ANY), p.b.next_event()), (None, None));
        }
        // The time that it was given to stop has no more effect.
        p.pass(10 * SECOND);
        assert_works(&mut p);
    }
}

fn a_send_canceled_at_any_moment_delivers_its_own_bytes_or_nothing(rig: &Rig) {
    for (protocol, label) in waiting_sends(rig) {
        let (mut p, bytes) = (protocol.duo(rig), pattern(0, protocol.typical_len()));
        let mut outcomes = Vec::new();
        // `b` posts its receive in one round and `a` cancels in another.
        let moments = (0..5).flat_map(|a| (0..4).map(move |b| (a, b)));
        for (post_at, cancel_at) in moments.chain([(0, 4)]) {
            let (send, mut receive) = (p.a.offer(p.ab, label, &bytes), None);
            for round in 0..4 {
                if round == post_at {
                    receive = Some(p.b.ask(TAG, bytes.len()));
                }
                if round == cancel_at {
                    p.a.cancel(send).unwrap();
                }
                p.poll();
            }
            // A slow device may move nothing within those rounds, so one cancel comes after all that.
            if cancel_at == 4 {
                p.drain();
                p.a.cancel(send).unwrap();
            }
            let mut sent = p.on_a(send);
            sent.data.fill(0xee);
            let receive = receive.unwrap_or_else(|| p.b.ask(TAG, bytes.len()));
            if sent.status.is_ok() {
                assert_received(p.on_b(receive), &bytes);
            } else {
                p.drain();
                p.b.cancel(receive).unwrap();
                let unmatched = p.on_b(receive);
                assert_eq!([sent.status, unmatched.status], [Err(Error::Canceled); 2]);
                assert!(unmatched.data.iter().all(|&byte| byte == 0));
            }
            outcomes.push(sent.status);
        }
        assert!(outcomes.contains(&Ok(())) && outcomes.contains(&Err(Error::Canceled)));
        assert_works(&mut p);
    }
}

fn both_sides_agree_on_a_claimed_message_whose_send_is_canceled(rig: &Rig) {
    for (protocol, label) in waiting_sends(rig) {
        let (mut p, bytes) = (protocol.duo(rig), pattern(0, protocol.typical_len()));
        let send = p.a.offer(p.ab, label, &bytes);
        let message = p.until_some("the message", |p| p.b.claim(TAG));
        // The receiver can read exposed memory with no more help from the sender.
        let must_arrive = p.a.has_registered();
        p.a.cancel(send).unwrap();
        p.drain();
        let receive = p.b.ask(message, bytes.len());
        let (received, sent) = (p.on_b(receive), p.on_a(send).status);
        if must_arrive || sent.is_ok() {
            assert_received(received, &bytes);
            assert_eq!(sent, Ok(()));
        } else {
            assert_eq!([sent, received.status], [Err(Error::Canceled), Err(Error::Withdrawn)]);
        }
        assert_works(&mut p);
    }
}

fn a_send_to_a_busy_receiver_is_canceled_and_the_connection_lives(rig: &Rig) {
    for protocol in rig.protocols(Protocol::RENDEZVOUS) {
        let mut p = protocol.duo(rig);
        let send = p.a.offer(p.ab, TAG, &pattern(0, LARGE));
        p.until_stored(1);
        let must_wait = p.a.has_registered();
        p.a.cancel(send).unwrap();
        p.a.settle();
        p.a.pass(2 * defaults().worker.cancel_timeout);
        assert_eq!((p.a.is_finished(send), p.a.status(p.ab)), (Ok(!must_wait), Ok(())));

        assert_eq!(p.on_a(send).status, Err(Error::Canceled));
        p.until_stored(0);
        assert_works(&mut p);
    }
}

fn deadlines_end_just_the_requests_that_are_overdue(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let minutes = |count: u32| count * 60 * SECOND;
    let [late, soon, met] = [1, 2, 3].map(|tag| p.a.ask(Tag(tag), 1));
    let (send, now) = (p.a.offer(p.ab, TAG, &[1; LARGE]), p.a.now());
    for (request, after) in [(late, 5), (soon, 1), (met, 1), (send, 3)] {
        p.a.set_deadline(request, now + minutes(after)).unwrap();
    }
    assert!(p.a.next_deadline().unwrap() <= now + minutes(1));
    p.b.try_send(p.ba, Tag(3), &[3]).unwrap();
    p.until("the message", |p| p.a.is_finished(met).unwrap());

    for (overdue, next) in [(soon, Some(send)), (send, Some(late)), (late, None)] {
        p.pass(minutes(2));
        assert_eq!(p.on_a(overdue).status, Err(Error::TimedOut));
        assert!(next.is_none_or(|next| p.a.is_finished(next) == Ok(false)));
    }
    assert_received(p.on_a(met), &[3]);
    assert_works(&mut p);
}

fn a_deadline_on_a_receive_whose_sender_is_busy_loses_nothing(rig: &Rig) {
    for protocol in rig.protocols([Protocol::Put, Protocol::Messages]) {
        let mut p = protocol.duo(rig);
        let send = p.a.offer(p.ab, TAG, &[1; LARGE]);
        p.until_stored(1);
        let mut receive = p.b.ask(TAG, LARGE);
        p.b.set_deadline(receive, rig.clock.now() + SECOND).unwrap();
        p.b.pass(SECOND + 2 * defaults().worker.cancel_timeout);
        // A buffer that the sender can write comes back only when that has answered.
        let is_exposed = p.b.has_registered();
        assert_eq!((p.b.is_finished(receive), p.b.status(p.ba)), (Ok(!is_exposed), Ok(())));
        if !is_exposed {
            assert_eq!(p.on_b(receive).status, Err(Error::TimedOut));
            receive = p.b.ask(TAG, LARGE);
        }
        assert_received(p.on_b(receive), &[1; LARGE]);
        assert_eq!(p.on_a(send).status, Ok(()));
        p.until_idle();
    }
}

fn an_abandoned_request_frees_itself(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (unmatched, send) = (p.b.ask(TAG, LARGE), p.a.offer(p.ab, TAG, &pattern(0, LARGE)));
    assert_eq!([p.b.abandon(unmatched), p.a.abandon(send)], [Ok(()); 2]);
    assert_eq!([p.b.abandon(unmatched), p.a.cancel(send)], [Err(STALE); 2]);
    p.until_stored(1);
    let matched = p.b.ask(TAG, LARGE);
    assert_eq!(p.b.abandon(matched), Err(Invalid::Matched.into()));
    assert_received(p.on_b(matched), &pattern(0, LARGE));
    assert_works(&mut p);
}

fn a_waker_is_woken_once_when_its_request_ends(rig: &Rig) {
    let (mut p, woken) = (rig.duo(&defaults()), Arc::new(Wakes::default()));
    let (waker, wakes) = (Waker::from(woken.clone()), || woken.count());
    let send = p.a.offer(p.ab, TAG, &[0; LARGE]);
    p.a.set_waker(send, &waker).unwrap();
    p.until_stored(1);
    assert_eq!(wakes(), 0);
    let _receive = p.b.ask(TAG, LARGE);
    p.until("the send", |p| p.a.is_finished(send).unwrap());
    assert_eq!(wakes(), 1);
    p.a.set_waker(send, &waker).unwrap();
    assert_eq!(wakes(), 2);
}

/// On loopback alone, where a send that finds no receive buffer waits without limit.
#[test]
fn a_send_that_the_device_still_has_ends_though_its_peer_stops_after_disconnecting() {
    let rig = loopback_rig();
    let deaf = worker_config(|config| config.rx_queue_len = 1);
    let Duo { mut a, mut b, ab, ba } =
        Duo::new(rig.station(&Protocol::ZeroCopy.config()), rig.station(&deaf));
    let send = a.offer(ab, TAG, &[1; SEVERAL]);
    let _close = b.start_close(ba).unwrap();
    let event = a.until_some("the DISCONNECT", |a| a.next_event());
    assert_eq!((event, a.is_finished(send)), (Event::PeerEnded(ab, Error::Closed), Ok(false)));

    a.cancel(send).unwrap();
    a.pass(defaults().worker.cancel_timeout);
    let sent = a.until_some("the send", |a| a.take(send).unwrap());
    assert_eq!((sent.status, sent.data.len()), (Err(Error::Closed), SEVERAL));
}

#[test]
fn a_sleeper_meets_its_deadline_in_its_first_progress() {
    let mut pair = hosted::pair();
    let receive = pair.b.start_receive(Tag(1), rclink_host::allocate(8).unwrap()).unwrap();
    // A busy worker reads the clock ever more rarely.
    (0..10).for_each(|_| hosted::settle(&mut pair));
    let deadline = pair.b.now() + Duration::from_millis(5);
    pair.b.set_deadline(receive, deadline).unwrap();
    pair.b.arm().unwrap();
    assert!(pair.b.next_deadline().unwrap() <= deadline);

    std::thread::sleep(deadline.since(pair.b.now()));
    pair.b.progress();
    assert_eq!(pair.b.take(receive).unwrap().unwrap().status, Err(Error::TimedOut));
}

#[test]
fn a_send_that_gives_up_waiting_for_its_ats_is_still_received_after_a_cancel() {
    let rig = loopback_rig();
    let mut p = rig.duo(&worker_config(|config| config.worker.memory_budget = 1 << 20));
    let sink: &'static mut &'static mut [&'static mut [u8]] =
        Box::leak(Box::new(&mut Box::leak(Box::new([&mut vec![0; LARGE].leak()[..]]))[..]));
    let receive = p.b.start_receive(TAG, sink).unwrap();
    // The receiver sends its RTR, and then computes.
    let idle = || {
        if p.b.state(p.ba).running_requests == 0 {
            p.b.progress();
        }
        rig.clock.advance(Duration::from_millis(1));
    };
    p.a.send(p.ab, TAG, &pattern(0, LARGE), (SECOND, idle)).unwrap();
    p.b.cancel(receive).unwrap();
    assert_eq!(p.on_b(receive).status, Err(Error::Canceled));
    let receive = p.b.ask(TAG, LARGE);
    assert_received(p.on_b(receive), &pattern(0, LARGE));
}
