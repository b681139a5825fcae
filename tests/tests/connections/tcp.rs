//! The TCP device, as programs get it: from the handshake, and when nothing better reaches.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rclink::{Access, Atomic, Config, Error, Fault, MemoryOps, Peer, Region, Tag, Verdict};
use rclink_host::connection::{
    ConnectError, Connecting, Connection, Event, Listener, Watch, connect, listen,
};
use rclink_host::{Backend, Worker, allocate, auto_devices, connect_workers, open_worker};
use rclink_tests::host::patient_listener;
use rclink_tests::pattern;
use rclink_tests::process::{PATIENCE, Role};

use crate::support::{await_end, invite, peers};

fn tcp_worker() -> Worker {
    open_worker([Backend::Tcp], &Config::new()).unwrap()
}

fn auto_worker(config: &Config) -> Worker {
    open_worker(auto_devices().unwrap(), config).unwrap()
}

/// Connects by the blocking calls, and gives the server's peer and the client's.
fn meet(listener: &mut Listener, server: &mut Worker, client: &mut Worker) -> (Peer, Peer) {
    let address = listener.local_addr();
    thread::scope(|scope| {
        let calling = scope.spawn(|| connect(client, address, PATIENCE).unwrap());
        (listener.accept(server, PATIENCE).unwrap(), calling.join().unwrap())
    })
}

/// Sends a message of each kind from `a` to `b`, and checks it.
#[track_caller]
fn assert_delivers(a: &mut Worker, to_b: Peer, b: &mut Worker) {
    for len in [0, 8, 9000, 100_000, 3 << 20] {
        let message = pattern(len as u64, len);
        let receive = b.start_receive(Tag(1), vec![0; len]).unwrap();
        a.send(to_b, Tag(1), &message, (PATIENCE, || _ = b.progress())).unwrap();
        let received = b.wait(receive, (PATIENCE, || _ = a.progress())).unwrap();
        assert!(received.into_result().unwrap() == message, "{len} bytes");
    }
}

fn verdicts(worker: &Worker, peer: Peer) -> Vec<(&'static str, Verdict)> {
    worker.devices(peer).unwrap().iter().filter(|(backend, _)| *backend != "verbs").collect()
}

#[test]
fn it_runs_over_the_handshakes_socket_on_ipv4_and_ipv6() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let (mut server, mut client) = (tcp_worker(), tcp_worker());
        let mut listener = listen(address).unwrap().with_timeout(PATIENCE);
        let (to_client, to_server) = meet(&mut listener, &mut server, &mut client);
        drop(listener);
        assert_delivers(&mut client, to_server, &mut server);
        assert_delivers(&mut server, to_client, &mut client);
        // A close needs only the other side's kernel.
        client.close(to_server, PATIENCE).unwrap();
        assert_eq!(await_end(&mut server), (to_client, Error::Closed));
    }
}

#[test]
fn a_worker_listens_on_no_port_of_its_own() {
    let role = Role::new(|line| {
        let mut worker = tcp_worker();
        connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
        line.meet();
        line.hear();
    });
    let (mut listener, mut worker) = (patient_listener(), tcp_worker());
    let mut child = invite(&role, &listener);
    listener.accept(&mut worker, PATIENCE).unwrap();
    child.line.meet();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", child.process.id())).unwrap();
    let files = Vec::from_iter(descriptors.filter_map(|it| fs::read_link(it.unwrap().path()).ok()));
    let tables =
        ["tcp", "tcp6", "udp", "udp6"].map(|it| fs::read_to_string(format!("/proc/net/{it}")));
    let sockets = tables.iter().flatten().flat_map(|table| table.lines().skip(1));
    let sockets = sockets.map(|line| Vec::from_iter(line.split_whitespace()));
    let own = sockets.filter(|fields| files.contains(&format!("socket:[{}]", fields[9]).into()));
    const ESTABLISHED: &str = "01";
    assert_eq!(Vec::from_iter(own.map(|fields| fields[3])), [ESTABLISHED]);
    child.line.say(&[]);
    child.join();
}

#[test]
fn puts_gets_and_atomics_work_between_two_programs() {
    let (mut server, mut client) = (auto_worker(&Config::new()), tcp_worker());
    let (_, peer) = meet(&mut patient_listener(), &mut server, &mut client);
    let mut region = Region::new(allocate(3 << 20).unwrap());
    let key = server.expose(&mut region, Access::all()).unwrap();
    let (bytes, mut back) = (pattern(1, 2 << 20), vec![0; 2 << 20]);
    let mut wait = (PATIENCE, || _ = server.progress());
    client.put(peer, &key, 8, &bytes, &mut wait).unwrap();
    client.get(peer, &key, 8, &mut back, &mut wait).unwrap();
    assert!(back == bytes);
    assert_eq!(client.atomic(peer, &key, 0, Atomic::Add(5_u64), &mut wait), Ok(0));
    assert_eq!(region.load::<u64>(0), Ok(5));
}

