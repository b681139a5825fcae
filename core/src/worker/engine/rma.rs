//! Puts, gets and flushes.

use super::{Engine, Step};
use crate::collections::Slot;
use crate::memory::{Buffers, RemoteKey};
use crate::ops::{Completion, Endpoint, IfaceOps};
use crate::worker::request::Transfer;
use crate::{Error, Invalid, Refused};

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
}
