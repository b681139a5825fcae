//! Ifaces, workers and memory on several threads, for ThreadSanitizer to watch.

use std::thread;

use rclink::task::{ByteStream, Local, SharedWorker};
use rclink::{Access, Atomic, AtomicMode, Region, Shared};
use rclink_host::loopback::worker_pair;
use rclink_host::{allocate, allocate_for, connect_workers, open_worker};

use crate::prelude::*;

const PATIENCE: Duration = Duration::from_secs(120);

fn patiently() -> impl rclink::Wait {
    (PATIENCE, thread::yield_now)
}

const _: () = {
    const fn send<T: Send>() {}
    const fn sync<T: Send + Sync>() {}
    send::<Worker>();
    send::<SharedWorker<Iface, Local>>();
    sync::<SharedWorker<Iface, Shared<()>>>();
    sync::<Shared<Worker>>();
    sync::<(Buffer, Region)>();
};

/// It only has to compile: a task of a multi-threaded runtime can run the handshake.
fn _the_handshake_is_send(
    worker: &SharedWorker<Iface, Shared<()>>,
    stream: &mut (impl ByteStream + Send),
) {
    let _: &dyn Send = &async {
        _ = worker.connect_over(stream, PATIENCE).await;
        _ = worker.accept_over(stream, PATIENCE).await;
    };
}

/// Each side has a thread. Slices go there and back, and are rewritten as soon as they are free.
fn echo<I: IfaceOps>(a: (rclink::Worker<I>, Peer), b: (rclink::Worker<I>, Peer), len: usize) {
    const ROUNDS: u8 = 20;
    let ((mut a, ab), (mut b, ba)) = (a, b);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut room = vec![0; len];
            for _ in 0..ROUNDS {
                b.receive(TAG, &mut room, patiently()).unwrap();
                b.send(ba, TAG, &room, patiently()).unwrap();
            }
            b.close(ba, patiently()).unwrap();
        });
        let mut bytes = vec![0; len];
        for round in 1..=ROUNDS {
            bytes.fill(round);
            a.send(ab, TAG, &bytes, patiently()).unwrap();
            bytes.fill(0);
            a.receive(TAG, &mut bytes, patiently()).unwrap();
            assert!(bytes.iter().all(|&byte| byte == round));
        }
        while a.status(ab).is_ok() {
            a.progress();
            thread::yield_now();
        }
    });
}

#[test]
fn lent_slices_cross_threads_on_loopback() {
    for protocol in Protocol::ALL {
        let p = worker_pair(&protocol.config()).unwrap();
        echo((p.a, p.a_to_b), (p.b, p.b_to_a), protocol.typical_len());
    }
}

#[test]
fn lent_slices_cross_threads_on_shared_memory() {
    for protocol in Protocol::ALL {
        let open = |()| open_worker([rclink_host::Backend::Shm], &protocol.config()).unwrap();
        let [mut a, mut b] = [(); 2].map(open);
        let (ab, ba) = connect_workers(&mut a, &mut b).unwrap();
        echo((a, ab), (b, ba), protocol.typical_len());
    }
}

#[test]
fn a_word_orders_the_bytes_that_another_thread_has_put() {
    const ROUNDS: u64 = 100;
    let mut p = worker_pair(&defaults()).unwrap();
    let mut region = Region::with_atomic_mode(allocate(8 + SEVERAL).unwrap(), AtomicMode::Cpu);
    let key = p.b.expose(&mut region, Access::all()).unwrap();
    thread::scope(|scope| {
        // The word is odd while the bytes are the owner's to read.
        let writer = scope.spawn(|| {
            for round in 0..ROUNDS {
                p.a.put(p.a_to_b, &key, 8, &[round as u8; SEVERAL], patiently()).unwrap();
                p.a.flush(p.a_to_b, patiently()).unwrap();
                let mut add = |n| p.a.atomic(p.a_to_b, &key, 0, Atomic::Add(n), patiently());
                add(1u64).unwrap();
                while add(0).unwrap() % 2 == 1 {
                    thread::yield_now();
                }
            }
        });
        let (mut bytes, mut round) = ([0; SEVERAL], 0);
        while !writer.is_finished() {
            p.b.progress();
            if region.load::<u64>(0).unwrap() % 2 == 1 {
                region.read(8, &mut bytes).unwrap();
                assert!(bytes == [round as u8; SEVERAL]);
                region.update(0, Atomic::Add(1u64)).unwrap();
                round += 1;
            }
            thread::yield_now();
        }
        assert_eq!(round, ROUNDS);
    });
}

#[test]
fn the_parts_of_a_buffer_and_its_iface_can_be_dropped_on_any_threads() {
    for _ in 0..20 {
        let mut p = worker_pair(&Config::small()).unwrap();
        let mut first = allocate_for(&mut p.a, 128).unwrap();
        let second = first.split_off(64).unwrap();
        thread::scope(|scope| {
            for (mut part, byte) in [(first, 1), (second, 2)] {
                scope.spawn(move || {
                    part.fill(byte);
                    thread::yield_now();
                    assert_eq!(part[..], [byte; 64]);
                });
            }
            scope.spawn(move || drop(p));
        });
    }
}
