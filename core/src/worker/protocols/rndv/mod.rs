//! Rendezvous: the payload stays with the sender until a receive has matched the message.
//!
//! ```text
//! sender                                  receiver
//!   | RTS (tag, length, rkey?) ---------------> |    ready to send: matched like any message
//!
//!   | <============================== RDMA read |    get: the RTS had an rkey
//!   | <------------------------------------ ATS |    ack to sender
//!
//!   | <----------------------------- RTR (rkey) |    put: ready to receive
//!   | RDMA write =============================> |
//!   | ATP ------------------------------------> |    ack to put
//!
//!   | <------------------------------------ RTR |    messages
//!   | DATA (offset) ... ----------------------> |
//! ```
//!
//! A *split* is a put of the first half beside a get of the second, and ends with an ATS. The RTS
//! says what the sender offers, and the receiver takes the best of that which its memory allows.
//!
//! # Striping
//! For a large get or put, the side that exposes does so for one stripe on each lane, and its RTS or
//! RTR has all their keys. That message, the ATP and a CANCEL go on the primary lane. So each waits
//! for the completion of the binds or the writes that it must not overtake.
//!
//! # Stopping
//! Memory that a blocking call or a scope has lent is never exposed, so the call can end without
//! the peer. A send whose memory is not exposed stops by [CANCEL](super::cancel).
//!
//! A receive that takes DATA can be stopped too, and then puts the message back whole. If
//! `memory_budget` has room for the payload, what has arrived moves to the unexpected queue, and
//! the rest follows it there. Otherwise the RTR says that an ATS follows. The sender then keeps the
//! payload, the receiver sends STOP, and the next receive starts again with another RTR.

mod cost;
mod receiver;
mod sender;

pub use cost::{GET, MESSAGES, PUT, SPLIT};
pub use receiver::{Reply, RndvReceive};
pub use sender::RndvSend;
use zerocopy::little_endian::{U16, U64};

use crate::ops::{AmId, Capabilities, Operations};
use crate::proto::MemoryKind;
use crate::worker::wire::{RemoteBuffer, TagHeader, WireId, headers};

pub const RTS: AmId = AmId::of::<9>();
pub const ATS: AmId = AmId::of::<10>();
pub const RTR: AmId = AmId::of::<11>();
pub const DATA: AmId = AmId::of::<12>();
/// Its header is the receiver's id for the message.
pub const ATP: AmId = AmId::of::<16>();
/// Its header is the sender's id for the request.
pub const STOP: AmId = AmId::of::<27>();

headers! {
    /// If it is striped, the buffers of the side lanes follow, as they do an RTR.
    RtsHeader = 43 {
        tag: TagHeader,
        len: U64,
        sender: WireId,
        offers_put: u8,
        buffer: RemoteBuffer,
    }

    /// Asks for the first `len` bytes: by put if there is a buffer, and otherwise as DATA.
    RtrHeader = 40 {
        sender: WireId,
        receiver: WireId,
        attempt: U16,
        len: U64,
        ats_follows: u8,
        buffer: RemoteBuffer,
    }

    /// Its ids are those of the RTR that it answers.
    DataHeader = 18 {
        receiver: WireId,
        attempt: U16,
        offset: U64,
    }

    AtsHeader = 9 {
        sender: WireId,
        /// The message was not received, because the sender asked to cancel it or the receiver is closing.
        is_refusal: u8,
    }
}

/// Whether DATA is sent from such memory with no copy.
fn streams_in_place(can: &Capabilities, memory: MemoryKind) -> bool {
    can.operations.contains(Operations::DMA | Operations::AM_ZCOPY)
        && can.max_am_header >= size_of::<DataHeader>()
        && memory != MemoryKind::Unregistered
}
