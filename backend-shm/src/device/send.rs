//! Posting work, and seeing it through.
//!
//! Most work ends as it is posted: a message once it is in the ring, and a read, write or atomic
//! once this CPU has done it. The rest waits in the QP's backlog: for room, for the peer to
//! connect, or for the answers to its requests.

use std::ptr::NonNull;

use rclink::Fault;
use rclink::device::{
    DeviceKey, Inline, Opcode, PostError, QpSlot, RemoteAddress, SendCompletion, Span, Work,
    WorkFlags, WorkId,
};

use super::Shm;
use super::qp::Phase;
use crate::link::Farewell;
use crate::memory::{Remote, request, spans};
use crate::ring::{Position, Tag, lines_for};

/// A work, and how far it has come.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub id: WorkId,
    flags: WorkFlags,
    opcode: Opcode,
    len: usize,
    /// The bytes that are in the ring, or done.
    issued: usize,
    /// The bytes that need no answer, or have had it.
    settled: usize,
    /// Where the first request that is not settled lies.
    oldest: Position,
}

#[derive(Debug)]
pub struct Queued {
    pub job: Job,
    spans: heapless::Vec<Span, { spans::MAX }>,
}

impl Job {
    const fn new(id: WorkId, flags: WorkFlags, opcode: Opcode, len: usize) -> Self {
        Self { id, flags, opcode, len, issued: 0, settled: 0, oldest: 0 }
    }

    const fn finish(&mut self) {
        (self.issued, self.settled) = (self.len, self.len);
    }
}

