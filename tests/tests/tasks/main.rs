//! Futures on a shared worker: polled by hand, and on Tokio.

mod connecting;
mod dropping;
mod operations;
mod runtime;
mod stage;
mod waiting;
