//! The public methods of a [`Worker`](super::Worker), by topic.

mod blocking;
mod futures;
mod inspect;
#[allow(unsafe_code)]
mod loan;
mod memory;
mod messages;
mod peers;
mod remote;
mod requests;
mod reservations;

pub use inspect::{PeerSnapshot, WorkerSnapshot};
