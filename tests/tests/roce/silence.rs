//! A peer that computes is silent, and is not dead. One that has gone is soon known to have.

use std::time::Duration;

use rclink::device::DeviceOps;
use rclink::transport::Completion;
use rclink_tests::{SECOND, UNREACHABLE};

use crate::bench::*;

const MINUTE: Duration = Duration::from_secs(60);
const TENTH: Duration = Duration::from_millis(100);

fn start_flush(bench: &mut Bench) -> Completion {
    bench.a.am_short_iov(bench.ab, ID, &[b"late"]).unwrap();
    bench.a.flush(bench.ab).unwrap().unwrap()
}

#[test]
fn a_peer_may_compute_for_minutes_with_or_without_data_on_its_way() {
    for has_data in [false, true] {
        let mut bench = Bench::new(&config(|c| c.keepalive = Some(SECOND)));
        let bytes = pattern(1, 100 * MTU);
        let (region, key) = region(&mut bench.b, &vec![0; bytes.len()], Access::WRITE);
        let buffer = registered(&mut bench.a, &bytes);
        let put = has_data.then(|| bench.a.put_zcopy(bench.ab, key, buffer).unwrap());
        for _ in 0..9 * 600 {
            bench.pass(TENTH);
            bench.a.progress(&mut ());
        }
        assert!(bench.a.device().counters().sent < 9 * 60 + 40, "it did not back off");
        if let Some(put) = put {
            assert_eq!(bench.finish(put).status, Ok(()));
            assert_eq!(contents(&region), bytes);
        }
        let flush = start_flush(&mut bench);
        assert_eq!(bench.finish(flush).status, Ok(()));
        assert_eq!(bench.messages, [b"late"]);
    }
}

#[test]
fn a_silent_peer_is_given_up_by_the_clock_however_seldom_the_program_polls() {
    for period in [TENTH, 5 * SECOND, MINUTE] {
        let mut bench = Bench::new(&config(|_| {}));
        let flush = start_flush(&mut bench);
        let waited = bench.poll_a(flush, period, 60 * MINUTE);
        assert!(
            (10 * MINUTE..=10 * MINUTE + 2 * SECOND + 4 * period).contains(&waited),
            "{waited:?}"
        );
        assert_eq!(bench.finish(flush).status, Err(UNREACHABLE));
    }
}

#[test]
fn a_silent_nic_is_given_up_after_the_timeout_times_the_tries() {
    let mut bench = Bench::new(&config(|_| {}));
    let (ab, ba) = (bench.a.create_endpoint().unwrap(), bench.b.create_endpoint().unwrap());
    bench.a.connect(ab, &as_nic(bench.b.address(ba).unwrap())).unwrap();
    bench.ab = ab;
    let flush = start_flush(&mut bench);
    let waited = bench.poll_a(flush, TENTH, MINUTE);
    assert!((7 * SECOND..9 * SECOND).contains(&waited), "{waited:?}");
}

#[test]
fn an_endpoint_that_is_gone_says_so_even_once_its_slot_is_used_again() {
    for is_reused in [false, true] {
        let mut bench = Bench::new(&config(|c| c.max_endpoints = 1));
        bench.b.destroy_endpoint(bench.ba).unwrap();
        bench.rounds(10);
        if is_reused {
            let _ = bench.b.create_endpoint().unwrap();
        }
        let flush = start_flush(&mut bench);
        assert_eq!(bench.finish(flush).status, Err(UNREACHABLE));
        assert_eq!((bench.a.device().counters().timeouts, bench.messages.len()), (0, 0));
    }
}

/// ICMP's "destination unreachable" with `code`, for a frame.
fn bounce_of(frame: &[u8], code: u8) -> Vec<u8> {
    let mut bounce =
        [&frame[6..12], &frame[..6], &frame[12..34], &[3, code], &[0; 6], &frame[14..]].concat();
    bounce[23] = 1;
    bounce
}

#[test]
fn icmp_ends_the_wait_at_once_for_a_closed_port_and_after_the_timeout_for_no_route() {
    let (no_route, closed) = (1, 3);
    for (code, is_forged, expected) in [
        (closed, false, Duration::ZERO..SECOND),
        (no_route, false, 7 * SECOND..10 * SECOND),
        (closed, true, MINUTE..2 * MINUTE),
    ] {
        let mut bench = Bench::new(&config(|_| {}));
        bench.frames();
        let (flush, start) = (start_flush(&mut bench), bench.a.now());
        while !bench.a.is_finished(flush).unwrap() && bench.a.now().since(start) < MINUTE {
            for mut frame in bench.frames() {
                if opcode(&frame).is_some() && frame[23] == 17 {
                    frame[PACKET + 9] ^= u8::from(is_forged);
                    bench.switch.inject(&bounce_of(&frame, code));
                }
            }
            bench.pass(TENTH);
            bench.a.progress(&mut ());
        }
        let waited = bench.a.now().since(start);
        assert!(expected.contains(&waited), "code {code}: {waited:?}");
    }
}

#[test]
fn a_read_whose_reply_is_lost_with_its_endpoint_fails_at_the_next_try() {
    let mut bench = Bench::new(&config(|_| {}));
    let (_region, key) = region(&mut bench.b, &[0; 8], Access::READ);
    bench.lose_one(READ_REPLY_ONLY, 0);
    let get = bench.a.get_short(bench.ab, key, 8).unwrap();
    bench.rounds(1);
    bench.b.destroy_endpoint(bench.ba).unwrap();
    assert_eq!(bench.finish(get).status, Err(UNREACHABLE));
    assert_eq!(bench.a.device().counters().timeouts, 1);
}

#[test]
fn senders_that_stop_in_mid_message_leave_the_receive_buffers_to_others() {
    let mut bench = Bench::new(&config(|c| (c.rx_queue_len, c.segment_size) = (2, 8192)));
    let long = pattern(4, 8000);
    let stopped =
        [(); 2].map(|()| rclink_host::connect_ifaces(&mut bench.a, &mut bench.b).unwrap());
    // The start of each is taken and acknowledged, and the rest is held up.
    bench.lose(|frame| opcode(frame) == Some(SEND_LAST));
    for (endpoint, _) in stopped {
        bench.a.am_bcopy(endpoint, ID, long.len(), |room| room.copy_from_slice(&long)).unwrap();
    }
    bench.rounds(100);
    bench.lose(|frame| opcode(frame).is_some_and(|opcode| opcode <= SEND_LAST));
    bench.a.am_short_iov(bench.ab, ID, &[b"healthy"]).unwrap();
    bench.until(|bench| bench.messages.pop());
    assert!(bench.b.device().counters().not_ready > 0);

    bench.lose(|_| false);
    bench.until(|bench| bench.a.device().next_deadline().is_none().then_some(()));
    assert!(bench.messages == [long.clone(), long]);
}

#[test]
fn a_program_that_only_posts_has_each_message_sent_at_once() {
    let mut bench = Bench::new(&config(|_| {}));
    // That is three windows.
    for number in 1..=48 {
        bench.a.am_short(bench.ab, ID, 0, &[]).unwrap();
        let sends = bench.opcodes().into_iter().filter(|&opcode| opcode == SEND_ONLY);
        assert_eq!(sends.count(), 1, "message {number}");
        bench.b.progress(&mut ());
    }
}
