//! Byte streams between Tokio workers.

use std::future::poll_fn;
use std::io::{ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::Poll;

use rclink::transport::IfaceOps;
use rclink_host::tokio::{Port, Stream, StreamListener, Worker};
use rclink_host::{Backend, connect_workers, open_worker};
use rclink_tests::protocols::*;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::{JoinSet, yield_now};

use crate::runtime::{on_both_runtimes, one_thread, plain_pair, run};

pub const PORT: Port = Port(7);
pub const INITIAL_WINDOW: usize = 64 << 10;
pub const MAX_STREAMS: usize = 16_384;

on_every_backend!(
    streams_are_echoed_whole_beside_tagged_messages,
    what_is_written_before_a_drop_is_delivered_though_the_worker_goes_too,
    a_close_sends_what_has_been_written_and_only_a_finished_stream_ends_cleanly,
);

pub fn shm_worker() -> rclink_host::Worker {
    open_worker([Backend::Shm], &Config::new()).unwrap()
}

/// Two workers with the default settings.
fn default_pair() -> [(Worker, Peer); 2] {
    let (mut a, mut b) = (shm_worker(), shm_worker());
    let (ab, ba) = connect_workers(&mut a, &mut b).unwrap();
    [(a, ab), (b, ba)].map(|(worker, peer)| (Worker::new(worker).unwrap(), peer))
}

pub async fn connected<I: IfaceOps>(
    worker: &Worker<I>,
    peer: Peer,
    listener: &mut StreamListener<I>,
) -> (Stream<I>, Stream<I>) {
    (worker.open_stream(peer, PORT).await.unwrap(), listener.accept().await.unwrap())
}

async fn echo_streams<I: IfaceOps + Send + 'static>(mut listener: StreamListener<I>) {
    while let Ok(stream) = listener.accept().await {
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(stream);
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
        });
    }
}

async fn assert_echoes<I: IfaceOps>(stream: Stream<I>, bytes: Vec<u8>) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let mut echoed = Vec::new();
    let writing = async {
        writer.write_all(&bytes).await?;
        writer.shutdown().await
    };
    tokio::try_join!(writing, reader.read_to_end(&mut echoed)).unwrap();
    assert!(echoed == bytes);
}

/// Writes until that would wait, and gives the bytes that it has written.
async fn fill<I: IfaceOps>(stream: &mut Stream<I>) -> usize {
    let mut total = 0;
    loop {
        stream.flush().await.unwrap();
        yield_now().await;
        let write = poll_fn(|it| Poll::Ready(Pin::new(&mut *stream).poll_write(it, &[1; 10_000])));
        let Poll::Ready(written) = write.await else { return total };
        total += written.unwrap();
    }
}

fn streams_are_echoed_whole_beside_tagged_messages(rig: &Rig) {
    on_both_runtimes(async || {
        let [(a, ab), (b, _)] = plain_pair(rig);
        tokio::spawn(echo_streams(b.listen_streams(PORT).unwrap()));
        let mut tasks = JoinSet::new();
        for len in [0, 1, SEVERAL, INITIAL_WINDOW + 1, 300_000] {
            let stream = a.open_stream(ab, PORT).await.unwrap();
            tasks.spawn(assert_echoes(stream, pattern(len as u64, len)));
        }
        for len in [8, SEVERAL, LARGE] {
            let sending = a.send_owned(ab, TAG, pattern(0, len));
            let (sent, received) = tokio::join!(sending, b.receive_bytes(Filter::ANY, LARGE));
            assert!(received.unwrap().1 == sent.unwrap());
        }
        tasks.join_all().await;
        assert_eq!(b.with(|b| (b.probe(Filter::ANY), b.next_event())), (None, None));
    });
}

fn what_is_written_before_a_drop_is_delivered_though_the_worker_goes_too(rig: &Rig) {
    on_both_runtimes(async || {
        let [(a, ab), (b, ba)] = plain_pair(rig);
        let (mut writer, mut reader) =
            connected(&a, ab, &mut b.listen_streams(PORT).unwrap()).await;
        let (bytes, mut read) = (pattern(1, INITIAL_WINDOW), Vec::new());
        writer.write_all(&bytes).await.unwrap();
        a.with(|a| *a.linger() = Duration::from_secs(100));
        drop((writer, a));
        reader.read_to_end(&mut read).await.unwrap();
        assert!(read == bytes && reader.peer() == ba);
    });
}

