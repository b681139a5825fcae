//! What a device checks by itself, shown with work that no iface would post.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use rclink::device::{
    DeviceKey, DeviceOps, Inline, MemoryKeys, MemorySlot, Opcode, Path, PostError, QpSlot, Queues,
    ReceivePool, ReceiveSlot, RemoteAddress, SendCompletion, Sge, Work, WorkFlags, WrId,
};
use rclink::transport::Interest;
use rclink::{Clock, Descriptor, Instant};
use rclink_host::loopback::fabric;
use rclink_loopback::{Loopback, Notifier, Odds};
use rclink_tests::backend::AnyDevice;

use crate::prelude::*;

on_every_backend!(
    only_signalled_work_is_reported,
    delays_keep_the_last_messages_of_a_peer_that_has_closed,
    #[not_on_tcp = "the device has no atomics"]
    {
        a_misaligned_atomic_fails,
    }
    #[not_on_tcp = "the device has no keys to check, nor any work that the peer can refuse"]
    {
        work_behind_a_failure_is_flushed,
        a_span_outside_its_registration_fails,
    }
);

const QP: QpSlot = QpSlot::new(0);
const WORDS: usize = 8;

/// A device with one QP and a few words of registered memory.
#[derive(Debug)]
struct End {
    device: Wrapper,
    /// Leaked, so that it outlives the device.
    memory: NonNull<[u64; WORDS]>,
    keys: MemoryKeys,
}

impl End {
    fn open(rig: &Rig, config: &Config) -> Self {
        let mut device = rig.device(config);
        device.open(config, &Queues::of(config)).unwrap();
        let memory = NonNull::from(Box::leak(Box::new([0; WORDS])));
        let bytes = NonNull::slice_from_raw_parts(memory.cast(), 8 * WORDS);
        // SAFETY: the memory is never freed, and no reference to it is left.
        let keys = unsafe { device.register(MemorySlot::new(0), bytes, Access::all()) }.unwrap();
        Self { device, memory, keys }
    }

    fn words(&self) -> [u64; WORDS] {
        // SAFETY: the memory is never freed.
        unsafe { self.memory.read_volatile() }
    }

    fn set_words(&mut self, word: u64) {
        // SAFETY: the memory is never freed.
        unsafe { self.memory.write_volatile([word; WORDS]) }
    }

    fn span(&self, offset: usize) -> Sge {
        let start = self.memory.cast::<u8>().as_ptr().wrapping_add(offset);
        let mut span = Sge::new(NonNull::new(start).unwrap(), 8, self.keys.local);
        span.iova_offset = self.keys.iova_offset;
        span
    }

    fn at(&self, offset: u64) -> RemoteAddress {
        let start = (self.memory.addr().get() as u64).wrapping_add(self.keys.iova_offset);
        RemoteAddress::new(start + offset, self.keys.remote)
    }
}

/// Two connected devices. `a` posts.
#[derive(Debug)]
struct Wire {
    a: End,
    b: End,
    reported: Vec<(u64, Result<(), Fault>)>,
    clock: &'static TestClock,
}

impl Wire {
    fn new(rig: &Rig) -> Self {
        let config = config(|c| c.tx_queue_len = 7);
        rig.restart();
        let [mut a, mut b] = [(); 2].map(|()| End::open(rig, &config));
        let mtu = a.device.info().mtu.min(b.device.info().mtu);
        let [to_a, to_b] = [&mut a.device, &mut b.device]
            .map(|device| Path::new(device.address(), device.create_qp(QP).unwrap(), mtu, 1));
        a.device.connect_qp(QP, &to_b).unwrap();
        b.device.connect_qp(QP, &to_a).unwrap();
        a.set_words(1);
        Self { a, b, reported: Vec::new(), clock: rig.clock }
    }

    fn post(&mut self, id: u64, signal: bool, opcode: Opcode, span: Sge) -> Result<(), PostError> {
        let flags = if signal { WorkFlags::SIGNALED } else { WorkFlags::empty() };
        // SAFETY: the memory is never freed, and is only ever accessed as volatile.
        unsafe { self.a.device.post(QP, &[Work::new(WrId::new(id), flags, opcode, &[span])]) }
    }

    /// Copies a word of `a` to the same place in `b`.
    fn write(&mut self, word: u64, signal: bool) -> Result<(), PostError> {
        self.post(word, signal, Opcode::Write(self.b.at(8 * word)), self.a.span(8 * word as usize))
    }

    #[track_caller]
    fn reports(&mut self, count: usize) -> Vec<(u64, Result<(), Fault>)> {
        self.until("completions", |wire| wire.reported.len() >= count);
        self.settle();
        std::mem::take(&mut self.reported)
    }
}

