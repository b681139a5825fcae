//! A peer that sends any frames to a Tokio worker, whose program uses its streams meanwhile.
//!
//! The runtime never runs. The target makes progress and polls by hand, so an input always does the same.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rclink::transport::RcIface;
use rclink::{Error, Fault, Peer};
use rclink_host::tokio::{Port, StreamListener};
use rclink_shm::Shm;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::bench::{self, Station, until};
use super::input::Input;

type Victim = rclink_host::tokio::Worker<RcIface<Shm>>;
type Stream = rclink_host::tokio::Stream<RcIface<Shm>>;
type Opening<'a> = Pin<Box<dyn Future<Output = io::Result<Stream>> + 'a>>;

const PORT: Port = Port(1);
const SEGMENT: usize = 8192;
const MAX_WINDOW: usize = 1 << 20;

fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

fn station() -> Station<Shm> {
    let mut config = bench::config();
    config.segment_size = SEGMENT as u32;
    let mut station = bench::worker(Shm::new().unwrap(), &config).unwrap();
    *station.linger() = Duration::ZERO;
    station
}

/// Keeps the peer from answering frames, as a worker with no multiplexer would.
struct Deaf;

impl rclink::task::Multiplexer for Deaf {
    fn on_frame(&mut self, _: Peer, _: &[u8]) -> Result<bool, Error> {
        Ok(false)
    }

    fn send_next(&mut self, _: Peer, _: rclink::task::PostFrame<'_>) -> Result<bool, Error> {
        Ok(false)
    }

    fn on_peer_ended(&mut self, _: Peer, _: Error) {}
}

/// Gives what the victim calls `other`, and what that calls the victim.
fn connect(victim: &Victim, other: &mut Station<Shm>) -> (Peer, Peer) {
    victim.with(|victim| rclink_host::connect_workers(victim, other)).unwrap()
}

/// The streams that each side has opened, which are those that a frame is likely to name.
#[derive(Default)]
struct Numbers {
    peer: u64,
    victim: u64,
}

fn frame(input: &mut Input<'_>, numbers: &mut Numbers) -> Vec<u8> {
    let kind =
        if numbers.peer == 0 { 1 } else { input.pick(&[3, 3, 3, 3, 1, 1, 2, 2, 4, 5, 6, 7]) };
    let len = if kind == 3 { input.pick(&[1, 100, SEGMENT - 17, SEGMENT - 17]) } else { 0 };
    let value = match kind {
        1 => input.pick(&[PORT.0.into(), PORT.0.into(), 2]),
        4 => input.pick(&[1, 1 << 16, 1 << 20]),
        7 => input.below(4) as u32,
        _ => len as u32,
    };
    numbers.peer += u64::from(kind == 1);
    let stream = match kind {
        1 => 2 * numbers.peer,
        _ if numbers.victim > 0 && (kind == 2 || input.one_in(3)) => 2 * numbers.victim + 1,
        _ => 2 * (numbers.peer - input.below(2) as u64).max(1),
    };
    let mut bytes = [&[1, kind, 0, 0][..], &value.to_le_bytes(), &stream.to_le_bytes()].concat();
    if input.one_in(40) {
        input.damage(&mut bytes);
    }
    bytes.resize((bytes.len() + len).min(SEGMENT - 1), 7);
    bytes
}

fn read(stream: &mut Stream, room: &mut [u8]) -> Poll<io::Result<usize>> {
    let mut room = ReadBuf::new(room);
    Pin::new(stream).poll_read(&mut context(), &mut room).map_ok(|()| room.filled().len())
}

fn use_stream(input: &mut Input<'_>, streams: &mut Vec<Stream>) {
    let index = input.below(streams.len());
    let Some(stream) = streams.get_mut(index) else { return };
    let outcome = match input.below(8) {
        0..4 => read(stream, &mut [0; 20_000]).map_ok(|len| if len > 0 { "read" } else { "ended" }),
        4 | 5 => Pin::new(stream).poll_write(&mut context(), &[1; 40_000]).map_ok(|_| "written"),
        6 => Pin::new(stream).poll_shutdown(&mut context()).map_ok(|()| "shut down"),
        _ => return drop(streams.swap_remove(index)),
    };
    match outcome {
        Poll::Ready(Ok(milestone)) => input.reach(milestone),
        Poll::Ready(Err(error)) if error.kind() == ErrorKind::InvalidData => input.reach("reset"),
        _ => {}
    }
}

/// Checks that a second peer can open a stream and be heard.
fn assert_serves_another(victim: &Victim, listener: &mut StreamListener<RcIface<Shm>>) {
    let mut other = station();
    let (peer, to_victim) = connect(victim, &mut other);
    let other = Victim::new(other).unwrap();
    let (mut opening, mut accepted) = (Box::pin(other.open_stream(to_victim, PORT)), None);
    until("a healthy peer's stream to open", || {
        victim.progress();
        other.progress();
        opening.as_mut().poll(&mut context()).map(Result::unwrap).is_ready()
    });
    while let Poll::Ready(stream) = listener.poll_accept(&mut context()) {
        accepted = Some(stream.unwrap());
    }
    let mut accepted = accepted.filter(|stream| stream.peer() == peer).unwrap();
    until("its end to be read", || {
        victim.progress();
        other.progress();
        matches!(read(&mut accepted, &mut [0]), Poll::Ready(Ok(0)))
    });
}

pub fn run(input: &mut Input<'_>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _entered = runtime.enter();
    let (victim, mut stranger) = (Victim::new(station()).unwrap(), station());
    stranger.set_multiplexer(Box::new(Deaf));
    let (peer, to_victim) = connect(&victim, &mut stranger);
    let mut listener = victim.listen_streams(PORT).unwrap();
    let (mut streams, mut openings) = (Vec::new(), Vec::<Opening<'_>>::new());
    let mut numbers = Numbers::default();

    while input.has_more() {
        match input.below(12) {
            0..5 => {
                let bytes = frame(input, &mut numbers);
                for _ in 0..if bytes.len() > 1000 { input.pick(&[1, 3, 9]) } else { 1 } {
                    let _ = stranger.try_send_frame(to_victim, [&bytes, &[]]);
                }
            }
            5..9 => use_stream(input, &mut streams),
            9 => {
                numbers.victim += 1;
                openings.push(Box::pin(victim.open_stream(peer, PORT)));
            }
            10 if input.one_in(4) => drop(openings.pop()),
            _ => _ = stranger.progress(),
        }
        while victim.progress() > 0 {}
        if let Poll::Ready(stream) = listener.poll_accept(&mut context()) {
            input.reach("accepted");
            streams.push(stream.unwrap());
        }
        openings.retain_mut(|opening| {
            let Poll::Ready(opened) = opening.as_mut().poll(&mut context()) else { return true };
            input.reach(if opened.is_ok() { "opened" } else { "refused" });
            streams.extend(opened);
            false
        });
    }

    if victim.inspect(|victim| victim.status(peer)) == Err(Error::ConnectionLost(Fault::Protocol)) {
        input.reach("violation");
    }
    // The end of the peer ends every wait, and no stream has more than a window to read.
    victim.with(|victim| victim.abort(peer)).unwrap();
    assert!(openings.iter_mut().all(|opening| opening.as_mut().poll(&mut context()).is_ready()));
    let mut room = vec![0; MAX_WINDOW];
    for stream in &mut streams {
        assert!(read(stream, &mut room).is_ready());
        assert!(matches!(read(stream, &mut room), Poll::Ready(Ok(0) | Err(_))));
    }
    assert_serves_another(&victim, &mut listener);
}
