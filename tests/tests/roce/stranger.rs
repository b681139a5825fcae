//! Packets that no well-behaved peer sends.

use crate::bench::*;

/// The fields of a write's first packet.
const ADDRESS: usize = PACKET + 12;
const KEY: usize = PACKET + 20;
const LEN: usize = PACKET + 24;

const INVALID_REQUEST: u8 = 0x61;
const ACCESS_ERROR: u8 = 0x62;

#[derive(Debug, PartialEq)]
enum Effect {
    Written,
    Ignored,
    Nak(u8),
}

/// What `b` makes of a write of 32 bytes, to a region of that size, which `edit` has changed.
fn effect_of(access: Access, edit: impl FnOnce(&mut Vec<u8>)) -> Effect {
    let mut bench = Bench::new(&config(|_| {}));
    let (region, key) = region(&mut bench.b, &[0; 32], access);
    // The iface checks rights too, so the write is made for another region and then redirected.
    let (_lender, all_rights) = crate::bench::region(&mut bench.b, &[0; 32], Access::all());
    let mut write_with = |key| {
        bench.lose(|_| true);
        bench.a.put_short(bench.ab, key, &[1; 32]).unwrap();
        bench.frames().pop().unwrap()
    };
    let mut frame = write_with(all_rights);
    let named = if access.contains(Access::WRITE) {
        write_with(key)
    } else {
        let _ = bench.a.get_short(bench.ab, key, 8).unwrap();
        bench.frames().pop().unwrap()
    };
    frame[ADDRESS..LEN].copy_from_slice(&named[ADDRESS..LEN]);
    reseal(&mut frame);
    edit(&mut frame);

    bench.lose(|_| false);
    bench.switch.inject(&frame);
    bench.b.progress(&mut ());
    let answer = bench.frames().into_iter().nth(1).map(|frame| frame[PACKET + 12]);
    match (contents(&region) == [0; 32], answer) {
        (false, None) => Effect::Written,
        (true, None) => Effect::Ignored,
        (true, Some(syndrome)) => Effect::Nak(syndrome),
        (false, Some(_)) => panic!("it was refused, and yet had an effect"),
    }
}

fn effect_of_sealed(edit: impl FnOnce(&mut Vec<u8>)) -> Effect {
    effect_of(Access::all(), |frame| {
        edit(frame);
        reseal(frame);
    })
}

fn add_to_address(frame: &mut [u8], offset: i64) {
    let address = frame[ADDRESS..].first_chunk_mut().unwrap();
    *address = u64::from_be_bytes(*address).wrapping_add_signed(offset).to_be_bytes();
}

#[test]
fn the_icrc_covers_all_but_what_a_router_may_change() {
    assert_eq!(effect_of_sealed(|_| {}), Effect::Written);
    for byte in IP..PACKET + 28 + 32 + 4 {
        let may_change = [1, 8, 10, 11, 26, 27, 32].contains(&(byte - IP));
        let expected = if may_change { Effect::Written } else { Effect::Ignored };
        let as_a_router = |frame: &mut Vec<u8>| {
            frame[byte] ^= 2;
            set_ip_checksum(frame);
        };
        assert_eq!(effect_of(Access::all(), as_a_router), expected, "byte {byte}");
    }
}

#[test]
fn the_ip_checksum_covers_the_rest_of_its_header() {
    for byte in [1, 8, 10, 11] {
        assert_eq!(effect_of(Access::all(), |frame| frame[IP + byte] ^= 2), Effect::Ignored);
    }
}

#[test]
fn a_packet_from_or_for_anyone_else_is_ignored() {
    let (source, destination, version, partition) = (IP + 15, IP + 19, PACKET + 1, PACKET + 3);
    let (generation, slot) = (PACKET + 5, PACKET + 7);
    for byte in [source, destination, version, partition, generation, slot] {
        assert_eq!(effect_of_sealed(|frame| frame[byte] ^= 4), Effect::Ignored, "byte {byte}");
    }
    let congestion_notice = 0x81;
    assert_eq!(effect_of_sealed(|frame| frame[PACKET] = congestion_notice), Effect::Ignored);
}

