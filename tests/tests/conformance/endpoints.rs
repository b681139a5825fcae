//! Creating, connecting and destroying endpoints.

use rclink::device::{DeviceAddress, LinkKind};
use rclink::transport::Address;

use crate::prelude::*;

on_every_backend!(
    the_endpoint_limit_is_enforced_and_a_destroyed_one_makes_room,
    an_endpoint_that_is_not_connected_refuses_every_operation,
    a_destroyed_endpoint_is_stale_even_once_its_place_is_reused,
    a_refused_connect_changes_nothing,
    a_message_sent_before_the_peer_connects_arrives,
    an_iface_can_connect_to_itself,
    destroying_an_endpoint_with_unfinished_sends_hands_their_buffers_back,
    a_handler_can_destroy_the_endpoint_that_it_was_called_for,
    late_completions_of_a_destroyed_endpoint_do_not_touch_its_successor,
    an_address_or_key_that_is_cut_garbled_or_newer_is_a_typed_error,
);

fn the_endpoint_limit_is_enforced_and_a_destroyed_one_makes_room(rig: &Rig) {
    let mut node = rig.node(&config(|c| c.max_endpoints = 3));
    assert_eq!(node.capabilities().max_endpoints, 3);
    let endpoints = [(); 3].map(|()| node.create_endpoint().unwrap());
    let mut indices = endpoints.map(Endpoint::index);
    indices.sort_unstable();
    assert_eq!(indices, [0, 1, 2]);
    let error = node.create_endpoint().unwrap_err();
    assert_eq!(error.kind(), SetupErrorKind::Exhausted);
    assert!(error.to_string().contains("max_endpoints"), "{error}");

    node.destroy_endpoint(endpoints[1]).unwrap();
    let successor = node.until_some("room", |node| match node.create_endpoint() {
        Err(error) if error.kind() == SetupErrorKind::TryAgain => None,
        created => Some(created.unwrap()),
    });
    assert_eq!(successor.index(), endpoints[1].index());
    assert_eq!(node.device().tally().qps, 3);
}

fn an_endpoint_that_is_not_connected_refuses_every_operation(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let new = p.a.create_endpoint().unwrap();
    assert_changes_nothing(&mut p, |p| {
        let error = Invalid::NotConnected.into();
        assert_refused(&mut p.a, Operation::ALL, new, key, error);
        assert_eq!([p.a.status(new), p.a.check(new)], [Err(error); 2]);
    });
}

fn a_destroyed_endpoint_is_stale_even_once_its_place_is_reused(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.max_endpoints = 1));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let (old, peer) = (p.ab, p.b.address(p.ba).unwrap());
    let assert_stale = |a: &mut Node| {
        assert_refused(a, Operation::ALL, old, key, STALE);
        let refusals = [
            a.status(old).err(),
            a.address(old).err(),
            a.endpoint_capabilities(old).err(),
            a.flush(old).err(),
            a.poll_flush(old).err(),
            a.cancel(old).err(),
            a.fence(old).err(),
            a.check(old).err(),
            a.pending_add(old, 0).err(),
            a.pending_purge(old, |_| {}).err(),
            a.destroy_endpoint(old).err(),
        ];
        assert_eq!(refusals, [Some(STALE); 11]);
        assert_eq!(a.connect(old, &peer).unwrap_err().kind(), SetupErrorKind::Invalid);
    };
    p.a.destroy_endpoint(old).unwrap();
    assert_stale(&mut p.a);
    reconnect(&mut p);
    assert_changes_nothing(&mut p, |p| assert_stale(&mut p.a));
}

fn a_refused_connect_changes_nothing(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    assert!(p.a.is_reachable(&p.b.device_address()));
    assert!(!p.a.is_reachable(&DeviceAddress::new(LinkKind::new(200), [1, 2, 3])));

    let (ab, ba) = (p.a.create_endpoint().unwrap(), p.b.create_endpoint().unwrap());
    let peer = p.b.address(ba).unwrap();
    assert_eq!(*peer.device(), p.b.device_address());
    assert_eq!(p.a.connect(p.ab, &peer).unwrap_err().kind(), SetupErrorKind::Invalid);
    assert_works(&mut p);

    let mut packed = peer.to_bytes().to_vec();
    let link_kind = packed.len() - peer.device().bytes().len() - 2;
    packed[link_kind] = 200;
    let elsewhere = Address::from_bytes(&packed).unwrap();
    assert_eq!(p.a.connect(ab, &elsewhere).unwrap_err().kind(), SetupErrorKind::Unreachable);
    p.a.connect(ab, &peer).unwrap();
    p.b.connect(ba, &p.a.address(ab).unwrap()).unwrap();
    (p.ab, p.ba) = (ab, ba);
    assert_works(&mut p);
}

fn a_message_sent_before_the_peer_connects_arrives(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (ab, ba) = (p.a.create_endpoint().unwrap(), p.b.create_endpoint().unwrap());
    p.a.connect(ab, &p.b.address(ba).unwrap()).unwrap();
    p.a.send(ab, 0).unwrap();
    p.settle();
    p.b.connect(ba, &p.a.address(ab).unwrap()).unwrap();
    // The time until the next retransmission.
    p.pass(2 * SECOND);
    p.deliver_in_order(1);
}

fn an_iface_can_connect_to_itself(rig: &Rig) {
    let mut node = rig.node(&config(|_| {}));
    let [x, y] = [(); 2].map(|()| node.create_endpoint().unwrap());
    for (from, to) in [(x, y), (y, x)] {
        let address = node.address(to).unwrap();
        node.connect(from, &address).unwrap();
    }
    node.send(x, 1).unwrap();
    node.send(y, 2).unwrap();
    node.until("the messages", |node| node.seen.messages.len() == 2);
    assert_eq!((node.numbers_from(y), node.numbers_from(x)), (vec![1], vec![2]));
}

