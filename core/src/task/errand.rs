//! The one future behind every `async` method, and the only user of a line's `unsafe` calls.

use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::hub::Hub;
use super::line::{Line, Node};
use super::{Lock, SharedWorker};
use crate::ops::IfaceOps;
use crate::unwind::guarded;

/// What a future does, with the lock held, whenever it is not waiting in its line.
pub trait Errand<I>: Unpin {
    type Key: Copy + Ord + Send + 'static;
    /// What the hub may read and change while the future waits.
    type Note: Send + 'static;
    type Output;

    fn line(hub: &mut Hub<I>) -> &mut Line<Self::Key, Self::Note>;

    fn step(
        &mut self,
        note: &mut Self::Note,
        hub: &mut Hub<I>,
        waker: &Waker,
    ) -> Step<Self::Output>;

    /// The future is being dropped, after a step and before it is done.
    fn quit(&mut self, _note: &mut Self::Note, _hub: &mut Hub<I>) {}
}

pub enum Step<T> {
    Done(T),
    /// It waits in its line.
    Queue,
    /// It has left the waker with a request.
    Await,
}

pub struct Running<'a, I: IfaceOps, L: Lock, E: Errand<I>> {
    shared: &'a SharedWorker<I, L>,
    errand: E,
    node: Node<E::Key, E::Note>,
    is_under_way: bool,
}

impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    pub(super) fn run<E: Errand<I>>(
        &self,
        errand: E,
        key: E::Key,
        note: E::Note,
    ) -> Running<'_, I, L, E> {
        Running { shared: self, errand, node: Node::new(key, note), is_under_way: false }
    }
}

impl<I: IfaceOps, L: Lock, E: Errand<I>> Future for Running<'_, I, L, E> {
    type Output = E::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<E::Output> {
        // SAFETY: the node is not moved.
        let this = unsafe { self.get_unchecked_mut() };
        let (node, waker) = (&this.node, context.waker());
        this.shared.act(|hub| {
            // SAFETY: the node only ever joins this line.
            if unsafe { E::line(hub).refresh(node, waker) } {
                return Poll::Pending;
            }
            this.is_under_way = true;
            // SAFETY: it is not in the line.
            match this.errand.step(unsafe { node.note() }, hub, waker) {
                Step::Done(output) => {
                    this.is_under_way = false;
                    return Poll::Ready(output);
                }
                // SAFETY: it is pinned, and `drop` takes it out.
                Step::Queue => unsafe { E::line(hub).join(node, waker.clone()) },
                Step::Await => {}
            }
            Poll::Pending
        })
    }
}

impl<I: IfaceOps, L: Lock, E: Errand<I>> Drop for Running<'_, I, L, E> {
    fn drop(&mut self) {
        if !self.is_under_way {
            return;
        }
        let quit = |this: &mut Self| {
            this.shared.act(|hub| {
                // SAFETY: the node only ever joins this line, and has left it when its note is used.
                let note = unsafe {
                    E::line(hub).leave(&this.node);
                    this.node.note()
                };
                this.is_under_way = false;
                this.errand.quit(note, hub);
            });
        };
        // Unwinding would free a node that is still in its line. A second panic prevents that.
        guarded(self, quit, |this| {
            assert!(!this.is_under_way, "a future was dropped while its worker was locked");
        });
    }
}
