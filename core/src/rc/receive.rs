//! Receive completions: flow control first, then the handler.

use core::fmt;

use super::RcIface;
use super::state::PendingControl;
use super::state::flow_control::{GRANT, HARD_REQUEST, PURE_GRANT, SOFT_REQUEST};
use crate::collections::Slot;
use crate::device::{Arrival, DeviceOps};
use crate::ops::{AmId, Burst, Context, Direction, Endpoint, Handler, Message, Progress, Trace};
use crate::{Fault, LogLevel};

impl<D: DeviceOps> RcIface<D> {
    pub(super) fn receives_enabled(&self) -> bool {
        self.enabled.contains(Progress::RECEIVE)
    }

    /// All the receive completions so far. The busy path counts a message only in `rx_am`, so the
    /// stored `rx_completion` has just the others.
    pub(crate) const fn arrivals(&self) -> u64 {
        self.counters.rx_am + self.counters.rx_completion
    }

    /// Hands a message, whose first byte is its header, to the handler. Gives its source if it
    /// has done so.
    #[inline(always)]
    pub(super) fn on_arrival(
        &mut self,
        arrival: &Arrival,
        bytes: &[u8],
        handler: &mut impl Handler<Self>,
    ) -> Option<Endpoint> {
        let source = match arrival.slot {
            Some(slot) => {
                self.connections.at(slot.index()).map(|connection| Endpoint(connection.token))
            }
            None => self.qp_table.find(arrival.qp),
        };
        let (Some((&header, payload)), Some(source)) = (bytes.split_first(), source) else {
            self.on_bad_arrival(source, arrival.fault);
            return None;
        };
        if header >= self.plain_headers && !self.inspect(source, header, payload) {
            return None;
        }
        self.counters.rx_am += 1;
        self.counters.rx_am_bytes += payload.len() as u64;
        let message = Message { source, id: AmId::from_low_bits(header), payload };
        handler.on_message(&mut Context::new(self), message);
        Some(source)
    }

    /// Acts on flow-control bits, and traces the message. Returns `false` for a pure grant.
    #[cold]
    fn inspect(&mut self, source: Endpoint, header: u8, payload: &[u8]) -> bool {
        if let Ok(slot) = self.connected(source) {
            self.on_flow_control(slot, header & PURE_GRANT);
        }
        if header & PURE_GRANT == PURE_GRANT {
            self.counters.rx_completion += 1;
            return false;
        }
        self.trace(Direction::Received, source, AmId::from_low_bits(header), &[payload]);
        true
    }

    fn on_flow_control(&mut self, slot: Slot, bits: u8) {
        let connection = &mut self.connections[slot];
        if bits & GRANT != 0 {
            match bits {
                PURE_GRANT => connection.counters.fc_rx_pure_grant += 1,
                _ => connection.counters.fc_rx_grant += 1,
            }
            connection.window.granted();
            // A run must not pass a point of the new window at which a request is due.
            if connection.run.last - connection.posted > connection.window.plain_messages() {
                connection.end_run();
            }
            connection.sweeps_blocked = 0;
            self.arbiter.schedule(slot);
            self.sends_due = true;
        }
        if bits == PURE_GRANT {
            return;
        }
        if bits & HARD_REQUEST != 0 {
            connection.counters.fc_rx_hard_request += 1;
            connection.end_run();
            self.send_control(slot, PendingControl::GRANT);
        } else if bits & SOFT_REQUEST != 0 {
            connection.counters.fc_rx_soft_request += 1;
            connection.window.grant_pending = true;
            connection.end_run();
        }
    }

    /// A failed receive, an empty message, or one for a QP that is gone.
    #[cold]
    fn on_bad_arrival(&mut self, source: Option<Endpoint>, fault: Option<Fault>) {
        self.counters.rx_completion += 1;
        if let Some(endpoint) = source {
            self.fail(endpoint.0.slot(), fault.unwrap_or(Fault::Protocol));
        }
    }

    pub(super) fn refill_if_due(&mut self) {
        if self.receives_enabled() && self.receives.needs_refill() {
            self.refill();
        }
    }

    pub(super) fn trace(
        &self,
        direction: Direction,
        endpoint: Endpoint,
        id: AmId,
        parts: &[&[u8]],
    ) {
        if let Some(tracer) = self.tracer {
            tracer.trace(&Trace { direction, endpoint, id, parts });
        }
    }

    #[cold]
    pub(super) fn on_unhandled(&mut self, message: &Message<'_>) {
        self.counters.rx_unhandled += 1;
        let Message { source, id, payload } = *message;
        log!(
            LogLevel::Warn,
            "no handler for active message {} on endpoint {}, {} bytes:{}",
            id.get(),
            source.index(),
            payload.len(),
            HexDump(payload.get(..64).unwrap_or(payload)),
        );
    }
}

/// The messages behind the latest arrival, and the count of those that are taken.
pub(super) struct Following<'a, D: DeviceOps>(pub &'a mut RcIface<D>, pub &'a mut usize);

impl<D: DeviceOps> Burst for Following<'_, D> {
    #[inline(always)]
    fn take_while(&mut self, mut take: impl FnMut(AmId, &[u8]) -> bool) -> (usize, usize) {
        if self.0.tracer.is_some() {
            return (0, 0);
        }
        let (mut messages, mut bytes) = (0, 0);
        let receives = &mut self.0.receives;
        self.0.device.poll_burst(
            #[inline(always)]
            |message, buffer| match message {
                [header, payload @ ..]
                    if *header < SOFT_REQUEST && take(AmId::from_low_bits(*header), payload) =>
                {
                    buffer.into_iter().for_each(|buffer| receives.recycle(buffer));
                    messages += 1;
                    bytes += payload.len();
                    true
                }
                _ => false,
            },
        );
        self.0.counters.rx_am += messages as u64;
        self.0.counters.rx_am_bytes += bytes as u64;
        *self.1 += messages;
        (messages, bytes)
    }
}

struct HexDump<'a>(&'a [u8]);

impl fmt::Display for HexDump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, " {byte:02x}"))
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for HexDump<'_> {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, " {=[u8]:02x}", self.0);
    }
}
