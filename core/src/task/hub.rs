//! All that is behind the lock: the worker, and the futures that wait for it.

use core::task::Waker;

use super::line::Line;
use super::matching::{Interest, Receiver};
use super::requests::Requests;
use crate::ops::IfaceOps;
use crate::{Error, Instant, Worker};

pub struct Hub<I> {
    pub worker: Worker<I>,
    /// The futures that wait for a message.
    pub receivers: Line<Interest, Receiver>,
    /// Those that wait for a request.
    pub requests: Requests,
    /// Those that wait for an event.
    pub listeners: Line<(), ()>,
    /// Those that wait for a time.
    pub sleepers: Line<Instant, ()>,
    /// The task that makes progress, while it sleeps.
    pub driver: Option<Waker>,
    /// `Ok` until nothing makes progress any more.
    pub status: Result<(), Error>,
}

impl<I: IfaceOps> Hub<I> {
    pub const fn new(worker: Worker<I>) -> Self {
        Self {
            worker,
            receivers: Line::new(),
            requests: Requests::new(),
            listeners: Line::new(),
            sleepers: Line::new(),
            driver: None,
            status: Ok(()),
        }
    }

    /// The worker, for anything that may post work, set a deadline or disarm a device. The driver
    /// is woken, because its sleep did not allow for that.
    pub fn stirred(&mut self) -> &mut Worker<I> {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
        &mut self.worker
    }

    /// Serves the futures whose wait is over. It follows everything that is done to the worker, so
    /// a new future never finds a message or a request that an earlier one waits for.
    pub fn settle(&mut self) {
        // First, because a peer that is found to have failed here concerns the others.
        if self.requests.grant(&mut self.worker) {
            self.stirred();
        }
        while let Some(message) = self.worker.next_arrival() {
            self.offer(message);
        }
        if self.worker.take_lost_peer() {
            self.wake_bereft();
        }
        // One at a time is enough, since its poll or its drop leads here again.
        if self.worker.has_event()
            && let Some(listener) = self.listeners.first()
        {
            listener.wake();
        }
        while let Some(sleeper) = self.sleepers.first()
            && sleeper.position().0 <= self.worker.now()
        {
            sleeper.wake();
        }
    }

    pub fn next_deadline(&mut self) -> Option<Instant> {
        let own = self.sleepers.first().map(|sleeper| sleeper.position().0);
        Instant::earliest(own, self.worker.next_deadline())
    }

    pub fn stop(&mut self, error: Error) {
        self.status = self.status.and(Err(error));
        self.receivers.wake_all();
        self.requests.line.wake_all();
        self.listeners.wake_all();
        self.sleepers.wake_all();
        self.worker.wake_all();
    }
}
