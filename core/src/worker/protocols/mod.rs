//! The protocols. Each is a module with its messages, its states, its handlers, its way to stop and
//! its cost. This one is the switchboard that leads to them.
//!
//! | Module | Carries out |
//! |---|---|
//! | `send`, `receive` | what all messages share: the choice of protocol, and matching |
//! | `eager` | a message whose payload goes with it |
//! | `rndv` | a message whose payload waits until it has been matched |
//! | `fragments` | cutting a payload into the transport's messages, for those and `rma_am` |
//! | `long`, `written` | fragments that are longer than a segment, and batches, on a socket |
//! | `cancel` | taking back a message that has not been received |
//! | `stall`, `yielding` | passing over a message whose sender has stopped |
//! | `credit` | bounding what a peer may send that nobody has asked for |
//! | `rma`, `atomic`, `flush` | remote memory |
//! | `rma_am` | puts and gets on a device that lacks them |
//! | `replies` | bounding the gets and atomics that a peer's CPU has to answer |
//! | `frames` | carrying the byte streams of the layer above |
//! | `hello` | proving a peer's further lanes |
//! | `close` | ending a connection gracefully |

mod atomic;
mod cancel;
mod close;
mod credit;
pub mod eager;
mod flush;
mod fragments;
pub mod frames;
mod hello;
#[allow(unsafe_code)]
mod long;
mod receive;
mod replies;
mod rma;
mod rma_am;
mod rndv;
mod send;
mod stall;
mod written;
mod yielding;

pub use atomic::AtomicOp;
pub use close::{ABORT, Close};
pub use credit::Accounts;
pub use hello::PROVING_TIME;
pub use receive::Binding;
pub use replies::{RemoteAccess, Replies};
pub use rma::Rma;
pub use rma_am::has_rma_am;
pub use send::Send;
pub use yielding::Candidates;

use super::label::Peer;
use super::peer::PeerState;
use super::request::{Active, Stage};
use super::send_queue::{Sender, Step};
use super::state::State;
use super::storage::RequestId;
use super::wire::{VIOLATION, split, whole};
use crate::features::{HAS_ATOMICS, HAS_COST_MODEL, HAS_RMA, HAS_RNDV};
use crate::ops::{AmId, Context, EndpointOps, IfaceOps, Internal};
use crate::proto::{EndpointConfig, MAX_LANES, Protocol};
use crate::{Error, Fault, Instant, Invalid, WorkerConfig};

/// Those among which the cost model chooses. Of two that cost the same, the earlier is taken.
static PROTOCOLS: [Protocol; 15] = [
    eager::SHORT,
    eager::BCOPY,
    eager::ZCOPY,
    rndv::GET,
    rndv::PUT,
    rndv::SPLIT,
    rndv::MESSAGES,
    rma::PUT_SHORT,
    rma::PUT_BCOPY,
    rma::PUT_ZCOPY,
    rma::GET_SHORT,
    rma::GET_BCOPY,
    rma::GET_ZCOPY,
    rma_am::PUT_AM,
    rma_am::GET_AM,
];

/// All but the last two, for a worker that does not link those.
static WITHOUT_RMA_AM: [Protocol; 13] = *PROTOCOLS.first_chunk().unwrap();

impl PeerState {
    /// What the cost model needs to know of it, given the iface of its primary lane.
    pub fn endpoint_config<'a, I: EndpointOps>(
        &self,
        iface: &I,
        config: &'a WorkerConfig,
    ) -> Result<EndpointConfig<'a>, Error> {
        let connection = self.connection.as_ref().ok_or(Invalid::NotConnected)?;
        Ok(EndpointConfig {
            protocols: match (HAS_COST_MODEL, has_rma_am::<I>()) {
                (false, _) => &[],
                (true, true) => &PROTOCOLS,
                (true, false) => &WITHOUT_RMA_AM,
            },
            capabilities: iface.endpoint_capabilities(connection.lane.endpoint)?,
            eager_limit: connection.limits.eager_limit(),
            bandwidths: connection.bandwidths,
            config,
        })
    }
}

