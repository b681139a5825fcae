//! The state of one endpoint.

use super::counters::EndpointCounters;
use super::flow_control::{Flow, Window};
use super::{Fence, Mark, Seq};
use crate::collections::{Queue, Token};
use crate::device::{QpIdentity, WorkId};
use crate::{Endpoint, Error, Invalid};

flags! {
    /// Control traffic that could not be posted yet. These bits are the pool of internal
    /// requests: repeats merge, so it cannot run out.
    pub struct Owed: u8 {
        /// A pure grant.
        const GRANT = 1 << 0;
        /// Any signalled work, whose completion acknowledges all before it.
        const MARKER = 1 << 1;
    }
}

/// How far the QP of an endpoint that has ended has been cleaned up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cleanup {
    /// The endpoint has not ended.
    #[default]
    NotBegun,
    /// The QP is in its error state, and may still hold receive buffers.
    Stopped,
    /// Its last arrivals were queued by the mark. After them, its number is safe to reuse.
    Drained(Mark),
    /// The QP is destroyed. Its last completions, queued by the mark, still take up room.
    Destroyed(Mark),
    /// Everything is back.
    Done,
    /// The device would not destroy the QP, so its slot is lost.
    Stuck,
}

#[derive(Debug)]
pub struct Connection {
    /// The last work that can be an active message on the fast path: inline, unsignalled, with no
    /// flow-control bits and nothing to wait behind. Whatever could change that closes the path,
    /// and the next message works it out again.
    pub fast_until: Seq,
    /// The longest message for the fast path, with its first byte.
    pub fast_len: u32,
    /// The endpoint's handle, as the high bits of a work id.
    pub handle_bits: u64,

    pub posted: Seq,
    pub last_signaled: Seq,
    pub completed: Seq,
    /// The work in flight that uses the slot kept for control traffic.
    pub reserved: Option<Seq>,
    pub owed: Owed,
    pub flow: Flow,
    pub fence: Fence,

    /// Its operations, in the order in which they end.
    pub operations: Queue,
    /// Its send buffers, likewise, except those that a get holds.
    pub send_buffers: Queue,
    pub completions_held: u16,
    pub send_buffers_held: u16,

    pub status: Result<(), Error>,
    pub qp: QpIdentity,
    /// The smaller of the two sides' segment sizes.
    pub segment_size: u32,
    pub cleanup: Cleanup,
    /// It has failed, and the handler has not been told.
    pub failure_unreported: bool,

    /// Sweeps for which a completion has been awaited.
    pub sweeps_unanswered: u32,
    /// Sweeps for which the window has been closed, or the device full.
    pub sweeps_blocked: u32,
    /// The device has refused data since the last sweep, and taken none after that.
    pub device_full: bool,

    pub counters: EndpointCounters,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            fast_until: Seq::default(),
            fast_len: 0,
            handle_bits: 0,
            posted: Seq::default(),
            last_signaled: Seq::default(),
            completed: Seq::default(),
            reserved: None,
            owed: Owed::empty(),
            flow: Flow::default(),
            fence: Fence::default(),
            operations: Queue::default(),
            send_buffers: Queue::default(),
            completions_held: 0,
            send_buffers_held: 0,
            status: Err(Invalid::NotConnected.into()),
            qp: QpIdentity::default(),
            segment_size: 0,
            cleanup: Cleanup::NotBegun,
            failure_unreported: false,
            sweeps_unanswered: 0,
            sweeps_blocked: 0,
            device_full: false,
            counters: EndpointCounters::default(),
        }
    }
}

impl Connection {
    pub const fn handle(&self) -> Endpoint {
        Endpoint(Token::from_bits(self.handle_bits))
    }

    #[inline(always)]
    pub const fn work_id(&self, seq: Seq) -> WorkId {
        seq.work_id(self.handle_bits)
    }

    /// Works posted, and not known to have completed.
    #[inline]
    pub fn outstanding(&self) -> u16 {
        self.posted - self.completed
    }

    /// The works at the end that no completion is coming for.
    #[inline]
    pub fn unsignaled(&self) -> u16 {
        self.posted - self.last_signaled
    }

    #[inline]
    pub const fn close_fast_path(&mut self) {
        self.fast_until = self.posted;
    }

    #[inline]
    pub const fn window(&self) -> Window {
        self.flow.window(self.counters.am)
    }

    pub fn has_ended(&self) -> bool {
        self.cleanup != Cleanup::NotBegun
    }
}
