//! Posting the caller's buffers, which the operation then holds.

use crate::collections::Token;
use crate::device::{DeviceOps, Opcode, Sge};
use crate::memory::{Gather, MAX_GATHER};
use crate::ops::{Completion, Endpoint};
use crate::rc::RcIface;
use crate::rc::send::{Needs, ZeroCopy};
use crate::{Buffer, Error, Invalid, Refused};

/// The SGEs of a gather list, with room for a header.
type Sges = heapless::Vec<Sge, { MAX_GATHER + 1 }>;

impl<D: DeviceOps> RcIface<D> {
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
            self.trace_zero_copy(endpoint, kind, Completion(token));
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
        let mut sges = Sges::new();
        self.add_sges(&mut sges, buffers)?;
        let message = match kind {
            ZeroCopy::Message { id, header: bytes }
            | ZeroCopy::PutNotify { id, notice: bytes, .. } => {
                Some((self.am_header(slot, id), bytes))
            }
            ZeroCopy::Put { .. } | ZeroCopy::Get { .. } => None,
        };
        let completions = buffers.len().max(1);
        if len == 0 && message.is_none() {
            return self.track_empty(slot, completions);
        }
        let is_pair = len > 0 && matches!(kind, ZeroCopy::PutNotify { .. });
        let (wrs, window) = (1 + u16::from(is_pair), message.is_some());
        let get = matches!(kind, ZeroCopy::Get { .. });
        let flags =
            self.admit(slot, Needs { wrs, window, send_buffer: false, completions, get })?;

        let (token, _) = self.track(slot, completions, |iface, operation| {
            let (first, rest) = message.unwrap_or_default();
            let head = iface.pinned.scratch(operation, 1 + rest.len());
            // SAFETY: the operation is new, so nothing uses its scratch.
            let scratch = unsafe { iface.pinned.bytes(head) }.iter_mut();
            scratch.zip([first].iter().chain(rest)).for_each(|(to, from)| *to = *from);
            // SAFETY: the operation holds the scratch and the buffers until the WR ends.
            unsafe {
                match kind {
                    ZeroCopy::Put { key } => {
                        let write = Opcode::Write(iface.put_target(slot, key));
                        iface.post(slot, flags, [(write, &sges)])
                    }
                    ZeroCopy::Get { key } => {
                        iface.post(slot, flags, [(Opcode::Read(key.target(false)), &sges)])
                    }
                    ZeroCopy::PutNotify { key, .. } if is_pair => {
                        let write = Opcode::Write(iface.put_target(slot, key));
                        iface.post(slot, flags, [(write, &sges), (Opcode::Send, &[head])])
                    }
                    ZeroCopy::Message { .. } | ZeroCopy::PutNotify { .. } => {
                        // There is always room for the header. `insert` would bring in `memmove`.
                        let last =
                            sges.iter_mut().fold(head, |new, at| core::mem::replace(at, new));
                        let _ = sges.push(last);
                        iface.post(slot, flags, [(Opcode::Send, &sges)])
                    }
                }
            }
        })?;

        self.count_zero_copy(slot, token.slot(), kind, len, message);
        Ok(token)
    }

    /// Adds the SGEs of buffers whose number and length have been checked.
    fn add_sges(&self, sges: &mut Sges, buffers: &[Buffer]) -> Result<(), Error> {
        for buffer in buffers.iter().filter(|buffer| !buffer.is_empty()) {
            let (_, registration) = self.registry.covering(buffer).ok_or(Invalid::NotRegistered)?;
            let sge = Sge::new(buffer.raw().cast(), buffer.len() as u32, registration.keys.local);
            sges.push(sge).map_err(|_| Invalid::TooManyBuffers { limit: MAX_GATHER as u8 })?;
        }
        Ok(())
    }
}
