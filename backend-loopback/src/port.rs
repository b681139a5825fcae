//! One device's side of the fabric: its tables and queues.

use core::cell::Cell;
use core::ptr::NonNull;
use core::time::Duration;

use rclink::device::{
    AckTimeout, Arrival, DeviceKey, MemorySlot, Performance, QpIdentity, QpNumber, Queues,
    ReceivePool, ReceiveSlot, RnrTimer, SendCompletion, Wakeups,
};
use rclink::storage::{Arena, Table};
use rclink::{Access, Config, Instant, SetupError};

use crate::Notifier;
use crate::fabric::Switch;
use crate::link::{Link, Next, Node};
use crate::queue_pair::{FreeRequests, QueuePair, Request, State};
use crate::ring::Ring;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortId(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct Registration {
    pub memory: NonNull<[u8]>,
    pub access: Access,
    pub key: DeviceKey,
    pub iova_offset: u64,
    pub is_writable: bool,
    pub window: Option<Binding>,
}

/// The state of a memory window, with the QP that it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Unbound(QpNumber),
    Bound(QpNumber),
}

impl Registration {
    pub const fn key(slot: MemorySlot, serial: u32) -> DeviceKey {
        DeviceKey::new(serial << 16 | slot.get() as u32)
    }
}

/// A send completion, with the places in a QP that it frees when it is polled.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub completion: SendCompletion,
    pub qp: QpIdentity,
    pub work_requests: usize,
}

/// How long a port's work is retried, as the hardware timers would have it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    /// For a peer that does not answer. `None` is for ever.
    pub unanswered: Option<Duration>,
    /// How often for a peer with no receive buffer. `None` is for ever.
    pub not_ready_count: Option<u8>,
    /// What this port asks a peer to wait between those.
    pub not_ready_delay: Duration,
}

impl Retries {
    pub fn new(config: &Config) -> Self {
        let tries = u32::from(config.retry_count) + 1;
        let timeout = AckTimeout::nearest(config.timeout).duration();
        Self {
            unanswered: timeout.map(|timeout| timeout.saturating_mul(tries)),
            not_ready_count: Some(config.rnr_retry_count).filter(|&count| count < 7),
            not_ready_delay: RnrTimer::nearest(config.rnr_timeout).duration(),
        }
    }
}

pub struct Port {
    pub id: PortId,
    pub queues: Queues,
    pub retries: Cell<Retries>,
    pub reorders: Cell<bool>,
    /// The estimates of the NIC that it imitates, if any.
    pub nic: Cell<Option<Performance>>,
    pub holds_work: Cell<bool>,
    /// Its sends that found no receive buffer.
    pub not_ready: Cell<u64>,
    pub now: Cell<Instant>,

    pub qps: Table<QueuePair>,
    pub requests: Table<Request>,
    pub free_requests: FreeRequests,
    pub reports: Ring<Report>,
    /// A completion found its queue full, which is fatal to a NIC, or the fabric is down.
    pub has_failed: Cell<bool>,
    pub registrations: Table<Cell<Option<Registration>>>,

    pub pool: Cell<ReceivePool>,
    /// A stack of the posted buffers.
    pub posted: Table<Cell<ReceiveSlot>>,
    pub posted_len: Cell<usize>,
    pub arrivals: Ring<Arrival>,
    /// Whether any QP may have a half-filled buffer.
    pub is_draining: Cell<bool>,

    pub notifier: Cell<Option<Link<dyn Notifier>>>,
    armed: Cell<Option<Wakeups>>,
    next: Next<Self>,
}

impl Port {
    pub const fn storage_bytes(queues: &Queues) -> usize {
        Arena::table_bytes::<Self>(1)
            + Arena::table_bytes::<QueuePair>(queues.qps)
            + Arena::table_bytes::<Request>(queues.send_completions + 1)
            + Ring::<Report>::storage_bytes(queues.send_completions)
            + Arena::table_bytes::<Option<Registration>>(queues.registrations)
            + Arena::table_bytes::<ReceiveSlot>(queues.receive_depth)
            + Ring::<Arrival>::storage_bytes(queues.receive_depth)
    }

