//! A port of a fabric, as a device.

use core::cell::Cell;
use core::fmt;
use core::ptr::NonNull;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceFeatures, DeviceInfo, DeviceOps, Inline, LinkKind,
    MemoryKeys, MemorySlot, Opcode, Path, Performance, PostError, Psn, QpIdentity, QpSlot, Queues,
    ReceivePool, ReceiveSlot, SendCompletion, Wakeups, Window, Work, WorkFlags,
};
use rclink::storage::{Arena, Table};
use rclink::transport::AtomicKinds;
use rclink::{
    Access, Buffer, Config, Descriptor, Error, Fault, Instant, Resource, SetupError, SetupErrorKind,
};

use crate::Fabric;
use crate::fabric::Switch;
use crate::link::Link;
use crate::notifier::{Notifier, PlacedNotifier};
use crate::port::{Binding, Port, PortId, Registration, Retries};
use crate::queue_pair::{
    MAX_INLINE, MAX_READ_DEPTH, MAX_SGES, QueuePair, Remote, Request, Retry, Shape, State,
};

/// What a NIC does with a work request that it was never meant to be given.
const MISUSE: PostError = PostError::Failed(Fault::LocalOperation);

const fn invalid(step: &'static str, remedy: &'static str) -> SetupError {
    SetupError::new(SetupErrorKind::Invalid, step, remedy)
}

/// A port on a [`Fabric`].
pub struct Loopback {
    fabric: Fabric,
    /// Read and changed only under the fabric's lock, since other ports link to it.
    port: Table<Port>,
    /// The request that the next inline work request is written into. It is ours alone, so the
    /// caller's closure runs outside the lock.
    spare: Link<Request>,
    arena: Arena,
    notifier: Option<PlacedNotifier>,
    /// It has had a QP, whose completions an iface could take for its own.
    is_used: bool,
}

impl Loopback {
    /// The bytes of storage that [`new`](Self::new) needs for an iface with `config`.
    pub const fn storage_bytes(config: &Config) -> usize {
        Port::storage_bytes(&Queues::of(config)) + PlacedNotifier::STORAGE_BYTES
    }

    /// Joins `fabric` with a port that is large enough for an iface with `config`.
    ///
    /// # Errors
    /// If `config` is invalid or `storage` is too small.
    pub fn new(fabric: &Fabric, config: &Config, storage: Buffer) -> Result<Self, SetupError> {
        config.validate()?;
        let mut arena = Arena::new(storage, Self::storage_bytes(config))?;
        let remedy = "it has had 4,294,967,295 ports; make another";
        let id = fabric.lock().next_port_id().ok_or(invalid("joining a fabric", remedy))?;
        let new = Port::new(&mut arena, id, Queues::of(config))?;
        let port = arena.array([new])?;
        let own = port.at(0);
        // SAFETY: the tables never move, and `close`, which `drop` calls, removes the links that
        // others hold.
        let spare = unsafe {
            own.qps.iter().for_each(|qp| qp.port.set(Link::new(own)));
            own.requests
                .iter()
                .skip(1)
                .for_each(|request| own.free_requests.push(Link::new(request)));
            fabric.lock().ports.push(Link::new(own));
            Link::new(own.requests.at(0))
        };
        Ok(Self { fabric: fabric.clone(), port, spare, arena, notifier: None, is_used: false })
    }

    /// Gives the port an event descriptor. The notifier may take up to 32 bytes.
    ///
    /// # Errors
    /// If the port has one already.
    pub fn set_notifier(&mut self, notifier: impl Notifier) -> Result<(), SetupError> {
        if self.notifier.is_some() {
            return Err(invalid("setting a notifier", "the port has one already"));
        }
        let notifier = self.notifier.insert(PlacedNotifier::new(&mut self.arena, notifier)?);
        // SAFETY: the notifier stays in the arena until `drop` has closed the port.
        let link = unsafe { Link::new(notifier.get()) };
        self.locked(|_, port| port.notifier.set(Some(link)));
        Ok(())
    }

