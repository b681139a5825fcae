//! A queue pair: a requester and a responder with one peer and one fate.

use core::net::Ipv4Addr;
use core::time::Duration;

use rclink::device::{Psn, QpIdentity, QpNumber, QpSlot};
use rclink::{Fault, Instant, Mtu};

use super::destinations::Seat;
use super::requester::Requester;
use super::responder::Responder;
use super::{Outgoing, Settings, Shared, count};
use crate::Seed;
use crate::wire::{Header, Kind, Seq};

/// The low bits of a QP's number are its slot, and the rest count the slot's uses, so that a late
/// packet cannot reach a later connection.
const SLOT_BITS: u32 = 14;
/// Leaving out the first and the last keeps clear of the reserved numbers: 0, 1 and all ones.
const GENERATIONS: core::ops::Range<u32> = 1..(1 << (24 - SLOT_BITS)) - 1;
/// The least time between two CNPs of one QP.
const CNP_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Vacant,
    Created,
    Connected,
    /// Its work is flushed, and it takes no new request.
    Failed,
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: Ipv4Addr,
    /// Its process, if it is software. Such a peer is silent while its program computes.
    pub software: Option<u64>,
    pub qp: QpNumber,
    pub mtu: Mtu,
    pub read_depth: u8,
    /// The most packets in flight to it: the smaller of the two links' windows.
    pub window: u16,
}

impl Peer {
    /// The bytes in `packets` full ones.
    pub const fn bytes_in(&self, packets: u32) -> u32 {
        packets << (7 + self.mtu.code())
    }

    /// The packets in a message of `len` bytes.
    pub fn packets_for(&self, len: u32) -> u32 {
        (len.saturating_sub(1) >> (7 + self.mtu.code())) + 1
    }

    pub const fn full_packet(&self) -> u32 {
        self.bytes_in(1)
    }
}

impl Default for Peer {
    fn default() -> Self {
        let (address, qp) = (Ipv4Addr::UNSPECIFIED, QpNumber::default());
        Self { address, software: None, qp, mtu: Mtu::Bytes256, read_depth: 0, window: 0 }
    }
}

#[derive(Default)]
pub struct Qp {
    pub state: State,
    number: QpNumber,
    /// It is kept until the slot is used again. Until then even a destroyed QP repeats its last
    /// answer, which may have been lost.
    pub peer: Peer,
    /// It has one from when it is connected until it is destroyed.
    pub seat: Option<Seat>,
    pub requester: Requester,
    pub responder: Responder,
    /// Its last packet was a reply. Those alternate with requests, or a peer that kept reading over
    /// a slow link would hold the requests back until they timed out.
    pub favours_request: bool,
    next_cnp: Instant,
}

impl Qp {
    pub const fn slot_of(number: QpNumber) -> QpSlot {
        QpSlot::new((number.get() & ((1 << SLOT_BITS) - 1)) as u16)
    }

    pub fn create(&mut self, slot: QpSlot, settings: &Settings, seed: &mut Seed) -> QpIdentity {
        let generation = match self.number.get() >> SLOT_BITS {
            0 => seed.draw() >> (8 + SLOT_BITS),
            last => last + 1,
        };
        let generation = if GENERATIONS.contains(&generation) { generation } else { 1 };
        let first = Psn::new(seed.draw());
        self.number = QpNumber::new(generation << SLOT_BITS | u32::from(slot.get()));
        self.state = State::Created;
        self.peer = Peer::default();
        self.requester = Requester::new(first.into(), settings);
        self.responder.restart(Seq::default());
        QpIdentity::new(self.number, first)
    }

    pub fn connect(&mut self, peer: Peer, seat: Seat, first: Seq) {
        self.state = State::Connected;
        self.peer = peer;
        self.seat = Some(seat);
        self.requester.open_window(&peer);
        self.responder.restart(first);
    }

    /// Whether it exists under `number`.
    pub fn is(&self, number: QpNumber) -> bool {
        number == self.number && self.state != State::Vacant
    }

    /// Whether a packet from `source` to `number` is from its peer.
    #[inline]
    pub fn expects(&self, source: Ipv4Addr, number: QpNumber) -> bool {
        number == self.number && source == self.peer.address && !source.is_unspecified()
    }

    /// Enters the error state. The oldest work request ends with `fault`, and the rest are flushed.
    #[cold]
    pub fn fail(&mut self, fault: Fault, shared: &mut Shared) {
        self.state = State::Failed;
        self.requester.flush(fault, &mut shared.work_requests);
        self.responder.stop(&mut shared.receives);
    }

    pub fn stop(&mut self, shared: &mut Shared) {
        self.fail(Fault::Flushed, shared);
        self.responder.replies.clear();
    }

    #[inline]
    pub fn post_draft(&mut self, shared: &mut Shared) {
        self.requester.post_draft(&self.peer, &mut shared.work_requests);
        if self.state != State::Connected {
            self.fail(Fault::Flushed, shared);
        }
    }

    #[inline]
    pub fn on_packet(&mut self, header: &Header, payload: &[u8], shared: &mut Shared) {
        let outcome = if header.kind.is_request() {
            self.responder.on_request(header, payload, &self.peer, shared)
        } else if matches!(header.kind, Kind::Cnp) {
            count(&mut shared.counters.cnps_received);
            self.requester.on_congestion();
            return self.responder.on_congestion(&self.peer);
        } else {
            self.requester.on_response(header, payload, &self.peer, shared)
        };
        outcome.unwrap_or_else(|fault| self.fail(fault, shared));
    }

    /// Returns the CNP for a packet that has met congestion, unless it has just sent one.
    pub fn on_mark(&mut self, is_read_reply: bool, now: Instant) -> Option<Header> {
        if is_read_reply {
            // It is this side's window that sets their pace.
            self.requester.on_congestion();
        }
        (self.state == State::Connected && now >= self.next_cnp).then(|| {
            self.next_cnp = now + CNP_INTERVAL;
            Header::new(self.peer.qp, Seq::default(), Kind::Cnp)
        })
    }

    pub fn on_timeout(&mut self, now: Instant, shared: &mut Shared) {
        let outcome = self.requester.on_timeout(now, &self.peer, shared);
        outcome.unwrap_or_else(|fault| self.fail(fault, shared));
    }

    /// What it would send next, which is only a request while it favours those. Nothing moves on
    /// until [`on_sent`](Self::on_sent). An error ends the connection.
    #[inline]
    pub fn next_packet<'a>(
        &mut self,
        share: u32,
        shared: &'a Shared,
    ) -> Result<Option<Outgoing<'a>>, Fault> {
        // Responses go first, since they open the peer's window.
        if !self.favours_request
            && let Some(response) = self.responder.next_packet(&self.peer, shared)
        {
            return Ok(Some(response));
        }
        self.requester.next_packet(&self.peer, share, shared)
    }

    #[inline]
    pub fn on_sent(&mut self, header: &Header, shared: &mut Shared) {
        self.favours_request = matches!(header.kind, Kind::ReadReply(_) | Kind::AtomicReply(_));
        if header.kind.is_request() {
            self.requester.on_sent(header, &self.peer, shared);
        } else {
            self.responder.on_sent(header, &self.peer);
        }
    }
}
