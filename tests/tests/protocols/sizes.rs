//! Every protocol carries every size that it offers.

use rclink::SetupErrorKind;
use rclink::proto::{Operation, Selector};

use crate::prelude::*;

on_every_backend!(
    short_messages_arrive_at_every_boundary,
    copied_messages_arrive_at_every_boundary,
    zero_copy_messages_arrive_at_every_boundary,
    rendezvous_by_messages_arrives_at_every_boundary,
    the_cost_models_choice_arrives_on_both_sides_of_each_crossing,
    only_an_eager_send_ends_before_it_is_matched,
    a_synchronous_send_stays_open_until_its_receive_is_posted,
    each_protocol_uses_the_device_as_its_name_says,
    try_again_at_any_fragment_changes_no_byte,
    the_smallest_settings_carry_every_protocol,
    a_device_that_lacks_a_feature_still_carries_every_size,
    memory_that_cannot_be_registered_is_copied,
    try_send_takes_one_segment_and_names_its_limit,
    try_again_at_every_fragment_changes_no_byte,
    no_protocol_that_can_be_forced_costs_less_than_the_automatic_choice,
    every_pool_of_0_1_or_2_is_refused_by_name_or_works,
    #[not_on_tcp = "the device has no puts or gets for a rendezvous"]
    {
        rendezvous_by_get_arrives_at_every_boundary,
        rendezvous_by_put_arrives_at_every_boundary,
        a_split_rendezvous_arrives_at_every_boundary,
        a_64_mib_message_arrives_by_get,
        a_message_of_just_over_8_mib_arrives_by_put,
    }
);

without_rma!(
    short_messages_arrive_at_every_boundary,
    copied_messages_arrive_at_every_boundary,
    zero_copy_messages_arrive_at_every_boundary,
    rendezvous_by_messages_arrives_at_every_boundary,
    the_cost_models_choice_arrives_on_both_sides_of_each_crossing,
    a_synchronous_send_stays_open_until_its_receive_is_posted,
    the_smallest_settings_carry_every_protocol,
    try_send_takes_one_segment_and_names_its_limit,
);

/// Where a header, a fragment, a cell or a protocol's range ends.
fn boundaries(p: &Duo) -> Vec<usize> {
    let segment = p.a.ifaces()[0].capabilities().max_am_bcopy;
    let (first, later) = (segment - 29, segment - 8);
    let edges = [
        1,
        16,
        128,
        segment - 13,
        segment - 18,
        later,
        first + later,
        2 * later,
        first + 2 * later,
    ];
    let tables = [Operation::Send, Operation::SynchronousSend].map(|send| crossings(p, send));
    around(edges.into_iter().chain(tables.concat()).filter(|&edge| edge < 1 << 20))
}

/// Sends `len` bytes with each label, and with each side blocking in turn.
fn send_every_way(p: &mut Duo, len: usize) {
    println!("{len} bytes");
    for label in [TAG.into(), Label::synchronous(TAG)] {
        transfer(p, label, len, true);
        transfer(p, label, len, false);
    }

    let bytes = pattern(1, len);
    let receive = p.b.ask(TAG, len + 1);
    p.a.send(p.ab, TAG, &bytes, driving(&mut p.b)).unwrap();
    assert_received(p.on_b(receive), &bytes);

    let (send, mut room) = (p.a.offer(p.ab, Label::active(Tag(5)), &bytes), vec![0; len]);
    let message = next_active(p);
    let envelope = p.b.receive(message, &mut room, driving(&mut p.a)).unwrap();
    assert_eq!((envelope.source, envelope.tag, envelope.len), (p.ba, Tag(5), len));
    assert!(room == bytes);
    assert_eq!(p.on_a(send).status, Ok(()));
}

fn arrives_at_every_boundary(rig: &Rig, protocol: Protocol) {
    let mut p = protocol.duo(rig);
    let (mut sizes, ends) = (boundaries(&p), crossings(&p, Operation::Send));
    // The first size past its range shows that another protocol takes over.
    let serves = |len| protocol_for(&p, Operation::Send, len) == protocol.name();
    sizes.retain(|&len| len == 0 || serves(len) || serves(len - 1));
    let last = sizes.last().unwrap();
    assert!(sizes.len() >= 8 && ends.contains(&(last - 1)) == protocol.is_eager(), "{sizes:?}");
    sizes.into_iter().for_each(|len| send_every_way(&mut p, len));
    p.until_idle();
}