#[test]
fn addresses_that_are_swapped_by_hand_are_refused_with_the_remedy() {
    let (mut a, mut b) = (tcp_worker(), tcp_worker());
    let (to_b, to_a) = (a.create_peer().unwrap(), b.create_peer().unwrap());
    let error = a.connect(to_b, &b.address(to_a).unwrap()).unwrap_err();
    assert!(error.to_string().contains("use `listen` and `connect`"), "{error}");
    let (to_b, _) = connect_workers(&mut a, &mut b).unwrap();
    assert_delivers(&mut a, to_b, &mut b);
}

#[test]
fn each_side_says_what_it_chose_and_why() {
    let config = &Config::new();
    let (mut server, mut local, mut plain) =
        (auto_worker(config), auto_worker(config), tcp_worker());
    let mut listener = patient_listener();
    let (to_local, from_local) = meet(&mut listener, &mut server, &mut local);
    let expected = [("shm", Verdict::Used), ("tcp", Verdict::Slower)];
    assert_eq!([verdicts(&server, to_local), verdicts(&local, from_local)], [expected; 2]);

    let (to_plain, from_plain) = meet(&mut listener, &mut server, &mut plain);
    assert_eq!(verdicts(&server, to_plain), [("shm", Verdict::NotOnPeer), ("tcp", Verdict::Used)]);
    assert_eq!(plain.devices(from_plain).unwrap().to_string(), "tcp is used");

    // One worker serves both, also once its TCP device has come to rest.
    for _ in 0..3 {
        let quiet = Instant::now() + Duration::from_millis(5);
        while Instant::now() < quiet {
            server.progress();
        }
        assert_delivers(&mut plain, from_plain, &mut server);
        assert_delivers(&mut local, from_local, &mut server);
        assert_delivers(&mut server, to_plain, &mut plain);
    }
}

#[test]
fn falling_back_from_an_rdma_device_is_logged() {
    let mut server = open_worker([Backend::Roce, Backend::Tcp], &Config::new()).unwrap();
    let (mut listener, mut client) = (patient_listener(), tcp_worker());
    let mut ends = None;
    let lines =
        rclink_tests::logs::capture(|| ends = Some(meet(&mut listener, &mut server, &mut client)));
    let expected = "roce is passed over: the peer has no such device; tcp is used";
    assert!(
        matches!(&lines[..], [(log::Level::Warn, line)] if line.ends_with(expected)),
        "{lines:?}"
    );
    assert!(client.devices(ends.unwrap().1).unwrap().is_fallback());
}

#[test]
fn either_side_can_forbid_the_fallback() {
    let mut strict = Config::new();
    strict.worker.tcp_fallback = false;
    for is_server_strict in [true, false] {
        let (mut server, mut client) = (auto_worker(&strict), tcp_worker());
        if !is_server_strict {
            (server, client) = (client, server);
        }
        let mut listener = patient_listener();
        let mut connecting = Connecting::start(&[listener.local_addr()], &[], PATIENCE).unwrap();
        let error = loop {
            if let Some(Event::Request(request)) = listener.poll(&mut server) {
                listener.admit(request, &[]).unwrap();
            }
            match connecting.poll(&mut client) {
                Ok(connection) => assert!(connection.is_none()),
                Err(error) => break error,
            }
        };
        assert!(error.to_string().contains("tcp_fallback is off"), "{error}");
        assert_eq!(peers(&client), 0);
    }
    // A worker that has no other device has nothing to fall back from.
    let [mut a, mut b] = [(); 2].map(|()| open_worker([Backend::Tcp], &strict).unwrap());
    meet(&mut patient_listener(), &mut a, &mut b);
}

/// Connects on this thread, with the listener left alone once it has given its request.
fn keep_both(
    listener: &mut Listener,
    to: SocketAddr,
    workers: &mut [Worker; 2],
) -> [Connection; 2] {
    let mut client = Connecting::start(&[to], &[], PATIENCE).unwrap();
    let request = loop {
        assert!(client.poll(&mut workers[1]).unwrap().is_none());
        if let Some(request) = listener.poll_request() {
            break request;
        }
    };
    let (mut sides, mut made) = ([request.accept(&[]).unwrap(), client], [None, None]);
    while made.iter().any(Option::is_none) {
        for ((side, worker), made) in sides.iter_mut().zip(&mut *workers).zip(&mut made) {
            if made.is_none() {
                *made = side.poll(worker).unwrap();
            }
        }
    }
    made.map(Option::unwrap)
}

