//! Puts and gets in messages: PUT, FLUSH, FLUSH_REPLY, GET and GET_REPLY.

use rclink::{Invalid, Region, RegionKey};

use super::stranger::*;
use crate::prelude::*;

/// The remote key and the slot of [`strangers_key`].
const KEY: &str = "14131211 0201";

/// Slot 0x102 and remote key 0x11121314, for 16 MiB at 0x7000.
fn strangers_key() -> RegionKey {
    let layout = "'R' 01 01 'K' 01 03 00 0201 14131211 24232221 0070000000000000 0000000100000000";
    RegionKey::from_bytes(&bytes(layout)).unwrap()
}

/// A region of the worker's, and the target of each offset in that.
fn region(s: &mut Stranger, contents: &[u8]) -> (Region, impl Fn(u64) -> String + use<>) {
    let (region, key) = s.worker.region(contents, AtomicMode::Device, Access::all());
    let key = key.to_bytes()[3..].to_vec();
    let address = u64::from_le_bytes(key[14..22].try_into().unwrap());
    let target = move |offset: u64| {
        hex(&[&(address + offset).to_le_bytes(), &key[6..10], &key[4..6]].concat())
    };
    (region, target)
}

#[test]
fn the_worker_puts_and_flushes() {
    let (mut s, data) = (Stranger::without_rma(), pattern(0, 101));
    let put = s.worker.start_put(s.peer, &strangers_key(), 8, data.clone()).unwrap();
    s.hear(PUT, &format!("0870000000000000 {KEY} {}", hex(&data[..49])));
    s.hear(PUT, &format!("3970000000000000 {KEY} {}", hex(&data[49..75])));
    s.hear(PUT, &format!("5370000000000000 {KEY} {}", hex(&data[75..])));
    assert_eq!(s.finish(put).status, Ok(()));
    s.hear_nothing();

    for (answer, status) in [("01", Err(Invalid::AccessDenied.into())), ("00", Ok(()))] {
        let flush = s.worker.start_flush(s.peer).unwrap();
        s.hear(FLUSH, "");
        s.say(FLUSH_REPLY, answer, &[]);
        assert_eq!(s.finish(flush).status, status);
        s.worker.put(s.peer, &strangers_key(), 0, b"a", SECOND).unwrap();
        s.hear(PUT, &format!("0070000000000000 {KEY} 'a'"));
    }
}

#[test]
fn the_worker_stores_fragments_of_any_length_and_answers_a_flush() {
    let mut s = Stranger::without_rma();
    let (region, target) = region(&mut s, b"........");
    for (offset, payload) in [(1, "'a'"), (2, ""), (2, "'bcdefg'")] {
        s.say(PUT, &format!("{} {payload}", target(offset)), &[]);
    }
    s.say(FLUSH, "", &[]);
    s.hear(FLUSH_REPLY, "00");
    s.say(PUT, &format!("{} 'xy'", target(7)), &[]);
    s.say(FLUSH, "", &[]);
    s.hear(FLUSH_REPLY, "01");
    assert_eq!(contents(&region), b".abcdefg");
}

#[test]
fn the_worker_gets_and_takes_fragments_of_any_length() {
    const END: &str = "0600000000000000";
    let mut s = Stranger::without_rma();
    let ask = format!("{THEIRS} 0870000000000000 {KEY} 0000000000000000 {END}");
    let get = s.worker.start_get(s.peer, &strangers_key(), 8, vec![0; 6]).unwrap();
    let id = s.hear(GET, &ask);
    for (offset, payload) in [("00", "'a'"), ("01", ""), ("01", "'bcdef'")] {
        s.say(GET_REPLY, &format!("{THEIRS} {offset}00000000000000 {END} 00 {payload}"), &id);
    }
    assert_eq!(s.finish(get).into_result().unwrap(), b"abcdef");

    let get = s.worker.start_get(s.peer, &strangers_key(), 8, vec![0; 6]).unwrap();
    let id = s.hear(GET, &ask);
    s.say(GET_REPLY, &format!("{THEIRS} 0000000000000000 {END} 01"), &id);
    assert_eq!(s.finish(get).status, Err(Invalid::AccessDenied.into()));
}

#[test]
fn a_get_asks_for_a_mib_at_a_time_and_no_more_often_than_the_address_allows() {
    let mut s = Stranger::without_rma();
    let _get = s.worker.start_get(s.peer, &strangers_key(), 0, vec![0; 3 << 20]).unwrap();
    s.hear(GET, &format!("{THEIRS} 0070000000000000 {KEY} 0000000000000000 0000100000000000"));
    s.hear(GET, &format!("{THEIRS} 0070100000000000 {KEY} 0000100000000000 0000200000000000"));
    s.hear_nothing();
}

#[test]
fn the_worker_answers_a_get() {
    const END: &str = "4001000000000000";
    let (mut s, data) = (Stranger::without_rma(), pattern(0, 68));
    let (mut region, target) = region(&mut s, &data);
    let ask = format!("{OURS} {} 0001000000000000 {END}", target(4));
    s.say(GET, &ask, &[]);
    s.hear(GET_REPLY, &format!("{OURS} 0001000000000000 {END} 00 {}", hex(&data[4..36])));
    s.hear(GET_REPLY, &format!("{OURS} 2001000000000000 {END} 00 {}", hex(&data[36..])));

    s.worker.revoke(&mut region).unwrap();
    s.say(GET, &ask, &[]);
    s.hear(GET_REPLY, &format!("{OURS} 0001000000000000 {END} 01"));
}
