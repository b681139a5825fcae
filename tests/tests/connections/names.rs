//! Connecting by name, on first use.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use rclink::{Config, Error, Event, Fault, Filter, Invalid, Peer, Request, Tag};
use rclink_host::names::{ByName, Name};
use rclink_host::{Backend, Sleeping, Worker, open_worker};
use rclink_tests::dice::Dice;
use rclink_tests::pattern;
use rclink_tests::process::{PATIENCE, Role};

use crate::support::peers;

const UNREACHABLE: Error = Error::ConnectionLost(Fault::Unreachable);
const SLEEPING: Sleeping = Sleeping(PATIENCE);
const BOTH: [Backend; 2] = [Backend::Shm, Backend::Tcp];

fn named_with(backend: Backend, config: &Config) -> (Worker, Name) {
    let mut worker = open_worker([backend], config).unwrap();
    let name = worker.listen_by_name("127.0.0.1:0").unwrap();
    (worker, name)
}

fn named(backend: Backend) -> (Worker, Name) {
    named_with(backend, &Config::new())
}

/// Waits for one of `a`'s requests, and drives `b` meanwhile.
#[track_caller]
fn finish(a: &mut Worker, request: Request<Vec<u8>>, b: &mut Worker) -> Result<Vec<u8>, Error> {
    a.wait(request, (PATIENCE, || _ = b.progress())).unwrap().into_result()
}

#[test]
fn a_name_survives_its_bytes_and_its_text() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let mut worker = open_worker([Backend::Tcp], &Config::new()).unwrap();
        let name = worker.listen_by_name(address).unwrap();
        assert_eq!((worker.name(), Name::from_bytes(&name.to_bytes())), (Some(name), Ok(name)));
        let text = name.to_string();
        for typed in [text.clone(), format!("\u{feff} {}\r\n", text.to_uppercase())] {
            assert_eq!(typed.parse(), Ok(name));
        }
        for cut in [&text[1..], &text[..32], &text[..text.rfind(':').unwrap()], ""] {
            assert!(cut.parse::<Name>().is_err(), "{cut}");
        }
        assert!(!format!("{name:?}").contains(&text[..32]));
        let mut bytes = name.to_bytes();
        assert_eq!(Name::from_bytes(&bytes[1..]), Err(Invalid::Malformed.into()));
        bytes[1] = 9;
        assert_eq!(Name::from_bytes(&bytes), Err(Invalid::UnknownVersion(9).into()));
    }
}

#[test]
fn misuse_is_refused_with_its_cause() {
    let (mut worker, name) = named(Backend::Shm);
    assert!(worker.listen_by_name("127.0.0.1:0").unwrap_err().to_string().contains("has a name"));
    let mut nameless = open_worker([Backend::Shm], &Config::new()).unwrap();
    assert!(nameless.peer_named(&name).unwrap_err().to_string().contains("listen_by_name"));
    assert!(nameless.listen_by_name("0.0.0.0:0").unwrap_err().to_string().contains("one address"));
}

#[test]
fn only_a_peer_that_is_used_is_connected() {
    let [(mut a, _), (mut b, of_b), (mut c, of_c)] = [Backend::Shm; 3].map(named);
    let [to_b, to_c] = [of_b, of_c].map(|name| a.peer_named(&name).unwrap());
    assert_eq!(a.peer_named(&of_b), Ok(to_b));
    let others = || _ = (b.progress(), c.progress());
    a.send(to_b, Tag(1), b"first", (PATIENCE, others)).unwrap();
    assert_eq!((a.status(to_c), peers(&c)), (Err(Invalid::NotConnected.into()), 0));
    let source = b.receive(Tag(1), &mut [0; 5], PATIENCE).unwrap().source;
    assert_eq!(b.peer_named(&a.name().unwrap()), Ok(source));
    a.close(to_c, PATIENCE).unwrap();
}