#[test]
fn a_wrong_key_range_or_right_is_an_access_error() {
    let denied = Effect::Nak(ACCESS_ERROR);
    assert_eq!(effect_of_sealed(|frame| frame[KEY] ^= 1), denied);
    for offset in [1, -1, 1 << 32, i64::MIN] {
        assert_eq!(effect_of_sealed(|frame| add_to_address(frame, offset)), denied, "{offset}");
    }
    assert_eq!(effect_of(Access::READ | Access::ATOMIC, |_| {}), denied);
    for (opcode, header_len) in [(READ, 28), (FETCH_ADD, 40)] {
        let fetch = |frame: &mut Vec<u8>| {
            frame[PACKET] = opcode;
            frame.truncate(PACKET + header_len + 4);
            reseal(frame);
        };
        assert_eq!(effect_of(Access::WRITE, fetch), denied);
    }
}

#[test]
fn a_request_that_is_unknown_or_contradicts_itself_is_invalid() {
    let invalid = Effect::Nak(INVALID_REQUEST);
    let (write_with_immediate, send_with_invalidate) = (0x0b, 0x17);
    for opcode in [write_with_immediate, send_with_invalidate, WRITE_FIRST, WRITE_LAST, READ] {
        assert_eq!(effect_of_sealed(|frame| frame[PACKET] = opcode), invalid, "{opcode:#x}");
    }
    for len in [0, 31, 33] {
        assert_eq!(effect_of_sealed(|frame| frame[LEN + 3] = len), invalid, "{len}");
    }
}

#[test]
fn keys_differ_from_use_to_use_and_from_seed_to_seed() {
    let mut keys = std::collections::HashSet::new();
    for seed in 0..4 {
        let mut bench = Bench::on(Switch::new(seed, Faults::NONE), &config(|_| {}));
        for _ in 0..8 {
            let (mut region, key) = region(&mut bench.b, &[0; 8], Access::WRITE);
            bench.put(key, &[1; 8]).unwrap();
            let write = bench.frames().into_iter().find(|frame| opcode(frame) == Some(WRITE_ONLY));
            assert!(keys.insert(write.unwrap()[KEY..LEN].to_vec()));
            bench.b.revoke(&mut region).unwrap();
        }
    }
}

#[test]
fn no_mangled_packet_causes_a_panic_or_a_write_to_memory_that_is_only_readable() {
    for seed in 0..300 {
        let mut bench = Bench::new(&config(|c| (c.max_registrations, c.rx_queue_len) = (8, 4)));
        let (_open, key) = region(&mut bench.b, &[0; 3 * MTU], Access::all());
        let (readable, readable_key) = region(&mut bench.b, &[7; 3 * MTU], Access::READ);
        let buffers = [(); 2].map(|()| registered(&mut bench.a, &[1; 3 * MTU]));
        let [source, sink] = buffers;
        bench.lose(|frame| frame[5] == 1);
        let _ = bench.a.get_zcopy(bench.ab, readable_key, sink).unwrap();
        let _ = bench.a.put_zcopy(bench.ab, key, source).unwrap();
        bench.a.am_bcopy(bench.ab, ID, 1000, |room| room.fill(2)).unwrap();
        bench.rounds(1);

        // Requests that `b` has had, and responses that `a` has not, at nearby sequence numbers.
        bench.lose(|_| false);
        let (frames, dice) = (bench.frames(), pattern(seed, 6 * 30));
        for &[which, place, value, step, cut, opcode] in dice.as_chunks().0 {
            let mut frame = frames[usize::from(which) % frames.len()].clone();
            let headers = (frame.len() - PACKET - 4).min(40);
            frame[PACKET + 11] = frame[PACKET + 11].wrapping_add(step % 8);
            match cut % 4 {
                0 => frame[PACKET] = opcode % 0x18,
                1 => frame.truncate(PACKET + 16 + usize::from(value)),
                2 => frame[PACKET + usize::from(place) % headers] = value,
                _ => {}
            }
            reseal(&mut frame);
            bench.switch.inject(&frame);
            bench.rounds(1);
        }
        assert_eq!(contents(&readable), [7; 3 * MTU], "seed {seed}");
    }
}
