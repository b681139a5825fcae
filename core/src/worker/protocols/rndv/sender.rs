//! The sender's side of a rendezvous.

use super::{ATP, AtsHeader, DATA, DataHeader, RTS, RtrHeader, RtsHeader, streams_in_place};
use crate::ops::{EndpointOps, IfaceOps, Operations};
use crate::proto::{LaneId, LaneSet, Operation};
use crate::worker::budget::Credits;
use crate::worker::label::{Label, Peer};
use crate::worker::peer::SendQueue;
use crate::worker::protocols::Op;
use crate::worker::protocols::cancel::Reason;
use crate::worker::protocols::fragments::Gathering;
use crate::worker::request::{Cursor, Direction, Stripes};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::RequestId;
use crate::worker::wire::{self, RemoteBuffers, TagHeader, VIOLATION, WireId};
use crate::{Access, Error, RendezvousScheme, Threshold};

#[derive(Clone, Copy, Debug)]
pub struct RndvSend {
    phase: Phase,
    /// The receiver can read its memory, whenever it likes, until it sends its ATS.
    is_exposed: bool,
}

/// What an RTS is to offer.
#[derive(Clone, Copy, Debug)]
struct Offer {
    label: Label,
    offers_put: bool,
    buffers: RemoteBuffers,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// It exposes a stripe on each of these lanes in turn.
    Exposing(Offer, LaneSet),
    SendingRts(Offer),
    /// It waits for an RTR, or for the ATS of a get.
    AwaitingMatch,
    /// It asks the receiver to refuse the message, and then awaits the match again.
    SendingCancel,
    /// It has an RTR, and makes sure on each of its lanes that it can write. Otherwise it streams.
    Answering(RtrHeader, RemoteBuffers),
    Streaming {
        rtr: RtrHeader,
        offset: usize,
    },
    Writing {
        rtr: RtrHeader,
        buffers: RemoteBuffers,
        cursor: Cursor,
    },
    /// It has posted all its stripes, which the ATP must not overtake.
    AwaitingWrites(RtrHeader),
    SendingAtp(RtrHeader),
    /// It has sent all that was asked for.
    AwaitingAts,
}

impl RndvSend {
    /// Whether a receive has asked for the payload. One that reads it says nothing until its end.
    pub const fn is_matched(&self) -> bool {
        !matches!(
            self.phase,
            Phase::Exposing(..)
                | Phase::SendingRts(_)
                | Phase::AwaitingMatch
                | Phase::SendingCancel
        )
    }

