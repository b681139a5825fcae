//! What `rclink_host` builds its byte streams on. None of it is promised to other programs.

use crate::ops::IfaceOps;
use crate::proto::LaneId;
use crate::worker::protocols::frames;
use crate::worker::{Peer, Worker};
use crate::{Error, Resource};

#[doc(hidden)]
impl<I: IfaceOps> Worker<I> {
    /// Has `multiplexer` make and take the worker's frames from now on.
    #[cfg(feature = "alloc")]
    pub fn set_multiplexer(&mut self, multiplexer: frames::OwnedMultiplexer) {
        self.state.multiplexer = Some(multiplexer);
    }

    /// The longest frame that can be sent to a peer.
    ///
    /// # Errors
    /// The peer's [`status`](Self::status).
    pub fn max_frame(&self, to: Peer) -> Result<usize, Error> {
        Ok(self.state.peer(to)?.connected()?.segment)
    }

    /// Sends a frame, which is given as its header and its payload, now or not at all.
    ///
    /// # Errors
    /// [`Error::TryAgain`] if the transport has no room, or if something waits for that already.
    pub fn try_send_frame(&mut self, to: Peer, parts: [&[u8]; 2]) -> Result<(), Error> {
        let lane = self.state.peer(to)?.connected()?.lane;
        let peer = &mut self.state.peers[to.0.id];
        if peer.service.frames.is_waiting() || peer.service.pending.contains(LaneId::PRIMARY) {
            return Err(Error::TryAgain(Resource::QueuedRequests));
        }
        let iface = self.ifaces.at_mut(lane.iface.into());
        frames::post(iface, lane.endpoint, &mut peer.traffic, parts)
    }

    /// Has the frames that the multiplexer keeps for a peer sent, as the transport finds room. A
    /// close waits for them. The caller must not hold a lock that the multiplexer takes.
    pub fn send_frames(&mut self, to: Peer) {
        self.state.schedule_frames(to);
        self.run_deferred_work();
    }
}
