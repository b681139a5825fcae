//! Shared memory between real processes.

mod confined;
mod connecting;
mod failure;
mod process;
mod traffic;