    const fn with(self, phase: Phase) -> Op {
        Op::RndvSend(Self { phase, ..self })
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// The first state of a send by `scheme`.
    pub(in crate::worker::protocols) fn begin_rndv_send(
        &mut self,
        id: RequestId,
        label: Label,
        scheme: RendezvousScheme,
    ) -> Op {
        use RendezvousScheme::{Get, Messages, Split};
        // Exposed memory comes back only when the peer answers, so it must not pile up.
        let exposes = matches!(scheme, Get | Split) && !self.peer().owes_answer;
        let offers_put = scheme != Messages && !(exposes && scheme == Get);
        let offer = Offer { label, offers_put, buffers: RemoteBuffers::default() };
        let phase = match scheme {
            Get if exposes => {
                let lanes = self.lanes_for(id, Operation::Send, self.state.requests[id].data.len());
                self.state.move_to_lane(id, lanes.first());
                Phase::Exposing(offer, lanes)
            }
            Split if exposes => Phase::Exposing(offer, LaneSet::PRIMARY),
            _ => Phase::SendingRts(offer),
        };
        Op::RndvSend(RndvSend { phase, is_exposed: false })
    }

    pub(in crate::worker::protocols) fn step_rndv_send(
        &mut self,
        id: RequestId,
        send: RndvSend,
    ) -> Result<Step, Error> {
        match send.phase {
            Phase::Exposing(offer, lanes) => {
                self.state.active(id).op = send.with(self.expose_stripe(id, offer, lanes)?);
            }
            // The keys of the side lanes are good only once their binds have completed.
            Phase::SendingRts(_) if self.state.active(id).awaits_device() => return Ok(Step::Held),
            Phase::SendingRts(Offer { label, offers_put, buffers }) => {
                let rts = RtsHeader {
                    tag: TagHeader::new(label),
                    len: (self.state.requests[id].data.len() as u64).into(),
                    sender: WireId::new(self.state.requests.handle(id)),
                    offers_put: offers_put.into(),
                    buffer: buffers.primary(),
                };
                self.send_with_buffers(RTS, &rts, &buffers)?;
                self.peer().credits.spend(Credits::RTS);
                let (phase, is_exposed) = (Phase::AwaitingMatch, rts.buffer.is_present != 0);
                self.state.park(id, Op::RndvSend(RndvSend { phase, is_exposed }));
            }
            Phase::SendingCancel => {
                self.send_cancel(id, Reason::Requested)?;
                self.state.park(id, send.with(Phase::AwaitingMatch));
            }
            Phase::Answering(rtr, buffers) => {
                self.state.active(id).op = send.with(self.answer(id, rtr, buffers));
            }
            Phase::Streaming { rtr, offset } => self.stream(id, send, rtr, offset)?,
            Phase::Writing { rtr, buffers, mut cursor } => {
                let stripes = Stripes::new(buffers.lanes(), wire::length(rtr.len));
                let key = buffers.on(self.lane_id).key(self.stripe(stripes).len(), Access::WRITE);
                if !self.post_stripe(
                    id,
                    (stripes, &mut cursor),
                    Direction::Write,
                    key.ok_or(VIOLATION)?,
                )? {
                    self.state.active(id).op = send.with(Phase::Writing { rtr, buffers, cursor });
                } else if stripes.lanes.is_striped() {
                    let send = RndvSend { phase: Phase::AwaitingWrites(rtr), ..send };
                    self.state.park(id, Op::RndvSend(send));
                    self.state.advance_rndv_send(id, send);
                } else {
                    self.state.active(id).op = send.with(Phase::SendingAtp(rtr));
                }
            }
            Phase::SendingAtp(rtr) => {
                // A message arrives after its lane's earlier puts are in place, so this needs no fence.
                self.send_header(ATP, &rtr.receiver)?;
                self.finish_answer(id, send, rtr);
            }
            Phase::AwaitingMatch | Phase::AwaitingWrites(_) | Phase::AwaitingAts => {
                return Ok(Step::Held);
            }
        }
        Ok(Step::Advanced)
    }

    /// Exposes this lane's stripe. If it cannot, the RTS has no keys.
    fn expose_stripe(
        &mut self,
        id: RequestId,
        mut offer: Offer,
        lanes: LaneSet,
    ) -> Result<Phase, Error> {
        let stripe = self.stripe(Stripes::new(lanes, self.state.requests[id].data.len()));
        let Some(key) = self.expose(id, stripe, Access::READ)? else {
            self.state.move_to_lane(id, LaneId::PRIMARY);
            // A put could not register its own stripes beside those that were made for this.
            let offers_put = !self.state.active(id).device.is_registered();
            return Ok(Phase::SendingRts(Offer {
                offers_put,
                buffers: RemoteBuffers::default(),
                ..offer
            }));
        };
        offer.buffers.set(self.lane_id, key);
        Ok(if self.visit_next(id, lanes) {
            Phase::Exposing(offer, lanes)
        } else {
            Phase::SendingRts(offer)
        })
    }

    /// Makes sure that it can write this lane's stripe.
    fn answer(&mut self, id: RequestId, rtr: RtrHeader, buffers: RemoteBuffers) -> Phase {
        let stripes = Stripes::new(buffers.lanes(), wire::length(rtr.len));
        let key = buffers.on(self.lane_id).key(self.stripe(stripes).len(), Access::WRITE);
        let can_put = key.is_some()
            && self.iface.capabilities().operations.contains(Operations::PUT)
            && self.register_stripe(id, stripes, key);
        if !can_put {
            self.state.move_to_lane(id, LaneId::PRIMARY);
            Phase::Streaming { rtr, offset: 0 }
        } else if self.visit_next(id, stripes.lanes) {
            Phase::Answering(rtr, buffers)
        } else {
            Phase::Writing { rtr, buffers, cursor: Cursor::default() }
        }
    }

    /// All that `rtr` asked for has been posted.
    fn finish_answer(&mut self, id: RequestId, send: RndvSend, rtr: RtrHeader) {
        if rtr.ats_follows != 0 {
            self.state.park(id, send.with(Phase::AwaitingAts));
        } else {
            self.end_send(id);
        }
    }

    /// Posts the next few fragments of DATA.
    fn stream(
        &mut self,
        id: RequestId,
        send: RndvSend,
        rtr: RtrHeader,
        offset: usize,
    ) -> Result<(), Error> {
        let (len, RtrHeader { receiver, attempt, .. }) = (wire::length(rtr.len), rtr);
        let at = |offset| {
            let header = DataHeader { receiver, attempt, offset: (offset as u64).into() };
            (header, send.with(Phase::Streaming { rtr, offset }))
        };
        let memory = self.memory_kind(id);
        let is_in_place = len > 0
            && streams_in_place(self.iface.capabilities(), memory)
            && self.state.config.zcopy_threshold != Threshold::Never;
        let gathering = if is_in_place { Gathering::ZeroCopy } else { self.copying(id) };
        if self.send_fragments(id, (DATA, gathering), offset..len, at)? == len {
            self.finish_answer(id, send, rtr);
        }
        Ok(())
    }
}

impl State {
    /// Has the ATP sent, if it was waiting for stripes that are now all in place.
    pub(in crate::worker::protocols) fn advance_rndv_send(
        &mut self,
        id: RequestId,
        send: RndvSend,
    ) {
        if let Phase::AwaitingWrites(rtr) = send.phase
            && !self.active(id).awaits_device()
        {
            self.enqueue(id, SendQueue::Control, send.with(Phase::SendingAtp(rtr)));
        }
    }

