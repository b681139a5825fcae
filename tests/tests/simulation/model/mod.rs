//! What should come of one direction of a connection. These know nothing of the worker: they keep
//! what was asked and what was seen, and compare the two when the run is over.

pub mod mail;
pub mod memory;
