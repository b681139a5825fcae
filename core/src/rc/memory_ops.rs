//! [`MemoryOps`] for [`RcIface`].

use super::RcIface;
use super::state::{Registration, Use};
use crate::collections::Slot;
use crate::device::{DeviceKey, DeviceOps};
use crate::memory::{DeviceRef, MemoryKeys, RemoteKey};
use crate::ops::{AllocatorState, Operations};
use crate::{Access, AtomicMode, Buffer, MemoryOps, ReadOnlyBuffer, Region, SetupError};

impl<D: DeviceOps> MemoryOps for RcIface<D> {
    type Key = RemoteKey;

    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError> {
        self.note_growth(len);
        self.device.allocate(len)
    }

    fn register(&mut self, buffer: &mut Buffer) -> Result<(), SetupError> {
        self.register_buffer(buffer, Use::ReadWrite)
    }

    fn register_read_only(&mut self, buffer: &mut ReadOnlyBuffer) -> Result<(), SetupError> {
        self.register_buffer(&mut buffer.0, Use::ReadOnly)
    }

    fn deregister(&mut self, buffer: &mut Buffer) -> Result<(), SetupError> {
        let refuse = |remedy| Err(SetupError::invalid("deregistering a buffer", remedy));
        let Some((slot, entry)) = self.registry.covering(buffer) else {
            let is_empty = buffer.capacity() == 0;
            return if is_empty { Ok(()) } else { refuse("it is not registered with this iface") };
        };
        // A slab's registration stays for its other buffers.
        if entry.device_ref == Some(buffer.lease.device_ref()) {
            // Only the whole shows that no part is in flight.
            if entry.range != Registration::range_of(buffer.whole()) {
                return refuse("it is part of a larger registration; drop all the parts");
            }
            self.deregister_slot(slot)?;
        }
        forget(&mut buffer.registrations, slot);
        Ok(())
    }

    fn expose(&mut self, region: &mut Region, access: Access) -> Result<RemoteKey, SetupError> {
        let (mode, memory) = (region.atomic_mode(), region.buffer.raw());
        if region.is_read_only && !Access::READ.contains(access) {
            let remedy = "it is read-only; expose it for `Access::READ` alone";
            return Err(SetupError::invalid("exposing a region", remedy));
        } else if region.is_empty() {
            return Ok(RemoteKey::new(0, 0, MemoryKeys::default(), access, mode, Slot::FIRST));
        } else if self.registry.exposing(region).is_some() {
            let remedy = "this iface exposes it already; revoke it first";
            return Err(SetupError::invalid("exposing a region", remedy));
        }
        let (by_device, by_cpu) = self.share_out(access, mode);
        let (slot, mut keys) = self.register_exposed(region, by_device)?;
        // Only the CPU checks such a key, and the device may repeat its rkey, so it gets a new one.
        if let Some(token) = self.registry.token(slot).filter(|_| by_device.is_empty()) {
            keys.remote = DeviceKey::new((token.to_bits() >> 32) as u32);
            keys.strict = keys.remote;
            self.registry[slot].keys = keys;
        }
        self.registry[slot].cpu_access = by_cpu;
        Ok(RemoteKey::new(keys.iova(memory), memory.len() as u64, keys, access, mode, slot))
    }

    fn revoke(&mut self, region: &mut Region) -> Result<(), SetupError> {
        if region.is_empty() {
            return Ok(());
        }
        let not_exposed = SetupError::invalid("revoking a region", "this iface does not expose it");
        let slot = self.registry.exposing(region).ok_or(not_exposed)?;
        self.device.await_writers(slot.into());
        self.deregister_slot(slot)?;
        forget(&mut region.exposures, self.registry.exposure(slot));
        Ok(())
    }

    fn allocator_state(&mut self) -> &mut AllocatorState {
        &mut self.allocator_state
    }
}

/// Removes one `slot`, and keeps the others at the front. Two ifaces may use the same number.
fn forget<T: Copy + PartialEq>(slots: &mut [Option<T>], slot: T) {
    let mut found = false;
    for index in 0..slots.len() {
        found |= slots[index] == Some(slot);
        if found {
            slots[index] = slots.get(index + 1).copied().flatten();
        }
    }
}

impl<D: DeviceOps> RcIface<D> {
    /// The parts of `access` to a region of this `mode` that the device serves, and that the CPU does.
    fn share_out(&self, access: Access, mode: AtomicMode) -> (Access, Access) {
        let (can, plain) = (&self.capabilities, access - Access::ATOMIC);
        let has_rma = can.operations.intersects(Operations::PUT | Operations::GET);
        match mode {
            _ if !has_rma && !can.has_atomics() => (Access::empty(), access),
            AtomicMode::Cpu if !can.operations.contains(Operations::CPU_ATOMICS) => (plain, access),
            // The CPU's atomics would not be atomic against the device's.
            AtomicMode::Device if can.has_atomics() => (access, plain),
            _ => (access, access),
        }
    }

    fn register_buffer(&mut self, buffer: &mut Buffer, usage: Use) -> Result<(), SetupError> {
        if buffer.capacity() == 0 || self.registry.covering(buffer).is_some() {
            return Ok(());
        }
        self.note_growth(buffer.capacity());
        let shared = (usage == Use::ReadOnly).then(|| self.registry.sharing(buffer)).flatten();
        let slot = shared.map_or_else(|| self.register_private(buffer, usage), Ok)?;
        let [newer @ .., _] = buffer.registrations;
        buffer.registrations[1..].copy_from_slice(&newer);
        buffer.registrations[0] = Some(slot);
        Ok(())
    }

    pub(super) fn deregister_slot(&mut self, slot: Slot) -> Result<(), SetupError> {
        self.device.deregister(slot.into())?;
        self.registry.remove(slot);
        Ok(())
    }

    /// Releases dropped memory once for each KiB per registry slot that the program asks for. So
    /// little piles up, and the search costs less than touching that much memory.
    pub(super) fn note_growth(&mut self, len: usize) {
        self.growth = self.growth.saturating_add(len);
        if self.growth / 1024 >= self.registry.capacity() {
            self.release_abandoned_memory();
        }
    }

    /// Deregisters, and so frees, the memory that the program has dropped.
    pub(super) fn release_abandoned_memory(&mut self) {
        self.growth = 0;
        for slot in self.registry.slots() {
            if self.registry[slot].device_ref.as_ref().is_some_and(DeviceRef::is_abandoned) {
                // If the device refuses, the memory stays registered until the next try.
                let _ = self.deregister_slot(slot);
            }
        }
    }
}
