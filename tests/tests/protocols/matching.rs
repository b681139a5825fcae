//! Which receive gets which message, and what it is told of it.

use crate::prelude::*;

on_every_backend!(
    a_thousand_early_messages_match_a_mask_and_report_their_whole_tags,
    a_mask_ignores_just_its_clear_bits,
    receives_match_in_the_order_of_posting_whatever_their_filters,
    messages_match_in_the_order_of_sending_whatever_their_protocols,
    a_receive_that_names_its_source_passes_over_other_peers,
    a_probe_leaves_a_message_and_a_claim_sets_it_aside,
    a_discarded_message_counts_as_received,
    active_messages_come_in_order_and_match_no_receive,
    too_little_room_truncates_the_receive_and_not_the_send,
    a_larger_buffer_reports_the_length_that_was_sent,
    a_worker_can_send_to_itself,
    a_stream_of_mixed_messages_keeps_its_order_and_its_counts,
    four_bytes_of_data_come_with_the_tag_and_take_no_part_in_matching,
    discard_next_drops_one_message_whether_or_not_it_has_come,
);

fn a_thousand_early_messages_match_a_mask_and_report_their_whole_tags(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|config| config.worker.unexpected_messages = 1000));
    let tag = |number: u64| Tag(number << 32 | 0x1337);
    (0..1000)
        .for_each(|number| p.retry(|p| p.a.try_send(p.ab, tag(number), &number.to_le_bytes())));
    p.until_stored(1000);
    for number in 0..1000 {
        let (filter, mut room) = (Filter::masked(Tag(0xdead_0000_1337), 0xffff), [0; 8]);
        let envelope = p.b.receive(filter, &mut room, driving(&mut p.a)).unwrap();
        assert_eq!((envelope.tag, envelope.len, room), (tag(number), 8, number.to_le_bytes()));
    }
    p.until_idle();
}

fn a_mask_ignores_just_its_clear_bits(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    p.a.try_send(p.ab, TAG, &[]).unwrap();
    p.until_stored(1);
    for bit in (0..64).map(|shift| 1 << shift) {
        assert_eq!(p.b.probe(Tag(TAG.0 ^ bit)), None);
        assert_eq!(p.b.probe(Filter::masked(Tag(TAG.0 ^ bit), bit)), None);
        assert_eq!(p.b.probe(Filter::masked(Tag(TAG.0 ^ bit), !bit)).unwrap().tag, TAG);
    }
}

fn receives_match_in_the_order_of_posting_whatever_their_filters(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let kinds = [TAG.into(), Filter::ANY, Filter::from_peer(p.ba, TAG), Filter::masked(TAG, 0xff)];
    let bystander = p.b.ask(Tag(1), 1);
    let receives = [0, 1, 2, 3, 2, 0, 0, 3, 1, 2].map(|kind| p.b.ask(kinds[kind], 1));
    (0..10).for_each(|number| p.retry(|p| p.a.try_send(p.ab, TAG, &[number])));
    (0..).zip(receives).for_each(|(number, receive)| assert_received(p.on_b(receive), &[number]));
    assert_eq!(p.b.is_finished(bystander), Ok(false));
}

fn messages_match_in_the_order_of_sending_whatever_their_protocols(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let messages = [LARGE, 0, SEVERAL, 8, LARGE + 1, 500, 1].map(|len| pattern(len as u64, len));
    for is_expected in [true, false] {
        let ask = |p: &mut Duo| messages.each_ref().map(|_| p.b.ask(TAG, LARGE + 1));
        let early = is_expected.then(|| ask(&mut p));
        let sends = messages.each_ref().map(|bytes| p.a.offer(p.ab, TAG, bytes));
        let receives = early.unwrap_or_else(|| {
            p.until_stored(messages.len());
            ask(&mut p)
        });
        for ((receive, send), bytes) in receives.into_iter().zip(sends).zip(&messages) {
            assert_received(p.on_b(receive), bytes);
            assert_eq!(p.on_a(send).status, Ok(()));
        }
    }
}

