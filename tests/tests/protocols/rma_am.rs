//! Puts, gets and atomics in messages, on a device that only sends.

use rclink::proto::Operation;
use rclink::{Access, Atomic, AtomicMode, Region, RegionKey};

use crate::prelude::*;
use crate::remote::{round_trip, target};

without_rma!(
    any_length_is_put_and_fetched,
    a_get_of_several_parts_works_with_one_reply_record_or_many,
    puts_wait_for_no_answer_until_they_are_flushed,
    a_flush_and_a_close_wait_for_the_targets_program,
    a_worker_is_drained_only_once_its_puts_are_in_place,
    a_revoked_key_costs_only_its_operation,
    a_region_may_be_revoked_in_the_middle_of_a_reply,
    a_stopped_get_ends_at_once_and_its_reply_is_dropped,
    a_stopped_get_asks_for_no_more,
    a_fence_keeps_a_put_behind_a_long_get,
    a_long_reply_takes_turns_with_other_traffic,
    both_sides_put_and_get_at_once,
    a_target_may_close_in_the_middle_of_a_reply,
    a_target_that_stops_is_failed_by_the_stall_timeout,
    atomics_on_a_device_region_are_the_targets,
);

on_tcp!(
    any_length_is_put_and_fetched,
    a_get_of_several_parts_works_with_one_reply_record_or_many,
    puts_wait_for_no_answer_until_they_are_flushed,
    a_flush_and_a_close_wait_for_the_targets_program,
    a_worker_is_drained_only_once_its_puts_are_in_place,
    a_revoked_key_costs_only_its_operation,
    a_region_may_be_revoked_in_the_middle_of_a_reply,
    a_stopped_get_ends_at_once_and_its_reply_is_dropped,
    a_stopped_get_asks_for_no_more,
    a_fence_keeps_a_put_behind_a_long_get,
    a_long_reply_takes_turns_with_other_traffic,
    both_sides_put_and_get_at_once,
    a_target_may_close_in_the_middle_of_a_reply,
    a_target_that_stops_is_failed_by_the_stall_timeout,
    atomics_on_a_device_region_are_the_targets,
);

/// The most that one GET asks for.
const PART: usize = 1 << 20;
const DENIED: Result<(), Error> = Err(Error::Invalid(Invalid::AccessDenied));

fn source(w: &mut Station, bytes: &[u8]) -> (Region, RegionKey) {
    w.region(bytes, AtomicMode::Device, Access::all())
}

fn start_get(p: &mut Duo, key: &RegionKey) -> Request<Buffer> {
    p.a.start_get(p.ab, key, 0, plain(&vec![0; key.len() as usize])).unwrap()
}

fn sends(w: &Station) -> u64 {
    w.device().tally().sends
}

/// Starts a get of all of a long region, and waits until its reply has begun.
fn begin_long_get(p: &mut Duo, key: &RegionKey) -> Request<Buffer> {
    let (before, get) = (sends(&p.b), start_get(p, key));
    p.until("the reply to begin", |p| sends(&p.b) > before + 4);
    assert_eq!(p.a.is_finished(get), Ok(false));
    get
}

fn any_length_is_put_and_fetched(rig: &Rig) {
    for protocol in [Protocol::Short, Protocol::Copy, Protocol::ZeroCopy] {
        let mut p = rig.duo(&protocol.config());
        for len in [0, 8, LARGE] {
            assert_eq!(protocol_for(&p, Operation::Put, len), "put_am");
            assert_eq!(protocol_for(&p, Operation::Get, len), "get_am");
        }
        let segment = p.a.ifaces()[0].capabilities().max_am_bcopy;
        let (put, get) = (segment - 14, segment - 25);
        let (mut region, key) = target(&mut p.b, LARGE + 4);
        for len in around([1, put, 2 * put, 8 * put, get, 2 * get, 8 * get, LARGE]) {
            round_trip(&mut p, &mut region, &key, len);
        }
        p.b.revoke(&mut region).unwrap();
        p.until_idle();
    }
}

fn a_get_of_several_parts_works_with_one_reply_record_or_many(rig: &Rig) {
    for (messages, len) in [(1, 2 * PART + 1), (32, 2 * PART), (32, PART + 1)] {
        let mut p = rig.duo(&worker_config(|c| c.worker.unexpected_messages = messages));
        let bytes = pattern(1, len);
        let (_region, key) = source(&mut p.b, &bytes);
        let get = start_get(&mut p, &key);
        assert!(p.on_a(get).into_result().unwrap()[..] == bytes);
    }
}

