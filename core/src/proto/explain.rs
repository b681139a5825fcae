//! A protocol table, with its reasons.

use super::envelope::envelope;
use super::{EndpointConfig, Estimate, Selector};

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

/// Which protocol serves which sizes for one selector and one peer, and what each would cost.
#[derive(Debug)]
pub struct Explanation<'a> {
    endpoint: EndpointConfig<'a>,
    selector: Selector,
}

impl<'a> Explanation<'a> {
    pub(crate) fn new(endpoint: EndpointConfig<'a>, selector: Selector) -> Self {
        Self { endpoint, selector }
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