    /// The send that a message from the receiver names. There is none if that crossed a CANCEL.
    fn named_send(
        &mut self,
        peer: Peer,
        name: WireId,
    ) -> Result<Option<(RequestId, RndvSend)>, Error> {
        match self.named_request(peer, name) {
            None | Some((_, Op::Unwritten(_))) => Ok(None),
            // While it writes, the receiver has nothing to say.
            Some((
                _,
                Op::RndvSend(RndvSend {
                    phase:
                        Phase::Exposing(..)
                        | Phase::SendingRts(_)
                        | Phase::Writing { .. }
                        | Phase::AwaitingWrites(_)
                        | Phase::SendingAtp(_),
                    ..
                }),
            )) => Err(VIOLATION),
            Some((id, Op::RndvSend(send))) => Ok(Some((id, send))),
            Some(_) => Err(VIOLATION),
        }
    }

    pub(in crate::worker::protocols) fn on_rtr(
        &mut self,
        peer: Peer,
        (rtr, rest): (RtrHeader, &[u8]),
    ) -> Result<(), Error> {
        let buffers = RemoteBuffers::read(rtr.buffer, rest)?;
        let Some((id, send)) = self.named_send(peer, rtr.sender)? else { return Ok(()) };
        let (len, is_put) = (wire::length(rtr.len), rtr.buffer.is_present != 0);
        let is_awaited = matches!(send.phase, Phase::AwaitingMatch | Phase::SendingCancel);
        if !is_awaited || len > self.requests[id].data.len() || (is_put && len == 0) {
            return Err(VIOLATION);
        }
        if self.peers[peer.0.id].accept_lanes(buffers.lanes())? {
            self.enqueue(id, SendQueue::Bulk, send.with(Phase::Answering(rtr, buffers)));
            self.move_to_lane(id, buffers.lanes().first());
        } else {
            self.enqueue(id, SendQueue::Bulk, send.with(Phase::Streaming { rtr, offset: 0 }));
        }
        Ok(())
    }

    pub(in crate::worker::protocols) fn on_ats(
        &mut self,
        peer: Peer,
        ats: AtsHeader,
    ) -> Result<(), Error> {
        let Some((id, _)) = self.named_send(peer, ats.sender)? else { return Ok(()) };
        let status = match ats.is_refusal {
            0 => Ok(()),
            _ => Err(self.active(id).stop_reason.unwrap_or(Error::Closed)),
        };
        self.end(id, status);
        Ok(())
    }

    /// The receive that asked for the payload has been stopped, so the send waits for the next.
    pub(in crate::worker::protocols) fn on_stop(
        &mut self,
        peer: Peer,
        sender: WireId,
    ) -> Result<(), Error> {
        let Some((id, send)) = self.named_send(peer, sender)? else { return Ok(()) };
        self.park(id, send.with(Phase::AwaitingMatch));
        // A send that was told to stop while it was answering has yet to tell the receiver.
        if let Some(reason) = self.active(id).stop_reason.take() {
            self.stop(id, reason);
        }
        Ok(())
    }

    pub(in crate::worker::protocols) fn stop_rndv_send(
        &mut self,
        id: RequestId,
        send: RndvSend,
        reason: Error,
    ) {
        let is_striping = match send.phase {
            Phase::Writing { buffers, .. } => buffers.lanes().is_striped(),
            phase => matches!(phase, Phase::AwaitingWrites(_)),
        };
        let (is_exposed, is_in_flight) = (send.is_exposed, self.active(id).device.completions > 0);
        match send.phase {
            Phase::Exposing(..) | Phase::SendingRts(_) => self.end(id, Err(reason)),
            // The receiver will find all the DATA, unless it has just been stopped too.
            Phase::AwaitingAts if self.requests[id].data.is_lent() => {
                self.cancel_send(id, Reason::Finished, Ok(()))
            }
            Phase::AwaitingAts => self.request_cancel(id, send, reason),
            Phase::AwaitingMatch if is_exposed => self.request_cancel(id, send, reason),
            _ if is_exposed => self.await_peer(id, reason),
            _ if is_striping && is_in_flight => self.cancel_after_writes(id, reason),
            _ => self.cancel_send(id, Reason::Stopped, Err(reason)),
        }
    }

    /// Only the receiver can tell whether the message will be received, so the send asks it.
    fn request_cancel(&mut self, id: RequestId, send: RndvSend, reason: Error) {
        self.await_peer(id, reason);
        let peer = self.active(id).peer;
        self.peers[peer.0.id].owes_answer = true;
        self.enqueue(id, SendQueue::Control, send.with(Phase::SendingCancel));
    }
}
