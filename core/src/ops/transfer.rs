//! What the worker needs of an iface beyond the public API, in a handler or outside one.

use core::ptr::NonNull;

use super::{Context, IfaceOps, Internal};
use crate::device::{AtomicRequest, RemoteAddress};
use crate::memory::{MemoryKind, RemoteKey};
use crate::{Access, Buffer, Instant, SetupError};

impl<I: IfaceOps> Context<'_, I> {
    pub(crate) const fn reborrow(&mut self) -> Context<'_, I> {
        Context::new(self.iface)
    }

    pub(crate) fn now(&self) -> Instant {
        self.iface.now()
    }

    pub(crate) fn memory_kind(&self, buffer: &Buffer) -> MemoryKind {
        self.iface.memory_kind(buffer, Internal)
    }

    /// # Safety
    /// As for [`IfaceOps::register_transfer`].
    pub(crate) unsafe fn register_transfer(
        &mut self,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<RemoteKey, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { self.iface.register_transfer(memory, access, Internal) }
    }

    /// Performs a peer's atomic with the CPU if the word is exposed for that, and gives the old value.
    pub(crate) fn execute_cpu_atomic(
        &self,
        registration: u16,
        target: RemoteAddress,
        atomic: AtomicRequest,
    ) -> Option<u64> {
        let word = self.iface.cpu_atomic_target(registration, target, atomic.width(), Internal)?;
        // SAFETY: the word is aligned, and lies in a region that is exposed for this.
        Some(unsafe { atomic.execute(word) })
    }
}
