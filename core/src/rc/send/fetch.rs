//! Short and copied gets, and atomics: their replies land in the iface's own memory.

use super::{Form, Needs};
use crate::collections::Slot;
use crate::device::{AtomicRequest, DeviceOps, Opcode};
use crate::memory::RemoteKey;
use crate::ops::{Completion, Endpoint, Operations};
use crate::rc::RcIface;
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
        let token =
            self.post_fetch(slot, flags, Opcode::Read(key.target(false)), len, send_buffer)?;
        self.operations[token.slot()].read_credits = len as u32;
        *form.bytes(&mut self.connections[slot].counters) += len as u64;
        self.sent_get(slot, len);
        Ok(Completion(token))
    }

    pub(super) fn sent_get(&mut self, slot: Slot, len: usize) {
        self.credits.reads -= len as i64;
        self.connections[slot].reads_held += len as i64;
        self.connections[slot].counters.get += 1;
    }

    pub(in crate::rc) fn post_atomic(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        request: AtomicRequest,
    ) -> Result<(), Error> {
        let (slot, opcode) = self.check_atomic(to, key, request)?;
        let flags = self.admit(slot, Needs::ONE_WR)?;
        self.post_discarding(slot, flags, opcode, request.width())?;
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
        let token = self.post_fetch(slot, flags, opcode, request.width(), false)?;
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
