//! Memory, typed by who may touch it.
//!
//! A [`Buffer`] is ours alone, and moves into an operation for as long as the device uses it. A
//! [`Region`] is open to peers, so it lends no references. A [`RemoteKey`] names a peer's region.

mod arena;
mod atomic;
mod buffer;
mod copy;
mod key;
mod lease;
mod region;

pub use arena::{Arena, Storage, Table};
pub use atomic::{Atomic, AtomicKinds, AtomicMode, AtomicRequest, Word};
pub use buffer::{Buffer, Gather, MAX_GATHER};
pub(crate) use copy::copy_message;
pub use key::{Access, RemoteKey};
pub(crate) use lease::Anchor;
pub use lease::{Lease, Ledger};
pub use region::Region;

/// The most ifaces that one buffer or region can be registered with.
pub const MAX_DEVICES: usize = 4;
