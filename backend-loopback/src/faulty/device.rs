//! Where each fault meets the device's methods.

use core::any::Any;
use core::ptr::NonNull;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceFeatures, DeviceInfo, DeviceOps, Inline, MemoryKeys,
    MemorySlot, Opcode, Output, Path, Piece, PostError, QpIdentity, QpSlot, Queues, ReceivePool,
    ReceiveSlot, RemoteAddress, Resolution, SendCompletion, SocketOps, Wakeups, Window, Work,
    WorkFlags, WrId,
};
use rclink::{
    Access, Buffer, Config, Descriptor, Error, Fault, Instant, Resource, SetupError, SetupErrorKind,
};

use super::{Faulty, State};

const fn injected(step: &'static str) -> SetupError {
    SetupError::new(SetupErrorKind::Device, step, "the fault wrapper was told to fail this step")
}

/// What the wrapper needs to know of a work request, however it is posted.
#[derive(Clone, Copy)]
struct Summary {
    id: WrId,
    flags: WorkFlags,
    is_send: bool,
    rma_bytes: u64,
}

impl State {
    fn setup_step(&mut self, step: &'static str) -> Result<(), SetupError> {
        self.tally.setup_steps += 1;
        self.setup_failure.step().map_or(Ok(()), |()| Err(injected(step)))
    }

    const fn teardown_step(&self, step: &'static str) -> Result<(), SetupError> {
        if self.teardown_refused { Err(injected(step)) } else { Ok(()) }
    }

    fn refuses_post(&mut self) -> bool {
        let scripted = self.posts_to_refuse > 0;
        self.posts_to_refuse -= u32::from(scripted);
        let refuses = scripted || self.posts_blocked || self.dice.queue_is_full();
        self.tally.refused += u64::from(refuses);
        self.retry_pending |= refuses;
        refuses
    }

    fn maybe_fail_qp(&mut self, slot: QpSlot) {
        if self.dice.qp_dies() {
            // With so many deaths waiting already, one fewer does not matter.
            let _ = self.qp_failures.push_back((slot, Fault::Unreachable));
        }
    }

    /// Whether the next `tick` or poll has something that the wrapped device knows nothing of.
    fn has_news(&self) -> bool {
        let completion = self.scheduled_failure.has_flushed() || self.stale.has_next();
        self.wakeup_pending
            || self.device_failure
            || !self.qp_failures.is_empty()
            || completion && !self.completions.held
    }
}

impl<D: DeviceOps> Faulty<D> {
    /// A fault strikes the work request that the iface posts in place of a declined send.
    fn declines_send(&mut self, slot: QpSlot) -> bool {
        let state = self.state.get_mut();
        if !self.completes_on_post {
            return true;
        } else if state.posts_to_refuse == 0 && state.dice.queue_is_full() {
            state.posts_to_refuse = 1;
        }
        let is_refused = state.posts_to_refuse > 0 || state.posts_blocked;
        is_refused || state.post_failure.is_running() || state.scheduled_failure.is(slot)
    }

    /// Accounts for a send within a run.
    fn count_send(&mut self, slot: QpSlot) {
        let state = self.state.get_mut();
        state.tally.work_requests += 1;
        state.tally.sends += 1;
        state.tally.completed_on_post += 1;
        state.maybe_fail_qp(slot);
    }

    fn count_registration(
        &mut self,
        slot: MemorySlot,
        register: impl FnOnce(&mut D) -> Result<MemoryKeys, SetupError>,
    ) -> Result<MemoryKeys, SetupError> {
        let state = self.state.get_mut();
        state.setup_step("registering memory")?;
        let keys = register(&mut self.inner)?;
        self.replies.registered(slot, keys.local);
        state.tally.registrations += 1;
        state.tally.registered += 1;
        Ok(keys)
    }

