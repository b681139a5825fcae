//! The half of a QP that carries out the peer's requests, each once and in order.

mod execute;
mod loss;
mod replies;

pub use loss::Batch;
use rclink::{Fault, Instant};
pub use replies::Replies;

use self::loss::LossTimer;
use super::alarm::Alarm;
use super::memory::Pieces;
use super::receives::{Filling, Receives};
use super::{Outgoing, Peer, Shared, count};
use crate::wire::{Answer, Header, Kind, Refusal, Seq, Target};

/// How long a CNP stops the replies to a NIC, in nanoseconds: about two frames at 100 Mb/s.
const CNP_PAUSE: u32 = 200_000;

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
    loss: LossTimer,
    /// While it is on, no reply goes.
    pause: Alarm,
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
        self.loss.alarm = Alarm::Off;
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
        let is_nic = peer.software.is_none();
        if is_nic {
            self.loss.on_request(shared.batch);
        }
        if header.seq.is_before(self.expected) {
            count(&mut shared.counters.duplicates);
            self.on_duplicate(header, peer);
        } else if self.is_stopped {
            self.pending_answer = self.refusal.or(gone(peer)).or(self.pending_answer);
        } else if header.seq != self.expected {
            count(&mut shared.counters.out_of_sequence);
            // One NAK for each time that the peer goes back and loses the same packet. A NIC that
            // is overrunning the port would lose it every time, so there the timer repeats the NAK.
            let last = self.turned_away.replace(header.seq);
            if last.is_none_or(|last| !last.is_before(header.seq)) {
                if is_nic {
                    self.loss.suspect();
                }
                if !is_nic || last.is_none() {
                    self.pending_answer = Some(Answer::OutOfSequence);
                }
            }
        } else {
            match self.execute(header, payload, peer, shared) {
                Ok(()) if is_nic => {
                    self.loss.on_progress(self.unfinished.is_some(), shared.settings.window)
                }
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
                    // The peer is silent for as long as it has been told.
                    self.loss.alarm = Alarm::Off;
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

    /// A NIC asks for all of a long read at once, so only a pause can slow the replies. A software
    /// peer sees the marks itself, and asks for less.
    pub const fn on_congestion(&mut self, peer: &Peer) {
        if peer.software.is_none() && !self.pause.is_on() {
            self.pause = Alarm::Set(CNP_PAUSE);
        }
    }

    pub const fn has_timer(&self) -> bool {
        self.loss.alarm.is_on() || self.pause.is_on()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        Instant::earliest(self.loss.alarm.deadline(now), self.pause.deadline(now))
    }

    /// Returns whether it may have something to send.
    pub fn run_timers(&mut self, now: Instant, shared: &mut Shared) -> bool {
        let is_lost = self.loss.is_due(now);
        if is_lost {
            count(&mut shared.counters.unprompted_naks);
            self.pending_answer = Some(Answer::OutOfSequence);
        }
        self.pause.has_run_out(now) || is_lost
    }

    pub const fn has_unsent(&self) -> bool {
        self.pending_answer.is_some() || self.replies.has_unsent()
    }

    /// The next response. An answer waits for the replies before it, which it would make look lost.
    #[inline]
    pub fn next_packet<'a>(&mut self, peer: &Peer, shared: &'a Shared) -> Option<Outgoing<'a>> {
        if self.replies.has_unsent() && self.pause.is_on() {
            return None;
        }
        self.replies.next_packet(peer, &shared.registrations).or_else(|| {
            let answer = match self.pending_answer? {
                // A NAK takes one of a NIC's retries, and only an ACK is sure to give them back.
                Answer::OutOfSequence if self.has_news && peer.software.is_none() => Answer::Ack,
                answer => answer,
            };
            let seq = if answer == Answer::Ack { self.expected.previous() } else { self.expected };
            let header = Header::new(peer.qp, seq, Kind::Answer(answer));
            let header = Header { finished: self.finished, ..header };
            Some(Outgoing { header, payload: Pieces::default() })
        })
    }

    #[inline]
    pub fn on_sent(&mut self, header: &Header, peer: &Peer) {
        if !self.replies.on_sent(&header.kind, peer) {
            let is_ack = matches!(header.kind, Kind::Answer(Answer::Ack));
            self.pending_answer.take_if(|answer| !is_ack || matches!(answer, Answer::Ack));
            self.has_news = false;
        }
    }
}
