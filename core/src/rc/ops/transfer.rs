//! What the worker needs of an iface beyond the public API, in a handler or outside one.

use core::ptr::NonNull;

use super::{Context, Endpoint, EndpointOps, IfaceOps, Internal};
use crate::collections::Slot;
use crate::device::{AtomicRequest, DeviceOps, RemoteAddress};
use crate::memory::{MemoryKind, RemoteKey};
use crate::rc::Use;
use crate::rc::state::Purpose;
use crate::{Access, Buffer, Instant, SetupError};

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
        let slot = Slot::new(registration.into());
        let word =
            self.engine(Internal).registry.cpu_atomic_target(slot, target, atomic.width())?;
        // SAFETY: the word is aligned, and lies in a region that is exposed for this.
        Some(unsafe { atomic.execute(word) })
    }
}
