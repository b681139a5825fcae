//! What is particular to software RoCE: its frames, its timers and its links. Unlike the
//! conformance suite, these drive the devices as a program does, with nothing to tend them.

mod bench;
mod congestion;
mod crowds;
mod decoding;
mod fairness;
mod gated;
mod neighbours;
mod nic;
mod overrun;
mod recovery;
mod silence;
mod small_port;
mod sockets;
mod stranger;
mod unwinding;
