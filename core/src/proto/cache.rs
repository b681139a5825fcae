//! The tables that have been built, so that a send only looks one up.

use super::offer::MAX_RANGES;
use super::selector::Key;
use super::{Choice, Selector, Site};
use crate::SetupError;
use crate::memory::{Arena, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Row {
    max: u64,
    protocol: Option<u8>,
    fragment: u32,
}

#[derive(Debug, Default)]
struct Entry {
    /// The key, and the limits that all the peers which use this table have.
    name: Option<(Key, u64)>,
    rows: heapless::Vec<Row, MAX_RANGES>,
}

/// A peer's way into the cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    limits: u64,
    device: u8,
    /// The entry that it used last.
    latest: u8,
}

impl Hint {
    /// On one device, the other capabilities follow from the segment size.
    pub fn new(device: u8, site: &Site<'_>) -> Self {
        let limits = (site.capabilities.max_am_bcopy as u64) << 32 | u64::from(site.eager_limit);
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
    #[inline]
    pub fn choose<'a>(
        &mut self,
        hint: &mut Hint,
        selector: Selector,
        size: u64,
        site: impl FnOnce() -> Option<Site<'a>>,
    ) -> Option<(Choice, u64)> {
        let name = Some((selector.key(hint.device), hint.limits));
        if self.entries.at(hint.latest.into()).name != name {
            let found = self.entries.iter().position(|entry| entry.name == name);
            hint.latest = found.or_else(|| Some(self.build(name, selector, site()?)))? as u8;
        }
        let row = self.entries.at(hint.latest.into()).rows.iter().find(|row| size <= row.max)?;
        Some((Choice::new(row.protocol?, row.fragment)?, row.max))
    }

    #[cold]
    #[inline(never)]
    fn build(&mut self, name: Option<(Key, u64)>, selector: Selector, site: Site<'_>) -> usize {
        let index = self.next_victim;
        self.next_victim = if index + 1 < self.entries.len() { index + 1 } else { 0 };
        let entry = self.entries.at_mut(index);
        entry.name = name;
        entry.rows.clear();
        for &(max, bid) in site.envelope(selector).ranges() {
            let (protocol, fragment) =
                (bid.map(|bid| bid.protocol), bid.map_or(0, |bid| bid.fragment));
            match entry.rows.last_mut() {
                Some(last) if last.protocol == protocol => last.max = max,
                // There are as many rows as an envelope has ranges.
                _ => _ = entry.rows.push(Row { max, protocol, fragment }),
            }
        }
        index
    }
}
