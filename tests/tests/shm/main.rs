//! Shared memory between real processes.

mod confined;
mod connecting;
mod containers;
mod failure;
mod process;
mod program;
mod traffic;
mod users;
