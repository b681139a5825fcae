//! The frames of streams. Each has the version, the kind, two zeros, a value, and the stream: twice
//! its number, plus one if the frame's receiver opened it.

use std::io::ErrorKind;

use rclink_host::tokio::{Port, Worker};
use rclink_host::{Backend, open_worker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::prelude::*;

const PORT: Port = Port(0x0102);

fn worker() -> Worker {
    Worker::new(open_worker([Backend::Shm], &Config::new()).unwrap()).unwrap()
}

#[tokio::test]
async fn a_stream_that_the_worker_opens() {
    let worker = worker();
    let other = Impostor::of(&worker);
    let (stream, ()) = tokio::join!(worker.open_stream(other.peer, PORT), async {
        fit(&other.hear().await, "01 01 0000 02010000 0200000000000000 # OPEN");
        other.say(&bytes("01 02 0000 00000000 0300000000000000 # ACCEPT")).await;
    });
    let mut stream = stream.unwrap();

    // It may send 64 KiB before it is granted more.
    assert_eq!(stream.write(b"hello").await.unwrap(), 5);
    fit(&other.hear().await, "01 03 0000 05000000 0200000000000000 'hello' # DATA");
    stream.write_all(&[0; (64 << 10) - 5]).await.unwrap();
    other.say(&bytes("01 04 0000 03000000 0300000000000000 # WINDOW")).await;
    assert_eq!(stream.write(b"hello").await.unwrap(), 3);
    stream.shutdown().await.unwrap();
    let mut left = (64 << 10) - 5;
    while left > 0 {
        left -= other.hear().await.len() - 16;
    }
    fit(&other.hear().await, "01 03 0000 03000000 0200000000000000 'hel' # DATA");
    fit(&other.hear().await, "01 05 0000 00000000 0200000000000000 # FIN");
    drop(stream);
    fit(&other.hear().await, "01 06 0000 00000000 0200000000000000 # STOP");
}

#[tokio::test]
async fn a_stream_that_the_worker_accepts() {
    let worker = worker();
    let (other, mut listener) = (Impostor::of(&worker), worker.listen_streams(PORT).unwrap());
    other.say(&bytes("01 01 0000 02010000 0200000000000000 # OPEN")).await;
    fit(&other.hear().await, "01 02 0000 00000000 0300000000000000 # ACCEPT");
    let mut stream = listener.accept().await.unwrap();

    let data = [bytes("01 03 0000 00100000 0200000000000000 # DATA"), vec![7; 4096]].concat();
    for _ in 0..4 {
        other.say(&data).await;
    }
    let mut read = [0; 16 << 10];
    stream.read_exact(&mut read).await.unwrap();
    assert!(read == [7; 16 << 10]);
    fit(&other.hear().await, "01 04 0000 00400000 0300000000000000 # WINDOW");

    other.say(&bytes("01 06 0000 00000000 0200000000000000 # STOP")).await;
    other.say(&bytes("01 05 0000 00000000 0200000000000000 # FIN")).await;
    assert_eq!(stream.read(&mut read).await.unwrap(), 0);
    assert_eq!(stream.write(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn the_resets_that_the_worker_sends() {
    let worker = worker();
    let other = Impostor::of(&worker);
    other.say(&bytes("01 01 0000 02010000 0200000000000000 # OPEN")).await;
    fit(&other.hear().await, "01 07 0000 00000000 0300000000000000 # no listener");

    let listener = worker.listen_streams(PORT).unwrap();
    other.say(&bytes("01 01 0000 02010000 0400000000000000 # OPEN")).await;
    other.say(&bytes("01 01 0000 02010000 0600000000000000 # OPEN")).await;
    other.say(&bytes("01 04 0000 00001000 0400000000000000 # too large a WINDOW")).await;
    fit(&other.hear().await, "01 02 0000 00000000 0500000000000000 # ACCEPT");
    fit(&other.hear().await, "01 02 0000 00000000 0700000000000000 # ACCEPT");
    fit(&other.hear().await, "01 07 0000 03000000 0500000000000000 # violation");
    drop(listener);
    fit(&other.hear().await, "01 07 0000 02000000 0700000000000000 # abandoned");
}

#[tokio::test]
async fn each_refusal_of_an_open() {
    let cases = [
        ("01 07 0000 00000000 0300000000000000", ErrorKind::ConnectionRefused, "does not listen"),
        ("01 07 0000 01000000 0300000000000000", ErrorKind::ConnectionRefused, "too many"),
        ("", ErrorKind::ConnectionRefused, "has no streams"),
        ("02", ErrorKind::Unsupported, "version 2, not 1; upgrade"),
    ];
    for (answer, kind, words) in cases {
        let worker = worker();
        let other = Impostor::of(&worker);
        let (opened, ()) = tokio::join!(worker.open_stream(other.peer, PORT), async {
            other.hear().await;
            other.say(&bytes(answer)).await;
        });
        let error = opened.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    }
}

#[tokio::test]
async fn a_frame_of_another_version_is_answered_with_this_one() {
    let worker = worker();
    let other = Impostor::of(&worker);
    other.say(&bytes("02 'anything'")).await;
    fit(&other.hear().await, "01");
}
