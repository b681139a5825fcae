//! A program with one worker, which a test starts as some user or in some container, and directs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rclink::prelude::*;
use rclink::{
    Access, Config, Filter, Peer, Region, RegionKey, RendezvousScheme, Tag, WorkerAddress,
};
use rclink_host::connection::{Listener, connect};
use rclink_host::{Backend, Worker, connect_workers, open_worker};
use rclink_tests::host::patient_listener;
use rclink_tests::pattern;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{DumpableBehavior, dumpable_behavior};

use crate::process::{Child, PATIENCE, Role, deny, deny_peer_pidfd};

pub const ROOT: u32 = 0;
pub const ALICE: u32 = 61_001;
pub const BOB: u32 = 61_002;
/// It is also the number under which a user namespace shows every user that it does not map.
pub const NOBODY: u32 = 65_534;

/// Several rings' worth, and no multiple of anything.
const LEN: usize = 1_000_003;

/// The test's end of a program. Every order is answered, so a program that fails ends the test.
pub struct Program(Child);

/// Comes first in a test, as [`Role::new`] does.
pub fn role() -> Role {
    Role::new(|line| {
        line.wait_for_ever();
        let mut state = State::default();
        loop {
            let order = String::from_utf8(line.hear()).unwrap();
            let argument = line.hear();
            if order == "end" {
                return;
            }
            let answer = state.obey(&order, &argument);
            line.say(&answer);
        }
    })
}

impl Program {
    /// Starts it as `user`, through the command line `wrapper`, which may be empty.
    pub fn start(role: &Role, user: u32, wrapper: &str) -> Self {
        // The build directory may be closed to that user, so the binary goes by its descriptor.
        let binary = File::open(std::env::current_exe().unwrap()).unwrap();
        let descriptor = binary.as_raw_fd();
        let path = format!("/proc/self/fd/{descriptor}");
        let mut words = wrapper.split_whitespace().chain([&*path]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).uid(user).gid(user).current_dir("/");
        // SAFETY: the closure makes one system call, on a descriptor that outlives the spawning.
        unsafe {
            command.pre_exec(move || {
                Ok(fcntl_setfd(BorrowedFd::borrow_raw(descriptor), FdFlags::empty())?)
            });
        }
        let mut program = Self(role.spawn_with(command));
        program.order("nothing");
        program
    }

    /// As [`start`](Self::start), and opens its worker.
    pub fn open(role: &Role, user: u32, wrapper: &str) -> Self {
        let mut program = Self::start(role, user, wrapper);
        program.order("open");
        program
    }

    /// The number of its wrapper's process.
    pub fn id(&self) -> u32 {
        self.0.process.id()
    }

    fn begin(&mut self, order: &str, argument: &[u8]) {
        self.0.line.say(order.as_bytes());
        self.0.line.say(argument);
    }

    /// Has it carry out one of the orders of [`State::obey`], and returns its answer.
    #[track_caller]
    pub fn order_with(&mut self, order: &str, argument: &[u8]) -> Vec<u8> {
        self.begin(order, argument);
        self.0.line.hear()
    }

    #[track_caller]
    pub fn order(&mut self, order: &str) -> Vec<u8> {
        self.order_with(order, &[])
    }

    #[track_caller]
    pub fn drop_to(&mut self, user: u32) {
        self.order_with("drop privileges", &user.to_le_bytes());
    }

    /// Connects its newest peer, and gives the kind and the text of any error.
    #[track_caller]
    pub fn connect(&mut self, address: &[u8]) -> Result<(), String> {
        let error = String::from_utf8(self.order_with("connect", address)).unwrap();
        if error.is_empty() { Ok(()) } else { Err(error) }
    }

    #[track_caller]
    pub fn assert_refuses(&mut self, address: &[u8], cause: &str) {
        let error = self.connect(address).expect_err("it connected");
        assert!(error.starts_with("Unreachable") && error.contains(cause), "{error}");
    }
}

impl Drop for Program {
    /// Killing a wrapper may leave its child, which would report the closed line as a failure.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.begin("end", &[]);
        }
    }
}

/// Connects two programs by their addresses, `first` before `second`.
#[track_caller]
pub fn join(first: &mut Program, second: &mut Program) {
    let addresses = [first.order("create a peer"), second.order("create a peer")];
    assert_eq!(first.connect(&addresses[1]), Ok(()));
    assert_eq!(second.connect(&addresses[0]), Ok(()));
}

