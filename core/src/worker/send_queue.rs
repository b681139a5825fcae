//! A peer's send queues, and serving them as far as the transport allows.

use zerocopy::{Immutable, IntoBytes};

use super::label::Peer;
use super::peer::{Connection, Lane, PeerState, SendQueue, Status};
use super::protocols::{self, Op, PROTOCOLS};
use super::state::State;
use super::storage::{PeerId, RequestId};
use crate::ops::{AmId, Context, EndpointOps, IfaceOps, Resume};
use crate::proto::{Choice, EndpointConfig, Operation, Restrictions, Selector};
use crate::unwind::guarded;
use crate::{Error, Invalid};

/// Steps in one turn of a peer, after which the iface's other endpoints have theirs.
const TURN: usize = 16;

/// What came of a protocol's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Advanced,
    /// The request stays first in its queue, until the peer or the device has answered.
    Held,
}

impl State {
    /// Starts one of the program's operations, behind its earlier ones.
    #[inline]
    pub fn submit(&mut self, id: RequestId, peer: Peer, op: Op) {
        self.activate(id, peer, op);
        self.active(id).is_fenced = core::mem::take(&mut self.peers[peer.0.id].is_fence_due);
        self.enqueue(id, SendQueue::Ordered, op);
    }

    /// Gives an active request the state `op`, and has it wait for the transport in `queue`.
    #[inline]
    pub fn enqueue(&mut self, id: RequestId, queue: SendQueue, op: Op) {
        self.park(id, op);
        let active = self.active(id);
        active.queue = Some(queue);
        let peer = active.peer.0.id;
        self.peers[peer].queue(queue).push_back(&mut self.requests, id);
        self.schedule(peer);
    }

    /// Gives an active request the state `op`, in which it has nothing to send.
    #[inline]
    pub fn park(&mut self, id: RequestId, op: Op) {
        self.dequeue(id);
        self.active(id).op = op;
    }

    /// Takes a request out of its send queue, if it is in one, and passes its fence on.
    #[inline]
    pub fn dequeue(&mut self, id: RequestId) {
        let active = self.active(id);
        let Some(queue) = active.queue.take() else { return };
        let (peer, is_fenced) = (active.peer.0.id, core::mem::take(&mut active.is_fenced));
        let list = self.peers[peer].queue(queue);
        let next = list.after(&self.requests, Some(id));
        list.remove(&mut self.requests, id);
        match next {
            Some(next) => self.active(next).is_fenced |= is_fenced,
            None => self.peers[peer].is_fence_due |= is_fenced,
        }
    }

    /// Has a peer served at the end of this call of the worker.
    #[inline(never)]
    pub fn schedule(&mut self, id: PeerId) {
        if !core::mem::replace(&mut self.peers[id].service.is_ready, true) {
            self.ready.push_back(&mut self.peers, id);
            self.has_deferred_work = true;
        }
    }

    /// Sends what can be sent to a peer now, and leaves the rest to its endpoint's pending queue.
    pub fn serve(&mut self, id: PeerId, ifaces: &mut [impl IfaceOps]) {
        let peer = Peer(self.peers.handle(id));
        let state = &mut self.peers[id];
        if state.teardown.is_some() {
            return self.tear_down(id, ifaces);
        }
        let Some(Connection { lane, .. }) = state.connection else { return };
        if core::mem::take(&mut state.service.has_stopped) && state.service.is_pending {
            state.service.is_pending = false;
            // It fails only for a handle that is stale, and the peer's is not.
            let _ = ifaces[usize::from(lane.iface)].pending_purge(lane.endpoint, drop);
        } else if state.service.is_pending {
            return;
        }
        let iface = Context::new(&mut ifaces[usize::from(lane.iface)]);
        let Some(mut sender) = Sender::new(self, iface, peer) else { return };
        let resume = guarded(&mut sender, Sender::take_turn, |sender| sender.state.schedule(id));
        if resume != Resume::Done {
            // An endpoint's first pending request always fits.
            match sender.iface.pending_add(lane.endpoint, 0) {
                Ok(_) => sender.peer().service.is_pending = true,
                Err(error) => sender.on_error(error),
            }
        }
    }
}

/// What a protocol has in hand while it sends to one peer.
pub struct Sender<'a, I> {
    pub state: &'a mut State,
    pub iface: Context<'a, I>,
    pub peer: Peer,
    pub lane: Lane,
}

impl<'a, I: IfaceOps> Sender<'a, I> {
    /// The sender to a connected peer, on the iface of its lane.
    pub fn new(state: &'a mut State, iface: Context<'a, I>, peer: Peer) -> Option<Self> {
        let lane = state.peers[peer.0.id].connection?.lane;
        Some(Self { state, iface, peer, lane })
    }

    #[inline]
    pub fn peer(&mut self) -> &mut PeerState {
        &mut self.state.peers[self.peer.0.id]
    }

    #[inline]
    pub fn connection(&mut self) -> &mut Connection {
        self.peer().connection.as_mut().expect("a sender's peer is connected")
    }

    /// Sends a message that is only a header.
    pub fn send_header(
        &mut self,
        id: AmId,
        header: &(impl IntoBytes + Immutable),
    ) -> Result<(), Error> {
        self.iface.am_short_iov(self.lane.endpoint, id, &[header.as_bytes()])
    }

