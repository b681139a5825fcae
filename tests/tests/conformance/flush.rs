//! Flushing and cancelling.

use rclink::FlushMode;

use crate::prelude::*;

on_every_backend!(
    an_idle_endpoint_is_flushed_at_once,
    a_send_has_ended_by_the_time_its_flush_has,
    a_message_is_intact_after_a_polled_flush_whatever_follows,
    a_flush_queued_behind_messages_ends_after_them_all,
    a_flush_does_not_end_before_the_peer_has_acknowledged,
    a_flush_finishes_when_its_marker_is_a_grant,
    a_flush_needs_no_room_in_any_queue,
    many_flushes_fit_a_small_completion_queue,
    flushes_beyond_the_pool_are_refused_and_the_rest_end_once,
    cancelling_ends_every_operation_and_the_endpoint,
    cancelling_ends_even_an_idle_endpoint,
    #[not_on_tcp = "the device has no puts or gets"]
    {
        a_put_is_in_the_targets_memory_once_the_iface_is_flushed,
    }
);

fn an_idle_endpoint_is_flushed_at_once(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    for _ in 0..2 {
        assert_changes_nothing(&mut p, |p| {
            assert_eq!((p.a.flush(p.ab), p.a.poll_flush(p.ab)), (Ok(None), Ok(true)));
            assert!(p.a.poll_flush_all());
        });
    }
}

fn a_put_is_in_the_targets_memory_once_the_iface_is_flushed(rig: &Rig) {
    let mut star = rig.star(&config(|_| {}), &config(|_| {}), 3);
    let _unconnected = star.hub.create_endpoint().unwrap();
    let bytes = pattern(1, 1000);
    let mut regions = Vec::new();
    for (spoke, link) in star.spokes.iter_mut().zip(&star.links) {
        let (region, key) = spoke.region(&[0; 1000], Access::WRITE);
        star.hub.put_bcopy(link.ab, key, 1000, |room| room.copy_from_slice(&bytes)).unwrap();
        regions.push(region);
    }
    assert!(!star.hub.poll_flush_all());
    star.hub.until("the flush", |hub| hub.poll_flush_all());
    assert!(regions.iter().all(|region| read(region, 1000) == bytes));
}

fn a_send_has_ended_by_the_time_its_flush_has(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let [first, second] = [(); 2].map(|()| p.a.buffer(&[0; 500]));
    let sent = p.a.am_zcopy(p.ab, ID, &[], first).unwrap();
    let flush = p.a.flush(p.ab).unwrap().unwrap();
    assert_eq!(p.finish(flush).status, Ok(()));
    assert_eq!(p.a.seen.completions, [sent, flush]);

    let sent = p.a.am_zcopy(p.ab, ID, &[], second).unwrap();
    p.until("the cancel", |p| p.a.cancel(p.ab).unwrap());
    assert_eq!(p.a.is_finished(sent), Ok(true));
}

fn a_message_is_intact_after_a_polled_flush_whatever_follows(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    for then in ["nothing", "cancel", "destroy"] {
        let bytes = pattern(then.len() as u64, 1000);
        p.a.am_bcopy(p.ab, ID, 1000, |room| room.copy_from_slice(&bytes)).unwrap();
        p.a.until("the flush", |a| a.poll_flush(p.ab).unwrap());
        match then {
            "cancel" => p.a.until("the cancel", |a| a.cancel(p.ab).unwrap()),
            "destroy" => p.a.destroy_and_wait(p.ab),
            _ => {}
        }
        p.deliver(1);
        assert!(p.b.seen.messages.remove(0).payload == bytes, "after {then}");
        reconnect(&mut p);
    }
}

fn a_flush_queued_behind_messages_ends_after_them_all(rig: &Rig) {
    const FLUSH: u64 = 10;
    let mut p = rig.pair(&config(|c| c.tx_queue_len = 2));
    let mut buffers = [(); 10].map(|()| Some(p.a.buffer(&[0; 8])));
    let started = Shelf::default();
    p.a.on_pending(with!(started => move |context, to, number| {
        let result = match number {
            FLUSH => context.flush(to).map(Option::unwrap),
            _ => lend(&mut buffers[number as usize], |buffer| {
                context.am_zcopy(to, ID, &number.to_le_bytes(), buffer)
            }),
        };
        resume(result.map(|completion| started.push(completion)))
    }));
    (0..=FLUSH).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());
    p.until("the flush", |p| p.a.seen.completions.len() == 11);
    assert_eq!(p.a.seen.completions, started.take());
    p.deliver_in_order(10);
}

fn a_flush_does_not_end_before_the_peer_has_acknowledged(rig: &Rig) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 2));
    fill_receiver(&mut p, 2);
    // A full ring would refuse a short message outright.
    match p.b.receives_in_place() {
        true => _ = send_stuck(&mut p),
        false => p.a.send(p.ab, 2).unwrap(),
    }
    let flush = p.a.flush(p.ab).unwrap().unwrap();
    p.a.settle();
    assert_eq!((p.a.is_finished(flush), p.a.poll_flush(p.ab)), (Ok(false), Ok(false)));
    assert!(!p.a.poll_flush_all());
    assert_eq!(p.finish(flush).status, Ok(()));
}

