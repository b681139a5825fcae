//! How a [`Worker`](crate::Worker) chooses a protocol for each size.
//!
//! Every protocol either declines a [`Selector`] or gives an [`Estimate`]: the sizes
//! that it serves, and a straight line of cost for each range of them. The lower envelope of the
//! lines is a short table, which is cached. [`Worker::explain`](crate::Worker::explain) shows it.
//! Without the feature `cost-model`, fixed thresholds choose instead.

mod cache;
mod cost;
mod envelope;
mod estimate;
mod explain;
pub(crate) mod fixed;
mod lanes;
mod model;
mod protocol;
mod selector;

pub(crate) use cache::{Cache, Choice, Hint};
pub use cost::Cost;
pub use estimate::{CostRange, Estimate};
pub use explain::{Explanation, LaneShare, Reason, SizeRange};
pub(crate) use lanes::{Bandwidths, LaneId, LaneSet, MAX_LANES};
pub(crate) use model::{Model, rma_fragment};
pub(crate) use protocol::{EndpointConfig, Family, Protocol};
pub(crate) use selector::Restrictions;
pub use selector::{Datatype, Operation, Selector};

pub use crate::memory::MemoryKind;
