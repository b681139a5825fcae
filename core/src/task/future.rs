//! The one future behind every `async` method, and the only user of a queue's `unsafe` calls.

use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::state::{State, Waiters};
use super::wait_queue::{Node, WaitQueue};
use super::{Lock, SharedWorker};
use crate::Worker;
use crate::ops::IfaceOps;
use crate::unwind::guarded;

/// What a future does, with the lock held, whenever it is not waiting in its queue.
pub trait Procedure<I>: Unpin {
    /// What the worker's side may read and change while the future waits.
    type Value: Send + 'static;
    type Output;

    fn queue(waiters: &mut Waiters) -> &mut WaitQueue<Self::Value>;

    fn step(
        &mut self,
        value: &mut Self::Value,
        state: &mut State<I>,
        waker: &Waker,
    ) -> Step<Self::Output>;

    /// The future is being dropped, after a step and before it is done.
    fn quit(&mut self, _: &mut Self::Value, _: &mut Waiters, _: Option<&mut Worker<I>>) {}
}

pub enum Step<T> {
    Done(T),
    /// It waits in its queue.
    Queue,
    /// It has left the waker with a request.
    Await,
}

pub struct Running<'a, I: IfaceOps, L: Lock, P: Procedure<I>> {
    shared: &'a SharedWorker<I, L>,
    procedure: P,
    node: Node<P::Value>,
    is_under_way: bool,
}

impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    pub(super) fn run<P: Procedure<I>>(
        &self,
        procedure: P,
        value: P::Value,
    ) -> Running<'_, I, L, P> {
        Running { shared: self, procedure, node: Node::new(value), is_under_way: false }
    }
}

impl<I: IfaceOps, L: Lock, P: Procedure<I>> Future for Running<'_, I, L, P> {
    type Output = P::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<P::Output> {
        // SAFETY: the node is not moved.
        let this = unsafe { self.get_unchecked_mut() };
        let (node, waker) = (&this.node, context.waker());
        this.shared.act(|state| {
            // SAFETY: the node only ever joins this queue.
            if unsafe { P::queue(&mut state.waiters).refresh(node, waker) } {
                return Poll::Pending;
            }
            this.is_under_way = true;
            // SAFETY: it is not in the queue.
            match this.procedure.step(unsafe { node.value() }, state, waker) {
                Step::Done(output) => {
                    this.is_under_way = false;
                    return Poll::Ready(output);
                }
                // SAFETY: it is pinned, and `drop` takes it out.
                Step::Queue => unsafe { P::queue(&mut state.waiters).join(node, waker.clone()) },
                Step::Await => {}
            }
            Poll::Pending
        })
    }
}

impl<I: IfaceOps, L: Lock, P: Procedure<I>> Drop for Running<'_, I, L, P> {
    fn drop(&mut self) {
        if !self.is_under_way {
            return;
        }
        let quit = |this: &mut Self| {
            this.shared.leave(|waiters, worker| {
                // SAFETY: the node only ever joins this queue, and has left it when its value is used.
                let value = unsafe {
                    P::queue(waiters).leave(&this.node);
                    this.node.value()
                };
                this.is_under_way = false;
                this.procedure.quit(value, waiters, worker);
            });
        };
        // Unwinding would free a node that is still in its queue. A second panic prevents that.
        guarded(self, quit, |this| {
            assert!(!this.is_under_way, "a future was dropped while its worker was locked");
        });
    }
}