#[test]
fn programs_that_keep_their_socket_still_have_it_to_themselves() {
    let (mut listener, mut workers) = (patient_listener(), [tcp_worker(), tcp_worker()]);
    let address = listener.local_addr();
    let connections = keep_both(&mut listener, address, &mut workers);
    let to_server = connections[1].handle();
    let [mut at_server, mut at_client] = connections.map(|it| it.into_stream().unwrap());
    at_client.write_all(b"own").unwrap();
    let [server, client] = &mut workers;
    assert_delivers(client, to_server, server);
    let mut own = [0; 3];
    at_server.read_exact(&mut own).unwrap();
    assert_eq!(&own, b"own");

    let [mut at_server, at_client] = keep_both(&mut listener, address, &mut workers);
    assert_eq!(at_server.watch(), Watch::Quiet);
    at_client.disconnect(&mut workers[1]);
    while at_server.watch() == Watch::Quiet {}
    assert_eq!(at_server.watch(), Watch::Disconnected);
}

#[test]
fn the_device_takes_the_socket_if_a_second_call_does_not_get_through() {
    let (mut listener, mut workers) = (patient_listener(), [tcp_worker(), tcp_worker()]);
    let (proxy, behind) = (TcpListener::bind("127.0.0.1:0").unwrap(), listener.local_addr());
    let address = proxy.local_addr().unwrap();
    // It forwards one connection, and refuses any other.
    thread::spawn(move || {
        let (near, far) = (proxy.accept().unwrap().0, TcpStream::connect(behind).unwrap());
        drop(proxy);
        thread::scope(|scope| {
            for (mut from, mut to) in [(&near, &far), (&far, &near)] {
                scope.spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        });
    });
    let [mut at_server, at_client] = keep_both(&mut listener, address, &mut workers);
    let to_server = at_client.handle();
    assert_eq!(at_server.watch(), Watch::Released);
    assert_eq!(at_client.into_stream().unwrap_err().kind(), io::ErrorKind::Unsupported);
    drop(at_server);
    let [server, client] = &mut workers;
    assert_delivers(client, to_server, server);
}

#[test]
fn a_further_connection_with_a_wrong_token_is_turned_away() {
    let (mut listener, mut server, mut client) = (patient_listener(), tcp_worker(), tcp_worker());
    let mut connecting = Connecting::start(&[listener.local_addr()], &[], PATIENCE).unwrap();
    loop {
        assert!(connecting.poll(&mut client).unwrap().is_none());
        if let Some(Event::Request(request)) = listener.poll(&mut server) {
            break listener.admit(request, &[]).unwrap();
        }
    }
    assert!(listener.poll(&mut server).is_none());
    // The server now expects the client's further connection.
    for join in [&[&b"J"[..], &[0; 16]].concat()[..], &[b'J'; 17], b"J"] {
        let mut stranger = TcpStream::connect(listener.local_addr()).unwrap();
        stranger.write_all(join).unwrap();
        stranger.set_nonblocking(true).unwrap();
        let answer = loop {
            assert!(listener.poll(&mut server).is_none());
            match stranger.read(&mut [0]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                answer => break answer.unwrap(),
            }
        };
        assert_eq!(answer, 0);
    }
    let connection = loop {
        listener.poll(&mut server);
        if let Some(connection) = connecting.poll(&mut client).unwrap() {
            break connection;
        }
    };
    assert_delivers(&mut client, connection.handle(), &mut server);
}

#[test]
fn a_worker_and_an_iface_still_refuse_each_other() {
    let (mut listener, mut server) = (patient_listener(), tcp_worker());
    let mut client = rclink_host::open_iface(Backend::Tcp, &Config::new()).unwrap();
    let mut connecting = Connecting::start(&[listener.local_addr()], &[], PATIENCE).unwrap();
    let error = loop {
        if let Some(Event::Request(request)) = listener.poll(&mut server) {
            listener.admit(request, &[]).unwrap();
        }
        if let Err(error) = connecting.poll(&mut client) {
            break error;
        }
    };
    assert_eq!(error.cause(), Some(ConnectError::WrongKind));
}

#[test]
fn a_peer_that_is_killed_ends_alone_and_wakes_a_sleeper() {
    let role = Role::new(|line| {
        let mut worker = tcp_worker();
        connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
        line.hear();
    });
    let mut server = open_worker([Backend::Tcp], &rclink_tests::host::untimed_config()).unwrap();
    let (mut listener, mut other) = (patient_listener(), tcp_worker());
    let (to_other, _) = meet(&mut listener, &mut server, &mut other);
    let child = invite(&role, &listener);
    let doomed = listener.accept(&mut server, PATIENCE).unwrap();
    drop(child);
    assert_eq!(await_end(&mut server), (doomed, Error::ConnectionLost(Fault::Unreachable)));
    assert_delivers(&mut server, to_other, &mut other);
}

#[test]
fn eager_sends_that_have_ended_outlast_their_worker_though_the_receiver_computes() {
    for len in [1, 1000, 8000, 60_000] {
        let (mut listener, mut a, mut b) = (patient_listener(), tcp_worker(), tcp_worker());
        let (to_a, to_b) = meet(&mut listener, &mut b, &mut a);
        let (message, short) = (pattern(1, len), Duration::from_millis(50));
        let sent = (0..).take_while(|_| a.send(to_b, Tag(1), &message, short).is_ok()).count();
        assert!(sent >= 4);
        drop(a);
        // A socket that has been closed answers this with a reset, and drops what it has not sent.
        let _ = b.try_send(to_a, Tag(2), b"");
        let mut room = vec![0; len];
        for _ in 0..sent {
            b.receive(rclink::Filter::from_peer(to_a, Tag(1)), &mut room, PATIENCE).unwrap();
            assert!(room == message);
        }
    }
}

#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    let role = Role::new(|line| {
        let mut worker = tcp_worker();
        connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
        // SAFETY: the child only waits for the test to close the line, and ends here.
        unsafe {
            if libc::fork() == 0 {
                libc::poll(
                    &mut libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 },
                    1,
                    -1,
                );
                libc::_exit(0);
            }
        }
        line.say(b"forked");
        line.hear();
    });
    let mut server = open_worker([Backend::Tcp], &rclink_tests::host::untimed_config()).unwrap();
    let mut listener = patient_listener();
    let mut child = invite(&role, &listener);
    let doomed = listener.accept(&mut server, PATIENCE).unwrap();
    child.line.hear();
    child.process.kill().unwrap();
    assert_eq!(await_end(&mut server), (doomed, Error::ConnectionLost(Fault::Unreachable)));
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

