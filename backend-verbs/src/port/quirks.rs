//! Where a driver departs from the manual in a way that no query shows.

use core::time::Duration;

const BROADCOM: u32 = 0x14e4;
const MELLANOX: u32 = 0x02c9;
pub const MICROSOFT: u32 = 0x1414;
const QLOGIC: u32 = 0x1077;
const SOFT_ROCE: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
pub struct Quirks {
    /// To retransmit a fenced work, it waits for reads and atomics that are behind it.
    pub fence_hangs: bool,
    /// When it retransmits, it carries out again the binds behind the lost packet, and they fail.
    pub repeats_binds: bool,
    /// A QP that ends in mid-message never reports the buffer that it took from a shared queue.
    pub loses_shared_receives: bool,
    /// Its driver reports memory windows, and its provider posts no binds.
    pub cannot_bind: bool,
    /// The bytes of a send queue's entry, apart from its SGEs or inline data.
    pub send_entry_header: usize,
    /// How long to wait for `IBV_EVENT_QP_LAST_WQE_REACHED`. Giving up early loses receive buffers,
    /// so the wait is short only where the event may never come.
    pub last_event_wait: Duration,
}

impl Quirks {
    pub const fn of(vendor: u32) -> Self {
        Self {
            fence_hangs: vendor == SOFT_ROCE,
            repeats_binds: vendor == SOFT_ROCE,
            loses_shared_receives: vendor == BROADCOM,
            cannot_bind: vendor == BROADCOM,
            send_entry_header: if vendor == MELLANOX { 192 } else { 64 },
            last_event_wait: Duration::from_millis(if matches!(vendor, SOFT_ROCE | QLOGIC) {
                10
            } else {
                1000
            }),
        }
    }
}
