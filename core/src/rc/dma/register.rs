//! Registering memory. Each registration holds an anchor, so the memory outlives it.

use core::ptr::NonNull;

use crate::collections::Slot;
use crate::device::{DeviceOps, MemoryKeys};
use crate::memory::Anchor;
use crate::rc::RcIface;
use crate::rc::state::Registration;
use crate::{Access, Buffer, Region, SetupError, SetupErrorKind};

impl<D: DeviceOps> RcIface<D> {
    /// Registers the iface's own buffers and, unless it receives in place, gives them to the device.
    #[inline]
    pub(in crate::rc) fn enroll_pinned(
        &mut self,
        segment_size: usize,
        in_place: bool,
    ) -> Result<(), SetupError> {
        let own = self.pinned.buffer();
        let (memory, anchor) = (own.whole(), own.lease().anchor());
        // SAFETY: the anchor keeps the storage alive, and peers get no access to it.
        self.pinned.key = unsafe { self.enroll(memory, anchor, Access::empty(), false) }?.1.local;
        self.receives.pool = self.pinned.receive_pool(segment_size);
        if !in_place {
            // SAFETY: the iface holds a lease on its own buffers, so they stay registered.
            unsafe { self.device.attach_receive_pool(self.receives.pool) }?;
        }
        Ok(())
    }

    /// Registers a buffer's whole capacity, for the device alone.
    #[inline]
    pub(in crate::rc) fn enroll_private(
        &mut self,
        buffer: &Buffer,
    ) -> Result<(Slot, MemoryKeys), SetupError> {
        // SAFETY: the anchor keeps the memory alive, and peers get no access to it.
        unsafe { self.enroll(buffer.whole(), buffer.lease().anchor(), Access::empty(), false) }
    }

    /// Registers a region for `access` by peers, and notes that in the region.
    #[inline]
    pub(in crate::rc) fn enroll_exposed(
        &mut self,
        region: &mut Region,
        access: Access,
    ) -> Result<(Slot, MemoryKeys), SetupError> {
        let Some(vacant) = region.exposures.iter_mut().find(|slot| slot.is_none()) else {
            let remedy = "four ifaces expose it already; revoke it on one";
            return Err(SetupError::invalid("exposing a region", remedy));
        };
        let (memory, anchor) = (region.buffer.raw(), region.buffer.lease().anchor());
        // SAFETY: the anchor keeps the memory alive, and the region lends no reference until this
        // exposure has been revoked.
        let (slot, keys) = unsafe { self.enroll(memory, anchor, access, true) }?;
        *vacant = Some(slot);
        Ok((slot, keys))
    }

    /// Registers `memory` with the device, and records it.
    ///
    /// # Safety
    /// As for [`DeviceOps::register`], given that `anchor` is held until the end.
    unsafe fn enroll(
        &mut self,
        memory: NonNull<[u8]>,
        anchor: Anchor,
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
                let (range, anchor) = (Registration::range_of(memory), Some(anchor));
                *entry = Registration { range, keys, takes_cpu_atomics: false, exposed, anchor };
                Ok((token.slot(), keys))
            }
            Err(error) => {
                self.registry.remove(token.slot());
                Err(error)
            }
        }
    }
}
