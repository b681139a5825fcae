//! Queues of QPs in which each is at most once.

use rclink::SetupError;
use rclink::device::QpSlot;
use rclink::storage::{Arena, Table};

/// For each QP that is in a [`Queue`], the one after it. The last names the first. Queues that
/// have no QP in common can share these.
pub struct Links(Table<Option<QpSlot>>);

impl Links {
    pub const fn storage_bytes(qps: usize) -> usize {
        Arena::table_bytes::<Option<QpSlot>>(qps)
    }

    pub fn new(arena: &mut Arena, qps: usize) -> Result<Self, SetupError> {
        arena.table(qps, |_| None).map(Self)
    }

    fn after(&self, slot: QpSlot) -> Option<QpSlot> {
        *self.0.at(slot.index())
    }
}

#[derive(Default)]
pub struct Queue {
    last: Option<QpSlot>,
}

impl Queue {
    #[inline]
    pub fn first(&self, links: &Links) -> Option<QpSlot> {
        links.after(self.last?)
    }

    /// Adds a QP at the back, unless it is a member. Returns whether it did.
    #[inline]
    pub fn push(&mut self, slot: QpSlot, links: &mut Links) -> bool {
        let is_new = links.after(slot).is_none();
        if is_new {
            let last = self.last.replace(slot);
            let first = last.and_then(|last| links.0.at_mut(last.index()).replace(slot));
            *links.0.at_mut(slot.index()) = first.or(Some(slot));
        }
        is_new
    }

    #[inline]
    pub fn pop(&mut self, links: &mut Links) -> Option<QpSlot> {
        let (first, last) = (self.first(links)?, self.last?);
        let second = links.0.at_mut(first.index()).take();
        if first == last {
            self.last = None;
        } else {
            *links.0.at_mut(last.index()) = second;
        }
        Some(first)
    }

    /// Takes out a QP that is in this queue or in none. Those ahead of it go to the back.
    pub fn remove(&mut self, slot: QpSlot, links: &mut Links) {
        while links.after(slot).is_some()
            && let Some(first) = self.first(links)
        {
            if first == slot {
                self.pop(links);
            } else {
                self.last = Some(first);
            }
        }
    }
}

/// A queue with links of its own.
pub struct ReadyList {
    links: Links,
    queue: Queue,
    len: u16,
}

impl ReadyList {
    pub fn new(arena: &mut Arena, qps: usize) -> Result<Self, SetupError> {
        Ok(Self { links: Links::new(arena, qps)?, queue: Queue::default(), len: 0 })
    }

    pub const fn len(&self) -> u16 {
        self.len
    }

    /// Adds a QP at the back, unless it is a member. Returns whether it did.
    #[inline]
    pub fn push(&mut self, slot: QpSlot) -> bool {
        let is_new = self.queue.push(slot, &mut self.links);
        self.len += u16::from(is_new);
        is_new
    }

    #[inline]
    pub fn pop(&mut self) -> Option<QpSlot> {
        self.queue.pop(&mut self.links).inspect(|_| self.len -= 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = QpSlot> {
        let first = self.queue.first(&self.links);
        core::iter::successors(first, |&slot| self.links.after(slot)).take(self.len.into())
    }
}
