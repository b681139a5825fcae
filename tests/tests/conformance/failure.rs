//! What follows when a connection fails.

use crate::prelude::*;

on_every_backend!(
    a_put_to_a_dead_peer_is_accepted_and_then_its_flush_fails,
    a_failed_endpoint_refuses_everything_with_its_error,
    the_error_handler_can_purge_every_queued_request,
    one_peer_dying_under_load_does_not_disturb_another,
    an_error_in_the_middle_of_a_batch_accounts_for_every_operation,
    a_failed_receive_in_the_middle_of_a_batch_loses_no_buffer,
    a_post_that_fails_hands_back_its_buffer_and_ends_the_endpoint,
    an_asynchronous_failure_ends_only_its_endpoint,
    a_failed_device_ends_every_endpoint,
    a_peer_can_fail_at_each_step_of_a_close,
    messages_wait_for_a_paused_receiver,
    with_few_retries_a_paused_receiver_fails_only_the_endpoint_that_sent,
);

fn a_put_to_a_dead_peer_is_accepted_and_then_its_flush_fails(rig: &Rig) {
    let mut p = rig.pair(&impatient(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::WRITE);
    let free = p.a.free();
    p.b.destroy_and_wait(p.ba);
    match rig.has_rma() {
        true => p.a.put_short(p.ab, key, b"anyone?").unwrap(),
        false => p.a.send(p.ab, 0).unwrap(),
    }
    let flush = p.a.flush(p.ab).unwrap().unwrap();
    assert_eq!(p.finish(flush).status, Err(UNREACHABLE));
    assert_eq!(failure_of_a(&mut p), UNREACHABLE);
    p.until("the iface's flush", |p| p.a.poll_flush_all());
    assert_eq!(p.a.free(), free);
}

fn a_failed_endpoint_refuses_everything_with_its_error(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    p.a.on_pending(|_, _, _| Resume::Blocked);
    p.a.pending_add(p.ab, 5).unwrap();
    p.a.device().fail_endpoint(p.ab, Fault::Protocol).unwrap();
    let error = failure_of_a(&mut p);
    assert_eq!(error, Error::ConnectionLost(Fault::Protocol));
    p.a.on_pending(|_, _, _| panic!("a request ran on a failed endpoint"));

    assert_refused(&mut p.a, Operation::ALL, p.ab, key, error);
    let (a, to) = (&mut p.a, p.ab);
    let refusals = [
        a.flush(to).err(),
        a.poll_flush(to).err(),
        a.fence(to).err(),
        a.check(to).err(),
        a.pending_add(to, 0).err(),
        a.address(to).err(),
    ];
    assert_eq!(refusals, [Some(error); 6]);
    p.settle();
    assert_eq!(p.a.purge(p.ab), [5]);
    reconnect(&mut p);
    assert_works(&mut p);
}

fn the_error_handler_can_purge_every_queued_request(rig: &Rig) {
    let mut p = rig.pair(&impatient(|c| c.tx_queue_len = 8));
    p.b.destroy_and_wait(p.ba);
    p.a.send_until_refused(p.ab, 0);
    (0..64).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());
    let purged = Shelf::default();
    p.a.on_error(with!(purged => move |context, failed| {
        context.pending_purge(failed, |number| purged.push(number)).unwrap();
    }));
    assert_eq!(failure_of_a(&mut p), UNREACHABLE);
    assert_eq!(purged.take(), Vec::from_iter(0..64));
}

fn one_peer_dying_under_load_does_not_disturb_another(rig: &Rig) {
    let hub = impatient(|c| (c.tx_cq_len, c.tx_buffers, c.retry_count) = (32, 16, 6));
    let mut star = rig.star(&hub, &config(|_| {}), 2);
    let free = star.hub.free();
    let (living, dying) = (star.links[0].ab, star.links[1].ab);
    for number in 0..300 {
        if number == 100 {
            star.spokes.pop();
        }
        // It takes all that it may of the shared pools, and holds that until it fails.
        while send_copy(&mut *star.hub, dying, 0).is_ok() {}
        star.retry(|star| send_copy(&mut *star.hub, living, number));
    }
    star.until("the failure", |star| !star.hub.seen.errors.is_empty());
    star.until("the flush", |star| star.hub.poll_flush_all());
    star.until("the messages", |star| star.spokes[0].seen.messages.len() == 300);
    assert_eq!(star.spokes[0].numbers(), Vec::from_iter(0..300));
    // The dead peer's part of the pools comes back only once its QP has drained.
    star.until("every pool", |star| star.hub.free() == free);
    assert_eq!(star.hub.seen.errors, [(dying, UNREACHABLE)]);
}

