//! The echo server and its client.

use std::thread;

use crate::program::Program;

fn echoes(client: &mut Program, len: usize) {
    let text = String::from_iter(('a'..='w').cycle().take(len));
    client.tell(&text);
    assert!(client.line() == text, "{len} bytes came back changed");
}

fn two_clients_are_echoed_and_each_end_is_seen(server: &[&str], client: &[&str]) {
    let (mut server, address) = Program::listening(env!("CARGO_BIN_EXE_echo_server"), server);
    let arguments = [&[&*address], client].concat();
    let mut clients =
        [(); 2].map(|()| Program::start(env!("CARGO_BIN_EXE_echo_client"), &arguments));
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| [5, 0, 10_000, 1 << 20, 5].map(|len| echoes(client, len)));
        }
    });

    let [mut leaver, mut stayer] = clients;
    assert!(leaver.succeeds());
    assert!(server.line().ends_with("the connection has been closed"));
    echoes(&mut stayer, 5);
    drop(stayer);
    assert!(server.line().contains("connection lost"));
}

#[test]
fn on_shared_memory() {
    two_clients_are_echoed_and_each_end_is_seen(&["shm"], &["shm"]);
}

#[test]
fn on_the_devices_that_they_choose() {
    two_clients_are_echoed_and_each_end_is_seen(&[], &[]);
}

#[test]
fn each_is_under_40_lines() {
    let server = include_str!("../../src/bin/echo_server.rs");
    let client = include_str!("../../src/bin/echo_client.rs");
    assert!(server.lines().count() < 40 && client.lines().count() < 40);
}

mod verbs {
    #[test]
    #[ignore = "needs two verbs devices: rxe0 and rxe1, or RCLINK_TEST_DEVICES"]
    fn between_two_devices() {
        let names = std::env::var("RCLINK_TEST_DEVICES").unwrap_or_else(|_| "rxe0,rxe1".into());
        let (server, client) = names.split_once(',').unwrap_or((&names, &names));
        let [server, client] = [server, client].map(|name| format!("verbs:{name}"));
        super::two_clients_are_echoed_and_each_end_is_seen(&[&server], &[&client]);
    }
}
