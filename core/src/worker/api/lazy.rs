//! Peers that connect on first use, and the [`Connector`] that does that for them.

use alloc::boxed::Box;
use core::any::Any;

use crate::ops::IfaceOps;
use crate::unwind::guarded;
use crate::worker::peer::Setup;
use crate::worker::{Peer, Worker};
use crate::{Descriptor, Error, Fault, Instant, SetupError};

/// What connects a worker's peers from within its `progress`, as `rclink_host::names` does.
///
/// It takes the peers that have been used from [`Worker::next_wanted_peer`], and runs a
/// [`Handshake`](crate::handshake::Handshake) [for each](crate::handshake::Handshake::for_peer).
pub trait Connector<I>: Send + Sync {
    /// Does a bounded amount of work, and returns whether there was any. It is called when a peer is
    /// wanted, at its deadline, after a sleep, and otherwise at least once a millisecond.
    fn poll(&mut self, worker: &mut Worker<I>) -> bool;

    /// Gives up any handshake of a peer that the program is about to remove.
    fn cancel(&mut self, worker: &mut Worker<I>, peer: Peer);

    /// It is readable when `poll` has work. It never changes.
    fn descriptor(&self) -> Descriptor;

    /// When to poll even if the descriptor is not readable.
    fn next_deadline(&self) -> Option<Instant>;

    /// Whether a handshake is under way, so that a worker which spins should poll often.
    fn is_busy(&self) -> bool;

    /// Itself, so that the code which made it can get at it again.
    fn as_any(&self) -> &dyn Any;

    /// As [`as_any`](Self::as_any).
    fn as_any_mut(&mut self) -> &mut dyn Any;
}

/// # Connecting on first use
///
/// These are for a [`Connector`]. Programs use `rclink_host::names`.
impl<I: IfaceOps> Worker<I> {
    /// Gives the worker its connector, and returns any earlier one.
    pub fn set_connector(
        &mut self,
        connector: Box<dyn Connector<I>>,
    ) -> Option<Box<dyn Connector<I>>> {
        self.state.rota.expire();
        self.connector.replace(connector)
    }

    /// Its connector, except during a call of that.
    pub fn connector(&self) -> Option<&dyn Connector<I>> {
        self.connector.as_deref()
    }

    /// Runs `action` on the connector, if there is one, and on the rest of the worker.
    pub fn with_connector<R>(
        &mut self,
        action: impl FnOnce(&mut dyn Connector<I>, &mut Self) -> R,
    ) -> Option<R> {
        let mut lent = (Some(self.connector.take()?), self);
        let put_back = |(connector, worker): &mut (_, &mut Self)| {
            worker.connector = Option::take(connector);
            // A poll within `action` has found no connector, and so has planned no turn for it.
            worker.state.rota.expire();
        };
        let result = guarded(
            &mut lent,
            |(connector, worker)| connector.as_deref_mut().map(|it| action(it, worker)),
            put_back,
        );
        put_back(&mut lent);
        result
    }

    /// Creates a peer that has no endpoint yet. It takes operations, blocking ones too, and the first
    /// of them makes it wanted. Its end is no event until it is connected or
    /// [disclosed](Self::disclose_peer).
    ///
    /// # Errors
    /// If all `max_endpoints` places are taken, and by no peer that has ended.
    pub fn create_lazy_peer(&mut self) -> Result<Peer, SetupError> {
        let peer = self.insert_peer()?;
        self.state.peers[peer.0.id].setup = Setup::Unused;
        self.state.peers[peer.0.id].is_withheld = true;
        self.count_peer();
        Ok(peer)
    }

    /// Notes that the program has been given a lazy peer, so that it hears of its end.
    pub fn disclose_peer(&mut self, peer: Peer) {
        self.state.disclose(peer);
    }

    /// Takes the next lazy peer that has been used. Each is given once.
    pub fn next_wanted_peer(&mut self) -> Option<Peer> {
        let id = self.state.wanted.pop_front(&mut self.state.peers)?;
        self.state.peers[id].setup = Setup::Connecting;
        Some(Peer(self.state.peers.handle(id)))
    }

    /// Lets a lazy peer send that has been connected with no handshake.
    pub fn release_lazy_peer(&mut self, peer: Peer) {
        self.hand_over(peer);
    }

    /// Ends a lazy peer that cannot be connected, and its requests, as [`Fault::Unreachable`].
    pub fn fail_peer(&mut self, peer: Peer) {
        self.state.cut_off(peer, Error::ConnectionLost(Fault::Unreachable));
        self.run_deferred_work();
    }
}