    /// Decides the fate of `work_requests`, and calls `post` if they are to reach the device.
    fn intercept(
        &mut self,
        slot: QpSlot,
        work_requests: impl ExactSizeIterator<Item = Summary> + Clone,
        post: impl FnOnce(&mut Self) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        let state = self.state.get_mut();
        if state.refuses_post() {
            return Err(PostError::Full);
        }
        if let Some(fault) = state.post_failure.step() {
            self.inner.stop_qp(slot);
            return Err(PostError::Failed(fault));
        }
        if !state.scheduled_failure.is(slot) {
            post(self)?;
        } else if !state.scheduled_failure.swallow(work_requests.clone().map(|work| work.id)) {
            return Err(PostError::Full);
        }

        let state = self.state.get_mut();
        for work in work_requests.clone() {
            state.tally.work_requests += 1;
            state.tally.sends += u64::from(work.is_send);
            state.tally.rma_bytes += work.rma_bytes;
            state.tally.fenced += u64::from(work.flags.contains(WorkFlags::FENCE));
            state.tally.signaled += u64::from(work.flags.contains(WorkFlags::SIGNALED));
            state.stale.posted(slot, work.id);
        }
        if let Some(last) =
            work_requests.last().filter(|last| last.flags.contains(WorkFlags::SIGNALED))
        {
            state.scheduled_failure.posted(slot, last.id);
        }
        state.maybe_fail_qp(slot);
        Ok(())
    }
}

// SAFETY: the wrapped device keeps the contract, and the wrapper adds nothing that breaks it.
// - It touches memory only to rewrite an atomic's reply, before that work request is reported.
// - It reports a work request only once the wrapped device has, or if the work never reached the
//   device and all before it have been reported, or if its QP is destroyed and its id is not in
//   use.
// - It passes on each receive completion once, and at most empties it.
unsafe impl<D: DeviceOps> DeviceOps for Faulty<D> {
    fn info(&self) -> DeviceInfo {
        self.mask(self.inner.info())
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        let state = self.state.get_mut();
        state.setup_step("opening the device")?;
        self.inner.open(config, queues)?;
        // The ids of earlier work could pass for those of work to come.
        state.stale.forget_wrs();
        state.scheduled_failure.forget_wrs();
        self.receives_in_place =
            self.inner.info().features.contains(DeviceFeatures::RECEIVES_IN_PLACE);
        self.completes_on_post = self.info().features.contains(DeviceFeatures::COMPLETES_ON_POST);
        self.qps = queues.qps;
        Ok(())
    }

    fn close(&mut self) -> Result<(), SetupError> {
        let state = self.state.get_mut();
        state.teardown_step("closing the device")?;
        self.inner.close()?;
        self.replies.closed();
        state.tally.qps = 0;
        state.tally.registrations = 0;
        Ok(())
    }

    fn is_inherited(&self) -> bool {
        self.inner.is_inherited()
    }

    fn address(&self) -> DeviceAddress {
        self.inner.address()
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        self.inner.reaches(peer)
    }

    fn resolve(&mut self, peer: &DeviceAddress) -> Resolution {
        self.inner.resolve(peer)
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        self.count_registration(slot, |inner| unsafe { inner.register(slot, memory, access) })
    }

    unsafe fn register_read_only(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        self.count_registration(slot, |inner| unsafe {
            inner.register_read_only(slot, memory, access)
        })
    }

    unsafe fn create_window(
        &mut self,
        slot: MemorySlot,
        window: &Window,
    ) -> Result<MemoryKeys, SetupError> {
        let state = self.state.get_mut();
        state.setup_step("creating a memory window")?;
        // SAFETY: the caller's promise.
        let keys = unsafe { self.inner.create_window(slot, window) }?;
        state.tally.registrations += 1;
        state.tally.windows += 1;
        Ok(keys)
    }

    fn release_window(&mut self, slot: MemorySlot) {
        self.inner.release_window(slot);
        let tally = &mut self.state.get_mut().tally;
        tally.registrations = tally.registrations.saturating_sub(1);
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        let state = self.state.get_mut();
        state.teardown_step("deregistering memory")?;
        self.inner.deregister(slot)?;
        self.replies.deregistered(slot);
        state.tally.registrations = state.tally.registrations.saturating_sub(1);
        Ok(())
    }

    fn needs_peer(&mut self, slot: QpSlot, target: Option<RemoteAddress>) -> bool {
        self.inner.needs_peer(slot, target)
    }

    fn await_writers(&mut self, slot: MemorySlot) {
        self.inner.await_writers(slot);
    }

    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError> {
        self.inner.allocate(len)
    }

    unsafe fn attach_receive_pool(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        self.state.get_mut().setup_step("attaching the receive pool")?;
        // SAFETY: the caller's promise.
        unsafe { self.inner.attach_receive_pool(pool) }
    }

