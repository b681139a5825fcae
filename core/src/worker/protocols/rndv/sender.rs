//! The sender's side of a rendezvous.

use super::{ATP, AtsHeader, DATA, DataHeader, RTS, RtrHeader, RtsHeader};
use crate::memory::RemoteKey;
use crate::ops::{EndpointOps, IfaceOps, Operations};
use crate::proto::rma_fragment;
use crate::worker::budget::Credits;
use crate::worker::label::{Label, Peer};
use crate::worker::peer::SendQueue;
use crate::worker::protocols::Op;
use crate::worker::protocols::cancel::Reason;
use crate::worker::protocols::fragments::Gathering;
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::RequestId;
use crate::worker::wire::{self, RemoteBuffer, TagHeader, VIOLATION, WireId};
use crate::{Access, Error, RendezvousScheme};

#[derive(Clone, Copy, Debug)]
pub struct RndvSend {
    phase: Phase,
    /// The memory that the receiver can read, whenever it likes, until it sends its ATS.
    buffer: RemoteBuffer,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    SendingRts {
        label: Label,
        offers_put: bool,
    },
    /// It waits for an RTR, or for the ATS of a get.
    AwaitingMatch,
    /// It asks the receiver to refuse the message, and then awaits the match again.
    SendingCancel,
    /// It has an RTR, and has yet to choose between the next two.
    Answering(RtrHeader),
    Streaming {
        rtr: RtrHeader,
        offset: usize,
    },
    Writing {
        rtr: RtrHeader,
        offset: usize,
    },
    SendingAtp(RtrHeader),
    /// It has sent all that was asked for.
    AwaitingAts,
}

impl RndvSend {
    pub fn new(label: Label, scheme: RendezvousScheme, exposure: Option<RemoteKey>) -> Self {
        let offers_put = matches!(scheme, RendezvousScheme::Put | RendezvousScheme::Split);
        Self { phase: Phase::SendingRts { label, offers_put }, buffer: RemoteBuffer::new(exposure) }
    }

    /// Whether a receive has asked for the payload. One that reads it says nothing until its end.
    pub const fn is_matched(&self) -> bool {
        !matches!(
            self.phase,
            Phase::SendingRts { .. } | Phase::AwaitingMatch | Phase::SendingCancel
        )
    }

    const fn with(self, phase: Phase) -> Op {
        Op::RndvSend(Self { phase, ..self })
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(in crate::worker::protocols) fn step_rndv_send(
        &mut self,
        id: RequestId,
        send: RndvSend,
    ) -> Result<Step, Error> {
        let endpoint = self.lane.endpoint;
        match send.phase {
            Phase::SendingRts { label, offers_put } => {
                let len = (self.state.requests[id].data.len() as u64).into();
                let (tag, sender) =
                    (TagHeader::new(label), WireId::new(self.state.requests.handle(id)));
                self.send_header(
                    RTS,
                    &RtsHeader {
                        tag,
                        len,
                        sender,
                        offers_put: offers_put.into(),
                        buffer: send.buffer,
                    },
                )?;
                self.peer().credits.spend(Credits::RTS);
                self.state.park(id, send.with(Phase::AwaitingMatch));
            }
            Phase::SendingCancel => {
                self.send_cancel(id, Reason::Requested)?;
                self.state.park(id, send.with(Phase::AwaitingMatch));
            }
            Phase::Answering(rtr) => {
                let key = rtr.buffer.key(wire::length(rtr.len), Access::WRITE);
                let can_put = key.is_some()
                    && self.iface.capabilities().operations.contains(Operations::PUT)
                    && self.register(id, wire::length(rtr.len), key);
                let phase = if can_put {
                    Phase::Writing { rtr, offset: 0 }
                } else {
                    Phase::Streaming { rtr, offset: 0 }
                };
                self.state.active(id).op = send.with(phase);
            }
            Phase::Streaming { rtr, offset } => self.stream(id, send, rtr, offset)?,
            Phase::Writing { rtr, offset } => {
                let (len, can) = (wire::length(rtr.len), self.iface.capabilities());
                let key = rtr.buffer.key(len, Access::WRITE).ok_or(VIOLATION)?.at(offset as u64);
                let range =
                    (offset, (len - offset).min(rma_fragment(can.max_put_zcopy)), can.max_gather);
                let offset = offset
                    + self.post_in_place(id, range, |iface, views| {
                        Ok(iface.put_zcopy(endpoint, key, views)?)
                    })?;
                let phase = if offset == len {
                    Phase::SendingAtp(rtr)
                } else {
                    Phase::Writing { rtr, offset }
                };
                self.state.active(id).op = send.with(phase);
            }
            Phase::SendingAtp(rtr) => {
                // A message arrives after the puts before it are in place, so this needs no fence.
                self.send_header(ATP, &rtr.receiver)?;
                self.state.finish_answer(id, send, rtr);
            }
            Phase::AwaitingMatch | Phase::AwaitingAts => return Ok(Step::Held),
        }
        Ok(Step::Advanced)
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
        if self.send_fragments(id, (DATA, Gathering::Copied), offset..len, at)? == len {
            self.state.finish_answer(id, send, rtr);
        }
        Ok(())
    }
}

impl State {
    /// All that `rtr` asked for has been posted.
    fn finish_answer(&mut self, id: RequestId, send: RndvSend, rtr: RtrHeader) {
        if rtr.ats_follows != 0 {
            self.park(id, send.with(Phase::AwaitingAts));
        } else {
            self.end(id, Ok(()));
        }
    }

    /// The send that a message from the receiver names. There is none if that crossed a CANCEL.
    fn named_send(
        &mut self,
        peer: Peer,
        name: WireId,
    ) -> Result<Option<(RequestId, RndvSend)>, Error> {
        match self.named_request(peer, name) {
            None => Ok(None),
            // While it writes, the receiver has nothing to say.
            Some((
                _,
                Op::RndvSend(RndvSend {
                    phase: Phase::SendingRts { .. } | Phase::Writing { .. } | Phase::SendingAtp(_),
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
        rtr: RtrHeader,
    ) -> Result<(), Error> {
        let Some((id, send)) = self.named_send(peer, rtr.sender)? else { return Ok(()) };
        let (len, is_put) = (wire::length(rtr.len), rtr.buffer.is_present != 0);
        let is_awaited = matches!(send.phase, Phase::AwaitingMatch | Phase::SendingCancel);
        if !is_awaited || len > self.requests[id].data.len() || (is_put && len == 0) {
            return Err(VIOLATION);
        }
        self.enqueue(id, SendQueue::Bulk, send.with(Phase::Answering(rtr)));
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
        let is_exposed = send.buffer.is_present != 0;
        match send.phase {
            Phase::SendingRts { .. } => self.end(id, Err(reason)),
            // The receiver will find all the DATA, unless it has just been stopped too.
            Phase::AwaitingAts if self.requests[id].data.is_lent() => {
                self.cancel_send(id, Reason::Finished, Ok(()))
            }
            Phase::AwaitingAts => self.request_cancel(id, send, reason),
            Phase::AwaitingMatch if is_exposed => self.request_cancel(id, send, reason),
            _ if is_exposed => self.await_peer(id, reason),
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
