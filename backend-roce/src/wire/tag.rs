//! The VLAN tag of IEEE 802.1Q, which lies between a frame's addresses and its type.

use super::put;

/// The bytes of a frame's two addresses.
pub const ADDRESSES: usize = 12;
/// The VLAN id of a frame that has no tag, or whose tag gives only a priority.
pub const NO_VLAN: u16 = 0;

const TAGGED: [u8; 2] = [0x81, 0x00];
/// The id's bits. The id in which all are set is reserved.
const ID: u16 = 0x0fff;
const PRIORITY_SHIFT: u16 = 13;

/// A VLAN id and a priority.
#[derive(Clone, Copy, Debug)]
pub struct Tag(u16);

impl Tag {
    pub const LEN: usize = 4;

    pub fn new(id: u16, priority: u8) -> Option<Self> {
        (id < ID && priority < 8).then_some(Self(u16::from(priority) << PRIORITY_SHIFT | id))
    }

    pub const fn id(self) -> u16 {
        self.0 & ID
    }

    /// Tags a frame that has been written [`LEN`](Self::LEN) bytes into `room`.
    pub fn insert(self, mut room: &mut [u8]) {
        if let Some(&[_, _, _, _, ref addresses @ ..]) = room.first_chunk::<16>() {
            let addresses = *addresses;
            put(&mut room, addresses);
            put(&mut room, TAGGED);
            put(&mut room, self.0.to_be_bytes());
        }
    }
}

/// Writes a frame of `addresses` and `rest` at the front of `room`, if it fits.
// Out of line, the compiler knows that the slices are apart, and links no `memmove` of 1.5 KiB.
#[inline(never)]
pub fn join<'a>(room: &'a mut [u8], addresses: &[u8; ADDRESSES], rest: &[u8]) -> Option<&'a [u8]> {
    let frame = room.get_mut(..ADDRESSES + rest.len())?;
    let (start, end) = frame.split_first_chunk_mut()?;
    *start = *addresses;
    end.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
    Some(frame)
}

/// A frame's addresses, its VLAN id, and all from its type on.
pub fn split_tag(frame: &[u8]) -> Option<(&[u8; ADDRESSES], u16, &[u8])> {
    let (addresses, rest) = frame.split_first_chunk()?;
    Some(match *rest {
        [a, b, high, low, ref rest @ ..] if [a, b] == TAGGED => {
            (addresses, Tag(u16::from_be_bytes([high, low])).id(), rest)
        }
        _ => (addresses, NO_VLAN, rest),
    })
}
