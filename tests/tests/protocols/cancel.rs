//! Stopping a request, on demand or at a deadline, gives one result and leaves its memory alone.

use std::sync::Arc;
use std::task::Waker;

use rclink::Clock;

use crate::hosted;
use crate::prelude::*;

on_every_backend!(
    an_unmatched_receive_is_canceled_with_its_buffer_untouched,
    a_matched_receive_ends_as_it_would_have,
    a_queued_send_is_canceled_and_never_arrives,
    an_unmatched_send_is_withdrawn_from_the_receiver,
    a_send_canceled_at_any_moment_delivers_its_own_bytes_or_nothing,
    a_claimed_message_cannot_be_withdrawn,
    a_withdrawal_that_is_not_answered_fails_the_peer,
    deadlines_end_just_the_requests_that_are_overdue,
    a_deadline_ends_a_matched_receive_whose_sender_has_stalled,
    an_abandoned_request_frees_itself,
    a_waker_is_woken_once_when_its_request_ends,
);

const UNANSWERED: Error = Error::ConnectionLost(Fault::Unanswered);

/// Each way of sending that waits for the receiver, with its label.
fn waiting_sends() -> impl Iterator<Item = (Protocol, Label)> {
    Protocol::ALL
        .into_iter()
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

fn a_matched_receive_ends_as_it_would_have(rig: &Rig) {
    for protocol in Protocol::ALL {
        let (mut p, bytes) = (protocol.duo(rig), pattern(0, protocol.typical_len()));
        let send = p.a.offer(p.ab, TAG, &bytes);
        p.until_stored(1);
        let receive = p.b.ask(TAG, bytes.len());
        p.until("the receive", |p| p.b.cancel(receive).and(p.b.is_finished(receive)).unwrap());
        p.b.cancel(receive).unwrap();
        assert_received(p.on_b(receive), &bytes);
        assert_eq!(p.on_a(send).status, Ok(()));
        p.until_idle();
    }
}

fn a_queued_send_is_canceled_and_never_arrives(rig: &Rig) {
    for protocol in Protocol::ALL {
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
    for (protocol, label) in waiting_sends() {
        let mut p = protocol.duo(rig);
        for label in [label].into_iter().chain((!protocol.is_eager()).then_some(Label::active(TAG)))
        {
            let send = p.a.offer(p.ab, label, &pattern(0, protocol.typical_len()));
            p.until_stored(1);
            assert_eq!([p.a.cancel(send), p.a.cancel(send)], [Ok(()); 2]);
            assert_eq!(p.on_a(send).status, Err(Error::Canceled));
            assert_eq!((p.b.probe(Filter::ANY), p.b.next_event()), (None, None));
        }
        // The time that it was given to stop has no more effect.
        p.pass(10 * SECOND);
        assert_works(&mut p);
    }
}

fn a_send_canceled_at_any_moment_delivers_its_own_bytes_or_nothing(rig: &Rig) {
    for (protocol, label) in waiting_sends() {
        let (mut p, bytes) = (protocol.duo(rig), pattern(0, protocol.typical_len()));
        let mut outcomes = Vec::new();
        // `b` posts its receive in one round and `a` cancels in another.
        for (post_at, cancel_at) in (0..5).flat_map(|a| (0..4).map(move |b| (a, b))) {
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

fn a_claimed_message_cannot_be_withdrawn(rig: &Rig) {
    for (protocol, label) in waiting_sends() {
        let (mut p, bytes) = (protocol.duo(rig), pattern(0, protocol.typical_len()));
        let send = p.a.offer(p.ab, label, &bytes);
        let message = p.until_some("the message", |p| p.b.claim(TAG));
        p.a.cancel(send).unwrap();
        p.drain();
        let receive = p.b.ask(message, bytes.len());
        assert_received(p.on_b(receive), &bytes);
        assert_eq!(p.on_a(send).status, Ok(()));
    }
}

fn a_withdrawal_that_is_not_answered_fails_the_peer(rig: &Rig) {
    for protocol in Protocol::RENDEZVOUS {
        let mut p = protocol.duo(rig);
        let send = p.a.offer(p.ab, TAG, &pattern(0, LARGE));
        p.until_stored(1);
        p.a.cancel(send).unwrap();
        p.a.settle();
        assert_eq!(p.a.is_finished(send), Ok(false));
        p.a.pass(defaults().worker.cancel_timeout);
        let mut sent = p.a.until_some("the send", |a| a.take(send).unwrap());
        assert_eq!((sent.status, p.a.status(p.ab)), (Err(Error::Canceled), Err(UNANSWERED)));

        // `b` knows nothing of that, and matches the announcement that it still has.
        sent.data.fill(0xee);
        let receive = p.b.ask(TAG, LARGE);
        p.b.set_deadline(receive, rig.clock.now()).unwrap();
        p.pass(SECOND);
        p.pass(defaults().worker.cancel_timeout);
        let received = p.on_b(receive);
        assert!(
            received.status.is_err() && !received.data.contains(&0xee),
            "{:?}",
            received.status
        );
        p.until_idle();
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

fn a_deadline_ends_a_matched_receive_whose_sender_has_stalled(rig: &Rig) {
    for protocol in [Protocol::Put, Protocol::Messages] {
        let mut p = protocol.duo(rig);
        let send = p.a.offer(p.ab, TAG, &[1; LARGE]);
        p.until_stored(1);
        let receive = p.b.ask(TAG, LARGE);
        p.b.set_deadline(receive, rig.clock.now() + SECOND).unwrap();
        p.b.pass(SECOND);
        assert_eq!(p.b.is_finished(receive), Ok(false));
        p.b.pass(defaults().worker.cancel_timeout);
        let received = p.b.until_some("the receive", |b| b.take(receive).unwrap());
        assert_eq!((received.status, p.b.status(p.ba)), (Err(Error::TimedOut), Err(UNANSWERED)));

        // The sender wakes up, and acts on the invitation.
        p.settle();
        p.a.abort(p.ab).unwrap();
        let _ = p.on_a(send);
        assert!(!received.data.contains(&1));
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
fn a_send_that_the_device_still_has_ends_though_its_peer_stops_after_a_farewell() {
    let rig = loopback_rig();
    let deaf = worker_config(|config| config.rx_queue_len = 1);
    let Duo { mut a, mut b, ab, ba } =
        Duo::new(rig.station(&Protocol::ZeroCopy.config()), rig.station(&deaf));
    let send = a.offer(ab, TAG, &[1; SEVERAL]);
    let _close = b.start_close(ba).unwrap();
    let event = a.until_some("the farewell", |a| a.next_event());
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
