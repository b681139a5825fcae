//! The life of a QP: connecting, noticing that its peer has gone, and failing.

use std::collections::VecDeque;
use std::time::Duration;

use rclink::device::{DeviceEvent, Path, Psn, QpIdentity, QpNumber, QpSlot};
use rclink::{Fault, Instant, SetupError, SetupErrorKind};
use rustix::io::Errno;

use super::backlog::Queued;
use super::loans::LongSends;
use super::{Shm, parse_address};
use crate::error::{failed, invalid};
use crate::link::{CloseReason, Incoming, Link, LinkId, Outgoing, Status};
use crate::ring::{BulkReader, Consumer, Doorbell, Holder, Producer, Ring};
use crate::segment::Mapping;

/// How often a connecting QP asks after its peer. Each query wakes that peer's program.
const QUERY_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Vacant,
    New,
    /// The peer's QP has not been seen to connect. Messages go out, but nothing completes.
    Connecting,
    Ready,
    /// The peer has gone. The QP fails once the messages that it left have been taken.
    Ending(Fault),
    /// The next work request ends with this fault.
    Failed(Fault),
}

/// All the state of one QP.
#[derive(Debug)]
pub struct Qp {
    /// Its two rings, which lead nowhere until it is connected.
    pub producer: Producer,
    pub consumer: Consumer,
    pub long_sends: LongSends,
    pub bulk_reader: BulkReader<Mapping>,
    /// The consumer is in the poller's list.
    pub is_polled: bool,
    /// The peer's process can use the heavy barrier.
    pub peer_has_barrier: bool,
    pub phase: Phase,
    pub number: QpNumber,
    pub route: Option<Route>,
    /// The work request that could not end when it was posted, and all that came after.
    pub backlog: VecDeque<Queued>,
    /// How many of the backlog's first are wholly in the ring, or done.
    pub issued: usize,
    /// The length of the record for which it was last full.
    pub wanted: Option<usize>,
    pub is_busy: bool,
    /// It is in the list of [`Writers`](super::Writers).
    pub has_writer: bool,
    /// When it stops waiting for its peer to connect.
    pub deadline: Option<Instant>,
    /// When it last asked whether the QP that it waits for still exists.
    pub queried_at: Option<Instant>,
}

#[derive(Debug)]
pub struct Route {
    pub link: LinkId,
    peer: QpNumber,
    /// The peer's bit on its doorbell.
    pub doorbell_bit: usize,
    pub outgoing: Outgoing,
    pub incoming: Option<Incoming>,
    holder: Holder,
    /// The peer has been told that `outgoing` is there.
    has_rung_peer: bool,
}

impl Route {
    /// Whether the peer's QP has been seen to connect.
    pub const fn has_met(&self) -> bool {
        self.incoming.is_some()
    }
}

impl Qp {
    /// The state of an unused slot. `ring` is [`Ring::vacant`].
    pub fn vacant(ring: &Ring) -> Self {
        Self {
            producer: Producer::new(ring.clone()),
            consumer: Consumer::new(ring.clone(), 0),
            long_sends: LongSends::default(),
            bulk_reader: BulkReader::new(),
            is_polled: false,
            peer_has_barrier: false,
            phase: Phase::Vacant,
            number: QpNumber::default(),
            route: None,
            backlog: VecDeque::new(),
            issued: 0,
            wanted: None,
            is_busy: false,
            has_writer: false,
            deadline: None,
            queried_at: None,
        }
    }

    /// Whether a message can go with nothing in its way.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        matches!(self.phase, Phase::Ready) && self.backlog.is_empty()
    }

    /// Whether it has more for a peer that has yet to connect than empty writes. Those are the
    /// iface's keepalive probes, and a peer's death ends them without a timer.
    pub fn has_work_for_absent_peer(&self) -> bool {
        self.phase == Phase::Connecting
            && (self.producer.has_written() || self.backlog.iter().any(|work| work.job.len > 0))
    }

    /// Whether the peer has stopped, if it ever connected.
    #[inline]
    pub fn close_reason(&self) -> Option<CloseReason> {
        CloseReason::read(&self.route.as_ref()?.incoming.as_ref()?.ring, self.number)
    }
}

