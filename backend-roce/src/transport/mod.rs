//! The reliable-connection service: all of a device but its link.
//!
//! Taking a packet only changes state and marks its QP ready. Packets are made later, from that
//! state, straight into the link's buffer; so is a retransmission, and no packet is ever kept.

mod counters;
#[allow(unsafe_code)]
mod memory;
mod qp;
mod ready_list;
#[allow(unsafe_code)]
mod receives;
mod requester;
mod responder;
mod settings;
mod work_requests;

use core::net::Ipv4Addr;

pub use counters::Counters;
pub use memory::Loan;
pub use qp::{Peer, State};
use rclink::device::{PostError, QpSlot, Queues};
use rclink::storage::{Arena, Table};
use rclink::{Config, Fault, Instant, SetupError};
pub use settings::Settings;
pub use work_requests::{Data, MAX_INLINE, MAX_SGES};

use self::counters::count;
use self::memory::{Pieces, Registrations};
use self::qp::Qp;
use self::ready_list::ReadyList;
use self::receives::Receives;
use self::responder::Replies;
use self::work_requests::WorkRequests;
use crate::wire::Header;
use crate::{Link, LinkInfo};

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
}

pub struct Transport {
    pub shared: Shared,
    pub qps: Table<Qp>,
    /// The QPs that may have something to send.
    ready: ReadyList,
    /// The QPs that may have a timer running.
    timed: ReadyList,
    now: Instant,
}

/// A packet that is about to be sent.
pub struct Outgoing<'a> {
    header: Header,
    payload: Pieces<'a>,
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
            + 2 * ReadyList::storage_bytes(queues.qps)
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
            },
            qps,
            ready: ReadyList::new(arena, queues.qps)?,
            timed: ReadyList::new(arena, queues.qps)?,
            now: Instant::default(),
        })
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
        self.timed.push(slot);
    }

    pub fn stop(&mut self, slot: QpSlot) {
        if let Some(qp) = self.qps.get_mut(slot.index()).filter(|qp| qp.state != State::Vacant) {
            qp.stop(&mut self.shared);
            self.ready.push(slot);
        }
    }

    /// Takes packets from the link. Returns whether it has taken all.
    pub fn receive(&mut self, link: &mut impl Link) -> bool {
        let was_clogged = self.shared.receives.is_clogged();
        for _ in 0..BUDGET {
            if !link.receive(|source, packet| self.on_packet(source, packet)) {
                return true;
            }
            // The program is about to free buffers, so the next send can wait instead of failing.
            // If it has had that chance, nothing waits for it.
            if !was_clogged && self.shared.receives.is_clogged() {
                break;
            }
        }
        false
    }

    fn on_packet(&mut self, source: Ipv4Addr, packet: &[u8]) {
        let shared = &mut self.shared;
        count(&mut shared.counters.received);
        let Some((header, payload)) = Header::parse(packet) else {
            return count(&mut shared.counters.ignored);
        };
        let slot = Qp::slot_of(header.to);
        match self.qps.get_mut(slot.index()).filter(|qp| qp.expects(source, header.to)) {
            Some(qp) => {
                qp.on_packet(&header, payload, shared);
                if qp.responder.has_unsent() || qp.requester.has_unsent() {
                    self.ready.push(slot);
                }
            }
            None => count(&mut shared.counters.ignored),
        }
    }

    /// Gives each ready QP a turn. Returns whether all have sent what the link would take.
    #[inline]
    pub fn transmit(&mut self, link: &mut impl Link) -> bool {
        let mut is_done = true;
        for _ in 0..self.ready.len() {
            let Some(slot) = self.ready.pop() else { break };
            let turn = take_turn(self.qps.at_mut(slot.index()), &mut self.shared, link);
            if turn != Turn::Finished {
                self.ready.push(slot);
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

    /// Starts the timers that were set since the last call, and acts on those that have run out.
    pub fn run_timers(&mut self, now: Instant, link: &mut impl Link) {
        self.now = now;
        for _ in 0..self.timed.len() {
            let Some(slot) = self.timed.pop() else { break };
            let qp = self.qps.at_mut(slot.index());
            if qp.requester.is_idle() {
                continue;
            }
            // Before the link is called, so that its panic cannot lose the timer.
            self.timed.push(slot);
            if qp.requester.timer.has_run_out(now) {
                if qp.requester.timer.has_heard_nothing() {
                    link.seek(qp.peer.address);
                }
                qp.on_timeout(now, &mut self.shared);
                self.ready.push(slot);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let requesters = self.timed.iter().map(|slot| &self.qps.at(slot.index()).requester);
        let busy = requesters.filter(|requester| !requester.is_idle());
        busy.map(|requester| requester.timer.deadline(self.now)).min()
    }
}

fn take_turn(qp: &mut Qp, shared: &mut Shared, link: &mut impl Link) -> Turn {
    let mut sent = 0;
    while sent < BUDGET {
        let Outgoing { header, payload } = match qp.next_packet(shared) {
            Ok(Some(packet)) => packet,
            Ok(None) if core::mem::take(&mut qp.favours_request) => continue,
            Ok(None) => return Turn::Finished,
            Err(fault) => {
                qp.fail(fault, shared);
                continue;
            }
        };
        let len = payload.len();
        let fill = |packet: &mut [u8]| payload.gather(header.write(packet, len));
        if !link.transmit(qp.peer.address, header.packet_len(len), fill) {
            return if sent == 0 { Turn::Blocked } else { Turn::Filled };
        }
        count(&mut shared.counters.sent);
        qp.on_sent(&header, shared);
        sent += 1;
    }
    Turn::Unfinished
}