fn destroying_an_endpoint_with_unfinished_sends_hands_their_buffers_back(rig: &Rig) {
    // The receiver has room for two, so the others cannot finish.
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 2));
    let free = p.a.free();
    // A ring has room for many more, so it is filled first.
    let ahead = fill_receiver(&mut p, 0) as usize;
    let mut send = |number| {
        let buffer = p.a.buffer(&pattern(number, 500));
        p.a.am_zcopy(p.ab, ID, &[], buffer).unwrap()
    };
    let sends: Vec<_> = (0..10).map(&mut send).collect();
    p.a.destroy_endpoint(p.ab).unwrap();

    for (number, send) in (0..).zip(sends) {
        let done = p.a.until_some("a send to end", |a| a.try_finish(send));
        assert!(done.status == Err(Error::Canceled) || number < 2 && done.status.is_ok());
        assert_eq!(parts_of(&done.buffers), [pattern(number, 500)]);
        done.buffers.into_iter().for_each(|mut buffer| buffer.fill(0));
    }
    p.a.clean_up();
    assert_eq!((p.a.free(), p.a.device().tally().qps), (free, 0));
    p.settle();
    assert_eq!(p.a.seen.errors, []);
    for (number, message) in (0..).zip(&p.b.seen.messages[ahead..]) {
        assert!(message.payload == pattern(number, 500), "a buffer was read after it came back");
    }
}

fn a_handler_can_destroy_the_endpoint_that_it_was_called_for(rig: &Rig) {
    let mut p = rig.pair(&impatient(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    for handler in ["message", "completion", "error"] {
        let to = p.ab;
        p.a.seen = Recorder::default();
        // Each has more behind it, to be handled once the endpoint has gone.
        match handler {
            "message" => {
                p.a.on_message(move |context, _| _ = context.destroy_endpoint(to));
                (0..3).for_each(|number| p.b.send(p.ba, number).unwrap());
            }
            "completion" => p.a.on_completion(move |context, _| _ = context.destroy_endpoint(to)),
            _ => {
                p.a.on_error(|context, failed| context.destroy_endpoint(failed).unwrap());
                p.a.device().fail_completion(0, Fault::Unreachable);
            }
        }
        let gets = [(); 3].map(|()| Operation::GetBcopy.post_or_send(&mut p.a, to, key));
        p.until(handler, |p| p.a.status(to) == Err(STALE));
        gets.into_iter().for_each(|get| drop(p.finish(get)));
        p.a.clean_up();
        assert_eq!((p.a.free(), p.a.device().tally().qps), (free, 0));
        reconnect(&mut p);
        // Without RMA, messages have stood in for the gets.
        if !rig.has_rma() {
            p.b.seen.messages.clear();
        }
        assert_works(&mut p);
    }
}

fn late_completions_of_a_destroyed_endpoint_do_not_touch_its_successor(rig: &Rig) {
    let mut p =
        rig.unequal_pair(&config(|c| c.max_endpoints = 1), &config(|c| c.rx_queue_len = 16));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let free = p.a.free();
    for (round, status) in (1..).zip([Ok(()), Err(Fault::Flushed), Err(Fault::Unreachable)]) {
        p.a.device().hold_completions(true);
        let old = [(); 10].map(|()| Operation::PutZcopy.post_or_send(&mut p.a, p.ab, key));
        let number = p.a.state(p.ab).qp_number;
        reconnect(&mut p);
        // Other devices choose for themselves when a number comes round again.
        assert!(p.a.state(p.ab).qp_number == number || p.a.capabilities().backend != "loopback");
        p.a.device().hold_completions(false);
        old.into_iter().for_each(|put| drop(p.finish(put)));

        // The successor's work is stuck behind a full receive queue, so only a stale completion
        // could end it.
        p.b.settle();
        p.b.seen.messages.clear();
        let ahead = fill_receiver(&mut p, 16);
        let stuck = [(); 10].map(|()| Operation::AmZcopy.post(&mut p.a, p.ab, key).unwrap());

        p.a.device().replay_stale_completions(status);
        p.a.settle();
        assert_eq!(stuck.map(|send| p.a.is_finished(send)), [Ok(false); 10], "round {round}");
        assert_eq!(p.a.status(p.ab), Ok(()));

        stuck.into_iter().for_each(|send| assert_eq!(p.finish(send).status, Ok(())));
        p.deliver(ahead as usize + 10);
        p.flush();
        assert_eq!(p.a.free(), free);
    }
    assert!(p.a.device().tally().replayed >= 30);
}

fn an_address_or_key_that_is_cut_garbled_or_newer_is_a_typed_error(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let address = p.b.address(p.ba).unwrap().to_bytes();
    type Refusal = fn(&[u8]) -> Option<Error>;
    let formats: [(&[u8], Refusal); 2] = [
        (&address, |bytes| Address::from_bytes(bytes).err()),
        (&key.to_bytes(), |bytes| RemoteKey::from_bytes(bytes).err()),
    ];
    let malformed = Some(Invalid::Malformed.into());
    for (packed, refusal) in formats {
        assert_eq!(refusal(packed), None);
        (0..packed.len()).for_each(|len| assert_eq!(refusal(&packed[..len]), malformed, "{len}"));
        assert_eq!(refusal(&vec![0xff; packed.len()]), malformed);
        assert_eq!(refusal(&[&packed[..2], &vec![0xff; packed.len() - 2]].concat()), malformed);
        let later = [&[packed[0], packed[1] + 1], &packed[2..]].concat();
        assert_eq!(refusal(&later), Some(Invalid::UnknownVersion(packed[1] + 1).into()));
    }
}