fn an_error_in_the_middle_of_a_batch_accounts_for_every_operation(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let other = p.link();
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    p.a.device().hold_completions(true);
    // The two endpoints take turns, so this is the fourth put of the first.
    p.a.device().fail_completion(6, Fault::RemoteOperation);
    let mut put = |to| Operation::PutZcopy.post_or_send(&mut p.a, to, key);
    let puts = [(); 8].map(|()| [put(p.ab), put(other.ab)]);
    p.settle();
    p.a.device().hold_completions(false);

    let error = Error::ConnectionLost(Fault::RemoteOperation);
    for (index, puts) in puts.into_iter().enumerate() {
        let done = puts.map(|put| p.finish(put));
        let expected = [if index < 3 { Ok(()) } else { Err(error) }, Ok(())];
        assert_eq!(done.each_ref().map(|done| done.status), expected, "put {index}");
        assert_eq!(done.map(|done| done.buffers.len()), [1, 1]);
    }
    p.settle();
    assert_eq!((&p.a.seen.errors[..], p.a.free()), (&[(p.ab, error)][..], free));
}

fn a_failed_receive_in_the_middle_of_a_batch_loses_no_buffer(rig: &Rig) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 8));
    let other = p.link();
    // The third message of one endpoint: rings are read one after the other, a queue or sockets in turns.
    let has_rings = p.b.receives_in_place() && !p.b.is_on_sockets();
    p.b.device().fail_arrival(if has_rings { 6 } else { 4 }, Fault::LocalOperation);
    let send_on_both = |p: &mut Pair, number| {
        [p.ab, other.ab].into_iter().for_each(|to| p.a.send(to, number).unwrap());
        p.a.until("the flush", |a| a.poll_flush_all());
    };
    (0..4).for_each(|number| send_on_both(&mut p, number));
    p.until("the failure", |p| !p.b.seen.errors.is_empty());
    p.settle();
    let [(failed, error)] = p.b.seen.errors[..] else { panic!("{:?}", p.b.seen) };
    assert_eq!(error, Error::ConnectionLost(Fault::LocalOperation));
    let spared = if failed == p.ba { other } else { Link { ab: p.ab, ba: p.ba } };
    assert_eq!((p.b.numbers_from(failed), p.b.numbers_from(spared.ba).len()), (vec![0, 1], 4));

    // All eight buffers are posted again: as many messages get in with no progress there.
    (4..12).for_each(|number| p.a.send(spared.ab, number).unwrap());
    p.a.until("the flush", |a| a.poll_flush(spared.ab).unwrap());
}

fn a_post_that_fails_hands_back_its_buffer_and_ends_the_endpoint(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    let error = Error::ConnectionLost(Fault::LocalOperation);
    for operation in Operation::all_of(&p.a) {
        let earlier = Operation::GetBcopy.post_or_send(&mut p.a, p.ab, key);
        p.a.device().fail_post(0, Fault::LocalOperation);
        assert_refused(&mut p.a, &[*operation], p.ab, key, error);
        assert_eq!(failure_of_a(&mut p), error);
        drop(p.finish(earlier));
        reconnect(&mut p);
        assert_eq!(p.a.free(), free, "{operation:?}");
    }
}

fn an_asynchronous_failure_ends_only_its_endpoint(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let idle = p.link();
    p.a.device().fail_endpoint(idle.ab, Fault::Device).unwrap();
    p.until("the failure", |p| !p.a.seen.errors.is_empty());
    assert_works(&mut p);
    assert_eq!(p.a.seen.errors, [(idle.ab, Error::ConnectionLost(Fault::Device))]);
}

fn a_failed_device_ends_every_endpoint(rig: &Rig) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 1));
    let idle = p.link();
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    fill_receiver(&mut p, 1);
    let stuck = Operation::AmZcopy.post(&mut p.a, p.ab, key).unwrap();
    p.a.device().fail_device();
    let error = Error::ConnectionLost(Fault::Device);
    assert_eq!(p.a.until_some("the send", |a| a.try_finish(stuck)).status, Err(error));
    p.a.until("both failures", |a| a.seen.errors.len() == 2);
    assert_eq!([p.a.status(p.ab), p.a.status(idle.ab)], [Err(error); 2]);

    p.a.settle();
    assert_eq!((p.a.device_status(), p.b.device_status()), (Err(error), Ok(())));
    assert_eq!(p.a.create_endpoint().unwrap_err().kind(), SetupErrorKind::Device);
    if p.a.event_descriptor().is_some() {
        assert_eq!(p.a.arm(rclink::transport::Interest::all()), Err(error));
    }
}

