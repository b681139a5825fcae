//! Eager messages: the payload goes at once, and is paid for with credits.
//!
//! ```text
//! sender                              receiver
//!   | EAGER_ONLY (tag, payload)  ------> |    if it fits in one segment
//!
//!   | EAGER_FIRST (tag, length)  ------> |    otherwise
//!   | EAGER_MIDDLE (offset) ...  ------> |
//! ```
//!
//! The send ends when its last fragment has been posted. The receiver copies each fragment into the
//! receive that has matched, or else into the unexpected queue. A send that is stopped part of the
//! way sends [CANCEL](super::cancel). A receive that is stopped copies what it has to the queue.

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::cancel::Reason;
use super::fragments::Gathering;
use super::long::Rest;
use super::{Binding, Op};
use crate::memory::concatenate;
use crate::ops::{AmId, Burst, Endpoint, EndpointOps, IfaceOps, Operations};
use crate::proto::{Cost, Datatype, Estimate, Family, Model, Operation, Protocol};
use crate::worker::budget::Credits;
use crate::worker::label::{Envelope, Label, Peer, Tag};
use crate::worker::matching::{Body, Chain, INLINE_BYTES, Place};
use crate::worker::peer::PeerState;
use crate::worker::request::{ReceiveMode, RequestState, Stage};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::{MessageId, RequestId};
use crate::worker::wire::{self, TagHeader, VIOLATION, WireId, headers};
use crate::{Error, Resource};

/// Its header is a [`TagHeader`].
pub const EAGER_ONLY: AmId = AmId::of::<2>();
pub const EAGER_FIRST: AmId = AmId::of::<3>();
pub const EAGER_MIDDLE: AmId = AmId::of::<4>();

headers! {
    First = 29 {
        tag: TagHeader,
        len: U64,
        sender: WireId,
    }

    Middle = 8 {
        offset: U64,
    }
}

/// Sends an EAGER_ONLY, unless it would have to wait.
#[inline(always)]
pub fn send_whole(
    peer: &mut PeerState,
    iface: &mut impl IfaceOps,
    endpoint: Endpoint,
    header: TagHeader,
    payload: &[u8],
) -> Result<(), Error> {
    let cost = Credits::for_whole(payload.len());
    if !peer.is_clear() {
        return Err(Error::TryAgain(Resource::QueuedRequests));
    } else if !peer.credits.cover(cost) {
        peer.await_credits();
        return Err(Error::TryAgain(Resource::PeerCredits));
    }
    // Before the post, because a tracer may unwind once the message has gone.
    peer.credits.spend(cost);
    peer.traffic.count_sent(payload.len());
    let sent = iface.am_bcopy(
        endpoint,
        EAGER_ONLY,
        size_of::<TagHeader>() + payload.len(),
        #[inline(always)]
        move |message| {
            if let Some((head, rest)) =
                message.split_first_chunk_mut::<{ size_of::<TagHeader>() }>()
            {
                concatenate(rest, &[payload]);
                *head = zerocopy::transmute!(header);
            }
        },
    );
    sent.inspect_err(|_| {
        peer.credits.add(cost);
        peer.traffic.take_back_sent(payload.len());
    })
}

#[derive(Clone, Copy, Debug)]
pub struct EagerSend {
    label: Label,
    gathering: Gathering,
    /// The bytes that have been posted, once the first fragment has.
    pub(super) posted: Option<usize>,
}

impl EagerSend {
    pub(super) const fn new(label: Label, gathering: Gathering) -> Self {
        Self { label, gathering, posted: None }
    }

