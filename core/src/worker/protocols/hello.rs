//! Proving a side lane before it carries anything, and what its failure means.
//!
//! ```text
//! first to connect                     second
//!   | HELLO - - - - - - - - - - - - - ->  |    dropped, since that QP is not ready
//!   | <----------------------------- HELLO |    the lane is ready on this side
//!   | HELLO -----------------------------> |    out of sequence, so the first is sent again at once
//! ```
//!
//! Two ports can look as if they reach each other and not be cabled so. Such a lane never gets ready,
//! and its failure costs nothing. The failure of a lane that was ready ends its peer.

use core::time::Duration;

use zerocopy::little_endian::U32;

use crate::ops::{AmId, IfaceOps};
use crate::proto::{LaneId, LaneSet};
use crate::worker::label::Peer;
use crate::worker::peer::{LaneState, PeerState, Status, Teardown};
use crate::worker::send_queue::Sender;
use crate::worker::state::State;
use crate::worker::storage::PeerId;
use crate::worker::wire::{VIOLATION, headers};
use crate::{Error, LogLevel, Resource};

pub const HELLO: AmId = AmId::of::<29>();

/// For this long after connecting, a transfer that would be striped waits for the lanes.
pub const PROVING_TIME: Duration = Duration::from_millis(100);

headers! {
    /// What its sender takes the lane to be, since the two sides must split a transfer alike.
    Hello = 6 {
        lane: u8,
        iface: u8,
        bandwidth_mb_s: U32,
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Sends the lane's HELLO if one is due, and returns whether it was.
    pub fn send_hello(&mut self) -> Result<bool, Error> {
        let id = self.lane_id;
        if !self.peer().hellos_due.contains(id) {
            return Ok(false);
        }
        let bandwidth_mb_s = self.connection().bandwidths.0[id.index()].into();
        let hello = Hello { lane: id.index() as u8, iface: self.lane.iface, bandwidth_mb_s };
        match self.send_header(HELLO, &hello) {
            // Only a second one finds the window closed. It must not hold up the stripes while it
            // waits for a grant, which never comes if the other end has given up the lane.
            Err(Error::TryAgain(Resource::Window)) => {}
            sent => sent?,
        }
        self.peer().hellos_due.set(id, false);
        Ok(true)
    }
}

impl PeerState {
    /// Takes up the lanes on which the peer has exposed stripes, and so has heard our HELLO. Returns
    /// whether they all work.
    pub(super) fn accept_lanes(&mut self, lanes: LaneSet) -> Result<bool, Error> {
        let mut are_ready = true;
        for id in lanes.iter().filter(|id| !id.is_primary()) {
            let side = self.side_lane(id).ok_or(VIOLATION)?;
            if side.state != LaneState::Failed {
                side.state = LaneState::Ready;
            }
            are_ready &= side.state == LaneState::Ready;
        }
        Ok(are_ready)
    }
}

impl State {
    pub(super) fn on_hello(&mut self, source: Peer, hello: Hello) -> Result<(), Error> {
        let peer = &mut self.peers[source.0.id];
        if let Some(id) = LaneId::all().nth(hello.lane.into())
            && peer
                .connection
                .is_some_and(|it| it.bandwidths.0[id.index()] == hello.bandwidth_mb_s.get())
            && let Some(side) = peer.side_lane(id)
            && side.lane.remote_iface == hello.iface
            && matches!(side.state, LaneState::Proving(_) | LaneState::Silent)
        {
            side.state = LaneState::Ready;
            peer.hellos_due.set(id, true);
            self.schedule(source.0.id);
        }
        Ok(())
    }

    /// Stops waiting for the lanes whose time is up, and returns whether any still has time.
    pub fn watch_lanes(&mut self, id: PeerId) -> bool {
        let (mut is_proving, mut has_changed) = (false, false);
        for side in self.peers[id].side_lanes.iter_mut().flatten() {
            match side.state {
                LaneState::Proving(until) if self.now >= until => {
                    side.state = LaneState::Silent;
                    has_changed = true;
                }
                LaneState::Proving(_) => is_proving = true,
                _ => {}
            }
        }
        if has_changed {
            self.schedule(id);
        }
        is_proving
    }

    /// A lane that was ready stops the others. The peer then ends once its primary lane has drained.
    #[cold]
    pub fn on_side_lane_failure(&mut self, peer: Peer, id: LaneId, error: Error) {
        let Some(state) = self.peers.get_mut(peer.0) else { return };
        let Some(side) = state.side_lane(id) else { return };
        let before = core::mem::replace(&mut side.state, LaneState::Failed);
        let iface = side.lane.iface;
        state.hellos_due.set(id, false);
        if state.ending().is_some() || state.lane_failure.is_some() || before == LaneState::Failed {
            return;
        }
        if before == LaneState::Ready {
            state.lane_failure = Some(error);
            state.teardown = state.teardown.max(Some(Teardown::Cancel));
            if state.status == Status::Open {
                state.set_status(Status::Draining(error));
            }
        }
        self.schedule(peer.0.id);
        let outcome = if before == LaneState::Ready { "ends" } else { "goes on without it" };
        log!(
            LogLevel::Warn,
            "peer {} has lost its lane on iface {}, and {}",
            peer.index(),
            iface,
            outcome
        );
    }
}