fn a_peer_can_fail_at_each_step_of_a_close(rig: &Rig) {
    rig.account_for_messages();
    let mut p = rig.pair(&impatient(|c| c.fc_window = 8));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    for fatal_step in 0..5 {
        let step = |p: &mut Pair, number| {
            if number == fatal_step {
                p.b.destroy_and_wait(p.ba);
            }
        };
        step(&mut p, 0);
        let mut started = vec![Operation::AmZcopy.post(&mut p.a, p.ab, key).unwrap()];
        let refusal = p.a.send_until_refused(p.ab, 1);
        // A socket takes nothing more once its peer has answered with a reset.
        let is_reset = p.a.is_on_sockets()
            && fatal_step == 0
            && refusal.1 == Error::TryAgain(Resource::Device);
        assert!(is_reset || refusal == (8, Error::TryAgain(Resource::Window)), "{refusal:?}");
        step(&mut p, 1);
        let flush = p.a.flush(p.ab).unwrap().unwrap();
        started.push(flush);
        step(&mut p, 2);
        p.until("the flush", |p| p.a.is_finished(flush).unwrap());
        step(&mut p, 3);
        p.a.destroy_endpoint(p.ab).unwrap();
        step(&mut p, 4);

        for completion in started {
            let status = p.finish(completion).status;
            assert!(
                status == Err(UNREACHABLE) && fatal_step < 3 || status.is_ok() && fatal_step > 0
            );
        }
        p.a.clean_up();
        assert_eq!((p.a.free(), p.a.device().tally().qps), (free, 0));
        reconnect(&mut p);
    }
}

fn messages_wait_for_a_paused_receiver(rig: &Rig) {
    let receiver = config(|c| (c.max_endpoints, c.rx_queue_len) = (8, 4));
    let mut star = rig.star(&receiver, &config(|c| c.max_endpoints = 1), 8);
    for (spoke, link) in star.spokes.iter_mut().zip(&star.links) {
        (0..10).for_each(|number| spoke.send(link.ba, number).unwrap());
    }
    // Far more than seven retries.
    for _ in 0..2 {
        star.spokes.iter_mut().for_each(|spoke| spoke.pass(Duration::from_millis(5)));
    }
    star.until("the messages", |star| star.hub.seen.messages.len() == 80);
    for (spoke, link) in star.spokes.iter().zip(&star.links) {
        assert_eq!(star.hub.numbers_from(link.ab), Vec::from_iter(0..10));
        assert_eq!(spoke.seen.errors, []);
    }
}

/// On loopback alone, which gives out the buffers in the order of sending.
#[test]
fn of_eight_senders_to_a_paused_receiver_only_the_one_with_few_retries_fails() {
    let rig = loopback_rig();
    let receiver = config(|c| (c.max_endpoints, c.rx_queue_len) = (8, 4));
    let mut star = rig.star(&receiver, &config(|_| {}), 7);
    let mut hasty = rig.node(&config(|c| c.rnr_retry_count = 2));
    let doomed = connect(&mut star.hub, &mut hasty);
    for (spoke, link) in star.spokes.iter_mut().zip(&star.links) {
        (0..10).for_each(|number| spoke.send(link.ba, number).unwrap());
    }
    hasty.send(doomed.ba, 0).unwrap();
    hasty.until("the failure", |node| !node.seen.errors.is_empty());
    assert_eq!(hasty.seen.errors, [(doomed.ba, Error::ConnectionLost(Fault::ReceiverNotReady))]);

    star.until("the messages", |star| star.hub.seen.messages.len() == 70);
    for (spoke, link) in star.spokes.iter().zip(&star.links) {
        assert_eq!(star.hub.numbers_from(link.ab), Vec::from_iter(0..10));
        assert_eq!(spoke.seen.errors, []);
    }
}

fn with_few_retries_a_paused_receiver_fails_only_the_endpoint_that_sent(rig: &Rig) {
    let mut p =
        rig.unequal_pair(&config(|c| c.rnr_retry_count = 2), &config(|c| c.rx_queue_len = 4));
    let other = p.link();
    let ahead = fill_receiver(&mut p, 4);
    let stuck = send_stuck(&mut p);
    if p.b.receives_in_place() {
        // There are no retries to run out of: the sender sees the ring, and waits for room.
        p.a.pass(SECOND);
        assert_eq!((p.a.is_finished(stuck), p.a.status(p.ab)), (Ok(false), Ok(())));
        assert_eq!(p.finish(stuck).status, Ok(()));
        return p.deliver(ahead as usize + 1);
    }
    p.a.until("the failure", |a| !a.seen.errors.is_empty());
    let error = Error::ConnectionLost(Fault::ReceiverNotReady);
    assert_eq!(p.a.seen.errors, [(p.ab, error)]);
    assert!(error.to_string().contains("RNR"));

    p.deliver_in_order(4);
    p.settle();
    (p.ab, p.ba) = (other.ab, other.ba);
    assert_works(&mut p);
}