/// Connects two programs through the listener of `server`.
#[track_caller]
pub fn dial(client: &mut Program, server: &mut Program) {
    client.begin("dial", &server.order("name the listener"));
    server.order("accept");
    client.0.line.hear();
}

/// Moves large messages, puts and gets both ways, between the peers that were connected last.
#[track_caller]
pub fn assert_talk(one: &mut Program, other: &mut Program) {
    one.begin("talk", &[0]);
    other.order_with("talk", &[1]);
    one.0.line.hear();
}

/// Checks two new pairs of programs, so that each side is once the one that calls.
#[track_caller]
pub fn assert_talk_whoever_calls(mut pair: impl FnMut() -> [Program; 2]) {
    for is_reversed in [false, true] {
        let mut programs = pair();
        programs.rotate_left(is_reversed.into());
        let [first, second] = &mut programs;
        join(first, second);
        assert_talk(first, second);
    }
}

/// Checks that each refuses the other for `cause`, while that other does nothing.
#[track_caller]
pub fn assert_refusal(one: &mut Program, other: &mut Program, cause: &str) {
    let addresses = [one.order("create a peer"), other.order("create a peer")];
    one.assert_refuses(&addresses[1], cause);
    other.assert_refuses(&addresses[0], cause);
}

/// As [`assert_refusal`], and checks that no file has gone either way.
#[track_caller]
pub fn assert_strangers(one: &mut Program, other: &mut Program, cause: &str) {
    let addresses = [one.order("create a peer"), other.order("create a peer")];
    one.assert_refuses(&addresses[1], cause);
    other.order("check that no file has come");
    other.assert_refuses(&addresses[0], cause);
    one.order("check that no file has come");
}

/// The program's own end.
#[derive(Default)]
struct State {
    opened: Option<(Worker, Listener)>,
    created: Option<Peer>,
    connected: Option<Peer>,
}

impl State {
    fn obey(&mut self, order: &str, argument: &[u8]) -> Vec<u8> {
        match order {
            "nothing" => {}
            "open" => self.opened = Some((open(argument), patient_listener())),
            "drop privileges" => drop_to(u32::from_le_bytes(argument.try_into().unwrap())),
            "cover /proc" => cover_proc(),
            "deny files" => deny(&[libc::SYS_openat]),
            "deny optional calls" => deny(&[
                libc::SYS_process_vm_readv,
                libc::SYS_process_vm_writev,
                libc::SYS_membarrier,
                libc::SYS_pidfd_open,
            ]),
            "deny a socket's pidfd" => deny_peer_pidfd(),
            "deny calling" => deny(&[libc::SYS_connect]),
            "count the files in flight" => return vec![files_in_flight() as u8],
            _ => return self.use_worker(order, argument),
        }
        Vec::new()
    }

    fn use_worker(&mut self, order: &str, argument: &[u8]) -> Vec<u8> {
        let (worker, listener) = self.opened.as_mut().unwrap();
        match order {
            "create a peer" => {
                let peer = *self.created.insert(worker.create_peer().unwrap());
                return worker.address(peer).unwrap().to_bytes().to_vec();
            }
            "connect" => {
                let address = WorkerAddress::from_bytes(argument).unwrap();
                match worker.connect(self.created.unwrap(), &address) {
                    Ok(()) => self.connected = self.created,
                    Err(error) => return format!("{:?}: {error}", error.kind()).into(),
                }
            }
            "name the listener" => return listener.local_addr().to_string().into(),
            "accept" => self.connected = Some(listener.accept(worker, PATIENCE).unwrap()),
            "dial" => {
                let address = str::from_utf8(argument).unwrap();
                self.connected = Some(connect(worker, address, PATIENCE).unwrap());
            }
            "talk" => talk(worker, self.connected.unwrap(), argument[0].into()),
            "send" => worker.send(self.connected.unwrap(), Tag(9), b"hello", PATIENCE).unwrap(),
            "receive" => _ = worker.receive(Tag(9), &mut [0; 5], PATIENCE).unwrap(),
            "reach another worker here" => {
                let mut other = open(&[]);
                let (to_other, _) = connect_workers(worker, &mut other).unwrap();
                let wait = (PATIENCE, || _ = other.progress());
                worker.send(to_other, Tag(9), b"hello", wait).unwrap();
                let wait = (PATIENCE, || _ = worker.progress());
                other.receive(Tag(9), &mut [0; 5], wait).unwrap();
            }
            "check that no file has come" => {
                assert_eq!(files_in_flight(), 0);
                take_calls(worker);
                assert_eq!(shared_files_mapped(), 1);
            }
            "check that no file is mapped" => {
                take_calls(worker);
                assert_eq!(shared_files_mapped(), 1);
            }
            _ => panic!("there is no order {order:?}"),
        }
        Vec::new()
    }
}

