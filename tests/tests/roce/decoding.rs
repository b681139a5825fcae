//! Our frames, as Wireshark reads them.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::{env, fs};

use rclink_roce::{Ethernet, Vlan};

use crate::bench::*;

/// Frames of every opcode that a device sends, and of every kind of NAK.
fn one_of_everything() -> Vec<Vec<u8>> {
    let config = config(|c| (c.segment_size, c.rx_queue_len, c.fc_enable) = (2048, 1, false));
    let mut bench = Bench::new(&config);
    let (mut region, key) = region(&mut bench.b, &[0; 3 * MTU], Access::all());
    bench.lose_one(WRITE_MIDDLE, 0);
    for len in [5, 3 * MTU - 1] {
        bench.put(key, &pattern(0, len)).unwrap();
        bench.get(key, len);
    }
    bench.atomic(key, Atomic::Add(1));
    bench.atomic(key, Atomic::CompareSwap { expected: 1, new: 2 });
    for len in [40, 3 * MTU - 2, 41] {
        bench.a.am_bcopy(bench.ab, ID, len, |room| room.fill(3)).unwrap();
    }
    // The receiver is ready for only the first.
    bench.b.disable_progress(rclink::transport::Progress::RECEIVE);
    bench.rounds(3);
    bench.b.enable_progress(rclink::transport::Progress::RECEIVE);
    bench.until(|bench| (bench.messages.len() == 3).then_some(()));
    let mut frames = bench.frames();
    bench.a.put_short(bench.ab, key, &[1; 8]).unwrap();
    bench.mark_and_deliver(&bench.frames());
    bench.rounds(3);
    bench.b.revoke(&mut region).unwrap();
    bench.put(key, &[0; 8]).unwrap_err();
    frames.extend(bench.frames());
    frames
}

/// The ARP and the first packet of devices on VLAN 100, with priority 3.
fn tagged_frames() -> Vec<Vec<u8>> {
    let (switch, config) = (Switch::new(0, Faults::NONE), config(|_| {}));
    let [a, b] = [(); 2].map(|()| {
        let (jack, interface) = switch.plug(FRAME);
        let storage = rclink_host::allocate(interface.storage_bytes(&config)).unwrap();
        let link = Ethernet::new(Vlan::new(jack, 100, 3).unwrap(), interface, &config, storage);
        device(link.unwrap(), &config, switch.seed())
    });
    let mut bench = Bench::of(switch, a, b, &config);
    bench.a.am_bcopy(bench.ab, ID, 40, |room| room.fill(3)).unwrap();
    bench.frames()
}

/// Each frame's `fields`. It fails if tshark finds fault with any frame.
fn decode<const N: usize>(frames: &[Vec<u8>], fields: [&str; N]) -> Vec<[String; N]> {
    let fields = fields.into_iter().chain(["_ws.expert", "_ws.malformed"]);
    let mut tshark = Command::new("tshark")
        .args(["-n", "-r", "-", "-o", "ip.check_checksum:TRUE", "-T", "fields"])
        .args(fields.flat_map(|field| ["-e", field]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("tshark is not installed");
    tshark.stdin.take().unwrap().write_all(&pcap(frames)).unwrap();
    let output = String::from_utf8(tshark.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().count(), frames.len());
    let split = |line: &str| {
        let fields =
            line.strip_suffix("\t\t").unwrap_or_else(|| panic!("tshark finds fault: {line}"));
        Vec::from_iter(fields.split('\t').map(String::from)).try_into().unwrap()
    };
    output.lines().map(split).collect()
}

fn pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    let (magic, version, longest, ethernet) = (0xa1b2_c3d4, 0x0004_0002, 0xffff, 1);
    let mut file = [magic, version, 0, 0, longest, ethernet].map(u32::to_le_bytes).concat();
    for (micros, frame) in (0..).zip(frames) {
        let len = frame.len() as u32;
        file.extend([0, micros, len, len].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}

/// With `RCLINK_PCAP` set, it also leaves the capture in that file.
#[test]
#[ignore = "needs tshark"]
fn tshark_decodes_every_kind_of_frame_and_finds_no_fault() {
    let frames = one_of_everything();
    if let Some(path) = env::var_os("RCLINK_PCAP") {
        fs::write(path, pcap(&frames)).unwrap();
    }
    let fields = [
        "infiniband.bth.opcode",
        "infiniband.bth.psn",
        "infiniband.aeth.syndrome",
        "ip.checksum.status",
    ];
    let (mut opcodes, mut syndromes) = (BTreeSet::new(), BTreeSet::new());
    for ([code, number, syndrome, checksum], frame) in decode(&frames, fields).iter().zip(&frames) {
        if let Some(sent) = opcode(frame) {
            let good = "1";
            assert_eq!((code.parse(), number.parse()), (Ok(sent), Ok(sequence_number(frame))));
            assert_eq!(checksum, good);
            opcodes.insert(sent);
            syndromes.extend(syndrome.parse::<u8>());
        }
    }
    let with_immediate = [0x03, 0x05, 0x09, 0x0b];
    let expected = (0..=FETCH_ADD).filter(|code| !with_immediate.contains(code)).chain([CNP]);
    assert_eq!(opcodes, expected.collect());
    assert_eq!(syndromes, BTreeSet::from([0x1f, 0x2d, 0x60, 0x62]));
}

#[test]
#[ignore = "needs tshark"]
fn tshark_decodes_a_mark_and_the_cnp_that_answers_it() {
    let frames = one_of_everything();
    let fields =
        ["infiniband.bth.opcode", "ip.dsfield.dscp", "ip.dsfield.ecn", "infiniband.bth.destqp"];
    let decoded = decode(&frames, fields);
    let find = |code: u8| decoded.iter().find(|it| it[0] == code.to_string()).unwrap();
    let (ect_0, congestion_experienced) = ("2", "3");
    assert_eq!(find(CNP)[1..], ["48", ect_0, &find(ACKNOWLEDGE)[3]]);
    let with = |ecn| decoded.iter().filter(|it| it[2] == ecn).count();
    let packets = frames.iter().filter(|frame| opcode(frame).is_some()).count();
    assert_eq!((with(congestion_experienced), with(ect_0)), (1, packets - 1));
}

#[test]
#[ignore = "needs tshark"]
fn tshark_decodes_arp_and_roce_on_a_vlan() {
    let fields = ["vlan.id", "vlan.priority", "arp.opcode", "infiniband.bth.opcode"];
    let decoded =
        BTreeSet::from_iter(decode(&tagged_frames(), fields).into_iter().map(|it| it.join(" ")));
    assert_eq!(Vec::from_iter(decoded), ["100 3  4", "100 3 2 "]);
}
