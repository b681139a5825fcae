use std::io::{Read, Write};
use std::net::TcpStream;

use rclink::Config;
use rclink::handshake::Handshake;
use rclink_host::Backend;

use crate::support::{Running, backend_info, failure, json, limit, rclink, run, success};

/// The tests that move bytes, with the operation that limits each.
pub const DATA_TESTS: [(&str, &str); 5] =
    [("am_lat", "am"), ("am_bw", "am"), ("put_lat", "put"), ("put_bw", "put"), ("get", "get")];

pub const LAYOUTS: [&str; 3] = ["short", "bcopy", "zcopy"];

#[test]
fn every_test_verifies_in_every_layout_from_its_least_size_up() {
    for (test, operation) in DATA_TESTS {
        for layout in LAYOUTS {
            let most = limit("loopback", &format!("max_{operation}_{layout}")).min(100_000);
            for size in [u64::from(test == "put_lat"), 7, 8, most] {
                let table = run(&format!(
                    "perf -l -b loopback -t {test} -D {layout} -s {size} -n 40 --verify"
                ));
                let title = format!("{test} on loopback: {size} bytes, {layout}");
                assert!(table.starts_with(&title) && table.contains("verified"), "{table}");
            }
        }
    }
}

#[test]
fn every_test_outlasts_the_queues_and_the_window() {
    for (test, _) in DATA_TESTS {
        for layout in LAYOUTS {
            for verify in ["", "--verify"] {
                let report = run(&format!(
                    "perf -l -b loopback -t {test} -D {layout} -n 3000 --json {verify}"
                ));
                assert_eq!(json(&report)["iterations"], 3000);
            }
        }
    }
}

#[test]
fn atomics_verify_at_both_widths() {
    for test in ["fadd", "cswap"] {
        for size in [4, 8] {
            let report =
                run(&format!("perf -l -b loopback -t {test} -s {size} -n 3000 --verify --json"));
            assert_eq!(json(&report)["size"], size);
        }
    }
}

#[test]
fn the_layout_is_the_first_that_fits_and_a_size_beyond_it_names_the_limit() {
    for (layout, next) in [("short", "bcopy"), ("bcopy", "zcopy")] {
        let most = limit("loopback", &format!("max_put_{layout}"));
        assert!(run(&format!("perf -l -b loopback -t put_bw -n 1 -s {most}")).contains(layout));
        assert!(run(&format!("perf -l -b loopback -t put_bw -n 1 -s {}", most + 1)).contains(next));
        let forced = format!("perf -l -b loopback -t put_bw -D {layout} -s {}", most + 1);
        let error = failure(rclink(&forced).output().unwrap());
        assert!(error.contains(&format!("at most {most} bytes")), "{error}");
    }
}

#[test]
fn json_has_exactly_the_documented_keys_and_figures_that_agree() {
    let report = json(&run("perf -l -b loopback -t am_lat -s 2K -n 500 -w 7 --json"));
    let mut keys: Vec<_> = report.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    let expected = "avg_us backend bytes_per_s iterations msg_per_s p50_us p99_us size test";
    assert_eq!(keys.join(" "), expected);
    assert_eq!((&report["test"], &report["backend"]), (&"am_lat".into(), &"loopback".into()));
    assert_eq!((&report["size"], &report["iterations"]), (&2048.into(), &500.into()));

    let figure = |key: &str| report[key].as_f64().unwrap();
    assert!(0.0 < figure("p50_us") && figure("p50_us") <= figure("p99_us"), "{report}");
    assert!((figure("avg_us") * figure("msg_per_s") / 1e6 - 1.0).abs() < 1e-9, "{report}");
    assert!((figure("bytes_per_s") / figure("msg_per_s") - 2048.0).abs() < 1e-6, "{report}");
}

#[test]
fn both_ends_share_one_cpu_and_draw_no_bar_into_a_pipe() {
    let cpu = rustix::thread::sched_getcpu();
    let output =
        rclink(&format!("perf -l -b loopback -t put_lat -n 50000 -c {cpu}")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(success(output).contains("half a round trip"));
}

#[test]
fn with_no_backend_named_one_host_uses_shared_memory_and_says_so() {
    for test in ["am_lat", "tag_lat"] {
        let (server, port) = Running::server("--json");
        let report = run(&format!("perf 127.0.0.1 -p {port} -t {test} -n 50 --verify --json"));
        assert_eq!(success(server.output()), report);
        assert_eq!(json(&report)["backend"], "shm");
        assert_eq!(json(&run(&format!("perf -l -t {test} -n 50 --json")))["backend"], "shm");
    }
}

#[test]
fn a_server_outlasts_silent_slow_garbage_and_stalled_clients() {
    let (server, port) = Running::server("-b shm");
    let call = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let mut nuisances: Vec<_> = (0..200).map(|_| call(b"")).collect();
    nuisances.extend([call(b"RCLK\x01"), call(b"GET / HTTP/1.1\r\n\r\n"), call(b"RCLK\x09")]);

    // These are accepted, and never say another word.
    let request = br#"rclink-perf 3 shm {"test":"get","heap":false,"size":8,"iterations":1,
        "warmup":0,"verify":false,"seed":0}"#;
    let mut iface = rclink_host::open_iface(Backend::Shm, &Config::new()).unwrap();
    for _ in 0..6 {
        let (start, mut head) = (rclink::Instant::default(), [0; 6]);
        let mut handshake = Handshake::client(request, start + std::time::Duration::MAX).unwrap();
        handshake.poll(&mut iface, start).unwrap();
        handshake.drain(|bytes| {
            nuisances.push(call(bytes));
            bytes.len()
        });
        nuisances.last().unwrap().read_exact(&mut head).unwrap();
        assert_eq!(&head, b"RCLK\x01\x02");
    }

    let table = run(&format!("perf 127.0.0.1 -p {port} -t tag_lat -n 10"));
    assert_eq!(success(server.output()), table);
}

#[test]
fn the_environment_s_settings_reach_both_layers() {
    let mut transport = rclink("perf -l -t am_lat -s 2K");
    let error = failure(transport.env("RCLINK_SEG_SIZE", "1k").output().unwrap());
    assert!(error.contains("at most 1023 bytes"), "{error}");
    let mut worker = rclink("perf -l -t tag_lat -n 10");
    let table = success(worker.env("RCLINK_RNDV_THRESH", "0").output().unwrap());
    assert!(table.contains("rndv_"), "{table}");
}

#[test]
fn two_processes_run_on_software_roce_which_auto_never_takes() {
    let (server, port) = Running::server("-b roce --json");
    let client = format!("perf 127.0.0.1 -p {port} -t tag_lat -n 10 --verify --json");
    if backend_info("verbs")["available"] == false {
        let error = failure(rclink(&client).output().unwrap());
        assert!(error.contains("backend is shm, and the server's roce"), "{error}");
    }
    let report = run(&format!("{client} -b roce"));
    assert_eq!(success(server.output()), report);
    assert_eq!(json(&report)["backend"], "roce");
}