fn a_receive_that_names_its_source_passes_over_other_peers(rig: &Rig) {
    let mut c = rig.crowd(&defaults(), 3);
    let posted = c.hub.ask(Filter::from_peer(c.to_spoke[2], TAG), 1);
    for spoke in 0..2 {
        c.tell_hub(spoke, TAG, &[spoke as u8]);
        c.until("the message", |c| c.hub.stored() == spoke + 1);
    }
    assert_eq!(c.hub.is_finished(posted), Ok(false));
    c.tell_hub(2, TAG, &[2]);
    let masked = c.hub.ask(Filter::ANY.only_from(c.to_spoke[1]), 1);
    let any = c.hub.ask(TAG, 1);
    for (spoke, receive) in [any, masked, posted].into_iter().enumerate() {
        let received = c.on_hub(receive);
        assert_eq!(received.envelope.unwrap().source, c.to_spoke[spoke]);
        assert_received(received, &[spoke as u8]);
    }
}

fn a_probe_leaves_a_message_and_a_claim_sets_it_aside(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, len) = (protocol.duo(rig), protocol.typical_len());
        assert_eq!((p.b.probe(Filter::ANY), p.b.claim(Filter::ANY)), (None, None));
        let sends = [0, 1].map(|seed| p.a.offer(p.ab, TAG, &pattern(seed, len - seed as usize)));
        p.until_stored(2);
        let envelope = p.b.probe(Filter::ANY).unwrap();
        assert_eq!((envelope.source, envelope.tag, envelope.len), (p.ba, TAG, len));
        let claimed = p.b.claim(TAG).unwrap();
        assert_eq!((claimed.envelope, p.b.probe(TAG).unwrap().len), (envelope, len - 1));

        let (second, first) = (p.b.ask(TAG, len), p.b.ask(claimed, len));
        assert_received(p.on_b(first), &pattern(0, len));
        assert_received(p.on_b(second), &pattern(1, len - 1));
        assert_eq!(p.b.start_receive(claimed, plain(&[])).unwrap_err().error, STALE);
        assert_eq!(p.b.discard(claimed), Err(STALE));
        assert_eq!(sends.map(|send| p.on_a(send).status), [Ok(()); 2]);
        p.until_idle();
    }
}

fn a_discarded_message_counts_as_received(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        for label in [TAG.into(), Label::synchronous(TAG), Label::active(TAG)] {
            let send = p.a.offer(p.ab, label, &pattern(0, protocol.typical_len()));
            let message = match label == Label::active(TAG) {
                true => next_active(&mut p),
                false => p.until_some("the message", |p| p.b.claim(TAG)),
            };
            p.b.discard(message).unwrap();
            assert_eq!(p.b.discard(message), Err(STALE));
            assert_eq!(p.on_a(send).status, Ok(()));
        }
        assert_works(&mut p);
    }
}

fn active_messages_come_in_order_and_match_no_receive(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let (wildcard, lens) = (p.b.ask(Filter::ANY, LARGE), [LARGE, 0, SEVERAL, 8]);
    for len in lens {
        let send = p.a.offer(p.ab, Label::active(Tag(len as u64)), &pattern(0, len));
        p.a.abandon(send).unwrap();
    }
    p.until_stored(lens.len());
    assert_eq!((p.b.probe(Filter::ANY), p.b.is_finished(wildcard)), (None, Ok(false)));
    for len in lens {
        let message = next_active(&mut p);
        assert_eq!(message.envelope.tag, Tag(len as u64));
        let receive = p.b.ask(message, len);
        assert_received(p.on_b(receive), &pattern(0, len));
    }
    assert_eq!(p.b.next_event(), None);
}

