//! The checks that refuse a configuration which could not work.

use core::time::Duration;

use super::Config;
use crate::SetupError;

/// The highest `u16` is kept to mean "no slot".
const MAX_SLOTS: u64 = u16::MAX as u64 - 1;

pub(crate) fn within(name: &'static str, value: u64, min: u64, max: u64) -> Result<(), SetupError> {
    let (remedy, limit) = match value {
        _ if value < min => ("too small; raise it to the limit or above", min),
        _ if value > max => ("too large; lower it to the limit or below", max),
        _ => return Ok(()),
    };
    Err(SetupError::invalid(name, remedy).with_value(value, "").with_limit(limit))
}

impl Config {
    /// Checks the settings that do not depend on a device.
    ///
    /// # Errors
    /// Names the first setting that is out of range, and its limit.
    pub fn validate(&self) -> Result<(), SetupError> {
        let endpoints = u64::from(self.max_endpoints);
        within("max_endpoints", endpoints, 1, 16_384)?;
        within("max_completions", self.max_completions.into(), 2, MAX_SLOTS)?;
        // Each endpoint has two nodes of its own in the same pool.
        within("max_pending", self.max_pending.into(), 0, MAX_SLOTS - 2 * endpoints)?;
        within("max_registrations", self.max_registrations.into(), 0, MAX_SLOTS - 1)?;
        within("segment_size", self.segment_size.into(), 64, 1 << 24)?;
        within("max_am_header", self.max_am_header.into(), 1, self.segment_size.into())?;
        // A put that notifies takes two slots, and sequence numbers are 16 bits.
        within("tx_queue_len", self.tx_queue_len.into(), 2, 16_384)?;
        within("tx_cq_len", self.tx_cq_len.into(), 2, 1 << 22)?;
        within("tx_buffers", self.tx_buffers.into(), 2, MAX_SLOTS)?;
        within("tx_max_poll", self.tx_max_poll.into(), 1, 1024)?;
        within("tx_min_sge", self.tx_min_sge.into(), 1, 255)?;
        within("tx_get_bytes", self.tx_get_bytes.unwrap_or(1), 1, i64::MAX as u64)?;
        within("max_get_zcopy", self.max_get_zcopy.unwrap_or(1).into(), 1, u64::MAX)?;
        within("max_rd_atomic", self.max_rd_atomic.unwrap_or(1).into(), 1, 255)?;
        within("rx_queue_len", self.rx_queue_len.into(), 1, MAX_SLOTS)?;
        within("max_kept", self.max_kept.into(), 0, MAX_SLOTS - u64::from(self.rx_queue_len))?;
        within("rx_max_poll", self.rx_max_poll.into(), 1, 1024)?;
        within("rx_max_batch", self.rx_max_batch.into(), 1, 1024)?;
        within("fc_window", self.fc_window.into(), 1, i16::MAX as u64)?;
        within("fc_soft_percent", self.fc_soft_percent.into(), 2, 99)?;
        let below_soft = u64::from(self.fc_soft_percent) - 1;
        within("fc_hard_percent", self.fc_hard_percent.into(), 1, below_soft)?;
        within("max_requests", self.worker.max_requests.into(), 2, u64::MAX)?;
        within("unexpected_messages", self.worker.unexpected_messages.into(), 1, u64::MAX)?;
        within("protocol_tables", self.worker.protocol_tables.into(), 1, u64::MAX)?;
        within("max_lanes", self.worker.max_lanes.into(), 1, 4)?;
        within("retry_count", self.retry_count.into(), 0, 7)?;
        within("rnr_retry_count", self.rnr_retry_count.into(), 0, 7)?;
        within("service_level", self.service_level.unwrap_or(0).into(), 0, 15)?;
        within("log_ack_req_freq", self.log_ack_req_freq.unwrap_or(0).into(), 0, 8)?;
        for (name, period) in [("keepalive", self.keepalive), ("stall_timeout", self.stall_timeout)]
        {
            if period.is_some_and(|period| period < Duration::from_millis(1)) {
                return Err(SetupError::invalid(name, "use 1 ms or more, or turn it off"));
            }
        }
        Ok(())
    }
}
