//! Reporting a loss to a NIC that shows no sign of it.
//!
//! A NIC sends at line rate, so what a small port drops is the end of a burst, and no later packet
//! reveals the gap. The NIC would wait for its timeout, which is about a second. So a responder that
//! suspects a loss waits for the packets to stop, which leaves its port empty, and then sends a NAK.
//!
//! A software peer needs none of this, since it keeps to a window and its own timer is as short.

use rclink::Instant;

use crate::transport::alarm::Alarm;

/// The silence before the first NAK, in nanoseconds. A frame of 1 KiB takes less even at 10 Mb/s.
const FIRST_WAIT: u32 = 1_000_000;
/// Each NAK takes one of the NIC's retries, of which it has at most seven until the next ACK.
const MAX_NAKS: u8 = 3;

/// Names the packets that are taken from the link without finding it empty in between.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Batch(u32);

impl Batch {
    pub const fn end(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }
}

#[derive(Default)]
pub struct LossTimer {
    pub alarm: Alarm,
    /// The NAKs that it has called for since a packet last came in its turn.
    naks: u8,
    /// The latest batch that had a request of this QP's, and how many it had.
    batch: Batch,
    requests: u16,
}

impl LossTimer {
    /// Starts the wait afresh. Each is four times as long as the one before.
    pub const fn suspect(&mut self) {
        self.alarm = if self.naks < MAX_NAKS {
            Alarm::Set(FIRST_WAIT << (2 * self.naks))
        } else {
            Alarm::Off
        };
    }

    /// Any request has come, so the NIC is still sending.
    pub fn on_request(&mut self, batch: Batch) {
        let is_same = core::mem::replace(&mut self.batch, batch) == batch;
        self.requests = if is_same { self.requests.saturating_add(1) } else { 1 };
        if self.alarm.is_on() {
            self.suspect();
        }
    }

    /// A request has come in its turn. More are due if its message is unfinished. Whole messages may
    /// have been dropped too, if more than a `window` of requests were waiting at once.
    pub const fn on_progress(&mut self, is_unfinished: bool, window: u16) {
        self.naks = 0;
        self.alarm = Alarm::Off;
        if is_unfinished || self.requests > window {
            self.suspect();
        }
    }

    /// Whether to send a NAK now.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let is_due = self.alarm.has_run_out(now);
        if is_due {
            self.naks += 1;
            self.suspect();
        }
        is_due
    }
}
