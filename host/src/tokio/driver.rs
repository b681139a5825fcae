//! The task that makes progress for a worker, and sleeps when there is none to make.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rclink::task::SharedWorker;
use rclink::transport::IfaceOps;
use rclink::{Error, Worker};
use tokio::task::yield_now;

use super::SystemLock;
use super::alarm::Alarm;

/// The most calls of `progress` between two yields.
const ROUNDS: usize = 16;

pub struct Driver<I: IfaceOps> {
    pub shared: Arc<SharedWorker<I, SystemLock>>,
    pub alarm: Alarm,
    pub busy_poll: Duration,
}

impl<I: IfaceOps> Driver<I> {
    pub async fn run(mut self) {
        loop {
            let woken = poll_fn(|context| self.poll_work(context)).await;
            // Even a device that has failed has its peers to fail, and their buffers to hand back.
            self.work().await;
            if let Err(error) = woken {
                return self.shared.stop(error);
            }
        }
    }

    fn poll_work(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let deadline = match self.shared.rest(context.waker()) {
            Err(Error::TryAgain(_)) => return Poll::Ready(Ok(())),
            rested => rested?,
        };
        let now = || self.shared.inspect(Worker::now);
        self.alarm.poll(context, deadline, now).map_err(|_| Error::Canceled)
    }

    /// Makes progress until there has been none for `busy_poll`.
    async fn work(&mut self) {
        let mut last_event = Instant::now();
        loop {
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
        self.shared.stop(Error::Canceled);
    }
}
