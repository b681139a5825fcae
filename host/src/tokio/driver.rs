//! The task that makes progress for a worker, and sleeps when there is none to make.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rclink::task::SharedWorker;
use rclink::transport::IfaceOps;
use rclink::{Error, Worker};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::SystemLock;
use super::alarm::Alarm;
use super::stream::Streams;
use crate::descriptor::for_polling;

/// The most calls of `progress` between two yields.
const ROUNDS: usize = 16;

/// How often the worker is polled when it cannot sleep on its descriptors, as while it drains.
const POLL_PERIOD: Duration = Duration::from_millis(1);

pub type Chore<I> = Box<dyn FnOnce(&mut Worker<I>) + Send>;

pub struct Driver<I: IfaceOps> {
    pub shared: Arc<SharedWorker<I, SystemLock>>,
    pub streams: Streams,
    pub alarm: Alarm,
    /// The alarm has the connector's descriptor. A worker can get its name at any time.
    pub watches_connector: bool,
    pub busy_poll: Duration,
    pub chores: UnboundedReceiver<Chore<I>>,
}

/// Why the driver does not sleep.
enum Wakeup {
    /// It has had work for a whole turn, or is to look for more before it sleeps.
    Busy,
    /// Its descriptor or its timer has gone off while it was awake, or it has done a chore.
    Again,
}

impl<I: IfaceOps> Driver<I> {
    pub async fn run(mut self) {
        while !self.chores.is_closed() {
            match poll_fn(|context| self.poll_work(context)).await {
                Ok(Wakeup::Busy) => self.work().await,
                Ok(Wakeup::Again) => yield_now().await,
                Err(error) => {
                    // Even when every device has failed, there are peers to fail, and their buffers to hand back.
                    self.work().await;
                    return self.stop(error);
                }
            }
        }
        self.drain().await;
    }

    fn stop(&self, error: Error) {
        self.shared.stop(error);
        self.streams.stop(error);
    }

    /// Does what dropping the worker would, without blocking the runtime. If that shuts down
    /// meanwhile, dropping the worker takes over.
    async fn drain(&mut self) {
        let (start, linger) = (Instant::now(), self.shared.with(|worker| *worker.linger()));
        while !self.shared.with(Worker::poll_drained) && start.elapsed() < linger {
            if self.shared.progress() == 0 { sleep(POLL_PERIOD).await } else { yield_now().await }
        }
        self.shared.with(|worker| *worker.linger() = Duration::ZERO);
    }

    /// Makes progress, and is pending once the driver can sleep.
    ///
    /// It goes back to sleep with no yield after a little work, since a yield costs a system call,
    /// and on the multi-threaded runtime wakes another thread.
    fn poll_work(&mut self, context: &mut Context<'_>) -> Poll<Result<Wakeup, Error>> {
        if let Poll::Ready(chore) = self.chores.poll_recv(context) {
            chore.into_iter().for_each(|chore| self.shared.with(chore));
            return Poll::Ready(Ok(Wakeup::Again));
        }
        self.alarm.take_edges(context);
        let rounds = if self.busy_poll.is_zero() { ROUNDS } else { 1 };
        let mut rests = std::iter::repeat_with(|| self.shared.rest(context.waker())).take(rounds);
        let Some(rested) = rests.find(|rested| !matches!(rested, Err(Error::TryAgain(_)))) else {
            return Poll::Ready(Ok(Wakeup::Busy));
        };
        let mut deadline = rested?;
        self.shared.inspect(|worker| {
            if let Some(connector) = worker.connector().filter(|_| !self.watches_connector) {
                let descriptor = connector.descriptor();
                self.watches_connector =
                    for_polling(&descriptor).is_some_and(|it| self.alarm.add(it).is_ok());
                // The process has no descriptor to spare, so the timer stands in until it has.
                let retry = (!self.watches_connector).then(|| worker.now() + POLL_PERIOD);
                deadline = rclink::Instant::earliest(deadline, retry);
            }
            // The descriptor of a device that has failed may stay readable.
            let failed = worker
                .ifaces()
                .iter()
                .enumerate()
                .filter(|(_, iface)| iface.device_status().is_err());
            failed.for_each(|(index, _)| self.alarm.forget(index));
        });
        let now = || self.shared.inspect(Worker::now);
        self.alarm
            .poll(context, deadline, now)
            .map(|rung| rung.map(|()| Wakeup::Again).map_err(|_| Error::Canceled))
    }

    /// Makes progress until there has been none for `busy_poll`.
    async fn work(&mut self) {
        let mut last_event = Instant::now();
        while self.chores.is_empty() && !self.chores.is_closed() {
            yield_now().await;
            if (0..ROUNDS).take_while(|_| self.shared.progress() > 0).count() > 0 {
                last_event = Instant::now();
            } else if last_event.elapsed() >= self.busy_poll {
                return;
            }
        }
    }
}

/// The runtime may shut down while tasks of another still have handles.
impl<I: IfaceOps> Drop for Driver<I> {
    fn drop(&mut self) {
        self.stop(Error::Canceled);
    }
}
