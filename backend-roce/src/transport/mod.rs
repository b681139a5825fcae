//! The reliable-connection service: all of a device but its link.
//!
//! Taking a packet only changes state and marks its QP ready. Packets are made later, from that
//! state, straight into the link's buffer; so is a retransmission, and no packet is ever kept.

mod alarm;
mod counters;
mod destinations;
#[allow(unsafe_code)]
mod memory;
mod qp;
mod ready_list;
#[allow(unsafe_code)]
mod receives;
mod requester;
mod responder;
mod settings;
mod timers;
mod work_requests;

use core::net::Ipv4Addr;

pub use counters::Counters;
pub use memory::Loan;
pub use qp::{Peer, State};
use rclink::device::{PostError, QpNumber, QpSlot, Queues};
use rclink::storage::{Arena, Table};
use rclink::{Config, Fault, SetupError};
pub use settings::Settings;
pub use work_requests::{Data, MAX_INLINE, MAX_SGES};

use self::counters::count;
use self::destinations::Destinations;
use self::memory::{Pieces, Registrations};
use self::qp::Qp;
use self::ready_list::{Links, ReadyList};
use self::receives::Receives;
use self::responder::{Batch, Replies};
use self::timers::Timers;
use self::work_requests::WorkRequests;
use crate::wire::{Header, Kind, Seq};
use crate::{Bounce, BounceCause, Link, LinkInfo};

/// The longest message. At the smallest MTU this takes a quarter of all sequence numbers.
pub const MAX_MESSAGE: u32 = 1 << 30;
/// The most packets that one call takes, and that one QP sends in its turn.
const BUDGET: usize = 64;

/// What the QPs of a device have in common.
pub struct Shared {
    pub settings: Settings,
    pub registrations: Registrations,
    pub work_requests: WorkRequests,
    pub receives: Receives,
    pub counters: Counters,
    pub batch: Batch,
}

pub struct Transport {
    pub shared: Shared,
    pub qps: Table<Qp>,
    /// The QPs that may have something to send.
    ready: ReadyList,
    destinations: Destinations,
    timers: Timers,
}

/// A packet that is about to be sent.
pub struct Outgoing<'a> {
    header: Header,
    payload: Pieces<'a>,
}

/// What became of a packet.
enum Fate {
    /// Nothing more follows from it.
    Done,
    /// A QP has taken it, and must answer it if it has met congestion.
    Taken { slot: QpSlot, is_read_reply: bool },
    /// It is a request for a QP that does not exist, and this is the reply.
    Stray(Ipv4Addr, Header),
}

/// What became of a QP's turn to send.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Finished,
    /// It used up its budget.
    Unfinished,
    /// The link took some, and then no more.
    Filled,
    /// The link took nothing: it is full, or has no way to this peer.
    Blocked,
}

impl Transport {
    pub const fn storage_bytes(config: &Config) -> usize {
        let queues = Queues::of(config);
        Arena::table_bytes::<Qp>(queues.qps)
            + queues.qps * Replies::storage_bytes(Settings::read_depth(config))
            + 3 * Links::storage_bytes(queues.qps)
            + Destinations::storage_bytes(queues.qps)
            + Registrations::storage_bytes(queues.registrations)
            + WorkRequests::storage_bytes(queues.send_completions)
            + Receives::storage_bytes(queues.receive_depth)
    }

    pub fn new(arena: &mut Arena, config: &Config, link: &LinkInfo) -> Result<Self, SetupError> {
        let (queues, settings) = (Queues::of(config), Settings::new(config, link));
        let mut qps = arena.table(queues.qps, |_| Qp::default())?;
        for qp in qps.iter_mut() {
            qp.responder.replies = Replies::new(arena, settings.read_depth)?;
        }
        Ok(Self {
            shared: Shared {
                settings,
                registrations: Registrations::new(arena, queues.registrations)?,
                work_requests: WorkRequests::new(arena, queues.send_completions)?,
                receives: Receives::new(arena, queues.receive_depth)?,
                counters: Counters::default(),
                batch: Batch::default(),
            },
            qps,
            ready: ReadyList::new(arena, queues.qps)?,
            destinations: Destinations::new(arena, queues.qps)?,
            timers: Timers::new(arena, queues.qps)?,
        })
    }

    /// Connects a QP, unless it is not new.
    pub fn connect(&mut self, slot: QpSlot, peer: Peer, first: Seq) -> Option<()> {
        let qp = self.qps.get_mut(slot.index()).filter(|qp| qp.state == State::Created)?;
        qp.connect(peer, self.destinations.join(peer.address, peer.window)?, first);
        Some(())
    }

