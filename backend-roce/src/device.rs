//! The device that an iface drives.

use core::fmt;
use core::net::{Ipv4Addr, Ipv6Addr};
use core::num::NonZeroU16;
use core::ptr::NonNull;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceFeatures, DeviceInfo, DeviceOps, Gid, Inline,
    MemoryKeys, MemorySlot, Opcode, Path, PostError, QpIdentity, QpSlot, Queues, RdmaAddress,
    RdmaLink, ReceivePool, ReceiveSlot, RoceVersion, SendCompletion, Wakeups, Work,
};
use rclink::storage::Arena;
use rclink::transport::AtomicKinds;
use rclink::{
    Access, Buffer, Config, Descriptor, Error, Fault, Instant, Resource, SetupError, SetupErrorKind,
};

use crate::transport::{
    Data, Loan, MAX_INLINE, MAX_MESSAGE, MAX_SGES, Peer, Settings, State, Transport,
};
use crate::{Counters, Link, LinkInfo, Seed, invalid};

const ATOMICS: AtomicKinds = AtomicKinds::ADD.union(AtomicKinds::COMPARE_SWAP);
/// What a NIC does with a work request that it was never meant to be given.
const MISUSE: PostError = PostError::Failed(Fault::LocalOperation);

/// The bytes of storage that [`Roce::new`] needs for an iface with `config`, on this target.
pub const fn storage_bytes(config: &Config) -> usize {
    Transport::storage_bytes(config)
}

/// A RoCE v2 device in software, on a [`Link`].
pub struct Roce<L> {
    link: L,
    info: LinkInfo,
    transport: Transport,
    seed: Seed,
    queues: Queues,
    holds_doorbell: bool,
    /// The link has been served since the send queue was last found empty.
    was_served: bool,
    /// It has had a QP, whose completions an iface could take for its own.
    is_used: bool,
    /// The program may be asleep on the link's descriptor, which a post must then not empty.
    is_armed: bool,
    /// The slots below this have yet to be reported as failed, after a change of address.
    stale_slots: usize,
}

impl<L: Link> Roce<L> {
    /// A device for an iface with `config`. `storage` needs [`storage_bytes`].
    ///
    /// # Errors
    /// If `config` is invalid or `storage` is too small.
    pub fn new(link: L, config: &Config, seed: Seed, storage: Buffer) -> Result<Self, SetupError> {
        config.validate()?;
        let mut info = link.info();
        info.mtu = config.path_mtu.map_or(info.mtu, |mtu| mtu.min(info.mtu));
        let arena = &mut Arena::new(storage, storage_bytes(config))?;
        Ok(Self {
            link,
            info,
            transport: Transport::new(arena, config, &info)?,
            seed,
            queues: Queues::of(config),
            holds_doorbell: false,
            was_served: false,
            is_used: false,
            is_armed: false,
            stale_slots: 0,
        })
    }

    /// Its link.
    pub const fn link(&self) -> &L {
        &self.link
    }

    /// What it has seen.
    pub const fn counters(&self) -> Counters {
        self.transport.shared.counters
    }

    /// Takes packets, and then sends what is due. Returns whether nothing is left to do.
    #[inline(never)]
    fn serve(&mut self) -> bool {
        self.was_served = true;
        self.is_armed = false;
        self.transport.receive(&mut self.link) & self.transmit()
    }

    #[inline(never)]
    fn transmit(&mut self) -> bool {
        self.holds_doorbell = false;
        self.transport.transmit(&mut self.link)
    }

    #[inline]
    fn start_posts(&mut self, slot: QpSlot) {
        if !self.holds_doorbell {
            let posting = Posting { device: self, slot };
            posting.device.transmit();
            if posting.device.transport.has_unsent(slot) {
                posting.device.look_for_room();
            }
            core::mem::forget(posting);
        }
    }

    /// Takes the answers that would open a window, since a program that only posts never polls.
    #[inline(never)]
    fn look_for_room(&mut self) {
        if !self.is_armed {
            self.transport.receive(&mut self.link);
            self.transmit();
        }
    }

    fn own_address(&self) -> RdmaAddress {
        let gid = Gid(self.info.address.to_ipv6_mapped().octets());
        let link = RdmaLink::Roce { version: RoceVersion::V2, gid };
        let mut address = RdmaAddress::new(link, self.info.mtu);
        address.software = Some(self.info.process);
        address.window = NonZeroU16::new(self.info.window).filter(|_| self.info.limits_peers);
        address
    }

    /// The IP address of a device that this one reaches, and all else that its address says.
    fn address_of(&self, peer: &DeviceAddress) -> Option<(Ipv4Addr, RdmaAddress)> {
        let peer =
            RdmaAddress::unpack(peer).ok().filter(|peer| self.own_address().reaches(peer))?;
        let RdmaLink::Roce { gid, .. } = peer.link else { return None };
        let is_host =
            |ip: &Ipv4Addr| !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast());
        Some((Ipv6Addr::from_octets(gid.0).to_ipv4_mapped().filter(is_host)?, peer))
    }
}

