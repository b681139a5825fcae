//! Completions: taking, waiting, waking and abandoning.

use std::sync::Arc;
use std::task::Waker;

use crate::prelude::*;

on_every_backend!(
    operations_end_once_and_in_order,
    an_outcome_carries_its_user_data_and_is_taken_once,
    a_wait_that_times_out_can_be_resumed,
    a_waker_is_woken_once_when_its_operation_ends,
    an_abandoned_operation_goes_on_and_frees_what_it_held,
    untaken_outcomes_hold_their_completions,
    a_handle_from_another_iface_is_refused,
);

fn operations_end_once_and_in_order(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    let operations = Operation::all_of(&p.a).iter().filter_map(|op| op.post(&mut p.a, p.ab, key));
    let started: Vec<_> = operations.collect();
    // No flush is needed for an operation with a completion to end.
    p.until("the operations", |p| p.a.seen.completions.len() == started.len());
    assert_eq!(p.a.seen.completions, started);
    started.into_iter().for_each(|completion| assert_eq!(p.finish(completion).status, Ok(())));
    p.flush();
    assert_eq!(p.a.free(), free);
}

#[track_caller]
fn assert_stale(node: &mut Node, completion: Completion) {
    assert_eq!(node.is_finished(completion), Err(STALE));
    assert_eq!(node.take(completion).err(), Some(STALE));
    assert_eq!(node.abandon(completion), Err(STALE));
    assert_eq!(node.set_user_data(completion, 1), Err(STALE));
    assert_eq!(node.set_waker(completion, Waker::noop()), Err(STALE));
    assert_eq!(node.wait(completion, &mut (), SECOND).err(), Some(STALE));
}

fn an_outcome_carries_its_user_data_and_is_taken_once(rig: &Rig) {
    let mut p = rig.pair(&config(|c| (c.max_endpoints, c.max_completions) = (1, 2)));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let mut ended = Vec::new();
    for user_data in [Some(u64::MAX), None, Some(5), None] {
        let put = Operation::PutZcopy.post_or_send(&mut p.a, p.ab, key);
        assert_eq!(p.a.is_finished(put), Ok(false));
        assert!(p.a.try_finish(put).is_none());
        if let Some(user_data) = user_data {
            p.a.set_user_data(put, user_data).unwrap();
        }
        // The new one has the place of one of these.
        ended.iter().for_each(|old| assert_stale(&mut p.a, *old));
        let done = p.finish(put);
        assert_eq!((done.status, done.user_data), (Ok(()), user_data.unwrap_or(0)));
        assert_eq!(done.value, Err(Invalid::NothingFetched.into()));
        ended.push(put);
    }
}

fn a_wait_that_times_out_can_be_resumed(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(b"at last!", Access::READ);
    p.a.device().hold_completions(true);
    let got = Operation::GetShort.post_or_send(&mut p.a, p.ab, key);
    let started = p.a.now();
    let idle = || rig.clock.advance(Duration::from_millis(1));
    let timeout = Duration::from_millis(20);
    assert_eq!(p.a.wait(got, &mut (), (timeout, idle)).err(), Some(Error::TimedOut));
    assert!(p.a.now().since(started) >= timeout);

    p.a.device().hold_completions(false);
    rig.clock.set_pace(Pace::Real);
    let fetched: &[u8] = if rig.has_rma() { b"at last!" } else { b"" };
    assert_eq!(p.a.wait(got, &mut (), 60 * SECOND).unwrap().bytes(), Ok(fetched));
}

