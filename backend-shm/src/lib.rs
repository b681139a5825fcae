//! rclink between the processes of one user on one Linux host, through shared memory.
//!
//! [`Shm`] is a device for [`RcIface`](rclink::RcIface). `docs/shm.md` says how it works, what it
//! trusts a peer with, and what its limits are.

mod device;
mod error;
mod link;
mod memory;
mod ring;
mod segment;
mod sync;

pub use device::Shm;
