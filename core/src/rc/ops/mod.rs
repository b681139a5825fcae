//! The transport's interface: what a program, or a protocol layer, can ask of an iface.

mod address;
mod am_handlers;
mod capabilities;
mod completion;
mod context;
mod endpoint;
mod handler;
mod handles;
mod iface;
mod memory;
mod packed;
#[allow(unsafe_code)]
mod transfer;
mod wait;

pub use address::Address;
pub use am_handlers::AmHandlers;
pub use capabilities::{Capabilities, Operations};
pub use completion::Outcome;
pub use context::Context;
pub use endpoint::EndpointOps;
pub use handler::{Burst, Direction, Handler, Message, Resume, Trace, Tracer};
pub use handles::{AmId, Completion, Endpoint, Kept, Pending};
pub(crate) use iface::Internal;
pub use iface::{IfaceOps, Interest};
pub use memory::{AllocatorState, MemoryOps};
pub use packed::PackedBytes;
pub use wait::Wait;
pub(crate) use wait::{Awaited, Descriptors, Waiting};

pub use crate::config::Progress;
pub use crate::device::Descriptor;

/// The traits here are sealed. Memory safety rests on when they hand buffers back, and sealing
/// lets them grow. A new transport implements [`DeviceOps`](crate::device::DeviceOps) instead.
pub(crate) mod sealed {
    pub trait Sealed {}
}
