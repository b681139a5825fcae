//! Atomics that the target's CPU performs: ATOMIC and ATOMIC_REPLY.

use rclink::{Invalid, RegionKey};

use super::stranger::*;
use crate::prelude::*;

const OLD: u64 = 0x1111_1111_0000_000c;
const OPERAND: u64 = 0x2222_2222_0000_000a;

/// Each operation, its opcode, its operand and what it expects, and what it makes of `OLD`.
const OPERATIONS: [(Atomic<u64>, &str, &str, u64); 6] = [
    (Atomic::Add(OPERAND), "00", "0a00000022222222 0000000000000000", 0x3333_3333_0000_0016),
    (Atomic::And(OPERAND), "01", "0a00000022222222 0000000000000000", 8),
    (Atomic::Or(OPERAND), "02", "0a00000022222222 0000000000000000", 0x3333_3333_0000_000e),
    (Atomic::Xor(OPERAND), "03", "0a00000022222222 0000000000000000", 0x3333_3333_0000_0006),
    (Atomic::Swap(OPERAND), "04", "0a00000022222222 0000000000000000", OPERAND),
    (
        Atomic::CompareSwap { expected: OLD, new: OPERAND },
        "05",
        "0a00000022222222 0c00000011111111",
        OPERAND,
    ),
];

/// Slot 0x102 and remote key 0x11121314, for 256 bytes at 0x7000.
fn strangers_key() -> RegionKey {
    let layout = "'R' 01 01 'K' 01 04 01 0201 14131211 24232221 0070000000000000 0001000000000000";
    RegionKey::from_bytes(&bytes(layout)).unwrap()
}

#[test]
fn the_worker_asks() {
    let (mut s, key) = (Stranger::eager(), strangers_key());
    for (atomic, opcode, operands, _) in OPERATIONS {
        let request = s.worker.start_atomic(s.peer, &key, 8, atomic).unwrap();
        // The request, the address, the operands, the remote key, the slot and the width.
        let id = s.hear(
            ATOMIC,
            &format!("{THEIRS} 0870000000000000 {operands} 14131211 0201 08 {opcode}"),
        );
        s.say(ATOMIC_REPLY, &format!("{THEIRS} 00 0c00000011111111"), &id);
        assert_eq!(s.finish(request).into_result(), Ok(OLD));
    }

    let request = s.worker.start_atomic(s.peer, &key, 4, Atomic::Add(10_u32)).unwrap();
    let operands = "0a00000000000000 0000000000000000";
    let id = s.hear(ATOMIC, &format!("{THEIRS} 0470000000000000 {operands} 14131211 0201 04 00"));
    s.say(ATOMIC_REPLY, &format!("{THEIRS} 01 0000000000000000"), &id);
    assert_eq!(s.finish(request).status, Err(Invalid::AccessDenied.into()));
}

#[test]
fn the_worker_answers() {
    let mut s = Stranger::eager();
    let (mut region, key) = s.worker.region(&[0; 8], AtomicMode::Cpu, Access::ATOMIC);
    let key = &key.to_bytes()[3..];
    let [slot, remote_key, address] = [4..6, 6..10, 14..22].map(|field| hex(&key[field]));
    let ask = |operands, tail| format!("{OURS} {address} {operands} {remote_key} {slot} {tail}");
    for (_, opcode, operands, new) in OPERATIONS {
        region.store(0, OLD).unwrap();
        s.say(ATOMIC, &ask(operands, format!("08 {opcode}")), &[]);
        s.hear(ATOMIC_REPLY, &format!("{OURS} 00 0c00000011111111"));
        assert_eq!(region.load(0), Ok(new));
    }

    let add_narrowly = ask("0a00000000000000 0000000000000000", "04 00".into());
    region.store(0, u32::MAX).and(region.store(4, 7_u32)).unwrap();
    s.say(ATOMIC, &add_narrowly, &[]);
    s.hear(ATOMIC_REPLY, &format!("{OURS} 00 ffffffff00000000"));
    assert_eq!([region.load::<u32>(0), region.load(4)], [Ok(9), Ok(7)]);

    s.worker.revoke(&mut region).unwrap();
    s.say(ATOMIC, &add_narrowly, &[]);
    s.hear(ATOMIC_REPLY, &format!("{OURS} 01 0000000000000000"));
}

#[test]
fn no_more_await_their_answer_than_the_address_allows() {
    let (mut s, key) = (Stranger::granting("02 2000 80000000"), strangers_key());
    for _ in 0..3 {
        s.worker.post_atomic(s.peer, &key, 0, Atomic::Add(1_u64)).unwrap();
    }
    s.settle();
    assert_eq!(s.node.seen.messages.len(), 2);
}
