//! The half of a QP that turns works into requests, and goes back to the first that was lost.
//!
//! ```text
//!   unanswered             next           sent          posted
//!       |---- in flight ----|-- to resend --|-- to send --|
//! ```

mod responses;
mod timer;
mod window;

use rclink::Fault;
use rclink::device::{Opcode, WorkFlags};

use self::timer::Timer;
use self::window::Window;
use super::work_requests::{Posted, WorkRequests, WrList, WrSlot};
use super::{Outgoing, Peer, Settings, Shared, count};
use crate::wire::{Header, Kind, Part, Seq, Target};

#[derive(Default)]
pub struct Requester {
    work_requests: WrList,
    /// The work request that holds `next`.
    cursor: Option<WrSlot>,
    unanswered: Seq,
    next: Seq,
    sent: Seq,
    posted: Seq,
    /// The packets in flight since the last that asked for an answer.
    unasked: u32,
    /// The read and atomic requests in flight.
    fetches: u8,
    /// Some of those may be reads.
    has_reads: bool,
    /// It has gone back to `unanswered`, so more signs of that loss are old news.
    has_gone_back: bool,
    not_ready_retries: u8,
    window: Window,
    pub timer: Timer,
}

impl Requester {
    pub fn new(first: Seq, settings: &Settings) -> Self {
        Self {
            unanswered: first,
            next: first,
            sent: first,
            posted: first,
            timer: Timer::new(settings),
            ..Self::default()
        }
    }

    pub const fn open_window(&mut self, peer: &Peer) {
        self.window = Window::new(peer.window);
    }

    pub fn on_congestion(&mut self) {
        self.window.on_congestion(self.in_flight());
    }

    pub fn is_idle(&self) -> bool {
        self.work_requests.first().is_none()
    }

    pub const fn has_unsent(&self) -> bool {
        self.cursor.is_some()
    }

    pub fn in_flight(&self) -> u32 {
        self.next - self.unanswered
    }

    /// Whether it has sent the packet `seq`, and had no answer.
    pub fn awaits(&self, seq: Seq) -> bool {
        seq - self.unanswered < self.sent - self.unanswered
    }

    /// Whether only its `share` of its destination's window holds it back.
    #[inline]
    pub fn needs_more_than(&self, share: u32) -> bool {
        self.has_unsent()
            && (share..self.window.size()).contains(&self.in_flight())
            && !self.timer.is_paused()
    }

    #[inline]
    pub fn post_draft(&mut self, peer: &Peer, work_requests: &mut WorkRequests) {
        let Some((slot, work)) = work_requests.commit(&mut self.work_requests) else { return };
        work.start = self.posted;
        work.end = work.start + peer.packets_for(work.len);
        self.posted = work.end;
        self.cursor.get_or_insert(slot);
    }

    /// Ends the oldest work request with `fault`, and the rest as flushed.
    pub fn flush(&mut self, mut fault: Fault, work_requests: &mut WorkRequests) {
        while !self.is_idle() {
            work_requests.end_first(&mut self.work_requests, Err(fault));
            fault = Fault::Flushed;
        }
        self.cursor = None;
        self.next = self.unanswered;
        self.sent = self.unanswered;
    }

    /// Sends from `seq` on. No read or atomic before that may be unanswered.
    fn resume_at(&mut self, seq: Seq, work_requests: &WorkRequests) {
        let mut slots =
            core::iter::successors(self.work_requests.first(), |&slot| work_requests.after(slot));
        self.cursor = slots.find(|&slot| work_requests.get(slot).holds(seq));
        self.next = seq;
        self.unasked = 0;
        self.fetches = 0;
    }

    /// Whether `work` must wait for replies.
    fn is_held_back(&self, work: &Posted, peer: &Peer) -> bool {
        // A read is carried out again if its reply is lost, and must not see a later atomic then.
        let is_fenced = work.flags.contains(WorkFlags::FENCE)
            || (matches!(work.opcode, Opcode::Atomic(..)) && self.has_reads);
        (is_fenced && self.next == work.start && self.fetches > 0)
            || (work.is_fetch() && self.fetches >= peer.read_depth)
    }

