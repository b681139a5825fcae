//! The receiver's side of a rendezvous.

use super::{ATS, AtsHeader, DataHeader, RTR, RtrHeader, RtsHeader, STOP};
use crate::memory::RemoteKey;
use crate::ops::{EndpointOps, IfaceOps, Operations};
use crate::proto::{LaneSet, Operation};
use crate::worker::budget::{Credits, Loan};
use crate::worker::label::Peer;
use crate::worker::matching::{Body, CELL_BYTES, Chain, Place, Rts};
use crate::worker::peer::SendQueue;
use crate::worker::protocols::long::Rest;
use crate::worker::protocols::{Binding, Op};
use crate::worker::request::{Cursor, Direction, Stripes};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::{MessageId, RequestId};
use crate::worker::wire::{self, RemoteBuffer, RemoteBuffers, VIOLATION, WireId};
use crate::{Access, Error, RendezvousScheme};

/// A split falls on a multiple of this, so that the two CPUs do not write the same cache line.
const SPLIT_ALIGNMENT: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum RndvReceive {
    /// It has matched the RTS, and has yet to choose a scheme.
    Matched(Rts),
    /// For a striped put, it exposes a stripe on each of `lanes` in turn.
    Exposing { own: RemoteBuffers, lanes: LaneSet },
    /// The keys of the side lanes are good only once their binds have completed.
    AwaitingBinds(RemoteBuffers),
    /// For a striped get, it registers a stripe on each lane in turn.
    Registering(RemoteBuffers),
    /// One of those lanes has refused.
    AskingForData,
    /// It asks the sender to put the first `share` bytes, and will read any others from `source`.
    SendingRtr { own: RemoteBuffers, source: RemoteBuffer, share: usize },
    /// It reads from `cursor` on, and then waits for the device, and for the ATP of a split.
    Reading { source: RemoteBuffers, cursor: Cursor, awaits_atp: bool },
    /// The sender puts all of it, or else sends it as DATA.
    AwaitingAtp,
    /// It takes DATA that the message has no cells for.
    Streaming { received: usize, ats_follows: bool },
}

impl RndvReceive {
    /// Whether the sender has not been asked for anything, and is not about to be.
    pub fn is_private(&self) -> bool {
        match self {
            Self::Reading { awaits_atp, cursor, .. } => !awaits_atp && !cursor.has_begun(),
            Self::SendingRtr { .. } | Self::AwaitingAtp | Self::Streaming { .. } => false,
            _ => true,
        }
    }
}

