//! The TCP device's address and frames, and the worker's LONG.

use rclink::device::DeviceOps;
use rclink::{Region, RegionKey, Tag, Threshold};
use rclink_tests::backend::tcp::SocketBuffers;
use rclink_tests::tap::{Tap, TapRig};

use crate::prelude::*;

const TAG: Tag = Tag(0x0102_0304_0506_0708);
/// The tag header of a plain message with that tag.
const T: &str = "0807060504030201 00000000 00";
const OURS: &str = "a1a2a3a4a5a6a7a8";
const THEIRS: &str = "????????????????";
const ZERO: &str = "0000000000000000";
const PING: &str = "00000030";
const PONG: &str = "00000040";

/// A payload that is longer than a segment, and its length as a field.
const LEN: usize = 0x1234;
const L: &str = "3412000000000000";

fn tap(adjust: impl FnOnce(&mut Config)) -> Tap {
    let taps = TapRig::new(SocketBuffers::USUAL);
    // No sweep adds a ping of its own.
    taps.rig.clock.set_pace(Pace::Frozen);
    taps.tap(&worker_config(|config| {
        config.worker.unexpected_bytes = 1 << 20;
        config.worker.bcopy_threshold = Threshold::From(0);
        adjust(config);
    }))
}

/// Checks the worker's next bytes, and returns the free ones.
#[track_caller]
fn hear(tap: &mut Tap, layout: &str) -> Vec<u8> {
    fit(&tap.read(bytes(&layout.replace('?', "0")).len()), layout)
}

#[test]
fn the_address_is_only_a_version() {
    let device = rclink_tcp::Tcp::new().unwrap();
    let address = device.address();
    assert_eq!(address.kind(), rclink::device::LinkKind::new(5));
    fit(address.bytes(), "01");
    for other in [&[0][..], &[2], &[], &[1, 0]] {
        let other = rclink::device::DeviceAddress::from_slice(address.kind(), other).unwrap();
        assert!(device.reaches(&address) && !device.reaches(&other));
    }
}

#[test]
fn a_message_has_its_length_in_front() {
    // Kind 1 and 19 bytes, the first of which is the id of EAGER_ONLY.
    let (mut tap, layout) = (tap(|_| {}), format!("13000010 02 {T} 'hello'"));
    tap.worker.try_send(tap.peer, TAG, b"hello").unwrap();
    hear(&mut tap, &layout);
    tap.write(&bytes(&layout));
    let receive = tap.worker.ask(TAG, 5);
    let received = tap.until_some("the message", |tap| tap.worker.take(receive).unwrap());
    assert_eq!(received.into_result().unwrap()[..], *b"hello");
}

#[test]
fn a_flush_is_a_ping_and_a_ping_gets_a_pong() {
    let mut tap = tap(|_| {});
    tap.worker.try_send(tap.peer, TAG, b"").unwrap();
    let flush = tap.worker.start_flush(tap.peer).unwrap();
    hear(&mut tap, &format!("0e000010 02 {T} {PING}"));
    tap.write(&bytes(PONG));
    assert_eq!(tap.until_some("the flush", |tap| tap.worker.take(flush).unwrap()).status, Ok(()));
    tap.write(&bytes(PING));
    hear(&mut tap, PONG);
}

#[test]
fn a_long_eager_middle() {
    let (mut tap, payload) = (tap(|_| {}), pattern(1, LEN));
    let layout = format!(
        "1e000010 03 {T} {L} {THEIRS}  # EAGER_FIRST, with no payload
         3412a020                      # kind 2, a head of 10 bytes and a payload of 0x1234
         1f 04 {ZERO}                  # LONG, EAGER_MIDDLE and its offset
         {}",
        hex(&payload)
    );
    let _send = tap.worker.offer(tap.peer, TAG, &payload);
    hear(&mut tap, &layout);

    let receive = tap.worker.ask(TAG, LEN);
    tap.write(&bytes(&layout.replace(THEIRS, OURS)));
    let received = tap.until_some("the message", |tap| tap.worker.take(receive).unwrap());
    assert!(received.into_result().unwrap()[..] == payload);
}

