//! One type for the devices of every backend.

use std::ptr::NonNull;

use rclink::device::{
    Arrival, DeviceAddress, DeviceEvent, DeviceInfo, DeviceOps, Inline, MemoryKeys, MemorySlot,
    Path, PostError, QpIdentity, QpSlot, Queues, ReceivePool, ReceiveSlot, RemoteAddress,
    Resolution, SendCompletion, SocketOps, Wakeups, Window, Work,
};
use rclink::{Access, Buffer, Config, Descriptor, Error, Instant, SetupError, SetupErrorKind};
use rclink_loopback::Loopback;
use rclink_roce::{Roce, Seed, Udp};
use rclink_shm::Shm;
use rclink_tcp::Tcp;
use rclink_verbs::Verbs;

use crate::device_name::LOCAL_ROCE;
use crate::{Backend, DeviceName, allocate, loopback};

/// A device of any backend. Each call is a `match`, so the device's own code can be inlined.
#[derive(Debug)]
#[non_exhaustive]
#[repr(u8)]
#[allow(clippy::large_enum_variant, reason = "a box would add a load to every post and poll")]
pub enum Device {
    /// Of [`Backend::Loopback`].
    Loopback(Loopback),
    /// Of [`Backend::Shm`].
    Shm(Shm),
    /// Of [`Backend::Verbs`].
    Verbs(Verbs),
    /// Of [`Backend::Roce`].
    Roce(Roce<Udp>),
    /// Of [`Backend::Tcp`].
    Tcp(Tcp),
}

impl Device {
    /// The device with this name, for an iface with `config`.
    ///
    /// # Errors
    /// Says why the backend or the device is unavailable.
    pub fn new(device: impl Into<DeviceName>, config: &Config) -> Result<Self, SetupError> {
        let device = device.into();
        let (backend, name) = (device.backend(), device.name());
        match backend {
            Backend::Loopback => {
                check_only_name(backend, name)?;
                loopback::port(&loopback::fabric()?, config).map(Self::Loopback)
            }
            Backend::Shm => {
                check_only_name(backend, name)?;
                Shm::new().map(Self::Shm)
            }
            Backend::Verbs => Verbs::new(name).map(Self::Verbs),
            Backend::Roce => roce(name, config).map(Self::Roce),
            Backend::Tcp => {
                check_only_name(backend, name)?;
                Tcp::new().map(Self::Tcp)
            }
        }
    }
}

fn roce(name: Option<&str>, config: &Config) -> Result<Roce<Udp>, SetupError> {
    config.validate()?;
    let remedy = "name a RoCE device by an IPv4 address of this host, or as `local`";
    let unknown = SetupError::new(SetupErrorKind::Unavailable, "finding the device", remedy);
    let link = match name {
        None | Some(LOCAL_ROCE) => Udp::bind_local()?,
        Some(address) => Udp::bind(address.parse().map_err(|_| unknown)?)?,
    };
    Roce::new(link, config, Seed::from_os()?, allocate(rclink_roce::storage_bytes(config))?)
}

/// Checks the device name for a backend whose one device is named after it.
fn check_only_name(backend: Backend, name: Option<&str>) -> Result<(), SetupError> {
    if name.is_none_or(|name| name == backend.name()) {
        return Ok(());
    }
    let remedy = "this backend has one device; leave the name out";
    Err(SetupError::new(SetupErrorKind::Unavailable, "finding the device", remedy))
}

impl From<Loopback> for Device {
    fn from(device: Loopback) -> Self {
        Self::Loopback(device)
    }
}

impl From<Shm> for Device {
    fn from(device: Shm) -> Self {
        Self::Shm(device)
    }
}

impl From<Verbs> for Device {
    fn from(device: Verbs) -> Self {
        Self::Verbs(device)
    }
}

impl From<Roce<Udp>> for Device {
    fn from(device: Roce<Udp>) -> Self {
        Self::Roce(device)
    }
}

impl From<Tcp> for Device {
    fn from(device: Tcp) -> Self {
        Self::Tcp(device)
    }
}

/// Evaluates the expression with `$device` bound to whichever device `$this` holds.
macro_rules! each {
    ($this:expr, $device:ident => $call:expr) => {
        match $this {
            Device::Loopback($device) => $call,
            Device::Shm($device) => $call,
            Device::Verbs($device) => $call,
            Device::Roce($device) => $call,
            Device::Tcp($device) => $call,
        }
    };
}

impl Device {
    /// Keeps the code of the other devices out of a caller's loop, where it would take the registers
    /// of shared memory's or verbs'.
    #[inline(never)]
    fn outlined<R>(&mut self, call: impl FnOnce(&mut Self) -> R) -> R {
        call(self)
    }
}

/// Does what [`Device::outlined`] does, for a call that has borrowed its device already.
#[cold]
#[inline(never)]
fn outline(call: impl FnOnce()) {
    call();
}

// SAFETY: every call goes, unchanged, to a device that keeps the contract.
unsafe impl DeviceOps for Device {
    fn info(&self) -> DeviceInfo {
        each!(self, device => device.info())
    }

    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError> {
        each!(self, device => device.open(config, queues))
    }