/// The last word of a receive to the sender whose request has this id.
#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Ats(WireId),
    Stop(WireId),
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(in crate::worker::protocols) fn step_rndv_receive(
        &mut self,
        id: RequestId,
        binding: Binding,
        receive: RndvReceive,
    ) -> Result<Step, Error> {
        let len = self.state.wanted(id, binding.message);
        match receive {
            RndvReceive::Matched(rts) => self.choose_scheme(id, binding, rts)?,
            RndvReceive::Exposing { mut own, lanes } => {
                let stripe = self.stripe(Stripes::new(lanes, len));
                let Some(key) = self.expose(id, stripe, Access::WRITE)? else {
                    return Ok(self.decline(id, binding));
                };
                own.set(self.lane_id, key);
                if self.visit_next(id, lanes) {
                    self.state.active(id).op =
                        Op::RndvReceive(binding, RndvReceive::Exposing { own, lanes });
                } else {
                    self.state.park(id, Op::RndvReceive(binding, RndvReceive::AwaitingBinds(own)));
                    self.state.advance_rndv_receive(id, binding, RndvReceive::AwaitingBinds(own));
                }
            }
            RndvReceive::Registering(source) => {
                let (stripes, key) = self.source_stripe(id, binding.message, source);
                if !self.register_stripe(id, stripes, key) {
                    return Ok(self.decline(id, binding));
                } else if !self.visit_next(id, stripes.lanes) {
                    self.state.begin_reading(id, binding, source);
                }
            }
            RndvReceive::AskingForData => self.ask_for_data(id, binding)?,
            RndvReceive::SendingRtr { own, source, share } => {
                self.send_rtr(binding.message, share, &own, share < len)?;
                if share < len {
                    let (source, cursor) = (source.into(), Cursor::at(share));
                    let reading = RndvReceive::Reading { source, cursor, awaits_atp: true };
                    self.state.enqueue(id, SendQueue::Bulk, Op::RndvReceive(binding, reading));
                } else {
                    self.state.park(id, Op::RndvReceive(binding, RndvReceive::AwaitingAtp));
                }
            }
            RndvReceive::Reading { source, mut cursor, awaits_atp } => {
                let (stripes, key) = self.source_stripe(id, binding.message, source);
                let is_posted = self.post_stripe(
                    id,
                    (stripes, &mut cursor),
                    Direction::Read,
                    key.ok_or(VIOLATION)?,
                )?;
                self.state.active(id).op =
                    Op::RndvReceive(binding, RndvReceive::Reading { source, cursor, awaits_atp });
                if is_posted {
                    self.state.dequeue(id);
                }
            }
            RndvReceive::AwaitingBinds(_)
            | RndvReceive::AwaitingAtp
            | RndvReceive::Streaming { .. } => {
                return Ok(Step::Held);
            }
        }
        Ok(Step::Advanced)
    }

    /// How a receive reads a message that is exposed as `source`, and the key to this lane's stripe.
    fn source_stripe(
        &mut self,
        id: RequestId,
        message: MessageId,
        source: RemoteBuffers,
    ) -> (Stripes, Option<RemoteKey>) {
        let (lanes, end) = (source.lanes(), self.state.wanted(id, message));
        let len = if lanes.is_striped() {
            self.state.unexpected.messages[message].envelope.len
        } else {
            end
        };
        let stripes = Stripes { lanes, len, end };
        (stripes, source.on(self.lane_id).key(self.stripe(stripes).len(), Access::READ))
    }

    fn decline(&mut self, id: RequestId, binding: Binding) -> Step {
        self.state.enqueue(
            id,
            SendQueue::Control,
            Op::RndvReceive(binding, RndvReceive::AskingForData),
        );
        Step::Advanced
    }

    /// Takes the best of what the RTS offers that the receive's memory allows.
    fn choose_scheme(&mut self, id: RequestId, binding: Binding, rts: Rts) -> Result<(), Error> {
        let (len, fits) =
            (self.state.wanted(id, binding.message), self.state.fit(id, binding.message).is_ok());
        let is_future = self.state.unexpected.messages[binding.message].place == Place::Reserved;
        // A future that truncates a message must be able to put it back, which only DATA allows.
        let is_in_place = len > 0 && (fits || !is_future);
        // A transfer in place keeps the receive until it ends, which may be up to the sender.
        // Another peer may yet connect, unless the program has asked for this scheme.
        let may_grow = self.state.peers.capacity() > 1
            && self.state.config.rendezvous_scheme == RendezvousScheme::Auto;
        let may_yield =
            binding.is_from_anyone() && (self.state.has_rivals() || is_future || may_grow);
        let source = rts.buffer.key(len, Access::READ);
        let has_source = source.is_some();
        let can_get = is_in_place
            && has_source
            && self.iface.capabilities().operations.contains(Operations::GET)
            && !((may_yield || self.spares_wakeups()) && self.needs_peer(source));
        let may_expose = !may_yield && self.state.requests[id].data.may_be_exposed();
        let takes_put = is_in_place && rts.offers_put && may_expose;
        let share = match (takes_put, has_source, can_get) {
            (true, false, _) => len,
            (true, true, true) if rts.stripes.is_none() => {
                len / 2 / SPLIT_ALIGNMENT * SPLIT_ALIGNMENT
            }
            _ => 0,
        };
        let lanes = if share > 0 && !has_source {
            self.lanes_for(id, Operation::Send, len)
        } else {
            LaneSet::PRIMARY
        };
        let exposure = if share > 0 && !lanes.is_striped() {
            self.expose(id, 0..len, Access::WRITE)?
        } else {
            None
        };
        let stripes = rts.stripes.map(|stripes| self.state.unexpected.stripes[stripes]);
        if lanes.is_striped() {
            let exposing = RndvReceive::Exposing { own: RemoteBuffers::default(), lanes };
            self.state.enqueue(id, SendQueue::Bulk, Op::RndvReceive(binding, exposing));
            self.state.move_to_lane(id, lanes.first());
        } else if exposure.is_some() {
            let (own, source) = (RemoteBuffer::new(exposure).into(), rts.buffer);
            self.state.active(id).op =
                Op::RndvReceive(binding, RndvReceive::SendingRtr { own, source, share });
            self.state.hold_for_future(binding.message);
        } else if let Some(source) = stripes.filter(|_| can_get) {
            self.state.enqueue(
                id,
                SendQueue::Bulk,
                Op::RndvReceive(binding, RndvReceive::Registering(source)),
            );
            self.state.move_to_lane(id, source.lanes().first());
        } else if can_get && self.register(id, 0..len, source) {
            self.state.begin_reading(id, binding, rts.buffer.into());
        } else {
            self.ask_for_data(id, binding)?;
        }
        Ok(())
    }

    /// Sends the RTR for DATA. There must be a way to put the message back: cells to copy it to, a
    /// future's receive that can hold the payload for the next, or else a sender that keeps it.
    fn ask_for_data(&mut self, id: RequestId, binding: Binding) -> Result<(), Error> {
        let (message, state) = (binding.message, &mut *self.state);
        let can_hold = state.unexpected.messages[message].place == Place::Reserved
            && state.wanted(id, message) > 0
            && state.fit(id, message).is_ok()
            && !(binding.is_from_anyone() && state.has_rivals());
        let len = state.unexpected.messages[message].envelope.len;
        let cells = u32::try_from(len).map_or(u32::MAX, |len| len.div_ceil(CELL_BYTES as u32));
        if (1..=state.budget.available(Loan::Cells, state.requests.len())).contains(&cells) {
            self.send_rtr(message, len, &RemoteBuffers::default(), false)?;
            let (state, chain) = (&mut *self.state, Chain::EMPTY);
            state.set_cells_aside(self.peer.0.id, cells);
            state.unexpected.messages[message].cells = cells;
            state.unexpected.set_body(message, Body::Fragments { chain, received: 0 });
            state.park(id, Op::Fragments(binding));
            return Ok(());
        }
        let (len, ats_follows) = (state.wanted(id, message), !can_hold);
        self.send_rtr(message, len, &RemoteBuffers::default(), ats_follows)?;
        let streaming = RndvReceive::Streaming { received: 0, ats_follows };
        self.state.park(id, Op::RndvReceive(binding, streaming));
        if can_hold {
            self.state.unexpected.set_body(message, Body::Held);
        }
        Ok(())
    }

    fn send_rtr(
        &mut self,
        id: MessageId,
        len: usize,
        buffers: &RemoteBuffers,
        ats_follows: bool,
    ) -> Result<(), Error> {
        let messages = &self.state.unexpected.messages;
        let (sender, receiver) = (messages[id].sender, WireId::new(messages.handle(id)));
        let (attempt, len) = (messages[id].attempt.into(), (len as u64).into());
        let (ats_follows, buffer) = (ats_follows.into(), buffers.primary());
        self.send_with_buffers(
            RTR,
            &RtrHeader { sender, receiver, attempt, len, ats_follows, buffer },
            buffers,
        )
    }

    pub(in crate::worker::protocols) fn step_rndv_reply(
        &mut self,
        id: RequestId,
        reply: Reply,
    ) -> Result<Step, Error> {
        match reply {
            Reply::Ats(sender) => self.send_header(ATS, &AtsHeader { sender, is_refusal: 0 })?,
            Reply::Stop(sender) => self.send_header(STOP, &sender)?,
        }
        self.state.end(id, Ok(()));
        Ok(Step::Advanced)
    }

    /// Sends the ATS for a message that no request is receiving, and returns whether there was one.
    pub fn send_acknowledgement(&mut self) -> Result<bool, Error> {
        let Some(id) = self.peer().acknowledgements.front() else { return Ok(false) };
        let message = &self.state.unexpected.messages[id];
        let is_refusal = matches!(message.body, Body::Lost(_)).into();
        self.send_header(ATS, &AtsHeader { sender: message.sender, is_refusal })?;
        self.state.free_message(id);
        Ok(true)
    }
}

