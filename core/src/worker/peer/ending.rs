//! How a peer ends, and is removed.
//!
//! A handler ends it in the worker's own state at once. What that needs of the ifaces follows after
//! the poll, in [`State::tear_down`].

use super::{Setup, Status};
use crate::Error;
use crate::memory::Table;
use crate::ops::IfaceOps;
use crate::proto::LaneId;
use crate::worker::label::Peer;
use crate::worker::protocols::frames::FrameTurn;
use crate::worker::protocols::{self, Op};
use crate::worker::request::Stage;
use crate::worker::state::State;
use crate::worker::storage::{PeerId, RequestId};

/// What the ifaces must do for a peer that has ended. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Teardown {
    /// Stop serving its send queues. The endpoint goes on, because a peer that has closed is still
    /// waiting for our device's acknowledgement.
    Purge,
    /// Stop the endpoints.
    Cancel,
    /// Destroy the endpoints, and free the peer's place.
    Remove,
    /// Send ABORT first, if it can go at once. Otherwise the other side learns by keepalive.
    Abort,
}

impl State {
    /// A lane has failed. The peer ends only once its primary lane has drained, because what had
    /// arrived may be whole messages, and the DISCONNECT that explains the failure.
    #[cold]
    pub fn on_endpoint_failure(&mut self, peer: Peer, lane: LaneId, error: Error) {
        if !lane.is_primary() {
            self.on_side_lane_failure(peer, lane, error);
        } else if let Some(state) =
            self.peers.get_mut(peer.0).filter(|state| state.status == Status::Open)
        {
            state.set_status(Status::Draining(error));
        }
    }

    /// Ends a peer, and stops its endpoint even if the peer had closed.
    pub fn cut_off(&mut self, peer: Peer, error: Error) {
        self.end_peer(peer, error, Teardown::Cancel);
    }

    /// Ends a peer and its requests with `error`, unless it has ended already. The messages that
    /// it has sent in full stay.
    #[cold]
    pub fn end_peer(&mut self, peer: Peer, error: Error, teardown: Teardown) {
        let Some(state) = self.peers.get_mut(peer.0) else { return };
        let had_ended = state.ending().is_some();
        let teardown = if had_ended { teardown.min(Teardown::Remove) } else { teardown };
        state.teardown = state.teardown.max(Some(teardown));
        self.schedule(peer.0.id);
        if had_ended {
            return;
        }
        let id = peer.0.id;
        // Once DISCONNECT has gone, the peer may go at any time.
        let error = match (self.peers[id].status, error) {
            (Status::Disconnecting, Error::ConnectionLost(_)) => Error::Closed,
            _ => error,
        };
        self.peers[id].set_status(Status::Ended(error));
        if self.peers[id].is_lazy() {
            self.advance_setup(id, Setup::Done);
        }
        self.report_ended(id);
        self.drop_replies(id);

        // With no other peer, a receive from anyone had better hear of the failure.
        if self.has_rivals() {
            self.forget_unfinished(id);
        }
        let mut next = self.peers[id].messages.list.front();
        while let Some(message) = next {
            next = self.peers[id].messages.list.after(&self.unexpected.messages, next);
            self.lose(message, error);
        }
        self.resume(peer);
        self.hash_all_posted();
        let mut next = self.peers[id].requests.front();
        while let Some(request) = next {
            next = self.peers[id].requests.after(&self.requests, next);
            self.end_with_peer(request, error);
        }
        self.peers[id].service.frames = FrameTurn::NoneWaiting;
        if let Some(multiplexer) = self.multiplexer() {
            multiplexer.on_peer_ended(peer, error);
        }
    }

    /// The program now has a peer that was withheld, and hears of its end even if that has passed.
    pub fn disclose(&mut self, peer: Peer) {
        let Some(state) = self.peers.get_mut(peer.0) else { return };
        if core::mem::take(&mut state.is_withheld) && state.ending().is_some() {
            self.report_ended(peer.0.id);
        }
    }

    /// Makes the end of a peer an event.
    pub fn report_ended(&mut self, id: PeerId) {
        if self.peers[id].event.is_none() {
            self.peers[id].event = Some(self.unexpected.arrivals);
            self.ended.push_back(&mut self.peers, id);
        }
    }

    fn end_with_peer(&mut self, id: RequestId, error: Error) {
        let Stage::Active(active) = &mut self.requests[id].stage else {
            return self.stop(id, error);
        };
        match active.op {
            // One ends with the request that holds its payload, and the other has left its message.
            Op::Handover(_) | Op::Reposting(_) => return,
            Op::Close(close) => return self.finish_close(id, close, error),
            _ => active.stop_reason = active.stop_reason.or(Some(error)),
        }
        // One that waits only for the device can still succeed.
        if active.op.outlasts_data() {
            self.end(id, Ok(()));
        } else if !active.is_ending {
            self.fail(id, error);
            self.end(id, Ok(()));
        }
        if error == Error::Closed {
            self.start_grace(id);
        }
    }

    /// Does what a peer's end needs of the ifaces.
    #[cold]
    pub fn tear_down(&mut self, id: PeerId, ifaces: &mut Table<impl IfaceOps>) {
        let Some(teardown) = self.peers[id].teardown.take() else { return };
        // The ifaces clean their endpoints up in `progress`.
        self.rota.resting = 0;
        let peer = &mut self.peers[id];
        // These calls fail only for a handle that is stale, and the peer's are not.
        for (id, lane) in LaneId::all().filter_map(|id| Some((id, peer.lane(id)?))) {
            let (iface, endpoint) = (ifaces.at_mut(lane.iface.into()), lane.endpoint);
            let _ = iface.pending_purge(endpoint, drop);
            // A closer may still await an acknowledgement, which a NIC can drop along with its QP.
            let has_closed = peer.status == Status::Ended(Error::Closed);
            let aborts = teardown == Teardown::Abort
                || (teardown == Teardown::Remove && has_closed)
                || peer.lane_failure.is_some();
            if aborts && id.is_primary() {
                let _ = iface.am_short_iov(endpoint, protocols::ABORT, &[]);
            }
            if teardown >= Teardown::Cancel {
                let _ = iface.cancel(endpoint);
            }
        }
        if teardown < Teardown::Remove {
            return;
        }
        for ((iface, endpoint), index) in ifaces.iter_mut().zip(peer.endpoints).zip(0..) {
            if let Some(endpoint) = endpoint {
                self.directory.set(index, endpoint, None);
                let _ = iface.destroy_endpoint(endpoint);
            }
        }
        self.forget_unfinished(id);
        if self.peers[id].event.is_some() {
            self.ended.remove(&mut self.peers, id);
        }
        if self.peers[id].service.is_ready {
            self.ready.remove(&mut self.peers, id);
        }
        self.depart(id);
    }
}