#[test]
fn long_data() {
    const NO_BUFFER: &str = "00 00000000 0000000000000000";
    let rendezvous = || tap(|config| config.worker.rendezvous_threshold = Threshold::From(0));
    let payload = pattern(2, LEN);
    let rts = |sender| format!("2c000010 09 {T} {L} {sender} 00 {NO_BUFFER}");
    let rtr = |sender, receiver| format!("29000010 0b {sender} {receiver} 0000 {L} 01 {NO_BUFFER}");
    // A head of 20 bytes: LONG, DATA, the receiver, the attempt and the offset.
    let data = |receiver| format!("34124021 1f 0c {receiver} 0000 {ZERO} {}", hex(&payload));

    let mut tap = rendezvous();
    let _send = tap.worker.offer(tap.peer, TAG, &payload);
    let sender = hear(&mut tap, &rts(THEIRS));
    tap.write(&fill(&rtr(THEIRS, OURS), &sender));
    hear(&mut tap, &data(OURS));

    let mut tap = rendezvous();
    let receive = tap.worker.ask(TAG, LEN);
    tap.write(&bytes(&rts(OURS)));
    let receiver = hear(&mut tap, &rtr(OURS, THEIRS));
    tap.write(&fill(&data(THEIRS), &receiver));
    let received = tap.until_some("the message", |tap| tap.worker.take(receive).unwrap());
    assert!(received.into_result().unwrap()[..] == payload);
}

/// A region of the worker's, its key, and the target of each offset in it.
fn region(tap: &mut Tap, contents: &[u8]) -> (Region, RegionKey, impl Fn(u64) -> String + use<>) {
    let (region, key) = tap.worker.region(contents, AtomicMode::Device, Access::all());
    let packed = key.to_bytes()[3..].to_vec();
    let address = u64::from_le_bytes(packed[14..22].try_into().unwrap());
    let target = move |offset: u64| {
        hex(&[&(address + offset).to_le_bytes(), &packed[6..10], &packed[4..6]].concat())
    };
    (region, key, target)
}

#[test]
fn a_long_put_and_its_last_16_bytes() {
    let (mut tap, payload) = (tap(|_| {}), pattern(3, LEN + 16));
    let (region, key, target) = region(&mut tap, &[0; LEN + 16]);
    let layout = format!(
        "34120021 1f 11 {} {}  # a head of 16 bytes: LONG, PUT and the target
         1f000010 11 {} {}",
        target(0),
        hex(&payload[..LEN]),
        target(LEN as u64),
        hex(&payload[LEN..])
    );
    let _put = tap.worker.start_put(tap.peer, &key, 0, payload.clone()).unwrap();
    hear(&mut tap, &layout);
    tap.write(&bytes(&layout));
    tap.until("the put", |_| contents(&region) == payload);
}

#[test]
fn a_long_get_reply() {
    let (mut tap, payload) = (tap(|_| {}), pattern(4, LEN));
    let (_region, key, target) = region(&mut tap, &payload);
    let get = |request| format!("27000010 12 {request} {} {ZERO} {L}", target(0));
    // A head of 27 bytes: LONG, GET_REPLY, the request, the offset, the end, and no refusal.
    let reply = |request| format!("3412b021 1f 13 {request} {ZERO} {L} 00 {}", hex(&payload));
    tap.write(&bytes(&get(OURS)));
    hear(&mut tap, &reply(OURS));

    let started = tap.worker.start_get(tap.peer, &key, 0, vec![0; LEN]).unwrap();
    let request = hear(&mut tap, &get(THEIRS));
    tap.write(&fill(&reply(THEIRS), &request));
    let fetched = tap.until_some("the get", |tap| tap.worker.take(started).unwrap());
    assert!(fetched.into_result().unwrap() == payload);
}
