//! A worker and embassy-net on one driver, on a clock that moves only when a test says so. A task
//! is polled only once it has been woken, so a lost wake-up stops a test.

mod addresses;
mod board;
mod cable;
mod handshake;
mod polled;
mod sharing;
mod stage;
