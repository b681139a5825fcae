//! The state machine, with no sockets and no clock.

use std::time::Duration;

use rclink::handshake::{ConnectError, Connectable, Handshake, Kind, MAX_DATA, Stage, Watch};
use rclink::prelude::*;
use rclink::{Config, Error, Event, Instant, Peer, SetupErrorKind, Tag};
use rclink_host::{Iface, Worker, iface_on, loopback, worker_on};

use crate::support::peers;

const START: Instant = Instant::from_nanos(0);
const DEADLINE: Instant = Instant::from_nanos(1000);
const HEAD: usize = 11;

struct Side<T: Connectable> {
    owner: T,
    handshake: Handshake,
    stage: Result<Stage<T::Handle>, ConnectError>,
}

impl<T: Connectable> Side<T> {
    fn poll(&mut self, now: Instant) {
        self.stage = self.handshake.poll(&mut self.owner, now);
    }

    fn output(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        self.handshake.drain(|bytes| {
            output.extend(bytes);
            bytes.len()
        });
        output
    }

    fn handle(&self) -> Option<T::Handle> {
        if let Ok(Stage::Connected(handle)) = self.stage { Some(handle) } else { None }
    }
}

struct Talk<C: Connectable, S: Connectable> {
    client: Side<C>,
    server: Side<S>,
}

impl<C: Connectable, S: Connectable> Talk<C, S> {
    fn new(client: C, server: S, data: &[u8]) -> Self {
        let asking = Handshake::client(data, DEADLINE).unwrap();
        let answering = Handshake::server(DEADLINE);
        Self {
            client: Side { owner: client, handshake: asking, stage: Ok(Stage::Pending) },
            server: Side { owner: server, handshake: answering, stage: Ok(Stage::Pending) },
        }
    }

    /// Polls both sides, and moves at most a byte each way.
    fn step(&mut self) {
        let Self { client, server } = self;
        client.poll(START);
        server.poll(START);
        client.handshake.drain(|bytes| server.handshake.feed(&bytes[..1]));
        server.handshake.drain(|bytes| client.handshake.feed(&bytes[..1]));
    }

    fn settle(&mut self) {
        (0..1000).for_each(|_| self.step());
    }

    fn step_accepting(&mut self) {
        self.step();
        if let Ok(Stage::Requested) = self.server.stage {
            let _ = self.server.handshake.accept(b"yes", DEADLINE);
        }
    }

    fn finish(&mut self) {
        (0..1000).for_each(|_| self.step_accepting());
    }
}

fn ifaces() -> [Iface; 2] {
    let (fabric, config) = (loopback::fabric().unwrap(), &Config::small());
    [(); 2].map(|()| iface_on(loopback::port(&fabric, config).unwrap().into(), config).unwrap())
}

fn worker(iface: Iface) -> Worker {
    worker_on([iface], &Config::small()).unwrap()
}

fn workers(data: &[u8]) -> Talk<Worker, Worker> {
    let [client, server] = ifaces().map(worker);
    Talk::new(client, server, data)
}

/// What a server makes of these bytes, if its program accepts whatever asks.
fn serve(talk: &mut Talk<Worker, Worker>, bytes: &[u8]) -> Result<Stage<Peer>, ConnectError> {
    let server = &mut talk.server;
    server.handshake = Handshake::server(DEADLINE);
    server.handshake.feed(bytes);
    let _ = server.handshake.accept(&[], DEADLINE);
    server.poll(START);
    server.output();
    server.poll(START);
    server.handshake.disconnect(&mut server.owner);
    while server.owner.progress() > 0 {}
    assert_eq!(peers(&server.owner), 0);
    server.stage
}

fn request(talk: &mut Talk<Worker, Worker>) -> Vec<u8> {
    talk.client.poll(START);
    talk.client.output()
}

#[test]
fn workers_connect_a_byte_at_a_time_with_the_most_private_data() {
    let mut talk = workers(&[1; MAX_DATA]);
    talk.settle();
    assert_eq!((talk.server.stage, peers(&talk.server.owner)), (Ok(Stage::Requested), 0));
    assert_eq!(talk.server.handshake.kind(), Some(Kind::Worker));
    let too_long = talk.server.handshake.accept(&[2; MAX_DATA + 1], DEADLINE);
    assert_eq!(too_long, Err(ConnectError::TooLong));
    talk.server.handshake.accept(&[2; MAX_DATA], DEADLINE).unwrap();
    talk.settle();

    let Talk { mut client, mut server } = talk;
    assert_eq!(client.handshake.data(), [2; MAX_DATA]);
    assert_eq!(server.handshake.data(), [1; MAX_DATA]);
    client.owner.try_send(client.handle().unwrap(), Tag(1), b"hi").unwrap();
    let wait = (Duration::from_secs(60), || _ = client.owner.progress());
    let envelope = server.owner.receive(Tag(1), &mut [0; 2], wait).unwrap();
    assert_eq!(Some(envelope.source), server.handle());
    assert_eq!(Handshake::client(&[0; MAX_DATA + 1], DEADLINE).err(), Some(ConnectError::TooLong));
}

