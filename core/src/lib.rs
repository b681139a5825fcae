//! Reliable-connection RDMA with no `std` and no allocator: tagged messages, remote memory and
//! atomics of any size.
//!
//! Most programs want a [`Worker`], which `rclink-host` opens in one call. It exchanges messages
//! with [`Peer`]s, matched by [`Tag`], and reaches into the [`Region`]s that they expose.
//!
//! | Layer | Does | See |
//! |---|---|---|
//! | Futures | a worker's operations, on any executor | [`task`] |
//! | Worker | any size; queues, matches, and picks a protocol | [`Worker`], [`proto`] |
//! | Transport | credits, flow control, flush, fence and failure | [`transport`], [`ucx`] |
//! | Device | what a backend implements: post and poll | [`device`] |
//!
//! A [`Config`] sizes everything, and the program supplies the [`storage`] and a [`Clock`]. The
//! crate never allocates, starts no thread and keeps no global state: work advances in
//! [`progress`](Worker::progress), which the blocking calls make for you. Every operation that is
//! accepted ends exactly once, in success or an [`Error`].
//!
//! Safe code cannot corrupt memory through a device. Data moves into a non-blocking
//! operation and comes back when it ends, and a [`Region`] that peers can write lends no references.
//!
//! # Features
//! - `alloc`: let requests take a `Vec`, a `Box` or an `Arc`. The crate still allocates nothing.
//! - `bytes`: let them take the `bytes` crate's `Bytes` and `BytesMut`.
//! - `log`: log through the `log` crate.
//! - `defmt`: log through `defmt`, and implement `defmt::Format` on the public types.

#![cfg_attr(not(test), no_std)]
// Each module that may use it says so on its `mod` line.
#![deny(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

#[macro_use]
mod macros;

mod collections;
mod config;
#[allow(unsafe_code)]
pub mod device;
mod error;
mod format;
pub mod handshake;
mod memory;
pub mod proto;
mod rc;
#[cfg(target_has_atomic = "8")]
mod shared;
mod slot;
pub mod storage;
pub mod task;
#[cfg(test)]
mod testing;
mod time;
pub mod transport;
pub mod ucx;
mod unwind;
mod worker;

pub use config::{
    Config, FenceMode, FlushMode, LogLevel, Mtu, RendezvousScheme, Threshold, WorkerConfig,
    settings,
};
pub use device::Descriptor;
pub use error::{Error, Fault, Invalid, Refused, Resource, SetupError, SetupErrorKind};
pub use memory::{Access, Atomic, AtomicMode, Buffer, MAX_DEVICES, ReadOnlyBuffer, Region, Word};
use rc::ops;
pub use rc::ops::{MemoryOps, PackedBytes, Wait};
#[cfg(target_has_atomic = "8")]
pub use shared::Shared;
pub use time::{Clock, Instant};
pub use worker::{
    Claimed, Completed, DeviceChoice, Envelope, Event, Filter, Finished, Label, Pack, Peer,
    PeerSnapshot, RawSlice, RawSliceMut, ReceiveError, RegionKey, Request, Returned, Scope,
    ScopedRequest, Sink, Source, Tag, Traffic, Unpack, Verdict, Wanted, Worker, WorkerAddress,
    WorkerSnapshot,
};

/// A microcontroller needs its flash more than what only a host's CPU and NICs would gain by.
const IS_MICROCONTROLLER: bool = cfg!(all(target_os = "none", target_pointer_width = "32"));

/// The traits whose methods a program calls.
pub mod prelude {
    pub use crate::MemoryOps;
    pub use crate::transport::{EndpointOps, IfaceOps};
}
