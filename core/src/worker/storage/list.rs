//! A doubly linked list of a slab's items, so that any of them leaves in constant time.

use super::slab::Links;
use super::{Id, Slab};

/// The list that runs through link `LINK` of each of its records.
#[derive(Clone, Copy, Debug)]
pub struct List<K, const LINK: usize> {
    head: Option<Id<K>>,
    tail: Option<Id<K>>,
}

impl<K: Copy, const LINK: usize> List<K, LINK> {
    pub const EMPTY: Self = Self { head: None, tail: None };

    #[inline]
    pub const fn front(&self) -> Option<Id<K>> {
        self.head
    }

    #[inline]
    pub const fn back(&self) -> Option<Id<K>> {
        self.tail
    }

    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// The item behind `id`, or the first item if `id` is `None`.
    #[inline]
    pub fn after<T, const N: usize>(
        &self,
        slab: &Slab<T, K, N>,
        id: Option<Id<K>>,
    ) -> Option<Id<K>> {
        id.map_or(self.head, |id| Id::from_link(slab.links(id)[LINK].next))
    }

    pub fn iter<T, const N: usize>(self, slab: &Slab<T, K, N>) -> impl Iterator<Item = Id<K>> {
        core::iter::successors(self.head, move |&id| self.after(slab, Some(id)))
    }

    #[inline]
    pub fn push_back<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>, id: Id<K>) {
        self.link(slab, self.tail, id, None);
    }

    /// Inserts `id` behind `previous`, or at the front if that is `None`.
    pub fn insert_after<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        previous: Option<Id<K>>,
        id: Id<K>,
    ) {
        self.link(slab, previous, id, self.after(slab, previous));
    }

    #[inline]
    fn link<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        previous: Option<Id<K>>,
        id: Id<K>,
        next: Option<Id<K>>,
    ) {
        slab.links_mut(id)[LINK] =
            Links { next: Id::to_link(next), previous: Id::to_link(previous) };
        match previous {
            Some(previous) => slab.links_mut(previous)[LINK].next = Id::to_link(Some(id)),
            None => self.head = Some(id),
        }
        match next {
            Some(next) => slab.links_mut(next)[LINK].previous = Id::to_link(Some(id)),
            None => self.tail = Some(id),
        }
    }

    /// Unlinks an item of this list, and returns the one that was ahead of it.
    #[inline]
    pub fn remove<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        id: Id<K>,
    ) -> Option<Id<K>> {
        let Links { next, previous } = slab.links(id)[LINK];
        match Id::from_link(previous) {
            Some(previous) => slab.links_mut(previous)[LINK].next = next,
            None => self.head = Id::from_link(next),
        }
        match Id::from_link(next) {
            Some(next) => slab.links_mut(next)[LINK].previous = previous,
            None => self.tail = Id::from_link(previous),
        }
        Id::from_link(previous)
    }

    #[inline]
    pub fn pop_front<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>) -> Option<Id<K>> {
        self.head.inspect(|&id| _ = self.remove(slab, id))
    }
}
