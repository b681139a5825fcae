//! The device that an iface drives.

use core::fmt;
use core::ptr::NonNull;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceFeatures, DeviceInfo, DeviceOps, Inline, LinkKind,
    MemoryKeys, MemorySlot, Opcode, Path, PostError, QpIdentity, QpSlot, Queues, ReceivePool,
    ReceiveSlot, Resolution, SendCompletion, Wakeups, Window, Work, WrId,
};
use rclink::{Access, Config, Descriptor, Error, Fault, Instant, SetupError};

use crate::error::{invalid, send_fault};
use crate::port::{self, Port};
use crate::queues::{AT_ONCE, LocalAccess, OpenQueues, message_in};
use crate::sender::Sender;
use crate::sys::{Functions, IBV_WC_SUCCESS};

const NOT_OPEN: SetupError = invalid("using the verbs device", "it is not open");

/// A port of an InfiniBand or RoCE device.
///
/// Each one has its own context, protection domain and queues, so several can share a port.
#[doc(alias = "uct_rc_verbs_iface_t")]
pub struct Verbs {
    sender: Sender,
    queues: Option<OpenQueues>,
    port: Port,
    /// Why `close` left something behind.
    leak: Option<SetupError>,
}

// SAFETY: libibverbs' objects belong to no thread. Every pointer here is owned, and so is every
// clone of the context.
unsafe impl Send for Verbs {}

impl Verbs {
    /// Finds a port by a name such as `mlx5_0:1`. With `mlx5_0` it takes that device's first
    /// active port, and with `None` that of the device on which it is the fastest.
    ///
    /// # Errors
    /// If libibverbs or the device is missing, or the port is down. The error says what to do.
    pub fn new(name: Option<&str>) -> Result<Self, SetupError> {
        Self::with_library(&Functions::load()?, name)
    }

    pub(crate) fn with_library(
        library: &Functions,
        name: Option<&str>,
    ) -> Result<Self, SetupError> {
        let port = port::find(library, name)?;
        Ok(Self { sender: Sender::closed(port.post_send), queues: None, port, leak: None })
    }

    /// Gives each endpoint its own receive queue and buffers, as on a device that has no shared
    /// receive queue. It applies from the next opening.
    #[must_use]
    pub fn without_shared_receive_queue(mut self) -> Self {
        self.port.shares_receives = false;
        self
    }

    /// Binds no memory windows, as on a device that has none. It applies from the next opening.
    #[must_use]
    pub fn without_memory_windows(mut self) -> Self {
        self.port.uses_windows = false;
        self
    }

    /// The port's full name, such as `mlx5_0:1`.
    pub fn name(&self) -> &str {
        &self.port.name
    }

    fn queues(&mut self) -> Result<&mut OpenQueues, SetupError> {
        self.queues.as_mut().ok_or(NOT_OPEN)
    }

    /// Starts collected work, and fails the QPs that lost any. Whatever changes a QP or a
    /// registration goes through here, so that no request waits across the change.
    fn settled(&mut self) -> Result<&mut OpenQueues, SetupError> {
        self.sender.start_collected();
        let queues = self.queues.as_mut().ok_or(NOT_OPEN)?;
        while let Some(slot) = self.sender.take_broken() {
            queues.qps.fail(slot, Fault::LocalOperation);
        }
        Ok(queues)
    }

    /// Posts a bind or an invalidation.
    #[inline(never)]
    fn post_to_window(&mut self, slot: QpSlot, work: &Work<'_>) -> Result<(), PostError> {
        // SAFETY: the table names only a live window. Its region outlives it, as `create_window` was
        // promised.
        let post = |request: &mut _| unsafe { self.sender.post_alone(slot, request) };
        let posted = self.queues.as_mut().and_then(|queues| queues.windows.post(slot, work, post));
        posted.unwrap_or(Err(PostError::Failed(Fault::LocalOperation)))
    }
}

