//! A get in messages: asking for it, answering it, and taking the answer.

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::{GET, GET_REPLY, Target};
use crate::device::MAX_LONG_PAYLOAD;
use crate::ops::{EndpointOps, IfaceOps, Internal};
use crate::unwind::guarded;
use crate::worker::label::Peer;
use crate::worker::peer::SendQueue;
use crate::worker::protocols::Op;
use crate::worker::protocols::fragments::{FRAGMENTS_PER_STEP, fragment_len};
use crate::worker::protocols::long::{LONG, Rest};
use crate::worker::protocols::replies::{Reply, ReplyQueue};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::RequestId;
use crate::worker::wire::{VIOLATION, WireId, headers, length};
use crate::{Error, Invalid};

/// The most that one GET asks for. A GET cannot be taken back, so this bounds what a get that has
/// been stopped still has to drop, and what a flush behind it waits for.
const PART_BYTES: usize = 1 << 20;

headers! {
    /// Asks for the bytes of a get from `offset` up to `end`. The first of those is at `target`.
    GetHeader = 38 {
        request: WireId,
        target: Target,
        offset: U64,
        end: U64,
    }

    /// A GET has been answered once a payload reaches its `end`, or with a refusal, which has none.
    ReplyHeader = 25 {
        request: WireId,
        offset: U64,
        end: U64,
        is_refusal: u8,
    }
}

/// A get that has asked for its first `asked` bytes, of which `landed` have come.
#[derive(Clone, Copy, Debug)]
pub struct Get {
    target: Target,
    asked: usize,
    landed: usize,
}

impl Get {
    pub(super) const fn new(target: Target) -> Self {
        Self { target, asked: 0, landed: 0 }
    }
}

/// The end of the part that has the byte at `offset`, in a get of `len` bytes.
fn end_of_part(offset: usize, len: usize) -> usize {
    (offset - offset % PART_BYTES).saturating_add(PART_BYTES).min(len)
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(in crate::worker::protocols) fn step_get_am(
        &mut self,
        id: RequestId,
        get: Get,
    ) -> Result<Step, Error> {
        let len = self.state.requests[id].data.len();
        if len == 0 {
            self.state.end(id, Ok(()));
            return Ok(Step::Advanced);
        } else if self.peer().remote.unanswered >= self.connection().limits.atomics {
            return Ok(Step::Held);
        }
        let end = end_of_part(get.asked, len);
        let header = GetHeader {
            request: WireId::new(self.state.requests.handle(id)),
            target: get.target.at(get.asked),
            offset: (get.asked as u64).into(),
            end: (end as u64).into(),
        };
        self.send_header(GET, &header)?;
        self.peer().remote.unanswered += 1;
        let next = Op::GetAm(Get { asked: end, ..get });
        if end == len {
            self.state.park(id, next);
        } else {
            self.state.active(id).op = next;
        }
        Ok(Step::Advanced)
    }

    /// As [`send_get_reply`](Self::send_get_reply), unless the send queues come first.
    #[inline]
    pub fn send_get_reply_in_turn(&mut self) -> Result<bool, Error> {
        let peer = self.peer();
        let is_turn = peer.remote.is_replys_turn && peer.queue(SendQueue::Control).is_empty();
        Ok(is_turn && self.send_get_reply()?)
    }

    /// Sends the next few fragments for the oldest GET, and returns whether there was one.
    #[inline]
    pub fn send_get_reply(&mut self) -> Result<bool, Error> {
        match self.state.oldest_reply(self.peer.0.id, ReplyQueue::Gets) {
            Some(&mut Reply::Get(get)) => self.answer_get(get).map(|()| true),
            _ => Ok(false),
        }
    }

    /// A lack of room is an error only if it has posted nothing.
    #[inline(never)]
    fn answer_get(&mut self, mut get: GetHeader) -> Result<(), Error> {
        let peer = self.peer.0.id;
        for posted in 0..FRAGMENTS_PER_STEP {
            let rest = match self.send_reply_fragment(get) {
                Err(Error::TryAgain(_)) if posted > 0 => break,
                sent => sent?,
            };
            self.peer().remote.is_replys_turn = false;
            let (Some(rest), Some(reply)) = (rest, self.state.oldest_reply(peer, ReplyQueue::Gets))
            else {
                self.state.drop_reply(peer, ReplyQueue::Gets);
                break;
            };
            *reply = Reply::Get(rest);
            get = rest;
        }
        Ok(())
    }

    /// Sends the first fragment of the reply to `get`, or a refusal, and gives what is left of it.
    ///
    /// The region may be revoked between any two fragments, so each has its own check. That covers
    /// all that is left, so a GET which is out of bounds is refused before any of it is read.
    fn send_reply_fragment(&mut self, get: GetHeader) -> Result<Option<GetHeader>, Error> {
        let GetHeader { request, target, offset, end } = get;
        let header = ReplyHeader { request, offset, end, is_refusal: 0 };
        let left = length(end - offset);
        let room = self.connection().segment - size_of::<ReplyHeader>();
        let is_long = left > room && self.iface.engine_mut(Internal).sends_long();
        let len = fragment_len(left, if is_long { MAX_LONG_PAYLOAD } else { room });
        let (to, head, source) = (self.lane.endpoint, header.as_bytes(), (target.place(), left));
        // If a tracer unwinds, nobody knows whether the fragment went.
        let sent = guarded(
            self,
            |this| match is_long {
                true => {
                    this.iface.am_long_exposed(to, (LONG, [&[GET_REPLY.get()], head]), source, len)
                }
                false => this.iface.am_exposed(to, (GET_REPLY, head), source, len),
            },
            |this| this.state.cut_off(this.peer, Error::Canceled),
        );
        if sent == Err(Invalid::AccessDenied.into()) {
            self.send_header(GET_REPLY, &ReplyHeader { is_refusal: 1, ..header })?;
            return Ok(None);
        }
        sent?;
        let rest = GetHeader { target: target.at(len), offset: offset + len as u64, ..get };
        Ok((len < left).then_some(rest))
    }
}

