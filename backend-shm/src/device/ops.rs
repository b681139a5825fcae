//! [`DeviceOps`] for [`Shm`], and why it keeps that trait's promises.

use std::ptr::NonNull;
use std::sync::Arc;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceFeatures, DeviceInfo, DeviceOps, Inline, MemoryKeys,
    MemorySlot, Path, PostError, QpIdentity, QpSlot, Queues, ReceiveSlot, RemoteAddress,
    SendCompletion, Wakeups, Work,
};
use rclink::transport::AtomicKinds;
use rclink::{
    Access, Buffer, Config, Descriptor, Error, Fault, Instant, Resource, SetupError, SetupErrorKind,
};

use super::loans::Loans;
use super::poller::Poller;
use super::qp::Qp;
use super::{Shm, estimates, pack_address, parse_address};
use crate::error::{failed, invalid};
use crate::link::{CloseReason, Host};
use crate::memory::{request, sges};
use crate::ring::{Doorbell, Shape};
use crate::sync::barrier;

// SAFETY: SGEs and requests are checked against the registry each time that they are touched, and
// only within a call, so nothing is touched after `deregister` or `destroy_qp`. Peers check the
// table, and `deregister` fails while one that passed the check is writing. A receive completion's
// record is released only in `poll_receive` and `arm`, and unmapped only after that or in
// `destroy_qp` and `close`. That holds for a message in a bulk buffer too, whose reader keeps its
// mapping until it has released the message.
unsafe impl DeviceOps for Shm {
    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("shm");
        info.features = DeviceFeatures::WRITE
            | DeviceFeatures::READ
            | DeviceFeatures::EMPTY_WRITE
            | DeviceFeatures::RECEIVES_IN_PLACE
            | DeviceFeatures::COMPLETES_ON_POST
            | DeviceFeatures::CPU_ATOMICS;
        info.atomics32 = AtomicKinds::all();
        info.atomics64 = AtomicKinds::all();
        info.max_inline = self.segment_size as u32;
        info.max_spans = sges::MAX as u8;
        info.max_read_depth = u8::MAX;
        info.performance = estimates::performance(self.links.kernel_copies);
        info
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        config.validate()?;
        if std::mem::replace(&mut self.was_opened, true) {
            return Err(invalid("opening a device", "it has been opened before; make another"));
        }
        let qps = queues.qps.min(Doorbell::BITS);
        self.segment_size = config.segment_size as usize;
        self.channels.shape = Shape::holding(request::OVERHEAD + self.segment_size);
        self.send_depth = queues.send_depth;
        let tries = u32::from(config.retry_count) + 1;
        self.connect_timeout = config.timeout.map(|timeout| timeout.saturating_mul(tries));