fn too_little_room_truncates_the_receive_and_not_the_send(rig: &Rig) {
    const GUARD: usize = 64;
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        for (len, is_expected) in
            [8, protocol.typical_len()].into_iter().flat_map(|len| [(len, true), (len, false)])
        {
            for room in [0, len - 1, len, len + 1] {
                let bytes = pattern(room as u64, len);
                let mut memory = vec![0xa5; GUARD + room + GUARD];
                let send = p.a.offer(p.ab, TAG, &bytes);
                // `b` sees nothing before it makes progress.
                if !is_expected {
                    p.until_stored(1);
                }
                let result = p.b.receive(TAG, &mut memory[GUARD..][..room], driving(&mut p.a));
                let envelope = result.unwrap_or_else(|failure| failure.envelope.unwrap());
                let expected = (room < len).then_some(Error::Truncated);
                assert_eq!(result.err().map(|failure| failure.error), expected);
                assert_eq!((envelope.source, envelope.tag, envelope.len), (p.ba, TAG, len));
                assert_eq!(p.on_a(send).status, Ok(()));

                let mut whole = vec![0xa5; memory.len()];
                whole[GUARD..][..room.min(len)].copy_from_slice(&bytes[..room.min(len)]);
                assert!(memory == whole, "{len} bytes into {room}");
            }
        }
        assert_works(&mut p);
    }
}

fn a_larger_buffer_reports_the_length_that_was_sent(rig: &Rig) {
    for protocol in rig.protocols(Protocol::RENDEZVOUS) {
        let mut p = protocol.duo(rig);
        for (len, room) in [(1, 2), (1, LARGE), (LARGE, LARGE + 1), (LARGE, 3 * LARGE)] {
            let (receive, send) = (p.b.ask(TAG, room), p.a.offer(p.ab, TAG, &pattern(0, len)));
            let received = p.on_b(receive);
            assert_eq!(received.data.len(), room);
            assert_received(received, &pattern(0, len));
            assert_eq!(p.on_a(send).status, Ok(()));
        }
    }
}

fn a_worker_can_send_to_itself(rig: &Rig) {
    let mut w = rig.station(&defaults());
    let (near, far) = (w.create_peer().unwrap(), w.create_peer().unwrap());
    for (peer, other) in [(near, far), (far, near)] {
        let address = w.address(other).unwrap();
        w.connect(peer, &address).unwrap();
    }
    for len in [0, SEVERAL, LARGE] {
        let send = w.offer(near, Label::synchronous(TAG), &pattern(0, len));
        let receive = w.ask(Filter::from_peer(far, TAG), len);
        assert_received(
            w.until_some("the receive", |w| w.take(receive).unwrap()),
            &pattern(0, len),
        );
        assert_eq!(w.until_some("the send", |w| w.take(send).unwrap()).status, Ok(()));
    }
}

fn four_bytes_of_data_come_with_the_tag_and_take_no_part_in_matching(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, bytes) = (protocol.duo(rig), pattern(0, protocol.typical_len()));
        for data in [Some(0), None, Some(u32::MAX)] {
            let label = data.map_or(TAG.into(), |data| TAG.with_data(data));
            let early = p.b.ask(TAG, bytes.len());
            let sends = [(); 2].map(|()| p.a.offer(p.ab, label, &bytes));
            assert_eq!(p.until_some("the second", |p| p.b.probe(TAG)).data, data);
            let late = p.b.ask(TAG, bytes.len());
            assert_eq!([early, late].map(|r| p.on_b(r).envelope.unwrap().data), [data; 2]);
            assert_eq!(sends.map(|send| p.on_a(send).status), [Ok(()); 2]);
        }
    }
}

fn discard_next_drops_one_message_whether_or_not_it_has_come(rig: &Rig) {
    for (protocol, has_come) in rig.protocols(Protocol::ALL).flat_map(|p| [(p, false), (p, true)]) {
        let mut p = protocol.duo(rig);
        let unwanted = p.a.offer(p.ab, TAG, &pattern(0, protocol.typical_len()));
        if has_come {
            p.until_stored(1);
        }
        p.b.discard_next(TAG).unwrap();
        assert_eq!(p.on_a(unwanted).status, Ok(()));
        assert_works(&mut p);
    }
}

