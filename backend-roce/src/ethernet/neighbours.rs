//! The Ethernet addresses of the hosts that a link sends to.

use core::net::Ipv4Addr;

use rclink::SetupError;
use rclink::storage::{Arena, Table};

use crate::Mac;

type Entry = Option<(Ipv4Addr, Option<Mac>)>;

/// Only the link's own need makes an entry, so no flood of ARP can push a peer out.
pub struct Neighbours {
    entries: Table<Entry>,
    oldest: usize,
}

impl Neighbours {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Arena::table_bytes::<Entry>(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, SetupError> {
        Ok(Self { entries: arena.table(capacity, |_| None)?, oldest: 0 })
    }

    /// What is known of a host that is wanted.
    #[inline]
    pub fn entry(&mut self, host: Ipv4Addr) -> Option<&mut Option<Mac>> {
        let mut entries = self.entries.iter_mut().map_while(Option::as_mut);
        entries.find(|(address, _)| *address == host).map(|(_, mac)| mac)
    }

    /// Makes an entry for `host`, if it has none, in place of the oldest.
    pub fn want(&mut self, host: Ipv4Addr) {
        if self.entry(host).is_none()
            && let Some(oldest) = self.entries.get_mut(self.oldest)
        {
            *oldest = Some((host, None));
            self.oldest = if self.oldest + 1 < self.entries.len() { self.oldest + 1 } else { 0 };
        }
    }
}
