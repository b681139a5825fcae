//! Our frames, as Wireshark reads them.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::{env, fs};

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
    bench.b.revoke(&mut region).unwrap();
    bench.put(key, &[0; 8]).unwrap_err();
    bench.frames()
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
    let fields = "bth.opcode bth.psn aeth.syndrome".split(' ').map(|it| format!("infiniband.{it}"));
    let fields =
        fields.chain(["ip.checksum.status", "_ws.expert", "_ws.malformed"].map(String::from));
    let mut tshark = Command::new("tshark")
        .args(["-n", "-r", "-", "-o", "ip.check_checksum:TRUE", "-T", "fields"])
        .args(fields.flat_map(|field| ["-e".to_owned(), field]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("tshark is not installed");
    tshark.stdin.take().unwrap().write_all(&pcap(&frames)).unwrap();
    let output = String::from_utf8(tshark.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().count(), frames.len());

    let (mut opcodes, mut syndromes) = (BTreeSet::new(), BTreeSet::new());
    for (line, frame) in output.lines().zip(&frames) {
        let [code, number, syndrome, checksum, "", ""] = line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("tshark finds fault: {line}");
        };
        if let Some(sent) = opcode(frame) {
            let good = "1";
            assert_eq!((code.parse(), number.parse()), (Ok(sent), Ok(sequence_number(frame))));
            assert_eq!(checksum, good);
            opcodes.insert(sent);
            syndromes.extend(syndrome.parse::<u8>());
        }
    }
    let with_immediate = [0x03, 0x05, 0x09, 0x0b];
    assert_eq!(opcodes, (0..=FETCH_ADD).filter(|code| !with_immediate.contains(code)).collect());
    assert_eq!(syndromes, BTreeSet::from([0x1f, 0x2d, 0x60, 0x62]));
}
