//! Everything that exists between `open` and `close`.

mod completions;
mod connecting;
mod events;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod per_qp_receive;
mod qp;
mod qp_table;
#[allow(unsafe_code)]
mod receive;
#[allow(unsafe_code)]
mod shared_receive;
mod windows;

use core::time::Duration;

use completions::CompletionQueue;
use connecting::Unresolved;
use events::{Event, Events};
pub use memory::LocalAccess;
use memory::Registrations;
use per_qp_receive::PerQpQueues;
use qp::QpTemplate;
use qp_table::QpTable;
use rclink::device::{DeviceEvent, QpIdentity, QpSlot, Queues, Wakeups};
use rclink::{Config, Error, Fault, Instant, Resource, SetupError, SetupErrorKind};
use receive::Receives;
pub use receive::message_in;
use windows::Windows;

use crate::error::invalid;
use crate::port::{Port, Route};
use crate::sys::*;

/// The usual size of a queue's entry, to estimate the memory that a queue locks.
const ENTRY_BYTES: usize = 64;
/// How long a stopped QP with its own receive queue waits for a flush, which bnxt_re may hide.
const FLUSH_WAIT: Duration = Duration::from_millis(10);
/// A deadline that has always passed.
pub const AT_ONCE: Instant = Instant::from_nanos(0);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Working,
    Failed,
    Reported,
}

/// A port's queues. The fields are in the order in which they must be destroyed.
pub struct OpenQueues {
    pub windows: Windows,
    pub qps: QpTable,
    pub receives: Receives,
    pub receive_cq: CompletionQueue,
    pub send_cq: CompletionQueue,
    pub registrations: Registrations,
    pub events: Events,
    pub pd: Owned<ibv_pd>,
    health: Health,
    unresolved: Unresolved,
}

impl OpenQueues {
    pub fn new(port: &Port, config: &Config, sizes: &Queues) -> Result<Self, SetupError> {
        check_limits(port, config, sizes)?;
        let route = Route::new(port, config)?;
        let pd = port.context.allocate_pd();
        let pd = pd.map_err(|errno| errno.during("allocating a protection domain"))?;
        // Before all that touches memory, as `Channel::is_removed` needs.
        let events = Events::new(&port.context)?;
        let create_cq = |step, work_requests: usize, batch| {
            // bnxt_re adds an entry of its own for each QP that fails.
            let depth = (work_requests + sizes.qps).min(port.limits.max_cqe as usize);
            CompletionQueue::new(&events.channel, step, depth, batch)
        };
        let step = "creating the send completion queue (tx_cq_len)";
        let send_cq = create_cq(step, sizes.send_completions, config.tx_max_poll)?;
        let receives = Receives::new(port, &pd, config, sizes)?;
        let (arrivals, grace) = match receives.qp_depth() {
            None => (sizes.receive_depth, port.quirks.last_event_wait),
            Some(depth) => {
                (PerQpQueues::COMPLETIONS_PER_BUFFER * sizes.qps * usize::from(depth), FLUSH_WAIT)
            }
        };
        let step = "creating the receive completion queue (rx_queue_len)";
        let receive_cq = create_cq(step, arrivals, config.rx_max_poll)?;
        let parents = parents(&pd, &send_cq, &receive_cq, &receives);
        let template = QpTemplate::probe(port, parents, route, config, sizes.send_depth)?;
        let windows = Windows::new(&pd, port.claims_windows(), sizes.registrations);
        Ok(Self {
            qps: QpTable::new(template, sizes.qps, grace),
            receives,
            receive_cq,
            send_cq,
            registrations: Registrations::new(
                port,
                config,
                sizes.registrations,
                windows.are_supported(),
            ),
            windows,
            events,
            pd,
            health: Health::Working,
            unresolved: Unresolved::default(),
        })
    }

    /// Destroys all that it can, and reports the first refusal that leaves anything in use.
    pub fn close(self) -> Result<(), SetupError> {
        let steps = [
            ("destroying a memory window", self.windows.close()),
            ("destroying a queue pair", self.qps.close()),
            ("destroying the receive queues", self.receives.close()),
            ("destroying the receive completion queue", self.receive_cq.close()),
            ("destroying the send completion queue", self.send_cq.close()),
            ("deregistering memory", self.registrations.close()),
        ];
        if steps.iter().any(|(_, result)| result.is_err()) && self.events.channel.is_removed() {
            return Ok(());
        }
        let last_steps = [
            ("destroying the completion channel", self.events.close()),
            ("freeing the protection domain", self.pd.destroy()),
        ];
        let mut steps = steps.into_iter().chain(last_steps);
        steps.try_for_each(|(step, result)| result.map_err(|errno| errno.during(step)))
    }

