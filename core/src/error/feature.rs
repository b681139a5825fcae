//! The Cargo features that an operation can be refused for want of.

use super::Error;
use crate::features::{HAS_ATOMICS, HAS_COST_MODEL, HAS_RMA, HAS_RNDV};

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