fn a_waker_is_woken_once_when_its_operation_ends(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    let wakes: [Arc<Wakes>; 4] = Default::default();
    let counts = || wakes.each_ref().map(|wakes| wakes.count());
    let [replaced, waiting, late, canceled] = wakes.clone().map(Waker::from);

    let got = Operation::GetShort.post_or_send(&mut p.a, p.ab, key);
    p.a.set_waker(got, &replaced).unwrap();
    p.a.set_waker(got, &waiting).unwrap();
    assert_eq!(counts(), [0; 4]);
    p.until("the get", |p| p.a.is_finished(got).unwrap());
    p.a.set_waker(got, &late).unwrap();
    assert_eq!(counts(), [0, 1, 1, 0]);

    p.a.device().hold_completions(true);
    let got = Operation::GetShort.post_or_send(&mut p.a, p.ab, key);
    p.a.set_waker(got, &canceled).unwrap();
    drop(p);
    assert_eq!(counts(), [0, 1, 1, 1]);
    drop((replaced, waiting, late, canceled));
    assert_eq!(wakes.each_ref().map(Arc::strong_count), [1; 4], "a waker was leaked");
}

fn an_abandoned_operation_goes_on_and_frees_what_it_held(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    for ended_first in [false, true] {
        for operation in Operation::all_of(&p.a) {
            let Some(completion) = operation.post(&mut p.a, p.ab, key) else { continue };
            if ended_first {
                p.flush();
            }
            p.a.abandon(completion).unwrap();
            assert_stale(&mut p.a, completion);
        }
        p.flush();
        assert_eq!(p.a.free(), free);
        assert_eq!(p.a.seen.completions.is_empty(), !ended_first);
        let word: u64 = if rig.has_rma() { 3 } else { 0 };
        assert_eq!(region.load(0), Ok(word), "a put of 1 and two adds of 1");
    }
    p.deliver(2 * Operation::messages_of(&p.a).len());
}

fn untaken_outcomes_hold_their_completions(rig: &Rig) {
    let mut p = rig.pair(&config(|c| (c.max_endpoints, c.max_completions) = (1, 4)));
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    let gets = [(); 4].map(|()| Operation::GetShort.post_or_send(&mut p.a, p.ab, key));
    p.flush();
    let get = Operation::GetShort.or_send(&p.a);
    assert_refused(&mut p.a, &[get], p.ab, key, Error::TryAgain(Resource::Completions));
    p.deliver(if rig.has_rma() { 0 } else { gets.len() });
    assert_works(&mut p);

    // A queued request that lacks only a completion runs once one is taken.
    let started = Shelf::default();
    let mut buffer = Some(p.a.buffer(&[0; 8]));
    p.a.on_pending(with!(started => move |context, from, _| {
        resume(get.start(context, from, key, &mut buffer).map(|got| started.push(got)))
    }));
    p.a.pending_add(p.ab, 0).unwrap();
    p.settle();
    assert_eq!(started.len(), 0);
    assert_eq!(p.finish(gets[2]).status, Ok(()));
    p.until("the queued get", |_| started.len() == 1);
}

fn a_handle_from_another_iface_is_refused(rig: &Rig) {
    // Both sides do the same, so that their handles differ only in where they came from.
    let mut p = rig.pair(&config(|_| {}));
    let (_regions, keys): (Vec<_>, Vec<_>) =
        [&mut p.b, &mut p.a].map(|node| node.region(&[0; 8], Access::all())).into_iter().unzip();
    let kept = Shelf::default();
    let mut handles = Vec::new();
    for (node, to, key) in [(&mut p.a, p.ab, keys[0]), (&mut p.b, p.ba, keys[1])] {
        node.on_message(with!(kept => move |context, message| {
            kept.push((message.source, context.keep(&message).unwrap()));
        }));
        node.on_pending(|_, _, _| Resume::Blocked);
        node.send(to, 0).unwrap();
        let completion = Operation::GetShort.post_or_send(node, to, key);
        handles.push((completion, node.pending_add(to, 0).unwrap()));
    }
    p.until("the messages", |_| kept.len() == if rig.has_rma() { 2 } else { 4 });

    let (completion, request) = handles[1];
    assert_stale(&mut p.a, completion);
    assert_eq!(p.a.pending_remove(request), Err(STALE));
    let (_, message) = kept.take().into_iter().find(|(source, _)| *source == p.ba).unwrap();
    assert_eq!((p.a.release(message), p.b.release(message)), (Err(STALE), Ok(())));
    assert_refused(&mut p.a, Operation::ALL, p.ba, keys[0], STALE);
}
