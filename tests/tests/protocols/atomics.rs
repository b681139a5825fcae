//! Every atomic at both widths, whoever performs it.

use std::fmt::Debug;

use rclink::{Access, Atomic, AtomicMode, Region, RegionKey, Returned, Word};

use crate::prelude::*;

on_every_backend!(
    every_atomic_works_on_a_device_region,
    every_atomic_works_on_a_cpu_region,
    every_atomic_works_in_software_on_a_device_with_none,
    a_bad_key_range_or_alignment_is_refused_with_memory_unchanged,
    the_target_refuses_a_software_atomic_on_a_revoked_region,
    a_software_atomic_waits_for_its_target_and_can_be_canceled,
    contending_senders_lose_no_update,
);

without_rma!(
    every_atomic_works_on_a_cpu_region,
    a_bad_key_range_or_alignment_is_refused_with_memory_unchanged,
    the_target_refuses_a_software_atomic_on_a_revoked_region,
    a_software_atomic_waits_for_its_target_and_can_be_canceled,
    contending_senders_lose_no_update,
);

const OPERAND: u64 = 0x8f0f_00ff_f3c3_5a01;
pub const BEFORE: u64 = 0xf123_4567_c9ab_cdef;

/// Each operation, and what it makes of a word that holds `BEFORE`.
pub fn cases() -> [(Atomic<u64>, u64); 7] {
    [
        (Atomic::Add(OPERAND), BEFORE.wrapping_add(OPERAND)),
        (Atomic::And(OPERAND), BEFORE & OPERAND),
        (Atomic::Or(OPERAND), BEFORE | OPERAND),
        (Atomic::Xor(OPERAND), BEFORE ^ OPERAND),
        (Atomic::Swap(OPERAND), OPERAND),
        (Atomic::CompareSwap { expected: BEFORE, new: OPERAND }, OPERAND),
        (Atomic::CompareSwap { expected: BEFORE + 1, new: OPERAND }, BEFORE),
    ]
}

pub fn narrowed<W>(atomic: Atomic<u64>, narrow: fn(u64) -> W) -> Atomic<W> {
    match atomic {
        Atomic::Add(operand) => Atomic::Add(narrow(operand)),
        Atomic::And(operand) => Atomic::And(narrow(operand)),
        Atomic::Or(operand) => Atomic::Or(narrow(operand)),
        Atomic::Xor(operand) => Atomic::Xor(narrow(operand)),
        Atomic::Swap(operand) => Atomic::Swap(narrow(operand)),
        Atomic::CompareSwap { expected, new } => {
            Atomic::CompareSwap { expected: narrow(expected), new: narrow(new) }
        }
        other => unreachable!("{other:?} is not among the cases"),
    }
}

fn check_word<W: Word + Returned + Debug + PartialEq>(
    p: &mut Duo,
    (region, key): &mut (Region, RegionKey),
    offset: usize,
    narrow: fn(u64) -> W,
) {
    for ((atomic, after), fetches) in cases().into_iter().flat_map(|c| [(c, true), (c, false)]) {
        println!("{atomic:x?} on {} bytes at {offset}, fetches={fetches}", size_of::<W>());
        region.write(0, &[0xa5; 24]).unwrap();
        region.store(offset, narrow(after)).unwrap();
        let expected = contents(region);
        region.store(offset, narrow(BEFORE)).unwrap();

        let (atomic, offset) = (narrowed(atomic, narrow), offset as u64);
        if fetches {
            let old = p.a.atomic(p.ab, key, offset, atomic, driving(&mut p.b));
            assert_eq!(old, Ok(narrow(BEFORE)));
        } else {
            p.a.post_atomic(p.ab, key, offset, atomic).unwrap();
            p.a.flush(p.ab, driving(&mut p.b)).unwrap();
        }
        assert_eq!(contents(region), expected);
    }
}

pub fn check_every_atomic(p: &mut Duo, mode: AtomicMode) {
    let mut target = p.b.region(&[0; 24], mode, Access::all());
    check_word(p, &mut target, 8, |word| word);
    check_word(p, &mut target, 8, |word| word as u32);
    check_word(p, &mut target, 12, |word| word as u32);
    p.b.revoke(&mut target.0).unwrap();
    p.until_idle();
}

fn every_atomic_works_on_a_device_region(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    check_every_atomic(&mut p, AtomicMode::Device);
    let is_unaided = p.b.device().tally().sends == 0;
    assert_eq!(is_unaided, rig.has_rma(), "the target's program serves only what the device lacks");
}

fn every_atomic_works_on_a_cpu_region(rig: &Rig) {
    check_every_atomic(&mut rig.duo(&defaults()), AtomicMode::Cpu);
}

fn every_atomic_works_in_software_on_a_device_with_none(rig: &Rig) {
    let mut p = rig.duo_on(&defaults(), |device| device.without(Feature::Atomics));
    check_every_atomic(&mut p, AtomicMode::Cpu);
    assert!(p.b.device().tally().sends >= 42);
}

