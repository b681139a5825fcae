//! What the tests share.

use std::thread;
use std::time::{Duration, Instant};

use rclink::{Config, Error, Event, Finished, Peer, Request, Returned, Wait};
use rclink_host::{Worker, sleep_worker};
use rclink_shm::Shm;
use rclink_tests::host::worker_with;
use rclink_tests::process::PATIENCE;

pub fn shm_worker(config: &Config) -> Worker {
    worker_with(Shm::new().unwrap(), config)
}

/// Spins, but lets a peer have the CPU.
pub fn politely() -> impl Wait {
    (PATIENCE, thread::yield_now)
}

/// Makes progress until `look` finds something, and sleeps when there is nothing to do.
#[track_caller]
pub fn sleep_until<T>(worker: &mut Worker, look: impl FnMut(&mut Worker) -> Option<T>) -> T {
    sleep_within(worker, PATIENCE, look)
}

/// As [`sleep_until`], for what may go `patience` without an event.
#[track_caller]
pub fn sleep_within<T>(
    worker: &mut Worker,
    patience: Duration,
    mut look: impl FnMut(&mut Worker) -> Option<T>,
) -> T {
    let mut last_event = Instant::now();
    loop {
        let events = worker.progress();
        if let Some(found) = look(worker) {
            return found;
        } else if events > 0 {
            last_event = Instant::now();
        } else {
            let is_woken = sleep_worker(worker, &[], patience).unwrap();
            assert!(is_woken && last_event.elapsed() < patience, "stuck: {}", worker.snapshot());
        }
    }
}

#[track_caller]
pub fn sleep_on<T: Returned>(worker: &mut Worker, request: Request<T>) -> Finished<T> {
    sleep_until(worker, |worker| worker.take(request).unwrap())
}

pub fn ended_peer(worker: &mut Worker) -> Option<(Peer, Error)> {
    match worker.next_event()? {
        Event::PeerEnded(peer, error) => Some((peer, error)),
        other => panic!("{other:?}"),
    }
}

/// Answers the other side's close.
#[track_caller]
pub fn see_off(worker: &mut Worker, peer: Peer) {
    assert_eq!(sleep_until(worker, ended_peer), (peer, Error::Closed));
    worker.close(peer, politely()).unwrap();
}
