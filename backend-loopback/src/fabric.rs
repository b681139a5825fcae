//! What the ports of a fabric share.

use core::cell::Cell;
use core::fmt;
use core::ptr::NonNull;

use rclink::storage::{Arena, Lease};
use rclink::{Buffer, SetupError};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::link::{Link, List};
use crate::port::{Port, PortId};
use crate::queue_pair::{QueuePair, Request};

/// A network inside one program. Any number of [`Loopback`](crate::Loopback) ports join it, from
/// any threads. Clones are the same fabric.
///
/// Its lock spins, so threads that share a CPU can lose a time slice whenever one wakes another.
#[derive(Clone)]
pub struct Fabric {
    switch: NonNull<SpinMutex<Switch>>,
    _lease: Lease,
}

impl Fabric {
    /// The bytes of storage that [`new`](Self::new) needs.
    pub const STORAGE_BYTES: usize = Arena::table_bytes::<SpinMutex<Switch>>(1);

    /// A fabric with no ports.
    ///
    /// # Errors
    /// If `storage` is too small.
    pub fn new(storage: Buffer) -> Result<Self, SetupError> {
        type Locked = SpinMutex<Switch>;
        let mut arena = Arena::new(storage, Self::STORAGE_BYTES)?;
        let (memory, lease) = arena.bytes(size_of::<Locked>(), align_of::<Locked>())?.into_raw();
        let switch = memory.cast::<Locked>();
        // SAFETY: the memory is ours, and has the size and alignment of the type.
        unsafe { switch.write(SpinMutex::new(Switch::new())) };
        Ok(Self { switch, _lease: lease })
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinMutexGuard<'_, Switch> {
        // SAFETY: the lease keeps the switch alive.
        let switch = unsafe { self.switch.as_ref() };
        switch.lock()
    }

    /// Differs between any two fabrics that exist at once.
    pub(crate) fn id(&self) -> u64 {
        self.switch.addr().get() as u64
    }
}

// SAFETY: the switch, and all that it links to, is reached only under its lock.
unsafe impl Send for Fabric {}
// SAFETY: as for `Send`.
unsafe impl Sync for Fabric {}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fabric({:p})", self.switch)
    }
}

pub(crate) struct Switch {
    pub ports: List<Port>,
    /// Work that has been posted since the fabric last ran, from all ports.
    pub wire: List<Request>,
    /// QPs with a backlog.
    pub active: List<QueuePair>,
    /// Ports that are asleep, and so count as polling all the time.
    pub armed_ports: Cell<usize>,
    /// A notifier has unwound, so no QP is made any more.
    pub is_down: Cell<bool>,
    serial: Cell<u32>,
    last_port: Cell<u32>,
}

impl Switch {
    const fn new() -> Self {
        Self {
            ports: List::new(),
            wire: List::new(),
            active: List::new(),
            armed_ports: Cell::new(0),
            is_down: Cell::new(false),
            serial: Cell::new(0),
            last_port: Cell::new(0),
        }
    }

    /// A number for a new QP or key, so that an old one cannot pass for it.
    pub fn next_serial(&self) -> u32 {
        self.serial.update(|serial| serial.wrapping_add(1));
        self.serial.get()
    }

    /// It never wraps: a port that was taken for another would be left with links to it.
    pub fn next_port_id(&self) -> Option<PortId> {
        self.last_port.set(self.last_port.get().checked_add(1)?);
        Some(PortId(self.last_port.get()))
    }

    pub fn port(&self, id: PortId) -> Option<Link<Port>> {
        self.ports.iter().find(|port| port.id == id)
    }

    /// Moves the work on the wire to its QPs' backlogs.
    pub fn sort_wire(&self) {
        while let Some(request) = self.wire.pop() {
            let qp = request.qp.get();
            if qp.backlog.is_empty() {
                self.active.push(qp);
            }
            qp.backlog.push(request);
        }
    }

    /// Carries out all the work that can be.
    #[inline]
    pub fn run(&self) {
        if !(self.wire.is_empty() && self.active.is_empty()) {
            self.run_backlogs();
        }
    }

    #[inline(never)]
    fn run_backlogs(&self) {
        self.sort_wire();
        self.active.retain(|qp| {
            self.run_backlog(qp);
            !qp.backlog.is_empty()
        });
    }

    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.armed_ports.get() > 0
    }

    /// Runs the fabric on behalf of any port that is asleep.
    #[inline]
    pub fn run_for_sleepers(&self) {
        if self.has_sleepers() {
            self.run_backlogs();
        }
    }
}
