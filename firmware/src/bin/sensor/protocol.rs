//! What the sensor and its host say to each other. Both programs include this file.
//!
//! The host sends commands as tagged messages. An answer has its command's tag, or [`REFUSED`].
//! Numbers are `u32`, little-endian, and block numbers wrap.

use core::net::{Ipv4Addr, SocketAddrV4};

use rclink::Tag;

/// Where the host listens for the handshake.
pub const HOST: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 4000);

/// The bytes in a block of samples.
pub const BLOCK_LEN: usize = 4096;
/// The most bytes in a command. The longest is a key.
pub const MAX_COMMAND: usize = rclink::RegionKey::MAX_PACKED_LEN;

/// Gives the packed key of a ring of blocks, once in a connection. The answer is empty.
pub const STREAM: Tag = Tag(1);
/// Lets the sensor write the blocks before this number. It has no answer.
pub const GRANT: Tag = Tag(2);
/// Is answered with its own bytes.
pub const ECHO: Tag = Tag(3);
/// Is answered with the number of blocks written, and the peak bytes of stack.
pub const STATUS: Tag = Tag(4);
/// Has the sensor stop when this connection ends, instead of calling again. The answer is empty.
pub const HALT: Tag = Tag(5);

/// From the sensor: the blocks before this number are in the ring.
pub const FILLED: Tag = Tag(16);
/// From the sensor: a command was unknown, malformed or out of turn.
pub const REFUSED: Tag = Tag(17);

/// Stands in for a converter: 16-bit noise that differs in every block, and that the host can check.
pub fn sample(number: u32, block: &mut [u8]) {
    let mut state = number.wrapping_mul(0x9e37_79b9);
    for sample in block.as_chunks_mut().0 {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        *sample = ((state >> 16) as u16).to_le_bytes();
    }
}