    const fn after(self, posted: usize) -> Op {
        Op::EagerSend(Self { posted: Some(posted), ..self })
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Posts the first fragment, or else the next few.
    pub(super) fn step_eager(&mut self, id: RequestId, send: EagerSend) -> Result<Step, Error> {
        let len = self.state.requests[id].data.len();
        let at = |offset| (Middle { offset: (offset as u64).into() }, send.after(offset));
        let posted = match send.posted {
            None => self.post_first(id, send)?,
            Some(posted) => {
                self.send_fragments(id, (EAGER_MIDDLE, send.gathering), posted..len, at)?
            }
        };
        if posted == len {
            self.end_send(id);
        }
        Ok(Step::Advanced)
    }

    /// Posts the first fragment, or all of a message that fits, and gives the bytes of its payload.
    fn post_first(&mut self, id: RequestId, send: EagerSend) -> Result<usize, Error> {
        let (segment, gather) =
            (self.connection().segment, self.iface.capabilities().max_am_gather);
        let sender = WireId::new(self.state.requests.handle(id));
        let data = &mut self.state.requests[id].data;
        let len = data.len();
        let is_whole = size_of::<TagHeader>() + len <= segment
            && (send.gathering != Gathering::ZeroCopy || data.buffers().len() <= gather);
        let first = First { tag: TagHeader::new(send.label), len: (len as u64).into(), sender };
        let (am_id, header) = match is_whole {
            true => (EAGER_ONLY, first.tag.as_bytes()),
            false => (EAGER_FIRST, first.as_bytes()),
        };
        // Only an EAGER_MIDDLE can be long, so those take all the payload.
        let end = if send.gathering == Gathering::Long && !is_whole { 0 } else { len };
        let posted = self.send_fragment(id, (am_id, send.gathering), header, 0..end)?;
        self.peer().credits.spend(Credits::for_eager(len));
        self.state.active(id).op = send.after(posted);
        Ok(posted)
    }
}

/// The EAGER_ONLY messages of a burst that have gone straight into receives.
#[derive(Clone, Copy, Default)]
struct Delivered {
    cost: Credits,
    bytes: usize,
}

/// Takes a burst's EAGER_ONLY messages for as long as `deliver` does, and adds them to `taken`.
#[inline(always)]
fn take_eager(
    burst: &mut impl Burst,
    mut taken: Delivered,
    mut deliver: impl FnMut(&[u8]) -> bool,
) -> Delivered {
    let mut cells = 0;
    let (messages, bytes) = burst.take_while(
        #[inline(always)]
        |id, message| {
            let is_delivered = id == EAGER_ONLY && deliver(message);
            if is_delivered {
                cells += Credits::for_whole(message.len() - size_of::<TagHeader>()).cells;
            }
            is_delivered
        },
    );
    taken.cost.add(Credits { messages: messages as u32, cells });
    taken.bytes += bytes - messages * size_of::<TagHeader>();
    taken
}

impl RequestState {
    /// Whether it is a plain receive that can take `len` bytes in one piece.
    #[inline(always)]
    const fn is_ready_for(&self, len: usize) -> bool {
        matches!(self.stage, Stage::Posted(_, ReceiveMode::Plain)) && self.data.has_room_for(len)
    }

    /// Ends such a receive, which has left the posted queue. Returns whether that must be reported.
    #[inline(always)]
    fn receive_whole(&mut self, envelope: Envelope, payload: &[u8]) -> bool {
        self.stage = Stage::Idle;
        self.envelope = Some(envelope);
        self.result = Some(Ok(()));
        self.data.fill(payload);
        self.attachments.is_some()
    }
}

impl State {
    pub(super) fn stop_eager(&mut self, id: RequestId, send: EagerSend, reason: Error) {
        match send.posted {
            None => self.end(id, Err(reason)),
            Some(_) => self.cancel_send(id, Reason::Stopped, Err(reason)),
        }
    }

    /// A message that goes straight into a receive needs no record, so its credits are free again.
    #[inline(always)]
    pub(super) fn on_eager_only(&mut self, source: Peer, message: &[u8]) -> Result<(), Error> {
        if !self.deliver(source, message) {
            return self.record_eager_only(source, message);
        }
        let len = message.len() - size_of::<TagHeader>();
        self.pass_credits(source.0.id, Credits::for_whole(len), len);
        Ok(())
    }

    /// Takes the EAGER_ONLY messages at the head of a burst that can go straight into a receive.
    #[inline(never)]
    pub fn on_eager_burst(&mut self, source: Peer, mut burst: impl Burst) {
        // Until a message comes out of order, only the oldest receive needs a look.
        let taken = match self.posted.has_hashed() || !self.candidates.is_empty() {
            false => self.take_in_order(source, &mut burst, |_, _| false),
            true => self.take_beside_hashed(source, &mut burst),
        };
        self.pass_credits(source.0.id, taken.cost, taken.bytes);
    }

    /// Takes messages for the oldest receives that have not been hashed, until one `may_match_hashed`.
    /// The loop makes no call for a short message, so its state stays in registers.
    #[inline(always)]
    fn take_in_order(
        &mut self,
        source: Peer,
        burst: &mut impl Burst,
        may_match_hashed: impl Fn(&Self, Tag) -> bool,
    ) -> Delivered {
        take_eager(
            burst,
            Delivered::default(),
            #[inline(always)]
            |message| match TagHeader::open(source, message) {
                Some(whole) => !may_match_hashed(self, whole.0.tag) && self.deliver_in_order(whole),
                None => false,
            },
        )
    }

    #[inline(never)]
    fn take_beside_hashed(&mut self, source: Peer, burst: &mut impl Burst) -> Delivered {
        let mut taken = Delivered::default();
        if let Some(shape) = self.posted.lone_shape().filter(|_| self.candidates.is_empty()) {
            taken =
                self.take_in_order(source, burst, |state, tag| state.has_hash(shape, tag, source));
        }
        take_eager(burst, taken, |message| self.deliver(source, message))
    }

