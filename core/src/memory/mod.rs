//! Memory, typed by who may touch it.
//!
//! A [`Buffer`] is ours alone, and moves into an operation for as long as the device uses it. A
//! [`Region`] is open to peers, so it lends no references. A [`RemoteKey`] names a peer's region.
//! Nothing writes to a [`ReadOnlyBuffer`], so it can be in any number of operations at once.

#[allow(unsafe_code)]
mod arena;
mod atomic;
#[allow(unsafe_code)]
mod buffer;
#[allow(unsafe_code)]
mod copy;
mod gather;
mod key;
#[allow(unsafe_code)]
mod lease;
#[allow(unsafe_code)]
mod read_only;
#[allow(unsafe_code)]
mod region;
#[allow(unsafe_code)]
mod word;

pub use arena::{Arena, Storage, Table};
pub use atomic::{Atomic, AtomicKinds, AtomicMode, AtomicRequest};
pub use buffer::{Buffer, MemoryKind};
pub(crate) use copy::{INLINE_COPY, concatenate, copy_message};
pub use copy::{copy_long, read_shared, write_shared};
pub use gather::{Buffers, Gather, MAX_GATHER};
pub use key::{Access, DeviceKey, MemoryKeys, RemoteAddress, RemoteKey};
pub(crate) use lease::DeviceRef;
pub use lease::{Lease, Ledger};
pub use read_only::ReadOnlyBuffer;
pub(crate) use region::Exposure;
pub use region::Region;
pub use word::Word;

/// The most ifaces that a worker has, and that one buffer or region can be registered with. It is
/// the same on a microcontroller, which must unpack the addresses and keys of any host.
pub const MAX_DEVICES: usize = 6;
