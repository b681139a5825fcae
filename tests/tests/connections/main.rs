//! Connecting by host and port: the handshake alone, the listener, and real processes.

mod auto;
mod closing;
mod handshake;
mod listener;
mod names;
mod processes;
mod support;
mod tcp;