impl fmt::Debug for Verbs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verbs")
            .field("name", &self.name())
            .field("open", &self.queues.is_some())
            .finish_non_exhaustive()
    }
}

// SAFETY: the NIC checks every access against a registration, and verbs promises that it has
// finished with a work request once that or a later one completes, or once the QP or the region is
// destroyed. Each slot and each reported length is checked here.
unsafe impl DeviceOps for Verbs {
    fn info(&self) -> DeviceInfo {
        let mut info = self.port.info();
        if let Some(queues) = &self.queues {
            let template = &queues.qps.template;
            info.max_inline = template.limits.inline;
            info.max_spans = template.limits.sges;
            info.mtu = template.route.address.mtu;
            info.qp_receive_depth = queues.receives.qp_depth();
            info.features.set(DeviceFeatures::RECEIVES_IN_PLACE, info.qp_receive_depth.is_some());
            info.features.set(DeviceFeatures::MEMORY_WINDOWS, queues.windows.are_supported());
        }
        info
    }

    fn open(&mut self, config: &Config, sizes: &Queues) -> Result<(), SetupError> {
        self.leak.map_or(Ok(()), Err)?;
        if self.queues.is_some() {
            return Err(invalid("opening the verbs device", "it is open already"));
        }
        self.port.refresh()?;
        let queues = OpenQueues::new(&self.port, config, sizes)?;
        self.sender = Sender::new(self.port.post_send, sizes.qps, queues.qps.template.limits);
        self.queues = Some(queues);
        Ok(())
    }

    fn close(&mut self) -> Result<(), SetupError> {
        if let Some(queues) = self.queues.take() {
            self.sender.close();
            self.leak = queues.close().err();
        }
        self.leak.map_or(Ok(()), Err)
    }

    fn is_inherited(&self) -> bool {
        self.port.context.is_inherited()
    }

    /// Until the device is open it has chosen no GID, and gives an address that nothing reaches.
    fn address(&self) -> DeviceAddress {
        match &self.queues {
            Some(queues) => queues.qps.template.route.address.pack(),
            None => DeviceAddress::new(LinkKind::RDMA, []),
        }
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        self.queues.as_ref().is_some_and(|queues| queues.qps.template.route.to(peer).is_ok())
    }

    fn resolve(&mut self, peer: &DeviceAddress) -> Resolution {
        self.queues().map_or(Resolution::Failed, |queues| queues.qps.template.route.resolve(peer))
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        let queues = self.queues()?;
        // SAFETY: the caller's promise.
        unsafe {
            queues.registrations.register(&queues.pd, slot, memory, (LocalAccess::Write, access))
        }
    }

    unsafe fn register_read_only(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        let queues = self.queues()?;
        // SAFETY: the caller's promise.
        unsafe {
            queues.registrations.register(&queues.pd, slot, memory, (LocalAccess::Read, access))
        }
    }

    unsafe fn create_window(
        &mut self,
        slot: MemorySlot,
        window: &Window,
    ) -> Result<MemoryKeys, SetupError> {
        let queues = self.queues()?;
        queues.windows.create((&queues.pd, &queues.registrations), slot, window)
    }

    fn release_window(&mut self, slot: MemorySlot) {
        if let Some(queues) = &mut self.queues {
            queues.windows.release(slot);
        }
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        let queues = self.settled()?;
        match queues.windows.has(slot) {
            true => queues.windows.destroy(slot, &queues.events.channel),
            false => queues.registrations.deregister(slot, &queues.events.channel),
        }
    }

    unsafe fn attach_receive_pool(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        let queues = self.queues()?;
        if !queues.registrations.covers(&pool) {
            return Err(invalid("attaching the receive pool", "it is not within its registration"));
        }
        queues.receives.attach(pool)
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.queues()?.create_qp(slot)
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        match self.queues.as_mut().ok_or(NOT_OPEN)?.connect_qp(&self.port, slot, path)? {
            // SAFETY: it has the template's limits, and `destroy_qp` and `close` detach it first.
            Some(qp) => unsafe { self.sender.attach(slot, qp) },
            None => self.sender.await_attachment(slot),
        }
        Ok(())
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        if let Ok(queues) = self.settled() {
            queues.qps.stop(slot);
        }
    }

