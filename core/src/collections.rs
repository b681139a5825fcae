//! A pool whose items are named by tokens, and queues threaded through it. `heapless` has neither.
//!
//! On bare metal a look-up is a call: there are hundreds, and flash is scarcer than cycles.

use core::mem;
use core::ops::{Index, IndexMut};

use crate::SetupError;
use crate::memory::{Arena, Table};
pub(crate) use crate::slot::Slot;

/// Names an item for one stay in a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Token {
    slot: Slot,
    /// Odd, whereas a slot's generation is even between stays.
    generation: u32,
}

impl Token {
    pub const fn slot(self) -> Slot {
        self.slot
    }

    /// The token in the high 48 bits.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | (self.slot.0.get() as u64) << 16
    }

    /// Any bits give a token that can only match an item that is in the pool.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        let slot = match core::num::NonZeroU16::new((bits >> 16) as u16) {
            Some(slot) => Slot(slot),
            None => Slot::OUT_OF_RANGE,
        };
        Self { slot, generation: (bits >> 32) as u32 | 1 }
    }
}

#[derive(Debug)]
struct Entry<T> {
    item: T,
    generation: u32,
    /// The next entry of the free list, or of the one [`Queue`] that the item is in.
    next: Option<Slot>,
}

/// Up to a fixed number of items. A vacant slot holds `T::default()`.
#[derive(Debug)]
pub struct Pool<T> {
    entries: Table<Entry<T>>,
    free: Option<Slot>,
    available: usize,
}

impl<T: Default> Pool<T> {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Arena::table_bytes::<Entry<T>>(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, SetupError> {
        let mut entries = arena.table(capacity, |index| Entry {
            item: T::default(),
            generation: 0,
            next: (index + 1 < capacity).then(|| Slot::new(index + 1)),
        })?;
        // Each pool starts elsewhere, so that a token from another is almost surely refused.
        let seed =
            (entries.as_ptr().addr() as u64 ^ arena.salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        entries.iter_mut().for_each(|entry| entry.generation = seed as u32 & !1);
        Ok(Self { entries, free: (capacity > 0).then_some(Slot::FIRST), available: capacity })
    }

    /// Takes a vacant slot with its item, or gives `None` when full.
    #[inline]
    pub fn claim(&mut self) -> Option<(Token, &mut T)> {
        let slot = self.free?;
        let entry = self.entries.at_mut(slot.index());
        self.free = entry.next;
        self.available -= 1;
        entry.generation = entry.generation.wrapping_add(1);
        Some((Token { slot, generation: entry.generation }, &mut entry.item))
    }

    /// The slot that the next claim or insertion takes.
    pub fn next_vacant(&self) -> Option<Slot> {
        self.free
    }

    /// Adds an item, or drops it and gives `None` when full.
    #[inline]
    pub fn insert(&mut self, item: T) -> Option<Token> {
        let (token, vacant) = self.claim()?;
        *vacant = item;
        Some(token)
    }

    /// Takes an item out, and makes its slot available. The item must be in no queue.
    #[inline]
    pub fn remove(&mut self, slot: Slot) -> T {
        self.invalidate(slot);
        let entry = self.entries.at_mut(slot.index());
        entry.next = self.free.replace(slot);
        self.available += 1;
        mem::take(&mut entry.item)
    }
}

impl<T> Pool<T> {
    /// Makes the item's token stale, ahead of its removal.
    #[inline]
    pub fn invalidate(&mut self, slot: Slot) {
        let generation = &mut self.entries.at_mut(slot.index()).generation;
        *generation = generation.wrapping_add(*generation & 1);
    }

    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn get(&self, token: Token) -> Option<&T> {
        let entry = self.entries.get(token.slot.index())?;
        (entry.generation == token.generation).then_some(&entry.item)
    }

    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn get_mut(&mut self, token: Token) -> Option<&mut T> {
        let entry = self.entries.get_mut(token.slot.index())?;
        (entry.generation == token.generation).then_some(&mut entry.item)
    }

    /// The token of the item in `slot`, unless the slot is vacant, invalidated or out of range.
    #[inline]
    pub fn token(&self, slot: Slot) -> Option<Token> {
        let generation = self.entries.get(slot.index())?.generation;
        (generation & 1 == 1).then_some(Token { slot, generation })
    }

    /// Whatever the slot with this index holds, vacant or not, unless it is out of range.
    #[inline]
    pub fn at(&self, index: usize) -> Option<&T> {
        self.entries.get(index).map(|entry| &entry.item)
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.entries.len()
    }

    pub fn available(&self) -> usize {
        self.available
    }

    pub fn in_use(&self) -> usize {
        self.capacity() - self.available
    }

    /// Every slot, vacant or not.
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<T> {
        (0..self.capacity()).map(Slot::new)
    }

    fn link(&mut self, slot: Slot) -> &mut Option<Slot> {
        &mut self.entries.at_mut(slot.index()).next
    }
}

impl<T> Index<Slot> for Pool<T> {
    type Output = T;

    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    fn index(&self, slot: Slot) -> &T {
        &self.entries.at(slot.index()).item
    }
}

impl<T> IndexMut<Slot> for Pool<T> {
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        &mut self.entries.at_mut(slot.index()).item
    }
}

/// A first-in, first-out list of a pool's items. An item is in at most one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Queue {
    head: Option<Slot>,
    tail: Slot,
}

