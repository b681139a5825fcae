//! [`DeviceOps`] and [`SocketOps`] for [`Tcp`], and why it keeps their promises.

use std::any::Any;
use std::ptr::NonNull;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceFeatures, DeviceInfo, DeviceOps, Inline, LinkKind,
    MAX_LONG_HEAD, MAX_LONG_PAYLOAD, MemoryKeys, MemorySlot, Opcode, Output, Path, Piece,
    PostError, QpIdentity, QpSlot, Queues, ReceiveSlot, RemoteAddress, SendCompletion, SocketOps,
    Wakeups, Work, WorkFlags, WrId,
};
use rclink::{
    Access, Config, Descriptor, Error, Fault, Instant, Resource, SetupError, SetupErrorKind,
};

use super::{SLOT_BITS, Tcp};
use crate::frame::VERSION;
use crate::output::MAX_POSTED;
use crate::qp::Qp;

/// The bytes of a message that its credits do not count: its headers, and a short payload.
const MESSAGE_OVERHEAD: usize = 64;
const MALFORMED: PostError = PostError::Failed(Fault::LocalOperation);

// SAFETY: it reads SGEs only within `post`, and gives peers no access to memory. It reports only
// ids that were posted since `open`. An arrival lies in its QP's input buffer, which changes only in
// `poll_receive`, and is freed only there, in `destroy_qp` and in `close`.
unsafe impl DeviceOps for Tcp {
    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("tcp");
        info.features = DeviceFeatures::EMPTY_WRITE
            | DeviceFeatures::RECEIVES_IN_PLACE
            | DeviceFeatures::COMPLETES_ON_POST;
        info.max_inline = self.segment as u32;
        info.max_spans = 5;
        info.max_read_depth = u8::MAX;
        // These are typical of Linux's stack on a local network.
        info.performance.latency_ns = 10_000;
        info.performance.overhead_ns = 2_000;
        info.performance.bandwidth_mb_s = 3_000;
        info
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        config.validate()?;
        if self.segment > 0 {
            let remedy = "it has been opened before; make another";
            return Err(SetupError::new(SetupErrorKind::Invalid, "opening a device", remedy));
        }
        let qps = queues.qps.min(1 << SLOT_BITS);
        let tries = u32::from(config.retry_count) + 1;
        self.patience = config.timeout.map(|timeout| timeout.saturating_mul(tries));
        self.segment = config.segment_size as usize;
        self.send_depth = queues.send_depth;
        let (bytes, messages) = (config.worker.unexpected_bytes, config.worker.unexpected_messages);
        self.unread_bytes =
            (bytes as usize + messages as usize * MESSAGE_OVERHEAD).saturating_mul(2);
        self.qps.resize_with(qps, Qp::default);
        self.ready.reserve(qps);
        self.batched.reserve(qps);
        self.awaiting.reserve(qps);
        self.events.reserve(qps);
        self.completions.reserve(queues.send_completions);
        Ok(())
    }

    fn close(&mut self) -> Result<(), SetupError> {
        if !self.is_inherited() {
            (0..self.qps.len() as u16).for_each(|slot| self.destroy(QpSlot::new(slot)));
        }
        Ok(())
    }

    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    fn address(&self) -> DeviceAddress {
        DeviceAddress::new(LinkKind::TCP, [VERSION])
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        *peer == self.address()
    }

    unsafe fn register(
        &mut self,
        _: MemorySlot,
        _: NonNull<[u8]>,
        _: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // The iface makes the key of a region that only the CPU serves.
        Ok(MemoryKeys::default())
    }

    fn deregister(&mut self, _: MemorySlot) -> Result<(), SetupError> {
        Ok(())
    }

    fn needs_peer(&mut self, _: QpSlot, _: Option<RemoteAddress>) -> bool {
        // An acknowledgement waits while the peer's socket is full.
        true
    }

    fn sockets(&mut self) -> Option<&mut dyn SocketOps> {
        Some(self)
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.create(slot)
    }

    fn connect_qp(&mut self, slot: QpSlot, _: &Path) -> Result<(), SetupError> {
        self.connect(slot)
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        if !self.is_inherited() {
            self.stop(slot, Fault::Flushed);
        }
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        self.destroy(slot);
        Ok(())
    }

    fn try_send<F: FnOnce(&mut [u8])>(
        &mut self,
        slot: QpSlot,
        header: u8,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        let Some(send) = self.admit_send(slot, len) else { return Err(fill) };
        send.finish(header, fill);
        Ok(())
    }

    fn post_inline(
        &mut self,
        slot: QpSlot,
        wr: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        if wr.target.is_some() || wr.len > self.segment {
            return Err(MALFORMED);
        }
        self.admit(slot)?.output.push_message(wr.len, fill);
        self.signal_if_asked(slot, wr.id, wr.flags);
        self.submit(slot);
        Ok(())
    }

    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        let len = |wr: &Work<'_>| wr.spans.iter().map(|sge| sge.len as usize).sum::<usize>();
        let is_sound = |wr: &Work<'_>| match wr.opcode {
            Opcode::Send => len(wr) <= self.segment,
            Opcode::Write(_) => wr.spans.is_empty(),
            _ => false,
        };
        if batch.len() > MAX_POSTED || !batch.iter().all(is_sound) {
            return Err(MALFORMED);
        }
        self.admit(slot)?;
        for wr in batch {
            if wr.opcode == Opcode::Send {
                self.qps[slot.index()].output.push_message(len(wr), |mut room| {
                    for sge in wr.spans {
                        let part;
                        (part, room) = room.split_at_mut(sge.len as usize);
                        // SAFETY: the caller keeps an SGE valid and unchanged until it has completed.
                        part.copy_from_slice(unsafe { sge.bytes().as_ref() });
                    }
                });
            }
            self.signal_if_asked(slot, wr.id, wr.flags);
        }
        self.submit(slot);
        Ok(())
    }

    fn hold_doorbell(&mut self) {
        self.holds_doorbell = true;
    }

    fn ring_doorbell(&mut self) {
        self.write_batches();
    }

    fn poll_receive(&mut self) -> Option<Arrival> {
        self.next_arrival()
    }

    #[inline(always)]
    fn poll_burst(&mut self, mut take: impl FnMut(&[u8], Option<ReceiveSlot>) -> bool) {
        self.take_burst(
            #[inline(always)]
            |message| take(message, None),
        );
    }

    #[inline]
    fn is_idle(&self) -> bool {
        !self.watch.has_sockets() && self.completions.is_empty()
    }

    fn poll_send(&mut self) -> Option<SendCompletion> {
        self.next_completion()
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        self.next_event(now)
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadline()
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        Some(self.watch.descriptor())
    }

    fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        self.prepare_to_sleep(wakeups).then_some(()).ok_or(Error::TryAgain(Resource::Events))
    }
}

