//! Running the tool, and reading what it prints.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::sync::OnceLock;

use serde_json::Value;

/// The tool with these arguments, which are separated by spaces.
pub fn rclink(arguments: &str) -> Command {
    const PROGRAM: &str = env!("CARGO_BIN_EXE_rclink");
    // The Soft-RoCE guest caches a shared file only while it is open. Without the cache, each
    // process would fetch its code from the host, and the emulator would translate it again.
    static HELD: OnceLock<File> = OnceLock::new();
    HELD.get_or_init(|| File::open(PROGRAM).unwrap());

    let mut command = Command::new(PROGRAM);
    command.args(arguments.split_whitespace());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A process that does not outlive its test.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(arguments: &str) -> Self {
        Self(Some(rclink(arguments).spawn().unwrap()))
    }

    /// Starts a perf server on a free port.
    pub fn server(options: &str) -> (Self, u16) {
        Self::listening(&format!("perf -p 0 {options}"))
    }

    /// Starts a command that says on which port it waits.
    pub fn listening(arguments: &str) -> (Self, u16) {
        let mut server = Self::start(arguments);
        let mut line = String::new();
        let stderr = server.0.as_mut().unwrap().stderr.as_mut().unwrap();
        BufReader::new(stderr).read_line(&mut line).unwrap();
        let port = line.trim().strip_prefix("Waiting for a client on 127.0.0.1:").expect(&line);
        (server, port.parse().unwrap())
    }

    pub fn output(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

/// The standard output of a run that must have succeeded.
#[track_caller]
pub fn success(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The standard error of a run that must have failed, without a panic or a result.
#[track_caller]
pub fn failure(output: Output) -> String {
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
pub fn run(arguments: &str) -> String {
    success(rclink(arguments).output().unwrap())
}

#[track_caller]
pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A limit of the backend's first device.
pub fn limit(backend: &str, name: &str) -> u64 {
    backend_info(backend)["devices"][0]["capabilities"]["limits"][name].as_u64().unwrap()
}

pub fn backend_info(name: &str) -> Value {
    let info = json(&run("info --json"));
    info["backends"].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap().clone()
}