    /// Checks that a QP can take `work_requests` more.
    #[inline]
    pub fn admit(&self, slot: QpSlot, work_requests: usize) -> Result<(), PostError> {
        match self.qps.get(slot.index()).map(|qp| qp.state) {
            Some(State::Connected | State::Failed)
                if work_requests <= self.shared.work_requests.vacant() =>
            {
                Ok(())
            }
            Some(State::Connected | State::Failed) => Err(PostError::Full),
            _ => Err(PostError::Failed(Fault::LocalOperation)),
        }
    }

    /// Posts the work that has been written into [`Works::draft`], to a QP that has admitted it.
    #[inline]
    pub fn post_draft(&mut self, slot: QpSlot) {
        self.qps.at_mut(slot.index()).post_draft(&mut self.shared);
        self.ready.push(slot);
        self.timers.watch(slot);
    }

    pub fn stop(&mut self, slot: QpSlot) {
        if let Some(qp) = self.qps.get_mut(slot.index()).filter(|qp| qp.state != State::Vacant) {
            qp.stop(&mut self.shared);
            self.ready.push(slot);
        }
    }

    pub fn destroy(&mut self, slot: QpSlot) {
        let Some(qp) = self.qps.get_mut(slot.index()) else { return };
        qp.state = State::Vacant;
        if let Some(next) = qp.seat.take().and_then(|seat| self.destinations.leave(slot, seat)) {
            self.ready.push(next);
        }
    }

    /// Whether a QP has requests that have not gone.
    #[inline]
    pub fn has_unsent(&self, slot: QpSlot) -> bool {
        self.qps.at(slot.index()).requester.has_unsent()
    }

    /// Takes packets and bounces from the link. Returns whether it has taken all the packets.
    pub fn receive(&mut self, link: &mut impl Link) -> bool {
        let has_all = self.take_packets(link);
        while let Some(bounce) = link.take_bounce() {
            self.on_bounce(bounce);
        }
        has_all
    }

    #[inline]
    fn take_packets(&mut self, link: &mut impl Link) -> bool {
        let was_clogged = self.shared.receives.is_clogged();
        for _ in 0..BUDGET {
            let mut fate = Fate::Done;
            if !link.receive(|source, packet| fate = self.on_packet(source, packet)) {
                self.shared.batch.end();
                return true;
            }
            let reply = match fate {
                Fate::Taken { slot, is_read_reply } if link.is_marked() => {
                    let qp = self.qps.at_mut(slot.index());
                    qp.on_mark(is_read_reply, self.timers.now).map(|cnp| (qp.peer.address, cnp))
                }
                Fate::Stray(source, header) if link.knows(source) => Some((source, header)),
                _ => None,
            };
            // If it is lost, the request or the mark comes again.
            if let Some((source, header)) = reply {
                let packet = Outgoing { header, payload: Pieces::default() };
                if packet.transmit(source, link) {
                    count(&mut self.shared.counters.sent);
                    if matches!(packet.header.kind, Kind::Cnp) {
                        count(&mut self.shared.counters.cnps_sent);
                    }
                }
            }
            // The program is about to free buffers, so the next send can wait instead of failing.
            // If it has had that chance, nothing waits for it.
            if !was_clogged && self.shared.receives.is_clogged() {
                break;
            }
        }
        false
    }

    fn on_packet(&mut self, source: Ipv4Addr, packet: &[u8]) -> Fate {
        let shared = &mut self.shared;
        count(&mut shared.counters.received);
        let Some((header, payload)) = Header::parse(packet) else {
            count(&mut shared.counters.ignored);
            return Fate::Done;
        };
        let slot = Qp::slot_of(header.to);
        let qp = self.qps.get_mut(slot.index());
        let exists = qp.as_ref().is_some_and(|qp| qp.is(header.to));
        if let Some(qp) = qp.filter(|qp| qp.expects(source, header.to)) {
            qp.on_packet(&header, payload, shared);
            // A response may make room, for this QP or for one that shares its window.
            if !header.kind.is_request() || qp.responder.has_unsent() {
                self.ready.push(slot);
            }
            if qp.responder.has_timer() {
                self.timers.watch(slot);
            }
            return match header.kind {
                // Two congested ends would otherwise answer each other's CNPs for ever.
                Kind::Cnp => Fate::Done,
                kind => Fate::Taken { slot, is_read_reply: matches!(kind, Kind::ReadReply(_)) },
            };
        }
        count(&mut shared.counters.ignored);
        if let Some(missing) = header.missing_qp()
            && let Some(slot) = self.sender_of(source, missing, header.seq)
        {
            self.give_up(slot);
        }
        let is_due = header.kind.is_request() && header.wants_ack && !exists;
        if is_due { Fate::Stray(source, Header::no_such_qp(&header)) } else { Fate::Done }
    }

