//! Operations that hold the caller's buffers until they end.

use super::{Needs, check_len};
use crate::collections::{Slot, Token};
use crate::device::{DeviceOps, Opcode, Span};
use crate::rc::RcIface;
use crate::{
    AmId, Buffer, Completion, Direction, Endpoint, Error, Gather, Invalid, MAX_GATHER, Operations,
    Refused, RemoteKey,
};

/// What to do with the buffers.
#[derive(Clone, Copy, Debug)]
pub enum ZeroCopy<'a> {
    Message { id: AmId, header: &'a [u8] },
    Put { key: &'a RemoteKey },
    PutNotify { key: &'a RemoteKey, id: AmId, notice: &'a [u8] },
    Get { key: &'a RemoteKey },
}

/// The spans of a gather list, with room for a header.
type Spans = heapless::Vec<Span, { MAX_GATHER + 1 }>;

impl<D: DeviceOps> RcIface<D> {
    #[inline]
    pub(in crate::rc) fn send_zero_copy<G: Gather>(
        &mut self,
        endpoint: Endpoint,
        kind: ZeroCopy<'_>,
        buffers: G,
    ) -> Result<Completion, Refused<G>> {
        // SAFETY: the operation is given the buffers before anything else can happen.
        let token = match unsafe { self.post_zero_copy(endpoint, kind, buffers.as_buffers()) } {
            Ok(token) => token,
            Err(error) => return Err(Refused { error, returned: buffers }),
        };
        self.operations.hold(token.slot(), buffers.into_buffers());
        if self.tracer.is_some() {
            self.trace_zero_copy(endpoint, kind, token.slot());
        }
        Ok(Completion(token))
    }

    /// # Safety
    /// On success, the caller moves `buffers` into the operation.
    unsafe fn post_zero_copy(
        &mut self,
        endpoint: Endpoint,
        kind: ZeroCopy<'_>,
        buffers: &[Buffer],
    ) -> Result<Token, Error> {
        let slot = self.connected(endpoint)?;
        let len = buffers.iter().fold(0usize, |len, buffer| len.saturating_add(buffer.len()));
        self.check_zero_copy(slot, kind, len, buffers.len())?;
        let mut spans = Spans::new();
        self.add_spans(&mut spans, buffers)?;
        let message = match kind {
            ZeroCopy::Message { id, header: bytes }
            | ZeroCopy::PutNotify { id, notice: bytes, .. } => {
                Some((self.am_header(slot, id), bytes))
            }
            ZeroCopy::Put { .. } | ZeroCopy::Get { .. } => None,
        };
        let completions = buffers.len().max(1);
        if len == 0 && message.is_none() {
            return self.track_nothing(slot, completions);
        }
        let is_pair = len > 0 && matches!(kind, ZeroCopy::PutNotify { .. });
        let (works, window) = (1 + u16::from(is_pair), message.is_some());
        let flags = self.admit(slot, Needs { works, window, send_buffer: false, completions })?;

        let (token, operation) = self.track(slot, completions, |iface, operation| {
            let (first, rest) = message.unwrap_or_default();
            let head = iface.pinned.scratch(operation, 1 + rest.len());
            // SAFETY: the operation is new, so nothing uses its scratch.
            let scratch = unsafe { iface.pinned.bytes(head) }.iter_mut();
            scratch.zip([first].iter().chain(rest)).for_each(|(to, from)| *to = *from);
            // SAFETY: the operation holds the scratch and the buffers until the work ends.
            unsafe {
                match kind {
                    ZeroCopy::Put { key } => iface.post(
                        slot,
                        flags,
                        [(Opcode::Write(iface.put_target(slot, key)), &spans)],
                    ),
                    ZeroCopy::Get { key } => {
                        iface.post(slot, flags, [(Opcode::Read(key.target(false)), &spans)])
                    }
                    ZeroCopy::PutNotify { key, .. } if is_pair => {
                        let write = Opcode::Write(iface.put_target(slot, key));
                        iface.post(slot, flags, [(write, &spans), (Opcode::Send, &[head])])
                    }
                    ZeroCopy::Message { .. } | ZeroCopy::PutNotify { .. } => {
                        // There is always room for the header. `insert` would bring in `memmove`.
                        let last =
                            spans.iter_mut().fold(head, |new, at| core::mem::replace(at, new));
                        let _ = spans.push(last);
                        iface.post(slot, flags, [(Opcode::Send, &spans)])
                    }
                }
            }
        })?;

        match kind {
            ZeroCopy::Get { .. } => {
                operation.read_credits = len as u32;
                self.sent_get(slot, len);
            }
            ZeroCopy::Put { .. } | ZeroCopy::PutNotify { .. } if len > 0 => self.sent_put(slot),
            _ => {}
        }
        let header_len = message.map_or(0, |(first, rest)| {
            self.connections[slot].record_message(first);
            rest.len()
        });
        self.connections[slot].counters.bytes_zcopy += (header_len + len) as u64;
        Ok(token)
    }

    fn check_zero_copy(
        &self,
        slot: Slot,
        kind: ZeroCopy<'_>,
        len: usize,
        buffers: usize,
    ) -> Result<(), Error> {
        let can = &self.capabilities;
        let mut limit = can.max_gather;
        match kind {
            ZeroCopy::Message { header, .. } => {
                self.require(Operations::AM_ZCOPY)?;
                check_len(header.len(), self.am_limit(slot, can.max_am_header))?;
                check_len(len.saturating_add(header.len()), self.am_limit(slot, can.max_am_zcopy))?;
                limit = can.max_am_gather;
            }
            ZeroCopy::Put { key } => self.check_put(key, len, can.max_put_zcopy)?,
            ZeroCopy::PutNotify { key, notice, .. } => {
                self.check_put(key, len, can.max_put_zcopy)?;
                check_len(notice.len(), self.am_limit(slot, can.max_am_header))?;
            }
            ZeroCopy::Get { key } => self.check_get(key, len, can.max_get_zcopy)?,
        }
        if buffers > limit {
            return Err(Invalid::TooManyBuffers { limit: limit as u8 }.into());
        }
        Ok(())
    }

    /// Adds the spans of buffers whose number and length have been checked.
    #[inline]
    fn add_spans(&self, spans: &mut Spans, buffers: &[Buffer]) -> Result<(), Error> {
        for buffer in buffers.iter().filter(|buffer| !buffer.is_empty()) {
            let (_, registration) = self.registry.covering(buffer).ok_or(Invalid::NotRegistered)?;
            let span = Span::new(buffer.raw().cast(), buffer.len() as u32, registration.keys.local);
            spans.push(span).map_err(|_| Invalid::TooManyBuffers { limit: MAX_GATHER as u8 })?;
        }
        Ok(())
    }

    #[cold]
    fn trace_zero_copy(&self, endpoint: Endpoint, kind: ZeroCopy<'_>, operation: Slot) {
        match kind {
            ZeroCopy::Message { id, header } => {
                let mut parts = heapless::Vec::<&[u8], { MAX_GATHER + 1 }>::from_array([header]);
                // The device only reads the buffers of a message, so the tracer may too.
                self.operations.buffers(operation).for_each(|buffer| _ = parts.push(buffer));
                self.trace(Direction::Sent, endpoint, id, &parts);
            }
            ZeroCopy::PutNotify { id, notice, .. } => {
                self.trace(Direction::Sent, endpoint, id, &[notice]);
            }
            ZeroCopy::Put { .. } | ZeroCopy::Get { .. } => {}
        }
    }
}