impl State {
    pub(in crate::worker::protocols) fn on_rts(
        &mut self,
        source: Peer,
        (rts, rest): (RtsHeader, &[u8]),
    ) -> Result<(), Error> {
        let (buffers, len) = (RemoteBuffers::read(rts.buffer, rest)?, wire::length(rts.len));
        let peer = &mut self.peers[source.0.id];
        if let Some(error) = peer.ending() {
            return self
                .arrive(source, (rts.tag, len), rts.sender, Body::Lost(error), Credits::RTS)
                .map(drop);
        }
        let mut offer = Rts { buffer: rts.buffer, offers_put: rts.offers_put != 0, stripes: None };
        if buffers.lanes().is_striped() {
            let kept = peer
                .accept_lanes(buffers.lanes())?
                .then(|| self.unexpected.stripes.insert(|| buffers));
            offer.stripes = kept.flatten().map(|(stripes, _)| stripes.id);
            // Without the keys of the other stripes, that of the primary lane is of no use.
            offer.buffer.is_present = offer.stripes.is_some().into();
        }
        let arrived =
            self.arrive(source, (rts.tag, len), rts.sender, Body::Remote(offer), Credits::RTS);
        if let (Err(_), Some(stripes)) = (arrived, offer.stripes) {
            self.unexpected.stripes.remove(stripes);
        }
        arrived.map(drop)
    }