    fn sockets(&mut self) -> Option<&mut dyn SocketOps> {
        self.inner.sockets()?;
        Some(self)
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        let state = self.state.get_mut();
        state.setup_step("creating a queue pair")?;
        let identity = self.inner.create_qp(slot)?;
        state.spoiled.created(identity.number);
        state.qp_failures.retain(|(failed, _)| *failed != slot);
        state.tally.qps += 1;
        Ok(identity)
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        self.state.get_mut().setup_step("connecting a queue pair")?;
        self.inner.connect_qp(slot, path)?;
        self.last_path = Some(*path);
        Ok(())
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        self.inner.stop_qp(slot);
    }

    fn is_drained(&self, slot: QpSlot) -> bool {
        let is_drained = self.inner.is_drained(slot);
        self.state.borrow_mut().arrivals.must_empty |= is_drained;
        is_drained
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        let state = self.state.get_mut();
        state.teardown_step("destroying a queue pair")?;
        self.inner.destroy_qp(slot)?;
        state.completions.must_empty = true;
        self.replies.destroyed(slot);
        state.scheduled_failure.destroyed(slot);
        state.stale.destroyed(slot);
        state.qp_failures.retain(|(failed, _)| *failed != slot);
        state.tally.qps = state.tally.qps.saturating_sub(1);
        Ok(())
    }

    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        let summary = Summary {
            id: work.id,
            flags: work.flags,
            is_send: work.target.is_none(),
            rma_bytes: 0,
        };
        self.intercept(slot, [summary].into_iter(), |this| this.inner.post_inline(slot, work, fill))
    }

    fn try_send<F: FnOnce(&mut [u8])>(
        &mut self,
        slot: QpSlot,
        header: u8,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        if self.declines_send(slot) {
            return Err(fill);
        }
        self.inner.try_send(slot, header, len, fill)?;
        self.count_send(slot);
        Ok(())
    }

    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        let summaries = batch.iter().map(|work| Summary {
            id: work.id,
            flags: work.flags,
            is_send: work.opcode == Opcode::Send,
            rma_bytes: match work.opcode {
                Opcode::Read(_) | Opcode::Write(_) => {
                    work.spans.iter().map(|sge| u64::from(sge.len)).sum()
                }
                _ => 0,
            },
        });
        self.intercept(slot, summaries, |Self { inner, replies, .. }| {
            if !replies.concerns(batch)
                || inner.info().features.contains(DeviceFeatures::BIG_ENDIAN_ATOMIC_REPLY)
            {
                // SAFETY: the caller's promise.
                return unsafe { inner.post(slot, batch) };
            }
            let signaled = replies.signaled(batch)?;
            // SAFETY: the caller's promise, for the same SGEs.
            unsafe { inner.post(slot, &signaled) }?;
            replies.posted(slot, batch);
            Ok(())
        })
    }

    fn hold_doorbell(&mut self) {
        self.inner.hold_doorbell();
    }

    fn ring_doorbell(&mut self) {
        self.inner.ring_doorbell();
    }

    unsafe fn post_receives(&mut self, buffers: &[ReceiveSlot]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.inner.post_receives(buffers) }
    }

    fn poll_receive(&mut self) -> Option<Arrival> {
        let state = self.state.get_mut();
        if !state.arrivals.admits(&mut state.dice, &mut state.tally) {
            // A poll starts collected posts, even one that finds nothing.
            self.inner.ring_doorbell();
            return None;
        }
        let arrival = self.inner.poll_receive();
        state.arrivals.must_empty &= arrival.is_some();
        arrival.map(|arrival| state.spoiled.filter(arrival))
    }

    /// A fault strikes an arrival that is polled for by itself.
    fn poll_burst(&mut self, take: impl FnMut(&[u8], Option<ReceiveSlot>) -> bool) {
        let state = self.state.get_mut();
        if !state.arrivals.held && !state.spoiled.is_set() {
            self.inner.poll_burst(take);
        }
    }

    fn poll_send(&mut self) -> Option<SendCompletion> {
        let state = self.state.get_mut();
        self.inner.ring_doorbell();
        if !state.completions.admits(&mut state.dice, &mut state.tally) {
            return None;
        }
        if let Some(stale) = state.stale.next() {
            state.tally.replayed += 1;
            return Some(stale);
        }
        if let Some(flushed) = state.scheduled_failure.next_flushed() {
            return Some(flushed);
        }
        loop {
            let Some(mut completion) = self.inner.poll_send() else {
                state.completions.must_empty = false;
                self.replies.saw_empty();
                return None;
            };
            if let Some(slot) = state.scheduled_failure.strike(&mut completion) {
                self.inner.stop_qp(slot);
            }
            if self.replies.complete(&mut completion) {
                return Some(completion);
            }
        }
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        let state = self.state.get_mut();
        state.wakeup_pending = false;
        if self.receives_in_place {
            // Such a device takes ticks with no poll between them to mean that receives are
            // disabled, and then does not keep a closed peer's last messages.
            state.arrivals.end_lull();
        }
        if core::mem::take(&mut state.device_failure) {
            (0..self.qps).for_each(|slot| self.inner.stop_qp(QpSlot::new(slot as u16)));
            return Some(DeviceEvent::DeviceFailed);
        }
        if let Some((slot, fault)) = state.qp_failures.pop_front() {
            self.inner.stop_qp(slot);
            return Some(DeviceEvent::QpFailed(slot, fault));
        }
        self.inner.tick(now)
    }

    fn next_deadline(&self) -> Option<Instant> {
        if self.state.borrow().has_news() {
            Some(Instant::from_nanos(0))
        } else {
            self.inner.next_deadline()
        }
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        self.inner.event_descriptor()
    }

    fn arm(&mut self, mut wakeups: Wakeups) -> Result<(), Error> {
        let state = self.state.get_mut();
        // These completions make room in the wrapper's own queues.
        if self.replies.any_awaited() || state.scheduled_failure.awaits_victim() {
            wakeups |= Wakeups::SEND_COMPLETION;
        }
        // What is held must not keep a sleeper spinning.
        if state.completions.held {
            wakeups -= Wakeups::SEND_COMPLETION;
        }
        if state.arrivals.held {
            wakeups -= Wakeups::RECEIVE_COMPLETION;
        }
        self.inner.arm(wakeups)?;
        let has_room = !state.posts_blocked && core::mem::take(&mut state.retry_pending);
        if has_room || state.has_news() { Err(Error::TryAgain(Resource::Events)) } else { Ok(()) }
    }
}

