//! Checking and carrying out the request whose turn it is.

use rclink::Atomic;
use rclink::device::{QpNumber, RemoteAddress};

use super::{Responder, Unfinished};
use crate::transport::memory::WORD;
use crate::transport::{MAX_MESSAGE, Peer, Shared};
use crate::wire::{Answer, Header, Kind, Part, Refusal, Target};

const INVALID: Answer = Answer::Refused(Refusal::InvalidRequest);
const DENIED: Answer = Answer::Refused(Refusal::Access);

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
        self.pending_answer =
            (header.wants_ack || self.pending_answer.is_some()).then_some(Answer::Ack);
        self.has_news = true;
        self.turned_away = None;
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
        let mut buffer = match (self.unfinished.take(), part.is_first) {
            (None, true) => receives.take_buffer().ok_or(Answer::NotReady(delay))?,
            (Some(Unfinished::Send(buffer)), false) => buffer,
            (other, _) => {
                self.unfinished = other;
                return Err(INVALID);
            }
        };
        if !receives.append(&mut buffer, payload) {
            receives.report_overflow(qp, buffer);
            return Err(INVALID);
        }
        if part.is_last {
            receives.report_message(qp, buffer);
        } else {
            self.unfinished = Some(Unfinished::Send(buffer));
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
        let target = match (&self.unfinished, part.is_first) {
            (None, true) => named,
            (Some(Unfinished::Write(rest)), false) => *rest,
            _ => return Err(INVALID),
        };
        let len = payload.len() as u32;
        if len > target.len || part.is_last != (len == target.len) {
            return Err(INVALID);
        }
        shared.registrations.write(target, payload).ok_or(DENIED)?;
        self.unfinished = (!part.is_last).then_some(Unfinished::Write(target.skip(len)));
        Ok(())
    }

    fn read(&mut self, target: Target, peer: &Peer, shared: &Shared) -> Result<(), Answer> {
        if target.len > MAX_MESSAGE {
            return Err(INVALID);
        }
        shared.registrations.read(target, 0).ok_or(DENIED)?;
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
        let old = shared.registrations.update(word, atomic).ok_or(DENIED)?;
        self.replies.push_atomic(self.expected, self.finished + 1, old);
        self.on_fetch(1);
        Ok(())
    }

    /// A reply answers all that came before it.
    fn on_fetch(&mut self, packets: u32) {
        self.expected = self.expected + packets;
        self.finished = self.finished + 1;
        self.pending_answer = None;
        self.has_news = false;
        self.turned_away = None;
    }
}
