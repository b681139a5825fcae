//! The budget of bytes that gets may have in flight.

use crate::prelude::*;

on_every_backend!(
    #[not_on_tcp = "the device has no gets"]
    {
        gets_stop_when_the_budget_is_spent_and_it_all_comes_back,
        a_get_over_the_size_limit_costs_nothing,
        a_get_refused_for_anything_else_costs_nothing,
        without_read_credits_every_operation_waits,
        messages_queued_for_read_credits_go_before_a_direct_one,
        a_message_from_a_gets_completion_does_not_pass_queued_ones,
        a_get_that_is_abandoned_or_fails_returns_its_credits,
    }
);

const BUDGET: i64 = 1000;
const NO_CREDITS: Error = Error::TryAgain(Resource::ReadCredits);

fn budgeted(rig: &Rig, adjust: impl FnOnce(&mut Config)) -> (Pair, rclink::Region, RemoteKey) {
    let mut p = rig.pair(&config(|c| {
        (c.tx_get_bytes, c.max_get_zcopy) = (Some(BUDGET as u64), Some(400));
        // With no others, one endpoint may have it all.
        c.max_endpoints = 1;
        adjust(c);
    }));
    let (region, key) = p.b.region(&[0; 512], Access::all());
    (p, region, key)
}

fn get(node: &mut Node, from: Endpoint, key: RemoteKey, len: usize) -> Result<Completion, Error> {
    let buffer = node.buffer(&vec![0; len]);
    Ok(node.get_zcopy(from, key, buffer)?)
}

/// Any balance above zero is enough for a get, so three of 400 bytes go.
fn spend(p: &mut Pair, key: RemoteKey) -> [Completion; 3] {
    let gets = [(); 3].map(|()| get(&mut p.a, p.ab, key, 400).unwrap());
    assert_eq!(get(&mut p.a, p.ab, key, 1), Err(NO_CREDITS));
    gets
}

fn gets_stop_when_the_budget_is_spent_and_it_all_comes_back(rig: &Rig) {
    let (mut p, _region, key) = budgeted(rig, |_| {});
    for round in 0..3 {
        assert_eq!(p.a.free().read_credits, BUDGET);
        let _ = spend(&mut p, key);
        assert_eq!(p.a.free().read_credits, BUDGET - 1200);
        p.a.pending_add(p.ab, round).unwrap();
        p.flush();
    }
    let _ = (p.a.get_bcopy(p.ab, key, 500).unwrap(), p.a.get_short(p.ab, key, 8).unwrap());
    assert_eq!(p.a.free().read_credits, BUDGET - 508);
    p.flush();
    assert_eq!(p.a.free().read_credits, BUDGET);
    p.deliver_in_order(3);
}

fn a_get_over_the_size_limit_costs_nothing(rig: &Rig) {
    let (mut p, _region, key) = budgeted(rig, |_| {});
    assert_eq!(p.a.capabilities().max_get_zcopy, 400);
    assert_changes_nothing(&mut p, |p| {
        assert_eq!(get(&mut p.a, p.ab, key, 401), Err(Invalid::TooLong { limit: 400 }.into()));
    });
}

fn a_get_refused_for_anything_else_costs_nothing(rig: &Rig) {
    rig.account_for_messages();
    let (mut p, _region, key) = budgeted(rig, |c| c.tx_queue_len = 4);
    assert_changes_nothing(&mut p, |p| {
        p.a.device().refuse_posts(3);
        assert_refused(&mut p.a, Operation::GETS, p.ab, key, Error::TryAgain(Resource::Device));
    });
    p.a.send_until_refused(p.ab, 0);
    assert_refused(&mut p.a, Operation::GETS, p.ab, key, Error::TryAgain(Resource::SendQueue));
    assert_eq!(p.a.free().read_credits, BUDGET);
}

fn without_read_credits_every_operation_waits(rig: &Rig) {
    let (mut p, _region, key) = budgeted(rig, |_| {});
    let _ = spend(&mut p, key);
    assert_refused(&mut p.a, Operation::ALL, p.ab, key, NO_CREDITS);

    // In UCX other endpoints wait too. Here they do once they have a get in flight.
    let (mut p, _region, key) =
        budgeted(rig, |c| (c.max_endpoints, c.tx_get_bytes) = (2, Some(400)));
    for to in [p.ab, p.link().ab] {
        p.a.send(to, 0).unwrap();
        let _ = get(&mut p.a, to, key, 400).unwrap();
        assert_refused(&mut p.a, Operation::ALL, to, key, NO_CREDITS);
    }
}

fn messages_queued_for_read_credits_go_before_a_direct_one(rig: &Rig) {
    let (mut p, _region, key) = budgeted(rig, |_| {});

    let _ = spend(&mut p, key);
    (0..5).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());
    p.retry(|p| p.a.send(p.ab, 5));
    p.deliver_in_order(6);
}

fn a_message_from_a_gets_completion_does_not_pass_queued_ones(rig: &Rig) {
    let (mut p, _region, key) = budgeted(rig, |_| {});
    let _ = spend(&mut p, key);
    (0..5).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());
    let (to, mut next) = (p.ab, 5);
    p.a.on_completion(move |context, _| {
        if context.am_short(to, ID, next, &[]).is_err() {
            context.pending_add(to, next).unwrap();
        }
        next += 1;
    });
    p.deliver_in_order(8);
}

/// UCX never returns the credits of a get that has no completion.
fn a_get_that_is_abandoned_or_fails_returns_its_credits(rig: &Rig) {
    let (mut p, _region, key) = budgeted(rig, |_| {});
    let free = p.a.free();
    for end in ["flush", "failure", "destroy"] {
        if end == "failure" {
            p.a.device().fail_completion(0, Fault::Unreachable);
        }
        spend(&mut p, key).into_iter().for_each(|get| p.a.abandon(get).unwrap());
        if end == "destroy" {
            p.a.destroy_endpoint(p.ab).unwrap();
        }
        p.until(end, |p| p.a.free() == free);
        reconnect(&mut p);
    }
}

/// On loopback alone, where a message that finds no buffer holds up the gets behind it.
#[test]
fn stuck_peers_keep_only_their_share_and_stop_nobody_elses_gets() {
    let hub = config(|c| c.tx_get_bytes = Some(BUDGET as u64));
    let mut star = loopback_rig().star(&hub, &config(|c| c.rx_queue_len = 1), 4);
    let regions =
        Vec::from_iter(star.spokes.iter_mut().map(|s| s.region(&[7; 2000], Access::READ)));
    let Star { hub, links, .. } = &mut star;
    // Each borrows while it holds less than eight times what is free. The third's one get overdraws the budget.
    for (spoke, len, share) in [(0, 100, 9), (1, 100, 1), (2, 2000, 1)] {
        let (to, key) = (links[spoke].ab, regions[spoke].1);
        (0..2).for_each(|number| hub.send(to, number).unwrap());
        let refusal = |taken| Some((taken, get(hub, to, key, len).err()?));
        assert_eq!((0..100).find_map(refusal), Some((share, NO_CREDITS)));

        for _ in 0..10 {
            let got = get(hub, links[3].ab, regions[3].1, 400).unwrap();
            let done = hub.until_some("the get", |hub| hub.try_finish(got));
            assert_eq!(*done.into_buffer(), [7; 400]);
        }
    }
    assert_eq!(hub.free().read_credits, BUDGET - 3000);
    star.until("the budget", |star| star.hub.free().read_credits == BUDGET);
}
