//! The futures that wait for something, first in and first out.
//!
//! Each future holds its own node, so any number can wait and nothing is allocated. No node points
//! back at the queue, so the queue can move.

use core::cell::UnsafeCell;
use core::marker::PhantomPinned;
use core::ptr::NonNull;
use core::task::Waker;

type Link<T> = Option<NonNull<Links<T>>>;

struct Links<T> {
    previous: Link<T>,
    next: Link<T>,
    /// There is one exactly while the node is in a queue.
    waker: Option<Waker>,
    value: T,
}

/// A future's part of a queue, with a value that the future and the queue's owner both use.
pub struct Node<T>(UnsafeCell<Links<T>>, PhantomPinned);

impl<T> Node<T> {
    pub const fn new(value: T) -> Self {
        Self(
            UnsafeCell::new(Links { previous: None, next: None, waker: None, value }),
            PhantomPinned,
        )
    }

    /// # Safety
    /// The node is in no queue, and nothing else uses it while the result lives.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn value(&self) -> &mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut (*self.0.get()).value }
    }
}

pub struct WaitQueue<T> {
    head: Link<T>,
    tail: Link<T>,
}

// SAFETY: a node's pointers are followed only through a `&mut WaitQueue`.
unsafe impl<T: Send> Send for Node<T> {}
// SAFETY: a queue has its nodes to itself, as a collection has its items.
unsafe impl<T: Send> Send for WaitQueue<T> {}

/// What becomes of a waiter that has been visited.
pub enum Visit {
    Stay,
    /// It stays, and no later one is visited.
    Stop,
    Wake,
    /// It is woken, and no later one is visited.
    WakeLast,
}

/// The values are `'static`, because a future that is forgotten stays in its queue.
impl<T: 'static> WaitQueue<T> {
    pub const EMPTY: Self = Self { head: None, tail: None };

    /// # Safety
    /// `node` is in no queue. Until it has left this one, it stays where it is and is used only
    /// through the queue.
    pub unsafe fn join(&mut self, node: &Node<T>, waker: Waker) {
        let link = NonNull::new(node.0.get());
        // SAFETY: the queue has the sole use of its nodes, and now of this one.
        unsafe {
            (*node.0.get()).previous = self.tail;
            (*node.0.get()).next = None;
            (*node.0.get()).waker = Some(waker);
            *self.tail.map_or(&mut self.head, |tail| &mut (*tail.as_ptr()).next) = link;
        }
        self.tail = link;
    }

    /// Gives `node` a new waker if it is waiting, and returns whether it is.
    ///
    /// # Safety
    /// `node` is in this queue or in none.
    pub unsafe fn refresh(&mut self, node: &Node<T>, waker: &Waker) -> bool {
        // SAFETY: the caller's promise.
        let stored = unsafe { &mut (*node.0.get()).waker };
        stored.as_mut().map(|stored| stored.clone_from(waker)).is_some()
    }

    /// # Safety
    /// `node` is in this queue or in none.
    pub unsafe fn leave(&mut self, node: &Node<T>) {
        // SAFETY: the caller's promise.
        drop(unsafe { self.unlink(node.0.get()) });
    }

    /// # Safety
    /// `node` is in this queue or in none.
    unsafe fn unlink(&mut self, node: *mut Links<T>) -> Option<Waker> {
        // SAFETY: the queue has the sole use of its nodes.
        unsafe {
            let waker = (*node).waker.take()?;
            let Links { previous, next, .. } = *node;
            *previous.map_or(&mut self.head, |previous| &mut (*previous.as_ptr()).next) = next;
            *next.map_or(&mut self.tail, |next| &mut (*next.as_ptr()).previous) = previous;
            Some(waker)
        }
    }

    /// Shows `visit` each waiter in turn. Those that it wakes leave the queue.
    pub fn visit(&mut self, mut visit: impl FnMut(&mut T) -> Visit) {
        let mut link = self.head;
        while let Some(node) = link.map(NonNull::as_ptr) {
            // SAFETY: the queue has the sole use of its nodes, and nothing else can use the queue.
            unsafe {
                let verdict = visit(&mut (*node).value);
                link = (*node).next.filter(|_| matches!(verdict, Visit::Stay | Visit::Wake));
                if matches!(verdict, Visit::Wake | Visit::WakeLast) {
                    self.unlink(node).into_iter().for_each(Waker::wake);
                }
            }
        }
    }
}
