use std::process::Command;

use crate::support::{failure, rclink, run};

#[test]
fn a_bad_argument_gets_an_error_that_names_the_cause() {
    for (arguments, cause) in [
        ("", "Usage"),
        ("demo /no/such/file", "cannot read /no/such/file"),
        ("demo /", "cannot read /"),
        ("demo -b pigeon", "loopback, shm, verbs"),
        ("demo -d a,b,c", "at most two"),
        ("demo -d a,", "cannot be empty"),
        ("demo -d nothing", "loopback device nothing"),
        ("demo -b verbs -d nothing", "verbs device nothing"),
        ("perf -b loopback -t am_lat", "add -l"),
        ("perf 127.0.0.1 -b loopback -t am_lat", "add -l"),
        ("perf -b pigeon", "auto, loopback, shm, verbs"),
        ("perf -d nothing", "verbs device nothing"),
        ("perf -t fadd -s 16", "4 or 8"),
        ("perf -l", "--test"),
        ("perf 127.0.0.1 -b verbs", "--test"),
        ("perf 127.0.0.1 -l -t am_lat", "cannot be used with"),
        ("perf -b verbs -d a,b", "two devices"),
        ("perf -b verbs --listen nowhere", "--listen"),
        ("perf -b verbs -p 65536", "65535"),
        ("perf -l -b loopback -t fast", "am_lat, am_bw, put_lat, put_bw, get, fadd, cswap"),
        ("perf -l -b loopback -t am_lat -D none", "short, bcopy, zcopy"),
        ("perf -l -b loopback -t am_lat -n 0", "1..=1000000000000"),
        ("perf -l -b loopback -t am_lat -w 1000000000001", "..=1000000000000"),
        ("perf -l -b loopback -t am_lat -s -1", "number of bytes"),
        ("perf -l -b loopback -t am_lat -s 99999999999G", "number of bytes"),
        ("perf -l -b loopback -t am_lat -s 1M", "at most 8255 bytes"),
        ("perf -l -b loopback -t get -s 1000G", "too large"),
        ("perf -l -b loopback -t put_lat -s 0", "at least 1"),
        ("perf -l -b loopback -t fadd -s 16", "4 or 8"),
        ("perf -l -b loopback -t cswap -D zcopy", "only the short layout"),
        ("perf -l -b loopback -t ucp_fadd -s 0", "4 or 8"),
        ("perf -l -b loopback -t ucp_fadd --protocol rndv_am", "no protocol to force"),
        ("perf -l -b loopback -t tag_lat -D short", "has no layouts"),
        ("perf -l -b loopback -t am_lat --heap", "for the tag_ and ucp_ tests"),
        ("perf -l -b loopback -t am_lat --protocol eager_short", "for the tag_ and ucp_ tests"),
        ("perf -l -b loopback -t tag_lat --protocol best", "eager_short, eager_bcopy"),
        (
            "perf -l -b loopback -t tag_lat --protocol eager_short -s 1M",
            "eager_short cannot serve tag_lat",
        ),
        ("perf -l -b loopback -t tag_lat --protocol put_zcopy", "put_zcopy cannot serve tag_lat"),
        ("perf -l -b loopback -t tag_lat -O 2", "-O is for tag_bw"),
        ("perf -l -b loopback -t tag_bw -O 0", "1..=256"),
        ("perf -l -b loopback -t am_lat -c 99999", "cannot run on CPU 99999"),
    ] {
        let error = failure(rclink(arguments).output().unwrap());
        assert!(error.contains(cause), "rclink {arguments}: {error}");
    }
}

#[test]
fn a_size_beyond_the_memory_available_is_an_error() {
    // In 1 GB, the peer's region fits and one of the buffers that follow it does not.
    for options in ["-t get -s 350M", "-t put_bw -s 200M --verify"] {
        let script = format!("ulimit -v 1000000 && exec \"$0\" perf -l -b loopback -n 1 {options}");
        let output =
            Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_rclink")]).output();
        assert!(failure(output.unwrap()).contains("allocating memory"));
    }
}

#[test]
fn version_and_help_describe_the_tool() {
    assert_eq!(run("--version"), format!("rclink {}\n", env!("CARGO_PKG_VERSION")));
    let help = run("--help");
    assert!(["demo", "info", "perf"].iter().all(|command| help.contains(command)), "{help}");
    assert!(run("perf --help").contains("half a round trip"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in
        ["--help", "info", "info --json", "demo /dev/null", "perf -l -b loopback -t get -n 1"]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let output = rclink(arguments).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
}

#[test]
fn a_result_that_cannot_be_written_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert!(failure(rclink("info").stdout(full).output().unwrap()).contains("standard output"));
}
