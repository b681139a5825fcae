//! Registered memory, and the ways in which a peer reaches it.

mod heap;
mod registry;
mod remote;
pub mod request;
pub mod spans;
pub mod table;

pub use heap::Heap;
pub use registry::Registry;
pub use remote::{Process, Remote};
pub use table::Intent;
