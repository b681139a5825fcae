//! The protocols that two workers offer each other.

use crate::features::{HAS_ATOMICS, HAS_RMA, HAS_RNDV};
use crate::{CargoFeature, Error};

flags! {
    /// The protocols that a worker answers, beyond eager messages. Its address says which they are.
    pub struct Protocols: u8 {
        /// Messages by rendezvous.
        const RNDV = 1 << 0;
        /// The puts and gets that its CPU serves, because its device cannot.
        const RMA = 1 << 1;
        /// The atomics that its CPU serves.
        const ATOMICS = 1 << 2;
    }
}

impl Protocols {
    /// Those whose features this build has.
    pub const LINKED: Self = Self::RNDV
        .when(HAS_RNDV)
        .union(Self::RMA.when(HAS_RMA))
        .union(Self::ATOMICS.when(HAS_ATOMICS));

    const fn when(self, is_linked: bool) -> Self {
        if is_linked { self } else { Self::empty() }
    }

    /// `Ok` if this build has `feature`, and a peer with these protocols answers it.
    #[inline]
    pub(crate) const fn require(self, feature: CargoFeature) -> Result<(), Error> {
        let needed = match feature {
            CargoFeature::Rndv => Self::RNDV,
            CargoFeature::Rma => Self::RMA,
            CargoFeature::Atomics => Self::ATOMICS,
            CargoFeature::CostModel => Self::empty(),
        };
        match feature.require() {
            Ok(()) if !self.contains(needed) => Err(Error::PeerLacks(feature)),
            linked => linked,
        }
    }
}
