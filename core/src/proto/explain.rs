//! A protocol table, with its reasons.

use super::envelope::{Envelope, Rank};
use super::{EndpointConfig, Estimate, Selector};

/// Why a protocol serves a range of sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// The cost model finds it the cheapest.
    Cheapest,
    /// Its threshold has been reached.
    Forced,
    /// The settings rule it out, but no other can serve.
    LastResort,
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
    envelope: Envelope,
}

impl<'a> Explanation<'a> {
    pub(crate) fn new(endpoint: EndpointConfig<'a>, selector: Selector) -> Self {
        Self { endpoint, selector, envelope: endpoint.envelope(selector) }
    }

    /// The ranges, in order of size. Sizes that no protocol serves are left out.
    pub fn ranges(&self) -> impl Iterator<Item = SizeRange> {
        let mut next = 0;
        let same = |a: &(u64, Option<_>), b: &(u64, Option<_>)| {
            let terms =
                |candidate: super::envelope::Candidate| (candidate.protocol, candidate.rank);
            a.1.map(terms) == b.1.map(terms)
        };
        self.envelope.ranges().chunk_by(same).filter_map(move |run| {
            let &(max, candidate) = run.last()?;
            let min = core::mem::replace(&mut next, max.wrapping_add(1));
            let reason = match candidate?.rank {
                Rank::Competing => Reason::Cheapest,
                Rank::Forced { .. } => Reason::Forced,
                Rank::LastResort => Reason::LastResort,
            };
            let protocol = self.endpoint.protocols.get(usize::from(candidate?.protocol))?.name;
            Some(SizeRange { min, max: Some(max).filter(|&max| max < u64::MAX), protocol, reason })
        })
    }

    /// The estimate of every protocol that did not decline.
    pub fn estimates(&self) -> impl Iterator<Item = Estimate> {
        self.endpoint.estimates(self.selector).map(|(_, estimate)| estimate)
    }
}
