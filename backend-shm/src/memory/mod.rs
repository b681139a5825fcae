//! Registered memory, and the ways in which a peer reaches it.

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
pub mod table;

pub use heap::Heap;
pub use process::{Process, process_of_same_user};
pub use registry::Registry;
pub use remote::Remote;
pub use table::Intent;
