//! The table of keys, the heap, a writer's intent, and the requests that go through a ring.

use rclink::{Buffer, Region, SetupErrorKind};

use super::stranger::*;
use crate::prelude::*;

const OLD: u64 = 0x1111_1111_0000_000c;
const OPERAND: u64 = 0x2222_2222_0000_000a;
const COMPARE_SWAP: Atomic<u64> = Atomic::CompareSwap { expected: OLD, new: OPERAND };

/// Each operation, its fields (operand, expected, code), and what it makes of `OLD`.
const OPERATIONS: [(Atomic<u64>, &str, u64); 6] = [
    (Atomic::Add(OPERAND), "0a00000022222222 0000000000000000 01000000", 0x3333_3333_0000_0016),
    (Atomic::And(OPERAND), "0a00000022222222 0000000000000000 02000000", 8),
    (Atomic::Or(OPERAND), "0a00000022222222 0000000000000000 03000000", 0x3333_3333_0000_000e),
    (Atomic::Xor(OPERAND), "0a00000022222222 0000000000000000 04000000", 0x3333_3333_0000_0006),
    (Atomic::Swap(OPERAND), "0a00000022222222 0000000000000000 05000000", OPERAND),
    (COMPARE_SWAP, "0a00000022222222 0c00000011111111 06000000", OPERAND),
];

const NOT_IN_HEAP: &str = "ffffffffffffffff";

/// A region of the node's, and the fields that name it.
struct Exposed {
    region: Region,
    key: String,
    address: String,
    /// Where its entry lies in the table. A key's low half is the index.
    entry: u64,
}

impl Stranger {
    fn expose(&mut self, buffer: Buffer, access: Access) -> Exposed {
        let (address, mut region) = (address_of(&buffer), Region::new(buffer));
        let key = self.node.expose(&mut region, access).unwrap().to_bytes();
        let entry = 64 * u64::from(u16::from_le_bytes([key[6], key[7]]));
        Exposed { region, key: hex(&key[6..10]), address, entry }
    }

    /// Fills entry 5 of its own table, for 256 bytes at 0x7000.
    fn grant(&self, heap_offset: &str) -> RemoteKey {
        Place(&self.ours.table, 5 * 64).write(&format!(
            "05000100 00000000  # the key, and more of the count of its entry's uses
             0700000000000000   # access
             0070000000000000   # address
             0001000000000000   # length
             {heap_offset}"
        ));
        key_to(&bytes("05000100"), &bytes("0070000000000000"))
    }

    /// Sets the status of the node's request, and what follows its head.
    fn answer(&mut self, position: u64, status: &str, data: &str) {
        self.back().line(position).at(24).write(data);
        self.back().line(position).at(8).write(status);
        self.ring();
    }
}

#[test]
fn an_entry_stands_until_no_writer_intends_to_use_it() {
    let mut s = Stranger::new();
    let Exposed { mut region, key, address, entry } =
        s.expose(plain(&[0; 0x120]), Access::READ | Access::WRITE);
    let layout =
        format!("{key} 00000000 0300000000000000 {address} 2001000000000000 {NOT_IN_HEAP}");
    Place(&s.theirs.table, entry).holds(&layout);

    // The intent lies in the owner's ring, and the writer rings the second doorbell.
    s.back().at(136).write(&format!("{key} 01000000"));
    Place(&s.theirs.shared, WRITERS_AT).write("0100000000000000 0200000000000000");
    assert_eq!(s.node.revoke(&mut region).unwrap_err().kind(), SetupErrorKind::TryAgain);
    Place(&s.theirs.table, entry).holds("0000000000000000");
    s.back().at(136).write("0000000000000000");
    s.node.revoke(&mut region).unwrap();
}