#[test]
fn no_side_gets_its_peer_before_both_can_receive_and_the_server_is_first() {
    let mut talk = workers(b"");
    let is_open = |side: &Side<Worker>| side.owner.snapshot().peers().any(|p| p.status.is_ok());
    for _ in 0..1000 {
        talk.step_accepting();
        let Talk { client, server } = &talk;
        assert!(server.handle().is_none() || (is_open(client) && is_open(server)));
        assert!(client.handle().is_none() || server.handle().is_some());
    }
    assert!(talk.client.handle().is_some());
}

#[test]
fn ifaces_connect_and_each_sees_how_the_other_leaves() {
    for expected in [Watch::Disconnected, Watch::Released, Watch::Lost] {
        let [client, server] = ifaces();
        let mut talk = Talk::new(client, server, b"");
        talk.finish();
        let (near, far) = (talk.client.handle().unwrap(), talk.server.handle().unwrap());
        assert_eq!(
            (talk.client.owner.status(near), talk.server.owner.status(far)),
            (Ok(()), Ok(()))
        );
        assert_eq!(talk.server.handshake.watch(), Watch::Quiet);
        match expected {
            Watch::Disconnected => talk.client.handshake.disconnect(&mut talk.client.owner),
            Watch::Released => talk.client.handshake.release(),
            _ => {}
        }
        talk.settle();
        talk.server.handshake.hang_up();
        assert_eq!(talk.server.handshake.watch(), expected);
        assert_eq!(talk.client.owner.status(near).is_err(), expected == Watch::Disconnected);
    }
}

#[test]
fn a_rejection_carries_its_reason_cut_between_characters() {
    let mut talk = workers(b"");
    talk.settle();
    talk.server.handshake.reject(&"€".repeat(100));
    talk.settle();
    assert_eq!(talk.client.stage, Err(ConnectError::Rejected));
    assert_eq!(talk.client.handshake.reason(), "€".repeat(85));
    assert_eq!([peers(&talk.client.owner), peers(&talk.server.owner)], [0, 0]);
}

#[test]
fn both_sides_learn_of_a_mismatch() {
    let [client, server] = ifaces();
    let mut talk = Talk::new(client, worker(server), b"");
    talk.finish();
    assert_eq!(
        [talk.client.stage.err(), talk.server.stage.err()],
        [Some(ConnectError::WrongKind); 2]
    );

    let ([client, _], [server, _]) = (ifaces().map(worker), ifaces().map(worker));
    let mut talk = Talk::new(client, server, b"");
    talk.finish();
    assert_eq!([talk.client.stage, talk.server.stage], [Err(ConnectError::Unreachable); 2]);
    assert_eq!([peers(&talk.client.owner), peers(&talk.server.owner)], [0, 0]);
}

#[test]
fn a_full_server_says_so_and_one_that_is_cleaning_up_waits() {
    for has_aborted in [false, true] {
        let mut talk = workers(b"");
        let server = &mut talk.server.owner;
        let taken: Vec<_> = std::iter::from_fn(|| server.create_peer().ok()).collect();
        has_aborted.then(|| server.abort(taken[0]).unwrap());
        talk.finish();
        if has_aborted {
            assert_eq!(talk.server.stage, Ok(Stage::Pending));
            while talk.server.owner.progress() > 0 {}
            talk.finish();
            assert!(talk.client.handle().is_some());
        } else {
            let Err(ConnectError::Setup(error)) = talk.server.stage else { panic!() };
            assert_eq!(error.kind(), SetupErrorKind::Exhausted);
            assert_eq!(talk.client.stage, Err(ConnectError::RemoteSetup));
            assert_eq!(talk.client.handshake.reason(), error.to_string());
        }
    }
}

#[test]
fn a_timeout_a_hang_up_or_giving_up_at_any_byte_leaves_nothing() {
    for error in [ConnectError::TimedOut, ConnectError::HungUp, ConnectError::Disconnected] {
        for steps in 0.. {
            let mut talk = workers(b"");
            (0..steps).for_each(|_| talk.step_accepting());
            if talk.server.handle().is_some() {
                assert!(steps > 4 * HEAD);
                break;
            }
            for side in [&mut talk.client, &mut talk.server] {
                match error {
                    ConnectError::HungUp => side.handshake.hang_up(),
                    ConnectError::Disconnected => side.handshake.disconnect(&mut side.owner),
                    _ => _ = side.handshake.accept(&[], DEADLINE),
                }
                side.poll(DEADLINE);
                side.poll(DEADLINE + Duration::from_secs(1));
                // A side whose last byte had moved is connected, however late it looks.
                if side.handle().is_none() {
                    assert_eq!((side.stage, peers(&side.owner)), (Err(error), 0), "{steps}");
                }
            }
        }
    }
}

