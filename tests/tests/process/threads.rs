//! What a peer on the same CPU, or a thread that polls a region, can count on.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

use rclink::prelude::*;
use rclink::transport::RcIface;
use rclink::{Access, Clock, Config, Instant, Peer, Region, Tag};
use rclink_host::{
    Backend, Device, SystemClock, Worker, allocate, allocate_for, connect_workers, loopback,
    open_worker, worker_on,
};
use rclink_shm::Shm;
use rclink_tests::host::worker_with;
use rclink_tests::process::PATIENCE;

/// One CPU, on which the other side runs only when this one yields.
struct OneCpu(Mutex<Option<(Worker, Peer)>>);

impl Clock for OneCpu {
    fn now(&self) -> Instant {
        SystemClock.now()
    }

    fn yield_now(&self) {
        let mut other = self.0.lock().unwrap();
        let (worker, peer) = other.as_mut().unwrap();
        worker.progress();
        let _ = worker.try_send(*peer, Tag(1), b"ran");
    }
}

#[test]
fn a_wait_with_a_plain_duration_lets_a_peer_on_its_cpu_run() {
    static CPU: OneCpu = OneCpu(Mutex::new(None));
    let config = &Config::new();
    let (device, storage) = (Device::new(Backend::Shm, config), config.iface_storage_bytes());
    let iface = RcIface::open(device.unwrap(), config, allocate(storage).unwrap(), &CPU).unwrap();
    let (mut waiter, other) =
        (worker_on([iface], config).unwrap(), open_worker([Backend::Shm], config));
    let mut other = other.unwrap();
    let (_, peer) = connect_workers(&mut waiter, &mut other).unwrap();
    *CPU.0.lock().unwrap() = Some((other, peer));
    assert_eq!(waiter.receive(Tag(1), &mut [0; 3], PATIENCE).unwrap().len, 3);
    *CPU.0.lock().unwrap() = None;
}

/// Spins at first, to catch a write in the middle.
fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = SystemClock.now() + PATIENCE;
    while !(0..2000).any(|_| is_done()) {
        assert!(SystemClock.now() < deadline);
        thread::yield_now();
    }
}

/// One thread puts a range of `region`. Another waits for its last byte and checks the rest, or
/// waits for its first word and clears that.
fn race(mut a: Worker, mut b: Worker, is_own_memory: bool) {
    const ROUNDS: u32 = 1200;
    const LENS: [usize; 10] = [8, 12, 24, 32, 47, 100, 256, 1024, 4099, 20_000];
    let range = |round: u32| {
        ([0_usize, 0, 8, 4, 3][round as usize / 20 % 5], LENS[round as usize / 2 % 10])
    };
    let (peer, _) = connect_workers(&mut a, &mut b).unwrap();
    let memory = if is_own_memory { allocate_for(&mut b, 20_008) } else { allocate(20_008) };
    let mut region = Region::new(memory.unwrap());
    let key = b.expose(&mut region, Access::all()).unwrap();
    let (begun, flushed) = (&AtomicU32::new(0), &AtomicU32::new(0));
    thread::scope(|scope| {
        scope.spawn(move || {
            for round in 1..=ROUNDS {
                let (at, bytes) = (range(round).0 as u64, vec![0xff; range(round).1]);
                wait_until(|| begun.load(Acquire) == round);
                a.put(peer, &key, at, &bytes, (PATIENCE, || _ = b.progress())).unwrap();
                a.flush(peer, (PATIENCE, || _ = b.progress())).unwrap();
                flushed.store(round, Release);
            }
        });
        for round in 1..=ROUNDS {
            let (at, len) = range(round);
            let (mut seen, mut last, flag) = (vec![0; len], [0], at.next_multiple_of(4));
            let mut expected = vec![0xff; len];
            region.write(at, &seen).unwrap();
            begun.store(round, Release);
            if round % 2 == 0 {
                wait_until(|| region.read(at + len - 1, &mut last).is_ok() && last == [0xff]);
            } else {
                wait_until(|| region.load(flag) == Ok(u32::MAX));
                region.store(flag, 0_u32).unwrap();
                expected[flag - at..][..4].fill(0);
                wait_until(|| flushed.load(Acquire) == round);
            }
            region.read(at, &mut seen).unwrap();
            assert!(seen == expected, "round {round}: {len} bytes at {at}");
            wait_until(|| flushed.load(Acquire) == round);
        }
    });
}

#[test]
fn a_put_stores_each_byte_once_and_the_last_one_last() {
    let (config, fabric) = (&Config::new(), loopback::fabric().unwrap());
    let on = |backend| open_worker([backend], config).unwrap();
    let served = || worker_with(Shm::new().unwrap().without_kernel_copies(), config);
    let port = || worker_with(loopback::port(&fabric, config).unwrap(), config);
    race(on(Backend::Shm), on(Backend::Shm), true);
    race(on(Backend::Shm), on(Backend::Shm), false);
    race(served(), served(), false);
    race(port(), port(), false);
    race(on(Backend::Roce), on(Backend::Roce), false);
}
