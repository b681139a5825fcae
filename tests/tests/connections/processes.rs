//! Connecting, leaving, dying and coming back, between real processes with the default settings.

use std::fs;
use std::time::{Duration, Instant};

use rclink::transport::EndpointOps;
use rclink::{Config, Error, Fault, Filter, Peer, Tag};
use rclink_host::connection::{
    ConnectError, Connecting, Connection, Event, Listener, Watch, connect,
};
use rclink_host::{Worker, sleep_worker};
use rclink_tests::host::patient_listener;
use rclink_tests::os::is_readable;
use rclink_tests::process::{Line, PATIENCE, Role};
use rclink_tests::{Backend, UNREACHABLE, pattern};

use crate::support::{await_end, invite, peers, worker};

macro_rules! on_both {
    ($($scenario:ident),* $(,)?) => {
        mod shm {
            $(#[test]
            fn $scenario() {
                super::$scenario(&rclink_tests::backend::Shm);
            })*
        }

        mod verbs {
            $(#[test]
            #[ignore = "needs two verbs devices: rxe0 and rxe1, or RCLINK_TEST_DEVICES"]
            fn $scenario() {
                super::$scenario(&rclink_tests::backend::Verbs::default());
            })*
        }
    };
}

on_both!(
    a_client_is_rejected_then_accepted_and_its_close_is_seen,
    an_abort_is_seen,
    a_kept_connection_tells_how_the_other_side_left,
    a_sleeper_learns_of_a_death_and_wakes_only_for_keepalive,
    a_steady_sender_learns_of_a_death,
    one_worker_outlives_many_peers_with_flat_descriptors,
);

fn call(backend: &dyn Backend, line: &mut Line) -> (Worker, Connection) {
    let mut worker = worker(backend, 1);
    let connecting = Connecting::start(&[line.hear_address()], &[], PATIENCE).unwrap();
    let connection = connecting.wait(&mut worker).unwrap();
    (worker, connection)
}

fn admit(listener: &mut Listener, worker: &mut Worker) -> Connection {
    loop {
        match listener.wait(worker, PATIENCE).unwrap() {
            Event::Request(request) => listener.admit(request, &[]).unwrap(),
            Event::Connected(connection) => return connection,
            other => panic!("{other:?}"),
        }
    }
}

/// Says hello, and then takes whatever comes until it is killed.
fn sink(backend: &dyn Backend, line: &mut Line) {
    let (mut worker, connection) = call(backend, line);
    worker.send(connection.handle(), Tag(1), b"hello", PATIENCE).unwrap();
    loop {
        worker.receive(Filter::ANY, &mut [0; 8], PATIENCE).unwrap();
    }
}

fn hear_hello(worker: &mut Worker, peer: Peer) {
    let mut hello = [0; 5];
    worker.receive(Filter::from_peer(peer, Tag(1)), &mut hello, PATIENCE).unwrap();
    assert_eq!(&hello, b"hello");
}

fn a_client_is_rejected_then_accepted_and_its_close_is_seen(backend: &dyn Backend) {
    let message = pattern(3, 100_000);
    let role = Role::new(|line| {
        let (mut worker, address) = (worker(backend, 1), line.hear_address());
        let mut ask = |data| Connecting::start(&[address], data, PATIENCE)?.wait(&mut worker);
        let error = ask(b"v1").unwrap_err();
        assert_eq!(error.cause(), Some(ConnectError::Rejected));
        assert_eq!(error.to_string(), "the server rejected the request: too old");
        assert_eq!(ask(b"v1").unwrap_err().cause(), Some(ConnectError::Rejected));
        let connection = ask(b"v2").unwrap();
        assert_eq!((connection.data(), connection.remote_addr()), (&b"welcome"[..], address));
        let peer = connection.handle();
        drop(connection);
        worker.send(peer, Tag(1), &message, PATIENCE).unwrap();
        worker.close(peer, PATIENCE).unwrap();
    });
    let (mut listener, mut worker) = (patient_listener(), worker(backend, 0));
    let child = invite(&role, &listener);
    let mut next = |expected: &[u8]| {
        let Some(Event::Request(request)) = listener.wait(&mut worker, PATIENCE) else { panic!() };
        assert_eq!((request.data(), peers(&worker)), (expected, 0));
        request
    };
    next(b"v1").reject("too old");
    drop(next(b"v1"));
    let peer = next(b"v2").accept(b"welcome").unwrap().wait(&mut worker).unwrap().handle();

    let mut room = vec![0; message.len()];
    assert_eq!(worker.receive(Tag(1), &mut room, PATIENCE).unwrap().source, peer);
    assert!(room == message);
    assert_eq!(await_end(&mut worker), (peer, Error::Closed));
    child.join();
}

