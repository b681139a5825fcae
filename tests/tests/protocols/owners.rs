//! Requests take the program's own memory as it is, and hand it back.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use rclink::{Access, AtomicMode, RawSlice, RawSliceMut, Sink, Source};

use crate::prelude::*;

on_every_backend!(
    every_owner_is_sent_and_received_in_place,
    read_only_data_can_be_in_several_sends_at_once,
    a_header_and_a_payload_go_as_one_message,
    puts_and_gets_take_vectors,
    abandoned_data_is_dropped_once_its_send_has_ended,
);

without_rma!(puts_and_gets_take_vectors,);

/// Checks that both values come back as the same memory, and that the bytes have moved.
#[track_caller]
fn carry<S, R>(p: &mut Duo, source: S, room: R)
where
    S: Source + std::ops::Deref<Target = [u8]>,
    R: Sink + std::ops::Deref<Target = [u8]>,
{
    let addresses = (source.as_ptr(), room.as_ptr());
    let receive = p.b.start_receive(TAG, room).ok().unwrap();
    let send = p.a.start_send(p.ab, TAG, source).ok().unwrap();
    let room = p.on_b(receive).into_result().unwrap();
    let source = p.on_a(send).into_result().unwrap();
    assert!(room[..] == source[..]);
    assert_eq!((source.as_ptr(), room.as_ptr()), addresses);
}

fn every_owner_is_sent_and_received_in_place(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, len) = (protocol.duo(rig), protocol.typical_len());
        let (bytes, zeros) = (|| pattern(1, len), || vec![0; len]);
        carry(&mut p, bytes(), zeros());
        carry(&mut p, bytes().into_boxed_slice(), zeros().into_boxed_slice());
        carry(&mut p, Arc::<[u8]>::from(bytes()), BytesMut::zeroed(len));
        carry(&mut p, Bytes::from(bytes()), zeros());

        let (source, mut room) = (bytes(), zeros());
        // SAFETY: both vectors outlive the requests, and are not used meanwhile.
        let raw = unsafe {
            (RawSlice::new(source.as_ptr(), len), RawSliceMut::new(room.as_mut_ptr(), len))
        };
        carry(&mut p, raw.0, raw.1);
        p.until_idle();
    }
}

fn read_only_data_can_be_in_several_sends_at_once(rig: &Rig) {
    // It lies in pages that cannot be written.
    static CONSTANT: [u8; LARGE] = [7; LARGE];
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        let sends = [(); 3].map(|()| p.a.start_send(p.ab, TAG, &CONSTANT[..]).unwrap());
        for send in sends {
            let receive = p.b.ask(TAG, LARGE);
            assert_received(p.on_b(receive), &CONSTANT);
            assert_eq!(p.on_a(send).status, Ok(()));
        }
        p.until_idle();
    }
}

fn a_header_and_a_payload_go_as_one_message(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for len in [0, 8, SEVERAL, LARGE] {
        let payload = Bytes::from(pattern(2, len));
        let sends =
            [(); 2].map(|()| p.a.start_send(p.ab, TAG, (*b"head", payload.clone())).unwrap());
        let whole = p.b.ask(TAG, 4 + len);
        assert_received(p.on_b(whole), &[b"head", &payload[..]].concat());
        let apart = p.b.start_receive(TAG, ([0; 4], vec![0; len])).unwrap();
        assert!(p.on_b(apart).into_result() == Ok((*b"head", payload.to_vec())));
        assert_eq!(sends.map(|send| p.on_a(send).status), [Ok(()); 2]);
    }
    p.until_idle();
}

fn puts_and_gets_take_vectors(rig: &Rig) {
    for protocol in [Protocol::Short, Protocol::Copy, Protocol::ZeroCopy] {
        let (mut p, bytes) = (protocol.duo(rig), pattern(3, protocol.typical_len()));
        let (_region, key) = p.b.region(&[0; LARGE], AtomicMode::Device, Access::all());
        let put = p.a.start_put(p.ab, &key, 5, Arc::<[u8]>::from(&bytes[..])).unwrap();
        p.a.fence(p.ab).unwrap();
        let get = p.a.start_get(p.ab, &key, 5, vec![0; bytes.len()]).unwrap();
        assert_eq!(p.on_a(put).status, Ok(()));
        assert!(p.on_a(get).into_result() == Ok(bytes));

        let refused = p.a.start_put(p.ab, &key, LARGE as u64, vec![1, 2]).unwrap_err();
        assert_eq!((refused.error, refused.returned), (Invalid::OutOfBounds.into(), vec![1, 2]));
    }
}

fn abandoned_data_is_dropped_once_its_send_has_ended(rig: &Rig) {
    let (mut p, shared) = (rig.duo(&defaults()), Arc::<[u8]>::from(pattern(4, LARGE)));
    let send = p.a.start_send(p.ab, TAG, shared.clone()).unwrap();
    p.a.abandon(send).unwrap();
    p.until_stored(1);
    assert_eq!(Arc::strong_count(&shared), 2);
    let receive = p.b.ask(TAG, LARGE);
    assert_received(p.on_b(receive), &shared);
    p.until_idle();
    assert_eq!(Arc::strong_count(&shared), 1);
}
