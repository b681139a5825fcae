//! Reading what the device has written: messages, and the replies of operations.

use crate::collections::Slot;
use crate::device::DeviceOps;
use crate::ops::{Handler, Outcome};
use crate::rc::RcIface;
use crate::rc::receive::Following;
use crate::rc::state::{Operation, Reply};

/// For a big-endian word of 4 or 8 bytes.
fn to_host_order(bytes: &mut [u8]) {
    if let Some(word) = bytes.first_chunk_mut() {
        *word = u64::from_be_bytes(*word).to_ne_bytes();
    } else if let Some(word) = bytes.first_chunk_mut() {
        *word = u32::from_be_bytes(*word).to_ne_bytes();
    }
}

impl<D: DeviceOps> RcIface<D> {
    #[inline]
    pub(in crate::rc) fn poll_receives(&mut self, handler: &mut impl Handler<Self>) -> usize {
        let mut arrivals = 0;
        loop {
            let Some(arrival) = self.device.poll_receive() else {
                self.receive_watermark.saw_empty();
                break;
            };
            arrivals += 1;
            // Before the handler, so that the buffer is not lost if that unwinds.
            if let Some(buffer) = arrival.buffer {
                self.receives.recycle(buffer);
            }
            // SAFETY: the device leaves the bytes alone until it is polled, armed, refilled or
            // closed, or a QP is destroyed, and a `Context` can do none of those.
            let bytes = unsafe { arrival.bytes.as_ref() };
            let source = self.on_arrival(&arrival, bytes, handler);
            if !arrival.more {
                break;
            }
            if arrivals >= self.settings.rx_max_poll {
                self.timers.count_backlog(arrivals - 1);
                break;
            }
            if let Some(source) = source.filter(|_| arrival.has_burst) {
                let mut taken = 0;
                handler.on_burst(source, Following(self, &mut taken));
                arrivals += taken;
                // The handler may have what it was waiting for, and a burst is enough for one call.
                if taken > 0 {
                    self.timers.count_backlog(taken);
                    break;
                }
            }
        }
        if self.receives.needs_refill() {
            self.refill();
        }
        arrivals
    }

    #[inline(never)]
    pub(in crate::rc) fn refill(&mut self) {
        // SAFETY: the buffers are idle ones of the attached pool, and no handler is running.
        self.receives.refill(|buffers| unsafe { self.device.post_receives(buffers) });
    }

    /// Frees an operation, if it has ended.
    pub(in crate::rc) fn claim(&mut self, slot: Slot) -> Option<Outcome<'_>> {
        let status = self.operations[slot].status?;
        let buffers = self.operations.take_buffers(slot);
        let Operation { reply, user_data, .. } = self.operations[slot];
        let fetched = match reply {
            Reply::None | Reply::Leaked => self.pinned.scratch(slot, 0),
            Reply::Scratch { len } | Reply::Atomic { width: len } => {
                self.pinned.scratch(slot, len as usize)
            }
            Reply::SendBuffer { slot, len } => {
                self.send_buffers.remove(slot);
                self.pinned.send_buffer(slot, len as usize)
            }
        };
        if reply == Reply::Leaked {
            self.operations.invalidate(slot);
        } else {
            self.operations.remove(slot);
        }
        self.arbiter.mark_runnable();
        // SAFETY: the WR has ended, and nothing can reuse its memory while `self` is borrowed.
        let fetched = unsafe { self.pinned.bytes(fetched) };
        if self.settings.big_endian_replies && matches!(reply, Reply::Atomic { .. }) {
            to_host_order(fetched);
        }
        Some(Outcome { status, user_data, fetched, buffers })
    }
}
