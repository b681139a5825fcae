//! The listener and its clients, on sockets within one process.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{iter, thread};

use rclink::{Clock, Config, Label, Tag};
use rclink_host::connection::{
    ConnectError, Connectable, Connecting, Connection, Error, Event, Listener, connect, listen,
};
use rclink_host::{Backend, SystemClock, Worker, connect_workers, open_iface};
use rclink_tests::backend::Shm;
use rclink_tests::host::patient_listener;
use rclink_tests::os::is_readable;
use rclink_tests::process::{PATIENCE, Role};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{peers, worker};

const NOW: Duration = Duration::ZERO;

fn workers() -> [Worker; 2] {
    [0, 1].map(|index| worker(&Shm, index))
}

fn start(listener: &Listener) -> Connecting {
    Connecting::start(&[listener.local_addr()], &[], PATIENCE).unwrap()
}

fn call(listener: &Listener) -> TcpStream {
    let stream = TcpStream::connect(listener.local_addr()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).map(|()| stream).unwrap()
}

/// Drives both sides as an event loop would, so a missing wake-up runs the client out of time.
fn meet<T: Connectable>(
    listener: &mut Listener,
    mut connecting: Connecting,
    [server, client]: &mut [T; 2],
) -> [Connection<T::Handle>; 2] {
    let (mut accepted, start) = (None, Instant::now());
    loop {
        while let Some(event) = listener.poll(server) {
            match event {
                Event::Request(request) => listener.admit(request, &[]).unwrap(),
                Event::Connected(connection) => accepted = Some(connection),
                _ => {}
            }
        }
        if let Some(connection) = connecting.poll(client).unwrap() {
            assert!(start.elapsed() < PATIENCE);
            return [accepted.unwrap(), connection];
        }
        let due = rclink::Instant::earliest(listener.next_deadline(), connecting.next_deadline());
        let watched = [listener.as_fd(), connecting.as_fd()];
        let timeout = due.unwrap().since(SystemClock.now()).try_into().unwrap();
        poll(&mut watched.each_ref().map(|fd| PollFd::new(fd, PollFlags::IN)), Some(&timeout))
            .unwrap();
    }
}

/// Polls a listener that has nothing for its program, until `done`.
#[track_caller]
fn poll_until(listener: &mut Listener, mut done: impl FnMut(&Listener) -> bool) {
    let start = Instant::now();
    while !done(listener) {
        assert!(listener.poll_request().is_none() && start.elapsed() < PATIENCE);
        thread::yield_now();
    }
}

/// The cause in the refusal that a dropped client gets.
fn refusal(mut stream: &TcpStream) -> u8 {
    let mut head = [0; 7];
    stream.read_exact(&mut head).unwrap();
    assert_eq!(head[..6], *b"RCLK\x01\x03");
    head[6]
}

/// Has a client ask and be admitted, and go no further.
fn stall(listener: &mut Listener, [server, client]: &mut [Worker; 2]) -> Connecting {
    let mut connecting = start(listener);
    loop {
        assert!(connecting.poll(client).unwrap().is_none());
        if let Some(Event::Request(request)) = listener.poll(server) {
            listener.admit(request, &[]).unwrap();
            return connecting;
        }
    }
}

#[test]
fn ifaces_connect_in_an_event_loop_and_can_keep_the_socket() {
    let mut ifaces = [(); 2].map(|()| open_iface(Backend::Shm, &Config::new()).unwrap());
    let mut listener = patient_listener();
    let connecting = start(&listener);
    let [mut near, mut far] =
        meet(&mut listener, connecting, &mut ifaces).map(|made| made.into_stream().unwrap());
    near.write_all(b"mine").unwrap();
    drop(near);
    assert_eq!(std::io::read_to_string(&mut far).unwrap(), "mine");
    assert!(listener.poll_request().is_none() && !is_readable(&listener, NOW));
    assert_eq!((listener.pending(), listener.next_deadline()), (0, None));
}

mod verbs {
    use super::*;

    #[test]
    #[ignore = "needs ::1, which the guest has and many containers lack"]
    fn connects_over_ipv6() {
        let mut listener = listen("[::1]:0").unwrap().with_timeout(PATIENCE);
        let connecting = start(&listener);
        let made = meet(&mut listener, connecting, &mut workers());
        assert!(made.iter().all(|connection| connection.remote_addr().is_ipv6()));
    }
}

