//! Active messages: each form and size, their handlers, and keeping one.

use std::cell::RefCell;
use std::sync::Mutex;

use rclink::Mtu;
use rclink::transport::{AmHandlers, AmId, Direction, Message, Trace};

use crate::prelude::*;

on_every_backend!(
    short_messages_arrive_whole_at_every_size,
    a_short_message_is_gathered_from_any_parts,
    copied_messages_arrive_whole_at_every_size,
    zero_copy_messages_arrive_whole_at_every_size,
    a_zero_copy_message_is_gathered_from_several_buffers,
    a_message_over_its_limit_is_refused_and_changes_nothing,
    every_id_arrives_with_its_source,
    a_handler_can_answer_through_its_context,
    a_batch_arrives_in_order,
    handlers_can_be_set_replaced_and_removed,
    a_kept_message_outlives_any_traffic,
    keeping_stops_at_its_quota_and_takes_no_receive_buffer,
    only_the_message_being_handled_can_be_kept,
    the_tracer_sees_every_form_in_both_directions,
    peers_with_different_mtus_exchange_the_longest_messages,
    peers_keep_to_the_smaller_segment,
);

#[track_caller]
fn assert_arrives(p: &mut Pair, expected: &[u8]) {
    p.deliver(1);
    let message = p.b.seen.messages.remove(0);
    assert_eq!((message.source, message.id), (p.ba, ID));
    assert!(message.payload == expected, "a message of {} bytes changed", expected.len());
}

fn short_messages_arrive_whole_at_every_size(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    for len in sizes_up_to(p.a.capabilities().max_am_short - 8) {
        let payload = pattern(len as u64, len);
        p.retry(|p| p.a.am_short(p.ab, ID, 0x0807_0605_0403_0201, &payload));
        assert_arrives(&mut p, &[&[1, 2, 3, 4, 5, 6, 7, 8], &payload[..]].concat());
    }
}

fn a_short_message_is_gathered_from_any_parts(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    p.a.am_short_iov(p.ab, ID, &[]).unwrap();
    assert_arrives(&mut p, &[]);
    for len in sizes_up_to(p.a.capabilities().max_am_short) {
        let bytes = pattern(len as u64, len);
        let (first, rest) = bytes.split_at(len / 3);
        p.retry(|p| p.a.am_short_iov(p.ab, ID, &[first, &[], rest]));
        assert_arrives(&mut p, &bytes);
    }
}

fn copied_messages_arrive_whole_at_every_size(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.segment_size = 8256));
    assert_eq!(p.a.capabilities().max_am_bcopy, 8255);
    for len in sizes_up_to(8255) {
        let bytes = pattern(len as u64, len);
        p.retry(|p| p.a.am_bcopy(p.ab, ID, len, |room| room.copy_from_slice(&bytes)));
        assert_arrives(&mut p, &bytes);
    }
}

fn zero_copy_messages_arrive_whole_at_every_size(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.segment_size = 8256));
    let limits = *p.a.capabilities();
    let mut buffer = p.a.buffer(&pattern(1, limits.max_am_zcopy));
    for header in [0, 1, limits.max_am_header].map(|len| pattern(2, len)) {
        for len in sizes_up_to(limits.max_am_zcopy - header.len()) {
            buffer.set_len(len).unwrap();
            let sent = p.a.am_zcopy(p.ab, ID, &header, buffer).unwrap();
            buffer = p.finish(sent).into_buffer();
            assert_eq!(buffer.len(), len);
            assert_arrives(&mut p, &[&header[..], &pattern(1, len)].concat());
        }
    }
}

fn a_zero_copy_message_is_gathered_from_several_buffers(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    for count in 0..=p.a.capabilities().max_am_gather {
        let parts = gather_parts(count);
        let buffers = gather(&mut p.a, &parts);
        let sent = p.a.am_zcopy(p.ab, ID, b"head", buffers).unwrap();
        let done = p.finish(sent);
        assert_eq!(done.status, Ok(()));
        assert_eq!(parts_of(&done.buffers), parts);
        assert_arrives(&mut p, &[b"head", &parts.concat()[..]].concat());
    }
}

