//! What Embassy and rclink need of a board, for QEMU's mps2-an386: an executor, a time driver, an
//! Ethernet driver and a few random bytes. On a real chip, its Embassy HAL has all of these.

#![no_std]

pub mod clock;
mod executor;
pub mod interrupts;
mod lan9118;
pub mod stack;
pub mod time;

pub use executor::Executor;
pub use lan9118::Lan9118;

/// Bytes that nobody can guess. This board has no generator, so they come from the debugger's host.
pub fn entropy<const LEN: usize>() -> Option<[u8; LEN]> {
    let mut bytes = [0; LEN];
    semihosting::experimental::random::fill_bytes(&mut bytes).ok().map(|()| bytes)
}
