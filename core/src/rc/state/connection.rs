//! The state of one endpoint.

use super::counters::EndpointCounts;
use super::flow_control::{GRANT, HARD_REQUEST, SOFT_REQUEST, Window};
use super::{Burst, Fence, Mark, Seq};
use crate::collections::{Queue, Token};
use crate::device::{QpIdentity, WorkFlags};
use crate::rc::Settings;
use crate::{Error, Invalid};

flags! {
    /// Control traffic that could not be posted yet. It is a set of bits and not a queue, so
    /// repeated requests merge and it can never be full.
    pub struct PendingControl: u8 {
        /// A pure grant.
        const GRANT = 1 << 0;
        /// Any signalled work request, whose completion acknowledges all before it.
        const FLUSH = 1 << 1;
        /// The invalidations of the windows that are due.
        const INVALIDATE = 1 << 2;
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
    /// Its number is safe to reuse once the receive CQ has been polled past the mark.
    Drained(Mark),
    /// The QP is destroyed. Its credits come back once the send CQ has been polled past the mark.
    Destroyed(Mark),
    /// Everything is back.
    Done,
    /// The device would not destroy the QP, so each sweep asks again. What was in flight is lost.
    Stuck,
}

/// Inline active messages that have been admitted in advance, because none of them needs a signal
/// or flow-control bits, or has anything to wait for. Any other post ends the run, and so do a fence,
/// a full device, a pending request, a request for a grant, and the end of the endpoint.
///
/// On a device that completes on post, the messages of a run are not numbered and take no credits.
/// The unsignalled work request that began the run stands for them all: while it is outstanding,
/// flush and keepalive post a signalled one behind the run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    /// The longest message, with its first byte. It is zero outside a run.
    pub max_len: u32,
    /// The last work request of a run that is numbered.
    pub last: Seq,
}

#[derive(Debug, Default)]
pub struct Connection {
    pub run: Run,
    pub token: Token,
    /// The token, as the high bits of a WR id.
    pub token_bits: u64,

    pub posted: Seq,
    pub last_signaled: Seq,
    pub completed: Seq,
    /// The WR in flight that uses the slot kept for control traffic. It takes no CQ credit.
    pub reserved: Option<Seq>,
    /// Its oldest work request in flight is a keepalive probe, which no flush need wait for.
    pub is_probing: bool,
    pub control: PendingControl,
    pub window: Window,
    pub fence: Fence,

    /// Its operations, in the order in which they end.
    pub operations: Queue,
    /// Its send buffers, likewise, except those that a get holds.
    pub send_buffers: Queue,
    /// Its windows whose invalidation waits to be posted, and those for which that is in flight.
    pub windows_due: Queue,
    pub windows_closing: Queue,
    pub completions_held: u16,
    pub send_buffers_held: u16,
    /// The bytes of its gets in flight.
    pub reads_held: i64,

    pub is_connected: bool,
    /// `poll_flush_all` passes it over, because its owner awaits each operation that matters.
    pub is_auxiliary: bool,
    /// Keepalive passes it over, because its peer may take any time to connect.
    pub is_dormant: bool,
    /// What ended it.
    pub error: Option<Error>,
    pub qp: QpIdentity,
    /// The smaller of the two sides' segment sizes.
    pub segment_size: u32,
    /// The longest message of any run, with its first byte.
    pub max_run_len: u32,
    pub burst: Burst,
    pub cleanup: Cleanup,
    /// It has failed, and the handler has not been told.
    pub failure_unreported: bool,

    /// Sweeps for which a completion has been awaited.
    pub sweeps_unanswered: u32,
    /// Sweeps for which the window has been closed, or the device full.
    pub sweeps_blocked: u32,
    /// The device has refused data since the last sweep, and taken none after that.
    pub device_full: bool,

    pub counters: EndpointCounts,
}

impl Connection {
    /// `Ok` while it is connected and has not ended.
    pub fn status(&self) -> Result<(), Error> {
        if self.is_connected {
            return Ok(());
        }
        core::hint::cold_path();
        Err(self.error.unwrap_or(Invalid::NotConnected.into()))
    }