    /// Runs `post`, which reads a request's data. If its datatype unwinds, the request is cancelled.
    pub fn packing<R>(&mut self, id: RequestId, post: impl FnOnce(&mut Self) -> R) -> R {
        guarded(self, post, |sender| match sender.state.requests[id].data.is_datatype() {
            true => sender.state.stop(id, Error::Canceled),
            // A tracer has unwound, so nobody knows whether the message went.
            false => sender.state.cut_off(sender.peer, Error::Canceled),
        })
    }

    /// The protocol for all of a request's data.
    #[inline]
    pub fn choose(
        &mut self,
        id: RequestId,
        operation: Operation,
        pipelined: bool,
        restrictions: Restrictions,
    ) -> Result<Choice, Error> {
        let memory = self.memory_kind(id);
        let data = &mut self.state.requests[id].data;
        let (datatype, is_lent, len) = (data.datatype(), data.is_lent(), data.len());
        self.choose_for(
            Selector { operation, datatype, memory, pipelined, is_lent, restrictions },
            len,
        )
        .map(|(choice, _)| choice)
    }

    /// The protocol for `len` bytes of such data, and the largest size that it also serves.
    #[inline]
    pub fn choose_for(&mut self, selector: Selector, len: usize) -> Result<(Choice, u64), Error> {
        let (endpoint, eager_limit) = (self.lane.endpoint, self.connection().limits.eager_limit());
        let mut hint = self.connection().hint;
        let State { cache, config, .. } = &mut *self.state;
        let choice = cache.choose(&mut hint, selector, len as u64, || {
            let capabilities = self.iface.endpoint_capabilities(endpoint)?;
            Ok(EndpointConfig { protocols: &PROTOCOLS, capabilities, eager_limit, config })
        });
        self.connection().hint = hint;
        choice
    }

    /// Serves the peer's queues for one turn.
    pub fn take_turn(&mut self) -> Resume {
        for _ in 0..TURN {
            match self.step() {
                Ok(Step::Advanced) => {}
                Ok(Step::Held) => return Resume::Done,
                Err(Error::TryAgain(_)) => return Resume::Blocked,
                Err(error) => {
                    self.on_error(error);
                    return Resume::Done;
                }
            }
        }
        Resume::More
    }

    /// The transport has refused something for good.
    #[cold]
    pub fn on_error(&mut self, error: Error) {
        match self.iface.status(self.lane.endpoint) {
            Ok(()) => self.state.cut_off(self.peer, error),
            Err(error) => self.state.on_endpoint_failure(self.peer, error),
        }
    }

    /// Sends the most urgent thing that the peer has waiting.
    #[inline]
    fn step(&mut self) -> Result<Step, Error> {
        use SendQueue::{Bulk, Control, Ordered};
        match self.peer().status {
            Status::Ended(_) => return Ok(Step::Held),
            // Only the close goes on. A message could wait ahead of it for a grant, which the peer
            // will not stay to send.
            Status::Disconnecting => return self.step_queue(Ordered),
            _ => {}
        }
        if self.send_credits()? || self.send_atomic_reply()? || self.send_acknowledgement()? {
            return Ok(Step::Advanced);
        }
        let order = if self.peer().service.is_bulks_turn {
            [Control, Bulk, Ordered]
        } else {
            [Control, Ordered, Bulk]
        };
        for queue in order {
            if self.step_queue(queue)? == Step::Advanced {
                return Ok(Step::Advanced);
            }
        }
        let peer = self.peer();
        if peer.is_fence_due && peer.queue(Ordered).is_empty() && peer.atomics.are_answered() {
            peer.is_fence_due = false;
            self.iface.fence(self.lane.endpoint)?;
        }
        Ok(Step::Held)
    }

    /// Takes the first request of a queue one step further.
    #[inline]
    fn step_queue(&mut self, queue: SendQueue) -> Result<Step, Error> {
        self.peer().queue(queue).front().map_or(Ok(Step::Held), |id| self.step_request(queue, id))
    }

    #[inline(never)]
    fn step_request(&mut self, queue: SendQueue, id: RequestId) -> Result<Step, Error> {
        if self.state.active(id).is_fenced {
            // The iface's fence knows nothing of atomics that the peer's CPU performs.
            if !self.peer().atomics.are_answered() {
                return Ok(Step::Held);
            }
            self.iface.fence(self.lane.endpoint)?;
            self.state.active(id).is_fenced = false;
        }
        let step = match protocols::step(self, id) {
            // An operation that was queued before its peer connected is checked only now.
            Err(
                error @ (Error::Unsupported
                | Error::Invalid(
                    Invalid::NoProtocol | Invalid::AccessDenied | Invalid::OutOfBounds,
                )),
            ) => {
                self.state.end(id, Err(error));
                Step::Advanced
            }
            step => step?,
        };
        if step == Step::Advanced && queue != SendQueue::Control {
            self.peer().service.is_bulks_turn = queue == SendQueue::Ordered;
            self.peer().watch.has_taken = true;
        }
        Ok(step)
    }
}
