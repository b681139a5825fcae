//! The futures that wait for something, sorted by what that is and then by when they came.
//!
//! Each future holds its own node, so any number can wait and nothing is allocated. The nodes form
//! a treap: a search tree by position that is also a heap by a hash of the ticket, which keeps it
//! shallow. No node points back at the line, so the line can move.

use core::cell::UnsafeCell;
use core::marker::PhantomPinned;
use core::ptr::NonNull;
use core::task::Waker;

/// The order in which futures first joined a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(u64::MAX);

    const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    const fn priority(self) -> u64 {
        let mixed = self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }
}

pub type Position<K> = (K, Ticket);
type Link<K, N> = Option<NonNull<Links<K, N>>>;

struct Links<K, N> {
    /// It outlasts a stay in the line, so that a future that has to go back keeps its turn.
    position: Position<K>,
    /// The earlier nodes, and the later.
    children: [Link<K, N>; 2],
    /// There is one exactly while the node is in a line.
    waker: Option<Waker>,
    note: N,
}

/// A future's part of a line, with a note that the future and the line's owner both use.
pub struct Node<K, N>(UnsafeCell<Links<K, N>>, PhantomPinned);

impl<K, N> Node<K, N> {
    pub const fn new(key: K, note: N) -> Self {
        let position = (key, Ticket::LAST);
        let links = Links { position, children: [None; 2], waker: None, note };
        Self(UnsafeCell::new(links), PhantomPinned)
    }

    const fn pointer(&self) -> NonNull<Links<K, N>> {
        // SAFETY: it comes from a reference.
        unsafe { NonNull::new_unchecked(self.0.get()) }
    }

    /// # Safety
    /// The node is in no line, and nothing else uses it while the result lives.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn note(&self) -> &mut N {
        // SAFETY: the caller's promise.
        unsafe { &mut (*self.0.get()).note }
    }
}

pub struct Line<K, N> {
    root: Link<K, N>,
    next_ticket: Ticket,
}

// SAFETY: a node's pointers are followed only through a `&mut Line`.
unsafe impl<K: Send, N: Send> Send for Node<K, N> {}
// SAFETY: a line has its nodes to itself, as a collection has its items.
unsafe impl<K: Send, N: Send> Send for Line<K, N> {}

/// The keys and notes are `'static`, because a future that is forgotten stays in its line.
impl<K: Copy + Ord + 'static, N: 'static> Line<K, N> {
    pub const fn new() -> Self {
        Self { root: None, next_ticket: Ticket::FIRST }
    }

    pub const fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// # Safety
    /// `node` is in no line. Until it has left this one, it stays where it is and is used only
    /// through the line.
    pub unsafe fn join(&mut self, node: &Node<K, N>, waker: Waker) {
        let node = node.pointer();
        // SAFETY: the line has the sole use of its nodes, and now of this one.
        unsafe {
            let new = node.as_ptr();
            if (*new).position.1 == Ticket::LAST {
                (*new).position.1 = self.next_ticket;
                self.next_ticket = self.next_ticket.next();
            }
            (*new).waker = Some(waker);
            let position = (*new).position;
            let link = self.descend(position, |other| other.1.priority() < position.1.priority());
            // What hung there is split between the new node's two sides.
            let mut rest = link.replace(Some(node));
            let mut ends = [&raw mut (*new).children[0], &raw mut (*new).children[1]];
            while let Some(next) = rest {
                let side = usize::from((*next.as_ptr()).position > position);
                *ends[side] = rest;
                ends[side] = &raw mut (*next.as_ptr()).children[1 - side];
                rest = *ends[side];
            }
            (*ends[0], *ends[1]) = (None, None);
        }
    }

    /// Gives `node` a new waker if it is waiting, and returns whether it is.
    ///
    /// # Safety
    /// `node` is in this line or in none.
    pub unsafe fn refresh(&mut self, node: &Node<K, N>, waker: &Waker) -> bool {
        // SAFETY: the caller's promise.
        let stored = unsafe { &mut (*node.0.get()).waker };
        stored.as_mut().map(|stored| stored.clone_from(waker)).is_some()
    }

    /// # Safety
    /// `node` is in this line or in none.
    pub unsafe fn leave(&mut self, node: &Node<K, N>) {
        // SAFETY: the caller's promise.
        drop(unsafe { self.unlink(node.pointer()) });
    }

    /// # Safety
    /// `node` is in this line or in none.
    unsafe fn unlink(&mut self, node: NonNull<Links<K, N>>) -> Option<Waker> {
        // SAFETY: the line has the sole use of its nodes, and no two have one position.
        unsafe {
            let old = node.as_ptr();
            let (waker, position) = ((*old).waker.take()?, (*old).position);
            let mut link = self.descend(position, |other| other == position);
            // Its two sides are merged in its place.
            let mut sides = (*old).children;
            while let [Some(earlier), Some(later)] = sides {
                let priority = |node: NonNull<Links<K, N>>| (*node.as_ptr()).position.1.priority();
                let side = usize::from(priority(later) > priority(earlier));
                *link = sides[side];
                link = &raw mut (*[earlier, later][side].as_ptr()).children[1 - side];
                sides[side] = *link;
            }
            *link = sides[0].or(sides[1]);
            Some(waker)
        }
    }

