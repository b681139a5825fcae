//! Letting the device and the peer reach memory.
//!
//! A request's data is handed back only by `conclude`, which waits for its completions and calls
//! [`reclaim_data`](Engine::reclaim_data) first.

use super::Engine;
use crate::collections::Slot;
use crate::device::{AtomicRequest, RemoteAddress};
use crate::memory::{Buffers, RemoteKey};
use crate::ops::{Completion, IfaceOps, Internal};
use crate::proto::MemoryKind;
use crate::unwind::guarded;
use crate::{Access, Error, Region};

impl<I: IfaceOps> Engine<'_, I> {
    /// Has `post` take views of up to `most` of the request's next bytes, and returns how many.
    #[inline]
    pub(super) fn lend_views(
        &mut self,
        slot: Slot,
        most: usize,
        gather: usize,
        post: impl FnOnce(&mut I, Buffers, usize) -> Result<Completion, Error>,
    ) -> Result<usize, Error> {
        let task = &mut self.state.tasks[slot];
        // SAFETY: the request does not end while it awaits a completion, unless the registration
        // that the views rely on has been undone.
        let (views, len) = unsafe { task.data.views(task.transfer.offset, most, gather) };
        let completion =
            guarded(self, |engine| post(engine.iface, views, len), |engine| engine.strand(slot))?;
        self.transfer(slot).has_lent_views = true;
        self.await_completion(slot, completion).map(|()| len)
    }

    /// A post has unwound, so the device may have views whose completion will never be heard of.
    #[cold]
    fn strand(&mut self, slot: Slot) {
        let transfer = self.transfer(slot);
        transfer.is_stranded = true;
        let peer = transfer.peer;
        self.state.note_unwinding();
        self.cut_off(peer, Error::Canceled);
    }

    /// Makes sure that the device can use the request's data, if need be just for this request.
    /// Returns whether it can.
    pub(super) fn register_data(&mut self, slot: Slot) -> bool {
        if self.memory_kind(slot) != MemoryKind::Unregistered {
            return true;
        }
        let task = &mut self.state.tasks[slot];
        task.transfer.has_registered =
            task.data.contiguous().is_some_and(|buffer| self.iface.register(buffer).is_ok());
        task.transfer.has_registered
    }

    /// Exposes the first `len` bytes of the request's data, and nothing else, if it can.
    pub(super) fn expose_data(
        &mut self,
        slot: Slot,
        len: usize,
        access: Access,
    ) -> Option<RemoteKey> {
        let mut region = self.region_of(slot, len)?;
        self.iface.expose(&mut region, access).ok()
    }

    fn region_of(&mut self, slot: Slot, len: usize) -> Option<Region> {
        let buffer =
            self.state.tasks[slot].data.contiguous().filter(|buffer| len <= buffer.raw().len())?;
        // SAFETY: the range is in bounds, the region goes only to the iface, and the request does
        // not end before its exposure has been revoked.
        Some(Region::new(unsafe { buffer.view(0, len) }))
    }

    /// Undoes whatever let the device or the peer reach the request's data. Returns whether it did.
    pub(super) fn reclaim_data(&mut self, slot: Slot) -> bool {
        if let Some(key) = self.transfer(slot).exposure
            && let Some(mut region) = self.region_of(slot, key.len() as usize)
        {
            region.exposures[0] = Some(key.registration());
            if self.iface.revoke(&mut region).is_err() {
                return false;
            }
        }
        let task = &mut self.state.tasks[slot];
        task.transfer.exposure = None;
        if task.transfer.has_registered
            && let Some(buffer) = task.data.contiguous()
        {
            task.transfer.has_registered = self.iface.deregister(buffer).is_err();
            return !task.transfer.has_registered;
        }
        true
    }

    /// Performs a peer's atomic with the CPU, if the word is exposed for that, and gives the old
    /// value.
    pub(super) fn execute_for_peer(
        &mut self,
        registration: u16,
        target: RemoteAddress,
        atomic: AtomicRequest,
    ) -> Option<u64> {
        let word = self.iface.cpu_atomic_target(registration, target, atomic.width(), Internal)?;
        // SAFETY: the word is aligned, and lies in a region that is exposed for this.
        Some(unsafe { atomic.execute(word) })
    }
}
