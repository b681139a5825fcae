//! More tasks than requests: order, fairness and wake-ups.

use std::sync::Arc;
use std::task::Waker;

use crate::stage::*;

fn scarce(max_requests: u32) -> Stage {
    let config = worker_config(|config| config.worker.max_requests = max_requests);
    Stage::new(&loopback_rig(), &config)
}

/// Every third one is announced.
fn numbered(number: usize) -> Vec<u8> {
    pattern(number as u64, [8, SEVERAL, LARGE][number % 3])
}

#[test]
fn many_tasks_share_two_requests_both_ways_in_order_with_few_polls() {
    for max_requests in [2, 8] {
        let s = scarce(max_requests);
        let (mut sends, mut receives) = (vec![], vec![]);
        for (worker, peer) in [(&s.a, s.ab), (&s.b, s.ba)] {
            sends.extend((0..300).map(|number| start(send(worker, peer, TAG, numbered(number)))));
            receives.extend((0..300).map(|_| start(receive(worker, TAG))));
        }
        s.until("all the tasks", || are_done(&mut sends) & are_done(&mut receives));
        for (index, (send, receive)) in sends.into_iter().zip(receives).enumerate() {
            assert!(send.polls <= 3 && receive.polls <= 4, "{} and {}", send.polls, receive.polls);
            assert_eq!(send.output, Some(Ok(())));
            assert!(receive.output == Some(Ok(numbered(index % 300))), "receive {index}");
        }
        s.until_idle();
    }
}

/// With one peer, no share keeps its sends from taking every request.
#[test]
fn two_sides_that_both_send_first_still_have_a_request_to_receive_with() {
    let config =
        worker_config(|config| (config.max_endpoints, config.worker.max_requests) = (1, 4));
    let (s, mut sends) = (Stage::new(&loopback_rig(), &config), vec![]);
    for (worker, peer) in [(&s.a, s.ab), (&s.b, s.ba)] {
        sends.extend((0..8).map(|_| start(send(worker, peer, TAG, numbered(2)))));
    }
    let mut receives = Vec::from_iter(
        [&s.a, &s.b].repeat(8).into_iter().map(|worker| start(receive(worker, TAG))),
    );
    s.until("all the tasks", || are_done(&mut sends) & are_done(&mut receives));
    assert!(receives.iter().all(|task| task.output == Some(Ok(numbered(2)))));
}

#[test]
fn a_message_wakes_only_the_earliest_receive_that_accepts_it() {
    let s = scarce(2);
    let mut others = Vec::from_iter((100..1100).map(|tag| start(receive(&s.b, Tag(tag)))));
    let filters = [
        Filter::masked(Tag(0x1000), 0x1000),
        Filter::from_peer(s.ba, Tag(1)),
        Filter::masked(Tag(1), 1),
        Tag(1).into(),
        Filter::ANY.only_from(s.ba),
        Filter::from_peer(s.ba, Tag(1)),
    ];
    let mut receives = filters.map(|filter| start(receive(&s.b, filter)));
    for (number, receive) in (0..).zip(&mut receives[1..]) {
        receive.migrate();
        assert!(!receive.is_done());
        s.tell(Tag(1), &[number]);
        s.until("the next receive", || receive.is_done());
        assert_eq!(receive.output, Some(Ok(vec![number])));
    }
    assert!(
        others.iter_mut().chain(&mut receives[..1]).all(|task| !task.is_done() && task.polls == 1)
    );
}

#[test]
fn a_peer_that_receives_nothing_holds_up_no_other_and_its_end_wakes_its_tasks() {
    let s = scarce(8);
    let (other, _) = s.introduce();
    let mut stuck = Vec::from_iter((0..20).map(|_| start(send(&s.a, s.ab, TAG, numbered(2)))));
    let (named, mut unnamed) = (
        start(receive(&s.a, Filter::ANY.only_from(s.ab))),
        start(receive(&s.a, Filter::ANY.only_from(other))),
    );
    assert_eq!(s.a.try_send(s.ab, TAG, b"x"), Err(Error::TryAgain(Resource::QueuedRequests)));
    assert_eq!(s.run(send(&s.a, other, Tag(1), numbered(1))), Ok(()));
    assert!(s.run(receive(&s.b, Tag(1))) == Ok(numbered(1)));

    s.a.with(|a| a.abort(s.ab)).unwrap();
    s.until("the sends to end", || are_done(&mut stuck));
    assert!(stuck.iter().all(|task| matches!(task.output, Some(Err(Error::Canceled | STALE)))));
    assert_eq!(s.finish(named), Err(Error::Canceled));
    // It was woken once, when a request came free for it.
    assert!(!unnamed.is_done() && unnamed.polls == 2);
}

