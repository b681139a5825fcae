//! Long fragments arrive whole and in place, wherever the socket cuts them.

use rclink_tests::tap::Relay;

use super::*;
use crate::remote::target;

/// Runs `carry` on a payload that is cut after every byte, headers included, and on one that is cut
/// at odd places. It gives the bytes that were read in place, which must be most of the latter.
fn cut_every_way(protocol: Protocol, carry: impl Fn(&mut Relay, &[u8]) -> u64) {
    let odd = vec![1, 8191, 3, 30_000, 511, 4099, 513, 7, 12_345];
    for (len, cuts, least_in_place) in [(SEVERAL, vec![1], 0), (LEN, odd, LEN / 2)] {
        let mut relay = tiny().relay(&roomy(protocol));
        relay.cuts = cuts;
        let in_place = carry(&mut relay, &pattern(len as u64, len)) as usize;
        assert!((least_in_place..=len).contains(&in_place), "{in_place} of {len} bytes");
        // Only the last word or two of a put go in an ordinary message.
        let long_bytes = [&relay.duo.a, &relay.duo.b].map(|w| w.device().tally().long_bytes);
        assert!(long_bytes.iter().sum::<u64>() + 16 >= len as u64, "{long_bytes:?}");
    }
}

fn carry_message(relay: &mut Relay, bytes: &[u8]) -> u64 {
    let Duo { a, b, ab, .. } = &mut relay.duo;
    let (receive, send) = (b.ask(TAG, bytes.len() + 100), a.offer(*ab, TAG, bytes));
    assert_received(relay.on_b(receive), bytes);
    assert_eq!(relay.on_a(send).status, Ok(()));
    relay.duo.b.device().tally().bytes_in_place
}

#[test]
fn an_eager_message() {
    cut_every_way(Protocol::Copy, carry_message);
}

#[test]
fn a_rendezvous() {
    cut_every_way(Protocol::Messages, carry_message);
}

#[test]
fn a_put() {
    cut_every_way(Protocol::Copy, |relay, bytes| {
        let Duo { a, b, ab, .. } = &mut relay.duo;
        let (region, key) = target(b, bytes.len() + 6);
        let put = a.start_put(*ab, &key, 3, plain(bytes)).unwrap();
        let flush = a.start_flush(*ab).unwrap();
        assert_eq!([relay.on_a(put).status, relay.on_a(flush).status], [Ok(()); 2]);
        assert!(contents(&region) == [&[0; 3], bytes, &[0; 3]].concat());
        relay.duo.b.device().tally().bytes_in_place
    });
}

#[test]
fn a_get() {
    cut_every_way(Protocol::Copy, |relay, bytes| {
        let Duo { a, b, ab, .. } = &mut relay.duo;
        let (mut region, key) = target(b, bytes.len() + 6);
        region.write(3, bytes).unwrap();
        let get = a.start_get(*ab, &key, 3, vec![0; bytes.len()]).unwrap();
        assert!(relay.on_a(get).into_result().unwrap() == bytes);
        relay.duo.a.device().tally().bytes_in_place
    });
}

#[test]
fn a_message_that_is_matched_in_the_middle_of_a_fragment() {
    let (mut relay, bytes) = (tiny().relay(&roomy(Protocol::Copy)), pattern(1, LEN));
    let send = relay.duo.a.offer(relay.duo.ab, TAG, &bytes);
    relay.pass_only(0, 100_003);
    let receive = relay.duo.b.ask(TAG, LEN);
    relay.open();
    assert_received(relay.on_b(receive), &bytes);
    assert_eq!(relay.on_a(send).status, Ok(()));
}

#[test]
fn a_receive_that_is_too_short_is_not_overrun() {
    const ROOM: usize = 300_007;
    for protocol in STREAMED {
        let (mut p, bytes) = (tiny().rig.duo(&roomy(protocol)), pattern(2, LEN));
        let mut room = plain(&vec![0; LEN]);
        let beyond = room.split_off(ROOM).unwrap();
        let (receive, send) = (p.b.start_receive(TAG, room).unwrap(), p.a.offer(p.ab, TAG, &bytes));
        let received = p.on_b(receive);
        assert_eq!((received.status, p.on_a(send).status), (Err(Error::Truncated), Ok(())));
        assert!(received.data[..] == bytes[..ROOM] && beyond.iter().all(|&byte| byte == 0));
        assert_works(&mut p);
    }
}
