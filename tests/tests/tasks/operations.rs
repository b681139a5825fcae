//! Each operation as a future.

use rclink::{Access, Atomic, Label, Region};

use crate::stage::*;

on_every_backend!(
    every_protocol_carries_a_message_and_hands_both_buffers_back,
    puts_gets_atomics_and_flushes_work,
    events_come_and_a_close_is_seen,
);

fn every_protocol_carries_a_message_and_hands_both_buffers_back(rig: &Rig) {
    for protocol in Protocol::ALL {
        let s = Stage::new(rig, &protocol.config());
        for label in [TAG.into(), Label::synchronous(TAG)] {
            let bytes = pattern(1, protocol.typical_len());
            let (mut from, mut into) = (plain(&bytes), room(bytes.len()));
            let mut receiving = start(s.b.receive(TAG, &mut into));
            let mut sending = start(s.a.send(s.ab, label, &mut from));
            s.until("both ends", || receiving.is_done() & sending.is_done());
            assert_eq!(s.finish(sending), Ok(()));
            let envelope = s.finish(receiving).unwrap();
            assert_eq!((envelope.source, envelope.tag, envelope.len), (s.ba, TAG, bytes.len()));
            assert!(from[..] == bytes && into[..] == bytes, "{protocol:?}");
        }
        s.until_idle();
    }
}

fn puts_gets_atomics_and_flushes_work(rig: &Rig) {
    let s = Stage::new(rig, &defaults());
    let mut region = Region::new(room(8 + LARGE));
    let key = s.b.with(|b| b.expose(&mut region, Access::all())).unwrap();
    let (mut from, mut into) = (plain(&pattern(2, LARGE)), room(LARGE));
    s.run(async {
        s.a.put(s.ab, &key, 8, &mut from).await?;
        s.a.flush(s.ab).await?;
        s.a.get(s.ab, &key, 8, &mut into).await?;
        assert_eq!(s.a.atomic(s.ab, &key, 0, Atomic::Add(5u64)).await?, 0);
        assert_eq!(s.a.atomic(s.ab, &key, 0, Atomic::Swap(9u64)).await?, 5);
        Ok::<_, Error>(())
    })
    .unwrap();
    assert!(into[..] == pattern(2, LARGE));

    assert_eq!(s.run(s.a.put(s.ab, &key, 9, &mut from)), Err(Invalid::OutOfBounds.into()));
    assert!(from[..] == pattern(2, LARGE));
    s.until_idle();
}

fn events_come_and_a_close_is_seen(rig: &Rig) {
    let s = Stage::new(rig, &defaults());
    let (listening, named) =
        (start(s.b.next_event()), start(receive(&s.b, Filter::from_peer(s.ba, Tag(9)))));
    s.tell(Label::active(Tag(3)), &pattern(3, LARGE));
    let Ok(Event::ActiveMessage(message)) = s.finish(listening) else { panic!() };
    assert!(s.run(receive(&s.b, message)) == Ok(pattern(3, LARGE)));
    assert_eq!(s.run(receive(&s.b, message)), Err(STALE));

    s.tell(TAG, b"last words");
    assert_eq!(s.run(s.a.close(s.ab)), Ok(()));
    assert_eq!(s.finish(named), Err(Error::Closed));
    assert_eq!(s.run(s.b.next_event()), Ok(Event::PeerEnded(s.ba, Error::Closed)));
    assert_eq!(s.run(receive(&s.b, Filter::from_peer(s.ba, TAG))).unwrap(), b"last words");
    assert_eq!(s.run(s.b.close(s.ba)), Ok(()));
    s.until_idle();
}

#[test]
fn a_message_that_is_too_long_is_truncated_and_an_empty_buffer_is_refused() {
    let s = Stage::new(&loopback_rig(), &defaults());
    for len in [16, SEVERAL, LARGE] {
        s.tell(TAG, &pattern(4, len));
        let refusal = s.run(s.b.receive(TAG, &mut Buffer::default())).unwrap_err();
        assert_eq!(refusal.error, Invalid::TooLong { limit: 0 }.into());

        let mut into = room(10);
        let failure = s.run(s.b.receive(TAG, &mut into)).unwrap_err();
        assert_eq!((failure.error, failure.envelope.unwrap().len), (Error::Truncated, len));
        assert_eq!(into[..], pattern(4, len)[..10]);
    }
    s.until_idle();
}

#[test]
fn an_incoming_message_can_be_read_discarded_or_put_back() {
    let s = Stage::new(&loopback_rig(), &defaults());
    let sending = start(send(&s.a, s.ab, TAG, pattern(5, LARGE)));
    s.tell(TAG, b"small");
    let large = s.run(s.b.incoming(TAG)).unwrap();
    let small = s.run(s.b.incoming(TAG)).unwrap();
    assert_eq!((large.envelope().len, small.envelope().len), (LARGE, 5));
    let large = large.try_read(&mut [0; LARGE]).unwrap_err();
    drop((small, large));

    s.run(s.b.incoming(TAG)).unwrap().discard();
    assert_eq!(s.finish(sending), Ok(()));
    let mut into = [0; 5];
    s.run(s.b.incoming(TAG)).unwrap().try_read(&mut into).unwrap().unwrap();
    assert_eq!(&into, b"small");
    s.until_idle();
}

#[test]
fn a_plain_request_can_be_awaited() {
    let s = Stage::new(&loopback_rig(), &defaults());
    let request = s.b.with(|b| b.start_receive(TAG, [room(2), room(2)])).unwrap();
    drop(start(s.b.wait(request)));
    let waiting = start(s.b.wait(request));
    s.tell(TAG, b"abcd");
    let [first, second] = s.finish(waiting).unwrap().into_result().unwrap();
    assert_eq!((&first[..], &second[..]), (&b"ab"[..], &b"cd"[..]));
}
