//! Serving a peer on a socket, where each write is a system call and may leave some bytes behind.
//!
//! A turn's messages go in one write. A send ends only once the kernel has all its bytes, so that it
//! arrives even if the program then computes. Of a burst of sends with no `progress` between them,
//! the first few go at once, and the others go together in the next.

use super::Op;
use crate::Error;
use crate::device::Output;
use crate::ops::{EndpointOps, IfaceOps, Internal, Resume};
use crate::unwind::guarded;
use crate::worker::label::Peer;
use crate::worker::peer::SendQueue;
use crate::worker::send_queue::Sender;
use crate::worker::state::State;
use crate::worker::storage::RequestId;

/// The writes that an endpoint gets between two polls, before its sends wait for the next.
const EAGER_WRITES: u32 = 4;
/// Copying a message up to this long into a batch costs less than a system call of its own.
const MAX_BATCHED: usize = 32 << 10;

impl<I: IfaceOps> Sender<'_, I> {
    #[inline]
    fn output(&mut self) -> Option<Output> {
        self.iface.engine_mut(Internal).output(self.lane.endpoint)
    }

    /// Ends a send that has posted its last fragment, or has it wait for the socket.
    #[inline]
    pub(super) fn end_send(&mut self, id: RequestId) {
        match self.output() {
            Some(output) if output.written < output.taken => {
                self.state.enqueue(id, SendQueue::Unwritten, Op::Unwritten(output.taken));
            }
            _ => self.state.end(id, Ok(())),
        }
    }

    /// Whether what the peer has to send had better wait for the next `progress`.
    #[inline]
    pub fn is_in_burst(&mut self) -> bool {
        let Some(output) = self.output() else { return false };
        self.peer().service.is_in_burst = output.recent_writes >= EAGER_WRITES;
        self.peer().service.is_in_burst
    }

    /// Whether a request is short, and has others behind it in its queue with which to share a write.
    pub(super) fn joins_batch(&mut self, id: RequestId) -> bool {
        let queue = self.state.active(id).queue.map(|queue| *self.peer().queue(queue));
        self.state.requests[id].data.len() <= MAX_BATCHED
            && queue.is_some_and(|queue| queue.after(&self.state.requests, Some(id)).is_some())
    }

    /// Runs `turn` as one batch, and then ends the sends that have been written.
    #[inline(never)]
    pub fn take_batched_turn(&mut self, turn: impl FnOnce(&mut Self) -> Resume) -> Resume {
        // A send may end here at its start, and then a wait for it would make no progress.
        self.state.is_poll_owed = true;
        let ring = |sender: &mut Self| sender.iface.engine_mut(Internal).ring_doorbell();
        self.peer().service.is_in_burst = false;
        // An answer is likely to follow.
        self.state.rota.resting = 0;
        self.iface.engine_mut(Internal).hold_doorbell();
        let credits_end = guarded(self, Self::send_spare_credits, ring);
        let resume = guarded(self, turn, ring);
        if credits_end.is_some() && credits_end == self.output().map(|output| output.taken) {
            self.iface.engine_mut(Internal).defer_doorbell();
        } else {
            ring(self);
        }
        let output = self.output().unwrap_or_default();
        match self.state.end_written(self.peer, output.written) {
            true => resume,
            false => self.await_socket(resume),
        }
    }

    /// Posts a CREDIT that the peer is not yet short of, if nothing else waits to be written, and gives
    /// where that ends. It can go with the program's reply, which saves both sides a system call.
    fn send_spare_credits(&mut self) -> Option<u64> {
        let is_written = self.output().is_some_and(|output| output.written == output.taken);
        // If it is refused, the turn meets the same refusal.
        let is_sent =
            is_written && self.peer().are_credits_spare() && self.send_credits() == Ok(true);
        self.output().filter(|_| is_sent).map(|output| output.taken)
    }

    /// Keeps the peer in the endpoint's pending queue, after a turn that came to `resume`.
    fn await_socket(&mut self, resume: Resume) -> Resume {
        match self.iface.engine_mut(Internal).await_socket(self.lane.endpoint) {
            Error::TryAgain(_) if resume == Resume::More => resume,
            Error::TryAgain(_) => Resume::Blocked,
            error => {
                self.on_error(error);
                Resume::Done
            }
        }
    }
}

impl State {
    /// Whether a send waits only so that it can share a system call with those that follow it. A poll
    /// would have it go alone.
    pub fn is_batching(&mut self, id: RequestId) -> bool {
        let is_short = self.requests[id].data.len() <= MAX_BATCHED;
        let peer = self.requests[id].as_active().map(|active| active.peer.0.id);
        is_short && peer.is_some_and(|peer| self.peers[peer].service.is_in_burst)
    }

    /// Ends a peer's sends that lie within the `written` bytes. Returns whether that was all of them.
    pub fn end_written(&mut self, peer: Peer, written: u64) -> bool {
        while let Some(id) = self.peers[peer.0.id].queue(SendQueue::Unwritten).front() {
            match self.active(id).op {
                Op::Unwritten(end) if end > written => return false,
                _ => self.end(id, Ok(())),
            }
            self.peers[peer.0.id].watch.has_taken = true;
            // A close may have been waiting for it.
            self.schedule(peer.0.id);
        }
        true
    }
}
