//! The services on Tokio: remote calls, and HTTP over streams.

use crate::program::{Program, output_of};

const RPC: &str = env!("CARGO_BIN_EXE_rpc");
const HTTP: &str = env!("CARGO_BIN_EXE_http");

#[test]
fn calls_are_answered_while_an_earlier_one_runs() {
    let (_server, address) = Program::listening(RPC, &["serve"]);
    let long = format!("upper:{}", "a".repeat(100_000));
    let calls = [&*address, "600000", "sleep:600000", "upper:hello", "sleep:x", "dance", &long];
    let mut client = Program::start(RPC, &calls);
    let mut lines = [(); 4].map(|()| client.line());
    lines.sort();
    assert_eq!(lines[0], "dance failed: no such method");
    assert_eq!(lines[1], "sleep:x failed: invalid digit found in string");
    assert!(lines[2] == format!("{long} gave {}", "A".repeat(100_000)));
    assert_eq!(lines[3], "upper:hello gave HELLO");
}

#[test]
fn a_call_times_out_and_the_server_goes_on() {
    let (_server, address) = Program::listening(RPC, &["serve"]);
    assert_eq!(output_of(RPC, &[&address, "20", "sleep:600000"]), "sleep:600000 failed: timed out");
    assert_eq!(output_of(RPC, &[&address, "600000", "sleep:1"]), "sleep:1 gave 1");
}

#[test]
fn hyper_serves_many_streams_of_one_client() {
    let (_server, address) = Program::listening(HTTP, &["serve"]);
    let paths = Vec::from_iter((0..200).map(|number| format!("/hello/{number}")));
    let mut arguments = vec![&*address, "get", "/nothing"];
    arguments.extend(paths.iter().map(String::as_str));
    let mut expected = vec!["404 Not Found: There is no /nothing.".to_owned()];
    expected.extend((0..200).map(|number| format!("200 OK: Hello, {number}!")));
    assert_eq!(output_of(HTTP, &arguments), expected.join("\n"));
}

#[test]
fn hyper_echoes_a_body_that_is_longer_than_any_window() {
    let (_server, address) = Program::listening(HTTP, &["serve"]);
    let body = String::from_iter(('a'..='w').cycle().take(5 << 20));
    let mut client = Program::start(HTTP, &[&address, "post", "/echo"]);
    client.tell(&body);
    client.end_input();
    assert!(client.line() == format!("200 OK: {body}"));
    assert!(client.succeeds());
}