fn puts_wait_for_no_answer_until_they_are_flushed(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    assert_works(&mut p);
    p.drain();
    let ((region, key), before) = (target(&mut p.b, 20), sends(&p.b));
    for index in 0..20 {
        let put = p.a.start_put(p.ab, &key, index.into(), vec![index]).unwrap();
        p.a.fence(p.ab).unwrap();
        // On a socket, a burst waits for the sender's own next poll.
        if p.a.ifaces()[0].capabilities().backend == "tcp" {
            p.a.poll();
        }
        assert_eq!(p.a.take(put).unwrap().unwrap().status, Ok(()));
    }
    p.until("the puts", |_| contents(&region) == Vec::from_iter(0..20));
    assert_eq!(sends(&p.b), before);
    p.a.flush(p.ab, driving(&mut p.b)).unwrap();
    p.a.flush(p.ab, driving(&mut p.b)).unwrap();
    assert_eq!(sends(&p.b), before + 1, "one FLUSH_REPLY answers for them all");
}

fn a_flush_and_a_close_wait_for_the_targets_program(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (region, key) = target(&mut p.b, SEVERAL);
    for byte in [1, 2] {
        p.a.put(p.ab, &key, 0, &[byte; SEVERAL], driving(&mut p.b)).unwrap();
        let request = if byte == 1 { p.a.start_flush(p.ab) } else { p.a.start_close(p.ab) };
        p.a.settle();
        assert_eq!(p.a.is_finished(request.unwrap()), Ok(false));
        assert_eq!(p.on_a(request.unwrap()).status, Ok(()));
        assert!(contents(&region) == [byte; SEVERAL]);
    }
}

fn a_worker_is_drained_only_once_its_puts_are_in_place(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (region, key) = target(&mut p.b, 8);
    for byte in [1, 2] {
        p.a.put(p.ab, &key, 0, &[byte; 8], driving(&mut p.b)).unwrap();
        assert!(!p.a.poll_drained());
        p.a.settle();
        assert!(!p.a.poll_drained() && !p.a.poll_flush_all());
    }
    // The second put went behind the first FLUSH, so it needs another.
    p.until("the drain", |p| p.a.poll_drained());
    assert_eq!(contents(&region), [2; 8]);
}

fn a_revoked_key_costs_only_its_operation(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (mut region, stale) = source(&mut p.b, &[7; SEVERAL]);
    p.b.revoke(&mut region).unwrap();
    // It has the same address and the same slot again.
    let key = p.b.expose(&mut region, Access::all()).unwrap();
    let mut read = [0; SEVERAL];
    assert_eq!(p.a.get(p.ab, &stale, 0, &mut read, driving(&mut p.b)), DENIED);
    p.a.put(p.ab, &stale, 0, &[1; SEVERAL], driving(&mut p.b)).unwrap();
    p.a.put(p.ab, &key, 0, &[2], driving(&mut p.b)).unwrap();
    // This has no way to report it, so it leaves that to the next flush.
    p.a.flush_all(driving(&mut p.b)).unwrap();
    assert_eq!(p.a.flush(p.ab, driving(&mut p.b)), DENIED);
    assert!(read == [0; SEVERAL] && contents(&region)[1..] == [7; SEVERAL - 1]);
    p.a.put(p.ab, &key, 1, &[3], driving(&mut p.b)).unwrap();
    assert_eq!(p.a.flush(p.ab, driving(&mut p.b)), Ok(()));
    assert_eq!(contents(&region)[..3], [2, 3, 7]);
}

fn a_region_may_be_revoked_in_the_middle_of_a_reply(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (mut region, key) = source(&mut p.b, &vec![1; 3 * PART]);
    let get = begin_long_get(&mut p, &key);
    p.b.revoke(&mut region).unwrap();
    let mut private = region.into_buffer().unwrap();
    private.fill(2);
    let ended = p.on_a(get);
    assert_eq!(ended.status, DENIED);
    assert!(ended.data[0] == 1 && !ended.data.contains(&2));
    assert_eq!(p.a.flush(p.ab, driving(&mut p.b)), Ok(()));
    assert_works(&mut p);
}

