//! A bulk buffer: room for a ring's long messages, which its producer has on loan from its device.
//!
//! ```text
//! producer                                  consumer
//!   | offer (serial, place in the file) -----> |    maps the buffer, at its next release
//!   | <------------------------ receipt (serial) |
//!   | a descriptor in the ring --------------> |    reads the message where that says
//!   | <----------------------- receipt (consumed) |
//! ```
//!
//! The buffer is twice the size of Zen 3's L2, so a line has left both cores before it is written
//! again. A stream of 2 to 64 KiB then takes 10 to 20% less time than in the ring.
//!
//! An offer changes only while the buffer is drained, and a descriptor is sent only once the
//! present offer has its receipt. So a consumer that cannot map the buffer simply gets none.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rclink::Fault;

use super::{LINE, Ring};
use crate::sync::AtomicU64;

pub const BULK_BYTES: usize = 1 << 20;

/// What the producer's side writes.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Offer {
    /// It is odd while there is a buffer.
    serial: AtomicU64,
    file_offset: AtomicU64,
}

/// What the consumer's side writes.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Receipt {
    /// That of the offer which it has mapped.
    serial: AtomicU64,
    /// It has finished with all that is before this.
    consumed: AtomicU64,
}

/// Where a message lies. Positions count bytes, and go on from one loan to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Descriptor {
    position: u64,
    len: u64,
}

impl Descriptor {
    /// The message's place in the buffer.
    #[inline]
    pub const fn offset(self) -> usize {
        (self.position % BULK_BYTES as u64) as usize
    }

    #[inline]
    pub const fn len(self) -> usize {
        self.len as usize
    }

    #[inline]
    const fn end(self) -> u64 {
        self.position.wrapping_add(self.len.next_multiple_of(LINE as u64))
    }
}

#[derive(Debug, Default)]
pub struct BulkWriter {
    serial: u64,
    position: u64,
    /// No message may end beyond this. It is 0 until the offer has its receipt.
    limit: u64,
}

impl BulkWriter {
    /// Offers the buffer at this place in the device's file. The last one has been withdrawn.
    pub fn offer(&mut self, ring: &Ring, file_offset: u64) {
        let offer = &ring.control().offer;
        self.serial += 1;
        offer.file_offset.store(file_offset, Relaxed);
        offer.serial.store(self.serial, Release);
    }

    /// Withdraws the buffer, unless the consumer has yet to finish with some of it.
    pub fn withdraw(&mut self, ring: &Ring) -> bool {
        let is_drained = ring.control().feedback.receipt.consumed.load(Acquire) == self.position;
        if is_drained {
            self.serial += 1;
            self.limit = 0;
            ring.control().offer.serial.store(self.serial, Release);
        }
        is_drained
    }

    /// Finds room for a message in a buffer that has been offered.
    #[inline]
    pub fn reserve(&mut self, ring: &Ring, len: usize) -> Option<Descriptor> {
        let mut place = Descriptor { position: self.position, len: len as u64 };
        if place.offset() + len > BULK_BYTES {
            place.position = place.position.next_multiple_of(BULK_BYTES as u64);
        }
        if place.end() > self.limit {
            let receipt = &ring.control().feedback.receipt;
            if receipt.serial.load(Acquire) == self.serial {
                self.limit = receipt.consumed.load(Acquire).min(self.position) + BULK_BYTES as u64;
            }
        }
        (len <= BULK_BYTES && place.end() <= self.limit).then_some(place)
    }

    /// Takes the room of the latest reservation, whose descriptor goes into the ring.
    #[inline]
    pub const fn commit(&mut self, place: Descriptor) {
        self.position = place.end();
    }
}

/// The consumer's end. `M` is its mapping of the buffer.
#[derive(Debug)]
pub struct BulkReader<M> {
    mapping: Option<M>,
    /// That of the latest offer which it has seen.
    serial: u64,
    /// The end of a message that has been taken, and not yet released.
    taken: Option<u64>,
}

impl<M> BulkReader<M> {
    pub const fn new() -> Self {
        Self { mapping: None, serial: 0, taken: None }
    }

    /// Follows the producer's offer if that has changed, unless a message is still in use.
    pub fn follow_offer(&mut self, ring: &Ring, map: impl FnOnce(u64) -> Option<M>) {
        let (offer, receipt) = (&ring.control().offer, &ring.control().feedback.receipt);
        let serial = offer.serial.load(Acquire);
        if self.taken.is_some() || std::mem::replace(&mut self.serial, serial) == serial {
            return;
        }
        self.mapping = None;
        if serial % 2 == 1 {
            self.mapping = map(offer.file_offset.load(Relaxed));
        }
        if self.mapping.is_some() {
            receipt.serial.store(serial, Release);
        }
    }

    /// Takes a message of up to `max_len` bytes, and gives the mapping within which it lies.
    #[inline]
    pub fn take(&mut self, place: Descriptor, max_len: usize) -> Result<&M, Fault> {
        let fits = place.len() <= max_len && place.offset() + place.len() <= BULK_BYTES;
        let mapping = self.mapping.as_ref().filter(|_| fits).ok_or(Fault::Protocol)?;
        self.taken = Some(place.end());
        Ok(mapping)
    }

    /// Gives back the message that has been taken, if one has.
    #[inline]
    pub fn release(&mut self, ring: &Ring) {
        if let Some(end) = self.taken.take() {
            ring.control().feedback.receipt.consumed.store(end, Release);
        }
    }
}
