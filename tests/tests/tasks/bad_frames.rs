//! Peers that break the protocol of streams.

use std::io::ErrorKind;

use rclink_host::connect_workers;
use rclink_host::tokio::{Stream, StreamListener, Worker};
use rclink_tests::protocols::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::yield_now;

use crate::runtime::{one_thread, run};
use crate::streams::{INITIAL_WINDOW, MAX_STREAMS, PORT, connected, shm_worker};

const OPEN: u8 = 1;
const ACCEPT: u8 = 2;
const DATA: u8 = 3;
const WINDOW: u8 = 4;
const FIN: u8 = 5;
const RESET: u8 = 7;
const BUSY: u32 = 1;
const VIOLATION: Error = Error::ConnectionLost(Fault::Protocol);

/// A frame of a stream that its sender has opened.
fn frame(kind: u8, value: u32, number: usize, payload: &[u8]) -> Vec<u8> {
    let stream = 2 * number as u64;
    [&[1, kind, 0, 0][..], &value.to_le_bytes(), &stream.to_le_bytes(), payload].concat()
}

fn open(number: usize) -> Vec<u8> {
    frame(OPEN, PORT.0.into(), number, &[])
}

fn victim() -> (Worker, StreamListener) {
    let worker = Worker::new(shm_worker()).unwrap();
    let listener = worker.listen_streams(PORT).unwrap();
    (worker, listener)
}

async fn accepted(from: &Impostor, number: usize, listener: &mut StreamListener) -> Stream {
    from.say(&open(number)).await;
    listener.accept().await.unwrap()
}

async fn assert_serves_another(victim: &Worker, listener: &mut StreamListener) {
    let mut healthy = shm_worker();
    let (_, to_victim) = victim.with(|victim| connect_workers(victim, &mut healthy)).unwrap();
    let healthy = Worker::new(healthy).unwrap();
    let (mut writer, mut reader) = connected(&healthy, to_victim, listener).await;
    writer.write_u8(9).await.unwrap();
    assert_eq!(reader.read_u8().await.unwrap(), 9);
}

#[test]
fn a_frame_that_breaks_the_rules_of_a_stream_costs_only_that_stream() {
    let overrun = vec![frame(DATA, 4096, 1, &[0; 4096]); INITIAL_WINDOW / 4096 + 1];
    let cases = [
        (overrun, "more than its window"),
        (vec![frame(FIN, 0, 1, &[]), frame(DATA, 1, 1, b"x")], "more after its end"),
        (vec![frame(WINDOW, u32::MAX, 1, &[])], "a window that is too large"),
        (vec![frame(ACCEPT, 0, 1, &[])], "an answer to no open"),
    ];
    for (frames, words) in cases {
        run(&one_thread(), async {
            let (victim, mut listener) = victim();
            let impostor = Impostor::of(&victim);
            let mut broken = accepted(&impostor, 1, &mut listener).await;
            let mut other = accepted(&impostor, 2, &mut listener).await;
            for frame in &frames {
                impostor.say(frame).await;
            }
            impostor.say(&frame(DATA, 1, 2, &[9])).await;
            assert_eq!(other.read_u8().await.unwrap(), 9);
            let mut read = Vec::new();
            let error = broken.read_to_end(&mut read).await.unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains(words));
            assert!(read.len() <= INITIAL_WINDOW);
        });
    }
}

#[test]
fn a_frame_that_makes_no_sense_costs_only_its_peer() {
    let cases = [
        frame(DATA, 5, 1, b"four"),
        frame(DATA, 3, 1, b"four"),
        frame(DATA, 1, 2, b"x"),
        frame(FIN, 0, 1, b"x"),
        frame(FIN, 0, 0, &[]),
        frame(RESET, 99, 1, &[]),
        frame(99, 0, 1, &[]),
        open(1),
        open(2)[..15].to_vec(),
    ];
    for bytes in cases {
        run(&one_thread(), async {
            let (victim, mut listener) = victim();
            let impostor = Impostor::of(&victim);
            let mut stream = accepted(&impostor, 1, &mut listener).await;
            impostor.say(&bytes).await;
            let error = stream.read_u8().await.unwrap_err();
            assert_eq!(error.downcast::<Error>().unwrap(), VIOLATION);
            assert_eq!(victim.next_event().await, Ok(Event::PeerEnded(impostor.peer, VIOLATION)));
            assert_serves_another(&victim, &mut listener).await;
        });
    }
}

#[test]
fn opens_beyond_the_limit_are_refused_and_other_peers_are_not() {
    run(&one_thread(), async {
        let (victim, mut listener) = victim();
        let impostor = Impostor::of(&victim);
        let mut held = Vec::new();
        for number in 1..=MAX_STREAMS + 1 {
            impostor.say(&open(number)).await;
        }
        for _ in 0..MAX_STREAMS {
            assert_eq!(impostor.hear().await[1], ACCEPT);
            held.push(listener.accept().await.unwrap());
        }
        assert_eq!(impostor.hear().await[..8], frame(RESET, BUSY, 0, &[])[..8]);
        assert_serves_another(&victim, &mut listener).await;
    });
}

#[test]
fn a_peer_that_floods_opens_and_takes_no_answer_is_cut_off() {
    run(&one_thread(), async {
        let (victim, mut listener) = victim();
        let mut deaf = shm_worker();
        let (peer, to_victim) = victim.with(|victim| connect_workers(victim, &mut deaf)).unwrap();
        let mut number = 1;
        while victim.inspect(|victim| victim.status(peer)).is_ok() {
            assert!(number < 3 * MAX_STREAMS, "the refusals have no bound");
            let unwanted = frame(OPEN, 1, number, &[]);
            number += usize::from(deaf.try_send_frame(to_victim, [&unwanted, &[]]).is_ok());
            // It completes its connection, and then never polls again.
            if number < 10 {
                deaf.progress();
            }
            yield_now().await;
        }
        assert_eq!(victim.next_event().await, Ok(Event::PeerEnded(peer, VIOLATION)));
        assert_serves_another(&victim, &mut listener).await;
    });
}
