//! Two ifaces on a switch, and a record of their frames.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rclink::device::{LinkKind, RdmaAddress};
pub use rclink::prelude::*;
use rclink::transport::{Address, Completion, Context, Endpoint, Message, RcIface, RemoteKey};
pub use rclink::{Access, Atomic, Config, Error, Fault};
use rclink::{Buffer, Instant, Region};
use rclink_host::allocate;
use rclink_roce::{Ethernet, Interface, Link, Roce, Seed};
pub use rclink_tests::backend::switch::{Faults, Jack, Switch};
pub use rclink_tests::{Done, ID, config, contents, pattern, plain};

pub type Iface<L = Ethernet<Jack>> = RcIface<Roce<L>>;

/// Where a frame's IP header starts.
pub const IP: usize = 14;
/// Where a frame's base transport header starts.
pub const PACKET: usize = 42;
pub const MTU: usize = 512;
/// The longest frame of ordinary Ethernet.
pub const FRAME: usize = 1514;

pub const SEND_LAST: u8 = 0x02;
pub const SEND_ONLY: u8 = 0x04;
pub const WRITE_FIRST: u8 = 0x06;
pub const WRITE_MIDDLE: u8 = 0x07;
pub const WRITE_LAST: u8 = 0x08;
pub const WRITE_ONLY: u8 = 0x0a;
pub const READ: u8 = 0x0c;
pub const READ_REPLY_ONLY: u8 = 0x10;
pub const ACKNOWLEDGE: u8 = 0x11;
pub const ATOMIC_REPLY: u8 = 0x12;
pub const FETCH_ADD: u8 = 0x14;
pub const CNP: u8 = 0x81;

/// The syndrome of a NAK for a gap.
pub const OUT_OF_SEQUENCE: u8 = 0x60;

/// The opcode of a frame, unless it is ARP.
pub fn opcode(frame: &[u8]) -> Option<u8> {
    (frame[12..14] == [8, 0]).then(|| frame[PACKET])
}

pub fn sequence_number(frame: &[u8]) -> u32 {
    u32::from_be_bytes(*frame[PACKET + 8..].first_chunk().unwrap()) & 0xff_ffff
}

pub fn set_ip_checksum(frame: &mut [u8]) {
    frame[IP + 10..][..2].fill(0);
    let words = frame[IP..][..20].as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
    let checksum = !(words.map(u32::from).sum::<u32>() % 0xffff) as u16;
    frame[IP + 10..][..2].copy_from_slice(&checksum.to_be_bytes());
}

/// Sets a frame's lengths and checksums right again. It shares no code with the device.
pub fn reseal(frame: &mut [u8]) {
    let len = frame.len();
    frame[IP + 2..][..2].copy_from_slice(&((len - IP) as u16).to_be_bytes());
    frame[IP + 24..][..2].copy_from_slice(&((len - IP - 20) as u16).to_be_bytes());
    set_ip_checksum(frame);
    let mut covered = frame[IP..len - 4].to_vec();
    for variant in [1, 8, 10, 11, 26, 27, 32] {
        covered[variant] = 0xff;
    }
    let crc = [0xff; 8].iter().chain(&covered).fold(!0_u32, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), |crc, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320))
    });
    frame[len - 4..].copy_from_slice(&(!crc).to_le_bytes());
}

pub fn device<L: Link>(link: L, config: &Config, seed: Seed) -> Roce<L> {
    Roce::new(link, config, seed, allocate(rclink_roce::storage_bytes(config)).unwrap()).unwrap()
}

/// A device with the default settings, on an ordinary port that holds so many `frames`.
pub fn board(switch: &Switch, config: &Config, frames: usize) -> Roce<Ethernet<Jack>> {
    let (jack, Interface { mac, address, prefix_len, .. }) = switch.plug(FRAME);
    jack.hold_at_most(frames);
    let interface = Interface::new(mac, address, prefix_len);
    let storage = allocate(interface.storage_bytes(config)).unwrap();
    device(Ethernet::new(jack, interface, config, storage).unwrap(), config, switch.seed())
}

/// The same address, but of a NIC.
pub fn as_nic(software: Address) -> Address {
    let mut port = RdmaAddress::unpack(software.device()).unwrap();
    port.software = None;
    let port = port.pack();
    let link = [LinkKind::RDMA.get(), port.bytes().len() as u8];
    Address::from_bytes(&[&software.to_bytes()[..19], &link, port.bytes()].concat()).unwrap()
}

/// Whether a frame has ECN's mark of congestion.
pub fn is_marked(frame: &[u8]) -> bool {
    frame[IP + 1] & 0b11 == 0b11
}

pub fn region(
    iface: &mut impl MemoryOps<Key = RemoteKey>,
    bytes: &[u8],
    access: Access,
) -> (Region, RemoteKey) {
    let mut region = Region::new(plain(bytes));
    let key = iface.expose(&mut region, access).unwrap();
    (region, key)
}

pub fn registered(iface: &mut impl MemoryOps, bytes: &[u8]) -> Buffer {
    let mut buffer = plain(bytes);
    iface.register(&mut buffer).unwrap();
    buffer
}

/// `a` acts, and `b` is the target.
pub struct Bench<A: Link = Ethernet<Jack>, B: Link = Ethernet<Jack>> {
    pub a: Iface<A>,
    pub b: Iface<B>,
    pub ab: Endpoint,
    pub ba: Endpoint,
    /// What `b` has received.
    pub messages: Vec<Vec<u8>>,
    pub switch: Switch,
    frames: Arc<Mutex<Vec<Vec<u8>>>>,
    nanos: &'static AtomicU64,
}