/// Stops a QP if the link panics in a post. The caller then takes the work for not posted: it
/// reuses the memory and the id, so the work must neither touch the one nor succeed under the
/// other.
struct Posting<'a, L> {
    device: &'a mut Roce<L>,
    slot: QpSlot,
}

impl<L> Drop for Posting<'_, L> {
    fn drop(&mut self) {
        self.device.transport.stop(self.slot);
    }
}

/// The length of a work request that the device can carry out.
#[inline]
fn checked_len(work: &Work<'_>) -> Option<u32> {
    let len = work.spans.iter().try_fold(0_u32, |len, sge| len.checked_add(sge.len))?;
    let is_known = match work.opcode {
        Opcode::Send | Opcode::Write(_) | Opcode::Read(_) => true,
        Opcode::Atomic(_, atomic) => {
            ATOMICS.contains(atomic.kind()) && atomic.width() == 8 && len == 8
        }
        _ => false,
    };
    (is_known && work.spans.len() <= MAX_SGES && len <= MAX_MESSAGE).then_some(len)
}

// SAFETY: memory is touched only within a call, and each packet checks its addresses against the
// registrations of that moment. A work request is reported only once it has left its QP, and a
// receive buffer only once it has left the queue. The link is safe code, and sees only slices.
unsafe impl<L: Link> DeviceOps for Roce<L> {
    const ALWAYS_HAS_RMA: bool = true;

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("roce");
        info.features = DeviceFeatures::WRITE
            | DeviceFeatures::READ
            | DeviceFeatures::EMPTY_WRITE
            | DeviceFeatures::KEEPS_PEER_WINDOW;
        info.atomics64 = ATOMICS;
        info.max_inline = MAX_INLINE as u32;
        info.max_spans = MAX_SGES as u8;
        info.max_message = MAX_MESSAGE;
        info.max_read_depth = self.transport.shared.settings.read_depth;
        info.mtu = self.info.mtu;
        info.performance = self.info.performance;
        info
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        const STEP: &str = "opening a RoCE device";
        if self.is_used {
            return Err(invalid(STEP, "it has been used already; make another"));
        }
        let (settings, made_for) =
            (Settings::new(config, &self.info), self.transport.shared.settings);
        if *queues != self.queues || settings != made_for {
            return Err(invalid(STEP, "it was made for other settings; give it the iface's"));
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), SetupError> {
        for slot in 0..self.queues.qps {
            self.destroy_qp(QpSlot::new(slot as u16))?;
        }
        self.transport.shared.registrations.clear();
        self.transport.shared.receives.clear();
        Ok(())
    }

    fn is_inherited(&self) -> bool {
        self.link.is_inherited()
    }

    fn address(&self) -> DeviceAddress {
        self.own_address().pack()
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        self.address_of(peer).is_some()
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        let registrations = &mut self.transport.shared.registrations;
        // SAFETY: the caller's promise.
        let key = unsafe { registrations.insert(slot, memory, access, &mut self.seed) };
        key.map(|key| MemoryKeys::new(key, key))
            .ok_or(invalid("registering memory", "the slot is taken or out of range"))
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        self.transport.shared.registrations.remove(slot);
        Ok(())
    }

    unsafe fn attach_receive_pool(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        let shared = &mut self.transport.shared;
        let (address, len) =
            (pool.start.addr().get() as u64, pool.stride.saturating_mul(pool.count));
        let is_registered = shared.registrations.find(pool.key, address, len, Access::empty());
        if is_registered.is_none() || pool.buffer_len > pool.stride {
            return Err(invalid("attaching the receive pool", "it is not within its registration"));
        }
        // SAFETY: the pool stays registered until `close`, which clears it.
        unsafe { shared.receives.attach(pool) };
        Ok(())
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.is_used = true;
        let Transport { qps, shared, .. } = &mut self.transport;
        let qp = qps.get_mut(slot.index()).filter(|qp| qp.state == State::Vacant);
        let qp = qp.ok_or(invalid("creating a QP", "the slot is taken or out of range"))?;
        Ok(qp.create(slot, &shared.settings, &mut self.seed))
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        const STEP: &str = "connecting a QP";
        let remedy = "the peer is not a RoCE v2 port with an IPv4 address; check its gid_index";
        let unreachable = SetupError::new(SetupErrorKind::Unreachable, STEP, remedy);
        let (address, port) = self.address_of(&path.device).ok_or(unreachable)?;
        if path.mtu > self.info.mtu || path.read_depth > self.transport.shared.settings.read_depth {
            return Err(invalid(STEP, "the path's MTU or read depth is beyond the device's"));
        }
        let Path { qp, mtu, initiator_depth: read_depth, .. } = *path;
        let own_window = self.transport.shared.settings.window;
        let window = port.window.map_or(own_window, |theirs| own_window.min(theirs.get()));
        let peer =
            Peer { address, software: port.software, qp: qp.number, mtu, read_depth, window };
        let connected = self.transport.connect(slot, peer, qp.first_psn.into());
        connected.ok_or(invalid(STEP, "it is not new"))?;
        self.link.seek(address);
        Ok(())
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        self.transport.stop(slot);
        if !self.link.is_inherited() {
            self.transmit();
        }
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        self.stop_qp(slot);
        self.transport.destroy(slot);
        Ok(())
    }