/// The protocol that an active request follows, and its state in that.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// A send whose protocol is chosen when its turn comes.
    Send(Send),
    EagerSend(eager::EagerSend),
    RndvSend(rndv::RndvSend),
    /// A send that has been posted whole, and waits until its socket has written this much.
    Unwritten(u64),
    /// A send that has been stopped, and must tell the receiver.
    Cancel(cancel::Reason),
    /// A receive whose message is coming in fragments.
    Fragments(Binding),
    RndvReceive(Binding, rndv::RndvReceive),
    /// A receive that has finished with a rendezvous, and must tell the sender.
    RndvReply(rndv::Reply),
    /// A receive that waits for the request of a dropped future, which holds its payload.
    Handover(Binding),
    /// A receive whose message was withdrawn. It is posted again once its memory is deregistered.
    Reposting(Binding),
    Rma(Rma),
    PutAm(rma_am::Put),
    GetAm(rma_am::Get),
    Atomic(AtomicOp),
    Flush,
    Close(Close),
    /// The protocol has nothing more to do.
    Over,
}

impl Op {
    /// Whether it has something to send even once the request has its result.
    pub const fn outlasts_data(&self) -> bool {
        matches!(self, Self::Cancel(_) | Self::RndvReply(_))
    }

    pub const fn is_receive(&self) -> bool {
        matches!(
            self,
            Self::Fragments(_) | Self::RndvReceive(..) | Self::Handover(_) | Self::Reposting(_)
        )
    }

    /// Whether a device may write to its data.
    pub fn writes_data(&self) -> bool {
        self.is_receive() || matches!(self, Self::Rma(rma) if rma.is_get())
    }

    /// Whether it is a send that cannot go on until the peer's program receives something.
    pub const fn awaits_receiver(&self) -> bool {
        matches!(self, Self::Send(_)) || matches!(self, Self::RndvSend(send) if !send.is_matched())
    }

    /// Whether it is a send, a put or an atomic that the peer may have some of.
    pub fn is_under_way(&self) -> bool {
        match self {
            Self::EagerSend(send) => send.posted.is_some(),
            Self::RndvSend(send) => send.is_matched(),
            Self::Rma(rma) => rma.is_put_under_way(),
            Self::Unwritten(_) => true,
            Self::PutAm(put) => put.is_under_way(),
            Self::Atomic(atomic) => atomic.is_under_way(),
            _ => false,
        }
    }
}

/// Handles a message from `source`. An error ends that peer.
#[inline(always)]
pub fn on_message<I: IfaceOps>(
    state: &mut State,
    iface: &mut Context<'_, I>,
    source: Peer,
    id: AmId,
    message: &[u8],
) -> Result<(), Error> {
    if id == eager::EAGER_ONLY {
        return state.on_eager_only(source, message);
    }
    on_other_message(state, iface, source, id, message)
}

#[inline(never)]
fn on_other_message<I: IfaceOps>(
    state: &mut State,
    iface: &mut Context<'_, I>,
    source: Peer,
    id: AmId,
    message: &[u8],
) -> Result<(), Error> {
    let peer = &mut state.peers[source.0.id];
    peer.watch.has_answered = true;
    peer.owes_answer = false;
    match id {
        eager::EAGER_FIRST => state.on_eager_first(source, split(message)?),
        rndv::RTS if HAS_RNDV => state.on_rts(source, split(message)?),
        // The rest concern requests and partial messages, and those have ended with the peer.
        _ if state.peers[source.0.id].ending().is_some() => Ok(()),
        eager::EAGER_MIDDLE => state.on_eager_middle(source, split(message)?),
        rndv::RTR if HAS_RNDV => state.on_rtr(source, split(message)?),
        rndv::DATA if HAS_RNDV => state.on_data(source, split(message)?),
        rndv::ATP if HAS_RNDV => state.on_atp(source, whole(message)?),
        rndv::ATS if HAS_RNDV => state.on_ats(source, whole(message)?),
        rndv::STOP if HAS_RNDV => state.on_stop(source, whole(message)?),
        cancel::CANCEL => state.on_cancel(source, whole(message)?),
        credit::CREDIT => state.on_credit(source, whole(message)?),
        atomic::ATOMIC if HAS_ATOMICS => state.on_atomic(iface, source, whole(message)?),
        atomic::ATOMIC_REPLY if HAS_ATOMICS => state.on_atomic_reply(source, whole(message)?),
        rma_am::PUT if has_rma_am::<I>() => state.on_put(iface, source, split(message)?),
        rma_am::GET if has_rma_am::<I>() => state.on_get(source, whole(message)?),
        rma_am::GET_REPLY if has_rma_am::<I>() => state.on_get_reply(source, split(message)?),
        rma_am::FLUSH if has_rma_am::<I>() => state.on_flush(source, whole(message)?),
        rma_am::FLUSH_REPLY if has_rma_am::<I>() => state.on_flush_reply(source, whole(message)?),
        long::LONG if iface.engine_mut(Internal).has_sockets() => {
            state.on_long(iface, source, split(message)?)
        }
        frames::FRAME => state.on_frame(source, message),
        hello::HELLO if MAX_LANES > 1 => state.on_hello(source, whole(message)?),
        close::DISCONNECT => Err(Error::Closed),
        close::ABORT => Err(Error::ConnectionLost(Fault::Aborted)),
        _ => Err(VIOLATION),
    }
}

