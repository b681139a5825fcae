//! Sending a payload in the fragments of an eager message or a put, or as the DATA of a rendezvous.

use core::ops::Range;

use zerocopy::{Immutable, IntoBytes};

use super::Op;
use crate::Error;
use crate::device::MAX_LONG_PAYLOAD;
use crate::ops::{AmId, EndpointOps, IfaceOps, Internal};
use crate::worker::send_queue::Sender;
use crate::worker::storage::RequestId;

/// The most fragments that one step posts. Each step costs a few hundred instructions.
pub(super) const FRAGMENTS_PER_STEP: usize = 8;

/// How the bytes of a fragment get to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gathering {
    Copied,
    /// The device reads them from the request's own memory.
    ZeroCopy,
    /// The kernel copies them from there, in a [long](super::long) fragment.
    Long,
}

impl<I: IfaceOps> Sender<'_, I> {
    /// How a request's bytes get to the device if that is not to read them by itself.
    #[inline]
    pub(super) fn copying(&mut self, id: RequestId) -> Gathering {
        if self.sends_long(id) && !self.joins_batch(id) {
            Gathering::Long
        } else {
            Gathering::Copied
        }
    }

    /// Posts the next few fragments of `bytes`, and gives the offset that it has reached. `at` gives
    /// the header for an offset, and the state of the request while that fragment is its next.
    ///
    /// # Errors
    /// A lack of room is an error only if it has posted nothing.
    #[inline(always)]
    pub(super) fn send_fragments<H: IntoBytes + Immutable>(
        &mut self,
        id: RequestId,
        (am_id, gathering): (AmId, Gathering),
        bytes: Range<usize>,
        at: impl Fn(usize) -> (H, Op),
    ) -> Result<usize, Error> {
        let (mut offset, (mut header, _)) = (bytes.start, at(bytes.start));
        for _ in 0..FRAGMENTS_PER_STEP {
            match self.send_fragment(id, (am_id, gathering), header.as_bytes(), offset..bytes.end) {
                Err(Error::TryAgain(_)) if offset > bytes.start => break,
                sent => offset += sent?,
            }
            (header, self.state.active(id).op) = at(offset);
            if offset == bytes.end {
                break;
            }
        }
        Ok(offset)
    }

    /// Sends `header` with the first of a request's `bytes`, and gives how many of those went.
    #[inline(always)]
    pub(super) fn send_fragment(
        &mut self,
        id: RequestId,
        (am_id, gathering): (AmId, Gathering),
        header: &[u8],
        bytes: Range<usize>,
    ) -> Result<usize, Error> {
        let (endpoint, room) = (self.lane.endpoint, self.connection().segment - header.len());
        let (offset, len) = (bytes.start, fragment_len(bytes.len(), room));
        if gathering == Gathering::Long
            && bytes.len() > room
            && self.iface.engine_mut(Internal).has_sockets()
        {
            let len = fragment_len(bytes.len(), MAX_LONG_PAYLOAD);
            return self.send_long(id, (am_id, header), offset, len).map(|()| len);
        } else if gathering == Gathering::ZeroCopy {
            let gather = self.iface.capabilities().max_am_gather;
            return self.post_in_place(id, (offset, len, gather), |iface, views| {
                Ok(iface.am_zcopy(endpoint, am_id, header, views)?)
            });
        }
        let whole = self.state.requests[id].data.outgoing();
        if let Some(payload) = whole.and_then(|whole| whole.get(offset..offset + len))
            && self.iface.engine_mut(Internal).try_send_slices(endpoint, am_id, [header, payload])
        {
            return Ok(len);
        }
        self.packing(id, |sender| {
            let data = &mut sender.state.requests[id].data;
            sender.iface.am_bcopy(endpoint, am_id, header.len() + len, |message| {
                if let Some((head, payload)) = message.split_at_mut_checked(header.len()) {
                    data.read(offset, payload);
                    head.copy_from_slice(header);
                }
            })
        })?;
        Ok(len)
    }
}

/// The length of the next fragment, of at most `room` bytes. The last two are of one length, so that
/// the receiver copies one while the sender copies the other.
pub(super) const fn fragment_len(left: usize, room: usize) -> usize {
    match left {
        _ if left <= room => left,
        _ if left <= 2 * room => left.div_ceil(2),
        _ => room,
    }
}