#[test]
fn a_server_that_looks_late_connects_a_client_that_still_waits_and_no_other() {
    for has_left in [false, true] {
        let mut talk = workers(b"");
        let request = request(&mut talk);
        let Talk { client, server } = &mut talk;
        server.handshake.feed(&request);
        server.handshake.accept(&[], DEADLINE).unwrap();
        server.poll(START);
        client.handshake.feed(&server.output());
        client.poll(START);
        has_left.then(|| client.handshake.disconnect(&mut client.owner));
        server.handshake.feed(&client.output());
        server.poll(DEADLINE);
        server.output();
        server.poll(DEADLINE);
        assert_eq!(server.handle().is_none(), has_left);
    }
}

#[test]
fn the_frames_are_fixed() {
    let mut talk = workers(b"hi");
    let request = request(&mut talk);
    let address_len = (request.len() - HEAD - 2) as u8;
    assert_eq!(
        request[..HEAD + 4],
        [b"RCLK\x01\x01\x01\x02\0", &[address_len][..], b"\0hiW\x06"].concat()
    );
    talk.server.handshake.feed(&request);
    talk.server.handshake.reject("no");
    assert_eq!(talk.server.output(), b"RCLK\x01\x03\x01\x02\0\0\0no");
}

#[test]
fn a_request_or_an_address_that_is_cut_garbled_or_newer_is_a_typed_error() {
    let mut talk = workers(b"");
    let request = request(&mut talk);
    assert_eq!(serve(&mut talk, &request), Ok(Stage::Pending));
    let mut with = |at: usize, byte| {
        let mut request = request.clone();
        request[at] = byte;
        serve(&mut talk, &request).unwrap_err()
    };
    assert_eq!(with(0, b'G'), ConnectError::Malformed);
    assert_eq!(with(4, 2), ConnectError::UnknownVersion(2));
    assert_eq!([with(5, 2), with(5, 4), with(5, 99)], [ConnectError::Malformed; 3]);
    assert_eq!(with(6, 99), ConnectError::WrongKind);
    assert_eq!([with(8, 2), with(10, 2)], [ConnectError::Malformed; 2]);
    assert_eq!(with(HEAD, b'X'), ConnectError::Malformed);
    assert_eq!(with(HEAD + 1, 7), ConnectError::UnknownVersion(7));
    (0..request[9]).for_each(|len| assert_eq!(with(9, len), ConnectError::Malformed));

    talk.client.handshake.feed(b"RCLK\x02");
    talk.client.poll(DEADLINE);
    assert_eq!(
        (talk.client.stage, peers(&talk.client.owner)),
        (Err(ConnectError::UnknownVersion(2)), 0)
    );
}

#[test]
fn no_change_to_any_byte_of_a_request_panics_connects_or_leaks() {
    let mut talk = workers(b"data");
    let request = request(&mut talk);
    for at in 0..request.len() {
        for byte in [0, 1, 0x7f, 0xff, request[at] ^ 1, request[at].wrapping_add(1)] {
            let mut changed = [&request[..], &[byte; 700]].concat();
            changed[at] = byte;
            for len in [request.len(), changed.len()] {
                assert!(!matches!(serve(&mut talk, &changed[..len]), Ok(Stage::Connected(_))));
            }
        }
    }
}

/// Runs a handshake until the server has its peer, and the client has yet to hear so.
fn until_the_last_word() -> (Talk<Worker, Worker>, Peer) {
    let mut talk = workers(&[]);
    while talk.server.handle().is_none() {
        talk.step_accepting();
        talk.server.poll(START);
    }
    assert_eq!(talk.client.handle(), None);
    let peer = talk.server.handle().unwrap();
    (talk, peer)
}

fn close_servers_end(talk: &mut Talk<Worker, Worker>, peer: Peer) {
    let (client, server) = (&mut talk.client.owner, &mut talk.server.owner);
    server.close(peer, (Duration::from_secs(60), || _ = client.progress())).unwrap();
    while client.progress() > 0 {}
}

#[test]
fn the_end_of_a_peer_that_the_program_never_got_is_no_event_and_frees_it() {
    let (mut talk, peer) = until_the_last_word();
    close_servers_end(&mut talk, peer);
    assert_eq!((talk.client.owner.next_event(), peers(&talk.client.owner)), (None, 0));
    talk.settle();
    assert_eq!(talk.client.stage, Err(ConnectError::Disconnected));
}

#[test]
fn a_peer_that_has_left_a_message_is_handed_over_before_its_end_is_announced() {
    for looks_early in [true, false] {
        let (mut talk, peer) = until_the_last_word();
        talk.server.owner.try_send(peer, Tag(1), b"bye").unwrap();
        close_servers_end(&mut talk, peer);
        assert!(!looks_early || talk.client.owner.next_event().is_none());
        talk.settle();
        let (peer, client) = (talk.client.handle().unwrap(), &mut talk.client.owner);
        assert_eq!(client.next_event(), Some(Event::PeerEnded(peer, Error::Closed)));
        assert_eq!(client.next_event(), None);
        assert_eq!(client.probe(Tag(1)).map(|envelope| envelope.source), Some(peer));
    }
}
