//! What a device adds if it carries each QP over a stream socket.

use core::any::Any;
use core::ptr::NonNull;

use super::{Inline, PostError, QpSlot};

/// The most bytes in the head of a long message.
pub const MAX_LONG_HEAD: usize = 64;
/// The most bytes in the payload of a long message.
pub const MAX_LONG_PAYLOAD: usize = 256 << 10;

record! {
    /// The part of a long message's payload that an [`Arrival`](super::Arrival) has.
    #[derive(PartialEq, Eq)]
    pub struct Piece {
        /// Where it starts in the payload.
        pub offset: usize,
        /// How many bytes it has, behind the head.
        pub len: usize,
        /// The bytes of the payload that come after it.
        pub left: usize,
    }
}

record! {
    /// How far a QP is with writing to its socket.
    #[derive(Default, PartialEq, Eq)]
    pub struct Output {
        /// The bytes that it has taken since it was created.
        pub taken: u64,
        /// How many of those the kernel has. The others need further polls.
        pub written: u64,
        /// Its writes since the device was last polled.
        pub recent_writes: u32,
    }
}

/// The further methods of a device that carries each QP over a stream socket.
///
/// A *long message* has a short head, and a payload that may be longer than a segment. It arrives
/// in pieces, as the socket delivers it, and each piece is an arrival that starts with the head.
/// Both ends touch the payload's memory only within a call, so it needs no registration.
///
/// # Safety
/// [`read_payload`](Self::read_payload) writes only the bytes that it counts, and neither it nor
/// any other method here changes those of the latest arrival.
pub unsafe trait SocketOps {
    /// Offers a QP its socket, or the promise of one, as a type of the device's own. Returns whether
    /// the QP wants it.
    fn offer(&mut self, slot: QpSlot, socket: &mut dyn Any) -> bool;

    /// Has it take the long messages whose heads start with this byte. Any other fails its QP, so
    /// that no handler mistakes a piece for a message.
    fn accept_long(&mut self, header: u8);

    /// Posts a long message, whose head has `wr.len` bytes. It keeps a copy of whatever the socket
    /// does not take at once.
    ///
    /// # Errors
    /// Nothing has been posted.
    ///
    /// # Safety
    /// `payload` is valid for reads. It may be a region, which others write meanwhile.
    unsafe fn post_long(
        &mut self,
        slot: QpSlot,
        wr: Inline,
        head: &[u8],
        payload: NonNull<[u8]>,
    ) -> Result<(), PostError>;

    /// Sends a long message within a run, as [`DeviceOps::try_send`](super::DeviceOps::try_send) does
    /// a short one. Returns whether it has. If not, the iface posts it.
    ///
    /// # Safety
    /// As for [`post_long`](Self::post_long).
    unsafe fn try_send_long(&mut self, slot: QpSlot, head: &[u8], payload: NonNull<[u8]>) -> bool;

    /// Which piece the latest arrival is, if it is of a long message.
    fn piece(&mut self) -> Option<Piece>;

    /// Reads the payload that follows the latest piece straight into the start of `into`, as far as
    /// it has come. Returns how many bytes that was. The next piece starts after them.
    ///
    /// # Safety
    /// `into` is valid for writes, and no reference covers it.
    unsafe fn read_payload(&mut self, into: NonNull<[u8]>) -> usize;

    /// Ends a [hold of the doorbell](super::DeviceOps::hold_doorbell), but leaves what it has collected
    /// until that QP's next write, or the next poll or `arm`.
    fn defer_doorbell(&mut self);

    /// How far a QP is with writing.
    fn output(&mut self, slot: QpSlot) -> Output;
}
