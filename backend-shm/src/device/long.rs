//! Long messages, which go through a bulk buffer if the QP has one, and past the caches if its peer
//! is far.

use std::ptr::NonNull;

use rclink::Fault;
use rclink::device::{QpSlot, copy_long};

use super::Shm;
use super::loans::LongSends;
use crate::memory::streaming;
use crate::ring::{BULK_BYTES, Descriptor, Reservation, Tag, prefetch_message};
use crate::segment::Rights;

/// The shortest message that counts as long. A shorter one loses more by its descriptor than it gains.
pub const MIN_LONG: usize = 1536;
/// The shortest lone message that is streamed. Between two L3 caches of Zen 3, streaming halves the
/// time of a run of long messages, but adds a tenth to a ping-pong of 4 KiB.
const MIN_LONE_STREAMED: usize = 6 << 10;

/// Room for a long message. It need not be committed.
pub struct Room {
    record: Reservation,
    /// Where the message goes in the bulk buffer, unless it goes in the record.
    place: Option<Descriptor>,
    body: NonNull<[u8]>,
    stores: Stores,
    /// Where the sender writes it: the body if its stores are ordinary, or else the staging buffer.
    pub bytes: NonNull<[u8]>,
}

/// How a message's bytes are stored in its body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stores {
    Ordinary,
    /// Past the caches.
    Streamed,
    /// By the C library's `memcpy`, for a lone message to a far peer. On Zen 5 that takes a quarter
    /// off a ping-pong of 4 KiB.
    Memcpy,
}

impl Shm {
    /// Reserves a long message on a QP that is ready and has no backlog.
    #[inline(always)]
    pub(super) fn reserve_long(&mut self, slot: QpSlot, len: usize) -> Option<Room> {
        let qp = self.qps.get_mut(slot.index()).filter(|_| len <= self.segment_size)?;
        let LongSends { writer, distance, loan, last_heard, .. } = &mut qp.long_sends;
        let place = loan.and_then(|_| writer.reserve(qp.producer.ring(), len));
        let record = qp.producer.reserve(place.map_or(len, |_| size_of::<Descriptor>())).ok()??;
        let body = loan.zip(place).map_or(record.body(), |(index, place)| {
            // SAFETY: a reserved place lies within the buffer.
            let start = unsafe { self.loans.buffers[index].mapping.start().add(place.offset()) };
            NonNull::slice_from_raw_parts(start, len)
        });
        let heard = qp.consumer.position();
        let is_lone = std::mem::replace(last_heard, heard) != heard;
        let stores = match self.may_stream && distance.is_far(qp.producer.ring(), len) {
            true if !is_lone || len >= MIN_LONE_STREAMED => Stores::Streamed,
            true if streaming::is_memcpy_fast() => Stores::Memcpy,
            _ => Stores::Ordinary,
        };
        let is_staged = stores != Stores::Ordinary;
        let bytes = if is_staged { NonNull::from(&mut self.staging[..len]) } else { body };
        Some(Room { record, place, body, stores, bytes })
    }

    /// Publishes the latest room, whose bytes have been written.
    #[inline(always)]
    pub(super) fn commit_long(&mut self, slot: QpSlot, room: &Room) {
        let (from, to, len) = (room.bytes.cast::<u8>(), room.body.cast::<u8>(), room.body.len());
        // SAFETY: the body is reserved, and ends within a line of its own. Staged bytes lie apart from it.
        unsafe {
            match room.stores {
                Stores::Ordinary => {}
                Stores::Streamed => streaming::copy(&[], room.bytes.as_ref(), to),
                Stores::Memcpy => to.copy_from_nonoverlapping(from, len),
            }
        }
        self.publish_long(slot, room);
    }