impl Drive for Wire {
    fn poll(&mut self) -> usize {
        while self.a.device.tick(self.clock.now()).is_some() {}
        let Some(SendCompletion { id, status, .. }) = self.a.device.poll_send() else { return 0 };
        self.reported.push((id.get(), status));
        1
    }

    fn clock(&self) -> &'static TestClock {
        self.clock
    }

    fn describe(&self) -> String {
        format!("{self:?}")
    }
}

fn only_signalled_work_is_reported(rig: &Rig) {
    let mut wire = Wire::new(rig);
    for word in 0..6 {
        let opcode = if rig.has_rma() { Opcode::Write(wire.b.at(8 * word)) } else { Opcode::Send };
        wire.post(word, word % 3 == 2, opcode, wire.a.span(8 * word as usize)).unwrap();
    }
    assert_eq!(wire.reports(2), [(2, Ok(())), (5, Ok(()))]);
    if rig.has_rma() {
        assert_eq!(wire.b.words(), [1, 1, 1, 1, 1, 1, 0, 0]);
    } else {
        let arrivals = std::iter::from_fn(|| wire.b.device.poll_receive());
        assert_eq!(Vec::from_iter(arrivals.map(|arrival| arrival.bytes.len())), [8; 6]);
    }
}

fn a_misaligned_atomic_fails(rig: &Rig) {
    let mut wire = Wire::new(rig);
    let misaligned = Opcode::Atomic(wire.b.at(12), Atomic::Add(1_u64).into());
    // Either end may be the one to notice.
    match wire.post(0, false, misaligned, wire.a.span(0)) {
        Ok(()) => assert_eq!(wire.reports(1), [(0, Err(Fault::RemoteOperation))]),
        Err(error) => assert_eq!(error, PostError::Failed(Fault::LocalOperation)),
    }
    assert_eq!(wire.b.words(), [0; WORDS]);
}

fn work_behind_a_failure_is_flushed(rig: &Rig) {
    let mut wire = Wire::new(rig);
    let (source, write) = ([wire.a.span(0)], |word: u64| Opcode::Write(wire.b.at(8 * word)));
    let batch =
        [(0, WorkFlags::SIGNALED), (WORDS as u64, WorkFlags::empty()), (2, WorkFlags::empty())]
            .map(|(word, flags)| Work::new(WrId::new(word), flags, write(word), &source));
    // SAFETY: as in `Wire::post`.
    unsafe { wire.a.device.post(QP, &batch) }.unwrap();
    let expected = [(0, Ok(())), (8, Err(Fault::RemoteAccess)), (2, Err(Fault::Flushed))];
    assert_eq!(wire.reports(3), expected);
    assert_eq!(wire.b.words(), [1, 0, 0, 0, 0, 0, 0, 0]);
}

fn a_span_outside_its_registration_fails(rig: &Rig) {
    for (offset, key_error) in [(8 * WORDS - 7, 0), (0, 0x5a)] {
        let mut wire = Wire::new(rig);
        let mut span = wire.a.span(offset);
        span.key = DeviceKey::new(span.key.get() ^ key_error);
        wire.post(0, true, Opcode::Write(wire.b.at(0)), span).unwrap();
        // Soft-RoCE on Linux 6.12 reports it as flushed.
        let reports = wire.reports(1);
        let failed = matches!(reports[..], [(0, Err(Fault::LocalOperation | Fault::Flushed))]);
        assert!(failed, "{reports:?}");
        assert_eq!(wire.b.words(), [0; WORDS]);
    }
}

fn delays_keep_the_last_messages_of_a_peer_that_has_closed(rig: &Rig) {
    for seed in 0..4 {
        let mut p = rig.pair(&config(|_| {}));
        (0..3).for_each(|number| p.a.send(p.ab, number).unwrap());
        p.a.until("the flush", |a| a.poll_flush(p.ab).unwrap());
        let Pair { a, mut b, .. } = p;
        drop(a);
        let mut odds = Odds::NEVER;
        odds.delay = 1;
        b.device().set_odds(seed, odds);
        for _ in 0..100 {
            // This has the device ticked before each poll, as in a program that sleeps.
            b.disable_progress(rclink::transport::Progress::empty());
            b.poll();
        }
        assert_eq!(b.numbers(), [0, 1, 2], "seed {seed}");
    }
}

