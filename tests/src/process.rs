//! Children that run a part of a test, and talking to them.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::Location;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rclink::prelude::*;
use rclink::transport::{Address, Endpoint, RemoteKey};

use crate::{Drive, Node};

const ROLE: &str = "RCLINK_TEST_ROLE";
/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A part of a test for a child to play.
#[derive(Debug)]
pub struct Role(String);

impl Role {
    /// Comes first in a test. A child runs the same test, and ends here once it has played `part`.
    #[track_caller]
    pub fn new(part: impl FnOnce(&mut Line)) -> Self {
        let name = Location::caller().to_string();
        if env::var(ROLE).is_ok_and(|role| role == name) {
            part(&mut Line::new(io::stdin().as_fd().try_clone_to_owned().unwrap().into()));
            process::exit(0);
        }
        Self(name)
    }

    /// Starts a child that plays it.
    pub fn spawn(&self) -> Child {
        self.spawn_with(Command::new(env::current_exe().unwrap()))
    }

    /// As [`spawn`](Self::spawn), where `command` runs this test binary in some other way.
    pub fn spawn_with(&self, mut command: Command) -> Child {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let process = command
            .args([
                "--exact",
                thread::current().name().unwrap(),
                "--include-ignored",
                "--nocapture",
            ])
            .env(ROLE, &self.0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn();
        Child { process: process.unwrap(), line: Line::new(ours) }
    }
}

/// It is killed on drop.
#[derive(Debug)]
pub struct Child {
    /// The running test binary.
    pub process: process::Child,
    /// The way to talk to it.
    pub line: Line,
}

impl Child {
    /// Waits for it to succeed.
    #[track_caller]
    pub fn join(mut self) {
        assert!(self.process.wait().unwrap().success());
    }

    /// Makes progress on `node` until the child has ended.
    #[track_caller]
    pub fn serve(mut self, node: &mut Node) {
        node.until("the child", |_| self.process.try_wait().unwrap().is_some());
        self.join();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The socket between a test and its child.
#[derive(Debug)]
pub struct Line(UnixStream);

impl Line {
    fn new(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    /// Sends up to 255 bytes.
    pub fn say(&mut self, bytes: &[u8]) {
        self.0.write_all(&[&[bytes.len() as u8], bytes].concat()).unwrap();
    }

    /// Waits for what the other side says next.
    #[track_caller]
    pub fn hear(&mut self) -> Vec<u8> {
        let mut len = [0];
        self.0.read_exact(&mut len).unwrap();
        let mut bytes = vec![0; len[0].into()];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Returns once the other side has called this too.
    #[track_caller]
    pub fn meet(&mut self) {
        self.say(&[]);
        self.hear();
    }

    /// Lifts the time limit on hearing, which still ends if the other side does.
    pub fn wait_for_ever(&mut self) {
        self.0.set_read_timeout(None).unwrap();
    }

    /// Says where a listener is.
    pub fn say_address(&mut self, address: SocketAddr) {
        self.say(address.to_string().as_bytes());
    }

    /// Waits to be told where a listener is.
    pub fn hear_address(&mut self) -> SocketAddr {
        String::from_utf8(self.hear()).unwrap().parse().unwrap()
    }

    /// Waits for a packed key.
    pub fn hear_key(&mut self) -> RemoteKey {
        RemoteKey::from_bytes(&self.hear()).unwrap()
    }

    /// Creates an endpoint, and returns it with the address of the other side's.
    pub fn swap_addresses(&mut self, node: &mut Node) -> (Endpoint, Address) {
        let endpoint = node.create_endpoint().unwrap();
        self.say(&node.address(endpoint).unwrap().to_bytes());
        (endpoint, Address::from_bytes(&self.hear()).unwrap())
    }

    /// Returns once both sides have connected.
    pub fn connect(&mut self, node: &mut Node) -> Endpoint {
        let (endpoint, peer) = self.swap_addresses(node);
        node.connect(endpoint, &peer).unwrap();
        self.meet();
        endpoint
    }
}
