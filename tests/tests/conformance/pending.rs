//! The pending queue.
//!
//! Unlike UCX's, it never answers "busy", and while it holds a request nothing else on that
//! endpoint can send.

use crate::prelude::*;

on_every_backend!(
    requests_queued_for_any_shortage_are_all_sent_in_order,
    a_request_is_queued_even_when_it_could_go_at_once,
    a_direct_send_retried_in_a_loop_never_passes_a_queued_one,
    a_send_from_a_completion_handler_never_passes_a_queued_one,
    a_send_from_a_message_handler_never_passes_a_queued_one,
    a_purge_gives_only_that_endpoints_requests,
    a_removed_request_never_runs,
    saturated_endpoints_all_get_to_send,
    a_request_with_more_to_send_lets_other_endpoints_take_turns,
    every_endpoint_can_queue_one_request_whatever_the_others_hold,
    an_endpoint_with_requests_is_not_destroyed_until_they_are_purged,
    a_running_request_can_queue_and_purge_others,
    closing_the_iface_gives_back_each_request_that_is_left_once,
);

const QUEUED: Error = Error::TryAgain(Resource::QueuedRequests);

fn queue(node: &mut Node, to: Endpoint, numbers: std::ops::Range<u64>) {
    numbers.for_each(|number| _ = node.pending_add(to, number).unwrap());
}

fn requests_queued_for_any_shortage_are_all_sent_in_order(rig: &Rig) {
    rig.account_for_messages();
    let shortages = [
        (config(|c| c.tx_queue_len = 4), Resource::SendQueue),
        (config(|c| c.tx_cq_len = 4), Resource::CqCredits),
        (config(|c| c.tx_buffers = 4), Resource::SendBuffers),
        (config(|c| c.fc_window = 4), Resource::Window),
    ];
    for (config, lacking) in shortages {
        let mut p = match lacking {
            Resource::SendBuffers => rig.pair_on(&config, through_buffers),
            _ => rig.pair(&config),
        };
        let refusals = Shelf::default();
        p.a.on_pending(with!(refusals => move |context, to, number| {
            resume(send_copy(context, to, number).inspect_err(|error| refusals.push(*error)))
        }));
        let direct = |number| Some((number, send_copy(&mut *p.a, p.ab, number).err()?));
        let (next, error) = (0..100).find_map(direct).unwrap();
        assert_eq!(error, Error::TryAgain(lacking));
        queue(&mut p.a, p.ab, next..100);
        p.deliver_in_order(100);
        assert!(!refusals.take().contains(&QUEUED), "a request was refused for being queued");
    }
}

fn a_request_is_queued_even_when_it_could_go_at_once(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let operations = Operation::all_of(&p.a);
    // A message opens the fast path for the next.
    p.a.send(p.ab, 0).unwrap();
    queue(&mut p.a, p.ab, 1..2);
    assert_refused(&mut p.a, operations, p.ab, key, QUEUED);
    assert_eq!((p.a.flush(p.ab), p.a.poll_flush(p.ab)), (Err(QUEUED), Ok(false)));
    p.deliver_in_order(2);
    p.a.send(p.ab, 2).unwrap();
}

fn a_direct_send_retried_in_a_loop_never_passes_a_queued_one(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.tx_queue_len = 8));
    let mut next = 0;
    for _ in 0..5 {
        (next, _) = p.a.send_until_refused(p.ab, next);
        queue(&mut p.a, p.ab, next..next + 20);
        p.retry(|p| p.a.send(p.ab, next + 20));
        next += 21;
    }
    p.deliver_in_order(next);
}

/// Messages 0 and 1 fill the send queue, 2 to 6 are queued, and a handler that `install` sets
/// tries to send 7. It goes last, or is refused.
fn check_send_from_handler(rig: &Rig, install: impl FnOnce(&mut Pair, Shelf<Result<(), Error>>)) {
    let mut p = rig.pair(&config(|c| c.tx_queue_len = 2));
    for number in 0..2_u64 {
        let buffer = p.a.buffer(&number.to_le_bytes());
        let _ = p.a.am_zcopy(p.ab, ID, &[], buffer).unwrap();
    }
    queue(&mut p.a, p.ab, 2..7);
    let attempts = Shelf::default();
    install(&mut p, attempts.clone());
    p.until("the handler", |_| attempts.len() > 0);
    p.flush();
    let attempts = attempts.take();
    assert!(attempts.iter().all(|result| result.is_ok() || result.unwrap_err().is_try_again()));
    p.deliver_in_order(7 + u64::from(attempts.contains(&Ok(()))));
}

fn a_send_from_a_completion_handler_never_passes_a_queued_one(rig: &Rig) {
    check_send_from_handler(rig, |p, attempts| {
        let to = p.ab;
        p.a.on_completion(move |context, _| attempts.push(context.am_short(to, ID, 7, &[])));
    });
}

fn a_send_from_a_message_handler_never_passes_a_queued_one(rig: &Rig) {
    check_send_from_handler(rig, |p, attempts| {
        p.a.on_message(move |context, got| attempts.push(context.am_short(got.source, ID, 7, &[])));
        p.b.send(p.ba, 0).unwrap();
    });
}

fn a_purge_gives_only_that_endpoints_requests(rig: &Rig) {
    let mut p = rig.pair(&config(|c| (c.max_endpoints, c.tx_queue_len) = (6, 2)));
    let links = [(); 5].map(|()| p.link());
    for (number, link) in (100..).zip(links) {
        p.a.send_until_refused(link.ab, 0);
        p.a.pending_add(link.ab, number).unwrap();
    }
    for (number, link) in (100..).zip(links) {
        assert_eq!(p.a.purge(link.ab), [number]);
        assert_eq!(p.a.purge(link.ab), []);
    }
    p.deliver(10);
    p.settle();
    links.iter().for_each(|link| assert_eq!(p.b.numbers_from(link.ba), [0, 1]));
}

