//! Reading or writing a request's data in place, over one lane or several.
//!
//! Each lane has one stripe. A request visits the lanes in the order of their stripes, which ends on
//! the primary lane: once to register or expose each stripe, and then in rounds to post them.

use core::ops::Range;

use crate::Error;
use crate::memory::RemoteKey;
use crate::ops::{EndpointOps, IfaceOps};
use crate::proto::{LaneId, LaneSet, MAX_LANES, Model, Operation, rma_fragment};
use crate::worker::peer::LaneState;
use crate::worker::send_queue::Sender;
use crate::worker::storage::RequestId;

/// The bytes of a transfer, as its lanes share them.
#[derive(Clone, Copy, Debug)]
pub struct Stripes {
    pub lanes: LaneSet,
    /// The length that is split among them.
    pub len: usize,
    /// The bytes from here on are left out.
    pub end: usize,
}

impl Stripes {
    pub const fn new(lanes: LaneSet, len: usize) -> Self {
        Self { lanes, len, end: len }
    }
}

/// The bytes of each lane's stripe that have been posted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor([usize; MAX_LANES]);

impl Cursor {
    /// One that is this far into the primary lane's stripe.
    pub fn at(offset: usize) -> Self {
        Self(core::array::from_fn(|lane| if lane == 0 { offset } else { 0 }))
    }

    pub fn has_begun(&self) -> bool {
        self.0.iter().any(|&posted| posted > 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl<I: IfaceOps> Sender<'_, I> {
    /// The lanes for `len` bytes of a request's data in place: those that are ready, if striping pays.
    pub fn lanes_for(&mut self, id: RequestId, operation: Operation, len: usize) -> LaneSet {
        let ready = self.peer().lanes(|state| state == LaneState::Ready);
        if ready.is_striped() && self.repays_striping(id, operation, len) {
            ready
        } else {
            LaneSet::PRIMARY
        }
    }

    /// Whether such a transfer had better wait, because a new peer's lanes are about to be ready.
    pub fn awaits_lanes(&mut self, id: RequestId, operation: Operation, len: usize) -> bool {
        self.peer().lanes(|state| matches!(state, LaneState::Proving(_))).is_striped()
            && self.repays_striping(id, operation, len)
    }

    fn repays_striping(&mut self, id: RequestId, operation: Operation, len: usize) -> bool {
        let selector = self.selector(id, operation);
        let endpoint =
            self.state.peers[self.peer.0.id].endpoint_config(&self.iface, &self.state.config);
        let striped_from =
            endpoint.ok().and_then(|endpoint| Model::new(&endpoint, selector).striped_from());
        striped_from.is_some_and(|size| len as u64 >= size)
    }

    /// The whole stripe of this lane.
    pub fn stripe(&mut self, stripes: Stripes) -> Range<usize> {
        let lane = self.lane_id;
        self.connection().bandwidths.stripe(stripes.lanes, stripes.len, lane)
    }

    /// Makes sure that the device can use this lane's stripe, and returns whether it can. `remote` is
    /// the key to the other end of it.
    pub fn register_stripe(
        &mut self,
        id: RequestId,
        stripes: Stripes,
        remote: Option<RemoteKey>,
    ) -> bool {
        let Range { start, end } = self.stripe(stripes);
        start >= end.min(stripes.end) || self.register(id, start..end.min(stripes.end), remote)
    }

    /// Moves a request on to the next of `lanes`, and returns whether there was one.
    pub fn visit_next(&mut self, id: RequestId, lanes: LaneSet) -> bool {
        lanes.after(self.lane_id).inspect(|&next| self.state.move_to_lane(id, next)).is_some()
    }

    /// Posts the next fragment of this lane's stripe, to whose start `key` leads, and moves on to the
    /// next lane that has more. Returns whether all has been posted. The request is then back on the
    /// primary lane.
    pub fn post_stripe(
        &mut self,
        id: RequestId,
        (stripes, cursor): (Stripes, &mut Cursor),
        direction: Direction,
        key: RemoteKey,
    ) -> Result<bool, Error> {
        let (bandwidths, lane, endpoint) =
            (self.connection().bandwidths, self.lane_id, self.lane.endpoint);
        let left = |cursor: &Cursor, lane: LaneId| {
            let Range { start, end } = bandwidths.stripe(stripes.lanes, stripes.len, lane);
            start + cursor.0[lane.index()]..end.min(stripes.end)
        };
        let (bytes, key) = (left(cursor, lane), key.at(cursor.0[lane.index()] as u64));
        if !bytes.is_empty() {
            let can = self.iface.endpoint_capabilities(endpoint)?;
            let limit =
                if direction == Direction::Read { can.max_get_zcopy } else { can.max_put_zcopy };
            let piece = (bytes.start, bytes.len().min(rma_fragment(limit)), can.max_gather);
            cursor.0[lane.index()] +=
                self.post_in_place(id, piece, |iface, views| match direction {
                    Direction::Read => Ok(iface.get_zcopy(endpoint, key, views)?),
                    Direction::Write => Ok(iface.put_zcopy(endpoint, key, views)?),
                })?;
        }
        let unfinished: LaneSet =
            stripes.lanes.iter().filter(|&lane| !left(cursor, lane).is_empty()).collect();
        self.state.move_to_lane(id, unfinished.after(lane).unwrap_or(unfinished.first()));
        Ok(unfinished == LaneSet::default())
    }
}
