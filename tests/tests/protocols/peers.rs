//! Addresses and keys, connecting, and closing.

use std::fmt::Debug;

use rclink::{Access, Atomic, AtomicMode, RegionKey, SetupErrorKind, WorkerAddress};

use crate::prelude::*;

on_every_backend!(
    addresses_and_keys_unpack_only_as_they_were_packed,
    a_peer_takes_nothing_after_it_is_gone,
    operations_wait_in_order_for_their_peer_to_connect,
    two_ifaces_connect_through_the_one_that_reaches,
    a_graceful_close_delivers_all_that_was_started,
    both_sides_may_close_at_once,
    a_close_waits_for_an_unmatched_send_until_it_is_canceled,
    an_abort_cancels_every_request_and_gives_everything_back,
);

without_rma!(
    operations_wait_in_order_for_their_peer_to_connect,
    a_graceful_close_delivers_all_that_was_started,
    both_sides_may_close_at_once,
    an_abort_cancels_every_request_and_gives_everything_back,
);

fn check_packing<T: Debug + PartialEq>(
    value: T,
    packed: &[u8],
    unpack: fn(&[u8]) -> Result<T, Error>,
) {
    let malformed = Err(Invalid::Malformed.into());
    assert_eq!(unpack(packed).as_ref(), Ok(&value));
    (0..packed.len()).for_each(|len| assert_eq!(unpack(&packed[..len]), malformed, "{len} bytes"));

    let later = [&[packed[0], packed[1] + 1], &packed[2..]].concat();
    assert_eq!(unpack(&later), Err(Invalid::UnknownVersion(packed[1] + 1).into()));
    for seed in 0..200 {
        let garbage = [&packed[..2], &pattern(seed, packed.len() - 2)].concat();
        assert!(unpack(&garbage).is_err(), "{garbage:?}");
    }
}

fn addresses_and_keys_unpack_only_as_they_were_packed(rig: &Rig) {
    let mut w = rig.station(&defaults());
    let peer = w.create_peer().unwrap();
    let (address, (_region, key)) =
        (w.address(peer).unwrap(), w.region(&[0; 100], AtomicMode::Cpu, Access::READ));
    assert_eq!((key.len(), key.access(), key.atomic_mode()), (100, Access::READ, AtomicMode::Cpu));
    check_packing(address, &address.to_bytes(), WorkerAddress::from_bytes);
    check_packing(key, &key.to_bytes(), RegionKey::from_bytes);
    assert_eq!(RegionKey::from_bytes(&address.to_bytes()), Err(Invalid::Malformed.into()));
    assert_eq!(WorkerAddress::from_bytes(&key.to_bytes()), Err(Invalid::Malformed.into()));
}

fn assert_refuses_all(w: &mut Station, peer: Peer, key: &RegionKey, error: Error) {
    let errors = [
        w.status(peer).err(),
        w.try_send(peer, TAG, &[]).err(),
        w.send(peer, TAG, &[0; LARGE], SECOND).err(),
        w.start_send(peer, TAG, plain(&[])).err().map(Error::from),
        w.put(peer, key, 0, &[0], SECOND).err(),
        w.get(peer, key, 0, &mut [0], SECOND).err(),
        w.post_atomic(peer, key, 0, Atomic::Add(1_u64)).err(),
        w.start_flush(peer).err(),
        w.fence(peer).err(),
    ];
    assert_eq!(errors, [Some(error); 9]);
}

fn a_peer_takes_nothing_after_it_is_gone(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (_region, key) = p.b.region(&[0; 8], AtomicMode::Device, Access::all());
    let others = [(); 3].map(|()| p.a.create_peer().unwrap());
    assert_eq!(p.a.create_peer().unwrap_err().kind(), SetupErrorKind::Exhausted);
    p.a.close(others[0], SECOND).unwrap();
    p.a.abort(others[1]).unwrap();
    assert_eq!(p.a.next_event(), None);

    p.a.until_some("a free endpoint", |a| a.create_peer().ok());
    others[..2].iter().for_each(|&gone| assert_refuses_all(&mut p.a, gone, &key, STALE));
    let address = p.b.address(p.ba).unwrap();
    assert!(p.a.connect(p.ab, &address).is_err());
    transfer(&mut p, TAG, SEVERAL, true);
}

