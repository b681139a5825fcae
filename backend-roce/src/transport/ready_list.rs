//! A queue of QPs in which each is at most once.

use rclink::SetupError;
use rclink::device::QpSlot;
use rclink::storage::{Arena, Table};

pub struct ReadyList {
    /// For each member, the one after it. The last names the first.
    next: Table<Option<QpSlot>>,
    last: QpSlot,
    len: u16,
}

impl ReadyList {
    pub const fn storage_bytes(qps: usize) -> usize {
        Arena::table_bytes::<Option<QpSlot>>(qps)
    }

    pub fn new(arena: &mut Arena, qps: usize) -> Result<Self, SetupError> {
        Ok(Self { next: arena.table(qps, |_| None)?, last: QpSlot::default(), len: 0 })
    }

    pub const fn len(&self) -> u16 {
        self.len
    }

    /// Adds a QP at the back, unless it is a member.
    #[inline]
    pub fn push(&mut self, slot: QpSlot) {
        if self.next.at(slot.index()).is_none() {
            let link = self.next.at_mut(self.last.index()).as_mut();
            let first = link.map_or(slot, |link| core::mem::replace(link, slot));
            *self.next.at_mut(slot.index()) = Some(first);
            self.last = slot;
            self.len += 1;
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<QpSlot> {
        let first = (*self.next.at(self.last.index()))?;
        let second = self.next.at_mut(first.index()).take();
        if first != self.last {
            *self.next.at_mut(self.last.index()) = second;
        }
        self.len -= 1;
        Some(first)
    }

    pub fn iter(&self) -> impl Iterator<Item = QpSlot> {
        let after = |slot: &QpSlot| *self.next.at(slot.index());
        core::iter::successors(after(&self.last), after).take(self.len.into())
    }
}
