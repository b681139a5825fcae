//! Puts and gets, in as many fragments as they need.
//!
//! ```text
//! initiator                          target
//!   | RDMA write or read ... ==========> |    the target's program takes no part
//! ```
//!
//! A copied put ends when its last fragment has been posted, and the others with their last
//! completion. One that is stopped posts no more, so it may have taken effect in part.

use super::Op;
use crate::Error;
use crate::ops::{EndpointOps, IfaceOps, Operations};
use crate::proto::{
    Choice, Cost, Estimate, Family, Model, Operation, Protocol, Restrictions, rma_fragment,
};
use crate::worker::peer::RegionKey;
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::RequestId;

#[derive(Clone, Copy, Debug)]
pub struct Rma {
    /// The key to the place where it starts.
    target: RegionKey,
    operation: Operation,
    is_pipelined: bool,
    /// Whether it is zero-copy, and the length of its fragments, once its turn has come.
    method: Option<(bool, u32)>,
    posted: usize,
    /// The bytes of copied gets that have come back.
    landed: usize,
}

impl Rma {
    pub const fn new(operation: Operation, target: RegionKey, is_pipelined: bool) -> Self {
        Self { target, operation, is_pipelined, method: None, posted: 0, landed: 0 }
    }

    pub(super) fn is_put_under_way(&self) -> bool {
        self.operation == Operation::Put && self.posted > 0
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Posts the next fragment.
    pub(super) fn step_rma(&mut self, id: RequestId, mut rma: Rma) -> Result<Step, Error> {
        let (total, offset) = (self.state.requests[id].data.len(), rma.posted);
        let (is_zero_copy, fragment) = match rma.method {
            Some(method) => method,
            None => self.choose_rma(id, &rma)?,
        };
        rma.method = Some((is_zero_copy, fragment));
        let (endpoint, can) = (self.lane.endpoint, self.iface.capabilities());
        let key = rma.target.through(self.lane.remote_iface)?.at(offset as u64);
        let mut len = (total - offset).min(fragment as usize);
        match (rma.operation == Operation::Put, is_zero_copy) {
            (is_put, true) => {
                len = self.post_in_place(id, (offset, len, can.max_gather), |iface, views| {
                    match is_put {
                        true => Ok(iface.put_zcopy(endpoint, key, views)?),
                        false => Ok(iface.get_zcopy(endpoint, key, views)?),
                    }
                })?;
            }
            (true, false) => self.packing(id, |sender| {
                let data = &mut sender.state.requests[id].data;
                sender.iface.put_bcopy(endpoint, key, len, |bytes| data.read(offset, bytes))
            })?,
            (false, false) => {
                let completion = match len <= can.max_get_short {
                    true => self.iface.get_short(endpoint, key, len)?,
                    false => self.iface.get_bcopy(endpoint, key, len)?,
                };
                self.await_completion(id, completion)?;
            }
        }
        rma.posted += len;
        self.state.active(id).op = Op::Rma(rma);
        if rma.posted == total {
            self.state.dequeue(id);
            self.state.release_data(id, Ok(()));
        }
        Ok(Step::Advanced)
    }

    fn choose_rma(&mut self, id: RequestId, rma: &Rma) -> Result<(bool, u32), Error> {
        let mut restrictions = Restrictions::empty();
        loop {
            let Choice { family, fragment } =
                self.choose(id, rma.operation, rma.is_pipelined, restrictions)?;
            let len = self.state.requests[id].data.len();
            let key = rma.target.through(self.lane.remote_iface)?;
            if family != Family::ZeroCopy || self.register(id, len, Some(key)) {
                return Ok((family == Family::ZeroCopy, fragment));
            }
            restrictions |= Restrictions::NO_REGISTERING;
        }
    }
}

impl State {
    /// A fragment has ended. If it was a copied get, `bytes` are its data.
    pub(super) fn on_rma_completion(&mut self, id: RequestId, rma: Rma, bytes: &[u8]) {
        self.active(id).op = Op::Rma(Rma { landed: rma.landed + bytes.len(), ..rma });
        let write = |state: &mut Self| state.requests[id].data.write(rma.landed, bytes);
        self.store(id, write, |state| state.settle(id));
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
    let work = model.overhead + model.copy;
    let (single, pipelined) = (model.latency * 2 + work + model.rma(), work.beside(model.rma()));
    let estimate =
        Estimate::new(0, max as u64).up_to(max as u64, single + extra, pipelined + extra);
    model.has(operation).then_some(estimate)
}

fn copied(model: &Model<'_>, operation: Operations, fragment: usize) -> Option<Estimate> {
    let first = short(model, operation, fragment, Model::REQUEST)?;
    let (work, fragment) = (model.overhead + model.copy, fragment as u64);
    let rest = work.every(fragment).beside(model.rma().every(fragment)) + Model::REQUEST;
    Some(first.up_to(u64::MAX, model.latency * 2 + work.of(fragment) + rest, rest + model.overhead))
}

fn zero_copy(model: &Model<'_>, operation: Operations, limit: usize) -> Option<Estimate> {
    let each = Model::REQUEST + model.overhead * 2 + model.registering()? + model.rma();
    let estimate = Estimate::new(1, rma_fragment(limit) as u64);
    model.has(operation).then(|| estimate.up_to(u64::MAX, each + model.latency * 2, each))
}
