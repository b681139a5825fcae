//! All that is behind the lock: the worker, and the futures that wait for it.

use core::task::Waker;

use super::job::{Job, Receives};
use super::wait_queue::{Visit, WaitQueue};
use crate::ops::IfaceOps;
use crate::{Error, Instant, Worker};

pub struct State<I> {
    pub worker: Worker<I>,
    /// The futures for which no request is free.
    pub jobs: WaitQueue<Job>,
    pub receives: Receives,
    /// The worker's activity, and `receives`, when those futures were last tried.
    last_tried: ((u32, usize), Receives),
    /// Those that wait for an event.
    pub listeners: WaitQueue<()>,
    /// Those that wait for a time, and a time that is no later than any of theirs.
    pub sleepers: WaitQueue<Instant>,
    pub next_alarm: Option<Instant>,
    /// The task that makes progress, while it sleeps.
    pub driver: Option<Waker>,
    /// `Ok` until nothing makes progress any more.
    pub status: Result<(), Error>,
}

impl<I: IfaceOps> State<I> {
    pub const fn new(worker: Worker<I>) -> Self {
        Self {
            worker,
            jobs: WaitQueue::EMPTY,
            receives: Receives::NONE,
            last_tried: ((0, 0), Receives::NONE),
            listeners: WaitQueue::EMPTY,
            sleepers: WaitQueue::EMPTY,
            next_alarm: None,
            driver: None,
            status: Ok(()),
        }
    }

    /// The worker, for anything that may post work, set a deadline or disarm a device. The driver
    /// is woken, because its sleep did not allow for that.
    pub fn wake_driver(&mut self) -> &mut Worker<I> {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
        &mut self.worker
    }

    /// Serves the futures whose wait is over. It follows everything that is done to the worker, so
    /// a new future never finds a message or a request that an earlier one waits for.
    pub fn settle(&mut self) {
        loop {
            let mut has_started = false;
            let now = (self.worker.activity(), self.receives);
            let has_changed = self.last_tried != now;
            self.jobs.visit(|job| {
                if !has_changed {
                    return Visit::Stop;
                }
                let is_ready = job.try_start(&mut self.worker, &mut self.receives);
                has_started |= is_ready;
                if is_ready { Visit::Wake } else { Visit::Stay }
            });
            self.last_tried = now;
            if !has_started && !self.worker.has_deferred_work() {
                break;
            }
            self.wake_driver().serve_futures();
        }
        // One at a time is enough, since its poll or its drop leads here again.
        if self.worker.has_event() {
            self.listeners.visit(|()| Visit::WakeLast);
        }
        if let Some(now) =
            self.next_alarm.and_then(|alarm| Some(self.worker.now()).filter(|&now| alarm <= now))
        {
            let mut next_alarm = None;
            self.sleepers.visit(|&mut time| {
                next_alarm = Instant::earliest(next_alarm, Some(time).filter(|&time| now < time));
                if now < time { Visit::Stay } else { Visit::Wake }
            });
            self.next_alarm = next_alarm;
        }
    }

    pub fn stop(&mut self, error: Error) {
        self.status = self.status.and(Err(error));
        self.jobs.visit(|_| Visit::Wake);
        self.listeners.visit(|()| Visit::Wake);
        self.sleepers.visit(|_| Visit::Wake);
        self.worker.wake_all();
    }
}
