//! Short and copied gets, and atomics: their replies land in the iface's own memory.

use super::{Form, Needs};
use crate::collections::Slot;
use crate::device::{AtomicRequest, DeviceOps, Opcode};
use crate::rc::RcIface;
use crate::rc::state::Reply;
use crate::{AtomicMode, Completion, Endpoint, Error, Invalid, Operations, RemoteKey, Resource};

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
            return self.track_nothing(slot, 1).map(Completion);
        }
        let flags = self.admit(slot, Needs { send_buffer, completions: 1, ..Needs::ONE_WORK })?;
        let vacant = self.send_buffers.next_vacant().ok_or(Error::TryAgain(Resource::SendBuffers));
        let buffer = send_buffer.then_some(vacant).transpose()?;
        let (token, operation) = self.track(slot, 1, |iface, operation| {
            let span = match buffer {
                Some(buffer) => iface.pinned.send_buffer(buffer, len),
                None => iface.pinned.scratch(operation, len),
            };
            // SAFETY: the operation holds its scratch, and claims the buffer below.
            unsafe { iface.post(slot, flags, [(Opcode::Read(key.target(false)), &[span])]) }
        })?;

        operation.read_credits = len as u32;
        let (connection, len) = (&mut self.connections[slot], len as u32);
        self.operations[token.slot()].reply = if let Some(buffer) = buffer {
            self.send_buffers.claim();
            connection.send_buffers_held += 1;
            connection.counters.bytes_bcopy += u64::from(len);
            Reply::SendBuffer { slot: buffer, len }
        } else {
            connection.counters.bytes_short += u64::from(len);
            Reply::Scratch { len }
        };
        self.sent_get(slot, len as usize);
        Ok(Completion(token))
    }

    pub(super) fn sent_get(&mut self, slot: Slot, len: usize) {
        self.credits.take_reads(len as u32);
        self.connections[slot].counters.get += 1;
    }

    pub(in crate::rc) fn post_atomic(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        request: AtomicRequest,
    ) -> Result<(), Error> {
        let (slot, opcode) = self.check_atomic(to, key, request)?;
        let flags = self.admit(slot, Needs::ONE_WORK)?;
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
        let flags = self.admit(slot, Needs { completions: 1, ..Needs::ONE_WORK })?;
        let (token, operation) = self.track(slot, 1, |iface, operation| {
            let span = iface.pinned.scratch(operation, request.width());
            // SAFETY: the operation holds its scratch until the work ends.
            unsafe { iface.post(slot, flags, [(opcode, &[span])]) }
        })?;
        operation.reply = Reply::Atomic { width: request.width() as u32 };
        self.connections[slot].counters.atomic += 1;
        Ok(Completion(token))
    }

    #[inline]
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
