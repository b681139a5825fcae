//! rclink between the processes of one user on one Linux host, through shared memory.
//!
//! [`Shm`] is a device for [`RcIface`](rclink::transport::RcIface). `docs/shm.md` says how it works, what it
//! trusts a peer with, and what its limits are.

#![deny(unsafe_code)]

mod device;
mod error;
mod front;
mod link;
mod memory;
mod ring;
#[allow(unsafe_code)]
mod segment;
mod sync;

pub use device::Shm;
