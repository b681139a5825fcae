//! Registering memory. Each registration holds a device reference, so the memory outlives it.

use core::ptr::NonNull;

use crate::collections::Slot;
use crate::device::{DeviceOps, MemoryKeys};
use crate::memory::{Lease, RemoteKey};
use crate::rc::RcIface;
use crate::rc::state::{Purpose, Registration, Use};
use crate::{Access, AtomicMode, Buffer, Region, SetupError, SetupErrorKind};

impl<D: DeviceOps> RcIface<D> {
    /// Registers the iface's own buffers, and attaches them unless the device receives in place.
    pub(in crate::rc) fn register_pinned(
        &mut self,
        segment_size: usize,
        in_place: bool,
    ) -> Result<(), SetupError> {
        let ([memory, _], lease) = (self.pinned.parts(in_place), self.pinned.memory.lease.clone());
        // SAFETY: the lease is the storage's, and peers get no access to it.
        let (_, keys) =
            unsafe { self.register_range(memory, &lease, Use::ReadWrite, Access::empty()) }?;
        self.pinned.key = keys.local;
        self.receives.pool = self.pinned.receive_pool(segment_size);
        if !in_place {
            // SAFETY: the iface holds a lease on its own buffers, so they stay registered.
            unsafe { self.device.attach_receive_pool(self.receives.pool) }?;
        }
        Ok(())
    }

    /// Registers the reserve of send buffers, in the device's one slot beyond the registry's.
    #[cold]
    pub(super) fn register_late_buffers(&mut self) -> Result<(), SetupError> {
        let ([_, memory], slot) = (self.pinned.parts(false), Slot::new(self.registry.capacity()));
        // SAFETY: the storage's first registration keeps it alive until the device has closed.
        let keys = unsafe { self.device.register(slot.into(), memory, Access::empty()) }?;
        self.pinned.late_key = Some(keys.local);
        Ok(())
    }

    /// Registers a buffer's whole capacity, for the device alone.
    pub(in crate::rc) fn register_private(
        &mut self,
        buffer: &Buffer,
        usage: Use,
    ) -> Result<Slot, SetupError> {
        // SAFETY: the lease is the buffer's, and peers get no access to it.
        let (slot, _) =
            unsafe { self.register_range(buffer.whole(), &buffer.lease, usage, Access::empty()) }?;
        if usage == Use::ReadOnly {
            self.registry[slot].purpose = Purpose::ReadOnlyBuffer;
        }
        Ok(slot)
    }

    /// Registers a region for `access` by peers, and notes that in the region.
    pub(in crate::rc) fn register_exposed(
        &mut self,
        region: &mut Region,
        access: Access,
    ) -> Result<(Slot, MemoryKeys), SetupError> {
        let Some(vacant) = region.exposures.iter_mut().find(|slot| slot.is_none()) else {
            let remedy = "MAX_DEVICES ifaces expose it already; revoke it on one";
            return Err(SetupError::invalid("exposing a region", remedy));
        };
        let usage = if region.is_read_only { Use::ReadOnly } else { Use::ReadWrite };
        self.note_growth(region.buffer.capacity());
        // SAFETY: the lease is the region's, which lends no reference until this exposure has been
        // revoked.
        let (slot, keys) = unsafe {
            self.register_range(region.buffer.raw(), &region.buffer.lease, usage, access)
        }?;
        self.registry[slot].purpose = Purpose::Region;
        *vacant = Some(self.registry.exposure(slot));
        Ok((slot, keys))
    }

    /// # Safety
    /// As for [`DeviceOps::register`].
    pub(in crate::rc) unsafe fn register_unowned(
        &mut self,
        memory: NonNull<[u8]>,
        usage: Use,
        access: Access,
    ) -> Result<RemoteKey, SetupError> {
        // SAFETY: the caller's promise.
        let (slot, keys) = unsafe { self.register_range(memory, &Lease::STATIC, usage, access) }?;
        self.registry[slot].purpose = Purpose::Transfer;
        Ok(RemoteKey::new(
            keys.iova(memory),
            memory.len() as u64,
            keys,
            access,
            AtomicMode::Device,
            slot,
        ))
    }

    /// Registers `memory` with the device, and records it.
    ///
    /// # Safety
    /// As for [`DeviceOps::register`], given that the registration keeps what `lease` does alive.
    unsafe fn register_range(
        &mut self,
        memory: NonNull<[u8]>,
        lease: &Lease,
        usage: Use,
        access: Access,
    ) -> Result<(Slot, MemoryKeys), SetupError> {
        self.check_open("registering memory")?;
        let limit = self.registry.capacity() as u64 - 1;
        let remedy = "all are in use; deregister or revoke one, or raise max_registrations";
        let full = SetupError::new(SetupErrorKind::Exhausted, "registering memory", remedy);
        let attempt = |iface: &mut Self| {
            let claimed = iface.registry.claim();
            let (token, entry) = claimed.ok_or(full.with_value(limit, "registrations"))?;
            // SAFETY: the caller's promise.
            let keys = unsafe {
                match usage {
                    Use::ReadOnly => {
                        iface.device.register_read_only(token.slot().into(), memory, access)
                    }
                    Use::ReadWrite => iface.device.register(token.slot().into(), memory, access),
                }
            };
            *entry = Registration::new(memory, keys.unwrap_or_default(), lease);
            keys.map(|keys| (token.slot(), keys))
                .inspect_err(|_| _ = iface.registry.remove(token.slot()))
        };
        match attempt(self) {
            // What the program has dropped may hold the slots, or the memory that may be locked.
            Err(error) if error.kind() == SetupErrorKind::Exhausted => {
                self.allocator_state = None;
                self.release_abandoned_memory();
                attempt(self)
            }
            registered => registered,
        }
    }
}
