//! Posting work, and all that touches its bytes.
//!
//! SGEs come here only from `post`, whose caller lends them until their work has been reported.

use std::ptr::NonNull;

use rclink::Fault;
use rclink::device::{DeviceKey, Inline, Opcode, PostError, QpSlot, Sge, Work, WorkFlags};

use super::Shm;
use super::backlog::Job;
use super::long::{MIN_LONG, Room};
use super::qp::{Phase, Qp};
use crate::link::CloseReason;
use crate::memory::{Remote, Writer, request, sges};
use crate::ring::{Reservation, Tag, lines_for};

/// Where the bytes of an inline work request are written.
enum Target {
    Ring(Reservation),
    Long(Room),
    /// It is a write, or a send on a QP that has ended.
    Staging,
}

impl Shm {
    /// Has `fill` write a message of any length straight into the ring, if nothing is in its way.
    #[inline(always)]
    pub(super) fn send_now<F: FnOnce(&mut [u8])>(
        &mut self,
        slot: QpSlot,
        header: u8,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        let Some(qp) = self.qps.get_mut(slot.index()).filter(|qp| qp.is_clear()) else {
            return Err(fill);
        };
        if len >= MIN_LONG {
            return self.send_long(slot, header, len, fill);
        }
        if let Ok(Some(record)) = qp.producer.reserve(len + 1)
            // SAFETY: a body is the producer's alone until it is committed.
            && let Some((first, payload)) = unsafe { record.body().as_mut() }.split_first_mut()
        {
            fill(payload);
            *first = header;
            if qp.producer.commit(record, Tag::MESSAGE) {
                self.alert_peer(slot);
            }
            return Ok(());
        }
        Err(fill)
    }

