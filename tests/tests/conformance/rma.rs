//! Puts and gets: each form and size.

use rclink::Region;

use crate::prelude::*;

on_every_backend!(
    #[not_on_tcp = "the device has no puts or gets"]
    {
        short_puts_land_exactly_at_every_size,
        copied_puts_land_exactly_at_every_size,
        zero_copy_puts_land_exactly_at_every_size,
        short_and_copied_gets_fetch_exactly_at_every_size,
        zero_copy_gets_fetch_exactly_at_every_size,
        puts_gather_and_gets_scatter,
        a_notice_arrives_only_after_its_put,
        a_put_and_its_notice_are_refused_together,
        a_put_or_get_over_its_limit_is_refused_and_changes_nothing,
        a_put_or_get_that_its_key_forbids_is_refused_and_changes_nothing,
        a_fetched_copy_stays_intact_until_it_is_taken,
        the_target_of_a_put_or_get_need_not_make_progress,
    }
);

/// Several packets at any MTU.
const LARGE: usize = 70_000;
const GUARD: u8 = 0xee;

/// Puts each size at an odd offset, and checks those bytes and their neighbours.
fn check_puts(p: &mut Pair, limit: usize, mut put: impl FnMut(&mut Pair, RemoteKey, &[u8])) {
    let (mut region, key) = p.b.region(&vec![GUARD; limit + 4], Access::WRITE);
    for len in sizes_up_to(limit) {
        let bytes = pattern(len as u64, len);
        region.write(0, &vec![GUARD; len + 4]).unwrap();
        put(p, key.at(3), &bytes);
        p.flush();
        let expected = [&[GUARD; 3], &bytes[..], &[GUARD]].concat();
        assert!(read(&region, len + 4) == expected, "a put of {len} bytes went wrong");
    }
}

fn short_puts_land_exactly_at_every_size(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let limit = p.a.capabilities().max_put_short;
    check_puts(&mut p, limit, |p, key, bytes| p.a.put_short(p.ab, key, bytes).unwrap());
}

fn copied_puts_land_exactly_at_every_size(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.segment_size = 8256));
    let limit = p.a.capabilities().max_put_bcopy;
    check_puts(&mut p, limit, |p, key, bytes| {
        p.a.put_bcopy(p.ab, key, bytes.len(), |room| room.copy_from_slice(bytes)).unwrap();
    });
}

fn zero_copy_puts_land_exactly_at_every_size(rig: &Rig) {
    check_puts(&mut rig.pair(&config(|_| {})), LARGE, |p, key, bytes| {
        let buffer = p.a.buffer(bytes);
        let put = p.a.put_zcopy(p.ab, key, buffer).unwrap();
        assert!(*p.finish(put).into_buffer() == *bytes);
    });
}

fn short_and_copied_gets_fetch_exactly_at_every_size(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.segment_size = 8256));
    let limits = *p.a.capabilities();
    let source = pattern(1, limits.max_get_bcopy + 3);
    let (_region, key) = p.b.region(&source, Access::READ);
    type Get = fn(&mut Iface, Endpoint, RemoteKey, usize) -> Result<Completion, Error>;
    let forms: [(usize, Get); 2] =
        [(limits.max_get_short, Iface::get_short), (limits.max_get_bcopy, Iface::get_bcopy)];
    for (limit, get) in forms {
        assert!(limit >= 8);
        for len in sizes_up_to(limit) {
            let got = get(&mut p.a, p.ab, key.at(3), len).unwrap();
            let done = p.finish(got);
            assert_eq!(done.status, Ok(()));
            assert!(done.bytes == source[3..][..len], "a get of {len} bytes went wrong");
        }
    }
}

fn zero_copy_gets_fetch_exactly_at_every_size(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.max_get_zcopy = Some(LARGE as u32)));
    let source = pattern(1, LARGE + 3);
    let (_region, key) = p.b.region(&source, Access::READ);
    for len in sizes_up_to(LARGE) {
        let mut buffer = p.a.buffer(&vec![GUARD; len + 1]);
        buffer.set_len(len).unwrap();
        let got = p.a.get_zcopy(p.ab, key.at(3), buffer).unwrap();
        let mut buffer = p.finish(got).into_buffer();
        buffer.set_len(len + 1).unwrap();
        assert!(*buffer == [&source[3..][..len], &[GUARD]].concat(), "a get of {len} bytes");
    }
}

fn puts_gather_and_gets_scatter(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    assert!(p.a.capabilities().max_gather > 1);
    for count in 0..=p.a.capabilities().max_gather {
        let (region, key) = p.b.region(&[0; 1024], Access::READ | Access::WRITE);
        let parts = gather_parts(count);
        let buffers = gather(&mut p.a, &parts);
        let put = p.a.put_zcopy(p.ab, key, buffers).unwrap();
        assert_eq!(parts_of(&p.finish(put).buffers), parts);
        assert_eq!(read(&region, parts.concat().len()), parts.concat());

        let blanks: Vec<_> = parts.iter().map(|part| vec![0; part.len()]).collect();
        let buffers = gather(&mut p.a, &blanks);
        let got = p.a.get_zcopy(p.ab, key, buffers).unwrap();
        assert_eq!(parts_of(&p.finish(got).buffers), parts);
    }
}

