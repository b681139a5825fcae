//! The Cargo features that leave parts of the crate out.
//!
//! Each is a constant, which the switchboard tests where it would enter the part. So every
//! combination is compiled and type-checked alike, and the linker drops what none can reach.

use crate::Error;

pub(crate) const HAS_RNDV: bool = cfg!(feature = "rndv");
pub(crate) const HAS_RMA: bool = cfg!(feature = "rma");
pub(crate) const HAS_ATOMICS: bool = cfg!(feature = "atomics");
pub(crate) const HAS_DATATYPES: bool = cfg!(feature = "datatypes");
pub(crate) const HAS_COST_MODEL: bool = cfg!(feature = "cost-model");
pub(crate) const HAS_STATS: bool = cfg!(feature = "stats");
pub(crate) const HAS_ERROR_TEXT: bool = cfg!(feature = "error-text");

errors! {
    /// A Cargo feature that an operation needs.
    #[repr(u32)]
    pub enum CargoFeature {
        Rndv => "rndv, which a message needs if it is synchronous or over half the receiver's unexpected_bytes",
        Rma => "rma, which puts and gets need",
        Atomics => "atomics",
        CostModel => "cost-model",
    }
}

impl CargoFeature {
    /// `Ok` if this build has it.
    #[inline]
    pub(crate) const fn require(self) -> Result<(), Error> {
        let is_linked = match self {
            Self::Rndv => HAS_RNDV,
            Self::Rma => HAS_RMA,
            Self::Atomics => HAS_ATOMICS,
            Self::CostModel => HAS_COST_MODEL,
        };
        if is_linked { Ok(()) } else { Err(Error::MissingFeature(self)) }
    }
}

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
