//! Registering memory, and what a device does with a key that it should not honour.

use rclink::Region;

use crate::prelude::*;

on_every_backend!(
    a_buffer_is_usable_only_while_it_is_registered_here,
    both_parts_of_a_split_buffer_stay_registered,
    the_registration_limit_is_enforced_and_dropping_makes_room,
    a_region_is_a_buffer_again_only_once_it_is_revoked,
    an_empty_region_has_a_key_for_empty_operations,
    small_buffers_share_registrations_but_not_keys,
    dropped_buffers_do_not_pile_up,
    the_device_refuses_a_message_longer_than_its_buffers,
    #[not_on_tcp = "the device has no keys to check"]
    {
        the_device_refuses_a_revoked_key,
        the_device_refuses_a_wrong_key,
        the_device_refuses_a_range_beyond_the_region,
        the_device_refuses_a_right_that_was_not_granted,
    }
);

fn a_buffer_is_usable_only_while_it_is_registered_here(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    // It has the same place in `a`'s registry as the other buffer has in `b`'s.
    let _decoys = [(); 2].map(|()| p.a.buffer(&[0; 8]));
    let mut buffer = Some(p.b.buffer(&[0; 8]));
    let assert_unusable = |p: &mut Pair, buffer: &mut Option<Buffer>| {
        for operation in Operation::all_of(&p.a).iter().filter(|operation| operation.takes_buffer())
        {
            let refusal = operation.start(&mut *p.a, p.ab, key, buffer);
            assert_eq!(refusal, Err(Invalid::NotRegistered.into()), "{operation:?}");
        }
        assert!(p.a.deregister(buffer.as_mut().unwrap()).is_err());
    };
    assert_changes_nothing(&mut p, |p| assert_unusable(p, &mut buffer));

    let before = p.a.device().tally().registrations;
    (0..2).for_each(|_| p.a.register(buffer.as_mut().unwrap()).unwrap());
    assert_eq!(p.a.device().tally().registrations, before + 1);
    let put = Operation::PutZcopy.or_send(&p.a).start(&mut *p.a, p.ab, key, &mut buffer);
    buffer = Some(p.finish(put.unwrap().unwrap()).into_buffer());
    p.deliver(usize::from(!rig.has_rma()));
    p.a.deregister(buffer.as_mut().unwrap()).unwrap();
    assert_eq!(p.a.device().tally().registrations, before);
    assert_changes_nothing(&mut p, |p| assert_unusable(p, &mut buffer));
    p.b.deregister(buffer.as_mut().unwrap()).unwrap();
}

/// Puts a buffer, or sends it if the device has no puts.
fn put_or_send(
    node: &mut Node,
    to: Endpoint,
    key: RemoteKey,
    buffer: Buffer,
) -> Result<Completion, Error> {
    match node.is_on_sockets() {
        true => Ok(node.am_zcopy(to, ID, &[], buffer)?),
        false => Ok(node.put_zcopy(to, key, buffer)?),
    }
}

/// What [`put_or_send`] has brought to a node: the `len` bytes of its region, or of its messages.
fn landed(node: &mut Node, region: &Region, len: usize) -> Vec<u8> {
    if !node.is_on_sockets() {
        return read(region, len);
    }
    node.until_some("the messages", |node| {
        let bytes = node.seen.messages.iter().flat_map(|message| message.payload.clone());
        Some(Vec::from_iter(bytes)).filter(|bytes| bytes.len() >= len)
    })
}

fn both_parts_of_a_split_buffer_stay_registered(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (region, key) = p.b.region(&[0; 8], Access::WRITE);
    let mut front = p.a.buffer(b"12345678");
    let back = front.split_off(3).unwrap();
    let put = put_or_send(&mut p.a, p.ab, key, back).unwrap();
    // The other part is in flight.
    assert!(p.a.deregister(&mut front).is_err());
    let _ = put_or_send(&mut p.a, p.ab, key.at(5), front).unwrap();
    assert_eq!(p.finish(put).status, Ok(()));
    p.flush();
    assert_eq!(landed(&mut p.b, &region, 8), b"45678123");
}

fn the_registration_limit_is_enforced_and_dropping_makes_room(rig: &Rig) {
    let mut node = rig.node(&config(|c| c.max_registrations = 2));
    let own = node.device().tally().registrations;
    let (buffer, region) = (node.buffer(&[0; 8]), node.region(&[0; 8], Access::READ));
    let mut third = rclink_host::allocate(8).unwrap();
    let error = node.register(&mut third).unwrap_err();
    assert_eq!(error.kind(), SetupErrorKind::Exhausted);
    assert!(error.to_string().contains("max_registrations"), "{error}");

    drop(buffer);
    node.register(&mut third).unwrap();
    drop((third, region));
    node.pass(SECOND);
    assert_eq!(node.device().tally().registrations, own);
}