#[test]
fn calls_that_cross_end_in_one_connection_and_lose_nothing() {
    for seed in 0..200 {
        let (mut dice, backend) = (Dice(seed), BOTH[seed as usize % 2]);
        let [(a, of_a), (b, of_b)] = [backend; 2].map(named);
        let (mut workers, mut receives) = ([a, b], Vec::new());
        for (side, name) in [of_b, of_a].iter().enumerate() {
            let peer = workers[side].peer_named(name).unwrap();
            for len in [5, 200_000, 7] {
                let from = Filter::from_peer(peer, Tag(1));
                receives.push((
                    side,
                    len,
                    workers[side].start_receive(from, vec![0; len]).unwrap(),
                ));
                let send = workers[side].start_send(peer, Tag(1), pattern(side as u64, len));
                workers[side].abandon(send.unwrap()).unwrap();
            }
            // Each takes a random number of steps alone, so the calls meet at every stage.
            for _ in 0..dice.pick(&[0, 0, 1, 2, 3, 6]) {
                workers[dice.pick(&[0, 1])].progress();
                thread::sleep(Duration::from_micros(40));
            }
        }
        for (side, len, receive) in receives {
            let [own, other] = workers.get_disjoint_mut([side, 1 - side]).unwrap();
            assert!(finish(own, receive, other).unwrap() == pattern(1 - side as u64, len));
        }
        // A call that was cancelled may have yet to be turned away.
        while workers.iter().any(|worker| peers(worker) > 1) {
            workers.iter_mut().for_each(|worker| _ = worker.progress());
        }
        for worker in &mut workers {
            assert_eq!((peers(worker), worker.next_event()), (1, None), "seed {seed}");
            *worker.linger() = Duration::ZERO;
        }
    }
}

/// The side that polls goes on for ten times as long as its timers would allow.
#[test]
fn a_peer_that_computes_at_any_step_of_the_handshake_is_waited_for() {
    let mut config = Config::new();
    config.keepalive = Some(Duration::from_millis(2));
    (config.timeout, config.retry_count) = (Some(Duration::from_millis(10)), 0);
    for backend in BOTH {
        let [(mut a, _), (mut b, of_b)] = [(); 2].map(|()| named_with(backend, &config));
        let to_b = a.peer_named(&of_b).unwrap();
        let send = a.start_send(to_b, Tag(1), b"late".to_vec()).unwrap();
        for _ in 0..3 {
            for worker in [&mut a, &mut b] {
                let idle = Sleeping(Duration::from_millis(100));
                assert_eq!(worker.wait_event(idle), Err(Error::TimedOut));
            }
        }
        assert!(a.take(send).unwrap().unwrap().status.is_ok());
        assert_eq!(b.receive(Tag(1), &mut [0; 4], PATIENCE).unwrap().len, 4);
    }
}

#[test]
fn a_worker_can_send_to_its_own_name() {
    for backend in BOTH {
        let (mut worker, name) = named(backend);
        let itself = worker.peer_named(&name).unwrap();
        for len in [8, 1 << 20] {
            let from = Filter::from_peer(itself, Tag(1));
            let receive = worker.start_receive(from, vec![0; len]).unwrap();
            worker.send(itself, Tag(1), &pattern(3, len), SLEEPING).unwrap();
            assert!(
                worker.wait(receive, SLEEPING).unwrap().into_result().unwrap() == pattern(3, len)
            );
        }
        worker.close(itself, SLEEPING).unwrap();
    }
}