    fn begin_reading(&mut self, id: RequestId, binding: Binding, source: RemoteBuffers) {
        let reading = RndvReceive::Reading { source, cursor: Cursor::default(), awaits_atp: false };
        self.enqueue(id, SendQueue::Bulk, Op::RndvReceive(binding, reading));
        self.hold_for_future(binding.message);
    }

    /// A transfer in place has begun. If it is a future's, its request holds the payload from now on.
    fn hold_for_future(&mut self, message: MessageId) {
        if self.unexpected.messages[message].place == Place::Reserved {
            self.unexpected.set_body(message, Body::Held);
        }
    }

    /// Gives a message whose payload is with the sender to a receive.
    pub(in crate::worker::protocols) fn receive_rendezvous(
        &mut self,
        id: RequestId,
        binding: Binding,
        rts: Rts,
    ) {
        let message = &mut self.unexpected.messages[binding.message];
        message.receive = Some(id);
        let (source, op) =
            (message.envelope.source, Op::RndvReceive(binding, RndvReceive::Matched(rts)));
        self.activate(id, source, op);
        self.enqueue(id, SendQueue::Control, op);
        self.watch_receive(id, binding);
    }

    /// The bytes of a message that a receive has room for.
    fn wanted(&self, id: RequestId, message: MessageId) -> usize {
        self.unexpected.messages[message].envelope.len.min(self.requests[id].data.len())
    }

    /// The message of `source` that an RTR of ours named, unless it has been discarded since.
    fn named_message(&self, source: Peer, name: WireId) -> Option<MessageId> {
        let message = self.unexpected.messages.get(name.handle())?;
        (message.envelope.source == source).then_some(name.handle().id)
    }

