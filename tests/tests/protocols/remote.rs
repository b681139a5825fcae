//! Puts and gets of any length, and what orders them.

use rclink::proto::Operation;
use rclink::{Access, Atomic, AtomicMode, Region, RegionKey};

use crate::prelude::*;

on_every_backend!(
    puts_and_gets_move_any_length_by_every_protocol,
    long_puts_and_gets_survive_try_again_and_the_smallest_settings,
    a_put_or_get_that_its_key_does_not_allow_sends_nothing,
    a_put_with_a_revoked_key_fails_and_changes_nothing,
    a_flush_ends_only_after_all_that_was_queued,
    flush_all_covers_every_peer,
    a_fence_orders_what_follows_it,
    a_fence_outlives_the_canceled_request_behind_it,
);

without_rma!(
    long_puts_and_gets_survive_try_again_and_the_smallest_settings,
    a_put_or_get_that_its_key_does_not_allow_sends_nothing,
    a_flush_ends_only_after_all_that_was_queued,
    flush_all_covers_every_peer,
    a_fence_orders_what_follows_it,
    a_fence_outlives_the_canceled_request_behind_it,
);

pub fn target(w: &mut Station, len: usize) -> (Region, RegionKey) {
    w.region(&vec![0; len], AtomicMode::Cpu, Access::all())
}

/// Puts and gets `len` bytes at an odd offset, blocking and not.
pub fn round_trip(p: &mut Duo, region: &mut Region, key: &RegionKey, len: usize) {
    println!("{len} bytes");
    for is_blocking in [true, false] {
        let (bytes, mut expected) = (pattern(is_blocking.into(), len), vec![0; region.len()]);
        region.write(0, &expected).unwrap();
        expected[3..][..len].copy_from_slice(&bytes);
        let mut read = vec![0; len];
        if is_blocking {
            p.a.put(p.ab, key, 3, &bytes, driving(&mut p.b)).unwrap();
            p.a.flush(p.ab, driving(&mut p.b)).unwrap();
            assert!(contents(region) == expected);
            p.a.get(p.ab, key, 3, &mut read, driving(&mut p.b)).unwrap();
        } else {
            let put = p.a.start_put(p.ab, key, 3, plain(&bytes)).unwrap();
            p.a.fence(p.ab).unwrap();
            let get = p.a.start_get(p.ab, key, 3, plain(&read)).unwrap();
            read = p.on_a(get).into_result().unwrap().to_vec();
            assert!(
                p.on_a(put).into_result().unwrap()[..] == bytes && contents(region) == expected
            );
        }
        assert!(read == bytes);
    }
}

fn puts_and_gets_move_any_length_by_every_protocol(rig: &Rig) {
    for (protocol, suffix) in Protocol::ALL.into_iter().zip(["short", "bcopy", "zcopy"]) {
        let mut p = protocol.duo(rig);
        let suffix = if rig.has_rma() { suffix } else { "am" };
        assert_eq!(protocol_for(&p, Operation::Put, 8), format!("put_{suffix}"));
        assert_eq!(protocol_for(&p, Operation::Get, 8), format!("get_{suffix}"));
        let can = *p.a.ifaces()[0].capabilities();
        let limits = [can.max_put_short, can.max_get_short, can.max_put_bcopy, can.max_get_bcopy];
        let edges = limits.into_iter().chain([1, 2048, LARGE]).filter(|&edge| edge <= LARGE);
        let (mut region, key) = target(&mut p.b, LARGE + 4);
        around(edges).into_iter().for_each(|len| round_trip(&mut p, &mut region, &key, len));
        p.b.revoke(&mut region).unwrap();
        p.until_idle();
    }
}

fn long_puts_and_gets_survive_try_again_and_the_smallest_settings(rig: &Rig) {
    let mut odds = Odds::NEVER;
    (odds.full_queue, odds.delay) = (2, 8);
    for protocol in [Protocol::Copy, Protocol::ZeroCopy] {
        let mut config = Config::small();
        (config.segment_size, config.max_get_zcopy) = (64, Some(300));
        protocol.force(&mut config.worker);
        let mut p = rig.duo_on(&config, |device| device.with_odds(1, odds));
        let (mut region, key) = target(&mut p.b, SEVERAL + 4);
        for len in [0, 63, 64, 65, 300, 301, SEVERAL] {
            round_trip(&mut p, &mut region, &key, len);
        }
    }
}

fn a_put_or_get_that_its_key_does_not_allow_sends_nothing(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (_readable, read_only) = p.b.region(&[0; 64], AtomicMode::Device, Access::READ);
    let (_writable, write_only) = p.b.region(&[0; 64], AtomicMode::Device, Access::WRITE);
    let denied = Err(Invalid::AccessDenied.into());
    assert_eq!(p.a.put(p.ab, &read_only, 0, &[1], SECOND), denied);
    assert_eq!(p.a.get(p.ab, &write_only, 0, &mut [0], SECOND), denied);
    for (offset, len) in [(0, 65), (1, 64), (64, 1), (65, 0), (u64::MAX, 1), (u64::MAX, 0)] {
        let put = p.a.start_put(p.ab, &write_only, offset, plain(&vec![1; len])).unwrap_err();
        let get = p.a.start_get(p.ab, &read_only, offset, plain(&vec![1; len])).unwrap_err();
        for refused in [put, get] {
            assert_eq!((refused.error, refused.returned.len()), (Invalid::OutOfBounds.into(), len));
        }
    }
    assert!(p.a.device().tally().work_requests == 0 && p.a.is_idle());
}