fn a_message_over_its_limit_is_refused_and_changes_nothing(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let limits = *p.a.capabilities();
    let bytes = pattern(0, 2048);
    let long = p.a.buffer(&bytes[..limits.max_am_zcopy]);
    let many = [(); 5].map(|()| p.a.buffer(b"x"));
    let unregistered = rclink_host::allocate(8).unwrap();

    assert_changes_nothing(&mut p, |p| {
        let short = &bytes[..=limits.max_am_short];
        assert_too_long(p.a.am_short(p.ab, ID, 0, &short[8..]));
        assert_too_long(p.a.am_short_iov(p.ab, ID, &[&short[..1], &short[1..]]));
        for len in [limits.max_am_bcopy + 1, usize::MAX] {
            assert_too_long(p.a.am_bcopy(p.ab, ID, len, |_| panic!("it was filled")));
        }
        let refused = p.a.am_zcopy(p.ab, ID, b"1", long).unwrap_err();
        assert_too_long::<()>(Err(refused.error));
        assert_eq!(*refused.returned, bytes[..limits.max_am_zcopy]);
        let header = &bytes[..=limits.max_am_header];
        assert_too_long(p.a.am_zcopy(p.ab, ID, header, Buffer::default()).map_err(Error::from));

        let limit = limits.max_am_gather as u8;
        let refused = p.a.am_zcopy(p.ab, ID, &[], many).unwrap_err();
        assert_eq!(refused.error, Invalid::TooManyBuffers { limit }.into());
        let refused = p.a.am_zcopy(p.ab, ID, &[], unregistered).unwrap_err();
        assert_eq!(refused.error, Invalid::NotRegistered.into());
    });
}

fn every_id_arrives_with_its_source(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.fc_window = 4));
    let links = [Link { ab: p.ab, ba: p.ba }, p.link()];
    // The small window puts flow-control bits beside the id, both ways.
    for number in 0..AmId::COUNT {
        let (id, link) = (AmId::new(number as u8).unwrap(), links[number % 2]);
        p.retry(|p| p.a.am_short(link.ab, id, 0, &[]));
        p.deliver(number + 1);
        p.retry(|p| p.b.am_short(link.ba, id, 0, &[]));
        p.until("the reply", |p| p.a.seen.messages.len() > number);
        let (there, back) = (&p.b.seen.messages[number], &p.a.seen.messages[number]);
        assert_eq!((there.source, there.id, back.source, back.id), (link.ba, id, link.ab, id));
    }
}

fn a_handler_can_answer_through_its_context(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    p.b.on_message(|context, message| {
        let echo = |room: &mut [u8]| room.copy_from_slice(message.payload);
        context.am_bcopy(message.source, ID, message.payload.len(), echo).unwrap();
    });
    (0..10).for_each(|number| p.a.send(p.ab, number).unwrap());
    p.until("the echoes", |p| p.a.seen.messages.len() == 10);
    assert_eq!(p.a.numbers(), Vec::from_iter(0..10));
}

fn a_batch_arrives_in_order(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let to = p.ab;
    p.a.batch(|iface| {
        for number in 0..50_u64 {
            let fill = |room: &mut [u8]| room.copy_from_slice(&number.to_le_bytes());
            match number % 3 {
                0 => iface.am_bcopy(to, ID, 8, fill).unwrap(),
                _ => iface.am_short(to, ID, number, &[]).unwrap(),
            }
        }
    });
    // The end of the batch starts it, with no further call on the sender.
    p.b.until("the batch", |b| b.seen.messages.len() == 50);
    p.deliver_in_order(50);
}