    /// Copies an EAGER_ONLY into its receive if that is ready for it, and returns whether it has.
    #[inline(always)]
    fn deliver(&mut self, source: Peer, message: &[u8]) -> bool {
        let Some(whole @ (Envelope { tag, .. }, _)) = TagHeader::open(source, message) else {
            return false;
        };
        (self.candidates.is_empty()
            && !self.may_have_hashed(tag, source)
            && self.deliver_in_order(whole))
            || (!self.posted.is_empty() && self.deliver_out_of_order(source, message))
    }

    #[inline(always)]
    fn deliver_in_order(&mut self, (envelope, payload): (Envelope, &[u8])) -> bool {
        let is_ready = |request: &RequestState| request.is_ready_for(payload.len());
        let Some((id, request)) = self.take_oldest_recent(envelope.tag, envelope.source, is_ready)
        else {
            return false;
        };
        if request.receive_whole(envelope, payload) {
            self.report(id);
        }
        true
    }

    #[cold]
    fn deliver_out_of_order(&mut self, source: Peer, message: &[u8]) -> bool {
        let Some((envelope, payload)) = TagHeader::open(source, message) else { return false };
        let found = self.find_posted(envelope.tag, source);
        let Some(id) = found.filter(|&id| self.requests[id].is_ready_for(payload.len())) else {
            return false;
        };
        if let Some(posted) = self.requests[id].posted() {
            self.candidates.pass(&posted.filter, envelope);
        }
        self.remove_posted(id);
        if self.requests[id].receive_whole(envelope, payload) {
            self.report(id);
        }
        true
    }

    #[inline(never)]
    fn record_eager_only(&mut self, source: Peer, message: &[u8]) -> Result<(), Error> {
        let (tag, payload) = wire::split::<TagHeader>(message)?;
        let first = First { tag, len: (payload.len() as u64).into(), sender: WireId::default() };
        self.on_eager_first(source, (first, payload))
    }