#[test]
fn loopback_refuses_what_the_manual_forbids() {
    const REFUSED: Result<(), PostError> = Err(PostError::Failed(Fault::LocalOperation));
    let mut wire = Wire::new(&loopback_rig());
    let (word, at, id) = (wire.a.span(0), wire.b.at(0), WrId::new(0));
    let (empty, half) = (Sge::new(word.start, 0, word.key), Sge::new(word.start, 4, word.key));
    let add = Opcode::Atomic(at, Atomic::Add(1_u64).into());
    for (flags, opcode, spans) in [
        (WorkFlags::empty(), Opcode::Write(at), &[word, empty][..]),
        (WorkFlags::SOLICITED, Opcode::Write(at), &[word]),
        (WorkFlags::empty(), add, &[wire.a.span(4)]),
        (WorkFlags::empty(), add, &[half, half]),
    ] {
        // SAFETY: as in `Wire::post`.
        let posted = unsafe { wire.a.device.post(QP, &[Work::new(id, flags, opcode, spans)]) };
        assert_eq!(posted, REFUSED, "{flags:?} {opcode:?} {spans:?}");
    }
    for (flags, len) in [(WorkFlags::empty(), 0), (WorkFlags::SOLICITED, 8)] {
        let work = Inline::new(id, flags, Some(at), len);
        assert_eq!(wire.a.device.post_inline(QP, work, |_| {}), REFUSED);
    }
}

#[test]
fn loopback_hands_back_a_half_filled_buffer_only_to_those_who_wait() {
    const BUFFER: ReceiveSlot = ReceiveSlot::new(0);
    for (ticks, polls_first) in [(true, true), (true, false), (false, true)] {
        let mut wire = Wire::new(&loopback_rig());
        let pool = ReceivePool::new(wire.b.memory.cast(), 64, 64, 1, wire.b.keys.local);
        // SAFETY: the memory is never freed or deregistered.
        unsafe {
            wire.b.device.attach_receive_pool(pool).unwrap();
            wire.b.device.attach_receive_pool(pool).unwrap_err();
            assert_eq!(wire.b.device.post_receives(&[BUFFER]), 1);
        }
        wire.post(0, true, Opcode::Send, wire.a.span(0)).unwrap();
        let b = &mut wire.b.device;
        b.stop_qp(QP);
        assert!(!b.is_drained(QP));
        if ticks {
            assert_eq!(b.tick(b.next_deadline().unwrap()), None);
            assert!(b.is_drained(QP));
        }
        let early = polls_first.then(|| b.poll_receive()).flatten();
        b.destroy_qp(QP).unwrap();
        b.tick(Instant::default());
        let back = early.or(b.poll_receive()).map(|arrival| (arrival.buffer, arrival.fault));
        assert_eq!(back, (ticks && polls_first).then_some((Some(BUFFER), Some(Fault::Flushed))));
    }
}

/// The sender's iface has not recorded the message, so it lends the same send buffer again.
#[test]
fn a_bell_that_panics_takes_its_fabric_down() {
    struct Cracked;
    impl Notifier for Cracked {
        fn descriptor(&self) -> Descriptor {
            Descriptor::new(0)
        }
        fn ring(&self) {
            panic!("cracked");
        }
        fn clear(&self) {}
    }
    let (rig, config, fabric) = (loopback_rig(), config(|_| {}), fabric().unwrap());
    let [a, b] = [(); 2].map(|()| {
        let storage = rclink_host::allocate(Loopback::storage_bytes(&config)).unwrap();
        let mut port = Loopback::new(&fabric, &config, storage).unwrap();
        port.set_notifier(Cracked).unwrap();
        rig.open(Faulty::new(AnyDevice::Host(port.into())), &config).unwrap()
    });
    let mut p = Pair::new(a, b);
    p.b.arm(Interest::RECEIVE).unwrap();
    catch_unwind(AssertUnwindSafe(|| send_copy(&mut *p.a, p.ab, 0))).unwrap_err();
    _ = send_copy(&mut *p.a, p.ab, 1);
    p.until("both to fail", |p| p.a.status(p.ab).is_err() && p.b.status(p.ba).is_err());
    assert_eq!(p.b.numbers(), [0]);
    p.a.create_endpoint().unwrap_err();
}

#[test]
fn loopback_counts_a_work_against_its_queue_until_it_is_reported() {
    let mut wire = Wire::new(&loopback_rig());
    (0..8).for_each(|word| wire.write(word, word == 1).unwrap());
    assert!(wire.write(0, true).is_err());
    assert_eq!(wire.reports(1), [(1, Ok(()))]);
    assert_eq!([(); 3].map(|()| wire.write(0, true).is_ok()), [true, true, false]);
}

#[test]
fn loopback_touches_a_buffer_only_when_it_is_polled() {
    let mut wire = Wire::new(&loopback_rig());
    wire.write(0, true).unwrap();
    assert_eq!(wire.b.words()[0], 0);
    wire.a.set_words(2);
    wire.reports(1);
    assert_eq!(wire.b.words()[0], 2, "a buffer that is reused too early should show");
}
