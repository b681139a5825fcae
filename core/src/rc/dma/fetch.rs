//! Short and copied gets, and atomics: their replies land in the iface's own memory.

use super::Form;
use crate::collections::Slot;
use crate::device::{AtomicRequest, DeviceOps, Opcode};
use crate::memory::RemoteKey;
use crate::ops::{Completion, Endpoint, Operations};
use crate::rc::RcIface;
use crate::rc::send::Needs;
use crate::rc::state::Reply;
use crate::{AtomicMode, Error, Invalid};

impl<D: DeviceOps> RcIface<D> {
    pub(in crate::rc) fn send_get(
        &mut self,
        from: Endpoint,
        key: &RemoteKey,
        form: Form,
        len: usize,
    ) -> Result<Completion, Error> {
        let slot = self.connected(from)?;
        let (limit, send_buffer) = match form {
            Form::Short => (self.capabilities.max_get_short, false),
            Form::Bcopy => (self.capabilities.max_get_bcopy, true),
        };
        self.check_get(key, len, limit)?;
        if len == 0 {
            return self.track_empty(slot, 1).map(Completion);
        }
        let flags =
            self.admit(slot, Needs { send_buffer, completions: 1, get: true, ..Needs::ONE_WR })?;
        let operation = self.vacant_operation()?;
        let (sge, reply) = if send_buffer {
            let buffer = self.vacant_send_buffer(slot)?;
            (
                self.pinned.send_buffer(buffer, len),
                Reply::SendBuffer { slot: buffer, len: len as u32 },
            )
        } else {
            (self.pinned.scratch(operation, len), Reply::Scratch { len: len as u32 })
        };
        // SAFETY: the operation holds its scratch, and claims the buffer below.
        let seq = unsafe { self.post(slot, flags, [(Opcode::Read(key.target(false)), &[sge])]) }?;
        if send_buffer {
            self.send_buffers.claim();
            self.connections[slot].send_buffers_held += 1;
        }
        let token = self.track(slot, seq, 1)?;
        self.operations[operation].reply = reply;
        *form.bytes(&mut self.connections[slot].counters) += len as u64;
        self.sent_get(slot, operation, len);
        Ok(Completion(token))
    }

    pub(in crate::rc) fn post_atomic(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        request: AtomicRequest,
    ) -> Result<(), Error> {
        let (slot, opcode) = self.check_atomic(to, key, request)?;
        let flags = self.admit(slot, Needs::ONE_WR)?;
        // SAFETY: only the device ever touches the discard word.
        unsafe { self.post(slot, flags, [(opcode, &[self.pinned.discard(request.width())])]) }?;
        self.connections[slot].counters.atomic += 1;
        Ok(())
    }

    pub(in crate::rc) fn fetch_atomic(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        request: AtomicRequest,
    ) -> Result<Completion, Error> {
        let (slot, opcode) = self.check_atomic(to, key, request)?;
        let flags = self.admit(slot, Needs { completions: 1, ..Needs::ONE_WR })?;
        let (operation, width) = (self.vacant_operation()?, request.width());
        // SAFETY: the operation holds its scratch.
        let seq = unsafe {
            self.post(slot, flags, [(opcode, &[self.pinned.scratch(operation, width)])])
        }?;
        let token = self.track(slot, seq, 1)?;
        self.operations[operation].reply = Reply::Atomic { width: width as u32 };
        self.connections[slot].counters.atomic += 1;
        Ok(Completion(token))
    }

    fn check_atomic(
        &self,
        to: Endpoint,
        key: &RemoteKey,
        request: AtomicRequest,
    ) -> Result<(Slot, Opcode), Error> {
        let (slot, can) = (self.connected(to)?, &self.capabilities);
        if !can.atomics(request.width()).contains(request.kind()) {
            return Err(Error::Unsupported);
        }
        key.permit_atomic(request.width())?;
        if key.atomic_mode() == AtomicMode::Cpu && !can.operations.contains(Operations::CPU_ATOMICS)
        {
            return Err(Invalid::AtomicMode.into());
        }
        // Under relaxed ordering, only the strict key keeps an atomic behind earlier puts.
        Ok((slot, Opcode::Atomic(key.target(true), request)))
    }
}
