//! What a configuration comes to on a given link.

use core::time::Duration;

use rclink::device::RnrTimer;
use rclink::{Config, Instant};

use crate::LinkInfo;

const MAX_READ_DEPTH: u8 = 16;
/// A loss costs the rest of its read request, so none asks for more packets than this.
const MAX_READ_BURST: u16 = 16;
const SHORTEST_WAIT_NANOS: u32 = 2_000_000;
const LONGEST_WAIT_NANOS: u32 = 1_000_000_000;
const NO_RNR_LIMIT: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub window: u16,
    /// The packets that one read request asks for: a power of two.
    pub read_burst: u16,
    pub read_depth: u8,
    /// The bounds of one wait for an answer, in nanoseconds.
    pub shortest_wait: u32,
    pub longest_wait: u32,
    /// How long the waits may add up to before the peer counts as dead.
    pub timeout: u64,
    /// The same for a software peer, to which the packets seem to get through.
    pub silence_timeout: u64,
    pub not_ready_delay: RnrTimer,
    pub not_ready_retries: Option<u8>,
}

impl Settings {
    /// Each read or atomic in flight takes memory at the responder, so a short queue gets few.
    pub const fn read_depth(config: &Config) -> u8 {
        let wanted = match config.max_rd_atomic {
            Some(depth) => depth as u16,
            None => config.tx_queue_len.div_ceil(2),
        };
        if wanted < MAX_READ_DEPTH as u16 { wanted as u8 } else { MAX_READ_DEPTH }
    }

    pub fn new(config: &Config, link: &LinkInfo) -> Self {
        let nanos = |time: Option<Duration>| {
            time.map_or(u64::MAX, |time| (Instant::default() + time).as_nanos())
        };
        let timeout = nanos(config.timeout);
        let longest_wait = timeout.clamp(1_000, LONGEST_WAIT_NANOS.into()) as u32;
        let timeout = timeout.saturating_mul(u64::from(config.retry_count) + 1);
        let burst = (link.window / 2).clamp(1, MAX_READ_BURST);
        Self {
            window: link.window.max(1),
            read_burst: 1 << burst.ilog2(),
            read_depth: Self::read_depth(config),
            shortest_wait: SHORTEST_WAIT_NANOS.min(longest_wait),
            longest_wait,
            timeout,
            silence_timeout: nanos(config.silence_timeout).max(timeout),
            not_ready_delay: RnrTimer::nearest(config.rnr_timeout),
            not_ready_retries: Some(config.rnr_retry_count).filter(|&count| count < NO_RNR_LIMIT),
        }
    }
}