fn a_close_sends_what_has_been_written_and_only_a_finished_stream_ends_cleanly(rig: &Rig) {
    on_both_runtimes(async || {
        let [(a, ab), (b, ba)] = plain_pair(rig);
        let mut listener = b.listen_streams(PORT).unwrap();
        let (mut finished, mut whole) = connected(&a, ab, &mut listener).await;
        let (mut unfinished, mut cut) = connected(&a, ab, &mut listener).await;
        let bytes = pattern(1, INITIAL_WINDOW);
        finished.write_all(&bytes).await.unwrap();
        unfinished.write_all(&bytes).await.unwrap();
        drop(finished);
        a.close(ab).await.unwrap();
        assert_eq!(b.next_event().await, Ok(Event::PeerEnded(ba, Error::Closed)));

        let (mut first, mut second) = (Vec::new(), Vec::new());
        whole.read_to_end(&mut first).await.unwrap();
        let error = cut.read_to_end(&mut second).await.unwrap_err();
        assert!(first == bytes && second == bytes);
        assert_eq!(error.kind(), ErrorKind::ConnectionAborted);
        assert_eq!(unfinished.write(b"x").await.unwrap_err().kind(), ErrorKind::ConnectionAborted);
    });
}

#[test]
fn a_stalled_reader_holds_up_only_its_own_writer() {
    on_both_runtimes(async || {
        let [(a, ab), (b, _)] = default_pair();
        let mut listener = b.listen_streams(PORT).unwrap();
        let mut stalled = Vec::new();
        for _ in 0..40 {
            let (mut writer, reader) = connected(&a, ab, &mut listener).await;
            assert_eq!(fill(&mut writer).await, INITIAL_WINDOW);
            stalled.push((writer, reader));
        }
        tokio::spawn(echo_streams(listener));
        assert_echoes(a.open_stream(ab, PORT).await.unwrap(), pattern(1, 8 << 20)).await;
        a.send_bytes(ab, TAG, b"tagged").await.unwrap();
        assert_eq!(b.receive_bytes(Filter::ANY, 8).await.unwrap().1, b"tagged");

        let (writer, reader) = &mut stalled[0];
        reader.read_exact(&mut [0; INITIAL_WINDOW]).await.unwrap();
        writer.write_all(b"more").await.unwrap();
    });
}

#[test]
fn streams_go_on_when_unreceived_messages_have_used_all_credits_and_requests() {
    on_both_runtimes(async || {
        let open = || {
            let mut config = Config::new();
            config.worker.memory_budget = 0;
            config.worker.max_requests = 4;
            open_worker([Backend::Shm], &config).unwrap()
        };
        let (mut a, mut b) = (open(), open());
        let (ab, _) = connect_workers(&mut a, &mut b).unwrap();
        while a.try_send(ab, TAG, &[0; 256]) != Err(Error::TryAgain(Resource::PeerCredits)) {
            a.progress();
            b.progress();
        }
        while a.start_send(ab, TAG, vec![0; 1 << 20]).is_ok() {}
        *a.linger() = Duration::ZERO;
        let [a, b] = [a, b].map(|worker| Worker::new(worker).unwrap());
        tokio::spawn(echo_streams(b.listen_streams(PORT).unwrap()));
        assert_echoes(a.open_stream(ab, PORT).await.unwrap(), pattern(1, 1 << 20)).await;
    });
}

