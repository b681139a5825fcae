//! The Cargo features that leave parts of the crate out.
//!
//! Each is a constant, which the switchboard tests where it would enter the part. So every
//! combination is compiled and type-checked alike, and the linker drops what none can reach.

pub(crate) const HAS_RNDV: bool = cfg!(feature = "rndv");
pub(crate) const HAS_RMA: bool = cfg!(feature = "rma");
pub(crate) const HAS_ATOMICS: bool = cfg!(feature = "atomics");
pub(crate) const HAS_DATATYPES: bool = cfg!(feature = "datatypes");
pub(crate) const HAS_COST_MODEL: bool = cfg!(feature = "cost-model");
pub(crate) const HAS_STATS: bool = cfg!(feature = "stats");
pub(crate) const HAS_ERROR_TEXT: bool = cfg!(feature = "error-text");
