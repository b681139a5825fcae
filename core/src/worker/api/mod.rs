//! The public methods of a [`Worker`](super::Worker), by topic.

mod blocking;
mod inspect;
mod memory;
mod messages;
mod peers;
mod remote;
mod requests;

pub use inspect::{PeerSnapshot, WorkerSnapshot};
