//! What each scheme of rendezvous costs.

use super::{DataHeader, streams_in_place};
use crate::RendezvousScheme as Scheme;
use crate::ops::Operations;
use crate::proto::{Cost, Datatype, Estimate, Family, Model, Operation, Protocol, rma_fragment};

/// What both workers spend on a rendezvous, apart from its work requests.
const HANDSHAKE: Cost = Cost::nanos(150);

const fn protocol(
    name: &'static str,
    summary: &'static str,
    scheme: Scheme,
    estimate: fn(&Model<'_>) -> Option<Estimate>,
) -> Protocol {
    let operations = &[Operation::Send, Operation::SynchronousSend];
    Protocol { name, summary, operations, family: Family::Rendezvous(scheme), estimate }
}

/// The set-up of a transfer in which `exposures` sides expose their memory. The receiver is taken
/// to have the same kind of memory as the sender.
fn setup(model: &Model<'_>, exposures: u64) -> Option<Cost> {
    Some(model.exposing() * exposures + model.registering()? + HANDSHAKE)
}

fn can_expose(model: &Model<'_>) -> bool {
    model.selector.datatype == Datatype::Contiguous && !model.selector.is_lent
}

/// Extends `estimate` for a transfer that one side exposes, and the other reads or writes.
fn in_place(model: &Model<'_>, limit: usize, single: Cost, pipelined: Cost) -> Option<Estimate> {
    let (estimate, work) =
        (Estimate::new(1, rma_fragment(limit) as u64), HANDSHAKE + model.overhead * 2);
    let setups = [model.exposing(), model.registering()?];
    Some(model.in_place(estimate, setups, (work + single, work + pipelined)))
}

pub const GET: Protocol =
    protocol("rndv_get", "by rendezvous, read by the receiver", Scheme::Get, |model| {
        let single = model.message() + model.latency * 2 + model.overhead;
        // The round trips overlap in a stream, but not the receiver's work.
        in_place(model, model.can.max_get_zcopy, single, model.overhead * 2)
            .filter(|_| model.has(Operations::GET) && can_expose(model))
    });

pub const PUT: Protocol =
    protocol("rndv_put", "by rendezvous, written by the sender", Scheme::Put, |model| {
        let single = model.message() * 3 + model.latency;
        in_place(model, model.can.max_put_zcopy, single, model.overhead * 4)
            .filter(|_| model.has(Operations::PUT))
    });

/// It pays only where the CPUs do the copying, so that two of them can share it.
pub const SPLIT: Protocol = protocol(
    "rndv_split",
    "by rendezvous, half written and half read at once",
    Scheme::Split,
    |model| {
        let copying =
            if model.can.performance.cpu_copies { model.rma().shared() } else { model.rma() };
        // The sender can begin only when it has the RTR, and its
        // write pays the fixed cost once more, as the device first checks whom it is writing to.
        let cost = setup(model, 2)?
            + model.busy(setup(model, 2)?)
            + model.message() * 3
            + model.overhead * 4
            + model.rma().of(0)
            + copying;
        // In a stream the round trips overlap, and so do the two CPUs' shares of the set-up.
        let pipelined = match model.can.performance.cpu_copies {
            true => setup(model, 1)? + model.rma().of(0) + copying,
            false => cost,
        };
        let estimate = Estimate::new(1, rma_fragment(model.can.max_get_zcopy) as u64);
        let is_possible = model.has(Operations::GET | Operations::PUT) && can_expose(model);
        is_possible.then(|| estimate.up_to(u64::MAX, cost, pipelined))
    },
);

pub const MESSAGES: Protocol =
    protocol("rndv_am", "by rendezvous, in messages", Scheme::Messages, |model| {
        let fragment = model.can.max_am_bcopy.checked_sub(size_of::<DataHeader>())? as u64;
        // Each fragment that is sent in place has a completion.
        let sender = match streams_in_place(model.can, model.selector.memory) {
            true => model.overhead.every(fragment),
            false => model.copy,
        };
        let (all, each) = model.fragments(sender, fragment);
        let single = all + model.message() * 2 + HANDSHAKE;
        Some(Estimate::new(0, fragment).up_to(
            u64::MAX,
            single,
            each + model.overhead * 3 + HANDSHAKE,
        ))
    });