    #[inline]
    pub(super) fn on_eager_first(
        &mut self,
        source: Peer,
        (first, bytes): (First, &[u8]),
    ) -> Result<(), Error> {
        let len = wire::length(first.len);
        let cost = Credits::for_eager(len);
        let body = match self.peers[source.0.id].ending() {
            _ if bytes.len() > len || (len <= INLINE_BYTES && bytes.len() < len) => {
                return Err(VIOLATION);
            }
            _ if len <= INLINE_BYTES => {
                let mut inline = [0; INLINE_BYTES];
                concatenate(&mut inline, &[bytes]);
                Body::Inline(inline)
            }
            // What was sent before a failure is still delivered, but nothing more will come.
            Some(error) if bytes.len() < len => Body::Lost(error),
            _ => Body::Fragments { chain: Chain::EMPTY, received: 0 },
        };
        let message = self.arrive(source, (first.tag, len), first.sender, body, cost)?;
        if bytes.len() < len {
            self.peers[source.0.id].assembly = Some(message);
        }
        // It may have been received whole, or discarded.
        match self.unexpected.messages.get(message).map(|record| record.body) {
            Some(Body::Fragments { .. }) => self.on_fragment(message.id, 0, bytes),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn on_eager_middle(
        &mut self,
        source: Peer,
        (middle, bytes): (Middle, &[u8]),
    ) -> Result<(), Error> {
        let message = self.peers[source.0.id].assembly.ok_or(VIOLATION)?;
        // The program may have discarded the message.
        match self.unexpected.messages.get(message) {
            Some(_) => self.on_fragment(message.id, middle.offset.get(), bytes),
            None => Ok(()),
        }
    }

    /// Gives a message that is coming in fragments to a receive.
    #[inline]
    pub(super) fn receive_fragments(&mut self, id: RequestId, binding: Binding) {
        let message = &mut self.unexpected.messages[binding.message];
        message.receive = Some(id);
        let source = message.envelope.source;
        self.activate(id, source, Op::Fragments(binding));
        self.watch_receive(id, binding);
    }

    /// The next bytes of a message that has cells for its whole payload.
    pub(super) fn on_fragment(
        &mut self,
        id: MessageId,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let message = &mut self.unexpected.messages[id];
        let Body::Fragments { chain, received } = &mut message.body else { return Err(VIOLATION) };
        let (start, len) = (*received as usize, message.envelope.len);
        if offset != start as u64 || bytes.len() > len - start || start == len {
            return Err(VIOLATION);
        }
        *received += bytes.len() as u32;
        let is_last = start + bytes.len() == len;
        // A receive that is stopped puts its message back. So unless the bytes can be read back from
        // it, they gather in the cells. So do the rest of a message that has begun there, or each
        // timeout would copy it all again.
        let may_stop = !is_last || message.place == Place::Reserved;
        let is_direct = |&id: &RequestId| {
            chain.len() == 0 && (!may_stop || self.requests[id].data.can_return(len))
        };
        let finish = |state: &mut Self, request| {
            if is_last {
                state.finish_receive(request, id);
            }
        };
        if let Some(request) = message.receive.filter(is_direct) {
            let write = |state: &mut Self| state.requests[request].data.write(start, bytes);
            self.store(request, write, |state| finish(state, request));
            return Ok(());
        }
        let fill = |at, piece: &mut [u8]| {
            concatenate(piece, &[bytes.get(at..at + piece.len()).unwrap_or_default()])
        };
        self.unexpected.cells.append(chain, bytes.len(), fill);
        if let Some(request) = message.receive.filter(|_| is_last) {
            self.store(
                request,
                |state| state.copy_stored(id, request),
                |state| finish(state, request),
            );
        }
        Ok(())
    }

    /// Reads what is in the socket of a message that is coming in fragments straight into its receive,
    /// if [`on_fragment`](Self::on_fragment) would copy it there.
    pub(super) fn read_fragments(&mut self, id: MessageId, rest: &mut Rest<'_, '_, impl IfaceOps>) {
        let message = &self.unexpected.messages[id];
        let len = message.envelope.len;
        let (Body::Fragments { chain, received }, Some(request)) = (message.body, message.receive)
        else {
            return;
        };
        if chain.len() > 0 || !self.requests[request].data.can_return(len) {
            return;
        }
        let read = rest.read_into(self, request, received as usize, len);
        let received = received + read as u32;
        self.unexpected.messages[id].body = Body::Fragments { chain, received };
        if read > 0 && received as usize == len {
            self.finish_receive(request, id);
        }
    }

    /// Copies the fragments that went straight to a receive into the message's own cells.
    pub(super) fn take_fragments_back(&mut self, id: RequestId, message: MessageId) {
        if let Body::Fragments { chain, received } = &mut self.unexpected.messages[message].body {
            let (data, start) = (&mut self.requests[id].data, chain.len());
            self.unexpected.cells.append(chain, *received as usize - start, |at, piece| {
                data.read(start + at, piece)
            });
        }
    }
}

const fn protocol(
    name: &'static str,
    summary: &'static str,
    family: Family,
    estimate: fn(&Model<'_>) -> Option<Estimate>,
) -> Protocol {
    Protocol { name, summary, operations: &[Operation::Send], family, estimate }
}

pub const SHORT: Protocol =
    protocol("eager_short", "inline in one message", Family::Short, |model| {
        let max = model.can.max_am_short.checked_sub(size_of::<TagHeader>())? as u64;
        let (single, pipelined) = model.one_message(model.copy);
        let estimate = Estimate::new(0, max).up_to(max.min(model.eager_limit), single, pipelined);
        (model.selector.datatype == Datatype::Contiguous).then_some(estimate)
    });

pub const BCOPY: Protocol =
    protocol("eager_bcopy", "copied into messages", Family::Copy, |model| {
        estimate(model, 0, model.can.max_am_bcopy, model.copy, Model::REQUEST)
    });

pub const ZCOPY: Protocol =
    protocol("eager_zcopy", "in messages, with no copy at the sender", Family::ZeroCopy, |model| {
        let can = model.can;
        // A device that takes a whole segment inline has no way to send but by copying.
        let sender =
            if can.max_am_short == can.max_am_bcopy { model.copy } else { Cost::default() };
        let extra = Model::REQUEST + model.overhead + model.registering()?;
        let is_possible =
            model.has(Operations::AM_ZCOPY) && can.max_am_header >= size_of::<First>();
        // A payload that takes no cell must arrive in one piece, which a scatter list may not.
        let min =
            if model.selector.datatype == Datatype::Contiguous { 1 } else { INLINE_BYTES + 1 };
        estimate(model, min as u64, can.max_am_zcopy, sender, extra).filter(|_| is_possible)
    });

/// One message if the payload fits, and otherwise fragments. The sender pays `sender` for each byte.
fn estimate(
    model: &Model<'_>,
    min: u64,
    segment: usize,
    sender: Cost,
    extra: Cost,
) -> Option<Estimate> {
    let whole = segment.checked_sub(size_of::<TagHeader>())? as u64;
    let (single, pipelined) = model.one_message(sender);
    let (all, each) = model.fragments(sender, segment.checked_sub(size_of::<Middle>())? as u64);
    let estimate = Estimate::new(min, whole)
        .up_to(whole.min(model.eager_limit), single + extra, pipelined + extra)
        .up_to(model.eager_limit, all + extra, each + extra);
    Some(estimate)
}
