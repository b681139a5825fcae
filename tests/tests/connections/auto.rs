//! A worker that picks the backend for each peer.

use rclink::prelude::*;
use rclink::{Config, Filter, Peer, Tag};
use rclink_host::connection::connect;
use rclink_host::{Backend, Worker, auto_devices, open_worker};
use rclink_tests::host::patient_listener;
use rclink_tests::pattern;
use rclink_tests::process::{Line, PATIENCE, Role};

use crate::support::{await_end, invite};

const SIZES: [usize; 2] = [8, 100_000];

fn auto_worker() -> Worker {
    open_worker(auto_devices().unwrap(), &Config::new()).unwrap()
}

fn backend_of(worker: &Worker, peer: Peer) -> &'static str {
    let (iface, _) = worker.snapshot().peer(peer).unwrap().endpoint.unwrap();
    worker.ifaces()[iface].capabilities().backend
}

/// Sends messages, expects each back, and closes.
fn ask(worker: &mut Worker, peer: Peer) {
    for size in SIZES {
        let (message, mut echo) = (pattern(std::process::id().into(), size), vec![0; size]);
        worker.send(peer, Tag(1), &message, PATIENCE).unwrap();
        worker.receive(Tag(2), &mut echo, PATIENCE).unwrap();
        assert!(echo == message);
    }
    worker.close(peer, PATIENCE).unwrap();
}

/// Answers so many peers through one receive that names none of them.
fn echo(worker: &mut Worker, peers: usize) {
    let mut room = vec![0; SIZES[1]];
    for _ in 0..peers * SIZES.len() {
        let envelope = worker.receive(Filter::ANY, &mut room, PATIENCE).unwrap();
        worker.send(envelope.source, Tag(2), &room[..envelope.len], PATIENCE).unwrap();
    }
    (0..peers).for_each(|_| assert_eq!(await_end(worker).1, rclink::Error::Closed));
}

fn call(mut worker: Worker, line: &mut Line) {
    let peer = connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
    ask(&mut worker, peer);
}

#[test]
fn a_local_peer_is_reached_through_shared_memory() {
    let role = Role::new(|line| call(auto_worker(), line));
    let (mut listener, mut worker) = (patient_listener(), auto_worker());
    let child = invite(&role, &listener);
    let peer = listener.accept(&mut worker, PATIENCE).unwrap();
    assert_eq!(backend_of(&worker, peer), "shm");
    echo(&mut worker, 1);
    child.join();
    let devices = auto_devices().unwrap();
    let (last, ports) = devices[1..].split_last().unwrap();
    assert!(ports.iter().all(|device| device.backend() == Backend::Verbs), "{devices:?}");
    assert_eq!(last.backend(), Backend::Tcp);
}

mod verbs {
    use rclink_host::{allocate_for, open_auto_worker};
    use rustix::process::{Resource, Rlimit, setrlimit};

    use super::*;

    const NOBODY: libc::uid_t = 65534;

    fn become_user(user: libc::uid_t) {
        // SAFETY: they only change this process's credentials, and keep its capabilities.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_SECUREBITS, libc::SECBIT_NO_SETUID_FIXUP), 0);
            assert_eq!(libc::seteuid(user), 0);
        }
    }

    #[test]
    #[ignore = "needs rxe0 and rxe1"]
    fn one_worker_serves_a_local_and_a_remote_peer_with_one_tag_space() {
        let local = Role::new(|line| call(auto_worker(), line));
        let remote = Role::new(|line| {
            call(open_worker([Backend::Verbs.device("rxe1")], &Config::new()).unwrap(), line);
        });
        let (mut listener, mut worker) = (patient_listener(), auto_worker());
        let children = [&local, &remote].map(|role| invite(role, &listener));
        let peers = [(); 2].map(|()| listener.accept(&mut worker, PATIENCE).unwrap());
        let mut backends = peers.map(|peer| backend_of(&worker, peer));
        backends.sort_unstable();
        assert_eq!(backends, ["shm", "verbs"]);
        echo(&mut worker, 2);
        children.into_iter().for_each(|child| child.join());
    }

    /// Makes this process an ordinary user's, which may lock `kib`.
    fn lock_at_most(kib: u64) {
        let limit = Some(kib << 10);
        setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
        // SAFETY: it only changes this process's credentials.
        assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
    }

    #[test]
    #[ignore = "needs rxe0 and rxe1, and root"]
    fn the_stock_limit_on_locked_memory_has_room_for_a_port_and_the_program_s_buffers() {
        let role = Role::new(|_| {
            lock_at_most(8192);
            let auto = open_auto_worker(&Config::new()).unwrap();
            assert_eq!(
                auto.opened,
                ["shm:shm", "verbs:rxe0:1", "tcp:tcp"].map(|it| it.parse().unwrap())
            );
            assert!(auto.left_out[0].1.to_string().contains("ulimit -l"), "{:?}", auto.left_out);
            let mut worker = auto.worker;
            for _ in 0..50 {
                let _held = [(); 3].map(|()| allocate_for(&mut worker, 1 << 20).unwrap());
            }
        });
        role.spawn().join();
    }

    #[test]
    #[ignore = "needs rxe0 and rxe1, and root"]
    fn a_port_that_cannot_lock_its_buffers_is_left_out() {
        let role = Role::new(|_| {
            lock_at_most(64);
            let auto = open_auto_worker(&Config::new()).unwrap();
            assert_eq!(auto.left_out.len(), 2);
            assert!(auto.left_out.iter().all(|(_, why)| why.to_string().contains("ulimit -l")));
            assert_eq!(auto_worker().ifaces().len(), 2);
        });
        role.spawn().join();
    }

    #[test]
    #[ignore = "needs rxe0 and rxe1, and root"]
    fn a_higher_limit_on_locked_memory_has_room_for_every_port() {
        let role = Role::new(|_| {
            lock_at_most(64 << 10);
            assert_eq!(auto_worker().ifaces().len(), 4);
        });
        role.spawn().join();
    }

    /// The child serves, from behind whatever `withdraw` puts between it and its parent.
    fn assert_falls_to_verbs(withdraw: fn() -> Worker) {
        let role = Role::new(|line| {
            // The socket stays in the namespace in which it was made.
            let mut listener = patient_listener();
            let mut worker = withdraw();
            line.say_address(listener.local_addr());
            let peer = listener.accept(&mut worker, PATIENCE).unwrap();
            assert_eq!(backend_of(&worker, peer), "verbs");
            echo(&mut worker, 1);
            line.hear();
        });
        let mut child = role.spawn();
        call(auto_worker(), &mut child.line);
        child.line.say(&[]);
        child.join();
    }

    /// Only the kernel can tell the users apart, so shared memory fails when it is tried.
    #[test]
    #[ignore = "needs rxe0, and root"]
    fn another_user_is_reached_through_verbs() {
        assert_falls_to_verbs(|| {
            become_user(NOBODY);
            auto_worker()
        });
    }

    #[test]
    #[ignore = "needs rxe0, and root"]
    fn another_network_namespace_is_reached_through_verbs() {
        assert_falls_to_verbs(|| {
            // SAFETY: it only moves this thread to a new namespace.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
            auto_worker()
        });
    }
}