fn operations_wait_in_order_for_their_peer_to_connect(rig: &Rig) {
    let (mut a, mut b) = (rig.station(&defaults()), rig.station(&defaults()));
    let (ab, ba) = (a.create_peer().unwrap(), b.create_peer().unwrap());
    let (region, key) = b.region(&[0; 16], AtomicMode::Cpu, Access::all());
    let lens = [8, LARGE, 0, SEVERAL];
    let sends = lens.map(|len| a.offer(ab, TAG, &pattern(0, len)));
    let put = a.start_put(ab, &key, 0, vec![0xff; 8]).unwrap();
    a.post_atomic(ab, &key, 8, Atomic::Add(5_u64)).unwrap();
    let flush = a.start_flush(ab).unwrap();
    let canceled = a.offer(ab, TAG, b"never");
    a.cancel(canceled).unwrap();

    // Nothing could connect the peer while one of these waited.
    let at_once = [a.status(ab), a.try_send(ab, TAG, &[]), a.send(ab, TAG, &[], SECOND)];
    assert_eq!(at_once, [Err(Invalid::NotConnected.into()); 3]);

    b.connect(ba, &a.address(ab).unwrap()).unwrap();
    a.connect(ab, &b.address(ba).unwrap()).unwrap();
    let mut p = Duo { a, b, ab, ba };
    for (len, send) in lens.into_iter().zip(sends) {
        let receive = p.b.ask(TAG, LARGE);
        assert_received(p.on_b(receive), &pattern(0, len));
        assert_eq!(p.on_a(send).status, Ok(()));
    }
    assert_eq!([p.on_a(put).status, p.on_a(flush).status], [Ok(()); 2]);
    assert_eq!([region.load(0), region.load(8)], [Ok(u64::MAX), Ok(5)]);
    assert_eq!((p.on_a(canceled).status, p.b.probe(TAG)), (Err(Error::Canceled), None));
}

fn two_ifaces_connect_through_the_one_that_reaches(rig: &Rig) {
    for protocol in [Protocol::ZeroCopy, Protocol::Get, Protocol::Put, Protocol::Split] {
        let config = protocol.config();
        let isolated = || rig.open(loopback_rig().device(&config), &config).unwrap().iface;
        rig.restart();
        let a = Station::new([isolated(), rig.node(&config).iface], &config, rig.clock);
        let b = Station::new([rig.node(&config).iface, isolated()], &config, rig.clock);
        let mut p = Duo::new(a, b);
        let iface = |w: &Station, peer| w.state(peer).endpoint.unwrap().0;
        assert_eq!((iface(&p.a, p.ab), iface(&p.b, p.ba)), (1, 0));

        for _ in 0..2 {
            assert_works(&mut p);
            let (mut region, key) = p.b.region(&[0; 16], AtomicMode::Cpu, Access::all());
            p.a.put(p.ab, &key, 0, &[1; 8], driving(&mut p.b)).unwrap();
            p.a.post_atomic(p.ab, &key, 8, Atomic::Or(2_u64)).unwrap();
            p.a.flush_all(driving(&mut p.b)).unwrap();
            assert_eq!([region.load(0), region.load(8)], [Ok(u64::MAX / 255), Ok(2)]);
            p.b.revoke(&mut region).unwrap();
            p = Duo { a: p.b, b: p.a, ab: p.ba, ba: p.ab };
        }

        let mut far = Station::new([isolated()], &config, rig.clock);
        let (near, peer) = (p.a.create_peer().unwrap(), far.create_peer().unwrap());
        let error = p.a.connect(near, &far.address(peer).unwrap()).unwrap_err();
        assert_eq!(error.kind(), SetupErrorKind::Unreachable);
    }
}

/// Checks that the connection has left nothing behind, and makes a new one.
#[track_caller]
fn assert_gone_and_reconnect(p: &mut Duo) {
    assert_eq!([p.a.status(p.ab), p.b.status(p.ba)], [Err(STALE); 2]);
    assert_eq!([p.a.next_event(), p.b.next_event()], [None; 2]);
    p.until_disconnected();
    let config = defaults();
    for w in [&p.a, &p.b] {
        let snapshot = w.ifaces()[0].snapshot();
        assert_eq!(snapshot.free_send_buffers, config.tx_buffers.into());
    }
    (p.ab, p.ba) = introduce(&mut p.a, &mut p.b);
    assert_works(p);
}

fn a_graceful_close_delivers_all_that_was_started(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, len) = (protocol.duo(rig), protocol.typical_len());
        let (mut region, key) = p.b.region(&[0; 8], AtomicMode::Cpu, Access::all());
        let receives = [0, 1, 2].map(|_| p.b.ask(TAG, len));
        let sends = [0, 1, 2].map(|seed| p.a.offer(p.ab, TAG, &pattern(seed, len)));
        p.a.post_atomic(p.ab, &key, 0, Atomic::Add(9_u64)).unwrap();
        let close = p.a.start_close(p.ab).unwrap();
        assert_refuses_all(&mut p.a, p.ab, &key, Error::Closed);
        assert_eq!(p.a.start_close(p.ab), Err(Error::Closed));
        assert_eq!((p.on_a(close).status, region.load(0)), (Ok(()), Ok(9_u64)));
        for (seed, (send, receive)) in (0..).zip(sends.into_iter().zip(receives)) {
            assert_eq!(p.a.take(send).unwrap().unwrap().status, Ok(()));
            assert_received(p.on_b(receive), &pattern(seed, len));
        }

        let event = p.until_some("the DISCONNECT", |p| p.b.next_event());
        assert_eq!(event, Event::PeerEnded(p.ba, Error::Closed));
        assert_refuses_all(&mut p.b, p.ba, &key, Error::Closed);
        p.b.close(p.ba, driving(&mut p.a)).unwrap();
        p.b.revoke(&mut region).unwrap();
        assert_gone_and_reconnect(&mut p);
    }
}

