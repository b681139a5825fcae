//! What is particular to software RoCE: its frames, its timers and its links. Unlike the
//! conformance suite, these drive the devices as a program does, with nothing to tend them.

mod bench;
mod crowds;
mod decoding;
mod fairness;
mod gated;
mod neighbours;
mod recovery;
mod silence;
mod sockets;
mod stranger;
mod unwinding;
