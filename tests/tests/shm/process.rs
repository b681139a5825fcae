//! Children that run a part of a test, and talking to them.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::Location;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rclink::prelude::*;
use rclink::{Access, Address, Config, Endpoint, Region, RemoteKey};
use rclink_host::Device;
use rclink_shm::Shm;
use rclink_tests::{Backend, Drive, Node, Pace, Rig};

const ROLE: &str = "RCLINK_TEST_ROLE";
/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

struct RealTime {
    kernel_copies: bool,
}

impl Backend for RealTime {
    fn device(&self, _index: usize, _config: &Config) -> Device {
        let device = Shm::new().unwrap();
        if self.kernel_copies { device.into() } else { device.without_kernel_copies().into() }
    }

    fn pace(&self) -> Pace {
        Pace::Real
    }
}

/// An iface with the default settings, less keepalive, which would hide a lost wake-up.
pub fn node_with(kernel_copies: bool) -> Node {
    let mut config = Config::new();
    (config.keepalive, config.timeout) = (None, None);
    Rig::new(RealTime { kernel_copies }).node(&config)
}

pub fn node() -> Node {
    node_with(true)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Own,
    Heap,
}

impl Memory {
    pub fn expose(self, node: &mut Node, len: usize) -> (Region, RemoteKey) {
        let mut region = Region::new(match self {
            Self::Own => node.allocate(len).unwrap(),
            Self::Heap => rclink_host::allocate(len).unwrap(),
        });
        let key = node.expose(&mut region, Access::all()).unwrap();
        (region, key)
    }
}

/// A part of a test for a child to play.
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

    pub fn spawn(&self) -> Child {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let process = Command::new(env::current_exe().unwrap())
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
pub struct Child {
    pub process: process::Child,
    pub line: Line,
}

impl Child {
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
pub struct Line(UnixStream);

impl Line {
    fn new(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    pub fn say(&mut self, bytes: &[u8]) {
        self.0.write_all(&[&[bytes.len() as u8], bytes].concat()).unwrap();
    }

    #[track_caller]
    pub fn hear(&mut self) -> Vec<u8> {
        let mut len = [0];
        self.0.read_exact(&mut len).unwrap();
        let mut bytes = vec![0; len[0].into()];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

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
        self.say(&[]);
        self.hear();
        endpoint
    }
}

/// Has these system calls fail on this thread, as a container's filter would.
pub fn deny(calls: &[libc::c_long]) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ, *call as u32, 1));
        steps.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call, and the denied calls have no effect.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
        for call in calls {
            assert_eq!(libc::syscall(*call, 0, 0, 0, 0, 0, 0), -1);
        }
    }
}
