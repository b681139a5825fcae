//! Binding a memory window, which exposes a part of a registered buffer to one endpoint's peer.

use core::ptr::NonNull;

use crate::collections::Slot;
use crate::device::{DeviceOps, Opcode, Window};
use crate::memory::RemoteKey;
use crate::ops::{Completion, Endpoint, Operations};
use crate::rc::RcIface;
use crate::rc::send::Needs;
use crate::rc::state::{BoundWindow, Purpose, WindowState};
use crate::rc::windows::HAS_WINDOWS;
use crate::{Access, AtomicMode, Buffer, Error, Resource};

impl<D: DeviceOps> RcIface<D> {
    /// The registration of `buffer`, if a window can be bound on it.
    pub(crate) fn bindable(&self, buffer: &Buffer) -> Option<Slot> {
        let has_windows = self.capabilities.operations.contains(Operations::MEMORY_WINDOWS);
        let (slot, entry) =
            (HAS_WINDOWS && has_windows).then(|| self.registry.covering(buffer))??;
        (entry.purpose == Purpose::Buffer).then_some(slot)
    }

    /// Binds a window on `memory`, within `registration`, or gives `None` if there is none to be had.
    /// A message on this endpoint can carry its key at once. For any other, the bind `is_awaited`.
    ///
    /// # Errors
    /// As for a data operation.
    ///
    /// # Safety
    /// As for [`DeviceOps::create_window`], until [`end_transfer`](Self::end_transfer) has ended it.
    pub(crate) unsafe fn bind_window(
        &mut self,
        to: Endpoint,
        (registration, memory): (Slot, NonNull<[u8]>),
        access: Access,
        is_awaited: bool,
    ) -> Result<Option<(RemoteKey, Option<Completion>)>, Error> {
        let slot = self.connected(to)?;
        if !self.settings.device_queues_binds && self.connections[slot].outstanding() > 0 {
            return Err(self.refuse(slot, Resource::SendQueue));
        }
        let flags = self.admit(slot, Needs { completions: is_awaited.into(), ..Needs::ONE_WR })?;
        let Some(window) = self.registry.next_vacant() else { return Ok(None) };
        let wanted = Window::new(slot.into(), registration.into(), memory, access);
        // SAFETY: the caller's promise.
        let created = unsafe { self.device.create_window(window.into(), &wanted) };
        let Ok(keys) = created else { return Ok(None) };
        // SAFETY: it has no SGEs.
        let seq = match unsafe { self.post(slot, flags, [(Opcode::Bind(window.into()), &[])]) } {
            Ok(seq) => seq,
            Err(error @ Error::TryAgain(_)) => {
                self.device.release_window(window.into());
                return Err(error);
            }
            // The QP has stopped, and no peer has the key.
            Err(error) => {
                let _ = self.device.deregister(window.into());
                return Err(error);
            }
        };
        self.connections[slot].counters.bind += 1;
        let (_, entry) = self.registry.claim().ok_or(Error::TryAgain(Resource::Device))?;
        entry.window =
            Some(BoundWindow { endpoint: to.0, state: WindowState::Bound, user_data: 0 });
        let completion =
            is_awaited.then(|| self.track(slot, seq, 1).map(Completion)).transpose()?;
        let (address, len) = (keys.iova(memory), memory.len() as u64);
        let key = RemoteKey::new(address, len, keys, access, AtomicMode::Device, window);
        Ok(Some((key, completion)))
    }
}