fn short_messages_arrive_at_every_boundary(rig: &Rig) {
    arrives_at_every_boundary(rig, Protocol::Short);
}

fn copied_messages_arrive_at_every_boundary(rig: &Rig) {
    arrives_at_every_boundary(rig, Protocol::Copy);
}

fn zero_copy_messages_arrive_at_every_boundary(rig: &Rig) {
    arrives_at_every_boundary(rig, Protocol::ZeroCopy);
}

fn rendezvous_by_get_arrives_at_every_boundary(rig: &Rig) {
    arrives_at_every_boundary(rig, Protocol::Get);
}

fn rendezvous_by_put_arrives_at_every_boundary(rig: &Rig) {
    arrives_at_every_boundary(rig, Protocol::Put);
}

fn a_split_rendezvous_arrives_at_every_boundary(rig: &Rig) {
    arrives_at_every_boundary(rig, Protocol::Split);
}

fn rendezvous_by_messages_arrives_at_every_boundary(rig: &Rig) {
    arrives_at_every_boundary(rig, Protocol::Messages);
}

fn the_cost_models_choice_arrives_on_both_sides_of_each_crossing(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let mut crossings = crossings(&p, Operation::Send);
    crossings.retain(|&len| len < 1 << 20);
    assert!(!crossings.is_empty());
    around(crossings).into_iter().for_each(|len| send_every_way(&mut p, len));
    p.until_idle();
}

fn only_an_eager_send_ends_before_it_is_matched(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, bytes) = (protocol.duo(rig), pattern(2, protocol.typical_len()));
        let send = p.a.offer(p.ab, TAG, &bytes);
        p.until_stored(1);
        p.drain();
        assert_eq!(p.a.is_finished(send), Ok(protocol.is_eager()));
        assert_eq!(p.b.snapshot().stored_bytes >= bytes.len(), protocol.is_eager());
        let receive = p.b.ask(TAG, bytes.len());
        assert_received(p.on_b(receive), &bytes);
        assert_eq!(p.on_a(send).into_result().unwrap()[..], bytes);
    }
}

fn a_synchronous_send_stays_open_until_its_receive_is_posted(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        for len in [0, protocol.typical_len()] {
            let bytes = pattern(3, len);
            let send = p.a.offer(p.ab, Label::synchronous(TAG), &bytes);
            p.until_stored(1);
            p.settle();
            assert_eq!(p.a.is_finished(send), Ok(false));
            let receive = p.b.ask(TAG, len);
            assert_eq!(p.on_a(send).status, Ok(()));
            assert_received(p.on_b(receive), &bytes);
        }
    }
}

fn each_protocol_uses_the_device_as_its_name_says(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        let before = [p.a.device().tally(), p.b.device().tally()];
        transfer(&mut p, TAG, protocol.typical_len(), true);
        let after = [p.a.device().tally(), p.b.device().tally()];
        let messages = [0, 1].map(|side| after[side].sends - before[side].sends);
        let registered = [0, 1].map(|side| after[side].setup_steps > before[side].setup_steps);
        let expected = match protocol {
            Protocol::Short => ([1, 0], [false, false]),
            // On a socket, one long fragment has all the payload.
            Protocol::Copy if !rig.has_rma() => ([2, 0], [false, false]),
            Protocol::Messages if !rig.has_rma() => ([2, 2], [false, false]),
            Protocol::Copy => ([3, 0], [false, false]),
            Protocol::ZeroCopy => ([3, 0], [true, false]),
            Protocol::Get => ([1, 1], [true, true]),
            Protocol::Put => ([2, 1], [true, true]),
            Protocol::Split => ([2, 2], [true, true]),
            // With no budget to store the payload in, the sender keeps it until an ATS.
            Protocol::Messages => ([4, 2], [false, false]),
        };
        assert_eq!((messages, registered), expected);
    }
}