fn a_region_is_a_buffer_again_only_once_it_is_revoked(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (mut region, key) = p.b.region(&[0; 4], Access::WRITE);
    assert!(p.b.expose(&mut region, Access::READ).is_err());
    assert!(p.a.revoke(&mut region).is_err());
    match rig.has_rma() {
        true => p.a.put_short(p.ab, key, b"mine").unwrap(),
        false => region.write(0, b"mine").unwrap(),
    }
    p.flush();

    p.b.device().refuse_teardown(true);
    assert!(p.b.revoke(&mut region).is_err());
    p.b.device().refuse_teardown(false);
    let mut region = region.into_buffer().unwrap_err();
    p.b.revoke(&mut region).unwrap();
    assert!(p.b.revoke(&mut region).is_err());
    assert_eq!(*region.into_buffer().unwrap(), *b"mine");
}

fn an_empty_region_has_a_key_for_empty_operations(rig: &Rig) {
    let mut p = rig.duo(&rclink_tests::worker_config(|_| {}));
    let mut region = Region::new(rclink_host::allocate_for(&mut *p.b, 0).unwrap());
    let key = p.b.expose(&mut region, Access::all()).unwrap();
    let key = rclink::RegionKey::from_bytes(&key.to_bytes()).unwrap();
    p.a.put(p.ab, &key, 0, &[], rclink_tests::driving(&mut p.b)).unwrap();
    p.a.get(p.ab, &key, 0, &mut [], rclink_tests::driving(&mut p.b)).unwrap();
    let too_long = p.a.put(p.ab, &key, 0, &[1], rclink_tests::driving(&mut p.b));
    assert_eq!(too_long, Err(Invalid::OutOfBounds.into()));
    p.a.flush(p.ab, rclink_tests::driving(&mut p.b)).unwrap();
    p.b.revoke(&mut region).unwrap();
    assert!(region.into_buffer().is_ok());
}

fn small_buffers_share_registrations_but_not_keys(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.max_registrations = 16));
    let allocate = |node: &mut Node| rclink_host::allocate_for(&mut **node, 64).unwrap();
    let mut held = Vec::from_iter((0..2000).map(|_| allocate(&mut p.b)));
    held.iter_mut().for_each(|buffer| buffer.fill(7));
    let pages =
        std::collections::BTreeSet::from_iter(held.iter().map(|at| at.as_ptr().addr() >> 12));
    assert!(pages.len() <= 32, "{} pages", pages.len());

    // A region that is dropped while it is exposed makes room, though its neighbours stay.
    for _ in 0..40 {
        held.swap_remove(1000);
        let mut region = Region::new(allocate(&mut p.b));
        let key = p.b.expose(&mut region, Access::all()).unwrap();
        assert_eq!((key.len(), read(&region, 64)), (64, vec![0; 64]));
    }
    held[1].fill(0);
    let mut region = Region::new(held.swap_remove(1));
    let key = p.b.expose(&mut region, Access::all()).unwrap();
    let longer = forge(key, |packed| shift(packed, LEN, 64));
    if rig.has_rma() {
        assert_denied(&mut p, &PUT_GET_ATOMIC, &region, longer.at(64));
    }

    let (theirs, key) = p.a.region(&[0; 64], Access::WRITE);
    p.b.deregister(&mut held[2]).unwrap();
    let refused = put_or_send(&mut p.b, p.ba, key, held.swap_remove(2)).unwrap_err();
    assert_eq!(refused, Invalid::NotRegistered.into());
    let put = put_or_send(&mut p.b, p.ba, key, held.swap_remove(3)).unwrap();
    assert_eq!(p.until_some("the put", |p| p.b.try_finish(put)).status, Ok(()));
    assert_eq!(landed(&mut p.a, &theirs, 64), [7; 64]);
    assert!(held.iter().all(|buffer| **buffer == [7; 64]));
}

fn dropped_buffers_do_not_pile_up(rig: &Rig) {
    let mut node = rig.node(&config(|c| c.max_registrations = 1024));
    let own = node.device().tally().registrations;
    for (len, most) in [(2 << 20, 1), (1000, 2), (100_000, 13)] {
        for _ in 0..40 {
            drop(rclink_host::allocate_for(&mut *node, len).unwrap());
            assert!(node.device().tally().registrations <= own + most, "{len} bytes");
        }
    }
    // One slab is kept for the next small buffer.
    let _ = node.arm(rclink::transport::Interest::all());
    assert_eq!(node.device().tally().registrations, own + 1);
}

/// Where the fields lie in a packed key.
const ACCESS: usize = 2;
const KEYS: [usize; 2] = [6, 10];
const ADDRESS: usize = 14;
const LEN: usize = 22;

