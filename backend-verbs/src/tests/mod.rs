//! The device on a fake libibverbs, for the NICs and the faults that Soft-RoCE cannot imitate.

mod addressing;
mod allocations;
mod events;
mod fake;
mod iface;
mod nics;
mod per_qp_receive;
mod setup;
mod traffic;
mod workers;

use core::ptr::NonNull;

use fake::{FUNCTIONS, Fake, Nic, nic};
use rclink::device::*;
use rclink::{Access, Config, Instant, SetupError};

use crate::Verbs;

const A: QpSlot = QpSlot::new(0);
const B: QpSlot = QpSlot::new(1);
const BUFFERS: u16 = 8;
const BUFFER_LEN: usize = 128;

fn config() -> Config {
    let mut config = Config::small();
    config.tx_buffers = 8;
    config.rx_queue_len = BUFFERS;
    config.rx_max_batch = 3;
    config.rx_max_poll = 4;
    config.tx_max_poll = 4;
    config
}

fn open(config: &Config) -> Result<Verbs, SetupError> {
    let mut device = Verbs::with_library(&FUNCTIONS, None)?;
    device.open(config, &Queues::of(config))?;
    Ok(device)
}

fn register(
    device: &mut Verbs,
    slot: u16,
    memory: NonNull<[u8]>,
    access: Access,
) -> Result<MemoryKeys, SetupError> {
    // SAFETY: the fake touches only what a test has it touch.
    unsafe { device.register(MemorySlot::new(slot), memory, access) }
}

/// An address range to register, which is never touched.
fn range(len: usize) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(NonNull::dangling(), len)
}

fn path_to(peer: DeviceAddress) -> Path {
    Path::new(peer, QpIdentity::new(QpNumber::new(77), Psn::new(88)), rclink::Mtu::Bytes1024, 4)
}

/// Creates and connects a QP, and gives its number.
fn connect(device: &mut Verbs, slot: QpSlot, peer: DeviceAddress) -> Result<u32, SetupError> {
    let identity = device.create_qp(slot)?;
    device.connect_qp(slot, &path_to(peer)).map(|()| identity.number.get())
}

fn at_micros(micros: u64) -> Instant {
    Instant::from_nanos(micros * 1000)
}

/// An open device with its receive buffers posted, and QPs `A` and `B` connected.
struct Rig {
    device: Verbs,
    memory: Vec<u8>,
    key: DeviceKey,
    a: u32,
    b: u32,
}

impl Rig {
    fn try_new(config: &Config) -> Result<Self, SetupError> {
        let mut memory = vec![0; usize::from(BUFFERS) * BUFFER_LEN];
        let start = NonNull::new(memory.as_mut_ptr()).unwrap();
        let mut device = open(config)?;
        let whole = NonNull::slice_from_raw_parts(start, memory.len());
        let key = register(&mut device, 0, whole, Access::empty())?.local;
        let pool = ReceivePool::new(start, BUFFER_LEN, BUFFER_LEN, BUFFERS.into(), key);
        if !device.info().features.contains(DeviceFeatures::RECEIVES_IN_PLACE) {
            // SAFETY: the memory outlives the device.
            unsafe { device.attach_receive_pool(pool) }?;
        }
        let peer = device.address();
        let (a, b) = (connect(&mut device, A, peer)?, connect(&mut device, B, peer)?);
        Ok(Self { device, memory, key, a, b })
    }

    fn new() -> Self {
        Self::with_send_queue(config().tx_queue_len)
    }

    fn with_send_queue(len: u16) -> Self {
        let mut config = config();
        config.tx_queue_len = len;
        let mut rig = Self::try_new(&config).unwrap();
        if rig.device.info().qp_receive_depth.is_none() {
            assert_eq!(rig.post_receives(0..BUFFERS), BUFFERS.into());
        }
        rig
    }

    fn post_receives(&mut self, buffers: core::ops::Range<u16>) -> usize {
        let slots = allocations::uncounted(|| buffers.map(ReceiveSlot::new).collect::<Vec<_>>());
        // SAFETY: the tests post only buffers of the pool that have been reported.
        unsafe { self.device.post_receives(&slots) }
    }

    fn send(&mut self, slot: QpSlot, id: u64, bytes: &[u8]) -> Result<(), PostError> {
        let work = Inline::new(WrId::new(id), WorkFlags::empty(), None, bytes.len());
        self.device.post_inline(slot, work, |space| space.copy_from_slice(bytes))
    }

    fn sge(&mut self, offset: usize, len: u32) -> Sge {
        Sge::new(
            NonNull::new(self.memory.as_mut_ptr().wrapping_add(offset)).unwrap(),
            len,
            self.key,
        )
    }

    fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        // SAFETY: the fake reads the SGEs only during the call that posts them.
        unsafe { self.device.post(slot, batch) }
    }
}

fn work(id: u64, opcode: Opcode, sges: &[Sge]) -> Work<'_> {
    Work::new(WrId::new(id), WorkFlags::SIGNALED, opcode, sges)
}

fn unchanged(_: &mut Nic) {}