    fn is_drained(&self, slot: QpSlot) -> bool {
        self.queues.as_ref().is_none_or(|queues| queues.qps.is_drained(slot))
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        self.settled()?;
        self.sender.detach(slot);
        self.queues()?.destroy_qp(slot)
    }

    #[inline(always)]
    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        self.sender.post_inline(slot, work, fill)
    }

    #[inline]
    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        if let [work @ Work { opcode: Opcode::Bind(_) | Opcode::Invalidate(_), .. }] = batch {
            return self.post_to_window(slot, work);
        }
        // SAFETY: the caller's promise.
        unsafe { self.sender.post(slot, batch) }
    }

    #[inline]
    fn hold_doorbell(&mut self) {
        self.sender.hold();
    }

    #[inline]
    fn ring_doorbell(&mut self) {
        self.sender.ring();
    }

    #[inline]
    unsafe fn post_receives(&mut self, buffers: &[ReceiveSlot]) -> usize {
        let Some(queues) = &mut self.queues else { return 0 };
        // SAFETY: the caller's promise.
        unsafe { queues.receives.post(buffers) }
    }

    #[inline]
    fn poll_receive(&mut self) -> Option<Arrival> {
        self.sender.ring();
        let queues = self.queues.as_mut()?;
        if let Some(per_qp) = queues.receives.per_qp() {
            return per_qp.poll(&mut queues.receive_cq, &mut queues.qps);
        }
        let (entry, more) = queues.receive_cq.take()?;
        let (mut arrival, qp) = (queues.receives.arrival(entry, more), entry.qp_num);
        arrival.has_burst = queues.receive_cq.is_next_of(qp);
        Some(arrival)
    }

    /// It offers up to two batches of completions. In a stream, that saves a worker 170 instructions
    /// for each message.
    #[inline(always)]
    fn poll_burst(&mut self, mut take: impl FnMut(&[u8], Option<ReceiveSlot>) -> bool) {
        let Some(OpenQueues { receives, receive_cq, .. }) = &mut self.queues else { return };
        let pool = receives.pool;
        receive_cq.take_while_same_qp(
            #[inline(always)]
            |entry| {
                message_in(&pool, entry).is_some_and(|(slot, bytes)| {
                    // SAFETY: the buffer has been written, and is not posted again during this call.
                    take(unsafe { bytes.as_ref() }, Some(slot))
                })
            },
        );
    }

    #[inline]
    fn poll_send(&mut self) -> Option<SendCompletion> {
        self.sender.ring();
        let (entry, _) = self.queues.as_mut()?.send_cq.take()?;
        let status =
            if entry.status == IBV_WC_SUCCESS { Ok(()) } else { Err(send_fault(entry.status)) };
        Some(SendCompletion::new(WrId::new(entry.wr_id), status))
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        self.settled().ok()?;
        let queues = self.queues.as_mut()?;
        // SAFETY: as in `connect_qp`.
        queues.finish_connecting(now, |slot, qp| unsafe { self.sender.attach(slot, qp) });
        queues.tick(now)
    }

    fn next_deadline(&self) -> Option<Instant> {
        if self.sender.has_broken() {
            return Some(AT_ONCE);
        }
        self.queues.as_ref()?.next_deadline()
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        self.queues.as_ref().map(|queues| queues.events.descriptor())
    }

    fn arm(&mut self, mut wakeups: Wakeups) -> Result<(), Error> {
        self.sender.ring();
        if self.sender.was_full {
            // Only a completion makes room in a send queue.
            wakeups |= Wakeups::SEND_COMPLETION;
        }
        self.settled().map_err(|_| Error::Unsupported)?.arm(wakeups)?;
        self.sender.was_full = false;
        Ok(())
    }
}
