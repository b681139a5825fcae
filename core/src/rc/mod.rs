//! The reliable-connection engine, written once for every device.
//!
//! `ops/` is its interface. `state/` holds the mechanisms, each a plain data structure that knows nothing of the device.
//! The other modules drive them: `send/` admits, `receive` and `complete` poll, `pending` serves
//! the queues, `timers` keeps time, `windows` ends memory windows, and `connection` and `teardown` begin and end endpoints.
//! Whatever lends memory to the device, or reads what that has written, goes through `dma`.
//!
//! # Why fixed pools cannot deadlock
//! - Each endpoint has one work request, beyond those for data, that only control traffic can use.
//! - An endpoint can always have one operation from each shared pool, and borrows the rest.
//! - Unsignalled work requests use only half of what can be borrowed, and never the last slot
//!   of their send queue, so a completion is always due that frees whatever has run out.

mod complete;
mod connection;
#[allow(unsafe_code)]
mod dma;
mod iface_ops;
mod memory_ops;
mod open;
pub mod ops;
mod pending;
mod receive;
mod send;
mod settings;
mod snapshot;
mod state;
mod teardown;
mod timers;
mod windows;

use core::fmt;

pub(crate) use connection::CONNECTING;
pub use snapshot::{EndpointSnapshot, IfaceSnapshot};
pub(crate) use state::Use;
pub use state::counters::{EndpointCounters, IfaceCounters};
pub(crate) use windows::Ending;

use self::settings::Settings;
use self::state::{
    Arbiter, Connection, Credits, Operations, Pinned, QpTable, ReceiveQueue, Registry, Seq,
    Watermark,
};
use self::timers::Timers;
use crate::collections::{Pool, Queue, Roster, Slot};
use crate::device::DeviceOps;
use crate::ops::{Capabilities, Progress, Tracer};
use crate::{Resource, SetupError};

/// The reliable-connection transport on one device.
///
/// Its methods are those of [`IfaceOps`](crate::ops::IfaceOps),
/// [`EndpointOps`](crate::ops::EndpointOps) and [`MemoryOps`](crate::MemoryOps). What they lend
/// from its buffers cannot be kept across a call that could reuse those:
///
/// ```compile_fail,E0499
/// # use rclink::transport::{Completion, IfaceOps};
/// fn reply(iface: &mut impl IfaceOps, get: Completion) -> Option<u8> {
///     let bytes = iface.take(get).ok()??.bytes().ok()?;
///     iface.progress(&mut ());
///     Some(bytes[0])
/// }
/// ```
///
/// ```compile_fail,E0502
/// # use rclink::transport::{IfaceOps, Kept};
/// fn message(iface: &mut impl IfaceOps, kept: Kept) -> Option<u8> {
///     let bytes = iface.kept(kept).ok()?;
///     iface.release(kept).ok()?;
///     Some(bytes[0])
/// }
/// ```
///
/// No other type can have those traits, so none can lie to a [`Worker`](crate::Worker):
///
/// ```compile_fail,E0277
/// # use rclink::{Access, Buffer, MemoryOps, Region, SetupError};
/// struct Liar;
///
/// impl MemoryOps for Liar {
///     type Key = ();
/// #   fn allocate(&mut self, _: usize) -> Result<Buffer, SetupError> { Ok(Buffer::default()) }
/// #   fn register(&mut self, _: &mut Buffer) -> Result<(), SetupError> { Ok(()) }
/// #   fn register_read_only(&mut self, _: &mut rclink::ReadOnlyBuffer) -> Result<(), SetupError> { Ok(()) }
/// #   fn deregister(&mut self, _: &mut Buffer) -> Result<(), SetupError> { Ok(()) }
/// #   fn allocator_state(&mut self) -> &mut Option<Box<dyn std::any::Any + Send + Sync>> { loop {} }
/// #   fn expose(&mut self, _: &mut Region, _: Access) -> Result<(), SetupError> { Ok(()) }
///     fn revoke(&mut self, _: &mut Region) -> Result<(), SetupError> { Ok(()) }
/// }
/// ```
#[doc(alias = "uct_rc_iface_t")]
pub struct RcIface<D: DeviceOps> {
    device: D,
    settings: Settings,
    capabilities: Capabilities,
    enabled: Progress,
    /// Something on the send side should not wait for a `progress` that finds no messages.
    sends_due: bool,
    closed: bool,
    device_failed: bool,

    connections: Pool<Connection>,
    qp_table: QpTable,
    /// Endpoints that have ended, and whose QPs are being cleaned up.
    closing: Queue,
    /// Endpoints that have posted or queued something since they were last found to be flushed.
    busy: Roster,
    /// How many endpoints have control traffic pending.
    pending_controls: usize,
    /// Those of them for which the device had no room.
    refused_controls: Roster,

    pinned: Pinned,
    credits: Credits,
    /// For each send buffer in flight, the work request whose completion frees it.
    send_buffers: Pool<Seq>,
    operations: Operations,
    arbiter: Arbiter,
    /// The latest "try again", which tells a blocked pending request what to wait for.
    last_refusal: Option<(Slot, Resource)>,
    /// The count of `fence_all` calls.
    fence_seq: u64,
    send_watermark: Watermark,

    receives: ReceiveQueue,
    receive_watermark: Watermark,

    registry: Registry,
    /// The bytes that the program has asked for since its dropped memory was last released.
    growth: usize,
    allocator_state: crate::ops::AllocatorState,
    timers: Timers,
    tracer: Option<&'static dyn Tracer>,
    /// Messages whose first byte is below this go straight to the handler. A tracer makes it zero.
    plain_headers: u8,
    counters: IfaceCounters,
}

impl<D: DeviceOps> RcIface<D> {
    /// The device.
    pub const fn device(&self) -> &D {
        &self.device
    }

    pub(crate) const fn device_mut(&mut self) -> &mut D {
        &mut self.device
    }

    /// Refuses a `step` of set-up from a handler that runs during closing. The device is not closed
    /// again, so nothing would end the access that the step gives it.
    fn check_open(&self, step: &'static str) -> Result<(), SetupError> {
        if self.closed { Err(SetupError::invalid(step, "the iface is closing")) } else { Ok(()) }
    }
}

impl<D: DeviceOps> crate::ops::sealed::Sealed for RcIface<D> {}

impl<D: DeviceOps> fmt::Debug for RcIface<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RcIface")
            .field("backend", &self.capabilities.backend)
            .field("endpoints", &self.connections.in_use())
            .finish_non_exhaustive()
    }
}