/// Takes the request at the front of a send queue one step further.
pub fn step<I: IfaceOps>(sender: &mut Sender<'_, I>, id: RequestId) -> Result<Step, Error> {
    match sender.state.active(id).op {
        Op::Send(send) => sender.begin_send(id, send),
        Op::EagerSend(send) => sender.step_eager(id, send),
        Op::RndvSend(send) if HAS_RNDV => sender.step_rndv_send(id, send),
        Op::Cancel(reason) => sender.step_cancel(id, reason),
        Op::RndvReceive(binding, receive) if HAS_RNDV => {
            sender.step_rndv_receive(id, binding, receive)
        }
        Op::RndvReply(reply) if HAS_RNDV => sender.step_rndv_reply(id, reply),
        Op::Rma(rma) if HAS_RMA => sender.step_rma(id, rma),
        Op::PutAm(put) if has_rma_am::<I>() => sender.step_put_am(id, put),
        Op::GetAm(get) if has_rma_am::<I>() => sender.step_get_am(id, get),
        Op::Atomic(atomic) if HAS_ATOMICS => sender.step_atomic(id, atomic),
        Op::Flush => sender.step_flush(id),
        Op::Close(close) => sender.step_close(id, close),
        Op::Unwritten(_) | Op::Fragments(_) | Op::Handover(_) | Op::Reposting(_) | Op::Over => {
            Ok(Step::Held)
        }
        // No request reaches a protocol that has been left out.
        Op::RndvSend(_)
        | Op::RndvReceive(..)
        | Op::RndvReply(_)
        | Op::Rma(_)
        | Op::PutAm(_)
        | Op::GetAm(_)
        | Op::Atomic(_) => Err(Error::Unsupported),
    }
}

/// One of a request's work requests has ended, and has `fetched` these bytes unless it failed.
pub fn on_completion(state: &mut State, id: RequestId, fetched: Option<&[u8]>) {
    // A transfer that is moving is given the time to finish.
    if state.active(id).stop_reason.is_some()
        && !state.active(id).awaits_only_completions()
        && state.deadlines.clear(&mut state.requests, id).is_some()
    {
        state.start_grace(id);
    }
    // One that is first in its queue may have been held for this.
    let &mut Active { peer, queue, device, .. } = state.active(id);
    if queue.is_some() && device.completions == 0 {
        state.schedule(peer.0.id);
    }
    match (state.active(id).op, fetched) {
        (Op::Rma(rma), Some(bytes)) if HAS_RMA => state.on_rma_completion(id, rma, bytes),
        (Op::Atomic(atomic), Some(bytes)) if HAS_ATOMICS => {
            state.on_atomic_completion(id, atomic, bytes)
        }
        (Op::RndvReceive(binding, receive), Some(_)) if HAS_RNDV => {
            state.advance_rndv_receive(id, binding, receive)
        }
        (Op::RndvSend(send), Some(_)) if HAS_RNDV => state.advance_rndv_send(id, send),
        (Op::Cancel(reason), _) => state.on_cancel_completion(id, reason),
        (Op::Reposting(_), _) => state.repost(id),
        (Op::Close(close), _) => state.on_close_completion(id, close, fetched.is_some()),
        _ => state.settle(id),
    }
}

