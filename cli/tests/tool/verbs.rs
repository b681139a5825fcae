//! The tool on two Soft-RoCE devices, rxe0 and rxe1, and two CPUs: `.ci/run guest`.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use crate::demo::assert_moves;
use crate::perf::{DATA_TESTS, LAYOUTS};
use crate::support::{Running, backend_info, failure, json, rclink, run, success};

fn server(options: &str) -> (Running, u16) {
    Running::server(&format!("-b verbs -d rxe0 -c 0 {options}"))
}

fn client(port: u16, options: &str) -> Running {
    Running::start(&format!("perf 127.0.0.1 -b verbs -d rxe1 -c 1 -p {port} {options}"))
}

/// Gives both sides the same options, and checks that they report the same run.
fn assert_runs_apart(test: &str, options: &str) {
    let options = format!("-t {test} {options} --json");
    let (server, port) = server(&options);
    let report = success(client(port, &options).output());
    assert_eq!(json(&report)["test"], test);
    assert_eq!(success(server.output()), report);
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// Starts a client whose bytes go through `edit`, in the pieces in which it wrote them.
fn relayed_client(
    port: u16,
    options: &str,
    mut edit: impl FnMut(&mut [u8]) + Send + 'static,
) -> Running {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = client(relay.local_addr().unwrap().port(), options);
    thread::spawn(move || -> io::Result<()> {
        let (client, server) = (relay.accept()?.0, TcpStream::connect(("127.0.0.1", port))?);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &server, &mut &client);
                client.shutdown(std::net::Shutdown::Write)
            });
            let mut block = [0; 4096];
            while let Ok(len @ 1..) = (&client).read(&mut block) {
                edit(&mut block[..len]);
                let _ = (&server).write_all(&block[..len]);
            }
            server.shutdown(std::net::Shutdown::Write)
        })
    });
    client
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn info_lists_both_devices_without_32_bit_atomics() {
    let verbs = backend_info("verbs");
    for name in ["rxe0:1", "rxe1:1"] {
        let device = verbs["devices"].as_array().unwrap().iter().find(|one| one["name"] == name);
        assert_eq!(device.unwrap()["capabilities"]["atomics32"], json("[]"), "{verbs}");
    }
    let error = failure(rclink("perf -l -b verbs -t fadd -s 4").output().unwrap());
    assert!(error.contains("no 4-byte fadd"), "{error}");
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn the_demo_moves_files_within_a_device_and_between_two() {
    assert_moves("-b verbs", 20_000);
    assert_moves("-b verbs -d rxe0,rxe1", 0);
    assert_moves("-b verbs -d rxe0,rxe1", (1 << 20) + 5);
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn every_test_verifies_between_two_processes() {
    for (test, operation) in DATA_TESTS {
        let largest = if operation == "am" { 8000 } else { 100_000 };
        for (layout, size, count) in
            [(LAYOUTS[0], 8, 600), (LAYOUTS[1], 5001, 50), (LAYOUTS[2], largest, 20)]
        {
            assert_runs_apart(test, &format!("-D {layout} -s {size} -n {count} --verify"));
        }
    }
    assert_runs_apart("fadd", "-n 300 --verify");
    assert_runs_apart("cswap", "-n 300 --verify");
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn every_test_of_the_worker_verifies_between_two_processes() {
    for (test, options) in [
        ("tag_lat", "-s 0"),
        ("tag_sync_lat", "-s 20000"),
        ("tag_bw", "-s 300000 --heap"),
        ("ucp_put_bw", "-s 100000"),
        ("ucp_get", "-s 100000"),
        ("ucp_fadd", "-s 4"),
    ] {
        assert_runs_apart(test, &format!("{options} -n 10 --verify"));
    }
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn puts_run_without_the_notices_of_verification() {
    assert_runs_apart("put_lat", "-n 300");
    assert_runs_apart("put_bw", "-n 600");
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn one_process_runs_both_ends_on_one_cpu() {
    for test in ["am_lat", "put_bw"] {
        let table = run(&format!("perf -l -b verbs -d rxe0,rxe1 -c 0 -t {test} -n 300 --verify"));
        assert!(table.starts_with(&format!("{test} on verbs")), "{table}");
    }
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn a_server_needs_no_test_and_outlives_a_probe_of_its_port() {
    let (server, port) = server("");
    drop(TcpStream::connect(("127.0.0.1", port)).unwrap());
    let table = success(client(port, "-t get -s 1K -n 10").output());
    assert_eq!(success(server.output()), table);
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn a_client_waits_for_a_late_server_but_not_for_ever() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let error = failure(client(port, "-t am_lat").output());
    assert!(error.contains("no server answered"), "{error}");

    let early = client(port, "-t am_lat -n 10");
    thread::sleep(std::time::Duration::from_secs(1));
    let late = Running::start(&format!("perf -b verbs -d rxe0 -c 0 -p {port}"));
    assert_eq!(success(early.output()), success(late.output()));
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn a_mismatch_fails_both_processes() {
    // The first is found by the server, and the second by the client.
    for test in ["put_bw", "get"] {
        let (server, port) = server("");
        let client = relayed_client(port, &format!("-t {test} -n 50 --verify"), |bytes| {
            // The seed's sixth digit changes, and its length does not.
            if let Some(at) = find(bytes, b"\"seed\":") {
                bytes[at + 12] = if bytes[at + 12] == b'0' { b'1' } else { b'0' };
            }
        });
        for error in [client, server].map(|process| failure(process.output())) {
            assert!(error.contains("verification failed: byte"), "{test}: {error}");
        }
    }
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn a_peer_that_dies_in_the_middle_of_a_run_is_an_error() {
    for (test, victim) in [("put_lat", 0), ("put_lat", 1), ("put_bw", 0), ("put_bw", 1)] {
        let (server, port) = server("");
        let (mut started, mut signal) = io::pipe().unwrap();
        let client = relayed_client(port, &format!("-t {test} -n 1000000000"), move |bytes| {
            if find(bytes, b"\"alive\"").is_some() {
                let _ = signal.write_all(&[0]);
            }
        });
        started.read_exact(&mut [0]).unwrap();
        let mut processes = vec![server, client];
        drop(processes.remove(victim));
        let error = failure(processes.remove(0).output());
        assert!(error.contains("the peer"), "{test}: {error}");
    }
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn auto_takes_verbs_where_shared_memory_does_not_reach() {
    let arguments = |port, test| format!("perf 127.0.0.1 -p {port} -t {test} -n 10 --json");
    for (options, test, backend) in [("", "tag_lat", "shm"), ("-b verbs", "am_lat", "verbs")] {
        let (server, port) = Running::server(&format!("--json {options}"));
        let report = run(&arguments(port, test));
        assert_eq!(success(server.output()), report);
        assert_eq!(json(&report)["backend"], backend);
    }

    // Another user, who keeps the right to run the tool and open the devices.
    let (server, port) = Running::server("--json");
    let mut other_user = Command::new("setpriv");
    other_user.args(["--reuid=65534", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]);
    other_user.arg(env!("CARGO_BIN_EXE_rclink")).args(arguments(port, "get").split(' '));
    let report = success(other_user.output().unwrap());
    assert_eq!(success(server.output()), report);
    assert_eq!(json(&report)["backend"], "verbs");
}
