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
//! These are on by default, and `full` names them all. Firmware leaves some out to save flash.
//! - `rndv`: messages that are synchronous, or too long to be eager.
//! - `rma`, `atomics`: a worker's puts and gets, and its atomics.
//! - `datatypes`: [`Pack`] and [`Unpack`], and scatter lists of more than two buffers.
//! - `cost-model`: choose each [protocol](proto) by its cost, and not by fixed thresholds.
//! - `stats`: count each peer's traffic and each endpoint's operations. Without it, those stay zero.
//! - `error-text`: errors print as sentences with a remedy, and not as their names.
//!
//! These are off by default.
//! - `alloc`: let requests take a `Vec`, a `Box` or an `Arc`. The crate still allocates nothing.
//! - `bytes`: let them take the `bytes` crate's `Bytes` and `BytesMut`.
//! - `log`: log through the `log` crate.
//! - `embassy-sync`: let its mutexes be the [lock](task::Lock) of a shared worker.
//! - `embedded-io-async`: run the [handshake] over one of its streams.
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
mod features;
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
pub use error::{
    CargoFeature, Error, Fault, Invalid, Refused, Resource, SetupError, SetupErrorKind,
};
pub use memory::{Access, Atomic, AtomicMode, Buffer, MAX_DEVICES, ReadOnlyBuffer, Region, Word};
use rc::ops;
pub use rc::ops::{MemoryOps, PackedBytes, Wait};
#[cfg(target_has_atomic = "8")]
pub use shared::Shared;
pub use time::{Clock, Instant};
pub use worker::{
    Claimed, Completed, DeviceChoice, Envelope, Event, Filter, Finished, Label, Pack, Peer,
    PeerSnapshot, Protocols, RawSlice, RawSliceMut, ReceiveError, RegionKey, Request, Returned,
    Scope, ScopedRequest, Sink, Source, Tag, Traffic, Unpack, Verdict, Wanted, Worker,
    WorkerAddress, WorkerSnapshot,
};

/// A microcontroller needs its flash more than what only a host's CPU and NICs would gain by.
/// `--cfg rclink_microcontroller` has a host's tests run that code.
const IS_MICROCONTROLLER: bool =
    cfg!(any(rclink_microcontroller, all(target_os = "none", target_pointer_width = "32")));

/// A release build for bare metal must link with no panic.
const CHECKS_INVARIANTS: bool = cfg!(any(not(target_os = "none"), debug_assertions));

/// Checks one of the crate's own invariants, which the host's tests and fuzzers thus exercise. Where
/// they are not checked, the caller goes on with a stand-in.
#[inline(always)]
#[track_caller]
fn check_invariant(holds: bool) {
    assert!(holds || !CHECKS_INVARIANTS, "rclink's state is inconsistent");
}

/// The traits whose methods a program calls.
pub mod prelude {
    pub use crate::MemoryOps;
    pub use crate::transport::{EndpointOps, IfaceOps};
}
