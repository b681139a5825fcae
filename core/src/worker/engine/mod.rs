//! Running the protocols on one iface.
//!
//! A running request is a list of [`Stage`](crate::proto::Stage)s. While its stage sends, it is in
//! one of its peer's queues, which `schedule` serves; while its stage waits, it is in none, and an
//! arrival or a completion moves it on. `send`, `rma` and `atomic` hold the stages, `receive` and
//! `dispatch` handle what arrives, and `ending` stops requests and peers.

#[allow(unsafe_code)]
mod access;
mod atomic;
mod dispatch;
mod ending;
mod receive;
mod rma;
mod schedule;
mod send;

pub(super) use atomic::Carrier;
pub(super) use dispatch::Dispatcher;

use super::Peer;
use super::peer::PeerState;
use super::request::Transfer;
use super::state::State;
use super::wire::RequestId;
use crate::collections::Slot;
use crate::ops::{AmId, Completion, Endpoint, IfaceOps, Internal};
use crate::proto::{Choice, MemoryKind, Operation, Selector, Site};
use crate::{Error, Fault, Invalid};

/// What a peer gets for sending something that the protocol does not allow.
const VIOLATION: Error = Error::ConnectionLost(Fault::Protocol);

/// A worker's state, with the iface of the peers that are being served.
pub(super) struct Engine<'a, I> {
    pub state: &'a mut State,
    pub iface: &'a mut I,
}

/// What running a stage came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// It is finished.
    Next,
    /// It got somewhere, and has more to do.
    Again,
    /// It stays first in its queue, until the peer or the iface has answered.
    Hold,
}

impl Step {
    const fn unless_more(remaining: usize) -> Self {
        if remaining == 0 { Self::Next } else { Self::Again }
    }
}

impl<I: IfaceOps> Engine<'_, I> {
    #[inline(always)]
    fn peer(&mut self, peer: Peer) -> &mut PeerState {
        &mut self.state.peers[peer.0.slot()]
    }

    #[inline(always)]
    fn transfer(&mut self, slot: Slot) -> &mut Transfer {
        &mut self.state.tasks[slot].transfer
    }

    /// How the peer names one of our requests.
    #[inline]
    fn id_of(&self, slot: Slot) -> RequestId {
        RequestId::new(self.state.tasks.token(slot).unwrap_or_default())
    }

    /// Sends a message that is only a header.
    #[inline]
    fn send_header(&mut self, to: Endpoint, id: AmId, header: &[u8]) -> Result<(), Error> {
        self.iface.am_short_iov(to, id, &[header])
    }

    /// Has a request await one of the iface's completions.
    #[inline]
    fn await_completion(&mut self, slot: Slot, completion: Completion) -> Result<(), Error> {
        self.transfer(slot).in_flight += 1;
        self.iface.set_user_data(completion, self.id_of(slot).bits.get())
    }

    /// The selector for a request's data.
    #[inline]
    pub fn selector(&self, slot: Slot, operation: Operation, pipelined: bool) -> Selector {
        let datatype = self.state.tasks[slot].data.datatype();
        Selector { datatype, memory: self.memory_kind(slot), pipelined, ..Selector::new(operation) }
    }

    #[inline]
    fn memory_kind(&self, slot: Slot) -> MemoryKind {
        let buffers =
            self.state.tasks[slot].data.buffers().iter().filter(|buffer| buffer.capacity() > 0);
        let kinds = buffers.map(|buffer| self.iface.memory_kind(buffer, Internal));
        kinds.min().unwrap_or(MemoryKind::Unregistered)
    }

    /// The protocol for `len` bytes, and the largest size from there that it also serves.
    #[inline]
    pub fn choose(
        &mut self,
        peer: Peer,
        selector: Selector,
        len: usize,
    ) -> Result<(Choice, u64), Error> {
        let State { peers, cache, config, .. } = &mut *self.state;
        let PeerState { hint, endpoint, allowance, .. } = &mut peers[peer.0.slot()];
        let site = || {
            let capabilities = self.iface.endpoint_capabilities((*endpoint)?).ok()?;
            Some(Site { capabilities, eager_limit: allowance.eager_limit(), config })
        };
        cache.choose(hint, selector, len as u64, site).ok_or_else(|| {
            let failure = endpoint.and_then(|endpoint| self.iface.status(endpoint).err());
            failure.unwrap_or(Invalid::NoProtocol.into())
        })
    }
}