    pub fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.require_health("creating a queue pair")?;
        let identity = self
            .qps
            .create(parents(&self.pd, &self.send_cq, &self.receive_cq, &self.receives), slot)?;
        if let Some(Err(error)) =
            self.receives.per_qp().map(|queues| queues.provide(&self.pd, slot))
        {
            return self.qps.destroy(slot, &self.events.channel).and(Err(error));
        }
        Ok(identity)
    }

    pub fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        // Its unfinished binds are then flushed, and do not run on windows that are gone.
        self.qps.stop(slot);
        self.windows.destroy_all_of(slot, &self.events.channel)?;
        self.qps.destroy(slot, &self.events.channel)?;
        if let Some(queues) = self.receives.per_qp() {
            queues.reclaim(slot);
        }
        Ok(())
    }

    /// A driver may go on making QPs on a failed queue, and their work would never complete.
    fn require_health(&mut self, step: &'static str) -> Result<(), SetupError> {
        self.check_health();
        let remedy = "the device has failed or been removed; open a new iface";
        let error = SetupError::new(SetupErrorKind::Device, step, remedy);
        (self.health == Health::Working).then_some(()).ok_or(error)
    }

    pub fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        if self.events.is_due(now) {
            self.read_async_events();
        }
        self.qps.advance_drains(now);
        self.check_health();
        if self.health == Health::Failed {
            self.health = Health::Reported;
            return Some(DeviceEvent::DeviceFailed);
        }
        self.qps.take_failure()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let timers = [self.qps.next_deadline(), self.unresolved.next_look];
        if self.has_event() { Some(AT_ONCE) } else { timers.into_iter().flatten().min() }
    }

    pub fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        if self.health == Health::Reported {
            return Err(Error::ConnectionLost(Fault::Device));
        }
        if let Some(queues) = self.receives.per_qp() {
            queues.repost(&mut self.qps);
        }
        self.events.clear_channel();
        self.read_async_events();
        // A notification covers only later completions, so each queue is polled after its request.
        let mut waiting = false;
        if wakeups.contains(Wakeups::SEND_COMPLETION) {
            self.send_cq.request_notification();
            waiting |= self.send_cq.has_entries();
        }
        if wakeups.contains(Wakeups::RECEIVE_COMPLETION) {
            self.receive_cq.request_notification();
            waiting |= self.receive_cq.has_entries();
        }
        self.check_health();
        if waiting || self.has_event() { Err(Error::TryAgain(Resource::Events)) } else { Ok(()) }
    }

    fn has_event(&self) -> bool {
        self.health == Health::Failed || self.qps.has_failure()
    }

    fn read_async_events(&mut self) {
        while let Some(event) = self.events.next_async() {
            match event {
                Event::QpFailed(slot, fault) => self.qps.fail(slot, fault),
                Event::LastReceiveTaken(slot) => self.qps.last_receive_taken(slot),
                Event::Other => {}
            }
        }
    }

    fn check_health(&mut self) {
        let failed = self.events.failed
            || self.send_cq.failed
            || self.receive_cq.failed
            || self.receives.has_failed();
        if failed && self.health == Health::Working {
            self.health = Health::Failed;
        }
    }
}

fn parents<'a>(
    pd: &'a Owned<ibv_pd>,
    send: &'a CompletionQueue,
    receive: &'a CompletionQueue,
    receives: &'a Receives,
) -> QpParents<'a> {
    QpParents { pd, send_cq: &send.cq, receive_cq: &receive.cq, receives: receives.source() }
}

/// Refuses sizes beyond the device's, in terms of the settings that they come from.
fn check_limits(port: &Port, config: &Config, sizes: &Queues) -> Result<(), SetupError> {
    let device = &port.limits;
    let max_receives =
        if port.shares_receives { device.max_srq_wr.min(device.max_cqe) } else { i32::MAX };
    let demands = [
        ("max_endpoints", config.max_endpoints.into(), sizes.qps, device.max_qp),
        ("max_registrations", config.max_registrations.into(), sizes.registrations, device.max_mr),
        ("tx_queue_len", config.tx_queue_len.into(), sizes.send_depth, device.max_qp_wr),
        ("tx_cq_len", config.tx_cq_len, sizes.send_completions, device.max_cqe),
        ("rx_queue_len", config.rx_queue_len.into(), sizes.receive_depth, max_receives),
    ];
    for (setting, value, needed, limit) in demands {
        let excess = (needed as u64).saturating_sub(u64::try_from(limit).unwrap_or(0));
        if excess > 0 {
            return Err(too_large(setting, u64::from(value), excess));
        }
    }
    Ok(())
}

fn too_large(setting: &'static str, value: u64, excess: u64) -> SetupError {
    let error = invalid(setting, "too large for this device; lower it to the limit or below");
    error.with_value(value, "").with_limit(value.saturating_sub(excess))
}
