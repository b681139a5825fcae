//! Puts and gets in active messages, for a device that cannot write or cannot read. The target's
//! CPU copies the bytes, in its `progress`.
//!
//! ```text
//! initiator                                 target
//!   | PUT (address, rkey, payload) ... -------> |    checked and stored at once, with no reply
//!   | FLUSH ----------------------------------> |    only once something waits for the puts
//!   | <------------------ FLUSH_REPLY (refused?) |
//!
//!   | GET (address, rkey, offset, end) ... ---> |    one for each MiB, in a reply record
//!   | <--------- GET_REPLY (offset, payload) ... |    checked and read for each fragment
//! ```
//!
//! Each fragment says where its bytes go, so a payload may be cut anywhere. The target checks each
//! against its registrations, and a refusal costs only that operation.
//!
//! # Order
//! The target handles messages in order, so whatever follows a put as a message finds it in place,
//! and a fence need not wait for it. A read or an atomic that the device performs would overtake
//! it, and so waits for a FLUSH_REPLY. A get is read only as its reply goes out, so a later put may
//! overtake it, as on a NIC, unless a fence holds that back.
//!
//! # Stopping
//! No device and no peer ever reaches the request's data, so one that is stopped ends at once. A
//! put may have taken effect in part. A get asks for no more, and what still comes is dropped.

mod get;
mod put;

pub use get::{Get, GetHeader, ReplyHeader};
pub use put::{Put, Puts};
use zerocopy::little_endian::{U16, U32, U64};

use super::Op;
use crate::device::{DeviceKey, DeviceOps, RemoteAddress};
use crate::memory::RemoteKey;
use crate::ops::{AmId, EndpointOps, Operations};
use crate::proto::{Estimate, Family, Model, Operation, Protocol};
use crate::worker::wire::headers;

pub const PUT: AmId = AmId::of::<17>();
pub const GET: AmId = AmId::of::<18>();
pub const GET_REPLY: AmId = AmId::of::<19>();
/// Its header is one byte, which says whether a PUT has been refused since the last FLUSH.
pub const FLUSH_REPLY: AmId = AmId::of::<22>();
/// It has no header.
pub const FLUSH: AmId = AmId::of::<30>();

headers! {
    /// A place in one of the target's regions. It is the whole header of a PUT.
    Target = 14 {
        address: U64,
        rkey: U32,
        registration: U16,
    }
}

impl Target {
    fn new(key: RemoteKey) -> Self {
        let RemoteAddress { address, key: rkey, .. } = key.target(false);
        let registration = key.registration().index() as u16;
        Self { address: address.into(), rkey: rkey.get().into(), registration: registration.into() }
    }

    /// The place `offset` bytes further on. The target refuses an address that has wrapped.
    pub(super) fn at(self, offset: usize) -> Self {
        Self { address: self.address.get().wrapping_add(offset as u64).into(), ..self }
    }

    /// The registration's slot and the address, as the iface takes them.
    const fn place(self) -> (u16, RemoteAddress) {
        let rkey = DeviceKey::new(self.rkey.get());
        (self.registration.get(), RemoteAddress::new(self.address.get(), rkey))
    }
}

/// Whether a worker on `I` has this protocol. Where it is `false`, none of its code is linked.
#[inline(always)]
pub const fn has_rma_am<I: EndpointOps>() -> bool {
    crate::features::HAS_RMA && !I::EngineDevice::ALWAYS_HAS_RMA
}

/// The state in which `operation` starts at `key`, if a device with these `operations` lacks it.
/// This protocol is then the only one that serves it.
pub(super) fn begin(operation: Operation, operations: Operations, key: RemoteKey) -> Option<Op> {
    let target = Target::new(key);
    match operation {
        Operation::Put if !operations.contains(Operations::PUT) => {
            Some(Op::PutAm(Put::new(target)))
        }
        Operation::Get if !operations.contains(Operations::GET) => {
            Some(Op::GetAm(Get::new(target)))
        }
        _ => None,
    }
}

pub const PUT_AM: Protocol = Protocol {
    name: "put_am",
    summary: "in messages, stored by the target's CPU",
    operations: &[Operation::Put],
    family: Family::Copy,
    estimate: |model| estimate(model, Operations::PUT, size_of::<Target>(), 0),
};

pub const GET_AM: Protocol = Protocol {
    name: "get_am",
    summary: "in messages, read by the target's CPU",
    operations: &[Operation::Get],
    family: Family::Copy,
    estimate: |model| estimate(model, Operations::GET, size_of::<get::ReplyHeader>(), 1),
};

/// Fragments behind a `header` of this length, which follow this many `requests` the other way. It
/// declines if the device has the `operation`.
fn estimate(
    model: &Model<'_>,
    operation: Operations,
    header: usize,
    requests: u64,
) -> Option<Estimate> {
    if model.has(operation) {
        return None;
    }
    let fragment = model.can.max_am_bcopy.checked_sub(header)? as u64;
    let (single, pipelined) = model.fragments(model.copy, fragment);
    let single = single + model.message() * requests + Model::REQUEST;
    let pipelined = pipelined + model.overhead * requests + Model::REQUEST;
    Some(Estimate::new(0, fragment).up_to(u64::MAX, single, pipelined))
}
