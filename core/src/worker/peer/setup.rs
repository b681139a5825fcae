//! How far a lazy peer is with being connected.
//!
//! Either side of its handshake may compute for minutes between two steps. So from when its endpoints
//! are connected until the handshake is over, it sends nothing, and keepalive leaves it alone.

use super::PeerState;
use crate::worker::state::State;
use crate::worker::storage::PeerId;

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

    /// Moves a lazy peer on to `setup`, and out of the connector's list.
    pub fn advance_setup(&mut self, id: PeerId, setup: Setup) {
        if core::mem::replace(&mut self.peers[id].setup, setup) == Setup::Wanted {
            self.wanted.remove(&mut self.peers, id);
        }
    }
}