#[test]
fn an_entry_says_where_its_memory_lies_in_the_heap() {
    let mut s = Stranger::new();
    let mut buffer = s.node.allocate(4096).unwrap();
    buffer[..5].copy_from_slice(b"hello");
    let exposed = s.expose(buffer, Access::READ);
    let offset = Place(&s.theirs.table, exposed.entry + 32).word();
    Place(&s.theirs.shared, offset).holds("'hello'");

    let key = s.grant("00000f0000000000");
    s.node.put_short(s.endpoint, key.at(3), b"world").unwrap();
    Place(&s.ours.shared, 0xf_0003).holds("'world'");
    let button_133 = "0400000000000000 0000000000000000 0000000000000000 2000000000000000";
    Place(&s.ours.shared, WRITERS_AT).holds(button_133);
}

/// A request's head is a status, a key and an address. Its kind is 1 write, 2 read or 3 atomic.
#[test]
fn the_node_makes_requests() {
    let mut s = Stranger::new();
    let (key, head) = (s.grant(NOT_IN_HEAP).at(8), "00000000 05000100 0870000000000000");
    s.node.put_short(s.endpoint, key, b"hello").unwrap();
    s.back().line(1).holds(&format!("01000000 15000010 {head} 'hello'"));
    s.answer(1, "01000000", "");

    let get = s.node.get_bcopy(s.endpoint, key, 5).unwrap();
    s.back().line(2).holds(&format!("02000000 15000020 {head}"));
    s.answer(2, "01000000", "'world'");
    assert_eq!(s.node.try_finish(get).unwrap().bytes, b"world");

    for (position, (atomic, fields, _)) in (3..).zip(OPERATIONS) {
        let fetch = s.node.atomic_fetch(s.endpoint, key, atomic).unwrap();
        s.back()
            .line(position)
            .holds(&format!("{position:02x}000000 28000030 {head} {fields} 08000000"));
        s.answer(position, "01000000", "0c00000011111111");
        assert_eq!(s.node.try_finish(fetch).unwrap().value, Ok(OLD));
    }
    let _ = s.node.atomic_fetch(s.endpoint, key, Atomic::Add(10_u32)).unwrap();
    s.back().line(9).at(24).holds("0a00000000000000 0000000000000000 01000000 04000000");
}

#[test]
fn the_node_serves_requests() {
    let mut s = Stranger::new();
    let Exposed { mut region, key, address, .. } = s.expose(plain(&[0; 8]), Access::all());
    let (asked, done) = (format!("00000000 {key} {address}"), format!("01000000 {key} {address}"));
    s.publish(1, &format!("01000000 15000010 {asked} 'hello'"));
    s.out().line(1).at(8).holds(&done);
    s.publish(2, &format!("02000000 16000020 {asked} ffffffffffff"));
    s.out().line(2).at(8).holds(&format!("{done} 'hello' 00"));

    for (position, (_, fields, new)) in (3..).zip(OPERATIONS) {
        region.store(0, OLD).unwrap();
        s.publish(position, &format!("{position:02x}000000 28000030 {asked} {fields} 08000000"));
        s.out().line(position).at(8).holds(&format!("{done} 0c00000011111111"));
        assert_eq!(region.load(0), Ok(new));
    }
    s.publish(9, &format!("09000000 28000030 {asked} {} 04000000", OPERATIONS[0].1));
    s.out().line(9).at(8).holds(&format!("{done} 0a00000000000000"));
    assert_eq!(region.load(0), Ok(OPERAND + 10));
}

#[test]
fn a_request_is_denied_or_misaligned() {
    for (address, status, cause, fault) in [
        ("0800000000000000", "02000000", "03", Fault::RemoteAccess),
        ("0900000000000000", "03000000", "04", Fault::RemoteOperation),
    ] {
        let mut s = Stranger::new();
        let add = OPERATIONS[0].1;
        s.publish(1, &format!("01000000 28000030 00000000 05000100 {address} {add} 08000000"));
        s.out().line(1).at(8).holds(status);
        s.back().at(1).holds(cause);

        let mut s = Stranger::new();
        let key = s.grant(NOT_IN_HEAP);
        let fetch = s.node.atomic_fetch(s.endpoint, key, COMPARE_SWAP).unwrap();
        s.answer(1, status, "");
        assert_eq!(s.node.try_finish(fetch).unwrap().status, Err(Error::ConnectionLost(fault)));
    }
}
