//! `fadd` and `cswap`. Each iteration adds one to a word of the server's.

use anyhow::Result;
use rclink::prelude::*;
use rclink::transport::{Completion, RemoteKey};
use rclink::{Atomic, Error, Word};

use super::End;
use crate::perf::plan::Test;
use crate::perf::roles::{Client, Peer, Server};
use crate::perf::word;
use crate::wait::accepted;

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

#[inline]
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
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        let expected = word::after(&self.end.plan, number);
        let new = expected.wrapping_add(1);
        let completion = self.end.wait_for(peer, |end| {
            accepted(match end.plan.size {
                4 => increment(end, self.key, expected as u32, new as u32),
                _ => increment(end, self.key, expected, new),
            })
        })?;
        let found = self.end.outcome(completion, peer)?.value()?;
        word::check_fetched(&self.end.plan, number, found)
    }
}

/// Holds the word.
pub struct Tally {
    end: End,
}

impl Tally {
    pub fn new(mut end: End) -> Result<Self> {
        word::start(&end.plan, &mut end.region)?;
        Ok(Self { end })
    }
}

impl Server for Tally {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        self.end.progress()
    }

    fn finish(&mut self) -> Result<()> {
        word::check_total(&self.end.plan, &self.end.region)
    }
}
