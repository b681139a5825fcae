//! The public methods of a [`Worker`](super::Worker), by topic.

#[allow(unsafe_code)]
mod blocking;
mod choice;
mod connecting;
mod frames;
mod futures;
mod inspect;
#[cfg(feature = "alloc")]
mod lazy;
mod loan;
mod memory;
mod messages;
mod peers;
mod remote;
mod requests;
#[allow(unsafe_code)]
mod scope;

pub(crate) use futures::{Holding, Orphans, Reception};
pub use inspect::{PeerSnapshot, WorkerSnapshot};
#[cfg(feature = "alloc")]
pub use lazy::Connector;
pub use scope::{Scope, ScopedRequest};
