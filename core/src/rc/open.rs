//! Opening and closing an iface.

use super::state::flow_control::SOFT_REQUEST;
use super::state::{
    Arbiter, Connection, Credits, Operations, Pinned, QpTable, ReceiveQueue, Registry, Seq,
    Watermark,
};
use super::{IfaceCounters, RcIface, Settings, Timers, settings};
use crate::collections::{Pool, Queue, Roster};
use crate::device::{DeviceFeatures, DeviceOps, Queues};
use crate::memory::Arena;
use crate::ops::{Handler, IfaceOps, Operations as Optional, Progress};
use crate::{Buffer, Clock, Config, Error, SetupError};

impl Config {
    /// The bytes of storage that [`RcIface::open`] needs for these settings, on this target.
    pub const fn iface_storage_bytes(&self) -> usize {
        let queues = Queues::of(self);
        let tables = Pool::<Connection>::storage_bytes(queues.qps)
            + 2 * Roster::storage_bytes(queues.qps)
            + QpTable::storage_bytes(queues.qps)
            + Pool::<Seq>::storage_bytes(self.tx_buffers as usize)
            + Operations::storage_bytes(self.max_completions as usize)
            + Arbiter::storage_bytes(self)
            + ReceiveQueue::storage_bytes(self)
            + Registry::storage_bytes(queues.registrations - 1);
        tables.saturating_add(Pinned::storage_bytes(self))
    }
}

// Four endpoints with 1 KiB messages take 13 KiB at most, buffers included, on any target.
static_assertions::const_assert!(Config::small().iface_storage_bytes() <= 13 * 1024);

impl<D: DeviceOps> RcIface<D> {
    /// Opens an iface on `device`. It keeps all its state in `storage`, which needs
    /// [`Config::iface_storage_bytes`], and allocates nothing.
    ///
    /// # Errors
    /// Names the setting or the step that failed.
    #[doc(alias = "uct_iface_open")]
    pub fn open(
        mut device: D,
        config: &Config,
        storage: Buffer,
        clock: &'static dyn Clock,
    ) -> Result<Self, SetupError> {
        config.validate()?;
        settings::validate_for(config, &device.info())?;
        let arena = &mut Arena::new(storage, config.iface_storage_bytes())?;
        // An allocator is likely to give a closed iface's storage to the next.
        arena.salt = clock.now().as_nanos();
        let queues = Queues::of(config);
        device.open(config, &queues)?;

        let info = device.info();
        let in_place = info.features.contains(DeviceFeatures::RECEIVES_IN_PLACE);
        let has_events = device.event_descriptor().is_some();
        let pinned = Pinned::new(arena, config)?;
        let mut iface = Self {
            device,
            settings: Settings::new(config, &info),
            capabilities: settings::capabilities(config, &info, pinned.scratch_len(), has_events),
            enabled: Progress::empty(),
            sends_due: false,
            closed: false,
            device_failed: false,
            connections: Pool::new(arena, queues.qps)?,
            qp_table: QpTable::new(arena, queues.qps)?,
            closing: Queue::default(),
            busy: Roster::new(arena, queues.qps)?,
            pending_controls: 0,
            refused_controls: Roster::new(arena, queues.qps)?,
            pinned,
            credits: Credits::new(config),
            send_buffers: Pool::new(arena, config.tx_buffers.into())?,
            operations: Operations::new(arena, config.max_completions.into())?,
            arbiter: Arbiter::new(arena, config)?,
            last_refusal: None,
            fence_seq: 0,
            send_watermark: Watermark::new(queues.send_completions),
            receives: ReceiveQueue::new(arena, config, in_place)?,
            receive_watermark: Watermark::new(
                info.qp_receive_depth
                    .map_or(queues.receive_depth, |depth| queues.qps * usize::from(depth)),
            ),
            registry: Registry::new(arena, queues.registrations - 1)?,
            growth: 0,
            allocator_state: None,
            timers: Timers::new(config, clock),
            tracer: None,
            plain_headers: SOFT_REQUEST,
            counters: IfaceCounters::default(),
        };

        let has_sockets = iface.has_sockets();
        iface.capabilities.operations.set(Optional::SOCKETS, has_sockets);
        iface.register_pinned(config.segment_size as usize, in_place)?;
        iface.enable_progress(config.progress);
        Ok(iface)
    }

    /// Closes the device, and then ends every operation.
    pub(super) fn shut_down(&mut self, handler: &mut impl Handler<Self>) -> Result<(), SetupError> {
        if core::mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        for slot in self.connections.slots() {
            if self.connections.token(slot).is_some() {
                self.end_endpoint(slot, Error::Canceled);
            }
        }
        let closed = self.device.close();
        if let Err(error) = closed {
            for slot in self.registry.slots() {
                core::mem::forget(self.registry[slot].device_ref.take());
            }
            self.connections.slots().for_each(|slot| self.leak_in_flight(slot));
            // Last, since a logger may unwind.
            log!(crate::LogLevel::Error, "leaking the memory of a device: {}", error);
        }
        for slot in self.connections.slots() {
            self.retire_all(slot, handler);
        }
        closed
    }
}

impl<D: DeviceOps> Drop for RcIface<D> {
    fn drop(&mut self) {
        // A failure has been logged, and made safe by leaking.
        let _ = self.shut_down(&mut ());
    }
}