/// The argument of the order "open" is an index in this. Without one, the worker chooses.
pub const SCHEMES: [RendezvousScheme; 4] = {
    use RendezvousScheme::*;
    [Auto, Get, Put, Split]
};

fn open(scheme: &[u8]) -> Worker {
    let mut config = Config::new();
    config.worker.rendezvous_scheme = SCHEMES[usize::from(*scheme.first().unwrap_or(&0))];
    open_worker([Backend::Shm], &config).unwrap()
}

/// Preparing to sleep reads the sockets at once, which a poll does only now and then.
fn take_calls(worker: &mut Worker) {
    let _ = worker.arm();
    worker.progress();
}

fn drop_to(user: u32) {
    // SAFETY: they only change this process's credentials.
    let results = unsafe { [libc::setgid(user), libc::setuid(user)] };
    assert_eq!(results, [0, 0]);
    assert_ne!(dumpable_behavior(), Ok(DumpableBehavior::Dumpable));
}

/// The program must have a mount namespace of its own.
fn cover_proc() {
    let (kind, place) = (c"tmpfs".as_ptr(), c"/proc".as_ptr());
    // SAFETY: the strings are terminated, and a tmpfs needs no options.
    assert_eq!(unsafe { libc::mount(kind, place, kind, 0, std::ptr::null()) }, 0);
    assert!(fs::metadata("/proc/self").is_err());
}

/// The descriptors that wait in this process's sockets, and in calls that it has not accepted.
fn files_in_flight() -> usize {
    let entries = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let read = |name: std::ffi::OsString| {
        fs::read_to_string(format!("/proc/self/fdinfo/{}", name.display())).ok()
    };
    let count = |info: String| info.split_once("scm_fds:")?.1.trim().parse::<usize>().ok();
    let counts = Vec::from_iter(entries.filter_map(read).filter_map(count));
    assert!(!counts.is_empty(), "the kernel does not count them");
    counts.iter().sum()
}

/// How many devices' shared files this process maps, with its own.
fn shared_files_mapped() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.contains("rclink-shared"));
    BTreeSet::from_iter(shared.map(|line| line.split_whitespace().nth(4))).len()
}

/// Both sides run this at once. `side` is 0 on one and 1 on the other.
fn talk(worker: &mut Worker, peer: Peer, side: u64) {
    let (ours, theirs) = (pattern(side, LEN), pattern(1 - side, LEN));
    let swap = |worker: &mut Worker, bytes: &[u8]| {
        let mut room = vec![0; bytes.len()];
        for turn in 0..2 {
            if turn == side {
                worker.send(peer, Tag(1), bytes, PATIENCE).unwrap();
            } else {
                worker.receive(Filter::from_peer(peer, Tag(1)), &mut room, PATIENCE).unwrap();
            }
        }
        room
    };
    assert!(swap(worker, &ours) == theirs);

    // A peer maps the first kind of memory, and needs the kernel or a request for the second.
    for buffer in [worker.allocate(LEN).unwrap(), rclink_host::allocate(LEN).unwrap()] {
        let mut region = Region::new(buffer);
        let key = worker.expose(&mut region, Access::all()).unwrap();
        let key = RegionKey::from_bytes(&swap(worker, &key.to_bytes())).unwrap();
        let mut room = vec![0; LEN];
        worker.put(peer, &key, 0, &ours, PATIENCE).unwrap();
        worker.get(peer, &key, 0, &mut room, PATIENCE).unwrap();
        assert!(room == ours);
        swap(worker, b"done");
        region.read(0, &mut room).unwrap();
        assert!(room == theirs);
        worker.revoke(&mut region).unwrap();
    }
}