#[test]
fn a_worker_that_has_gone_fails_sends_and_receives_and_says_why() {
    let (mut worker, _) = named(Backend::Shm);
    let [for_send, for_receive] =
        [(); 2].map(|()| worker.peer_named(&named(Backend::Shm).1).unwrap());
    assert_eq!(worker.send(for_send, Tag(1), b"", SLEEPING), Err(UNREACHABLE));
    let from = Filter::from_peer(for_receive, Tag(1));
    assert_eq!(worker.receive(from, &mut [], SLEEPING).unwrap_err().error, UNREACHABLE);
    assert_eq!(worker.next_event(), Some(Event::PeerEnded(for_send, UNREACHABLE)));
    let why = worker.connect_error(for_send).unwrap().to_string();
    assert!(why.contains("connecting to 127.0.0.1") && why.contains("refused"), "{why}");
}

#[test]
fn strangers_and_wrong_tokens_get_no_peer() {
    let [(mut a, _), (mut b, of_b)] = [Backend::Tcp; 2].map(named);
    let mut stranger = TcpStream::connect(of_b.address()).unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let _silent = TcpStream::connect(of_b.address()).unwrap();
    let forged = format!("{:032x}@{}", 7, of_b.address()).parse().unwrap();
    let [wrong, right] = [forged, of_b].map(|name| a.peer_named(&name).unwrap());
    assert_eq!(a.send(wrong, Tag(1), b"", (PATIENCE, || _ = b.progress())), Err(UNREACHABLE));
    assert!(a.connect_error(wrong).unwrap().to_string().contains("another worker"));
    let mut refusal = [0; 4];
    stranger.read_exact(&mut refusal).unwrap();
    assert_eq!((&refusal, peers(&b)), (b"RCLK", 0));
    a.send(right, Tag(1), b"", (PATIENCE, || _ = b.progress())).unwrap();
}

#[test]
fn a_server_can_be_known_by_its_address_alone() {
    let ((mut client, _), mut server) =
        (named(Backend::Tcp), open_worker(BOTH, &Config::new()).unwrap());
    // This process has the address to itself, so the port is free.
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let address = ([127, a | 64, b, c], 7000).into();
    server.listen_as(Name::public(address), address).unwrap();
    let to_server = client.peer_named(&Name::public(address)).unwrap();
    client.send(to_server, Tag(1), b"hello", (PATIENCE, || _ = server.progress())).unwrap();
    assert_eq!(server.receive(Tag(1), &mut [0; 5], PATIENCE).unwrap().len, 5);
}

#[test]
fn a_name_gets_a_new_peer_after_a_close() {
    for backend in BOTH {
        let [(mut a, of_a), (mut b, of_b)] = [backend; 2].map(named);
        let mut sources = Vec::<Peer>::new();
        for round in 0..5 {
            let to_b = a.peer_named(&of_b).unwrap();
            let send = a.start_send(to_b, Tag(1), vec![round]).unwrap();
            // The close waits for the connection, for the sake of the send.
            a.close(to_b, (PATIENCE, || _ = b.progress())).unwrap();
            assert!(a.take(send).unwrap().unwrap().status.is_ok());
            let mut room = [0];
            let source = b.receive(Tag(1), &mut room, PATIENCE).unwrap().source;
            assert!(
                room == [round] && !sources.contains(&source) && b.name_of(source) == Some(of_a)
            );
            sources.push(source);
        }
    }
}