/// A key that passes the sender's own checks, as a faulty peer might make.
fn forge(key: RemoteKey, change: impl FnOnce(&mut [u8])) -> RemoteKey {
    let mut packed = key.to_bytes();
    change(&mut packed);
    RemoteKey::from_bytes(&packed).unwrap()
}

fn shift(packed: &mut [u8], field: usize, by: i64) {
    let field = packed[field..].first_chunk_mut().unwrap();
    *field = u64::from_le_bytes(*field).wrapping_add_signed(by).to_le_bytes();
}

const PUT_GET_ATOMIC: [Operation; 3] =
    [Operation::PutZcopy, Operation::GetBcopy, Operation::AtomicFetch];

/// Checks that each operation with `key` ends its connection, and leaves `region` all zeros.
#[track_caller]
fn assert_denied(p: &mut Pair, operations: &[Operation], region: &Region, key: RemoteKey) {
    for operation in operations {
        let started = operation.post(&mut p.a, p.ab, key).unwrap();
        let denied = Error::ConnectionLost(Fault::RemoteAccess);
        assert_eq!(p.finish(started).status, Err(denied), "{operation:?}");
        assert_eq!(failure_of_a(p), denied);
        assert_eq!(read(region, region.len()), vec![0; region.len()], "{operation:?}");
        reconnect(p);
    }
}

fn the_device_refuses_a_revoked_key(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (mut region, key) = p.b.region(&[0; 8], Access::all());
    p.b.revoke(&mut region).unwrap();
    assert_denied(&mut p, &PUT_GET_ATOMIC, &region, key);
    // The same memory in the same place of the registry has a new key.
    assert_ne!(p.b.expose(&mut region, Access::all()).unwrap(), key);
    assert_denied(&mut p, &[Operation::PutZcopy], &region, key);
}

fn the_device_refuses_a_wrong_key(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (region, key) = p.b.region(&[0; 8], Access::all());
    let wrong = forge(key, |packed| KEYS.iter().for_each(|at| packed[*at] ^= 0x5a));
    assert_denied(&mut p, &PUT_GET_ATOMIC, &region, wrong);
}

fn the_device_refuses_a_range_beyond_the_region(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (region, key) = p.b.region(&[0; 64], Access::all());
    let longer = forge(key, |packed| shift(packed, LEN, 8));
    assert_denied(&mut p, &PUT_GET_ATOMIC, &region, longer.at(64));
    assert_denied(&mut p, &PUT_GET_ATOMIC[..2], &region, longer.at(57));
    let earlier = forge(key, |packed| shift(packed, ADDRESS, -1));
    assert_denied(&mut p, &PUT_GET_ATOMIC[..2], &region, earlier);
}

fn the_device_refuses_a_right_that_was_not_granted(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let rights = [Access::WRITE, Access::READ, Access::ATOMIC];
    for (operation, right) in PUT_GET_ATOMIC.into_iter().zip(rights) {
        let (region, key) = p.b.region(&[0; 8], Access::all() - right);
        let greedy = forge(key, |packed| packed[ACCESS] = Access::all().bits());
        assert_denied(&mut p, &[operation], &region, greedy);
    }
}

fn the_device_refuses_a_message_longer_than_its_buffers(rig: &Rig) {
    const SEGMENT_SIZE: usize = 4;
    let small = config(|c| (c.segment_size, c.rx_queue_len) = (256, 1));
    let mut p = rig.unequal_pair(&impatient(|_| {}), &small);
    let (ab, ba) = (p.a.create_endpoint().unwrap(), p.b.create_endpoint().unwrap());
    let mut packed = p.b.address(ba).unwrap().to_bytes().to_vec();
    packed[SEGMENT_SIZE..][..4].copy_from_slice(&1024_u32.to_le_bytes());
    p.a.connect(ab, &rclink::transport::Address::from_bytes(&packed).unwrap()).unwrap();
    p.b.connect(ba, &p.a.address(ab).unwrap()).unwrap();

    p.a.am_bcopy(ab, ID, 1000, |room| room.fill(1)).unwrap();
    p.until("both ends to fail", |p| p.a.status(ab).is_err() && p.b.status(ba).is_err());
    if p.a.is_on_sockets() {
        // A socket carries no reason back, so only the receiver knows it.
        let violation = Error::ConnectionLost(Fault::Protocol);
        assert_eq!([p.a.status(ab), p.b.status(ba)], [Err(UNREACHABLE), Err(violation)]);
    } else {
        assert_eq!(p.a.status(ab), Err(Error::ConnectionLost(Fault::RemoteOperation)));
    }
    // The only receive buffer has come back, for the other connection.
    assert_works(&mut p);
    assert_eq!(p.b.seen.messages, []);
}
