//! The formats on the wire. Nothing here keeps state, and nothing can panic.

mod arp;
mod frame;
#[cfg(test)]
mod golden;
mod icrc;
mod packet;
mod sequence;
mod tag;
#[cfg(test)]
mod tests;

pub use arp::Arp;
#[cfg(feature = "std")]
pub use frame::{ECN_CAPABLE, IP_OVERHEAD, PORT, seal};
pub use frame::{Ecn, Envelope, FRAME_HEADER, Frame, Mac, Offload, mtu_within};
#[cfg(feature = "std")]
pub use icrc::ICRC_LEN;
pub use packet::{Answer, Header, Kind, Part, Refusal, Target};
pub use sequence::Seq;
pub use tag::{ADDRESSES, NO_VLAN, Tag, join, split_tag};

/// Takes a field from the front of `bytes`.
#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (field, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*field)
}

/// Writes a field at the front of `room`, if it fits, and moves past it.
#[inline]
fn put<const N: usize>(room: &mut &mut [u8], field: [u8; N]) {
    if let Some((place, rest)) = core::mem::take(room).split_first_chunk_mut() {
        *place = field;
        *room = rest;
    }
}