    /// Has this port's sends and writes overtake its earlier reads and atomics whenever no fence
    /// forbids it, as verbs allows. It shows up a missing fence.
    pub fn set_reordering(&mut self, reorders: bool) {
        self.locked(|_, port| port.reorders.set(reorders));
    }

    /// Has the port pass for a NIC with these estimates, before an iface is opened on it. It then has
    /// memory windows, exposes memory at other addresses than the program's, and can be one of several
    /// lanes of a peer.
    pub fn imitate_nic(&mut self, performance: Performance) {
        self.locked(|_, port| port.nic.set(Some(performance)));
    }

    /// Keeps this port's work from taking effect, as a congested link does, or lets it go on.
    pub fn hold_work(&self, hold: bool) {
        self.locked(|switch, port| {
            // What was posted before this is on its way already.
            switch.run();
            port.holds_work.set(hold);
            switch.run();
        });
    }

    fn add_registration(
        &self,
        slot: MemorySlot,
        (memory, access): (NonNull<[u8]>, Access),
        is_writable: bool,
        window: Option<Binding>,
    ) -> Result<MemoryKeys, SetupError> {
        self.locked(|switch, port| {
            let entry = port.registrations.get(slot.index()).filter(|entry| entry.get().is_none());
            let entry =
                entry.ok_or(invalid("registering memory", "the slot is taken or out of range"))?;
            let serial = switch.next_serial();
            let key = Registration::key(slot, serial);
            let is_moved = port.nic.get().is_some() && !access.is_empty() && window.is_none();
            let iova_offset = if is_moved { u64::from(serial % (1 << 24)) << 32 } else { 0 };
            entry.set(Some(Registration { memory, access, key, iova_offset, is_writable, window }));
            let mut keys = MemoryKeys::new(key, key);
            keys.iova_offset = iova_offset;
            Ok(keys)
        })
    }

    /// How many of this port's sends have had to wait for a receive buffer.
    pub fn not_ready(&self) -> u64 {
        self.locked(|_, port| port.not_ready.get())
    }

    #[inline]
    fn locked<R>(&self, action: impl FnOnce(&Switch, &Port) -> R) -> R {
        action(&self.fabric.lock(), self.port.at(0))
    }

    #[cold]
    #[inline(never)]
    fn serve_sleepers(&self) {
        self.locked(|switch, _| switch.run_for_sleepers());
    }

    fn port_id(&self, address: &DeviceAddress) -> Option<PortId> {
        let (fabric, port) = address.bytes().split_first_chunk()?;
        let is_here =
            address.kind() == LinkKind::LOOPBACK && *fabric == self.fabric.id().to_le_bytes();
        is_here.then_some(PortId(u32::from_le_bytes(port.try_into().ok()?)))
    }
}

/// Whether the manual allows `work`, and the port's limits do.
fn is_well_formed(work: &Work<'_>, max_message: u32) -> bool {
    let len: u64 = work.spans.iter().map(|sge| u64::from(sge.len)).sum();
    let suits_opcode = match (work.opcode, work.spans) {
        (Opcode::Send, _) => true,
        _ if work.flags.contains(WorkFlags::SOLICITED) => false,
        (Opcode::Atomic(_, atomic), [reply]) => reply.start.addr().get() % atomic.width() == 0,
        (opcode, _) => !matches!(opcode, Opcode::Atomic(..)),
    };
    // Some NICs read a length of zero as 2 GiB.
    suits_opcode
        && work.spans.iter().all(|sge| sge.len > 0)
        && work.spans.len() <= MAX_SGES
        && len <= max_message.into()
}