    #[inline]
    pub(super) fn send_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        let target = self.begin_inline(slot, work.len, work.target.is_some())?;
        fill(match &target {
            // SAFETY: a body is the producer's alone until it is committed.
            Target::Ring(record) => unsafe { record.body().as_mut() },
            // SAFETY: so is a room.
            Target::Long(room) => unsafe { &mut *room.bytes.as_ptr() },
            Target::Staging => &mut self.staging[..work.len],
        });
        let opcode = work.target.map_or(Opcode::Send, Opcode::Write);
        self.end_inline(slot, Job::new(work.id, work.flags, opcode, work.len), &target);
        Ok(())
    }

    /// Admits an inline work request, and finds a place for its bytes.
    #[inline(never)]
    fn begin_inline(
        &mut self,
        slot: QpSlot,
        len: usize,
        is_write: bool,
    ) -> Result<Target, PostError> {
        if len > self.segment_size {
            return Err(PostError::Failed(Fault::LocalOperation));
        }
        self.admit(slot, 1)?;
        if len > MIN_LONG
            && !is_write
            && self.qps[slot.index()].is_clear()
            && let Some(room) = self.reserve_long(slot, len)
        {
            self.qps[slot.index()].wanted = None;
            return Ok(Target::Long(room));
        }
        let qp = &mut self.qps[slot.index()];
        if let Phase::Connecting | Phase::Ready = qp.phase {
            // A write may turn out to need a request.
            let wanted = if is_write { request::OVERHEAD + len } else { len };
            let is_next = qp.issued == qp.backlog.len();
            let room = if is_next { qp.producer.reserve(wanted) } else { Ok(None) };
            qp.wanted = None;
            match room {
                Ok(Some(_)) if is_write => {}
                Ok(Some(record)) => return Ok(Target::Ring(record)),
                Ok(None) => {
                    qp.wanted = Some(wanted);
                    self.keep_busy(slot);
                    return Err(PostError::Full);
                }
                Err(fault) => self.fail(slot, fault, CloseReason::BadProtocol),
            }
        }
        Ok(Target::Staging)
    }

    /// Carries out an inline work request whose bytes have been written.
    #[inline(never)]
    fn end_inline(&mut self, slot: QpSlot, mut job: Job, target: &Target) {
        match (target, self.phase(slot)) {
            (Target::Ring(record), _) => self.commit(slot, *record, Tag::MESSAGE),
            (Target::Long(room), _) => self.commit_long(slot, room),
            (Target::Staging, Phase::Connecting | Phase::Ready) => {
                let staged = NonNull::from(&mut self.staging[..]).cast();
                let sges = [Sge::new(staged, job.len as u32, DeviceKey::default())];
                // SAFETY: the staging buffer is the device's own.
                if let Err(fault) = unsafe { self.access(slot, &mut job, &sges) } {
                    self.fail_oldest_wr(slot, fault);
                }
            }
            (Target::Staging, _) => {}
        }
        if !matches!(target, Target::Staging) {
            job.finish();
            if !job.flags.contains(WorkFlags::SIGNALED) {
                return;
            }
        }
        self.conclude(slot, job, &[], job.issued == job.len);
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
            let len = sges::len(work.spans);
            work.spans.len() <= sges::MAX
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
            let mut job = Job::new(work.id, work.flags, work.opcode, sges::len(work.spans));
            let qp = &self.qps[slot.index()];
            let mut is_issued = false;
            if qp.issued == qp.backlog.len() {
                is_issued = self.issue(slot, &mut job, work.spans);
            }
            self.conclude(slot, job, work.spans, is_issued);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn try_issue(
        &mut self,
        slot: QpSlot,
        job: &mut Job,
        sges: &[Sge],
    ) -> Result<bool, Fault> {
        let Qp { phase, ref mut producer, .. } = self.qps[slot.index()];
        let is_behind_requests = producer.held().is_some() && job.issued == 0;
        let (Phase::Connecting | Phase::Ready) = phase else { return Ok(false) };
        if !self.registry.covers(sges) {
            return Err(Fault::LocalOperation);
        }
        match job.opcode {
            _ if job.len == 0 => return Ok(true),
            _ if is_behind_requests && job.flags.contains(WorkFlags::FENCE) => {}
            Opcode::Send => {
                if let Some(record) = producer.reserve(job.len)? {
                    // SAFETY: the SGEs are registered and lent, and the body is reserved.
                    unsafe { sges::gather(sges, 0, record.body()) };
                    job.finish();
                    self.commit(slot, record, Tag::MESSAGE);
                }
            }
            _ if phase == Phase::Connecting => {}
            // Short work follows the requests through the ring. Long work is worth the wait.
            Opcode::Read(at) | Opcode::Write(at)
                if is_behind_requests
                    && job.len > self.chunk()
                    && self.remote(slot).is_some_and(|(remote, _)| !remote.needs_help(at)) => {}
            // SAFETY: the SGEs are registered and lent.
            _ => unsafe { self.access(slot, job, sges) }?,
        }
        Ok(job.issued == job.len)
    }

    /// Carries out a read, write or atomic, or else requests as much of it as the ring holds.
    ///
    /// # Safety
    /// The SGEs can be read and written.
    #[inline]
    unsafe fn access(&mut self, slot: QpSlot, job: &mut Job, sges: &[Sge]) -> Result<(), Fault> {
        if job.issued == 0
            && self.qps[slot.index()].producer.held().is_none()
            && let Some((remote, writer)) = self.remote(slot)
            // SAFETY: the caller's promise.
            && unsafe { remote.perform(writer, job.opcode, sges, job.len) }?
        {
            job.finish();
        }
        while job.issued < job.len {
            let (len, record_len) = self.chunk_at(job, job.issued);
            let producer = &mut self.qps[slot.index()].producer;
            let Some(record) = producer.reserve(record_len)? else { break };
            // SAFETY: the caller's promise, and the body is reserved.
            let kind = unsafe { request::write(record.body(), job.opcode, sges, job.issued) };
            if job.issued == 0 {
                job.oldest = producer.position();
            }
            producer.hold(producer.held().or(Some(producer.position())));
            job.issued += len;
            self.commit(slot, record, kind);
        }
        Ok(())
    }

    /// Takes the answers that have come to a job's requests.
    #[inline]
    pub(super) fn collect(&self, slot: QpSlot, job: &mut Job, sges: &[Sge]) -> Result<(), Fault> {
        while job.settled < job.issued {
            let (len, record_len) = self.chunk_at(job, job.settled);
            let body = self.qps[slot.index()].producer.body(job.oldest, record_len);
            if !self.registry.covers(sges) {
                return Err(Fault::LocalOperation);
            }
            // SAFETY: the record is held, and the SGEs are registered and lent.
            if !unsafe { request::collect(body, job.opcode, sges, job.settled) }? {
                break;
            }
            job.settled += len;
            job.oldest += lines_for(record_len);
        }
        Ok(())
    }

    /// The most bytes that one request moves.
    const fn chunk(&self) -> usize {
        self.channels.shape.max_body() - request::OVERHEAD
    }

    /// The bytes that a job's request at `offset` moves, and the length of its record.
    fn chunk_at(&self, job: &Job, offset: usize) -> (usize, usize) {
        let len = self.chunk().min(job.len - offset);
        (len, request::record_len(job.opcode, len))
    }

    #[inline]
    pub(super) fn remote(&mut self, slot: QpSlot) -> Option<(&mut Remote, Writer<'_>)> {
        let qp = Some(&self.qps[slot.index()]).filter(|qp| qp.phase == Phase::Ready)?;
        let route = qp.route.as_ref()?;
        let peer = self.links.get(route.link)?.peer.as_mut()?;
        let (ring, writers) = (&route.incoming.as_ref()?.ring, &peer.doorbells.writers);
        Some((&mut peer.memory, Writer { ring, writers, doorbell_bit: route.doorbell_bit }))
    }

    #[inline]
    pub(super) fn commit(&mut self, slot: QpSlot, record: Reservation, kind: u8) {
        if self.qps[slot.index()].producer.commit(record, kind) {
            self.alert_peer(slot);
        }
    }

    #[cold]
    #[inline(never)]
    fn alert_peer(&mut self, slot: QpSlot) {
        if self.qps[slot.index()].producer.must_ring() {
            // Whoever asks for its doorbell has sent its hello, but that may not have been read
            // yet.
            if self.phase(slot) == Phase::Connecting {
                self.meet_peer(slot);
            }
            match &mut self.edges {
                // A peer that is woken may take this CPU, before the rest of the message is written.
                Some(edges) if edges.is_holding => edges.held.push(slot),
                _ => self.ring_peer(slot),
            }
        }
    }
}
