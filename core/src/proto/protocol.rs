//! What the cost model knows of a protocol, and how the settings rank it.

use super::{Bandwidths, Estimate, Model, Operation, Restrictions, Selector};
use crate::ops::Capabilities;
use crate::{RendezvousScheme, Threshold, WorkerConfig};

/// How a protocol moves its data, which is also the setting that applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Short,
    Copy,
    ZeroCopy,
    Rendezvous(RendezvousScheme),
}

impl Family {
    /// The restrictions that rule it out.
    const fn needs(self) -> Restrictions {
        match self {
            Self::Short | Self::Copy => Restrictions::NO_EAGER,
            Self::ZeroCopy => Restrictions::NO_EAGER.union(Restrictions::NO_REGISTERING),
            Self::Rendezvous(RendezvousScheme::Messages) => Restrictions::NO_RENDEZVOUS,
            Self::Rendezvous(_) => Restrictions::NO_RENDEZVOUS.union(Restrictions::NO_REGISTERING),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Protocol {
    pub name: &'static str,
    pub summary: &'static str,
    pub operations: &'static [Operation],
    pub family: Family,
    /// Declines, or says what sizes it serves and at what cost.
    pub estimate: fn(&Model<'_>) -> Option<Estimate>,
}

/// What the choice depends on, of a peer and of this side's settings.
#[derive(Clone, Copy, Debug)]
pub struct EndpointConfig<'a> {
    pub protocols: &'static [Protocol],
    /// Those of the peer's endpoint.
    pub capabilities: Capabilities,
    /// The longest eager message that the peer takes.
    pub eager_limit: u32,
    pub bandwidths: Bandwidths,
    pub config: &'a WorkerConfig,
}

impl EndpointConfig<'_> {
    /// The estimate of each protocol that does not decline. No operation has more than seven.
    pub(super) fn estimates(&self, selector: Selector) -> heapless::Vec<Estimate, 7> {
        let model = Model::new(self, selector);
        let estimates = self.protocols.iter().filter_map(|protocol| {
            let Protocol { name, summary, operations, family, estimate } = *protocol;
            if !operations.contains(&selector.operation)
                || family.needs().intersects(selector.restrictions)
            {
                return None;
            }
            let (threshold, priority) = self.setting(family);
            Some(Estimate { name, summary, family, threshold, priority, ..estimate(&model)? })
        });
        let mut served = heapless::Vec::new();
        estimates.filter(|estimate| !estimate.ranges.is_empty()).for_each(|it| _ = served.push(it));
        served
    }

    fn setting(&self, family: Family) -> (Threshold, u8) {
        let config = self.config;
        match family {
            Family::Short => (Threshold::Auto, 0),
            Family::Copy => (config.bcopy_threshold, 20),
            Family::ZeroCopy => (config.zcopy_threshold, 30),
            Family::Rendezvous(scheme) => {
                let is_wanted =
                    [RendezvousScheme::Auto, scheme].contains(&config.rendezvous_scheme);
                (if is_wanted { config.rendezvous_threshold } else { Threshold::Never }, 60)
            }
        }
    }
}