fn a_bad_key_range_or_alignment_is_refused_with_memory_unchanged(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for mode in [AtomicMode::Device, AtomicMode::Cpu] {
        let (region, key) = p.b.region(&[0; 24], mode, Access::all());
        let (_other, no_atomics) = p.b.region(&[0; 24], mode, Access::READ | Access::WRITE);
        let refusals = [
            (&key, 1, Invalid::Misaligned),
            (&key, 2, Invalid::Misaligned),
            (&key, 24, Invalid::OutOfBounds),
            (&key, u64::MAX - 7, Invalid::OutOfBounds),
            (&no_atomics, 0, Invalid::AccessDenied),
        ];
        for (key, offset, invalid) in refusals {
            let errors = [
                p.a.post_atomic(p.ab, key, offset, Atomic::Add(1_u64)).err(),
                p.a.post_atomic(p.ab, key, offset, Atomic::Xor(1_u32)).err(),
                p.a.start_atomic(p.ab, key, offset, Atomic::Swap(1_u64)).err(),
                p.a.start_atomic(p.ab, key, offset, Atomic::Add(1_u32)).err(),
            ];
            assert_eq!(errors, [Some(invalid.into()); 4]);
        }
        let half_aligned = p.a.post_atomic(p.ab, &key, 4, Atomic::Add(1_u64));
        assert_eq!(half_aligned, Err(Invalid::Misaligned.into()));
        p.drain();
        assert_eq!((contents(&region), p.a.device().tally().work_requests), (vec![0; 24], 0));
    }
}

fn the_target_refuses_a_software_atomic_on_a_revoked_region(rig: &Rig) {
    let mut p = rig.duo_on(&defaults(), |device| device.without(Feature::Atomics));
    let (mut region, key) = p.b.region(&[0; 24], AtomicMode::Cpu, Access::all());
    p.b.revoke(&mut region).unwrap();
    // This takes the place of the first in the target's table.
    let (successor, _) = p.b.region(&[0; 24], AtomicMode::Cpu, Access::all());
    let denied = Some(Invalid::AccessDenied.into());
    assert_eq!(p.a.atomic(p.ab, &key, 0, Atomic::Add(1_u64), driving(&mut p.b)).err(), denied);
    p.a.post_atomic(p.ab, &key, 0, Atomic::Add(1_u32)).unwrap();
    assert_eq!(p.a.flush(p.ab, driving(&mut p.b)).err(), denied);
    assert_eq!(p.a.flush(p.ab, driving(&mut p.b)), Ok(()));
    assert_eq!([contents(&region), contents(&successor)], [[0; 24]; 2]);
}

fn a_software_atomic_waits_for_its_target_and_can_be_canceled(rig: &Rig) {
    let mut p = rig.duo_on(&defaults(), |device| device.without(Feature::Atomics));
    let (_region, key) = p.b.region(&[0; 24], AtomicMode::Cpu, Access::all());
    let canceled = p.a.start_atomic(p.ab, &key, 0, Atomic::Add(5_u64)).unwrap();
    p.a.settle();
    assert_eq!(p.a.is_finished(canceled), Ok(false));
    p.a.cancel(canceled).unwrap();
    assert_eq!(p.a.take(canceled).unwrap().unwrap().status, Err(Error::Canceled));
    // The reply to the first must not pass for that to the second.
    assert_eq!(p.a.atomic(p.ab, &key, 0, Atomic::Add(1_u64), driving(&mut p.b)), Ok(5));
}

fn contending_senders_lose_no_update(rig: &Rig) {
    const EACH: u32 = 24;
    let cases = [(AtomicMode::Device, false), (AtomicMode::Cpu, false), (AtomicMode::Cpu, true)];
    for (mode, in_software) in cases {
        let adapt = |device: Wrapper| match in_software {
            true => device.without(Feature::Atomics),
            false => device,
        };
        let mut c = rig.crowd_on(&defaults(), 3, adapt);
        let (region, key) = c.hub.region(&[0; 24], mode, Access::all());
        // The two counters share a 64-bit word, on which a device may have to make both.
        let mut tickets = Vec::new();
        for spoke in (0..EACH).flat_map(|_| 0..3) {
            let (w, to) = (&mut c.spokes[spoke], c.to_hub[spoke]);
            tickets.push((spoke, w.start_atomic(to, &key, 0, Atomic::Add(1_u32)).unwrap()));
            w.post_atomic(to, &key, 4, Atomic::Add(2_u32)).unwrap();
        }
        let mut drawn = Vec::from_iter(tickets.into_iter().map(|(spoke, ticket)| {
            c.until_some("a ticket", |c| c.spokes[spoke].take(ticket).unwrap())
                .into_result()
                .unwrap()
        }));
        c.until("the flushes", |c| c.spokes.iter_mut().all(|spoke| spoke.poll_flush_all()));
        drawn.sort_unstable();
        assert_eq!(drawn, Vec::from_iter(0..3 * EACH));
        assert_eq!([region.load(0), region.load(4)], [Ok(3 * EACH), Ok(6 * EACH)]);
    }
}
