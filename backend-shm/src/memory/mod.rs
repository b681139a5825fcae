//! Registered memory, and the ways in which a peer reaches it.

mod heap;
mod process;
mod registry;
mod remote;
pub mod request;
pub mod spans;
pub mod table;

pub use heap::Heap;
pub use process::Process;
pub use registry::Registry;
pub use remote::Remote;
pub use table::Intent;
