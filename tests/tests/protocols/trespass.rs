//! Puts and gets in messages that no worker would send.

use rclink::{Access, AtomicMode, RegionKey};

use crate::prelude::*;
use crate::stranger::{self as wire, Stranger, words};

without_rma!(
    a_put_or_a_get_beyond_its_key_is_refused_and_the_connection_lives,
    memory_that_is_no_region_is_out_of_reach,
    a_peer_may_have_only_its_share_of_gets_and_one_flush,
    a_reply_that_does_not_fit_its_get_fails_the_peer,
);

const VIOLATION: Error = Error::ConnectionLost(Fault::Protocol);

#[derive(Clone, Copy, Debug)]
struct Place {
    address: u64,
    rkey: u32,
    slot: u16,
}

impl Place {
    fn of(key: &RegionKey) -> Self {
        let packed = &key.to_bytes()[3..];
        Self {
            address: u64::from_le_bytes(packed[14..22].try_into().unwrap()),
            rkey: u32::from_le_bytes(packed[6..10].try_into().unwrap()),
            slot: u16::from_le_bytes(packed[4..6].try_into().unwrap()),
        }
    }

    fn bytes(self) -> Vec<u8> {
        [&words(&[self.address])[..], &self.rkey.to_le_bytes(), &self.slot.to_le_bytes()].concat()
    }
}

fn get(s: &mut Stranger, place: Place, len: u64) {
    s.say(wire::GET, &[&words(&[wire::SENDER]), &place.bytes(), &words(&[0, len])]);
}

fn is_get_refused(s: &mut Stranger, place: Place, len: u64) -> bool {
    get(s, place, len);
    s.hear(wire::GET_REPLY) == [words(&[wire::SENDER, 0, len]), vec![1]].concat()
}

fn is_put_refused(s: &mut Stranger, place: Place, len: usize) -> bool {
    s.say(wire::PUT, &[&place.bytes(), &vec![0xee; len]]);
    s.say(wire::FLUSH, &[]);
    s.hear(wire::FLUSH_REPLY) == [1]
}

fn a_put_or_a_get_beyond_its_key_is_refused_and_the_connection_lives(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    let regions = [Access::all(), Access::READ | Access::ATOMIC, Access::WRITE | Access::ATOMIC]
        .map(|access| s.worker.region(&[1; 64], AtomicMode::Cpu, access));
    let [good, unwritable, unreadable] = regions.each_ref().map(|(_, key)| Place::of(key));
    let at = |address| Place { address, ..good };
    let wrong = [
        (good, 65),
        (at(good.address - 1), 8),
        (at(good.address + 57), 8),
        (at(good.address + 64), 1),
        (at(0), 8),
        (at(u64::MAX - 3), 8),
        (at(unwritable.address), 8),
        (Place { rkey: good.rkey ^ 2, ..good }, 8),
        (Place { slot: unreadable.slot, ..good }, 8),
        (Place { slot: 100, ..good }, 8),
        (Place { slot: u16::MAX, ..good }, 8),
    ];
    for (place, len) in wrong {
        assert!(is_put_refused(&mut s, place, len), "{place:x?}");
        assert!(is_get_refused(&mut s, place, len as u64), "{place:x?}");
    }
    assert!(is_get_refused(&mut s, good, u64::MAX) && is_get_refused(&mut s, unreadable, 8));
    assert!(is_put_refused(&mut s, unwritable, 8));
    assert!(regions.iter().all(|(region, _)| contents(region) == [1; 64]));
    assert!(!is_get_refused(&mut s, good, 64) && !is_put_refused(&mut s, good, 64));
    assert_eq!(contents(&regions[0].0), [0xee; 64]);
}

#[test]
fn the_memory_of_a_rendezvous_is_out_of_reach_of_messages() {
    let mut s = Stranger::new(&loopback_rig(), &Protocol::Get.config());
    let _send = s.worker.offer(s.peer, TAG, &[1; SEVERAL]);
    let rts = s.hear(wire::RTS);
    assert_eq!(rts[30], 1, "it has a buffer");
    let rkey = u32::from_le_bytes(rts[31..35].try_into().unwrap());
    let address = u64::from_le_bytes(rts[35..43].try_into().unwrap());
    assert!((0..8).all(|slot| is_get_refused(&mut s, Place { address, rkey, slot }, 8)));
}

fn memory_that_is_no_region_is_out_of_reach(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    let (mut region, key) = s.worker.region(&[1; 64], AtomicMode::Cpu, Access::all());
    s.worker.revoke(&mut region).unwrap();
    // The same bytes are registered again in the same slot, as a buffer.
    let mut buffer = region.into_buffer().unwrap();
    s.worker.register(&mut buffer).unwrap();
    let old = Place::of(&key);
    for place in (0..8).chain([old.rkey]).map(|rkey| Place { rkey, ..old }) {
        assert!(is_put_refused(&mut s, place, 8) && is_get_refused(&mut s, place, 8));
    }
    assert_eq!(buffer[..], [1; 64]);
}

fn a_peer_may_have_only_its_share_of_gets_and_one_flush(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    let (mut region, key) = s.worker.region(&[1; 64], AtomicMode::Cpu, Access::all());
    s.worker.revoke(&mut region).unwrap();
    // A window of 32 messages comes with 5 reply records.
    for (id, share) in [(wire::GET, 5), (wire::FLUSH, 1)] {
        let ask = |s: &mut Stranger| match id {
            wire::GET => get(s, Place::of(&key), 8),
            _ => s.say(id, &[]),
        };
        s.worker.device().block_posts(true);
        (0..share).for_each(|_| ask(&mut s));
        s.settle();
        assert_eq!(s.worker.status(s.peer), Ok(()));
        ask(&mut s);
        assert_eq!(s.failure(), VIOLATION);
        s.worker.device().block_posts(false);
        s.reconnect();
    }
}

fn a_reply_that_does_not_fit_its_get_fails_the_peer(rig: &Rig) {
    let mut s = Stranger::new(rig, &defaults());
    let (mut region, key) = s.worker.region(&[1; 64], AtomicMode::Cpu, Access::all());
    s.worker.revoke(&mut region).unwrap();
    // The offset, the end, whether it is a refusal, and the length of the payload.
    let replies = [
        (0, 64, 0, 65),
        (0, 65, 0, 65),
        (0, 32, 0, 32),
        (1, 64, 0, 63),
        (64, 64, 0, 0),
        (u64::MAX, 64, 0, 1),
        (0, u64::MAX, 0, 8),
        (0, 64, 1, 8),
    ];
    for (offset, end, is_refusal, len) in replies {
        println!("{offset} to {end}, {len} bytes");
        let get = s.worker.start_get(s.peer, &key, 0, vec![0; 64]).unwrap();
        let request = &s.hear(wire::GET)[..8];
        s.say(wire::GET_REPLY, &[request, &words(&[offset, end]), &[is_refusal], &vec![1; len]]);
        assert_eq!(s.failure(), VIOLATION);
        let ended = s.worker.take(get).unwrap().unwrap();
        assert_eq!((ended.status, ended.data), (Err(VIOLATION), vec![0; 64]));
        s.reconnect();
    }
}
