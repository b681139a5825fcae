//! Two shared workers, and tasks that are polled only when they have been woken.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

pub use rclink_tests::protocols::*;

pub type Shared = rclink::task::SharedWorker<Iface>;

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(crate) struct Task<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    is_woken: Arc<Flag>,
    pub polls: usize,
    pub output: Option<T>,
}

/// Polls `future` for the first time.
pub(crate) fn start<'a, T>(future: impl Future<Output = T> + 'a) -> Task<'a, T> {
    let is_woken = Arc::new(Flag(true.into()));
    let mut task = Task { future: Box::pin(future), is_woken, polls: 0, output: None };
    task.is_done();
    task
}

impl<T> Task<'_, T> {
    /// Polls it if it has been woken.
    pub fn is_done(&mut self) -> bool {
        if self.output.is_none() && self.is_woken.take() {
            self.polls += 1;
            let waker = Waker::from(self.is_woken.clone());
            if let Poll::Ready(output) = self.future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                self.output = Some(output);
            }
        }
        self.output.is_some()
    }

    /// Has the next poll come with another waker, as when a future moves between tasks.
    pub fn migrate(&mut self) {
        self.is_woken = Arc::new(Flag(true.into()));
    }
}

/// Polls all that have been woken, the last first, so that no order comes of the polling.
pub(crate) fn are_done<T>(tasks: &mut [Task<'_, T>]) -> bool {
    tasks.iter_mut().rev().filter_map(|task| (!task.is_done()).then_some(())).count() == 0
}

/// In most scenarios `a` sends and `b` receives.
pub(crate) struct Stage {
    pub a: Shared,
    pub b: Shared,
    pub ab: Peer,
    pub ba: Peer,
    pub clock: &'static TestClock,
    max_requests: usize,
}

impl Stage {
    pub fn new(rig: &Rig, config: &Config) -> Self {
        rig.restart();
        let open = || rclink_host::worker_on([rig.node(config).iface], config).unwrap();
        let (mut a, mut b) = (open(), open());
        let (ab, ba) = introduce(&mut a, &mut b);
        let max_requests = config.worker.max_requests as usize;
        Self { a: Shared::new(a), b: Shared::new(b), ab, ba, clock: rig.clock, max_requests }
    }

    /// Another connection between the two.
    pub fn introduce(&self) -> (Peer, Peer) {
        self.a.with(|a| self.b.with(|b| introduce(a, b)))
    }

    #[track_caller]
    pub fn until(mut self: &Self, what: &str, mut condition: impl FnMut() -> bool) {
        Drive::until(&mut self, what, |_| condition());
    }

    #[track_caller]
    pub fn settle(mut self: &Self) {
        Drive::settle(&mut self);
    }

    pub fn step(mut self: &Self) {
        Drive::poll(&mut self);
    }

    #[track_caller]
    pub fn finish<T>(&self, mut task: Task<'_, T>) -> T {
        self.until("a task", || task.is_done());
        task.output.unwrap()
    }

    #[track_caller]
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.finish(start(future))
    }

    /// Has `a` send `bytes`, with no task to wait for it.
    pub fn tell(&self, label: impl Into<Label>, bytes: &[u8]) {
        self.a.with(|a| {
            let send = a.start_send(self.ab, label, plain(bytes)).unwrap();
            a.abandon(send).unwrap();
        });
    }

    /// Waits until neither side holds a request or a message.
    #[track_caller]
    pub fn until_idle(&self) {
        let is_idle = |worker: &Worker| {
            let snapshot = worker.snapshot();
            (snapshot.free_requests, snapshot.stored_messages) == (self.max_requests, 0)
        };
        self.until("all to be given back", || self.a.inspect(is_idle) && self.b.inspect(is_idle));
    }
}

impl Drive for &Stage {
    fn poll(&mut self) -> usize {
        self.a.progress() + self.b.progress()
    }

    fn clock(&self) -> &'static TestClock {
        self.clock
    }

    fn describe(&self) -> String {
        let describe = |worker: &Worker| worker.snapshot().to_string();
        format!("a: {}b: {}", self.a.inspect(describe), self.b.inspect(describe))
    }
}

pub fn room(len: usize) -> Buffer {
    plain(&vec![0; len])
}

pub async fn send(worker: &Shared, to: Peer, tag: Tag, bytes: Vec<u8>) -> Result<(), Error> {
    worker.send(to, tag, &mut plain(&bytes)).await
}

pub async fn receive(worker: &Shared, wanted: impl Into<rclink::Wanted>) -> Result<Vec<u8>, Error> {
    let mut buffer = room(LARGE);
    let envelope = worker.receive(wanted, &mut buffer).await?;
    Ok(buffer[..envelope.len].to_vec())
}
