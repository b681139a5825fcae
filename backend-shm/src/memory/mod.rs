//! Registered memory, and the ways in which a peer reaches it.

mod extents;
#[allow(unsafe_code)]
mod heap;
#[allow(unsafe_code)]
mod process;
mod registry;
#[allow(unsafe_code)]
mod remote;
#[allow(unsafe_code)]
pub mod request;
#[allow(unsafe_code)]
pub mod sges;
#[allow(unsafe_code)]
pub mod streaming;
pub mod table;
#[allow(unsafe_code)]
mod windows;

pub use heap::Heap;
pub use process::Process;
pub use registry::Registry;
pub use remote::{Remote, Writer};
pub use table::Intent;
