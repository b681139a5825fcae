//! `get`: reads, one at a time.

use std::mem;

use anyhow::{Context, Result, ensure};
use rclink::Buffer;
use rclink::prelude::*;
use rclink::transport::RemoteKey;

use super::{End, Slots, source};
use crate::perf::plan::Layout;
use crate::perf::roles::{Client, Peer, Server};
use crate::wait::accepted;

/// Gets into its own buffer, whatever the layout.
pub struct Reader {
    end: End,
    key: RemoteKey,
    slots: Slots,
    buffer: Buffer,
}

impl Reader {
    pub fn new(mut end: End) -> Result<Self> {
        let (key, slots) = (end.peer_key()?, Slots::of(&end.plan));
        Ok(Self { buffer: source::allocate(&mut end)?, end, key, slots })
    }
}

impl Client for Reader {
    #[inline]
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()> {
        let (from, len, layout) = (self.end.endpoint, self.end.plan.size, self.end.layout);
        let key = self.key.at(self.slots.offset(number));
        let completion = self.end.wait_for(peer, |End { iface, .. }| {
            accepted(match layout {
                Layout::Short => iface.get_short(from, key, len),
                Layout::Bcopy => iface.get_bcopy(from, key, len),
                Layout::Zcopy => {
                    iface.get_zcopy(from, key, mem::take(&mut self.buffer)).map_err(|refused| {
                        self.buffer = refused.returned;
                        refused.error
                    })
                }
            })
        })?;
        let outcome = self.end.outcome(completion, peer)?;
        let bytes = outcome.bytes()?;
        if layout == Layout::Zcopy {
            self.buffer = outcome.into_buffer().context("the get kept its buffer")?;
        } else {
            ensure!(bytes.len() == len, "a get of {len} bytes fetched {}", bytes.len());
            self.buffer.copy_from_slice(bytes);
            drop(outcome);
        }
        let pattern = self.end.pattern.as_ref();
        pattern.map_or(Ok(()), |pattern| pattern.check(self.slots.index(number), &self.buffer))
    }
}

/// Holds a different message in each slot, to be read.
pub struct Library {
    end: End,
}

impl Library {
    pub fn new(mut end: End) -> Result<Self> {
        let slots = Slots::of(&end.plan);
        let mut message = source::allocate(&mut end)?;
        for index in 0..slots.count {
            if let Some(pattern) = &end.pattern {
                pattern.fill(index, &mut message);
            }
            end.region.write(slots.offset(index) as usize, &message)?;
        }
        Ok(Self { end })
    }
}

impl Server for Library {
    #[inline]
    fn step(&mut self) -> Result<bool> {
        self.end.progress()
    }
}
