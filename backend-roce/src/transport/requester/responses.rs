//! What a requester makes of responses, and of their absence.

use rclink::device::{Opcode, RnrTimer};
use rclink::{Fault, Instant};

use super::{Requester, rest_of_burst};
use crate::transport::{Peer, Shared, count};
use crate::wire::{Answer, Header, Kind, Refusal, Seq};

impl Requester {
    /// An error ends the connection, and is the oldest work request's.
    #[inline]
    pub fn on_response(
        &mut self,
        header: &Header,
        payload: &[u8],
        peer: &Peer,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        if let Kind::Answer(Answer::Refused(Refusal::Gone)) = header.kind {
            return self.on_gone(header.seq, peer, shared);
        } else if !self.awaits(header.seq) {
            // It is late, or names what was never sent, or asks for a message from its start.
            if matches!(header.kind, Kind::Answer(Answer::OutOfSequence)) && peer.software.is_some()
            {
                self.send_again_from(header.seq, shared);
            }
            return Ok(());
        }
        let is_ack = matches!(header.kind, Kind::Answer(Answer::Ack));
        if !self.acknowledge(header.seq + u32::from(is_ack), peer, shared) {
            if !self.has_gone_back {
                self.on_loss(shared);
            }
            return Ok(());
        }
        match header.kind {
            Kind::ReadReply(_) => return self.on_reply(payload, true, peer, shared),
            Kind::AtomicReply(old) => {
                return self.on_reply(&old.to_ne_bytes(), false, peer, shared);
            }
            Kind::Answer(Answer::NotReady(delay)) => return self.on_not_ready(delay, shared),
            Kind::Answer(Answer::Refused(Refusal::Access)) => return Err(Fault::RemoteAccess),
            Kind::Answer(Answer::Refused(_)) => return Err(Fault::RemoteOperation),
            Kind::Answer(Answer::OutOfSequence) => self.on_loss(shared),
            _ => {}
        }
        Ok(())
    }

    /// The peer's QP has ended, having taken all before `end`.
    #[cold]
    fn on_gone(&mut self, end: Seq, peer: &Peer, shared: &mut Shared) -> Result<(), Fault> {
        if end - self.unanswered <= self.sent - self.unanswered {
            self.acknowledge(end, peer, shared);
        }
        // With no work request to carry the fault, the next one hears of it.
        if self.is_idle() { Ok(()) } else { Err(Fault::Unreachable) }
    }

    /// Goes back to `start`, if the oldest work request is a send that starts there. The peer has
    /// given its receive buffer to another while this program was away.
    #[cold]
    fn send_again_from(&mut self, start: Seq, shared: &Shared) {
        let oldest = self.work_requests.first().map(|slot| shared.work_requests.get(slot));
        if oldest.is_some_and(|work| matches!(work.opcode, Opcode::Send) && work.start == start) {
            self.unanswered = start;
            self.timer.on_answer(&shared.settings);
            self.go_back(shared);
        }
    }

    /// Takes all before `end` as having arrived. Returns `false` if that passes over a read or an
    /// atomic, whose reply must then have been lost.
    #[inline]
    fn acknowledge(&mut self, end: Seq, peer: &Peer, shared: &mut Shared) -> bool {
        while self.unanswered != end {
            let oldest = self.work_requests.first().map(|slot| shared.work_requests.get(slot));
            let Some(work) = oldest.filter(|work| !work.is_fetch()) else { return false };
            self.advance((end - self.unanswered).min(work.end - self.unanswered), peer, shared);
        }
        true
    }

    /// Counts packets of the oldest work request as answered.
    fn advance(&mut self, packets: u32, peer: &Peer, shared: &mut Shared) {
        self.unanswered = self.unanswered + packets;
        if self
            .work_requests
            .first()
            .is_some_and(|slot| shared.work_requests.get(slot).end == self.unanswered)
        {
            shared.work_requests.end_first(&mut self.work_requests, Ok(()));
        }
        if self.next.is_before(self.unanswered) {
            // It went back for something that had arrived after all.
            self.resume_at(self.unanswered, &shared.work_requests);
        }
        self.has_gone_back = false;
        self.not_ready_retries = 0;
        self.window.grow(packets, peer.window);
        self.timer.on_answer(&shared.settings);
    }

    /// Takes the reply that the oldest work request waits for.
    fn on_reply(
        &mut self,
        bytes: &[u8],
        is_read: bool,
        peer: &Peer,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let work = shared.work_requests.get(self.work_requests.first().ok_or(Fault::Protocol)?);
        let index = self.unanswered - work.start;
        let offset = peer.bytes_in(index);
        let len = (work.len - offset).min(peer.full_packet());
        let is_expected = work.is_fetch() && is_read == matches!(work.opcode, Opcode::Read(_));
        if !is_expected || bytes.len() != len as usize {
            return Err(Fault::Protocol);
        }
        work.fill(offset, bytes, &shared.registrations).ok_or(Fault::LocalOperation)?;
        if self.unanswered + 1 == work.end || rest_of_burst(index, &shared.settings) == 1 {
            self.fetches = self.fetches.saturating_sub(1);
        }
        self.advance(1, peer, shared);
        Ok(())
    }

    fn go_back(&mut self, shared: &Shared) {
        self.has_gone_back = true;
        self.resume_at(self.unanswered, &shared.work_requests);
    }

    fn on_loss(&mut self, shared: &Shared) {
        if !self.has_gone_back {
            self.window.halve();
        }
        self.go_back(shared);
    }

    fn on_not_ready(&mut self, delay: RnrTimer, shared: &Shared) -> Result<(), Fault> {
        if self.timer.is_paused() {
            return Ok(());
        }
        if shared.settings.not_ready_retries.is_some_and(|limit| self.not_ready_retries >= limit) {
            return Err(Fault::ReceiverNotReady);
        }
        self.not_ready_retries = self.not_ready_retries.saturating_add(1);
        self.timer.pause(delay, &shared.settings);
        self.window.restart();
        self.go_back(shared);
        Ok(())
    }

    pub fn on_timeout(
        &mut self,
        now: Instant,
        peer: &Peer,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        if self.timer.is_paused() {
            self.timer.restart(now);
        } else if (1..=self.unasked).contains(&self.in_flight()) {
            // No answer was due. The last packet goes again, and this time asks for one.
            self.resume_at(self.next.previous(), &shared.work_requests);
            self.timer.restart(now);
        } else {
            count(&mut shared.counters.timeouts);
            self.timer.back_off(now, peer, &shared.settings)?;
            self.on_loss(shared);
            self.window.restart();
        }
        Ok(())
    }
}
