//! Checking, counting and tracing the operations that hold the caller's buffers until they end.

use super::check_len;
use crate::collections::Slot;
use crate::device::DeviceOps;
use crate::memory::{MAX_GATHER, RemoteKey};
use crate::ops::{AmId, Completion, Direction, Endpoint, EndpointOps, Operations};
use crate::rc::RcIface;
use crate::unwind::guarded;
use crate::{Error, Invalid};

/// What to do with the buffers.
#[derive(Clone, Copy, Debug)]
pub enum ZeroCopy<'a> {
    Message { id: AmId, header: &'a [u8] },
    Put { key: &'a RemoteKey },
    PutNotify { key: &'a RemoteKey, id: AmId, notice: &'a [u8] },
    Get { key: &'a RemoteKey },
}

impl<D: DeviceOps> RcIface<D> {
    pub(in crate::rc) fn check_zero_copy(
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

    /// Accounts for a posted operation of `len` bytes, and for its message's first byte and header.
    pub(in crate::rc) fn count_zero_copy(
        &mut self,
        slot: Slot,
        operation: Slot,
        kind: ZeroCopy<'_>,
        len: usize,
        message: Option<(u8, &[u8])>,
    ) {
        match kind {
            ZeroCopy::Get { .. } => {
                self.operations[operation].read_credits = len as u32;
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
    }

    /// If the tracer unwinds, the program never gets the handle, so the operation is abandoned.
    #[cold]
    pub(in crate::rc) fn trace_zero_copy(
        &mut self,
        endpoint: Endpoint,
        kind: ZeroCopy<'_>,
        completion: Completion,
    ) {
        guarded(
            self,
            |iface| iface.trace_message(endpoint, kind, completion.0.slot()),
            |iface| _ = iface.abandon(completion),
        );
    }

    fn trace_message(&self, endpoint: Endpoint, kind: ZeroCopy<'_>, operation: Slot) {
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
