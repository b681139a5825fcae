//! A deterministic simulation: workers on a virtual clock, with tiny pools, a random mix of every
//! operation, and faults. A seed fixes all of a run.
//!
//! `setup` draws what a run is made of, `program` is what its workers are asked to do, `faults`
//! is what befalls them, and `model` and `settle` say what must come of it.
//!
//! `tools/soak` runs a range of seeds, or replays one.

/// Prints a step of a run that is being replayed.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.is_traced {
            println!("{:>14?} {}", $crate::world::elapsed(), format_args!($($text)*));
        }
    };
}

mod faults;
mod model;
mod network;
mod payload;
mod program;
mod settle;
mod setup;
mod shared;
mod tally;
mod world;

use std::ops::Range;
use std::{env, panic};

use rclink_loopback::Fabric;
use rclink_tests::backend::switch::Switch;

use crate::network::{Host, Rail};
use crate::tally::Tally;
use crate::world::World;

fn run(seed: u64, is_traced: bool) -> Tally {
    // A run over RoCE takes several times as long.
    match seed % 4 {
        1 if seed % 16 == 1 => World::<Host>::new(seed, is_traced).run(),
        2 => World::<Rail>::new(seed, is_traced).run(),
        3 => World::<Switch>::new(seed, is_traced).run(),
        _ => World::<Fabric>::new(seed, is_traced).run(),
    }
}

/// Runs the seeds, and panics once they are done, or `max_failures` of them have failed.
fn run_all(seeds: Range<u64>, max_failures: usize) -> Tally {
    let is_traced = seeds.end - seeds.start == 1;
    let (mut total, mut failed) = (Tally::default(), Vec::new());
    for seed in seeds {
        match panic::catch_unwind(|| run(seed, is_traced)) {
            Ok(tally) => total.merge(&tally),
            Err(_) => {
                eprintln!("seed {seed} failed");
                failed.push(seed);
            }
        }
        if failed.len() == max_failures {
            break;
        }
    }
    print!("{total}");
    assert!(failed.is_empty(), "replay one of {failed:?} with tools/soak SEED");
    total
}

#[test]
fn a_fixed_set_of_seeds_passes_and_meets_every_fault_and_protocol() {
    let mut total = run_all(0..300, 1);
    // The rarest events come about once in a few hundred seeds.
    for first in (300..2000).step_by(100) {
        if !total.missed().is_empty() {
            total.merge(&run_all(first..first + 100, 1));
        }
    }
    let missed = total.missed();
    assert!(missed.is_empty(), "no run had {missed:?}");
}

#[test]
fn a_seed_replays_wherever_its_memory_lies() {
    let mut ballast = Vec::new();
    for seed in 0..16 {
        let first = run(seed, false);
        ballast.extend((6..17).map(|bits| vec![1_u8; 1 << bits]));
        assert_eq!(run(seed, false), first, "seed {seed}");
    }
}

#[test]
#[ignore = "takes minutes: tools/soak runs it"]
fn soak() {
    let seeds = env::var("RCLINK_SEEDS").unwrap_or_else(|_| "0..200000".into());
    let number = |text: &str| text.parse::<u64>().expect("RCLINK_SEEDS is SEED or FIRST..END");
    let seeds = match seeds.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    };
    assert!(!seeds.is_empty(), "RCLINK_SEEDS names no seed");
    let failures = env::var("RCLINK_FAILURES")
        .map_or(10, |text| text.parse().expect("RCLINK_FAILURES is a count"));
    run_all(seeds, failures);
}

/// A change to what a run draws makes these ordinary seeds, and the soak then has to find such cases.
#[test]
fn the_seeds_of_rare_faults_pass() {
    let seeds = [
        (62, "a request that starts on another lane was never served"),
        (246, "a receive outlived its peer while its window was being invalidated"),
        (302, "an empty DATA was sent in place, and its buffer leaked"),
        (7515, "a receive yielded a message that a withdrawn one had passed"),
        (48_530, "a HELLO waited for a grant from a lane that was gone"),
        (65_192, "a held payload whose ATS could not go starved other peers"),
    ];
    for (seed, fault) in seeds {
        assert!(panic::catch_unwind(|| run(seed, false)).is_ok(), "{fault}");
    }
}
