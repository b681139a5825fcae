//! What the targets share: a virtual clock, small ifaces, guarded memory and bounded waits.

use std::cell::Cell;
use std::time::Duration;

use rclink::device::DeviceOps;
use rclink::transport::RcIface;
use rclink::{Buffer, Config, Instant, Peer, SetupError, Tag, Worker};
use rclink_host::{AllocMethod, Allocator};
use rclink_loopback::{Fabric, Loopback};

const HEAP: Allocator<'_> = Allocator::new(&[AllocMethod::Heap]);

thread_local! {
    static NOW: Cell<Instant> = const { Cell::new(Instant::from_nanos(0)) };
}

pub fn now() -> Instant {
    NOW.get()
}

pub fn pass(time: Duration) {
    NOW.set(now() + time);
}

pub fn reset_clock() {
    NOW.set(Instant::from_nanos(0));
}

/// Repeats `round`, a millisecond apart, until it says that it is done.
#[track_caller]
pub fn until(what: &str, mut round: impl FnMut() -> bool) {
    for _ in 0..20_000 {
        if round() {
            return;
        }
        pass(Duration::from_millis(1));
    }
    panic!("gave up waiting for {what}");
}

/// Pools so small that a short script can empty them.
pub fn config() -> Config {
    let mut config = Config::small();
    config.max_endpoints = 3;
    config.max_completions = 16;
    config.max_registrations = 16;
    config.segment_size = 256;
    config.tx_buffers = 8;
    config.rx_queue_len = 8;
    config.timeout = Some(Duration::from_millis(8));
    config.silence_timeout = Some(Duration::from_millis(100));
    config.keepalive = None;
    config.worker.max_requests = 16;
    config.worker.unexpected_bytes = 2048;
    config.worker.cancel_timeout = Duration::from_millis(20);
    config
}

pub fn zeros(len: usize) -> Buffer {
    HEAP.allocate(len).unwrap()
}

pub fn filled(len: usize, byte: u8) -> Buffer {
    let mut buffer = zeros(len);
    buffer.fill(byte);
    buffer
}

pub fn fabric() -> Fabric {
    Fabric::new(zeros(Fabric::STORAGE_BYTES)).unwrap()
}

pub fn port(fabric: &Fabric, config: &Config) -> Loopback {
    Loopback::new(fabric, config, zeros(Loopback::storage_bytes(config))).unwrap()
}

pub fn iface<D: DeviceOps>(device: D, config: &Config) -> Result<RcIface<D>, SetupError> {
    RcIface::open(device, config, zeros(config.iface_storage_bytes()), &now)
}

pub type Station<D = Loopback> = Worker<RcIface<D>>;

pub fn worker<D: DeviceOps>(device: D, config: &Config) -> Result<Station<D>, SetupError> {
    HEAP.worker_on([iface(device, config)?], config)
}

/// Checks that messages pass both ways, one of them by rendezvous.
#[track_caller]
pub fn converse<D: DeviceOps>(a: &mut Station<D>, b: &mut Station<D>, (ab, ba): (Peer, Peer)) {
    const TAG: Tag = Tag(0x600d);
    let sends = [a.start_send(ab, TAG, filled(3000, 1)), b.start_send(ba, TAG, filled(20, 2))];
    let receives = [a.start_receive(TAG, zeros(20)), b.start_receive(TAG, zeros(3000))];
    let (sends, receives) = (sends.map(Result::unwrap), receives.map(Result::unwrap));
    until("a healthy peer to be served", || {
        a.progress();
        b.progress();
        [sends, receives]
            .iter()
            .all(|&[on_a, on_b]| a.is_finished(on_a).unwrap() && b.is_finished(on_b).unwrap())
    });
    for (side, (worker, sent)) in [(a, &[2; 20][..]), (b, &[1; 3000])].into_iter().enumerate() {
        assert_eq!(worker.take(sends[side]).unwrap().unwrap().status, Ok(()));
        assert!(*worker.take(receives[side]).unwrap().unwrap().into_result().unwrap() == *sent);
    }
}

/// What is free of an iface's pools, and what is waiting in it.
pub fn pools(iface: &RcIface<impl DeviceOps>) -> [i64; 8] {
    let now = iface.snapshot();
    [
        now.cq_credits.into(),
        now.read_credits,
        now.free_send_buffers as i64,
        now.free_completions as i64,
        now.free_registrations as i64,
        now.free_endpoints as i64,
        now.closing_endpoints as i64,
        now.pending_requests as i64,
    ]
}

/// The same of a worker.
pub fn holdings(worker: &Station<impl DeviceOps>) -> ([usize; 5], [i64; 8]) {
    let now = worker.snapshot();
    let peers = now.peers().count();
    let own =
        [now.free_requests, now.stored_messages, now.stored_bytes, now.free_budget_bytes, peers];
    (own, pools(&worker.ifaces()[0]))
}

/// Memory that nothing may write any more. It is checked when this is dropped.
#[derive(Default)]
pub struct Guards(Vec<(Buffer, Vec<u8>)>);

impl Guards {
    /// The byte around a guarded buffer. A peer that is sent a run of it has read out of bounds.
    pub const SECRET: u8 = 0xa5;
    const LEN: usize = 64;

    /// `len` bytes of `byte`, with a guard on each side.
    pub fn buffer(&mut self, len: usize, byte: u8) -> Buffer {
        let mut before = filled(len + 2 * Self::LEN, Self::SECRET);
        let mut buffer = before.split_off(Self::LEN).unwrap();
        let after = buffer.split_off(len).unwrap();
        buffer.fill(byte);
        self.watch(before);
        self.watch(after);
        buffer
    }

    /// Takes a buffer that the library has handed back.
    pub fn watch(&mut self, buffer: Buffer) {
        let copy = buffer.to_vec();
        self.0.push((buffer, copy));
    }
}

impl Drop for Guards {
    fn drop(&mut self) {
        let is_intact = self.0.iter().all(|(buffer, copy)| **buffer == **copy);
        assert!(is_intact || std::thread::panicking(), "memory was written out of bounds, or late");
    }
}
