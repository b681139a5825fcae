//! Carrying out work, with the checks that a NIC makes at both ends.

use core::ptr::NonNull;
use core::time::Duration;

use rclink::device::{
    Arrival, Opcode, QpNumber, ReceiveSlot, RemoteAddress, SendCompletion, Wakeups, WorkFlags,
    read_shared, write_shared,
};
use rclink::{Access, Fault, Instant};

use crate::fabric::Switch;
use crate::link::Link;
use crate::port::{Binding, Port, Report};
use crate::queue_pair::{MAX_SGES, QueuePair, Remote, Request, Retry, Shape, State};

/// Why a work request did not take effect.
enum Setback {
    /// It fails with the fault unless things change within the time, where `None` is for ever.
    Retry(Fault, Option<Duration>),
    /// The QP fails.
    Local(Fault),
    /// The responder refuses it, and both QPs fail.
    Refused(Fault),
}

/// A work request's local memory.
type Pieces = [NonNull<[u8]>];

impl Port {
    #[inline]
    pub(crate) fn take_receive_buffer(&self) -> Option<ReceiveSlot> {
        let top = self.posted_len.get().checked_sub(1)?;
        self.posted_len.set(top);
        // SAFETY: `posted_len` never exceeds the table's length.
        Some(unsafe { self.posted.get_unchecked(top) }.get())
    }
}

impl Switch {
    /// Works through a QP's backlog, until it is empty or its first work request must be
    /// retried.
    pub(crate) fn run_backlog(&self, qp: Link<QueuePair>) {
        let port = qp.port.get();
        if port.holds_work.get() && qp.state.get() == State::Connected {
            return;
        }
        while let Some(request) = qp.backlog.front() {
            if port.reorders.get() {
                self.overtake_reads(&port, &qp);
            }
            let status = match self.attempt(&port, &qp, &request) {
                Ok(()) => Ok(()),
                Err(Setback::Retry(fault, timeout)) if timeout != Some(Duration::ZERO) => {
                    return self.retry_later(&port, &qp, fault, timeout);
                }
                Err(Setback::Retry(fault, _) | Setback::Local(fault)) => Err(fault),
                Err(Setback::Refused(fault)) => {
                    self.with_peer(&qp, |_, peer| self.fail(peer));
                    Err(fault)
                }
            };
            self.complete_first(&port, &qp, status);
        }
    }

    fn retry_later(&self, port: &Port, qp: &QueuePair, fault: Fault, timeout: Option<Duration>) {
        if qp.retry.get().is_none_or(|retry| retry.fault != fault) {
            qp.retry.set(Some(Retry { fault, timeout, deadline: None }));
            port.not_ready.update(|sends| sends + u64::from(fault == Fault::ReceiverNotReady));
            if timeout.is_some() {
                // A sleeping port has a deadline now that it does not know of.
                port.wake(self, Wakeups::empty());
            }
        }
    }

    /// Fails the work of `port` whose retries have run out, after one last try.
    pub(crate) fn expire_retries(&self, port: &Port, now: Instant) {
        self.run();
        self.active.retain(|qp| {
            let Some(retry) = qp.retry.get().filter(|_| qp.is_on(port)) else { return true };
            let deadline = retry.deadline.or(retry.timeout.map(|timeout| now + timeout));
            qp.retry.set(Some(Retry { deadline, ..retry }));
            if deadline.is_some_and(|deadline| now >= deadline) {
                self.complete_first(port, &qp, Err(retry.fault));
                self.run_backlog(qp);
            }
            !qp.backlog.is_empty()
        });
    }

    fn complete_first(&self, port: &Port, qp: &QueuePair, status: Result<(), Fault>) {
        let Some(request) = qp.backlog.pop() else { return };
        qp.retry.set(None);
        qp.unreported.update(|work_requests| work_requests + 1);
        if status.is_err() {
            self.fail(qp);
        }
        if status.is_err() || request.flags.get().contains(WorkFlags::SIGNALED) {
            let completion = SendCompletion::new(request.id.get(), status);
            let report =
                Report { completion, qp: qp.identity.get(), work_requests: qp.unreported.take() };
            if !port.reports.push(report) {
                port.has_failed.set(true);
            }
            port.wake(self, Wakeups::SEND_COMPLETION);
        }
        port.free_requests.push(request);
    }

