//! All that is behind the lock: the worker, and the futures that wait for it.

use core::task::Waker;

use super::job::{Job, Receives};
use super::wait_queue::{Visit, WaitQueue};
use crate::ops::IfaceOps;
use crate::unwind::guarded;
use crate::worker::{Holding, Orphans, Parcel};
use crate::{Error, Instant, MAX_DEVICES, Peer, Worker};

type StartJob<I> = fn(&mut Job, &mut Worker<I>, &mut Receives) -> bool;

pub struct State<I> {
    pub worker: Worker<I>,
    pub waiters: Waiters,
    /// The worker's activity, and `receives`, when the jobs were last tried.
    last_tried: ((u32, usize), Receives),
    /// [`Job::try_start`], once a job has waited. A program that starts its own requests and only
    /// waits for them never sets it, and so does not link every operation.
    pub start_job: Option<StartJob<I>>,
    /// `Ok` until nothing makes progress any more.
    pub status: Result<(), Error>,
    /// For each iface, whether the driver sleeps on the edges of its descriptor.
    pub uses_edges: [bool; MAX_DEVICES],
}

/// What a future needs in order to leave, which it can do even while the worker is lent out.
pub struct Waiters {
    /// The futures for which no request is free.
    pub jobs: WaitQueue<Job>,
    pub receives: Receives,
    /// Those that wait for an event.
    pub listeners: WaitQueue<()>,
    /// Those that wait for a time, and a time that is no later than any of theirs.
    pub sleepers: WaitQueue<Instant>,
    pub next_alarm: Option<Instant>,
    /// The task that makes progress, while it sleeps.
    pub driver: Option<Waker>,
    pub sleeps_until: Option<Instant>,
    pub orphans: Option<Orphans>,
}

impl Waiters {
    /// This precedes anything that may post work, set a deadline or disarm a device, because the
    /// driver's sleep did not allow for that.
    pub fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    /// Whether the driver's sleep ends in time for `deadline`.
    fn wakes_by(&self, deadline: Option<Instant>) -> bool {
        deadline.is_none_or(|due| self.sleeps_until.is_some_and(|end| end <= due))
    }

    /// Gives up a holding: at once if `worker` is at hand, and otherwise when that comes back.
    pub fn release(
        &mut self,
        worker: Option<&mut Worker<impl IfaceOps>>,
        holding: Holding,
    ) -> Option<Parcel> {
        if let Holding::Request(_) = holding {
            self.wake_driver();
        }
        if let Some(worker) = worker {
            return worker.release(holding);
        }
        self.orphans.as_mut()?.push(holding);
        None
    }
}

impl<I: IfaceOps> State<I> {
    pub const fn new(mut worker: Worker<I>) -> Self {
        let waiters = Waiters {
            jobs: WaitQueue::EMPTY,
            receives: Receives::NONE,
            listeners: WaitQueue::EMPTY,
            sleepers: WaitQueue::EMPTY,
            next_alarm: None,
            driver: None,
            sleeps_until: None,
            orphans: worker.orphans().take(),
        };
        Self {
            worker,
            waiters,
            last_tried: ((0, 0), Receives::NONE),
            start_job: None,
            status: Ok(()),
            uses_edges: [false; MAX_DEVICES],
        }
    }

    /// Wakes the driver after a send to `peer`, unless its sleep allows for that. To wake it costs a
    /// poll of its task, and on a runtime of several threads often the wake-up of another.
    pub fn after_send(&mut self, peer: Peer) {
        let may_sleep_on = self.waiters.driver.is_some()
            && self.worker.armed_iface_of(peer).is_some_and(|iface| self.uses_edges[iface])
            && self.waiters.wakes_by(self.worker.next_deadline());
        if !may_sleep_on {
            self.waiters.wake_driver();
        }
    }

    /// Runs `action` and then settles, with one doorbell for all that those post.
    pub fn batch<R>(&mut self, action: impl FnOnce(&mut Self) -> R) -> R {
        self.worker.hold_doorbells();
        let settled = |state: &mut Self| {
            let result = action(state);
            state.settle();
            result
        };
        let result = guarded(self, settled, |state| state.worker.ring_doorbells());
        self.worker.ring_doorbells();
        result
    }

    /// Serves the futures whose wait is over. It follows everything that is done to the worker, so
    /// a new future never finds a message or a request that an earlier one waits for.
    pub fn settle(&mut self) {
        let Self { worker, waiters, .. } = self;
        while let Some(holding) = waiters.orphans.as_mut().and_then(Orphans::pop) {
            worker.release(holding);
        }
        loop {
            let mut has_started = false;
            let now = (worker.activity(), waiters.receives);
            if let Some(start_job) = self.start_job.filter(|_| self.last_tried != now) {
                waiters.jobs.visit(|job| {
                    let is_ready = start_job(job, worker, &mut waiters.receives);
                    has_started |= is_ready;
                    if is_ready { Visit::Wake } else { Visit::Stay }
                });
            }
            self.last_tried = now;
            if !has_started && !worker.has_deferred_work() {
                break;
            }
            waiters.wake_driver();
            worker.serve_futures();
        }
        // A receive that has been started or dropped may have set a timer, or named a lazy peer.
        if !waiters.wakes_by(worker.next_timer()) || worker.wants_connection() {
            waiters.wake_driver();
        }
        // One at a time is enough, since its poll or its drop leads here again.
        if worker.has_event() {
            waiters.listeners.visit(|()| Visit::WakeLast);
        }
        if let Some(now) =
            waiters.next_alarm.and_then(|alarm| Some(worker.now()).filter(|&now| alarm <= now))
        {
            let mut next_alarm = None;
            waiters.sleepers.visit(|&mut time| {
                next_alarm = Instant::earliest(next_alarm, Some(time).filter(|&time| now < time));
                if now < time { Visit::Stay } else { Visit::Wake }
            });
            waiters.next_alarm = next_alarm;
        }
    }

    pub fn stop(&mut self, error: Error) {
        self.status = self.status.and(Err(error));
        self.waiters.jobs.visit(|_| Visit::Wake);
        self.waiters.listeners.visit(|()| Visit::Wake);
        self.waiters.sleepers.visit(|_| Visit::Wake);
        self.worker.wake_all();
    }
}
