//! Futures that send owned data as it is, and that receive into a new vector.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use rclink::Pack;
use rclink::transport::RcIface;
use rclink_host::{SystemClock, allocate, connect_workers, worker_on};
use rclink_shm::Shm;
use tokio::task::yield_now;

use crate::runtime::{Worker, one_thread, open_with, plain_pair, run};
use crate::stage::*;

on_every_backend!(
    every_kind_of_source_arrives_and_comes_back,
    vectors_and_buffers_take_over_each_others_dropped_receives,
);

fn pair_with(rig: &Rig, config: &Config) -> (Worker, Peer, Worker) {
    rig.restart();
    let [mut a, mut b] = [(); 2].map(|()| open_with(rig, config, &SystemClock));
    let (ab, _) = introduce(&mut a, &mut b);
    (Worker::new(a).unwrap(), ab, Worker::new(b).unwrap())
}

fn every_kind_of_source_arrives_and_comes_back(rig: &Rig) {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = plain_pair(rig);
        for len in [0, 8, SEVERAL, LARGE] {
            let bytes = pattern(1, len);
            let sending = async {
                let (vec, shared) = (bytes.clone(), Bytes::from(bytes.clone()));
                let addresses = (vec.as_ptr(), shared.as_ptr());
                let vec = a.send_owned(ab, TAG, vec).await.unwrap();
                let shared = a.send_owned(ab, TAG, shared).await.unwrap();
                assert_eq!((vec.as_ptr(), shared.as_ptr()), addresses);
                a.send_owned(ab, TAG, ([0; 0], Arc::<[u8]>::from(vec))).await.unwrap();
            };
            let receiving = async {
                for _ in 0..3 {
                    let (_, received) = b.receive_bytes(TAG, LARGE).await.unwrap();
                    assert!(received == bytes && received.capacity() == len);
                }
            };
            tokio::join!(sending, receiving);
        }
    });
}

/// Polls `future` a few times, with the drivers running between, and then drops it.
async fn attempt<T>(polls: u64, future: impl Future<Output = T>) -> Option<T> {
    let mut task = start(future);
    for _ in 0..polls {
        yield_now().await;
        task.is_done();
    }
    yield_now().await;
    task.output
}

fn vectors_and_buffers_take_over_each_others_dropped_receives(rig: &Rig) {
    for (protocol, seed) in Protocol::ALL.into_iter().zip(1..) {
        run(&one_thread(), async {
            let ((a, ab, b), mut dice) = (pair_with(rig, &protocol.config()), Dice::new(seed));
            let messages =
                Vec::from_iter((0..40).map(|n| pattern(n, dice.pick(&[0, 8, SEVERAL, LARGE]))));
            let (sender, copies) = (a.clone(), messages.clone());
            let sending = tokio::spawn(async move {
                for message in copies {
                    sender.send_owned(ab, TAG, message).await.unwrap();
                }
            });
            let into_vector = async || b.receive_bytes(Filter::ANY, LARGE).await.unwrap().1;
            let into_buffer = async || {
                let mut buffer = room(LARGE);
                let len = b.receive(Filter::ANY, &mut buffer).await.unwrap().len;
                buffer[..len].to_vec()
            };
            let with_request = async || {
                let request = b.with(|b| b.start_receive(Filter::ANY, vec![0; LARGE])).unwrap();
                let finished = b.wait(request).await.unwrap();
                finished.data[..finished.envelope.unwrap().len].to_vec()
            };
            for message in &messages {
                let received = loop {
                    let received = match dice.below(8) {
                        0 => Some(with_request().await),
                        1 | 2 => attempt(dice.below(2), into_buffer()).await,
                        _ => attempt(dice.below(2), into_vector()).await,
                    };
                    if let Some(received) = received {
                        break received;
                    }
                };
                assert!(received == *message, "{protocol:?}");
            }
            sending.await.unwrap();
        });
    }
}

