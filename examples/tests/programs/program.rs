//! Starting an example, and talking to it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// It is killed on drop.
pub struct Program {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Program {
    pub fn start(path: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new(path);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Starts a server on a free port, and gives its address.
    pub fn listening(path: &str, arguments: &[&str]) -> (Self, String) {
        let mut server = Self::start(path, &[&["127.0.0.1:0"], arguments].concat());
        let address = server.line().strip_prefix("listening on ").unwrap().to_owned();
        (server, address)
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn end_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn line(&mut self) -> String {
        self.output.next().expect("the program ended").unwrap()
    }

    /// Ends its input, and waits for it.
    pub fn succeeds(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a program that must succeed.
pub fn output_of(path: &str, arguments: &[&str]) -> String {
    let output = Command::new(path).args(arguments).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{path} {arguments:?} failed");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
