//! Puts and gets, in as many fragments as they need. One that the device lacks goes
//! [in messages](super::rma_am) instead.
//!
//! ```text
//! initiator                          target
//!   | RDMA write or read ... ==========> |    the target's program takes no part
//! ```
//!
//! A copied put ends when its last fragment has been posted, and the others with their last
//! completion. One that is stopped posts no more, so it may have taken effect in part.
//!
//! Lanes are not ordered against each other, but a striped operation keeps the order of one lane. It
//! starts once the primary lane is flushed, and it stays first in its queue until its stripes have
//! completed. A put then writes its last bytes on the primary lane. So flush, fence and close need
//! to know of that lane alone.

use super::Op;
use super::rma_am::{self, has_rma_am};
use crate::ops::{EndpointOps, IfaceOps, Operations};
use crate::proto::{
    Choice, Cost, Estimate, Family, LaneId, LaneSet, Model, Operation, Protocol, Restrictions,
    rma_fragment,
};
use crate::worker::peer::RegionKey;
use crate::worker::request::{Cursor, Direction, Stripes};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::RequestId;
use crate::{CargoFeature, Error};

/// The bytes at the end of a striped put that are written after all the others. The primary lane's
/// stripe is always longer.
const TAIL_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Rma {
    /// The key to the place where it starts.
    target: RegionKey,
    operation: Operation,
    phase: Phase,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Its protocol is chosen when its turn comes.
    Queued {
        is_pipelined: bool,
        may_stripe: bool,
    },
    /// It goes in copied fragments. `landed` counts the bytes of a get that have come back.
    Copying {
        fragment: u32,
        posted: usize,
        landed: usize,
    },
    /// It registers a stripe on each of these lanes in turn.
    Registering {
        lanes: LaneSet,
        is_pipelined: bool,
    },
    /// It flushes the primary lane, so that no stripe overtakes an earlier operation.
    Flushing(LaneSet),
    /// It waits until its work so far has completed, and then posts these bytes.
    Awaiting(Part, Cursor),
    Posting(Part, Cursor),
    /// It posts no more, and keeps its place until its stripes have completed.
    Draining,
}

/// The bytes that are being posted in place.
#[derive(Clone, Copy, Debug)]
struct Part {
    lanes: LaneSet,
    /// The last [`TAIL_BYTES`] are left for later.
    lacks_tail: bool,
}

impl Rma {
    pub const fn new(operation: Operation, target: RegionKey, is_pipelined: bool) -> Self {
        Self { target, operation, phase: Phase::Queued { is_pipelined, may_stripe: true } }
    }

    pub(super) fn is_get(&self) -> bool {
        self.operation == Operation::Get
    }

    pub(super) fn is_put_under_way(&self) -> bool {
        !self.is_get()
            && match self.phase {
                Phase::Copying { posted, .. } => posted > 0,
                Phase::Awaiting(_, cursor) | Phase::Posting(_, cursor) => cursor.has_begun(),
                Phase::Draining => true,
                Phase::Queued { .. } | Phase::Registering { .. } | Phase::Flushing(_) => false,
            }
    }