fn try_again_at_any_fragment_changes_no_byte(rig: &Rig) {
    let mut odds = Odds::NEVER;
    (odds.full_queue, odds.delay) = (2, 8);
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        p.a.device().set_odds(1, odds);
        p.b.device().set_odds(2, odds);
        for (index, len) in boundaries(&p).into_iter().enumerate() {
            let label = if index % 4 < 2 { TAG.into() } else { Label::synchronous(TAG) };
            transfer(&mut p, label, len, index % 2 == 0);
        }
        assert!(p.a.device().tally().refused > 10 && p.b.device().tally().refused > 0);
        p.until_idle();
    }
}

fn the_smallest_settings_carry_every_protocol(rig: &Rig) {
    for (protocol, segment_size) in Protocol::ALL.into_iter().flat_map(|p| [(p, 64), (p, 1024)]) {
        println!("{protocol:?} in segments of {segment_size}");
        let mut config = Config::small();
        config.segment_size = segment_size;
        protocol.force(&mut config.worker);
        let mut p = rig.duo(&config);
        for len in [0, 17, 47, 48, 55, 56, 85, 86, 248, 249, 1100] {
            transfer(&mut p, TAG, len, len % 2 == 0);
            transfer(&mut p, Label::synchronous(TAG), len, len % 2 == 1);
        }
        p.until_idle();
    }
}

fn a_device_that_lacks_a_feature_still_carries_every_size(rig: &Rig) {
    let lacks = [
        (Feature::Inline, Protocol::Short),
        (Feature::Gather, Protocol::ZeroCopy),
        (Feature::Read, Protocol::Get),
        (Feature::Write, Protocol::Put),
        (Feature::Write, Protocol::Split),
    ];
    for (feature, protocol) in lacks {
        println!("{protocol:?} without {feature:?}");
        let mut p = rig.duo_on(&protocol.config(), |device| device.without(feature));
        [0, 100, SEVERAL, LARGE].into_iter().for_each(|len| send_every_way(&mut p, len));
        p.until_idle();
    }
}

fn memory_that_cannot_be_registered_is_copied(rig: &Rig) {
    for protocol in
        rig.protocols([Protocol::ZeroCopy, Protocol::Get, Protocol::Put, Protocol::Split])
    {
        let mut p = protocol.duo(rig);
        p.a.device().fail_setup_step(0);
        transfer(&mut p, TAG, SEVERAL, true);
        p.b.device().fail_setup_step(0);
        transfer(&mut p, TAG, SEVERAL, true);
        p.until_idle();
    }
}

fn try_send_takes_one_segment_and_names_its_limit(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let refusal = p.a.try_send(p.ab, TAG, &[0; LARGE]);
    let Err(Error::Invalid(Invalid::TooLong { limit })) = refusal else { panic!("{refusal:?}") };
    let limit = limit as usize;
    assert_eq!(p.a.try_send(p.ab, TAG, &vec![0; limit + 1]), refusal);
    assert_eq!(p.a.try_send(p.ab, Label::synchronous(TAG), &[]), Err(Invalid::NoProtocol.into()));
    for len in [0, 8, limit] {
        p.retry(|p| p.a.try_send(p.ab, TAG, &pattern(4, len)));
        let receive = p.b.ask(TAG, limit);
        assert_received(p.on_b(receive), &pattern(4, len));
    }
    p.until_idle();
}

/// Some devices move at most 8 MiB in one work.
fn crosses_in_place(rig: &Rig, protocol: Protocol, len: usize) {
    // A prime period, so that a fragment in the wrong place shows.
    let bytes = &pattern(5, 4099).repeat(len / 4099 + 1)[..len];
    let mut p = protocol.duo(rig);
    let receive = p.b.start_receive(TAG, rclink_host::allocate(len).unwrap()).unwrap();
    let send = p.a.start_send(p.ab, TAG, bytes.to_vec()).unwrap();
    assert_received(p.on_b(receive), bytes);
    assert_eq!(p.on_a(send).status, Ok(()));
    assert!(p.a.device().tally().sends <= 2, "it was copied into messages");
    p.until_idle();
}

