//! What a device checks by itself, shown with work that no iface would post.

use std::ptr::NonNull;

use rclink::Clock;
use rclink::device::{
    DeviceKey, DeviceOps, MemoryKeys, MemorySlot, Opcode, Path, PostError, QpSlot, Queues,
    RemoteAddress, SendCompletion, Span, Work, WorkFlags, WorkId,
};

use crate::prelude::*;

on_every_backend!(
    only_signalled_work_is_reported,
    a_misaligned_atomic_fails,
    work_behind_a_failure_is_flushed,
    a_span_outside_its_registration_fails,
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

    fn span(&self, offset: usize) -> Span {
        let start = self.memory.cast::<u8>().as_ptr().wrapping_add(offset);
        Span::new(NonNull::new(start).unwrap(), 8, self.keys.local)
    }

    fn at(&self, offset: u64) -> RemoteAddress {
        RemoteAddress::new(self.memory.addr().get() as u64 + offset, self.keys.remote)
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

    fn post(&mut self, id: u64, signal: bool, opcode: Opcode, span: Span) -> Result<(), PostError> {
        let flags = if signal { WorkFlags::SIGNALED } else { WorkFlags::empty() };
        // SAFETY: the memory is never freed, and is only ever accessed as volatile.
        unsafe { self.a.device.post(QP, &[Work::new(WorkId::new(id), flags, opcode, &[span])]) }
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
    (0..6).for_each(|word| wire.write(word, word % 3 == 2).unwrap());
    assert_eq!(wire.reports(2), [(2, Ok(())), (5, Ok(()))]);
    assert_eq!(wire.b.words(), [1, 1, 1, 1, 1, 1, 0, 0]);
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
            .map(|(word, flags)| Work::new(WorkId::new(word), flags, write(word), &source));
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
