//! Puts, gets and flushes, and lending a request's data to the device.

use super::{Engine, Step};
use crate::collections::Slot;
use crate::proto::MemoryKind;
use crate::worker::data::Buffers;
use crate::worker::request::Transfer;
use crate::{Access, Completion, Endpoint, Error, IfaceOps, Invalid, Refused, Region, RemoteKey};

impl Transfer {
    /// The length of its next fragment.
    #[inline]
    pub(super) fn next_len(&self) -> usize {
        self.remaining().min(self.fragment)
    }

    /// Where its next fragment goes to, or comes from.
    #[inline]
    fn next_key(&self) -> Result<RemoteKey, Invalid> {
        Ok(self.key.ok_or(Invalid::AccessDenied)?.at(self.offset as u64))
    }

    /// Notes that `len` more bytes have been posted.
    #[inline]
    pub(super) fn moved(&mut self, len: usize) -> Step {
        self.has_begun = true;
        self.offset += len;
        Step::unless_more(self.remaining())
    }
}

impl<I: IfaceOps> Engine<'_, I> {
    pub(super) fn put_copy(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let task = &mut self.state.tasks[slot];
        let (key, offset, len) =
            (task.transfer.next_key()?, task.transfer.offset, task.transfer.next_len());
        self.iface.put_bcopy(to, key, len, |bytes| task.data.read(offset, bytes))?;
        Ok(task.transfer.moved(len))
    }

    pub(super) fn get_copy(&mut self, slot: Slot, from: Endpoint) -> Result<Step, Error> {
        let (key, len) = (self.transfer(slot).next_key()?, self.transfer(slot).next_len());
        let completion = match len <= self.iface.capabilities().max_get_short {
            true => self.iface.get_short(from, key, len)?,
            false => self.iface.get_bcopy(from, key, len)?,
        };
        self.await_completion(slot, completion)?;
        Ok(self.transfer(slot).moved(len))
    }

    /// Puts or gets the next fragment with no copy.
    #[inline]
    pub(super) fn move_in_place(
        &mut self,
        slot: Slot,
        endpoint: Endpoint,
        post: impl FnOnce(&mut I, Endpoint, RemoteKey, Buffers) -> Result<Completion, Refused<Buffers>>,
    ) -> Result<Step, Error> {
        let (key, most) = (self.transfer(slot).next_key()?, self.transfer(slot).next_len());
        let gather = self.iface.capabilities().max_gather;
        let len = self.lend_views(slot, most, gather, |iface, views, _| {
            Ok(post(iface, endpoint, key, views)?)
        })?;
        Ok(self.transfer(slot).moved(len))
    }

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
        let completion = post(self.iface, views, len)?;
        task.transfer.has_lent_views = true;
        self.await_completion(slot, completion).map(|()| len)
    }

    pub(super) fn flush(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let peer = self.transfer(slot).peer;
        if self.peer(peer).atomics_sent > 0 {
            return Ok(Step::Hold);
        }
        if let Some(completion) = self.iface.flush(to)? {
            self.await_completion(slot, completion)?;
        }
        if core::mem::take(&mut self.peer(peer).refused_an_atomic) {
            self.transfer(slot).status = Err(Invalid::AccessDenied.into());
        }
        Ok(Step::Next)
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
}
