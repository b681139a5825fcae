//! What the tests that use sockets share.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rclink::{Config, Error, Event, Peer};
use rclink_host::connection::{Listener, listen};
use rclink_host::{Worker, iface_on, sleep_worker, worker_on};
use rclink_tests::Backend;
use rclink_tests::process::{Child, PATIENCE, Role};
use rustix::event::{PollFd, PollFlags, poll};

/// A worker with the default settings, on the backend's device of this number.
pub fn worker(backend: &dyn Backend, index: usize) -> Worker {
    let config = &Config::new();
    worker_on([iface_on(backend.device(index, config), config).unwrap()], config).unwrap()
}

/// It drops no client for being slow on a loaded machine.
pub fn patient_listener() -> Listener {
    listen("127.0.0.1:0").unwrap().with_timeout(PATIENCE)
}

/// Starts a child, and tells it where to call.
pub fn invite(role: &Role, listener: &Listener) -> Child {
    let mut child = role.spawn();
    child.line.say_address(listener.local_addr());
    child
}

pub fn is_readable(descriptor: impl AsFd, within: Duration) -> bool {
    let watched = &mut [PollFd::new(&descriptor, PollFlags::IN)];
    poll(watched, Some(&within.try_into().unwrap())).unwrap() > 0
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
