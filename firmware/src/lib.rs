//! What rclink needs of a board, for QEMU's mps2-an386: a clock, an Ethernet driver and a few
//! random bytes. This is the part to replace on another.

#![no_std]

pub mod clock;
mod lan9118;
pub mod stack;

pub use lan9118::Lan9118;

unsafe extern "C" {
    fn DefaultHandler();
}

/// The board's 32 interrupts, none of which is enabled. A chip's own crate has this table.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [unsafe extern "C" fn(); 32] = [DefaultHandler; _];

/// Bytes that nobody can guess. This board has no generator, so they come from the debugger's host.
pub fn entropy() -> Option<[u8; 16]> {
    let mut bytes = [0; 16];
    semihosting::experimental::random::fill_bytes(&mut bytes).ok().map(|()| bytes)
}
