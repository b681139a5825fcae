//! Queue pairs, and the work that is posted to them.

use core::cell::{Cell, UnsafeCell};

use rclink::device::{
    Opcode, Path, QpIdentity, QpNumber, QpSlot, ReceiveSlot, Sge, WorkFlags, WrId,
};
use rclink::{Fault, Instant, Mtu};

use crate::link::{Link, List, Next, Node};
use crate::port::{Port, PortId};

pub const MAX_INLINE: usize = 64;
pub const MAX_SGES: usize = 5;
pub const MAX_READ_DEPTH: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Vacant,
    Created,
    Connected,
    /// Its work is flushed, and it does not answer.
    Failed,
}

/// The QP that one is connected to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub port: PortId,
    pub qp: QpIdentity,
    /// Both ends must agree on these two.
    pub mtu: Mtu,
    pub read_depth: u8,
}

impl Remote {
    pub const fn new(port: PortId, path: &Path) -> Self {
        Self { port, qp: path.qp, mtu: path.mtu, read_depth: path.read_depth }
    }
}

/// Why the first work request of a backlog is being retried, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// What it fails with if the retries run out.
    pub fault: Fault,
    /// How long they last, or `None` for ever.
    pub timeout: Option<core::time::Duration>,
    /// Set by the port's next tick, since the last may be long past.
    pub deadline: Option<Instant>,
}

pub struct QueuePair {
    /// Set when the port is made.
    pub port: Cell<Link<Port>>,
    pub state: Cell<State>,
    pub identity: Cell<QpIdentity>,
    pub remote: Cell<Option<Remote>>,
    /// The peer's port, once both are known to be connected to each other and while they are.
    pub route: Next<Port>,
    /// The peer's number, once it is connected.
    pub peer_number: Cell<QpNumber>,
    /// How many more work requests it can take. Zero unless it is connected or has failed.
    pub room: Cell<usize>,
    /// Finished work requests that no completion has accounted for.
    pub unreported: Cell<usize>,
    pub backlog: List<Request>,
    pub retry: Cell<Option<Retry>>,
    /// The buffer that it was filling when it was stopped.
    pub half_filled: Cell<Option<ReceiveSlot>>,
    next: Next<Self>,
}

impl QueuePair {
    pub const fn new() -> Self {
        Self {
            port: Cell::new(Link::UNSET),
            state: Cell::new(State::Vacant),
            identity: Cell::new(QpIdentity::new(QpNumber::new(0), rclink::device::Psn::new(0))),
            remote: Cell::new(None),
            route: Cell::new(None),
            peer_number: Cell::new(QpNumber::new(0)),
            room: Cell::new(0),
            unreported: Cell::new(0),
            backlog: List::new(),
            retry: Cell::new(None),
            half_filled: Cell::new(None),
            next: Cell::new(None),
        }
    }

    pub fn is_on(&self, port: &Port) -> bool {
        self.port.get().id == port.id
    }

    /// A slot always has the same number, so numbers are reused as soon as a NIC ever could.
    pub const fn number_of(slot: QpSlot) -> QpNumber {
        QpNumber::new(slot.get() as u32 + 2)
    }

    pub const fn slot_of(number: QpNumber) -> QpSlot {
        QpSlot::new(number.get().wrapping_sub(2) as u16)
    }
}

impl Node for QueuePair {
    fn next(&self) -> &Next<Self> {
        &self.next
    }
}

/// Where a work request's local bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A send of [`Request::inline`].
    InlineSend,
    /// A write of it.
    InlineWrite,
    /// In [`Request::sges`].
    Sges,
    /// It took effect ahead of its turn, and only has to complete.
    Done,
}

/// A posted work request.
pub struct Request {
    /// Set when it is posted.
    pub qp: Cell<Link<QueuePair>>,
    pub id: Cell<WrId>,
    pub flags: Cell<WorkFlags>,
    pub shape: Cell<Shape>,
    pub inline_len: Cell<u8>,
    /// Not set for an inline send.
    pub opcode: Cell<Opcode>,
    pub inline: UnsafeCell<[u8; MAX_INLINE]>,
    pub sges: Cell<[Option<Sge>; MAX_SGES]>,
    next: Next<Self>,
}

impl Request {
    pub const fn new() -> Self {
        Self {
            qp: Cell::new(Link::UNSET),
            id: Cell::new(WrId::new(0)),
            flags: Cell::new(WorkFlags::empty()),
            shape: Cell::new(Shape::Done),
            opcode: Cell::new(Opcode::Send),
            inline: UnsafeCell::new([0; MAX_INLINE]),
            inline_len: Cell::new(0),
            sges: Cell::new([None; MAX_SGES]),
            next: Cell::new(None),
        }
    }

    pub fn opcode(&self) -> Opcode {
        match self.shape.get() {
            Shape::InlineSend => Opcode::Send,
            _ => self.opcode.get(),
        }
    }
}

impl Node for Request {
    #[inline]
    fn next(&self) -> &Next<Self> {
        &self.next
    }
}

/// The requests of a port that are not posted, most recently used first.
pub struct FreeRequests(Next<Request>);

impl FreeRequests {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline]
    pub fn push(&self, request: Link<Request>) {
        request.next.set(self.0.replace(Some(request)));
    }

    #[inline]
    pub fn pop(&self) -> Option<Link<Request>> {
        let request = self.0.get()?;
        self.0.set(request.next.get());
        Some(request)
    }

    pub fn has(&self, count: usize) -> bool {
        core::iter::successors(self.0.get(), |request| request.next.get()).take(count).count()
            == count
    }
}
