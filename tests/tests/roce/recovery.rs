//! What each kind of loss costs.

use std::time::Duration;

use rclink::device::DeviceOps;
use rclink_roce::Seed;

use crate::bench::*;

#[test]
fn one_acknowledgement_covers_many_packets_and_nothing_is_sent_twice() {
    let mut bench = Bench::new(&config(|_| {}));
    let bytes = pattern(1, 64 * MTU);
    let (region, key) = region(&mut bench.b, &vec![0; bytes.len()], Access::WRITE);
    bench.put(key, &bytes).unwrap();
    assert_eq!(contents(&region), bytes);
    let opcodes = bench.opcodes();
    let acks = opcodes.iter().filter(|&&opcode| opcode == ACKNOWLEDGE).count();
    assert_eq!((opcodes.len() - acks, acks), (64, 4), "a window has 16 packets");
}

#[test]
fn a_gap_is_reported_once_and_repaired_in_a_smaller_window_without_a_timeout() {
    let mut bench = Bench::new(&config(|_| {}));
    let bytes = pattern(2, 16 * MTU);
    let (region, key) = region(&mut bench.b, &vec![0; bytes.len()], Access::WRITE);
    bench.lose_one(WRITE_MIDDLE, 0);
    bench.put(key, &bytes).unwrap();
    assert_eq!(contents(&region), bytes);

    let frames = bench.frames();
    let is_nak =
        |frame: &&Vec<u8>| opcode(frame) == Some(ACKNOWLEDGE) && frame[PACKET + 12] == 0x60;
    assert_eq!(frames.iter().filter(is_nak).count(), 1);
    let after_nak = frames.iter().skip_while(|frame| !is_nak(frame)).skip(1);
    assert_eq!(after_nak.take_while(|frame| opcode(frame) == Some(WRITE_MIDDLE)).count(), 8);
    let counters = bench.a.device().counters();
    assert_eq!((counters.retransmitted, counters.timeouts), (15, 0));
}

#[test]
fn a_lost_last_packet_is_repaired_by_the_timer() {
    let mut bench = Bench::new(&config(|_| {}));
    let bytes = pattern(3, 3 * MTU);
    let (region, key) = region(&mut bench.b, &vec![0; bytes.len()], Access::WRITE);
    bench.lose_one(WRITE_LAST, 0);
    bench.put(key, &bytes).unwrap();
    assert_eq!((contents(&region), bench.a.device().counters().timeouts), (bytes, 1));
}

#[test]
fn a_message_that_asked_for_no_answer_is_repaired_too_and_arrives_once() {
    for loses_it in [true, false] {
        let mut bench = Bench::new(&config(|_| {}));
        bench.lose_one(SEND_ONLY, if loses_it { 0 } else { 9 });
        bench.a.am_short_iov(bench.ab, ID, &[b"once"]).unwrap();
        bench.rounds(2000);
        assert_eq!(bench.messages, [b"once"]);
        assert_eq!(bench.opcodes(), [SEND_ONLY, SEND_ONLY, ACKNOWLEDGE]);
        assert_eq!(bench.a.device().next_deadline(), None);
    }
}

#[test]
fn an_atomic_whose_reply_is_lost_takes_effect_once() {
    let mut bench = Bench::new(&config(|_| {}));
    let (region, key) = region(&mut bench.b, &5_u64.to_ne_bytes(), Access::ATOMIC);
    bench.lose_one(ATOMIC_REPLY, 0);
    assert_eq!(bench.atomic(key, Atomic::Add(2)), 5);
    assert_eq!(contents(&region), 7_u64.to_ne_bytes());
    assert_eq!(bench.opcodes(), [FETCH_ADD, ATOMIC_REPLY, FETCH_ADD, ATOMIC_REPLY]);
}

#[test]
fn a_read_that_is_repeated_sees_no_later_atomic_and_no_fenced_write() {
    for is_atomic in [true, false] {
        let mut bench = Bench::new(&config(|_| {}));
        let (_region, key) = region(&mut bench.b, &[0; 8], Access::all());
        bench.lose_one(READ_REPLY_ONLY, 0);
        let get = bench.a.get_short(bench.ab, key, 8).unwrap();
        if is_atomic {
            bench.a.atomic_post(bench.ab, key, Atomic::Add(1_u64)).unwrap();
        } else {
            bench.a.fence(bench.ab).unwrap();
            bench.a.put_short(bench.ab, key, &[1; 8]).unwrap();
        }
        assert_eq!(bench.finish(get).bytes, [0; 8]);
    }
}

