//! A worker's address, and every message that workers exchange.

mod atomics;
mod connection;
mod eager;
mod frames;
mod lanes;
mod remote;
mod rendezvous;
mod stranger;
