//! Ending an endpoint, and getting back all that its QP held.
//!
//! The QP is stopped at once, but destroyed later, in `progress`: a handler may be reading one of
//! its messages, and the device may still report completions under its number. Nothing here waits
//! for flushed completions, which a device may never send; destroying the QP ends the rest.

use super::RcIface;
use super::state::{Cleanup, PendingControl, Reply};
use crate::collections::Slot;
use crate::device::DeviceOps;
use crate::ops::{Context, Endpoint, Handler};
use crate::{Error, Fault, LogLevel, SetupError};

/// Endpoints whose clean-up one `progress` looks at.
const CLEANUP_BUDGET: usize = 16;

impl<D: DeviceOps> RcIface<D> {
    /// Fails an endpoint, unless it has ended already. Returns the error that it now gives.
    #[cold]
    pub(super) fn fail(&mut self, slot: Slot, fault: Fault) -> Error {
        let error = Error::ConnectionLost(fault);
        if self.connections[slot].error.is_none() {
            log!(self.settings.failure_log_level, "endpoint {} failed: {}", slot.index(), fault);
            self.end_endpoint(slot, error);
            self.connections[slot].failure_unreported = true;
        }
        self.connections[slot].error.unwrap_or(error)
    }

    /// Makes an endpoint refuse everything with `error`, unless it has ended already. Either way,
    /// the handler hears no more of it.
    pub(super) fn end_endpoint(&mut self, slot: Slot, error: Error) {
        let connection = &mut self.connections[slot];
        connection.failure_unreported = false;
        if connection.error.is_some() {
            return;
        }
        connection.is_connected = false;
        connection.error = Some(error);
        connection.end_run();
        connection.cleanup = Cleanup::Stopped;
        self.set_pending_control(slot, PendingControl::empty());
        self.device.stop_qp(slot.into());
        self.closing.push_back(&mut self.connections, slot);
        self.sends_due = true;
    }

    /// Takes each of the first few closing endpoints a step further.
    #[cold]
    pub(super) fn clean_up(&mut self, handler: &mut impl Handler<Self>) -> usize {
        let mut events = 0;
        for _ in 0..self.closing.iter(&self.connections).take(CLEANUP_BUDGET).count() {
            let Some(slot) = self.closing.front() else { break };
            let connection = &mut self.connections[slot];
            if let (true, Some(error)) = (connection.failure_unreported, connection.error) {
                connection.failure_unreported = false;
                let endpoint = Endpoint(connection.token);
                handler.on_error(&mut Context::new(self), endpoint, error);
                events += 1;
            }
            if self.can_advance(slot) {
                self.advance(slot, handler);
                events += 1;
            }

            self.closing.pop_front(&mut self.connections);
            match self.connections[slot].cleanup {
                Cleanup::Done if self.connections.token(slot).is_none() => {
                    self.connections.remove(slot);
                }
                Cleanup::Done | Cleanup::Stuck => {}
                _ => self.closing.push_back(&mut self.connections, slot),
            }
        }
        events
    }

    /// Whether some closing endpoint needs only more calls of `progress`.
    pub(super) fn is_cleanup_ready(&self) -> bool {
        self.closing.iter(&self.connections).any(|slot| {
            let connection = &self.connections[slot];
            connection.failure_unreported
                || match connection.cleanup {
                    Cleanup::Stopped => self.device.is_drained(slot.into()),
                    Cleanup::Drained(_) => self.receives_enabled() || self.can_advance(slot),
                    _ => true,
                }
        })
    }

    fn can_advance(&self, slot: Slot) -> bool {
        match self.connections[slot].cleanup {
            Cleanup::Stopped => self.device.is_drained(slot.into()),
            Cleanup::Drained(mark) => self.receive_watermark.has_passed(mark, self.arrivals()),
            Cleanup::Destroyed(mark) => {
                self.send_watermark.has_passed(mark, self.counters.tx_completion)
            }
            Cleanup::NotBegun | Cleanup::Done | Cleanup::Stuck => false,
        }
    }

    fn advance(&mut self, slot: Slot, handler: &mut impl Handler<Self>) {
        if let Cleanup::Drained(_) = self.connections[slot].cleanup
            && let Some(endpoint) = self.connections.token(slot).map(Endpoint)
        {
            handler.on_drained(&mut Context::new(self), endpoint);
        }
        self.connections[slot].cleanup = match self.connections[slot].cleanup {
            Cleanup::Stopped => Cleanup::Drained(self.receive_watermark.mark(self.arrivals())),
            Cleanup::Drained(_) => match self.destroy_qp(slot) {
                Ok(next) => next,
                Err(error) => {
                    let index = slot.index();
                    log!(LogLevel::Error, "leaking the buffers of endpoint {}: {}", index, error);
                    self.leak_in_flight(slot);
                    self.retire_all(slot, handler);
                    Cleanup::Stuck
                }
            },
            _ => {
                self.retire_all(slot, handler);
                Cleanup::Done
            }
        };
    }

    fn destroy_qp(&mut self, slot: Slot) -> Result<Cleanup, SetupError> {
        self.device.destroy_qp(slot.into())?;
        self.qp_table.remove(self.connections[slot].qp.number);
        Ok(Cleanup::Destroyed(self.send_watermark.mark(self.counters.tx_completion)))
    }

    /// Takes up the clean-up of an endpoint again, if the device will now destroy its QP.
    #[cold]
    pub(super) fn retry_if_stuck(&mut self, slot: Slot) {
        if self.connections[slot].cleanup == Cleanup::Stuck
            && let Ok(next) = self.destroy_qp(slot)
        {
            self.connections[slot].cleanup = next;
            self.closing.push_back(&mut self.connections, slot);
        }
    }

    /// Gives up the memory of the endpoint's unfinished WRs, which the device may still touch.
    pub(super) fn leak_in_flight(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        connection.send_buffers = Default::default();
        let mut running = core::mem::take(&mut connection.operations);
        while let Some(operation) = running.pop_front(&mut self.operations) {
            connection.completions_held -= self.operations.entries_of(operation) - 1;
            core::mem::forget(self.operations.take_buffers(operation));
            self.operations[operation].reply = Reply::Leaked;
            connection.operations.push_back(&mut self.operations, operation);
        }
    }
}
