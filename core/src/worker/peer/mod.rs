//! A peer: the program's name for another worker, apart from the connection that reaches it.

mod address;
mod choice;
mod departed;
mod ending;
mod offer;
pub mod routing;
mod setup;
mod traffic;
mod watch;

pub(super) use address::Route;
pub use address::{RegionKey, WorkerAddress};
pub(super) use choice::Medium;
pub use choice::{DeviceChoice, Verdict};
pub use departed::Departed;
pub use ending::Teardown;
pub use offer::Protocols;
pub use setup::Setup;
pub use traffic::Traffic;
pub use watch::{Probe, Watch};

use super::budget::{Credits, PeerLimits};
use super::matching::{self, PeerMessages};
use super::protocols::frames::FrameTurn;
use super::protocols::{Accounts, RemoteAccess};
use super::request::{self, RequestList};
use super::storage::{Blank, Handle, List, Slab, kind};
use crate::ops::Endpoint;
use crate::proto::{Bandwidths, Hint, LaneId, LaneSet, MAX_LANES, Restrictions};
use crate::{CargoFeature, Error, Instant, Invalid, MAX_DEVICES};

/// The link for the list of peers that have something to send, or to tear down.
pub const READY: usize = 0;
/// The link for the list of peers whose end is an event.
pub const ENDED: usize = 1;
/// The link for the list of lazy peers that wait for the connector.
pub const WANTED: usize = 2;

pub type Peers = Slab<PeerState, kind::Peer, 3>;

/// How far a peer is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// It takes operations, and queues them until it is connected.
    #[default]
    Open,
    /// This side is closing it, so it takes no more.
    Closing,
    /// This side has sent DISCONNECT, which is the last message that the peer heeds.
    Disconnecting,
    /// Its endpoint has failed, and is delivering what had arrived.
    Draining(Error),
    /// It has failed, or either side has closed it. Nothing more is sent.
    Ended(Error),
}

/// One endpoint of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    /// The indexes of the ifaces at its two ends.
    pub iface: u8,
    pub remote_iface: u8,
    pub endpoint: Endpoint,
}

/// A lane beside the primary one. It carries only the stripes of large reads and writes.
#[derive(Clone, Copy, Debug)]
pub struct SideLane {
    pub lane: Lane,
    pub state: LaneState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneState {
    /// Nothing has been heard on it yet. Until this time, a large transfer waits for that.
    Proving(Instant),
    /// Nothing has been heard on it yet, and transfers go without it.
    Silent,
    Ready,
    Failed,
}

/// What the two sides settled on when they connected.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// The primary lane, which carries every message.
    pub lane: Lane,
    pub bandwidths: Bandwidths,
    /// What the peer has promised.
    pub limits: PeerLimits,
    /// Those that both sides offer.
    pub protocols: Protocols,
    /// The peer's device is software, which answers only while its program makes progress.
    pub is_software: bool,
    /// The longest message of the transport.
    pub segment: usize,
    /// The longest payload of an eager message in one piece.
    pub max_whole: usize,
    /// As [`PeerState::send_copy_below`], for puts.
    pub put_copy_below: usize,
    pub hint: Hint,
    /// What connecting made of each iface, and whether that was TCP in the place of a NIC.
    pub verdicts: [Option<Verdict>; MAX_DEVICES],
    pub is_fallback: bool,
}

impl Connection {
    /// One that can carry nothing yet.
    pub fn new(lane: Lane) -> Self {
        Self {
            lane,
            bandwidths: Bandwidths::default(),
            limits: PeerLimits::default(),
            protocols: Protocols::empty(),
            is_software: false,
            segment: 0,
            max_whole: 0,
            put_copy_below: 0,
            hint: Hint::default(),
            verdicts: [None; _],
            is_fallback: false,
        }
    }

    /// Whether one of its two sides has no rendezvous.
    #[inline]
    pub const fn is_only_eager(&self) -> bool {
        self.protocols.require(CargoFeature::Rndv).is_err()
    }

    /// What no operation to its peer can use.
    #[inline]
    pub const fn restrictions(&self) -> Restrictions {
        if self.is_only_eager() { Restrictions::NO_RENDEZVOUS } else { Restrictions::empty() }
    }
}

/// The queues in which a peer's requests wait for the transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendQueue {
    /// Control messages, which go first.
    Control,
    /// The program's operations, in order.
    Ordered,
    /// The data of matched messages, which takes turns with the ordered queue.
    Bulk,
    /// The sends that have nothing more to post, and wait for their socket.
    Unwritten,
}

/// Who will next serve a peer's send queues.
#[derive(Clone, Copy, Debug, Default)]
pub struct Service {
    /// The worker, after the poll or at the end of the program's call.
    pub is_ready: bool,
    /// For these lanes the iface, through its pending queue, once the transport has room.
    pub pending: LaneSet,
    /// A request has been stopped, so what the transport last refused may no longer be waiting.
    pub has_stopped: bool,
    pub is_bulks_turn: bool,
    /// Its sends wait for the next `progress`, so that its socket gets them in one write.
    pub is_in_burst: bool,
    pub frames: FrameTurn,
}

