//! Atomic operations.

use std::fmt::Debug;

use rclink::transport::{AtomicKinds, Operations};
use rclink::{AtomicMode, Region, Word};

use crate::prelude::*;

on_every_backend!(
    every_atomic_works_or_is_unsupported_as_the_capabilities_say,
    #[not_on_tcp = "the device has no atomics"]
    {
        the_old_value_is_the_same_in_either_reply_order,
        a_misaligned_atomic_is_refused_and_changes_nothing,
        a_cpu_region_takes_atomics_only_from_a_coherent_device,
        posted_adds_from_several_senders_give_the_exact_sum,
        fetching_adds_from_several_senders_see_each_value_once,
        each_step_of_a_compare_swap_race_has_one_winner,
    }
);

/// Runs each operation, posted and fetching, on a word that lies between two others.
fn check_width<W>(p: &mut Pair, supported: AtomicKinds, old: W, operand: W)
where
    W: Word + Debug + TryFrom<u64, Error: Debug>,
{
    let (x, y): (u64, u64) = (old.into(), operand.into());
    let mask = u64::MAX >> (64 - 8 * size_of::<W>());
    let cases = [
        (AtomicKinds::ADD, Atomic::Add(operand), x.wrapping_add(y) & mask),
        (AtomicKinds::AND, Atomic::And(operand), x & y),
        (AtomicKinds::OR, Atomic::Or(operand), x | y),
        (AtomicKinds::XOR, Atomic::Xor(operand), x ^ y),
        (AtomicKinds::SWAP, Atomic::Swap(operand), y),
        (AtomicKinds::COMPARE_SWAP, Atomic::CompareSwap { expected: old, new: operand }, y),
        (AtomicKinds::COMPARE_SWAP, Atomic::CompareSwap { expected: operand, new: operand }, x),
    ];
    let (mut region, key) = p.b.region(&[0x55; 24], Access::ATOMIC);
    for (kind, atomic, new) in cases {
        for fetching in [false, true] {
            region.store(8, old).unwrap();
            let started = match fetching {
                false => p.a.atomic_post(p.ab, key.at(8), atomic).map(|()| None),
                true => p.a.atomic_fetch(p.ab, key.at(8), atomic).map(Some),
            };
            let expected = if supported.contains(kind) {
                if let Some(fetch) = started.unwrap() {
                    assert_eq!(p.finish(fetch).value, Ok(x), "{atomic:?}");
                }
                new
            } else {
                assert_eq!(started, Err(Error::Unsupported), "{atomic:?}");
                x
            };
            p.flush();
            assert_eq!(region.load::<W>(8).unwrap().into(), expected, "{atomic:?}");
        }
    }
    let bytes = read(&region, 24);
    assert!(bytes[..8].iter().chain(&bytes[8 + size_of::<W>()..]).all(|byte| *byte == 0x55));
}

fn check_both_widths(p: &mut Pair) {
    let limits = *p.a.capabilities();
    let has_the_basics = limits.atomics64.contains(AtomicKinds::ADD | AtomicKinds::COMPARE_SWAP);
    assert_eq!(has_the_basics, !p.a.is_on_sockets());
    // The sums carry out of the word.
    check_width(p, limits.atomics64, 0x0102_0304_0506_0708_u64, 0xff0f_00f0_1234_5678);
    check_width(p, limits.atomics32, 0x0102_0304_u32, 0xff0f_5678);
}

fn every_atomic_works_or_is_unsupported_as_the_capabilities_say(rig: &Rig) {
    check_both_widths(&mut rig.pair(&config(|_| {})));
}

fn the_old_value_is_the_same_in_either_reply_order(rig: &Rig) {
    let mut p = rig.pair_on(&config(|_| {}), Faulty::with_big_endian_replies);
    check_both_widths(&mut p);

    // What a get fetches is not a reply, and must not be swapped.
    let (_region, key) = p.b.region(&0x0102_0304_0506_0708_u64.to_ne_bytes(), Access::READ);
    let got = p.a.get_short(p.ab, key, 8).unwrap();
    assert_eq!(p.finish(got).value, Ok(0x0102_0304_0506_0708));
}

