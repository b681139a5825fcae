//! The state of one peer.

use super::credits::{Account, Allowance, Room};
use super::wire::RequestId;
use crate::collections::{Queue, Slot};
use crate::ops::Endpoint;
use crate::proto::{Hint, Stage};
use crate::{Error, Invalid, MAX_DEVICES};

/// The queues in which a peer's requests wait for the iface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// The program's operations, in order.
    Ordered,
    /// Control messages, which go first.
    Control,
    /// The data of matched messages, which takes turns with the ordered queue.
    Bulk,
}

impl Line {
    /// Where a request runs `stage`, unless that only waits.
    #[inline]
    pub const fn of(stage: Stage) -> Option<Self> {
        use Stage::*;
        match stage {
            AwaitLocal | AwaitAnswer | AwaitData | AwaitShare => None,
            Invite | Acknowledge | Withdraw => Some(Self::Control),
            Fetch | Deliver | Delivered | Stream => Some(Self::Bulk),
            _ => Some(Self::Ordered),
        }
    }
}

/// Where the fragments of a message go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Receive(Slot),
    Store(Slot),
    Nowhere,
}

/// A message that is arriving unasked, in fragments. A peer sends one such at a time.
#[derive(Clone, Copy, Debug)]
pub struct Assembly {
    pub id: RequestId,
    pub offset: usize,
    pub len: usize,
    pub destination: Destination,
}

#[derive(Debug)]
pub struct PeerState {
    /// The program can start operations while this is `Ok`.
    pub status: Result<(), Error>,
    /// It has failed, or either side has finished closing it. Nothing more is sent.
    pub has_ended: bool,
    /// This side has sent its farewell, which is the last message that the peer heeds.
    pub is_parting: bool,
    /// A handshake has it, and has not given it to the program yet.
    pub is_withheld: bool,
    /// Its endpoint on each iface, until connecting leaves one.
    pub candidates: [Option<Endpoint>; MAX_DEVICES],
    /// That one, and the indexes of the ifaces at both its ends.
    pub endpoint: Option<Endpoint>,
    pub iface: u8,
    pub remote_iface: u8,

    /// Messages shorter than this go short. It is zero unless `status` is `Ok`.
    pub short_limit: usize,
    /// The same, while the peer is on the first iface and is known to be [clear](Self::is_clear).
    /// Whatever could change that sets it to zero.
    pub fast_limit: usize,
    /// `endpoint`, where either limit has shown that there is one.
    pub fast_endpoint: Endpoint,
    /// The longest message of the transport.
    pub segment: usize,
    /// The longest message that goes unasked in one piece.
    pub lone_limit: usize,
    pub hint: Hint,

    /// What the peer has promised us, and how much of that is left.
    pub allowance: Allowance,
    pub credit: Room,
    pub atomics_sent: u8,
    /// What we have promised the peer.
    pub account: Account,
    pub atomics_received: u8,
    /// Its entries in the store.
    pub entries: u32,
    pub assembly: Option<Assembly>,

    /// Indexed by [`Line`].
    pub lines: [Queue; 3],
    /// Entries of the store.
    pub replies: Queue,
    pub is_bulks_turn: bool,
    /// It has a request in its endpoint's pending queue, which will serve all of these.
    pub is_pending: bool,
    /// Its running requests.
    pub tasks: u16,
    /// A fence is waiting for the next operation.
    pub is_fence_due: bool,
    /// The peer refused an atomic that nobody was waiting for. The next flush reports it.
    pub refused_an_atomic: bool,
}

impl PeerState {
    #[inline(always)]
    pub fn line(&mut self, line: Line) -> &mut Queue {
        &mut self.lines[line as usize]
    }

    /// Whether a new operation has nothing to wait behind.
    #[inline(always)]
    pub const fn is_clear(&self) -> bool {
        self.lines[Line::Ordered as usize].is_empty() && !self.is_fence_due
    }

    #[inline(always)]
    pub fn has_nothing_queued(&self) -> bool {
        self.lines.iter().all(Queue::is_empty) && self.replies.is_empty() && !self.is_fence_due
    }

    /// Refuses new operations with `error`.
    pub const fn refuse_with(&mut self, error: Error) {
        self.status = Err(error);
        (self.short_limit, self.fast_limit) = (0, 0);
    }
}

impl Default for PeerState {
    fn default() -> Self {
        Self {
            status: Err(Invalid::NotConnected.into()),
            has_ended: false,
            is_parting: false,
            is_withheld: false,
            candidates: [None; _],
            endpoint: None,
            iface: 0,
            remote_iface: 0,
            short_limit: 0,
            fast_limit: 0,
            fast_endpoint: Endpoint(Default::default()),
            segment: 0,
            lone_limit: 0,
            hint: Hint::default(),
            allowance: Allowance::default(),
            credit: Room::default(),
            atomics_sent: 0,
            account: Account::default(),
            atomics_received: 0,
            entries: 0,
            assembly: None,
            lines: Default::default(),
            replies: Queue::default(),
            is_bulks_turn: false,
            is_pending: false,
            tasks: 0,
            is_fence_due: false,
            refused_an_atomic: false,
        }
    }
}