    /// The first link on the way to `position` that is empty, or whose node `is_stop`.
    fn descend(
        &mut self,
        position: Position<K>,
        is_stop: impl Fn(Position<K>) -> bool,
    ) -> *mut Link<K, N> {
        let mut link = &raw mut self.root;
        // SAFETY: the line has the sole use of its nodes.
        unsafe {
            while let Some(node) = (*link).map(NonNull::as_ptr)
                && !is_stop((*node).position)
            {
                link = &raw mut (*node).children[usize::from(position > (*node).position)];
            }
        }
        link
    }

    /// The first waiter whose position `is_reached`, which must hold for all later ones too.
    pub fn seek(&mut self, is_reached: impl Fn(Position<K>) -> bool) -> Option<Waiter<'_, K, N>> {
        let (mut next, mut found) = (self.root, None);
        while let Some(node) = next {
            // SAFETY: the line has the sole use of its nodes.
            let Links { position, children, .. } = unsafe { node.as_ref() };
            (found, next) =
                if is_reached(*position) { (next, children[0]) } else { (found, children[1]) };
        }
        found.map(|node| Waiter { line: self, node })
    }

    pub fn first(&mut self) -> Option<Waiter<'_, K, N>> {
        self.seek(|_| true)
    }

    /// The earliest waiter with `key`, of those whose ticket is `from` or later.
    pub fn first_of(&mut self, key: K, from: Ticket) -> Option<Waiter<'_, K, N>> {
        self.seek(|position| position >= (key, from)).filter(|waiter| waiter.position().0 == key)
    }

    /// The earliest waiter with `key` whose note is `wanted`.
    pub fn find(&mut self, key: K, wanted: impl Fn(&N) -> bool) -> Option<Ticket> {
        let mut from = Ticket::FIRST;
        loop {
            let mut waiter = self.first_of(key, from)?;
            let (_, ticket) = waiter.position();
            if wanted(waiter.note()) {
                return Some(ticket);
            }
            from = ticket.next();
        }
    }

    pub fn wake_all(&mut self) {
        while let Some(waiter) = self.first() {
            waiter.wake();
        }
    }
}

/// A future that is in a line.
pub struct Waiter<'a, K, N> {
    line: &'a mut Line<K, N>,
    node: NonNull<Links<K, N>>,
}

impl<K: Copy + Ord + 'static, N: 'static> Waiter<'_, K, N> {
    pub fn position(&self) -> Position<K> {
        // SAFETY: the node is the line's, which is borrowed.
        unsafe { (*self.node.as_ptr()).position }
    }

    pub fn note(&mut self) -> &mut N {
        // SAFETY: as in `position`.
        unsafe { &mut (*self.node.as_ptr()).note }
    }

    /// Takes it out of the line, and wakes its task.
    pub fn wake(self) {
        // SAFETY: the node is in this line.
        if let Some(waker) = unsafe { self.line.unlink(self.node) } {
            waker.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn depth(link: Link<u8, usize>) -> usize {
        // SAFETY: the tests' nodes outlive their lines.
        let children = link.map(|node| unsafe { node.as_ref() }.children);
        children.map_or(0, |[earlier, later]| 1 + depth(earlier).max(depth(later)))
    }

    #[test]
    fn a_long_line_stays_shallow() {
        const BITS: usize = if cfg!(miri) { 8 } else { 14 };
        let nodes = Vec::from_iter((0..1 << BITS).map(|index| Node::new(0, index)));
        let mut line = Line::new();
        // SAFETY: each joins once, and outlives the line.
        nodes.iter().for_each(|node| unsafe { line.join(node, Waker::noop().clone()) });
        assert!(depth(line.root) < 3 * BITS, "{}", depth(line.root));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_line_behaves_as_a_sorted_map(steps: Vec<(bool, u8)>) {
            let nodes = Vec::from_iter((0..32).map(|index| Node::new(index as u8 % 4, index)));
            let (mut line, mut model, mut turns) = (Line::new(), BTreeMap::new(), vec![]);
            for (wakes, index) in steps {
                let (index, key) = (usize::from(index % 32), index % 4);
                if !turns.contains(&index) && !wakes {
                    turns.push(index);
                }
                let position = (key, turns.iter().position(|&earlier| earlier == index));
                if wakes {
                    let expected = model.range((key, None)..(key + 1, None)).next();
                    let expected = expected.map(|(&position, &index)| (position, index));
                    let mut waiter = line.first_of(key, Ticket::FIRST);
                    let found = waiter.as_mut().map(|waiter| *waiter.note());
                    prop_assert_eq!(found, expected.and_then(|(position, _)| model.remove(&position)));
                    waiter.into_iter().for_each(Waiter::wake);
                } else if model.remove(&position).is_some() {
                    // SAFETY: there is one line, which the nodes outlive.
                    unsafe { line.leave(&nodes[index]) };
                } else {
                    model.insert(position, index);
                    // SAFETY: as above, and the model says that it is not in the line.
                    unsafe { line.join(&nodes[index], Waker::noop().clone()) };
                }
            }
            for index in model.into_values() {
                let mut waiter = line.first().unwrap();
                prop_assert_eq!(*waiter.note(), index);
                waiter.wake();
            }
            prop_assert!(line.is_empty());
        }
    }
}