fn a_stopped_get_ends_at_once_and_its_reply_is_dropped(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (_first, ones) = source(&mut p.b, &[1; LARGE]);
    let (_second, twos) = source(&mut p.b, &[2; LARGE]);
    let (mut lent, tick) = ([0; LARGE], Duration::from_millis(1));
    let timed_out = p.a.get(p.ab, &ones, 0, &mut lent, (tick, || rig.clock.advance(tick)));
    assert_eq!(timed_out, Err(Error::TimedOut));
    let canceled = start_get(&mut p, &ones);
    p.a.cancel(canceled).unwrap();
    let ended = p.a.take(canceled).unwrap().unwrap();
    // This takes the place of those in the table of requests.
    let next = start_get(&mut p, &twos);
    assert!(p.on_a(next).into_result().unwrap()[..] == [2; LARGE]);
    assert_eq!(ended.status, Err(Error::Canceled));
    assert!(lent == [0; LARGE] && ended.data[..] == [0; LARGE]);
}

fn a_stopped_get_asks_for_no_more(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|c| c.worker.unexpected_messages = 1));
    let (_region, key) = source(&mut p.b, &vec![1; 4 * PART]);
    let get = begin_long_get(&mut p, &key);
    p.a.cancel(get).unwrap();
    assert_eq!(p.a.take(get).unwrap().unwrap().status, Err(Error::Canceled));
    p.a.flush(p.ab, driving(&mut p.b)).unwrap();
    assert!(sends(&p.b) < 2 * PART as u64 / 1024);
}

fn a_fence_keeps_a_put_behind_a_long_get(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (region, key) = source(&mut p.b, &vec![1; PART]);
    let get = start_get(&mut p, &key);
    p.a.fence(p.ab).unwrap();
    p.a.put(p.ab, &key, PART as u64 - 8, &[2; 8], driving(&mut p.b)).unwrap();
    assert!(!p.on_a(get).into_result().unwrap().contains(&2));
    p.a.flush(p.ab, driving(&mut p.b)).unwrap();
    assert_eq!(contents(&region)[PART - 8..], [2; 8]);
}

fn a_long_reply_takes_turns_with_other_traffic(rig: &Rig) {
    rig.account_for_messages();
    let mut p = rig.duo(&worker_config(|c| c.tx_queue_len = 4));
    let (_region, key) = source(&mut p.b, &vec![1; 2 * PART]);
    let (_word, word) = source(&mut p.b, &[0; 8]);
    let (_sink, sink) = target(&mut p.a, 2 * PART);
    let get = begin_long_get(&mut p, &key);

    // These need the target's control messages, its ordered queue and its bulk queue.
    assert_eq!(p.a.atomic(p.ab, &word, 0, Atomic::Add(1_u64), driving(&mut p.b)), Ok(0));
    transfer(&mut p, TAG, LARGE, true);
    let (send, receive) = (p.b.offer(p.ba, TAG, &[3; LARGE]), p.a.ask(TAG, LARGE));
    assert_received(p.on_a(receive), &[3; LARGE]);
    assert_eq!((p.on_b(send).status, p.a.is_finished(get)), (Ok(()), Ok(false)));

    // Nor does the target's own traffic starve the reply.
    let puts = [(); 2].map(|()| p.b.start_put(p.ba, &sink, 0, vec![4; 2 * PART]).unwrap());
    assert_eq!((p.on_a(get).status, p.b.is_finished(puts[1])), (Ok(()), Ok(false)));
}

fn both_sides_put_and_get_at_once(rig: &Rig) {
    let mut odds = Odds::NEVER;
    (odds.full_queue, odds.delay) = (3, 5);
    let mut config = Config::small();
    (config.segment_size, config.worker.max_requests) = (64, 64);
    let mut p = rig.duo_on(&config, |device| device.with_odds(1, odds));
    let bytes = pattern(0, SEVERAL);
    let whole = [&bytes[..], &[0; SEVERAL]].concat();
    let regions = [source(&mut p.a, &whole), source(&mut p.b, &whole)];
    let start = |w: &mut Station, to, key| {
        let pair = |_| {
            let get = w.start_get(to, key, 0, plain(&[0; SEVERAL])).unwrap();
            [get, w.start_put(to, key, SEVERAL as u64, plain(&bytes)).unwrap()]
        };
        (Vec::from_iter((0..8).flat_map(pair)), w.start_flush(to).unwrap())
    };
    let (from_a, flush_a) = start(&mut p.a, p.ab, &regions[1].1);
    let (from_b, flush_b) = start(&mut p.b, p.ba, &regions[0].1);
    assert_eq!([p.on_a(flush_a).status, p.on_b(flush_b).status], [Ok(()); 2]);
    for (w, requests) in [(&mut p.a, from_a), (&mut p.b, from_b)] {
        for request in requests {
            assert!(w.take(request).unwrap().unwrap().into_result().unwrap()[..] == bytes);
        }
    }
    assert!(regions.iter().all(|(region, _)| contents(region)[SEVERAL..] == bytes));
}