fn both_sides_may_close_at_once(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for (head_start, len) in (0..6).flat_map(|rounds| [(rounds, 8), (rounds, LARGE)]) {
        println!("{len} bytes, with a start of {head_start} rounds");
        let bytes = pattern(0, len);
        let (from_a, from_b) = (p.a.offer(p.ab, TAG, &bytes), p.b.offer(p.ba, TAG, &bytes));
        // A close does not wait for a message that is still on its way here.
        p.until("both messages to arrive", |p| {
            [&p.a, &p.b].iter().all(|side| side.snapshot().stored_messages == 1)
        });
        let (to_a, to_b) = (p.a.ask(TAG, len), p.b.ask(TAG, len));
        let close_a = p.a.start_close(p.ab).unwrap();
        (0..head_start).for_each(|_| _ = p.poll());
        let close_b = p.b.start_close(p.ba).unwrap();
        assert_eq!([p.on_a(close_a).status, p.on_b(close_b).status], [Ok(()); 2]);
        assert_eq!([p.on_a(from_a).status, p.on_b(from_b).status], [Ok(()); 2]);
        assert_received(p.on_a(to_a), &bytes);
        assert_received(p.on_b(to_b), &bytes);
        assert_gone_and_reconnect(&mut p);
    }
}

fn a_close_waits_for_an_unmatched_send_until_it_is_canceled(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for cancels_the_close in [false, true] {
        let send = p.a.offer(p.ab, TAG, &[0; LARGE]);
        let close = p.a.start_close(p.ab).unwrap();
        p.until_stored(1);
        p.settle();
        assert_eq!(p.a.is_finished(close), Ok(false));
        if cancels_the_close { p.a.cancel(close) } else { p.a.cancel(send) }.unwrap();
        assert_eq!(p.on_a(send).status, Err(Error::Canceled));
        assert_eq!(p.on_a(close).status.err(), cancels_the_close.then_some(Error::Canceled));
        p.b.abort(p.ba).unwrap();
        assert_gone_and_reconnect(&mut p);
    }
}

fn an_abort_cancels_every_request_and_gives_everything_back(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        let (mut region, key) = p.b.region(&[0; LARGE], AtomicMode::Cpu, Access::all());
        let incoming = [0, 1].map(|_| p.b.offer(p.ba, Label::synchronous(Tag(1)), &[0; SEVERAL]));
        p.until("the messages", |p| p.a.stored() == 2);
        let claimed = p.a.claim(Tag(1)).unwrap();

        p.a.device().hold_completions(true);
        let mut requests = vec![
            p.a.ask(Filter::from_peer(p.ab, TAG), 8),
            p.a.offer(p.ab, Label::synchronous(TAG), &[0; SEVERAL]),
        ];
        p.a.device().block_posts(true);
        requests.push(p.a.start_get(p.ab, &key, 0, plain(&[0; LARGE])).unwrap());
        requests.push(p.a.start_put(p.ab, &key, 0, plain(&[0; LARGE])).unwrap());
        let atomic = p.a.start_atomic(p.ab, &key, 0, Atomic::Add(1_u64)).unwrap();
        let flush = p.a.start_flush(p.ab).unwrap();
        p.a.abort(p.ab).unwrap();
        p.a.device().hold_completions(false);
        p.a.device().block_posts(false);

        for request in requests {
            let ended = p.on_a(request);
            assert!(
                ended.status == Err(Error::Canceled) && !ended.data.is_empty(),
                "{:?}",
                ended.status
            );
        }
        assert_eq!([p.on_a(atomic).status, p.on_a(flush).status], [Err(Error::Canceled); 2]);
        assert_eq!((p.a.discard(claimed), p.a.probe(Filter::ANY)), (Err(STALE), None));
        p.b.abort(p.ba).unwrap();
        incoming.into_iter().for_each(|send| assert!(p.on_b(send).status.is_err()));
        p.b.revoke(&mut region).unwrap();
        assert_gone_and_reconnect(&mut p);
    }
}
