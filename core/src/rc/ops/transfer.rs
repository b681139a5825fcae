//! What the worker needs of an iface beyond the public API, in a handler or outside one.

use core::ptr::NonNull;

use super::{AmId, Context, Endpoint, EndpointOps, IfaceOps, Internal};
use crate::device::{AtomicRequest, DeviceOps, RemoteAddress, read_shared, write_shared};
use crate::memory::{MemoryKind, RemoteKey};
use crate::rc::Use;
use crate::rc::state::Purpose;
use crate::{Access, Buffer, Error, Instant, Invalid, SetupError};

impl<I: IfaceOps> Context<'_, I> {
    pub(crate) const fn reborrow(&mut self) -> Context<'_, I> {
        Context::new(self.iface)
    }

    pub(crate) fn now(&self) -> Instant {
        self.iface.now()
    }

    pub(crate) fn memory_kind(&self, buffer: &Buffer) -> MemoryKind {
        match self.engine(Internal).registry.covering(buffer) {
            None => MemoryKind::Unregistered,
            Some((_, entry)) if entry.keys.is_own_memory => MemoryKind::Device,
            Some((_, entry)) if entry.purpose == Purpose::ReadOnlyBuffer => MemoryKind::ReadOnly,
            Some(_) => MemoryKind::Registered,
        }
    }

    pub(crate) fn prefers_messages(&mut self, endpoint: Endpoint, len: usize) -> bool {
        let iface = self.engine_mut(Internal);
        iface.connected(endpoint).is_ok_and(|slot| iface.device.prefers_messages(slot.into(), len))
    }

    pub(crate) fn needs_peer(&mut self, endpoint: Endpoint, key: Option<RemoteKey>) -> bool {
        let (iface, target) = (self.engine_mut(Internal), key.map(|key| key.target(false)));
        iface.connected(endpoint).is_ok_and(|slot| iface.device.needs_peer(slot.into(), target))
    }

    /// Registers memory for one transfer: for the device, and for `access` by the peer.
    ///
    /// # Safety
    /// As for [`DeviceOps::register`](crate::device::DeviceOps::register).
    pub(crate) unsafe fn register_transfer(
        &mut self,
        memory: NonNull<[u8]>,
        usage: Use,
        access: Access,
    ) -> Result<RemoteKey, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { self.engine_mut(Internal).register_unowned(memory, usage, access) }
    }

    /// Performs a peer's atomic with the CPU if the word is exposed for that, and gives the old value.
    pub(crate) fn execute_cpu_atomic(
        &self,
        registration: u16,
        target: RemoteAddress,
        atomic: AtomicRequest,
    ) -> Option<u64> {
        let (registry, width) = (&self.engine(Internal).registry, atomic.width());
        let word = registry.cpu_target((registration, target), width, Access::ATOMIC)?;
        if !word.addr().get().is_multiple_of(width) {
            return None;
        }
        // SAFETY: the word is aligned, and lies in a region that is exposed for this.
        Some(unsafe { atomic.execute(word) })
    }

    /// Stores a peer's `bytes` at `place`, which is a registration's slot and an address in that.
    ///
    /// # Errors
    /// [`Invalid::AccessDenied`] unless all of them lie in a region that is exposed for writing.
    pub(crate) fn write_exposed(
        &self,
        place: (u16, RemoteAddress),
        bytes: &[u8],
    ) -> Result<(), Invalid> {
        let to = self.engine(Internal).registry.cpu_target(place, bytes.len(), Access::WRITE);
        let to = to.ok_or(Invalid::AccessDenied)?;
        // SAFETY: the range lies in a region that is exposed for writing. Its registration keeps it
        // alive, and no reference covers it.
        unsafe { write_shared(to.as_ptr(), bytes) };
        Ok(())
    }

    /// Reads up to `len` more bytes of a long message's payload straight to `place`.
    ///
    /// # Errors
    /// As for [`write_exposed`](Self::write_exposed).
    pub(crate) fn read_into_exposed(
        &mut self,
        place: (u16, RemoteAddress),
        len: usize,
    ) -> Result<(), Invalid> {
        let engine = self.engine_mut(Internal);
        let to =
            engine.registry.cpu_target(place, len, Access::WRITE).ok_or(Invalid::AccessDenied)?;
        // SAFETY: as in `write_exposed`.
        unsafe { engine.read_payload(NonNull::slice_from_raw_parts(to, len)) };
        Ok(())
    }

    /// As [`am_exposed`](Self::am_exposed), in a long message.
    pub(crate) fn am_long_exposed(
        &mut self,
        to: Endpoint,
        (id, header): (AmId, [&[u8]; 2]),
        (place, wanted): ((u16, RemoteAddress), usize),
        len: usize,
    ) -> Result<(), Error> {
        let engine = self.engine_mut(Internal);
        let from = engine.registry.cpu_target(place, wanted.max(len), Access::READ);
        let payload = NonNull::slice_from_raw_parts(from.ok_or(Invalid::AccessDenied)?, len);
        // SAFETY: as in `am_exposed`.
        unsafe { engine.send_long(to, id, header, payload) }
    }

    /// Sends `header`, and behind it a copy of the first `len` of the `wanted` bytes at `place`.
    ///
    /// # Errors
    /// [`Invalid::AccessDenied`] unless all that are wanted lie in a region that is exposed for
    /// reading, or as for [`am_bcopy`](EndpointOps::am_bcopy).
    pub(crate) fn am_exposed(
        &mut self,
        to: Endpoint,
        (id, header): (AmId, &[u8]),
        (place, wanted): ((u16, RemoteAddress), usize),
        len: usize,
    ) -> Result<(), Error> {
        let from = self.engine(Internal).registry.cpu_target(place, wanted.max(len), Access::READ);
        let from = from.ok_or(Invalid::AccessDenied)?;
        self.am_bcopy(to, id, header.len() + len, |message| {
            let (head, payload) = message.split_at_mut(header.len());
            head.copy_from_slice(header);
            // SAFETY: `len` bytes lie in an exposed region, which no exclusive reference covers.
            // Sending ends no registration, so the region is still alive.
            unsafe { read_shared(from.as_ptr(), &mut payload[..len]) };
        })
    }
}