fn a_notice_arrives_only_after_its_put(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (region, key) = p.b.region(&vec![0; LARGE], Access::WRITE);
    let found = Shelf::default();
    p.b.on_message(with!(found => move |_, _| found.push(read(&region, LARGE))));
    let longest_notice = p.a.capabilities().max_am_header;
    for (len, notice_len) in [(LARGE, 0), (0, 8), (1, longest_notice), (LARGE, longest_notice)] {
        let (bytes, notice) = (pattern(notice_len as u64, len), pattern(9, notice_len));
        let buffer = p.a.buffer(&bytes);
        let put = p.a.put_notify(p.ab, key, buffer, ID, &notice).unwrap();
        p.deliver(1);
        assert_eq!(p.b.seen.messages.remove(0).payload, notice);
        assert!(found.take()[0][..len] == bytes, "the notice overtook {len} bytes");
        assert!(*p.finish(put).into_buffer() == bytes);
    }
}

fn a_put_and_its_notice_are_refused_together(rig: &Rig) {
    rig.account_for_messages();
    rig.clock.set_pace(Pace::Frozen);
    // One slot of the send queue is left, then no room in the window, then none in the device.
    let shortages: [(Config, u64, u32, Resource); 3] = [
        (config(|c| c.tx_queue_len = 4), 3, 0, Resource::SendQueue),
        (config(|c| c.fc_window = 4), 4, 0, Resource::Window),
        (config(|_| {}), 0, 1, Resource::Device),
    ];
    for (config, sent, refusals, lacking) in shortages {
        let mut p = rig.pair(&config);
        let (region, key) = p.b.region(&[0; 4], Access::WRITE);
        let buffer = p.a.buffer(b"data");
        (0..sent).for_each(|number| p.a.send(p.ab, number).unwrap());
        p.a.device().refuse_posts(refusals);
        let refused = p.a.put_notify(p.ab, key, buffer, ID, &sent.to_le_bytes()).unwrap_err();
        assert_eq!(refused.error, Error::TryAgain(lacking));
        p.settle();
        p.deliver_in_order(sent);
        assert_eq!(read(&region, 4), [0; 4]);

        // What it lacked comes back with progress alone.
        let mut buffer = Some(refused.returned);
        let _ = p.retry(|p| {
            let notice = sent.to_le_bytes();
            lend(&mut buffer, |buffer| p.a.put_notify(p.ab, key, buffer, ID, &notice))
        });
        p.deliver_in_order(sent + 1);
        assert_eq!(read(&region, 4), b"data");
    }
}

fn a_put_or_get_over_its_limit_is_refused_and_changes_nothing(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let limits = *p.a.capabilities();
    let (region, key) = p.b.region(&[0; 4096], Access::all());
    let many = [(); 5].map(|()| p.a.buffer(b"x"));
    assert_changes_nothing(&mut p, |p| {
        assert_too_long(p.a.put_short(p.ab, key, &vec![1; limits.max_put_short + 1]));
        assert_too_long(p.a.put_bcopy(p.ab, key, limits.max_put_bcopy + 1, |room| room.fill(1)));
        assert_too_long(p.a.get_short(p.ab, key, limits.max_get_short + 1));
        assert_too_long(p.a.get_bcopy(p.ab, key, limits.max_get_bcopy + 1));
        let notice = vec![1; limits.max_am_header + 1];
        let refused = p.a.put_notify(p.ab, key, Buffer::default(), ID, &notice);
        assert_too_long(refused.map_err(Error::from));

        let too_many = Invalid::TooManyBuffers { limit: limits.max_gather as u8 }.into();
        let refused = p.a.put_zcopy(p.ab, key, many).unwrap_err();
        assert_eq!(refused.error, too_many);
        assert_eq!(p.a.get_zcopy(p.ab, key, refused.returned).unwrap_err().error, too_many);
    });
    assert_eq!(read(&region, 4096), [0; 4096]);
}

fn a_put_or_get_that_its_key_forbids_is_refused_and_changes_nothing(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let exposed = [Access::all(), Access::ATOMIC, Access::READ, Access::WRITE];
    let [all, atomic, readable, writable]: [(Region, RemoteKey); 4] =
        exposed.map(|access| p.b.region(&[0; 64], access));
    let cases = [
        (Operation::ONE_SIDED, all.1.at(57), Invalid::OutOfBounds),
        (Operation::ONE_SIDED, all.1.at(u64::MAX), Invalid::OutOfBounds),
        (Operation::PUTS, readable.1, Invalid::AccessDenied),
        (Operation::PUTS, atomic.1, Invalid::AccessDenied),
        (Operation::GETS, writable.1, Invalid::AccessDenied),
        (Operation::ATOMICS, writable.1, Invalid::AccessDenied),
    ];
    let mut spare = Some(p.a.buffer(&[1; 8]));
    assert_changes_nothing(&mut p, |p| {
        for (operations, key, why) in cases {
            for operation in operations {
                let refusal = operation.start(&mut *p.a, p.ab, key, &mut spare);
                assert_eq!(refusal, Err(why.into()), "{operation:?}");
            }
        }
    });
    for (region, _) in [all, atomic, readable, writable] {
        assert_eq!(read(&region, 64), [0; 64]);
    }
}

fn a_fetched_copy_stays_intact_until_it_is_taken(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.tx_buffers = 8));
    let source = pattern(1, 512);
    let (_region, key) = p.b.region(&source, Access::READ);
    let gets = [p.a.get_bcopy(p.ab, key, 512).unwrap(), p.a.get_short(p.ab, key, 8).unwrap()];
    for _ in 0..32 {
        p.retry(|p| p.a.am_bcopy(p.ab, ID, 1000, |room| room.fill(0xff)));
    }
    p.flush();
    assert_eq!(gets.map(|get| p.finish(get).bytes), [&source[..], &source[..8]]);
}

fn the_target_of_a_put_or_get_need_not_make_progress(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    p.a.put_short(p.ab, key, b"one side").unwrap();
    let got = p.a.get_short(p.ab, key, 8).unwrap();
    assert_eq!(p.a.until_some("the get", |a| a.try_finish(got)).bytes, b"one side");
}
