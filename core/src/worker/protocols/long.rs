//! Fragments that are longer than a segment, on a device that runs over sockets. The kernel copies
//! them straight from the sender's memory, and straight into the receiver's.
//!
//! ```text
//! sender                                      receiver
//!   | LONG (id, header) + payload ... ----------> |    in pieces, as the socket delivers it
//! ```
//!
//! A LONG wraps an EAGER_MIDDLE, a DATA, a PUT or a GET_REPLY. Each piece is handled as such a
//! fragment, with its place moved on. Whatever else of the payload has come is then read straight to
//! where the next fragment would go, if that is one piece of memory.
//!
//! Neither side's memory is touched outside those calls. So it may be lent, and an operation stops
//! between two pieces as it does between two fragments.

use core::ptr::NonNull;

use zerocopy::FromBytes;
use zerocopy::little_endian::U64;

use super::{eager, rma_am, rndv};
use crate::Error;
use crate::device::Piece;
use crate::ops::{AmId, Context, EndpointOps, IfaceOps, Internal};
use crate::worker::label::Peer;
use crate::worker::send_queue::Sender;
use crate::worker::state::State;
use crate::worker::storage::RequestId;
use crate::worker::wire::{VIOLATION, split};

/// Its header is the id of the fragment that it wraps, and then that one's header.
pub const LONG: AmId = AmId::of::<31>();

/// The payload that is still in the socket, behind the piece that is being handled.
pub struct Rest<'a, 'b, I>(pub &'a mut Context<'b, I>);

impl<I: IfaceOps> Rest<'_, '_, I> {
    /// Reads as much as has come into a request's data, from `offset` and up to `end`. Gives how much
    /// that was, which is nothing unless the data is in one piece.
    pub fn read_into(&mut self, state: &State, id: RequestId, offset: usize, end: usize) -> usize {
        let whole = state.requests[id].data.contiguous();
        let Some(whole) = whole.filter(|whole| offset < end && end <= whole.len()) else {
            return 0;
        };
        // SAFETY: the range is within the room of a receive or a get, which is writable, and which no
        // reference covers.
        unsafe {
            let room = NonNull::slice_from_raw_parts(whole.cast::<u8>().add(offset), end - offset);
            self.0.engine_mut(Internal).read_payload(room)
        }
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Lets the peers on this iface send long fragments.
    #[inline]
    pub fn accept_long(&mut self) {
        self.iface.engine_mut(Internal).accept_long(LONG);
    }

    /// Whether a request's fragments can be long ones.
    #[inline]
    pub(super) fn sends_long(&mut self, id: RequestId) -> bool {
        self.iface.engine_mut(Internal).sends_long()
            && self.state.requests[id].data.contiguous().is_some()
    }

    /// Sends `len` bytes of a request's data from `offset`, as the fragment with this id and header.
    pub(super) fn send_long(
        &mut self,
        id: RequestId,
        (am_id, header): (AmId, &[u8]),
        offset: usize,
        len: usize,
    ) -> Result<(), Error> {
        let whole = self.state.requests[id].data.outgoing();
        let payload =
            whole.and_then(|whole| whole.get(offset..offset + len)).ok_or(Error::Unsupported)?;
        let (engine, head) = (self.iface.engine_mut(Internal), [&[am_id.get()], header]);
        // SAFETY: a reference is valid for reads.
        unsafe { engine.send_long(self.lane.endpoint, LONG, head, payload.into()) }
    }
}

/// A piece's header and payload. The head must be just that header, or what the fragment means would
/// depend on where the socket cuts it.
fn open<H: FromBytes>(fragment: &[u8], piece: Piece) -> Result<(H, &[u8]), Error> {
    let (header, bytes) = split(fragment)?;
    if bytes.len() == piece.len { Ok((header, bytes)) } else { Err(VIOLATION) }
}

impl State {
    #[inline(never)]
    pub(super) fn on_long<I: IfaceOps>(
        &mut self,
        iface: &mut Context<'_, I>,
        source: Peer,
        (id, fragment): (u8, &[u8]),
    ) -> Result<(), Error> {
        let piece = iface.engine_mut(Internal).piece().ok_or(VIOLATION)?;
        let moved = |offset: U64| U64::new(offset.get().wrapping_add(piece.offset as u64));
        let mut rest = (piece.left > 0).then_some(Rest(iface));
        match AmId::new(id).ok_or(VIOLATION)? {
            eager::EAGER_MIDDLE => {
                let (eager::Middle { offset }, bytes) = open(fragment, piece)?;
                self.on_eager_middle(source, (eager::Middle { offset: moved(offset) }, bytes))?;
                if let (Some(rest), Some(message)) = (&mut rest, self.peers[source.0.id].assembly)
                    && self.unexpected.messages.get(message).is_some()
                {
                    self.read_fragments(message.id, rest);
                }
                Ok(())
            }
            rndv::DATA => {
                let (header, bytes) = open::<rndv::DataHeader>(fragment, piece)?;
                let header = rndv::DataHeader { offset: moved(header.offset), ..header };
                self.on_data(source, (header, bytes))?;
                rest.map_or(Ok(()), |rest| self.read_data(source, header, rest))
            }
            rma_am::GET_REPLY if rma_am::has_rma_am::<I>() => {
                let (header, bytes) = open::<rma_am::ReplyHeader>(fragment, piece)?;
                let header = rma_am::ReplyHeader { offset: moved(header.offset), ..header };
                self.on_get_reply(source, (header, bytes))?;
                rest.map_or(Ok(()), |rest| self.read_get_reply(source, header, rest))
            }
            rma_am::PUT if rma_am::has_rma_am::<I>() => {
                let (target, bytes) = open::<rma_am::Target>(fragment, piece)?;
                self.on_long_put(iface, source, (target.at(piece.offset), bytes), piece.left);
                Ok(())
            }
            _ => Err(VIOLATION),
        }
    }
}