fn a_64_mib_message_arrives_by_get(rig: &Rig) {
    crosses_in_place(rig, Protocol::Get, 64 << 20);
}

fn a_message_of_just_over_8_mib_arrives_by_put(rig: &Rig) {
    crosses_in_place(rig, Protocol::Put, (8 << 20) + 1);
}

fn try_again_at_every_fragment_changes_no_byte(rig: &Rig) {
    rig.account_for_messages();
    for protocol in Protocol::ALL {
        println!("{protocol:?}");
        // Each message waits for a grant, and each piece of a get for the one before it.
        let mut p = rig.duo(&worker_config(|c| {
            (c.fc_window, c.tx_get_bytes, c.max_get_zcopy) = (1, Some(1), Some(1000));
            protocol.force(&mut c.worker);
        }));
        let counters = |w: &Station, peer| {
            let (_, endpoint) = w.state(peer).endpoint.unwrap();
            w.ifaces()[0].snapshot().endpoint(endpoint).unwrap().counters
        };
        for len in boundaries(&p) {
            for is_expected in [true, false] {
                p.drain();
                let before = [counters(&p.a, p.ab), counters(&p.b, p.ba)];
                [&p.a, &p.b].iter().for_each(|w| w.device().refuse_posts(1));
                transfer(&mut p, TAG, len, is_expected);
                let after = [counters(&p.a, p.ab), counters(&p.b, p.ba)];
                let pieces = [after[0].am - before[0].am, after[1].get - before[1].get];
                for side in 0..2 {
                    // The first piece after an announcement may find room.
                    let refused = after[side].no_res - before[side].no_res;
                    assert!(refused + 1 >= pieces[side], "{len} bytes: {refused} of {pieces:?}");
                }
                [&p.a, &p.b].iter().for_each(|w| w.device().refuse_posts(0));
            }
        }

        p.until_idle();
    }
}

/// By the model. `tools/compare --protocols` holds the model against the clock.
fn no_protocol_that_can_be_forced_costs_less_than_the_automatic_choice(rig: &Rig) {
    let cost = |p: &Duo, len: usize| {
        let (name, len) = (protocol_for(p, Operation::Send, len), len as u64);
        let explanation = p.a.explain(p.ab, Selector::new(Operation::Send)).unwrap();
        let offer = explanation.estimates().find(|offer| offer.name() == name).unwrap();
        let cost = offer.ranges().iter().find(|range| len <= range.max).unwrap().single;
        cost.fixed_ns() + cost.ns_per_byte() * len as f64
    };
    let automatic = rig.duo(&defaults());
    let edges = crossings(&automatic, Operation::Send).into_iter();
    let sizes = around(edges.chain((0..=22).map(|bits| 1 << bits)));
    for protocol in rig.protocols(Protocol::ALL) {
        let forced = protocol.duo(rig);
        for &len in &sizes {
            assert!(cost(&automatic, len) <= cost(&forced, len), "{len} bytes");
        }
    }
}

fn every_pool_of_0_1_or_2_is_refused_by_name_or_works(rig: &Rig) {
    type Setter = fn(&mut Config, u8);
    let sizes: [(&str, u8, Setter); 5] = [
        ("max_registrations", 0, |c, size| c.max_registrations = size.into()),
        ("max_requests", 2, |c, size| c.worker.max_requests = size.into()),
        ("unexpected_messages", 1, |c, size| c.worker.unexpected_messages = size.into()),
        ("unexpected_bytes", 0, |c, size| c.worker.unexpected_bytes = size.into()),
        ("protocol_tables", 1, |c, size| c.worker.protocol_tables = size),
    ];
    for (name, least, set) in sizes {
        for size in 0..=2 {
            println!("{name} = {size}");
            let config = worker_config(|c| set(c, size));
            if size >= least {
                let mut p = rig.duo(&config);
                [0, 100, LARGE].into_iter().for_each(|len| send_every_way(&mut p, len));
                p.until_idle();
            } else {
                let iface = rig.node(&defaults()).iface;
                let error = rclink_host::worker_on([iface], &config).unwrap_err();
                assert_eq!((error.kind(), error.step()), (SetupErrorKind::Invalid, name));
            }
        }
    }
}
