//! Registered memory. Every packet finds its bytes here anew, so deregistering takes effect at
//! once.

use core::marker::PhantomData;
use core::ptr::NonNull;

use rclink::device::{
    AtomicRequest, DeviceKey, MemorySlot, Opcode, RemoteAddress, Sge, Work, read_shared,
    write_shared,
};
use rclink::storage::{Arena, Table};
use rclink::{Access, Atomic, SetupError};

use super::MAX_SGES;
use crate::Seed;
use crate::wire::Target;

/// The bytes that an atomic acts on.
pub const WORD: usize = size_of::<u64>();

/// The local memory of a posted work request.
#[derive(Default)]
pub struct Loan {
    sges: heapless::Vec<Sge, MAX_SGES, u8>,
    is_writable: bool,
}

impl Loan {
    /// # Safety
    /// As for [`DeviceOps::post`](rclink::device::DeviceOps::post), and the loan is not used once
    /// its work has ended.
    #[inline]
    pub unsafe fn of(work: &Work<'_>) -> Self {
        Self {
            sges: heapless::Vec::from_slice(work.spans).unwrap_or_default(),
            is_writable: matches!(work.opcode, Opcode::Read(_) | Opcode::Atomic(..)),
        }
    }
}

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
    ///
    /// # Safety
    /// As for [`DeviceOps::register`](rclink::device::DeviceOps::register).
    pub unsafe fn insert(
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

    /// The first `len` bytes of a peer's target, if it may read the whole.
    #[inline]
    pub fn read(&self, target: Target, len: u32) -> Option<Pieces<'_>> {
        let start = self.start_of(target, Access::READ)?;
        Some(Pieces { is_exposed: true, ..Pieces::one(start, len.min(target.len) as usize) })
    }

    /// Writes the start of a peer's target, if it may write the whole.
    #[inline]
    pub fn write(&self, target: Target, bytes: &[u8]) -> Option<()> {
        let start = self.start_of(target, Access::WRITE)?;
        let bytes = bytes.get(..target.len as usize).unwrap_or(bytes);
        // SAFETY: the target is registered for peers to write, so no reference covers it.
        unsafe { write_shared(start.as_ptr(), bytes) };
        Some(())
    }

    /// Performs a peer's atomic, if it may, and returns the old value.
    #[inline]
    pub fn update(&self, word: RemoteAddress, atomic: Atomic<u64>) -> Option<u64> {
        let place = self.find(word.key, word.address, WORD, Access::ATOMIC)?;
        let is_aligned = place.addr().get().is_multiple_of(WORD);
        // SAFETY: the word is aligned, and is registered for atomics, so no reference covers it.
        is_aligned.then(|| unsafe { AtomicRequest::from(atomic).execute(place) })
    }

    /// Writes `bytes` at `offset` in a fetch's SGEs, if all the SGEs are registered.
    #[inline]
    pub fn fill(&self, loan: &Loan, offset: u32, bytes: &[u8]) -> Option<()> {
        let pieces = self.of_loan(loan, offset, bytes.len() as u32)?;
        // SAFETY: the SGEs were lent for the device to write.
        loan.is_writable.then(|| unsafe { pieces.scatter(bytes) })
    }

    /// An empty target needs no key.
    #[inline]
    fn start_of(&self, target: Target, access: Access) -> Option<NonNull<u8>> {
        if target.len == 0 {
            return Some(NonNull::dangling());
        }
        self.find(target.key, target.address, target.len as usize, access)
    }

    /// The `len` bytes from `offset` in a work request's SGEs, if all the SGEs are registered.
    #[inline]
    pub fn of_loan(&self, loan: &Loan, mut offset: u32, mut len: u32) -> Option<Pieces<'_>> {
        let mut pieces = Pieces::default();
        for sge in &loan.sges {
            let address = sge.start.addr().get() as u64;
            let start = self.find(sge.key, address, sge.len as usize, Access::empty())?;
            let skipped = offset.min(sge.len);
            let taken = len.min(sge.len - skipped);
            offset -= skipped;
            len -= taken;
            if taken > 0 {
                // SAFETY: the offset is within the SGE, which is registered.
                pieces.push(unsafe { start.add(skipped as usize) }, taken as usize);
            }
        }
        Some(pieces)
    }
}

/// Where the payload of one packet lies. While this lives, the memory cannot be deregistered.
#[derive(Default)]
pub struct Pieces<'a> {
    pieces: heapless::Vec<NonNull<[u8]>, MAX_SGES>,
    len: usize,
    /// It is in a region, which another thread may be writing.
    is_exposed: bool,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Pieces<'a> {
    #[inline]
    pub fn of(bytes: &'a [u8]) -> Self {
        Self::one(NonNull::from_ref(bytes).cast(), bytes.len())
    }

    #[inline]
    fn one(start: NonNull<u8>, len: usize) -> Self {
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

    #[inline]
    pub fn gather(&self, mut to: &mut [u8]) {
        for piece in &self.pieces {
            let Some(room) = to.split_off_mut(..piece.len()) else { return };
            let from = piece.cast().as_ptr();
            // SAFETY: the piece is borrowed or still registered, and `room` has its length.
            unsafe {
                // On some small CPUs a shared copy goes a byte at a time.
                if self.is_exposed {
                    read_shared(from, room);
                } else {
                    room.as_mut_ptr().copy_from_nonoverlapping(from, room.len());
                }
            }
        }
    }

    /// # Safety
    /// The pieces are writable, and no reference covers them.
    #[inline]
    unsafe fn scatter(&self, mut from: &[u8]) {
        for piece in &self.pieces {
            let Some(bytes) = from.split_off(..piece.len()) else { return };
            // SAFETY: the caller's promise, and `bytes` has the piece's length.
            unsafe { bytes.as_ptr().copy_to_nonoverlapping(piece.cast().as_ptr(), bytes.len()) };
        }
    }
}
