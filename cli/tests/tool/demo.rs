use std::io::Write;
use std::process::Stdio;

use sha2::{Digest, Sha256};

use crate::support::{rclink, success};

/// Checks that the demo printed `digest` for the file and for each method.
#[track_caller]
fn assert_arrived(report: &str, len: usize, digest: &str) {
    assert!(report.contains(&format!(": {len} bytes")), "{report}");
    for row in ["file ", "am ", "put ", "get ", "tag "] {
        let line = report.lines().find(|line| line.starts_with(row));
        assert!(line.is_some_and(|line| line.ends_with(digest)), "{row}in {report}");
    }
    assert!(report.contains("counted to 1000"), "{report}");
}

/// Pipes `content` through the demo.
fn demo(options: &str, content: &[u8]) -> String {
    let mut command = rclink(&format!("demo /dev/stdin {options}"));
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let written = child.stdin.take().unwrap().write_all(content);
    let report = success(child.wait_with_output().unwrap());
    written.unwrap();
    report
}

/// Moves `len` bytes whose period is no multiple of a segment or a piece.
pub fn assert_moves(options: &str, len: usize) {
    let content: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
    assert_arrived(&demo(options, &content), len, &format!("{:x}", Sha256::digest(&content)));
}

#[test]
fn the_standard_test_vectors_arrive_with_their_known_digests() {
    for (content, digest) in [
        (&b""[..], "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"),
        (b"abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        (
            &vec![b'a'; 1_000_000],
            "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0",
        ),
    ] {
        assert_arrived(&demo("", content), content.len(), digest);
    }
}

#[test]
fn files_around_a_segment_and_a_piece_arrive_whole() {
    let segment = crate::support::limit("loopback", "max_am_bcopy") as usize;
    for len in [1, segment, segment + 1, 1 << 20, (2 << 20) + 1] {
        assert_moves("", len);
    }
}

#[test]
fn both_ends_run_on_software_roce_with_one_address_or_two() {
    // No other run of this test has them.
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let [first, second] = [64, 128].map(|range| format!("127.{}.{b}.{c}", range + a));
    assert_moves(&format!("-b roce -d {first}"), 20_000);
    assert_moves(&format!("-b roce -d {first},{second}"), 20_000);
    crate::support::run(&format!("perf -l -b roce -d {first} -t put_bw -n 10 --verify"));
}

#[test]
fn by_default_it_moves_its_own_executable() {
    let program = std::fs::read(env!("CARGO_BIN_EXE_rclink")).unwrap();
    let digest = format!("{:x}", Sha256::digest(&program));
    assert_arrived(&crate::support::run("demo"), program.len(), &digest);
}
