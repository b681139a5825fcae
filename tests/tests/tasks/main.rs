//! Futures on a shared worker: polled by hand, on Tokio, and in the echo examples.

mod connecting;
mod dropping;
mod operations;
#[expect(dead_code, unused_imports)]
#[path = "../protocols/prelude.rs"]
mod protocols;
mod runtime;
mod stage;
mod waiting;
