//! The handshake's frames. The test plays the other side.

use std::time::Duration;

use rclink::handshake::{ConnectError, Connectable, Handshake, Kind, Stage, Watch};
use rclink::{Instant, WorkerAddress};

use crate::prelude::*;

// The magic, the version, the step, a detail, and the lengths of the data and the address.
const NOTIFY: &str = "'RCLK' 01 04 00 0000 0000";
const DISCONNECT: &str = "'RCLK' 01 05 00 0000 0000";
const RELEASE: &str = "'RCLK' 01 06 00 0000 0000";

/// On loopback a transport's address has 33 bytes, and a worker's 60.
const TRANSPORT: &str = "02 0200 2100 'hi'";
const WORKER: &str = "01 0200 3c00 'hi'";

fn start() -> Instant {
    Instant::default()
}

fn deadline() -> Instant {
    start() + Duration::from_secs(1)
}

fn output(handshake: &mut Handshake) -> Vec<u8> {
    let mut output = Vec::new();
    handshake.drain(|bytes| {
        output.extend(bytes);
        bytes.len()
    });
    output
}

#[track_caller]
fn say(handshake: &mut Handshake, layout: &str) {
    let frame = bytes(layout);
    assert_eq!(handshake.feed(&frame), frame.len());
}

fn opening(step: &str, rest: &str, address: &[u8]) -> String {
    format!("'RCLK' 01 {step} {rest} {}", hex(address))
}

/// Connects `owner` as a client and as a server, to the addresses that `stranger` makes.
fn converse<T: Connectable>(
    owner: &mut T,
    (kind, rest): (Kind, &str),
    mut stranger: impl FnMut() -> Vec<u8>,
    address_of: impl Fn(&T, T::Handle) -> Vec<u8>,
) -> [Handshake; 2] {
    let is_pending = |stage| matches!(stage, Ok(Stage::Pending));
    let connected = |side: &mut Handshake, owner: &mut T| {
        assert_eq!((side.kind(), side.data()), (Some(kind), &b"hi"[..]));
        let Ok(Stage::Connected(end)) = side.poll(owner, start()) else { panic!("{side:?}") };
        address_of(owner, end)
    };

    let mut client = Handshake::client(b"hi", deadline()).unwrap();
    assert!(is_pending(client.poll(owner, start())));
    let request = output(&mut client);
    say(&mut client, &opening("02", rest, &stranger()));
    assert!(is_pending(client.poll(owner, start())));
    fit(&output(&mut client), NOTIFY);
    say(&mut client, NOTIFY);
    fit(&request, &opening("01", rest, &connected(&mut client, owner)));

    let mut server = Handshake::server(deadline());
    say(&mut server, &opening("01", rest, &stranger()));
    server.accept(b"hi", deadline()).unwrap();
    assert!(is_pending(server.poll(owner, start())));
    let acceptance = output(&mut server);
    say(&mut server, NOTIFY);
    assert!(is_pending(server.poll(owner, start())));
    fit(&output(&mut server), NOTIFY);
    fit(&acceptance, &opening("02", rest, &connected(&mut server, owner)));
    [client, server]
}

fn new_address(node: &mut Node) -> Vec<u8> {
    let endpoint = node.create_endpoint().unwrap();
    node.address(endpoint).unwrap().to_bytes().to_vec()
}

#[test]
fn ifaces_connect_and_say_how_they_part() {
    let rig = loopback_rig();
    let [mut node, mut stranger] = [(); 2].map(|()| rig.node(&config(|_| {})));
    let [mut client, mut server] = converse(
        &mut node.iface,
        (Kind::Transport, TRANSPORT),
        || new_address(&mut stranger),
        |iface, endpoint| iface.address(endpoint).unwrap().to_bytes().to_vec(),
    );
    client.release();
    fit(&output(&mut client), RELEASE);
    server.disconnect(&mut node.iface);
    fit(&output(&mut server), DISCONNECT);
}