    /// Publishes the latest room, whose bytes are in its body.
    #[inline(always)]
    fn publish_long(&mut self, slot: QpSlot, room: &Room) {
        if let Some(place) = room.place {
            self.qps[slot.index()].long_sends.writer.commit(place);
            // SAFETY: the record was reserved for a descriptor, and a body is aligned to 8 bytes.
            unsafe { room.record.body().cast().write(place) };
        }
        self.commit(slot, room.record, room.place.map_or(Tag::MESSAGE, |_| Tag::DESCRIPTOR));
        self.count_long_send(slot, room.body.len());
    }

    /// As [`send_now`](Self::send_now), on a QP that is ready and has no backlog.
    #[inline(never)]
    pub(super) fn send_long<F: FnOnce(&mut [u8])>(
        &mut self,
        slot: QpSlot,
        header: u8,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        let Some(mut room) = self.reserve_long(slot, len.saturating_add(1)) else {
            return Err(fill);
        };
        // SAFETY: the room is the producer's alone until it is committed.
        let message = unsafe { room.bytes.as_mut() };
        fill(&mut message[1..]);
        message[0] = header;
        self.commit_long(slot, &room);
        Ok(())
    }

    /// As [`send_now`](Self::send_now), for a long message that is in memory. It needs no staging
    /// buffer to be streamed, which on Zen 3 takes a sixth off a transfer to a far peer.
    pub(super) fn send_slices(&mut self, slot: QpSlot, header: u8, parts: [&[u8]; 2]) -> bool {
        let [head, payload] = parts;
        let is_clear = self.qps.get(slot.index()).is_some_and(|qp| qp.is_clear());
        if !is_clear || payload.len() < MIN_LONG {
            return false;
        }
        let mut front = [header; streaming::MAX_HEAD];
        let Some(front) = front.get_mut(..=head.len()) else { return false };
        front[1..].copy_from_slice(head);
        let Some(room) = self.reserve_long(slot, front.len() + payload.len()) else { return false };
        let to = room.body.cast::<u8>();
        // SAFETY: the body is reserved for both parts, and ends within a line of its own.
        unsafe {
            let (from, rest, len) = (payload.as_ptr(), to.add(front.len()).as_ptr(), payload.len());
            match room.stores {
                Stores::Ordinary => copy_long(from, rest, len),
                Stores::Streamed => streaming::copy(front, payload, to),
                Stores::Memcpy => rest.copy_from_nonoverlapping(from, len),
            }
            // The front comes last, because the peer may be polling its line.
            if room.stores != Stores::Streamed {
                to.as_ptr().copy_from_nonoverlapping(front.as_ptr(), front.len());
            }
        }
        self.publish_long(slot, &room);
        true
    }

    /// The message whose descriptor is `body`, which has just been taken from a QP's ring.
    #[inline]
    pub(super) fn take_long(
        &mut self,
        slot: QpSlot,
        body: NonNull<[u8]>,
    ) -> Result<NonNull<[u8]>, Fault> {
        if body.len() != size_of::<Descriptor>() {
            return Err(Fault::Protocol);
        }
        // SAFETY: the record is that long and aligned, and any bytes are a descriptor.
        let place = unsafe { body.cast::<Descriptor>().read_volatile() };
        let qp = &mut self.qps[slot.index()];
        let mapping = qp.bulk_reader.take(place, self.segment_size)?;
        qp.consumer.shorten_turn(place.len());
        // SAFETY: `take` has checked that the place lies within the buffer.
        let start = unsafe { mapping.start().add(place.offset()) };
        let message = NonNull::slice_from_raw_parts(start, place.len());
        // In a run of messages, the CPU's own prefetcher does better.
        if !self.poller.found_message {
            prefetch_message(message);
        }
        Ok(message)
    }

    /// Maps the bulk buffer that a QP's peer offers, or unmaps one that it has withdrawn.
    pub(super) fn follow_offer(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        qp.bulk_reader.follow_offer(qp.consumer.ring(), |offset| {
            let peer = self.links.get(qp.route.as_ref()?.link)?.peer.as_ref()?;
            // A process that has no room for its own buffers has none for a peer's.
            self.loans.buffers.first()?;
            peer.memory.file().map(offset, BULK_BYTES, Rights::Read).ok()
        });
    }
}