fn a_removed_request_never_runs(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let requests = [10, 0, 11, 1, 12].map(|number| p.a.pending_add(p.ab, number).unwrap());
    assert_eq!([0, 2, 4].map(|index| p.a.pending_remove(requests[index])), [10, 11, 12].map(Ok));
    queue(&mut p.a, p.ab, 2..3);
    p.deliver_in_order(3);
    assert_eq!(requests.map(|request| p.a.pending_remove(request)), [Err(STALE); 5]);

    // Removing the last request lets direct sends go again.
    let only = p.a.pending_add(p.ab, 13).unwrap();
    p.a.pending_remove(only).unwrap();
    p.a.send(p.ab, 3).unwrap();
    p.deliver_in_order(4);
}

fn saturated_endpoints_all_get_to_send(rig: &Rig) {
    let mut p = rig.pair(&config(|c| (c.max_endpoints, c.tx_cq_len) = (17, 8)));
    let links = [(); 16].map(|()| p.link());
    // Each request queues its successor, so every endpoint always wants the shared credits.
    p.a.on_pending(|context, to, number| {
        let sent = context.am_short(to, ID, number, &[]);
        resume(sent.map(|()| _ = context.pending_add(to, number + 1).unwrap()))
    });
    links.iter().for_each(|link| queue(&mut p.a, link.ab, 0..1));
    p.until("the messages", |p| p.b.seen.messages.len() >= 16 * 20);
    // Rings are read a run at a time, so there only the sender sees the order of sending.
    let shares = links.map(|link| match p.b.receives_in_place() {
        true => p.a.counters(link.ab).am as usize,
        false => p.b.numbers_from(link.ba).len(),
    });
    let least = shares.iter().sum::<usize>() / 32;
    assert!(shares.iter().all(|share| *share >= least.max(10)), "unequal shares: {shares:?}");
}

fn a_request_with_more_to_send_lets_other_endpoints_take_turns(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let other = p.link();
    let turns = Shelf::default();
    let mut sent = [0; 2];
    p.a.on_pending(with!(turns => move |context, to, which| {
        turns.push(which);
        context.am_short(to, ID, which, &[]).unwrap();
        sent[which as usize] += 1;
        if sent[which as usize] < 3 { Resume::More } else { Resume::Done }
    }));
    queue(&mut p.a, p.ab, 0..1);
    queue(&mut p.a, other.ab, 1..2);
    p.deliver(6);
    assert_eq!(turns.take(), [0, 1, 0, 1, 0, 1]);
}

fn every_endpoint_can_queue_one_request_whatever_the_others_hold(rig: &Rig) {
    for max_pending in [0, 8] {
        let mut p = rig.pair(&config(|c| c.max_pending = max_pending));
        let others = [(); 3].map(|()| p.link());
        let refusal = |number| Some((number, p.a.pending_add(p.ab, number).err()?));
        let (queued, error) = (0..100).find_map(refusal).unwrap();
        assert_eq!(error, Error::TryAgain(Resource::PendingRequests));
        assert_eq!(queued, 1 + u64::from(max_pending));
        others.iter().for_each(|link| queue(&mut p.a, link.ab, 0..1));
        p.deliver(queued as usize + others.len());
    }
}

fn an_endpoint_with_requests_is_not_destroyed_until_they_are_purged(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    queue(&mut p.a, p.ab, 0..3);
    assert_eq!(p.a.destroy_endpoint(p.ab), Err(Invalid::RequestsQueued.into()));
    assert_eq!(p.a.status(p.ab), Ok(()));
    assert_eq!(p.a.purge(p.ab), [0, 1, 2]);
    assert_eq!(p.a.destroy_endpoint(p.ab), Ok(()));
}

fn a_running_request_can_queue_and_purge_others(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let free = p.a.free();
    let running = p.a.pending_add(p.ab, 0).unwrap();
    queue(&mut p.a, p.ab, 10..13);
    let purged = Shelf::default();
    p.a.on_pending(with!(purged => move |context, to, number| {
        if number == 0 {
            assert!(context.pending_remove(running).is_err());
            context.pending_purge(to, |number| purged.push(number)).unwrap();
            context.pending_add(to, 1).unwrap();
            assert_eq!(context.destroy_endpoint(to), Err(Invalid::RequestsQueued.into()));
        }
        resume(context.am_short(to, ID, number, &[]))
    }));
    p.deliver_in_order(2);
    p.flush();
    assert_eq!((purged.take(), p.a.free()), (vec![10, 11, 12], free));
}

fn closing_the_iface_gives_back_each_request_that_is_left_once(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let canceled = p.link().ab;
    queue(&mut p.a, p.ab, 0..1);
    p.deliver_in_order(1);
    queue(&mut p.a, p.ab, 1..4);
    queue(&mut p.a, canceled, 4..6);
    p.a.cancel(canceled).unwrap();
    // This one is the iface's own.
    p.a.device().block_posts(true);
    p.a.check(p.ab).unwrap();

    let Node { iface, mut seen, .. } = p.a;
    iface.close(&mut seen).unwrap();
    assert_eq!(seen.purged, [(p.ab, 1), (p.ab, 2), (p.ab, 3), (canceled, 4), (canceled, 5)]);
}
