//! Posted work requests. Each stays in one place until it has been acknowledged and reported.

use rclink::device::{Opcode, SendCompletion, WorkFlags, WrId};
use rclink::storage::{Arena, Table};
use rclink::{Fault, SetupError};

use super::memory::{Loan, Pieces, Registrations};
use crate::wire::Seq;

pub const MAX_INLINE: usize = 64;
pub const MAX_SGES: usize = 5;

/// A work request's local bytes.
pub enum Data {
    Inline([u8; MAX_INLINE]),
    Lent(Loan),
}

pub struct Posted {
    pub id: WrId,
    pub flags: WorkFlags,
    pub opcode: Opcode,
    pub data: Data,
    pub len: u32,
    /// The sequence numbers that it takes: from `start` up to, but not including, `end`.
    pub start: Seq,
    pub end: Seq,
    status: Result<(), Fault>,
    next: Option<WrSlot>,
}

impl Posted {
    /// Whether only a reply can end it.
    pub const fn is_fetch(&self) -> bool {
        matches!(self.opcode, Opcode::Read(_) | Opcode::Atomic(..))
    }

    pub fn holds(&self, seq: Seq) -> bool {
        seq - self.start < self.end - self.start
    }

    /// Its `len` bytes from `offset`, unless they are no longer registered.
    #[inline]
    pub fn pieces<'a>(
        &'a self,
        offset: u32,
        len: u32,
        registrations: &'a Registrations,
    ) -> Option<Pieces<'a>> {
        match &self.data {
            // No MTU is short enough to split these.
            Data::Inline(bytes) => bytes.get(..len as usize).map(Pieces::of),
            Data::Lent(loan) => registrations.of_loan(loan, offset, len),
        }
    }

    /// Stores part of a fetch's reply, unless its memory is no longer registered.
    #[inline]
    pub fn fill(&self, offset: u32, bytes: &[u8], registrations: &Registrations) -> Option<()> {
        let Data::Lent(loan) = &self.data else { return None };
        registrations.fill(loan, offset, bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrSlot(u32);

/// A list of work requests, oldest first.
#[derive(Default)]
pub struct WrList {
    ends: Option<(WrSlot, WrSlot)>,
}

impl WrList {
    pub fn first(&self) -> Option<WrSlot> {
        self.ends.map(|(first, _)| first)
    }

    #[inline]
    fn push(&mut self, slot: WrSlot, table: &mut Table<Posted>) {
        table.at_mut(slot.0 as usize).next = None;
        if let Some((_, last)) = self.ends {
            table.at_mut(last.0 as usize).next = Some(slot);
        }
        self.ends = Some((self.first().unwrap_or(slot), slot));
    }

    #[inline]
    fn pop(&mut self, table: &Table<Posted>) -> Option<WrSlot> {
        let (first, last) = self.ends?;
        self.ends = table.at(first.0 as usize).next.map(|second| (second, last));
        Some(first)
    }
}

pub struct WorkRequests {
    table: Table<Posted>,
    /// A stack, so that the next work request goes where the cache is warm.
    free: Option<WrSlot>,
    vacant: usize,
    /// The send completion queue.
    ended: WrList,
}

impl WorkRequests {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Arena::table_bytes::<Posted>(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, SetupError> {
        let table = arena.table(capacity, |index| Posted {
            id: WrId::default(),
            flags: WorkFlags::empty(),
            opcode: Opcode::Send,
            data: Data::Lent(Loan::default()),
            len: 0,
            start: Seq::default(),
            end: Seq::default(),
            status: Ok(()),
            next: index.checked_sub(1).map(|below| WrSlot(below as u32)),
        })?;
        let free = capacity.checked_sub(1).map(|top| WrSlot(top as u32));
        Ok(Self { table, free, vacant: capacity, ended: WrList::default() })
    }

    pub const fn vacant(&self) -> usize {
        self.vacant
    }

    #[inline]
    pub fn get(&self, slot: WrSlot) -> &Posted {
        self.table.at(slot.0 as usize)
    }

    pub fn after(&self, slot: WrSlot) -> Option<WrSlot> {
        self.get(slot).next
    }

    /// The free place that the next work request is written into.
    #[inline]
    pub fn draft(&mut self) -> Option<&mut Posted> {
        Some(self.table.at_mut(self.free?.0 as usize))
    }

    /// Moves the draft to the back of `list`.
    #[inline]
    pub fn commit(&mut self, list: &mut WrList) -> Option<(WrSlot, &mut Posted)> {
        let slot = self.free?;
        self.free = self.after(slot);
        self.vacant -= 1;
        list.push(slot, &mut self.table);
        Some((slot, self.table.at_mut(slot.0 as usize)))
    }

    /// Ends the first work request of `list`.
    #[inline]
    pub fn end_first(&mut self, list: &mut WrList, status: Result<(), Fault>) {
        let Some(slot) = list.pop(&self.table) else { return };
        let work = self.table.at_mut(slot.0 as usize);
        work.status = status;
        if status.is_err() || work.flags.contains(WorkFlags::SIGNALED) {
            self.ended.push(slot, &mut self.table);
        } else {
            self.release(slot);
        }
    }

    pub const fn has_completions(&self) -> bool {
        self.ended.ends.is_some()
    }

    #[inline]
    pub fn take_completion(&mut self) -> Option<SendCompletion> {
        let slot = self.ended.pop(&self.table)?;
        self.release(slot);
        Some(SendCompletion::new(self.get(slot).id, self.get(slot).status))
    }

    #[inline]
    fn release(&mut self, slot: WrSlot) {
        self.table.at_mut(slot.0 as usize).next = self.free.replace(slot);
        self.vacant += 1;
    }
}
