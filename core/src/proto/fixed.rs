//! The choice of a protocol in a build with no cost model.
//!
//! A message is copied and eager up to the peer's limit, and beyond that a rendezvous in messages.
//! A put or a get uses registered memory in place once it is longer than one copy, and copies any
//! other. `rendezvous_threshold` and `zcopy_threshold` move those two points.

use super::{
    Choice, Datatype, EndpointConfig, Family, MemoryKind, Operation, Restrictions, Selector,
};
use crate::ops::Operations;
use crate::{Error, Invalid, RendezvousScheme, Threshold};

/// The protocol for `size`, and the largest size from there that it also serves.
pub fn choose(
    endpoint: &EndpointConfig<'_>,
    selector: Selector,
    size: u64,
) -> Result<(Choice, u64), Error> {
    let (can, config) = (&endpoint.capabilities, endpoint.config);
    let is_allowed = |restriction| !selector.restrictions.intersects(restriction);
    let (operation, fragment) = match selector.operation {
        Operation::Put => (Operations::PUT, can.max_put_bcopy),
        Operation::Get => (Operations::GET, can.max_get_bcopy),
        Operation::Send | Operation::SynchronousSend => (Operations::empty(), can.max_am_bcopy),
    };
    if !can.operations.contains(operation) {
        return Err(Invalid::NoProtocol.into());
    }
    // The first size that is not copied, and the protocol from there on.
    let (switch, beyond) = if operation.is_empty() {
        let may_be_eager =
            selector.operation == Operation::Send && is_allowed(Restrictions::NO_EAGER);
        let limit = if may_be_eager { u64::from(endpoint.eager_limit) + 1 } else { 0 };
        match is_allowed(Restrictions::NO_RENDEZVOUS) {
            true => {
                let rendezvous = Family::Rendezvous(RendezvousScheme::Messages);
                (start(config.rendezvous_threshold, limit).min(limit), Some(rendezvous))
            }
            false => (limit, None),
        }
    } else {
        let is_usable = selector.memory != MemoryKind::Unregistered
            && selector.datatype != Datatype::Packed
            && is_allowed(Restrictions::NO_REGISTERING);
        let threshold = if is_usable { config.zcopy_threshold } else { Threshold::Never };
        (start(threshold, fragment as u64 + 1).max(1), Some(Family::ZeroCopy))
    };
    let (family, last) = match size < switch {
        true => (Family::Copy, switch - 1),
        false => (beyond.ok_or(Invalid::NoProtocol)?, u64::MAX),
    };
    Ok((Choice { family, fragment: fragment as u32 }, last))
}

const fn start(threshold: Threshold, automatic: u64) -> u64 {
    match threshold {
        Threshold::Auto => automatic,
        Threshold::Never => u64::MAX,
        Threshold::From(size) => size,
    }
}
