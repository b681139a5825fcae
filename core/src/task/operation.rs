//! Seeing a future's operation through: waiting for a request, and then for its end.

use core::mem::take;
use core::task::Waker;

use super::cargo::{Cargo, Home};
use super::future::{Procedure, Step};
use super::job::{Job, Operation, Stage};
use super::state::{State, Waiters};
use super::wait_queue::{Visit, WaitQueue};
use super::{Lock, SharedWorker};
use crate::ops::IfaceOps;
use crate::worker::Reception;
use crate::{
    Buffer, Claimed, Envelope, Error, Finished, Peer, ReceiveError, Request, Wanted, Worker,
};

/// What an operation that succeeds gives.
pub enum Outcome {
    /// An atomic's old value, or zero.
    Value(u64),
    Received(Envelope),
    /// The message of a receive that has no buffer.
    Reserved(Claimed),
}

type Output = Result<Outcome, ReceiveError>;

impl Outcome {
    /// That of a receive that has a buffer.
    pub fn envelope(self) -> Result<Envelope, ReceiveError> {
        if let Self::Received(envelope) = self { Ok(envelope) } else { Err(Error::Canceled.into()) }
    }
}

impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    /// Performs `operation` with the data in `home`, if it has any.
    pub(super) fn perform(
        &self,
        operation: Operation,
        home: Home<'_>,
    ) -> impl Future<Output = Output> {
        let stage = if let Operation::Receive(message, _) = operation {
            Stage::Reserved(message)
        } else {
            Stage::Waiting
        };
        let wanted = if let Operation::Match(wanted) = operation { Some(wanted) } else { None };
        self.run(
            Perform { home, wanted, has_begun: false },
            Job { operation, stage, cargo: Cargo::default() },
        )
    }
}

impl<I: IfaceOps> State<I> {
    /// Whether an operation to `peer` is waiting for a request.
    pub fn has_waiting(&mut self, peer: Option<Peer>) -> bool {
        let mut found = false;
        self.waiters.jobs.visit(|job| {
            found = peer.is_some() && job.operation.peer() == peer;
            if found || peer.is_none() { Visit::Stop } else { Visit::Stay }
        });
        found
    }
}

struct Perform<'a> {
    home: Home<'a>,
    /// What a receive asked for, in case it has to look again.
    wanted: Option<Wanted>,
    has_begun: bool,
}

