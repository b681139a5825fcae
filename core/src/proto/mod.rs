//! How a [`Worker`](crate::Worker) chooses a protocol for each size.
//!
//! Every protocol in the registry either declines a [`Selector`] or makes an [`Offer`]: the sizes
//! that it serves, and a straight line of cost for each range of them. The lower envelope of the
//! lines is a short table, which is cached. [`Worker::explain`](crate::Worker::explain) shows it.

mod cache;
mod cost;
mod envelope;
mod explain;
mod offer;
mod registry;
mod selector;

pub(crate) use cache::{Cache, Hint};
pub use cost::Cost;
pub use explain::{Explanation, Reason, Served};
pub use offer::{CostRange, Offer};
pub(crate) use registry::{Choice, Site, Stage, rma_fragment};
pub(crate) use selector::Restrictions;
pub use selector::{Datatype, Operation, Selector};

pub use crate::memory::MemoryKind;