// SAFETY: work is carried out under the fabric's lock, which deregistering, destroying and closing
// also take, and every address is checked against the registrations at that moment.
unsafe impl DeviceOps for Loopback {
    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("loopback");
        info.features = DeviceFeatures::WRITE | DeviceFeatures::READ | DeviceFeatures::EMPTY_WRITE;
        info.atomics32 = AtomicKinds::all();
        info.atomics64 = AtomicKinds::all();
        info.max_inline = MAX_INLINE as u32;
        info.max_spans = MAX_SGES as u8;
        info.max_read_depth = MAX_READ_DEPTH;
        info.performance.latency_ns = 20;
        info.performance.overhead_ns = 30;
        info.performance.bandwidth_mb_s = 20_000;
        info.performance.copy_mb_s = 20_000;
        info.performance.rma_mb_s = 20_000;
        info.performance.registration_ns = 100;
        info.performance.registration_ns_per_kib = 0;
        if let Some(performance) = self.locked(|_, port| port.nic.get()) {
            info.features |= DeviceFeatures::DMA | DeviceFeatures::MEMORY_WINDOWS;
            info.performance = performance;
        }
        info
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        const STEP: &str = "opening a loopback port";
        if self.is_used {
            return Err(invalid(STEP, "it has been used already; make another"));
        }
        self.locked(|_, port| {
            port.retries.set(Retries::new(config));
            let remedy = "it was made for other queue sizes; give it the iface's configuration";
            (port.queues == *queues).then_some(()).ok_or(invalid(STEP, remedy))
        })
    }

    fn close(&mut self) -> Result<(), SetupError> {
        self.locked(|switch, port| {
            port.qps.iter().for_each(|qp| switch.vacate(port, qp));
            port.registrations.iter().for_each(|registration| registration.set(None));
            port.posted_len.set(0);
            port.set_armed(switch, None);
            switch.ports.retain(|other| other.id != port.id);
            switch.run_for_sleepers();
        });
        Ok(())
    }

    fn is_inherited(&self) -> bool {
        self.notifier.as_ref().is_some_and(|notifier| notifier.get().is_inherited())
    }

    fn address(&self) -> DeviceAddress {
        let bits =
            u128::from(self.locked(|_, port| port.id.0)) << 64 | u128::from(self.fabric.id());
        let [bytes @ .., _, _, _, _] = bits.to_le_bytes();
        DeviceAddress::new(LinkKind::LOOPBACK, bytes)
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        self.port_id(peer).is_some()
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        self.add_registration(slot, (memory, access), true, None)
    }

    unsafe fn register_read_only(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        self.add_registration(slot, (memory, access), false, None)
    }

    unsafe fn create_window(
        &mut self,
        slot: MemorySlot,
        window: &Window,
    ) -> Result<MemoryKeys, SetupError> {
        let &Window { qp, registration, memory, access, .. } = window;
        let is_within = self.locked(|_, port| {
            let Some(under) = port.registrations.get(registration.index()).and_then(Cell::get)
            else {
                return false;
            };
            let start = memory.addr().get() as u64;
            port.resolve((under.key, None), start, memory.len(), Access::empty()).is_some()
                && (under.is_writable || Access::READ.contains(access))
        });
        if !is_within {
            return Err(invalid("creating a memory window", "its registration does not allow it"));
        }
        self.add_registration(
            slot,
            (memory, access),
            false,
            Some(Binding::Unbound(QueuePair::number_of(qp))),
        )
    }

    fn release_window(&mut self, slot: MemorySlot) {
        self.locked(|_, port| {
            let released = port.registrations.get(slot.index()).and_then(Cell::take);
            // A NIC would go on serving it, and fail its next bind.
            if let Some(Registration { window: Some(Binding::Bound(_)), .. }) = released {
                port.has_failed.set(true);
            }
        });
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        self.locked(|_, port| {
            let ended = port.registrations.get(slot.index()).and_then(|entry| entry.take());
            if ended.is_some_and(|ended| ended.key == port.pool.get().key) {
                port.pool.take();
                port.posted_len.set(0);
            }
        });
        Ok(())
    }

    unsafe fn attach_receive_pool(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        self.locked(|_, port| {
            if port.pool.get().count != 0 {
                return Err(invalid("attaching the receive pool", "the port has one already"));
            }
            let (address, len) =
                (pool.start.addr().get() as u64, pool.stride.saturating_mul(pool.count));
            let is_sound = (MAX_INLINE..=pool.stride).contains(&pool.buffer_len)
                && port.resolve((pool.key, None), address, len, Access::empty()).is_some();
            let remedy = "its buffers are under 64 bytes, or lie outside their registration";
            is_sound
                .then(|| port.pool.set(pool))
                .ok_or(invalid("attaching the receive pool", remedy))
        })
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.is_used = true;
        self.locked(|switch, port| {
            let is_open = switch.port(port.id).is_some() && !switch.is_down.get();
            let qp =
                port.qps.get(slot.index()).filter(|qp| is_open && qp.state.get() == State::Vacant);
            let qp = qp.ok_or(invalid(
                "creating a QP",
                "the port is closed or down, or the slot is taken",
            ))?;
            qp.identity
                .set(QpIdentity::new(QueuePair::number_of(slot), Psn::new(switch.next_serial())));
            qp.state.set(State::Created);
            Ok(qp.identity.get())
        })
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        const STEP: &str = "connecting a QP";
        let peer =
            self.port_id(&path.device).ok_or(invalid(STEP, "the peer is on another fabric"))?;
        if path.read_depth > MAX_READ_DEPTH {
            return Err(invalid(STEP, "its read depth is above 16"));
        }
        self.locked(|switch, port| {
            let qp = port.qps.get(slot.index()).filter(|qp| qp.state.get() == State::Created);
            let qp = qp.ok_or(invalid(STEP, "it is not new"))?;
            qp.remote.set(Some(Remote::new(peer, path)));
            qp.peer_number.set(path.qp.number);
            qp.room.set(port.queues.send_depth);
            qp.state.set(State::Connected);
            switch.run_for_sleepers();
            Ok(())
        })
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        self.locked(|switch, port| {
            let qp = port.qps.get(slot.index()).filter(|qp| qp.state.get() != State::Vacant);
            qp.inspect(|qp| switch.stop(port, qp));
            switch.run_for_sleepers();
        });
    }

    fn is_drained(&self, slot: QpSlot) -> bool {
        self.locked(|_, port| {
            port.qps.get(slot.index()).is_none_or(|qp| qp.half_filled.get().is_none())
        })
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        self.locked(|switch, port| {
            port.qps.get(slot.index()).inspect(|qp| switch.vacate(port, qp));
            switch.run_for_sleepers();
        });
        Ok(())
    }

    #[inline]
    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        if work.len == 0 || (work.target.is_some() && work.flags.contains(WorkFlags::SOLICITED)) {
            return Err(MISUSE);
        }
        let request = self.spare;
        // SAFETY: the spare request is in no list, so nothing else reads it.
        fill(unsafe { &mut *request.inline.get() }.get_mut(..work.len).ok_or(MISUSE)?);
        request.id.set(work.id);
        request.flags.set(work.flags);
        request.shape.set(work.target.map_or(Shape::InlineSend, |target| {
            request.opcode.set(Opcode::Write(target));
            Shape::InlineWrite
        }));
        request.inline_len.set(work.len as u8);
        let (spare, has_sleepers) = self.locked(|switch, port| {
            let qp = port.qps.get(slot.index()).filter(|qp| qp.room.get() > 0).ok_or(MISUSE)?;
            let spare = port.free_requests.pop().ok_or(MISUSE)?;
            transmit(switch, qp, request);
            Ok((spare, switch.has_sleepers()))
        })?;
        self.spare = spare;
        if has_sleepers {
            self.serve_sleepers();
        }
        Ok(())
    }

    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        let max_message = self.info().max_message;
        self.locked(|switch, port| {
            let qp = port.qps.get(slot.index()).ok_or(MISUSE)?;
            let has_room = qp.room.get() >= batch.len() && port.free_requests.has(batch.len());
            if !has_room || !batch.iter().all(|work| is_well_formed(work, max_message)) {
                return Err(MISUSE);
            }
            for work in batch {
                let request = port.free_requests.pop().ok_or(MISUSE)?;
                request.id.set(work.id);
                request.flags.set(work.flags);
                request.shape.set(Shape::Sges);
                request.opcode.set(work.opcode);
                request.sges.set(core::array::from_fn(|index| work.spans.get(index).copied()));
                transmit(switch, qp, request);
            }
            switch.run_for_sleepers();
            Ok(())
        })
    }

    #[inline]
    unsafe fn post_receives(&mut self, buffers: &[ReceiveSlot]) -> usize {
        self.locked(|switch, port| {
            let places = port.posted.len() - port.arrivals.len();
            let vacant = port.posted.get(port.posted_len.get()..places).unwrap_or_default();
            vacant.iter().zip(buffers).for_each(|(place, &buffer)| place.set(buffer));
            let taken = vacant.len().min(buffers.len());
            port.posted_len.update(|len| len + taken);
            // Sends may have been waiting for a buffer.
            if !switch.active.is_empty() {
                switch.run();
            }
            taken
        })
    }

    #[inline]
    fn poll_receive(&mut self) -> Option<Arrival> {
        let (switch, port) = (self.fabric.lock(), self.port.at(0));
        switch.run();
        let mut arrival = port.arrivals.pop()?;
        arrival.more = port.arrivals.len() > 0;
        Some(arrival)
    }

    #[inline]
    fn poll_send(&mut self) -> Option<SendCompletion> {
        self.locked(|switch, port| {
            switch.run();
            let report = port.reports.pop()?;
            let qp = port.qps.at(QueuePair::slot_of(report.qp.number).index());
            if qp.identity.get() == report.qp && qp.state.get() != State::Vacant {
                qp.room.update(|room| room + report.work_requests);
            }
            Some(report.completion)
        })
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        self.locked(|switch, port| {
            port.now.set(now);
            port.set_armed(switch, None);
            switch.finish_draining(port);
            if !switch.active.is_empty() {
                switch.expire_retries(port, now);
            }
            port.has_failed.take().then_some(DeviceEvent::DeviceFailed)
        })
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.locked(|switch, port| {
            if port.is_draining.get() {
                return Some(port.now.get());
            }
            let retries =
                switch.active.iter().filter(|qp| qp.is_on(port)).filter_map(|qp| qp.retry.get());
            let limited = retries.filter(|retry: &Retry| retry.timeout.is_some());
            limited.map(|retry| retry.deadline.unwrap_or(port.now.get())).min()
        })
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        self.locked(|_, port| port.notifier.get().map(|notifier| notifier.descriptor()))
    }

    fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        self.locked(|switch, port| {
            port.set_armed(switch, None);
            port.notifier.get().ok_or(Error::Unsupported)?.clear();
            switch.run();
            let mut waiting = Wakeups::empty();
            waiting.set(Wakeups::SEND_COMPLETION, port.reports.len() > 0);
            waiting.set(Wakeups::RECEIVE_COMPLETION, port.arrivals.len() > 0);
            if waiting.intersects(wakeups) || port.has_failed.get() {
                return Err(Error::TryAgain(Resource::Events));
            }
            port.set_armed(switch, Some(wakeups));
            Ok(())
        })
    }
}

/// Puts a filled request on the wire. The QP has room for it.
#[inline]
fn transmit(switch: &Switch, qp: &QueuePair, request: Link<Request>) {
    qp.room.update(|room| room - 1);
    // SAFETY: the QP is in its port's table, and `vacate` takes back its requests.
    request.qp.set(unsafe { Link::new(qp) });
    switch.wire.push(request);
}

impl Drop for Loopback {
    fn drop(&mut self) {
        // Closing a loopback port cannot fail.
        let _ = self.close();
    }
}

// SAFETY: whatever other ports can reach is used only under the fabric's lock.
unsafe impl Send for Loopback {}

impl fmt::Debug for Loopback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loopback(port {} of {:?})", self.locked(|_, port| port.id.0), self.fabric)
    }
}