fn handlers_can_be_set_replaced_and_removed(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let calls = RefCell::new(Vec::new());
    let named = |name| {
        let calls = &calls;
        move |_: &mut Context<'_>, message: Message<'_>| {
            calls.borrow_mut().push((name, message.id.get()));
        }
    };
    let (mut first, mut second, mut last) = (named("first"), named("second"), named("last"));
    let (low, high) = (AmId::of::<0>(), AmId::of::<31>());
    let mut deliver = |handlers: &mut AmHandlers<'_, Iface>, id| {
        let before = p.b.snapshot().counters.rx_am;
        p.a.am_short(p.ab, id, 0, &[]).unwrap();
        p.a.until("the message", |_| {
            p.b.progress(handlers);
            p.b.snapshot().counters.rx_am > before
        });
        p.b.snapshot().counters.rx_unhandled
    };

    let mut handlers = AmHandlers::new();
    assert_eq!(deliver(&mut handlers, low), 1);
    handlers.set(low, &mut first);
    handlers.set(high, &mut last);
    assert_eq!([deliver(&mut handlers, low), deliver(&mut handlers, high)], [1, 1]);
    handlers.set(low, &mut second);
    assert_eq!(deliver(&mut handlers, low), 1);
    handlers.remove(low);
    assert_eq!([deliver(&mut handlers, low), deliver(&mut handlers, high)], [2, 2]);
    assert_eq!(calls.take(), [("first", 0), ("last", 31), ("second", 0), ("last", 31)]);
}

fn a_kept_message_outlives_any_traffic(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.rx_queue_len = 8));
    let kept = Shelf::default();
    p.b.on_message(with!(kept => move |context, message| {
        if message.payload.len() > 8 {
            kept.push(context.keep(&message).unwrap());
        }
    }));
    let bytes = pattern(1, 1000);
    p.a.am_bcopy(p.ab, ID, bytes.len(), |room| room.copy_from_slice(&bytes)).unwrap();
    (0..40).for_each(|number| p.retry(|p| p.a.send(p.ab, number)));
    p.deliver(41);

    let [kept] = kept.take()[..] else { panic!("one message should be kept") };
    assert_eq!(p.b.kept(kept), Ok(&bytes[..]));
    assert_eq!(p.b.release(kept), Ok(()));
    assert_eq!(p.b.kept(kept), Err(STALE));
    assert_eq!(p.b.release(kept), Err(STALE));
}

fn keeping_stops_at_its_quota_and_takes_no_receive_buffer(rig: &Rig) {
    let mut p = rig.pair(&config(|c| (c.rx_queue_len, c.max_kept) = (2, 3)));
    let attempts = Shelf::default();
    p.b.on_message(
        with!(attempts => move |context, message| attempts.push(context.keep(&message))),
    );
    (0..20).for_each(|number| p.retry(|p| p.a.send(p.ab, number)));
    p.deliver_in_order(20);

    let results = attempts.take();
    assert_eq!(results[3..], [Err(Error::TryAgain(Resource::KeptMessages)); 17]);
    for (number, kept) in (0_u64..).zip(&results[..3]) {
        assert_eq!(p.b.kept(kept.unwrap()).unwrap(), number.to_le_bytes());
    }
    p.b.release(results[1].unwrap()).unwrap();
    p.retry(|p| p.a.send(p.ab, 20));
    p.deliver(21);
    assert_eq!(p.b.kept(attempts.take()[0].unwrap()).unwrap(), 20_u64.to_le_bytes());
    assert_eq!(p.b.kept(results[1].unwrap()), Err(STALE));
}

fn only_the_message_being_handled_can_be_kept(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let attempts = Shelf::default();
    p.b.on_message(with!(attempts => move |context, message| {
        let mut forged = message;
        forged.payload = b"somewhere else";
        for message in [forged, message, message] {
            attempts.push(context.keep(&message));
        }
    }));
    p.a.send(p.ab, 0).unwrap();
    p.deliver(1);
    let attempts = attempts.take();
    if p.b.receives_in_place() {
        // Keeping is copying there, so each attempt gets its own copy of what it showed.
        let kept = attempts.iter().map(|kept| p.b.kept(kept.unwrap()).unwrap());
        return assert_eq!(Vec::from_iter(kept), [&b"somewhere else"[..], &[0; 8], &[0; 8]]);
    }
    assert!(
        matches!(attempts[..], [Err(Error::Invalid(_)), Ok(_), Err(Error::Invalid(_))]),
        "{attempts:?}"
    );
}

