//! The worker as its ifaces' handler: each message and completion goes to its protocol.
//!
//! A handler changes only the worker's own state. What it has to send waits in a peer's queues
//! until the poll is over, when every iface is at hand.

use super::label::Peer;
use super::peer::{Lane, Teardown};
use super::protocols::{self, Op};
use super::send_queue::Sender;
use super::state::State;
use super::storage::Handle;
use crate::memory::{Arena, Table};
use crate::ops::{
    Burst, Completion, Context, Endpoint, EndpointOps, Handler, IfaceOps, Internal, Message, Resume,
};
use crate::proto::LaneId;
use crate::{Error, SetupError};

/// For each iface in turn, the peer of each of its endpoints. An iface reuses an endpoint's index
/// only once it has nothing more to report of that.
///
/// A stalled peer is listed in the second half of the table instead. So its next message takes the
/// slow path, and the messages of the others need no check.
pub struct Directory {
    entries: Table<Option<Peer>>,
    endpoints: usize,
}

impl Directory {
    pub const fn storage_bytes(ifaces: usize, endpoints: usize) -> usize {
        Arena::table_bytes::<Option<Peer>>(2 * ifaces * endpoints)
    }

    pub fn new(arena: &mut Arena, ifaces: usize, endpoints: usize) -> Result<Self, SetupError> {
        Ok(Self { entries: arena.table(2 * ifaces * endpoints, |_| None)?, endpoints })
    }

    /// The positions of an endpoint in the two halves.
    #[inline(always)]
    fn positions(&self, iface: u8, endpoint: Endpoint) -> [usize; 2] {
        let position = usize::from(iface) * self.endpoints + endpoint.index();
        [position, position + self.entries.len() / 2]
    }

    pub fn set(&mut self, iface: u8, endpoint: Endpoint, peer: Option<Peer>) {
        let [usual, stalled] = self.positions(iface, endpoint);
        *self.entries.at_mut(usual) = peer;
        *self.entries.at_mut(stalled) = None;
    }

    pub fn divert(&mut self, lane: Lane, peer: Peer, is_stalled: bool) {
        self.set(lane.iface, lane.endpoint, None);
        let position = self.positions(lane.iface, lane.endpoint)[usize::from(is_stalled)];
        *self.entries.at_mut(position) = Some(peer);
    }

    /// An endpoint's peer, unless that is stalled.
    #[inline(always)]
    fn unstalled(&self, iface: u8, endpoint: Endpoint) -> Option<Peer> {
        *self.entries.get(self.positions(iface, endpoint)[0])?
    }

    fn get(&self, iface: u8, endpoint: Endpoint) -> Option<Peer> {
        self.positions(iface, endpoint)
            .into_iter()
            .find_map(|position| *self.entries.get(position)?)
    }
}

pub struct Dispatcher<'a> {
    pub state: &'a mut State,
    /// The index of the iface that is making progress.
    pub iface: u8,
}

impl Dispatcher<'_> {
    fn lane_of(&self, peer: Peer) -> LaneId {
        self.state.peers[peer.0.id].lane_on(self.iface)
    }

    /// The peer of an endpoint that has been heard from, which is therefore no longer stalled.
    #[cold]
    fn resume(&mut self, endpoint: Endpoint) -> Option<Peer> {
        self.state.directory.get(self.iface, endpoint).inspect(|&peer| self.state.resume(peer))
    }
}

impl<I: IfaceOps> Handler<I> for Dispatcher<'_> {
    #[inline(always)]
    fn on_message(&mut self, context: &mut Context<'_, I>, message: Message<'_>) {
        let source = self.state.directory.unstalled(self.iface, message.source);
        // What still arrives for a peer that this side has removed is of no use to anyone.
        let Some(source) = source.or_else(|| self.resume(message.source)) else { return };
        match protocols::on_message(self.state, context, source, message.id, message.payload) {
            Ok(()) => {}
            Err(Error::Closed) => {
                self.state.now = context.now();
                // It may have received sends that the socket has taken since this peer's last turn.
                if let Some(output) = context.engine_mut(Internal).output(message.source) {
                    self.state.end_written(source, output.written);
                }
                self.state.end_peer(source, Error::Closed, Teardown::Purge);
            }
            Err(error) => self.state.cut_off(source, error),
        }
    }

    #[inline(always)]
    fn on_burst(&mut self, source: Endpoint, burst: impl Burst) {
        if !self.state.posted.is_empty()
            && let Some(source) = self.state.directory.unstalled(self.iface, source)
        {
            self.state.on_eager_burst(source, burst);
        }
    }

    fn on_completion(&mut self, context: &mut Context<'_, I>, completion: Completion) {
        let Ok(Some(outcome)) = context.take(completion) else { return };
        let (state, handle) = (&mut *self.state, Handle::from_bits(outcome.user_data()));
        // A request whose data the device does not use may have ended before its completions.
        let request = state.requests.get_mut(handle).and_then(|request| request.as_active());
        let Some(active) = request.filter(|active| active.device.completions > 0) else { return };
        let (id, peer, fetched) = (handle.id, active.peer, outcome.bytes());
        if let Err(error) = fetched {
            let owner = state.peers.get(peer.0);
            let lane = owner.map_or(LaneId::PRIMARY, |owner| owner.lane_on(self.iface));
            let error = owner.and_then(|owner| owner.lane_failure).unwrap_or(error);
            // A close fails only with its peer, whose DISCONNECT may be among the last arrivals.
            if !matches!(state.active(id).op, Op::Close(_)) {
                state.fail(id, error);
            }
            state.on_endpoint_failure(peer, lane, error);
        }
        state.record_completion(id, outcome);
        protocols::on_completion(state, id, fetched.ok());
        if let Some(answered) = state.peers.get_mut(peer.0) {
            answered.watch.has_answered = true;
            state.resume(peer);
        }
    }

    fn on_pending(&mut self, context: &mut Context<'_, I>, endpoint: Endpoint, _: u64) -> Resume {
        let Some(peer) = self.state.directory.get(self.iface, endpoint) else {
            return Resume::Done;
        };
        let lane = self.lane_of(peer);
        let sender = Sender::new(self.state, context.reborrow(), peer, lane);
        let resume = sender.map_or(Resume::Done, |mut sender| sender.take_turn());
        self.state.peers[peer.0.id].service.pending.set(lane, resume != Resume::Done);
        resume
    }

    fn on_error(&mut self, _: &mut Context<'_, I>, endpoint: Endpoint, error: Error) {
        if let Some(peer) = self.state.directory.get(self.iface, endpoint) {
            self.state.on_endpoint_failure(peer, self.lane_of(peer), error);
        }
    }

    fn on_drained(&mut self, context: &mut Context<'_, I>, endpoint: Endpoint) {
        if let Some(peer) = self.state.directory.get(self.iface, endpoint)
            && self.lane_of(peer).is_primary()
            && let Err(error) = context.status(endpoint)
        {
            self.state.cut_off(peer, self.state.peers[peer.0.id].lane_failure.unwrap_or(error));
        }
    }

    fn on_window_closed(&mut self, user_data: u64) {
        self.state.on_window_closed(Handle::from_bits(user_data));
    }
}
