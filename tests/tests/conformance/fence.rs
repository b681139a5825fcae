//! Fences.
//!
//! In UCX only a get or a fetching atomic waits for a fence. Here whichever operation comes next
//! does, so that get, fence, put works. The tests that count fence flags run on loopback alone,
//! because Soft-RoCE is not given any.

use rclink::FenceMode;

use crate::prelude::*;

on_every_backend!(
    a_fence_does_nothing_in_mode_none,
    #[not_on_tcp = "the device has no gets or atomics for a fence to order"]
    {
        a_fetching_add_after_a_fence_sees_the_posted_add,
        without_the_devices_help_the_next_operation_waits_for_earlier_fetches,
        a_get_does_not_see_a_put_that_follows_a_fence,
        a_fenced_message_that_is_retransmitted_does_not_wait_for_a_later_get,
    }
);

fn fenced(node: &Node) -> u64 {
    node.device().tally().fenced
}

fn a_fetching_add_after_a_fence_sees_the_posted_add(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::ATOMIC);
    for round in 1..=20 {
        p.a.atomic_post(p.ab, key, Atomic::Add(3_u64)).unwrap();
        p.a.fence(p.ab).unwrap();
        let fetch = p.retry(|p| p.a.atomic_fetch(p.ab, key, Atomic::Add(0_u64)));
        assert_eq!(p.finish(fetch).value, Ok(3 * round));
    }
}

#[test]
fn only_the_next_operation_of_any_kind_pays_for_a_fence() {
    let rig = loopback_rig();
    let mut p = rig.pair(&config(|c| c.fence_mode = FenceMode::Weak));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    for (fences, operation) in (1..).zip(Operation::ALL) {
        let _ = p.a.get_short(p.ab, key, 8).unwrap();
        (0..2).for_each(|_| p.a.fence(p.ab).unwrap());
        assert_eq!(fenced(&p.a), fences - 1);
        for _ in 0..2 {
            operation.post(&mut p.a, p.ab, key);
            assert_eq!(fenced(&p.a), fences, "{operation:?}");
        }
        p.flush();
    }
}

#[test]
fn a_refused_operation_leaves_the_fence_for_the_next() {
    let rig = loopback_rig();
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    p.a.atomic_post(p.ab, key, Atomic::Add(1_u64)).unwrap();
    p.a.fence(p.ab).unwrap();
    p.a.device().block_posts(true);
    assert_refused(&mut p.a, Operation::ALL, p.ab, key, Error::TryAgain(Resource::Device));
    p.a.device().block_posts(false);
    // Nor does control traffic use it up.
    p.a.check(p.ab).unwrap();
    let before = fenced(&p.a);
    p.a.put_short(p.ab, key, &[1]).unwrap();
    assert_eq!(fenced(&p.a), before + 1);
}

#[test]
fn an_iface_fence_is_paid_once_by_each_endpoint() {
    let rig = loopback_rig();
    let mut p = rig.pair(&config(|_| {}));
    let endpoints = [p.ab, p.link().ab];
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    for endpoint in endpoints {
        let _ = p.a.get_short(endpoint, key, 8).unwrap();
        // A message opens the fast path for the next.
        p.a.send(endpoint, 0).unwrap();
    }
    p.a.fence_all();
    for (fences, to) in (1..).zip(endpoints) {
        (0..2).for_each(|number| p.a.send(to, number).unwrap());
        assert_eq!(fenced(&p.a), fences);
    }
    // An endpoint's own fence is nothing to the others.
    p.a.fence(endpoints[0]).unwrap();
    p.a.send(endpoints[1], 2).unwrap();
    assert_eq!(fenced(&p.a), 2);
    p.a.send(endpoints[0], 2).unwrap();
    assert_eq!(fenced(&p.a), 3);
}

#[test]
fn an_idle_endpoint_still_owes_its_fence_after_the_counter_would_wrap() {
    let rig = loopback_rig();
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    let _ = p.a.get_short(p.ab, key, 8).unwrap();
    (0..1 << 16).for_each(|_| p.a.fence_all());
    p.a.send(p.ab, 0).unwrap();
    assert_eq!(fenced(&p.a), 1);
}

fn a_fence_does_nothing_in_mode_none(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.fence_mode = FenceMode::None));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    for operation in Operation::all_of(&p.a) {
        p.a.fence(p.ab).unwrap();
        p.a.fence_all();
        operation.post(&mut p.a, p.ab, key);
    }
    assert_eq!(fenced(&p.a), 0);
}

fn without_the_devices_help_the_next_operation_waits_for_earlier_fetches(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair_on(&config(|_| {}), |device| device.without(Feature::Fence));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let fetches = [Operation::GETS, Operation::ATOMICS].concat();
    for (number, fetch) in (0..).zip(&fetches) {
        fetch.post(&mut p.a, p.ab, key);
        if number % 2 == 0 {
            p.a.fence(p.ab).unwrap()
        } else {
            p.a.fence_all()
        }
        // The first refusal asks for the completion that a posted atomic would not give.
        let held = Error::TryAgain(Resource::Fence);
        assert_eq!(p.a.send(p.ab, number), Err(held));
        assert_refused(&mut p.a, Operation::ALL, p.ab, key, held);
        p.a.pending_add(p.ab, number).unwrap();
        p.deliver_in_order(number + 1);
    }
    // With no fetch before it, a fence holds nothing up. Nor does a fetch after it.
    p.a.fence(p.ab).unwrap();
    fetches.iter().for_each(|fetch| _ = fetch.post(&mut p.a, p.ab, key));
    assert_eq!(fenced(&p.a), 0);
}

/// What a get of a word finds when a put to it follows, and how many works had a fence.
fn get_then_put(mut p: Pair, fence: bool) -> (Vec<u8>, u64) {
    let (region, key) = p.b.region(b"old", Access::all());
    let got = p.a.get_short(p.ab, key, 3).unwrap();
    if fence {
        p.a.fence(p.ab).unwrap();
    }
    (0..2).for_each(|_| p.retry(|p| p.a.put_short(p.ab, key, b"new")));
    p.flush();
    assert_eq!(read(&region, 3), b"new");
    (p.finish(got).bytes, fenced(&p.a))
}

fn a_get_does_not_see_a_put_that_follows_a_fence(rig: &Rig) {
    assert_eq!(get_then_put(rig.pair(&config(|_| {})), true).0, b"old");
}

/// Soft-RoCE never retransmits a fenced work once a later get or atomic has been started.
fn a_fenced_message_that_is_retransmitted_does_not_wait_for_a_later_get(rig: &Rig) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 1));
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    p.a.send(p.ab, 0).unwrap();
    p.a.fence(p.ab).unwrap();
    // It finds no receive buffer.
    p.a.send(p.ab, 1).unwrap();
    let got = p.a.get_short(p.ab, key, 8).unwrap();
    p.a.settle();
    p.deliver_in_order(2);
    assert_eq!(p.finish(got).status, Ok(()));
}

#[test]
fn a_fence_is_needed_and_is_enough_on_a_device_that_reorders() {
    let rig = Rig::new(backend::Loopback::reordering());
    let config = config(|_| {});
    assert_eq!(get_then_put(rig.pair(&config), false), (b"new".into(), 0));
    assert_eq!(get_then_put(rig.pair(&config), true), (b"old".into(), 1));
    let unaided = rig.pair_on(&config, |device| device.without(Feature::Fence));
    assert_eq!(get_then_put(unaided, true), (b"old".into(), 0));
}
