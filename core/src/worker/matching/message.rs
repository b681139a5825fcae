//! The receiver's record of a message, from its arrival until the program has all of it.
//!
//! A message that arrives in one piece and finds a plain receive never needs one.

use core::cell::Cell;

use super::Chain;
use crate::Error;
use crate::worker::label::{Envelope, Peer, Tag};
use crate::worker::storage::{Blank, Handle, Id, RequestId, kind};
use crate::worker::wire::{RemoteBuffer, WireId};

/// Payloads up to this long are stored in the message's record, and take no cell.
pub const INLINE_BYTES: usize = 16;

/// What the RTS of a rendezvous offered.
#[derive(Clone, Copy, Debug)]
pub struct Rts {
    pub buffer: RemoteBuffer,
    pub offers_put: bool,
    /// Where the buffers of all the lanes are kept, if it is striped.
    pub stripes: Option<Id<kind::Stripes>>,
}

/// Where a message's payload is.
#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// All here.
    Inline([u8; INLINE_BYTES]),
    /// It has come, or is coming, in fragments that the message has cells for. What has arrived is
    /// in the chain, or else in the receive that has matched it.
    Fragments { chain: Chain, received: u32 },
    /// With the sender, which keeps it until it has an ATS.
    Remote(Rts),
    /// In the buffer of a future's receive, or on its way there. If the future is dropped, that
    /// request stays with the message.
    Held,
    /// It will never come.
    Lost(Error),
}

/// Who has a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The unexpected queue.
    Unexpected,
    /// The queue of active messages that are not yet events.
    Active,
    /// The program, as a `Claimed`.
    Claimed,
    /// A receive, which frees it at its end.
    Matched,
    /// A future, which puts it back if it is dropped; or a receive that waits for a held payload.
    Reserved,
    /// Nobody: it has been received or discarded, and waits for its ATS to be sent.
    Acknowledging,
}

/// What becomes of a message that its receive gives up. A later one overrides an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It goes to the next receive.
    Offered,
    /// Its sender has asked to cancel it, so it is refused unless its payload has begun to come.
    Refused,
    /// It is the program's `Claimed` again.
    Claimed,
}

pub struct Message {
    pub envelope: Envelope,
    pub body: Body,
    pub place: Place,
    pub if_put_back: Fate,
    /// The sender's request.
    pub sender: WireId,
    /// The request that its payload goes to.
    pub receive: Option<RequestId>,
    /// The receives that have given it up. DATA that one of them asked for is ignored.
    pub attempt: u16,
    /// The cells that are set aside for it.
    pub cells: u32,
    /// Its place in the order of arrival.
    pub order: u64,
    /// The first of its nodes in the index, one for each shape, and its node for the sender's id.
    pub(super) shape_nodes: Cell<Option<Id<kind::Node>>>,
    pub(super) sender_node: Cell<Option<Id<kind::Node>>>,
}

impl Message {
    /// One that is in no queue yet.
    #[inline(always)]
    pub const fn new(
        envelope: Envelope,
        sender: WireId,
        body: Body,
        cells: u32,
        order: u64,
    ) -> Self {
        Self {
            envelope,
            body,
            place: Place::Matched,
            if_put_back: Fate::Offered,
            sender,
            receive: None,
            attempt: 0,
            cells,
            order,
            shape_nodes: Cell::new(None),
            sender_node: Cell::new(None),
        }
    }

    /// Whether some of the payload has yet to arrive, for the next receive that matches it.
    pub const fn is_coming(&self) -> bool {
        match self.body {
            Body::Fragments { received, .. } => (received as usize) < self.envelope.len,
            Body::Remote(_) => true,
            Body::Inline(_) | Body::Held | Body::Lost(_) => false,
        }
    }
}

impl Blank for Message {
    fn blank() -> Self {
        let source = Peer(Handle::from_bits(0));
        let envelope = Envelope { tag: Tag(0), source, len: 0, data: None };
        Self::new(envelope, WireId::default(), Body::Held, 0, 0)
    }
}
