//! A loopback device with no iface above it, so that it can send any header byte.

use std::ptr::NonNull;

use rclink::device::{
    DeviceAddress, DeviceKey, DeviceOps, LinkKind, MemorySlot, Opcode, Path, Psn, QpIdentity,
    QpNumber, QpSlot, Queues, ReceivePool, ReceiveSlot, RemoteAddress, Sge, Work, WorkFlags, WrId,
};
use rclink::{Access, Buffer, Config, Mtu};
use rclink_loopback::{Fabric, Loopback};

use super::bench::{self, zeros};

const QP: QpSlot = QpSlot::new(0);
/// Receive buffers, and works in flight.
const DEPTH: usize = 8;
/// The room of each.
const STRIDE: usize = 1024;

pub struct Bare {
    /// Declared before the memory, so that it lets go first.
    device: Loopback,
    /// The receive buffers, and then a buffer for each work.
    pool: ReceivePool,
    posted: usize,
    completed: usize,
    /// Its memory for peers: [`Self::WINDOW_LEN`] bytes with every right.
    pub window: RemoteAddress,
    _memory: [Buffer; 2],
}

impl Bare {
    pub const WINDOW_LEN: usize = 4096;

    /// Connects to a packed `Address`, and returns its own as well.
    pub fn connect(fabric: &Fabric, config: &Config, peer: &[u8]) -> (Self, Vec<u8>) {
        let mut device = bench::port(fabric, config);
        device.open(config, &Queues::of(config)).unwrap();
        let mut memory = [zeros(2 * DEPTH * STRIDE), zeros(Self::WINDOW_LEN)];
        let [own, exposed] = memory.each_mut().map(|buffer| NonNull::from(&mut **buffer));
        // SAFETY: the memory outlives the device, and is from now on reached only by pointer.
        let (pool, window) = unsafe {
            let key = device.register(MemorySlot::new(0), own, Access::empty()).unwrap().local;
            let pool = ReceivePool::new(own.cast(), STRIDE, STRIDE, DEPTH, key);
            device.attach_receive_pool(pool).unwrap();
            device.post_receives(&[0, 1, 2, 3, 4, 5, 6, 7].map(ReceiveSlot::new));
            (pool, device.register(MemorySlot::new(1), exposed, Access::all()).unwrap().remote)
        };
        let window = RemoteAddress::new(exposed.addr().get() as u64, window);

        let word = |at| u32::from_le_bytes(*peer[at..].first_chunk().unwrap());
        let theirs = QpIdentity::new(QpNumber::new(word(8)), Psn::new(word(12)));
        let port = DeviceAddress::from_slice(LinkKind::LOOPBACK, &peer[21..]).unwrap();
        let ours = device.create_qp(QP).unwrap();
        let path = Path::new(port, theirs, Mtu::from_code(peer[3]).unwrap(), peer[16]);
        device.connect_qp(QP, &path).unwrap();
        let qp = [ours.number.get(), ours.first_psn.get()].map(u32::to_le_bytes);
        let address =
            [&peer[..8], qp.as_flattened(), &peer[16..21], device.address().bytes()].concat();
        (Self { device, pool, posted: 0, completed: 0, window, _memory: memory }, address)
    }

    /// Posts a work on a copy of `bytes`, if there is room.
    pub fn post(&mut self, opcode: Opcode, bytes: &[u8]) {
        if self.posted - self.completed == DEPTH {
            return;
        }
        let len = bytes.len().min(STRIDE);
        // SAFETY: the buffer is in the registration, and the last work that used it has ended.
        let posted = unsafe {
            let start = self.pool.start.add((DEPTH + self.posted % DEPTH) * STRIDE);
            start.as_ptr().copy_from(bytes.as_ptr(), len);
            let span = [Sge::new(start, len as u32, self.pool.key)];
            let spans = &span[..len.min(1)];
            self.device.post(QP, &[Work::new(WrId::new(0), WorkFlags::SIGNALED, opcode, spans)])
        };
        self.posted += usize::from(posted.is_ok());
    }

    /// Takes the next message.
    pub fn poll(&mut self) -> Option<Vec<u8>> {
        while self.device.tick(bench::now()).is_some() {}
        self.completed += std::iter::from_fn(|| self.device.poll_send()).count();
        let arrival = self.device.poll_receive()?;
        // SAFETY: the device has handed the buffer back, and gets it again only after the copy.
        unsafe {
            let message = arrival.bytes.as_ref().to_vec();
            self.device.post_receives(arrival.buffer.as_slice());
            Some(message)
        }
    }
}

pub fn place(address: u64, key: u32) -> RemoteAddress {
    RemoteAddress::new(address, DeviceKey::new(key))
}