impl Shm {
    pub(super) fn phase(&self, slot: QpSlot) -> Phase {
        self.qps.get(slot.index()).map_or(Phase::Vacant, |qp| qp.phase)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = QpSlot> + use<> {
        (0..self.qps.len()).map(|index| QpSlot::new(index as u16))
    }

    pub(super) fn create(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        if self.qps.get(slot.index()).is_none_or(|qp| qp.phase != Phase::Vacant) {
            return Err(invalid("creating a QP", "its slot is taken, or does not exist"));
        }
        let remedy =
            "peers still hold 65,535 endpoints that have ended here; have them destroy some";
        let exhausted = SetupError::new(SetupErrorKind::Exhausted, "creating a QP", remedy);
        let number = self.channels.take_number().ok_or(exhausted)?;
        let backlog = VecDeque::with_capacity(self.send_depth);
        self.qps[slot.index()] =
            Qp { phase: Phase::New, number, backlog, ..Qp::vacant(&self.vacant) };
        // There are no packets to number, so that field carries the QP's bit on the doorbell.
        Ok(QpIdentity::new(number, Psn::new(slot.get().into())))
    }

    pub(super) fn connect(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        const STEP: &str = "connecting a QP";
        if self.phase(slot) != Phase::New {
            return Err(invalid(STEP, "it is not new"));
        } else if self.heap.is_inherited() {
            return Err(invalid(STEP, "another process opened the device; open one after `fork`"));
        }
        let (peer, doorbell_bit) = (path.qp.number, path.qp.first_psn.get() as usize);
        let device = parse_address(&path.device)
            .filter(|_| peer.get() != 0 && doorbell_bit < Doorbell::BITS)
            .ok_or(invalid(STEP, "the address is not one of shared memory"))?;
        // The peer may have called, or hung up.
        self.poll_links();
        let link = self.links.join(device)?;

        let qp = &mut self.qps[slot.index()];
        let joined = self.links.get(link).ok_or(Errno::PIPE);
        let outgoing = joined.and_then(|joined| self.channels.open(qp.number, peer, joined));
        let outgoing = outgoing.inspect_err(|_| self.links.leave(link)).map_err(failed(STEP))?;
        qp.producer = Producer::new(outgoing.ring.clone());
        qp.route = Some(Route {
            link,
            peer,
            doorbell_bit,
            outgoing,
            incoming: None,
            holder: Holder::default(),
            has_rung_peer: false,
        });
        qp.phase = Phase::Connecting;
        self.meet_peer(slot);
        self.drop_idle_links();
        Ok(())
    }

    /// Takes a connecting QP as far as it can go now.
    #[cold]
    pub(super) fn meet_peer(&mut self, slot: QpSlot) {
        self.poll_links();
        self.look_at(slot);
    }

    /// Acts on whatever a QP's peer may have done.
    pub(super) fn look_at(&mut self, slot: QpSlot) {
        if self.phase(slot) == Phase::Connecting {
            self.attach(slot);
            self.call_again(slot);
        }
        let (Phase::Connecting | Phase::Ready | Phase::Ending(_)) = self.phase(slot) else {
            return;
        };
        let qp = &mut self.qps[slot.index()];
        let link = qp.route.as_ref().and_then(|route| self.links.get(route.link));
        let is_dead = link.is_none_or(|link| link.status != Status::Open);
        match qp.close_reason() {
            Some(CloseReason::Quiet) | None if is_dead => self.end(slot, Fault::Unreachable),
            Some(CloseReason::Quiet) | None => {}
            Some(close_reason) => self.end(slot, close_reason.fault()),
        }
    }

    fn attach(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        let Some(route) = &mut qp.route else { return };
        let Some(link) = self.links.get(route.link) else { return };
        if link.reports_destroyed(route.peer) {
            return self.end(slot, Fault::Unreachable);
        }
        // Nothing may complete until the peer is sure to be able to read it.
        let has_files = link.status != Status::Open || link.sent.is_some_and(|sent| sent.has_files);
        let (Some(peer), true) = (&link.peer, has_files) else {
            self.expects_hello = true;
            return;
        };
        if !std::mem::replace(&mut route.has_rung_peer, true) {
            link.ring(route.doorbell_bit);
        }
        match Incoming::attach(link, route.peer, qp.number, &mut route.holder) {
            Ok(None) => {}
            Ok(Some(incoming)) => {
                qp.consumer = Consumer::new(incoming.ring.clone(), self.segment_size);
                qp.peer_has_barrier = peer.has_barrier;
                route.incoming = Some(incoming);
                qp.phase = Phase::Ready;
                qp.deadline = None;
                self.poller.promote(&mut self.qps, slot);
            }
            Err(Errno::CONNRESET) => self.end(slot, Fault::Unreachable),
            Err(Errno::RANGE) => self.fail(slot, Fault::Protocol, CloseReason::BadProtocol),
            Err(_) => self.fail(slot, Fault::Device, CloseReason::BadOperation),
        }
    }

    /// Finds out whether the peers that connecting QPs have posted to still exist. A keepalive probe
    /// has no deadline, and nothing else would end it if its peer was destroyed.
    pub(super) fn query_absent_peers(&mut self) {
        // A link takes one query at a time, so its QPs take turns.
        self.busy.sort_unstable_by_key(|slot| self.qps[slot.index()].queried_at);
        for index in 0..self.busy.len() {
            let slot = self.busy[index];
            let qp = &mut self.qps[slot.index()];
            let (Phase::Connecting, Some(route)) = (qp.phase, &qp.route) else { continue };
            let is_due = qp.queried_at.is_none_or(|time| self.now >= time + QUERY_PERIOD);
            // Once the peer has sent its hello, its directory has the answer.
            let ask = |link: &mut Link| link.heard.is_some() || link.query(route.peer);
            if is_due && self.links.get(route.link).is_some_and(ask) {
                qp.queried_at = Some(self.now);
                self.attach(slot);
            }
        }
    }

    /// Moves a connecting QP to a new link, if the peer has hung up before it had a QP for this one.
    fn call_again(&mut self, slot: QpSlot) {
        let Qp { phase: Phase::Connecting, route: Some(route), .. } = &mut self.qps[slot.index()]
        else {
            return;
        };
        let old = self.links.get(route.link).filter(|link| link.status == Status::HungUp);
        let Some(Ok(id)) = old.map(|link| link.address()).map(|peer| self.links.join(peer)) else {
            return;
        };
        self.links.leave(std::mem::replace(&mut route.link, id));
        self.links.get(id).into_iter().for_each(|link| route.outgoing.move_to(link));
        route.has_rung_peer = false;
        self.attach(slot);
    }

    /// A QP that is not connected yet may be about to use an idle link, whose peer has connected
    /// and is not polling. Hanging up would make it wait for that peer to call again.
    pub(super) fn drop_idle_links(&mut self) {
        if self.links.has_idle() && self.qps.iter().all(|qp| qp.phase != Phase::New) {
            self.links.drop_idle();
        }
    }

    pub(super) fn ring_peer(&mut self, slot: QpSlot) {
        if let Some(route) = &self.qps[slot.index()].route
            && let Some(link) = self.links.get(route.link)
        {
            link.ring(route.doorbell_bit);
        }
    }

    /// Has a QP whose peer has gone fail, after that peer's last message.
    #[cold]
    pub(super) fn end(&mut self, slot: QpSlot, fault: Fault) {
        if let phase @ (Phase::Connecting | Phase::Ready) = &mut self.qps[slot.index()].phase {
            *phase = Phase::Ending(fault);
            self.poller.promote(&mut self.qps, slot);
            self.keep_busy(slot);
        }
    }

    /// Puts a QP in its error state, and tells the iface.
    #[cold]
    pub(super) fn fail(&mut self, slot: QpSlot, fault: Fault, close_reason: CloseReason) {
        if self.stop(slot, fault, close_reason) && self.phase(slot) == Phase::Failed(fault) {
            // No work was there to carry the fault.
            self.events.push_back(DeviceEvent::QpFailed(slot, fault));
            self.wake_self();
        }
    }

    /// Puts a QP in its error state, and returns whether it was not there already.
    pub(super) fn stop(&mut self, slot: QpSlot, fault: Fault, close_reason: CloseReason) -> bool {
        if let Phase::Vacant | Phase::Failed(_) = self.phase(slot) {
            return false;
        }
        let qp = &mut self.qps[slot.index()];
        qp.phase = Phase::Failed(fault);
        qp.issued = 0;
        qp.wanted = None;
        qp.deadline = None;
        qp.consumer = Consumer::new(self.vacant.clone(), 0);
        self.poller.remove(qp, slot);
        if let Some(route) = &qp.route {
            close_reason.publish(&route.outgoing.ring);
        }
        self.ring_peer(slot);
        while let Some(queued) = self.qps[slot.index()].backlog.pop_front() {
            self.flush(slot, queued.job.id);
        }
        true
    }

    pub(super) fn destroy(&mut self, slot: QpSlot) {
        if self.phase(slot) == Phase::Vacant {
            return;
        }
        self.stop(slot, Fault::Flushed, CloseReason::Quiet);
        self.events.retain(|event| !matches!(event, DeviceEvent::QpFailed(qp, _) if *qp == slot));
        self.busy.retain(|busy| *busy != slot);
        let old = std::mem::replace(&mut self.qps[slot.index()], Qp::vacant(&self.vacant));
        self.writers.forget(slot);
        match old.route {
            Some(route) => self.release_when_unwritten(old.number, route),
            None => self.channels.give_back_number(old.number),
        }
        self.drop_idle_links();
    }

    /// Leaves the rings and the link of a QP that has been destroyed.
    pub(super) fn release_route(&mut self, number: QpNumber, mut route: Route) {
        let Some(device) = self.links.get(route.link).map(|link| link.name) else { return };
        self.channels.leave(number, &route.outgoing, device, route.has_met());
        if !route.has_met() {
            // The peer may have met this QP, and then expects it to leave its ring.
            self.poll_links();
        }
        if let Some(link) = self.links.get(route.link)
            && let Some(peer) = &link.peer
        {
            let unread = || Incoming::attach(link, route.peer, number, &mut route.holder).ok()?;
            route.incoming.or_else(unread).into_iter().for_each(|incoming| incoming.leave(peer));
        }
        self.links.leave(route.link);
    }
}