fn a_target_may_close_in_the_middle_of_a_reply(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (mut region, key) = source(&mut p.b, &vec![1; 8 * PART]);
    // Each round would leak reply records if a peer's end kept them.
    for _ in 0..5 {
        let get = begin_long_get(&mut p, &key);
        p.b.close(p.ba, driving(&mut p.a)).unwrap();
        assert_eq!(p.on_a(get).status, Err(Error::Closed));
        p.a.abort(p.ab).unwrap();
        p.settle();
        (p.ab, p.ba) = introduce(&mut p.a, &mut p.b);
    }
    p.b.revoke(&mut region).unwrap();
    assert_works(&mut p);
}

fn a_target_that_stops_is_failed_by_the_stall_timeout(rig: &Rig) {
    const PATIENCE: Duration = Duration::from_millis(200);
    for is_get in [true, false] {
        let mut p = rig.duo(&worker_config(|c| c.stall_timeout = Some(PATIENCE)));
        let (_region, key) = source(&mut p.b, &vec![1; PART]);
        // A reply that keeps coming is progress, however long it takes.
        let (start, slow) = (p.a.now(), start_get(&mut p, &key));
        p.until("the slow get", |p| {
            rig.clock.advance(PATIENCE / 8);
            p.a.is_finished(slow).unwrap()
        });
        assert!(p.on_a(slow).status.is_ok() && p.a.now().since(start) > PATIENCE);

        if is_get {
            _ = start_get(&mut p, &key);
        } else {
            p.a.put(p.ab, &key, 0, &[2], SECOND).unwrap();
            assert!(!p.a.poll_flush_all());
        }
        (0..16).for_each(|_| p.a.pass(PATIENCE / 4));
        assert_eq!(p.a.status(p.ab), Err(Error::ConnectionLost(Fault::Stalled)));
    }
}

fn atomics_on_a_device_region_are_the_targets(rig: &Rig) {
    crate::atomics::check_every_atomic(&mut rig.duo(&defaults()), AtomicMode::Device);
}

#[test]
fn a_target_whose_device_has_atomics_performs_none_on_a_device_region() {
    let (rig, config) = (loopback_rig(), defaults());
    let a = rig.station_on(&config, |device| device.without(Feature::Atomics));
    let mut p = Duo::new(a, rig.station(&config));
    let (region, key) = source(&mut p.b, &[0; 8]);
    let added = p.a.atomic(p.ab, &key, 0, Atomic::Add(1_u64), driving(&mut p.b));
    assert_eq!((added.map(drop), contents(&region)), (DENIED, vec![0; 8]));
}

#[test]
fn the_devices_reads_and_atomics_do_not_overtake_a_put_in_messages() {
    let mut p = loopback_rig().duo_on(&defaults(), |device| device.without(Feature::Write));
    assert_eq!(protocol_for(&p, Operation::Put, 8), "put_am");
    assert_ne!(protocol_for(&p, Operation::Get, 8), "get_am");
    let (region, key) = source(&mut p.b, &[0; 8]);
    let put = |p: &mut Duo, word: u64| p.a.put(p.ab, &key, 0, &word.to_ne_bytes(), SECOND).unwrap();

    let mut read = [0; 8];
    put(&mut p, 10);
    p.a.get(p.ab, &key, 0, &mut read, driving(&mut p.b)).unwrap();
    assert_eq!(u64::from_ne_bytes(read), 10);
    put(&mut p, 20);
    assert_eq!(p.a.atomic(p.ab, &key, 0, Atomic::Add(1_u64), driving(&mut p.b)), Ok(20));
    put(&mut p, 30);
    p.a.post_atomic(p.ab, &key, 0, Atomic::Add(1_u64)).unwrap();
    p.a.flush(p.ab, driving(&mut p.b)).unwrap();
    assert_eq!(region.load(0), Ok(31_u64));
}
