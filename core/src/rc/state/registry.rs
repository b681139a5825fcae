//! The memory that is registered with the device.

use core::ops::Range;
use core::ptr::NonNull;

use super::Seq;
use crate::collections::{Pool, Slot, Token};
use crate::device::{MemoryKeys, RemoteAddress};
use crate::memory::{DeviceRef, Exposure, Lease};
use crate::{Access, Buffer, Region};

#[derive(Debug, Default)]
pub struct Registration {
    /// The addresses of the memory. Empty in a vacant slot.
    pub range: Range<usize>,
    pub keys: MemoryKeys,
    /// What peers may have this side's CPU do to it. It is empty unless this is a region.
    pub cpu_access: Access,
    pub purpose: Purpose,
    /// Keeps the memory, and so its addresses, from being reused.
    pub device_ref: Option<DeviceRef>,
    /// If it is a window on another registration, it has only this.
    pub window: Option<BoundWindow>,
}

/// What a registration was made for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Buffer,
    /// Any clone of that read-only buffer can use it.
    ReadOnlyBuffer,
    Region,
    /// Only that transfer may rely on it, since it ends with that.
    Transfer,
}

/// What this side's device may do with registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    ReadOnly,
    ReadWrite,
}

#[derive(Clone, Copy, Debug)]
pub struct BoundWindow {
    pub endpoint: Token,
    pub state: WindowState,
    pub user_data: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum WindowState {
    Bound,
    /// Its invalidation waits for a place in the send queue.
    Due,
    /// Its invalidation is this work request.
    Invalidating(Seq),
    Invalid,
    /// Its endpoint ended before it was invalidated.
    Orphaned,
}

impl Registration {
    pub fn new(memory: NonNull<[u8]>, keys: MemoryKeys, lease: &Lease) -> Self {
        let (range, device_ref) = (Self::range_of(memory), Some(lease.device_ref()));
        Self { range, keys, device_ref, ..Self::default() }
    }

    fn covers(&self, buffer: &Buffer) -> bool {
        let wanted = Self::range_of(buffer.whole());
        self.range.start <= wanted.start && wanted.end <= self.range.end
    }

    /// Another owner's registration of the same bytes would end with that owner.
    fn is_shared_with(&self, buffer: &Buffer) -> bool {
        self.purpose == Purpose::ReadOnlyBuffer
            && self.device_ref == Some(buffer.lease.device_ref())
    }

    pub fn range_of(memory: NonNull<[u8]>) -> Range<usize> {
        memory.addr().get()..memory.addr().get() + memory.len()
    }
}

/// Buffers and regions carry slots of this table. A slot proves nothing, since it may be another
/// iface's, so each look-up checks the entry against the memory itself.
pub type Registry = Pool<Registration>;

impl Registry {
    /// The buffers' registration that covers all of `buffer`.
    pub fn covering(&self, buffer: &Buffer) -> Option<(Slot, &Registration)> {
        self.hinted(&buffer.registrations).find(|(_, entry)| {
            entry.covers(buffer)
                && (entry.purpose == Purpose::Buffer || entry.is_shared_with(buffer))
        })
    }

    /// The same, or else the registration of the transfer that `buffer` is a view for.
    pub fn for_posting(&self, buffer: &Buffer) -> Option<&Registration> {
        let transfer = || {
            let mut entries = self.hinted(&buffer.registrations);
            entries.find(|(_, entry)| entry.purpose == Purpose::Transfer && entry.covers(buffer))
        };
        self.covering(buffer).or_else(transfer).map(|(_, entry)| entry)
    }

    /// The registration that an earlier read-only buffer made of these bytes, if it is still there.
    pub fn sharing(&self, buffer: &Buffer) -> Option<Slot> {
        self.slots().find(|&slot| self[slot].covers(buffer) && self[slot].is_shared_with(buffer))
    }

    /// How a region names this registry's `slot`.
    pub fn exposure(&self, slot: Slot) -> Exposure {
        Exposure { registry: (core::ptr::from_ref(&self[Slot::FIRST]).addr() >> 6) as u32, slot }
    }

    /// The registration that exposes `region`.
    pub fn exposing(&self, region: &Region) -> Option<Slot> {
        let wanted = Registration::range_of(region.buffer.raw());
        let own = region.exposures.iter().flatten().filter(|&&it| it == self.exposure(it.slot));
        own.map(|exposure| exposure.slot).find(|&slot| {
            let entry = self.token(slot).and_then(|token| self.get(token));
            entry.is_some_and(|entry| entry.purpose == Purpose::Region && entry.range == wanted)
        })
    }

    /// The start of the `len` bytes that a peer has named, if they are exposed for `access` by the CPU.
    pub fn cpu_target(
        &self,
        (slot, place): (u16, RemoteAddress),
        len: usize,
        access: Access,
    ) -> Option<NonNull<u8>> {
        let entry = self.get(self.token(Slot::new(slot.into()))?)?;
        let start = usize::try_from(place.address.wrapping_sub(entry.keys.iova_offset)).ok()?;
        let is_allowed = entry.cpu_access.contains(access)
            && entry.keys.remote == place.key
            && entry.range.start <= start
            && start.checked_add(len)? <= entry.range.end;
        // Exposing the region exposed its provenance too.
        NonNull::new(core::ptr::with_exposed_provenance_mut(start)).filter(|_| is_allowed)
    }

    fn hinted(&self, slots: &[Option<Slot>]) -> impl Iterator<Item = (Slot, &Registration)> {
        let live = slots.iter().flatten().filter(|slot| slot.index() < self.capacity());
        live.map(|&slot| (slot, &self[slot]))
    }
}
