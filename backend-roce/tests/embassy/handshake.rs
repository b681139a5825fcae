//! The handshake over a stream of `embedded-io-async` that is as awkward as the traits allow.

use embassy_sync::blocking_mutex::raw::NoopRawMutex;
use embassy_sync::pipe::Pipe;
use embedded_io_async::{ErrorKind, ErrorType, Read, Write};
use rclink::handshake::{ConnectError, Handshake};

use crate::board::*;
use crate::stage::Stage;

type Wire = &'static Pipe<NoopRawMutex, 1>;

/// One end of a serial line. It sends nothing until it is flushed, and a read that is dropped
/// loses the bytes that it has taken.
struct Uart {
    from: Wire,
    to: Wire,
    unsent: Vec<u8>,
}

fn line() -> [Uart; 2] {
    let (up, down): (Wire, Wire) = (leak(Pipe::new()), leak(Pipe::new()));
    [(down, up), (up, down)].map(|(from, to)| Uart { from, to, unsent: Vec::new() })
}

impl ErrorType for Uart {
    type Error = ErrorKind;
}

impl Read for Uart {
    async fn read(&mut self, into: &mut [u8]) -> Result<usize, ErrorKind> {
        for byte in into.chunks_mut(1) {
            self.from.read(byte).await;
        }
        Ok(into.len())
    }
}

impl Write for Uart {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let len = bytes.len().min(7);
        self.unsent.extend(&bytes[..len]);
        Ok(len)
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        Pipe::write_all(self.to, &std::mem::take(&mut self.unsent)).await;
        Ok(())
    }
}

/// A stream on which everything fails.
struct Broken;

impl ErrorType for Broken {
    type Error = ErrorKind;
}

impl Read for Broken {
    async fn read(&mut self, _: &mut [u8]) -> Result<usize, ErrorKind> {
        Err(ErrorKind::ConnectionReset)
    }
}

impl Write for Broken {
    async fn write(&mut self, _: &[u8]) -> Result<usize, ErrorKind> {
        Err(ErrorKind::ConnectionReset)
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        Err(ErrorKind::ConnectionReset)
    }
}

fn peers(worker: &Worker) -> usize {
    worker.inspect(|worker| worker.snapshot().peers().count())
}

#[test]
fn boards_connect_over_a_serial_line_and_leave_nothing_on_it() {
    let stage = &mut Stage::new();
    let (client, server) = (Board::start(stage, 1), Board::start(stage, 2));
    let [mut one, mut other] = line();
    let wires = [one.from, one.to];
    let accepting =
        stage.spawn(async move { server.worker.accept_over_io(&mut other, TIMEOUT).await });
    let to_server =
        stage.at_once(async move { client.worker.connect_over_io(&mut one, TIMEOUT).await });
    let (to_server, to_client) = (to_server.unwrap(), accepting.take().unwrap().unwrap());
    assert!(wires.iter().all(|wire| wire.is_empty()));
    stage.at_once(Pair { client, server, to_server, to_client }.greet());
}

#[test]
fn a_server_reads_private_data_and_its_rejection_reaches_the_client() {
    let stage = &mut Stage::new();
    let (client, server) = (Board::start(stage, 1).worker, Board::start(stage, 2).worker);
    let [mut one, mut other] = line();
    let deadline = client.inspect(|worker| worker.now()) + TIMEOUT;
    stage.spawn(async move {
        let mut handshake = Handshake::server(deadline);
        server.shake_hands_io(&mut handshake, &mut other).await.unwrap();
        handshake.reject(&format!("no {}", str::from_utf8(handshake.data()).unwrap()));
        server.shake_hands_io(&mut handshake, &mut other).await
    });
    let answer = stage.at_once(async move {
        let mut handshake = Handshake::client(b"sensor 7", deadline).unwrap();
        (client.shake_hands_io(&mut handshake, &mut one).await, handshake.reason().to_owned())
    });
    assert_eq!(answer, (Err(ConnectError::Rejected), "no sensor 7".to_owned()));
    assert_eq!([client, server].map(peers), [0, 0]);
}

#[test]
fn a_stream_that_stalls_in_a_read_or_a_flush_times_out_on_time() {
    let stage = &mut Stage::new();
    let worker = Board::start(stage, 1).worker;
    let ([mut one, _], [mut other, _]) = (line(), line());
    let calling = stage.spawn(async move { worker.connect_over_io(&mut one, TIMEOUT).await });
    let accepting = stage.spawn(async move { worker.accept_over_io(&mut other, TIMEOUT).await });
    stage.settle();
    stage.pass(TIMEOUT.as_millis() as u64 - 1);
    assert_eq!((calling.take(), accepting.take(), peers(worker)), (None, None, 1));
    stage.pass(1);
    let timed_out = Some(Err(ConnectError::TimedOut));
    assert_eq!((calling.take(), accepting.take(), peers(worker)), (timed_out, timed_out, 0));
}

#[test]
fn a_broken_stream_and_a_dropped_future_leave_no_peer() {
    let stage = &mut Stage::new();
    let worker = Board::start(stage, 1).worker;
    let outcome = stage.at_once(async move { worker.connect_over_io(&mut Broken, TIMEOUT).await });
    assert_eq!((outcome, peers(worker)), (Err(ConnectError::HungUp), 0));

    let [mut one, _] = line();
    let calling = stage.spawn(async move {
        let patience = embassy_time::Duration::from_millis(5);
        embassy_time::with_timeout(patience, worker.connect_over_io(&mut one, TIMEOUT)).await
    });
    stage.settle();
    assert_eq!(peers(worker), 1);
    assert!(stage.finish(calling).is_err());
    assert_eq!(peers(worker), 0);
}

#[test]
fn a_server_whose_last_endpoint_is_being_cleaned_up_accepts_a_moment_later() {
    let stage = &mut Stage::new();
    let pair = Pair::start(stage);
    let (client, server) = (pair.client.worker, pair.server.worker);
    let [mut one, mut other] = line();
    let calling = stage.spawn(async move { client.connect_over_io(&mut one, TIMEOUT).await });
    let accepting = stage.spawn(async move {
        let deadline = server.inspect(|worker| worker.now()) + TIMEOUT;
        let mut handshake = Handshake::server(deadline);
        server.shake_hands_io(&mut handshake, &mut other).await?;
        server.with(|worker| {
            while worker.create_peer().is_ok() {}
            worker.abort(pair.to_client).unwrap();
        });
        handshake.accept(&[], deadline)?;
        server.shake_hands_io(&mut handshake, &mut other).await.map(drop)
    });
    stage.settle();
    assert_eq!(accepting.take(), None);
    assert_eq!(stage.finish(accepting), Ok(()));
    assert!(stage.finish(calling).is_ok());
}
