//! Seeing work through, in order.
//!
//! Most work ends as it is posted: a message once it is in the ring, and a read, write or atomic
//! once this CPU has done it. The rest waits in the QP's backlog: for room, for the peer to
//! connect, or for the answers to its requests.

use rclink::Fault;
use rclink::device::{Opcode, PostError, QpSlot, SendCompletion, Sge, WorkFlags, WrId};

use super::Shm;
use super::qp::Phase;
use crate::link::CloseReason;
use crate::memory::sges;
use crate::ring::Position;

/// A work request, and how far it has come.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub id: WrId,
    pub flags: WorkFlags,
    pub opcode: Opcode,
    pub len: usize,
    /// The bytes that are in the ring, or done.
    pub issued: usize,
    /// The bytes that need no answer, or have had it.
    pub settled: usize,
    /// Where the first request that is not settled lies.
    pub oldest: Position,
}

#[derive(Debug)]
pub struct Queued {
    pub job: Job,
    sges: heapless::Vec<Sge, { sges::MAX }>,
}

impl Job {
    pub const fn new(id: WrId, flags: WorkFlags, opcode: Opcode, len: usize) -> Self {
        Self { id, flags, opcode, len, issued: 0, settled: 0, oldest: 0 }
    }

    pub const fn finish(&mut self) {
        self.issued = self.len;
        self.settled = self.len;
    }
}

impl Shm {
    /// Checks that the QP takes `work_requests` more, and brings its phase up to date.
    #[inline]
    pub(super) fn admit(&mut self, slot: QpSlot, work_requests: usize) -> Result<(), PostError> {
        match self.phase(slot) {
            Phase::Vacant | Phase::New => return Err(PostError::Failed(Fault::LocalOperation)),
            Phase::Connecting => self.meet_peer(slot),
            _ => {}
        }
        let qp = &self.qps[slot.index()];
        let has_room = qp.backlog.len() + work_requests <= self.send_depth;
        if !qp.backlog.is_empty() {
            self.advance(slot);
        } else if let Some(close_reason) = qp.close_reason() {
            self.end(slot, close_reason.fault());
        }
        has_room.then_some(()).ok_or(PostError::Failed(Fault::LocalOperation))
    }

    /// Reports a work request that has just been posted, or else queues it.
    #[inline]
    pub(super) fn conclude(&mut self, slot: QpSlot, job: Job, sges: &[Sge], is_issued: bool) {
        let qp = &mut self.qps[slot.index()];
        match qp.phase {
            Phase::Failed(_) => self.flush(slot, job.id),
            Phase::Ready if is_issued && job.settled == job.len && qp.backlog.is_empty() => {
                self.succeed(&job);
            }
            _ => {
                qp.backlog.push_back(Queued { job, sges: sges.iter().copied().collect() });
                qp.issued += usize::from(is_issued);
                self.keep_busy(slot);
            }
        }
    }

    /// Starts as much of the QP's next work request as can be, and returns whether that is all of
    /// it.
    #[inline]
    pub(super) fn issue(&mut self, slot: QpSlot, job: &mut Job, sges: &[Sge]) -> bool {
        match self.try_issue(slot, job, sges) {
            Ok(is_issued) => is_issued,
            Err(fault) => {
                // Earlier work ends first. This will have failed again by then.
                if self.qps[slot.index()].issued == 0 || fault == Fault::Protocol {
                    self.fail_oldest_wr(slot, fault);
                }
                false
            }
        }
    }

    /// Moves a QP's backlog on as far as it can go.
    pub(super) fn advance(&mut self, slot: QpSlot) {
        // Before the answers are read, so that none is missed that came before the close reason.
        if let Some(close_reason) = self.qps[slot.index()].close_reason() {
            self.end(slot, close_reason.fault());
        }
        loop {
            if let Err(fault) = self.retire(slot) {
                return self.fail_oldest_wr(slot, fault);
            }
            let qp = &self.qps[slot.index()];
            let Some(Queued { job, sges }) = qp.backlog.get(qp.issued) else { return };
            let (mut job, sges) = (*job, sges.clone());
            let is_issued = self.issue(slot, &mut job, &sges);
            let qp = &mut self.qps[slot.index()];
            let Some(queued) = qp.backlog.get_mut(qp.issued) else { return };
            queued.job = job;
            if !is_issued {
                return;
            }
            qp.issued += 1;
        }
    }

    /// Collects answers, and reports the work requests at the front of the backlog that have ended.
    fn retire(&mut self, slot: QpSlot) -> Result<(), Fault> {
        let index = slot.index();
        while let Some(&Queued { mut job, ref sges }) = self.qps[index].backlog.front() {
            self.collect(slot, &mut job, sges)?;
            let qp = &mut self.qps[index];
            qp.backlog[0].job = job;
            let has_met = qp.route.as_ref().is_some_and(|route| route.has_met());
            if qp.issued == 0 || job.settled < job.len || !has_met {
                break;
            }
            qp.backlog.pop_front();
            qp.issued -= 1;
            self.succeed(&job);
        }
        if self.qps[index].producer.held().is_some() {
            let mut jobs = self.qps[index].backlog.iter().map(|queued| &queued.job);
            let unsettled = jobs.find(|job| job.settled < job.issued).map(|job| job.oldest);
            self.qps[index].producer.hold(unsettled);
        }
        Ok(())
    }

    #[inline]
    fn succeed(&mut self, job: &Job) {
        if job.flags.contains(WorkFlags::SIGNALED) {
            self.completions.push_back(SendCompletion::new(job.id, Ok(())));
            self.wake_self();
        }
    }

    /// Fails a QP for the sake of its oldest work request, which then carries the fault.
    #[cold]
    pub(super) fn fail_oldest_wr(&mut self, slot: QpSlot, fault: Fault) {
        let is_peers = fault == Fault::Protocol;
        self.stop(
            slot,
            fault,
            if is_peers { CloseReason::BadProtocol } else { CloseReason::Quiet },
        );
    }

    /// Reports a work request of a QP that has failed.
    #[cold]
    pub(super) fn flush(&mut self, slot: QpSlot, id: WrId) {
        if let Phase::Failed(fault) = &mut self.qps[slot.index()].phase {
            let fault = std::mem::replace(fault, Fault::Flushed);
            self.completions.push_back(SendCompletion::new(id, Err(fault)));
            self.wake_self();
        }
    }
}
