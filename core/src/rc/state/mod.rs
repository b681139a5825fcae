//! The engine's mechanisms, as data structures that know nothing of the device.

mod arbiter;
mod burst;
mod connection;
pub mod counters;
mod credits;
mod fence;
pub mod flow_control;
mod operations;
#[allow(unsafe_code)]
mod pinned;
mod qp_table;
#[allow(unsafe_code)]
mod receive_queue;
mod registry;
mod sequence;
mod watermark;

pub use arbiter::{Arbiter, Line, Verdict};
pub use burst::Burst;
pub use connection::{Cleanup, Connection, PendingControl};
pub use credits::{Credits, Share};
pub use fence::Fence;
pub use operations::{Operation, Operations, Reply};
pub use pinned::Pinned;
pub use qp_table::QpTable;
pub use receive_queue::ReceiveQueue;
pub use registry::{BoundWindow, Purpose, Registration, Registry, Use, WindowState};
pub use sequence::Seq;
pub use watermark::{Mark, Watermark};
