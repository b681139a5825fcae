//! The worker as its iface's handler.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::receive::Opening;
use super::{Engine, VIOLATION};
use crate::Error;
use crate::collections::{Slot, Token};
use crate::ops::{AmId, Completion, Context, Endpoint, Handler, IfaceOps, Message, Resume};
use crate::worker::credits::Room;
use crate::worker::label::Class;
use crate::worker::matching::Body;
use crate::worker::request::Phase;
use crate::worker::state::State;
use crate::worker::{Peer, Tag, wire};

pub struct Dispatcher<'a> {
    pub state: &'a mut State,
    /// The index of the iface that is making progress.
    pub iface: u8,
}

impl Dispatcher<'_> {
    #[inline(always)]
    fn engine<'a, I>(&'a mut self, context: &'a mut Context<'_, I>) -> Engine<'a, I> {
        Engine { state: self.state, iface: context.iface }
    }
}

impl<I: IfaceOps> Handler<I> for Dispatcher<'_> {
    #[inline(always)]
    fn on_message(&mut self, context: &mut Context<'_, I>, message: Message<'_>) {
        // What still arrives for a peer that this side has removed is of no use to anyone.
        let Some(source) = self.state.peer_of(self.iface, message.source) else { return };
        if message.id == wire::ONLY
            && let Some((&tag, payload)) = message.payload.split_first_chunk()
            && self.state.receive_tiny(source, Tag(u64::from_le_bytes(tag)), payload)
        {
            return;
        }
        core::hint::cold_path();
        Engine::on_any_message(self.state, context.iface, source, message.id, message.payload);
    }

    fn on_completion(&mut self, context: &mut Context<'_, I>, completion: Completion) {
        self.engine(context).on_completion(completion);
    }

    fn on_pending(&mut self, context: &mut Context<'_, I>, endpoint: Endpoint, _: u64) -> Resume {
        let Some(peer) = self.state.peer_of(self.iface, endpoint) else { return Resume::Done };
        let resume = self.engine(context).take_turn(peer, endpoint);
        if let Some(peer) = self.state.peers.get_mut(peer.0) {
            peer.is_pending = resume != Resume::Done;
        }
        resume
    }

    fn on_error(&mut self, context: &mut Context<'_, I>, endpoint: Endpoint, error: Error) {
        if let Some(peer) = self.state.peer_of(self.iface, endpoint) {
            self.engine(context).on_failure(peer, error);
        }
    }

    fn on_drained(&mut self, context: &mut Context<'_, I>, endpoint: Endpoint) {
        if let Some(peer) = self.state.peer_of(self.iface, endpoint)
            && let Err(error) = context.iface.status(endpoint)
        {
            self.engine(context).end_peer(peer, error);
        }
    }
}

/// Copies a header out of a message, so that it is read once.
#[inline]
fn split<H: FromBytes + KnownLayout + Immutable>(message: &[u8]) -> Result<(H, &[u8]), Error> {
    H::read_from_prefix(message).map_err(|_| VIOLATION)
}

#[inline]
fn whole<H: FromBytes>(message: &[u8]) -> Result<H, Error> {
    H::read_from_bytes(message).map_err(|_| VIOLATION)
}

