//! Pointers between the ports of a fabric, and lists made of them.

use core::cell::Cell;
use core::ops::Deref;
use core::ptr::NonNull;

/// A shared reference into the storage of some port.
///
/// Ports come and go independently, so no lifetime describes it. Two rules stand in for one: a
/// link is followed only under the fabric's lock, and a port removes every link to itself, under
/// that lock, before its storage goes. What it leads to changes only through `Cell`s.
pub struct Link<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> Link<T> {
    /// # Safety
    /// `target` stays in place, and the link and its copies are used by the rules above.
    pub const unsafe fn new(target: &T) -> Self {
        Self(NonNull::from_ref(target))
    }
}

impl<T> Link<T> {
    /// For a field that is always set before it is followed, where an `Option` would cost the
    /// busy path a check.
    pub const UNSET: Self = Self(NonNull::dangling());
}

impl<T: ?Sized> Deref for Link<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> Clone for Link<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Link<T> {}

pub type Next<T> = Cell<Option<Link<T>>>;

/// Something that can be in one [`List`] at a time.
pub trait Node: Sized {
    fn next(&self) -> &Next<Self>;
}

/// A first-in, first-out list.
pub struct List<T> {
    head: Next<T>,
    /// The last node, while there is a head.
    tail: Cell<Link<T>>,
}

impl<T: Node> List<T> {
    pub const fn new() -> Self {
        Self { head: Cell::new(None), tail: Cell::new(Link::UNSET) }
    }

    #[inline]
    pub fn front(&self) -> Option<Link<T>> {
        self.head.get()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front().is_none()
    }

    #[inline]
    pub fn push(&self, node: Link<T>) {
        node.next().set(None);
        if self.is_empty() {
            self.head.set(Some(node));
        } else {
            self.tail.get().next().set(Some(node));
        }
        self.tail.set(node);
    }

    #[inline]
    pub fn pop(&self) -> Option<Link<T>> {
        self.front().inspect(|front| self.head.set(front.next().get()))
    }

    pub fn iter(&self) -> impl Iterator<Item = Link<T>> + use<T> {
        core::iter::successors(self.front(), |node| node.next().get())
    }

    /// Keeps the nodes that `keep` accepts, in order. `keep` must not change the list.
    pub fn retain(&self, mut keep: impl FnMut(Link<T>) -> bool) {
        let all = Self { head: Cell::new(self.head.take()), ..Self::new() };
        while let Some(node) = all.pop() {
            if keep(node) {
                self.push(node);
            }
        }
    }
}