fn an_abort_is_seen(backend: &dyn Backend) {
    let role = Role::new(|line| {
        let mut worker = worker(backend, 1);
        let peer = connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
        worker.abort(peer).unwrap();
        line.hear();
    });
    let (mut listener, mut worker) = (patient_listener(), worker(backend, 0));
    let _alive = invite(&role, &listener);
    let peer = listener.accept(&mut worker, PATIENCE).unwrap();
    let (ended, error) = await_end(&mut worker);
    // A verbs device may flush the last word with its queue, and then keepalive brings the news.
    let is_unheard = worker.ifaces()[0].capabilities().backend == "verbs" && error == UNREACHABLE;
    assert!(error == Error::ConnectionLost(Fault::Aborted) || is_unheard, "{error}");
    assert_eq!(ended, peer);
}

fn a_kept_connection_tells_how_the_other_side_left(backend: &dyn Backend) {
    let role = Role::new(|line| {
        let (mut worker, connection) = call(backend, line);
        line.say(&[]);
        if line.hear() == [Watch::Disconnected as u8] {
            connection.disconnect(&mut worker);
            assert_eq!(peers(&worker), 0);
        }
    });
    let (mut listener, mut worker) = (patient_listener(), worker(backend, 0));
    for expected in [Watch::Disconnected, Watch::Released, Watch::Lost] {
        let mut child = invite(&role, &listener);
        let mut connection = admit(&mut listener, &mut worker);
        child.line.hear();
        assert_eq!(connection.watch(), Watch::Quiet);
        if expected == Watch::Lost {
            drop(child);
        } else {
            child.line.say(&[expected as u8]);
            child.join();
        }
        assert!(is_readable(&connection, PATIENCE));
        assert_eq!(connection.watch(), expected);
        connection.disconnect(&mut worker);
    }
    assert_eq!(peers(&worker), 0);
}

fn a_sleeper_learns_of_a_death_and_wakes_only_for_keepalive(backend: &dyn Backend) {
    let role = Role::new(|line| {
        let _connected = call(backend, line);
        line.hear();
    });
    let (mut listener, mut worker) = (patient_listener(), worker(backend, 0));
    let mut child = Some(invite(&role, &listener));
    let peer = listener.accept(&mut worker, PATIENCE).unwrap();

    let (period, start, mut wakings) = (Config::new().keepalive.unwrap(), Instant::now(), 0);
    while worker.status(peer).is_ok() {
        child.take_if(|_| start.elapsed() > 2 * period);
        assert!(sleep_worker(&mut worker, &[], PATIENCE).unwrap() && start.elapsed() < PATIENCE);
        while worker.progress() > 0 {}
        wakings += 1;
    }
    assert!(child.is_none(), "a live peer was failed");
    assert_eq!(await_end(&mut worker), (peer, UNREACHABLE));
    // A period has its probe and that probe's completion.
    let periods = start.elapsed().div_duration_f64(period).ceil() as usize;
    assert!(wakings <= 3 * periods + 5, "{wakings} wakings in {periods} periods");

    worker.abort(peer).unwrap();
    while sleep_worker(&mut worker, &[], period + period / 4).unwrap() {
        worker.progress();
        assert!(start.elapsed() < PATIENCE, "a worker with no peers still wakes");
    }
}

fn a_steady_sender_learns_of_a_death(backend: &dyn Backend) {
    let role = Role::new(|line| sink(backend, line));
    let (mut listener, mut worker) = (patient_listener(), worker(backend, 0));
    let mut child = Some(invite(&role, &listener));
    let peer = listener.accept(&mut worker, PATIENCE).unwrap();
    let start = Instant::now();
    let error = (0..).find_map(|sent| {
        child.take_if(|_| sent == 100);
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(2));
        worker.progress();
        worker.try_send(peer, Tag(2), &[0; 8]).err().filter(|error| !error.is_try_again())
    });
    assert!(child.is_none(), "a live peer was failed");
    assert_eq!((error, await_end(&mut worker)), (Some(UNREACHABLE), (peer, UNREACHABLE)));
}

fn one_worker_outlives_many_peers_with_flat_descriptors(backend: &dyn Backend) {
    let victim = Role::new(|line| sink(backend, line));
    // In a process of its own, where no other test opens anything.
    let survivor = Role::new(|_| {
        let mut config = Config::new();
        config.max_endpoints = 2;
        let iface = rclink_host::iface_on(backend.device(0, &config), &config).unwrap();
        let mut worker = rclink_host::worker_on([iface], &config).unwrap();
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let (mut listener, mut counts) = (patient_listener(), vec![descriptors()]);
        for round in 0..12 {
            let child = invite(&victim, &listener);
            let connection = admit(&mut listener, &mut worker);
            hear_hello(&mut worker, connection.handle());
            drop(child);
            if round == 0 {
                assert_eq!(await_end(&mut worker), (connection.handle(), UNREACHABLE));
            }
            connection.disconnect(&mut worker);
            while sleep_worker(&mut worker, &[], Duration::from_millis(10)).unwrap() {
                worker.progress();
            }
            counts.push(descriptors());
        }
        assert!(counts.iter().all(|&count| count == counts[0]), "{counts:?}");
    });
    survivor.spawn().join();
}