#[test]
fn a_client_tries_each_address_and_names_the_last_that_refused() {
    let (mut listener, mut workers) = (patient_listener(), workers());
    // The local end of a connection is a port of ours on which nothing listens.
    let holder = call(&listener);
    let closed: SocketAddr = holder.local_addr().unwrap();
    let error = connect(&mut workers[1], closed, PATIENCE).unwrap_err();
    assert!(error.to_string().starts_with(&format!("connecting to {closed}: ")), "{error}");
    assert_eq!(peers(&workers[1]), 0);

    let connecting = Connecting::start(&[closed, listener.local_addr()], &[], PATIENCE).unwrap();
    meet(&mut listener, connecting, &mut workers);
    assert!(matches!(listen(listener.local_addr()), Err(Error::Io { .. })));
    assert!(matches!(Connecting::start(&[], &[], PATIENCE), Err(Error::Io { .. })));
}

#[test]
fn both_blocking_calls_time_out_and_leave_nothing() {
    let (mut listener, [mut worker, _]) = (patient_listener(), workers());
    let brief = Duration::from_millis(50);
    assert_eq!(
        listener.accept(&mut worker, brief).unwrap_err().cause(),
        Some(ConnectError::TimedOut)
    );
    let error = connect(&mut worker, listener.local_addr(), brief).unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
    assert_eq!(peers(&worker), 0);
}

#[test]
fn a_blocking_accept_serves_the_other_peers_meanwhile() {
    let (mut listener, [mut server, mut client]) = (patient_listener(), workers());
    let (old, _) = connect_workers(&mut client, &mut server).unwrap();
    let receive = server.start_receive(Tag(1), rclink_host::allocate(1).unwrap()).unwrap();
    let address = listener.local_addr();
    thread::scope(|scope| {
        scope.spawn(|| {
            client.send(old, Label::synchronous(Tag(1)), &[7], PATIENCE).unwrap();
            connect(&mut client, address, PATIENCE).unwrap();
        });
        listener.accept(&mut server, PATIENCE).unwrap();
    });
    // The client could call only once its send had been matched. The payload may still be in the ring.
    assert_eq!(server.wait(receive, PATIENCE).unwrap().into_result().unwrap()[..], [7]);
}

#[test]
fn an_accept_with_no_time_makes_progress_and_blames_no_client_for_a_server_that_is_away() {
    let timeout = Duration::from_millis(100);
    let mut listener = patient_listener().with_timeout(timeout);
    let [mut server, mut client] = workers();
    let (old, _) = connect_workers(&mut client, &mut server).unwrap();
    let mut connecting = start(&listener);
    while peers(&client) < 2 {
        assert!(connecting.poll(&mut client).unwrap().is_none());
    }
    client.send(old, Tag(1), &[], PATIENCE).unwrap();
    listener.accept(&mut server, NOW).unwrap_err();
    assert_eq!(peers(&server), 2, "it has not answered");

    assert!(is_readable(&connecting, PATIENCE));
    assert!(connecting.poll(&mut client).unwrap().is_none());
    assert!(is_readable(&listener, PATIENCE));
    thread::sleep(2 * timeout);
    listener.accept(&mut server, NOW).unwrap();
    assert!(server.probe(Tag(1)).is_some());
    connecting.wait(&mut client).unwrap();
}

#[test]
fn garbage_is_dropped_at_once_and_silence_or_a_trickle_at_the_timeout() {
    let mut listener = patient_listener();
    let mut stranger = call(&listener);
    stranger.write_all(b"G").unwrap();
    poll_until(&mut listener, |_| is_readable(&stranger, NOW));
    assert_eq!((refusal(&stranger), listener.pending()), (5, 0));

    let timeout = Duration::from_millis(200);
    let (mut listener, start) = (listener.with_timeout(timeout), Instant::now());
    let (silent, mut slow) = (call(&listener), call(&listener));
    // Sending on does not buy time: these 500 bytes would take a second, and there are 512.
    slow.write_all(b"RCLK\x01\x01\x01\0\x01\0\x01").unwrap();
    let mut trickle = 0..500;
    poll_until(&mut listener, |_| {
        thread::sleep(Duration::from_millis(2));
        let _ = trickle.next().map(|_| (&slow).write(&[0]));
        is_readable(&silent, NOW) && is_readable(&slow, NOW)
    });
    assert!(start.elapsed() >= timeout && trickle.next().is_some());
    assert_eq!((refusal(&silent), refusal(&slow), listener.pending()), (6, 6, 0));
}

