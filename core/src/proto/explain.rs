//! A protocol table, with its reasons.

use super::envelope::envelope;
use super::{EndpointConfig, Estimate, LaneId, MAX_LANES, Model, Selector};

/// Why a protocol serves a range of sizes. A later reason beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// The settings rule it out, but no other can serve.
    LastResort,
    /// The cost model finds it the cheapest.
    Cheapest,
    /// Its threshold has been reached.
    Forced,
}

/// A range of sizes, and the protocol that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct SizeRange {
    /// The smallest size.
    pub min: u64,
    /// The largest size, or `None` if there is no limit.
    pub max: Option<u64>,
    /// The protocol's name.
    pub protocol: &'static str,
    /// Why it was chosen.
    pub reason: Reason,
}

/// One of a peer's lanes, and its part of a striped transfer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct LaneShare {
    /// The index of its iface in the worker.
    pub iface: usize,
    /// Its bandwidth in megabytes a second, which is that of its slower end.
    pub bandwidth_mb_s: u32,
    /// The fraction of the bytes that it carries.
    pub share: f64,
}

/// Which protocol serves which sizes for one selector and one peer, and what each would cost.
#[derive(Debug)]
pub struct Explanation<'a> {
    endpoint: EndpointConfig<'a>,
    selector: Selector,
    /// The iface of each lane.
    ifaces: [u8; MAX_LANES],
}

impl<'a> Explanation<'a> {
    pub(crate) fn new(
        endpoint: EndpointConfig<'a>,
        selector: Selector,
        ifaces: [u8; MAX_LANES],
    ) -> Self {
        Self { endpoint, selector, ifaces }
    }

    /// The lanes, but for those that have failed. The first carries every message.
    pub fn lanes(&self) -> impl Iterator<Item = LaneShare> {
        let bandwidths = self.endpoint.bandwidths;
        let total = bandwidths.total(LaneId::all()).max(1) as f64;
        LaneId::all().filter(move |&lane| bandwidths.lanes().contains(lane)).map(move |lane| {
            let (iface, bandwidth_mb_s) =
                (self.ifaces[lane.index()].into(), bandwidths.0[lane.index()]);
            LaneShare { iface, bandwidth_mb_s, share: f64::from(bandwidth_mb_s) / total }
        })
    }

    /// The size from which `rndv_get`, `rndv_put`, `put_zcopy` and `get_zcopy` are striped over the
    /// lanes, if they are at all.
    pub fn striped_from(&self) -> Option<u64> {
        Model::new(&self.endpoint, self.selector).striped_from()
    }

    /// The ranges, in order of size. Sizes that no protocol serves are left out.
    pub fn ranges(&self) -> impl Iterator<Item = SizeRange> {
        let (estimates, mut next) = (self.endpoint.estimates(self.selector), 0);
        envelope(&estimates, self.selector.pipelined).into_iter().filter_map(
            move |(max, winner)| {
                let min = core::mem::replace(&mut next, max.wrapping_add(1));
                let (index, reason) = winner?;
                let protocol = estimates.get(usize::from(index))?.name;
                Some(SizeRange {
                    min,
                    max: Some(max).filter(|&max| max < u64::MAX),
                    protocol,
                    reason,
                })
            },
        )
    }

    /// The estimate of every protocol that did not decline.
    pub fn estimates(&self) -> impl Iterator<Item = Estimate> {
        self.endpoint.estimates(self.selector).into_iter()
    }
}
