//! Two workers as `rclink_host` opens them, on the system's clock, that send everything unasked.

use std::time::Duration;

use rclink::{Config, Finished, Request, Returned, Tag, Threshold};
use rclink_host::loopback::{WorkerPair, worker_pair};

pub const PATIENCE: Duration = Duration::from_secs(5);
/// Lengths that go in one piece, and in several.
pub const LONE: usize = 1000;
pub const FRAGMENTED: usize = 20_000;

pub fn config() -> Config {
    let mut config = Config::new();
    config.max_endpoints = 2;
    config.worker.max_requests = 128;
    config.worker.rendezvous_threshold = Threshold::Never;
    config.worker.zcopy_threshold = Threshold::Never;
    config
}

pub fn pair() -> WorkerPair {
    worker_pair(&config()).unwrap()
}

pub fn settle(pair: &mut WorkerPair) {
    for _ in 0..100 {
        pair.a.progress();
        pair.b.progress();
    }
}

pub fn send(pair: &mut WorkerPair, tag: Tag, len: usize) {
    pair.a.send(pair.a_to_b, tag, &vec![7; len], PATIENCE).unwrap();
}

#[track_caller]
pub fn finished_on_b<T: Returned>(pair: &mut WorkerPair, request: Request<T>) -> Finished<T> {
    settle(pair);
    pair.b.take(request).unwrap().expect("the request has not ended")
}
