//! The formats, against bytes that were laid out field by field, and against captures.

use core::net::Ipv4Addr;

use rclink::Atomic;
use rclink::device::{DeviceKey, QpNumber, RemoteAddress, RnrTimer};

use super::*;

const PLACE: RemoteAddress = RemoteAddress::new(0x1122_3344_5566_7788, DeviceKey::new(0x99aa_bbcc));
const ONLY: Part = Part { is_first: true, is_last: true };

fn bytes(hex: &str) -> Vec<u8> {
    let digits: Vec<_> = hex.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

fn header(kind: Kind) -> Header {
    let header = Header::new(QpNumber::new(0x12_3456), Seq::new(0xab_cdef), kind);
    let finished = Seq::new(if kind.is_request() { 0 } else { 7 });
    Header { wants_ack: kind.is_request(), finished, ..header }
}

fn encode(header: &Header, payload: &[u8]) -> Vec<u8> {
    let mut packet = vec![0xa5; header.packet_len(payload.len())];
    header.write(&mut packet, payload.len()).copy_from_slice(payload);
    packet
}

#[test]
fn each_kind_of_packet_has_its_layout() {
    let first = Part { is_last: false, ..ONLY };
    let last = Part { is_first: false, ..ONLY };
    let swap = Atomic::CompareSwap { expected: 1, new: 2 };
    let answer = Kind::Answer;
    for (kind, payload, start, rest) in [
        (Kind::Send(ONLY), &b"abc"[..], "0450", "61626300"),
        (Kind::Send(first), b"abcd", "0040", "61626364"),
        (Kind::Write(last, Target::default()), b"ab", "0860", "61620000"),
        (Kind::Read(Target::new(PLACE, 5)), b"", "0c40", "1122334455667788 99aabbcc 00000005"),
        (
            Kind::Atomic(PLACE, swap),
            b"",
            "1340",
            "1122334455667788 99aabbcc 0000000000000002 0000000000000001",
        ),
        (
            Kind::Atomic(PLACE, Atomic::Add(3)),
            b"",
            "1440",
            "1122334455667788 99aabbcc 0000000000000003 0000000000000000",
        ),
        (Kind::ReadReply(last), b"a", "0f70", "1f000007 61000000"),
        (Kind::AtomicReply(9), b"", "1240", "1f000007 0000000000000009"),
        (answer(Answer::Ack), b"", "1140", "1f000007"),
        (answer(Answer::NotReady(RnrTimer::from_code(13))), b"", "1140", "2d000007"),
        (answer(Answer::OutOfSequence), b"", "1140", "60000007"),
        (answer(Answer::Refused(Refusal::InvalidRequest)), b"", "1140", "61000007"),
        (answer(Answer::Refused(Refusal::Access)), b"", "1140", "62000007"),
    ] {
        let wants_ack = if kind.is_request() { "80" } else { "00" };
        let packet = bytes(&format!("{start} ffff 00123456 {wants_ack}abcdef {rest}"));
        assert_eq!(encode(&header(kind), payload), packet, "{kind:?}");
        assert_eq!(Header::parse(&packet), Some((header(kind), payload)));
        for len in 0..packet.len() - payload.len() {
            assert_eq!(Header::parse(&packet[..len]), None, "{kind:?} in {len} bytes");
        }
    }
}

/// The ICRC is what zlib makes of these bytes.
#[test]
fn a_frame_has_its_layout_and_its_checksums() {
    let packet =
        bytes("0a70ffff 00123456 80abcdef 1122334455667788 99aabbcc 00000005 68656c6c6f000000");
    let outside = bytes(
        "020000000002 020000000001 0800 45020044000040004011b6a3c0000201c0000202 12b712b700300000",
    );
    let expected = [&outside[..], &packet, &bytes("0739e62a")].concat();
    let envelope = Envelope {
        from_mac: Mac([2, 0, 0, 0, 0, 1]),
        to_mac: Mac([2, 0, 0, 0, 0, 2]),
        from: Ipv4Addr::new(192, 0, 2, 1),
        to: Ipv4Addr::new(192, 0, 2, 2),
    };
    let written = encode(&header(Kind::Write(ONLY, Target::new(PLACE, 5))), b"hello");
    let mut frame = vec![0xa5; Envelope::LEN + written.len()];
    envelope.wrap(&mut frame, Offload::default(), |room| room.copy_from_slice(&written)).unwrap();
    assert_eq!(frame, expected);

    for len in 0..frame.len() {
        assert!(matches!(
            Frame::parse(&frame[..len], Offload::default()),
            Frame::Corrupt | Frame::Other
        ));
    }
    // Some drivers leave Ethernet's checksum on.
    frame.extend([0; 4]);
    assert_eq!(
        Frame::parse(&frame, Offload::default()),
        Frame::Roce(envelope, Ecn::Unmarked, &packet)
    );
}

#[test]
fn sequence_numbers_compare_across_the_wrap() {
    let (before, after) = (Seq::new(0xff_fffe), Seq::new(1));
    assert_eq!((before + 3, after - before, Seq::new(0).previous()), (after, 3, before + 1));
    assert!(before.is_before(after) && !after.is_before(before) && !after.is_before(after));
}

/// Every frame must be ARP, or RoCE with a right ICRC that we would write in the same way.
#[test]
#[ignore = "needs a little-endian Ethernet capture, named by RCLINK_PCAP"]
fn every_frame_of_a_capture_is_understood() {
    let file = std::fs::read(std::env::var("RCLINK_PCAP").expect("set RCLINK_PCAP")).unwrap();
    let rest = &mut &file[..];
    let start: [u8; 24] = take(rest).unwrap();
    assert_eq!((&start[2..4], start[20]), (&[0xb2, 0xa1][..], 1), "not such a capture");
    let mut packets = 0;
    while let Some(record) = take::<16>(rest) {
        let len = u32::from_le_bytes(*record[8..].first_chunk().unwrap());
        let packet = match Frame::parse(rest.split_off(..len as usize).unwrap(), Offload::default())
        {
            Frame::Roce(_, _, packet) => packet,
            Frame::Arp(_) => continue,
            other => panic!("{other:?} after {packets} packets"),
        };
        let (header, payload) = Header::parse(packet).unwrap();
        println!("{:x?} with {} bytes", header.kind, payload.len());
        // Peers may differ in the migration state, and in an ACK's credits.
        let mut theirs = packet.to_vec();
        theirs[1] |= 0x40;
        assert_eq!(Header::parse(&encode(&header, payload)), Some((header, payload)));
        if header.kind.is_request() {
            assert_eq!(encode(&header, payload), theirs);
        }
        packets += 1;
    }
    println!("{packets} packets");
    assert!(packets > 0);
}