impl<I: IfaceOps> Engine<'_, I> {
    /// It takes the engine in parts, so that the fast path need not build one.
    #[inline(never)]
    fn on_any_message(state: &mut State, iface: &mut I, source: Peer, id: AmId, message: &[u8]) {
        let mut engine = Engine { state, iface };
        match engine.handle(source, id, message) {
            Ok(()) => engine.serve(source),
            Err(error) => engine.end_peer(source, error),
        }
    }

    #[inline]
    fn handle(&mut self, source: Peer, id: AmId, message: &[u8]) -> Result<(), Error> {
        match id {
            wire::ONLY => {
                let (wire::Only { tag }, bytes) = split(message)?;
                self.on_lone_message(source, Tag(tag.get()), bytes)
            }
            wire::ACTIVE_ONLY => {
                let (wire::Only { tag }, bytes) = split(message)?;
                self.on_opening(
                    Opening::lone(source, Tag(tag.get()), bytes.len(), Class::Active),
                    bytes,
                )
            }
            wire::SYNC_ONLY => {
                let (wire::SyncOnly { tag, sender }, bytes) = split(message)?;
                let opening =
                    Opening::lone(source, Tag(tag.get()), bytes.len(), Class::Synchronous);
                self.on_opening(Opening { sender, ..opening }, bytes)
            }
            wire::FIRST => {
                let (header, bytes) = split(message)?;
                self.on_opening(Opening::parse(source, &header)?, bytes)
            }
            wire::ANNOUNCE => {
                let wire::Announce { message, offers_put, window } = whole(message)?;
                let announced = Some(Body::Announced { offers_put: offers_put != 0, window });
                self.on_opening(Opening { announced, ..Opening::parse(source, &message)? }, &[])
            }
            // The rest concern requests, and those have ended with the peer.
            _ if self.peer(source).has_ended => Ok(()),
            wire::MIDDLE | wire::LAST => {
                let (wire::Fragment { id: message_id, offset }, bytes) = split(message)?;
                self.on_fragment(source, message_id, offset.get(), bytes)?;
                (self.peer(source).assembly.is_none() == (id == wire::LAST))
                    .then_some(())
                    .ok_or(VIOLATION)
            }
            wire::DATA => {
                split(message).and_then(|(header, bytes)| self.on_data(source, &header, bytes))
            }
            wire::INVITE => self.on_invite(source, &whole(message)?),
            wire::DELIVERED => self.on_delivered(source, whole(message)?),
            wire::ANSWER => self.on_answer(source, &whole(message)?),
            wire::WITHDRAW => whole(message).map(|withdraw| self.on_withdraw(source, &withdraw)),
            wire::CREDIT => self.on_credit(source, &whole(message)?),
            wire::ATOMIC => self.on_atomic(source, &whole(message)?),
            wire::ATOMIC_REPLY => self.on_atomic_reply(source, &whole(message)?),
            wire::FAREWELL => Err(Error::Closed),
            wire::ABORT => Err(Error::ConnectionLost(crate::Fault::Aborted)),
            _ => Err(VIOLATION),
        }
    }

    fn on_credit(&mut self, source: Peer, credit: &wire::Credit) -> Result<(), Error> {
        let peer = self.peer(source);
        let returned = Room { messages: credit.messages.get(), cells: credit.cells.get() };
        let mut spent = peer.allowance.room;
        spent -= peer.credit;
        spent.holds(returned).then(|| peer.credit += returned).ok_or(VIOLATION)
    }

    /// The slot of a running request of `peer`.
    #[inline]
    pub(super) fn running(&self, peer: Peer, id: wire::RequestId) -> Option<Slot> {
        let task = self.state.tasks.get(id.token())?;
        (task.phase == Phase::Running && task.transfer.peer == peer).then_some(id.token().slot())
    }

    fn on_completion(&mut self, completion: Completion) {
        let Ok(Some(outcome)) = self.iface.take(completion) else { return };
        let token = Token::from_bits(outcome.user_data());
        // A request that holds no memory does not wait for its completions to be cancelled.
        let Some(task) =
            self.state.tasks.get_mut(token).filter(|task| task.phase == Phase::Running)
        else {
            return;
        };
        let (slot, status, old, transfer) =
            (token.slot(), outcome.status(), outcome.value(), &mut task.transfer);
        let (peer, atomic) = (transfer.peer, transfer.atomic);
        transfer.in_flight -= 1;
        // A close fails only with its peer, whose farewell may be among the last arrivals.
        if let (Err(error), false) = (status, transfer.is_close) {
            transfer.fail(error);
        }
        if transfer.has_lent_views {
            // The iface keeps the views only if its device would not let go of them.
            transfer.is_stranded |= outcome.into_buffer().is_none();
        } else if let (Ok(bytes @ [_, ..]), None) = (outcome.bytes(), atomic) {
            transfer.status = task.data.write(transfer.landed, bytes).and(transfer.status);
            transfer.landed += bytes.len();
        }
        if let (Some(atomic), Ok(old)) = (atomic, old) {
            self.on_fetched(slot, atomic, old);
        }

        match status {
            Err(error) if self.state.peer(peer).is_ok_and(|peer| !peer.has_ended) => {
                self.on_failure(peer, error)
            }
            _ => {
                self.resume(slot);
                self.serve(peer);
            }
        }
    }
}