impl Bench {
    pub fn new(config: &Config) -> Self {
        Self::on(Switch::new(0, Faults::NONE), config)
    }

    pub fn on(switch: Switch, config: &Config) -> Self {
        let [a, b] = [(); 2].map(|()| device(switch.link(config), config, switch.seed()));
        Self::of(switch, a, b, config)
    }
}

impl<A: Link, B: Link> Bench<A, B> {
    const ROUND: Duration = Duration::from_micros(50);

    pub fn of(switch: Switch, a: Roce<A>, b: Roce<B>, config: &Config) -> Self {
        let nanos = &*Box::leak(Box::new(AtomicU64::new(0)));
        let clock = Box::leak(Box::new(|| Instant::from_nanos(nanos.load(Relaxed))));
        let storage = || allocate(config.iface_storage_bytes()).unwrap();
        let mut a = RcIface::open(a, config, storage(), clock).unwrap();
        let mut b = RcIface::open(b, config, storage(), clock).unwrap();
        let (messages, frames) = (Vec::new(), Arc::default());
        let (ab, ba) = rclink_host::connect_ifaces(&mut a, &mut b).unwrap();
        let mut bench = Self { a, b, ab, ba, messages, switch, frames, nanos };
        bench.lose(|_| false);
        bench.rounds(3);
        bench
    }

    /// Replaces the endpoints with two of which `b`'s takes `a`'s for a NIC's.
    pub fn reconnect_a_as_nic(&mut self) {
        (self.ab, self.ba) = (self.a.create_endpoint().unwrap(), self.b.create_endpoint().unwrap());
        self.a.connect(self.ab, &self.b.address(self.ba).unwrap()).unwrap();
        self.b.connect(self.ba, &as_nic(self.a.address(self.ab).unwrap())).unwrap();
        self.rounds(3);
        self.frames();
    }

    /// Forwards frames as a congested switch does.
    pub fn mark_and_deliver(&self, frames: &[Vec<u8>]) {
        for mut frame in frames.iter().filter(|frame| opcode(frame).is_some()).cloned() {
            frame[IP + 1] |= 0b11;
            set_ip_checksum(&mut frame);
            self.switch.inject(&frame);
        }
    }

    /// Goes on recording every frame, and loses those that `is_lost` picks.
    pub fn lose(&self, mut is_lost: impl FnMut(&[u8]) -> bool + Send + 'static) {
        let frames = Arc::clone(&self.frames);
        self.switch.set_tap(move |frame| {
            frames.lock().unwrap().push(frame.to_vec());
            !is_lost(frame)
        });
    }

    /// Loses the frame with this opcode that has `skip` such before it.
    pub fn lose_one(&self, lost: u8, skip: usize) {
        let mut seen = 0;
        self.lose(move |frame| {
            seen += usize::from(opcode(frame) == Some(lost));
            opcode(frame) == Some(lost) && seen == skip + 1
        });
    }

    /// The frames that have been sent since the last call.
    pub fn frames(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.frames.lock().unwrap())
    }

    pub fn opcodes(&self) -> Vec<u8> {
        self.frames().iter().filter_map(|frame| opcode(frame)).collect()
    }

    pub fn pass(&self, time: Duration) {
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn rounds(&mut self, count: usize) {
        for _ in 0..count {
            self.pass(Self::ROUND);
            self.a.progress(&mut ());
            self.b.progress(&mut |_: &mut Context<_>, message: Message| {
                self.messages.push(message.payload.to_vec());
            });
        }
    }

    /// Polls only `a`, once in each `period`, until it has finished `completion` or `time` is up.
    pub fn poll_a(&mut self, completion: Completion, period: Duration, time: Duration) -> Duration {
        let start = self.a.now();
        while !self.a.is_finished(completion).unwrap() && self.a.now().since(start) < time {
            self.pass(period);
            self.a.progress(&mut ());
        }
        self.a.now().since(start)
    }

    #[track_caller]
    pub fn until<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        for _ in 0..200_000 {
            if let Some(value) = attempt(self) {
                return value;
            }
            self.rounds(1);
        }
        panic!("gave up waiting\na: {:?}\nb: {:?}", self.a.device(), self.b.device());
    }

    #[track_caller]
    pub fn finish(&mut self, completion: Completion) -> Done {
        self.until(|bench| bench.a.take(completion).unwrap().map(Done::from))
    }

    #[track_caller]
    pub fn put(&mut self, key: RemoteKey, bytes: &[u8]) -> Result<(), Error> {
        let buffer = registered(&mut self.a, bytes);
        let put = self.a.put_zcopy(self.ab, key, buffer).unwrap();
        self.finish(put).status
    }

    #[track_caller]
    pub fn get(&mut self, key: RemoteKey, len: usize) -> Vec<u8> {
        let buffer = registered(&mut self.a, &vec![0; len]);
        let get = self.a.get_zcopy(self.ab, key, buffer).unwrap();
        self.finish(get).into_buffer().to_vec()
    }

    #[track_caller]
    pub fn atomic(&mut self, key: RemoteKey, atomic: Atomic<u64>) -> u64 {
        let fetch = self.a.atomic_fetch(self.ab, key, atomic).unwrap();
        self.finish(fetch).value.unwrap()
    }
}
