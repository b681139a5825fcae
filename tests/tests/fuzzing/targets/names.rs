//! Names, and the first bytes that reach the listener of a worker that has one.
//!
//! The sockets are real, and the token is random. So the script has places for the token, and a run
//! repeats in all but its timing.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use rclink::{Config, Tag};
use rclink_host::names::{ByName, Name};
use rclink_host::{Backend, Worker, open_worker};
use rustix::net::sockopt::set_socket_linger;

use super::Input;

const PATIENCE: Duration = Duration::from_secs(30);
/// Where a packed name has its token.
const TOKEN: std::ops::RangeFrom<usize> = 24..;

pub fn run(input: &mut Input<'_>) {
    parse(input);
    let [(mut victim, name), (mut friend, of_friend)] = [(); 2].map(|()| {
        let mut worker = open_worker([Backend::Tcp], &Config::small()).unwrap();
        *worker.linger() = Duration::ZERO;
        let name = worker.listen_by_name("127.0.0.1:0").unwrap();
        (worker, name)
    });
    // It is not the friend's, so that no call can take the friend's place.
    let caller: Name = "00000000000000000000000000000007@127.0.0.1:1".parse().unwrap();
    let unused = friend.create_peer().unwrap();
    let address = friend.address(unused).unwrap().to_bytes();
    friend.abort(unused).unwrap();

    for _ in 0..=input.below(3) {
        let mut bytes = match input.below(4) {
            0 => [b"J", &name.to_bytes()[TOKEN]].concat(),
            _ => {
                let mut data = [&name.to_bytes()[TOKEN], &caller.to_bytes()].concat();
                if input.one_in(2) {
                    input.damage(&mut data);
                }
                let lengths = [data.len(), address.len()].map(|len| (len as u16).to_le_bytes());
                [b"RCLK\x01\x01\x01", lengths.as_flattened(), &data, &address].concat()
            }
        };
        if input.one_in(2) {
            input.damage(&mut bytes);
        }
        let answer = call(&mut victim, name, &bytes, input.below(bytes.len() + 1));
        let has_token = bytes.windows(16).any(|window| *window == name.to_bytes()[TOKEN]);
        match answer.get(5) {
            Some(2) => input.reach("accepted"),
            Some(3) => input.reach("refused"),
            _ => input.reach("dropped"),
        }
        assert!(has_token || answer.get(5) != Some(&2), "a caller with no token was accepted");
    }

    let to_victim = friend.peer_named(&name).unwrap();
    friend.send(to_victim, Tag(1), b"well", (PATIENCE, || _ = victim.progress())).unwrap();
    let envelope = victim.receive(Tag(1), &mut [0; 4], PATIENCE).unwrap();
    assert_eq!(victim.name_of(envelope.source), Some(of_friend));
    assert_eq!(victim.snapshot().peers().count(), 1, "a caller that hung up has kept a peer");
}

/// Whatever parses survives both of its forms.
fn parse(input: &mut Input<'_>) {
    let address =
        input.pick(&["192.0.2.1:7", "[2001:db8::1]:65535", "[fe80::1%3]:1", "[::ffff:1.2.3.4]:0"]);
    let text = format!("{:032x}@{address}", u128::from_le_bytes(input.array()));
    let (mut packed, mut text) =
        (text.parse::<Name>().unwrap().to_bytes().to_vec(), text.into_bytes());
    input.damage(&mut packed);
    input.damage(&mut text);
    for name in [Name::from_bytes(&packed).ok(), String::from_utf8_lossy(&text).parse().ok()] {
        input.reach(if name.is_some() { "parsed" } else { "not parsed" });
        let Some(name) = name else { continue };
        assert_eq!(Name::from_bytes(&name.to_bytes()), Ok(name));
        assert_eq!(name.to_string().parse(), Ok(name));
    }
}

/// Sends `bytes` in two parts and hangs up. Gives all that the victim answers before it does too.
fn call(victim: &mut Worker, name: Name, bytes: &[u8], cut: usize) -> Vec<u8> {
    let mut stream = TcpStream::connect(name.address()).unwrap();
    // A long run would otherwise leave every port in TIME_WAIT.
    set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    stream.set_nonblocking(true).unwrap();
    for part in [&bytes[..cut], &bytes[cut..]] {
        // The victim may have hung up already.
        let _ = stream.write_all(part);
        victim.with_connector(|connector, worker| while connector.poll(worker) {});
    }
    let _ = stream.shutdown(Shutdown::Write);
    let (start, mut answer) = (Instant::now(), Vec::new());
    while stream.read_to_end(&mut answer).is_err_and(|it| it.kind() == ErrorKind::WouldBlock) {
        assert!(start.elapsed() < PATIENCE, "the victim keeps a caller that has hung up");
        victim.with_connector(|connector, worker| connector.poll(worker));
        victim.progress();
    }
    answer
}
