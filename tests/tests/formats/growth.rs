//! What a later release may add, and this one must pass over.

use std::fmt::Debug;

use rclink::{RegionKey, WorkerAddress};

use crate::prelude::*;

const KEY: &str = "'K' 01 05 01 0201 14131211 24232221 0070000000000000 0001000000000000";

fn address(features: &str) -> String {
    format!("'A' 01 {features} 05 40200000 56341200 efcdab00 10 02 03 003412")
}

#[track_caller]
fn assert_alike<T: Debug + PartialEq>(
    unpack: fn(&[u8]) -> Result<T, Error>,
    now: &str,
    later: &str,
) {
    assert_eq!(unpack(&bytes(later)), Ok(unpack(&bytes(now)).unwrap()));
}

#[test]
fn an_address_may_gain_features_and_fields() {
    assert_alike(Address::from_bytes, &address("01"), &format!("{} 'more'", address("ff")));
}

#[test]
fn a_workers_address_may_gain_fields_and_so_may_each_route() {
    let head = "'W' 01 01 02 2000 80000000 00";
    let now = format!("{head} 16 e8030000 {}", address("01"));
    let later = format!("{head} 1a e8030000 {} 'more' 'again'", address("ff"));
    assert_alike(WorkerAddress::from_bytes, &now, &later);
}

#[test]
fn a_key_may_gain_rights() {
    assert_alike(RemoteKey::from_bytes, KEY, &KEY.replace("'K' 01 05", "'K' 01 fd"));
    // Its length is fixed.
    let padded = RemoteKey::from_bytes(&bytes(&format!("{KEY} 00")));
    assert_eq!(padded, Err(rclink::Invalid::Malformed.into()));
}

#[test]
fn a_region_key_may_gain_fields() {
    let now = format!("'R' 01 01 {KEY}");
    assert_alike(RegionKey::from_bytes, &now, &format!("{now} {}", "ff".repeat(31)));
}

#[test]
fn a_shared_memory_address_may_gain_fields() {
    let rig = Rig::new(backend::Shm);
    let [mut a, mut b] = [(); 2].map(|()| rig.node(&config(|_| {})));
    let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    let now = b.address(ba).unwrap().to_bytes();
    let later = bytes(&format!("{} 19 {} 'more'", hex(&now[..18]), hex(&now[19..])));
    a.connect(ab, &Address::from_bytes(&later).unwrap()).unwrap();
    b.connect(ba, &a.address(ab).unwrap()).unwrap();
    let mut pair = Pair { a, b, ab, ba };
    pair.a.send(ab, 0).unwrap();
    pair.deliver_in_order(1);
}