    fn receive_of(
        &mut self,
        message: MessageId,
    ) -> Result<(RequestId, Binding, RndvReceive), Error> {
        let id = self.unexpected.messages[message].receive.ok_or(VIOLATION)?;
        match self.requests[id].as_active().ok_or(VIOLATION)?.op {
            Op::RndvReceive(binding, receive) => Ok((id, binding, receive)),
            _ => Err(VIOLATION),
        }
    }

    /// The message that some DATA is for, unless that has been discarded or asked for again.
    #[inline]
    fn message_of_data(&self, source: Peer, header: DataHeader) -> Option<MessageId> {
        let message = self.named_message(source, header.receiver);
        message.filter(|&id| self.unexpected.messages[id].attempt == header.attempt.get())
    }

    /// Reads what is in the socket of the DATA that has just been handled straight into its receive.
    pub(in crate::worker::protocols) fn read_data(
        &mut self,
        source: Peer,
        header: DataHeader,
        mut rest: Rest<'_, '_, impl IfaceOps>,
    ) -> Result<(), Error> {
        let Some(message) = self.message_of_data(source, header) else { return Ok(()) };
        let Ok((id, binding, RndvReceive::Streaming { received, ats_follows })) =
            self.receive_of(message)
        else {
            self.read_fragments(message, &mut rest);
            return Ok(());
        };
        let read = rest.read_into(self, id, received, self.wanted(id, message));
        if read == 0 {
            return Ok(());
        }
        let received = received + read;
        self.active(id).op =
            Op::RndvReceive(binding, RndvReceive::Streaming { received, ats_follows });
        // An empty fragment ends the receive if that was all.
        self.on_data(source, (DataHeader { offset: (received as u64).into(), ..header }, &[]))
    }

    pub(in crate::worker::protocols) fn on_data(
        &mut self,
        source: Peer,
        (header, bytes): (DataHeader, &[u8]),
    ) -> Result<(), Error> {
        let Some(message) = self.message_of_data(source, header) else { return Ok(()) };
        if let Body::Fragments { .. } = self.unexpected.messages[message].body {
            return self.on_fragment(message, header.offset.get(), bytes);
        }
        let (id, binding, receive) = self.receive_of(message)?;
        let (offset, ats_follows) = match receive {
            RndvReceive::Streaming { received, ats_follows } => (received, ats_follows),
            RndvReceive::AwaitingAtp => (0, false),
            _ => return Err(VIOLATION),
        };
        let left = self.wanted(id, message).saturating_sub(offset);
        if header.offset.get() != offset as u64 || bytes.len() > left {
            return Err(VIOLATION);
        }
        let received = offset + bytes.len();
        self.active(id).op =
            Op::RndvReceive(binding, RndvReceive::Streaming { received, ats_follows });
        let is_future = self.unexpected.messages[message].place == Place::Reserved;
        let write = |state: &mut Self| state.requests[id].data.write(offset, bytes);
        self.store(id, write, |state| match bytes.len() == left {
            false => {}
            // The ATS of a future waits until that can no longer put the message back.
            true if ats_follows && !is_future => state.finish_with_ats(id, message),
            true => state.finish_receive(id, message),
        });
        Ok(())
    }

    pub(in crate::worker::protocols) fn on_atp(
        &mut self,
        source: Peer,
        receiver: WireId,
    ) -> Result<(), Error> {
        let message = self.named_message(source, receiver).ok_or(VIOLATION)?;
        match self.receive_of(message)? {
            (id, _, RndvReceive::AwaitingAtp) => self.finish_receive(id, message),
            (id, binding, RndvReceive::Reading { source, cursor, awaits_atp: true }) => {
                let reading = RndvReceive::Reading { source, cursor, awaits_atp: false };
                self.active(id).op = Op::RndvReceive(binding, reading);
                self.advance_rndv_receive(id, binding, reading);
            }
            _ => return Err(VIOLATION),
        }
        Ok(())
    }

