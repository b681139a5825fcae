//! The half of a QP that carries out the peer's requests, each once and in order.

mod execute;
mod replies;

use rclink::Fault;
pub use replies::Replies;

use super::memory::Pieces;
use super::receives::{Filling, Receives};
use super::{Outgoing, Peer, Shared, count};
use crate::wire::{Answer, Header, Kind, Refusal, Seq, Target};

/// A message of which only the start has come.
enum Unfinished {
    Send(Filling),
    Write(Target),
}

#[derive(Default)]
pub struct Responder {
    expected: Seq,
    /// The requests that it has finished.
    finished: Seq,
    unfinished: Option<Unfinished>,
    pub replies: Replies,
    /// One answer covers all that came before it is sent.
    pending_answer: Option<Answer>,
    /// It has taken a packet that no answer has covered.
    has_news: bool,
    /// The latest packet that it turned away, while it waits for the peer to go back.
    turned_away: Option<Seq>,
    /// The NAK with which it ended the connection.
    refusal: Option<Answer>,
    is_stopped: bool,
    /// What it expected when receive buffers were last short.
    stalled_at: Option<Seq>,
}

/// What a stopped QP tells its peer. A NIC is told nothing, as by another NIC, and soon gives up;
/// a software peer would take silence for a program that computes.
fn gone(peer: &Peer) -> Option<Answer> {
    peer.software.map(|_| Answer::Refused(Refusal::Gone))
}

impl Responder {
    pub fn restart(&mut self, expected: Seq) {
        self.replies.clear();
        *self = Self { expected, replies: core::mem::take(&mut self.replies), ..Self::default() };
    }

    /// Takes no new request from now on, and tells the peer how far it got.
    pub fn stop(&mut self, receives: &mut Receives) {
        self.is_stopped = true;
        if let Some(Unfinished::Send(buffer)) = self.unfinished.take() {
            receives.put_back(buffer);
        }
        if self.has_news {
            self.pending_answer.get_or_insert(Answer::Ack);
        }
    }

    /// Gives back the buffer of a message that has not moved since the last call, and expects that
    /// message from its start again. Only a software peer stops in mid-message, and only such a
    /// peer goes back to packets that have been acknowledged.
    pub fn reclaim_if_stalled(&mut self, peer: &Peer, receives: &mut Receives) {
        let is_stalled = self.stalled_at.replace(self.expected) == Some(self.expected);
        let is_reclaimed = |unfinished: &mut Unfinished| {
            is_stalled && peer.software.is_some() && matches!(unfinished, Unfinished::Send(_))
        };
        if let Some(Unfinished::Send(buffer)) = self.unfinished.take_if(is_reclaimed) {
            self.expected = self.expected + peer.packets_for(buffer.len()).wrapping_neg();
            receives.put_back(buffer);
        }
    }

    /// An error ends the connection.
    #[inline]
    pub fn on_request(
        &mut self,
        header: &Header,
        payload: &[u8],
        peer: &Peer,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        if header.seq.is_before(self.expected) {
            count(&mut shared.counters.duplicates);
            self.on_duplicate(header, peer);
        } else if self.is_stopped {
            self.pending_answer = self.refusal.or(gone(peer)).or(self.pending_answer);
        } else if header.seq != self.expected {
            count(&mut shared.counters.out_of_sequence);
            // One NAK for each time that the peer goes back and loses the same packet.
            let last = self.turned_away.replace(header.seq);
            if last.is_none_or(|last| !last.is_before(header.seq)) {
                self.pending_answer = Some(Answer::OutOfSequence);
            }
        } else {
            match self.execute(header, payload, peer, shared) {
                Ok(()) => {}
                Err(nak @ Answer::Refused(_)) => {
                    count(&mut shared.counters.refused);
                    self.refusal = Some(nak);
                    self.pending_answer = Some(nak);
                    return Err(Fault::Flushed);
                }
                Err(not_ready) => {
                    count(&mut shared.counters.not_ready);
                    self.pending_answer = Some(not_ready);
                    self.turned_away = Some(header.seq);
                }
            }
        }
        Ok(())
    }

    fn on_duplicate(&mut self, header: &Header, peer: &Peer) {
        let target = match header.kind {
            Kind::Read(target) => Some(target),
            Kind::Atomic(..) => None,
            _ => return self.pending_answer = self.pending_answer.or(Some(Answer::Ack)),
        };
        self.replies.repeat(header.seq, target, peer);
        if self.is_stopped && !self.replies.has_unsent() {
            self.pending_answer = gone(peer).or(self.pending_answer);
        }
    }

    pub const fn has_unsent(&self) -> bool {
        self.pending_answer.is_some() || self.replies.has_unsent()
    }

    /// The next response. An answer waits for the replies before it, which it would make look lost.
    #[inline]
    pub fn next_packet<'a>(&mut self, peer: &Peer, shared: &'a Shared) -> Option<Outgoing<'a>> {
        self.replies.next_packet(peer, &shared.registrations).or_else(|| {
            let answer = self.pending_answer?;
            let seq = if answer == Answer::Ack { self.expected.previous() } else { self.expected };
            let header = Header::new(peer.qp, seq, Kind::Answer(answer));
            let header = Header { finished: self.finished, ..header };
            Some(Outgoing { header, payload: Pieces::default() })
        })
    }

    #[inline]
    pub fn on_sent(&mut self, header: &Header, peer: &Peer) {
        if !self.replies.on_sent(&header.kind, peer) {
            self.pending_answer = None;
            self.has_news = false;
        }
    }
}
