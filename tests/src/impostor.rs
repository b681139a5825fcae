//! A Tokio worker whose frames a test writes and reads by hand.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use rclink::task::{Multiplexer, PostFrame};
use rclink::{Config, Error, Peer};
use rclink_host::tokio::Worker;
use rclink_host::{Backend, connect_workers, open_worker};

#[derive(Default)]
struct Heard {
    frames: VecDeque<Vec<u8>>,
    listener: Option<Waker>,
}

struct Recorder(Arc<Mutex<Heard>>);

impl Multiplexer for Recorder {
    fn on_frame(&mut self, _: Peer, frame: &[u8]) -> Result<bool, Error> {
        let mut heard = self.0.lock().unwrap();
        heard.frames.push_back(frame.to_vec());
        heard.listener.take().into_iter().for_each(Waker::wake);
        Ok(false)
    }

    fn send_next(&mut self, _: Peer, _: PostFrame<'_>) -> Result<bool, Error> {
        Ok(false)
    }

    fn on_peer_ended(&mut self, _: Peer, _: Error) {}
}

/// One peer of a worker under test, on shared memory.
pub struct Impostor {
    /// What the worker under test calls it.
    pub peer: Peer,
    worker: Worker,
    victim: Peer,
    heard: Arc<Mutex<Heard>>,
}

impl Impostor {
    /// Connects a new one to `victim`.
    pub fn of(victim: &Worker) -> Self {
        let mut worker = open_worker([Backend::Shm], &Config::new()).unwrap();
        let (peer, victim) = victim.with(|victim| connect_workers(victim, &mut worker)).unwrap();
        let (worker, heard) = (Worker::new(worker).unwrap(), Arc::default());
        worker.with(|worker| worker.set_multiplexer(Box::new(Recorder(Arc::clone(&heard)))));
        Self { peer, worker, victim, heard }
    }

    /// Sends a frame, and yields for as long as there is no room for it.
    pub async fn say(&self, frame: &[u8]) {
        let post = || self.worker.with(|worker| worker.try_send_frame(self.victim, [frame, &[]]));
        let sent = poll_fn(|context| match post() {
            Err(Error::TryAgain(_)) => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
            sent => Poll::Ready(sent),
        });
        sent.await.unwrap();
    }

    /// Waits for the next frame.
    pub async fn hear(&self) -> Vec<u8> {
        poll_fn(|context| {
            let mut heard = self.heard.lock().unwrap();
            heard.listener = Some(context.waker().clone());
            heard.frames.pop_front().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl std::fmt::Debug for Impostor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Impostor").field("peer", &self.peer).finish_non_exhaustive()
    }
}
