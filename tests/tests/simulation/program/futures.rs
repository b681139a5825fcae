//! Sends and receives as futures, which are polled only when they have been woken.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use rclink::{Filter, Label};

use super::End;
use super::requests::{Form, Operation, Outcome, Purpose, Wakes};
use crate::network::Network;
use crate::payload::{self, BLANK};
use crate::tally::Count;
use crate::world::World;

pub struct Task {
    future: Pin<Box<dyn Future<Output = Outcome>>>,
    wakes: Arc<Wakes>,
    pub polls: u32,
}

impl Task {
    pub fn is_woken(&self) -> bool {
        self.wakes.0.load(Relaxed) > 0
    }

    pub fn poll_if_woken(&mut self) -> Poll<Outcome> {
        if self.wakes.0.swap(0, Relaxed) == 0 {
            return Poll::Pending;
        }
        self.polls += 1;
        self.future.as_mut().poll(&mut Context::from_waker(&self.wakes.clone().into()))
    }
}

impl<N: Network> World<N> {
    /// Whether a future's send may still be waiting for a request. A plain send would overtake it.
    pub fn has_waiting_send(&self, end: usize) -> bool {
        self.operations.iter().any(|operation| {
            operation.may_have_waited
                && operation.end == Some(end)
                && matches!(operation.purpose, Purpose::Send { .. })
        })
    }

    pub fn send_future(&mut self, end: usize, purpose: Purpose, label: Label, bytes: &[u8]) {
        let End { node, peer, .. } = self.ends[end];
        let mut buffer = payload::buffer(bytes, false, self.nodes[node].worker());
        let worker = self.nodes[node].shared().for_futures();
        self.spawn(node, Some(end), purpose, async move {
            Outcome::of(worker.send(peer, label, &mut buffer).await, &buffer)
        });
    }

    pub fn receive_future(
        &mut self,
        node: usize,
        (filter, end): (Filter, Option<usize>),
        purpose: Purpose,
        room: usize,
    ) {
        // A buffer with no capacity would take over that of a dropped future.
        let mut buffer = payload::buffer(&BLANK[..=room], false, self.nodes[node].worker());
        buffer.set_len(room).unwrap();
        let (worker, looks_first) = (self.nodes[node].shared().for_futures(), self.dice.one_in(4));
        self.spawn(node, end, purpose, async move {
            let received = if looks_first {
                async { worker.incoming(filter).await?.receive(&mut buffer).await }.await
            } else {
                worker.receive(filter, &mut buffer).await
            };
            Outcome::of_receive(received, buffer.to_vec())
        });
    }

    fn spawn(
        &mut self,
        node: usize,
        end: Option<usize>,
        purpose: Purpose,
        future: impl Future<Output = Outcome> + 'static,
    ) {
        self.tally.note(Count::Future);
        let mut task =
            Task { future: Box::pin(future), wakes: Arc::new(Wakes(1.into())), polls: 0 };
        let free_requests = self.nodes[node].worker().snapshot().free_requests;
        let first_poll = task.poll_if_woken();
        let may_have_waited = first_poll.is_pending()
            && self.nodes[node].worker().snapshot().free_requests >= free_requests;
        self.tally.add(Count::FutureWaited, may_have_waited);
        let operation = self.accept(node, end, purpose, Form::Future(task));
        let operation = Operation { may_have_waited, ..operation };
        trace!(self, "spawns {operation}, may_have_waited={may_have_waited}");
        match first_poll {
            Poll::Ready(outcome) => self.judge(&operation, outcome),
            Poll::Pending => self.operations.push(operation),
        }
    }

    /// Futures leave each other enough requests, but plain operations can take
    /// them all. So can the sends to a frozen peer, where there are only a few.
    pub fn make_room_for_futures(&mut self) {
        let is_frozen = self.nodes.iter().any(|node| node.pause > 0);
        for index in (0..self.operations.len()).rev() {
            let operation = &self.operations[index];
            let node = &self.nodes[operation.node];
            let Some(worker) = node.worker.as_ref().filter(|_| node.pause == 0) else { continue };
            // A future that has reserved a message needs a request a second time.
            let is_full = worker.snapshot().free_requests == 0;
            let waits_here = |other: &Operation| {
                let may_wait_again = is_full && matches!(other.form, Form::Future(_));
                other.node == operation.node && (other.may_have_waited || may_wait_again)
            };
            let is_in_the_way = matches!(operation.purpose, Purpose::Receive { .. })
                && matches!(operation.form, Form::Request(_))
                && self.operations.iter().any(waits_here);
            let is_plain = |other: &Operation| {
                other.node == operation.node && matches!(other.form, Form::Request(_))
            };
            let is_starved = operation.may_have_waited
                && match worker.snapshot().free_requests {
                    0 => is_frozen || node.has_abandoned || self.operations.iter().any(is_plain),
                    free => is_frozen && free == 1,
                };
            if is_in_the_way || is_starved {
                self.cancel(index);
            }
        }
    }

    /// A future may have reserved a message that has gone with its peer.
    pub fn note_lost_reservations(&mut self, node: usize) {
        let operations = std::mem::take(&mut self.operations);
        let is_future = |operation: &&Operation| {
            operation.node == node && matches!(operation.form, Form::Future(_))
        };
        operations.iter().filter(is_future).for_each(|future| self.note_put_back(future));
        self.operations = operations;
    }

    /// A send may be withdrawn, and a receive puts its message back.
    pub fn drop_future(&mut self, index: usize) {
        let operation = self.operations.remove(index);
        trace!(self, "drops {operation}");
        self.tally.note(Count::FutureDropped);
        self.nodes[operation.node].worker();
        self.nodes[operation.node].shared().for_futures();
        match operation.purpose {
            Purpose::Send { .. } => self.note_interruption(operation.end, operation.purpose),
            _ => self.note_put_back(&operation),
        }
    }
}