/// Hundreds of keys make buckets collide, and there are more masks than can be hashed at once.
#[test]
fn matching_agrees_with_two_plain_lists() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut dice = Dice::new(seed);
        let config = worker_config(|c| {
            c.worker.max_requests = 2000;
            c.worker.memory_budget = 1 << 20;
            c.worker.tag_mask = Some(0xf0);
        });
        let mut c = loopback_rig().crowd(&config, 3);
        let (tags, masks) = (dice.pick(&[4, 40, 400]), dice.pick(&[1, 3, 30]));
        let mut receives: Vec<(Request<Buffer>, u64, u64, Option<usize>)> = Vec::new();
        let mut messages: Vec<(u64, usize, u16)> = Vec::new();
        let accepts = |(tag, mask, source): (u64, u64, Option<usize>),
                       (sent, spoke): (u64, usize)| {
            (tag ^ sent) & mask == 0 && source.is_none_or(|source| source == spoke)
        };
        for number in 0..800_u16 {
            let (tag, spoke) = (dice.below(tags), dice.below(3) as usize);
            // The two queues take turns at being the long one.
            let sends = if number / 200 % 2 == 0 { 2 } else { 7 };
            let matched = match dice.below(10) {
                9 if !receives.is_empty() => {
                    let (request, ..) = receives.remove(dice.below(receives.len() as u64) as usize);
                    c.hub.cancel(request).unwrap();
                    assert_eq!(c.on_hub(request).status, Err(Error::Canceled));
                    None
                }
                roll if roll < sends => {
                    c.tell_hub(spoke, Tag(tag), &number.to_le_bytes());
                    let first =
                        receives.iter().position(|r| accepts((r.1, r.2, r.3), (tag, spoke)));
                    if first.is_none() {
                        messages.push((tag, spoke, number));
                        c.until("the message", |c| c.hub.stored() == messages.len());
                    }
                    first.map(|first| (receives.remove(first).0, number))
                }
                _ => {
                    let other = !(1 + dice.below(masks));
                    let mask = dice.pick(&[u64::MAX, u64::MAX, u64::MAX, other, other, 0xf0, 0]);
                    let mask =
                        if tags > 4 && mask & 15 == 0 && dice.below(8) > 0 { other } else { mask };
                    let (source, filter) =
                        (dice.pick(&[None, Some(spoke)]), Filter::masked(Tag(tag), mask));
                    let request =
                        c.hub.ask(source.map_or(filter, |s| filter.only_from(c.to_spoke[s])), 2);
                    let first =
                        messages.iter().position(|m| accepts((tag, mask, source), (m.0, m.1)));
                    if first.is_none() {
                        receives.push((request, tag, mask, source));
                    }
                    first.map(|first| (request, messages.remove(first).2))
                }
            };
            if let Some((request, number)) = matched {
                assert_received(c.on_hub(request), &number.to_le_bytes());
            }
        }
        assert!(receives.iter().all(|receive| c.hub.is_finished(receive.0) == Ok(false)));
    }
}

/// On shared memory these come in bursts, which each kind of message but the first cuts short.
fn a_stream_of_mixed_messages_keeps_its_order_and_its_counts(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|config| config.worker.unexpected_messages = 200));
    let len_of = |number: u64| [8, 8, 8, 100, 8, 8, SEVERAL, 8, 0][number as usize % 9];
    for is_reversed in [false, true] {
        let mut numbers = Vec::from_iter(0..90);
        if is_reversed {
            numbers[20..60].reverse();
        }
        let received_before = p.b.ifaces()[0].snapshot().counters.rx_am;
        let receives = Vec::from_iter(numbers.iter().map(|&n| (n, p.b.ask(Tag(n), SEVERAL))));
        for number in 0..90 {
            let send = p.a.offer(p.ab, Tag(number), &pattern(number, len_of(number)));
            p.a.abandon(send).unwrap();
            if number % 20 == 0 {
                p.retry(|p| p.a.try_send(p.ab, Label::active(Tag(number + 1)), &[]));
            }
        }
        for (number, receive) in receives {
            assert_received(p.on_b(receive), &pattern(number, len_of(number)));
        }
        for number in (1..90).step_by(20) {
            let message = next_active(&mut p);
            assert_eq!(message.envelope.tag, Tag(number));
            p.b.discard(message).unwrap();
        }
        assert!(p.b.ifaces()[0].snapshot().counters.rx_am >= received_before + 95);
        p.until_idle();
    }
}