    fn close(&mut self) -> Result<(), SetupError> {
        each!(self, device => device.close())
    }

    fn is_inherited(&self) -> bool {
        each!(self, device => device.is_inherited())
    }

    fn address(&self) -> DeviceAddress {
        each!(self, device => device.address())
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        each!(self, device => device.reaches(peer))
    }

    fn resolve(&mut self, peer: &DeviceAddress) -> Resolution {
        each!(self, device => device.resolve(peer))
    }

    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, device => device.register(slot, memory, access)) }
    }

    unsafe fn register_read_only(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, device => device.register_read_only(slot, memory, access)) }
    }

    unsafe fn create_window(
        &mut self,
        slot: MemorySlot,
        window: &Window,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, device => device.create_window(slot, window)) }
    }

    fn release_window(&mut self, slot: MemorySlot) {
        each!(self, device => device.release_window(slot));
    }

    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError> {
        each!(self, device => device.deregister(slot))
    }

    fn needs_peer(&mut self, slot: QpSlot, target: Option<RemoteAddress>) -> bool {
        each!(self, device => device.needs_peer(slot, target))
    }

    fn prefers_messages(&mut self, slot: QpSlot, len: usize) -> bool {
        each!(self, device => device.prefers_messages(slot, len))
    }

    fn await_writers(&mut self, slot: MemorySlot) {
        each!(self, device => device.await_writers(slot));
    }

    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError> {
        each!(self, device => device.allocate(len))
    }

    unsafe fn attach_receive_pool(&mut self, pool: ReceivePool) -> Result<(), SetupError> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, device => device.attach_receive_pool(pool)) }
    }

    #[inline]
    fn sockets(&mut self) -> Option<&mut dyn SocketOps> {
        each!(self, device => device.sockets())
    }

    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        each!(self, device => device.create_qp(slot))
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        each!(self, device => device.connect_qp(slot, path))
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        each!(self, device => device.stop_qp(slot))
    }

    fn is_drained(&self, slot: QpSlot) -> bool {
        each!(self, device => device.is_drained(slot))
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        each!(self, device => device.destroy_qp(slot))
    }

    #[inline(always)]
    fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        match self {
            Self::Verbs(device) => device.post_inline(slot, work, fill),
            // As a closure, the work request is put in memory only on this path.
            _ => {
                let Inline { id, flags, target, len, .. } = work;
                self.outlined(move |device| {
                    let work = Inline::new(id, flags, target, len);
                    each!(device, device => device.post_inline(slot, work, fill))
                })
            }
        }
    }

    #[inline(always)]
    fn try_send<F: FnOnce(&mut [u8])>(
        &mut self,
        slot: QpSlot,
        header: u8,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        // Only these two complete on post. A `match` on all five would cost a jump through a table.
        if let Self::Shm(device) = self {
            return device.try_send(slot, header, len, fill);
        }
        let Self::Tcp(device) = self else { return Err(fill) };
        core::hint::cold_path();
        // In two steps, because a `fill` that could come back from a call would be kept in memory.
        let Some(send) = device.admit_send(slot, len) else { return Err(fill) };
        outline(move || send.finish(header, fill));
        Ok(())
    }

    #[inline]
    fn try_send_slices(&mut self, slot: QpSlot, header: u8, parts: [&[u8]; 2]) -> bool {
        let Self::Shm(device) = self else { return false };
        device.try_send_slices(slot, header, parts)
    }

    #[inline]
    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, device => device.post(slot, batch)) }
    }

    fn use_edges(&mut self) -> bool {
        each!(self, device => device.use_edges())
    }

    #[inline]
    fn hold_doorbell(&mut self) {
        each!(self, device => device.hold_doorbell())
    }

    #[inline]
    fn ring_doorbell(&mut self) {
        each!(self, device => device.ring_doorbell())
    }

    #[inline]
    unsafe fn post_receives(&mut self, buffers: &[ReceiveSlot]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { each!(self, device => device.post_receives(buffers)) }
    }

    #[inline(always)]
    fn poll_burst(&mut self, take: impl FnMut(&[u8], Option<ReceiveSlot>) -> bool) {
        each!(self, device => device.poll_burst(take))
    }

    #[inline(always)]
    fn poll_receive(&mut self) -> Option<Arrival> {
        match self {
            Self::Shm(device) => device.poll_receive(),
            _ => self.outlined(|device| each!(device, device => device.poll_receive())),
        }
    }

    #[inline]
    fn is_idle(&self) -> bool {
        each!(self, device => device.is_idle())
    }

    #[inline]
    fn poll_send(&mut self) -> Option<SendCompletion> {
        each!(self, device => device.poll_send())
    }

    fn tick(&mut self, now: Instant) -> Option<DeviceEvent> {
        each!(self, device => device.tick(now))
    }

    fn next_deadline(&self) -> Option<Instant> {
        each!(self, device => device.next_deadline())
    }

    fn event_descriptor(&self) -> Option<Descriptor> {
        each!(self, device => device.event_descriptor())
    }

    fn arm(&mut self, wakeups: Wakeups) -> Result<(), Error> {
        each!(self, device => device.arm(wakeups))
    }
}
