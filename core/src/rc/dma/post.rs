//! Posting work requests (WRs) whose memory the device uses after the call.

use crate::collections::{Slot, Token};
use crate::device::{DeviceOps, Opcode, PostError, RemoteAddress, Sge, Work, WorkFlags};
use crate::rc::RcIface;
use crate::rc::state::{Reply, Seq};
use crate::{Error, Resource};

/// A send buffer that the device only reads.
#[derive(Debug)]
pub struct SentBuffer(Slot);

impl<D: DeviceOps> RcIface<D> {
    /// Posts admitted WRs as one. The first takes the fence, and the last the other flags.
    ///
    /// # Safety
    /// As for [`DeviceOps::post`]: the caller keeps the SGEs' memory until the last WR ends.
    pub(super) unsafe fn post<const N: usize>(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        wrs: [(Opcode, &[Sge]); N],
    ) -> Result<Seq, Error> {
        let connection = &self.connections[slot];
        let batch: [Work<'_>; N] = core::array::from_fn(|index| {
            let first = if index == 0 { WorkFlags::FENCE } else { WorkFlags::empty() };
            let last = if index == N - 1 { !WorkFlags::FENCE } else { WorkFlags::empty() };
            let id = (connection.posted + (index as u16 + 1)).wr_id(connection.token_bits);
            Work::new(id, flags & (first | last), wrs[index].0, wrs[index].1)
        });
        // SAFETY: the caller's promise.
        match unsafe { self.device.post(slot.into(), &batch) } {
            Ok(()) => {
                let seq = self.posted_data(slot, N as u16, flags);
                if let Some((Opcode::Read(_) | Opcode::Atomic(..), _)) = wrs.last() {
                    self.connections[slot].fence.last_fetch = Some(seq);
                }
                Ok(seq)
            }
            Err(error) => Err(self.on_post_error(slot, error)),
        }
    }

    /// Posts a pure grant, or else an empty write. The caller accounts for it.
    pub(in crate::rc) fn post_control(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        is_grant: bool,
    ) -> Result<(), PostError> {
        let connection = &self.connections[slot];
        let (id, grant) =
            ((connection.posted + 1).wr_id(connection.token_bits), [self.pinned.grant()]);
        let wr = match is_grant {
            true => Work::new(id, flags, Opcode::Send, &grant),
            false => Work::new(id, flags, Opcode::Write(RemoteAddress::default()), &[]),
        };
        // SAFETY: the grant byte is never written after opening.
        unsafe { self.device.post(slot.into(), &[wr]) }
    }

    /// Posts an admitted send or write from a send buffer that `fill` writes, and returns that.
    pub(in crate::rc) fn post_send_buffer(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        target: Option<RemoteAddress>,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<SentBuffer, Error> {
        // The buffer is claimed only once it is posted, so an unwinding `fill` leaks nothing.
        let buffer = self.vacant_send_buffer(slot)?;
        let sge = self.pinned.send_buffer(buffer, len);
        // SAFETY: nothing uses a vacant buffer.
        fill(unsafe { self.pinned.bytes(sge) });
        let opcode = target.map_or(Opcode::Send, Opcode::Write);
        // SAFETY: the buffer is claimed below, until the WR ends.
        let seq = unsafe { self.post(slot, flags, [(opcode, &[sge])]) }?;
        self.send_buffers.insert(seq);
        let connection = &mut self.connections[slot];
        connection.send_buffers.push_back(&mut self.send_buffers, buffer);
        connection.send_buffers_held += 1;
        Ok(SentBuffer(buffer))
    }

    /// The first `len` bytes of a buffer that [`post_send_buffer`](Self::post_send_buffer) has just
    /// returned.
    pub(in crate::rc) fn sent_bytes(&self, SentBuffer(buffer): SentBuffer, len: usize) -> &[u8] {
        let sge = self.pinned.send_buffer(buffer, len);
        // SAFETY: the device only reads it, and reusing it takes `&mut self`.
        unsafe { core::slice::from_raw_parts(sge.start.as_ptr(), sge.len as usize) }
    }

    /// Posts an admitted atomic of `width` bytes, whose old value nobody wants.
    pub(in crate::rc) fn post_discarding(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        opcode: Opcode,
        width: usize,
    ) -> Result<(), Error> {
        // SAFETY: only the device ever touches the discard word.
        unsafe { self.post(slot, flags, [(opcode, &[self.pinned.discard(width)])]) }.map(drop)
    }

    /// Posts an admitted read or atomic, as an operation whose reply of `len` bytes lands in a send
    /// buffer or else in its scratch.
    pub(in crate::rc) fn post_fetch(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        opcode: Opcode,
        len: usize,
        send_buffer: bool,
    ) -> Result<Token, Error> {
        let buffer = send_buffer.then(|| self.vacant_send_buffer(slot)).transpose()?;
        let (token, operation) = self.track(slot, 1, |iface, operation| {
            let sge = match buffer {
                Some(buffer) => iface.pinned.send_buffer(buffer, len),
                None => iface.pinned.scratch(operation, len),
            };
            // SAFETY: the operation holds its scratch, and claims the buffer below.
            unsafe { iface.post(slot, flags, [(opcode, &[sge])]) }
        })?;
        let len = len as u32;
        operation.reply = match (buffer, opcode) {
            (Some(buffer), _) => Reply::SendBuffer { slot: buffer, len },
            (None, Opcode::Atomic(..)) => Reply::Atomic { width: len },
            (None, _) => Reply::Scratch { len },
        };
        if send_buffer {
            self.send_buffers.claim();
            self.connections[slot].send_buffers_held += 1;
        }
        Ok(token)
    }

    fn vacant_send_buffer(&mut self, slot: Slot) -> Result<Slot, Error> {
        self.send_buffers
            .next_vacant()
            .filter(|&buffer| {
                self.pinned.is_registered(buffer) || self.register_late_buffers().is_ok()
            })
            .ok_or_else(|| self.refuse(slot, Resource::SendBuffers))
    }
}