#[test]
fn workers_connect_and_hear_how_they_part() {
    let rig = loopback_rig();
    let [mut worker, mut stranger] = [(); 2].map(|()| rig.station(&worker_config(|_| {})));
    let pack = |address: Result<WorkerAddress, _>| address.unwrap().to_bytes().to_vec();
    let [mut client, mut server] = converse(
        &mut *worker,
        (Kind::Worker, WORKER),
        || stranger.create_peer().map(|peer| pack(stranger.address(peer))).unwrap(),
        |worker, peer| pack(worker.address(peer)),
    );
    say(&mut client, RELEASE);
    say(&mut server, DISCONNECT);
    assert_eq!([client.watch(), server.watch()], [Watch::Released, Watch::Disconnected]);
}

#[test]
fn a_version_1_worker_address_is_refused_by_either_side() {
    let rig = loopback_rig();
    let [mut worker, mut stranger] = [(); 2].map(|()| rig.station(&worker_config(|_| {})));
    let peer = stranger.create_peer().unwrap();
    let mut address = stranger.address(peer).unwrap().to_bytes().to_vec();
    address[1] = 1;

    let mut client = Handshake::client(b"hi", deadline()).unwrap();
    client.poll(&mut *worker, start()).unwrap();
    output(&mut client);
    say(&mut client, &opening("02", WORKER, &address));
    let mut server = Handshake::server(deadline());
    say(&mut server, &opening("01", WORKER, &address));
    server.accept(b"hi", deadline()).unwrap();

    for mut side in [client, server] {
        side.poll(&mut *worker, start()).unwrap();
        fit(&output(&mut side), "'RCLK' 01 03 05 0000 0000");
        let error = side.poll(&mut *worker, start()).unwrap_err();
        assert_eq!(error, ConnectError::UnknownVersion(1));
        assert!(error.to_string().contains("format version 1"), "{error}");
    }
    assert_eq!(worker.snapshot().peers().count(), 0);
}

#[test]
fn each_cause_of_a_refusal_is_understood() {
    use ConnectError::*;
    let mut node = loopback_rig().node(&config(|_| {}));
    for (cause, error) in [
        ("01", Rejected),
        ("02", Busy),
        ("03", Unreachable),
        ("04", WrongKind),
        ("05", NotUnderstood),
        ("06", TimedOut),
        ("00", RemoteSetup),
    ] {
        let mut client = Handshake::client(&[], deadline()).unwrap();
        client.poll(&mut node.iface, start()).unwrap();
        output(&mut client);
        say(&mut client, &format!("'RCLK' 01 03 {cause} 0300 0000 'why'"));
        assert_eq!((client.poll(&mut node.iface, start()), client.reason()), (Err(error), "why"));
        node.clean_up();
    }
}

#[test]
fn each_cause_of_a_refusal_is_told() {
    let (rig, config) = (loopback_rig(), config(|config| config.max_endpoints = 1));
    let (near, far) =
        (new_address(&mut rig.node(&config)), new_address(&mut loopback_rig().node(&config)));
    let told = |request: String, act: &dyn Fn(&mut Handshake, &mut Node)| {
        let (mut server, mut node) = (Handshake::server(deadline()), rig.node(&config));
        server.feed(&bytes(&request));
        act(&mut server, &mut node);
        output(&mut server)
    };
    let accept = |server: &mut Handshake, node: &mut Node| {
        server.accept(&[], deadline()).unwrap();
        server.poll(&mut node.iface, start()).unwrap();
    };
    let request = || opening("01", TRANSPORT, &near);

    fit(&told(request(), &|server, _| server.reject("why")), "'RCLK' 01 03 01 0300 0000 'why'");
    fit(&told(request(), &|server, _| server.evict()), "'RCLK' 01 03 02 0000 0000");
    fit(&told(opening("01", TRANSPORT, &far), &accept), "'RCLK' 01 03 03 0000 0000");
    fit(&told(opening("01", WORKER, &[0; 60]), &accept), "'RCLK' 01 03 04 0000 0000");
    // The refusal of another version of the handshake is a frame of this version.
    fit(&told("'RCLK' 02".into(), &|_, _| {}), "'RCLK' 01 03 05 0000 0000");
    let late = told(String::new(), &|server, _| _ = server.poll_request(deadline()));
    fit(&late, "'RCLK' 01 03 06 0000 0000");

    // The words of a failed set-up are free.
    let full = told(request(), &|server, node| {
        node.create_endpoint().unwrap();
        accept(server, node);
    });
    let len = full.len() - 11;
    fit(&full, &format!("'RCLK' 01 03 00 {len:02x}00 0000 {}", "??".repeat(len)));
}