    const fn with(self, phase: Phase) -> Op {
        Op::Rma(Self { phase, ..self })
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(super) fn step_rma(&mut self, id: RequestId, rma: Rma) -> Result<Step, Error> {
        let len = self.state.requests[id].data.len();
        let next = match rma.phase {
            Phase::Queued { is_pipelined, may_stripe } => {
                if has_rma_am::<I>() {
                    let key = rma.target.through(self.lane.remote_iface)?;
                    let operations = self.iface.capabilities().operations;
                    if let Some(op) = rma_am::begin(rma.operation, operations, key) {
                        self.connection().protocols.require(CargoFeature::Rma)?;
                        self.state.active(id).op = op;
                        return super::step(self, id);
                    } else if !self.confirm_puts() {
                        // A read would overtake the puts that the target's CPU has yet to store.
                        return Ok(Step::Held);
                    }
                }
                let Some(next) = self.choose_rma(id, &rma, is_pipelined, may_stripe)? else {
                    return Ok(Step::Held);
                };
                next
            }
            Phase::Copying { fragment, posted, landed } => {
                let part = (len - posted).min(fragment as usize);
                self.post_copied(id, &rma, posted, part)?;
                let next = Phase::Copying { fragment, posted: posted + part, landed };
                if posted + part == len {
                    return Ok(self.finish_posting(id, rma.with(next)));
                }
                next
            }
            Phase::Registering { lanes, is_pipelined } => {
                let key = rma.target.through(self.lane.remote_iface).ok();
                if key.is_none() || !self.register_stripe(id, Stripes::new(lanes, len), key) {
                    // The primary lane comes last, so it has no registration yet.
                    self.state.move_to_lane(id, LaneId::PRIMARY);
                    Phase::Queued { is_pipelined, may_stripe: false }
                } else if self.visit_next(id, lanes) {
                    rma.phase
                } else {
                    Phase::Flushing(lanes)
                }
            }
            Phase::Flushing(lanes) => {
                if let Some(completion) = self.iface.flush(self.lane.endpoint)? {
                    self.await_completion(id, completion)?;
                }
                Phase::Awaiting(Part { lanes, lacks_tail: !rma.is_get() }, Cursor::default())
            }
            Phase::Awaiting(..) if self.state.active(id).awaits_device() => return Ok(Step::Held),
            Phase::Awaiting(part, cursor) => Phase::Posting(part, cursor),
            Phase::Posting(part @ Part { lanes, lacks_tail }, mut cursor) => {
                let stripes =
                    Stripes { lanes, len, end: if lacks_tail { len - TAIL_BYTES } else { len } };
                let direction = if rma.is_get() { Direction::Read } else { Direction::Write };
                let key = rma
                    .target
                    .through(self.lane.remote_iface)?
                    .at(self.stripe(stripes).start as u64);
                if !self.post_stripe(id, (stripes, &mut cursor), direction, key)? {
                    Phase::Posting(part, cursor)
                } else if lacks_tail {
                    Phase::Awaiting(Part { lanes, lacks_tail: false }, cursor)
                } else if lanes.is_striped() && rma.is_get() {
                    Phase::Draining
                } else {
                    return Ok(self.finish_posting(id, rma.with(Phase::Posting(part, cursor))));
                }
            }
            Phase::Draining if self.state.active(id).device.completions > 0 => {
                return Ok(Step::Held);
            }
            Phase::Draining => return Ok(self.finish_posting(id, Op::Over)),
        };
        self.state.active(id).op = rma.with(next);
        Ok(Step::Advanced)
    }

    /// The phase in which it starts, or `None` if it waits for its peer's lanes.
    fn choose_rma(
        &mut self,
        id: RequestId,
        rma: &Rma,
        is_pipelined: bool,
        may_stripe: bool,
    ) -> Result<Option<Phase>, Error> {
        let (len, mut restrictions) = (self.state.requests[id].data.len(), Restrictions::empty());
        let key = rma.target.through(self.lane.remote_iface)?;
        loop {
            let Choice { family, fragment } =
                self.choose(id, rma.operation, is_pipelined, restrictions)?;
            if family != Family::ZeroCopy {
                return Ok(Some(Phase::Copying { fragment, posted: 0, landed: 0 }));
            } else if may_stripe && self.awaits_lanes(id, rma.operation, len) {
                return Ok(None);
            }
            let lanes =
                if may_stripe { self.lanes_for(id, rma.operation, len) } else { LaneSet::PRIMARY };
            if lanes.is_striped() {
                self.state.move_to_lane(id, lanes.first());
                return Ok(Some(Phase::Registering { lanes, is_pipelined }));
            } else if self.register(id, 0..len, Some(key)) {
                return Ok(Some(Phase::Posting(
                    Part { lanes, lacks_tail: false },
                    Cursor::default(),
                )));
            }
            restrictions |= Restrictions::NO_REGISTERING;
        }
    }

    fn post_copied(
        &mut self,
        id: RequestId,
        rma: &Rma,
        offset: usize,
        len: usize,
    ) -> Result<(), Error> {
        let (endpoint, key) =
            (self.lane.endpoint, rma.target.through(self.lane.remote_iface)?.at(offset as u64));
        if !rma.is_get() {
            return self.packing(id, |sender| {
                let data = &mut sender.state.requests[id].data;
                sender.iface.put_bcopy(endpoint, key, len, |bytes| data.read(offset, bytes))
            });
        }
        let completion = match len <= self.iface.capabilities().max_get_short {
            true => self.iface.get_short(endpoint, key, len)?,
            false => self.iface.get_bcopy(endpoint, key, len)?,
        };
        self.await_completion(id, completion)
    }

    /// Lets the next operation go. This one ends with its last completion.
    fn finish_posting(&mut self, id: RequestId, op: Op) -> Step {
        self.state.park(id, op);
        self.state.release_data(id, Ok(()));
        Step::Advanced
    }
}

impl State {
    /// A fragment has ended. If it was a copied get, `bytes` are its data.
    pub(super) fn on_rma_completion(&mut self, id: RequestId, rma: Rma, bytes: &[u8]) {
        let Phase::Copying { fragment, posted, landed } = rma.phase else { return self.settle(id) };
        self.active(id).op =
            rma.with(Phase::Copying { fragment, posted, landed: landed + bytes.len() });
        let write = |state: &mut Self| state.requests[id].data.write(landed, bytes);
        self.store(id, write, |state| state.settle(id));
    }

