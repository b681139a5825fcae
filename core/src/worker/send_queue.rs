//! A peer's send queues, and serving them as far as the transport allows.
//!
//! A handler has only one iface at hand, so a sender works on one lane. A striped request stays in
//! its place in the queue, and names the lane on which it takes its next step.

use zerocopy::{Immutable, IntoBytes};

use super::label::Peer;
use super::peer::{Connection, Lane, PeerState, SendQueue, Status};
use super::protocols::frames::FrameTurn;
use super::protocols::{self, Op, has_rma_am};
use super::state::State;
use super::storage::{PeerId, RequestId};
use super::wire::RemoteBuffers;
use crate::features::{HAS_ATOMICS, HAS_COST_MODEL, HAS_RNDV};
use crate::memory::{Table, concatenate};
use crate::ops::{AmId, Context, EndpointOps, IfaceOps, Internal, Resume};
use crate::proto::{Choice, LaneId, Operation, Restrictions, Selector, fixed};
use crate::unwind::guarded;
use crate::{Error, Invalid, check_invariant};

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
        let active = self.active(id);
        active.op = op;
        active.lane = LaneId::PRIMARY;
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
        let Some(next) = next else { return self.peers[peer].is_fence_due |= is_fenced };
        self.active(next).is_fenced |= is_fenced;
        // The lane that has the turn may not be the one that the next request waits for.
        if !self.active(next).lane.is_primary() {
            self.schedule(peer);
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

    /// Has the next step of a request that is first in its queue taken on `lane`.
    pub fn move_to_lane(&mut self, id: RequestId, lane: LaneId) {
        let active = self.active(id);
        if core::mem::replace(&mut active.lane, lane) != lane {
            let peer = active.peer.0.id;
            self.schedule(peer);
        }
    }

    /// Sends what can be sent to a peer now, and leaves the rest to its endpoints' pending queues.
    pub fn serve(&mut self, id: PeerId, ifaces: &mut Table<impl IfaceOps>) {
        let peer = Peer(self.peers.handle(id));
        if self.peers[id].teardown.is_some() {
            return self.tear_down(id, ifaces);
        } else if self.peers[id].is_lazy() {
            return self.want(id);
        }
        let has_stopped = core::mem::take(&mut self.peers[id].service.has_stopped);
        for lane_id in LaneId::all() {
            let Some(lane) = self.peers[id].lane(lane_id) else { return };
            let (iface, pending) =
                (ifaces.at_mut(lane.iface.into()), &mut self.peers[id].service.pending);
            if has_stopped && pending.contains(lane_id) {
                pending.set(lane_id, false);
                // It fails only for a handle that is stale, and the peer's is not.
                let _ = iface.pending_purge(lane.endpoint, drop);
            }
            if !pending.contains(lane_id) {
                Sender { state: self, iface: Context::new(iface), peer, lane, lane_id }.serve();
            }
        }
    }
}

/// What a protocol has in hand while it sends on one lane of a peer.
pub struct Sender<'a, I> {
    pub state: &'a mut State,
    pub iface: Context<'a, I>,
    pub peer: Peer,
    pub lane: Lane,
    pub lane_id: LaneId,
}

impl<'a, I: IfaceOps> Sender<'a, I> {
    /// The sender to a connected peer, on the iface of that lane.
    pub fn new(
        state: &'a mut State,
        iface: Context<'a, I>,
        peer: Peer,
        lane_id: LaneId,
    ) -> Option<Self> {
        let lane = state.peers[peer.0.id].lane(lane_id)?;
        Some(Self { state, iface, peer, lane, lane_id })
    }

    /// Takes a turn, and joins the endpoint's pending queue if that was not enough.
    fn serve(&mut self) {
        let peer = self.peer.0.id;
        if self.is_in_burst()
            || guarded(self, Self::take_turn, |sender| sender.state.schedule(peer)) != Resume::Done
        {
            // An endpoint's first pending request always fits.
            match self.iface.pending_add(self.lane.endpoint, 0) {
                Ok(_) => self.state.peers[peer].service.pending.set(self.lane_id, true),
                Err(error) => self.on_error(error),
            }
        }
    }

    #[inline]
    pub fn peer(&mut self) -> &mut PeerState {
        &mut self.state.peers[self.peer.0.id]
    }

    #[inline]
    pub fn connection(&mut self) -> &mut Connection {
        let lane = self.lane;
        let connection = &mut self.peer().connection;
        check_invariant(connection.is_some());
        connection.get_or_insert_with(|| Connection::new(lane))
    }

    /// Sends a message that is only a header.
    pub fn send_header(
        &mut self,
        id: AmId,
        header: &(impl IntoBytes + Immutable),
    ) -> Result<(), Error> {
        self.iface.am_short_iov(self.lane.endpoint, id, &[header.as_bytes()])
    }

    /// Sends a header that has the first of `buffers`, and the others behind it.
    pub fn send_with_buffers(
        &mut self,
        id: AmId,
        header: &(impl IntoBytes + Immutable),
        buffers: &RemoteBuffers,
    ) -> Result<(), Error> {
        let parts @ [head, rest] = [header.as_bytes(), buffers.rest()];
        if rest.is_empty() {
            return self.send_header(id, header);
        }
        self.iface.am_bcopy(self.lane.endpoint, id, head.len() + rest.len(), |message| {
            concatenate(message, &parts)
        })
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
        let selector = Selector { pipelined, restrictions, ..self.selector(id, operation) };
        self.choose_for(selector, self.state.requests[id].data.len()).map(|(choice, _)| choice)
    }

