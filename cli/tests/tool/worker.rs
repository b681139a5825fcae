//! The tests of `rclink perf` that run on a worker.

use crate::support::{Running, failure, json, rclink, run, success};

const DATA_TESTS: [&str; 5] = ["tag_lat", "tag_bw", "tag_sync_lat", "ucp_put_bw", "ucp_get"];

/// Runs a client against a server on shared memory, and returns what both printed.
#[track_caller]
fn run_apart(options: &str) -> String {
    let (server, port) = Running::server("-b shm");
    let report = run(&format!("perf 127.0.0.1 -b shm -p {port} {options}"));
    assert_eq!(success(server.output()), report);
    report
}

#[test]
fn every_test_verifies_at_any_size_in_either_kind_of_memory() {
    for test in DATA_TESTS {
        for size in [0, 7, 5000, 20_000, 300_001] {
            for memory in ["", "--heap"] {
                let table =
                    run(&format!("perf -l -b loopback -t {test} -s {size} -n 4 --verify {memory}"));
                let title = format!("{test} on loopback: {size} bytes");
                assert!(table.starts_with(&title) && table.contains("verified"), "{table}");
            }
        }
    }
}

#[test]
fn every_test_outlasts_the_credits_and_the_window() {
    for test in DATA_TESTS.into_iter().chain(["ucp_fadd", "tag_bw -O 1", "tag_bw -O 256"]) {
        for options in ["", "--verify", "-s 4 --verify --heap"] {
            let report = run(&format!("perf -l -b loopback -t {test} -n 2000 --json {options}"));
            assert_eq!(json(&report)["iterations"], 2000);
        }
    }
}

#[test]
fn every_protocol_can_be_forced() {
    let sends = "eager_short eager_bcopy eager_zcopy rndv_get rndv_put rndv_split rndv_am";
    for (test, protocols) in [
        ("tag_lat", sends),
        ("tag_bw", sends),
        ("tag_sync_lat", "rndv_get rndv_put rndv_split rndv_am"),
        ("ucp_put_bw", "put_short put_bcopy put_zcopy"),
        ("ucp_get", "get_short get_bcopy get_zcopy"),
    ] {
        for protocol in protocols.split(' ') {
            let size = if protocol.ends_with("short") { 8 } else { 20_000 };
            let table = run(&format!(
                "perf -l -b loopback -t {test} -s {size} -n 10 --verify --protocol {protocol}"
            ));
            assert!(table.contains(&format!("bytes, {protocol},")), "{table}");
        }
    }
}

#[test]
fn every_test_verifies_between_two_processes_on_shared_memory() {
    for test in DATA_TESTS {
        for options in ["-s 0 -n 20", "-s 8 -n 300", "-s 300001 -n 4", "-s 300001 -n 4 --heap"] {
            let table = run_apart(&format!("-t {test} {options} --verify"));
            assert!(table.starts_with(&format!("{test} on shm")), "{table}");
        }
    }
    for options in ["-s 4", "-s 8", "--heap"] {
        assert!(run_apart(&format!("-t ucp_fadd -n 100 --verify {options}")).contains("verified"));
    }
}

#[test]
fn a_protocol_that_cannot_serve_the_size_fails_both_processes() {
    let (server, port) = Running::server("-b shm");
    let client = format!("perf 127.0.0.1 -b shm -p {port} -t tag_bw -s 1M --protocol eager_short");
    for output in [rclink(&client).output().unwrap(), server.output()] {
        let error = failure(output);
        assert!(error.contains("eager_short cannot serve tag_bw at 1048576 bytes"), "{error}");
    }
}