        let table = self.registry.open(queues.registrations);
        let has_barrier = barrier::register();
        self.links.host = Some(Host {
            shape: self.channels.shape,
            has_barrier,
            kernel_copies: self.links.kernel_copies,
            heap: Arc::clone(&self.heap),
            table: table.map_err(failed("creating the table of keys"))?,
        });
        self.poller = Poller::new(qps, has_barrier);
        self.writers.reserve(qps);
        self.qps.resize_with(qps, || Qp::vacant(&self.vacant));
        self.busy.reserve(qps);
        self.rung.reserve(qps);
        self.events.reserve(qps);
        self.completions.reserve(queues.send_completions);
        self.staging.resize(self.segment_size, 0);
        self.loans = Loans::new(&self.heap);
        Ok(())
    }

    fn close(&mut self) -> Result<(), SetupError> {
        if self.is_inherited() {
            return Ok(());
        }
        // QPs first, so that peers find the device gone and not its keys wrong.
        self.slots()
            .for_each(|slot| _ = self.stop(slot, Fault::Flushed, CloseReason::DeviceClosed));
        self.slots().for_each(|slot| self.destroy(slot));
        self.registry.slots().for_each(|slot| _ = self.registry.revoke(slot));
        for slot in self.registry.slots() {
            self.await_writers(slot);
            self.deregister(slot)?;
        }
        self.release_stragglers();
        self.links.close();
        Ok(())
    }

    fn is_inherited(&self) -> bool {
        self.heap.is_inherited()
    }

    fn address(&self) -> DeviceAddress {
        pack_address(self.links.address())
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        // Only a call shows whose device it is, so `connect_qp` is what refuses another user's.
        parse_address(peer)
            .is_some_and(|peer| self.links.knows(peer.name) || !peer.name.is_vacant())
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        let heap_offset = self.heap.offset_of(memory);
        let Some(key) = self.registry.insert(slot, memory, access, heap_offset) else {
            return Err(invalid("registering memory", "its slot is taken, or does not exist"));
        };
        let mut keys = MemoryKeys::new(key, key);
        keys.is_own_memory = heap_offset.is_some();
        Ok(keys)
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        // In a forked child, the table of keys is the parent's.
        let is_ours = self.fork_mark.is_intact() || !self.is_inherited();
        if is_ours && self.registry.revoke(slot).is_some_and(|key| self.writer_with(key).is_some())
        {
            let remedy = "a peer has stopped in the middle of a write; retry later";
            return Err(SetupError::new(SetupErrorKind::TryAgain, "ending access", remedy));
        }
        self.registry.remove(slot);
        Ok(())
    }

    fn needs_peer(&mut self, slot: QpSlot, target: Option<RemoteAddress>) -> bool {
        // A message may find the ring full, and any work waits behind a request or another that has.
        let is_clear = |qp: &Qp| qp.issued == qp.backlog.len() && qp.producer.held().is_none();
        let Some(at) = target.filter(|_| self.qps.get(slot.index()).is_some_and(is_clear)) else {
            return true;
        };
        self.remote(slot).is_none_or(|(remote, _)| remote.needs_help(at))
    }

    fn prefers_messages(&mut self, slot: QpSlot, len: usize) -> bool {
        // Streamed messages pass through memory, which is faster than a copy from a far cache.
        let qp = self.qps.get_mut(slot.index()).filter(|_| self.may_stream);
        qp.is_some_and(|qp| qp.long_sends.distance.is_far(qp.producer.ring(), len))
    }

    fn await_writers(&mut self, slot: MemorySlot) {
        self.outwait_writers(slot);
    }

    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError> {
        let failed = |errno| failed("allocating shared memory")(errno);
        self.heap.allocate(len).map_err(|errno| failed(errno).with_value(len as u64, "bytes"))
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.create(slot)
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        self.connect(slot, path)
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        if !self.is_inherited() {
            self.stop(slot, Fault::Flushed, CloseReason::Quiet);
        }
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        self.destroy(slot);
        Ok(())
    }

    #[inline(always)]
    fn try_send<F: FnOnce(&mut [u8])>(
        &mut self,
        slot: QpSlot,
        header: u8,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        self.send_now(slot, header, len, fill)
    }

    #[inline]
    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        self.send_inline(slot, work, fill)
    }

    fn try_send_slices(&mut self, slot: QpSlot, header: u8, parts: [&[u8]; 2]) -> bool {
        self.send_slices(slot, header, parts)
    }

    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.send(slot, batch) }
    }

    #[inline(always)]
    fn poll_receive(&mut self) -> Option<Arrival> {
        self.receive()
    }

    #[inline(always)]
    fn poll_burst(&mut self, mut take: impl FnMut(&[u8], Option<ReceiveSlot>) -> bool) {
        if let Some(qp) = self.qps.get_mut(self.poller.current.index()) {
            // SAFETY: a record stays as it is until the consumer's next `release`.
            qp.consumer.take_messages(
                #[inline(always)]
                |body| take(unsafe { body.as_ref() }, None),
            );
        }
    }

    #[inline]
    fn is_idle(&self) -> bool {
        !self.poller.has_records(&self.qps)
            && !self.channels.doorbells().news.has_rung()
            && self.busy.is_empty()
            && self.completions.is_empty()
    }

    #[inline]
    fn poll_send(&mut self) -> Option<SendCompletion> {
        if self.completions.is_empty() && !self.busy.is_empty() {
            self.attend(self.receives());
        }
        self.completions.pop_front()
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        // The calls that only fetch further events are part of the same tick.
        if self.events.is_empty() && !self.is_reporting {
            self.keep_time(now);
        }
        self.is_reporting = !self.events.is_empty();
        self.events.pop_front()
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadline()
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        Some(Descriptor::new(self.links.descriptor()))
    }

    fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        self.prepare_to_sleep(wakeups).then_some(()).ok_or(Error::TryAgain(Resource::Events))
    }

    fn use_edges(&mut self) -> bool {
        self.edges.get_or_insert_default();
        true
    }

    /// Messages are in the ring at once, and only the wake-up of a sleeper is held. To end that at
    /// each poll would slow the polls, so it is done only for an event loop, which always arms next.
    #[inline]
    fn hold_doorbell(&mut self) {
        if let Some(edges) = &mut self.edges {
            edges.is_holding = true;
        }
    }

    #[inline]
    fn ring_doorbell(&mut self) {
        self.ring_held();
    }
}