#[derive(Default)]
pub struct PeerState {
    /// Only [`set_status`](Self::set_status) changes it.
    pub status: Status,
    /// Shorter sends are copied in one piece, whatever their memory. So they can go at once, with no
    /// choice of protocol. It is zero unless the peer is connected and open.
    pub send_copy_below: usize,
    pub connection: Option<Connection>,
    pub setup: Setup,
    /// Its endpoint on each iface, until connecting leaves only those of its lanes.
    pub endpoints: [Option<Endpoint>; MAX_DEVICES],
    pub side_lanes: [Option<SideLane>; MAX_LANES - 1],
    pub hellos_due: LaneSet,
    /// Why a side lane failed, and so why this side has cancelled the others.
    pub lane_failure: Option<Error>,
    /// What this side may still send.
    pub credits: Credits,
    /// The peer has said that it cannot store more payloads, so waiting for cells is in vain.
    pub is_out_of_cells: bool,
    /// Sending has stopped for lack of credits, and no CREDIT has come since.
    pub awaits_credits: bool,
    pub traffic: Traffic,
    /// What the peer has sent, against what it was promised.
    pub accounts: Accounts,
    /// Indexed by [`SendQueue`].
    pub queues: [RequestList<{ request::QUEUE }>; 4],
    /// The messages whose ATS is due.
    pub acknowledgements: List<kind::Message, { matching::QUEUE }>,
    pub service: Service,
    /// A fence is waiting for the next operation.
    pub is_fence_due: bool,
    /// Its active requests, which `running` counts, and the hashed receives that name it.
    pub requests: RequestList<{ request::PEER }>,
    pub running: usize,
    /// The registrations that were made for its transfers.
    pub registrations: i32,
    pub messages: PeerMessages,
    /// The eager message whose fragments are arriving. A peer sends one such at a time.
    pub assembly: Option<Handle<kind::Message>>,
    pub remote: RemoteAccess,
    pub teardown: Option<Teardown>,
    /// A handshake has it, and has not given it to the program yet.
    pub is_withheld: bool,
    /// It is in the list of ended peers, since this place in the order of arrival.
    pub event: Option<u64>,
    /// Receives pass over the messages that it has left unfinished, until it is heard from.
    pub is_stalled: bool,
    /// It has been asked to let go of some memory, and has not been heard from since.
    pub owes_answer: bool,
    pub probe: Probe,
    pub watch: Watch,
}

impl PeerState {
    pub fn new(window: Credits) -> Self {
        Self { accounts: Accounts::new(window), ..Self::default() }
    }

    /// Gives it a status other than open, to which none returns.
    pub const fn set_status(&mut self, status: Status) {
        self.status = status;
        self.send_copy_below = 0;
    }

    /// `Ok` while the program can start operations to it.
    #[inline]
    pub const fn takes_operations(&self) -> Result<(), Error> {
        match self.status {
            Status::Open => Ok(()),
            Status::Closing | Status::Disconnecting => Err(Error::Closed),
            Status::Draining(error) | Status::Ended(error) => Err(error),
        }
    }

    /// Its connection, while it takes operations and has one.
    #[inline]
    pub fn connected(&self) -> Result<&Connection, Error> {
        self.takes_operations()?;
        self.connection.as_ref().ok_or(Invalid::NotConnected.into())
    }

    /// Why nothing more will come from it, once that is so.
    #[inline]
    pub const fn ending(&self) -> Option<Error> {
        if let Status::Ended(error) = self.status { Some(error) } else { None }
    }

    pub fn side_lane(&mut self, id: LaneId) -> Option<&mut SideLane> {
        self.side_lanes.get_mut(id.index().checked_sub(1)?)?.as_mut()
    }

    /// One of its lanes, whatever the state of that.
    #[inline]
    pub fn lane(&self, id: LaneId) -> Option<Lane> {
        match id.index().checked_sub(1) {
            None => self.connection.as_ref().map(|connection| connection.lane),
            Some(side) => self.side_lanes.get(side)?.map(|side| side.lane),
        }
    }

    /// Its lane on an iface. Before it is connected, that is the primary one.
    pub fn lane_on(&self, iface: u8) -> LaneId {
        let is_there = |&id: &LaneId| self.lane(id).is_some_and(|lane| lane.iface == iface);
        LaneId::all().find(is_there).unwrap_or(LaneId::PRIMARY)
    }

    /// The primary lane, and the side lanes in a state that `is_wanted`.
    pub fn lanes(&self, is_wanted: impl Fn(LaneState) -> bool) -> LaneSet {
        let sides = LaneId::all().skip(1).zip(&self.side_lanes);
        let sides = sides.filter(|(_, side)| side.is_some_and(|side| is_wanted(side.state)));
        sides.map(|(id, _)| id).chain([LaneId::PRIMARY]).collect()
    }

    pub const fn is_closing(&self) -> bool {
        matches!(self.status, Status::Closing)
    }

    #[inline]
    pub const fn queue(&mut self, queue: SendQueue) -> &mut RequestList<{ request::QUEUE }> {
        &mut self.queues[queue as usize]
    }

    /// Whether a new operation has nothing to wait behind.
    #[inline]
    pub const fn is_clear(&self) -> bool {
        self.queues[SendQueue::Ordered as usize].is_empty() && !self.is_fence_due
    }
}

impl Blank for PeerState {
    fn blank() -> Self {
        Self::default()
    }
}
