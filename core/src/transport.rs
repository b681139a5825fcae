//! The transport under a [`Worker`](crate::Worker): one segment at a time, or "try again".
//!
//! It mirrors UCX's UCT layer, and is a complete API for a program that wants no queueing, no
//! matching and no choice of protocol. An [`RcIface`] is the transport on one
//! [device](crate::device), and an [`Endpoint`] is one end of a connection. Its methods are those
//! of [`IfaceOps`], [`EndpointOps`] and [`MemoryOps`](crate::MemoryOps), which the
//! [prelude](crate::prelude) imports. Work advances when the program calls
//! [`progress`](IfaceOps::progress) with a [`Handler`].
//!
//! Every pool is fixed. When one is empty an operation is refused with
//! [`Error::TryAgain`](crate::Error::TryAgain), having sent nothing. A zero-copy operation takes
//! its buffers, and hands them back in its [`Outcome`].

pub use crate::memory::{AtomicKinds, Buffers, Gather, MAX_GATHER, RemoteKey};
pub use crate::ops::{
    Address, AmHandlers, AmId, Capabilities, Completion, Context, Direction, Endpoint, EndpointOps,
    Handler, IfaceOps, Interest, Kept, Message, Operations, Outcome, Pending, Progress, Resume,
    Trace, Tracer,
};
pub use crate::rc::{EndpointCounters, EndpointSnapshot, IfaceCounters, IfaceSnapshot, RcIface};
