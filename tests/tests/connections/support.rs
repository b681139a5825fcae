//! What the tests that use sockets share.

use std::time::Instant;

use rclink::{Config, Error, Event, Peer};
use rclink_host::connection::Listener;
use rclink_host::{Worker, sleep_worker};
use rclink_tests::Backend;
use rclink_tests::host::worker_with;
use rclink_tests::process::{Child, PATIENCE, Role};

/// A worker with the default settings, on the backend's device of this number.
pub fn worker(backend: &dyn Backend, index: usize) -> Worker {
    let config = &Config::new();
    worker_with(backend.device(index, config), config)
}

/// Starts a child, and tells it where to call.
pub fn invite(role: &Role, listener: &Listener) -> Child {
    let mut child = role.spawn();
    child.line.say_address(listener.local_addr());
    child
}

/// Sleeps and makes progress until a peer ends.
#[track_caller]
pub fn await_end(worker: &mut Worker) -> (Peer, Error) {
    let start = Instant::now();
    loop {
        worker.progress();
        if let Some(Event::PeerEnded(peer, error)) = worker.next_event() {
            return (peer, error);
        }
        assert!(sleep_worker(worker, &[], PATIENCE).unwrap() && start.elapsed() < PATIENCE);
    }
}

pub fn peers(worker: &rclink::Worker<impl rclink::transport::IfaceOps>) -> usize {
    worker.snapshot().peers().count()
}