fn a_flush_finishes_when_its_marker_is_a_grant(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let by_setting = rig.pair(&config(|c| c.flush_mode = FlushMode::Grant));
    let by_need = rig.pair_on(&config(|_| {}), |device| device.without(Feature::EmptyWrite));
    let by_default = rig.pair(&config(|_| {}));
    for (mut p, sends) in [(by_setting, 2), (by_need, 2), (by_default, 1)] {
        p.a.send(p.ab, 0).unwrap();
        let flush = p.a.flush(p.ab).unwrap().unwrap();
        assert_eq!(p.finish(flush).status, Ok(()));
        let tally = p.a.device().tally();
        assert_eq!((tally.work_requests, tally.sends), (2, sends));
        p.settle();
        // The grant reaches no handler.
        p.deliver_in_order(1);
    }
}

/// UCX refuses a flush in each of these states. Here each endpoint has a work in reserve.
fn a_flush_needs_no_room_in_any_queue(rig: &Rig) {
    rig.account_for_messages();
    let shortages = [
        config(|c| c.fc_window = 8),
        config(|c| c.tx_queue_len = 8),
        config(|c| (c.max_endpoints, c.tx_cq_len) = (1, 8)),
    ];
    for config in shortages {
        let mut p = rig.pair(&config);
        let free = p.a.free();
        assert_eq!(p.a.send_until_refused(p.ab, 0).0, 8);
        let flush = p.a.flush(p.ab).unwrap().unwrap();
        assert_eq!(p.a.until_some("the flush", |a| a.try_finish(flush)).status, Ok(()));
        assert_eq!(p.a.free(), free);
    }

    let mut p = rig.pair(&config(|_| {}));
    p.a.send(p.ab, 0).unwrap();
    p.a.device().block_posts(true);
    let flush = p.a.flush(p.ab).unwrap().unwrap();
    p.settle();
    p.a.device().block_posts(false);
    assert_eq!(p.finish(flush).status, Ok(()));
}

fn many_flushes_fit_a_small_completion_queue(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.tx_cq_len = 16));
    let (_region, key) = p.b.region(&[0; 8], Access::WRITE);
    let mut started = Vec::new();
    for _ in 0..8 {
        started.push(Operation::PutZcopy.post_or_send(&mut p.a, p.ab, key));
        started.extend([(); 10].map(|()| p.a.flush(p.ab).unwrap().unwrap()));
    }
    p.flush();
    assert_eq!(p.a.seen.completions, started);
}

fn flushes_beyond_the_pool_are_refused_and_the_rest_end_once(rig: &Rig) {
    let mut p = rig.pair(&config(|c| (c.max_endpoints, c.max_completions) = (1, 4)));
    let free = p.a.free();
    let mut accepted = Vec::new();
    for number in 0..40 {
        p.a.send(p.ab, number).unwrap();
        match p.a.flush(p.ab) {
            Ok(flush) => accepted.push(flush.unwrap()),
            Err(error) => assert_eq!(error, Error::TryAgain(Resource::Completions)),
        }
    }
    // A polled flush needs no completion.
    p.flush();
    assert_eq!((accepted.len(), &p.a.seen.completions), (4, &accepted));
    accepted.into_iter().for_each(|flush| assert_eq!(p.finish(flush).status, Ok(())));
    assert_eq!(p.a.free(), free);
}

fn cancelling_ends_every_operation_and_the_endpoint(rig: &Rig) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 1));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    // The second message finds no receive buffer, and holds up all that follows.
    (0..2).for_each(|number| p.a.send(p.ab, number).unwrap());
    // A socket takes it unless it is full. So does a ring, where an atomic on the program's memory waits.
    if p.b.is_on_sockets() {
        fill_receiver(&mut p, 0);
    } else if p.b.receives_in_place() {
        p.a.atomic_post(p.ab, key, Atomic::Add(1_u64)).unwrap();
    }
    let operations = Operation::all_of(&p.a).iter().filter_map(|op| op.post(&mut p.a, p.ab, key));
    let mut started: Vec<_> = operations.collect();
    started.extend(p.a.flush(p.ab).unwrap());
    p.a.pending_add(p.ab, 9).unwrap();

    assert_eq!(p.a.cancel(p.ab), Ok(false));
    p.a.until("the cancel", |a| a.cancel(p.ab).unwrap());
    assert_eq!(p.a.seen.completions, started);
    for completion in started {
        assert_eq!(p.a.try_finish(completion).unwrap().status, Err(Error::Canceled));
    }
    assert_eq!(p.a.purge(p.ab), [9]);
    p.a.clean_up();
    assert_eq!((p.a.free(), &p.a.seen.errors), (free, &vec![]));
    assert_refused(&mut p.a, Operation::ALL, p.ab, key, Error::Canceled);
}

/// UCX leaves an idle endpoint usable, so there what a cancel does depends on timing.
fn cancelling_ends_even_an_idle_endpoint(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    p.until("the cancel", |p| p.a.cancel(p.ab).unwrap());
    assert_eq!([p.a.status(p.ab), p.a.send(p.ab, 0)], [Err(Error::Canceled); 2]);
    assert!(p.a.poll_flush_all());
}