#[test]
fn owned_sends_that_wait_for_a_request_keep_their_order() {
    let s = Stage::new(&loopback_rig(), &worker_config(|config| config.worker.max_requests = 4));
    let messages = Vec::from_iter((0..12).map(|n| pattern(n, [LARGE, 8][n as usize % 2])));
    let send = |message: &Vec<u8>| start(s.a.send_owned(s.ab, TAG, message.clone()));
    let mut sends = Vec::from_iter(messages.iter().map(send));
    for message in &messages {
        let mut buffer = room(LARGE);
        let mut receiving = start(s.b.receive(TAG, &mut buffer));
        s.until("the next message", || {
            are_done(&mut sends);
            receiving.is_done()
        });
        drop(receiving);
        assert!(buffer[..message.len()] == message[..]);
    }
}

/// A datatype that counts its starts, less its finishes.
struct Counted(&'static AtomicUsize);

impl Pack for Counted {
    fn start(&mut self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed);
        LARGE
    }

    fn pack(&mut self, _: usize, into: &mut [u8]) {
        into.fill(1);
    }

    fn finish(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[test]
fn a_datatype_is_finished_once_whether_its_send_ends_or_is_dropped_at_any_stage() {
    static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
    let s = Stage::new(&loopback_rig(), &worker_config(|config| config.worker.max_requests = 4));
    let send = |_| start(s.a.send_owned(s.ab, TAG, Box::leak(Box::new(Counted(&UNFINISHED)))));
    let mut sends = Vec::from_iter((0..8).map(send));
    assert_eq!(UNFINISHED.load(Ordering::Relaxed), 8);
    let mut buffer = room(LARGE);
    let mut receiving = start(s.b.receive(TAG, &mut buffer));
    s.until("the first send", || receiving.is_done() & sends[0].is_done());
    drop(sends);
    s.settle();
    assert_eq!(UNFINISHED.load(Ordering::Relaxed), 0);
}

#[test]
fn a_long_vector_is_read_by_its_receiver_unless_that_needs_the_sender() {
    for (device, has_kernel_copies) in
        [(Shm::new as fn() -> _, true), (|| Shm::new().map(Shm::without_kernel_copies), false)]
    {
        run(&one_thread(), async {
            let config = Config::new();
            let open = || {
                let storage = allocate(config.iface_storage_bytes()).unwrap();
                let iface = RcIface::open(device().unwrap(), &config, storage, &SystemClock);
                worker_on([iface.unwrap()], &config).unwrap()
            };
            let (mut a, mut b) = (open(), open());
            let (ab, ba) = connect_workers(&mut a, &mut b).unwrap();
            let [a, b] = [a, b].map(|side| rclink_host::tokio::Worker::new(side).unwrap());
            let sending = a.send_owned(ab, TAG, pattern(1, 200_000));
            let receiving = b.receive_bytes(Filter::from_peer(ba, TAG), 1 << 20);
            let (sent, received) = tokio::join!(sending, receiving);
            assert!(received.unwrap().1 == sent.unwrap());
            let in_messages = b.inspect(|b| b.ifaces()[0].snapshot().counters.rx_am_bytes);
            assert_eq!(in_messages < 200_000, has_kernel_copies);
        });
    }
}

/// A peer could say that it has filled the vector, which would then give out old memory.
#[test]
fn a_new_vector_is_never_exposed_to_a_put() {
    for protocol in [Protocol::Put, Protocol::Split] {
        run(&one_thread(), async {
            let (a, ab, b) = pair_with(&loopback_rig(), &protocol.config());
            let sending = a.send_owned(ab, TAG, pattern(1, LARGE));
            let receiving = async {
                let source = b.incoming(TAG).await.unwrap().envelope().source;
                b.receive_bytes(Filter::from_peer(source, TAG), LARGE).await
            };
            let (sent, received) = tokio::join!(sending, receiving);
            assert!(received.unwrap().1 == sent.unwrap());
            let sender =
                a.inspect(|a| a.ifaces()[0].snapshot().endpoints().next().unwrap().counters);
            assert_eq!(sender.put, 0, "{protocol:?}");
        });
    }
}
