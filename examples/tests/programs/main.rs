//! The examples, run as real processes.

mod echo;
mod guide;
mod program;
mod readme;
mod services;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, thread};

use program::{Program, output_of};

#[test]
fn clients_of_the_key_value_store_lose_no_update() {
    const PROGRAM: &str = env!("CARGO_BIN_EXE_key_value");
    let (_server, address) = Program::listening(PROGRAM, &["serve"]);
    let client = |arguments: &[&str]| output_of(PROGRAM, &[&[&*address], arguments].concat());
    // The two keys want the same slot.
    thread::scope(|scope| {
        for key in ["7", "7", "7", "1031"] {
            scope.spawn(move || client(&["add", key, "300"]));
        }
    });
    assert_eq!(["7", "1031", "8"].map(|key| client(&["get", key])), ["900", "300", "0"]);
}

#[test]
fn four_processes_reduce_a_vector() {
    assert_eq!(
        output_of(env!("CARGO_BIN_EXE_all_reduce"), &[]),
        "4 processes agree on 262144 sums"
    );
}

#[test]
fn ranks_that_know_only_names_exchange_their_halos() {
    let output = output_of(env!("CARGO_BIN_EXE_halo"), &[]);
    assert_eq!(output, "4 ranks agree with the whole plate after 50 steps");
}

#[test]
fn a_file_arrives_whole() {
    const PROGRAM: &str = env!("CARGO_BIN_EXE_file_transfer");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Two guests can run this at once, in the same folder.
    let run = RandomState::new().hash_one(0);
    let path = |name| folder.join(format!("{name}-{run:x}")).display().to_string();
    let [from, to] = ["sent", "received"].map(path);
    for len in [0, 1, (9 << 20) + 5] {
        let content: Vec<u8> = (0..=250).cycle().take(len).collect();
        fs::write(&from, &content).unwrap();
        let (mut receiver, address) = Program::listening(PROGRAM, &["receive", &to]);
        output_of(PROGRAM, &[&address, "send", &from]);
        assert!(receiver.succeeds() && fs::read(&to).unwrap() == content, "{len} bytes");
    }
    fs::remove_file(from).and(fs::remove_file(to)).unwrap();
}

#[test]
fn a_worker_runs_on_a_third_party_backend() {
    let output = output_of(env!("CARGO_BIN_EXE_channel_backend"), &[]);
    assert_eq!(output, "5242880 bytes crossed the channel");
}