fn the_tracer_sees_every_form_in_both_directions(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let traces: &'static Mutex<Vec<_>> = Box::leak(Box::default());
    let tracer = &*Box::leak(Box::new(|trace: &Trace<'_>| {
        let line = (trace.direction, trace.endpoint, trace.id, trace.parts.concat());
        traces.lock().unwrap().push(line);
    }));
    // A message opens the fast path for the next.
    p.a.send(p.ab, 0).unwrap();
    p.deliver(1);
    p.b.seen.messages.clear();
    p.a.set_tracer(Some(tracer));
    p.b.set_tracer(Some(tracer));
    let (_region, key) = p.b.region(&[0; 8], Access::WRITE);
    let [body, put] = [b"copy", b"data"].map(|bytes| p.a.buffer(bytes));

    p.a.am_short(p.ab, ID, u64::from_le_bytes(*b"header, "), b"short").unwrap();
    p.a.am_short_iov(p.ab, ID, &[b"i", b"ov"]).unwrap();
    p.a.am_bcopy(p.ab, ID, 5, |room| room.copy_from_slice(b"bcopy")).unwrap();
    let _ = p.a.am_zcopy(p.ab, ID, b"zero ", body).unwrap();
    let mut bodies = vec!["header, short", "iov", "bcopy", "zero copy"];
    if rig.has_rma() {
        let _ = p.a.put_notify(p.ab, key, put, ID, b"notice").unwrap();
        bodies.push("notice");
    }
    p.a.device().refuse_posts(1);
    assert!(p.a.send(p.ab, 0).is_err());
    p.deliver(bodies.len());
    p.a.set_tracer(None);
    p.b.set_tracer(None);
    p.a.send(p.ab, 0).unwrap();
    p.deliver(bodies.len() + 1);

    let sides = [(Direction::Sent, p.ab), (Direction::Received, p.ba)];
    let expected = sides.map(|(way, end)| {
        Vec::from_iter(bodies.iter().map(|&body| (way, end, ID, Vec::from(body))))
    });
    assert_eq!(*traces.lock().unwrap(), expected.concat());
}

fn exchange_longest_messages(p: &mut Pair, len: usize) {
    let (there, back) = (pattern(1, len), pattern(2, len));
    p.a.am_bcopy(p.ab, ID, len, |room| room.copy_from_slice(&there)).unwrap();
    p.b.am_bcopy(p.ba, ID, len, |room| room.copy_from_slice(&back)).unwrap();
    assert_arrives(p, &there);
    p.until("the message back", |p| !p.a.seen.messages.is_empty());
    assert!(p.a.seen.messages[0].payload == back);
}

fn peers_with_different_mtus_exchange_the_longest_messages(rig: &Rig) {
    let with_mtu = |mtu| config(|c| (c.path_mtu, c.segment_size) = (Some(mtu), 8256));
    for smaller in [Mtu::Bytes2048, Mtu::Bytes1024] {
        let mut p = rig.unequal_pair(&with_mtu(Mtu::Bytes4096), &with_mtu(smaller));
        let settled = [&p.a, &p.b].map(|node| node.device().last_path().unwrap().mtu);
        assert_eq!(settled, [smaller; 2]);
        exchange_longest_messages(&mut p, 8255);
    }
}

fn peers_keep_to_the_smaller_segment(rig: &Rig) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.segment_size = 256));
    let limits = p.a.endpoint_capabilities(p.ab).unwrap();
    assert_eq!((limits.max_am_bcopy, limits.max_am_zcopy), (255, 255));
    assert!(limits.max_am_short <= 255);
    let long = p.a.buffer(&[0; 256]);
    assert_changes_nothing(&mut p, |p| {
        assert_too_long(p.a.am_bcopy(p.ab, ID, 256, |_| {}));
        assert_too_long(p.a.am_short_iov(p.ab, ID, &[&[0; 256]]));
        assert_too_long(p.a.am_zcopy(p.ab, ID, &[], long).map_err(Error::from));
    });
    exchange_longest_messages(&mut p, 255);
}