    #[inline]
    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        fill(self.draft_inline(slot, work)?);
        self.post_draft(slot);
        Ok(())
    }

    #[inline(never)]
    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        self.transport.admit(slot, batch.len())?;
        if !batch.iter().all(|work| checked_len(work).is_some()) {
            return Err(MISUSE);
        }
        for work in batch {
            let Some(draft) = self.transport.shared.work_requests.draft() else { break };
            draft.id = work.id;
            draft.flags = work.flags;
            draft.opcode = work.opcode;
            draft.len = work.spans.iter().map(|sge| sge.len).sum();
            // SAFETY: the caller's promise. Only the work requests that are still on a QP move
            // bytes.
            draft.data = Data::Lent(unsafe { Loan::of(work) });
            self.transport.post_draft(slot);
        }
        self.start_posts(slot);
        Ok(())
    }

    fn hold_doorbell(&mut self) {
        self.holds_doorbell = true;
    }

    fn ring_doorbell(&mut self) {
        self.transmit();
    }

    #[inline(never)]
    unsafe fn post_receives(&mut self, buffers: &[ReceiveSlot]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.transport.shared.receives.post(buffers) }
    }

    #[inline(never)]
    fn poll_receive(&mut self) -> Option<Arrival> {
        if !self.transport.shared.receives.has_arrivals() {
            self.serve();
        } else if self.holds_doorbell {
            self.transmit();
        }
        self.transport.shared.receives.take_arrival()
    }

    #[inline(never)]
    fn poll_send(&mut self) -> Option<SendCompletion> {
        // One look at the link does for both polls of a `progress`.
        if !self.was_served {
            self.serve();
        } else if self.holds_doorbell {
            self.transmit();
        }
        let completion = self.transport.shared.work_requests.take_completion();
        self.was_served = completion.is_some();
        completion
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        if let Some(address) = self.link.take_new_address() {
            self.info.address = address;
            self.stale_slots = self.queues.qps;
        }
        if let Some(slot) = self.stale_slots.checked_sub(1) {
            self.stale_slots = slot;
            return Some(DeviceEvent::QpFailed(QpSlot::new(slot as u16), Fault::Unreachable));
        }
        // The answer that a timer waits for may have come.
        self.serve();
        self.transport.run_timers(now, &mut self.link);
        self.transmit();
        None
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.transport.next_deadline()
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        self.link.descriptor()
    }

    /// Any packet makes the descriptor readable, since only a poll can answer it.
    fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        let is_idle = self.serve() && !self.link.is_busy();
        let mut waiting = Wakeups::empty();
        waiting
            .set(Wakeups::SEND_COMPLETION, self.transport.shared.work_requests.has_completions());
        waiting.set(Wakeups::RECEIVE_COMPLETION, self.transport.shared.receives.has_arrivals());
        self.is_armed = is_idle && !waiting.intersects(wakeups);
        if self.is_armed { Ok(()) } else { Err(Error::TryAgain(Resource::Events)) }
    }
}

/// The two halves of `post_inline`, out of line so that its callers stay small.
impl<L: Link> Roce<L> {
    #[inline(never)]
    fn draft_inline(&mut self, slot: QpSlot, work: Inline) -> Result<&mut [u8], PostError> {
        self.transport.admit(slot, 1)?;
        let draft = self.transport.shared.work_requests.draft().ok_or(PostError::Full)?;
        draft.id = work.id;
        draft.flags = work.flags;
        draft.len = work.len as u32;
        draft.opcode = work.target.map_or(Opcode::Send, Opcode::Write);
        draft.data = Data::Inline([0; MAX_INLINE]);
        let Data::Inline(bytes) = &mut draft.data else { return Err(MISUSE) };
        bytes.get_mut(..work.len).ok_or(MISUSE)
    }

    #[inline(never)]
    fn post_draft(&mut self, slot: QpSlot) {
        self.transport.post_draft(slot);
        self.start_posts(slot);
    }
}

impl<L> fmt::Debug for Roce<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Roce({}, {:?})", self.info.address, self.transport.shared.counters)
    }
}