// SAFETY: every call goes, unchanged or not at all, to a device that keeps the contract.
unsafe impl<D: DeviceOps> SocketOps for Faulty<D> {
    fn offer(&mut self, slot: QpSlot, socket: &mut dyn Any) -> bool {
        self.inner.sockets().is_some_and(|inner| inner.offer(slot, socket))
    }

    fn accept_long(&mut self, header: u8) {
        if let Some(inner) = self.inner.sockets() {
            inner.accept_long(header);
        }
    }

    unsafe fn post_long(
        &mut self,
        slot: QpSlot,
        work: Inline,
        head: &[u8],
        payload: NonNull<[u8]>,
    ) -> Result<(), PostError> {
        let summary = Summary { id: work.id, flags: work.flags, is_send: true, rma_bytes: 0 };
        self.intercept(slot, [summary].into_iter(), |this| {
            let inner = this.inner.sockets().ok_or(PostError::Failed(Fault::LocalOperation))?;
            // SAFETY: the caller's promise.
            unsafe { inner.post_long(slot, work, head, payload) }?;
            this.state.get_mut().tally.long_bytes += payload.len() as u64;
            Ok(())
        })
    }

    unsafe fn try_send_long(&mut self, slot: QpSlot, head: &[u8], payload: NonNull<[u8]>) -> bool {
        // SAFETY: the caller's promise.
        let send = |inner: &mut dyn SocketOps| unsafe { inner.try_send_long(slot, head, payload) };
        let is_sent = !self.declines_send(slot) && self.inner.sockets().is_some_and(send);
        if is_sent {
            self.state.get_mut().tally.long_bytes += payload.len() as u64;
            self.count_send(slot);
        }
        is_sent
    }

    fn piece(&mut self) -> Option<Piece> {
        self.inner.sockets()?.piece()
    }

    unsafe fn read_payload(&mut self, into: NonNull<[u8]>) -> usize {
        // SAFETY: the caller's promise.
        let len = self.inner.sockets().map_or(0, |inner| unsafe { inner.read_payload(into) });
        self.state.get_mut().tally.bytes_in_place += len as u64;
        len
    }

    fn defer_doorbell(&mut self) {
        self.inner.sockets().into_iter().for_each(|sockets| sockets.defer_doorbell());
    }

    fn output(&mut self, slot: QpSlot) -> Output {
        self.inner.sockets().map_or_else(Output::default, |inner| inner.output(slot))
    }
}