impl Perform<'_> {
    /// Takes the job one stage further. Gives `None` if it can go on at once.
    fn advance<I: IfaceOps>(
        &mut self,
        job: &mut Job,
        state: &mut State<I>,
        waker: &Waker,
    ) -> Option<Step<Output>> {
        let reserved = match job.stage {
            Stage::Reserved(message) => Some(message),
            Stage::Started(request) if self.wanted.is_some() => state.worker.reservation(request),
            _ => None,
        };
        // One peer's messages are received in order, even if an earlier one has been put back.
        if let (Some(message), Some(wanted @ Wanted::Matching(filter))) = (reserved, self.wanted)
            && state.worker.is_superseded(message, &filter)
            && (matches!(job.stage, Stage::Reserved(_)) || !state.worker.is_held(message))
        {
            job.undo(&mut state.waiters, Some(&mut state.worker));
            job.operation = Operation::Match(wanted);
            // If the device has yet to let go of an elastic room, the caller brings another.
            let has_lost_room = matches!(&job.cargo, Cargo::Parcel(room) if room.is_empty());
            return has_lost_room.then(|| Step::Done(Err(Error::Withdrawn.into())));
        }
        let result = match job.stage {
            Stage::Waiting => return Self::start(job, state),
            Stage::Refused(error) => Err(error.into()),
            Stage::Reserved(message) if matches!(self.home, Home::None) => {
                Ok(Outcome::Reserved(message))
            }
            Stage::Reserved(message) => self.receive(job, state, message)?,
            Stage::Started(request) if state.worker.is_finished(request) != Ok(true) => {
                return Some(
                    match state.status.and_then(|()| state.worker.set_waker(request, waker)) {
                        Ok(()) => Step::Await,
                        Err(error) => Self::give_up(job, state, error),
                    },
                );
            }
            Stage::Started(request) => Self::take(job, state, request)?,
        };
        if let (
            Err(ReceiveError { error: Error::Withdrawn, .. }),
            Some(wanted @ Wanted::Matching(_)),
        ) = (&result, self.wanted)
        {
            job.operation = Operation::Match(wanted);
            job.stage = Stage::Waiting;
            return None;
        }
        Some(Step::Done(result))
    }

    fn start<I: IfaceOps>(job: &mut Job, state: &mut State<I>) -> Option<Step<Output>> {
        let peer = job.operation.peer();
        // What has arrived can still be received when nothing makes progress any more.
        let may_start = (state.status.is_ok() || peer.is_none()) && !state.has_waiting(peer);
        if may_start && job.try_start(&mut state.worker, &mut state.waiters.receives) {
            match job.operation {
                Operation::Send(to, _) => state.after_send(to),
                Operation::Match(_) | Operation::Receive(..) => {}
                _ => state.waiters.wake_driver(),
            }
            return None;
        }
        state.start_job = Some(Job::try_start);
        Some(state.status.map_or_else(|error| Self::give_up(job, state, error), |()| Step::Queue))
    }

    fn give_up<I: IfaceOps>(job: &mut Job, state: &mut State<I>, error: Error) -> Step<Output> {
        job.undo(&mut state.waiters, Some(&mut state.worker));
        Step::Done(Err(error.into()))
    }

    /// Receives a reserved message if it is all here, and otherwise sees to a request for it.
    fn receive<I: IfaceOps>(
        &self,
        job: &mut Job,
        state: &mut State<I>,
        message: Claimed,
    ) -> Option<Output> {
        if !matches!(job.operation, Operation::Receive(..)) {
            job.operation = Operation::Receive(message, self.wanted.and_then(Wanted::filter));
        }
        job.stage = Stage::Waiting;
        let (worker, envelope) = (&mut state.worker, message.envelope);
        let failure = |error| Some(Err(ReceiveError { error, envelope: Some(envelope) }));
        if let Cargo::Parcel(room) = &mut job.cargo
            && !room.make_room(envelope.len)
        {
            worker.discard_reserved(message);
            return failure(Error::Truncated);
        } else if job.cargo.is_empty() && envelope.len > 0 && !worker.has_left_buffer(message) {
            // A dropped receive has most likely left the buffer with another message.
            worker.release(message.into());
            return failure(Error::too_long(0));
        } else if let Some(request) = worker.adopt(message) {
            state.waiters.receives.count(&job.operation, 1);
            job.stage = Stage::Started(request);
            return None;
        }
        let read = match &mut job.cargo {
            Cargo::Buffer(buffer) => worker.read_reserved(message, buffer),
            Cargo::Parcel(room) => worker.read_reserved_into(message, room),
        };
        read.map(|read| read.map(Outcome::Received))
    }

    /// Takes the job's request, which has ended.
    fn take<I: IfaceOps>(
        job: &mut Job,
        state: &mut State<I>,
        request: Request<Buffer>,
    ) -> Option<Output> {
        let worker = &mut state.worker;
        let status = match job.operation {
            Operation::Match(_) | Operation::Receive(..) => {
                return Self::take_receive(job, state, request);
            }
            Operation::Atomic(..) => {
                worker.hand_back(request.cast::<u64>()).and_then(Finished::into_result)
            }
            Operation::Flush(_) | Operation::Close(_) => worker
                .hand_back(request.cast::<()>())
                .and_then(|finished| finished.status.map(|()| 0)),
            _ => worker.take_parcel(request).and_then(|(status, data)| {
                job.cargo.reclaim(data);
                status.map(|()| 0)
            }),
        };
        Some(status.map(Outcome::Value).map_err(ReceiveError::from))
    }

    fn take_receive<I: IfaceOps>(
        job: &mut Job,
        state: &mut State<I>,
        request: Request<Buffer>,
    ) -> Option<Output> {
        state.waiters.receives.count(&job.operation, -1);
        let (reception, data) = match state.worker.take_revocable(request) {
            Ok(taken) => taken,
            Err(error) => return Some(Err(error.into())),
        };
        if let Reception::Received(Ok(envelope)) = reception {
            return Some(job.cargo.take_message(data, envelope).map(Outcome::Received));
        }
        job.cargo.reclaim(data);
        match reception {
            Reception::Received(result) => return Some(result.map(Outcome::Received)),
            Reception::Reserved(message) => job.stage = Stage::Reserved(message),
        }
        None
    }

    fn hand_back(&mut self, job: &mut Job) {
        self.home.put(take(&mut job.cargo));
    }
}

impl<I: IfaceOps> Procedure<I> for Perform<'_> {
    type Value = Job;
    type Output = Output;

    fn queue(waiters: &mut Waiters) -> &mut WaitQueue<Job> {
        &mut waiters.jobs
    }

    fn step(&mut self, job: &mut Job, state: &mut State<I>, waker: &Waker) -> Step<Output> {
        if !core::mem::replace(&mut self.has_begun, true) {
            job.cargo = self.home.take();
        }
        let step = loop {
            if let Some(step) = self.advance(job, state, waker) {
                break step;
            }
        };
        if let Step::Done(_) = step {
            self.hand_back(job);
        }
        step
    }

    fn quit(&mut self, job: &mut Job, waiters: &mut Waiters, worker: Option<&mut Worker<I>>) {
        job.undo(waiters, worker);
        self.hand_back(job);
    }
}