#[test]
fn a_stalled_receive_does_not_stop_those_from_a_peer_whose_share_is_all_sends() {
    let s = scarce(8);
    let (_, other) = s.introduce();
    let _offered =
        [(other, Tag(1)), (s.ba, Tag(2))].map(|(to, tag)| start(send(&s.b, to, tag, numbered(2))));
    s.until("each RTS", || s.a.inspect(|a| a.snapshot().stored_messages == 2));
    let _stalled = start(receive(&s.a, Tag(1)));
    let _unmatched = [(); 8].map(|()| start(send(&s.a, s.ab, TAG, numbered(2))));
    assert!(s.run(receive(&s.a, Tag(2))) == Ok(numbered(2)));
}

#[test]
fn futures_get_the_one_free_request_in_the_order_of_their_first_polls() {
    let s = scarce(2);
    let peers = [s.ab, s.introduce().0, s.introduce().0];
    let flushed = std::cell::RefCell::new(vec![]);
    s.a.inspect(|a| a.ifaces()[0].device().hold_completions(true));
    let flush = async |peer| {
        s.a.with(|a| a.try_send(peer, TAG, b"")).unwrap();
        s.a.flush(peer).await.unwrap();
        flushed.borrow_mut().push(peer);
    };
    let mut tasks = Vec::from_iter(peers.iter().flat_map(|&peer| [peer; 10]).map(flush).map(start));
    s.a.inspect(|a| a.ifaces()[0].device().hold_completions(false));
    s.until("the flushes", || are_done(&mut tasks));
    assert!(flushed.borrow().iter().copied().eq(peers.iter().flat_map(|&peer| [peer; 10])));
}

#[test]
fn a_task_that_is_never_polled_again_does_not_keep_its_place_from_the_others() {
    let s = scarce(8);
    let mut sends = Vec::from_iter((0..10).map(|_| start(send(&s.a, s.ab, TAG, numbered(2)))));
    std::mem::forget(sends.remove(6));
    let mut receives = Vec::from_iter((0..10).map(|_| start(receive(&s.b, TAG))));
    s.until("all the others", || are_done(&mut sends) & are_done(&mut receives));
}

#[test]
fn an_event_passes_from_a_listener_that_is_dropped_or_forgotten_to_the_next() {
    let s = scarce(2);
    let [dropped, forgotten, last] = [(); 3].map(|()| start(s.b.next_event()));
    std::mem::forget(forgotten);
    s.tell(Label::active(TAG), b"");
    s.until("the message", || {
        s.a.progress();
        s.b.progress();
        s.b.inspect(|b| b.snapshot().stored_messages == 1)
    });
    drop(dropped);
    assert!(matches!(s.finish(last), Ok(Event::ActiveMessage(_))));
}

#[test]
fn the_driver_is_woken_by_what_its_sleep_did_not_allow_for_and_by_nothing_else() {
    let (s, flag) = (scarce(8), Arc::new(Flag::default()));
    let waker = Waker::from(flag.clone());
    let rest = || {
        s.settle();
        flag.take();
        s.a.rest(&waker).unwrap()
    };
    assert_eq!(rest(), None);
    let _waiting = (start(receive(&s.a, TAG)), start(s.a.next_event()));
    assert!(!flag.take());

    let _sending = start(send(&s.a, s.ab, TAG, numbered(2)));
    assert!(flag.take());
    rest();
    s.a.try_send(s.ab, TAG, b"").unwrap();
    assert!(flag.take());

    rest();
    let deadline = s.a.inspect(Worker::now) + SECOND / 4;
    s.a.with(|a| a.start_receive(Tag(1), room(1)).map(|receive| a.set_deadline(receive, deadline)))
        .unwrap()
        .unwrap();
    assert!(flag.take());
    assert_eq!(rest(), Some(deadline));
}

#[test]
fn stopping_ends_every_wait_and_leaves_what_has_arrived() {
    let s = scarce(2);
    s.b.try_send(s.ba, Tag(1), b"here").unwrap();
    let sends = [(); 2].map(|()| start(send(&s.a, s.ab, TAG, numbered(2))));
    let (receiving, listening) = (start(receive(&s.a, TAG)), start(s.a.next_event()));
    s.settle();
    s.a.stop(Error::Canceled);
    assert_eq!(sends.map(|send| s.finish(send)), [Err(Error::Canceled); 2]);
    assert_eq!(s.finish(receiving), Err(Error::Canceled));
    assert_eq!(s.finish(listening), Err(Error::Canceled));
    assert_eq!(s.run(s.a.flush(s.ab)), Err(Error::Canceled));
    assert_eq!(s.run(receive(&s.a, Tag(1))).unwrap(), b"here");
}
