//! Send queues, shared pools, signalling, and counters that wrap.

use crate::prelude::*;

on_every_backend!(
    an_unsignalled_tail_keeps_its_slots_until_a_flush,
    an_idle_endpoints_tail_is_reclaimed_by_the_sweep,
    few_works_are_signalled_while_nothing_is_short,
    a_full_send_queue_refuses_and_progress_alone_reopens_it,
    one_endpoint_borrows_most_of_a_shared_pool_and_leaves_each_other_its_part,
    many_endpoints_share_few_send_buffers_and_return_them_all,
    a_device_that_is_full_refuses_and_changes_nothing,
    operations_end_in_order_across_the_first_wrap,
);

fn an_unsignalled_tail_keeps_its_slots_until_a_flush(rig: &Rig) {
    rig.account_for_messages();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|_| {}));
    let free = p.a.free();
    (0..5).for_each(|number| send_copy(&mut *p.a, p.ab, number).unwrap());
    p.deliver_in_order(5);
    p.settle();
    assert_eq!((p.a.state(p.ab).outstanding, p.a.device().tally().signaled), (5, 0));
    let buffers = if p.a.receives_in_place() { 0 } else { 5 };
    assert_eq!(p.a.free().send_buffers, free.send_buffers - buffers);
    p.flush();
    assert_eq!((p.a.state(p.ab).outstanding, p.a.free()), (0, free));
}

/// In UCX it stays for ever.
fn an_idle_endpoints_tail_is_reclaimed_by_the_sweep(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|_| {}));
    let free = p.a.free();
    (0..5).for_each(|number| send_copy(&mut *p.a, p.ab, number).unwrap());
    (0..2).for_each(|_| p.pass(SECOND));
    p.until("the tail", |p| p.a.free() == free);
    // With keepalive off, nothing more is sent.
    (0..3).for_each(|_| p.pass(SECOND));
    assert_eq!(p.a.device().tally().work_requests, 6);
}

fn few_works_are_signalled_while_nothing_is_short(rig: &Rig) {
    rig.account_for_messages();
    rig.clock.set_pace(Pace::Frozen);
    // At most a quarter of the send queue counts.
    for (moderation, run) in [(0, 0), (4, 4), (64, 16)] {
        let mut p = rig.pair(&config(|c| c.tx_cq_moderation = moderation));
        (0..60).for_each(|number| p.a.send(p.ab, number).unwrap());
        assert_eq!(p.a.device().tally().signaled, 60 / (run + 1), "moderation {moderation}");
    }
}

fn a_full_send_queue_refuses_and_progress_alone_reopens_it(rig: &Rig) {
    rig.account_for_messages();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.tx_queue_len = 32));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let operations = Operation::all_of(&p.a);
    let full = Error::TryAgain(Resource::SendQueue);
    assert_eq!(p.a.send_until_refused(p.ab, 0), (32, full));
    assert_refused(&mut p.a, operations, p.ab, key, full);
    (32..100).for_each(|number| p.retry(|p| p.a.send(p.ab, number)));
    p.deliver_in_order(100);
}

fn one_endpoint_borrows_most_of_a_shared_pool_and_leaves_each_other_its_part(rig: &Rig) {
    // Each has 18 to lend, beyond what is kept for three other endpoints.
    let pools = [
        (config(|c| c.tx_cq_len = 24), Operation::AmShort, Resource::CqCredits),
        (config(|c| c.tx_buffers = 21), Operation::AmBcopy, Resource::SendBuffers),
        (config(|c| c.max_completions = 30), Operation::GetShort, Resource::Completions),
    ];
    for (config, operation, pool) in pools {
        let mut p = rig.pair_on(&config, |device| device.without(Feature::Inline));
        let (_region, key) = p.b.region(&[0; 8], Access::all());
        let endpoints = [p.ab, p.link().ab, p.link().ab, p.link().ab];
        let operation = operation.or_send(&p.a);
        let shares = endpoints.map(|to| {
            let refusal = |taken| {
                let mut buffer = operation.takes_buffer().then(|| p.a.buffer(&[0; 8]));
                Some((taken, operation.start(&mut *p.a, to, key, &mut buffer).err()?))
            };
            (0..100).find_map(refusal).unwrap()
        });
        assert_eq!(shares, [16, 2, 1, 1].map(|share| (share, Error::TryAgain(pool))));
    }
}

fn many_endpoints_share_few_send_buffers_and_return_them_all(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let config = config(|c| {
        (c.max_endpoints, c.tx_buffers, c.tx_cq_moderation) = (65, 32, 64);
        (c.tx_queue_len, c.tx_cq_len, c.rx_queue_len) = (256, 4096, 512);
    });
    let mut p = rig.pair_on(&config, through_buffers);
    let free = p.a.free();
    let links = [(); 64].map(|()| p.link());
    for round in 0..6 {
        // The first goes idle, holding whatever it holds.
        for link in &links[usize::from(round > 0)..] {
            p.retry(|p| send_copy(&mut *p.a, link.ab, round));
        }
    }
    p.deliver(1 + 63 * 6);
    assert!(p.a.snapshot().counters.tx_no_desc > 0, "the buffers never ran out");
    links[1..].iter().for_each(|link| assert_eq!(p.b.numbers_from(link.ba), [0, 1, 2, 3, 4, 5]));
    (0..2).for_each(|_| p.pass(SECOND));
    p.until("every buffer to return", |p| p.a.free() == free);
}