    pub(super) fn stop_rma(&mut self, id: RequestId, rma: Rma, reason: Error) {
        let is_striping = match rma.phase {
            Phase::Awaiting(part, cursor) | Phase::Posting(part, cursor) => {
                part.lanes.is_striped() && cursor.has_begun()
            }
            phase => matches!(phase, Phase::Draining),
        };
        if is_striping && self.active(id).device.completions > 0 {
            self.fail(id, reason);
            self.active(id).op = rma.with(Phase::Draining);
            self.move_to_lane(id, LaneId::PRIMARY);
        } else {
            self.end(id, Err(reason));
        }
    }
}

const fn protocol(
    name: &'static str,
    summary: &'static str,
    (operations, family): (&'static [Operation], Family),
    estimate: fn(&Model<'_>) -> Option<Estimate>,
) -> Protocol {
    Protocol { name, summary, operations, family, estimate }
}

const PUT: &[Operation] = &[Operation::Put];
const GET: &[Operation] = &[Operation::Get];

pub const PUT_SHORT: Protocol =
    protocol("put_short", "inline in one write", (PUT, Family::Short), |model| {
        short(model, Operations::PUT, model.can.max_put_short, Cost::default())
    });
pub const PUT_BCOPY: Protocol =
    protocol("put_bcopy", "copied into writes", (PUT, Family::Copy), |model| {
        copied(model, Operations::PUT, model.can.max_put_bcopy)
    });
pub const PUT_ZCOPY: Protocol =
    protocol("put_zcopy", "written with no copy", (PUT, Family::ZeroCopy), |model| {
        zero_copy(model, Operations::PUT, model.can.max_put_zcopy)
    });
pub const GET_SHORT: Protocol =
    protocol("get_short", "read into a completion", (GET, Family::Short), |model| {
        short(model, Operations::GET, model.can.max_get_short, Cost::default())
    });
pub const GET_BCOPY: Protocol = protocol(
    "get_bcopy",
    "read into transport buffers, and copied",
    (GET, Family::Copy),
    |model| copied(model, Operations::GET, model.can.max_get_bcopy),
);
pub const GET_ZCOPY: Protocol =
    protocol("get_zcopy", "read with no copy", (GET, Family::ZeroCopy), |model| {
        zero_copy(model, Operations::GET, model.can.max_get_zcopy)
    });

/// One copied fragment of up to `max` bytes, at an `extra` cost.
fn short(model: &Model<'_>, operation: Operations, max: usize, extra: Cost) -> Option<Estimate> {
    let (work, extra) = (model.overhead + model.copy, extra + model.busy(model.copy));
    let (single, pipelined) = (model.latency * 2 + work + model.rma(), work.beside(model.rma()));
    let estimate =
        Estimate::new(0, max as u64).up_to(max as u64, single + extra, pipelined + extra);
    model.has(operation).then_some(estimate)
}

fn copied(model: &Model<'_>, operation: Operations, fragment: usize) -> Option<Estimate> {
    let first = short(model, operation, fragment, Model::REQUEST)?;
    let (work, fragment) = (model.overhead + model.copy, fragment as u64);
    let rest = work.every(fragment).beside(model.rma().every(fragment))
        + model.busy(work.every(fragment))
        + Model::REQUEST;
    Some(first.up_to(u64::MAX, model.latency * 2 + work.of(fragment) + rest, rest + model.overhead))
}

fn zero_copy(model: &Model<'_>, operation: Operations, limit: usize) -> Option<Estimate> {
    let (each, setups) =
        (Model::REQUEST + model.overhead * 2, [model.registering()?, Cost::default()]);
    let estimate = Estimate::new(1, rma_fragment(limit) as u64);
    model.has(operation).then(|| model.in_place(estimate, setups, (each + model.latency * 2, each)))
}