    /// Puts a QP in its error state.
    pub(crate) fn fail(&self, qp: &QueuePair) {
        self.with_peer(qp, |_, peer| peer.route.set(None));
        qp.route.set(None);
        qp.state.set(State::Failed);
    }

    /// Calls `action` with the QP that `qp` was connected to, if that still exists.
    pub(crate) fn with_peer<R>(
        &self,
        qp: &QueuePair,
        action: impl FnOnce(Link<Port>, &QueuePair) -> R,
    ) -> Option<R> {
        let remote = qp.remote.get()?;
        let port = self.port(remote.port)?;
        let peer = port.qps.get(QueuePair::slot_of(remote.qp.number).index())?;
        let exists = peer.state.get() != State::Vacant && peer.identity.get() == remote.qp;
        exists.then(|| action(port, peer))
    }

    /// The peer's port and QP number, if the peer would answer.
    fn route(&self, port: &Port, qp: &QueuePair) -> Result<(Link<Port>, QpNumber), Setback> {
        const UNREACHABLE: Setback = Setback::Local(Fault::Unreachable);
        if let Some(route) = qp.route.get() {
            return Ok((route, qp.peer_number.get()));
        }
        let remote = qp.remote.get().filter(|_| qp.state.get() == State::Connected);
        let remote = remote.ok_or(Setback::Local(Fault::Flushed))?;
        let us = Remote { port: port.id, qp: qp.identity.get(), ..remote };
        let find = |peer_port, peer: &QueuePair| match peer.state.get() {
            State::Created => {
                Err(Setback::Retry(Fault::Unreachable, port.retries.get().unanswered))
            }
            State::Connected if peer.remote.get() == Some(us) => Ok(peer_port),
            _ => Err(UNREACHABLE),
        };
        let route = self.with_peer(qp, find).unwrap_or(Err(UNREACHABLE))?;
        qp.route.set(Some(route));
        Ok((route, remote.qp.number))
    }

    /// Lets the sends and writes behind a read or an atomic take effect before it, up to the first
    /// that is fenced or has a setback.
    fn overtake_reads(&self, port: &Port, qp: &QueuePair) {
        let is_read =
            |request: &Request| matches!(request.opcode(), Opcode::Read(_) | Opcode::Atomic(..));
        if qp.backlog.front().is_none_or(|first| !is_read(&first)) {
            return;
        }
        for request in qp.backlog.iter().skip(1) {
            let is_local = matches!(request.opcode(), Opcode::Bind(_) | Opcode::Invalidate(_));
            if is_local || request.flags.get().contains(WorkFlags::FENCE) {
                return;
            }
            if !is_read(&request) {
                let Ok(()) = self.attempt(port, qp, &request) else { return };
                request.opcode.set(Opcode::Send);
                request.shape.set(Shape::Done);
            }
        }
    }

    fn attempt(&self, port: &Port, qp: &QueuePair, request: &Request) -> Result<(), Setback> {
        if qp.state.get() == State::Connected {
            let own = qp.identity.get().number;
            let (unbound, bound) = (Binding::Unbound(own), Binding::Bound(own));
            let is_done = match request.opcode() {
                Opcode::Bind(window) => Some(port.rebind(window, unbound, bound)),
                Opcode::Invalidate(window) => Some(port.rebind(window, bound, unbound)),
                _ => None,
            };
            if let Some(is_done) = is_done {
                return is_done.then_some(()).ok_or(Setback::Local(Fault::LocalOperation));
            }
        }
        let (peer, peer_qp) = self.route(port, qp)?;
        let (inline, sges);
        let pieces: &Pieces = match request.shape.get() {
            Shape::Done => return Ok(()),
            Shape::InlineSend | Shape::InlineWrite => {
                let start = NonNull::from_ref(&request.inline).cast();
                inline = [NonNull::slice_from_raw_parts(start, request.inline_len.get().into())];
                &inline
            }
            Shape::Sges => {
                sges = local_pieces(port, request).ok_or(Setback::Local(Fault::LocalOperation))?;
                &sges
            }
        };
        let len = pieces.iter().fold(0usize, |len, piece| len.saturating_add(piece.len()));
        let remote = |at: RemoteAddress, access| match len {
            0 => Ok(NonNull::dangling()),
            _ => peer
                .resolve((at.key, Some(peer_qp)), at.address, len, access)
                .ok_or(Setback::Refused(Fault::RemoteAccess)),
        };
        match request.opcode() {
            Opcode::Send => self.send(port, &peer, peer_qp, pieces, len)?,
            // SAFETY: both ends are registered, and the remote one has `len` bytes.
            Opcode::Write(at) => unsafe { gather(pieces, remote(at, Access::WRITE)?) },
            // SAFETY: as for a write.
            Opcode::Read(at) => unsafe { scatter(remote(at, Access::READ)?, pieces) },
            Opcode::Atomic(at, atomic) if len == atomic.width() => {
                if !at.address.is_multiple_of(len as u64) {
                    return Err(Setback::Refused(Fault::RemoteOperation));
                }
                // SAFETY: the word is registered for atomics, and is aligned.
                let old = unsafe { atomic.execute(remote(at, Access::ATOMIC)?) };
                let old = if cfg!(target_endian = "big") { old << (64 - 8 * len) } else { old };
                // SAFETY: the pieces are registered, and have no more bytes than `old`.
                unsafe { scatter(NonNull::from_ref(&old).cast(), pieces) };
            }
            _ => return Err(Setback::Local(Fault::LocalOperation)),
        }
        Ok(())
    }