#[test]
fn a_late_copy_of_a_read_of_revoked_memory_reveals_nothing_and_does_no_harm() {
    let mut bench = Bench::new(&config(|_| {}));
    let (mut first, key) = region(&mut bench.b, &[1; 8], Access::READ);
    assert_eq!(bench.get(key, 8), [1; 8]);
    let read = bench.frames().into_iter().find(|frame| opcode(frame) == Some(READ)).unwrap();
    bench.b.revoke(&mut first).unwrap();
    bench.switch.inject(&read);
    bench.rounds(3);
    assert_eq!(bench.opcodes(), [READ, ACKNOWLEDGE]);

    let (_second, key) = region(&mut bench.b, &[2; 8], Access::READ);
    assert_eq!(bench.get(key, 8), [2; 8]);
}

#[test]
fn a_refusal_whose_nak_is_lost_is_repeated_even_by_a_destroyed_endpoint() {
    let mut bench = Bench::new(&config(|_| {}));
    let (mut region, key) = region(&mut bench.b, &[0; 8], Access::WRITE);
    bench.b.revoke(&mut region).unwrap();
    bench.lose_one(ACKNOWLEDGE, 0);
    let buffer = registered(&mut bench.a, &[1; 8]);
    let put = bench.a.put_zcopy(bench.ab, key, buffer).unwrap();
    bench.rounds(1);
    bench.b.destroy_endpoint(bench.ba).unwrap();
    assert_eq!(bench.finish(put).status, Err(Error::ConnectionLost(Fault::RemoteAccess)));
}

#[test]
fn a_silent_peer_is_given_up_after_the_timeout_times_the_tries() {
    let timeout = Duration::from_millis(100);
    let mut bench = Bench::new(&config(|c| {
        (c.timeout, c.retry_count, c.silence_timeout) = (Some(timeout), 4, Some(Duration::ZERO));
    }));
    let (_region, key) = region(&mut bench.b, &[0; 8], Access::WRITE);
    bench.lose(|_| true);
    let start = bench.a.now();
    assert_eq!(bench.put(key, &[1; 8]), Err(Error::ConnectionLost(Fault::Unreachable)));
    let waited = bench.a.now().since(start);
    assert!((5 * timeout..7 * timeout).contains(&waited), "{waited:?}");
    assert!(bench.a.device().counters().sent < 16, "it did not back off");
}

#[test]
fn a_program_that_was_away_does_not_blame_its_peer() {
    let mut bench = Bench::new(&config(|_| {}));
    let (_region, key) = region(&mut bench.b, &[0; 8], Access::READ);
    bench.lose_one(READ, 0);
    let get = bench.a.get_short(bench.ab, key, 8).unwrap();
    bench.rounds(10);
    bench.pass(Duration::from_secs(3600));
    assert_eq!(bench.finish(get).status, Ok(()));
}

#[test]
fn everything_survives_faults_while_the_sequence_numbers_wrap() {
    /// A secret whose first QP starts fewer than 50 packets before the wrap.
    const NEAR_THE_WRAP: u128 = 296_036;
    let config = config(|_| {});
    for seed in 0..8 {
        let switch = Switch::new(seed, Faults::ALL);
        let [a, b] = [Seed::new(NEAR_THE_WRAP.to_le_bytes()), switch.seed()]
            .map(|seed| device(switch.link(&config), &config, seed));
        let mut bench = Bench::of(switch, a, b, &config);
        let (_region, key) = region(&mut bench.b, &[0; 40 * MTU], Access::all());
        for round in 0..3 {
            let bytes = pattern(round, (4 * seed as usize + 9) * MTU - 3);
            bench.put(key, &bytes).unwrap();
            let word = u64::from_ne_bytes(*bytes.first_chunk().unwrap());
            assert_eq!(bench.get(key, bytes.len()), bytes);
            assert_eq!(bench.atomic(key, Atomic::Add(1)), word);
        }
        let frames = bench.frames();
        let sent = |number| {
            frames.iter().any(|frame| opcode(frame).is_some() && sequence_number(frame) == number)
        };
        assert!(sent(0xff_ffff) && sent(0), "seed {seed}");
    }
}