impl State {
    /// Stops a request with `reason`, as far as that can be done with nothing lost.
    ///
    /// It ends at once, unless the device or the peer can reach its data. Then owned data waits for
    /// them. Lent data cannot, so its peer is cut off if the transfer stalls for `cancel_timeout`.
    pub fn stop(&mut self, id: RequestId, reason: Error) {
        let request = &mut self.requests[id];
        let active = match &mut request.stage {
            Stage::Active(_) if request.result.is_some() => return,
            Stage::Active(active) if active.awaits_only_completions() => {
                return self.end(id, Err(reason));
            }
            Stage::Active(active) if active.stop_reason.is_none() => active,
            Stage::Posted(..) => {
                self.unpost(id);
                return self.complete(id, Err(reason));
            }
            _ => return,
        };
        let peer = active.peer;
        match active.op {
            _ if active.is_ending && active.device.has_views => {}
            Op::EagerSend(send) => self.stop_eager(id, send, reason),
            Op::RndvSend(send) if HAS_RNDV => self.stop_rndv_send(id, send, reason),
            Op::Fragments(binding) | Op::Handover(binding) => {
                self.give_up(id, binding.message, reason)
            }
            Op::RndvReceive(binding, receive) if HAS_RNDV => {
                self.stop_rndv_receive(id, binding, receive, reason)
            }
            // The device has the rest of it, so it will be received.
            Op::Unwritten(_) => self.end(id, Ok(())),
            Op::RndvReply(_) if HAS_RNDV => self.release_data(id, Ok(())),
            Op::Rma(rma) if HAS_RMA => self.stop_rma(id, rma, reason),
            Op::Close(_) => self.stop_close(id, reason),
            Op::Over if active.device.completions == 0 => {}
            Op::Cancel(_) => {}
            Op::Send(_)
            | Op::RndvSend(_)
            | Op::RndvReceive(..)
            | Op::RndvReply(_)
            | Op::Rma(_)
            | Op::Reposting(_)
            | Op::PutAm(_)
            | Op::GetAm(_)
            | Op::Atomic(_)
            | Op::Flush
            | Op::Over => {
                self.end(id, Err(reason));
            }
        }
        // What waited behind it may now go.
        if let Some(state) = self.peers.get_mut(peer.0) {
            state.service.has_stopped = true;
            self.schedule(peer.0.id);
        }
        let request = &mut self.requests[id];
        if request.data.is_lent()
            && let Some(active) = request.as_active().filter(|active| active.device.has_views)
        {
            active.stop_reason = Some(reason);
            self.start_grace(id);
        }
    }

    /// Records why a request should stop that must wait for its peer. It clears the deadline,
    /// because one that expires on a stopping request cuts the peer off.
    fn await_peer(&mut self, id: RequestId, reason: Error) {
        self.active(id).stop_reason = Some(reason);
        self.deadlines.clear(&mut self.requests, id);
    }

    /// Gives a request that waits for the device `cancel_timeout` to get somewhere.
    pub fn start_grace(&mut self, id: RequestId) {
        if self.requests[id].result.is_none() {
            self.limit_grace(id, self.now + self.config.cancel_timeout);
        }
    }

    /// Ends a request's grace at `deadline`. One that can be stopped at once keeps an earlier deadline.
    pub fn limit_grace(&mut self, id: RequestId, deadline: Instant) {
        let before = self.deadlines.clear(&mut self.requests, id);
        let before = before.filter(|_| self.active(id).awaits_only_completions());
        self.deadlines.set(&mut self.requests, id, before.map_or(deadline, |at| at.min(deadline)));
    }

    /// A request's deadline has passed: the program's, or the end of its grace.
    pub fn expire(&mut self, id: RequestId) {
        let active = self.requests[id].as_active();
        match active
            .map(|active| (active.peer, active.stop_reason, active.awaits_only_completions()))
        {
            Some((_, Some(reason), true)) => self.stop(id, reason),
            Some((peer, Some(_), _)) => {
                self.cut_off(peer, Error::ConnectionLost(Fault::Unanswered))
            }
            _ => self.stop(id, self.timeout_of(id)),
        }
    }

    /// The active request of `peer` that a message names, unless it has ended since.
    fn named_request(&mut self, peer: Peer, name: super::wire::WireId) -> Option<(RequestId, Op)> {
        let handle = name.handle();
        let active = self.requests.get_mut(handle)?.as_active()?;
        (active.peer == peer && !active.is_ending).then_some((handle.id, active.op))
    }
}
