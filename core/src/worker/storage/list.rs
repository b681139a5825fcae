//! A doubly linked list of a slab's items, so that any of them leaves in constant time.

use super::slab::Links;
use super::{Id, Slab};

/// The list that runs through link `LINK` of each of its records.
#[derive(Clone, Copy, Debug)]
pub struct List<K, const LINK: usize> {
    head: Option<Id<K>>,
    tail: Option<Id<K>>,
}

impl<K: Copy + Eq, const LINK: usize> Default for List<K, LINK> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<K: Copy + Eq, const LINK: usize> List<K, LINK> {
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

    #[inline(always)]
    pub fn push_back<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>, id: Id<K>) {
        let previous = self.tail.replace(id);
        slab.links_mut(id)[LINK] = Links { next: 0, previous: Id::to_link(previous) };
        self.set_next(slab, previous, Some(id));
    }

    /// Inserts `id` behind `previous`, or at the front if that is `None`.
    pub fn insert_after<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        previous: Option<Id<K>>,
        id: Id<K>,
    ) {
        let Some(next) = self.after(slab, previous) else { return self.push_back(slab, id) };
        slab.links_mut(id)[LINK] =
            Links { next: Id::to_link(Some(next)), previous: Id::to_link(previous) };
        slab.links_mut(next)[LINK].previous = Id::to_link(Some(id));
        self.set_next(slab, previous, Some(id));
    }

    #[inline(always)]
    fn set_next<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        of: Option<Id<K>>,
        next: Option<Id<K>>,
    ) {
        match of {
            Some(of) => slab.links_mut(of)[LINK].next = Id::to_link(next),
            None => self.head = next,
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
        let previous = Id::from_link(previous).filter(|_| self.head != Some(id));
        self.set_next(slab, previous, Id::from_link(next));
        match Id::from_link(next) {
            Some(next) => slab.links_mut(next)[LINK].previous = Id::to_link(previous),
            None => self.tail = previous,
        }
        previous
    }

    #[inline]
    pub fn pop_front<T, const N: usize>(&mut self, slab: &mut Slab<T, K, N>) -> Option<Id<K>> {
        self.pop_front_if(slab, |_| true).map(|(id, _)| id)
    }

    /// Frees the items at the front for as long as they are `done`, and so have nothing to drop.
    #[inline(always)]
    pub fn forget_while<T, const N: usize>(
        &mut self,
        slab: &mut Slab<T, K, N>,
        is_done: impl Fn(&T) -> bool,
    ) {
        let mut rest = *self;
        while let Some((id, _)) = rest.pop_front_if(slab, &is_done) {
            slab.forget(id);
        }
        *self = rest;
    }

    /// It touches no other record, so the `previous` link of a list's first item means nothing.
    #[inline(always)]
    pub fn pop_front_if<'a, T, const N: usize>(
        &mut self,
        slab: &'a mut Slab<T, K, N>,
        is_wanted: impl FnOnce(&T) -> bool,
    ) -> Option<(Id<K>, &'a mut T)> {
        let id = self.head?;
        let (item, links) = slab.entry(id);
        if !is_wanted(item) {
            return None;
        }
        self.head = Id::from_link(links[LINK].next);
        if self.head.is_none() {
            self.tail = None;
        }
        Some((id, item))
    }
}
