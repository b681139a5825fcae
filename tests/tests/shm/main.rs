//! Shared memory between real processes.

mod connecting;
mod failure;
mod process;
mod traffic;