/// Polls only these workers, until a handshake has got as far as they can take it.
fn poll_alone(workers: &mut [&mut Worker]) {
    for _ in 0..5 {
        workers.iter_mut().for_each(|worker| while worker.progress() > 0 {});
        thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn a_side_that_sends_and_closes_can_be_the_one_that_is_called() {
    for backend in BOTH {
        let [(mut a, of_a), (mut b, of_b)] = [backend; 2].map(named);
        let (to_b, to_a) = (a.peer_named(&of_b).unwrap(), b.peer_named(&of_a).unwrap());
        let receive = b.start_receive(Filter::from_peer(to_a, Tag(1)), vec![0; 6]).unwrap();
        poll_alone(&mut [&mut b]);
        let send = a.start_send(to_b, Tag(1), b"result".to_vec()).unwrap();
        a.close(to_b, (PATIENCE, || _ = b.progress())).unwrap();
        finish(&mut a, send, &mut b).unwrap();
        assert_eq!(finish(&mut b, receive, &mut a).unwrap(), b"result");
    }
}

#[test]
fn a_caller_that_comes_back_has_one_peer_whenever_the_old_one_is_closed() {
    for backend in BOTH {
        let [(mut a, of_a), (mut b, of_b)] = [backend; 2].map(named);
        let (to_b, old) = (a.peer_named(&of_b).unwrap(), b.peer_named(&of_a).unwrap());
        a.send(to_b, Tag(1), b"", (PATIENCE, || _ = b.progress())).unwrap();
        a.close(to_b, (PATIENCE, || _ = b.progress())).unwrap();
        let to_b = a.peer_named(&of_b).unwrap();
        let _send = a.start_send(to_b, Tag(2), b"again".to_vec()).unwrap();
        poll_alone(&mut [&mut a]);
        poll_alone(&mut [&mut b]);
        b.close(old, PATIENCE).unwrap();
        let new = b.peer_named(&of_a).unwrap();
        let receive = b.start_receive(Filter::from_peer(new, Tag(2)), vec![0; 5]).unwrap();
        assert_eq!(finish(&mut b, receive, &mut a).unwrap(), b"again");
        assert_eq!((a.peer_named(&of_b), peers(&a), peers(&b)), (Ok(to_b), 1, 1));
    }
}

#[test]
fn a_call_that_is_given_up_leaves_nothing_on_either_side() {
    for (backend, aborts) in BOTH.into_iter().zip([false, true]) {
        let [(mut a, of_a), (mut b, of_b)] = [backend; 2].map(named);
        let (to_b, to_a) = (a.peer_named(&of_b).unwrap(), b.peer_named(&of_a).unwrap());
        let timed_out = a.send(to_b, Tag(1), b"", Sleeping(Duration::from_millis(50)));
        assert_eq!(timed_out, Err(Error::TimedOut));
        if aborts { a.abort(to_b) } else { a.close(to_b, PATIENCE) }.unwrap();
        assert!(!a.connector().unwrap().is_busy());
        b.send(to_a, Tag(2), b"hi", (PATIENCE, || _ = a.progress())).unwrap();
        assert_eq!(a.receive(Tag(2), &mut [0; 2], PATIENCE).unwrap().len, 2);
    }
}

#[tokio::test]
async fn on_tokio_a_receive_from_a_worker_that_has_gone_fails() {
    let (_, of_gone) = named(Backend::Tcp);
    let (worker, _) = named_with(Backend::Tcp, &rclink_tests::host::untimed_config());
    let worker = rclink_host::tokio::Worker::new(worker).unwrap();
    let gone = worker.with(|worker| worker.peer_named(&of_gone)).unwrap();
    tokio::time::sleep(Duration::from_millis(20)).await;
    let receive = worker.receive_bytes(Filter::from_peer(gone, Tag(1)), 8);
    let outcome = tokio::time::timeout(PATIENCE, receive).await.unwrap();
    assert_eq!(outcome.unwrap_err().error, UNREACHABLE);
}

#[test]
fn dropping_a_worker_connects_and_sends_what_it_has_accepted() {
    let [(mut a, _), (mut b, of_b)] = [Backend::Tcp; 2].map(named);
    let to_b = a.peer_named(&of_b).unwrap();
    let _send = a.start_send(to_b, Tag(1), b"last".to_vec()).unwrap();
    *a.linger() = PATIENCE;
    thread::scope(|scope| {
        scope.spawn(|| drop(a));
        assert_eq!(b.receive(Tag(1), &mut [0; 4], SLEEPING).unwrap().len, 4);
    });
}

#[tokio::test]
async fn tokio_connects_by_name_whether_it_was_given_before_or_after() {
    use rclink_host::tokio::Worker;
    let config = &rclink_tests::host::untimed_config();
    let (a, _) = named_with(Backend::Tcp, config);
    let [a, b] = [a, open_worker(BOTH, config).unwrap()].map(|it| Worker::new(it).unwrap());
    let of_b = b.with(|worker| worker.listen_by_name("127.0.0.1:0")).unwrap();
    let to_b = a.with(|worker| worker.peer_named(&of_b)).unwrap();
    a.send_bytes(to_b, Tag(1), b"hello").await.unwrap();
    assert_eq!(b.receive_bytes(Tag(1), 5).await.unwrap().1, b"hello");
}

#[tokio::test]
async fn a_stream_opens_to_a_peer_that_has_only_been_named() {
    use rclink_host::tokio::{Port, Worker};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    for backend in BOTH {
        let config = &rclink_tests::host::untimed_config();
        let [(a, _), (b, of_b)] = [(); 2].map(|()| named_with(backend, config));
        let [a, b] = [a, b].map(|it| Worker::new(it).unwrap());
        let mut listener = b.listen_streams(Port(80)).unwrap();
        let to_b = a.with(|worker| worker.peer_named(&of_b)).unwrap();
        let (sent, mut received) = (pattern(1, 3 << 20), Vec::new());
        let mut stream = a.open_stream(to_b, Port(80)).await.unwrap();
        let write = async {
            stream.write_all(&sent).await.unwrap();
            stream.shutdown().await.unwrap();
        };
        let read = async { listener.accept().await.unwrap().read_to_end(&mut received).await };
        tokio::join!(write, read).1.unwrap();
        assert!(received == sent);
    }
}

const RANKS: usize = 64;

/// CI also runs this as an ordinary user, under the stock limits.
fn all_to_all(devices: fn() -> Worker, backend: &str) {
    let role = Role::new(|line| {
        let mut worker = devices();
        let own = worker.listen_by_name("127.0.0.1:0").unwrap();
        line.say(&own.to_bytes());
        let names = [(); RANKS].map(|()| Name::from_bytes(&line.hear()).unwrap());
        let rank = names.iter().position(|name| *name == own).unwrap();
        let others = names.map(|name| worker.peer_named(&name).unwrap());
        let block = |from: usize, to: usize| pattern((from * RANKS + to) as u64, 20_000);
        let outgoing = Vec::from_iter((0..RANKS).map(|to| block(rank, to)));
        let mut incoming = vec![vec![0; 20_000]; RANKS];
        let exchanged = worker.scope(SLEEPING, |scope| {
            for ((&peer, room), data) in others.iter().zip(&mut incoming).zip(&outgoing) {
                scope.start_receive(Filter::from_peer(peer, Tag(1)), room)?;
                scope.start_send(peer, Tag(1), data)?;
            }
            Ok(())
        });
        exchanged.unwrap();
        assert!(incoming.iter().enumerate().all(|(from, data)| *data == block(from, rank)));
        assert!(others.iter().all(|&peer| worker.devices(peer).unwrap().backend() == backend));
        assert!(fs::read_dir("/proc/self/fd").unwrap().count() < 5 * RANKS);
        for peer in others {
            worker.close(peer, SLEEPING).unwrap();
        }
    });
    let mut ranks = [(); RANKS].map(|()| role.spawn());
    let names = ranks.each_mut().map(|rank| rank.line.hear());
    for rank in &mut ranks {
        names.iter().for_each(|name| rank.line.say(name));
    }
    ranks.into_iter().for_each(|rank| rank.join());
}

#[test]
fn sixty_four_processes_finish_an_all_to_all() {
    let auto = || open_worker(rclink_host::auto_devices().unwrap(), &Config::new()).unwrap();
    all_to_all(auto, "shm");
}

#[test]
fn sixty_four_processes_finish_an_all_to_all_over_tcp() {
    all_to_all(|| open_worker([Backend::Tcp], &Config::new()).unwrap(), "tcp");
}
