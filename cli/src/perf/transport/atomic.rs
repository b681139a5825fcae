//! `fadd` and `cswap`. Each iteration adds one to a word of the server's.

use anyhow::{Result, ensure};
use rclink::prelude::*;
use rclink::{Atomic, Completion, Error, RemoteKey, Word};

use super::End;
use crate::perf::plan::{Plan, Test};
use crate::perf::roles::{Client, Peer, Server};
use crate::wait::accepted;

/// What the word holds after so many iterations. It starts from a value that fills every byte.
#[inline(always)]
fn word_after(plan: &Plan, iterations: u64) -> u64 {
    truncate(plan, plan.seed.wrapping_add(iterations))
}

#[inline(always)]
fn truncate(plan: &Plan, value: u64) -> u64 {
    if plan.size == 4 { (value as u32).into() } else { value }
}

/// Counts in the server's word, one operation at a time.
pub struct Counter {
    end: End,
    key: RemoteKey,
}

impl Counter {
    pub fn new(end: End) -> Result<Self> {
        Ok(Self { key: end.peer_key()?, end })
    }
}

#[inline(always)]
fn increment<W: Word + From<u8>>(
    end: &mut End,
    key: RemoteKey,
    expected: W,
    new: W,
) -> Result<Completion, Error> {
    let atomic = match end.plan.test {
        Test::Cswap => Atomic::CompareSwap { expected, new },
        _ => Atomic::Add(W::from(1)),
    };
    end.iface.atomic_fetch(end.endpoint, key, atomic)
}

impl Client for Counter {
    #[inline(always)]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        let expected = word_after(&self.end.plan, number);
        let new = expected.wrapping_add(1);
        let completion = self.end.wait_for(peer, |end| {
            accepted(match end.plan.size {
                4 => increment(end, self.key, expected as u32, new as u32),
                _ => increment(end, self.key, expected, new),
            })
        })?;
        let found = self.end.outcome(completion, peer)?.value()?;
        ensure!(
            found == expected || !self.end.plan.verify,
            "verification failed: operation {number} fetched {found:#x}, not {expected:#x}"
        );
        Ok(())
    }
}

/// Holds the word.
pub struct Tally {
    end: End,
}

impl Tally {
    pub fn new(mut end: End) -> Result<Self> {
        let start = word_after(&end.plan, 0);
        match end.plan.size {
            4 => end.region.store(0, start as u32)?,
            _ => end.region.store(0, start)?,
        }
        Ok(Self { end })
    }
}

impl Server for Tally {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        self.end.progress()
    }

    fn finish(&mut self) -> Result<()> {
        let End { plan, region, .. } = &self.end;
        let word = if plan.size == 4 { region.load::<u32>(0)?.into() } else { region.load(0)? };
        let (counted, total) = (truncate(plan, u64::wrapping_sub(word, plan.seed)), plan.total());
        ensure!(counted == truncate(plan, total), "the server counted {counted} of {total}");
        Ok(())
    }
}
