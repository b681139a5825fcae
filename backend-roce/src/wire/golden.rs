//! A whole frame of each opcode, and of ARP. These bytes never change.
//!
//! The checksums were worked out apart from this crate, the ICRCs with zlib's CRC-32.

use core::net::Ipv4Addr;

use rclink::device::{DeviceKey, QpNumber, RemoteAddress};

use super::*;

const ENVELOPE: Envelope = Envelope {
    from_mac: Mac([2, 0, 0, 0, 0, 1]),
    to_mac: Mac([2, 0, 0, 0, 0, 2]),
    from: Ipv4Addr::new(192, 0, 2, 1),
    to: Ipv4Addr::new(192, 0, 2, 2),
};
const QP: QpNumber = QpNumber::new(0x12_3456);
const PLACE: RemoteAddress = RemoteAddress::new(0x1122_3344_5566_7788, DeviceKey::new(0x99aa_bbcc));
const TARGET: Target = Target::new(PLACE, 0x102);
const FIRST: Part = Part { is_first: true, is_last: false };
const MIDDLE: Part = Part { is_first: false, is_last: false };
const LAST: Part = Part { is_first: false, is_last: true };
const ONLY: Part = Part { is_first: true, is_last: true };

fn bytes(hex: &str) -> Vec<u8> {
    let hex = hex.replace(' ', "");
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// Checks that `packet`, in its frame, is what `header` and `payload` make, and gives them back.
#[track_caller]
fn check(header: Header, payload: &str, packet: &str, ip_checksum: &str, icrc: &str) {
    let (payload, len) = (payload.as_bytes(), bytes(packet).len());
    let ethernet = "020000000002 020000000001 0800";
    let service = if header.kind == Kind::Cnp { "c2" } else { "02" };
    // ECT(0), no id, no fragments, 64 hops, and UDP.
    let ip =
        format!("45 {service} {:04x} 0000 4000 40 11 {ip_checksum} c0000201 c0000202", len + 32);
    // From and to port 4791, with no checksum.
    let udp = format!("12b7 12b7 {:04x} 0000", len + 12);
    let expected = bytes(&[ethernet, &ip, &udp, packet, icrc].concat());

    let mut frame = vec![0xa5; Envelope::LEN + header.packet_len(payload.len())];
    let fill = |room: &mut [u8]| header.write(room, payload.len()).copy_from_slice(payload);
    ENVELOPE.wrap(&mut frame, Offload::default(), fill).unwrap();
    assert_eq!(frame, expected, "{header:?}");
    assert_eq!(
        Frame::parse(&expected, Offload::default()),
        Frame::Roce(ENVELOPE, Ecn::Unmarked, &bytes(packet))
    );
    assert_eq!(Header::parse(&bytes(packet)), Some((header, payload)));
}

#[test]
fn each_opcode() {
    use Kind::*;

    use super::Answer::{Ack, Refused};
    let (none, add) = (Target::default(), rclink::Atomic::Add(3));
    let swap = rclink::Atomic::CompareSwap { expected: 1, new: 2 };
    // The opcode and flags, what follows the base header, and the two checksums.
    #[rustfmt::skip]
    let packets = [
        (Send(FIRST), "abcd", "00 40", "61626364", "b6b7", "2cec7b1e"),
        (Send(MIDDLE), "abcd", "01 40", "61626364", "b6b7", "bd7d13b0"),
        (Send(LAST), "a", "02 70", "61 000000", "b6b7", "f5ea201a"),
        (Send(ONLY), "abc", "04 50", "616263 00", "b6b7", "a59af7c4"),
        (Write(FIRST, TARGET), "abcd", "06 40",
            "1122334455667788 99aabbcc 00000102 61626364", "b6a7", "2f6a2b21"),
        (Write(MIDDLE, none), "abcd", "07 40", "61626364", "b6b7", "591482e3"),
        (Write(LAST, none), "ab", "08 60", "6162 0000", "b6b7", "d8d0a2e1"),
        (Write(ONLY, TARGET), "abcd", "0a 40",
            "1122334455667788 99aabbcc 00000102 61626364", "b6a7", "5144b5b3"),
        (Read(TARGET), "", "0c 40", "1122334455667788 99aabbcc 00000102", "b6ab", "ba71ebb4"),
        (Atomic(PLACE, swap), "", "13 40",
            "1122334455667788 99aabbcc 0000000000000002 0000000000000001", "b69f", "ecf48977"),
        (Atomic(PLACE, add), "", "14 40",
            "1122334455667788 99aabbcc 0000000000000003 0000000000000000", "b69f", "6e23c8ed"),
        (ReadReply(FIRST), "abcd", "0d 40", "1f000007 61626364", "b6b3", "d56d7452"),
        (ReadReply(MIDDLE), "abcd", "0e 40", "61626364", "b6b7", "5d9fc26d"),
        (ReadReply(LAST), "a", "0f 70", "1f000007 61 000000", "b6b3", "2cd420e2"),
        (ReadReply(ONLY), "abcd", "10 40", "1f000007 61626364", "b6b3", "5dc0e304"),
        (Answer(Ack), "", "11 40", "1f000007", "b6b7", "9e06d75f"),
        (Answer(Refused(Refusal::Operation)), "", "11 40", "63000007", "b6b7", "ba193e7e"),
        (AtomicReply(9), "", "12 40", "1f000007 0000000000000009", "b6af", "fa6fba29"),
    ];
    for (kind, payload, start, rest, ip_checksum, icrc) in packets {
        let (wants_ack, has_status) = (kind.is_request(), rest.contains("000007"));
        let finished = Seq::new(if has_status { 7 } else { 0 });
        let header = Header { wants_ack, finished, ..Header::new(QP, Seq::new(0xab_cdef), kind) };
        // The partition, the QP, the request for an ACK, and the PSN.
        let base = format!("{start} ffff 00123456 {} abcdef", if wants_ack { "80" } else { "00" });
        check(header, payload, &(base + rest), ip_checksum, icrc);
    }
}

#[test]
fn a_solicited_send_that_wants_no_ack() {
    let header =
        Header { is_solicited: true, ..Header::new(QP, Seq::new(0xab_cdef), Kind::Send(ONLY)) };
    check(header, "abcd", "04 c0 ffff 00123456 00 abcdef 61626364", "b6b7", "cad5f6d7");
}

#[test]
fn a_cnp_has_its_becn_bit_and_sixteen_reserved_bytes() {
    let packet = format!("81 00 ffff 40 123456 00 000000 {}", "00".repeat(16));
    check(Header::new(QP, Seq::new(0), Kind::Cnp), "", &packet, "b5eb", "ab54893c");
}

#[test]
fn an_arp_request_and_a_reply() {
    let Envelope { from_mac: sender_mac, to_mac, from: sender, to: target } = ENVELOPE;
    for (target_mac, to, operation, known) in [
        (None, "ffffffffffff", "0001", "000000000000"),
        (Some(to_mac), "020000000002", "0002", "020000000002"),
    ] {
        // Ethernet and IPv4 and their lengths, the operation, the sender and the target.
        let body = format!("0001 0800 06 04 {operation} 020000000001 c0000201 {known} c0000202");
        let expected = bytes(&format!("{to} 020000000001 0806 {body} {}", "00".repeat(18)));
        let (arp, mut frame) =
            (Arp { sender_mac, sender, target_mac, target }, [0xa5; Arp::FRAME_LEN]);
        arp.write_frame(&mut frame);
        assert_eq!(
            (&frame[..], Frame::parse(&expected, Offload::default())),
            (&expected[..], Frame::Arp(arp))
        );
    }
}
