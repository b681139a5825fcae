//! The echo examples, as real processes.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, thread};

/// It is killed on drop.
struct Program {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Program {
    fn start(name: &str, address: &str, device: &[&str]) -> Self {
        let path = env::current_exe().unwrap().with_file_name("../examples").join(name);
        let mut command = Command::new(path);
        command.arg(address).args(device).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            command.spawn().expect("run `cargo build -p rclink-tests --examples` first");
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn line(&mut self) -> String {
        self.output.next().expect("the program ended").unwrap()
    }

    fn echoes(&mut self, len: usize) {
        let text = String::from_iter(('a'..='w').cycle().take(len));
        writeln!(self.child.stdin.as_ref().unwrap(), "{text}").unwrap();
        assert!(self.line() == text, "{len} bytes came back changed");
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn two_clients_are_echoed_and_each_end_is_seen(server: &[&str], client: &[&str]) {
    let mut server = Program::start("echo_server", "127.0.0.1:0", server);
    let address = server.line().strip_prefix("listening on ").unwrap().to_owned();
    let mut clients = [(); 2].map(|()| Program::start("echo_client", &address, client));
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| [5, 0, 10_000, 1 << 20, 5].map(|len| client.echoes(len)));
        }
    });

    let [mut leaver, mut stayer] = clients;
    leaver.child.stdin = None;
    assert!(leaver.child.wait().unwrap().success());
    assert!(server.line().ends_with("the connection has been closed"));
    stayer.echoes(5);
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
    let server = include_str!("../../examples/echo_server.rs");
    let client = include_str!("../../examples/echo_client.rs");
    assert!(server.lines().count() < 40 && client.lines().count() < 40);
}

mod verbs {
    #[test]
    #[ignore = "needs two verbs devices: rxe0 and rxe1, or RCLINK_TEST_DEVICES"]
    fn between_two_devices() {
        let names = std::env::var("RCLINK_TEST_DEVICES").unwrap_or_else(|_| "rxe0,rxe1".into());
        let (server, client) = names.split_once(',').unwrap_or((&names, &names));
        super::two_clients_are_echoed_and_each_end_is_seen(&["verbs", server], &["verbs", client]);
    }
}
