//! Futures on a shared worker: polled by hand, on Tokio, and in the echo examples.

mod connecting;
mod dropping;
mod operations;
mod runtime;
mod stage;
mod waiting;