#[test]
fn a_flood_of_silent_clients_is_bounded_and_keeps_nobody_out() {
    let mut listener = patient_listener().with_max_pending(8.try_into().unwrap());
    let flood: Vec<_> = (0..100).map(|_| call(&listener)).collect();
    let (connecting, mut workers) = (start(&listener), workers());
    meet(&mut listener, connecting, &mut workers);
    assert_eq!((listener.pending(), peers(&workers[0])), (7, 1));
    flood[..93].iter().for_each(|evicted| assert_eq!(refusal(evicted), 2));
}

#[test]
fn an_evicted_client_frees_its_peer_and_calls_again() {
    let mut listener = patient_listener().with_max_pending(1.try_into().unwrap());
    let mut workers = workers();
    let first = stall(&mut listener, &mut workers);
    let second = stall(&mut listener, &mut workers);
    let Some(Event::Failed(_, error)) = listener.poll(&mut workers[0]) else { panic!() };
    assert_eq!(error.cause(), Some(ConnectError::Busy));
    meet(&mut listener, second, &mut workers);
    meet(&mut listener, first, &mut workers);
    assert_eq!(workers.each_ref().map(peers), [2, 2]);
}

#[test]
fn a_stalled_client_gives_up_the_last_peer_to_one_that_finishes() {
    let mut config = Config::new();
    config.max_endpoints = 1;
    let server = rclink_host::open_worker([Backend::Shm], &config).unwrap();
    let (mut listener, mut workers) = (patient_listener(), [server, worker(&Shm, 1)]);
    let stalled = stall(&mut listener, &mut workers);
    assert!(listener.poll(&mut workers[0]).is_none());
    let ([server, client], address) = (&mut workers, listener.local_addr());
    thread::scope(|scope| {
        let accepted = scope.spawn(|| listener.accept(server, PATIENCE / 2));
        connect(client, address, PATIENCE / 2).unwrap();
        accepted.join().unwrap().unwrap();
    });
    assert_eq!(listener.pending(), 0);

    // It calls again, and now no peer can be taken from anyone.
    thread::scope(|scope| {
        let refused = scope.spawn(|| stalled.wait(client).unwrap_err());
        while !refused.is_finished() {
            listener.accept(server, Duration::from_millis(10)).unwrap_err();
        }
        assert_eq!(refused.join().unwrap().cause(), Some(ConnectError::RemoteSetup));
    });
    assert_eq!(workers.each_ref().map(peers), [1, 1]);
}

#[test]
fn giving_up_on_either_side_frees_both_peers() {
    let (mut listener, mut workers) = (patient_listener(), workers());
    let connecting = stall(&mut listener, &mut workers);
    assert!(listener.poll(&mut workers[0]).is_none());
    assert_eq!(workers.each_ref().map(peers), [1, 1]);
    connecting.cancel(&mut workers[1]);
    let Some(Event::Failed(_, error)) = listener.wait(&mut workers[0], PATIENCE) else { panic!() };
    assert_eq!(error.cause(), Some(ConnectError::Disconnected));

    let connecting = stall(&mut listener, &mut workers);
    assert!(listener.poll(&mut workers[0]).is_none());
    listener.close(&mut workers[0]);
    let error = connecting.wait(&mut workers[1]).unwrap_err();
    assert_eq!(error.cause(), Some(ConnectError::Disconnected));
    assert_eq!(workers.each_ref().map(peers), [0, 0]);
}

#[test]
fn a_listener_without_descriptors_rests_and_then_recovers() {
    let role = Role::new(|_| {
        let (mut listener, mut workers) = (patient_listener(), workers());
        let [oldest, _newer] = [call(&listener), call(&listener)];
        let limit = Rlimit { current: Some(128), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).unwrap();
        let mut hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();

        assert!(is_readable(&listener, PATIENCE));
        let before = SystemClock.now();
        assert!(listener.poll_request().is_none() && !is_readable(&listener, NOW));
        assert!(listener.next_deadline().unwrap() >= before + Duration::from_millis(100));
        let error = listener.accept(&mut workers[0], NOW).unwrap_err();
        assert!(error.to_string().ends_with("raise `ulimit -n`"), "{error}");

        // With room for one, the newer client takes the place of the older.
        hoard.pop();
        poll_until(&mut listener, |_| is_readable(&oldest, NOW));
        assert_eq!(refusal(&oldest), 2);
        drop(hoard);
        let connecting = start(&listener);
        meet(&mut listener, connecting, &mut workers);
    });
    role.spawn().join();
}
