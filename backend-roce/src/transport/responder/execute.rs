//! Checking and carrying out the request whose turn it is.

use rclink::device::{Arrival, AtomicRequest, QpNumber, RemoteAddress};
use rclink::{Access, Atomic, Fault};

use super::{Responder, Unfinished};
use crate::device::MAX_MESSAGE;
use crate::transport::memory::Pieces;
use crate::transport::{Peer, Shared};
use crate::wire::{Answer, Header, Kind, Part, Refusal, Target};

const INVALID: Answer = Answer::Refused(Refusal::InvalidRequest);
const DENIED: Answer = Answer::Refused(Refusal::Access);
const WORD: usize = size_of::<u64>();

impl Responder {
    /// On an error, which is the NAK to send, the packet has had no effect on memory.
    #[inline]
    pub(super) fn execute(
        &mut self,
        header: &Header,
        payload: &[u8],
        peer: &Peer,
        shared: &mut Shared,
    ) -> Result<(), Answer> {
        let full = peer.full_packet() as usize;
        let fits = |part: Part| payload.len() == full || (part.is_last && payload.len() < full);
        let may_fetch = payload.is_empty() && self.unfinished.is_none() && self.replies.has_room();
        match header.kind {
            Kind::Send(part) if fits(part) => self.send(header.to, part, payload, shared)?,
            Kind::Write(part, target) if fits(part) => self.write(part, target, payload, shared)?,
            Kind::Read(target) if may_fetch => return self.read(target, peer, shared),
            Kind::Atomic(word, atomic) if may_fetch => return self.atomic(word, atomic, shared),
            _ => return Err(INVALID),
        }
        self.finished = self.finished + u32::from(self.unfinished.is_none());
        self.expected = self.expected + 1;
        // A NAK that has not gone yet is out of date.
        self.owed = (header.wants_ack || self.owed.is_some()).then_some(Answer::Ack);
        (self.has_news, self.turned_away) = (true, None);
        Ok(())
    }

    #[inline]
    fn send(
        &mut self,
        qp: QpNumber,
        part: Part,
        payload: &[u8],
        shared: &mut Shared,
    ) -> Result<(), Answer> {
        let (receives, delay) = (&mut shared.receives, shared.settings.not_ready_delay);
        let (buffer, offset) = match (self.unfinished, part.is_first) {
            (None, true) => (receives.take_buffer().ok_or(Answer::NotReady(delay))?, 0),
            (Some(Unfinished::Send { buffer, len }), false) => (buffer, len as usize),
            _ => return Err(INVALID),
        };
        self.unfinished = None;
        let Some(message) = receives.bytes(buffer, offset + payload.len()) else {
            receives.report(Arrival::failed(qp, Some(buffer), Fault::LocalOperation));
            return Err(INVALID);
        };
        // SAFETY: a posted buffer is ours, and this one has room for the payload after the offset.
        unsafe { Pieces::one(message.cast::<u8>().add(offset), payload.len()).scatter(payload) };
        if part.is_last {
            receives.report(Arrival::message(qp, Some(buffer), message, false));
        } else {
            self.unfinished = Some(Unfinished::Send { buffer, len: message.len() as u32 });
        }
        Ok(())
    }

    #[inline]
    fn write(
        &mut self,
        part: Part,
        named: Target,
        payload: &[u8],
        shared: &Shared,
    ) -> Result<(), Answer> {
        let target = match (self.unfinished, part.is_first) {
            (None, true) => named,
            (Some(Unfinished::Write(rest)), false) => rest,
            _ => return Err(INVALID),
        };
        let len = payload.len() as u32;
        if len > target.len || part.is_last != (len == target.len) {
            return Err(INVALID);
        }
        let pieces = shared.registrations.of_target(target, len, Access::WRITE).ok_or(DENIED)?;
        // SAFETY: the memory is registered for peers to write, so no reference covers it.
        unsafe { pieces.scatter(payload) };
        self.unfinished = (!part.is_last).then_some(Unfinished::Write(target.skip(len)));
        Ok(())
    }

    fn read(&mut self, target: Target, peer: &Peer, shared: &Shared) -> Result<(), Answer> {
        if target.len > MAX_MESSAGE {
            return Err(INVALID);
        }
        shared.registrations.of_target(target, 0, Access::READ).ok_or(DENIED)?;
        let packets = peer.packets_for(target.len);
        self.replies.push_read(self.expected, packets, self.finished + 1, target);
        self.on_fetch(packets);
        Ok(())
    }

    fn atomic(
        &mut self,
        word: RemoteAddress,
        atomic: Atomic<u64>,
        shared: &Shared,
    ) -> Result<(), Answer> {
        if !word.address.is_multiple_of(WORD as u64) {
            return Err(INVALID);
        }
        let place = shared.registrations.find(word.key, word.address, WORD, Access::ATOMIC);
        // SAFETY: the word is aligned, and is registered for atomics, so no reference covers it.
        let old = unsafe { AtomicRequest::from(atomic).execute(place.ok_or(DENIED)?) };
        self.replies.push_atomic(self.expected, self.finished + 1, old);
        self.on_fetch(1);
        Ok(())
    }

    /// A reply answers all that came before it.
    fn on_fetch(&mut self, packets: u32) {
        (self.expected, self.finished) = (self.expected + packets, self.finished + 1);
        (self.owed, self.has_news, self.turned_away) = (None, false, None);
    }
}
