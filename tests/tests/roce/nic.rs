//! A device that sends all that is posted at once, as a NIC does.

use std::ptr::NonNull;

use rclink::device::*;
use rclink::{Instant, SetupError};
use rclink_host::allocate;
use rclink_roce::{Ethernet, Roce};

use crate::bench::*;

/// Software RoCE with a window too large to matter, which is not told of its peer's.
pub struct Nic(pub Roce<Ethernet<Jack>>);

impl Nic {
    pub fn new(switch: &Switch, config: &Config) -> Self {
        let (jack, mut interface) = switch.plug(FRAME);
        interface.window = 4096;
        let storage = allocate(interface.storage_bytes(config)).unwrap();
        Self(device(
            Ethernet::new(jack, interface, config, storage).unwrap(),
            config,
            switch.seed(),
        ))
    }
}

// SAFETY: it passes every call on, and changes only what the device says of itself and its peer.
unsafe impl DeviceOps for Nic {
    fn info(&self) -> DeviceInfo {
        let mut info = self.0.info();
        info.features = (info.features - DeviceFeatures::KEEPS_PEER_WINDOW) | DeviceFeatures::DMA;
        info.performance = Performance::new();
        info
    }

    fn address(&self) -> DeviceAddress {
        let mut port = RdmaAddress::unpack(&self.0.address()).unwrap();
        port.software = None;
        port.pack()
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        let (mut path, mut port) = (*path, RdmaAddress::unpack(&path.device).unwrap());
        port.window = None;
        path.device = port.pack();
        // A NIC makes one request of a long read, where software makes many.
        path.initiator_depth = 1;
        self.0.connect_qp(slot, &path)
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        self.0.open(config, queues)
    }

    fn close(&mut self) -> Result<(), SetupError> {
        self.0.close()
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        self.0.reaches(peer)
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.register(slot, memory, access) }
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        self.0.deregister(slot)
    }

    unsafe fn attach_receive_pool(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.attach_receive_pool(pool) }
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        self.0.create_qp(slot)
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        self.0.stop_qp(slot);
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        self.0.destroy_qp(slot)
    }

    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        self.0.post_inline(slot, work, fill)
    }

    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.post(slot, batch) }
    }

    unsafe fn post_receives(&mut self, buffers: &[ReceiveSlot]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.0.post_receives(buffers) }
    }

    fn poll_receive(&mut self) -> Option<Arrival> {
        self.0.poll_receive()
    }

    fn poll_send(&mut self) -> Option<SendCompletion> {
        self.0.poll_send()
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        self.0.tick(now)
    }
}
