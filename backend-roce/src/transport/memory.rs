//! Registered memory. Every packet finds its bytes here anew, so deregistering takes effect at once.

use core::ptr::NonNull;

use rclink::device::{Arena, DeviceKey, MemorySlot, Span, Table};
use rclink::{Access, SetupError};

use super::MAX_SPANS;
use crate::Seed;
use crate::wire::Target;

#[derive(Clone, Copy, Default)]
struct Registration {
    memory: Option<NonNull<[u8]>>,
    access: Access,
    /// It outlasts the registration, so that the slot's next key can differ.
    key: DeviceKey,
}

// SAFETY: a registration only describes memory, which its owner promised to keep valid.
unsafe impl Send for Registration {}

pub struct Registrations {
    slots: Table<Registration>,
    /// The bits of a key that are its slot. All the others are random.
    slot_mask: u32,
}

impl Registrations {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Arena::table_bytes::<Registration>(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, SetupError> {
        let slots = arena.table(capacity, |_| Registration::default())?;
        Ok(Self { slots, slot_mask: capacity.next_power_of_two() as u32 - 1 })
    }

    /// Returns the key, or `None` if there is no such free slot.
    pub fn insert(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
        seed: &mut Seed,
    ) -> Option<DeviceKey> {
        let entry = self.slots.get_mut(slot.index()).filter(|entry| entry.memory.is_none())?;
        let mut key = seed.draw() & !self.slot_mask | u32::from(slot.get());
        if key == entry.key.get() {
            key ^= !self.slot_mask;
        }
        *entry = Registration { memory: Some(memory), access, key: DeviceKey::new(key) };
        Some(entry.key)
    }

    pub fn remove(&mut self, slot: MemorySlot) {
        if let Some(entry) = self.slots.get_mut(slot.index()) {
            entry.memory = None;
        }
    }

    pub fn clear(&mut self) {
        self.slots.iter_mut().for_each(|entry| entry.memory = None);
    }

    /// The `len` bytes at `address`, if `key` grants `access` to all of them.
    #[inline]
    pub fn find(
        &self,
        key: DeviceKey,
        address: u64,
        len: usize,
        access: Access,
    ) -> Option<NonNull<u8>> {
        let entry = self.slots.get((key.get() & self.slot_mask) as usize)?;
        let memory = entry.memory?;
        let offset = usize::try_from(address.checked_sub(memory.addr().get() as u64)?).ok()?;
        let is_allowed = entry.key == key
            && entry.access.contains(access)
            && len <= memory.len().checked_sub(offset)?;
        // SAFETY: the offset is within the registered memory.
        is_allowed.then(|| unsafe { memory.cast::<u8>().add(offset) })
    }

    /// The first `len` bytes of a peer's target, if it has `access` to the whole. An empty target
    /// needs no key.
    #[inline]
    pub fn of_target(&self, target: Target, len: u32, access: Access) -> Option<Pieces> {
        if target.len == 0 {
            return Some(Pieces::default());
        }
        let start = self.find(target.key, target.address, target.len as usize, access)?;
        Some(Pieces::one(start, len.min(target.len) as usize))
    }

    /// The `len` bytes from `offset` in a work's spans, if all the spans are registered.
    #[inline]
    pub fn of_spans(&self, spans: &[Span], mut offset: u32, mut len: u32) -> Option<Pieces> {
        let mut pieces = Pieces::default();
        for span in spans {
            let address = span.start.addr().get() as u64;
            let start = self.find(span.key, address, span.len as usize, Access::empty())?;
            let skipped = offset.min(span.len);
            let taken = len.min(span.len - skipped);
            (offset, len) = (offset - skipped, len - taken);
            if taken > 0 {
                // SAFETY: the offset is within the span, which is registered.
                pieces.push(unsafe { start.add(skipped as usize) }, taken as usize);
            }
        }
        Some(pieces)
    }
}

/// Where the payload of one packet lies.
#[derive(Default)]
pub struct Pieces {
    pieces: heapless::Vec<NonNull<[u8]>, MAX_SPANS>,
    len: usize,
}

impl Pieces {
    #[inline]
    pub fn one(start: NonNull<u8>, len: usize) -> Self {
        let mut pieces = Self::default();
        pieces.push(start, len);
        pieces
    }

    #[inline]
    fn push(&mut self, start: NonNull<u8>, len: usize) {
        if self.pieces.push(NonNull::slice_from_raw_parts(start, len)).is_ok() {
            self.len += len;
        }
    }

    pub const fn len(&self) -> usize {
        self.len
    }

    /// # Safety
    /// The pieces are still readable.
    #[inline]
    pub unsafe fn gather(&self, mut to: &mut [u8]) {
        for piece in &self.pieces {
            let Some(room) = to.split_off_mut(..piece.len()) else { return };
            // SAFETY: the caller's promise, and `room` has the piece's length.
            unsafe {
                room.as_mut_ptr().copy_from_nonoverlapping(piece.cast().as_ptr(), room.len())
            };
        }
    }

    /// # Safety
    /// The pieces are still writable, and no reference covers them.
    #[inline]
    pub unsafe fn scatter(&self, mut from: &[u8]) {
        for piece in &self.pieces {
            let Some(bytes) = from.split_off(..piece.len()) else { return };
            // SAFETY: the caller's promise, and `bytes` has the piece's length.
            unsafe { bytes.as_ptr().copy_to_nonoverlapping(piece.cast().as_ptr(), bytes.len()) };
        }
    }
}