    fn send(
        &self,
        port: &Port,
        peer: &Port,
        qp: QpNumber,
        pieces: &Pieces,
        len: usize,
    ) -> Result<(), Setback> {
        let Some(buffer) = peer.take_receive_buffer() else {
            let (count, delay) =
                (port.retries.get().not_ready_count, peer.retries.get().not_ready_delay);
            let timeout = count.map(|count| delay.saturating_mul(count.into()));
            return Err(Setback::Retry(Fault::ReceiverNotReady, timeout));
        };
        let pool = peer.pool.get();
        let start = NonNull::new(pool.buffer(buffer)).filter(|_| len <= pool.buffer_len);
        let arrival =
            start.map_or(Arrival::failed(qp, Some(buffer), Fault::LocalOperation), |start| {
                // SAFETY: a posted buffer is ours, and this one has room.
                unsafe { gather(pieces, start) };
                Arrival::message(qp, Some(buffer), NonNull::slice_from_raw_parts(start, len), true)
            });
        // The queue has a place for every posted buffer.
        peer.arrivals.push(arrival);
        peer.wake(self, Wakeups::RECEIVE_COMPLETION);
        start.map(drop).ok_or(Setback::Refused(Fault::RemoteOperation))
    }
}

/// A work request's SGEs, if they all still lie within their registrations.
fn local_pieces(port: &Port, request: &Request) -> Option<heapless::Vec<NonNull<[u8]>, MAX_SGES>> {
    let mut pieces = heapless::Vec::new();
    for sge in request.sges.get().into_iter().flatten() {
        let (address, len) = (sge.start.addr().get() as u64, sge.len as usize);
        port.resolve((sge.key, None), address.wrapping_add(sge.iova_offset), len, Access::empty())?;
        let is_written = matches!(request.opcode(), Opcode::Read(_) | Opcode::Atomic(..));
        (!is_written || port.is_writable(sge.key)).then_some(())?;
        pieces.push(NonNull::slice_from_raw_parts(sge.start, len)).ok()?;
    }
    Some(pieces)
}

/// Another thread may be using `to`, if it is in a region.
///
/// # Safety
/// The pieces are lent to be read, and `to` is writable for their total length.
unsafe fn gather(pieces: &Pieces, mut to: NonNull<u8>) {
    for piece in pieces {
        // SAFETY: the caller's promise.
        unsafe {
            write_shared(to.as_ptr(), piece.as_ref());
            to = to.add(piece.len());
        }
    }
}

/// Another thread may be using `from`, if it is in a region.
///
/// # Safety
/// The pieces are lent to be written, and `from` is readable for their total length.
unsafe fn scatter(mut from: NonNull<u8>, pieces: &Pieces) {
    for piece in pieces {
        // SAFETY: the caller's promise.
        unsafe {
            read_shared(from.as_ptr(), &mut *piece.as_ptr());
            from = from.add(piece.len());
        }
    }
}