    #[cold]
    fn on_bounce(&mut self, bounce: Bounce) {
        let Some(slot) = self.sender_of(bounce.peer, bounce.qp, bounce.psn.into()) else { return };
        let qp = self.qps.at_mut(slot.index());
        if bounce.cause == BounceCause::NoRoute {
            return qp.requester.timer.on_bounce();
        }
        qp.seat.as_ref().inspect(|seat| self.destinations.close(seat));
        self.give_up(slot);
    }

    /// The QP that waits for the answer to this packet. Only who has seen a packet can name it.
    fn sender_of(&self, peer: Ipv4Addr, number: QpNumber, seq: Seq) -> Option<QpSlot> {
        self.timers.watched().find(|slot| {
            let qp = self.qps.at(slot.index());
            qp.peer.address == peer && qp.peer.qp == number && qp.requester.awaits(seq)
        })
    }

    fn give_up(&mut self, slot: QpSlot) {
        self.qps.at_mut(slot.index()).fail(Fault::Unreachable, &mut self.shared);
        self.ready.push(slot);
    }

    /// Gives each ready QP a turn. Returns whether all have sent what the link would take.
    #[inline]
    pub fn transmit(&mut self, link: &mut impl Link) -> bool {
        let (mut is_done, mut turns) = (true, self.ready.len());
        while turns > 0
            && let Some(slot) = self.ready.pop()
        {
            turns -= 1;
            let (turn, next) = self.take_turn(slot, link);
            if turn != Turn::Finished {
                self.ready.push(slot);
            }
            if next.is_some_and(|next| self.ready.push(next)) {
                turns = self.ready.len();
            }
            if turn == Turn::Filled {
                // The others keep their places ahead of it, or it would always get the room.
                break;
            }
            is_done &= turn != Turn::Unfinished;
        }
        link.flush();
        is_done
    }

    /// Lets a QP send within its share of its destination's window. Also returns the QP that is
    /// next in line for that window, if there is room for it.
    #[inline]
    fn take_turn(&mut self, slot: QpSlot, link: &mut impl Link) -> (Turn, Option<QpSlot>) {
        let Self { qps, destinations, shared, timers, .. } = self;
        let qp = qps.at_mut(slot.index());
        let share = qp.seat.as_ref().map_or(0, |seat| destinations.share(slot, seat));
        let had_room = qp.requester.in_flight() < share;
        let turn = send_packets(qp, share, shared, link);
        let Some(seat) = &mut qp.seat else { return (turn, None) };
        if had_room && turn != Turn::Blocked {
            destinations.end_turn(slot, seat);
        }
        if qp.requester.needs_more_than(share) {
            destinations.await_turn(slot, seat);
        }
        if !qp.requester.is_idle() {
            timers.watch(slot);
        }
        (turn, destinations.settle(seat, qp.requester.in_flight()))
    }
}

impl Outgoing<'_> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn transmit(&self, peer: Ipv4Addr, link: &mut impl Link) -> bool {
        let len = self.payload.len();
        let fill = |packet: &mut [u8]| self.payload.gather(self.header.write(packet, len));
        link.transmit(peer, self.header.packet_len(len), fill)
    }
}

fn send_packets(qp: &mut Qp, share: u32, shared: &mut Shared, link: &mut impl Link) -> Turn {
    let mut sent = 0;
    while sent < BUDGET {
        let packet = match qp.next_packet(share, shared) {
            Ok(Some(packet)) => packet,
            Ok(None) if core::mem::take(&mut qp.favours_request) => continue,
            Ok(None) => return Turn::Finished,
            Err(fault) => {
                qp.fail(fault, shared);
                continue;
            }
        };
        if !packet.transmit(qp.peer.address, link) {
            return if sent == 0 { Turn::Blocked } else { Turn::Filled };
        }
        let header = packet.header;
        count(&mut shared.counters.sent);
        qp.on_sent(&header, shared);
        sent += 1;
    }
    Turn::Unfinished
}