    #[inline]
    pub fn selector(&mut self, id: RequestId, operation: Operation) -> Selector {
        let (memory, data) = (self.memory_kind(id), &mut self.state.requests[id].data);
        let (datatype, is_lent) = (data.datatype(), data.is_lent());
        Selector { datatype, memory, is_lent, ..Selector::new(operation) }
    }

    /// The protocol for `len` bytes of such data, and the largest size that it also serves.
    #[inline]
    pub fn choose_for(&mut self, selector: Selector, len: usize) -> Result<(Choice, u64), Error> {
        let restrictions = selector.restrictions | self.connection().restrictions();
        let (selector, mut hint) = (Selector { restrictions, ..selector }, self.connection().hint);
        let State { cache, config, peers, .. } = &mut *self.state;
        let endpoint = || peers[self.peer.0.id].endpoint_config(&self.iface, config);
        if !HAS_COST_MODEL {
            return fixed::choose(&endpoint()?, selector, len as u64);
        }
        let choice = cache.choose(&mut hint, selector, len as u64, endpoint);
        self.connection().hint = hint;
        choice
    }

    /// Serves the peer's queues for one turn.
    #[inline]
    pub fn take_turn(&mut self) -> Resume {
        match self.iface.engine_mut(Internal).has_sockets() {
            true => self.take_batched_turn(Self::take_steps),
            false => self.take_steps(),
        }
    }

    fn take_steps(&mut self) -> Resume {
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
            Err(error) => self.state.on_endpoint_failure(self.peer, self.lane_id, error),
        }
    }

    /// Sends the most urgent thing that the peer has waiting.
    #[inline]
    fn step(&mut self) -> Result<Step, Error> {
        use SendQueue::{Bulk, Control, Ordered};
        match self.state.peers[self.peer.0.id].status {
            Status::Ended(_) => return Ok(Step::Held),
            _ if !self.lane_id.is_primary() => return self.step_side_lane(),
            // Only the close goes on. A message could wait ahead of it for a grant, which the peer
            // will not stay to send.
            Status::Disconnecting => return self.step_queue(Ordered),
            _ => {}
        }
        let is_remote_due = (HAS_ATOMICS || has_rma_am::<I>()) && self.peer().remote.is_due();
        let may_owe_get = has_rma_am::<I>() && is_remote_due;
        if self.send_credits()?
            || (is_remote_due && self.send_remote_control()?)
            || (HAS_RNDV && self.send_acknowledgement()?)
            || (may_owe_get && self.send_get_reply_in_turn()?)
        {
            return Ok(Step::Advanced);
        }
        if self.peer().service.frames == FrameTurn::Next {
            return self.send_frames();
        }
        let order = if self.peer().service.is_bulks_turn {
            [Control, Bulk, Ordered]
        } else {
            [Control, Ordered, Bulk]
        };
        for queue in order {
            if self.step_queue(queue)? == Step::Advanced {
                self.peer().service.frames.pass();
                return Ok(Step::Advanced);
            }
        }
        if may_owe_get && self.send_get_reply()? {
            return Ok(Step::Advanced);
        }
        if self.peer().service.frames.is_waiting() {
            return self.send_frames();
        }
        let peer = self.peer();
        if peer.is_fence_due && peer.queue(Ordered).is_empty() && peer.remote.are_answered() {
            peer.is_fence_due = false;
            self.iface.fence(self.lane.endpoint)?;
        }
        Ok(Step::Held)
    }

    fn step_side_lane(&mut self) -> Result<Step, Error> {
        if self.send_hello()? {
            return Ok(Step::Advanced);
        }
        for queue in [SendQueue::Bulk, SendQueue::Ordered] {
            if self.step_queue(queue)? == Step::Advanced {
                return Ok(Step::Advanced);
            }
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
        if self.state.active(id).lane.index() != self.lane_id.index() {
            return Ok(Step::Held);
        } else if self.state.active(id).is_fenced {
            // The iface's fence knows nothing of the atomics and gets that the peer's CPU serves.
            if !self.peer().remote.are_answered() {
                return Ok(Step::Held);
            }
            self.iface.fence(self.lane.endpoint)?;
            self.state.active(id).is_fenced = false;
        }
        let step = match protocols::step(self, id) {
            // An operation that was queued before its peer connected is checked only now.
            Err(
                error @ (Error::Unsupported
                | Error::MissingFeature(_)
                | Error::PeerLacks(_)
                | Error::Invalid(
                    Invalid::NoProtocol | Invalid::AccessDenied | Invalid::OutOfBounds,
                )),
            ) => {
                self.state.end(id, Err(error));
                Step::Advanced
            }
            step => step?,
        };
        if step == Step::Advanced && !self.lane_id.is_primary() {
            // If it has left its queue, the next request starts on the primary lane.
            self.state.schedule(self.peer.0.id);
        }
        if step == Step::Advanced && queue != SendQueue::Control {
            self.peer().service.is_bulks_turn = queue == SendQueue::Ordered;
            self.peer().remote.is_replys_turn = true;
            self.peer().watch.has_taken = true;
        }
        Ok(step)
    }
}
