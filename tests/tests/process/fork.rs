//! Children that are forked with no `exec`, and either drop their copies or just linger.

use std::io::{self, PipeWriter, Read};
use std::net::TcpStream;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use rclink::prelude::*;
use rclink::{Access, Config, Error, Filter, Region, SetupErrorKind, Tag};
use rclink_host::connection::{Event, Watch, connect, listen};
use rclink_host::{
    Backend, Device, Worker, allocate_for, connect_workers, loopback, open_worker, sleep_worker,
};
use rclink_tests::UNREACHABLE;
use rclink_tests::host::{patient_listener, untimed_config, worker_with};
use rclink_tests::process::{PATIENCE, Role};

use crate::support::{WAIT, assert_talk};

/// Forks a child that runs `last_act` on its copy of `state`, and waits for it to succeed.
fn in_child<T>(state: T, last_act: impl FnOnce(T)) -> T {
    // SAFETY: the harness's other thread only waits, and the child ends here.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            let act = std::panic::AssertUnwindSafe(|| last_act(state));
            libc::_exit(std::panic::catch_unwind(act).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    state
}

/// Forks a child that touches nothing, and lives until `wait` returns.
fn linger(wait: impl FnOnce()) {
    // SAFETY: the child only waits, and ends here.
    unsafe {
        if libc::fork() == 0 {
            wait();
            libc::_exit(0);
        }
    }
}

/// The child lives until the result is dropped.
fn lingering_child() -> PipeWriter {
    let (mut reader, writer) = io::pipe().unwrap();
    let mut writer = Some(writer);
    linger(|| {
        writer = None;
        let _ = reader.read(&mut [0]);
    });
    writer.unwrap()
}

fn open(backend: Backend) -> Worker {
    open_worker([backend], &untimed_config()).unwrap()
}

#[test]
fn a_child_that_drops_its_copies_leaves_buffers_keys_and_connections_alone() {
    let role = Role::new(|_| {
        let (fabric, mut config) = (loopback::fabric().unwrap(), Config::new());
        config.worker.rendezvous_scheme = rclink::RendezvousScheme::Get;
        for backend in [Backend::Shm, Backend::Roce, Backend::Loopback] {
            let [mut a, mut b] = [(); 2].map(|()| match backend {
                Backend::Loopback => {
                    worker_with(loopback::port(&fabric, &config).unwrap(), &config)
                }
                _ => worker_with(Device::new(backend, &config).unwrap(), &config),
            });
            let (to_b, to_a) = connect_workers(&mut a, &mut b).unwrap();
            assert_talk(&mut a, to_b, &mut b, to_a);
            let mut buffers = [64, 4096, 1 << 20].map(|len| allocate_for(&mut a, len).unwrap());
            buffers.iter_mut().for_each(|buffer| buffer.fill(42));
            let mut region = Region::new(allocate_for(&mut a, 8).unwrap());
            let key = a.expose(&mut region, Access::all()).unwrap();
            // Its memory is exposed until it is received.
            let send = a.start_send(to_b, Tag(2), vec![9; 1 << 20]).unwrap();
            a.progress();

            let state = in_child((a, b, buffers, region), |state| {
                assert!(state.0.ifaces()[0].is_inherited());
            });
            let (mut a, mut b, buffers, region) = state;
            assert!(!a.ifaces()[0].is_inherited());
            assert!(buffers.iter().all(|buffer| buffer.iter().all(|byte| *byte == 42)));
            let mut room = vec![0; 1 << 20];
            b.receive(Tag(2), &mut room, (PATIENCE, || _ = a.progress())).unwrap();
            let sent = a.wait(send, (PATIENCE, || _ = b.progress())).unwrap();
            assert!(sent.into_result().unwrap() == room, "{backend}");
            b.put(to_a, &key, 0, &5_u64.to_ne_bytes(), (PATIENCE, || _ = a.progress())).unwrap();
            b.flush(to_a, (PATIENCE, || _ = a.progress())).unwrap();
            assert_eq!(region.load(0), Ok(5_u64));
            assert_talk(&mut a, to_b, &mut b, to_a);
        }
    });
    role.spawn().join();
}

#[test]
fn a_child_that_drops_a_request_and_a_connection_says_nothing_on_their_sockets() {
    let role = Role::new(|_| {
        let (mut server, mut listener) = (open(Backend::Shm), patient_listener());
        let mut client = open(Backend::Shm);
        let mut connecting =
            rclink_host::connection::Connecting::start(&[listener.local_addr()], b"", PATIENCE)
                .unwrap();
        let request = std::iter::repeat_with(|| {
            assert!(connecting.poll(&mut client).unwrap().is_none());
            listener.poll_request()
        });
        let request = { request }.flatten().next().unwrap();
        let (mut listener, request) = in_child((listener, request), drop);
        listener.admit(request, b"").unwrap();
        let (mut ours, mut theirs) = (None, None);
        while ours.is_none() || theirs.is_none() {
            match listener.poll(&mut server) {
                Some(Event::Connected(connection)) => ours = Some(connection),
                event => assert!(event.is_none(), "{event:?}"),
            }
            theirs = theirs.or_else(|| connecting.poll(&mut client).unwrap());
        }
        let (ours, mut theirs) = (in_child(ours.unwrap(), drop), theirs.unwrap());
        assert_eq!(theirs.watch(), Watch::Quiet);
        assert_talk(&mut server, ours.handle(), &mut client, theirs.handle());
    });
    role.spawn().join();
}

#[test]
fn a_child_that_drops_a_tokio_worker_leaves_the_parents_awake() {
    let role = Role::new(|_| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (mut a, mut b) = (open(Backend::Shm), open(Backend::Shm));
        let (to_b, to_a) = connect_workers(&mut a, &mut b).unwrap();
        assert_talk(&mut a, to_b, &mut b, to_a);
        // No timer may come to the rescue.
        while b.next_deadline().is_some() {
            _ = a.progress() + b.progress();
        }
        let b = runtime.block_on(async { rclink_host::tokio::Worker::new(b).unwrap() });
        let (b, runtime) = in_child((b, runtime), drop);
        thread::scope(|scope| {
            scope.spawn(|| {
                // The driver has gone to sleep by then, or the test is only easier.
                thread::sleep(Duration::from_millis(300));
                a.send(to_b, Tag(3), b"wake", WAIT).unwrap();
            });
            runtime.block_on(async {
                // A poll at the deadline would find the message.
                tokio::select! {
                    biased;
                    () = tokio::time::sleep(PATIENCE) => panic!("the worker was not woken"),
                    received = b.receive_bytes(Tag(3), 4) => received.unwrap(),
                }
            });
        });
    });
    role.spawn().join();
}

