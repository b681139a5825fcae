//! Atomics that are made of compare-swaps, on a device that has no others.

use std::fmt::Debug;

use rclink::transport::RcIface;
use rclink::{Access, Atomic, AtomicMode, Region, RegionKey, Returned, Word};
use rclink_tests::backend::{AnyDevice, Loopback};

use crate::atomics::{BEFORE, cases, narrowed};
use crate::prelude::*;

/// Three senders, and a target that makes no progress.
struct Senders {
    senders: [(Worker, Peer); 3],
    target: Worker,
    clock: &'static TestClock,
}

impl Senders {
    fn new(has_narrow: bool) -> Self {
        let (fabric, config) = (Loopback::default(), defaults());
        let clock = loopback_rig().clock;
        let open = || {
            let device = Wrapper::new(AnyDevice::SwapsOnly {
                device: fabric.device(0, &config),
                has_narrow,
            });
            let storage = rclink_host::allocate(config.iface_storage_bytes()).unwrap();
            let iface = RcIface::open(device, &config, storage, clock).unwrap();
            rclink_host::worker_on([iface], &config).unwrap()
        };
        let mut target = open();
        let senders = [open(), open(), open()].map(|mut sender| {
            let (peer, _) = rclink_host::connect_workers(&mut sender, &mut target).unwrap();
            (sender, peer)
        });
        Self { senders, target, clock }
    }

    fn region(&mut self, len: usize) -> (Region, RegionKey) {
        let mut region = Region::with_atomic_mode(plain(&vec![0; len]), AtomicMode::Device);
        let key = self.target.expose(&mut region, Access::all()).unwrap();
        (region, key)
    }

    fn finish<W: Returned>(&mut self, sender: usize, request: Request<W>) -> W {
        let ended = self.until_some("an atomic", |s| s.senders[sender].0.take(request).unwrap());
        ended.into_result().unwrap()
    }

    fn flush(&mut self) {
        self.until("the flushes", |s| s.senders.iter_mut().all(|(w, _)| w.poll_flush_all()));
    }

    fn check_word<W: Word + Returned + Debug + PartialEq>(
        &mut self,
        at: usize,
        narrow: fn(u64) -> W,
    ) {
        let (mut region, key) = self.region(24);
        for ((atomic, after), fetches) in cases().into_iter().flat_map(|c| [(c, true), (c, false)])
        {
            region.write(0, &[0xa5; 24]).unwrap();
            region.store(at, narrow(after)).unwrap();
            let expected = contents(&region);
            region.store(at, narrow(BEFORE)).unwrap();

            let ((sender, to), atomic) = (&mut self.senders[0], narrowed(atomic, narrow));
            if fetches {
                let request = sender.start_atomic(*to, &key, at as u64, atomic).unwrap();
                assert_eq!(self.finish(0, request), narrow(BEFORE), "{atomic:x?} at {at}");
            } else {
                sender.post_atomic(*to, &key, at as u64, atomic).unwrap();
                self.flush();
            }
            assert_eq!(contents(&region), expected, "{atomic:x?} at {at}");
        }
    }
}

impl Drive for Senders {
    fn poll(&mut self) -> usize {
        self.senders.iter_mut().map(|(sender, _)| sender.progress()).sum()
    }

    fn clock(&self) -> &'static TestClock {
        self.clock
    }

    fn describe(&self) -> String {
        self.senders.iter().map(|(sender, _)| sender.snapshot().to_string()).collect()
    }
}

#[test]
fn every_atomic_is_made_of_compare_swaps_of_either_width() {
    for has_narrow in [false, true] {
        let mut s = Senders::new(has_narrow);
        s.check_word(8, |word| word);
        s.check_word(8, |word| word as u32);
        s.check_word(12, |word| word as u32);
    }
}

#[test]
fn contending_compare_swaps_lose_no_update_of_a_word_or_its_neighbour() {
    let mut s = Senders::new(false);
    let (region, key) = s.region(8);
    let tickets = Vec::from_iter((0..90).map(|number| {
        let (sender, to) = &mut s.senders[number % 3];
        sender.post_atomic(*to, &key, 4, Atomic::Add(2_u32)).unwrap();
        (number % 3, sender.start_atomic(*to, &key, 0, Atomic::Add(1_u32)).unwrap())
    }));
    let mut drawn =
        Vec::from_iter(tickets.into_iter().map(|(sender, ticket)| s.finish(sender, ticket)));
    s.flush();
    drawn.sort_unstable();
    assert_eq!(drawn, Vec::from_iter(0..90));
    assert_eq!([region.load(0), region.load(4)], [Ok(90_u32), Ok(180)]);
}

#[test]
fn the_wide_word_around_a_narrow_target_must_lie_in_the_region() {
    let mut s = Senders::new(false);
    let ((_region, key), (sender, to)) = (s.region(12), &mut s.senders[0]);
    let refusal = sender.post_atomic(*to, &key, 8, Atomic::Add(1_u32));
    assert_eq!(refusal, Err(Invalid::OutOfBounds.into()));
}
