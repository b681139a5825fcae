//! The part of the iface's storage that its device can reach.
//!
//! ```text
//! | receive buffers ... | discard | grant | a scratch for each completion ... | send buffers ... |
//! ```
//!
//! Most send buffers are a reserve that only many slow peers draw on. A large reserve is registered
//! when it is first needed, so that it does not count against the limit on locked memory. A device that
//! receives in place has no use for the receive buffers, which then only hold kept messages.

use core::ptr::NonNull;

use super::Share;
use super::flow_control::PURE_GRANT;
use crate::collections::Slot;
use crate::device::{DeviceKey, ReceivePool, Sge};
use crate::memory::Arena;
use crate::{Buffer, Config, SetupError};

const ALIGN: usize = 64;
/// The discard word and the grant come this far before the scratches.
const DISCARD: usize = 16;
const GRANT: usize = 8;
/// One byte short of a multiple of eight, so that payloads are aligned.
const RECEIVE_BUFFERS: usize = 7;
/// Send buffers of the reserve that are registered with the rest.
const EARLY_RESERVE: usize = 16;
/// A reserve of fewer bytes is not worth a registration of its own.
const MIN_LATE_BYTES: usize = 1 << 20;

/// Equal pieces, one after another.
#[derive(Clone, Copy, Debug)]
struct Row {
    offset: usize,
    stride: usize,
    count: usize,
}

impl Row {
    const fn new(offset: usize, len: usize, count: usize) -> Self {
        Self { offset, stride: len.saturating_add(7) & !7, count }
    }

    /// Saturates, so that a configuration too large to address is refused as too large to store.
    const fn end(self) -> usize {
        self.offset.saturating_add(self.stride.saturating_mul(self.count)).saturating_add(7) & !7
    }
}

#[derive(Debug)]
pub struct Pinned {
    /// Never dereferenced as a whole: the device uses parts of it at any time.
    pub memory: Buffer,
    pub key: DeviceKey,
    /// The key of the send buffers from `first_late` on, once they are registered.
    pub late_key: Option<DeviceKey>,
    first_late: usize,
    receive: Row,
    send: Row,
    scratch: Row,
}

impl Pinned {
    const fn rows(config: &Config) -> [Row; 3] {
        let segment = config.segment_size as usize;
        let receive_buffers = config.rx_queue_len as usize + config.max_kept as usize;
        let receive = Row::new(RECEIVE_BUFFERS, segment, receive_buffers);
        let scratch = Row::new(
            receive.end().saturating_add(DISCARD),
            config.max_am_header as usize,
            config.max_completions as usize,
        );
        [receive, scratch, Row::new(scratch.end(), segment, config.tx_buffers as usize)]
    }

    pub const fn storage_bytes(config: &Config) -> usize {
        Self::rows(config)[2].end().saturating_add(ALIGN - 1)
    }

    pub fn new(arena: &mut Arena, config: &Config) -> Result<Self, SetupError> {
        let [receive, scratch, send] = Self::rows(config);
        let mut memory = arena.bytes(send.end(), ALIGN)?;
        if let Some(grant) = memory.get_mut(scratch.offset - GRANT) {
            *grant = PURE_GRANT;
        }
        let late = Share::of_send_buffers(config).reserve.saturating_sub(EARLY_RESERVE);
        let first_late = send.count - if late * send.stride < MIN_LATE_BYTES { 0 } else { late };
        let key = DeviceKey::default();
        Ok(Self { memory, key, late_key: None, first_late, receive, send, scratch })
    }

    /// The memory that is registered at once, and that which is registered when needed.
    pub fn parts(&self, receives_in_place: bool) -> [NonNull<[u8]>; 2] {
        let split = self.send.offset + self.first_late * self.send.stride;
        let first = if receives_in_place { self.scratch.offset - DISCARD } else { 0 };
        [(first, split - first), (split, self.send.end() - split)]
            .map(|(offset, len)| NonNull::slice_from_raw_parts(self.sge(offset, 0).start, len))
    }

    pub fn is_registered(&self, send_buffer: Slot) -> bool {
        send_buffer.index() < self.first_late || self.late_key.is_some()
    }

    pub fn receive_pool(&self, buffer_len: usize) -> ReceivePool {
        let Row { offset, stride, count } = self.receive;
        ReceivePool::new(self.sge(offset, 0).start, stride, buffer_len, count, self.key)
    }

    /// Where the old values of posted atomics go. Nothing reads it.
    pub fn discard(&self, width: usize) -> Sge {
        self.sge(self.scratch.offset - DISCARD, width)
    }

    /// A pure grant.
    pub fn grant(&self) -> Sge {
        self.sge(self.scratch.offset - GRANT, 1)
    }

    /// The first `len` bytes of a send buffer.
    pub fn send_buffer(&self, slot: Slot, len: usize) -> Sge {
        let late_key = self.late_key.filter(|_| slot.index() >= self.first_late);
        Sge { key: late_key.unwrap_or(self.key), ..self.piece(self.send, slot, len) }
    }

    /// The first `len` bytes of a completion's scratch, which holds a header or a reply.
    pub fn scratch(&self, slot: Slot, len: usize) -> Sge {
        self.piece(self.scratch, slot, len)
    }

    pub const fn scratch_len(&self) -> usize {
        self.scratch.stride
    }

    /// Clamps rather than trusts, so that no SGE ever leaves the memory.
    fn piece(&self, row: Row, slot: Slot, len: usize) -> Sge {
        debug_assert!(slot.index() < row.count && len <= row.stride);
        self.sge(row.offset + slot.index().min(row.count - 1) * row.stride, len.min(row.stride))
    }

    fn sge(&self, offset: usize, len: usize) -> Sge {
        // SAFETY: every offset comes from the rows, from which the memory was sized.
        Sge::new(unsafe { self.memory.whole().cast::<u8>().add(offset) }, len as u32, self.key)
    }

    /// The bytes of an SGE from here.
    ///
    /// # Safety
    /// For as long as the slice is used, the device and every other reference leave it alone.
    pub unsafe fn bytes(&mut self, sge: Sge) -> &mut [u8] {
        // SAFETY: the SGE lies within the initialised memory, and the caller has it to itself.
        unsafe { NonNull::slice_from_raw_parts(sge.start, sge.len as usize).as_mut() }
    }
}
