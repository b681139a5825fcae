//! ECN's marks, and the congestion notification packets (CNPs) that answer them.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::BorrowedFd;

use rclink_roce::{Link, Udp};
use rustix::net::sockopt;

use crate::bench::*;

const WINDOW: usize = 16;

fn count(frames: &[Vec<u8>], opcodes: std::ops::RangeInclusive<u8>) -> usize {
    frames.iter().filter_map(|frame| opcode(frame)).filter(|it| opcodes.contains(it)).count()
}

/// A CNP from `b`, which `a` has not had. `a` is idle afterwards.
fn cnp_for_a(bench: &mut Bench) -> Vec<u8> {
    bench.lose(|frame| opcode(frame) == Some(CNP));
    bench.a.am_short_iov(bench.ab, ID, &[b"marked"]).unwrap();
    bench.mark_and_deliver(&bench.frames());
    bench.rounds(100);
    bench.lose(|_| false);
    bench.rounds(200);
    bench.frames().into_iter().find(|frame| opcode(frame) == Some(CNP)).unwrap()
}

#[test]
fn packets_are_ecn_capable_and_draw_no_cnp_unless_marked() {
    let mut bench = Bench::new(&config(|_| {}));
    let (_region, key) = region(&mut bench.b, &[0; 3 * MTU], Access::all());
    bench.put(key, &[1; 3 * MTU]).unwrap();
    bench.get(key, 3 * MTU);
    let frames = bench.frames();
    assert!(frames.iter().filter(|it| opcode(it).is_some()).all(|frame| frame[IP + 1] == 0b10));
    assert_eq!(count(&frames, CNP..=CNP), 0);
}

#[test]
fn marked_packets_are_carried_out_and_draw_one_cnp_in_each_interval() {
    let mut bench = Bench::new(&config(|_| {}));
    let (region, key) = region(&mut bench.b, &[0; 8], Access::WRITE);
    bench.lose(|frame| opcode(frame) == Some(WRITE_ONLY) && !is_marked(frame));
    for round in 1..=2 {
        (0..4).for_each(|_| bench.a.put_short(bench.ab, key, &[round; 8]).unwrap());
        bench.mark_and_deliver(&bench.frames());
        bench.rounds(6);
        assert_eq!((contents(&region), count(&bench.frames(), CNP..=CNP)), (vec![round; 8], 1));
    }
    let (a, b) = (bench.a.device().counters(), bench.b.device().counters());
    assert_eq!((b.cnps_sent, a.cnps_received, a.ignored), (2, 2, 0));
}

#[test]
fn a_marked_cnp_draws_none() {
    let mut bench = Bench::new(&config(|_| {}));
    let cnp = cnp_for_a(&mut bench);
    bench.mark_and_deliver(&[cnp]);
    bench.rounds(3);
    let a = bench.a.device().counters();
    assert_eq!((a.cnps_received, a.cnps_sent), (1, 0));
}

#[test]
fn cnps_halve_the_window_once_in_a_round_trip_and_it_grows_back() {
    let mut bench = Bench::new(&config(|_| {}));
    let cnp = cnp_for_a(&mut bench);
    let (_region, key) = region(&mut bench.b, &vec![0; 400 * MTU], Access::WRITE);
    let buffer = registered(&mut bench.a, &vec![1; 400 * MTU]);
    let _ = bench.a.put_zcopy(bench.ab, key, buffer).unwrap();
    (0..3).for_each(|_| bench.switch.inject(&cnp));
    let mut bursts = Vec::new();
    for _ in 0..20 {
        bursts.push(count(&bench.frames(), WRITE_FIRST..=WRITE_LAST));
        bench.b.progress(&mut ());
        bench.a.progress(&mut ());
    }
    assert_eq!((&bursts[..2], bursts.last()), (&[WINDOW, WINDOW / 2][..], Some(&WINDOW)));
    assert_eq!(bench.a.device().counters().retransmitted, 0);
}

#[test]
fn a_reader_whose_replies_are_marked_asks_for_less() {
    let mut bench = Bench::new(&config(|_| {}));
    let (_region, key) = region(&mut bench.b, &vec![0; 64 * MTU], Access::READ);
    let buffer = registered(&mut bench.a, &vec![1; 64 * MTU]);
    bench.lose(|frame| opcode(frame) != Some(READ) && !is_marked(frame));
    let _ = bench.a.get_zcopy(bench.ab, key, buffer).unwrap();
    assert_eq!(bench.opcodes(), [READ, READ]);
    bench.b.progress(&mut ());
    bench.mark_and_deliver(&bench.frames());
    bench.a.progress(&mut ());
    assert_eq!(count(&bench.frames(), READ..=READ), 1);
}

#[test]
fn a_cnp_from_a_nic_pauses_the_replies_to_its_read() {
    let mut bench = Bench::new(&config(|_| {}));
    bench.reconnect_a_as_nic();
    let (_region, key) = region(&mut bench.b, &[7; 8], Access::READ);
    bench.lose(|frame| opcode(frame) == Some(READ_REPLY_ONLY) && !is_marked(frame));
    let get = bench.a.get_short(bench.ab, key, 8).unwrap();
    bench.b.progress(&mut ());
    bench.mark_and_deliver(&bench.frames()[1..]);
    bench.lose(|_| false);
    bench.finish(get);

    let start = bench.a.now();
    assert_eq!(bench.get(key, 8), [7; 8]);
    let time = bench.a.now().since(start);
    assert!((150..500).contains(&time.as_micros()), "{time:?}");
    assert_eq!(bench.b.device().counters().cnps_received, 1);
}

#[test]
fn a_udp_link_sends_ecn_capable_packets_and_sees_marks() {
    let mut link = Udp::bind_local().unwrap();
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    for (service, is_marked) in [(0b11, true), (0b10, false), (0, false), (0x6b, true)] {
        sockopt::set_ip_tos(&socket, service).unwrap();
        socket.send_to(&[0; 16], (link.info().address, 4791)).unwrap();
        let mut has_come = false;
        while !has_come {
            link.receive(|_, _| has_come = true);
        }
        assert_eq!(link.is_marked(), is_marked, "{service:#x}");
    }
    // SAFETY: the link keeps its socket open until the test ends.
    let own = unsafe { BorrowedFd::borrow_raw(link.descriptor().unwrap().get()) };
    assert_eq!(sockopt::ip_tos(own), Ok(0b10));
}
