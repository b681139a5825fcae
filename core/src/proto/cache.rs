//! The tables that have been built, so that a send only looks one up.

use super::envelope::{MAX_RANGES, envelope};
use super::selector::Key;
use super::{Bandwidths, EndpointConfig, Estimate, Family, Selector};
use crate::memory::{Arena, Table};
use crate::{Error, Invalid, SetupError};

/// The protocol for some size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub family: Family,
    /// The most bytes to move in one work request.
    pub fragment: u32,
}

#[derive(Debug, Default)]
struct Entry {
    /// The key, and the limits that all the peers which use this table have.
    name: Option<(Key, Limits)>,
    /// The largest size of each range, and its protocol.
    rows: heapless::Vec<(u64, Option<Choice>), MAX_RANGES>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Limits {
    segment: u32,
    put: u32,
    eager_limit: u32,
    bandwidths: Bandwidths,
}

/// A peer's way into the cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    limits: Limits,
    device: u8,
    /// The entry that it used last.
    latest: u8,
}

impl Hint {
    /// On one device, the other capabilities follow from the longest message and the longest put.
    pub fn new(device: u8, endpoint: &EndpointConfig<'_>) -> Self {
        let (bandwidths, segment) =
            (endpoint.bandwidths, endpoint.capabilities.max_am_bcopy as u32);
        let put = endpoint.capabilities.max_put_zcopy as u32;
        let limits = Limits { segment, put, eager_limit: endpoint.eager_limit, bandwidths };
        Self { limits, device, latest: 0 }
    }
}

#[derive(Debug)]
pub struct Cache {
    entries: Table<Entry>,
    /// Entries are replaced in turn. A request copies what it needs, so any can go.
    next_victim: usize,
}

impl Cache {
    pub const fn storage_bytes(tables: u8) -> usize {
        Arena::table_bytes::<Entry>(tables as usize)
    }

    pub fn new(arena: &mut Arena, tables: u8) -> Result<Self, SetupError> {
        Ok(Self { entries: arena.table(tables.into(), |_| Entry::default())?, next_victim: 0 })
    }

    /// The protocol for `size`, and the largest size from there that it also serves.
    pub fn choose<'a>(
        &mut self,
        hint: &mut Hint,
        selector: Selector,
        size: u64,
        endpoint: impl FnOnce() -> Result<EndpointConfig<'a>, Error>,
    ) -> Result<(Choice, u64), Error> {
        let name = Some((selector.key(hint.device), hint.limits));
        if self.entries.at(hint.latest.into()).name != name {
            hint.latest = match self.entries.iter().position(|entry| entry.name == name) {
                Some(index) => index,
                None => self.build(name, selector, endpoint()?),
            } as u8;
        }
        let row = self.entries.at(hint.latest.into()).rows.iter().find(|(max, _)| size <= *max);
        row.and_then(|&(max, choice)| Some((choice?, max))).ok_or(Invalid::NoProtocol.into())
    }

    #[cold]
    fn build(
        &mut self,
        name: Option<(Key, Limits)>,
        selector: Selector,
        endpoint: EndpointConfig<'_>,
    ) -> usize {
        let index = self.next_victim;
        self.next_victim = if index + 1 < self.entries.len() { index + 1 } else { 0 };
        let estimates = endpoint.estimates(selector);
        let entry = self.entries.at_mut(index);
        entry.name = name;
        entry.rows.clear();
        for &(max, winner) in &envelope(&estimates, selector.pipelined) {
            let estimate = winner.and_then(|(index, _)| estimates.get(usize::from(index)));
            let choice =
                estimate.map(|&Estimate { family, fragment, .. }| Choice { family, fragment });
            // It has as many rows as an envelope.
            let _ = entry.rows.push((max, choice));
        }
        index
    }
}
