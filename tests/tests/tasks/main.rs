//! Futures on a shared worker: polled by hand, and on Tokio.

mod bad_frames;
mod connecting;
mod dropping;
mod operations;
mod runtime;
mod stage;
mod streams;
mod vectors;
mod waiting;