    /// Takes a receive further that has been waiting for the device, if that has done all its work.
    pub(in crate::worker::protocols) fn advance_rndv_receive(
        &mut self,
        id: RequestId,
        binding: Binding,
        receive: RndvReceive,
    ) {
        let active = self.active(id);
        match receive {
            _ if active.queue.is_some() || active.awaits_device() => {}
            RndvReceive::Reading { awaits_atp: false, .. } => {
                self.finish_with_ats(id, binding.message)
            }
            RndvReceive::AwaitingBinds(own) => {
                let (source, share) = (RemoteBuffer::default(), self.wanted(id, binding.message));
                let rtr = RndvReceive::SendingRtr { own, source, share };
                self.enqueue(id, SendQueue::Control, Op::RndvReceive(binding, rtr));
                self.hold_for_future(binding.message);
            }
            _ => {}
        }
    }

    /// The receive ends once its ATS has gone, so that the sender never waits for the next `progress`.
    fn finish_with_ats(&mut self, id: RequestId, message: MessageId) {
        let (sender, fits) = (self.unexpected.messages[message].sender, self.fit(id, message));
        self.release_message(message);
        let active = self.active(id);
        active.status = active.status.and(fits);
        active.device.has_views = false;
        let stop_reason = active.stop_reason.take();
        self.enqueue(id, SendQueue::Control, Op::RndvReply(Reply::Ats(sender)));
        if stop_reason.is_some() {
            self.release_data(id, Ok(()));
        }
    }

    /// Has the ATS sent for a message that no request is receiving.
    pub(in crate::worker::protocols) fn acknowledge(&mut self, id: MessageId) {
        self.unexpected.dequeue(id, Place::Acknowledging);
        let message = &mut self.unexpected.messages[id];
        message.receive = None;
        let peer = message.envelope.source.0.id;
        self.peers[peer].acknowledgements.push_back(&mut self.unexpected.messages, id);
        self.schedule(peer);
    }

    /// Drops a message that has not been matched, and tells its sender that it was not received.
    pub(in crate::worker::protocols) fn refuse(&mut self, id: MessageId) {
        self.unexpected.set_body(id, Body::Lost(Error::Withdrawn));
        self.acknowledge(id);
    }

    /// A transfer in place goes on to its end, which needs only the device or an owned buffer.
    pub(in crate::worker::protocols) fn stop_rndv_receive(
        &mut self,
        id: RequestId,
        binding: Binding,
        receive: RndvReceive,
        reason: Error,
    ) {
        match receive {
            RndvReceive::SendingRtr { .. } | RndvReceive::Streaming { ats_follows: true, .. } => {}
            _ if receive.is_private() => {}
            _ => return self.await_peer(id, reason),
        }
        self.give_up(id, binding.message, reason);
    }

    /// Ends a receive whose message the sender still has, and stops any DATA that it has asked for.
    pub(in crate::worker::protocols) fn give_up_rendezvous(
        &mut self,
        id: RequestId,
        message: MessageId,
        reason: Error,
    ) {
        let message = &mut self.unexpected.messages[message];
        message.attempt = message.attempt.wrapping_add(1);
        let (source, stop) = (message.envelope.source, Op::RndvReply(Reply::Stop(message.sender)));
        match self.requests[id].as_active().map(|active| active.op) {
            Some(Op::RndvReceive(_, RndvReceive::Streaming { .. })) => {}
            Some(_) => return self.end(id, Err(reason)),
            // A future's receive has ended with all its DATA, and becomes active again to send STOP.
            None => self.activate(id, source, stop),
        }
        self.enqueue(id, SendQueue::Control, stop);
        self.release_data(id, Err(reason));
    }
}