fn a_put_with_a_revoked_key_fails_and_changes_nothing(rig: &Rig) {
    for protocol in [Protocol::Copy, Protocol::ZeroCopy] {
        let mut p = protocol.duo(rig);
        let (mut region, key) = target(&mut p.b, SEVERAL);
        p.b.revoke(&mut region).unwrap();
        let put = p.a.put(p.ab, &key, 0, &[1; SEVERAL], driving(&mut p.b));
        let flushed = put.and_then(|()| p.a.flush(p.ab, driving(&mut p.b)));
        if rig.has_rma() {
            assert!(matches!(flushed, Err(Error::ConnectionLost(_))), "{flushed:?}");
            assert!(p.a.status(p.ab).is_err());
        } else {
            // The target's CPU refuses it, which costs only that put.
            assert_eq!((flushed, p.a.status(p.ab)), (Err(Invalid::AccessDenied.into()), Ok(())));
        }
        assert!(contents(&region) == [0; SEVERAL]);
        p.until_idle();
    }
}

fn a_flush_ends_only_after_all_that_was_queued(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|c| {
        c.tx_queue_len = 2;
        Protocol::Copy.force(&mut c.worker);
    }));
    let ((region, key), bytes) = (target(&mut p.b, LARGE), pattern(0, LARGE));
    p.a.device().block_posts(true);
    for (index, part) in bytes.chunks(SEVERAL).enumerate() {
        let put = p.a.start_put(p.ab, &key, (index * SEVERAL) as u64, plain(part)).unwrap();
        p.a.abandon(put).unwrap();
    }
    let flush = p.a.start_flush(p.ab).unwrap();
    p.settle();
    assert_eq!((p.a.is_finished(flush), p.a.poll_flush_all()), (Ok(false), false));
    p.a.device().block_posts(false);
    assert_eq!(p.on_a(flush).status, Ok(()));
    assert!(contents(&region) == bytes);
}

fn flush_all_covers_every_peer(rig: &Rig) {
    let mut c = rig.crowd(&worker_config(|config| config.tx_queue_len = 2), 2);
    let [first, second] = [0, 1].map(|spoke| target(&mut c.spokes[spoke], LARGE));
    for (&to, (_, key)) in c.to_spoke.iter().zip([&first, &second]) {
        let put = c.hub.start_put(to, key, 8, plain(&[1; LARGE - 8])).unwrap();
        c.hub.abandon(put).unwrap();
        (0..20).for_each(|_| c.hub.post_atomic(to, key, 0, Atomic::Add(1_u64)).unwrap());
    }
    let [a, b] = c.spokes.try_into().unwrap();
    let mut spokes = Duo { a, b, ab: c.to_hub[0], ba: c.to_hub[1] };
    c.hub.flush_all(driving(&mut spokes)).unwrap();
    for (region, _) in [first, second] {
        assert!(region.load(0) == Ok(20_u64) && contents(&region)[8..] == [1; LARGE - 8]);
    }
}

fn a_fence_orders_what_follows_it(rig: &Rig) {
    // With no atomics in the device, the target's CPU performs them, and later than any put.
    let mut p = rig.duo_on(&defaults(), |device| device.without(Feature::Atomics));
    let (region, key) = target(&mut p.b, LARGE);
    for round in 1..=8_u8 {
        let word = u64::from_ne_bytes([round; 8]);
        p.a.post_atomic(p.ab, &key, 0, Atomic::Swap(0_u64)).unwrap();
        p.a.fence(p.ab).unwrap();
        let put = p.a.start_put(p.ab, &key, 0, plain(&[round; LARGE])).unwrap();
        p.a.fence(p.ab).unwrap();
        let (send, receive) = (p.a.offer(p.ab, TAG, &[]), p.b.ask(TAG, 0));
        assert_received(p.on_b(receive), &[]);
        assert!(contents(&region) == [round; LARGE]);
        assert_eq!([p.on_a(put).status, p.on_a(send).status], [Ok(()); 2]);

        p.a.post_atomic(p.ab, &key, 0, Atomic::Add(1_u64)).unwrap();
        p.a.fence(p.ab).unwrap();
        let mut read = [0; 8];
        p.a.get(p.ab, &key, 0, &mut read, driving(&mut p.b)).unwrap();
        assert_eq!(u64::from_ne_bytes(read), word + 1);
    }
}

#[test]
fn a_fence_holds_on_a_device_that_reorders() {
    a_fence_orders_what_follows_it(&Rig::new(backend::Loopback::reordering()));
}

fn a_fence_outlives_the_canceled_request_behind_it(rig: &Rig) {
    let mut p = rig.duo_on(&defaults(), |device| device.without(Feature::Atomics));
    let (region, key) = target(&mut p.b, 8);
    p.a.post_atomic(p.ab, &key, 0, Atomic::Swap(0_u64)).unwrap();
    p.a.fence(p.ab).unwrap();
    let canceled = p.a.start_put(p.ab, &key, 0, plain(&[1; 8])).unwrap();
    p.a.cancel(canceled).unwrap();
    p.a.put(p.ab, &key, 0, &[2; 8], driving(&mut p.b)).unwrap();
    p.a.flush(p.ab, driving(&mut p.b)).unwrap();
    assert_eq!((p.on_a(canceled).status, contents(&region)), (Err(Error::Canceled), vec![2; 8]));
}