#[test]
fn a_half_closed_stream_still_reads_and_a_dropped_reader_fails_the_writer() {
    on_both_runtimes(async || {
        let [(a, ab), (b, _)] = default_pair();
        let (mut client, mut server) =
            connected(&a, ab, &mut b.listen_streams(PORT).unwrap()).await;
        client.shutdown().await.unwrap();
        assert_eq!(client.write(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
        assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
        server.write_u8(5).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 5);

        fill(&mut server).await;
        let (written, ()) = tokio::join!(biased; server.write_all(b"x"), async { drop(client) });
        assert_eq!(written.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_vectored_write_keeps_the_order_of_its_slices() {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = default_pair();
        let (mut writer, mut reader) =
            connected(&a, ab, &mut b.listen_streams(PORT).unwrap()).await;
        let parts = [0, 3, 0, 20_000, 1, 1, 9000, 0].map(|len| pattern(len as u64, len));
        let (whole, mut read) = (parts.concat(), Vec::new());
        let slices = parts.each_ref().map(|part| IoSlice::new(part));
        assert_eq!(writer.write_vectored(&slices).await.unwrap(), whole.len());
        assert_eq!(writer.write_vectored(&slices[..1]).await.unwrap(), 0);
        drop(writer);
        reader.read_to_end(&mut read).await.unwrap();
        assert!(read == whole);
    });
}

#[test]
fn an_open_is_refused_unless_a_listener_has_the_port() {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = default_pair();
        let refusal = async |peer, port| a.open_stream(peer, port).await.unwrap_err().kind();
        let listener = b.listen_streams(PORT).unwrap();
        assert_eq!(b.listen_streams(PORT).unwrap_err().kind(), ErrorKind::AddrInUse);
        assert_eq!(refusal(ab, Port(8)).await, ErrorKind::ConnectionRefused);

        let mut unaccepted = a.open_stream(ab, PORT).await.unwrap();
        drop(listener);
        assert_eq!(unaccepted.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(refusal(ab, PORT).await, ErrorKind::ConnectionRefused);

        let mut plain = shm_worker();
        let (to_plain, _) = a.with(|a| connect_workers(a, &mut plain)).unwrap();
        let driving = async {
            loop {
                plain.progress();
                yield_now().await;
            }
        };
        tokio::select! {
            kind = refusal(to_plain, PORT) => assert_eq!(kind, ErrorKind::ConnectionRefused),
            () = driving => {}
        }
    });
}

#[test]
fn an_open_that_is_dropped_is_never_accepted() {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = default_pair();
        let mut listener = b.listen_streams(PORT).unwrap();
        assert!(crate::stage::start(a.open_stream(ab, PORT)).output.is_none());
        let (mut writer, mut reader) = connected(&a, ab, &mut listener).await;
        writer.write_u8(1).await.unwrap();
        assert_eq!(reader.read_u8().await.unwrap(), 1);
    });
}

#[test]
fn the_death_of_a_peer_is_an_error_on_its_streams_and_still_an_event() {
    on_both_runtimes(async || {
        let [(a, ab), (b, ba)] = default_pair();
        let (mut doomed, mut stream) =
            connected(&a, ab, &mut b.listen_streams(PORT).unwrap()).await;
        doomed.write_all(b"last").await.unwrap();
        doomed.flush().await.unwrap();
        let mut read = Vec::new();
        let abort = async { a.with(|a| a.abort(ab)).unwrap() };
        let (ended, ()) = tokio::join!(biased; stream.read_to_end(&mut read), abort);
        assert_eq!(
            (ended.unwrap_err().kind(), &read[..]),
            (ErrorKind::ConnectionReset, &b"last"[..])
        );
        assert_eq!(stream.write(b"x").await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(stream.shutdown().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(doomed.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionAborted);
        assert!(matches!(b.next_event().await, Ok(Event::PeerEnded(peer, _)) if peer == ba));
    });
}

#[test]
fn all_the_streams_of_the_limit_work_at_once_and_dropping_one_makes_room() {
    on_both_runtimes(async || {
        let [(a, ab), (b, _)] = default_pair();
        let mut listener = b.listen_streams(PORT).unwrap();
        let opening = JoinSet::from_iter((0..MAX_STREAMS).map(|_| {
            let a = a.clone();
            async move { a.open_stream(ab, PORT).await.unwrap() }
        }));
        let mut streams = opening.join_all().await;
        assert_eq!(a.open_stream(ab, PORT).await.unwrap_err().kind(), ErrorKind::QuotaExceeded);

        for stream in &mut streams {
            stream.write_u32(7).await.unwrap();
        }
        for _ in 0..MAX_STREAMS {
            assert_eq!(listener.accept().await.unwrap().read_u32().await.unwrap(), 7);
        }
        for stream in &mut streams {
            assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
        }
        streams.pop();
        a.open_stream(ab, PORT).await.unwrap();
    });
}

#[test]
fn a_stream_can_be_dropped_inside_with() {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = default_pair();
        let (writer, mut reader) = connected(&a, ab, &mut b.listen_streams(PORT).unwrap()).await;
        a.with(|_| drop(writer));
        assert_eq!(reader.read(&mut [0]).await.unwrap(), 0);
    });
}

#[test]
fn waits_end_when_the_drivers_runtime_shuts_down() {
    let doomed = one_thread();
    let (mut listener, (mut stream, _other)) = doomed.block_on(async {
        let [(a, ab), (b, _)] = default_pair();
        let mut listener = b.listen_streams(PORT).unwrap();
        let streams = connected(&a, ab, &mut listener).await;
        (listener, streams)
    });
    run(&one_thread(), async {
        let shut_down = async { doomed.shutdown_background() };
        let (read, accepted, ()) =
            tokio::join!(biased; stream.read_u8(), listener.accept(), shut_down);
        assert_eq!(read.unwrap_err().kind(), ErrorKind::ConnectionAborted);
        assert_eq!(accepted.unwrap_err().kind(), ErrorKind::ConnectionAborted);
    });
}