fn a_device_that_is_full_refuses_and_changes_nothing(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let operations = Operation::all_of(&p.a);
    assert_changes_nothing(&mut p, |p| {
        p.a.device().block_posts(true);
        assert_refused(&mut p.a, operations, p.ab, key, Error::TryAgain(Resource::Device));
        p.a.device().block_posts(false);
    });

    // Nothing is in flight, so no completion will come to move the queue.
    p.a.device().refuse_posts(10);
    (0..3).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());
    p.deliver_in_order(3);
}

/// Sequence numbers start three below their wrap, so every scenario crosses it. This one puts
/// each kind of operation at each place around it.
fn operations_end_in_order_across_the_first_wrap(rig: &Rig) {
    rig.account_for_messages();
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    for before in 0..5 {
        p.a.seen.completions.clear();
        (0..before).for_each(|number| send_copy(&mut *p.a, p.ab, number).unwrap());
        let kinds = [Operation::PutNotify, Operation::GetBcopy, Operation::AtomicFetch];
        let started = kinds.map(|operation| operation.post_or_send(&mut p.a, p.ab, key));
        // A put and its notice are two work requests.
        let posted = if rig.has_rma() { 4 } else { 3 };
        assert_eq!(p.a.state(p.ab).outstanding, before as usize + posted);
        p.flush();
        assert_eq!(p.a.seen.completions, started);
        started.into_iter().for_each(|completion| assert_eq!(p.finish(completion).status, Ok(())));
        assert_eq!(p.a.free(), free);
        reconnect(&mut p);
    }
}

#[test]
fn an_idle_endpoint_is_untouched_while_another_goes_all_the_way_round() {
    const COUNT: u64 = (1 << 16) + 100;
    let rig = loopback_rig();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.max_completions = 4));
    let idle = p.link();
    let (region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    let untaken = p.a.atomic_fetch(idle.ab, key, Atomic::Add(1_u64)).unwrap();
    send_copy(&mut *p.a, idle.ab, 0).unwrap();
    let first = p.a.get_short(p.ab, key, 8).unwrap();
    drop(p.finish(first));

    for number in 0..COUNT {
        p.retry(|p| p.a.send(p.ab, number));
        let fetch = p.retry(|p| p.a.atomic_fetch(p.ab, key, Atomic::Add(1_u64)));
        assert_eq!(p.a.is_finished(first), Err(STALE), "an old handle came back to life");
        assert_eq!(p.finish(fetch).value, Ok(number + 1));
        p.a.seen.completions.clear();
    }
    assert_eq!((p.a.state(idle.ab).outstanding, p.finish(untaken).value), (1, Ok(0)));
    send_copy(&mut *p.a, idle.ab, 1).unwrap();
    p.until("the flush", |p| p.a.poll_flush_all());
    p.deliver(COUNT as usize + 2);
    assert!(p.b.numbers_from(p.ba).into_iter().eq(0..COUNT));
    assert_eq!(p.b.numbers_from(idle.ba), [0, 1]);
    assert_eq!((region.load(0), p.a.free()), (Ok(COUNT + 1), free));
}

/// On loopback alone, where a message that finds no buffer holds up all that is behind it.
#[test]
fn with_the_defaults_one_endpoint_works_while_all_the_others_are_stuck() {
    let (hub, spoke) = (Config::new(), config(|c| (c.rx_queue_len, c.fc_enable) = (1, false)));
    for pool in [Resource::CqCredits, Resource::SendBuffers, Resource::Completions] {
        let rig = loopback_rig();
        rig.clock.set_pace(Pace::Frozen);
        let Star { mut hub, mut spokes, links } = rig.star(&hub, &spoke, hub.max_endpoints.into());
        let regions = Vec::from_iter(spokes.iter_mut().map(|s| s.region(&[7; 8], Access::all())));
        let registrations = hub.device().tally().registrations;
        let mut refusal = None;
        for (link, &(_, key)) in links.iter().zip(&regions).skip(1) {
            // The first message takes the peer's only buffer, so the next is stuck.
            hub.send(link.ab, 0).unwrap();
            hub.until("the flush", |hub| hub.poll_flush(link.ab).unwrap());
            refusal = (0..).find_map(|number| match pool {
                Resource::SendBuffers => send_copy(&mut *hub, link.ab, number).err(),
                Resource::Completions if number > 0 => hub.get_short(link.ab, key, 8).err(),
                _ => hub.send(link.ab, number).err(),
            });
        }
        assert!([pool, Resource::CqCredits].map(Error::TryAgain).contains(&refusal.unwrap()));
        let drew_on_the_reserve = hub.device().tally().registrations > registrations;
        assert_eq!(drew_on_the_reserve, pool == Resource::SendBuffers);

        for number in 0..10 {
            hub.retry(|hub| send_copy(&mut **hub, links[0].ab, number));
            let get = hub.retry(|hub| hub.get_short(links[0].ab, regions[0].1, 8));
            assert_eq!(hub.until_some("the get", |hub| hub.try_finish(get)).status, Ok(()));
            spokes[0].until("the message", |spoke| spoke.seen.messages.len() > number as usize);
        }
        assert_eq!(spokes[0].numbers(), Vec::from_iter(0..10));
    }
}
