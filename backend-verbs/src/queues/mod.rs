//! Everything that exists between `open` and `close`.

mod completions;
mod events;
mod memory;
mod qp;
mod qp_table;
mod receive;

use completions::CompletionQueue;
use events::{AsyncEvent, Events};
use memory::Registrations;
use qp::QpTemplate;
use qp_table::QpTable;
use rclink::device::{DeviceEvent, Queues, Wakeups};
use rclink::{Config, Error, Fault, Instant, Resource, SetupError};
use receive::ReceiveQueue;

use crate::error::invalid;
use crate::owned::Owned;
use crate::port::{Port, Route};
use crate::sys::*;

/// The usual size of a queue's entry, to estimate the memory that a queue locks.
const ENTRY_BYTES: usize = 64;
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
    pub qps: QpTable,
    pub receives: ReceiveQueue,
    pub receive_cq: CompletionQueue,
    pub send_cq: CompletionQueue,
    pub events: Events,
    pub registrations: Registrations,
    pd: Owned<ibv_pd>,
    health: Health,
}

impl OpenQueues {
    /// # Safety
    /// The result is dropped before `port`.
    pub unsafe fn new(port: &Port, config: &Config, sizes: &Queues) -> Result<Self, SetupError> {
        check_limits(&port.limits, config, sizes)?;
        let route = Route::new(port, config)?;
        let (library, context) = (&port.library, port.context.as_ptr());
        // SAFETY: each object is made from earlier ones, and both these locals and the fields are
        // dropped in the reverse order.
        unsafe {
            let pd = Owned::new(|| (library.ibv_alloc_pd)(context), library.ibv_dealloc_pd)
                .map_err(|errno| errno.during("allocating a protection domain"))?;
            let registrations = Registrations::new(port, &pd, config, sizes.registrations);
            let events = Events::new(port)?;
            let step = "creating the send completion queue (tx_cq_len)";
            let send_cq = CompletionQueue::new(
                port,
                &events,
                step,
                sizes.send_completions,
                config.tx_max_poll,
            )?;
            let step = "creating the receive completion queue (rx_queue_len)";
            let receive_cq =
                CompletionQueue::new(port, &events, step, sizes.receive_depth, config.rx_max_poll)?;
            let receives = ReceiveQueue::new(port, &pd, sizes.receive_depth, config.rx_max_batch)?;
            let shared = ibv_qp_init_attr {
                send_cq: send_cq.as_ptr(),
                recv_cq: receive_cq.as_ptr(),
                srq: receives.as_ptr(),
                ..Default::default()
            };
            let template = QpTemplate::probe(port, &pd, shared, route, config, sizes.send_depth)?;
            let qps = QpTable::new(template, sizes.qps);
            Ok(Self {
                qps,
                receives,
                receive_cq,
                send_cq,
                events,
                registrations,
                pd,
                health: Health::Working,
            })
        }
    }

    /// Destroys all that it can, and reports the first refusal.
    pub fn close(self) -> Result<(), SetupError> {
        let steps = [
            ("destroying a queue pair", self.qps.close()),
            ("destroying the shared receive queue", self.receives.close()),
            ("destroying the receive completion queue", self.receive_cq.close()),
            ("destroying the send completion queue", self.send_cq.close()),
            ("destroying the completion channel", self.events.close()),
            ("deregistering memory", self.registrations.close()),
            ("freeing the protection domain", self.pd.destroy()),
        ];
        steps.into_iter().try_for_each(|(step, result)| result.map_err(|errno| errno.during(step)))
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
        if self.has_event() { Some(AT_ONCE) } else { self.qps.next_deadline() }
    }

    pub fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        if self.health == Health::Reported {
            return Err(Error::ConnectionLost(Fault::Device));
        }
        self.events.clear_channel();
        self.read_async_events();
        // A notification covers only later completions, so each queue is polled after its request.
        let mut waiting = false;
        if wakeups.contains(Wakeups::SEND_COMPLETION) {
            self.send_cq.request_notification();
            waiting |= self.send_cq.has_entries();
        }
        if wakeups.contains(Wakeups::ANY_ARRIVAL) {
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
                AsyncEvent::QpFailed(slot, fault) => self.qps.fail(slot, fault),
                AsyncEvent::LastReceiveTaken(slot) => self.qps.last_receive_taken(slot),
                AsyncEvent::Other => {}
            }
        }
    }

    fn check_health(&mut self) {
        let failed = self.events.failed
            || self.send_cq.failed
            || self.receive_cq.failed
            || self.receives.failed;
        if failed && self.health == Health::Working {
            self.health = Health::Failed;
        }
    }
}

/// Refuses sizes beyond the device's, in terms of the settings that they come from.
fn check_limits(
    device: &ibv_device_attr,
    config: &Config,
    sizes: &Queues,
) -> Result<(), SetupError> {
    if device.max_srq <= 0 {
        return Err(crate::port::NO_SRQ);
    }
    let demands = [
        ("max_endpoints", config.max_endpoints.into(), sizes.qps, device.max_qp),
        ("max_registrations", config.max_registrations.into(), sizes.registrations, device.max_mr),
        ("tx_queue_len", config.tx_queue_len.into(), sizes.send_depth, device.max_qp_wr),
        ("tx_cq_len", config.tx_cq_len, sizes.send_completions, device.max_cqe),
        (
            "rx_queue_len",
            config.rx_queue_len.into(),
            sizes.receive_depth,
            device.max_srq_wr.min(device.max_cqe),
        ),
    ];
    for (setting, value, needed, limit) in demands {
        let excess = (needed as u64).saturating_sub(u64::try_from(limit).unwrap_or(0));
        if excess > 0 {
            let error =
                invalid(setting, "too large for this device; lower it to the limit or below");
            let value = u64::from(value);
            return Err(error.with_value(value, "").with_limit(value.saturating_sub(excess)));
        }
    }
    Ok(())
}
