//! Registering memory. Each registration holds a device reference, so the memory outlives it.

use core::ptr::NonNull;

use crate::collections::Slot;
use crate::device::{DeviceOps, MemoryKeys};
use crate::memory::{DeviceRef, Lease, RemoteKey};
use crate::rc::RcIface;
use crate::rc::state::Registration;
use crate::{Access, AtomicMode, Buffer, Region, SetupError, SetupErrorKind};

impl<D: DeviceOps> RcIface<D> {
    /// Registers the iface's own buffers, and attaches them unless the device receives in place.
    pub(in crate::rc) fn register_pinned(
        &mut self,
        segment_size: usize,
        in_place: bool,
    ) -> Result<(), SetupError> {
        let ([memory, _], device_ref) =
            (self.pinned.parts(), self.pinned.memory.lease().device_ref());
        // SAFETY: the device reference keeps the storage alive, and peers get no access to it.
        self.pinned.key =
            unsafe { self.register_range(memory, device_ref, Access::empty(), false) }?.1.local;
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
        let ([_, memory], slot) = (self.pinned.parts(), Slot::new(self.registry.capacity()));
        // SAFETY: the storage's first registration keeps it alive until the device has closed.
        let keys = unsafe { self.device.register(slot.into(), memory, Access::empty()) }?;
        self.pinned.late_key = Some(keys.local);
        Ok(())
    }

    /// Registers a buffer's whole capacity, for the device alone.
    pub(in crate::rc) fn register_private(
        &mut self,
        buffer: &Buffer,
    ) -> Result<(Slot, MemoryKeys), SetupError> {
        // SAFETY: the device reference keeps the memory alive, and peers get no access to it.
        unsafe {
            self.register_range(buffer.whole(), buffer.lease().device_ref(), Access::empty(), false)
        }
    }

    /// Registers a region for `access` by peers, and notes that in the region.
    pub(in crate::rc) fn register_exposed(
        &mut self,
        region: &mut Region,
        access: Access,
    ) -> Result<(Slot, MemoryKeys), SetupError> {
        let Some(vacant) = region.exposures.iter_mut().find(|slot| slot.is_none()) else {
            let remedy = "four ifaces expose it already; revoke it on one";
            return Err(SetupError::invalid("exposing a region", remedy));
        };
        let (memory, device_ref) = (region.buffer.raw(), region.buffer.lease().device_ref());
        // SAFETY: the device reference keeps the memory alive, and the region lends no reference
        // until this exposure has been revoked.
        let (slot, keys) = unsafe { self.register_range(memory, device_ref, access, true) }?;
        *vacant = Some(slot);
        Ok((slot, keys))
    }

    /// # Safety
    /// As for [`IfaceOps::register_transfer`](crate::ops::IfaceOps::register_transfer).
    pub(in crate::rc) unsafe fn register_unowned(
        &mut self,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<RemoteKey, SetupError> {
        // SAFETY: the caller's promise.
        let (slot, keys) =
            unsafe { self.register_range(memory, Lease::STATIC.device_ref(), access, false) }?;
        let address = memory.cast::<u8>().expose_provenance().get() as u64;
        Ok(RemoteKey::new(address, memory.len() as u64, keys, access, AtomicMode::Device, slot))
    }

    /// Registers `memory` with the device, and records it.
    ///
    /// # Safety
    /// As for [`DeviceOps::register`], given that `device_ref` is held until the end.
    unsafe fn register_range(
        &mut self,
        memory: NonNull<[u8]>,
        device_ref: DeviceRef,
        access: Access,
        exposed: bool,
    ) -> Result<(Slot, MemoryKeys), SetupError> {
        self.check_open("registering memory")?;
        if self.registry.available() == 0 {
            self.release_abandoned_memory();
        }
        let limit = self.registry.capacity() as u64 - 1;
        let Some((token, entry)) = self.registry.claim() else {
            let remedy = "all are in use; deregister or revoke one, or raise max_registrations";
            let error = SetupError::new(SetupErrorKind::Exhausted, "registering memory", remedy);
            return Err(error.with_value(limit, "registrations"));
        };
        // SAFETY: the caller's promise.
        match unsafe { self.device.register(token.slot().into(), memory, access) } {
            Ok(keys) => {
                let (range, device_ref) = (Registration::range_of(memory), Some(device_ref));
                *entry =
                    Registration { range, keys, takes_cpu_atomics: false, exposed, device_ref };
                Ok((token.slot(), keys))
            }
            Err(error) => {
                self.registry.remove(token.slot());
                Err(error)
            }
        }
    }
}
