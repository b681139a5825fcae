//! The public methods of a [`Worker`](super::Worker), by topic.

#[allow(unsafe_code)]
mod blocking;
mod connecting;
mod frames;
mod futures;
mod inspect;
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
pub use scope::{Scope, ScopedRequest};
