//! Posting the caller's buffers, which the operation then holds until it ends.

use crate::collections::{Slot, Token};
use crate::device::{DeviceOps, MemoryKeys, Opcode, Sge};
use crate::memory::{Gather, MAX_GATHER, RemoteKey};
use crate::ops::{AmId, Completion, Direction, Endpoint, EndpointOps, Operations};
use crate::rc::RcIface;
use crate::rc::send::{Needs, check_len};
use crate::unwind::guarded;
use crate::{Buffer, Error, Invalid, Refused};

/// Where the buffers go, or come from.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// Into the message, behind its header.
    Message,
    Put(&'a RemoteKey),
    Get(&'a RemoteKey),
}

/// The id and the header of the message that an operation sends, if it sends one.
type Header<'a> = Option<(AmId, &'a [u8])>;

impl<D: DeviceOps> RcIface<D> {
    pub(in crate::rc) fn send_zero_copy<G: Gather>(
        &mut self,
        to: Endpoint,
        payload: Payload<'_>,
        header: Header<'_>,
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        // SAFETY: the operation is given the buffers before anything else can happen.
        let token = match unsafe { self.post_zero_copy(to, payload, header, buffers.as_buffers()) }
        {
            Ok(token) => token,
            Err(error) => return Err(Refused { error, returned: buffers }),
        };
        self.operations.hold(token.slot(), buffers.into_buffers());
        if let (Some(_), Some((id, header))) = (self.tracer, header) {
            let trace = |iface: &mut Self| {
                let mut parts = heapless::Vec::<&[u8], { MAX_GATHER + 1 }>::from_array([header]);
                if let Payload::Message = payload {
                    // The device only reads the buffers of a message, so the tracer may too.
                    iface.operations.buffers(token.slot()).for_each(|part| _ = parts.push(part));
                }
                iface.trace(Direction::Sent, to, id, &parts);
            };
            // If the tracer unwinds, the program never gets the handle.
            guarded(self, trace, |iface| _ = iface.abandon(Completion(token)));
        }
        Ok(Completion(token))
    }

    /// # Safety
    /// On success, the caller moves `buffers` into the operation.
    unsafe fn post_zero_copy(
        &mut self,
        to: Endpoint,
        payload: Payload<'_>,
        header: Header<'_>,
        buffers: &[Buffer],
    ) -> Result<Token, Error> {
        let slot = self.connected(to)?;
        let len = buffers.iter().fold(0usize, |len, buffer| len.saturating_add(buffer.len()));
        let header_len = header.map_or(0, |(_, bytes)| bytes.len());
        self.check_zero_copy(slot, payload, header_len, len, buffers.len())?;
        // The first is a place for the header's.
        let mut sges = heapless::Vec::<_, { MAX_GATHER + 1 }>::from_array([self.pinned.grant()]);
        for buffer in buffers.iter().filter(|buffer| !buffer.is_empty()) {
            let registration = self.registry.for_posting(buffer).ok_or(Invalid::NotRegistered)?;
            let MemoryKeys { local: key, iova_offset, .. } = registration.keys;
            let sge =
                Sge { start: buffer.raw().cast(), len: buffer.len() as u32, key, iova_offset };
            // Their number has been checked.
            let _ = sges.push(sge);
        }
        let completions = buffers.len().max(1);
        if len == 0 && header.is_none() {
            return self.track_empty(slot, completions);
        }
        let (window, get) = (header.is_some(), matches!(payload, Payload::Get(_)));
        let wrs = 1 + u16::from(window && len > 0 && matches!(payload, Payload::Put(_)));
        let sent = match payload {
            Payload::Message => 1 + header_len + len,
            Payload::Put(_) => len,
            Payload::Get(_) => 0,
        };
        let needs = Needs { wrs, len: sent, window, send_buffer: false, completions, get };
        let flags = self.admit(slot, needs)?;
        let rma = match payload {
            Payload::Put(key) if len > 0 => Some(Opcode::Write(self.put_target(slot, key))),
            Payload::Get(key) => Some(Opcode::Read(key.target(false))),
            _ => None,
        };

        let operation = self.vacant_operation()?;
        let first_byte = header.map(|(id, _)| self.am_header(slot, id));
        if let (Some((_, bytes)), Some(head)) = (header, sges.first_mut()) {
            *head = self.pinned.scratch(operation, 1 + header_len);
            // SAFETY: nothing uses the scratch of a vacant operation.
            let scratch = unsafe { self.pinned.bytes(*head) }.iter_mut();
            scratch.zip(first_byte.iter().chain(bytes)).for_each(|(to, from)| *to = *from);
        }
        let (head, data) = sges.split_at_checked(1).unwrap_or_default();
        // SAFETY: the operation holds the scratch and the buffers until the last WR ends.
        let seq = unsafe {
            match rma {
                None => self.post(slot, flags, [(Opcode::Send, &sges)]),
                Some(put) if window => self.post(slot, flags, [(put, data), (Opcode::Send, head)]),
                Some(rma) => self.post(slot, flags, [(rma, data)]),
            }
        }?;
        let token = self.track(slot, seq, completions)?;

        match rma {
            Some(Opcode::Read(_)) => self.sent_get(slot, operation, len),
            Some(_) => self.sent_put(slot),
            None => {}
        }
        let connection = &mut self.connections[slot];
        if let Some(first_byte) = first_byte {
            connection.record_message(first_byte);
        }
        connection.counters.bytes_zcopy += (header_len + len) as u64;
        Ok(token)
    }

    fn check_zero_copy(
        &self,
        slot: Slot,
        payload: Payload<'_>,
        header_len: usize,
        len: usize,
        buffers: usize,
    ) -> Result<(), Error> {
        let can = &self.capabilities;
        match payload {
            Payload::Message => self.require(Operations::AM_ZCOPY)?,
            Payload::Put(key) => self.check_put(key, len, can.max_put_zcopy)?,
            Payload::Get(key) => self.check_get(key, len, can.max_get_zcopy)?,
        }
        check_len(header_len, self.am_limit(slot, can.max_am_header))?;
        let mut limit = can.max_gather;
        if let Payload::Message = payload {
            check_len(len.saturating_add(header_len), self.am_limit(slot, can.max_am_zcopy))?;
            limit = can.max_am_gather;
        }
        if buffers > limit {
            return Err(Invalid::TooManyBuffers { limit: limit as u8 }.into());
        }
        Ok(())
    }
}
