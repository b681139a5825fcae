//! `rclink check`.

use serde_json::Value;

use crate::support::{Running, backend_info, failure, json, rclink, run, success};

/// The names of the checks that had this result.
pub fn named<'a>(report: &'a Value, result: &str) -> Vec<&'a str> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks
        .filter(|check| check["result"] == result)
        .map(|it| it["name"].as_str().unwrap())
        .collect()
}

#[test]
fn all_passes_within_one_host_but_what_only_a_nic_has() {
    for backend in ["shm", "tcp", "roce"] {
        let report = json(&run(&format!("check --json -b {backend}")));
        assert_eq!(named(&report, "skipped"), ["memory windows", "lanes"], "{report}");
        assert_eq!(named(&report, "passed").len(), 8, "{report}");
        assert_eq!(report["target"]["devices"][0]["backend"], backend);
    }
}

#[test]
fn a_host_that_listens_serves_one_initiator_and_exits() {
    let (target, port) = Running::listening("check -b roce --listen 127.0.0.1 -p 0");
    let text = run(&format!("check 127.0.0.1 -b roce -p {port}"));
    assert_eq!(text.matches(" passed ").count(), 8, "{text}");
    assert_eq!(success(target.output()), "");
}

#[test]
fn between_hosts_it_takes_tcp_if_there_is_no_nic() {
    let has_nic = backend_info("verbs")["available"] == true;
    let (target, port) = Running::listening("check --listen 127.0.0.1 -p 0");
    let report = json(&run(&format!("check 127.0.0.1 -p {port} --json")));
    assert_eq!(report["target"]["devices"][0]["backend"], if has_nic { "verbs" } else { "tcp" });
    success(target.output());
}

#[test]
fn a_failure_has_its_cause_and_a_remedy_and_the_later_checks_still_run() {
    let mut command = rclink("check --json -b roce");
    let output = command.env("RCLINK_MAX_REGISTRATIONS", "0").output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let report = json(str::from_utf8(&output.stdout).unwrap());
    assert!(named(&report, "failed").contains(&"atomics"), "{report}");
    assert!(named(&report, "passed").contains(&"death"), "{report}");
    for check in report["checks"].as_array().unwrap() {
        let has_failed = check["result"] == "failed";
        assert_eq!(check["remedy"].is_string(), has_failed, "{check}");
        assert_eq!(check["detail"].as_str().unwrap().contains("max_registrations"), has_failed);
    }
}

#[test]
fn without_a_connection_that_alone_fails() {
    let mut command = rclink("check --json -b roce");
    let output = command.env("RCLINK_MAX_NUM_EPS", "1").output().unwrap();
    let report = json(str::from_utf8(&output.stdout).unwrap());
    assert_eq!(
        (named(&report, "failed"), named(&report, "skipped").len()),
        (vec!["connection"], 10)
    );
}

#[test]
fn a_device_that_does_not_open_is_in_the_report() {
    let output = rclink("check -d nowhere").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text.contains("FAILED   cannot open verbs") && text.contains("nowhere"), "{text}");
}

#[test]
fn bad_arguments_are_named() {
    for (arguments, cause) in [
        ("check -b loopback", "no other process"),
        ("check 127.0.0.1 --listen 127.0.0.1", "cannot be used with"),
        ("check 127.0.0.1 -d a,b", "runs one end"),
    ] {
        let message = failure(rclink(arguments).output().unwrap());
        assert!(message.contains(cause), "{message}");
    }
}