fn enter_new_network_namespace() {
    // SAFETY: it only moves this thread to a new namespace.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
}

/// These run where CI is root.
mod privileged {
    use super::*;

    #[test]
    #[ignore = "needs root, and iproute2"]
    fn a_half_open_connection_ends_that_peer_alone() {
        enter_new_network_namespace();
        ip("link set lo up");
        let mut config = Config::new();
        (config.timeout, config.retry_count) = (Some(Duration::from_millis(250)), 3);
        let mut client = open_worker([Backend::Tcp], &config).unwrap();
        let mut servers = [tcp_worker(), tcp_worker()];
        let [(_, lost), (_, kept)] = [0, 1].map(|index| {
            let mut listener = listen(format!("127.0.0.{}:0", 2 + index)).unwrap();
            meet(&mut listener, &mut servers[index], &mut client)
        });
        ip("route add blackhole 127.0.0.2/32 table local");
        // Neither server polls, and the client sends nothing but its keepalives.
        assert_eq!(await_end(&mut client), (lost, Error::ConnectionLost(Fault::Unreachable)));
        assert_delivers(&mut client, kept, &mut servers[1]);
    }

    /// The child serves from behind whatever `withdraw` puts between it and its parent.
    fn assert_falls_to_tcp(withdraw: fn(), why: Verdict) {
        let expected = [("shm", why), ("tcp", Verdict::Used)];
        let open = || open_worker([Backend::Shm, Backend::Tcp], &Config::new()).unwrap();
        let role = Role::new(|line| {
            // The socket stays in the namespace in which it was made.
            let mut listener = patient_listener();
            withdraw();
            line.say_address(listener.local_addr());
            let mut worker = open();
            let peer = listener.accept(&mut worker, PATIENCE).unwrap();
            assert_eq!(verdicts(&worker, peer), expected);
            worker.send(peer, Tag(1), b"over tcp", PATIENCE).unwrap();
            worker.close(peer, PATIENCE).unwrap();
        });
        let (mut child, mut worker, mut room) = (role.spawn(), open(), [0; 8]);
        let peer = connect(&mut worker, child.line.hear_address(), PATIENCE).unwrap();
        assert_eq!(verdicts(&worker, peer), expected);
        child.join();
        worker.receive(Tag(1), &mut room, PATIENCE).unwrap();
        assert_eq!(&room, b"over tcp");
    }

    #[test]
    #[ignore = "needs root"]
    fn another_user_is_reached_over_tcp() {
        // SAFETY: it only changes this process's credentials.
        assert_falls_to_tcp(|| assert_eq!(unsafe { libc::setuid(1234) }, 0), Verdict::OtherUser);
    }

    #[test]
    #[ignore = "needs root"]
    fn another_network_namespace_is_reached_over_tcp() {
        assert_falls_to_tcp(enter_new_network_namespace, Verdict::OtherHost);
    }
}
