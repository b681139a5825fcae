//! The memory that is registered with the device.

use core::ops::Range;
use core::ptr::NonNull;

use crate::collections::{Pool, Slot};
use crate::device::{MemoryKeys, RemoteAddress};
use crate::memory::{DeviceRef, Lease};
use crate::{Buffer, Region};

#[derive(Debug, Default)]
pub struct Registration {
    /// The addresses of the memory. Empty in a vacant slot.
    pub range: Range<usize>,
    pub keys: MemoryKeys,
    /// Peers may have this side's CPU perform atomics on it.
    pub takes_cpu_atomics: bool,
    /// It is a region's, not a buffer's.
    pub exposed: bool,
    /// Keeps the memory, and so its addresses, from being reused.
    pub device_ref: Option<DeviceRef>,
}

impl Registration {
    pub fn new(memory: NonNull<[u8]>, keys: MemoryKeys, lease: &Lease) -> Self {
        let (range, device_ref) = (Self::range_of(memory), Some(lease.device_ref()));
        Self { range, keys, takes_cpu_atomics: false, exposed: false, device_ref }
    }

    pub fn range_of(memory: NonNull<[u8]>) -> Range<usize> {
        memory.addr().get()..memory.addr().get() + memory.len()
    }
}

/// Buffers and regions carry slots of this table. A slot proves nothing, since it may be another
/// iface's, so each look-up checks the entry against the memory itself.
pub type Registry = Pool<Registration>;

impl Registry {
    /// The registration that covers all of `buffer`.
    pub fn covering(&self, buffer: &Buffer) -> Option<(Slot, &Registration)> {
        let wanted = Registration::range_of(buffer.whole());
        self.hinted(&buffer.registrations).find(|(_, entry)| {
            !entry.exposed && entry.range.start <= wanted.start && wanted.end <= entry.range.end
        })
    }

    /// The registration that exposes `region`.
    pub fn exposing(&self, region: &Region) -> Option<Slot> {
        let wanted = Registration::range_of(region.buffer.raw());
        let mut entries = self.hinted(&region.exposures);
        entries.find(|(_, entry)| entry.exposed && entry.range == wanted).map(|(slot, _)| slot)
    }

    /// The word that a peer has named, if it is aligned and exposed for atomics by the CPU.
    pub fn cpu_atomic_target(
        &self,
        slot: Slot,
        word: RemoteAddress,
        width: usize,
    ) -> Option<NonNull<u8>> {
        let entry = self.get(self.token(slot)?)?;
        let start = usize::try_from(word.address).ok()?;
        let is_allowed = entry.takes_cpu_atomics
            && entry.keys.remote == word.key
            && entry.range.start <= start
            && start.checked_add(width)? <= entry.range.end
            && start.is_multiple_of(width);
        // Exposing the region exposed its provenance too.
        NonNull::new(core::ptr::with_exposed_provenance_mut(start)).filter(|_| is_allowed)
    }

    fn hinted(&self, slots: &[Option<Slot>]) -> impl Iterator<Item = (Slot, &Registration)> {
        let live = slots.iter().flatten().filter(|slot| slot.index() < self.capacity());
        live.map(|&slot| (slot, &self[slot]))
    }
}