impl State {
    pub(in crate::worker::protocols) fn on_get(
        &mut self,
        source: Peer,
        get: GetHeader,
    ) -> Result<(), Error> {
        if get.offset.get() >= get.end.get() {
            return Err(VIOLATION);
        }
        self.queue_reply(source.0.id, ReplyQueue::Gets, || Reply::Get(get))
    }

    /// Reads what is in the socket of the GET_REPLY that has just been handled straight into its get.
    pub(in crate::worker::protocols) fn read_get_reply(
        &mut self,
        source: Peer,
        header: ReplyHeader,
        mut rest: Rest<'_, '_, impl IfaceOps>,
    ) -> Result<(), Error> {
        let Some((id, Op::GetAm(get))) = self.named_request(source, header.request) else {
            return Ok(());
        };
        let end = length(header.end);
        let landed = get.landed + rest.read_into(self, id, get.landed, end);
        self.active(id).op = Op::GetAm(Get { landed, ..get });
        if landed > get.landed && landed == end {
            self.on_answered(source.0.id)?;
        }
        if landed == self.requests[id].data.len() {
            self.end(id, Ok(()));
        }
        Ok(())
    }

    pub(in crate::worker::protocols) fn on_get_reply(
        &mut self,
        source: Peer,
        (header, bytes): (ReplyHeader, &[u8]),
    ) -> Result<(), Error> {
        let (offset, end) = (header.offset.get(), header.end.get());
        let is_refusal = header.is_refusal != 0;
        let left = end.checked_sub(offset).filter(|&left| left > 0).ok_or(VIOLATION)?;
        let room = if is_refusal { 0 } else { left };
        if bytes.len() as u64 > room || self.peers[source.0.id].remote.are_answered() {
            return Err(VIOLATION);
        } else if is_refusal || bytes.len() as u64 == left {
            self.on_answered(source.0.id)?;
        }
        let (id, get) = match self.named_request(source, header.request) {
            // It has been stopped, or an earlier part has been refused.
            None => return Ok(()),
            Some((id, Op::GetAm(get))) => (id, get),
            Some(_) => return Err(VIOLATION),
        };
        let len = self.requests[id].data.len();
        let is_next = offset == get.landed as u64 && end == end_of_part(get.landed, len) as u64;
        if !is_next || get.landed >= get.asked {
            return Err(VIOLATION);
        } else if is_refusal {
            self.end(id, Err(Invalid::AccessDenied.into()));
            return Ok(());
        }
        let landed = get.landed + bytes.len();
        self.active(id).op = Op::GetAm(Get { landed, ..get });
        let write = |state: &mut Self| state.requests[id].data.write(get.landed, bytes);
        self.store(id, write, |state| {
            if landed == len || state.active(id).status.is_err() {
                state.end(id, Ok(()));
                // One whose datatype has failed may have been first in its queue.
                state.schedule(source.0.id);
            }
        });
        Ok(())
    }
}