    pub fn new(arena: &mut Arena, id: PortId, queues: Queues) -> Result<Self, SetupError> {
        Ok(Self {
            id,
            queues,
            retries: Cell::default(),
            reorders: Cell::new(false),
            nic: Cell::new(None),
            holds_work: Cell::new(false),
            not_ready: Cell::new(0),
            now: Cell::default(),
            qps: arena.table(queues.qps, |_| QueuePair::new())?,
            // One more than can be posted, for the next inline work request to be written into.
            requests: arena.table(queues.send_completions + 1, |_| Request::new())?,
            free_requests: FreeRequests::new(),
            reports: Ring::new(arena, queues.send_completions)?,
            has_failed: Cell::new(false),
            registrations: arena.table(queues.registrations, |_| Cell::new(None))?,
            pool: Cell::default(),
            posted: arena.table(queues.receive_depth, |_| Cell::default())?,
            posted_len: Cell::new(0),
            arrivals: Ring::new(arena, queues.receive_depth)?,
            is_draining: Cell::new(false),
            notifier: Cell::new(None),
            armed: Cell::new(None),
            next: Cell::new(None),
        })
    }

    fn registration(&self, key: DeviceKey) -> Option<Registration> {
        self.registrations.get(key.get() as usize & 0xffff)?.get()
    }

    /// Whether a key lets this port's own device write.
    pub fn is_writable(&self, key: DeviceKey) -> bool {
        self.registration(key).is_some_and(|found| found.is_writable)
    }

    /// Takes the window in `slot` from one state to the next, and returns whether it was in the first.
    pub fn rebind(&self, slot: MemorySlot, from: Binding, to: Binding) -> bool {
        let Some(entry) = self.registrations.get(slot.index()) else { return false };
        let found = entry.get().filter(|found| found.window == Some(from));
        found
            .inspect(|&found| entry.set(Some(Registration { window: Some(to), ..found })))
            .is_some()
    }

    /// The `len` bytes at the IOVA `address`, if `key` is this port's and grants `access` to them. A
    /// window does that only for what comes `through` its QP.
    pub fn resolve(
        &self,
        (key, through): (DeviceKey, Option<QpNumber>),
        address: u64,
        len: usize,
        access: Access,
    ) -> Option<NonNull<u8>> {
        let is_open = |found: &Registration| {
            found.window.is_none() || found.window == through.map(Binding::Bound)
        };
        let found = self.registration(key).filter(is_open)?;
        let address = address.wrapping_sub(found.iova_offset);
        let offset =
            usize::try_from(address.checked_sub(found.memory.addr().get() as u64)?).ok()?;
        let is_allowed = found.key == key
            && found.access.contains(access)
            && len <= found.memory.len().checked_sub(offset)?;
        NonNull::new(found.memory.cast::<u8>().as_ptr().wrapping_add(offset)).filter(|_| is_allowed)
    }

    pub fn set_armed(&self, switch: &Switch, wakeups: Option<Wakeups>) {
        let was_armed = self.armed.replace(wakeups).is_some();
        switch
            .armed_ports
            .update(|armed| armed + usize::from(wakeups.is_some()) - usize::from(was_armed));
    }

    /// Signals the notifier if the port is armed for one of `events`, or at all if there are none.
    pub fn wake(&self, switch: &Switch, events: Wakeups) {
        if self.armed.get().is_some_and(|armed| events.is_empty() || armed.intersects(events)) {
            self.set_armed(switch, None);
            let outage = Outage(switch);
            self.notifier.get().inspect(|notifier| notifier.ring());
            core::mem::forget(outage);
        }
    }
}

/// Fails the whole fabric when it is dropped. A notifier that unwinds does so through some iface's
/// post, which then has no record of work and buffers that the fabric has taken.
struct Outage<'a>(&'a Switch);

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.0.is_down.set(true);
        for port in self.0.ports.iter() {
            port.has_failed.set(true);
            for qp in port.qps.iter().filter(|qp| qp.state.get() != State::Vacant) {
                qp.route.set(None);
                qp.state.set(State::Failed);
            }
        }
    }
}

impl Node for Port {
    fn next(&self) -> &Next<Self> {
        &self.next
    }
}