impl Shm {
    #[inline(always)]
    pub(super) fn send_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        if work.target.is_none()
            && !work.flags.contains(WorkFlags::SIGNALED)
            && let Some(producer) = self.producers.get_mut(slot.index())
            && producer.is_quick(work.len)
        {
            // SAFETY: a body is the producer's alone until it is published.
            if producer.send_quickly(work.len, |mut body| fill(unsafe { body.as_mut() })) {
                self.alert_peer(slot);
            }
            return Ok(());
        }
        std::hint::cold_path();
        let Inline { id, flags, target, len, .. } = work;
        let mut room = self.begin_inline(slot, len, target.is_some())?;
        // SAFETY: it is a reserved body or the staging buffer, and nothing else uses either now.
        fill(unsafe { room.as_mut() });
        // A new value, or the quick path would have to keep all of `work` in memory for this call.
        let target = target.map(|at| RemoteAddress::new(at.address, at.key));
        self.end_inline(slot, id, flags, target, len);
        Ok(())
    }

    /// Finds where the bytes of an inline work go. After this it cannot be refused.
    #[inline(never)]
    fn begin_inline(
        &mut self,
        slot: QpSlot,
        len: usize,
        is_write: bool,
    ) -> Result<NonNull<[u8]>, PostError> {
        if len > self.segment_size {
            return Err(PostError::Failed(Fault::LocalOperation));
        }
        self.admit(slot, 1)?;
        let (qp, producer) = (&mut self.qps[slot.index()], &mut self.producers[slot.index()]);
        if let Phase::Connecting | Phase::Ready = qp.phase {
            // A write may turn out to need a request.
            let wanted = if is_write { request::OVERHEAD + len } else { len };
            let room = match qp.issued == qp.backlog.len() {
                true if is_write => producer.has_room(wanted).map(|has| has.then_some(None)),
                true => producer.reserve(len).map(|body| body.map(Some)),
                false => Ok(None),
            };
            qp.wanted = None;
            match room {
                Ok(Some(Some(body))) => return Ok(body),
                Ok(Some(None)) => {}
                Ok(None) => {
                    qp.wanted = Some(wanted);
                    self.keep_busy(slot);
                    return Err(PostError::Full);
                }
                Err(fault) => self.fail(slot, fault, Farewell::BadProtocol),
            }
        }
        Ok(NonNull::from(&mut self.staging[..len]))
    }

    #[inline(never)]
    fn end_inline(
        &mut self,
        slot: QpSlot,
        id: WorkId,
        flags: WorkFlags,
        target: Option<RemoteAddress>,
        len: usize,
    ) {
        let mut job = Job::new(id, flags, target.map_or(Opcode::Send, Opcode::Write), len);
        let phase = self.qps[slot.index()].phase;
        if let Phase::Connecting | Phase::Ready = phase {
            if target.is_none() {
                job.finish();
                self.publish(slot, Tag::MESSAGE, len);
                if !flags.contains(WorkFlags::SIGNALED) {
                    return;
                }
            } else {
                let staged = NonNull::from(&mut self.staging[..]).cast();
                let spans = [Span::new(staged, len as u32, DeviceKey::default())];
                // SAFETY: the staging buffer is the device's own.
                if let Err(fault) = unsafe { self.access(slot, &mut job, &spans) } {
                    self.fail_work(slot, fault);
                }
            }
        }
        self.conclude(slot, job, &[], job.issued == len);
    }

    /// # Safety
    /// As for [`DeviceOps::post`](rclink::device::DeviceOps::post).
    #[inline]
    pub(super) unsafe fn send(
        &mut self,
        slot: QpSlot,
        batch: &[Work<'_>],
    ) -> Result<(), PostError> {
        let is_valid = |work: &Work<'_>| {
            let len = spans::len(work.spans);
            work.spans.len() <= spans::MAX
                && match work.opcode {
                    Opcode::Send => (1..=self.segment_size).contains(&len),
                    Opcode::Atomic(_, atomic) => len == atomic.width(),
                    opcode => matches!(opcode, Opcode::Read(_) | Opcode::Write(_)),
                }
        };
        if !batch.iter().all(is_valid) {
            return Err(PostError::Failed(Fault::LocalOperation));
        }
        self.admit(slot, batch.len())?;
        for work in batch {
            let mut job = Job::new(work.id, work.flags, work.opcode, spans::len(work.spans));
            let qp = &self.qps[slot.index()];
            let mut is_issued = false;
            if qp.issued == qp.backlog.len() {
                is_issued = self.issue(slot, &mut job, work.spans);
            }
            self.conclude(slot, job, work.spans, is_issued);
        }
        Ok(())
    }

    /// Checks that the QP takes `works` more, and brings its phase up to date.
    #[inline]
    fn admit(&mut self, slot: QpSlot, works: usize) -> Result<(), PostError> {
        match self.phase(slot) {
            Phase::Vacant | Phase::New => return Err(PostError::Failed(Fault::LocalOperation)),
            Phase::Connecting => self.meet_peer(slot),
            _ => {}
        }
        let qp = &self.qps[slot.index()];
        let has_room = qp.backlog.len() + works <= self.send_depth;
        if !qp.backlog.is_empty() {
            self.advance(slot);
        } else if let Some(farewell) = qp.farewell() {
            self.end(slot, farewell.fault());
        }
        has_room.then_some(()).ok_or(PostError::Failed(Fault::LocalOperation))
    }

    /// Reports a work that has just been posted, or else queues it.
    #[inline]
    fn conclude(&mut self, slot: QpSlot, job: Job, spans: &[Span], is_issued: bool) {
        let qp = &mut self.qps[slot.index()];
        match qp.phase {
            Phase::Failed(_) => self.flush(slot, job.id),
            Phase::Ready if is_issued && job.settled == job.len && qp.backlog.is_empty() => {
                self.succeed(&job);
            }
            _ => {
                qp.backlog.push_back(Queued { job, spans: spans.iter().copied().collect() });
                qp.issued += usize::from(is_issued);
                if !is_issued {
                    self.producers[slot.index()].close_quick_path();
                }
                self.keep_busy(slot);
            }
        }
    }

    /// Starts as much of the QP's next work as can be, and returns whether that is all of it.
    #[inline]
    fn issue(&mut self, slot: QpSlot, job: &mut Job, spans: &[Span]) -> bool {
        match self.try_issue(slot, job, spans) {
            Ok(is_issued) => is_issued,
            Err(fault) => {
                // Earlier work ends first. This will have failed again by then.
                if self.qps[slot.index()].issued == 0 || fault == Fault::Protocol {
                    self.fail_work(slot, fault);
                }
                false
            }
        }
    }

    #[inline]
    fn try_issue(&mut self, slot: QpSlot, job: &mut Job, spans: &[Span]) -> Result<bool, Fault> {
        let (phase, producer) = (self.qps[slot.index()].phase, &mut self.producers[slot.index()]);
        let is_behind_requests = producer.held().is_some() && job.issued == 0;
        let (Phase::Connecting | Phase::Ready) = phase else { return Ok(false) };
        if !self.registry.covers(spans) {
            return Err(Fault::LocalOperation);
        }
        match job.opcode {
            _ if job.len == 0 => return Ok(true),
            _ if is_behind_requests && job.flags.contains(WorkFlags::FENCE) => {}
            Opcode::Send => {
                if let Some(body) = producer.reserve(job.len)? {
                    // SAFETY: the spans are registered and lent, and the body is reserved.
                    unsafe { spans::gather(spans, 0, body) };
                    job.finish();
                    self.publish(slot, Tag::MESSAGE, job.len);
                }
            }
            _ if phase == Phase::Connecting => {}
            // Short work follows the requests through the ring. Long work is worth the wait.
            Opcode::Read(at) | Opcode::Write(at)
                if is_behind_requests
                    && job.len > self.chunk()
                    && self.remote(slot).is_some_and(|remote| !remote.needs_help(at)) => {}
            // SAFETY: the spans are registered and lent.
            _ => unsafe { self.access(slot, job, spans) }?,
        }
        Ok(job.issued == job.len)
    }

    /// Carries out a read, write or atomic, or else requests as much of it as the ring holds.
    ///
    /// # Safety
    /// The spans can be read and written.
    #[inline]
    unsafe fn access(&mut self, slot: QpSlot, job: &mut Job, spans: &[Span]) -> Result<(), Fault> {
        if job.issued == 0
            && self.producers[slot.index()].held().is_none()
            && let Some(remote) = self.remote(slot)
            // SAFETY: the caller's promise.
            && unsafe { remote.perform(job.opcode, spans, job.len) }?
        {
            job.finish();
        }
        while job.issued < job.len {
            let (len, record_len) = self.chunk_at(job, job.issued);
            let producer = &mut self.producers[slot.index()];
            let Some(body) = producer.reserve(record_len)? else { break };
            // SAFETY: the caller's promise, and the body is reserved.
            let kind = unsafe { request::write(body, job.opcode, spans, job.issued) };
            if job.issued == 0 {
                job.oldest = producer.position();
            }
            producer.hold(producer.held().or(Some(producer.position())));
            job.issued += len;
            self.publish(slot, kind, record_len);
        }
        Ok(())
    }

    /// Moves a QP's backlog on as far as it can go.
    pub(super) fn advance(&mut self, slot: QpSlot) {
        // Before the answers are read, so that none is missed that came before the farewell.
        if let Some(farewell) = self.qps[slot.index()].farewell() {
            self.end(slot, farewell.fault());
        }
        loop {
            if let Err(fault) = self.retire(slot) {
                return self.fail_work(slot, fault);
            }
            let qp = &self.qps[slot.index()];
            let Some(Queued { job, spans }) = qp.backlog.get(qp.issued) else { return };
            let (mut job, spans) = (*job, spans.clone());
            let is_issued = self.issue(slot, &mut job, &spans);
            let qp = &mut self.qps[slot.index()];
            let Some(queued) = qp.backlog.get_mut(qp.issued) else { return };
            queued.job = job;
            if !is_issued {
                return self.producers[slot.index()].close_quick_path();
            }
            qp.issued += 1;
        }
    }

    /// Collects answers, and reports the works at the front of the backlog that have ended.
    fn retire(&mut self, slot: QpSlot) -> Result<(), Fault> {
        let index = slot.index();
        while let Some(&Queued { mut job, ref spans }) = self.qps[index].backlog.front() {
            while job.settled < job.issued {
                let (len, record_len) = self.chunk_at(&job, job.settled);
                let body = self.producers[index].body(job.oldest, record_len);
                if !self.registry.covers(spans) {
                    return Err(Fault::LocalOperation);
                }
                // SAFETY: the record is held, and the spans are registered and lent.
                if !unsafe { request::collect(body, job.opcode, spans, job.settled) }? {
                    break;
                }
                job.settled += len;
                job.oldest += lines_for(record_len);
            }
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
        if self.producers[index].held().is_some() {
            let mut jobs = self.qps[index].backlog.iter().map(|queued| &queued.job);
            let unsettled = jobs.find(|job| job.settled < job.issued);
            self.producers[index].hold(unsettled.map(|job| job.oldest));
        }
        Ok(())
    }

    /// The most bytes that one request moves.
    const fn chunk(&self) -> usize {
        self.shape.max_body() - request::OVERHEAD
    }

    /// The bytes that a job's request at `offset` moves, and the length of its record.
    fn chunk_at(&self, job: &Job, offset: usize) -> (usize, usize) {
        let len = self.chunk().min(job.len - offset);
        (len, request::record_len(job.opcode, len))
    }

    #[inline]
    fn remote(&mut self, slot: QpSlot) -> Option<&mut Remote> {
        let qp = Some(&self.qps[slot.index()]).filter(|qp| qp.phase == Phase::Ready)?;
        Some(&mut self.links.get(qp.route.as_ref()?.link)?.peer.as_mut()?.memory)
    }

    #[inline]
    fn publish(&mut self, slot: QpSlot, kind: u8, len: usize) {
        if self.producers[slot.index()].publish(kind, len) {
            self.alert_peer(slot);
        }
    }

    #[cold]
    #[inline(never)]
    fn alert_peer(&mut self, slot: QpSlot) {
        if self.producers[slot.index()].must_ring() {
            // Whoever asks for its doorbell has greeted, but that may not have been read yet.
            if self.phase(slot) == Phase::Connecting {
                self.meet_peer(slot);
            }
            self.ring_peer(slot);
        }
    }

    #[inline]
    fn succeed(&mut self, job: &Job) {
        if job.flags.contains(WorkFlags::SIGNALED) {
            self.completions.push_back(SendCompletion::new(job.id, Ok(())));
            self.wake_self();
        }
    }

    /// Fails a QP for the sake of its oldest work, which then carries the fault.
    #[cold]
    fn fail_work(&mut self, slot: QpSlot, fault: Fault) {
        let is_peers = fault == Fault::Protocol;
        self.stop(slot, fault, if is_peers { Farewell::BadProtocol } else { Farewell::Quiet });
    }

    /// Reports a work of a QP that has failed.
    #[cold]
    pub(super) fn flush(&mut self, slot: QpSlot, id: WorkId) {
        if let Phase::Failed(fault) = &mut self.qps[slot.index()].phase {
            let fault = std::mem::replace(fault, Fault::Flushed);
            self.completions.push_back(SendCompletion::new(id, Err(fault)));
            self.wake_self();
        }
    }
}