    /// The next request that may be sent now, with no more than `share` packets in flight.
    #[inline]
    pub fn next_packet<'a>(
        &self,
        peer: &Peer,
        share: u32,
        shared: &'a Shared,
    ) -> Result<Option<Outgoing<'a>>, Fault> {
        let Some(work) = self.cursor.map(|slot| shared.work_requests.get(slot)) else {
            return Ok(None);
        };
        let has_room = self.in_flight() < self.window.size().min(share) && !self.timer.is_paused();
        if !has_room || self.is_held_back(work, peer) {
            return Ok(None);
        }
        let index = self.next - work.start;
        let part = Part { is_first: index == 0, is_last: self.next + 1 == work.end };
        let offset = peer.bytes_in(index);
        let left = work.len - offset;
        let kind = match work.opcode {
            Opcode::Write(start) => Kind::Write(part, Target::new(start, work.len)),
            Opcode::Read(start) => {
                let len = left.min(peer.bytes_in(rest_of_burst(index, &shared.settings)));
                // The replies must fit this side's own window, which is all that its port holds.
                if self.in_flight() + peer.packets_for(len) > shared.settings.window.into() {
                    return Ok(None);
                }
                Kind::Read(Target { len, ..Target::new(start, work.len).skip(offset) })
            }
            Opcode::Atomic(word, atomic) => Kind::Atomic(word, atomic.operation()),
            _ => Kind::Send(part),
        };
        let len = if work.is_fetch() { 0 } else { left.min(peer.full_packet()) };
        let Some(payload) = work.pieces(offset, len, &shared.registrations) else {
            // Work requests end in order, so this one fails once it is the oldest.
            let is_oldest = self.cursor == self.work_requests.first();
            return if is_oldest { Err(Fault::LocalOperation) } else { Ok(None) };
        };

        let ends_with = |flag| part.is_last && work.flags.contains(flag);
        let mut header = Header::new(peer.qp, self.next, kind);
        header.is_solicited = ends_with(WorkFlags::SOLICITED) && matches!(kind, Kind::Send(_));
        // Other QPs need the room that it holds, so it does not fall silent without asking.
        let (room, window) = (share - self.in_flight(), u32::from(peer.window));
        let is_crowded = share < window && room <= window.div_ceil(2);
        header.wants_ack = work.is_fetch()
            || (is_crowded && (room == 1 || self.next + 1 == self.posted))
            || ends_with(WorkFlags::SIGNALED)
            || self.unasked + 1 >= self.window.size() / 2
            || self.next + 1 == self.sent;
        Ok(Some(Outgoing { header, payload }))
    }

    #[inline]
    pub fn on_sent(&mut self, header: &Header, peer: &Peer, shared: &mut Shared) {
        let Some(slot) = self.cursor else { return };
        let work = shared.work_requests.get(slot);
        if self.next != self.sent {
            count(&mut shared.counters.retransmitted);
        } else if header.wants_ack && self.in_flight() <= self.unasked {
            // Only from now on is an answer due.
            self.timer.rewind();
        }
        let read = if let Kind::Read(target) = header.kind { Some(target.len) } else { None };
        if work.is_fetch() {
            self.has_reads = read.is_some() || (self.has_reads && self.fetches > 0);
            self.fetches += 1;
        }
        self.unasked = if header.wants_ack { 0 } else { self.unasked + 1 };
        self.next = self.next + read.map_or(1, |len| peer.packets_for(len));
        if self.sent.is_before(self.next) {
            self.sent = self.next;
        }
        if self.next == work.end {
            self.cursor = shared.work_requests.after(slot);
        }
    }
}

/// The packets from a read's packet number `index` to the end of its request. A long read takes
/// many requests, so that the window paces the replies. A responder repeats only what lay within
/// one request, so the places where they end are fixed.
fn rest_of_burst(index: u32, settings: &Settings) -> u32 {
    let burst = u32::from(settings.read_burst);
    burst - (index & (burst - 1))
}
