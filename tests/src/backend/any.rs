//! One type for the devices of every source.

use std::ptr::NonNull;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceFeatures, DeviceInfo, DeviceOps, Inline, MemoryKeys,
    MemorySlot, Path, PostError, QpIdentity, QpSlot, Queues, ReceivePool, ReceiveSlot,
    RemoteAddress, Resolution, SendCompletion, SocketOps, Wakeups, Window, Work,
};
use rclink::transport::AtomicKinds;
use rclink::{Access, Buffer, Config, Descriptor, Error, Instant, SetupError};
use rclink_host::Device;
use rclink_roce::{Ethernet, Udp};

use super::roce::{Tended, like_a_nic};
use super::switch::Jack;
use super::tcp::Wired;

/// A device of a host's backend, or a RoCE device that is tended as if it were a NIC.
#[derive(Debug)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum AnyDevice {
    Host(Device),
    /// It admits to no atomic but compare-swap: of 64 bits, and of 32 if it `has_narrow`.
    SwapsOnly {
        device: Device,
        has_narrow: bool,
    },
    Udp(Tended<Udp>),
    Ethernet(Tended<Ethernet<Jack>>),
    Tcp(Wired),
}

/// Evaluates the expression with `$device` bound to the device inside.
macro_rules! inner {
    ($this:expr, $device:ident => $call:expr) => {
        match $this {
            AnyDevice::Host($device) | AnyDevice::SwapsOnly { device: $device, .. } => $call,
            AnyDevice::Tcp(Wired { device: $device, .. }) => $call,
            AnyDevice::Udp(tended) => tended.with(|$device| $call),
            AnyDevice::Ethernet(tended) => tended.with(|$device| $call),
        }
    };
}

/// The same with a [`Tended`] itself, for the calls that it takes over.
macro_rules! outer {
    ($this:expr, $device:ident => $call:expr) => {
        match $this {
            AnyDevice::Host($device) | AnyDevice::SwapsOnly { device: $device, .. } => $call,
            AnyDevice::Tcp(Wired { device: $device, .. }) => $call,
            AnyDevice::Udp($device) => $call,
            AnyDevice::Ethernet($device) => $call,
        }
    };
}

// SAFETY: every call goes, unchanged, to a device that keeps the contract. Tending one only adds
// calls of its safe methods, and `SwapsOnly` wraps one that can do all that it claims.
unsafe impl DeviceOps for AnyDevice {
    fn info(&self) -> DeviceInfo {
        let mut info = inner!(self, device => device.info());
        if let Self::SwapsOnly { has_narrow, .. } = *self {
            (info.atomics32, info.atomics64) = (AtomicKinds::empty(), AtomicKinds::COMPARE_SWAP);
            info.atomics32.set(AtomicKinds::COMPARE_SWAP, has_narrow);
            info.features -= DeviceFeatures::CPU_ATOMICS;
        }
        info
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        let is_tended = matches!(self, Self::Udp(_) | Self::Ethernet(_));
        let config = if is_tended { &like_a_nic(config) } else { config };
        inner!(self, device => device.open(config, queues))
    }

    fn close(&mut self) -> Result<(), SetupError> {
        inner!(self, device => device.close())
    }

    fn is_inherited(&self) -> bool {
        inner!(self, device => device.is_inherited())
    }

    fn address(&self) -> DeviceAddress {
        match self {
            Self::Tcp(wired) => wired.address(),
            _ => inner!(self, device => device.address()),
        }
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        match self {
            Self::Tcp(_) => Wired::id_at(peer).is_some(),
            _ => inner!(self, device => device.reaches(peer)),
        }
    }

    fn resolve(&mut self, peer: &DeviceAddress) -> Resolution {
        inner!(self, device => device.resolve(peer))
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { inner!(self, device => device.register(slot, memory, access)) }
    }

    unsafe fn register_read_only(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { inner!(self, device => device.register_read_only(slot, memory, access)) }
    }

    unsafe fn create_window(
        &mut self,
        slot: MemorySlot,
        window: &Window,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { inner!(self, device => device.create_window(slot, window)) }
    }

    fn release_window(&mut self, slot: MemorySlot) {
        inner!(self, device => device.release_window(slot));
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        inner!(self, device => device.deregister(slot))
    }

    fn needs_peer(&mut self, slot: QpSlot, target: Option<RemoteAddress>) -> bool {
        inner!(self, device => device.needs_peer(slot, target))
    }

    fn await_writers(&mut self, slot: MemorySlot) {
        inner!(self, device => device.await_writers(slot));
    }

    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError> {
        inner!(self, device => device.allocate(len))
    }

    unsafe fn attach_receive_pool(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        // SAFETY: the caller's promise.
        unsafe { inner!(self, device => device.attach_receive_pool(pool)) }
    }

    fn sockets(&mut self) -> Option<&mut dyn SocketOps> {
        match self {
            Self::Host(device) => device.sockets(),
            Self::Tcp(wired) => wired.device.sockets(),
            _ => None,
        }
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        match self {
            Self::Tcp(wired) => wired.create_qp(slot),
            _ => inner!(self, device => device.create_qp(slot)),
        }
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        match self {
            Self::Tcp(wired) => wired.connect_qp(slot, path),
            _ => inner!(self, device => device.connect_qp(slot, path)),
        }
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        inner!(self, device => device.stop_qp(slot))
    }

    fn is_drained(&self, slot: QpSlot) -> bool {
        inner!(self, device => device.is_drained(slot))
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        inner!(self, device => device.destroy_qp(slot))
    }

    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        inner!(self, device => device.post_inline(slot, work, fill))
    }

    fn try_send<F: FnOnce(&mut [u8])>(
        &mut self,
        slot: QpSlot,
        header: u8,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        inner!(self, device => device.try_send(slot, header, len, fill))
    }

    fn try_send_slices(&mut self, slot: QpSlot, header: u8, parts: [&[u8]; 2]) -> bool {
        inner!(self, device => device.try_send_slices(slot, header, parts))
    }

    fn poll_burst(&mut self, take: impl FnMut(&[u8], Option<ReceiveSlot>) -> bool) {
        inner!(self, device => device.poll_burst(take))
    }

    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { inner!(self, device => device.post(slot, batch)) }
    }

    fn hold_doorbell(&mut self) {
        inner!(self, device => device.hold_doorbell())
    }

    fn ring_doorbell(&mut self) {
        inner!(self, device => device.ring_doorbell())
    }

    unsafe fn post_receives(&mut self, buffers: &[ReceiveSlot]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { inner!(self, device => device.post_receives(buffers)) }
    }

    fn poll_receive(&mut self) -> Option<Arrival> {
        outer!(self, device => device.poll_receive())
    }

    fn poll_send(&mut self) -> Option<SendCompletion> {
        inner!(self, device => device.poll_send())
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        outer!(self, device => device.tick(now))
    }

    fn next_deadline(&self) -> Option<Instant> {
        outer!(self, device => device.next_deadline())
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        outer!(self, device => device.event_descriptor())
    }

    fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        outer!(self, device => device.arm(wakeups))
    }
}