// SAFETY: `read_payload` gives the kernel no more than `into`, and counts what that has written. No
// method here touches the input buffer of a QP that has a socket.
unsafe impl SocketOps for Tcp {
    fn offer(&mut self, slot: QpSlot, socket: &mut dyn Any) -> bool {
        socket.downcast_mut().is_some_and(|offer| self.take_offer(slot, offer))
    }

    fn accept_long(&mut self, header: u8) {
        self.long_header = Some(header);
    }

    unsafe fn post_long(
        &mut self,
        slot: QpSlot,
        wr: Inline,
        head: &[u8],
        payload: NonNull<[u8]>,
    ) -> Result<(), PostError> {
        if !(1..=MAX_LONG_HEAD).contains(&head.len())
            || !(1..=MAX_LONG_PAYLOAD).contains(&payload.len())
        {
            return Err(MALFORMED);
        }
        let qp = self.admit(slot)?;
        let socket = qp.socket.as_ref().ok_or(PostError::Full)?;
        // SAFETY: the caller's promise.
        unsafe { qp.output.write_long(socket, head, payload) };
        self.signal_if_asked(slot, wr.id, wr.flags);
        match self.qps[slot.index()].has_room() {
            true => self.submit(slot),
            false => self.note_write(slot),
        }
        Ok(())
    }

    unsafe fn try_send_long(&mut self, slot: QpSlot, head: &[u8], payload: NonNull<[u8]>) -> bool {
        let unsignaled = Inline::new(WrId::default(), WorkFlags::empty(), None, head.len());
        // SAFETY: the caller's promise.
        unsafe { self.post_long(slot, unsignaled, head, payload) }.is_ok()
    }

    fn piece(&mut self) -> Option<Piece> {
        self.qps.get(self.current.index())?.input.piece()
    }

    unsafe fn read_payload(&mut self, into: NonNull<[u8]>) -> usize {
        let Some(Qp { socket: Some(socket), input, .. }) = self.qps.get_mut(self.current.index())
        else {
            return 0;
        };
        input.bypass(|left| {
            let part = NonNull::slice_from_raw_parts(into.cast(), into.len().min(left));
            // SAFETY: the caller's promise.
            unsafe { socket.receive_raw(part) }
        })
    }

    fn defer_doorbell(&mut self) {
        self.holds_doorbell = false;
    }

    fn output(&mut self, slot: QpSlot) -> Output {
        self.qps.get(slot.index()).map_or_else(Output::default, |qp| {
            let (poll, writes) = qp.writes;
            let recent_writes = if poll == self.polls { writes } else { 0 };
            Output::new(qp.output.taken(), qp.output.written(), recent_writes)
        })
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        // It cannot fail.
        let _ = self.close();
    }
}