fn a_misaligned_atomic_is_refused_and_changes_nothing(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (region, key) = p.b.region(&[0; 16], Access::ATOMIC);
    assert_changes_nothing(&mut p, |p| {
        for key in (1..8).map(|offset| key.at(offset)) {
            let misaligned = Some(Invalid::Misaligned.into());
            assert_eq!(p.a.atomic_post(p.ab, key, Atomic::Add(1_u64)).err(), misaligned);
            assert_eq!(p.a.atomic_fetch(p.ab, key, Atomic::Add(1_u64)).err(), misaligned);
        }
    });
    assert_eq!(read(&region, 16), [0; 16]);
}

fn a_cpu_region_takes_atomics_only_from_a_coherent_device(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let mut region = Region::with_atomic_mode(rclink_host::allocate(8).unwrap(), AtomicMode::Cpu);
    let key = p.b.expose(&mut region, Access::ATOMIC).unwrap();
    region.update(0, Atomic::Add(1_u64)).unwrap();
    let posted = p.a.atomic_post(p.ab, key, Atomic::Add(1_u64));
    p.flush();
    let expected = match p.a.capabilities().operations.contains(Operations::CPU_ATOMICS) {
        true => (Ok(()), Ok(2)),
        false => (Err(Invalid::AtomicMode.into()), Ok(1)),
    };
    assert_eq!((posted, region.load::<u64>(0)), expected);
}

const SENDERS: usize = 4;

/// Senders around a hub that exposes one word.
fn race(rig: &Rig) -> (Star, Region, RemoteKey) {
    let mut star = rig.star(&config(|_| {}), &config(|_| {}), SENDERS);
    let (region, key) = star.hub.region(&[0; 8], Access::ATOMIC);
    (star, region, key)
}

/// Starts a fetching atomic on every sender, so that they are all in flight together.
fn fetch_on_all(
    star: &mut Star,
    key: RemoteKey,
    atomic: impl Fn(usize) -> Atomic<u64>,
) -> Vec<(usize, Completion)> {
    let mut fetch = |sender: usize| {
        star.retry(|s| s.spokes[sender].atomic_fetch(s.links[sender].ba, key, atomic(sender)))
    };
    (0..SENDERS).map(|sender| (sender, fetch(sender))).collect()
}

fn old_values(star: &mut Star, fetches: Vec<(usize, Completion)>) -> Vec<u64> {
    let finish = |(sender, fetch): (usize, _)| {
        star.until_some("an atomic", |s| s.spokes[sender].try_finish(fetch)).value.unwrap()
    };
    fetches.into_iter().map(finish).collect()
}

fn posted_adds_from_several_senders_give_the_exact_sum(rig: &Rig) {
    let (mut star, region, key) = race(rig);
    let addends = (0..400).map(|turn| (turn % SENDERS, (turn as u64) << 28 | 1));
    for (sender, addend) in addends.clone() {
        star.retry(|s| s.spokes[sender].atomic_post(s.links[sender].ba, key, Atomic::Add(addend)));
    }
    star.until("the flushes", |s| s.spokes.iter_mut().all(|spoke| spoke.poll_flush_all()));
    assert_eq!(region.load(0), Ok(addends.map(|(_, addend)| addend).sum::<u64>()));
}

fn fetching_adds_from_several_senders_see_each_value_once(rig: &Rig) {
    let (mut star, region, key) = race(rig);
    let fetches = (0..50).flat_map(|_| fetch_on_all(&mut star, key, |_| Atomic::Add(1))).collect();
    let mut seen = old_values(&mut star, fetches);
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..200));
    assert_eq!(region.load(0), Ok(200_u64));
}

fn each_step_of_a_compare_swap_race_has_one_winner(rig: &Rig) {
    let (mut star, region, key) = race(rig);
    let mut expected = 0;
    for step in 1..=20 {
        let claim = |sender| step << 8 | sender as u64;
        let swap = |sender| Atomic::CompareSwap { expected, new: claim(sender) };
        let fetches = fetch_on_all(&mut star, key, swap);
        let mut seen = old_values(&mut star, fetches);
        let winner = seen.iter().position(|old| *old == expected).expect("nobody won");
        expected = claim(winner);
        seen.remove(winner);
        assert_eq!(seen, [expected; SENDERS - 1]);
        assert_eq!(region.load(0), Ok(expected));
    }
}