    /// Work requests posted, and not known to have completed.
    pub fn outstanding(&self) -> u16 {
        self.posted - self.completed
    }

    /// Those of them that count against `tx_queue_len` and `tx_cq_len`.
    pub fn unreserved(&self) -> u16 {
        self.outstanding() - u16::from(self.reserved.is_some())
    }

    /// Whether a flush has nothing to wait for. An empty put or get may be waiting with no WR
    /// outstanding, for a flush WR that is pending.
    pub fn is_flushed(&self) -> bool {
        self.outstanding() == u16::from(self.is_probing)
            && !self.control.contains(PendingControl::FLUSH)
    }

    /// Notes that the WRs up to `last` have ended, and returns the CQ credits that they held.
    pub fn record_completion(&mut self, last: Seq) -> u16 {
        let wrs = last - core::mem::replace(&mut self.completed, last);
        self.fence.last_fetch.take_if(|seq| seq.is_up_to(last));
        self.sweeps_unanswered = 0;
        self.is_probing = false;
        wrs - u16::from(self.reserved.take_if(|seq| seq.is_up_to(last)).is_some())
    }

    /// The work requests at the end that no completion is coming for.
    pub fn unsignaled(&self) -> u16 {
        self.posted - self.last_signaled
    }

    /// Whether `wrs` more would make too long a run with no completion, or fill the
    /// queue.
    pub fn needs_signal(&self, wrs: u16, settings: &Settings) -> bool {
        self.unsignaled() + wrs > settings.moderation
            || self.outstanding() + wrs >= settings.send_queue_len
    }

    /// As [`Burst::take`].
    pub fn join_burst(&mut self, wrs: u16, len: usize) -> bool {
        self.burst.take(wrs, len, self.posted == self.completed)
    }

    /// Counts work requests that the device has taken. Returns whether their completion is urgent,
    /// so as to get slots back before they run out, even while messages keep arriving.
    pub fn record_posted(&mut self, wrs: u16, flags: WorkFlags, settings: &Settings) -> bool {
        self.posted = self.posted + wrs;
        self.end_run();
        let is_signaled = flags.contains(WorkFlags::SIGNALED);
        if is_signaled {
            self.last_signaled = self.posted;
        }
        is_signaled && self.outstanding() > settings.send_queue_len / 2
    }

    /// Counts a message that was sent with this first byte.
    pub fn record_message(&mut self, header: u8) {
        self.window.grant_pending = false;
        self.window.take_credit();
        let counters = &mut self.counters;
        counters.am += 1;
        if header >= SOFT_REQUEST {
            counters.fc_tx_soft_request += u64::from(header & SOFT_REQUEST != 0);
            counters.fc_tx_hard_request += u64::from(header & HARD_REQUEST != 0);
            counters.fc_tx_grant += u64::from(header & GRANT != 0);
        }
    }

    /// Admits a run, if one can follow the message that was just sent. No request is pending.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn begin_run(&mut self, settings: &Settings) {
        // With gets in flight, each message must be checked against the iface's read credits.
        if self.reads_held > 0 || (settings.completes_on_post && self.unsignaled() == 0) {
            return;
        }
        // The work request that fills the queue must be signalled.
        let room = settings.send_queue_len.saturating_sub(self.outstanding() + 1);
        let until_signal = settings.moderation.saturating_sub(self.unsignaled());
        let until_request = self.window.plain_messages();
        let numbered = room.min(until_signal).min(until_request);
        self.run.last = self.posted + if settings.completes_on_post { 0 } else { numbered };
        self.run.max_len = self.max_run_len;
    }

    /// Whether a run is open to a payload of `len` bytes.
    #[inline(always)]
    pub fn run_admits(&self, len: usize) -> bool {
        len < self.run.max_len as usize
    }

    pub const fn end_run(&mut self) {
        self.run.max_len = 0;
    }
}