impl Queue {
    pub const fn front(&self) -> Option<Slot> {
        self.head
    }

    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    #[inline]
    pub fn push_back<T>(&mut self, pool: &mut Pool<T>, slot: Slot) {
        *pool.link(slot) = None;
        match self.head {
            None => self.head = Some(slot),
            Some(_) => *pool.link(self.tail) = Some(slot),
        }
        self.tail = slot;
    }

    #[inline]
    pub fn pop_front<T>(&mut self, pool: &mut Pool<T>) -> Option<Slot> {
        let slot = self.head?;
        self.head = pool.link(slot).take();
        Some(slot)
    }

    /// Moves all of `earlier` ahead of this queue's items.
    pub fn prepend<T>(&mut self, pool: &mut Pool<T>, earlier: &mut Self) {
        let Some(first) = earlier.head.take() else { return };
        if self.head.is_none() {
            self.tail = earlier.tail;
        }
        *pool.link(earlier.tail) = self.head.replace(first);
    }

    /// Unlinks the first item that `wanted` accepts, in time proportional to its position.
    #[inline]
    pub fn remove_first<T>(
        &mut self,
        pool: &mut Pool<T>,
        mut wanted: impl FnMut(Slot) -> bool,
    ) -> Option<Slot> {
        let mut before = self.head?;
        if wanted(before) {
            return self.pop_front(pool);
        }
        loop {
            let slot = (*pool.link(before))?;
            if wanted(slot) {
                *pool.link(before) = pool.link(slot).take();
                if self.tail == slot {
                    self.tail = before;
                }
                return Some(slot);
            }
            before = slot;
        }
    }

    pub fn iter<'a, T>(&self, pool: &'a Pool<T>) -> impl Iterator<Item = Slot> + use<'a, T> {
        core::iter::successors(self.head, |slot| pool.entries.at(slot.index()).next)
    }
}

/// A first-in, first-out set of slots.
#[derive(Debug)]
pub struct Roster {
    /// Whether each slot is listed. The pool only lends its links.
    is_listed: Pool<bool>,
    queue: Queue,
}

impl Roster {
    pub const fn storage_bytes(slots: usize) -> usize {
        Pool::<bool>::storage_bytes(slots)
    }

    pub fn new(arena: &mut Arena, slots: usize) -> Result<Self, SetupError> {
        Ok(Self { is_listed: Pool::new(arena, slots)?, queue: Queue::default() })
    }

    /// Adds `slot` at the back, unless it is listed already.
    #[inline]
    pub fn add(&mut self, slot: Slot) {
        if !mem::replace(&mut self.is_listed[slot], true) {
            self.queue.push_back(&mut self.is_listed, slot);
        }
    }

    pub fn pop(&mut self) -> Option<Slot> {
        self.queue.pop_front(&mut self.is_listed).inspect(|&slot| self.is_listed[slot] = false)
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.queue.iter(&self.is_listed)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{arena, seeded};

    #[test]
    fn a_token_dies_with_its_item_even_across_the_generation_wrap() {
        let mut pool = Pool::<u8>::new(&mut arena(), 1).unwrap();
        pool.entries[0].generation = u32::MAX - 3;
        let mut dead = vec![];
        for item in 0..4 {
            let token = pool.insert(item).unwrap();
            assert_eq!(pool.insert(9), None);
            assert_eq!(pool.get(Token::from_bits(token.to_bits())), Some(&item));
            assert!(dead.iter().all(|&old| pool.get(old).is_none()));
            assert_eq!(pool.remove(token.slot()), item);
            assert_eq!(pool.get(token), None);
            dead.push(token);
        }
    }

    #[test]
    fn a_token_from_another_pool_is_refused() {
        let mut arena = arena();
        let [mut a, mut b] = [(); 2].map(|()| Pool::<u8>::new(&mut arena, 1).unwrap());
        b.insert(0).unwrap();
        assert_eq!(b.get(a.insert(0).unwrap()), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_queue_behaves_as_a_deque(steps: Vec<(u8, u8)>) {
            let mut pool = Pool::<u8>::new(&mut arena(), 100).unwrap();
            let (mut queue, mut model) = (Queue::default(), VecDeque::new());
            for (step, item) in steps {
                if step % 3 < 2 {
                    let slot = pool.insert(item).unwrap().slot();
                    queue.push_back(&mut pool, slot);
                    model.push_back(item);
                } else {
                    let wanted = queue.iter(&pool).find(|&slot| pool[slot] >= item);
                    let found = queue.remove_first(&mut pool, |slot| Some(slot) == wanted);
                    let position = model.iter().position(|&held| held >= item);
                    let expected = position.and_then(|position| model.remove(position));
                    prop_assert_eq!(found.map(|slot| pool.remove(slot)), expected);
                }
                prop_assert!(queue.iter(&pool).map(|slot| pool[slot]).eq(model.iter().copied()));
            }
        }
    }
}
