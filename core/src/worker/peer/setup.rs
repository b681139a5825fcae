//! How far a lazy peer is with being connected.
//!
//! Either side of its handshake may compute for minutes between two steps. So from when its endpoints
//! are connected until the handshake is over, it sends nothing, and keepalive leaves it alone.

use super::PeerState;
use crate::worker::state::State;
use crate::worker::storage::PeerId;
use crate::{Error, Invalid, Resource};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Setup {
    /// Its handshake is over, or the program connects it by itself.
    #[default]
    Done,
    /// No operation has named it yet.
    Unused,
    /// It is in the list for the connector.
    Wanted,
    /// The connector has it.
    #[cfg_attr(not(feature = "alloc"), expect(dead_code, reason = "a connector needs a box"))]
    Connecting,
}

impl PeerState {
    /// Whether it is a lazy peer whose handshake is not over.
    #[inline]
    pub const fn is_lazy(&self) -> bool {
        cfg!(feature = "alloc") && !matches!(self.setup, Setup::Done)
    }

    /// Whether a receive that names it need only wait: it has not ended, and needs no connecting.
    #[inline(always)]
    pub const fn may_send(&self) -> bool {
        self.ending().is_none() && !self.is_lazy()
    }
}

impl State {
    /// Has the connector see to a lazy peer, if this is its first use.
    #[cold]
    pub fn want(&mut self, id: PeerId) {
        if self.peers[id].setup == Setup::Unused && self.peers[id].ending().is_none() {
            self.peers[id].setup = Setup::Wanted;
            self.wanted.push_back(&mut self.peers, id);
            self.rota.expire();
        }
    }

    /// The refusal of a send that cannot wait, to a peer that is not connected and open.
    #[cold]
    pub fn refuse_at_once(&mut self, id: PeerId, error: Error) -> Error {
        if !self.peers[id].is_lazy() || error != Invalid::NotConnected.into() {
            return error;
        }
        self.want(id);
        Error::TryAgain(Resource::Connection)
    }

    /// Moves a lazy peer on to `setup`, and out of the connector's list.
    pub fn advance_setup(&mut self, id: PeerId, setup: Setup) {
        if core::mem::replace(&mut self.peers[id].setup, setup) == Setup::Wanted {
            self.wanted.remove(&mut self.peers, id);
        }
    }
}
