//! The live state of an iface, to walk or to print.

use core::fmt;

use super::state::{Arbiter, Connection};
use super::{EndpointCounters, IfaceCounters, RcIface};
use crate::Error;
use crate::collections::Pool;
use crate::device::{DeviceOps, QpNumber};
use crate::ops::Endpoint;

/// The state of an iface and its endpoints. It prints as a tree.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[doc(alias = "vfs")]
pub struct IfaceSnapshot<'a> {
    /// The backend's name.
    pub backend: &'static str,
    /// Free entries of `tx_cq_len`.
    pub cq_credits: i32,
    /// What is left of `tx_get_bytes`, or close to `i64::MAX` with no limit.
    pub read_credits: i64,
    /// Free ones of `tx_buffers`.
    pub free_send_buffers: usize,
    /// Free ones of `max_completions`.
    pub free_completions: usize,
    /// Free ones of `max_registrations`.
    pub free_registrations: usize,
    /// Free ones of `max_endpoints`.
    pub free_endpoints: usize,
    /// Endpoints that have ended, and whose QPs are being cleaned up.
    pub closing_endpoints: usize,
    /// Pending requests, on all endpoints.
    pub pending_requests: usize,
    /// Whether any endpoint is waiting for its turn in the arbiter.
    pub arbiter_scheduled: bool,
    /// Receive buffers that the device has.
    pub posted_receives: usize,
    /// Messages kept past their handler.
    pub kept_messages: usize,
    /// The iface's counters.
    pub counters: IfaceCounters,
    connections: &'a Pool<Connection>,
    arbiter: &'a Arbiter,
}

/// The state of one endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct EndpointSnapshot {
    /// Which one it is.
    pub endpoint: Endpoint,
    /// As [`EndpointOps::status`](crate::ops::EndpointOps::status) gives it.
    pub status: Result<(), Error>,
    /// The number of its QP.
    pub qp_number: QpNumber,
    /// Work requests that take up its send queue.
    pub outstanding: usize,
    /// The last of those, which asked for no completion.
    pub unsignaled: usize,
    /// Messages that it may send before a grant, or `None` with no flow control.
    pub window: Option<usize>,
    /// Its pending requests.
    pub pending_requests: usize,
    /// Whether a grant or a flush WR is waiting to be posted.
    pub has_pending_control: bool,
    /// Its counters.
    pub counters: EndpointCounters,
}

impl<D: DeviceOps> RcIface<D> {
    /// The live state of the iface.
    pub fn snapshot(&self) -> IfaceSnapshot<'_> {
        IfaceSnapshot {
            backend: self.capabilities.backend,
            cq_credits: self.credits.cq(),
            read_credits: self.credits.reads,
            free_send_buffers: self.send_buffers.available(),
            free_completions: self.operations.available(),
            free_registrations: self.registry.available(),
            free_endpoints: self.connections.available(),
            closing_endpoints: self.closing.iter(&self.connections).count(),
            pending_requests: self.arbiter.total_queued(),
            arbiter_scheduled: self.arbiter.is_scheduled(),
            posted_receives: self.receives.posted(),
            kept_messages: self.receives.kept(),
            counters: IfaceCounters { rx_completion: self.arrivals(), ..self.counters },
            connections: &self.connections,
            arbiter: &self.arbiter,
        }
    }
}

impl IfaceSnapshot<'_> {
    /// The state of one endpoint, unless the handle is stale.
    pub fn endpoint(&self, endpoint: Endpoint) -> Option<EndpointSnapshot> {
        let connection = self.connections.get(endpoint.0)?;
        let outstanding = connection.outstanding();
        Some(EndpointSnapshot {
            endpoint,
            status: connection.status(),
            qp_number: connection.qp.number,
            outstanding: outstanding.into(),
            unsignaled: connection.unsignaled().min(outstanding).into(),
            window: connection.window.credits().map(usize::from),
            pending_requests: self.arbiter.queued(endpoint.0.slot()).into(),
            has_pending_control: !connection.control.is_empty(),
            counters: connection.counters.read(),
        })
    }

    /// The state of every endpoint that has not been destroyed.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointSnapshot> {
        let tokens = self.connections.slots().filter_map(|slot| self.connections.token(slot));
        tokens.filter_map(|token| self.endpoint(Endpoint(token)))
    }
}

impl fmt::Display for IfaceSnapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "iface on {}", self.backend)?;
        writeln!(
            f,
            "  free: cq_credits={} read_credits={} send_buffers={} completions={} \
             registrations={} endpoints={}",
            self.cq_credits,
            self.read_credits,
            self.free_send_buffers,
            self.free_completions,
            self.free_registrations,
            self.free_endpoints,
        )?;
        writeln!(
            f,
            "  held: posted_receives={} kept_messages={} pending_requests={} closing_endpoints={}",
            self.posted_receives, self.kept_messages, self.pending_requests, self.closing_endpoints,
        )?;
        writeln!(f, "  counters: {}", self.counters)?;
        self.endpoints().try_for_each(|endpoint| write!(f, "{endpoint}"))
    }
}

impl fmt::Debug for IfaceSnapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for EndpointSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  endpoint {} on QP {:#x}: ", self.endpoint.index(), self.qp_number.get())?;
        match self.status {
            Ok(()) => writeln!(f, "connected")?,
            Err(Error::Invalid(_)) => writeln!(f, "not connected")?,
            Err(error) => writeln!(f, "{error}")?,
        }
        write!(
            f,
            "    outstanding={} unsignaled={} pending_requests={} has_pending_control={}",
            self.outstanding, self.unsignaled, self.pending_requests, self.has_pending_control,
        )?;
        self.window.map_or(Ok(()), |window| write!(f, " window={window}"))?;
        writeln!(f, "\n    counters: {}", self.counters)
    }
}
