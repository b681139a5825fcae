//! A reliable-connection RDMA transport with no `std` and no allocator.
//!
//! ```text
//! Worker<I>                          tags, remote memory and atomics of any size; picks a protocol
//! IfaceOps, EndpointOps, MemoryOps   the transport: one segment at a time, or "try again"
//! RcIface<D>                         credits, flow control, pending queues, flush, fence, failure
//! device::DeviceOps                  what a backend implements: post and poll
//! ```
//!
//! An [`RcIface`] is opened on a device with a [`Config`], a block of storage and a [`Clock`]. It
//! never allocates, starts no thread and keeps no global state: work advances when the program
//! calls [`progress`](IfaceOps::progress) with a [`Handler`]. On a host, `rclink-host` opens one in
//! a single call. A [`Worker`] goes on top of up to four ifaces, and is what most programs want.
//! [`task`] makes its operations futures, and [`handshake`] connects it to another program.
//!
//! Every pool is fixed. When one is empty an operation is refused with [`Error::TryAgain`], having
//! sent nothing, and every operation that is accepted ends exactly once.
//!
//! Safe code cannot corrupt memory through a device. A [`Buffer`] moves into a zero-copy operation
//! and comes back in its [`Outcome`], and a [`Region`] that peers can write lends no references.
//!
//! # Features
//! - `log`: log through the `log` crate.
//! - `defmt`: log through `defmt`, and implement `defmt::Format` on the public types.

#![cfg_attr(not(test), no_std)]
// Each module that may use it says so on its `mod` line.
#![deny(unsafe_code)]

#[macro_use]
mod macros;

mod collections;
mod config;
#[allow(unsafe_code)]
pub mod device;
mod error;
pub mod handshake;
mod memory;
mod ops;
pub mod proto;
mod rc;
pub mod settings;
#[cfg(target_has_atomic = "8")]
mod shared;
pub mod task;
#[cfg(test)]
mod testing;
mod time;
pub mod ucx;
mod unwind;
mod worker;

pub use config::{
    Config, FenceMode, FlushMode, LogLevel, Mtu, RendezvousScheme, Threshold, WorkerConfig,
};
pub use error::{Error, Fault, Invalid, Refused, Resource, SetupError, SetupErrorKind};
pub use memory::{
    Access, Atomic, AtomicKinds, AtomicMode, Buffer, Gather, MAX_DEVICES, MAX_GATHER, Region,
    RemoteKey, Storage, Word,
};
pub use ops::{
    Address, AmHandlers, AmId, Capabilities, Completion, Context, Descriptor, Direction, Endpoint,
    EndpointOps, Events, Handler, IfaceOps, Kept, MemoryOps, Message, Operations, Outcome, Pending,
    Progress, Resume, Trace, Tracer, Wait,
};
pub use rc::{EndpointCounters, EndpointSnapshot, IfaceCounters, RcIface, Snapshot};
#[cfg(target_has_atomic = "8")]
pub use shared::Shared;
pub use time::{Clock, Instant};
pub use worker::{
    Claimed, Envelope, Event, Filter, Finished, Label, Pack, Peer, PeerSnapshot, ReceiveError,
    RegionKey, Request, Returned, Sink, Source, Tag, Unpack, Wanted, Worker, WorkerAddress,
    WorkerSnapshot,
};

/// The traits whose methods a program calls.
pub mod prelude {
    pub use crate::{EndpointOps, IfaceOps, MemoryOps};
}
