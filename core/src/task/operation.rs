//! Seeing an operation through: waiting for a request, and then for its end.

use core::mem::{replace, take};
use core::task::{Poll, Waker};

use super::errand::{Errand, Step};
use super::hub::Hub;
use super::line::Line;
use super::requests::{Job, Lane, Operation};
use super::{Lock, SharedWorker};
use crate::ops::IfaceOps;
use crate::{Buffer, Error, Peer};

impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    /// Gives an atomic's old value.
    pub(super) fn perform(
        &self,
        peer: Peer,
        operation: Operation,
        home: Option<&mut Buffer>,
    ) -> impl Future<Output = Result<u64, Error>> {
        let job = Job { peer, operation, buffer: Buffer::default(), started: None };
        self.run(Perform { home, has_begun: false }, job.lane(), job)
    }
}

struct Perform<'a> {
    /// Where the job's buffer comes from, and goes back to.
    home: Option<&'a mut Buffer>,
    has_begun: bool,
}

impl Perform<'_> {
    /// Begins the job. Gives its result if that needs no request.
    fn begin<I: IfaceOps>(&mut self, job: &mut Job, hub: &mut Hub<I>) -> Option<Result<(), Error>> {
        if let (Operation::Receive(message), Some(home)) = (job.operation, &mut self.home) {
            if let Some(request) = hub.worker.adopt_held(message) {
                hub.requests.receiving += 1;
                job.started = Some(Ok(request));
                return None;
            } else if home.capacity() == 0 && message.envelope.len > 0 {
                // A dropped receive has most likely left the buffer with another message.
                return Some(Err(Error::too_long(0)));
            } else if let Some(status) = hub.stirred().read_reserved(message, home) {
                return Some(status);
            }
        }
        if hub.status.is_err() {
            self.quit(job, hub);
            return Some(hub.status);
        }
        job.buffer = self.home.as_deref_mut().map(take).unwrap_or_default();
        if hub.requests.admit(job, &mut hub.worker) {
            hub.stirred();
        }
        None
    }

    /// Hands the job's buffer back, if it has one and there is room for it.
    fn hand_back(&mut self, job: &mut Job) {
        if let Some(home) = self.home.as_deref_mut().filter(|home| home.capacity() == 0) {
            *home = take(&mut job.buffer);
        }
    }

    /// Ends a receive whose request has ended, with the message in the job's buffer.
    fn deliver(&mut self, job: &Job, len: usize) -> Result<(), Error> {
        // If it still has a buffer of its own, it took the request over.
        let Some(home) = self.home.as_deref_mut().filter(|home| home.capacity() > 0) else {
            return Ok(());
        };
        let fits = len.min(home.len()).min(job.buffer.len());
        home[..fits].copy_from_slice(&job.buffer[..fits]);
        if fits == len { Ok(()) } else { Err(Error::Truncated) }
    }
}

impl<I: IfaceOps> Errand<I> for Perform<'_> {
    type Key = Lane;
    type Note = Job;
    type Output = Result<u64, Error>;

    fn line(hub: &mut Hub<I>) -> &mut Line<Lane, Job> {
        &mut hub.requests.line
    }

    fn step(&mut self, job: &mut Job, hub: &mut Hub<I>, waker: &Waker) -> Step<Self::Output> {
        if !replace(&mut self.has_begun, true)
            && let Some(status) = self.begin(job, hub)
        {
            return Step::Done(status.map(|()| 0));
        }
        let polled = match job.started {
            Some(Ok(request)) => hub.worker.poll_erased(request, &mut job.buffer, waker),
            Some(Err(error)) => Poll::Ready(Err(error)),
            None => Poll::Pending,
        };
        let mut result = match (polled, hub.status) {
            (Poll::Ready(result), _) => result,
            (Poll::Pending, Ok(())) if job.started.is_none() => return Step::Queue,
            (Poll::Pending, Ok(())) => return Step::Await,
            (Poll::Pending, Err(error)) => {
                self.quit(job, hub);
                return Step::Done(Err(error));
            }
        };
        if let (Operation::Receive(message), Some(Ok(_))) = (job.operation, job.started) {
            hub.requests.receiving -= 1;
            hub.stirred().discard_reserved(message);
            let delivered = self.deliver(job, message.envelope.len);
            result = result.and(delivered.map(|()| 0));
        }
        self.hand_back(job);
        Step::Done(result)
    }

    fn quit(&mut self, job: &mut Job, hub: &mut Hub<I>) {
        if let Some(Ok(request)) = job.started {
            let is_kept = if let Operation::Receive(message) = job.operation {
                hub.requests.receiving -= 1;
                hub.worker.leave_held(message)
            } else {
                false
            };
            if !is_kept {
                hub.worker.abandon_erased(request, &mut job.buffer);
            }
        }
        if matches!((job.operation, job.started), (Operation::Close, None | Some(Ok(_)))) {
            // It fails only if the close has ended, and the peer is gone already.
            let _ = hub.stirred().abort(job.peer);
        }
        self.hand_back(job);
    }
}