#[test]
fn a_child_that_drops_a_waiting_future_cancels_nothing() {
    let role = Role::new(|_| {
        for backend in [Backend::Shm, Backend::Roce] {
            let (mut a, mut b) = (open(backend), open(backend));
            let (to_b, _) = connect_workers(&mut a, &mut b).unwrap();
            let a = rclink::task::SharedWorker::new(a);
            let mut message = rclink_host::allocate(1 << 20).unwrap();
            let mut send = Box::pin(a.send(to_b, Tag(1), &mut message));
            let context = &mut Context::from_waker(Waker::noop());
            while b.probe(Tag(1)).is_none() {
                assert!(send.as_mut().poll(context).is_pending());
                _ = a.progress() + b.progress();
            }
            let _send = in_child(send, drop);
            (0..100).for_each(|_| _ = b.progress());
            assert!(b.probe(Tag(1)).is_some(), "{backend}");
            b.receive(Tag(1), &mut vec![0; 1 << 20], (PATIENCE, || _ = a.progress())).unwrap();
        }
    });
    role.spawn().join();
}

#[test]
fn a_child_is_told_that_it_cannot_connect_its_parents_device() {
    let role = Role::new(|_| {
        in_child(open(Backend::Shm), |mut inherited| {
            let error = connect_workers(&mut inherited, &mut open(Backend::Shm)).unwrap_err();
            assert!(error.kind() == SetupErrorKind::Invalid && error.to_string().contains("fork"));
        });
    });
    role.spawn().join();
}

#[test]
fn a_lingering_child_hides_neither_a_death_nor_a_close() {
    let role = Role::new(|line| {
        let mut worker = open(Backend::Shm);
        let forks_first = line.hear() == [1];
        // The child ends when the test drops its end of the line.
        let wait = || _ = io::copy(&mut io::stdin(), &mut io::sink());
        let address = line.hear_address();
        forks_first.then(|| linger(wait));
        let peer = connect(&mut worker, address, PATIENCE).unwrap();
        (!forks_first).then(|| linger(wait));
        worker.send(peer, Tag(1), b"", WAIT).unwrap();
        if worker.receive(Filter::ANY, &mut [], WAIT).is_ok() {
            drop(worker);
        }
        thread::sleep(PATIENCE);
    });
    for (forks_first, is_killed) in [(false, true), (true, true), (false, false)] {
        let (mut worker, mut listener, mut child) =
            (open(Backend::Shm), patient_listener(), role.spawn());
        child.line.say(&[forks_first.into()]);
        child.line.say_address(listener.local_addr());
        let peer = listener.accept(&mut worker, PATIENCE).unwrap();
        worker.receive(Tag(1), &mut [], WAIT).unwrap();
        match is_killed {
            true => child.process.kill().unwrap(),
            false => worker.send(peer, Tag(1), b"", WAIT).unwrap(),
        }
        let ended =
            worker.receive(Filter::from_peer(peer, Tag(2)), &mut [], WAIT).unwrap_err().error;
        assert!(ended == UNREACHABLE || (!is_killed && ended == Error::Closed), "{ended}");
    }
}

#[test]
fn a_survivor_with_a_lingering_child_goes_back_to_sleep_and_frees_its_port() {
    let doomed = Role::new(|line| {
        let mut worker = open(Backend::Shm);
        connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
        line.hear();
    });
    let survivor = Role::new(|_| {
        let (mut worker, mut listener) = (open(Backend::Shm), patient_listener());
        let (mut peer, address) = (doomed.spawn(), listener.local_addr());
        peer.line.say_address(address);
        listener.accept(&mut worker, PATIENCE).unwrap();
        let _child = lingering_child();
        drop(peer);
        worker.wait_event(WAIT).unwrap();
        let is_quiet = |_| {
            worker.progress();
            sleep_worker(&mut worker, &[], Duration::from_millis(1)) == Ok(false)
        };
        assert!((0..50).any(is_quiet));

        drop(listener);
        assert!(TcpStream::connect(address).is_err());
        listen(address).unwrap();
    });
    survivor.spawn().join();
}
